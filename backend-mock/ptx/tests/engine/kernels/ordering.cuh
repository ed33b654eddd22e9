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

// Writes the thread's result, and says whether its block is the last to have done so.
__device__ bool is_last_block(int *counter, int *results) {
  __shared__ bool is_last;
  results[I] = I;
  __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicInc((unsigned *)counter, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  return is_last;
}

__device__ int load_read_only(int *word) {
  int value;
  asm volatile("ld.global.nc.b32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

// Block 1 reads a row, block 0 rewrites it, and block 1 reads it again. Each step is ordered after the last.
template <class Load> __device__ int reread_row(int *words, Load load_again) {
  int *row = words + 64;
  if (B == 1) {
    int first = load_read_only(row + T);
    __syncthreads();
    if (T == 0) for (release(words); !acquire(words + 1);) {}
    __syncthreads();
    return first + load_again(row + T);
  }
  while (!acquire(words)) {}
  row[T] = T + 1;
  __syncthreads();
  if (T == 0) release(words + 1);
  return T + 1;
}

__device__ unsigned hash(unsigned x) {
  x *= 0x9e3779b1, x ^= x >> 15, x *= 0x85ebca6b;
  return x ^ x >> 13;
}

__device__ void lock(int *word) {
  while (atomicCAS(word, 0, 1)) {}
  __threadfence();
}

__device__ void unlock(int *word) {
  __threadfence();
  atomicExch(word, 0);
}

// Their branches keep the simulator from inlining these, too.
__device__ __noinline__ int load_volatile(volatile int *word) { return word ? *word : clock(); }

__device__ __noinline__ void store_volatile(volatile int *word, int value) {
  if (!word) __trap();
  *word = value;
}
