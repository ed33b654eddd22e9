// Cooperative groups, and the toolkit's barriers, pipelines, semaphores and matrix fragments.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <mma.h>

#include "kernel.h"

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

KERNEL(grid_barrier) {
    int value = in[GLOBAL];
    for (int round = 0; round < 3; round++) {
        fresh[GLOBAL] = value;
        cg::this_grid().sync();
        value += fresh[127 - GLOBAL] / 2;
        cg::this_grid().sync();
    }
    out[GLOBAL] = value;
}

template <int WIDTH> __device__ void tile_collectives(const int *in, int *out) {
    auto tile = cg::tiled_partition<WIDTH>(cg::this_thread_block());
    int value = in[GLOBAL], *own = out + 4 * GLOBAL;
    own[0] = cg::reduce(tile, value, cg::plus<int>());
    own[1] = __float_as_int(cg::reduce(tile, value / 3.f, cg::plus<float>()));
    own[2] = cg::exclusive_scan(tile, value);
    own[3] = tile.shfl(value, 2) + tile.any(value > 500);
}

KERNEL(tiles_of_4) { tile_collectives<4>(in, out); }
KERNEL(tiles_of_32) { tile_collectives<32>(in, out); }
KERNEL(tiles_of_two_warps) { tile_collectives<64>(in, out); }

KERNEL(partitions_by_label) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto group = cg::labeled_partition(warp, in[GLOBAL] % 5);
    out[GLOBAL] = cg::reduce(group, in[GLOBAL], cg::greater<int>()) + group.size();
    out[128 + GLOBAL] = cg::inclusive_scan(cg::binary_partition(warp, in[GLOBAL] > 99), in[GLOBAL]);
}

// Which lanes arrive together is up to the scheduler, but the slots that they take are the same.
KERNEL(coalesced_threads_share_an_atomic) {
    if (in[GLOBAL] % 3 != 0) return;
    auto group = cg::coalesced_threads();
    int first = 0;
    if (group.thread_rank() == 0) first = atomicAdd(out, group.size());
    out[1 + group.shfl(first, 0) + group.thread_rank()] = 1;
}

KERNEL(copy_by_the_block) {
    __shared__ alignas(16) int tile[200];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, in + blockIdx.x * 200, sizeof(tile));
    cg::wait(block);
    out[GLOBAL] = tile[199 - 3 * THREAD];
}

KERNEL(copy_that_completes_a_barrier) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int tile[BLOCK];
    if (THREAD == 0) init(&barrier, BLOCK);
    __syncthreads();
    for (int round = 0; round < 3; round++) {
        cuda::memcpy_async(&tile[THREAD], in + round * 128 + GLOBAL, sizeof(int), barrier);
        barrier.arrive_and_wait();
        int value = tile[BLOCK - 1 - THREAD];
        auto token = barrier.arrive();
        out[GLOBAL] += value;
        barrier.wait(cuda::std::move(token));
    }
}

KERNEL(pipeline_of_two_stages) {
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    __shared__ int tiles[2][BLOCK];
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state);
    for (int step = 0; step <= 5; step++) {
        if (step < 5) {
            pipeline.producer_acquire();
            cuda::memcpy_async(&tiles[step % 2][THREAD], in + step * BLOCK + THREAD, sizeof(int), pipeline);
            pipeline.producer_commit();
        }
        if (step > 0) {
            pipeline.consumer_wait();
            out[GLOBAL] += tiles[(step - 1) % 2][BLOCK - 1 - THREAD];
            pipeline.consumer_release();
        }
    }
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> semaphore(1);
KERNEL(semaphore_as_a_lock) {
    if (THREAD % 8 != 0) return;
    semaphore.acquire();
    out[0] += in[GLOBAL];
    semaphore.release();
}

KERNEL(matrix_fragments) {
    namespace wmma = nvcuda::wmma;
    __shared__ alignas(32) half tiles[N];
    for (int i = THREAD; i < N; i += BLOCK) tiles[i] = in[i] / 100.f - 2 - blockIdx.x;
    __syncthreads();
    if (THREAD >= 32) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::fill_fragment(c, 0.25f);
    wmma::load_matrix_sync(a, tiles, 16);
    wmma::load_matrix_sync(b, tiles + 256, 16);
    wmma::mma_sync(c, a, b, c);
    wmma::store_matrix_sync((float *)out + 256 * blockIdx.x, c, 16, wmma::mem_row_major);
}
