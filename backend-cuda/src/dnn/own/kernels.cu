// Kernels for the regions that cuDNN has no good engine for. Each computes its head for some
// elements of the output, and hands them to `finish`, which applies the tail and stores them.
// `job.rs` mirrors the structs and the enums, and fills them in.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define EACH(i, n) UNROLL for (int i = 0; i < (n); ++i)

enum { RANK = 8, TENSORS = 9, OUTPUT = TENSORS - 1, TAIL = 8, THREADS = 256, TILE = 64 };
enum Type : unsigned { F32, F16, BF16, I32 };
enum Source : unsigned { PREVIOUS = TENSORS, SCALAR };
enum Kind : unsigned { SUM, MEAN, MEAN_INSIDE, PRODUCT, MIN, MAX, ABS_MAX, L1, L2, DOT };
enum Function : unsigned {
    Cast, Add, Sub, Mul, Div, Rem, Pow, Minimum, Maximum,
    Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual, Select,
    Neg, Abs, Floor, Ceil, Sqrt, Rsqrt, Exp, Log, Sin, Cos, Tan, Erf,
    Relu, LeakyRelu, Elu, Gelu, GeluTanh, Sigmoid, Tanh, Softplus, Silu,
};

// Divides a number under 2^31 by `value` with a multiplication.
struct Divisor {
    unsigned value, magic, shift;
    INLINE unsigned into(unsigned n) const { return (__umulhi(n, magic) + n) >> shift; }
};

// Nested loops, the innermost first. A step along an axis moves each tensor by its stride, and
// each of three coordinates, which are positions in an image or a sequence, by its own.
struct Loops {
    unsigned count, rank;
    Divisor lengths[RANK];
    unsigned strides[TENSORS][RANK];
    unsigned coordinates[3][RANK];
};

// How a coordinate reaches into the first input: (coordinate + shift) / stride has to be whole
// and under `limit`, and counts in steps of `step` elements.
struct Reach {
    Divisor stride;
    unsigned shift, limit, step;
    // Only for the gradient of pooling, whose image is then its second tensor.
    unsigned window, image_limit, image_step;
};

struct Step {
    Function function;
    Type type;
    unsigned sources[3];
    float scalars[3];
};

struct Job {
    void* data[TENSORS];
    Type types[TENSORS];
    // Over the output, and over the terms of one of its elements.
    Loops outer, inner;
    Reach reaches[3];
    unsigned reach_count;
    Type head_type;
    Kind kind;
    // The threads that share the terms of an element, and whether they are neighbours in a warp.
    unsigned lanes, lanes_are_adjacent;
    // The rows and columns of a matrix; or the keys, the width, and whether attention is causal
    // and has lengths.
    unsigned sizes[4];
    // The strides that `outer` and `inner` do not give.
    unsigned steps[2];
    float scale;
    unsigned tail_length;
    Step tail[TAIL];
};

// Elements

struct Half { unsigned short bits; };
struct Brain { unsigned short bits; };

INLINE float widen(float x) { return x; }
INLINE float widen(int x) { return x; }
INLINE float widen(Brain x) { return __uint_as_float(unsigned(x.bits) << 16); }
INLINE float widen(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

INLINE void narrow(float x, float& to) { to = x; }
INLINE void narrow(float x, int& to) { to = __float2int_rz(x); }
INLINE void narrow(float x, Half& to) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
INLINE void narrow(float x, Brain& to) {
    unsigned bits = __float_as_uint(x);
    to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Runs a block with `T` as the C++ type that `type` names.
#define WITH_TYPE(type, ...)                               \
    if (type == F16) { using T = Half; __VA_ARGS__ }       \
    else if (type == F32) { using T = float; __VA_ARGS__ } \
    else if (type == BF16) { using T = Brain; __VA_ARGS__ } \
    else { using T = int; __VA_ARGS__ }

// V neighbouring elements, which move in one access.
template <class T, int V> struct alignas(V == 1 ? sizeof(T) : 16) Pack { T at[V]; };

template <class T, int V> INLINE Pack<T, V> fetch(const Job& job, unsigned tensor, unsigned offset) {
    const T* first = static_cast<const T*>(job.data[tensor]) + offset;
    __builtin_assume(__isGlobal(first));
    Pack<T, V> pack;
    if constexpr (V == 1) {
        pack.at[0] = *first;
    } else if (job.outer.strides[tensor][0] == 0) {
        EACH(v, V) pack.at[v] = *first;
    } else {
        uint4 words[sizeof(pack) / 16];
        EACH(i, sizeof(pack) / 16) words[i] = reinterpret_cast<const uint4*>(first)[i];
        memcpy(&pack, words, sizeof(pack));
    }
    return pack;
}

template <int V> INLINE void load(const Job& job, unsigned tensor, unsigned offset, float (&x)[V]) {
    WITH_TYPE(job.types[tensor], {
        auto pack = fetch<T, V>(job, tensor, offset);
        EACH(v, V) x[v] = widen(pack.at[v]);
    });
}

INLINE float load(const Job& job, unsigned tensor, unsigned offset) {
    float x[1];
    load(job, tensor, offset, x);
    return x[0];
}

template <int V> INLINE void store(const Job& job, unsigned offset, const float (&x)[V]) {
    WITH_TYPE(job.types[OUTPUT], {
        auto* first = static_cast<T*>(job.data[OUTPUT]) + offset;
        __builtin_assume(__isGlobal(first));
        Pack<T, V> pack;
        EACH(v, V) narrow(x[v], pack.at[v]);
        if constexpr (V == 1) {
            *first = pack.at[0];
        } else {
            uint4 words[sizeof(pack) / 16];
            memcpy(words, &pack, sizeof(pack));
            EACH(i, sizeof(pack) / 16) reinterpret_cast<uint4*>(first)[i] = words[i];
        }
    });
}

template <int V> INLINE void round_to(Type type, float (&x)[V]) {
    WITH_TYPE(type, {
        T element;
        EACH(v, V) narrow(x[v], element), x[v] = widen(element);
    });
}

// The tail

INLINE float infinity() { return __uint_as_float(0x7f800000); }
INLINE float maximum(float a, float b) { return a > b || a != a ? a : b; }
INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ __noinline__ float evaluate(Function function, float a, float b, float c) {
    switch (function) {
    case Div: return a / b;
    case Rem: return fmodf(a, b);
    case Pow: return powf(a, b);
    case Minimum: return -maximum(-a, -b);
    case Maximum: return maximum(a, b);
    case Equal: return a == b;
    case NotEqual: return a != b;
    case Less: return a < b;
    case LessOrEqual: return a <= b;
    case Greater: return a > b;
    case GreaterOrEqual: return a >= b;
    case Select: return a != 0 ? b : c;
    case Neg: return -a;
    case Abs: return fabsf(a);
    case Floor: return floorf(a);
    case Ceil: return ceilf(a);
    case Sqrt: return sqrtf(a);
    case Rsqrt: return 1 / sqrtf(a);
    case Exp: return expf(a);
    case Log: return logf(a);
    case Sin: return sinf(a);
    case Cos: return cosf(a);
    case Tan: return tanf(a);
    case Erf: return erff(a);
    case LeakyRelu: return a > 0 ? a : a * b;
    case Elu: return a > 0 ? a : b * expm1f(a);
    case Gelu: return 0.5f * a * erfcf(a * -0.70710678f);
    case GeluTanh: return a * sigmoid(1.5957691f * (a + 0.044715f * a * a * a));
    case Sigmoid: return sigmoid(a);
    case Tanh: return tanhf(a);
    case Softplus: return maximum(a, 0) + log1pf(expf(-fabsf(a)));
    case Silu: return a * sigmoid(a);
    default: return a;
    }
}

// A point of the outer loops.
struct Point {
    unsigned at[RANK];

    INLINE Point(const Job& job, unsigned index) {
        EACH(axis, RANK) at[axis] = 0;
        EACH(axis, RANK) {
            if (axis >= job.outer.rank) break;
            unsigned rest = job.outer.lengths[axis].into(index);
            at[axis] = index - rest * job.outer.lengths[axis].value;
            index = rest;
        }
    }

    INLINE unsigned along(const unsigned (&strides)[RANK]) const {
        unsigned offset = 0;
        EACH(axis, RANK) offset += at[axis] * strides[axis];
        return offset;
    }
};

template <int V> INLINE void finish(const Job& job, const Point& point, float (&x)[V]) {
    round_to(job.head_type, x);
    _Pragma("unroll 1") for (unsigned index = 0; index < job.tail_length; ++index) {
        const Step& step = job.tail[index];
        float in[3][V];
        EACH(n, 3) {
            unsigned source = step.sources[n];
            if (source < TENSORS) load(job, source, point.along(job.outer.strides[source]), in[n]);
            else EACH(v, V) in[n][v] = source == PREVIOUS ? x[v] : step.scalars[n];
        }
        switch (step.function) {
        case Cast: EACH(v, V) x[v] = in[0][v]; break;
        case Add: EACH(v, V) x[v] = in[0][v] + in[1][v]; break;
        case Sub: EACH(v, V) x[v] = in[0][v] - in[1][v]; break;
        case Mul: EACH(v, V) x[v] = in[0][v] * in[1][v]; break;
        case Relu: EACH(v, V) x[v] = maximum(in[0][v], 0); break;
        default: EACH(v, V) x[v] = evaluate(step.function, in[0][v], in[1][v], in[2][v]);
        }
        round_to(step.type, x);
    }
    store(job, point.along(job.outer.strides[OUTPUT]), x);
}

// Gives each thread V elements of the output, for which `head` makes the first values.
template <int V, class Head> INLINE void for_each_element(const Job& job, Head head) {
    unsigned index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= job.outer.count / V) return;
    Point point(job, index * V);
    float x[V] = {};
    head(point, x);
    finish(job, point, x);
}

// The heads

// Folds the terms of each element: a reduction, pooling, a convolution, or a thin matrix product.
template <class T, int V> INLINE void contract(const Job& job) {
    enum { AT_ONCE = 3 };
    const Loops& inner = job.inner;
    const Kind kind = job.kind;
    const unsigned lanes = job.lanes, slots = THREADS >> __ffs(lanes) - 1;
    const unsigned spacing = job.lanes_are_adjacent ? 1 : slots;
    const unsigned lane = threadIdx.x >> __ffs(spacing) - 1 & lanes - 1;
    const unsigned slot = job.lanes_are_adjacent ? threadIdx.x >> __ffs(lanes) - 1 : threadIdx.x & slots - 1;
    const unsigned index = blockIdx.x * slots + slot;
    const bool is_live = index < job.outer.count / V;

    const Point point(job, is_live ? index * V : 0);
    unsigned start[5];
    EACH(n, 2) start[n] = point.along(job.outer.strides[n]);
    EACH(n, 3) start[2 + n] = point.along(job.outer.coordinates[n]) + job.reaches[n].shift;

    const bool is_extreme = kind == MIN || kind == MAX || kind == ABS_MAX;
    float total[V];
    EACH(v, V) total[v] = is_extreme ? -infinity() : kind == PRODUCT;
    auto absorb = [&](const float (&x)[V]) {
        if (is_extreme) EACH(v, V) total[v] = maximum(total[v], x[v]);
        else if (kind == PRODUCT) EACH(v, V) total[v] *= x[v];
        else EACH(v, V) total[v] += x[v];
    };

    unsigned inside = 0;
    for (unsigned first = lane; is_live && first < inner.count; first += AT_ONCE * lanes) {
        // All the loads go out before any is waited for.
        Pack<T, V> a[AT_ONCE], b[AT_ONCE];
        bool exists[AT_ONCE];
        EACH(j, AT_ONCE) {
            unsigned term = first + j * lanes, at[5];
            exists[j] = term < inner.count;
            EACH(n, 5) at[n] = start[n];
            EACH(axis, RANK) {
                if (axis >= inner.rank) break;
                unsigned rest = inner.lengths[axis].into(term);
                unsigned position = term - rest * inner.lengths[axis].value;
                EACH(n, 2) at[n] += position * inner.strides[n][axis];
                EACH(n, 3) at[2 + n] += position * inner.coordinates[n][axis];
                term = rest;
            }
            EACH(n, 3) {
                if (n >= job.reach_count) break;
                const Reach& reach = job.reaches[n];
                unsigned pixel = reach.stride.into(at[2 + n]);
                exists[j] &= int(at[2 + n]) >= 0 && pixel * reach.stride.value == at[2 + n];
                exists[j] &= pixel < reach.limit;
                at[0] += pixel * reach.step;
            }
            if (exists[j]) a[j] = fetch<T, V>(job, 0, at[0]);
            if (exists[j] && kind == DOT) b[j] = fetch<T, V>(job, 1, at[1]);
        }
        EACH(j, AT_ONCE) {
            if (!exists[j]) continue;
            float x[V];
            EACH(v, V) x[v] = widen(a[j].at[v]);
            if (kind == DOT) EACH(v, V) x[v] *= widen(b[j].at[v]);
            else if (kind == L2) EACH(v, V) x[v] *= x[v];
            else if (kind == MIN) EACH(v, V) x[v] = -x[v];
            else if (kind == ABS_MAX || kind == L1) EACH(v, V) x[v] = fabsf(x[v]);
            absorb(x);
            ++inside;
        }
    }

    __shared__ float partial[V][THREADS];
    for (unsigned half = lanes / 2; half > 0; half /= 2) {
        if (lane >= half && lane < 2 * half) EACH(v, V) partial[v][threadIdx.x] = total[v];
        __syncthreads();
        if (lane >= half) continue;
        float x[V];
        EACH(v, V) x[v] = partial[v][threadIdx.x + half * spacing];
        absorb(x);
    }
    if (!is_live || lane > 0) return;
    if (kind == MIN) EACH(v, V) total[v] = -total[v];
    if (kind == L2) EACH(v, V) total[v] = evaluate(Sqrt, total[v], 0, 0);
    if (kind == MEAN || kind == MEAN_INSIDE) {
        float share = 1.0f / (kind == MEAN ? inner.count : inside);
        EACH(v, V) total[v] *= share;
    }
    finish(job, point, total);
}

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(THREADS) twinhal_##name(const Job job)

KERNEL(contract_f32_1) { contract<float, 1>(job); }
KERNEL(contract_f32_8) { contract<float, 8>(job); }
KERNEL(contract_f16_1) { contract<Half, 1>(job); }
KERNEL(contract_f16_8) { contract<Half, 8>(job); }
KERNEL(contract_bf16_1) { contract<Brain, 1>(job); }
KERNEL(contract_bf16_8) { contract<Brain, 8>(job); }
KERNEL(contract_i32_1) { contract<int, 1>(job); }

KERNEL(map_1) { for_each_element<1>(job, [](const Point&, float*) {}); }
KERNEL(map_8) { for_each_element<8>(job, [](const Point&, float*) {}); }

KERNEL(arange) {
    for_each_element<1>(job, [](const Point& point, float* x) { *x = point.at[0]; });
}

KERNEL(gather) {
    for_each_element<1>(job, [&](const Point& point, float* x) {
        unsigned row = fetch<int, 1>(job, 1, point.along(job.outer.strides[1])).at[0];
        unsigned offset = point.along(job.outer.strides[0]) + row * job.reaches[0].step;
        *x = row < job.reaches[0].limit ? load(job, 0, offset) : __uint_as_float(0x7fffffff);
    });
}

// Calls `visit` with each point of the box from `from` up to, but without, `to`.
template <class Visit> INLINE void for_box(const int (&from)[3], const int (&to)[3], Visit visit) {
    _Pragma("unroll 1") for (int z = from[2]; z < to[2]; ++z)
    _Pragma("unroll 1") for (int y = from[1]; y < to[1]; ++y)
    _Pragma("unroll 1") for (int x = from[0]; x < to[0]; ++x) {
        const int at[3] = {x, y, z};
        visit(at);
    }
}

// Each pixel collects from the windows that cover it, so that no two threads add to one place.
KERNEL(pool_gradient) {
    for_each_element<1>(job, [&](const Point& point, float* total) {
        int own[3], first[3], end[3];
        EACH(n, 3) {
            const Reach& reach = job.reaches[n];
            own[n] = point.along(job.outer.coordinates[n]);
            unsigned padded = own[n] + reach.shift;
            first[n] = padded < reach.window ? 0 : reach.stride.into(padded - reach.window) + 1;
            end[n] = min(reach.stride.into(padded) + 1, reach.limit);
        }
        for_box(first, end, [&](const int (&window)[3]) {
            int from[3], to[3];
            unsigned offset = point.along(job.outer.strides[1]);
            float pixels = 1;
            EACH(n, 3) {
                const Reach& reach = job.reaches[n];
                int start = window[n] * reach.stride.value - reach.shift;
                from[n] = max(start, 0), to[n] = min(start + int(reach.window), int(reach.image_limit));
                pixels *= job.kind == MEAN ? reach.window : to[n] - from[n];
                offset += window[n] * reach.step;
            }
            float gradient = load(job, 1, offset), best = 0;
            if (job.kind != MAX) return void(*total += gradient / pixels);
            bool is_first = true, is_own = false;
            for_box(from, to, [&](const int (&pixel)[3]) {
                unsigned offset = point.along(job.outer.strides[0]);
                EACH(n, 3) offset += pixel[n] * job.reaches[n].image_step;
                float x = load(job, 0, offset);
                if (!is_first && !(x > best)) return;
                best = x, is_first = false;
                is_own = pixel[0] == own[0] && pixel[1] == own[1] && pixel[2] == own[2];
            });
            if (is_own) *total += gradient;
        });
    });
}

// A block makes one tile of one matrix, and each of its threads 4 × 4 elements of that.
KERNEL(matmul) {
    enum { DEPTH = 16, SIDE = 16, OWN = TILE / SIDE };
    __shared__ float slabs[2][DEPTH][TILE + 1], results[TILE][TILE];
    const unsigned rows = job.sizes[0], columns = job.sizes[1], depth = job.inner.count;
    const unsigned across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    const unsigned corner[2] = {blockIdx.x / across % down * TILE, blockIdx.x % across * TILE};
    const unsigned origin = blockIdx.x / across / down * rows * columns;
    const Point matrix(job, origin);
    const unsigned starts[2] = {matrix.along(job.outer.strides[0]), matrix.along(job.outer.strides[1])};
    const unsigned y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;

    float totals[OWN][OWN] = {};
    for (unsigned first = 0; first < depth; first += DEPTH) {
        EACH(n, 2) EACH(j, OWN) {
            // Neighbouring threads take neighbours in memory, whichever way the matrix lies.
            const unsigned along = job.inner.strides[n][0];
            const unsigned k = along == 1 ? x : y, line = j * SIDE + (along == 1 ? y : x);
            const bool exists = first + k < depth && corner[n] + line < job.sizes[n];
            const unsigned offset = starts[n] + (first + k) * along + (corner[n] + line) * job.steps[n];
            slabs[n][k][line] = exists ? load(job, n, offset) : 0;
        }
        __syncthreads();
        EACH(k, DEPTH) EACH(i, OWN) EACH(j, OWN)
            totals[i][j] += slabs[0][k][i * SIDE + y] * slabs[1][k][j * SIDE + x];
        __syncthreads();
    }

    // Through shared memory, so that one copy of the tail's code serves all sixteen.
    EACH(i, OWN) EACH(j, OWN) results[i * SIDE + y][j * SIDE + x] = totals[i][j];
    _Pragma("unroll 1") for (unsigned own = 0; own < OWN * OWN; ++own) {
        const unsigned i = own / OWN * SIDE + y, j = own % OWN * SIDE + x;
        if (corner[0] + i >= rows || corner[1] + j >= columns) continue;
        float total[1] = {results[i][j]};
        finish(job, Point(job, origin + (corner[0] + i) * columns + corner[1] + j), total);
    }
}

// A block serves one query. Its threads score a key each, and then each weighs one column of the
// values, rescaling what it has when a greater score turns up.
KERNEL(attention) {
    __shared__ float scores[THREADS];
    const unsigned width = job.sizes[1], parts = (width + THREADS - 1) / THREADS;
    const unsigned column = blockIdx.x % parts * THREADS + threadIdx.x;
    const Point point(job, blockIdx.x / parts * width + min(column, width - 1));
    unsigned starts[4], keys = job.sizes[0];
    EACH(n, 4) starts[n] = point.along(job.outer.strides[n]);
    if (job.sizes[2]) keys = min(keys, point.along(job.outer.coordinates[0]) + 1);
    if (job.sizes[3]) keys = min(keys, unsigned(fetch<int, 1>(job, 3, starts[3]).at[0]));

    float greatest = -infinity(), weights = 0, total[1] = {};
    WITH_TYPE(job.types[0], {
        auto read = [&](unsigned n, unsigned offset) {
            return widen(fetch<T, 1>(job, n, starts[n] + offset).at[0]);
        };
        for (unsigned first = 0; first < keys; first += THREADS) {
            const unsigned count = min(keys - first, unsigned(THREADS));
            float score = 0, before = greatest;
            for (unsigned d = 0; threadIdx.x < count && d < job.inner.count; ++d)
                score += read(0, d) * read(1, (first + threadIdx.x) * job.steps[0] + d);
            __syncthreads();
            scores[threadIdx.x] = score * job.scale;
            __syncthreads();
            if (column >= width) continue;
            for (unsigned key = 0; key < count; ++key) greatest = maximum(greatest, scores[key]);
            const float shrink = expf(before - greatest);
            weights *= shrink, total[0] *= shrink;
            for (unsigned key = 0; key < count; ++key) {
                const float weight = expf(scores[key] - greatest);
                weights += weight, total[0] += weight * read(2, (first + key) * job.steps[1]);
            }
        }
    });
    if (column >= width) return;
    if (keys > 0) total[0] /= weights;
    finish(job, point, total);
}
