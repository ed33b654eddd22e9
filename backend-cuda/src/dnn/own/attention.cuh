// Attention and its gradients, which never hold more than a tile of scores.

#pragma once
#include "product.cuh"

enum Role : unsigned { QUERIES, KEYS, VALUES, SLOPES };

// The matrices of one head, which is counted across the batch. `SLOPES` is the result's gradient.
struct Head {
    const Job& job;
    unsigned starts[4], keys;

    INLINE Head(const Job& job, unsigned index) : job(job), keys(job.columns) {
        const Point point(job.inner, index);
        EACH(n, 4) starts[n] = point.along(job.inner.strides[n]);
        if (job.lengths) keys = min(keys, unsigned(max(fetch<int, 1>(job, job.lengths, point.at[2]).at[0], 0)));
    }

    INLINE unsigned keys_seen_by(unsigned query) const { return job.is_causal ? min(keys, query + 1) : keys; }

    INLINE Factor rows(Role role, unsigned first) const {
        const unsigned count = role == KEYS || role == VALUES ? keys : job.rows;
        const unsigned length = role == QUERIES || role == KEYS ? job.depth : job.width;
        return Factor{role, starts[role], count, job.steps[role], length, 1}.from(first);
    }

    // Adds the products of the rows of `left` from `query` on with those of `right` from `key` on.
    INLINE void pair(Shared& shared, Role left, unsigned query, Role right, unsigned key, Patch& totals) const {
        const Factor queries = rows(left, query);
        multiply(job, shared, &queries, rows(right, key), totals);
    }

    // Makes scores of zeros. Those of hidden keys are minus infinity.
    INLINE void score(Shared& shared, unsigned query, unsigned key, Patch& scores) const {
        pair(shared, QUERIES, query, KEYS, key, scores);
        EACH(i, OWN) EACH(j, OWN) {
            const bool is_seen = key + own_column() + j < keys_seen_by(query + own_row() + i);
            scores[i][j] = is_seen ? __fmul_rn(scores[i][j], job.scale) : -infinity();
        }
    }
};

// Joins the numbers of the threads that share a row of a tile.
template <class Join> INLINE float across_row(float x, Join join) {
    EACH(bit, 4) x = join(x, __shfl_xor_sync(~0u, x, 1 << bit));
    return x;
}

INLINE float row_sum(float x) { return across_row(x, [](float a, float b) { return a + b; }); }

// A softmax that meets its scores a tile at a time.
struct Softmax {
    float greatest[OWN], own_total[OWN] = {};

    INLINE Softmax() { EACH(i, OWN) greatest[i] = -infinity(); }

    // Makes weights of `scores`, and rescales the `sums` of earlier ones to match.
    template <int N> INLINE void advance(Patch& scores, float (&sums)[OWN][N]) {
        EACH(i, OWN) {
            float top = greatest[i];
            EACH(j, OWN) top = fmaxf(top, scores[i][j]);
            top = across_row(top, [](float a, float b) { return fmaxf(a, b); });
            const float shrink = expf(greatest[i] - top);
            greatest[i] = top, own_total[i] *= shrink;
            EACH(j, N) sums[i][j] *= shrink;
            EACH(j, OWN) own_total[i] += scores[i][j] = expf(scores[i][j] - top);
        }
    }

    // What makes the weights of a row sum to 1. A row with no keys has none.
    INLINE float share_of(int i) const {
        const float total = row_sum(own_total[i]);
        return total == 0 ? 0 : 1 / total;
    }
};

KERNEL(attention) {
    __shared__ Shared shared;
    const Tile tile(job.rows, job.width);
    const Head head(job, tile.matrix);
    Softmax softmax;
    Patch totals = {};
    _Pragma("unroll 1") for (unsigned key = 0; key < head.keys_seen_by(tile.row + TILE - 1); key += TILE) {
        Patch weights = {};
        head.score(shared, tile.row, key, weights);
        softmax.advance(weights, totals);
        share(shared, weights, true);
        multiply(job, shared, nullptr, head.rows(VALUES, key).transposed().from(tile.column), totals);
    }
    EACH(i, OWN) {
        const float share = softmax.share_of(i);
        EACH(j, OWN) totals[i][j] *= share;
    }
    tile.put(job, shared, totals);
}

// What the gradients need to know of each query, in the workspace.
struct Summary {
    // The weight of a key is exp(score - greatest) * share.
    float greatest, share;
    // The weighted mean of the gradients of the weights.
    float mean_slope;
};

INLINE Summary& summary(const Job& job, unsigned head, unsigned query) {
    return reinterpret_cast<Summary*>(job.workspace)[head * job.rows + query];
}

KERNEL(attention_summaries) {
    __shared__ Shared shared;
    const Tile tile(job.rows, 1);
    const Head head(job, tile.matrix);
    Softmax softmax;
    float sums[OWN][1] = {};
    _Pragma("unroll 1") for (unsigned key = 0; key < head.keys_seen_by(tile.row + TILE - 1); key += TILE) {
        Patch weights = {}, slopes = {};
        head.score(shared, tile.row, key, weights);
        softmax.advance(weights, sums);
        head.pair(shared, SLOPES, tile.row, VALUES, key, slopes);
        EACH(i, OWN) EACH(j, OWN) sums[i][0] += weights[i][j] * slopes[i][j];
    }
    EACH(i, OWN) {
        const float share = softmax.share_of(i), sum = row_sum(sums[i][0]);
        const unsigned query = tile.row + own_row() + i;
        if (own_column() == 0 && query < job.rows)
            summary(job, tile.matrix, query) = {softmax.greatest[i], share, sum * share};
    }
}

// A tile of the gradient of `role`, from every tile of scores that it has a part in.
template <Role role> INLINE void attention_gradient(const Job& job) {
    __shared__ Shared shared;
    const Tile tile(role == QUERIES ? job.rows : job.columns, role == VALUES ? job.width : job.depth);
    const unsigned members = role == QUERIES ? 1 : job.inner.lengths[0].value;
    Patch totals = {};
    _Pragma("unroll 1") for (unsigned index = tile.matrix * members; index < (tile.matrix + 1) * members; ++index) {
        const Head head(job, index);
        const unsigned start = role != QUERIES && job.is_causal ? tile.row : 0;
        const unsigned end = role == QUERIES ? head.keys_seen_by(tile.row + TILE - 1) : tile.row < head.keys ? job.rows : 0;
        _Pragma("unroll 1") for (unsigned other = start; other < end; other += TILE) {
            const unsigned query = role == QUERIES ? tile.row : other, key = role == QUERIES ? other : tile.row;
            Patch weights = {}, slopes = {};
            head.score(shared, query, key, weights);
            if (role != VALUES) head.pair(shared, SLOPES, query, VALUES, key, slopes);
            EACH(i, OWN) {
                const unsigned row = query + own_row() + i;
                const Summary of = row < job.rows ? summary(job, index, row) : Summary{};
                EACH(j, OWN) {
                    weights[i][j] = expf(weights[i][j] - of.greatest) * of.share;
                    if (role != VALUES) weights[i][j] *= (slopes[i][j] - of.mean_slope) * job.scale;
                }
            }
            share(shared, weights, role == QUERIES);
            const Factor weighed = head.rows(role == QUERIES ? KEYS : role == KEYS ? QUERIES : SLOPES, other);
            multiply(job, shared, nullptr, weighed.transposed().from(tile.column), totals);
        }
    }
    tile.put(job, shared, totals);
}

KERNEL(attention_gradient_queries) { attention_gradient<QUERIES>(job); }
KERNEL(attention_gradient_keys) { attention_gradient<KEYS>(job); }
KERNEL(attention_gradient_values) { attention_gradient<VALUES>(job); }

// For a few queries, a block serves one. Its threads score a key each, and then each weighs one
// column of the values, rescaling what it has when a greater score turns up.
KERNEL(attention_thin) {
    __shared__ float scores[THREADS];
    const unsigned parts = (job.width + THREADS - 1) / THREADS, row = blockIdx.x / parts;
    const unsigned column = blockIdx.x % parts * THREADS + threadIdx.x, query = row % job.rows;
    const Head head(job, row / job.rows);
    const unsigned keys = head.keys_seen_by(query);

    float greatest = -infinity(), weights = 0, total[1] = {};
    WITH_TYPE(job.types[0], {
        auto read = [&](Role role, unsigned row, unsigned column) {
            return widen(fetch<T, 1>(job, role, head.starts[role] + row * job.steps[role] + column).at[0]);
        };
        for (unsigned first = 0; first < keys; first += THREADS) {
            const unsigned count = min(keys - first, unsigned(THREADS));
            float score = 0, before = greatest;
            for (unsigned d = 0; threadIdx.x < count && d < job.depth; ++d)
                score += read(QUERIES, query, d) * read(KEYS, first + threadIdx.x, d);
            __syncthreads();
            scores[threadIdx.x] = score * job.scale;
            __syncthreads();
            if (column >= job.width) continue;
            for (unsigned key = 0; key < count; ++key) greatest = maximum(greatest, scores[key]);
            const float shrink = expf(before - greatest);
            weights *= shrink, total[0] *= shrink;
            for (unsigned key = 0; key < count; ++key) {
                const float weight = expf(scores[key] - greatest);
                weights += weight, total[0] += weight * read(VALUES, first + key, column);
            }
        }
    });
    if (column >= job.width) return;
    if (keys > 0) total[0] /= weights;
    finish(job, Point(job.outer, row * job.width + column), total);
}
