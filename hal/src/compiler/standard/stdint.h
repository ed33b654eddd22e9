#include "sys/types.h"

typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#define TWINHAL_INTEGERS(name, bits)                                                               \
    typedef int##bits##_t int##name##_t;                                                           \
    typedef uint##bits##_t uint##name##_t;                                                         \
    namespace std { using ::int##name##_t; using ::uint##name##_t; }
#define TWINHAL_WIDTH(bits)                                                                        \
    TWINHAL_INTEGERS(bits, bits)                                                                   \
    TWINHAL_INTEGERS(_fast##bits, bits)                                                            \
    TWINHAL_INTEGERS(_least##bits, bits)
TWINHAL_WIDTH(8) TWINHAL_WIDTH(16) TWINHAL_WIDTH(32) TWINHAL_WIDTH(64)
TWINHAL_INTEGERS(ptr, 64) TWINHAL_INTEGERS(max, 64)
#undef TWINHAL_WIDTH
#undef TWINHAL_INTEGERS

#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-2147483647 - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295U
#define INT64_MIN (-9223372036854775807LL - 1)
#define INT64_MAX 9223372036854775807LL
#define UINT64_MAX 18446744073709551615ULL
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define SIZE_MAX 18446744073709551615UL

#define INT8_C(value) value
#define INT16_C(value) value
#define INT32_C(value) value
#define INT64_C(value) value##LL
#define UINT8_C(value) value
#define UINT16_C(value) value
#define UINT32_C(value) value##U
#define UINT64_C(value) value##ULL
