// Kernels for sm_90a. Each is a template that is correct with NONE, and has one bug with any other argument.
// A comment such as `Race: some_bug` says that its finding is of that kind, and names that line.
//
// They run as 2 blocks of 256 threads, and have the parameters of `kernel.h`, with 8192 elements each.
#include <cooperative_groups.h>
#include <cuda/ptx>

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;
using Barrier = cuda::std::uint64_t;

constexpr int N = 8192, THREADS = 256, NONE = -1;
#define THREAD ((int)threadIdx.x)
#define BLOCK ((int)blockIdx.x)
#define PARAMETERS const int *in, int *out, int *fresh
#define KERNEL(attributes, name, call) \
    extern "C" __global__ void __launch_bounds__(THREADS, 2) attributes name(PARAMETERS) { call(in, out, fresh); }
#define ALONE(name, function, bug) KERNEL(, name, function<bug>)
#define PAIRED(name, function, bug) KERNEL(__cluster_dims__(2), name, function<bug>)
#define INLINE __device__ __forceinline__

INLINE void wait(Barrier *barrier, int parity) {
    while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {}
}

INLINE void expect(Barrier *barrier, unsigned bytes) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier, bytes);
}

#define LOAD(to, from, bytes, barrier) ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, to, from, bytes, barrier)
#define STORE(to, from, bytes) ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, to, from, bytes)

// 64 x 32 and 32 x 8 bytes.
struct alignas(128) Stage {
    int a[512], b[64];
};

INLINE unsigned long long describe(const int *matrix) {
    return (unsigned)__cvta_generic_to_shared(matrix) >> 4 | 8ull << 16 | 16ull << 32;
}

#define MULTIPLY(d, stage) \
    asm volatile("wgmma.fence.sync.aligned;\n" \
                 "wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%0, %1, %2, %3}, %4, %5, 1;\n" \
                 "wgmma.commit_group.sync.aligned;" \
                 : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w) : "l"(describe(stage.a)), "l"(describe(stage.b)) : "memory")
#define AWAIT(d) asm volatile("wgmma.wait_group.sync.aligned 0;" : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w)::"memory")

// One warpgroup loads, and the other multiplies.
template <int BUG> INLINE void pipeline(PARAMETERS) {
    __shared__ Stage stages[2];
    __shared__ Barrier full[2], empty[2];
    if (THREAD < 2) {
        ptx::mbarrier_init(&full[THREAD], 1);
        ptx::mbarrier_init(&empty[THREAD], BUG == 0 ? 2 : 1);
    }
    __syncthreads();
    if (THREAD >= 128) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(BUG == 1 ? 96 : 40));
        for (int step = 0; THREAD == 128 && step < 4; step++) {
            Stage &stage = stages[step % 2];
            const int *from = in + (4 * BLOCK + step) * (BUG == 2 ? 1100 : 576);
            wait(&empty[step % 2], step / 2 ^ 1); // Deadlock: an_arrival_that_never_comes
            expect(&full[step % 2], BUG == 5 && step == 3 ? sizeof stage + 16 : sizeof stage);
            LOAD(stage.a, from, sizeof stage.a, &full[step % 2]); // OutOfBounds: a_copy_outside_its_view
            LOAD(stage.b, from + 512, sizeof stage.b, &full[step % 2]);
        }
        return;
    }
    asm volatile("setmaxnreg.inc.sync.aligned.u32 216;"); // Deadlock: more_registers_than_are_given_up
    int4 sums = {};
    for (int step = 0; step < 4; step++) {
        if (BUG != 6) wait(&full[step % 2], step / 2); // Deadlock: too_many_bytes_expected
        MULTIPLY(sums, stages[step % 2]); // Race: a_stage_released_under_its_product a_product_before_its_phase
        if (BUG == 7 && THREAD == 0) ptx::mbarrier_arrive(&empty[step % 2]);
        if (BUG == 8) fresh[128 * BLOCK + THREAD] = sums.x; // Race: accumulators_read_under_their_product
        AWAIT(sums);
        if (BUG != 7 && THREAD == 0) ptx::mbarrier_arrive(&empty[step % 2]);
    }
    ((int4 *)out)[128 * BLOCK + THREAD] = sums;
}

ALONE(a_pipeline_of_copies_and_products, pipeline, NONE)
ALONE(an_arrival_that_never_comes, pipeline, 0)
ALONE(more_registers_than_are_given_up, pipeline, 1)
ALONE(a_copy_outside_its_view, pipeline, 2)
ALONE(too_many_bytes_expected, pipeline, 5)
ALONE(a_product_before_its_phase, pipeline, 6)
ALONE(a_stage_released_under_its_product, pipeline, 7)
ALONE(accumulators_read_under_their_product, pipeline, 8)

// The threads fill shared memory themselves, and a bulk copy stores the product.
template <int BUG> INLINE void staged(PARAMETERS) {
    __shared__ Stage stage;
    __shared__ alignas(128) int4 product[THREADS];
    for (int i = THREAD; i < 576; i += THREADS) ((int *)&stage)[i] = in[576 * BLOCK + i];
    if (BUG == 1) ptx::fence_proxy_async(ptx::space_global);
    if (BUG != 0 && BUG != 1) ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    int4 sums = {THREAD};
    if (BUG != 2 || THREAD < 192) {
        MULTIPLY(sums, stage); // Race: a_product_without_a_proxy_fence a_proxy_fence_for_the_wrong_memory
        AWAIT(sums); // Deadlock: a_product_by_half_a_warpgroup
    }
    if (BUG == 3 && THREAD == 0) stage.b[0] = 0; // Race: an_operand_overwritten_under_another_warpgroup
    product[THREAD] = sums;
    if (BUG != 4) ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    int *result = out + 1024 * BLOCK;
    if (THREAD == 0) {
        STORE(result, product, sizeof product); // Race: a_store_without_a_proxy_fence an_exit_under_a_store
        if (BUG != 5) ptx::cp_async_bulk_commit_group();
        if (BUG == 6) return;
        if (BUG == 7) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
        else ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
    }
    if (BUG == 6) return;
    __syncthreads();
    ((volatile int *)product)[THREAD] = 0; // Race: a_source_reused_without_a_commit
    out[2048 + THREADS * BLOCK + THREAD] = result[THREAD]; // Race: a_result_read_after_a_wait_for_reads
}

ALONE(a_product_and_a_store_behind_proxy_fences, staged, NONE)
ALONE(a_product_without_a_proxy_fence, staged, 0)
ALONE(a_proxy_fence_for_the_wrong_memory, staged, 1)
ALONE(a_product_by_half_a_warpgroup, staged, 2)
ALONE(an_operand_overwritten_under_another_warpgroup, staged, 3)
ALONE(a_store_without_a_proxy_fence, staged, 4)
ALONE(a_source_reused_without_a_commit, staged, 5)
ALONE(an_exit_under_a_store, staged, 6)
ALONE(a_result_read_after_a_wait_for_reads, staged, 7)

// Two copies fill a tile twice, and a bulk reduction adds it to the result.
template <int BUG> INLINE void reloaded(PARAMETERS) {
    __shared__ alignas(128) int tile[2 * THREADS];
    __shared__ Barrier full;
    if (THREAD == 32) ptx::mbarrier_init(&full, 1);
    __syncthreads();
    int sum = 0;
    for (int step = 0; step < 2; step++) {
        if (THREAD == 32) {
            expect(&full, BUG == 1 ? sizeof tile / 2 : sizeof tile);
            LOAD(tile, in + 512 * step, sizeof tile / 2, &full);
            LOAD(tile + (BUG == 4 ? 0 : THREADS), in + 1024 + (BUG == 5), sizeof tile / 2, &full); // Race: too_few_bytes_expected two_copies_to_one_place, Misaligned: a_misaligned_copy
        }
        if (BUG != 2) wait(&full, step);
        sum += tile[THREAD] * tile[THREADS + THREAD]; // Race: a_tile_read_before_its_phase a_tile_reloaded_under_its_readers
        if (BUG != 3) __syncthreads();
    }
    __syncthreads();
    tile[THREAD] = sum;
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (THREAD == 0) {
        ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, out, tile, sizeof tile);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
}

ALONE(a_tile_reloaded_and_reduced, reloaded, NONE)
ALONE(too_few_bytes_expected, reloaded, 1)
ALONE(a_tile_read_before_its_phase, reloaded, 2)
ALONE(a_tile_reloaded_under_its_readers, reloaded, 3)
ALONE(two_copies_to_one_place, reloaded, 4)
ALONE(a_misaligned_copy, reloaded, 5)

// Each block builds a tensor map, and loads a swizzled box that hangs over the tensor's edge.
template <int BUG> INLINE void described(PARAMETERS) {
    __shared__ alignas(1024) int tile[2 * THREADS];
    __shared__ alignas(128) int map[32];
    __shared__ Barrier full;
    int *published = fresh + 32 * BLOCK;
    if (THREAD < 32) {
        map[THREAD] = 0;
        __syncwarp();
        if (THREAD == 0) {
            ptx::mbarrier_init(&full, 1);
            ptx::tensormap_replace_global_address(ptx::space_shared, map, in);
            ptx::tensormap_replace_rank(ptx::space_shared, map, 1);
            ptx::tensormap_replace_elemtype(ptx::space_shared, map, ptx::n32_t<3>());
            ptx::tensormap_replace_swizzle_mode(ptx::space_shared, map, ptx::n32_t<3>());
            ptx::tensormap_replace_global_dim(ptx::space_shared, map, ptx::n32_t<0>(), 61);
            ptx::tensormap_replace_global_dim(ptx::space_shared, map, ptx::n32_t<1>(), N / 64 + (BUG == 0));
            ptx::tensormap_replace_global_stride(ptx::space_shared, map, ptx::n32_t<0>(), 256ull);
            ptx::tensormap_replace_box_dim(ptx::space_shared, map, ptx::n32_t<0>(), 32);
            ptx::tensormap_replace_box_dim(ptx::space_shared, map, ptx::n32_t<1>(), 16);
        }
        __syncwarp();
        if (BUG == 1) published[THREAD] = map[THREAD];
        else ptx::tensormap_cp_fenceproxy(ptx::sem_release, ptx::scope_gpu, published, map, ptx::n32_t<128>());
    }
    __syncthreads();
    if (THREAD == 32) {
        if (BUG != 2) ptx::fence_proxy_tensormap_generic(ptx::sem_acquire, ptx::scope_gpu, published, ptx::n32_t<128>());
        expect(&full, sizeof tile);
        const int corner[] = {32 * BLOCK, N / 64 - 12};
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, published, corner, &full); // OutOfBounds: a_tensor_larger_than_its_view, Race: a_tensor_map_that_is_not_released a_tensor_map_that_is_not_acquired
    }
    wait(&full, 0);
    ((int2 *)out)[THREADS * BLOCK + THREAD] = ((int2 *)tile)[THREAD];
}

ALONE(a_tensor_map_built_on_the_device, described, NONE)
ALONE(a_tensor_larger_than_its_view, described, 0)
ALONE(a_tensor_map_that_is_not_released, described, 1)
ALONE(a_tensor_map_that_is_not_acquired, described, 2)

// The blocks of a cluster exchange words, and count in the first one's memory.
template <int BUG> INLINE void exchanged(PARAMETERS) {
    __shared__ int words[THREADS], counts[4];
    const cg::cluster_group cluster = cg::this_cluster();
    const unsigned rank = cluster.block_rank(), other = BUG == 0 ? rank + 1 : rank ^ 1;
    words[THREAD] = 0;
    if (THREAD < 4) counts[THREAD] = 0;
    if (BUG != 1) cluster.sync();
    cluster.map_shared_rank(words, other)[THREAD] = in[cluster.thread_rank()]; // IllegalAddress: a_rank_outside_the_cluster, Race: a_write_to_a_block_that_may_not_have_started a_block_barrier_in_place_of_a_clusters a_relaxed_arrival
    if (BUG == 2) __syncthreads();
    else if (BUG == 3) ptx::barrier_cluster_arrive(ptx::sem_relaxed), ptx::barrier_cluster_wait();
    else cluster.barrier_wait(cluster.barrier_arrive());
    const int word = words[THREAD];
    int *counter = cluster.map_shared_rank(&counts[word % 4], 0);
    if (BUG == 4) atomicAdd_block(counter, word); // Race: an_atomic_for_one_block_in_a_cluster
    else atomicAdd(counter, word);
    cluster.sync();
    const int facts = cluster.query_shared_rank(counter) + 2 * __isShared(counter) + 4 * __isClusterShared(counter) + 8 * cluster.num_blocks();
    out[cluster.thread_rank()] = *counter + word + (facts << 24); // Race: a_read_of_a_block_that_may_have_exited
    if (BUG == 5) ptx::barrier_cluster_arrive(ptx::sem_relaxed), ptx::barrier_cluster_wait();
    else cluster.sync();
}

PAIRED(an_exchange_in_a_cluster, exchanged, NONE)
PAIRED(a_rank_outside_the_cluster, exchanged, 0)
PAIRED(a_write_to_a_block_that_may_not_have_started, exchanged, 1)
PAIRED(a_block_barrier_in_place_of_a_clusters, exchanged, 2)
PAIRED(a_relaxed_arrival, exchanged, 3)
PAIRED(an_atomic_for_one_block_in_a_cluster, exchanged, 4)
PAIRED(a_read_of_a_block_that_may_have_exited, exchanged, 5)

// Each block multicasts half of a tile, twice. Then they send each other what they have made of it.
template <int BUG> INLINE void multicast(PARAMETERS) {
    __shared__ alignas(128) int tile[THREADS], sums[THREADS], mail[THREADS], copied[THREADS], total;
    __shared__ Barrier full, sent;
    const cg::cluster_group cluster = cg::this_cluster();
    const unsigned rank = cluster.block_rank();
    if (THREAD == 0) {
        total = 0;
        ptx::mbarrier_init(&full, 1);
        ptx::mbarrier_init(&sent, 1);
    }
    cluster.sync();
    int sum = 0;
    for (int step = 0; step < 2; step++) {
        if (THREAD == 0) {
            expect(&full, BUG == 0 ? sizeof tile / 2 - 16 : sizeof tile);
            ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile + 128 * rank, in + 256 * step + 128 * rank, sizeof tile / 2, &full, (unsigned short)3); // Race: a_multicast_over_a_tile_that_another_block_reads
        }
        wait(&full, step); // Deadlock: a_count_of_bytes_that_is_passed_over
        sum += tile[THREAD] << rank;
        if (BUG == 1) __syncthreads();
        else cluster.sync();
    }
    sums[THREAD] = sum;
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    Barrier *theirs = cluster.map_shared_rank(&sent, rank ^ 1);
    ptx::st_async(cluster.map_shared_rank(&mail[THREAD ^ 1], rank ^ 1), sum, theirs);
    ptx::red_async(ptx::op_add, cluster.map_shared_rank(&total, rank ^ 1), sum, theirs);
    if (THREAD == 0) {
        expect(&sent, 3 * sizeof mail);
        ptx::cp_async_bulk(ptx::space_cluster, ptx::space_shared, cluster.map_shared_rank(copied, rank ^ 1), sums, sizeof sums, theirs);
    }
    if (BUG == 2) cluster.sync();
    else while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &sent, 0)) {}
    out[cluster.thread_rank()] = mail[THREAD] + 3 * copied[THREAD] + total; // Race: a_clusters_barrier_in_place_of_a_wait_for_stores
    cluster.sync();
}

PAIRED(multicasts_and_asynchronous_stores, multicast, NONE)
PAIRED(a_count_of_bytes_that_is_passed_over, multicast, 0)
PAIRED(a_multicast_over_a_tile_that_another_block_reads, multicast, 1)
PAIRED(a_clusters_barrier_in_place_of_a_wait_for_stores, multicast, 2)
