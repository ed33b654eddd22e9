// A kernel that takes no time, so that its launches measure the host.
extern "C" __global__ void add(const float *a, const float *b, float *sum, unsigned n) {
    if (threadIdx.x < n) sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}
