#include "kernel.cuh"

KERNEL(a_barrier_that_some_threads_skip) {
  __shared__ int s[64];
  s[T] = T;
  if (T < 32) __syncthreads(); // here
  out[T] = s[T];
}

KERNEL(a_barrier_in_each_arm_of_a_branch) {
  if (T < 32) {
    zeros[T] = 1;
    __syncthreads(); // here
    atomicAdd(zeros + 100, 1);
  } else {
    __syncthreads();
    out[T] = in[T];
  }
}

KERNEL(a_barrier_in_a_loop_that_some_threads_leave_sooner) {
  int sum = 0;
  for (int k = T; k < 100; k += 64) {
    sum += in[k];
    __syncthreads(); // here
  }
  out[T] = sum;
}

KERNEL(a_barrier_in_a_final_loop_that_some_threads_leave_sooner) {
  for (int k = T; k < in[100]; k += 64) {
    out[k] = in[k];
    __syncthreads(); // here
  }
}

KERNEL(a_barrier_in_a_branch_before_a_store_of_either_value) {
  __shared__ int s[64];
  int value = -1;
  if (T < in[40]) {
    s[T] = T;
    __syncthreads(); // here
    value = s[39 - T];
  }
  out[T] = value;
}

KERNEL(a_barrier_inside_the_test_of_a_tree_reduction) {
  __shared__ int s[64];
  s[T] = in[T];
  __syncthreads();
  for (int step = 32; step; step /= 2) {
    if (T < step) {
      s[T] += s[T + step];
      __syncthreads(); // here
    }
  }
  if (T == 0) out[0] = s[0];
}

KERNEL(a_barrier_after_a_break_that_some_threads_take) {
  int sum = 0;
  for (int k = 0; k < in[5]; k++) {
    if (T > 8 * k) break;
    sum += in[k];
    __syncthreads(); // here
  }
  out[T] = sum;
}

KERNEL(a_bare_barrier_that_stands_in_for_other_warps) {
  __shared__ int s[64];
  s[T] = T;
  __syncthreads();
  if (T < in[32]) {
    int value = s[63 - T];
    __syncthreads(); // here
    s[63 - T] = value + in[T];
  } else {
    __syncthreads();
  }
  __syncthreads();
  out[T] = s[T];
}

KERNEL(a_barrier_that_a_warp_skips_before_the_next) {
  if (T < in[32]) {
    __syncthreads(); // here
    zeros[T] = 1;
  }
  __syncthreads();
  out[T] = T;
}

KERNEL(a_named_barrier_that_counts_too_many) {
  asm volatile("bar.sync 1, 96;"); // here
}

KERNEL(a_lane_that_is_not_in_its_own_mask) {
  out[T] = __ballot_sync(0xffff, T % 2); // here
}

KERNEL(a_mask_that_names_lanes_which_skip_it) {
  int value = in[T];
  if (T < 16) value = __shfl_xor_sync(ALL, value, 1); // here
  out[T] = value;
}

KERNEL(a_mask_that_names_lanes_which_wait_at_a_barrier) {
  if (T < 16) zeros[T] = __shfl_xor_sync(ALL, T, 1); // here
  __syncthreads();
}

KERNEL(a_result_shuffled_from_outside_the_mask) {
  if (T < 16) out[T] = __shfl_down_sync(0xffff, in[T], 4); // here
}

KERNEL(a_wait_for_a_flag_that_nobody_sets) {
  while (!*(volatile int *)zeros) {} // here
}

KERNEL(a_wait_for_the_last_block) {
  if (B == gridDim.x - 1) atomicExch(zeros, 1);
  while (!*(volatile int *)zeros) {} // here
}

KERNEL(a_loop_that_never_ends) {
  for (int i = in[1]; i; i += in[2]) out[T] = i; // here
}

KERNEL(a_failed_assertion) {
  assert(in[T] != 5); // here
}

KERNEL(a_trap) {
  if (in[T] == 5) __trap(); // here
}

// The rest are correct.

KERNEL(threads_that_return_before_a_barrier) {
  __shared__ int s[64];
  if (T >= in[40]) {
    out[T] = -1;
    return;
  }
  s[T] = T;
  __syncthreads();
  out[T] = s[39 - T];
}

KERNEL(threads_that_store_and_return_between_barriers) {
  __shared__ int s[64];
  s[T] = T;
  __syncthreads();
  if (T >= in[40]) {
    out[T] = -1;
    return;
  }
  __syncthreads();
  out[T] = s[3];
}

KERNEL(threads_that_return_from_a_loop_with_a_barrier) {
  __shared__ int s[64];
  s[T] = T;
  for (int step = in[32]; step; step /= 2) {
    __syncthreads();
    if (T >= step) return;
    s[T] += s[T + step];
  }
  out[0] = s[0];
}

KERNEL(threads_that_return_at_the_top_of_a_loop_with_a_barrier) {
  for (int step = in[32]; step; step /= 2) {
    if (T >= step) return;
    out[T] = step;
    __syncthreads();
  }
}

KERNEL(whole_warps_that_end_when_their_rows_are_done) {
  for (int row = T / 32; row < in[3]; row += 2) {
    out[32 * row + T % 32] = row;
    __syncthreads();
  }
}

KERNEL(threads_that_return_before_an_unrolled_loop_with_a_barrier) {
  if (T >= in[40]) return;
  for (int round = 0; round < 2; round++) {
    out[64 * round + T] = round;
    __syncthreads();
  }
}

KERNEL(threads_that_return_before_a_barrier_in_a_uniform_branch) {
  if (T >= in[40]) return;
  if (in[1]) {
    out[T] = 1;
    __syncthreads();
  }
}

KERNEL(a_named_barrier_for_one_warp_that_the_other_goes_round) {
  if (T < 32) {
    zeros[T] = T;
    asm volatile("bar.sync 1, 32;" ::: "memory");
  }
  if (in[T] % 2) out[T] = T;
}

KERNEL(lanes_that_return_before_a_full_mask_vote) {
  if (T >= in[20]) return;
  out[T] = __ballot_sync(ALL, T % 2);
}

KERNEL(a_barrier_in_the_else_of_a_return) {
  if (T >= in[40]) return; else {
    out[T] = 1;
    __syncthreads();
  }
}

KERNEL(a_barrier_in_the_else_of_a_store_and_a_return) {
  __shared__ int s[64];
  if (T >= in[40]) {
    out[T] = -1;
    return;
  } else {
    s[T] = T;
    __syncthreads();
  }
  out[T] = s[39 - T];
}

KERNEL(threads_that_store_twice_and_return_before_a_barrier) {
  __shared__ int s[64];
  int *first = out + T, *second = zeros + T;
  if (T >= in[40]) {
    *first = -1;
    *second = 7;
    return;
  }
  s[T] = T;
  __syncthreads();
  *first = s[39 - T];
  *second = 7;
}

KERNEL(lanes_that_store_and_return_before_a_full_mask_vote) {
  int *result = out + T;
  if (T >= in[20]) {
    *result = -1;
    return;
  }
  *result = __ballot_sync(ALL, T % 2);
}

KERNEL(lanes_that_store_and_return_before_a_full_mask_shuffle) {
  int *result = out + T, value = in[T];
  if (T >= in[20]) {
    *result = -1;
    return;
  }
  value = __shfl_xor_sync(ALL, value, 1);
  *result = value;
}

KERNEL(a_shuffle_whose_stray_results_are_discarded) {
  int count = in[20], sum = T;
  unsigned mask = __ballot_sync(ALL, T < count);
  if (T >= count) return;
  for (int step = 16; step; step /= 2) {
    int other = __shfl_down_sync(mask, sum, step);
    if (T + step < count) sum += other;
  }
  if (T == 0) zeros[1] = sum;
}

KERNEL(one_shuffle_from_both_arms_of_a_branch) {
  if (T % 2) {
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(out[T]) : "r"(in[T]));
  } else {
    asm volatile("shfl.sync.bfly.b32 %0, %1, 0x1, 31, -1;" : "=r"(zeros[T]) : "r"(-T));
  }
}

KERNEL(barriers_that_reduce) {
  out[T] = __syncthreads_count(T % 3 == 0) * 100 + __syncthreads_and(T < 64) * 10 + __syncthreads_or(T == 69);
}

KERNEL(a_wait_that_gives_up) {
  int tries = 0;
  while (!*(volatile int *)zeros && tries < 5000) tries++;
  long long start = clock64();
  while (clock64() - start < 1000000) {}
  zeros[1] = tries;
}

// What cooperative_groups does for `grid.sync()`.
__device__ void synchronize_grid() {
  unsigned high, low, before, now;
  asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
  unsigned *arrivals = (unsigned *)((unsigned long long)high << 32 | low) + 1;
  __syncthreads();
  if (T == 0) {
    unsigned share = B == 0 ? 0x80000000 - (gridDim.x - 1) : 1;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(arrivals), "r"(share) : "memory");
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(arrivals) : "memory");
    while ((int)(before ^ now) >= 0);
  }
  __syncthreads();
}

KERNEL(a_rotation_across_a_cooperative_grid) {
  int value = I;
  for (int round = 0; round < 3; round++) {
    out[I] = value;
    synchronize_grid();
    value = out[(I + 100) % (gridDim.x * blockDim.x)];
    synchronize_grid();
  }
  out[I] = value;
}
