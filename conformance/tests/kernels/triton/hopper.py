"""Compiles these Triton kernels for sm_90 at default settings, to PTX files beside this script.

Run it with Triton 3.6. It needs no GPU. New PTX needs a new recording: see docs/real-kernels.md.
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
    """Multiplies rows x depth by the transpose of 64 x depth."""
    row = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    column = tl.arange(0, 64)[None, :]
    step = tl.arange(0, 64)
    total = tl.zeros((128, 64), tl.float32)
    for k in range(0, depth, 64):
        left = tl.load(a + row * depth + k + step[None, :], mask=row < rows, other=0.0)
        total = tl.dot(left, tl.load(b + column * depth + k + step[:, None]), total)
    tl.store(c + row * 64 + column, total, mask=row < rows)


@triton.jit
def described(a: tl.tensor, b: tl.tensor, c: tl.tensor, depth: tl.tensor) -> None:
    """Multiplies matrices that tensor maps describe."""
    row = tl.program_id(0) * 128
    total = tl.zeros((128, 64), tl.float32)
    for k in range(0, depth, 64):
        total = tl.dot(a.load([row, k]), b.load([0, k]).T, total)
    c.store([row, 0], total.to(tl.float16))


@triton.jit
def persistent(a: tl.tensor, b: tl.tensor, c: tl.tensor, rows: tl.tensor, depth: tl.tensor) -> None:
    """Makes its own tensor maps, and takes one tile after another."""
    left = tl.make_tensor_descriptor(a, [rows, depth], [depth, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [64, depth], [depth, 1], [64, 64])
    product = tl.make_tensor_descriptor(c, [rows, 64], [64, 1], [64, 64])
    for row in tl.range(tl.program_id(0) * 64, rows, tl.num_programs(0) * 64, flatten=True):
        total = tl.zeros((64, 64), tl.float32)
        for k in range(0, depth, 64):
            total = tl.dot(left.load([row, k]), right.load([0, k]).T, total)
        product.store([row, 0], total.to(tl.float16))


@triton.jit
def attention(q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor) -> None:
    """Computes causal attention with a running softmax, for a head of 32 features."""
    row = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    feature = tl.arange(0, 32)[None, :]
    query = tl.load(q + row * 32 + feature)
    peak = tl.full((64,), -float("inf"), tl.float32)
    mass = tl.zeros((64,), tl.float32)
    total = tl.zeros((64, 32), tl.float32)
    for start in range(0, tl.program_id(0) * 64 + 64, 32):
        key = start + tl.arange(0, 32)
        scores = tl.dot(query, tl.trans(tl.load(k + key[:, None] * 32 + feature))) / 4
        scores = tl.where(key[None, :] <= row, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + key[:, None] * 32 + feature)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        mass, peak = mass * fade + tl.sum(weights, 1), higher
    tl.store(out + row * 32 + feature, total / mass[:, None])


HALVES = "*fp16:16 *fp16:16 *fp32:16 i32 i32:16"
MAPS = "tensordesc<fp16[128,64]> tensordesc<fp16[64,64]> tensordesc<fp16[128,64]> i32"
# The file, the kernel, its parameters (`:16` is a multiple of 16), and the blocks in a cluster.
VARIANTS: list[tuple[str, Any, str, int]] = [
    ("matmul_f16", matmul, HALVES, 1),
    ("matmul_f8", matmul, "*fp8e4nv:16 *fp8e4nv:16 *fp32:16 i32 i32:16", 1),
    ("matmul_cluster", matmul, HALVES, 2),
    ("matmul_maps", described, MAPS, 1),
    ("matmul_persistent", persistent, "*fp16:16 *fp16:16 *fp16:16 i32 i32:16", 1),
    ("attention", attention, "*fp16:16 *fp16:16 *fp16:16 *fp16:16", 1),
]


def generate(kernel: Any, parameters: str, blocks: int) -> str:
    """Gives the kernel's PTX, after a line that says how much shared memory it needs."""
    types = parameters.split()
    names = inspect.signature(kernel.fn).parameters
    signature = {name: kind.removesuffix(":16") for name, kind in zip(names, types, strict=True)}
    aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(types) if ":" in kind}
    source = triton.compiler.ASTSource(kernel, signature, attrs=aligned)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_ctas": blocks})
    return f"// shared bytes: {compiled.metadata.shared}\n{compiled.asm['ptx']}"


if __name__ == "__main__":
    # Line information would hold this machine's paths.
    triton.knobs.compilation.disable_line_info = True
    for name, kernel, parameters, blocks in VARIANTS:
        Path(__file__).with_name(f"{name}_sm90a.ptx").write_text(
            generate(kernel, parameters, blocks)
        )
