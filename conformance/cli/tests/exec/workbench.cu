// Reads the scale and the stride from its arguments. With a stride of 0 it never ends, and with a third argument it aborts.
#include <cstdlib>

__global__ void divide(float *x, float scale, int stride) {
    for (int i = threadIdx.x * stride; i < 64; i += 32 * stride) x[i] = (x[i] + i) / scale;
    if (scale < 0) {
        atomicAdd(x + 64, 1);
    }
}

int main(int count, char **arguments) {
    float *x;
    cudaMalloc(&x, 65 * sizeof(float));
    cudaMemset(x, 0, 65 * sizeof(float));
    int stride = std::atoi(arguments[2]);
    for (int round = 0; round < 2; round++) divide<<<1, stride ? 32 : 1>>>(x, std::atof(arguments[1]), stride);
    int status = cudaDeviceSynchronize();
    if (count > 3) std::abort();
    return status;
}
