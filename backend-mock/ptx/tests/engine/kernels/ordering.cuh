// What the kernels with and without races order their accesses by.

#include "kernel.cuh"

__device__ void release(int *flag) { asm volatile("st.release.gpu.b32 [%0], 1;" ::"l"(flag) : "memory"); }

__device__ int acquire(int *flag) {
  int value;
  asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

__device__ int warp_sum(int value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

__device__ int load_matrix(int *row) {
  int pair;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(pair) : "r"(shared_address(row)) : "memory");
  return pair;
}

// Its counter only grows, and `arrivals` is where that stands when all blocks have come.
__device__ void grid_barrier(int *counter, int arrivals) {
  __syncthreads();
  if (T == 0) {
    __threadfence();
    atomicAdd(counter, 1);
    while (*(volatile int *)counter < arrivals) {}
    __threadfence();
  }
  __syncthreads();
}

// Every byte of a buffer, once for each `index` below 16384, with neighbours far apart.
__device__ char &scattered(int *buffer, int index) { return ((char *)buffer)[index * 4099 % 16384]; }
