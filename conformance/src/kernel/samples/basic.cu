// The kernels that cases about memory, streams and graphs use to make work.

// Each thread adds once, so the result also tells how many threads ran.
extern "C" __global__ void increment(unsigned *value, unsigned delta) {
    atomicAdd(value, delta);
}

// It does not commute with `increment`, so the result tells the order of the two.
extern "C" __global__ void multiply(unsigned *value, unsigned factor) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *value *= factor;
}

extern "C" __global__ void add(const unsigned *a, const unsigned *b, unsigned *sum, unsigned n) {
    unsigned long long i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
