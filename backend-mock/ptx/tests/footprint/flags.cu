// Each kernel touches all of `data`, and has a flag, a lock or a counter for every thread or block.

#define COUNT (gridDim.x * blockDim.x)
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define KERNEL(name) extern "C" __global__ void name(unsigned *data)

// A permutation that puts neighbours far apart, as the count is a power of two.
__device__ unsigned scattered(unsigned index) { return index * 2654435761u & (COUNT - 1); }

// A bucket is a lock and a number.
__device__ void add_under_lock(unsigned *bucket) {
  while (atomicCAS(bucket, 0, 1)) {}
  __threadfence();
  bucket[1] += 1;
  __threadfence();
  atomicExch(bucket, 0);
}

KERNEL(own_counter) {
  __threadfence();
  if (atomicAdd(data + scattered(I), 1) != 0) __trap();
}

KERNEL(own_lock) { add_under_lock(data + 2 * scattered(I)); }

KERNEL(contended_lock) { add_under_lock(data + scattered(I) / 2 * 2); }

KERNEL(two_locks_in_turn) {
  add_under_lock(data + 2 * scattered(I));
  add_under_lock(data + 2 * scattered(3 * I + 77777));
}

__device__ unsigned hash(unsigned x) {
  x *= 0x9e3779b1, x ^= x >> 15, x *= 0x85ebca6b;
  return x ^ x >> 13;
}

// There is a bucket for every two threads.
KERNEL(four_locks_at_random) {
  for (int turn = 0; turn < 4; turn++) add_under_lock(data + hash(4 * I + turn) % (COUNT / 2) * 2);
}

// Each bucket is a lock and 31 numbers, and has 32 holders.
KERNEL(four_busy_locks_at_random) {
  for (int turn = 0; turn < 4; turn++) {
    unsigned choice = hash(4 * I + turn), *bucket = data + choice % (COUNT / 8) * 32;
    while (atomicCAS(bucket, 0, 1)) {}
    __threadfence();
    bucket[1 + hash(choice) % 31] += 1;
    __threadfence();
    atomicExch(bucket, 0);
  }
}

// There are 65,536 buckets, however many threads there are.
KERNEL(many_locks_at_random) {
#pragma unroll 1
  for (int turn = 0; turn < 256; turn++) add_under_lock(data + hash(256 * I + turn) % 65536 * 2);
}

// All blocks take each turn together.
KERNEL(locks_at_random_in_a_cooperative_grid) {
#pragma unroll 1
  for (int turn = 1; turn <= 16; turn++) {
    add_under_lock(data + 2 + hash(16 * I + turn) % 65535 * 2);
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(data, 1);
      while (*(volatile unsigned *)data < turn * gridDim.x) {}
      __threadfence();
    }
    __syncthreads();
  }
}

// The second to finish of two neighbours goes on to their parent.
KERNEL(tree_from_the_leaves) {
  unsigned *arrivals = data, *sums = data + 2 * COUNT, node = COUNT + I;
  arrivals[node] = sums[node] = 1;
  for (; node > 1; sums[node] = sums[2 * node] + sums[2 * node + 1]) {
    __threadfence();
    if (atomicAdd(arrivals + (node /= 2), 1) == 0) return;
    __threadfence();
  }
}

KERNEL(chain_of_blocks) {
  volatile unsigned *done = data;
  unsigned *sums = data + COUNT;
  while (I > 0 && !done[I - 1]) {}
  __threadfence();
  sums[I] = I > 0 ? sums[I - 1] + 1 : 0;
  __threadfence();
  done[I] = 1;
}

// A block is a warp. It has a state, its sum, the sum up to its end, and 13 numbers to scan.
KERNEL(scan_that_looks_back) {
  int lane = threadIdx.x, block = blockIdx.x, blocks = gridDim.x;
  volatile unsigned *states = data;
  unsigned *sums = data + blocks, *prefixes = sums + blocks, *numbers = prefixes + blocks + 13 * block;
  unsigned sum = __reduce_add_sync(~0u, lane < 13 ? numbers[lane] : 0), before = 0;
  if (lane == 0) sums[block] = sum, __threadfence(), states[block] = 1;
  for (int other = block - 1 - lane, complete = 0; !complete; other -= 32) {
    unsigned state;
    do state = other < 0 ? 2 : states[other];
    while (__any_sync(~0u, state == 0));
    __threadfence();
    unsigned part = other < 0 ? 0 : state == 2 ? prefixes[other] : sums[other];
    complete = __ballot_sync(~0u, state == 2);
    before += __reduce_add_sync(~0u, !complete || lane < __ffs(complete) ? part : 0);
  }
  if (lane == 0) prefixes[block] = before + sum, __threadfence(), states[block] = 2;
  if (lane < 13) numbers[lane] += before;
}

// In the rest, every block reads all of a table, which is then overwritten. The words before it are counters.
#define TABLE_START 256
#define TABLE_END (128 << 10)

__device__ void read_table(const unsigned *data) {
  unsigned sum = 0;
  for (int at = TABLE_START + threadIdx.x; at < TABLE_END; at += blockDim.x) sum += data[at];
  if (sum != 0) __trap();
}

__device__ void clear_table_in_the_last_block(unsigned *data) {
  __syncthreads();
  __threadfence();
  bool is_last = threadIdx.x == 0 && atomicAdd(data, 1) == gridDim.x - 1;
  __threadfence();
  if (!__syncthreads_or(is_last)) return;
  for (int at = TABLE_START + threadIdx.x; at < TABLE_END; at += blockDim.x) data[at] = 0;
}

KERNEL(table_before_the_last_block) {
  read_table(data);
  clear_table_in_the_last_block(data);
}

KERNEL(table_in_tiles_before_the_last_block) {
  for (int at = TABLE_START + threadIdx.x; at < TABLE_END; at += blockDim.x)
    if (__syncthreads_or(data[at])) __trap();
  clear_table_in_the_last_block(data);
}

KERNEL(table_for_every_thread_before_the_last_block) {
  unsigned sum = 0;
  for (int at = TABLE_START; at < TABLE_END; at += 4) {
    uint4 words = *(uint4 *)(data + at);
    sum += words.x + words.y + words.z + words.w;
  }
  if (sum != 0) __trap();
  clear_table_in_the_last_block(data);
}

KERNEL(table_in_a_cooperative_grid) {
  for (int round = 1; round <= 3; round++) {
    read_table(data);
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(data, 1);
      while (*(volatile unsigned *)data < round * gridDim.x) {}
      __threadfence();
    }
    __syncthreads();
  }
  for (int at = TABLE_START + I; at < TABLE_END; at += COUNT) data[at] = 0;
}
