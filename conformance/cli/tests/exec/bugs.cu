// Bugs in host code. Each is mended if `fixed` is set. The comment before one has words of its finding,
// which also has to name every line that is marked as here.
#include "cases.h"

// unordered access
CASE(kernel_reads_what_another_stream_writes) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    if (fixed) order(a, b);
    add<<<1, 64, 0, b>>>(y, x);  // here
}

// unordered access
CASE(kernel_overwrites_what_another_stream_reads) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    add<<<1, 64, 0, a>>>(y, x);  // here
    if (fixed) order(a, b);
    fill<<<1, 64, 0, b>>>(x, 1);  // here
}

// byte 252 of 512
CASE(halves_overlap_by_one_element) {
    int *x = zeros(128);
    fill<<<1, 64, 0, stream()>>>(x, 1);                     // here
    fill<<<1, 64, 0, stream()>>>(x + (fixed ? 64 : 63), 2);  // here
}

// unordered access
CASE(event_is_recorded_before_the_work) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    cudaEvent_t done = event();
    cudaEventRecord(done, a);
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    if (fixed) cudaEventRecord(done, a);
    cudaStreamWaitEvent(b, done);
    add<<<1, 64, 0, b>>>(y, x);  // here
}

// unordered access
CASE(wait_comes_before_the_record) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    cudaEvent_t done = event();
    cudaStreamWaitEvent(b, done);
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    cudaEventRecord(done, a);
    if (fixed) cudaStreamWaitEvent(b, done);
    add<<<1, 64, 0, b>>>(y, x);  // here
}

// unordered access
CASE(host_waits_for_the_wrong_stream) {
    int *x = zeros(64), value;
    cudaStream_t a = stream(), b = stream();
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    cudaStreamSynchronize(fixed ? a : b);
    cudaMemcpy(&value, x, 4, cudaMemcpyDeviceToHost);  // here
}

// read by the host
CASE(small_result_in_a_large_buffer_is_read_after_its_neighbour) {
    volatile int *host = pinned(1 << 16), sum = 0;
    cudaMemcpyAsync((int *)host, zeros(64), 256, cudaMemcpyDeviceToHost);  // here
    if (fixed) cudaDeviceSynchronize();
    sum += host[100];
    sum += host[0];  // here
}

// read by the host
CASE(pitched_download_is_read_in_each_round) {
    volatile int *host = pinned(1024), *x = zeros(1024), sum = 0;
    for (int round = 0; round < 3; round++, usleep(30000)) {
        cudaMemcpy2DAsync((int *)host, 256, (int *)x, 256, 128, 16, cudaMemcpyDeviceToHost);  // here
        if (fixed) cudaDeviceSynchronize();
        sum += host[0];  // here
    }
}

// written by the host
CASE(input_is_incremented_under_its_kernel) {
    volatile int *input = managed(64);
    memset((int *)input, 0, 256);
    add<<<1, 64>>>(zeros(64), (int *)input);  // here
    if (fixed) cudaDeviceSynchronize();
    *input = *input + 1;  // here
}

// read by a host function
CASE(host_function_is_on_the_wrong_stream) {
    int *host = pinned(64);
    cudaStream_t a = stream(), b = stream();
    cudaMemcpyAsync(host, zeros(64), 256, cudaMemcpyDeviceToHost, a);  // here
    cudaLaunchHostFunc(fixed ? a : b, [](void *data) { *(volatile int *)data; }, host);  // here
}

__global__ void fill_inside(int **box) { (*box)[threadIdx.x] = 1; }

// read by the host
CASE(result_behind_a_managed_struct_is_read_early) {
    int **box = (int **)managed(2), *result = *box = managed(64);
    fill_inside<<<1, 64>>>(box);  // here
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)result;  // here
}

// read by the host
CASE(download_is_saved_before_it_has_arrived) {
    int *host = pinned(64);
    cudaMemcpyAsync(host, zeros(64), 256, cudaMemcpyDeviceToHost);  // here
    if (fixed) cudaDeviceSynchronize();
    EXPECT(write(fileno(tmpfile()), host, 256) == 256);  // here
}

// unordered access
CASE(query_is_taken_for_a_wait) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream();
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    cudaEvent_t done = event();
    cudaEventRecord(done, fixed ? a : stream());
    while (cudaEventQuery(done) == cudaErrorNotReady) {}
    add<<<1, 64>>>(y, x);  // here
}

// unordered access
CASE(memset_is_taken_to_be_synchronous) {
    int *x = device(64), *y = zeros(64);
    cudaStream_t a = stream(fixed ? cudaStreamDefault : cudaStreamNonBlocking);
    cudaMemset(x, 0, 256);       // here
    add<<<1, 64, 0, a>>>(y, x);  // here
}

// unordered access
CASE(copy_on_the_device_is_taken_to_be_synchronous) {
    int *x = zeros(64), *y = zeros(64), *z = zeros(64);
    cudaMemcpy(y, x, 256, cudaMemcpyDeviceToDevice);  // here
    if (fixed) cudaStreamSynchronize(0);
    add<<<1, 64, 0, stream()>>>(z, y);  // here
}

// unordered access
CASE(upload_is_taken_to_have_arrived) {
    int *x = zeros(64), *y = zeros(64), values[64] = {};
    cudaMemcpy(x, fixed ? pinned(64) : values, 256, cudaMemcpyHostToDevice);  // here
    add<<<1, 64, 0, stream()>>>(y, x);                                        // here
}

// unordered access
CASE(per_thread_stream_is_taken_for_the_legacy_one) {
    int *x = zeros(64), *y = zeros(64);
    fill<<<1, 64, 0, stream(cudaStreamDefault)>>>(x, 1);                        // here
    add<<<1, 64, 0, fixed ? cudaStreamLegacy : cudaStreamPerThread>>>(y, x);  // here
}

// unordered access
CASE(memory_is_freed_on_another_stream) {
    int *x;
    cudaStream_t a = stream(), b = stream();
    cudaMallocAsync(&x, 256, a);
    cudaStreamSynchronize(a);
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    if (fixed) order(a, b);
    cudaFreeAsync(x, b);  // here
}

// unordered access
CASE(memory_is_used_before_its_allocation) {
    int *x;
    cudaStream_t a = stream(), b = stream();
    cudaMallocAsync(&x, 256, a);  // here
    if (fixed) order(a, b);
    fill<<<1, 64, 0, b>>>(x, 1);  // here
}

// use after free
CASE(memory_is_used_after_its_free) {
    int *x;
    cudaStream_t a = stream();
    cudaMallocAsync(&x, 256, a);
    if (!fixed) cudaFreeAsync(x, a);  // here
    fill<<<1, 64, 0, a>>>(x, 1);      // here
}

// unordered access
CASE(free_of_pooled_memory_is_taken_to_wait) {
    int *x;
    cudaStream_t a = stream();
    fixed ? cudaMalloc(&x, 256) : cudaMallocAsync(&x, 256, a);
    cudaStreamSynchronize(a);
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    cudaFree(x);                  // here
}

// use after free
CASE(copy_reads_freed_memory) {
    int *x = zeros(64), value;
    if (!fixed) cudaFree(x);                           // here
    cudaMemcpy(&value, x, 4, cudaMemcpyDeviceToHost);  // here
}

// unordered access
CASE(memory_is_unmapped_under_a_kernel) {
    int *x = reserve();
    fill<<<1, 64, 0, stream()>>>(x, 1);  // here
    if (fixed) cudaDeviceSynchronize();
    cuMemUnmap((CUdeviceptr)x, GRANULE);  // here
}

// access to unmapped
CASE(kernel_runs_past_the_mapping) {
    fill<<<1, 64>>>(reserve() + GRANULE / 4 - (fixed ? 64 : 32), 1);  // here
}

// has not allowed
CASE(mapping_is_not_made_accessible) {
    fill<<<1, 64>>>(reserve(fixed), 1);  // here
}

// wait for the work on the host
CASE(host_reads_a_download_too_soon) {
    int *x = zeros(64), *host = pinned(64);
    cudaStream_t a = stream();
    cudaMemcpyAsync(host, x, 256, cudaMemcpyDeviceToHost, a);  // here
    if (fixed) cudaStreamSynchronize(a);
    EXPECT(host[5] == 0);  // here
}

// wait for the work on the host
CASE(host_refills_a_staging_buffer_too_soon) {
    int *x = zeros(1 << 16), *host = pinned(1 << 16);
    cudaStream_t a = stream();
    cudaMemcpyAsync(x, host, 4 << 16, cudaMemcpyHostToDevice, a);  // here
    if (fixed) cudaStreamSynchronize(a);
    host[5000] = 1;  // here
}

// wait for the work on the host
CASE(host_reads_managed_memory_after_a_sleep) {
    int *x = managed(64);
    fill<<<1, 64>>>(x, 1);  // here
    fixed ? cudaDeviceSynchronize() : usleep(100000);
    printf("%d\n", x[3]);  // here
}

// wait for the work on the host
CASE(host_changes_the_input_of_a_kernel) {
    int *x = managed(64), *y = zeros(64);
    add<<<1, 64>>>(y, x);  // here
    if (fixed) cudaDeviceSynchronize();
    x[3] = 1;  // here
}

// has opted in to only
CASE(large_shared_memory_is_not_opted_in_to) {
    if (fixed) cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10);
    fill<<<1, 64, 64 << 10>>>(zeros(64), 1);  // here
}

// overlap
CASE(copy_overlaps_itself) {
    int *x = zeros(128);
    cudaMemcpy(x + (fixed ? 64 : 32), x, 256, cudaMemcpyDeviceToDevice);  // here
}

// add an edge
CASE(captured_branches_share_a_buffer) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    order(a, b);
    fill<<<1, 64, 0, a>>>(x, 1);
    if (fixed) order(a, b);
    add<<<1, 64, 0, b>>>(y, x);
    order(b, a);
    cudaStreamEndCapture(a, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, a);  // here
}

// out-of-bounds
CASE(allocation_counts_elements_for_bytes) {
    int *x;
    cudaMalloc(&x, fixed ? 256 : 64);  // here
    fill<<<1, 64>>>(x, 1);             // here
}

// uninitialized
CASE(accumulator_is_never_cleared) {
    int *x = zeros(64), *y = fixed ? zeros(64) : device(64), value;
    add<<<1, 64>>>(y, x);
    cudaMemcpy(&value, y, 4, cudaMemcpyDeviceToHost);  // here
}

__global__ void send(int *data, volatile int *flag, bool has_barrier, bool has_fence) {
    data[threadIdx.x] = 1;
    if (has_barrier) __syncthreads();
    if (has_fence) __threadfence();
    if (threadIdx.x == 0) *flag = 1;
}

__global__ void receive(int *to, const int *data, volatile int *flag, bool has_fence) {
    while (!*flag) {}
    if (has_fence) __threadfence();
    to[threadIdx.x] = data[threadIdx.x];
}

// unordered access
CASE(flag_is_set_before_the_whole_block_has_written) {
    int *x = zeros(64), *y = zeros(64), *flag = zeros(1);
    receive<<<1, 64, 0, stream()>>>(y, x, flag, true);   // here
    send<<<1, 64, 0, stream()>>>(x, flag, fixed, true);  // here
}

// unordered access
CASE(flag_is_set_with_no_fence) {
    int *x = zeros(64), *y = zeros(64), *flag = zeros(1);
    send<<<1, 64, 0, stream()>>>(x, flag, true, fixed);  // here
    receive<<<1, 64, 0, stream()>>>(y, x, flag, true);   // here
}

// unordered access
CASE(flag_is_read_with_no_fence) {
    int *x = zeros(64), *y = zeros(64), *flag = zeros(1);
    cudaStream_t a = stream();
    receive<<<1, 64, 0, a>>>(y, x, flag, fixed);        // here
    send<<<1, 64, 0, stream()>>>(x, flag, true, true);  // here
    cudaMemsetAsync(flag, 0, 4, a);
}

static void launch_captured(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, stream));
}

// unordered access
CASE(graph_records_its_event_before_the_work) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    cudaEvent_t filled = event();
    OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    if (!fixed) OK(cudaEventRecordWithFlags(filled, a, cudaEventRecordExternal));
    fill<<<1, 64, 0, a>>>(x, 1);
    if (fixed) OK(cudaEventRecordWithFlags(filled, a, cudaEventRecordExternal));
    launch_captured(a);
    OK(cudaStreamWaitEvent(b, filled));
    add<<<1, 64, 0, b>>>(y, x);  // here
}

// unordered access
CASE(graph_waits_for_an_event_after_the_work) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    cudaEvent_t filled = event();
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    OK(cudaEventRecord(filled, a));
    OK(cudaStreamBeginCapture(b, cudaStreamCaptureModeGlobal));
    if (fixed) OK(cudaStreamWaitEvent(b, filled, cudaEventWaitExternal));
    add<<<1, 64, 0, b>>>(y, x);
    if (!fixed) OK(cudaStreamWaitEvent(b, filled, cudaEventWaitExternal));
    launch_captured(b);
}

#include <future>
#include <thread>

// Runs `work` on stream `a` and waits for it. Another thread then calls `use`, after a short sleep if not `fixed`.
template <class Work, class Use> static void hand_over(Work work, Use use) {
    cudaStream_t a = stream();
    std::promise<void> done;
    work(a);
    std::thread other([&] {
        if (fixed) done.get_future().wait();
        else usleep(20000);
        use();
    });
    OK(cudaStreamSynchronize(a));
    done.set_value();
    other.join();
}

// unordered access
CASE(thread_launches_before_anothers_wait_is_over) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t b = stream();
    hand_over([&](cudaStream_t a) { fill<<<1, 64, 0, a>>>(x, 1); },  // here
              [&] { add<<<1, 64, 0, b>>>(y, x); });                  // here
}

// unordered access
CASE(thread_reads_a_download_before_anothers_wait_is_over) {
    int *x = zeros(64), *copy = pinned(64);
    hand_over([&](cudaStream_t a) { cudaMemcpyAsync(copy, x, 256, cudaMemcpyDefault, a); },  // here
              [&] { EXPECT(copy[5] == 0); });                                                // here
}

// use after free of byte 0 of 256 bytes of a graph's memory
CASE(graphs_memory_is_used_after_the_launch_that_frees_it) {
    int *x;
    cudaStream_t a = stream();
    cudaGraph_t graph = captured(a, [&] { cudaMallocAsync(&x, 256, a), fixed || cudaFreeAsync(x, a); });
    cudaGraphLaunch(instantiate(graph), a);  // here
    fill<<<1, 64, 0, a>>>(x, 1);             // here
}

// use after free of
CASE(node_comes_after_the_free_of_its_memory) {
    int *x;
    cudaStream_t a = stream();
    cudaGraph_t graph = captured(a, [&] {
        cudaMallocAsync(&x, 256, a);  // here
        if (!fixed) cudaFreeAsync(x, a);
        fill<<<1, 64, 0, a>>>(x, 1);
    });
    cudaGraphLaunch(instantiate(graph), a);  // here
}

// use before allocation
CASE(graphs_memory_is_used_before_any_launch) {
    int *x;
    cudaStream_t a = stream();
    cudaGraphExec_t executable = instantiate(captured(a, [&] { cudaMallocAsync(&x, 256, a); }));
    if (fixed) cudaGraphLaunch(executable, a);
    fill<<<1, 64, 0, a>>>(x, 1);  // here
}

// double free
CASE(memory_is_freed_twice) {
    int *x = device(64);
    if (!fixed) cudaFree(x);  // here
    cudaFreeAsync(x, 0);      // here
}

// write to read-only
CASE(kernel_writes_what_is_registered_for_reading) {
    int *host = (int *)calloc(64, 4), *x = zeros(64);
    cudaHostRegister(host, 256, cudaHostRegisterReadOnly);
    add<<<1, 64>>>(fixed ? x : host, fixed ? host : x);  // here
}

// no peer access
CASE(peer_access_is_enabled_after_the_launch) {
    int *x = zeros(64);
    OK(cudaSetDevice(1));
    if (fixed) cudaDeviceEnablePeerAccess(0, 0);
    fill<<<1, 64>>>(x, 1);  // here
    cudaDeviceEnablePeerAccess(0, 0);
}

// has not allowed
CASE(mapping_is_made_accessible_after_the_launch) {
    int *x = reserve(fixed);
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    fill<<<1, 64>>>(x, 1);  // here
    cuMemSetAccess((CUdeviceptr)x, GRANULE, &access, 1);
}

// overlap
CASE(rows_of_a_copy_overlap) {
    int *x = zeros(1024);
    cudaMemcpy2D(x + (fixed ? 32 : 31), 256, x, 256, 128, 8, cudaMemcpyDeviceToDevice);  // here
}

// the host's pageable memory
CASE(kernel_is_given_pageable_memory) {
    int values[64];
    fill<<<1, 64>>>(fixed ? pinned(64) : values, 1);  // here
}

__device__ int weights[64];

// 256 bytes of variable "weights"
CASE(variable_is_set_under_a_kernel) {
    int *x, one = 1;
    cudaGetSymbolAddress((void **)&x, weights);
    fill<<<1, 64, 0, fixed ? 0 : stream()>>>(x, 1);  // here
    cudaMemcpyToSymbol(weights, &one, 4);            // here
}

// of buffer "device memory"
CASE(kernel_writes_freed_memory) {
    int *x = device(64);
    if (!fixed) cudaFree(x);  // here
    fill<<<1, 64>>>(x, 1);    // here
}

#include <setjmp.h>
#include <signal.h>

#include <vector>

#include "ring.h"

// read by the host
CASE(result_behind_a_pointer_on_the_device_is_read_early) {
    int **box = device<int *>(1), *result = managed(64);
    cudaMemcpy(box, &result, sizeof result, cudaMemcpyHostToDevice);
    fill_inside<<<1, 64>>>(box);  // here
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)result;  // here
}

// read by the host
CASE(first_of_many_downloads_is_read_early) {
    int *x = zeros(64), *first = pinned(64), *rest = pinned(600);
    cudaMemcpyAsync(first, x, 256, cudaMemcpyDeviceToHost);  // here
    if (fixed) cudaDeviceSynchronize();
    for (int i = 0; i < 600; i++) cudaMemcpyAsync(rest + i, x, 4, cudaMemcpyDeviceToHost);
    *(volatile int *)first;  // here
}

// read by the host
CASE(small_upload_to_managed_memory_is_taken_to_have_arrived) {
    int *x = managed(64), values[64] = {};
    cudaMemcpyAsync(x, values, 256, cudaMemcpyDefault, stream());  // here
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)x;  // here
}

// written by the host, before its call
CASE(small_registered_buffer_is_refilled_too_soon) {
    int *host = (int *)calloc(64, 4), *x = zeros(64);
    cudaHostRegister(host, 256, cudaHostRegisterReadOnly);
    cudaMemcpyAsync(x, host, 256, cudaMemcpyHostToDevice);  // here
    if (fixed) cudaDeviceSynchronize();
    host[5] = 1;
    cudaDeviceSynchronize();  // here
}

// pageable memory at
CASE(graphs_parameter_is_changed_too_soon) {
    int *x = zeros(1), value;
    cudaStream_t a = stream();
    cudaGraphExec_t upload = instantiate(captured(a, [&] { cudaMemcpyAsync(x, &value, 4, cudaMemcpyDefault, a); }));
    for (value = 0; value < 2; value++) {
        cudaGraphLaunch(upload, a);  // here
        if (fixed) cudaStreamSynchronize(a);
    }
}

// read by the host
CASE(graphs_pageable_download_is_read_early) {
    int *x = zeros(4096), *host = (int *)malloc(16384);
    cudaStream_t a = stream();
    cudaGraphLaunch(instantiate(captured(a, [&] { cudaMemcpyAsync(host, x, 16384, cudaMemcpyDefault, a); })), a);  // here
    if (fixed) cudaStreamSynchronize(a);
    *(volatile int *)(host + 2048);  // here
}

// Launches a graph that uploads a vector of so many numbers, which does not outlive it.
static void upload_a_temporary(size_t count) {
    int *x = device(count);
    std::vector<int> host(count);
    cudaStream_t a = stream();
    cudaGraphLaunch(instantiate(captured(a, [&] { cudaMemcpyAsync(x, &host[0], 4 * count, cudaMemcpyDefault, a); })), a);
    if (fixed) cudaStreamSynchronize(a);
}

// pageable memory at
CASE(graphs_source_goes_back_to_the_heap) {
    upload_a_temporary(10000);
    for (int i = 0; i < 1000; i++) calloc(100, 4);
}

// has been freed
CASE(graphs_source_goes_back_to_the_system) {
    upload_a_temporary(10 << 20);
}

// written by the host
CASE(system_call_refills_a_staging_buffer_too_soon) {
    int *host = pinned(64), *x = zeros(64);
    cudaMemcpyAsync(x, host, 256, cudaMemcpyHostToDevice);  // here
    if (fixed) cudaDeviceSynchronize();
    EXPECT(syscall(SYS_read, open("/dev/zero", O_RDONLY), host, 256) == 256);  // here
}

// written by the host
CASE(ring_refills_a_staging_buffer_too_soon) {
    int *host = pinned(64), *x = zeros(64);
    Ring ring;
    cudaMemcpyAsync(x, host, 256, cudaMemcpyHostToDevice);  // here
    if (fixed) cudaDeviceSynchronize();
    EXPECT(ring.read(host, 256) == 256);
    cudaDeviceSynchronize();  // here
}

// read by the host
CASE(download_is_read_early_beside_a_ring) {
    int *host = pinned(64), *x = zeros(64);
    Ring ring;
    cudaMemcpyAsync(host, x, 256, cudaMemcpyDeviceToHost);  // here
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)host;  // here
}

// read by the host
CASE(worker_that_blocks_signals_reads_early) {
    int *x = managed(64);
    sigset_t all;
    sigfillset(&all);
    fill<<<1, 64>>>(x, 1);  // here
    if (fixed) cudaDeviceSynchronize();
    std::thread([&] { sigprocmask(SIG_BLOCK, &all, nullptr), *(volatile int *)x; }).join();  // here
}

// Leaves a thread blocked in a read to there.
static void start_reading(int *to) {
    int ends[2];
    OK(pipe(ends));
    std::thread([=] { read(ends[0], to, 4); }).detach();
    usleep(50000);
}

// read by the host
CASE(result_is_read_early_on_the_page_of_a_blocked_read) {
    int *x = managed(128);
    start_reading(x + 64);
    fill<<<1, 64>>>(x, 1);  // here
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)x;  // here
}

// read by the host
CASE(result_is_read_early_on_the_page_after_a_blocked_read) {
    int *x = managed(2048);
    fill<<<1, 64>>>(x + 1024, 1);  // here
    start_reading(x + 64);
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)(x + 1024);  // here
}

// written by the host
CASE(result_is_overwritten_after_a_jump_out_of_a_read) {
    static sigjmp_buf timeout;
    int *x = managed(128), ends[2];
    OK(pipe(ends));
    signal(SIGALRM, [](int) { siglongjmp(timeout, 1); });
    if (!sigsetjmp(timeout, 1)) ualarm(20000, 0), read(ends[0], x + 64, 4);
    fill<<<1, 64>>>(x, 1);  // here
    if (fixed) cudaDeviceSynchronize();
    *(volatile int *)x = 2;  // here
}

// out-of-bounds
CASE(process_ends_with_no_handlers) {
    fill<<<1, 64>>>(device(fixed ? 64 : 63), 1);  // here
    _exit(0);
}

// out-of-bounds
CASE(process_turns_into_another_program) {
    const char *arguments[] = {"true", nullptr};
    fill<<<1, 64>>>(device(fixed ? 64 : 63), 1);  // here
    execvp(*arguments, (char **)arguments);
}

// out-of-bounds
CASE(program_replaces_itself_with_a_list_of_arguments) {
    fill<<<1, 64>>>(device(fixed ? 64 : 63), 1);  // here
    execlp("sh", "sh", "-c", "test $# = 7", "sh", "1", "2", "3", "4", "5", "6", "7", nullptr);
}

// read by the host
CASE(wide_load_ends_in_a_result) {
    int *x = managed(128);
    fill<<<1, 64>>>(x + (fixed ? 2 : 1), 1);  // here
    *(volatile long *)x;                      // here
}

// written by the host
CASE(short_fill_ends_in_a_result) {
    int *x = managed(128);
    volatile size_t bytes = fixed ? 12 : 13;
    fill<<<1, 64>>>(x + 3, 1);  // here
    memset(x, 0, bytes);        // here
}

// read by the host
CASE(long_copy_ends_in_a_result) {
    int *x = pinned(1 << 14), *copy = (int *)malloc(1 << 16);
    volatile size_t bytes = 40000 + !fixed;
    fill<<<1, 64>>>(x + 10000, 1);  // here
    memcpy(copy, x, bytes);         // here
}

// read by the host
CASE(small_registered_download_is_read_early) {
    int *host = (int *)calloc(64, 4), *x = zeros(64);
    cudaHostRegister(host, 256, 0);
    cudaMemcpyAsync(host + 32, x, 128, cudaMemcpyDeviceToHost);  // here
    printf("%d\n", host[31]), fflush(stdout);
    printf("%d\n", host[fixed ? 0 : 40]);  // here
    cudaDeviceSynchronize();
}

// read by the host
CASE(graphs_result_on_the_stack_is_read_early) {
    int *x = zeros(1), value = 1;
    cudaStream_t a = stream();
    cudaGraphLaunch(instantiate(captured(a, [&] { cudaMemcpyAsync(&value, x, 4, cudaMemcpyDefault, a); })), a);  // here
    if (fixed) cudaStreamSynchronize(a);
    EXPECT(value == 0);  // here
}

// read by the host
CASE(bare_system_call_sends_a_download_too_soon) {
    int *host = pinned(64), *x = zeros(64);
    cudaMemcpyAsync(host, x, 256, cudaMemcpyDeviceToHost);  // here
    if (fixed) cudaDeviceSynchronize();
    EXPECT(bare_call(SYS_write, fileno(tmpfile()), (long)host, 256) == 256);
}

// read by the host
CASE(physical_memory_on_the_host_is_read_early) {
    int *x = reserve_on_the_host(true);
    fill<<<1, 64>>>(x, 1);  // here
    if (fixed) cudaDeviceSynchronize();
    EXPECT(x[63] == 1);  // here
}

// host access to
CASE(physical_memory_on_the_host_is_not_opened_to_it) {
    *(volatile int *)reserve_on_the_host(fixed);  // here
}

// read by the host
CASE(host_sums_a_page_whose_end_is_not_ready) {
    int *x = managed(1024), sum = 0;
    fill<<<1, 64>>>(x + 960, 1);  // here
    for (int i = 0; i < (fixed ? 960 : 961); i++) sum += ((volatile int *)x)[i];  // here
}

// read by the host
CASE(host_prints_a_text_whose_end_is_not_ready) {
    int *x = managed(128);
    memset(x, 'a', fixed ? 255 : 256);
    fill<<<1, 64>>>(x + 64, 0);  // here
    puts((char *)x);             // here
}

// host access to byte 12 of 256 bytes of device memory
CASE(host_reads_device_memory) {
    int *x;
    fixed ? cudaMallocManaged(&x, 256) : cudaMalloc(&x, 256);  // here
    *(volatile int *)(x + 3);                                  // here
}

// use after free of byte 0 of 256 bytes of pinned memory
CASE(host_writes_pinned_memory_after_its_free) {
    int *x = pinned(64);
    if (!fixed) cudaFreeHost(x);  // here
    *x = 1;                       // here
}

// unordered access
CASE(thread_launches_after_a_long_call_but_before_anothers_wait_is_over) {
    int *x = zeros(64), *y = zeros(64);
    cudaStream_t b = stream();
    // The file takes longer to end than a wait is delayed for the program's own code.
    std::string path = "/proc/self/fd/" + std::to_string(fixed ? 0 : fileno(popen("sleep 0.5", "r")));
    CUmodule module;
    hand_over([&](cudaStream_t a) { fill<<<1, 64, 0, a>>>(x, 1); },  // here
              [&] {
                  if (!fixed) cudaFree(0), cuModuleLoad(&module, path.c_str());
                  add<<<1, 64, 0, b>>>(y, x);  // here
              });
}

// several addresses
CASE(streams_use_one_memory_at_two_addresses) {
    int *x = ring_buffer();
    cudaStream_t a = stream(), b = stream();
    fill<<<1, 64, 0, a>>>(x, 1);  // here
    if (fixed) order(a, b);
    fill<<<1, 64, 0, b>>>(x + GRANULE / 4, 2);  // here
}

// several addresses
CASE(kernel_uses_one_memory_at_two_addresses) {
    int *x = ring_buffer();
    fill<<<1, 128>>>(x, 1);
    add<<<1, 64>>>(x, x + GRANULE / 4 + (fixed ? 64 : 63));  // here
}

// written by the host
CASE(hosts_pool_is_used_before_its_allocation) {
    int *x;
    cudaMemPool_t pool;
    cudaMemLocation host = {cudaMemLocationTypeHost};
    cudaMemGetMemPool(&pool, &host, cudaMemAllocationTypePinned);
    cudaMallocFromPoolAsync(&x, 256, pool, 0);  // here
    if (fixed) cudaDeviceSynchronize();
    *x = 1;  // here
    cudaFreeAsync(x, 0);
}

// use after free of byte 0 of 256 bytes of pinned memory
CASE(hosts_pool_is_used_after_its_free) {
    int *x;
    cudaMemPool_t pool;
    cudaMemLocation host = {cudaMemLocationTypeHost};
    cudaMemGetMemPool(&pool, &host, cudaMemAllocationTypePinned);
    cudaMallocFromPoolAsync(&x, 256, pool, 0);  // here
    if (!fixed) cudaFreeAsync(x, 0);            // here
    cudaDeviceSynchronize();
    *(volatile int *)x = 1;  // here
}

// unregister it before it is freed
CASE(registered_memory_is_freed_under_a_kernel) {
    int *host = (int *)malloc(40 << 20);
    cudaHostRegister(host, 4096, 0);  // here
    fill<<<1, 64>>>(host, 1);
    if (fixed) cudaHostUnregister(host);
    free(host);
}

__global__ void add_early(int *to, const int *from, bool waits) {
    if (waits) cudaGridDependencySynchronize();
    to[threadIdx.x] += from[threadIdx.x];
}

// no `griddepcontrol.wait` comes before
CASE(dependent_kernel_reads_before_its_wait) {
    int *x = zeros(64), *y = zeros(64);
    cudaLaunchAttribute dependent = {cudaLaunchAttributeProgrammaticStreamSerialization};
    dependent.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t configuration = {1, 64, 0, stream(), &dependent, 1};
    fill<<<1, 64, 0, configuration.stream>>>(x, 1);
    cudaLaunchKernelEx(&configuration, add_early, y, x, fixed);
}
