// These kernels share memory in ways that look like races, and are none.

#include "ordering.cuh"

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
  if (!is_last_block(zeros, out)) return;
  __threadfence();
  if (T == 5) zeros[0] = 0;
  for (int i = T; i < gridDim.x * blockDim.x; i += blockDim.x) atomicAdd(zeros + 1, out[i]);
}

KERNEL(a_last_block_that_reads_past_its_cache) {
  if (!is_last_block(zeros, out)) return;
  if (T == 5) zeros[0] = 0;
  for (int i = T; i < gridDim.x * blockDim.x; i += blockDim.x) {
    int relaxed;
    asm volatile("ld.relaxed.gpu.b32 %0, [%1];" : "=r"(relaxed) : "l"(out + i) : "memory");
    atomicAdd(zeros + 1, *(volatile int *)(out + i) + __ldcg(out + i) - relaxed);
  }
}

KERNEL(a_row_read_again_by_plain_loads_after_it_is_rewritten) {
  out[T] = reread_row(zeros, [](int *word) { return *word; });
}

KERNEL(a_read_only_load_before_the_launch_writes) {
  int value = load_read_only(zeros + (T ^ 32));
  __syncthreads();
  zeros[T] = value + T;
}

// `out[0]` counts by the mask of the loop's members, and `out[1]` by whichever lanes are together.
KERNEL(votes_after_lanes_have_parted) {
  int by_members = 0, by_active = 0;
  for (int i = T; i - T < in[50]; i += 32) {
    unsigned members = __ballot_sync(ALL, i < in[50]);
    if (i < in[50]) {
      for (int step = in[i] % 4; step < 3; step++) zeros[i] += step;
      by_active += __popc(__ballot_sync(__activemask(), in[i] % 2));
      by_members += __popc(__ballot_sync(members, in[i] % 2));
    }
  }
  __syncwarp();
  unsigned after_barrier = __activemask();
  if (T == 0) out[0] = by_members, out[1] = by_active, out[2] = after_barrier;
}

// Every thread moves a unit between random accounts, holding both locks. The last block adds them up.
KERNEL(transfers_under_pairs_of_random_locks) {
  for (int round = 0; round < 2; round++) {
    int from = hash(2 * I + round) % 512, to = 512 + hash(hash(2 * I + round)) % 512;
    lock(zeros + from), lock(zeros + to);
    zeros[1024 + from] -= 1, zeros[1024 + to] += 1;
    unlock(zeros + to), unlock(zeros + from);
  }
  if (!is_last_block(zeros + 2048, out)) return;
  __threadfence();
  for (int i = T; i < 512; i += blockDim.x) atomicAdd(zeros + 2049, zeros[1536 + i]);
}

// What a lock's holder has learned under one lock, it passes on under the next.
KERNEL(news_passed_from_lock_to_lock) {
  out[I] = I;
  int known = I + 1, sum = 0;
  for (int round = 0; round < 6; round++) {
    int slot = hash(6 * I + round) % 256;
    lock(zeros + slot);
    int left = zeros[256 + slot];
    zeros[256 + slot] = known;
    unlock(zeros + slot);
    if (left) known = left, sum += out[known - 1] != known - 1;
  }
  atomicAdd(zeros + 512, 1 + sum);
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

KERNEL(a_flag_that_one_lane_waits_for_and_shuffles) {
  if (B == 1) {
    out[T] = in[T];
    __threadfence();
    if (__all_sync(ALL, in[T] >= 0) && T == 0) atomicExch(zeros, 1);
  } else {
    for (int ready = 0; !ready;) ready = __shfl_sync(ALL, T == 0 && acquire(zeros), 0);
    out[32 + T] = out[31 - T];
  }
}

KERNEL(a_buffer_reduced_by_shuffles_and_handed_back) {
  if (B == 1) {
    int sum = warp_sum(zeros[32 + T] + T);
    if (T == 0) out[0] = sum, release(zeros);
  } else {
    while (!acquire(zeros)) {}
    zeros[32 + T] = 1;
  }
}

KERNEL(turns_taken_by_incrementing_a_volatile_word) {
  volatile int *turn = zeros;
  for (int round = 0; round < 5; round++) {
    while (*turn % gridDim.x != B) {}
    __threadfence();
    zeros[1] += B;
    __threadfence();
    *turn += 1;
  }
}

KERNEL(a_lock_made_of_volatile_flags) {
  volatile int *wants = zeros, *yields = zeros + 2;
  for (int round = 0; round < 3; round++) {
    wants[B] = 1;
    __threadfence();
    *yields = B;
    __threadfence();
    while (wants[1 - B] && *yields == B) {}
    __threadfence();
    zeros[3] += 1;
    __threadfence();
    wants[B] = 0;
  }
}

KERNEL(a_volatile_flag_that_ends_a_search) {
  volatile int *found = zeros;
  if (!*found && in[I] % 50 == 49) *found = 1;
}

KERNEL(a_flag_that_one_thread_tests_for_its_block) {
  __shared__ bool is_set;
  if (I == (gridDim.x - 1) * blockDim.x) out[0] = 42, __threadfence(), *(volatile int *)zeros = 7;
  do {
    __syncthreads();
    if (T == 0) is_set = *(volatile int *)zeros == 7;
    __syncthreads();
  } while (!is_set);
  __threadfence();
  out[1 + I] = out[0];
}

KERNEL(a_flag_passed_on_by_a_block_without_a_fence) {
  volatile int *flags = zeros;
  if (B == 0) {
    out[0] = 42;
    __threadfence();
  } else {
    while (!flags[B - 1]) {}
  }
  flags[B] = 1;
  if (B == 2) out[1] = __ldcg(out);
}

KERNEL(two_barriers_made_of_atomics_in_each_round) {
  for (int round = 0; round < 3; round++) {
    int next = zeros[1 + (I + blockDim.x) % (gridDim.x * blockDim.x)];
    grid_barrier(zeros, (2 * round + 1) * gridDim.x);
    zeros[1 + I] = next + 1;
    grid_barrier(zeros, (2 * round + 2) * gridDim.x);
  }
}

KERNEL(a_scan_that_looks_back_with_a_warp) {
  volatile int *states = zeros;
  int *own_sums = out + 1024, *prefixes = out, before = 0;
  if (T == 0) own_sums[B] = in[B], __threadfence(), states[B] = 1;
  for (int other = B - 1 - T; other + T >= 0; other -= 32) {
    int state;
    do state = other < 0 ? 2 : states[other];
    while (__any_sync(ALL, state == 0));
    __threadfence();
    int sum = other < 0 ? 0 : state == 2 ? prefixes[other] : own_sums[other];
    unsigned complete = __ballot_sync(ALL, state == 2);
    before += warp_sum(!complete || T < __ffs(complete) ? sum : 0);
    if (complete) break;
  }
  if (T == 0) prefixes[B] = before + in[B], __threadfence(), states[B] = 2;
}

KERNEL(a_hash_table_probed_by_plain_loads) {
  int key = in[I] % 90 + 1;
  for (int slot = key * 7 % 128;; slot = (slot + 1) % 128) {
    int held = zeros[slot];
    if (held == 0) held = atomicCAS(zeros + slot, 0, key);
    if (held == 0) atomicAdd(zeros + 128, 1);
    if (held == 0 || held == key) break;
  }
}

KERNEL(a_lock_for_each_bucket) {
  int bucket = in[I] % 7;
  while (atomicCAS(zeros + bucket, 0, 1)) {}
  __threadfence();
  out[bucket * 256 + zeros[8 + bucket]++] = I;
  __threadfence();
  atomicExch(zeros + bucket, 0);
}

KERNEL(a_table_that_every_block_fills_and_reads) {
  out[T] = in[T];
  __syncthreads();
  if (out[63 - T] == 5) atomicAdd(zeros, 1);
}

KERNEL(a_histogram_of_each_block_in_global_memory) {
  int *bins = out + 2 * B;
  if (T < 2) bins[T] = 0;
  __syncthreads();
  atomicAdd_block(bins + in[T] % 2, 1);
  atomicAdd_block(zeros + 2 + B, 1);
  __syncthreads();
  if (T < 2) atomicAdd(zeros + T, bins[T] + zeros[2 + B]);
}

KERNEL(bytes_permuted_in_place_between_barriers) {
  for (int round = 0; round < 2; round++) {
    for (int i = T; i < 16384; i += blockDim.x) scattered(zeros, i + 77 * round) += 1;
    __syncthreads();
    int sum = 0;
    for (int i = T; i < 16384; i += blockDim.x) sum += scattered(zeros, 3 * i) + scattered(zeros, i ^ 99);
    out[T] = sum;
    __syncthreads();
  }
}

KERNEL(updates_whose_results_are_not_used) {
  if (T == 0) atomicAdd((float *)zeros, 1.0f / (1 + in[B]));
  atomicAdd((unsigned long long *)zeros + 1, (unsigned long long)I << 20);
  atomicMax(zeros + 4, I);
  if (T == 0) atomicExch(zeros + 5, B);
  if (I == 2000 * 64) atomicAdd(zeros + 6, out[0]);
}

KERNEL(the_source_of_a_copy_overwritten_after_the_wait) {
  __shared__ __align__(16) int s[2][256];
  for (int round = 0; round < 3; round++) {
    copy_async(s[0] + 4 * T, zeros + T / 3 * 4, 16);
    commit_copies();
    copy_async(s[1] + 4 * T, zeros + 4 * T, T % 17);
    commit_copies();
    if (T % 2) wait_for_copies<1>();
    wait_for_copies<0>();
    __syncthreads();
    zeros[T] = s[0][4 * T] + s[1][4 * T + 3] * in[0] + 1;
    __syncthreads();
  }
}

KERNEL(turns_taken_through_calls) {
  while (load_volatile(zeros) < B) {}
  __threadfence();
  zeros[1] += B;
  __threadfence();
  store_volatile(zeros, load_volatile(zeros) + 1);
}

KERNEL(turns_counted_from_the_value_that_was_waited_for) {
  volatile int *turn = zeros;
  int seen;
  while ((seen = *turn) != B) {}
  __threadfence();
  zeros[1] += B;
  __threadfence();
  *turn = seen + 1;
}

KERNEL(one_value_that_all_threads_store_through_calls) {
  store_volatile(zeros + 1, load_volatile(zeros) + 5);
}

KERNEL(a_last_block_that_tests_released_results) {
  volatile int *results = out;
  results[B] = B;
  __threadfence();
  if (atomicAdd(zeros, 1) != gridDim.x - 1) return;
  for (int block = 0; block < gridDim.x; block++)
    if (results[block] > 3) zeros[1 + block] = 1;
}

KERNEL(a_result_that_is_its_own_flag) {
  volatile int *results = zeros + 1;
  results[B] = B + 1;
  atomicAdd(zeros, 1);
  while (!(out[B] = results[(B + 1) % gridDim.x])) {}
}

KERNEL(mailboxes_that_are_polled_in_turn) {
  volatile int *boxes = zeros;
  if (B > 0) {
    boxes[B] = B;
    atomicAdd(zeros, 1);
  }
  for (int box = 1, left = B ? 0 : gridDim.x - 1; left; box = box % (gridDim.x - 1) + 1) {
    int letter = boxes[box];
    if (letter > 0) out[box] = letter, boxes[box] = -1, left--;
  }
}

__device__ __noinline__ int root_of(volatile int *parents, int node) {
  for (int parent; (parent = parents[node]) != node;) node = parent;
  return node;
}

KERNEL(paths_that_many_threads_compress) {
  volatile int *parents = zeros;
  parents[T] = T / 2;
  __syncthreads();
  parents[T / 2] = root_of(parents, T / 2);
}

KERNEL(an_error_code_that_ends_a_kernel_with_fences) {
  volatile int *error = zeros;
  if (*error) return;
  if (I == 5) *error = in[I];
  __threadfence();
}

KERNEL(pointers_that_are_jumped_while_others_test_them) {
  volatile int *parents = zeros;
  parents[T] = T / 2;
  __syncthreads();
  int node = T == 64 ? 7 : T % 8, parent = parents[node];
  if (parent != node && T == 64)
    for (int next; parent > (next = parents[parent]); node = parent, parent = next) parents[node] = next;
  if (parent > node) __trap();
}
