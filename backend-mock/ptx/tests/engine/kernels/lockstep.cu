// These kernels rely on a warp-wide instruction to order its lanes' accesses. Every GPU does that,
// and CUDA does not promise it.

#include "ordering.cuh"

KERNEL(a_value_read_reduced_by_shuffles_and_overwritten) {
  int sum = zeros[T] + T;
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(ALL, sum, step);
  if (T == 0) zeros[1] = sum; // here
}

KERNEL(a_matrix_loaded_and_overwritten) {
  __shared__ __align__(16) int s[32];
  for (int round = 0; round < 2; round++) {
    s[T] = in[T + round]; // here
    __syncwarp();
    zeros[T] += load_matrix(s + 4 * (7 - T % 8));
  }
}

KERNEL(a_word_that_all_lanes_read_before_a_shuffle_and_one_overwrites) {
  __shared__ int s;
  if (T == 0) s = in[7];
  __syncwarp();
  out[T] = s;
  int sum = warp_sum(in[T]);
  if (T == 0) s = sum; // here
  __syncwarp();
  out[32 + T] = s;
}

KERNEL(a_matrix_stored_and_read_by_other_lanes) {
  __shared__ __align__(16) int s[32];
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::"r"(shared_address(s + 4 * (T % 8))), "r"(in[T])
               : "memory");
  out[T] = s[31 - T]; // here
}
