#include "kernel.cuh"

__constant__ int primes[4] = {2, 3, 5, 7};

KERNEL(a_write_past_the_end_of_a_view) {
  out[I + 4065] = 1; // here
}

KERNEL(a_read_before_the_start_of_a_view) {
  out[T] = in[T - 1]; // here
}

KERNEL(a_write_from_one_view_into_the_next) {
  zeros[4096 + T] = 1; // here
}

KERNEL(a_write_from_one_shared_array_into_the_next) {
  __shared__ int first[32], second[32];
  second[T] = 0;
  first[T + in[64]] = 1; // here
  __syncthreads();
  out[T] = first[0] + second[31 - T];
}

KERNEL(a_write_past_dynamic_shared_memory) {
  extern __shared__ int dynamic[];
  dynamic[T + 33] = T; // here
}

KERNEL(a_write_past_a_local_array) {
  int local[8] = {};
  local[in[T]] = 1; // here
  out[T] = local[in[T] % 8];
}

KERNEL(a_write_from_one_local_array_into_the_next) {
  int first[8] = {}, middle[8] = {}, last[8] = {};
  middle[in[T]] = 1; // here
  first[in[1]] = last[in[1]] = 2;
  out[T] = first[in[2]] + middle[in[2]] + last[in[2]];
}

__device__ __noinline__ int *element(int *array, int index) { return array + index; }

KERNEL(a_write_into_the_next_view_through_what_a_call_returns) {
  *element(zeros, 4096 + T) = 1; // here
}

KERNEL(a_read_past_a_constant_array) {
  out[T] = primes[T]; // here
}

KERNEL(a_write_past_the_end_inside_a_header) {
  store_through_header(out + 4096, 1); // here
}

KERNEL(a_write_through_a_read_only_argument) {
  ((int *)in)[T] = 0; // here
}

KERNEL(a_misaligned_vector) {
  ((int4 *)(out + 1))[T] = make_int4(1, 2, 3, 4); // here
}

KERNEL(a_null_pointer) {
  *((int **)zeros)[0] = 1; // here
}

KERNEL(a_branch_on_unwritten_global_memory) {
  if (out[T] > 0) zeros[T] = 1; // here
}

KERNEL(an_address_from_unwritten_shared_memory) {
  __shared__ int s[64];
  s[T] = T;
  __syncthreads();
  out[T] = in[s[T + 1] & 7]; // here
}

KERNEL(a_branch_on_unwritten_local_memory) {
  int local[8];
  local[in[T] % 4] = 1;
  if (local[in[T] % 8]) zeros[T] = 1; // here
}

KERNEL(a_branch_on_an_unwritten_value_that_was_copied_and_shuffled) {
  __shared__ int s[32];
  s[T] = T == 5 ? out[0] : 0;
  __syncwarp();
  if (__shfl_xor_sync(ALL, s[31 - T], 1) > 3) zeros[T] = 1; // here
}

KERNEL(a_histogram_whose_bins_are_not_zeroed) {
  __shared__ int bins[8];
  atomicAdd(bins + in[T] % 8, 1); // here
  __syncthreads();
  out[T] = bins[T % 8];
}

// The rest are correct.

struct __align__(16) Padded {
  char tag;
  int index;
  short count;
};

KERNEL(padded_structs_copied_whole) {
  __shared__ Padded s[32];
  s[T].tag = 1;
  s[T].index = T;
  s[T].count = 2;
  __syncthreads();
  ((int4 *)out)[T] = ((int4 *)s)[31 - T];
  __syncthreads();
  int4 words = ((int4 *)out)[31 - T];
  if ((char)words.x == 1 && (short)words.z == 2) zeros[words.y] = in[words.y];
}

KERNEL(attention_over_a_part_filled_cache) {
  float *cache = (float *)out;
  int filled = in[20];
  if (T < filled) cache[T] = T;
  __syncthreads();
  float score = ((volatile float *)cache)[T] * 0.25f;
  asm("{ .reg .pred p; setp.lt.s32 p, %1, %2; selp.f32 %0, %0, 0fFF800000, p; }" : "+f"(score) : "r"(T), "r"(filled));
  float best = score;
  for (int step = 16; step; step /= 2) best = fmaxf(best, __shfl_xor_sync(ALL, best, step));
  if (score == best) zeros[1] = T;
}

KERNEL(unwritten_bytes_masked_permuted_and_shifted_away) {
  ((char *)out)[4 * T + 1] = T;
  __syncthreads();
  unsigned word = out[T];
  zeros[(word & 0xff00) >> 8] = in[__byte_perm(word, 0, 0x4441)] + in[(word | 0xffff00ff) << 16 >> 24];
}

KERNEL(a_pointer_chosen_between_two_views) {
  const int *from = T % 2 ? in : zeros;
  out[T] = from[4095 - T];
}

KERNEL(a_pointer_chosen_between_two_local_arrays) {
  int first[8] = {}, second[8] = {};
  int *end = (T % 2 ? first : second) + 8;
  end[-1 - in[T] % 8] = 5;
  out[T] = first[in[6]] + second[in[7]];
}

KERNEL(unwritten_memory_that_is_only_copied) {
  zeros[T] = T < 8 ? in[T] : out[T] + 1;
}
