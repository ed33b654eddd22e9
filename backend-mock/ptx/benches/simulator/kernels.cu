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
