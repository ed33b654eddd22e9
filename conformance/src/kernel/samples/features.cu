// One kernel for each thing that a launch can pass or ask for.

typedef unsigned long long u64;

extern "C" __global__ void nothing() {}

// Writes each thread's six coordinates, four bits each, at its place in the grid.
extern "C" __global__ void coordinates(unsigned *out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * (blockDim.x * blockDim.y * blockDim.z) + thread] =
        blockIdx.z << 20 | blockIdx.y << 16 | blockIdx.x << 12 |
        threadIdx.z << 8 | threadIdx.y << 4 | threadIdx.x;
}

// The order of the sizes makes the parameters need padding.
extern "C" __global__ void scalars(unsigned char a, u64 b, short c, double d, float e, double *out) {
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = d;
    out[4] = e;
}

struct Line {
    double slope;
    float intercept;
    unsigned points;
};

extern "C" __global__ void plot(double *y, Line line) {
    if (threadIdx.x < line.points) y[threadIdx.x] = line.slope * threadIdx.x + line.intercept;
}

template <typename T> __global__ void scale(T *x, T factor) {
    x[threadIdx.x] *= factor;
}
template __global__ void scale<float>(float *, float);
template __global__ void scale<long long>(long long *, long long);

extern "C" __global__ void optional(const unsigned *source, unsigned *first, unsigned *second) {
    unsigned value = source ? *source : 99;
    *first = value;
    if (second) *second = value + 1;
}

#define SEVEN(F, p) F(p##0) F(p##1) F(p##2) F(p##3) F(p##4) F(p##5) F(p##6)
#define SIXTY_THREE(F) SEVEN(F, a) SEVEN(F, b) SEVEN(F, c) SEVEN(F, d) SEVEN(F, e) \
                       SEVEN(F, f) SEVEN(F, g) SEVEN(F, h) SEVEN(F, i)
#define DECLARE(name) , u64 name
#define STORE(name) *out++ = name;

extern "C" __global__ void many(u64 *out SIXTY_THREE(DECLARE)) {
    SIXTY_THREE(STORE)
}

extern "C" __global__ void dereference(const unsigned *const *table, unsigned *out) {
    out[threadIdx.x] = *table[threadIdx.x];
}

extern "C" __global__ void reverse(unsigned *data, unsigned n) {
    extern __shared__ unsigned staged[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) staged[i] = data[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) data[i] = staged[n - 1 - i];
}

// Sums through a warp's shuffles, then a block's shared memory, then an atomic.
extern "C" __global__ void __launch_bounds__(256) sum(const unsigned *x, unsigned n, unsigned *total) {
    __shared__ unsigned of_warp[8];
    u64 i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
    unsigned value = i < n ? x[i] : 0;
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (unsigned warp = 1; warp < blockDim.x / 32; warp++) value += of_warp[warp];
        atomicAdd(total, value);
    }
}

// It ends only if all blocks are resident at once.
extern "C" __global__ void rendezvous(unsigned *arrived) {
    if (threadIdx.x != 0) return;
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {}
}

__device__ unsigned tally = 7;
__constant__ unsigned weights[4] = {1, 2, 3, 4};

extern "C" __global__ void weigh() {
    atomicAdd(&tally, weights[threadIdx.x % 4]);
}
