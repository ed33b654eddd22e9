// The instructions of sm_80 that the kernel needs, as NVRTC comes without headers.

#pragma once
#include "../epilogue.cuh"

template <class T> constexpr bool is_half = false;
template <> constexpr bool is_half<Half> = true;

INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Each copies 16 or 4 bytes, which are zeros unless the source `exists`. There is no hint to evict
// weights first, as ptxas 13.0 makes an illegal instruction of it.
INLINE void copy_pack_async(unsigned to, const void* from, bool exists) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}
INLINE void copy_word_async(unsigned to, const void* from, bool exists) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" :: "r"(to), "l"(from), "r"(exists ? 4 : 0) : "memory");
}

// Only from sm_90 on. The address and the bytes are multiples of 16.
INLINE void prefetch_into_l2(const void* from, unsigned bytes) {
    asm volatile("// sm_90: cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void wait_for_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

INLINE uint4 load_matrices(const void* row) {
    uint4 a;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w) : "r"(shared_address(row)) : "memory");
    return a;
}

INLINE uint4 load_matrices_transposed(const void* row) {
    uint4 a;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w) : "r"(shared_address(row)) : "memory");
    return a;
}

// Adds `a`, which is 16 × 16, times `b`, which is 16 × 8, to `c`.
template <class T> INLINE void mma(float (&c)[4], uint4 a, uint2 b) {
#define MMA(type)                                                                                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                 \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                              \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
    if constexpr (is_half<T>) MMA("f16");
    else MMA("bf16");
#undef MMA
}

// `a * b + c`, for the two elements in each word.
template <class T> INLINE unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
    unsigned d;
    if constexpr (is_half<T>) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    else asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
}

template <class T> INLINE unsigned narrow_pair(float low, float high) {
    unsigned pair;
    if constexpr (is_half<T>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// `a & mask | bits`. The compiler would make two instructions of it, as only one operand can be a constant.
INLINE unsigned insert_bits(unsigned a, unsigned mask, unsigned bits) {
    unsigned d;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(d) : "r"(a), "r"(mask), "r"(bits));
    return d;
}
