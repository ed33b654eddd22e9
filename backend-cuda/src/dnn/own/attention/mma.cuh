// How a warp scores and weighs rows on tensor cores.
//
// Rows move in chunks of 16 bytes. A sum does not care about the order of its terms, so a chunk goes
// into the operands of `mma` as it comes, from shared or from global memory, with no transposition.
//
// Lane `4 * quad + member` has the warp's own rows `quad + 8 * r` for `r < R`. It holds
// `scores[n][2 * r + e]` with the other row `8 * n + 2 * member + e`, and `sums[c][j][2 * r + e]`
// for element `j` of chunk `8 * c + 2 * member + e`.
//
// A product of `f32` is three of TF32, after Ootomo and Yokota, "Recovering single precision accuracy
// from Tensor Cores while surpassing the FP32 theoretical peak performance" (2022). Tensor cores
// truncate their sums, so the two small products are summed apart, and long sums outside them.

#pragma once
#include "problem.cuh"

template <class T> constexpr bool IS_SINGLE = sizeof(T) == 4;
template <class T> constexpr bool IS_HALF = false;
template <> constexpr bool IS_HALF<Half> = true;
template <class T> constexpr int PER_CHUNK = 16 / sizeof(T);

// A NaN in each of the types.
constexpr unsigned NAN_BITS = 0x7fff7fff;

INLINE unsigned quad() { return threadIdx.x % WARP / 4; }
INLINE unsigned member() { return threadIdx.x % 4; }
INLINE unsigned word(uint4 chunk, int at) { return at == 0 ? chunk.x : at == 1 ? chunk.y : at == 2 ? chunk.z : chunk.w; }

INLINE float quad_sum(float x) {
    EACH(bit, 2) x += __shfl_xor_sync(~0u, x, 1 << bit);
    return x;
}

template <class T> INLINE unsigned pack(float low, float high) {
    unsigned both;
    if (IS_HALF<T>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

// With two sums, the second row's are dropped.
template <class T, int S> INLINE void mma(float (&sums)[S], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    float d[4] = {};
    EACH(i, S) d[i] = sums[i];
#define MMA(shape, type)                                                                 \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "         \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if (IS_SINGLE<T>) MMA("m16n8k8", "tf32");
    else if (IS_HALF<T>) MMA("m16n8k16", "f16");
    else MMA("m16n8k16", "bf16");
    EACH(i, S) sums[i] = d[i];
}

// Words of an operand. Each `f32` is rounded to TF32, and `low` has what that loses. The product adds
// about half of TF32's last place, and cannot overflow since it is rounded towards zero.
template <class T, int W> struct Words {
    unsigned high[W], low[W];

    INLINE Words(const unsigned (&words)[W]) {
        EACH(i, W) {
            high[i] = IS_SINGLE<T> ? __float_as_uint(__fmul_rz(__uint_as_float(words[i]), 1 + 0x3p-13f)) & ~0x1fffu : words[i];
            low[i] = __float_as_uint(__uint_as_float(words[i]) - __uint_as_float(high[i]));
        }
    }
};

template <class T, int S>
INLINE void multiply(float (&large)[S], float (&small)[S], const Words<T, 4>& a, const Words<T, 2>& b) {
    if (IS_SINGLE<T>) mma<T>(small, a.low, b.high[0], b.high[1]), mma<T>(small, a.high, b.low[0], b.low[1]);
    mma<T>(large, a.high, b.high[0], b.high[1]);
}

// The products of the own rows, which have C chunks, with `8 * N` others. `own(r, c)` and `other(n, c)`
// give chunk `4 * c + member` of the rows `quad + 8 * r` and `quad + 8 * n`.
template <class T, int C, int N, int S, class Own, class Other> INLINE void dot(float (&scores)[N][S], Own own, Other other) {
    float small[N][S] = {};
    EACH(n, N) EACH(i, S) scores[n][i] = 0;
    EACH(c, C / 4) {
        const uint4 upper = own(0, c), lower = S > 2 ? own(1, c) : uint4{};
        const Words<T, 4> first({upper.x, lower.x, upper.y, lower.y}), second({upper.z, lower.z, upper.w, lower.w});
        EACH(n, N) {
            const uint4 b = other(n, c);
            multiply(scores[n], small[n], first, Words<T, 2>({b.x, b.y}));
            multiply(scores[n], small[n], second, Words<T, 2>({b.z, b.w}));
        }
    }
    if (IS_SINGLE<T>) EACH(n, N) EACH(i, S) scores[n][i] += small[n][i];
}

// For each own row, a weighted sum of other rows.
template <class T, int C, int R> struct Sums {
    float at[C / 8][PER_CHUNK<T>][2 * R] = {};

    INLINE void scale(int r, float factor) { EACH(c, C / 8) EACH(j, PER_CHUNK<T>) EACH(e, 2) at[c][j][2 * r + e] *= factor; }

    // `other(n, e, c)` gives chunk `8 * c + quad` of the row `8 * n + 2 * member + e`.
    template <int N, class Other> INLINE void add(const float (&weights)[N][2 * R], Other other) {
        const auto weight = [&](int n, int r, int e) { return r < R ? weights[n][2 * r + e] : 0; };
        if constexpr (IS_SINGLE<T>) EACH(c, C / 8) {
            float large[4][2 * R] = {}, small[4][2 * R] = {};
            EACH(n, N) {
                const auto bits = [&](int r, int e) { return __float_as_uint(weight(n, r, e)); };
                const Words<T, 4> a({bits(0, 0), bits(1, 0), bits(0, 1), bits(1, 1)});
                const uint4 even = other(n, 0, c), odd = other(n, 1, c);
                EACH(j, 4) multiply(large[j], small[j], a, Words<T, 2>({word(even, j), word(odd, j)}));
            }
            EACH(j, 4) EACH(i, 2 * R) at[c][j][i] += large[j][i] + small[j][i];
        } else EACH(m, N / 2) {
            unsigned a[4];
            EACH(i, 4) a[i] = i % 2 < R ? pack<T>(weight(2 * m + i / 2, i % 2, 0), weight(2 * m + i / 2, i % 2, 1)) : 0;
            EACH(c, C / 8) {
                uint4 rows[4];
                EACH(i, 4) rows[i] = other(2 * m + i / 2, i % 2, c);
                EACH(j, 8) {
                    const auto b = [&](int i) { return __byte_perm(word(rows[i], j / 2), word(rows[i + 1], j / 2), j % 2 ? 0x7632 : 0x5410); };
                    mma<T>(at[c][j], a, b(0), b(2));
                }
            }
        }
    }

    // Calls `visit` with the index and the elements of each of this lane's chunks in a row of `dim`.
    template <class Visit> INLINE void for_each_chunk(int r, unsigned dim, Visit visit) const {
        EACH(c, C / 8) EACH(e, 2) {
            float x[PER_CHUNK<T>];
            EACH(j, PER_CHUNK<T>) x[j] = at[c][j][2 * r + e];
            const unsigned chunk = 8 * c + 2 * member() + e;
            if (chunk * PER_CHUNK<T> < dim) visit(chunk, x);
        }
    }

    INLINE void store(int r, T* row, unsigned dim, float factor) const {
        for_each_chunk(r, dim, [&](unsigned chunk, const float* x) {
            const auto w = [&](int i) {
                if constexpr (IS_SINGLE<T>) return __float_as_uint(x[i] * factor);
                else return pack<T>(x[2 * i] * factor, x[2 * i + 1] * factor);
            };
            reinterpret_cast<uint4*>(row)[chunk] = {w(0), w(1), w(2), w(3)};
        });
    }
};

// `exp(difference)` for a difference of scores. Plain ones have not been scaled yet.
INLINE float power(const Problem& p, float difference) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(difference * ((p.is_plain ? p.scale : 1) * 1.44269504f)));
    return result;
}

// For each own row, the other rows that it meets, and where the bias of those pairs is.
template <class T, int R> struct Mask {
    Range seen[R];
    unsigned bias_start[R], bias_step;

    // Makes scores of the products with the other rows from `first` on. Those of hidden pairs are
    // minus infinity. `on_slope(n, i, slope)` gets the derivative of a cap.
    template <int N, class OnSlope>
    INLINE void apply(const Sequence& sequence, unsigned first, float (&scores)[N][2 * R], OnSlope on_slope) const {
        const Problem& p = sequence.p;
        const auto other = [&](int n, int i) { return first + 8 * n + 2 * member() + i % 2; };
        bool is_done = p.is_plain;
        EACH(r, R) is_done &= seen[r].covers({first, first + 8 * N});
        if (is_done) return;
        if (!p.is_plain) EACH(n, N) EACH(i, 2 * R) scores[n][i] = __fmul_rn(scores[n][i], p.scale);
        if (p.cap != 0) {
            const float inverse = 1 / p.cap;
            EACH(n, N) EACH(i, 2 * R) on_slope(n, i, soft_cap<T>(scores[n][i], p.cap, inverse));
        }
        if (p.bias) {
            // A hidden pair reads the bias of the nearest that is not, so that no load needs a branch.
            EACH(r, R) {
                if (seen[r].is_empty()) continue;
                const auto add = [&](auto type) {
                    const auto* bias = in_global<const decltype(type)>(sequence.data[p.bias]) + bias_start[r];
                    EACH(n, N) EACH(e, 2) scores[n][2 * r + e] += widen(bias[min(max(other(n, e), seen[r].first), seen[r].end - 1) * bias_step]);
                };
                p.bias_type == BIAS_F32 ? add(0.0f) : p.bias_type == BIAS_F16 ? add(Half{}) : add(BFloat16{});
            }
        }
        EACH(n, N) EACH(i, 2 * R) scores[n][i] = seen[i / 2].has(other(n, i)) ? scores[n][i] : -infinity();
    }

    template <int N> INLINE void apply(const Sequence& sequence, unsigned first, float (&scores)[N][2 * R]) const {
        apply(sequence, first, scores, [](int, int, float) {});
    }
};

// An online softmax, which meets its scores a tile at a time. Each lane has a part of the total.
template <int R> struct Softmax {
    float greatest[R], total[R] = {};

    INLINE Softmax() { EACH(r, R) greatest[r] = -infinity(); }

    // Makes weights of `scores`, and rescales the `sums` of earlier ones to match.
    template <int N, class Weighted> INLINE void advance(const Problem& p, float (&scores)[N][2 * R], Weighted& sums) {
        EACH(r, R) {
            const float before = greatest[r];
            EACH(n, N) EACH(e, 2) greatest[r] = fmaxf(greatest[r], scores[n][2 * r + e]);
            EACH(bit, 2) greatest[r] = fmaxf(greatest[r], __shfl_xor_sync(~0u, greatest[r], 1 << bit));
            const float base = base_of(greatest[r]), shrink = power(p, before - base);
            float added = 0;
            EACH(n, N) EACH(e, 2) added += scores[n][2 * r + e] = power(p, scores[n][2 * r + e] - base);
            total[r] = total[r] * shrink + added;
            sums.scale(r, shrink);
        }
    }
};
