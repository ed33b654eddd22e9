// Attention and its gradients for any shape on any GPU, without tensor cores. They never hold more
// than a tile of scores. `general.rs` mirrors the parameter.

#include "../product/tile.cuh"
#include "problem.cuh"

struct General {
    Job job;
    Problem p;
    // Unless it is 0, only the groups of heads that have a flag set in the workspace are computed.
    // The flags start one word before this.
    unsigned flags;
};

#define GENERAL_KERNEL(name, ...)                                                                           \
    INLINE void name(const General& general, const Job& job, const Problem& p);                             \
    extern "C" __global__ void __launch_bounds__(THREADS, ##__VA_ARGS__) twinhal_##name(const General all) { \
        launch_dependents();                                                                                \
        wait_for_previous();                                                                                \
        name(all, all.job, all.p);                                                                          \
    }                                                                                                       \
    INLINE void name(const General& general, const Job& job, const Problem& p)

// On tensor cores the two parts of an infinite `f32` add up to a NaN. A sum of products does so here
// too, so that the result does not depend on which kernel a shape gets.
INLINE void spoil_infinity(const Job& job, float& sum) {
    if (job.types[QUERIES] == F32) sum += sum - sum;
}

// The matrices of one head, which is counted across the batch.
struct Head : Sequence {
    const Job& job;
    const unsigned head, group;
    // By any query.
    const Range seen;

    INLINE Head(const General& all, unsigned index)
        : Sequence(all.p, all.job.data, index / (all.p.members * all.p.groups)), job(all.job),
          head(index % (p.members * p.groups)), group(head / p.members), seen(keys_seen({0, p.queries})) {}

    INLINE Operand rows(Role role, unsigned first) const {
        const bool is_cached = role == KEYS || role == VALUES;
        const unsigned start = offset(role, is_cached ? group : head, 0), dim = role == QUERIES || role == KEYS ? p.head_dim : p.value_dim;
        return Operand{role, start, is_cached ? seen.end : p.queries, p.strides[role][2], dim, 1}.from(first);
    }

    // Returns whether the key or the value exists.
    INLINE bool locate(Role role, unsigned key, unsigned& at) const {
        at = offset(role, group, key);
        return !p.table || locate_in_pages(role, group, key, at);
    }

    // Adds the products of the rows of `left` from `query` on with those of `right` from `key` on.
    INLINE void dot_rows(Shared& shared, Role left, unsigned query, Role right, unsigned key, Fragment& totals) const {
        const Operand queries = rows(left, query);
        multiply(job, shared, &queries, rows(right, key), totals);
    }

    // Makes a score of the `product` of a query with a key that it sees, and returns its derivative.
    INLINE float score(float& product, unsigned query, unsigned key) const {
        spoil_infinity(job, product);
        product = __fmul_rn(product, p.scale);
        const float slope = p.cap != 0 ? soft_cap(product, p.cap, 1 / p.cap) : 1;
        if (p.bias) product += bias(bias_offset(head, query, key));
        return slope * p.scale;
    }

    // Makes scores of zeros. Those of hidden keys are minus infinity, and their `slopes` stay as they are.
    INLINE void score(Shared& shared, unsigned query, unsigned key, Fragment& scores, Fragment* slopes = nullptr) const {
        dot_rows(shared, QUERIES, query, KEYS, key, scores);
        EACH(i, OWN) {
            const unsigned row = query + own_row() + i;
            const Range own = keys_seen({row, row + 1});
            EACH(j, OWN) {
                if (!own.has(key + own_column() + j)) {
                    scores[i][j] = -infinity();
                    continue;
                }
                const float slope = score(scores[i][j], row, key + own_column() + j);
                if (slopes) (*slopes)[i][j] = slope;
            }
        }
    }
};

// cuDNN's engines weigh up to this many keys at a time. Hidden ones among them get a weight of 0,
// which does not stop a NaN. So our gradients run after theirs, for the groups where one could leak.
enum { CUDNN_KEY_TILE = 256, FLAGS_PER_GROUP = 8, KEYS_PER_FLAG = CUDNN_KEY_TILE / FLAGS_PER_GROUP };

INLINE unsigned* leak_flags(const General& all) { return reinterpret_cast<unsigned*>(all.job.workspace) + all.flags - 1; }

INLINE bool is_skipped(const General& all, unsigned head) {
    if (!all.flags) return false;
    unsigned leaks = 0;
    EACH(n, FLAGS_PER_GROUP) leaks |= leak_flags(all)[head / all.p.members * FLAGS_PER_GROUP + n];
    return !leaks;
}

// A block for each flag. A number past the range of `f16` counts too, as a product with it can
// overflow. cuDNN takes only rows of aligned eights.
GENERAL_KERNEL(attention_find_leaks) {
    const Head head(general, blockIdx.x / FLAGS_PER_GROUP * p.members);
    const unsigned end = min(head.seen.end + -head.seen.end % CUDNN_KEY_TILE, p.keys);
    const unsigned first = min(head.seen.end + blockIdx.x % FLAGS_PER_GROUP * KEYS_PER_FLAG, end);
    const unsigned hidden = min(end - first, unsigned(KEYS_PER_FLAG));
    bool leaks = false;
    WITH_TYPE(job.types[KEYS], EACH(n, 2) {
        const Role role = n ? VALUES : KEYS;
        const unsigned packs = (n ? p.value_dim : p.head_dim) / 8;
        _Pragma("unroll 1") for (unsigned index = threadIdx.x; index < hidden * packs; index += THREADS) {
            const auto pack = fetch_aligned<T, 8>(job, role, head.offset(role, head.group, first + index / packs) + index % packs * 8);
            EACH(c, 8) leaks |= !(fabsf(widen(pack.at[c])) <= 65504);
        }
    });
    leaks = __syncthreads_or(leaks);
    if (threadIdx.x == 0) leak_flags(general)[blockIdx.x] = leaks;
}

// Joins the numbers of the threads that share a row of a tile.
template <class Join> INLINE float across_row(float x, Join join) {
    EACH(bit, 4) x = join(x, __shfl_xor_sync(~0u, x, 1 << bit));
    return x;
}

INLINE float row_sum(float x) { return across_row(x, [](float a, float b) { return a + b; }); }

// An online softmax, which meets its scores a tile at a time, and N sums for each row that it weighs.
template <int N> struct Softmax {
    float greatest[OWN], own_total[OWN][1] = {}, sums[OWN][N] = {};
    // What each row has been rescaled by since its last carry.
    float shrunk[OWN];

    struct High {
        HighParts<OWN, 1> own_total;
        HighParts<OWN, N> sums;

        INLINE High() { own_total.clear(), sums.clear(); }
    };

    INLINE Softmax() { EACH(i, OWN) greatest[i] = -infinity(), shrunk[i] = 1; }

    INLINE float base(int i) const { return base_of(greatest[i]); }

    // Makes weights of `scores`, and rescales the sums of the `earlier` ones to match.
    INLINE void advance(unsigned earlier, Fragment& scores, High& high) {
        if (is_time_to_carry(earlier)) {
            high.own_total.carry(own_total, shrunk), high.sums.carry(sums, shrunk);
            EACH(i, OWN) shrunk[i] = 1;
        }
        EACH(i, OWN) {
            const float before = greatest[i];
            EACH(j, OWN) greatest[i] = fmaxf(greatest[i], scores[i][j]);
            greatest[i] = across_row(greatest[i], [](float a, float b) { return fmaxf(a, b); });
            const float shrink = expf(before - base(i));
            own_total[i][0] *= shrink, shrunk[i] *= shrink;
            EACH(j, N) sums[i][j] *= shrink;
            EACH(j, OWN) own_total[i][0] += scores[i][j] = expf(scores[i][j] - base(i));
        }
    }

    // After the last tile.
    INLINE void conclude(High& high) { high.own_total.add_to(own_total, shrunk), high.sums.add_to(sums, shrunk); }

    INLINE float normalizer(int i) const { return normalizer_of(row_sum(own_total[i][0])); }
};

GENERAL_KERNEL(attention, 3) {
    __shared__ Shared shared;
    const Tile tile(p.queries, p.value_dim);
    const Head head(general, tile.matrix);
    Softmax<OWN> softmax;
    Softmax<OWN>::High high;
    const Range keys = head.keys_seen({tile.row, tile.row + TILE});
    _Pragma("unroll 1") for (unsigned key = keys.first; key < keys.end; key += TILE) {
        Fragment weights = {};
        head.score(shared, tile.row, key, weights);
        softmax.advance(key - keys.first, weights, high);
        stage(shared, weights, true);
        multiply(job, shared, nullptr, head.rows(VALUES, key).transposed().from(tile.column), softmax.sums);
    }
    softmax.conclude(high);
    EACH(i, OWN) {
        const float normalizer = softmax.normalizer(i);
        EACH(j, OWN) spoil_infinity(job, softmax.sums[i][j] *= normalizer);
    }
    tile.put(job, shared, softmax.sums);
}

INLINE Statistics& statistics(const General& all, unsigned head, unsigned query) {
    return reinterpret_cast<Statistics*>(all.job.workspace)[head * all.p.queries + query];
}

GENERAL_KERNEL(attention_statistics, 2) {
    __shared__ Shared shared;
    const Tile tile(p.queries, 1);
    if (is_skipped(general, tile.matrix)) return;
    const Head head(general, tile.matrix);
    Softmax<1> softmax;
    Softmax<1>::High high;
    const Range keys = head.keys_seen({tile.row, tile.row + TILE});
    _Pragma("unroll 1") for (unsigned key = keys.first; key < keys.end; key += TILE) {
        Fragment weights = {}, d_weights = {};
        head.score(shared, tile.row, key, weights);
        softmax.advance(key - keys.first, weights, high);
        head.dot_rows(shared, DY, tile.row, VALUES, key, d_weights);
        EACH(i, OWN) EACH(j, OWN) softmax.sums[i][0] += weights[i][j] * d_weights[i][j];
    }
    softmax.conclude(high);
    EACH(i, OWN) {
        const float normalizer = softmax.normalizer(i), sum = row_sum(softmax.sums[i][0]);
        const unsigned query = tile.row + own_row() + i;
        if (own_column() == 0 && query < p.queries)
            statistics(general, tile.matrix, query) = {softmax.base(i), normalizer, sum * normalizer};
    }
}

// A tile of the gradient of `role`, from every tile of scores that it has a part in.
template <Role role> INLINE void attention_gradient(const General& general, const Job& job, const Problem& p) {
    __shared__ Shared shared;
    const Tile tile(role == QUERIES ? p.queries : p.keys, role == VALUES ? p.value_dim : p.head_dim);
    const unsigned members = role == QUERIES ? 1 : p.members;
    if (is_skipped(general, tile.matrix * members)) return;
    Fragment totals = {};
    HighParts<OWN, OWN> high;
    high.clear();
    unsigned terms = 0;
    _Pragma("unroll 1") for (unsigned index = tile.matrix * members; index < (tile.matrix + 1) * members; ++index) {
        const Head head(general, index);
        const Range own = {tile.row, tile.row + TILE}, others = role == QUERIES ? head.keys_seen(own) : head.queries_seeing(own);
        _Pragma("unroll 1") for (unsigned other = others.first; other < others.end; other += TILE, terms += TILE) {
            if (is_time_to_carry(terms)) high.carry(totals);
            const unsigned query = role == QUERIES ? tile.row : other, key = role == QUERIES ? other : tile.row;
            Fragment weights = {}, slopes = {}, d_weights = {};
            head.score(shared, query, key, weights, &slopes);
            if (role != VALUES) head.dot_rows(shared, DY, query, VALUES, key, d_weights);
            EACH(i, OWN) {
                const unsigned row = query + own_row() + i;
                const Statistics of = row < p.queries ? statistics(general, index, row) : Statistics{};
                EACH(j, OWN) {
                    weights[i][j] = expf(weights[i][j] - of.base) * of.normalizer;
                    // The tile may start with keys that no query sees, whose values may be anything.
                    const bool counts = role != VALUES && key + own_column() + j >= head.seen.first;
                    if (counts) weights[i][j] *= (d_weights[i][j] - of.mean_d_weight) * slopes[i][j];
                }
            }
            stage(shared, weights, role == QUERIES);
            const Operand weighed = head.rows(role == QUERIES ? KEYS : role == KEYS ? QUERIES : DY, other);
            multiply(job, shared, nullptr, weighed.transposed().from(tile.column), totals);
        }
    }
    high.add_to(totals);
    EACH(i, OWN) EACH(j, OWN) spoil_infinity(job, totals[i][j]);
    tile.put(job, shared, totals);
}

GENERAL_KERNEL(attention_gradient_queries) { attention_gradient<QUERIES>(general, job, p); }
GENERAL_KERNEL(attention_gradient_keys) { attention_gradient<KEYS>(general, job, p); }
GENERAL_KERNEL(attention_gradient_values, 3) { attention_gradient<VALUES>(general, job, p); }

// For a few queries, or a paged cache, a block serves one query. Its threads score a key each, and
// then each weighs one column of the values, rescaling what it has when a greater score turns up.
GENERAL_KERNEL(attention_thin) {
    __shared__ float scores[THREADS];
    __shared__ unsigned values[THREADS];
    const unsigned parts = (p.value_dim + THREADS - 1) / THREADS, row = blockIdx.x / parts;
    const unsigned column = blockIdx.x % parts * THREADS + threadIdx.x, query = row % p.queries;
    const Head head(general, row / p.queries);
    const Range keys = head.keys_seen({query, query + 1});

    float greatest = -infinity(), weights = 0, weights_low = 0, total[1] = {}, low = 0;
    WITH_TYPE(job.types[0], {
        const auto read = [&](Role role, unsigned offset) { return widen(fetch<T, 1>(job, role, offset).at[0]); };
        for (unsigned first = keys.first; first < keys.end; first += THREADS) {
            const unsigned count = min(keys.end - first, unsigned(THREADS)), own = first + threadIdx.x;
            // A key in a page that does not exist scores NaN, so any value will do for it.
            float score = __uint_as_float(0x7fffffff), before = greatest;
            unsigned key, value = 0;
            if (own < keys.end && head.locate(KEYS, own, key)) {
                score = 0;
                for (unsigned d = 0; d < p.head_dim; ++d) score += read(QUERIES, head.offset(QUERIES, head.head, query) + d) * read(KEYS, key + d);
                head.score(score, query, own);
                head.locate(VALUES, own, value);
            }
            __syncthreads();
            scores[threadIdx.x] = score, values[threadIdx.x] = value;
            __syncthreads();
            if (column >= p.value_dim) continue;
            for (unsigned at = 0; at < count; ++at) greatest = maximum(greatest, scores[at]);
            const float shrink = expf(before - base_of(greatest));
            weights *= shrink, weights_low *= shrink, total[0] *= shrink, low *= shrink;
            for (unsigned at = 0; at < count; ++at) {
                const float weight = expf(scores[at] - base_of(greatest));
                weights_low += weight, low += weight * read(VALUES, values[at] + column);
            }
            carry(weights, weights_low), carry(total[0], low);
        }
    });
    if (column >= p.value_dim) return;
    if (weights != 0) total[0] /= weights;
    spoil_infinity(job, total[0]);
    finish(job, Point(job.outer, row * p.value_dim + column), total);
}
