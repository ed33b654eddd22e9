// Products of a few rows of `f16` or `bf16` with many weights, at the speed of memory.
//
// Such a product takes a few microseconds, so what counts is how little happens while no weights are
// on their way: between the end of the previous kernel and the first step, and after the last.

#pragma once
#include "multiply.cuh"

// A thread's element of the result in a batch. What does not depend on the sums is done beforehand.
struct Element {
    const Thin& p;
    float (&operands)[TENSORS];
    const unsigned line = threadIdx.x & p.width - 1, index = threadIdx.x >> __ffs(p.width) - 1;
    const unsigned row = index & (1 << p.row_shift) - 1, tile = index >> p.row_shift;
    bool exists;
    unsigned offset;

    INLINE void prepare(unsigned first_round) {
        const unsigned at_once = BLOCK_WARPS >> p.split, column = first_column(p, first_round * at_once + tile) + line;
        exists = tile < p.batch * at_once && row < own_rows(p) && column < p.job.columns;
        if (!exists) return;
        const Point point(p.job.outer, (first_row() + row) * p.job.columns + column);
        offset = point.along(p.job.outer.strides[OUTPUT]);
        _Pragma("unroll 1") for (unsigned input = p.first_operand; input < p.end_operand; ++input)
            operands[input] = load(p.job, input, point.along(p.job.outer.strides[input]));
    }

    INLINE void finish() const {
        if (!exists) return;
        float x[1] = {}, partner[1] = {};
        _Pragma("unroll 4") for (unsigned warp = 0; warp >> p.split == 0; ++warp) {
            const float* sums = partial_sums(p, 0, (tile << p.split) + warp) + row * LINES;
            x[0] += sums[line], partner[0] += sums[line ^ LINES / 2];
        }
        if (p.partner) round_to(p.job.anchor_rounding, partner), operands[p.end_operand] = partner[0];
        apply_epilogue(p.job, x, [&](unsigned input, float (&to)[1]) { to[0] = operands[input]; });
        store(p.job, offset, x);
    }
};

// Memory would be idle until the next kernel's first request. More than it can deliver by then, or
// a prefetch before this warp's last step, delays what is needed sooner.
INLINE void prefetch_next_weights(const Thin& p) {
    enum { BYTES_PER_WARP = 3 << 10 };
    const unsigned start = (threadIdx.x / WARP * gridDim.x + blockIdx.x) * BYTES_PER_WARP;
    if (threadIdx.x % WARP == 0 && blockIdx.y == 0 && start + BYTES_PER_WARP <= p.next_bytes)
        prefetch_into_l2(p.next_weights + start, BYTES_PER_WARP);
}

template <class T, int R, Format format> INLINE void thin_product(const Thin& p) {
    if (!p.has_constant_weights) wait_for_previous();
    request_norm_weights(p);
    Pipeline<format> pipeline{p};
    // Any more weights than one stage would hold up the left operand.
    _Pragma("unroll 1") for (unsigned stage = 0; stage < p.stages; ++stage) {
        pipeline.request();
        if (stage > 0) continue;
        wait_for_previous();
        if (p.staged_pitch) request_left(p);
    }
    float operands[TENSORS];
    Element element{p, operands};
    _Pragma("unroll 1") for (unsigned first = 0; first < p.rounds; first += p.batch) {
        element.prepare(first);
        if (first > 0) __syncthreads();
        else if (p.staged_pitch) receive_left<T>(p);
        multiply_batch<T, R>(pipeline, first, min(p.batch, p.rounds - first));
        if (first + p.batch >= p.rounds) prefetch_next_weights(p);
        __syncthreads();
        element.finish();
    }
}

#define THIN_KERNEL(name, ...) \
    extern "C" __global__ void __launch_bounds__(BLOCK, 1) twinhal_thin_##name(const Thin p) { thin_product<__VA_ARGS__>(p); }

#define THIN_KERNELS(name, format)                   \
    THIN_KERNEL(name##_f16_8, Half, 1, format)       \
    THIN_KERNEL(name##_f16_16, Half, 2, format)      \
    THIN_KERNEL(name##_bf16_8, BFloat16, 1, format)  \
    THIN_KERNEL(name##_bf16_16, BFloat16, 2, format)
