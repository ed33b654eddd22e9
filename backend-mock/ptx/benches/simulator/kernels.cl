// kernels.cu compiles these as CUDA C++ too.

kernel void saxpy(global const float *x, global float *y, float a, int n) {
    int i = get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (i < n) y[i] = a * x[i] + y[i];
}

kernel void sgemm(global const float *a, global const float *b, global float *c, int n) {
    local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_group_id(0) * 16 + x, row = get_group_id(1) * 16 + y;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void reduce(global const float *x, global float *sums, int n) {
    local float partial[256];
    int own = get_local_id(0), i = get_group_id(0) * get_local_size(0) + own;
    partial[own] = i < n ? x[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = get_local_size(0) / 2; step > 0; step >>= 1) {
        if (own < step) partial[own] += partial[own + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (own == 0) sums[get_group_id(0)] = partial[0];
}

kernel void stencil(global const float *from, global float *to, int n) {
    int x = get_global_id(0), y = get_global_id(1), at = y * n + x;
    if (x == 0 || y == 0 || x == n - 1 || y == n - 1) to[at] = from[at];
    else to[at] = 0.25f * (from[at - 1] + from[at + 1] + from[at - n] + from[at + n]);
}

kernel void transpose(global const float *from, global float *to, int n) {
    local float tile[32][33];
    int x = get_local_id(0), left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    for (int y = get_local_id(1); y < 32; y += 8) tile[y][x] = from[(top + y) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int y = get_local_id(1); y < 32; y += 8) to[(left + y) * n + top + x] = tile[x][y];
}

kernel void histogram(global const uchar *bytes, global uint *counts, int n) {
    local uint bins[256];
    int own = get_local_id(0);
    bins[own] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_add(&bins[bytes[i]], 1u);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&counts[own], bins[own]);
}

kernel void scatter_add(global const uint *places, global uint *sums, int n) {
    int i = get_global_id(0);
    if (i < n) atomic_add(&sums[places[i]], (uint)i);
}

// Leaves in `sums` the running sums of the 256 threads' values.
#define SCAN(sums, own, value)                                  \
    sums[own] = value;                                          \
    barrier(CLK_LOCAL_MEM_FENCE);                               \
    for (int step = 1; step < 256; step *= 2) {                 \
        uint before = own >= step ? sums[own - step] : 0;       \
        barrier(CLK_LOCAL_MEM_FENCE);                           \
        sums[own] += before;                                    \
        barrier(CLK_LOCAL_MEM_FENCE);                           \
    }

kernel void scan(global const uint *from, global uint *to) {
    local uint sums[256];
    int own = get_local_id(0);
    SCAN(sums, own, from[get_global_id(0)])
    to[get_global_id(0)] = sums[own];
}

// Each block sorts its keys by their four lowest bits.
kernel void radix_sort(global const uint *from, global uint *to) {
    local uint keys[256], ones[256];
    int own = get_local_id(0);
    uint key = from[get_global_id(0)];
    for (int bit = 0; bit < 4; bit++) {
        uint one = key >> bit & 1;
        SCAN(ones, own, one)
        keys[one ? 255 - ones[255] + ones[own] : own - ones[own]] = key;
        barrier(CLK_LOCAL_MEM_FENCE);
        key = keys[own];
    }
    to[get_global_id(0)] = key;
}

// Each block sorts 512 keys.
kernel void bitonic_sort(global uint *all) {
    local uint keys[512];
    int own = get_local_id(0), first = get_group_id(0) * 512;
    for (int i = own; i < 512; i += 256) keys[i] = all[first + i];
    for (int size = 2; size <= 512; size *= 2) {
        for (int step = size / 2; step > 0; step /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            int i = 2 * own - (own & (step - 1));
            uint a = keys[i], b = keys[i + step];
            if ((a > b) == ((i & size) == 0)) keys[i] = b, keys[i + step] = a;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = own; i < 512; i += 256) all[first + i] = keys[i];
}

kernel void sparse_product(global const int *starts, global const int *columns,
                           global const float *values, global const float *x, global float *y) {
    int row = get_global_id(0);
    float sum = 0;
    for (int at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * x[columns[at]];
    y[row] = sum;
}

// One level of a breadth-first search, whose frontier is every fourth vertex.
kernel void bfs(global const int *starts, global const int *edges, global uint *visited,
                global uint *found) {
    int vertex = 4 * get_global_id(0);
    for (int at = starts[vertex]; at < starts[vertex + 1]; at++) {
        if (atomic_cmpxchg(&visited[edges[at]], 0u, 1u) == 0) atomic_add(found, 1u);
    }
}

kernel void n_body(global const float4 *bodies, global float *energies, int n) {
    float4 own = bodies[get_global_id(0)];
    float energy = 0;
    for (int i = 0; i < n; i++) {
        float4 other = bodies[i];
        float x = other.x - own.x, y = other.y - own.y, z = other.z - own.z;
        float square = x * x + y * y + z * z + 0.01f, inverse = rsqrt(square);
        energy += other.w * inverse * exp(-square * inverse) * (2 + cos(square));
    }
    energies[get_global_id(0)] = energy;
}

// Raises to a power by Montgomery's products, modulo 2^61 - 1.
kernel void modular_power(global const ulong *bases, global ulong *powers) {
    const ulong modulus = 0x1fffffffffffffff, inverse = 0xdfffffffffffffff;
    ulong base = bases[get_global_id(0)] % modulus, power = base;
    for (int step = 0; step < 32; step++) {
        ulong factor = step % 2 ? base : power;
        ulong high = mul_hi(power, factor), excess = mul_hi(power * factor * inverse, modulus);
        power = high < excess ? high - excess + modulus : high - excess;
    }
    powers[get_global_id(0)] = power;
}

// Gives each of 128 threads what `combine` makes of all their values.
#define ALL_REDUCE(partial, own, value, combine)                                      \
    partial[own] = value;                                                             \
    barrier(CLK_LOCAL_MEM_FENCE);                                                     \
    for (int step = 64; step > 0; step /= 2) {                                        \
        if (own < step) partial[own] = combine(partial[own], partial[own + step]);    \
        barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    }                                                                                 \
    value = partial[0];
#define SUM(a, b) (a + b)

kernel void softmax(global const half *from, global half *to, int n) {
    local float greatest[128], sums[128];
    int own = get_local_id(0), first = get_group_id(0) * n;
    float top = -1e30f, sum = 0;
    for (int i = own; i < n; i += 128) top = fmax(top, vload_half(first + i, from));
    ALL_REDUCE(greatest, own, top, fmax)
    for (int i = own; i < n; i += 128) sum += exp(vload_half(first + i, from) - top);
    ALL_REDUCE(sums, own, sum, SUM)
    for (int i = own; i < n; i += 128) {
        vstore_half(exp(vload_half(first + i, from) - top) / sum, first + i, to);
    }
}

// A matrix in groups of 32 four-bit weights with a scale, times a vector of bytes. A block has a row.
kernel void quantized_product(global const uchar *weights, global const half *scales,
                              global const uchar *x, global float *y, int groups) {
    local float sums[128];
    int own = get_local_id(0), first = get_group_id(0) * groups;
    float sum = 0;
    for (int part = own; part < 4 * groups; part += 128) {
        int group = part / 4, products = 0;
        for (int i = part % 4 * 4; i < part % 4 * 4 + 4; i++) {
            int pair = weights[(first + group) * 16 + i];
            products += (pair & 15) * x[group * 32 + i] + (pair >> 4) * x[group * 32 + 16 + i];
        }
        sum += vload_half(first + group, scales) * products;
    }
    ALL_REDUCE(sums, own, sum, SUM)
    if (own == 0) y[get_group_id(0)] = sum;
}

// A thread has a query of 16 numbers, and keys and values pass through shared memory 64 at a time.
kernel void attention(global const float *q, global const float *k, global const float *v,
                      global float *out, int n) {
    local float keys[64 * 16], values[64 * 16];
    int own = get_local_id(0), row = get_global_id(0) * 16;
    float query[16], sums[16], top = -1e30f, total = 0;
    for (int d = 0; d < 16; d++) query[d] = q[row + d], sums[d] = 0;
    for (int first = 0; first < n * 16; first += 64 * 16) {
        for (int i = own; i < 64 * 16; i += 64) keys[i] = k[first + i], values[i] = v[first + i];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < 64; j++) {
            float score = 0;
            for (int d = 0; d < 16; d++) score += query[d] * keys[j * 16 + d];
            float next = fmax(top, score), old = exp(top - next), weight = exp(score - next);
            top = next, total = total * old + weight;
            for (int d = 0; d < 16; d++) sums[d] = sums[d] * old + weight * values[j * 16 + d];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int d = 0; d < 16; d++) out[row + d] = sums[d] / total;
}

kernel void convolution(global const uchar *image, global const float *filter, global uchar *to,
                        int n) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int i = 0; i < 25; i++) {
        int column = min(max(x + i % 5 - 2, 0), n - 1), row = min(max(y + i / 5 - 2, 0), n - 1);
        sum += filter[i] * image[row * n + column];
    }
    to[y * n + x] = (uchar)(sum / 32);
}

kernel void binary_search(global const uint *sorted, global const uint *keys, global int *places,
                          int n) {
    uint key = keys[get_global_id(0)];
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted[middle] < key) low = middle + 1;
        else high = middle;
    }
    places[get_global_id(0)] = low;
}

kernel void collatz(global uint *steps) {
    uint count = 0;
    for (ulong x = get_global_id(0) + 1; x != 1; count++) x = x % 2 ? 3 * x + 1 : x / 2;
    steps[get_global_id(0)] = count;
}

kernel void column_variance(global const float *x, global float *variances, int n) {
    double sum = 0, squares = 0;
    for (int row = 0; row < n; row++) {
        double value = x[row * n + get_global_id(0)];
        sum += value, squares += value * value;
    }
    variances[get_global_id(0)] = squares / n - sum * sum / n / n;
}

kernel void rotate_pairs(global float4 *x, global const float2 *angles, int period) {
    int i = get_global_id(0);
    float4 old = x[i], turned;
    float2 by = angles[i % period];
    turned.x = old.x * by.x + old.y * by.y, turned.y = old.y * by.x + old.x * by.y;
    turned.z = old.z * by.x + old.w * by.y, turned.w = old.w * by.x + old.z * by.y;
    x[i] = turned;
}
