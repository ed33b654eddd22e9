"""Writes `pytorch.json`, the values that `pytorch.rs` compares with: `python3 record.py`."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch  # type: ignore
import torch.nn.functional as F  # type: ignore

results: dict[str, list[float]] = {}


def wave(seed: int, shape: tuple[int, ...]) -> Any:
    values = [math.sin(n * n * 0.37 + seed) for n in range(math.prod(shape))]
    return torch.tensor(values, dtype=torch.float32).double().reshape(shape).requires_grad_()


def record(name: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
    """Records the result, and then the gradient of each argument."""
    arguments = [wave(seed, shape) for seed, shape in enumerate(shapes)]
    y = function(*arguments)
    for number, tensor in enumerate([y, *torch.autograd.grad(y, arguments, wave(9, y.shape))]):
        results[f"{name} {number}"] = [float(f"{x:.8g}") for x in tensor.flatten().tolist()]


IMAGE, CHANNELS = (2, 2, 3, 4), (2,)
record("conv2d", lambda x, w: F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), 2), IMAGE, (4, 1, 2, 3))
record("max_pool2d", lambda x: F.max_pool2d(x.floor().detach() + (x - x.detach()), 3, 2, 1), IMAGE)
record("avg_pool2d", lambda x: F.avg_pool2d(x, 3, 2, 1), IMAGE)
record("gelu", F.gelu, (12,))
record("gelu tanh", lambda x: F.gelu(x, approximate="tanh"), (12,))
record("batch_norm", lambda x, *p: F.batch_norm(x, None, None, *p, True), IMAGE, CHANNELS, CHANNELS)
record("layer_norm", lambda x, *p: F.layer_norm(x, (4,), *p), IMAGE, (4,), (4,))
record(
    "attention",
    lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True),
    (1, 4, 3, 2),
    (1, 2, 4, 2),
    (1, 2, 4, 2),
)

lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in results.items()]
text = f'{{"pytorch": "{torch.__version__}", "values": {{\n' + ",\n".join(lines) + "\n}}\n"
Path(__file__).with_name("pytorch.json").write_text(text)
