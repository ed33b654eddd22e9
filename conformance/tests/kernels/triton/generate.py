"""Compiles these Triton kernels to the PTX files beside this script. It needs no GPU.

Run it with Triton 3.9. New PTX needs a new recording: see docs/real-kernels.md.
"""

# mypy: allow-untyped-decorators, disable-error-code="import-not-found,import-untyped"
import inspect
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def matmul(a: tl.tensor, b: tl.tensor, c: tl.tensor, rows: tl.tensor, depth: tl.tensor) -> None:
    """Multiplies rows x depth by depth x 16, with the loads pipelined through shared memory."""
    row = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    column = tl.arange(0, 16)[None, :]
    step = tl.arange(0, 32)
    total = tl.zeros((32, 16), tl.float32)
    for k in range(0, depth, 32):
        left = tl.load(a + row * depth + k + step[None, :], mask=row < rows, other=0.0)
        total = tl.dot(left, tl.load(b + (k + step[:, None]) * 16 + column), total)
    tl.store(c + row * 16 + column, total, mask=row < rows)


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, width: tl.tensor) -> None:
    """Takes the softmax of each row."""
    column = tl.arange(0, 256)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights), mask=inside)


@triton.jit
def layer_norm(x: tl.tensor, gain: tl.tensor, y: tl.tensor, width: tl.tensor) -> None:
    """Normalizes each row. What the masked load of `gain` gives is never stored."""
    column = tl.arange(0, 256)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    tl.store(y + at, centred * scale * tl.load(gain + column, mask=inside), mask=inside)


@triton.jit
def attention(q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor) -> None:
    """Computes causal attention with a running softmax, for a head of 16 features."""
    row = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    feature = tl.arange(0, 16)[None, :]
    query = tl.load(q + row * 16 + feature)
    peak = tl.full((32,), -float("inf"), tl.float32)
    mass = tl.zeros((32,), tl.float32)
    total = tl.zeros((32, 16), tl.float32)
    for start in range(0, tl.program_id(0) * 32 + 32, 16):
        key = start + tl.arange(0, 16)
        scores = tl.dot(query, tl.trans(tl.load(k + key[:, None] * 16 + feature))) / 4
        scores = tl.where(key[None, :] <= row, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + key[:, None] * 16 + feature)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        mass, peak = mass * fade + tl.sum(weights, 1), higher
    tl.store(out + row * 16 + feature, total / mass[:, None])


@triton.jit
def atomics(x: tl.tensor, counts: tl.tensor, sums: tl.tensor, lock: tl.tensor) -> None:
    """Fills a histogram atomically, and adds to `sums` under a lock."""
    column = tl.arange(0, 128)
    values = tl.load(x + tl.program_id(0) * 128 + column)
    tl.atomic_add(counts + values % 15, 1)
    tl.atomic_max(counts + 15, tl.max(values))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(sums + column, tl.load(sums + column) + values)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def scan(x: tl.tensor, sums: tl.tensor, ordered: tl.tensor) -> None:
    """Takes a running sum from the end, sorts, and finds the largest element."""
    column = tl.arange(0, 128)
    values = tl.load(x + column)
    tl.store(sums + column, tl.cumsum(values, reverse=True))
    tl.store(ordered + column, tl.sort(values) + tl.argmax(values, 0))


ALL = (80, 89, 90)
# The file, the kernel, its parameters (`:16` is a multiple of 16), and the architectures.
VARIANTS: list[tuple[str, Any, str, tuple[int, ...]]] = [
    ("matmul_f16", matmul, "*fp16:16 *fp16:16 *fp32:16 i32 i32:16", ALL),
    ("matmul_tf32", matmul, "*fp32:16 *fp32:16 *fp32:16 i32 i32:16", (80,)),
    ("matmul_f8", matmul, "*fp8e4nv:16 *fp8e4nv:16 *fp32:16 i32 i32:16", (89,)),
    ("softmax", softmax, "*fp32:16 *fp32:16 i32", ALL),
    ("layer_norm", layer_norm, "*bf16:16 *bf16:16 *bf16:16 i32:16", ALL),
    ("attention", attention, "*fp16:16 *fp16:16 *fp16:16 *fp16:16", ALL),
    ("atomics", atomics, "*i32:16 *i32:16 *i32:16 *i32:16", ALL),
    ("scan", scan, "*i32:16 *i32:16 *i32:16", ALL),
]


def generate(kernel: Any, parameters: str, architecture: int) -> str:
    """Gives the kernel's PTX, after a line that says how much shared memory it needs."""
    types = parameters.split()
    names = inspect.signature(kernel.fn).parameters
    signature = {name: kind.removesuffix(":16") for name, kind in zip(names, types, strict=True)}
    aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(types) if ":" in kind}
    # Two warps are too few for `wgmma`, which Triton would otherwise use on sm_90.
    options = {"num_warps": 2, "num_stages": 3, "ptx_version": 84}
    source = triton.compiler.ASTSource(kernel, signature, attrs=aligned)
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    return f"// shared bytes: {compiled.metadata.shared}\n{compiled.asm['ptx']}"


if __name__ == "__main__":
    # Line information would hold this machine's paths.
    triton.knobs.compilation.disable_line_info = True
    for name, kernel, parameters, architectures in VARIANTS:
        for architecture in architectures:
            path = Path(__file__).with_name(f"{name}_sm{architecture}.ptx")
            path.write_text(generate(kernel, parameters, architecture))
