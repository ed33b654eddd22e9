// Each kernel touches every element of `data`, which has one for each thread of the grid.

#define COUNT (gridDim.x * blockDim.x)
#define I (blockIdx.x * blockDim.x + threadIdx.x)

// A permutation that puts neighbours far apart, as the count is a power of two.
__device__ unsigned scattered(unsigned index) { return index * 2654435761u & (COUNT - 1); }

template <class T> __device__ void scatter(T *data) { data[scattered(I)] += I; }

template <class T> __device__ void gather(T *data) {
  unsigned sum = 0;
  for (unsigned odd = 1; odd < 6; odd += 2) sum += data[scattered(I * odd + 99999 * odd)];
  if (sum != 0) __trap();
}

template <class T> __device__ void transpose(T *data) { data[I % 512 * (COUNT / 512) + I / 512] = I; }

#define FOR_EACH_SIZE(name)                                                          \
  extern "C" __global__ void name##_1(unsigned char *data) { name(data); }           \
  extern "C" __global__ void name##_2(unsigned short *data) { name(data); }          \
  extern "C" __global__ void name##_4(unsigned *data) { name(data); }

FOR_EACH_SIZE(scatter)
FOR_EACH_SIZE(gather)
FOR_EACH_SIZE(transpose)

extern "C" __global__ void histogram_2(unsigned short *data) {
  for (unsigned odd = 1; odd < 4; odd += 2)
    asm volatile("red.add.noftz.f16 [%0], %1;" ::"l"(data + scattered(I * odd + 99999 * odd)), "h"((short)0x3c00));
}

extern "C" __global__ void histogram_4(unsigned *data) {
  for (unsigned odd = 1; odd < 4; odd += 2) atomicAdd(data + scattered(I * odd + 99999 * odd), 1);
}
