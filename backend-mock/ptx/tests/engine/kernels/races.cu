// Each of these kernels has a data race.

#include "ordering.cuh"

KERNEL(a_missing_barrier_between_warps) {
  __shared__ int s[64];
  s[T] = in[T];
  out[T] = s[T ^ 32]; // here
}

KERNEL(a_missing_barrier_before_a_tile_is_overwritten) {
  __shared__ int s[64];
  int sum = 0;
  for (int tile = 0; tile < in[2]; tile++) {
    s[T] = zeros[T]; // here
    __syncthreads();
    sum += s[T ^ 32];
  }
  out[T] = sum;
}

KERNEL(a_missing_syncwarp) {
  __shared__ int s[32];
  s[T] = in[T];
  out[T] = s[T ^ 1]; // here
}

KERNEL(a_syncwarp_that_leaves_out_the_writer) {
  __shared__ int s[32];
  s[T] = in[T];
  __syncwarp(T < 16 ? 0xffff : 0xffff0000);
  out[T] = s[T ^ 16]; // here
}

KERNEL(a_volatile_reduction_that_assumes_lockstep) {
  __shared__ int storage[64];
  volatile int *s = storage;
  s[T] = s[T + 32] = in[T];
  __syncwarp();
  for (int step = 16; step; step /= 2)
    if (s[T + step] > s[T]) s[T] = s[T + step]; // here
  out[T] = s[T];
}

KERNEL(lanes_that_store_different_values_to_one_word) {
  out[0] = T; // here
}

KERNEL(blocks_that_store_different_values_to_one_word) {
  if (T == 0) out[0] = B; // here
}

KERNEL(two_distant_blocks_that_touch_one_word) {
  int sum = 0;
  for (int i = 0; i < in[50]; i++) sum += in[i];
  if (T == 0 && B == 7) zeros[0] = sum;
  if (T == 0 && B == gridDim.x - 1) out[0] = zeros[0]; // here
}

KERNEL(a_plain_increment_by_many_threads) {
  zeros[T % 4] += 1; // here
}

KERNEL(a_counter_zeroed_without_a_barrier) {
  __shared__ int count;
  if (T == 0) count = 0;
  atomicExch(&count, T); // here
  __syncthreads();
  out[T] = count;
}

KERNEL(a_plain_read_of_what_others_still_add_to) {
  atomicAdd(zeros, 1);
  out[I] = zeros[0]; // here
}

KERNEL(a_block_scoped_atomic_shared_by_blocks) {
  atomicAdd_block(zeros, 1); // here
}

KERNEL(a_flag_without_fences) {
  if (B == 1) {
    out[0] = 42;
    atomicExch(zeros, 1);
  } else {
    while (!atomicAdd(zeros, 0)) {}
    out[1] = out[0]; // here
  }
}

KERNEL(a_flag_whose_fence_reaches_only_its_block) {
  if (B == 1) {
    out[0] = 42;
    __threadfence_block();
    atomicExch(zeros, 1);
  } else {
    while (!acquire(zeros)) {}
    out[1] = out[0]; // here
  }
}

KERNEL(a_flag_whose_reader_does_not_acquire) {
  if (B == 1) {
    out[0] = 42;
    release(zeros);
  } else {
    while (!*(volatile int *)zeros) {}
    out[1] = out[0]; // here
  }
}

KERNEL(data_written_after_its_flag) {
  if (B == 0) {
    release(zeros);
    out[0] = 42;
  } else {
    while (!acquire(zeros)) {}
    out[1] = out[0]; // here
  }
}

KERNEL(a_lock_without_fences) {
  while (atomicCAS(zeros, 0, 1)) {}
  zeros[1] += 1; // here
  atomicExch(zeros, 0);
}

KERNEL(a_last_block_reduction_of_volatile_sums_without_a_fence) {
  volatile int *sums = out;
  sums[B] = B;
  if (atomicAdd(zeros, 1) != gridDim.x - 1) return;
  int total = 0;
  for (int block = 0; block < gridDim.x; block++) total += sums[block]; // here
  zeros[1] = total;
}

KERNEL(a_copy_that_is_not_waited_for) {
  __shared__ __align__(16) int s[256];
  copy_async(s + 4 * T, in + 4 * T, 16);
  commit_copies();
  copy_async(s + 128 + 4 * T, in + 4 * T, 16);
  commit_copies();
  wait_for_copies<1>();
  __syncthreads();
  out[T] = s[128 + 4 * T]; // here
}

KERNEL(a_write_and_a_read_with_only_shuffles_between) {
  __shared__ int s[32];
  s[T] = in[T];
  int sum = warp_sum(in[T + 1]);
  out[T] = sum + s[T ^ 1]; // here
}

KERNEL(a_read_that_no_shuffle_waits_for_and_a_write) {
  int kept = zeros[T ^ 1];
  zeros[T] = warp_sum(in[T]); // here
  out[T] = kept;
}

KERNEL(a_missing_syncwarp_before_a_matrix_load) {
  __shared__ __align__(16) int s[32];
  s[T] = in[T]; // here
  out[T] = load_matrix(s + 4 * (7 - T % 8));
}

KERNEL(a_volatile_counter_with_a_cap) {
  volatile int *counter = zeros;
  int count = *counter;
  __threadfence();
  if (count < 100) *counter = count + 1; // here
}

KERNEL(lanes_that_all_increment_a_volatile_word) {
  *(volatile int *)zeros += 1; // here
}

KERNEL(a_volatile_maximum) {
  volatile int *greatest = zeros;
  if (in[B + 1] > *greatest) *greatest = in[B + 1]; // here
}

KERNEL(a_volatile_tree_of_maxima_between_warps) {
  __shared__ volatile int s[128];
  s[T] = in[T];
  __syncthreads();
  for (int step = in[64]; step >= 32; step /= 2)
    if (T < step && s[T + step] > s[T]) s[T] = s[T + step]; // here
}

KERNEL(increments_by_two_blocks_that_run_in_parallel) {
  int sum = 0;
  for (int i = 0; i < in[50]; i++) sum += in[i];
  if (B == 200 || B == 300) zeros[0] += sum; // here
}

KERNEL(a_store_and_an_atomic_by_blocks_that_run_in_parallel) {
  int sum = 0;
  for (int i = 0; i < in[50]; i++) sum += in[i];
  if (B == 200) zeros[0] = sum;
  if (B == 300) atomicAdd(zeros, sum); // here
}

KERNEL(a_missing_second_barrier_made_of_atomics) {
#pragma unroll 1
  for (int round = 1; round <= 3; round++) {
    int next = zeros[1 + (B + 1) % gridDim.x];
    grid_barrier(zeros, round * gridDim.x);
    zeros[1 + B] = next + 1; // here
  }
}

KERNEL(a_counter_taken_for_a_barrier) {
  zeros[1 + B] = 1;
  __threadfence();
  atomicAdd(zeros, 1);
  __threadfence();
  if (B == 1) out[0] = zeros[1]; // here
}

KERNEL(a_plain_read_of_a_maximum_that_is_not_final) {
  atomicMax(zeros, in[I]);
  if (in[I] == zeros[0]) out[I] = 1; // here
}

KERNEL(a_scatter_of_bytes_with_one_collision) {
  scattered(out, I == 16000 ? 77 : I) = I / 256; // here
}

KERNEL(a_write_to_a_byte_that_many_have_gathered) {
  int sum = scattered(zeros, I) + scattered(zeros, I + 5000) + scattered(zeros, I + 9000);
  ((char *)out)[I] = sum;
  if (I == 16000) scattered(zeros, I) = 1; // here
}

KERNEL(data_ordered_only_if_its_writer_counts_first) {
  if (B == 0) out[0] = 42;
  __threadfence();
  out[2 + B] = atomicAdd(zeros, 1);
  __threadfence();
  if (B == 1) out[1] = out[0];
}

KERNEL(a_write_to_the_source_of_a_copy_in_flight) {
  __shared__ __align__(16) int s[256];
  copy_async(s + 4 * T, zeros + 4 * T, 16);
  commit_copies();
  __syncthreads();
  zeros[4 * (T ^ 32)] = 1; // here
  wait_for_copies<0>();
  out[T] = s[4 * T];
}

KERNEL(a_write_to_the_source_of_its_own_copy_in_flight) {
  __shared__ __align__(16) int s[128];
  copy_async(s + 4 * T, zeros + 4 * T, 16);
  commit_copies();
  ((int4 *)zeros)[T] = make_int4(1, 2, 3, 4); // here
  wait_for_copies<0>();
  out[T] = s[4 * T];
}

KERNEL(a_named_barrier_that_leaves_out_one_of_the_readers) {
  __shared__ int s;
  if (T == 0) s = 1;
  __syncthreads();
  out[T] = s;
  if (T / 32 != 1) asm volatile("bar.sync 1, 96;" ::: "memory");
  if (T == 0) s = 2; // here
}

KERNEL(a_counter_that_leaves_out_one_of_the_readers) {
  out[B] = zeros[1];
  __threadfence();
  if (B != 2 && atomicAdd(zeros, 1) == gridDim.x - 2) zeros[1] = 9; // here
}

KERNEL(blocks_that_take_their_turn_without_waiting_for_it) {
  if (acquire(zeros) < B) __nanosleep(20);
  zeros[1] += 1; // here
  __threadfence();
  atomicAdd(zeros, 1);
}

KERNEL(the_block_with_the_last_index_taken_for_the_last_to_end) {
  out[B] = B;
  __threadfence();
  out[64 + B] = atomicAdd(zeros, 1);
  __threadfence();
  if (B == gridDim.x - 1) zeros[1] = out[B - 1]; // here
}

KERNEL(a_missing_barrier_after_an_atomic_maximum_in_a_loop) {
  __shared__ int greatest;
  if (T == 0) greatest = 0;
  for (int row = 0; row < in[3]; row++) {
    __syncthreads();
    atomicMax(&greatest, in[64 * row + T]);
    if (in[64 * row + T] == greatest) atomicAdd(zeros + row, T); // here
  }
}

KERNEL(a_last_block_without_a_fence_of_its_own) {
  if (!is_last_block(zeros, out)) return;
  for (int i = T; i < gridDim.x * blockDim.x; i += blockDim.x) atomicAdd(zeros + 1, out[i]); // here
}

KERNEL(a_last_block_whose_fence_reaches_only_itself) {
  if (!is_last_block(zeros, out)) return;
  __threadfence_block();
  for (int i = T; i < gridDim.x * blockDim.x; i += blockDim.x) atomicAdd(zeros + 1, out[i]); // here
}

KERNEL(a_lock_that_is_taken_without_a_fence) {
  while (atomicCAS(zeros, 0, 1)) {}
  zeros[1] += 1; // here
  unlock(zeros);
}

KERNEL(one_of_many_random_locks_taken_for_another) {
  for (int round = 0; round < 4; round++) {
    int slot = hash(4 * I + round) % 1024;
    lock(zeros + slot);
    zeros[1024 + slot] += 1;
    if (round == 3 && T == 7) zeros[2048 + B / 2] += 1; // here
    unlock(zeros + slot);
  }
}

KERNEL(a_read_only_load_of_a_row_that_another_block_has_rewritten) {
  out[T] = reread_row(zeros, [](int *word) { return __ldg(word + 32 - 2 * (T & 32)); }); // here
}

KERNEL(a_read_only_load_of_the_threads_own_store) {
  zeros[T] = T + 1;
  out[T] = __ldg(zeros + in[T]); // here
}

KERNEL(a_read_only_load_of_a_sum_after_a_barrier) {
  atomicAdd(zeros, T);
  __syncthreads();
  out[T] = __ldg(zeros); // here
}

KERNEL(a_volatile_counter_updated_through_calls) {
  int count = load_volatile(zeros);
  if (count < 100) store_volatile(zeros, count + 1); // here
  __threadfence();
}

KERNEL(a_shared_counter_updated_through_calls) {
  __shared__ volatile int count;
  if (T == 0) count = 0;
  __syncthreads();
  int seen = T % 32 ? 100 : load_volatile(&count);
  if (seen < 100) store_volatile(&count, seen + 1); // here
  __threadfence();
}

KERNEL(a_volatile_maximum_through_calls) {
  if (in[B + 1] > load_volatile(zeros)) store_volatile(zeros, in[B + 1]); // here
  __threadfence();
}

KERNEL(a_semaphore_made_of_a_volatile_counter) {
  volatile int *holders = zeros;
  while (*holders >= 2) {}
  *holders += 1; // here
}

KERNEL(a_semaphore_that_counts_from_the_value_it_waited_for) {
  volatile int *holders = zeros;
  int seen;
  while ((seen = *holders) >= 2) {}
  __threadfence();
  *holders = seen + 1; // here
}

KERNEL(a_last_block_that_tests_results_which_were_not_released) {
  volatile int *results = out;
  results[B] = B; // here
  if (atomicAdd(zeros, 1) != gridDim.x - 1) return;
  __threadfence();
  for (int block = 0; block < gridDim.x; block++)
    if (results[block] > 3) zeros[1 + block] = 1;
}

KERNEL(a_grid_barrier_that_does_not_wait_for_its_own_block) {
  volatile int *results = out;
  results[I] = I; // here
  __threadfence();
  if (T == 0) {
    atomicAdd(zeros, 1);
    while (*(volatile int *)zeros < gridDim.x) {}
    __threadfence();
  }
  __syncthreads();
  if (results[I ^ 64] > 3) zeros[1 + I] = 1;
}

KERNEL(a_fence_taken_for_a_barrier) {
  volatile int *results = zeros;
  results[B] = B + 1; // here
  __threadfence();
  if (B > 0 && results[B - 1] > 0) out[B] = 1;
}
