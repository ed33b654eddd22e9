// Launches each kernel of patterns.ptx once, for Nsight Compute to count.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) if (CUresult status = (call)) std::fprintf(stderr, "%s: %d\n", #call, status), std::exit(1)

int main() {
    CUcontext context;
    CUmodule module;
    CUdeviceptr in, out;
    unsigned count;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, "patterns.ptx"));
    CHECK(cuModuleGetFunctionCount(&count, module));
    std::vector<CUfunction> kernels(count);
    CHECK(cuModuleEnumerateFunctions(kernels.data(), count, module));
    for (CUdeviceptr *array : {&in, &out}) {
        CHECK(cuMemAlloc(array, 4 << 16));
        CHECK(cuMemsetD32(*array, 0, 1 << 16));
    }
    void *arguments[] = {&in, &out};
    for (CUfunction kernel : kernels) {
        CHECK(cuFuncLoad(kernel));
        CHECK(cuLaunchKernel(kernel, 4, 1, 1, 256, 1, 1, 0, nullptr, arguments, nullptr));
    }
    CHECK(cuCtxSynchronize());
}
