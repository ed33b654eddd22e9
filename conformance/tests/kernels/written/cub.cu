// CUB's block and warp primitives, each algorithm once.
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_run_length_decode.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_shuffle.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "kernel.h"

using namespace cub;
constexpr int ITEMS = 4;
using Items = int[ITEMS];

// A kernel that loads four items for each thread, lets `Primitive` work on them, and stores them.
// The primitive's threads are in groups of `width`.
#define PRIMITIVE(name, width, Primitive, ...)                                                     \
    KERNEL(name) {                                                                                 \
        using P = EXPAND Primitive;                                                                \
        __shared__ P::TempStorage groups[BLOCK / width];                                           \
        auto &storage = groups[THREAD / width];                                                    \
        Items items;                                                                               \
        LoadDirectBlocked(GLOBAL, in, items);                                                      \
        __VA_ARGS__;                                                                               \
        StoreDirectBlocked(GLOBAL, out, items);                                                    \
    }
#define EXPAND(...) __VA_ARGS__
#define TILE(pointer) (pointer + blockIdx.x * BLOCK * ITEMS)
// Only a group's first thread gets the result of a reduction.
#define FIRST(width, result) auto value = result; if (THREAD % width == 0) items[0] = value

const auto less = [](auto a, auto b) { return a < b; };
const auto greatest = [](auto a, auto b) { return a < b ? b : a; };

#define REDUCE(name, algorithm)                                                                    \
    PRIMITIVE(block_reduce_##name, BLOCK, (BlockReduce<int, BLOCK, BLOCK_REDUCE_##algorithm>),     \
              FIRST(BLOCK, P(storage).Sum(items)))                                                 \
    PRIMITIVE(block_reduce_part_##name, BLOCK, (BlockReduce<float, BLOCK, BLOCK_REDUCE_##algorithm>), \
              FIRST(BLOCK, P(storage).Reduce(items[0] / 3.f, greatest, 41 + ZERO)))
REDUCE(raking, RAKING)
REDUCE(commutative, RAKING_COMMUTATIVE_ONLY)
REDUCE(by_warps, WARP_REDUCTIONS)

#define SCAN(name, algorithm)                                                                      \
    PRIMITIVE(block_scan_##name, BLOCK, (BlockScan<int, BLOCK, BLOCK_SCAN_##algorithm>),           \
              int total; P(storage).ExclusiveSum(items, items, total); items[0] += total)
SCAN(raking, RAKING)
SCAN(memoized, RAKING_MEMOIZE)
SCAN(by_warps, WARP_SCANS)

PRIMITIVE(block_scan_with_a_running_prefix, BLOCK, (BlockScan<double, BLOCK>),
          double running = 0, sum;
          auto prefix = [&](double total) { double old = running; running += total; return old; };
          for (int &item : items) {
              P(storage).InclusiveSum(item / 7.0, sum, prefix);
              item = __double2loint(sum);
              __syncthreads();
          })

#define TRANSFER(name, algorithm)                                                                  \
    PRIMITIVE(block_load_##name, BLOCK, (BlockLoad<int, BLOCK, ITEMS, BLOCK_LOAD_##algorithm>),    \
              P(storage).Load(TILE(in), items, 201 + ZERO, -1))                                    \
    PRIMITIVE(block_store_##name, BLOCK, (BlockStore<int, BLOCK, ITEMS, BLOCK_STORE_##algorithm>), \
              P(storage).Store(TILE(out), items, 201 + ZERO); return)
TRANSFER(vectorized, VECTORIZE)
TRANSFER(transposed, TRANSPOSE)
TRANSFER(by_warps, WARP_TRANSPOSE)
TRANSFER(time_sliced, WARP_TRANSPOSE_TIMESLICED)

#define HISTOGRAM(name, algorithm)                                                                 \
    PRIMITIVE(block_histogram_##name, BLOCK, (BlockHistogram<int, BLOCK, ITEMS, 64, algorithm>),   \
              __shared__ unsigned bins[64];                                                        \
              for (int &item : items) item = item * item % 61;                                     \
              P(storage).Histogram(items, bins); __syncthreads(); items[0] = bins[THREAD])
HISTOGRAM(sorted, BLOCK_HISTO_SORT)
HISTOGRAM(atomic, BLOCK_HISTO_ATOMIC)

PRIMITIVE(block_radix_sort, BLOCK, (BlockRadixSort<int, BLOCK, ITEMS>), P(storage).Sort(items))
PRIMITIVE(block_radix_sort_of_pairs, BLOCK, (BlockRadixSort<float, BLOCK, ITEMS, int>),
          float keys[ITEMS];
          for (int i = 0; i < ITEMS; i++) keys[i] = items[i] % 37 - 9.5f;
          P(storage).SortDescendingBlockedToStriped(keys, items))
PRIMITIVE(block_radix_rank_by_matching, BLOCK, (BlockRadixRankMatch<BLOCK, 5, false>),
          unsigned keys[ITEMS];
          for (int i = 0; i < ITEMS; i++) keys[i] = items[i];
          P(storage).RankKeys(keys, items, BFEDigitExtractor<unsigned>(1, 5)))
PRIMITIVE(block_merge_sort, BLOCK, (BlockMergeSort<int, BLOCK, ITEMS>), P(storage).Sort(items, less))
PRIMITIVE(block_merge_sort_part, BLOCK, (BlockMergeSort<int, BLOCK, ITEMS>),
          P(storage).Sort(items, less, 200 + ZERO, N);
          if (THREAD >= 50) return)
PRIMITIVE(block_exchange, BLOCK, (BlockExchange<int, BLOCK, ITEMS>),
          P(storage).BlockedToStriped(items, items))
PRIMITIVE(block_discontinuity, BLOCK, (BlockDiscontinuity<int, BLOCK>),
          Items heads; P(storage).FlagHeads(heads, items, less);
          for (int i = 0; i < ITEMS; i++) items[i] = heads[i])
PRIMITIVE(block_adjacent_difference, BLOCK, (BlockAdjacentDifference<int, BLOCK>),
          P(storage).SubtractLeft(items, items, [](int a, int b) { return a - b; }))
PRIMITIVE(block_shuffle, BLOCK, (BlockShuffle<int, BLOCK>), P(storage).Rotate(items[0], items[1], 5))
PRIMITIVE(block_run_length_decode, BLOCK, (BlockRunLengthDecode<int, BLOCK, 1, ITEMS>),
          int run[] = {items[0]}, length[] = {4 + items[1] % 3}, total;
          P(storage, run, length, total).RunLengthDecode(items))

#define WARP(width)                                                                                \
    PRIMITIVE(warp_reduce_##width, width, (WarpReduce<int, width>),                                \
              FIRST(width, P(storage).Sum(items[0])))                                              \
    PRIMITIVE(warp_reduce_segments_##width, width, (WarpReduce<float, width>),                     \
              bool head = items[1] % 5 == 0;                                                       \
              float sum = P(storage).HeadSegmentedSum(items[0] / 3.f, head);                       \
              if (head) items[0] = __float_as_int(sum))                                            \
    PRIMITIVE(warp_scan_##width, width, (WarpScan<long long, width>),                              \
              long long sum; P(storage).ExclusiveSum(items[0], sum); items[0] = sum)               \
    PRIMITIVE(warp_merge_sort_##width, width, (WarpMergeSort<int, ITEMS, width>),                  \
              P(storage).Sort(items, less))                                                        \
    PRIMITIVE(warp_exchange_##width, width, (WarpExchange<int, ITEMS, width>),                     \
              P(storage).BlockedToStriped(items, items))
WARP(32)
WARP(8)

// A group whose size is not a power of two works in shared memory, in place of shuffles.
PRIMITIVE(warp_scan_7, 32, (WarpScan<int, 7>), if (LANE < 7) P(storage).InclusiveSum(items[0], items[0]))
PRIMITIVE(warp_reduce_7, 32, (WarpReduce<int, 7>), if (LANE < 7) { FIRST(32, P(storage).Sum(items[0])); })
