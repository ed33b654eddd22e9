// One access pattern a kernel. Each is launched with 4 blocks of 256 threads, on two arrays of 65,536 floats.

#define KERNEL(name) extern "C" __global__ void name(const float *__restrict__ in, float *__restrict__ out)

__device__ unsigned thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ unsigned scramble(unsigned x) {
    x = (x ^ x >> 7) * 0x9e3779b9u;
    return x ^ x >> 15;
}

// Global memory.

KERNEL(coalesced) { out[thread()] = in[thread()]; }

KERNEL(misaligned) { out[thread() + 3] = in[thread() + 1]; }

KERNEL(stride_2) { out[thread()] = in[2 * thread()]; }

KERNEL(stride_32) { out[32 * thread()] = in[32 * thread() + 5]; }

KERNEL(reversed) { out[thread()] = in[1023 - thread()]; }

KERNEL(broadcast) { out[thread()] = in[thread() / 32]; }

KERNEL(gather) { out[thread()] = in[scramble(thread()) % 512]; }

KERNEL(vectors) { ((float4 *)out)[thread()] = ((const float4 *)in)[thread()]; }

KERNEL(strided_doubles) { ((double *)out)[thread()] = ((const double *)in)[3 * thread()]; }

KERNEL(bytes) { ((char *)out)[thread()] = ((const char *)in)[5 * thread()]; }

KERNEL(array_of_structs) {
    const float *point = in + 3 * thread();
    out[thread()] = point[0] * point[1] + point[2];
}

KERNEL(divergent) {
    if (scramble(thread()) % 8 == 0) out[thread()] = in[thread()];
}

KERNEL(row_sums) {
    float sum = 0;
    for (unsigned column = 0; column <= thread() % 50; column++) sum += in[50 * thread() + column];
    out[thread()] = sum;
}

KERNEL(naive_transpose) {
    for (unsigned i = thread(); i < 64 * 64; i += 1024) out[i % 64 * 64 + i / 64] = in[i];
}

KERNEL(scattered_atomics) { atomicAdd(out + scramble(thread()) % 256, in[thread()]); }

KERNEL(coalesced_atomics) { atomicAdd(out + thread(), in[thread()]); }

KERNEL(atomics_on_one_word) { atomicAdd(out, in[thread()]); }

KERNEL(atomics_in_fours) { atomicAdd(out + thread() / 4, in[thread()]); }

// Shared memory.

template <unsigned PITCH> __device__ void transpose(const float *in, float *out) {
    __shared__ float tile[32][PITCH];
    unsigned x = threadIdx.x % 32, start = 1024 * blockIdx.x;
    for (unsigned y = threadIdx.x / 32; y < 32; y += 8) tile[y][x] = in[start + 32 * y + x];
    __syncthreads();
    for (unsigned y = threadIdx.x / 32; y < 32; y += 8) out[start + 32 * y + x] = tile[x][y];
}

KERNEL(tiled_transpose) { transpose<32>(in, out); }

KERNEL(padded_transpose) { transpose<33>(in, out); }

KERNEL(interleaved_reduction) {
    __shared__ float sums[256];
    sums[threadIdx.x] = in[thread()];
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        unsigned i = 2 * step * threadIdx.x;
        if (i < blockDim.x) sums[i] += sums[i + step];
    }
    if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

KERNEL(tiled_product) {
    __shared__ float a[16][16], b[16][16];
    unsigned x = threadIdx.x % 16, y = threadIdx.x / 16;
    float sum = 0;
    for (unsigned start = 0; start < 64; start += 16) {
        a[y][x] = in[(16 * blockIdx.x + y) * 64 + start + x];
        b[x][y] = in[4096 + (start + y) * 16 + x];
        __syncthreads();
        for (unsigned k = 0; k < 16; k++) sum += a[y][k] * b[x][k];
        __syncthreads();
    }
    out[thread()] = sum;
}

// Each thread writes four neighbouring words, and reads those of another.
template <unsigned PITCH> __device__ void exchange_rows(const float *in, float *out) {
    __shared__ float rows[256][PITCH];
    for (unsigned i = 0; i < 4; i++) rows[threadIdx.x][i] = in[1024 * i + thread()];
    __syncthreads();
    const float *row = rows[255 - threadIdx.x];
    out[thread()] = row[0] * row[1] + row[2] * row[3];
}

KERNEL(rows_of_4) { exchange_rows<4>(in, out); }

KERNEL(rows_of_5) { exchange_rows<5>(in, out); }

KERNEL(rows_of_6) { exchange_rows<6>(in, out); }

KERNEL(rows_of_8) { exchange_rows<8>(in, out); }

// Fills 16 KiB of shared memory side by side, and has each thread read one element of it.
template <typename T> __device__ void look_up(const float *in, float *out, unsigned index) {
    __shared__ T table[16384 / sizeof(T)];
    for (unsigned i = threadIdx.x; i < 16384 / sizeof(T); i += blockDim.x) table[i] = ((const T *)in)[i];
    __syncthreads();
    ((T *)out)[thread()] = table[index % (16384 / sizeof(T))];
}

KERNEL(shared_stride_2) { look_up<float>(in, out, 2 * threadIdx.x); }

KERNEL(shared_multicast) { look_up<float>(in, out, threadIdx.x / 8 * 32); }

KERNEL(shared_gather) { look_up<float>(in, out, scramble(thread())); }

KERNEL(shared_shorts) { look_up<short>(in, out, 8 * threadIdx.x + 1); }

KERNEL(shared_doubles) { look_up<double>(in, out, threadIdx.x); }

KERNEL(shared_doubles_stride_2) { look_up<double>(in, out, 2 * threadIdx.x); }

KERNEL(shared_doubles_in_pairs) { look_up<double>(in, out, threadIdx.x / 2 * 4); }

KERNEL(shared_doubles_gather) { look_up<double>(in, out, scramble(thread())); }

KERNEL(shared_vectors_stride_4) { look_up<float4>(in, out, 4 * threadIdx.x); }

KERNEL(shared_vectors_multicast) { look_up<float4>(in, out, threadIdx.x / 8 * 8); }

KERNEL(shared_vectors_gather) { look_up<float4>(in, out, scramble(thread())); }

KERNEL(shared_vector_stores) {
    __shared__ float4 table[512];
    if (threadIdx.x % 32 < 12) table[2 * threadIdx.x] = ((const float4 *)in)[thread()];
    __syncthreads();
    if (threadIdx.x % 32 < 12) ((float4 *)out)[thread()] = table[2 * (threadIdx.x ^ 1)];
}

KERNEL(shared_histogram) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(bins + scramble(thread()) % 256, thread());
    __syncthreads();
    out[thread()] = bins[threadIdx.x];
}

// Copies rows of 128 bytes asynchronously, and loads matrices from their columns.
template <unsigned SWIZZLE> __device__ void load_matrices(const float *in, float *out) {
    __shared__ float4 tile[32][8];
    auto address = [&](unsigned row, unsigned column) {
        return (unsigned)__cvta_generic_to_shared(&tile[row][column ^ (row & SWIZZLE)]);
    };
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;"
                 : : "r"(address(threadIdx.x / 8, threadIdx.x % 8)), "l"(in + 4 * thread()) : "memory");
    __syncthreads();
    uint4 fragment;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment.x), "=r"(fragment.y), "=r"(fragment.z), "=r"(fragment.w)
                 : "r"(address(threadIdx.x % 32, threadIdx.x / 32)) : "memory");
    ((uint4 *)out)[thread()] = fragment;
}

KERNEL(matrices) { load_matrices<0>(in, out); }

KERNEL(swizzled_matrices) { load_matrices<7>(in, out); }
