// Kernels whose lines, branches and writes are easy to count.

extern "C" __global__ void collatz(const unsigned *in, unsigned *steps, unsigned length) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= length) return;
    unsigned x = in[i], count = 0;
    if (x == 0) {
        __trap();
    }
#pragma unroll 1
    while (x != 1) {
        x = x % 2 ? 3 * x + 1 : x / 2;
        count++;
    }
    steps[i] = count;
}

// Each block first works on its own, and then takes a ticket, so that blocks get head starts.
extern "C" __global__ void tickets(const unsigned *in, unsigned *counter, unsigned rounds) {
    unsigned hash = in[threadIdx.x];
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) {
        hash = hash * 31 + round;
    }
    if (threadIdx.x == 0) counter[1 + atomicAdd(counter, 1)] = hash;
}

extern "C" __global__ void count_up(unsigned *counter, unsigned rounds) {
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) {
        counter[1 + threadIdx.x] = atomicAdd(counter, 2);
    }
}

extern "C" __global__ void number(uint4 *out) {
    unsigned i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    out[i / 4] = make_uint4(i, i + 1, i + 2, i + 3);
}

extern "C" __global__ void normalize(const float *x, const float *sum, float *y) {
    float share = x[threadIdx.x] / *sum;
    y[threadIdx.x] = fmaxf(share + 1, 0);
}
