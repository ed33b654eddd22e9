typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
// Not `long`, as on the host: NVIDIA's own headers choose `long long` under NVRTC.
typedef long long int64_t;
typedef long ssize_t;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

// On the host `uint64_t` is the same type as `size_t`, so programs mix the two in these calls.
#define TWINHAL_MIXED(A, B)                                                                        \
    template <class = void> __device__ A min(A __a, B __b) { return min(__a, (A)__b); }            \
    template <class = void> __device__ A max(A __a, B __b) { return max(__a, (A)__b); }
TWINHAL_MIXED(long, long long) TWINHAL_MIXED(unsigned long, unsigned long long)
TWINHAL_MIXED(long long, long) TWINHAL_MIXED(unsigned long long, unsigned long)
#undef TWINHAL_MIXED
