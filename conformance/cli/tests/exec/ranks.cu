// NCCL on four devices. A case with a comment before it has a bug, unless it is `fixed`, and the comment is
// what has to be reported.
#include <nccl.h>

#include <thread>
#include <vector>

#include "cases.h"

const int N = 4;
static ncclComm_t world[N];
static cudaStream_t streams[N];
static int *data[N];

// Each rank has N numbers from 10 times its rank on.
static void start() {
    OK(ncclCommInitAll(world, N, nullptr));
    for (int rank = 0; rank < N; rank++) {
        int numbers[N] = {10 * rank, 10 * rank + 1, 10 * rank + 2, 10 * rank + 3};
        OK(cudaSetDevice(rank));
        streams[rank] = stream(), data[rank] = device(N);
        OK(cudaMemcpy(data[rank], numbers, sizeof numbers, cudaMemcpyDefault));
        OK(cudaDeviceSynchronize());
    }
}

template <class Body> static void in_a_group(Body body) {
    OK(ncclGroupStart());
    for (int rank = 0; rank < N; rank++) body(rank);
    ncclGroupEnd();
}

template <class Body> static void on_threads(Body body) {
    std::vector<std::thread> threads;
    for (int rank = 0; rank < N; rank++) threads.emplace_back([=] { cudaSetDevice(rank), body(rank); });
    for (auto &thread : threads) thread.join();
}

static int value(int rank, int at) {
    OK(cudaSetDevice(rank));
    return download(data[rank] + at);
}

static void sum(int rank) { ncclAllReduce(data[rank], data[rank], N, ncclInt, ncclSum, world[rank], streams[rank]); }

CASE(gather_scatter_and_split) {
    start();
    ncclComm_t half[N];
    in_a_group([](int r) { OK(ncclGather(data[r] + r, data[r], 1, ncclInt, 0, world[r], streams[r])); });
    in_a_group([](int r) { OK(ncclScatter(data[r], data[r], 1, ncclInt, 0, world[r], streams[r])); });
    EXPECT(value(0, 3) == 33 && value(2, 0) == 22);
    in_a_group([&](int r) { OK(ncclCommSplit(world[r], r % 2, -r, &half[r], nullptr)); });
    in_a_group([&](int r) { OK(ncclBcast(data[r], 1, ncclInt, 0, half[r], streams[r])); });
    EXPECT(value(0, 0) == 22 && value(1, 0) == 33);
    EXPECT(ncclBcast(data[0], 1, ncclInt, 2, half[0], streams[0]) == ncclInvalidArgument);
    EXPECT(ncclGroupEnd() == ncclInvalidUsage);
    for (auto comm : half) OK(ncclCommDestroy(comm));
}

CASE(a_free_does_not_wait_for_another_devices_collective) {
    start(), in_a_group(sum);
    for (int rank = 1; rank < N; rank++) sum(rank);
    OK(cudaSetDevice(0));
    OK(cudaFree(device(1)));
    sum(0);
    EXPECT(value(3, 1) == 256);
}

// is still in progress
CASE(a_communicator_that_does_not_block_is_used_too_soon) {
    start();
    ncclUniqueId id;
    ncclComm_t comms[2];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    OK(cudaSetDevice(0));
    EXPECT(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config) == ncclInProgress);
    if (fixed) OK(cudaSetDevice(1) || ncclCommInitRankConfig(&comms[1], 2, id, 1, &config));
    EXPECT(ncclBcast(data[0], 1, ncclInt, 1, comms[0], streams[0]) == ncclInProgress); // here
    OK(ncclBcast(data[1], 1, ncclInt, 1, comms[1], streams[1]));
    EXPECT(value(0, 0) == 10);
}

// the ranks disagree on the count
CASE(one_rank_has_another_count) {
    start();
    on_threads([](int r) {
        ncclAllReduce(data[r], data[r], r == 2 && !fixed ? 3 : 4, ncclInt, ncclSum, world[r], streams[r]); // here
        cudaStreamSynchronize(streams[r]);
    });
}

// rank 0: waiting in send to rank 1
CASE(a_send_is_never_received) {
    start();
    auto pass = [](int r) {
        if (r == 0) ncclSend(data[0], N, ncclInt, 1, world[0], streams[0]); // here
        if (r == 1) ncclRecv(data[1], N, ncclInt, 0, world[1], streams[1]);
    };
    in_a_group(pass), pass(0);
    if (fixed) pass(1);
}

// opposite orders
CASE(two_communicators_are_called_in_opposite_orders) {
    start();
    static ncclComm_t other[N];
    OK(ncclCommInitAll(other, N, nullptr));
    auto spread = [](int r) {
        ncclBcast(data[r], 1, ncclInt, 0, other[r], streams[r]); // here
    };
    in_a_group(sum), in_a_group(spread);
    on_threads([=](int r) { r == 3 && !fixed ? (spread(r), sum(r)) : (sum(r), spread(r)); });
}

// unordered access
CASE(another_stream_uses_the_result) {
    start();
    in_a_group([](int r) { ncclAllReduce(data[r], data[r], N, ncclInt, ncclSum, world[r], streams[r]); });
    cudaMemsetAsync(data[N - 1], 0, 4, fixed ? streams[N - 1] : stream()); // here
}

// unordered access
CASE(a_peer_reads_before_the_collective_that_orders_it) {
    start();
    int *shared = device(1), *copy;
    OK(cudaMemsetAsync(shared, 0, 4, streams[N - 1])); // here
    OK(cudaSetDevice(0));
    copy = device(1);
    if (fixed) in_a_group(sum);
    cudaMemcpyPeerAsync(copy, 0, shared, N - 1, 4, streams[0]); // here
}
