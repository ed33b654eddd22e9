// The argument of the kernels. `schedule.rs` mirrors it.

#pragma once
#include "unpack.cuh"

// A block fills a multiprocessor. With two on one, the blocks of a launch would finish unevenly.
enum { BLOCK = 512, BLOCK_WARPS = BLOCK / WARP };
// A tile is 16 columns of weights, each of which is a line. In one step a warp takes `LINE` bytes of
// each. A block multiplies one `BAND` of rows.
enum { LINES = 16, LINE = 128, STEP_BYTES = LINES * LINE, BAND = 16, PACK = 8 };
enum Input : unsigned { LEFT, WEIGHTS, SCALES };

struct Thin {
    // Of it: the tensors, the epilogue, `rows` and `columns`, and the `kind` and epsilon of a normalization.
    Job job;
    // Those of the next thin product in the plan, which may be none.
    const char* next_weights;
    size_t next_bytes;
    // Whether the weights, their scales and those of the normalization may be read before the
    // previous kernel has finished.
    unsigned has_constant_weights;
    unsigned terms;
    // In bytes: from one row of the left operand to the next, from one run of weights to the next,
    // and the weights of a column.
    unsigned left_pitch, weight_pitch, column_bytes;
    // The terms that share a scale, and the scales of a column. A step has `spans` of
    // `1 << span_shift` terms, none of which crosses into another group.
    Divisor group;
    unsigned groups, spans, span_shift;

    // The inputs with the scale and the bias of the normalization, or 0.
    unsigned norm_scale, norm_bias;
    // The inputs that the epilogue loads.
    unsigned first_operand, end_operand;
    // The columns of the result in a tile. If that is 8, the epilogue reads two parts of the product.
    // The second is `partner` columns further on, and stands in for the input `end_operand`.
    unsigned width, partner;

    // A band has at most `1 << row_shift` rows.
    unsigned row_shift;
    // `1 << split` warps share a tile, and take `steps` each. That is a round. The sums of a `batch`
    // of rounds are finished together, with a thread for each result.
    unsigned split, steps, rounds, batch;

    // Shared memory has the 2 or 4 `stages` of each warp, the partial sums, and then the left operand,
    // unless `staged_pitch` is 0. Zeros pad its rows to whole steps, which are `padded_terms`.
    unsigned stages, stage_bytes, partial_offset, staged_offset, staged_pitch, padded_terms;
};

extern __shared__ uint4 dynamic_shared[];
INLINE char* shared_at(unsigned offset) { return reinterpret_cast<char*>(dynamic_shared) + offset; }

// The rows that a block multiplies.
INLINE unsigned first_row() { return blockIdx.y * BAND; }
INLINE unsigned own_rows(const Thin& p) { return min(p.job.rows - first_row(), unsigned(BAND)); }

INLINE const char* left_row(const Thin& p, unsigned row) {
    return static_cast<const char*>(p.job.data[LEFT]) + (first_row() + row) * p.left_pitch;
}

// The first column of the result in the block's `nth` tile.
INLINE unsigned first_column(const Thin& p, unsigned nth) { return (nth * gridDim.x + blockIdx.x) * p.width; }

// Waits for all the groups of copies but the last `stages - 1`.
INLINE void wait_for_oldest(const Thin& p) { p.stages == 2 ? wait_for_copies<1>() : wait_for_copies<3>(); }
