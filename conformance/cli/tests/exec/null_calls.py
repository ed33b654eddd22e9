"""Prints the calls that `null_statuses.c` is to make, for each function that `twinhal exec` implements.

    twinhal exec --list | python3 null_calls.py -IHEADERS

A function is called with only zeros. If it has both handles and pointers, it is also called with only
its handles null, and with only its pointers null. A null stream is a valid one, so it counts as a number.
"""

import re
import subprocess
import sys
from collections.abc import Iterator

HEADERS = "cuda cuda_runtime_api cublas_v2 cublasLt curand"
HANDLES = {
    "context": "CUcontext",
    "event": "CUevent cudaEvent_t",
    "graph": "CUgraph cudaGraph_t",
    "node": "CUgraphNode cudaGraphNode_t",
    "executable": "CUgraphExec cudaGraphExec_t",
    "object": "CUuserObject cudaUserObject_t",
    "module": "CUmodule",
    "function": "CUfunction",
    "library": "CUlibrary cudaLibrary_t",
    "kernel": "CUkernel cudaKernel_t",
    "link": "CUlinkState",
    "pool": "CUmemoryPool cudaMemPool_t",
    "blas": "cublasHandle_t",
    "lt": "cublasLtHandle_t",
    "product": "cublasLtMatmulDesc_t",
    "layout": "cublasLtMatrixLayout_t",
    "preference": "cublasLtMatmulPreference_t",
    "generator": "curandGenerator_t",
}
NULLABLE = r"\*|\[|CUdeviceptr|CUstream\b|cudaStream_t|Fn\b|Fn_t|CUmemGenericAllocationHandle"
POINTER = "zeros"


def valid_arguments(parameters: str) -> Iterator[str]:
    """One for each word that is passed in order. The large structs come last on the stack."""
    for parameter in parameters.split(","):
        words = set(re.findall(r"\w+", parameter))
        if re.search(r"\*|\[", parameter):
            yield POINTER
        elif "dim3" in words:
            yield from "00"
        elif not words & {"cudaExtent", "cudaPitchedPtr"}:
            yield next((it for it, types in HANDLES.items() if words & set(types.split())), "0")


def main() -> None:
    lists = re.findall(r"Implemented: \d+\s+```text(.*?)```", sys.stdin.read(), re.DOTALL)
    source = "".join(f"#include <{it}.h>\n" for it in HEADERS.split()) + "@" + "".join(lists)
    command = ["cc", "-E", "-P", *sys.argv[1:], "-"]
    expanded = subprocess.check_output(command, input=source, text=True)
    declarations, symbols = expanded.rsplit("@", 1)
    declared = dict(re.findall(r"\b(cu\w+)\s*\(([^()]*)\)\s*;", declarations))
    for symbol in filter(declared.__contains__, symbols.split()):
        valid = list(valid_arguments(declared[symbol]))
        handles = [it if it in HANDLES else "0" for it in valid]
        pointers = [it if it == POINTER else "0" for it in valid]
        zeros = ["0"] * len(valid)
        if handles != zeros or re.search(NULLABLE, declared[symbol]):
            for arguments in [zeros] + [pointers, handles] * (zeros not in (handles, pointers)):
                print(f"{symbol}({', '.join(arguments)})")


if __name__ == "__main__":
    main()
