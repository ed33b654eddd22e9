// Kernels for the regions that cuDNN has no good engine for. Each computes its head for some
// elements of the output, and hands them to `finish`, which applies the tail and stores them.

#include "attention.cuh"
#include "padding.cuh"
#include "product.cuh"
#include "tail.cuh"

// Gives each thread V elements of the output, for which `head` makes the first values.
template <int V, class First> INLINE void for_each_element(const Job& job, First head) {
    unsigned index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= job.outer.count / V) return;
    Point point(job.outer, index * V);
    float x[V] = {};
    head(point, x);
    finish(job, point, x);
}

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

    const Point point(job.outer, is_live ? index * V : 0);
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
