// Launches the named kernels of a module as kernel.h describes, for `sanitize` to watch.
// It uses plain allocations, in which compute-sanitizer sees the most.
#include <cstdio>

#include "kernel.h"

int main(int count, char **arguments) {
    cudaLibrary_t library;
    if (cudaLibraryLoadFromFile(&library, arguments[1], 0, 0, 0, 0, 0, 0)) return 2;
    int permutation[N];
    for (int i = 0; i < N; i++) permutation[i] = (i * 197 + 31) % N;

    for (int at = 2; at < count; at++) {
        int *in, *out, *fresh, *freed;
        for (int **buffer : {&in, &out, &fresh, &freed}) cudaMalloc(buffer, sizeof(permutation));
        cudaMemcpy(in, permutation, sizeof(permutation), cudaMemcpyHostToDevice);
        cudaMemset(out, 0, sizeof(permutation));
        cudaFree(freed);
        void *variable, *parameters[] = {&in, &out, &fresh};
        if (!cudaLibraryGetGlobal(&variable, nullptr, library, "freed"))
            cudaMemcpy(variable, &freed, sizeof(freed), cudaMemcpyHostToDevice);

        cudaKernel_t kernel;
        if (cudaLibraryGetKernel(&kernel, library, arguments[at])) return 2;
        printf("started %s\n", arguments[at]);
        fflush(stdout);
        if (cudaLaunchCooperativeKernel(kernel, 2, BLOCK, parameters, 256)) return 2;
        cudaError_t status = cudaDeviceSynchronize();
        printf("ended %s\n", cudaGetErrorName(status));
        if (status) return 1;
    }
}
