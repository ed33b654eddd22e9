// Launches the named kernels of a module as kernel.h or hopper.cu describes, for `sanitize` to watch.
// It uses plain allocations, in which compute-sanitizer sees the most.
#include <cstdio>
#include <cstring>
#include <vector>

#include "kernel.h"

int main(int count, char **arguments) {
    cudaLibrary_t library;
    if (cudaLibraryLoadFromFile(&library, arguments[1], 0, 0, 0, 0, 0, 0)) return 2;
    const bool is_hopper = strstr(arguments[1], "hopper.sm_");
    const int len = is_hopper ? 8192 : N, threads = is_hopper ? 256 : BLOCK, bytes = len * sizeof(int);
    std::vector<int> permutation(len);
    for (int i = 0; i < len; i++) permutation[i] = (i * 197 + 31) % len;

    for (int at = 2; at < count; at++) {
        int *in, *out, *fresh, *freed;
        for (int **buffer : {&in, &out, &fresh, &freed}) cudaMalloc(buffer, bytes);
        cudaMemcpy(in, permutation.data(), bytes, cudaMemcpyHostToDevice);
        cudaMemset(out, 0, bytes);
        cudaFree(freed);
        void *variable, *parameters[] = {&in, &out, &fresh};
        if (!cudaLibraryGetGlobal(&variable, nullptr, library, "freed"))
            cudaMemcpy(variable, &freed, sizeof(freed), cudaMemcpyHostToDevice);

        cudaKernel_t kernel;
        if (cudaLibraryGetKernel(&kernel, library, arguments[at])) return 2;
        printf("started %s\n", arguments[at]);
        fflush(stdout);
        if (cudaLaunchCooperativeKernel(kernel, 2, threads, parameters, 256)) return 2;
        cudaError_t status = cudaDeviceSynchronize();
        printf("ended %s\n", cudaGetErrorName(status));
        if (status) return 1;
    }
}
