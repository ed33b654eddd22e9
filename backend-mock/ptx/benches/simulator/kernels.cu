// The kernels of kernels.cl, with OpenCL's words defined in CUDA's, and those that have no twin there.

#include <cuda_fp16.h>
#include <mma.h>

typedef unsigned char uchar;
typedef unsigned int uint;
typedef unsigned long ulong;

// Each warp makes a tile of 16 by 16.
extern "C" __global__ void wmma_product(const half *a, const half *b, float *c, int n) {
    using namespace nvcuda::wmma;
    int column = (blockIdx.x * blockDim.y + threadIdx.y) * 16, row = blockIdx.y * 16;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, a + row * n + k, n);
        load_matrix_sync(right, b + k * n + column, n);
        mma_sync(sums, left, right, sums);
    }
    store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}

extern "C" __global__ void print_lines() {
    printf("thread %d of block %d has the value %f\n", threadIdx.x, blockIdx.x, threadIdx.x / 7.0);
}

extern "C" __global__ void permute(const uint *places, uint *to) {
    uint i = blockIdx.x * blockDim.x + threadIdx.x;
    to[places[i]] = i;
}

// Gives each thread the sum of the values up to its own, in a block of 256.
__device__ uint running_sum(uint value) {
    __shared__ uint totals[8];
    for (int step = 1; step < 32; step *= 2) {
        uint before = __shfl_up_sync(~0u, value, step);
        if (threadIdx.x % 32 >= step) value += before;
    }
    if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = value;
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / 32; warp++) value += totals[warp];
    return value;
}

// Merrill and Garland's scan, with four numbers for each thread. A block takes a ticket for its tile.
// A tile's state is a sum above a status, which is 1 if the sum is only its own, and 2 if it is that of all blocks so far.
extern "C" __global__ void look_back_scan(const uint4 *from, uint4 *to, volatile ulong *states, uint *tickets) {
    __shared__ uint tile, before;
    if (threadIdx.x == 0) tile = atomicAdd(tickets, 1);
    __syncthreads();
    uint i = tile * 256 + threadIdx.x;
    uint4 x = from[i];
    x.y += x.x, x.z += x.y, x.w += x.z;
    uint sum = running_sum(x.w);
    if (threadIdx.x == 255) {
        states[tile] = (ulong)sum << 32 | 1;
        uint earlier = 0;
        for (int block = tile - 1; block >= 0; block--) {
            ulong state;
            while (!(state = states[block])) {}
            earlier += state >> 32;
            if (state & 2) break;
        }
        states[tile] = (ulong)(earlier + sum) << 32 | 2;
        before = earlier;
    }
    __syncthreads();
    uint start = before + sum - x.w;
    to[i] = make_uint4(start + x.x, start + x.y, start + x.z, start + x.w);
}

// Each block sums 4,096 numbers, and the one that ends last sums those sums.
extern "C" __global__ void sum_by_last_block(const uint *from, uint *sums, uint *count) {
    __shared__ bool is_last;
    uint sum = 0;
    for (int i = 0; i < 16; i++) sum += from[(blockIdx.x * 16 + i) * 256 + threadIdx.x];
    sum = running_sum(sum);
    if (threadIdx.x == 255) {
        sums[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicAdd(count, 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    sum = 0;
    for (int i = threadIdx.x; i < gridDim.x; i += 256) sum += sums[i];
    sum = running_sum(sum);
    if (threadIdx.x == 255) *count = sum;
}

// `__global__` may be a macro that has the word `global` in it.
#undef __global__
#define kernel extern "C" __attribute__((__global__))
#define global
#define local __shared__
#define AXIS(of, axis) (axis ? of.y : of.x)
#define get_local_id(axis) AXIS(threadIdx, axis)
#define get_local_size(axis) AXIS(blockDim, axis)
#define get_group_id(axis) AXIS(blockIdx, axis)
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (AXIS(gridDim, axis) * get_local_size(axis))
#define barrier(fences) __syncthreads()
#define atomic_add atomicAdd
#define atomic_cmpxchg atomicCAS
#define mul_hi __umul64hi
#define vload_half(at, from) __half2float(from[at])
#define vstore_half(value, at, to) (to[at] = __float2half(value))

#include "kernels.cl"
