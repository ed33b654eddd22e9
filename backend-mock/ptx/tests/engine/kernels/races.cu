#include "kernel.cuh"

__device__ void release(int *flag) { asm volatile("st.release.gpu.b32 [%0], 1;" ::"l"(flag) : "memory"); }

__device__ int acquire(int *flag) {
  int value;
  asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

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

KERNEL(data_ordered_only_if_its_writer_counts_first) {
  if (B == 0) out[0] = 42;
  __threadfence();
  out[2 + B] = atomicAdd(zeros, 1);
  __threadfence();
  if (B == 1) out[1] = out[0];
}

// The rest are correct.

KERNEL(a_flag_with_release_and_acquire) {
  if (B == 1) {
    out[T] = in[T];
    __syncthreads();
    if (T == 0) release(zeros);
  } else {
    if (T == 0) while (!acquire(zeros)) {}
    __syncthreads();
    out[64 + T] = out[63 - T];
  }
}

KERNEL(a_volatile_flag_with_fences) {
  volatile int *flag = zeros;
  if (B == 1) {
    out[0] = 42;
    __threadfence();
    *flag = 1;
  } else {
    while (!*flag) __nanosleep(20);
    __threadfence();
    out[1] = out[0];
    zeros[0] = 0;
  }
}

KERNEL(a_shared_flag_between_warps) {
  __shared__ volatile int ready;
  __shared__ int data;
  if (T == 0) ready = 0;
  __syncthreads();
  if (T == 63) {
    data = 42;
    __threadfence_block();
    ready = 1;
  }
  while (!ready) {}
  __threadfence_block();
  out[T] = data;
}

KERNEL(a_lock_that_every_lane_takes) {
  while (atomicCAS(zeros, 0, 1)) {}
  __threadfence();
  zeros[1] += 1;
  __threadfence();
  atomicExch(zeros, 0);
}

KERNEL(a_last_block_reduction) {
  __shared__ bool is_last;
  out[I] = I;
  __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicInc((unsigned *)zeros, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (is_last && T == 5) zeros[0] = 0;
  if (is_last)
    for (int i = T; i < gridDim.x * blockDim.x; i += blockDim.x) atomicAdd(zeros + 1, out[i]);
}

KERNEL(a_chain_of_blocks_that_each_wait_for_the_next) {
  if (B + 1 < gridDim.x) while (!acquire(zeros + B + 1)) {}
  out[B] = B + 1 < gridDim.x ? out[B + 1] + 1 : 0;
  release(zeros + B);
}

KERNEL(many_threads_storing_one_value) {
  __shared__ int s[17];
  __shared__ volatile int one;
  one = in[1];
  s[16] = in[7] * one;
  s[T % 16] = in[T % 16];
  if (in[I % 4096] % 3) zeros[0] = 1;
  out[I % 64] = s[16] + s[(T + zeros[1]) % 16];
}

KERNEL(a_plain_load_that_seeds_a_swap_loop) {
  int seen = zeros[1], expected;
  do {
    expected = seen;
    seen = atomicCAS(zeros + 1, expected, expected + 1);
  } while (seen != expected);
}

KERNEL(neighbouring_bytes_of_one_word) {
  __shared__ char s[64];
  s[T] = T;
  __syncthreads();
  ((char *)out)[T * gridDim.x + B] = s[63 - T];
}

KERNEL(a_value_read_reduced_by_shuffles_and_overwritten) {
  int sum = zeros[T] + T;
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(ALL, sum, step);
  if (T == 0) zeros[1] = sum;
}

KERNEL(half_warps_that_synchronize_apart) {
  __shared__ int s[32];
  s[T] = in[T];
  if (T < 16) __syncwarp(0xffff); else __syncwarp(0xffff0000);
  out[T] = s[T ^ 8];
}

KERNEL(a_producer_and_a_consumer_with_named_barriers) {
  __shared__ int s[32];
  for (int round = 0; round < 4; round++) {
    if (T < 32) {
      if (round) asm volatile("bar.sync 2, 64;" ::: "memory");
      s[T] = in[T] + round;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (T < 64) {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      zeros[T - 32] += s[63 - T];
      if (round < 3) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

KERNEL(a_pipeline_of_copies_with_a_ragged_end) {
  __shared__ __align__(16) int s[2][256];
  const int *from = in + 4096 - 1001;
  int sum = 0;
  for (int tile = 0; tile <= 4; tile++) {
    int first = tile * 256 + 4 * T;
    if (tile < 4) copy_async(s[tile % 2] + 4 * T, from + 1 + first, 4 * min(4, max(0, 999 - first)));
    commit_copies();
    wait_for_copies<1>();
    __syncthreads();
    for (int i = 0; tile && i < 4; i++) sum += s[(tile - 1) % 2][64 * i + T];
    __syncthreads();
  }
  atomicAdd(zeros + 1, sum);
}

KERNEL(an_mbarrier_over_several_phases) {
  __shared__ long long barrier;
  __shared__ int s[2][64];
  unsigned address = shared_address(&barrier), done;
  if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(address) : "memory");
  __syncthreads();
  int value = T;
  for (int phase = 0; phase < 3; phase++) {
    s[phase % 2][T] = value + 1;
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(address), "r"(phase % 2) : "memory");
    } while (!done);
    value = s[phase % 2][63 - T];
  }
  out[T] = value;
}
