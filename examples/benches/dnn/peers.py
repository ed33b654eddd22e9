"""Times the peers of the workloads named on the command line, as `main.rs` times ours.

Prints a line for each: the name, the seconds for one run, and who the peer is, with tabs between.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import timm  # type: ignore
import torch  # type: ignore
from torch.nn.utils.fusion import fuse_conv_bn_eval  # type: ignore

RUNS = 20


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
    architecture, batch, *place = name.split("-")
    model = timm.create_model(architecture).eval()
    x = torch.randn(int(batch), 3, 224, 224).to(memory_format=torch.channels_last)
    if place:
        model = model.to(memory_format=torch.channels_last)
        return median(lambda: model(x)), f"PyTorch {torch.__version__}"
    torch.backends.cudnn.benchmark = True
    forward, x = fused(model.cuda()), x.cuda().half()
    return replayed(lambda: forward(x)), f"PyTorch {torch.__version__}, fused"


def layer(name: str) -> tuple[float, str]:
    import cudnn  # type: ignore

    handle, single = cudnn.create_handle(), cudnn.data_type.FLOAT
    graph = cudnn.pygraph(
        io_data_type=cudnn.data_type.HALF,
        intermediate_data_type=single,
        compute_data_type=single,
        handle=handle,
    )
    order = torch.channels_last if name.endswith("nhwc") else torch.contiguous_format
    data = {}

    def noise(*shape: int) -> Any:
        return (2 * torch.rand(shape, device="cuda") - 1).half().contiguous(memory_format=order)

    def given(*shape: int) -> Any:
        values = noise(*shape)
        tensor = graph.tensor_like(values)
        data[tensor] = values
        return tensor

    if "convolution" in name:
        result = noise(32, 64, 56, 56)
        x, w = given(32, 64, 56, 56), given(64, 64, 3, 3)
        y = graph.conv_fprop(x, w, padding=[1, 1], stride=[1, 1], dilation=[1, 1])
    elif "matmul" in name:
        result, y = noise(1, 4096, 3072), graph.matmul(given(1, 4096, 768), given(1, 768, 3072))
        if "gelu" in name:
            y = graph.gelu(graph.bias(y, given(1, 1, 3072)))
    else:
        result = noise(8, 12, 1024, 64)
        q, k, v = (given(*result.shape) for _ in range(3))
        y, _ = graph.sdpa(q, k, v, generate_stats=False, attn_scale=0.125, use_causal_mask=True)
    y.set_output(True).set_dim(result.shape).set_stride(result.stride())
    data[y] = result
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = torch.empty(graph.get_workspace_size(), device="cuda", dtype=torch.uint8)

    def run() -> None:
        cudnn.set_stream(handle, torch.cuda.current_stream().cuda_stream)
        graph.execute(data, workspace, handle=handle)

    return replayed(run), f"cuDNN frontend {cudnn.__version__}"


with torch.no_grad():
    for workload in sys.argv[1:]:
        seconds, peer = (resnet if workload.startswith("resnet") else layer)(workload)
        print(f"{workload}\t{seconds}\t{peer}", flush=True)
