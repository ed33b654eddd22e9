"""Times the peers of the workloads named on the command line, as `main.rs` times ours.

Prints a line for each: the name, the seconds for one run, and who the peer is, with tabs between.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch  # type: ignore
import torch._inductor.config  # type: ignore
from torch.nn.utils.fusion import fuse_conv_bn_eval  # type: ignore

RUNS = 20
HEADS = (8, 12, 1024, 64)


def median(run: Callable[[], object]) -> float:
    times = []
    for _ in range(21):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def replayed(run: Callable[[], object]) -> float:
    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(RUNS):
            run()
    return median(lambda: (graph.replay(), torch.cuda.synchronize())) / RUNS


def fused(model: Any) -> Callable[[Any], Any]:
    """The model with its batch norms folded, on cuDNN's fused convolutions."""

    def fold(convolution: Any, norm: Any) -> Any:
        folded = fuse_conv_bn_eval(convolution, norm)
        return folded.half().to(memory_format=torch.channels_last)

    def activate(x: Any, c: Any, shortcut: Any = None) -> Any:
        how = (c.bias, c.stride, c.padding, c.dilation, 1)
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, c.weight, *how)
        return torch.cudnn_convolution_add_relu(x, c.weight, shortcut, 1, *how)

    stem, head, blocks = fold(model.conv1, model.bn1), model.fc.half(), []
    for b in [*model.layer1, *model.layer2, *model.layer3, *model.layer4]:
        numbers = [n for n in "123" if hasattr(b, f"conv{n}")]
        units = [fold(getattr(b, f"conv{n}"), getattr(b, f"bn{n}")) for n in numbers]
        blocks.append((units, fold(*b.downsample) if b.downsample else None))

    def forward(x: Any) -> Any:
        x = model.maxpool(activate(x, stem))
        for units, downsample in blocks:
            shortcut = downsample(x) if downsample else x
            for unit in units[:-1]:
                x = activate(x, unit)
            x = activate(x, units[-1], shortcut)
        return head(x.mean((2, 3)))

    return forward


def resnet(name: str) -> tuple[float, str]:
    import timm  # type: ignore

    architecture, batch, *place = name.split("-")
    model = timm.create_model(architecture).eval()
    x = torch.randn(int(batch), 3, 224, 224).to(memory_format=torch.channels_last)
    if place:
        model = model.to(memory_format=torch.channels_last)
        return median(lambda: model(x)), f"PyTorch {torch.__version__}"
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model, x = model.cuda(), x.cuda().half()
    halved = copy.deepcopy(model).half().to(memory_format=torch.channels_last)
    ways = {"fused": fused(model), "compiled": torch.compile(halved)}
    seconds, way = min((replayed(partial(forward, x)), way) for way, forward in ways.items())
    return seconds, f"PyTorch {torch.__version__}, {way}"


class Frontend:
    """A graph of cuDNN's frontend, with data for its tensors."""

    def __init__(self, order: Any = torch.contiguous_format) -> None:
        import cudnn  # type: ignore

        self.cudnn, self.order, self.handle = cudnn, order, cudnn.create_handle()
        self.data: dict[Any, Any] = {}
        self.graph = cudnn.pygraph(
            io_data_type=cudnn.data_type.HALF,
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            handle=self.handle,
        )

    def noise(self, *shape: int) -> Any:
        values = 2 * torch.rand(shape, device="cuda") - 1
        return values.half().contiguous(memory_format=self.order)

    def given(self, values: Any) -> Any:
        tensor = self.graph.tensor_like(values)
        self.data[tensor] = values
        return tensor

    def output(self, tensor: Any, values: Any) -> None:
        tensor.set_output(True).set_dim(values.shape).set_stride(values.stride())
        self.data[tensor] = values

    def build(self) -> Callable[[], None]:
        self.graph.build([self.cudnn.heur_mode.A, self.cudnn.heur_mode.FALLBACK])
        workspace = torch.empty(self.graph.get_workspace_size(), device="cuda", dtype=torch.uint8)

        def run() -> None:
            self.cudnn.set_stream(self.handle, torch.cuda.current_stream().cuda_stream)
            self.graph.execute(self.data, workspace, handle=self.handle)

        return run


def attention(f: Frontend, name: str) -> Callable[[], object]:
    """Like ours, the gradients start from the arguments alone, and so include a forward pass."""
    *qkv, y, dy = (f.noise(*HEADS) for _ in range(5))
    how: dict[str, Any] = {"attn_scale": 0.125, "use_causal_mask": "padded" not in name}
    if "padded" in name:
        steps = torch.arange(8, device="cuda", dtype=torch.int32).reshape(8, 1, 1, 1)
        queries, keys = f.given(1024 - 0 * steps), f.given(1024 - 100 * steps)
        how.update(use_padding_mask=True, seq_len_q=queries, seq_len_kv=keys)
    result, stats = f.graph.sdpa(*map(f.given, qkv), generate_stats="gradients" in name, **how)
    f.output(result, y)
    if "gradients" not in name:
        return f.build()

    back, logarithms = Frontend(), f.noise(*HEADS[:3], 1).float()
    f.output(stats.set_data_type(f.cudnn.data_type.FLOAT), logarithms)
    for gradient in back.graph.sdpa_backward(*map(back.given, [*qkv, y, dy, logarithms]), **how):
        back.output(gradient, back.noise(*HEADS))
    passes = [f.build(), back.build()]
    return lambda: [run() for run in passes]


def layer(name: str) -> tuple[float, str]:
    f = Frontend(torch.channels_last if name.endswith("nhwc") else torch.contiguous_format)
    peer = f"cuDNN frontend {f.cudnn.__version__}"
    if "attention" in name:
        return replayed(attention(f, name)), peer
    if "convolution" in name:
        x, w = f.given(f.noise(32, 64, 56, 56)), f.given(f.noise(64, 64, 3, 3))
        y = f.graph.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1])
        f.output(y, f.noise(32, 64, 56, 56))
    else:
        y = f.graph.matmul(f.given(f.noise(1, 4096, 768)), f.given(f.noise(1, 768, 3072)))
        if "gelu" in name:
            y = f.graph.gelu(f.graph.bias(y, f.given(f.noise(1, 1, 3072))))
        f.output(y, f.noise(1, 4096, 3072))
    return replayed(f.build()), peer


def single(name: str) -> tuple[float, str]:
    """Full single precision, for which cuDNN has no engines."""
    a, b = torch.rand(4096, 768, device="cuda"), torch.rand(768, 3072, device="cuda")
    *qkv, dy = (torch.rand(HEADS, device="cuda", requires_grad=True) for _ in range(4))

    def run() -> object:
        if "matmul" in name:
            return a @ b
        with torch.set_grad_enabled("gradients" in name):
            y = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
            return torch.autograd.grad(y, qkv, dy) if "gradients" in name else y

    with torch.cuda.stream(torch.cuda.Stream()):
        return replayed(run), f"PyTorch {torch.__version__}"


with torch.no_grad():
    for workload in sys.argv[1:]:
        timer = {"layer": layer, "single": single}.get(workload.split("-")[0], resnet)
        seconds, peer = timer(workload)
        print(f"{workload}\t{seconds}\t{peer}", flush=True)
