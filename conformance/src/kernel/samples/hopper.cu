// Kernels that need compute capability 9.0.

#include <cooperative_groups.h>

namespace cg = cooperative_groups;

// Each block writes its cluster's extent, and the index of the next block in that, which it reads from there.
__device__ void pass_round(unsigned *out) {
    __shared__ unsigned own;
    const cg::cluster_group cluster = cg::this_cluster();
    const dim3 extent = cluster.dim_blocks();
    own = blockIdx.y * gridDim.x + blockIdx.x;
    cluster.sync();
    const unsigned next = *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
    out[own] = extent.y << 16 | extent.x << 8 | next;
    cluster.sync();
}

extern "C" __global__ void ring(unsigned *out) { pass_round(out); }

extern "C" __global__ void __cluster_dims__(2, 2) square_ring(unsigned *out) { pass_round(out); }

// Lets the next kernel start, takes its time, and only then appends a digit.
extern "C" __global__ void append(unsigned *value, unsigned digit) {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    const unsigned old = *value;
    __nanosleep(20000);
    *(volatile unsigned *)value = 10 * old + digit;
}

struct alignas(64) TensorMap {
    unsigned char opaque[128];
};

// Runs `instruction`, which loads so many bytes to %0 and counts them at %1, and then copies them to `out`.
#define LOAD(instruction, ...) \
    __shared__ alignas(1024) unsigned tile[1024]; \
    __shared__ unsigned long long barrier; \
    const unsigned to = __cvta_generic_to_shared(tile), full = __cvta_generic_to_shared(&barrier); \
    asm volatile("mbarrier.init.shared.b64 [%0], 1;\n" \
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(full), "r"(4 * words) : "memory"); \
    asm volatile(instruction ::"r"(to), "r"(full), __VA_ARGS__ : "memory"); \
    for (unsigned done = 0; !done;) \
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" \
                     : "=r"(done) : "r"(full) : "memory"); \
    _Pragma("unroll 1") for (unsigned i = 0; i < words; i++) out[i] = tile[i];

extern "C" __global__ void load_box(const __grid_constant__ TensorMap map, int x, int y, unsigned *out, unsigned words) {
    LOAD("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];",
         "l"(&map), "r"(x), "r"(y))
}

extern "C" __global__ void load_pixels(const __grid_constant__ TensorMap map, int x, unsigned short offset, unsigned *out, unsigned words) {
    LOAD("cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%2, {%5, %3, %5}], [%1], {%4};",
         "l"(&map), "r"(x), "h"(offset), "r"(0))
}

// Stores a box in which each word is `first` plus its index.
extern "C" __global__ void store_box(const __grid_constant__ TensorMap map, int x, int y, unsigned first) {
    __shared__ alignas(1024) unsigned tile[1024];
#pragma unroll 1
    for (unsigned i = 0; i < 1024; i++) tile[i] = first + i;
    asm volatile("fence.proxy.async.shared::cta;\n"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;\n"
                 "cp.async.bulk.wait_group 0;" ::"l"(&map), "r"(x), "r"(y), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory");
}
