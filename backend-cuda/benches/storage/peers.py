"""The peers' side of the storage benchmark, on the files that it made."""

import statistics
import sys
import time
from collections.abc import Callable

import kvikio  # type: ignore[import-not-found]
import kvikio.defaults  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
from safetensors.torch import load_file  # type: ignore[import-not-found]

GIB, PAGE, SCATTERED, ROUNDS = 1 << 30, 4096, 10_000, 5

memory = torch.empty(GIB, dtype=torch.uint8, device="cuda")
words = torch.arange(1, GIB // 8 + 1, device="cuda") * (0x9E3779B97F4A7C15 - (1 << 64))
expected = words.view(torch.uint8)
pages = [index * 104_729 % (GIB // PAGE) for index in range(SCATTERED)]
targets = memory[: SCATTERED * PAGE].view(-1, PAGE)
rows = list(targets)


def measure(title: str, size: int, work: Callable[[], object]) -> None:
    times = []
    for _ in range(ROUNDS):
        memory.zero_()
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    print(f"{title:52}{size / seconds / 1e9:8.2f} GB/s {seconds * 1e3:9.2f} ms")


def scatter() -> None:
    futures = [file.pread(row, PAGE, page * PAGE) for row, page in zip(rows, pages)]
    for future in futures:
        future.get()


with kvikio.CuFile(sys.argv[1]) as file:
    for threads in (1, 4, 16):
        kvikio.defaults.set("num_threads", threads)
        measure(f"KvikIO, cached, {threads} threads", GIB, lambda: file.read(memory))
        assert torch.equal(memory, expected)
    measure("KvikIO, 10,000 reads of 4 KiB", SCATTERED * PAGE, scatter)
    assert torch.equal(targets, expected.view(-1, PAGE)[pages])

measure("safetensors.torch.load_file", GIB, lambda: load_file(sys.argv[2], "cuda"))
loaded = [tensor for _, tensor in sorted(load_file(sys.argv[2], "cuda").items())]
assert torch.equal(torch.cat(loaded).view(torch.uint8).flatten(), expected)
