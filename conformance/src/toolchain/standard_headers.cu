// Uses what device code commonly takes from the standard headers. nvcc compiles it too.

// nvcc declares these without any include.
static_assert(INT_MAX == 0x7fffffff && INFINITY > 1e38f && sizeof(uint) + sizeof(int64_t) == 12);

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include <cuda.h>
#include <cuda/std/cstdint>
#include <cuda_runtime.h>

struct Padded {
    std::uint8_t small;
    std::int64_t large;
};

static_assert(sizeof(std::uintptr_t) == sizeof(void *));
static_assert(FLT_MAX == std::numeric_limits<float>::max() && FLT_MIN == 0x1p-126f);
static_assert(DBL_MAX == 0x1.fffffffffffffp1023 && DBL_MIN == 0x1p-1022);
static_assert(FLT_EPSILON == 0x1p-23f && DBL_EPSILON == 0x1p-52 && M_PI == 0x1.921fb54442d18p1);
static_assert(UINT64_MAX == ~UINT64_C(0) && INT32_MIN == -0x80000000ll && SIZE_MAX == ~size_t{});
static_assert(std::is_same_v<decltype(std::sqrt(1.f)), float>);
static_assert(std::is_same_v<decltype(std::sqrt(1)), double>);
static_assert(std::is_same_v<decltype(std::fmax(1.f, 1.0)), double>);

constexpr unsigned without_annotation(unsigned x) { return std::min(x, 1u); }

extern "C" __global__ void answer(unsigned *out) {
    std::array<unsigned, 2> values{*out + 16, 0};
    std::memcpy(&values[1], &values[0], sizeof(unsigned));
    assert(offsetof(Padded, large) == 8 && !std::isfinite(NAN + *out));
    *out = std::sqrt(values[1]) + std::abs(-8) + without_annotation(values[0]) +
           min(uint64_t{2}, size_t{values[0]});
}
