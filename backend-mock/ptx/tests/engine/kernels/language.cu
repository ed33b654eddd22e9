#include "kernel.cuh"

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL(recursion) { out[T] = fibonacci(in[T] % 12); }

__device__ __noinline__ int descend(int *counter) { return atomicAdd(counter, 1) + descend(counter) / 2; }

KERNEL(endless_recursion) { out[0] = descend(zeros); }

__device__ int doubled(int x) { return 2 * x; }
__device__ int squared(int x) { return x * x; }
__device__ int negated(int x) { return -x; }
__device__ int (*operations[])(int) = {doubled, squared, negated};

KERNEL(function_pointers) { out[T] = operations[T % 3](in[T]); }

struct Mixed {
  char small;
  double large;
  short pair[3];
};

__device__ __noinline__ Mixed shifted(Mixed mixed, int *index) {
  mixed.pair[*index] += mixed.small;
  mixed.large *= 2;
  return mixed;
}

KERNEL(structs_and_local_pointers_in_calls) {
  int index = T % 3;
  Mixed result = shifted({(char)T, T + 0.5, {10, 20, 30}}, &index);
  out[T] = result.pair[0] * 10000 + result.pair[1] * 100 + result.pair[2] + (int)result.large;
}

struct Table {
  int *out;
  short entries[5];
};

extern "C" __global__ void struct_parameter(signed char bias, const __grid_constant__ Table table) {
  table.out[T] = table.entries[T % 5] + bias;
}

__device__ __noinline__ int first_of(const int *anywhere) { return *anywhere; }

__constant__ int constant = 300;

KERNEL(generic_addresses) {
  __shared__ int shared[32];
  int local = 200 + T;
  shared[T] = 100 + T;
  const int *pointers[] = {in + T, shared + T, &local, &constant};
  out[T] = first_of(pointers[in[T] % 4]);
}

KERNEL(stack_allocation) {
  int *numbers;
  asm volatile("alloca.u64 %0, %1, 4; cvta.local.u64 %0, %0;" : "=l"(numbers) : "l"(4ll * (T + 1)));
  for (int i = 0; i <= T; i++) numbers[i] = in[i];
  out[T] = first_of(numbers + T / 2);
}

__device__ int calls = 10;
__device__ int *calls_pointer = &calls;
__constant__ short weights[2][3] = {{1, 2}, {-4}};

KERNEL(module_variables) { out[T] = atomicAdd(calls_pointer, 1) + weights[T / 3][T % 3]; }

KERNEL(narrow_vectors) {
  char4 bytes = ((const char4 *)in)[128 + T];
  ((short4 *)out)[T] = make_short4(bytes.x, bytes.y, (unsigned char)bytes.x, -1);
}

KERNEL(printing) {
  printf("%d|%5u|%-4x|%#o|%+lld|%c|%.3s|%%|%05d|%hd\n", -T, 7u, 255, 8, 1ll << 40, 'A' + T, "truncated", -42, 65535);
  printf("%f|%8.2f|%e|%g|%g|%G|%a|%*d|%f\n", 1.5, -0.125, 12345.678, 0.0001, 1e6, 1e-10, 0.75, 3, 1, 1 / (double)zeros[0]);
}

KERNEL(lost_updates) {
  int sum = B;
  for (int i = 0; i < in[100]; i++) sum += in[i];
  zeros[T] += sum;
}

KERNEL(block_sums) {
  __shared__ int s[256];
  s[T] = in[I % 4096];
  for (int half = 128; half; half /= 2) {
    __syncthreads();
    if (T < half) s[T] += s[T + half];
  }
  if (T == 0) out[B] = s[0];
  if (T == 0 && B % 1000 == 999) printf("%d ", B);
}
