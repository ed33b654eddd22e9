extern "C" __global__ void axpy(float a, const float *x, float *y, unsigned n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void increment(unsigned *value, unsigned delta) {
    atomicAdd(value, delta);
}
