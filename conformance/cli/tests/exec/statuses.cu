// What the driver's and the runtime's calls return.
#include <sys/wait.h>

#include <cassert>
#include <string>
#include <thread>

#include "statuses.h"

__device__ int variable[4];
__global__ void load(int *from) { variable[0] = *from; }
__global__ void stop() { __trap(); }
__global__ void insist(int value) { assert(value); }
__global__ void __launch_bounds__(64) bounded() {}

static const char PTX[] = ".version 8.0\n.target sm_70\n.address_size 64\n.entry k(.param .u32 a) {}";

CASE(before_initialization) {
    int number;
    CUcontext context;
    CUdeviceptr x;
    const char *text;
    SHOW(cuDriverGetVersion(&number));
    SHOW(cuGetErrorName(CUDA_ERROR_NOT_READY, &text)), puts(text);
    SHOW(cuGetErrorName((CUresult)12345, &text));
    SHOW(cuDeviceGetCount(&number));
    SHOW(cuCtxGetCurrent(&context));
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cuInit(1));
    SHOW(cuInit(0));
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cuCtxSynchronize());
    SHOW(cuStreamSynchronize(0));
    SHOW(cuCtxGetDevice(&number));
    SHOW(cuCtxPopCurrent(&context));
    SHOW(cuDeviceGet(&number, 99));
    SHOW(cuDeviceGetAttribute(&number, (CUdevice_attribute)9999, 0));
    SHOW(cuDevicePrimaryCtxRelease(0));
    puts(cudaGetErrorName(cudaErrorMemoryAllocation));
}

CASE(entry_points) {
    void *code;
    CUdriverProcAddressQueryResult result;
    SHOW(cuGetProcAddress("cuMemAlloc", &code, 12000, 0, &result)), SHOW(result), SHOW(code != 0);
    SHOW(cuGetProcAddress("cuNothing", &code, 12000, 0, &result)), SHOW(result), SHOW(code != 0);
    SHOW(cuGetProcAddress("cuMemAlloc_v2", &code, 12000, 0, &result)), SHOW(result);
    SHOW(cuGetProcAddress("cuMemAlloc", &code, 99000, 0, &result));
    SHOW(cudaGetDriverEntryPointByVersion("cuNothing", &code, 12000, 0, nullptr));
    const void *table;
    CUuuid id = {};
    SHOW(cuGetExportTable(&table, &id));
}

CASE(contexts) {
    CUcontext context, primary, current;
    CUdeviceptr x;
    CUstream own;
    unsigned flags;
    int is_active;
    OK(cuInit(0));
    SHOW(cuCtxCreate(&context, nullptr, 3, 0));
    SHOW(cuCtxCreate(&context, nullptr, 0, 0));
    SHOW(cuStreamCreate(&own, 0));
    SHOW(cuDevicePrimaryCtxGetState(0, &flags, &is_active)), SHOW(is_active);
    SHOW(cuDevicePrimaryCtxRetain(&primary, 0));
    SHOW(cuCtxPushCurrent(primary));
    CUevent point;
    SHOW(cuEventCreate(&point, 0));
    SHOW(cuEventRecord(point, own));
    SHOW(cuCtxEnablePeerAccess(primary, 0) != 0);
    SHOW(cuCtxPopCurrent(&current)), SHOW(current == primary);
    SHOW(cuCtxDestroy(context));
    SHOW(cuCtxGetCurrent(&current)), SHOW(current);
    SHOW(cuCtxSetCurrent(primary));
    SHOW(cuDevicePrimaryCtxRelease(0));
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cudaSetDevice(99)), SHOW(cudaPeekAtLastError()), SHOW(cudaGetLastError()), SHOW(cudaGetLastError());
    SHOW(cudaFree(0));
    SHOW(cuMemAlloc(&x, 4));
    SHOW(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    SHOW(cudaGetDeviceFlags(&flags)), SHOW(flags);
    size_t limit;
    for (int i = 0; i < 7; i++) limit = 0, SHOW(cudaDeviceGetLimit(&limit, (cudaLimit)i)), SHOW(limit);
}

CASE(after_a_fork) {
    int *x = device(1), status;
    fflush(stdout);
    if (!fork()) SHOW(cudaMalloc(&x, 4)), fflush(stdout), _exit(0);
    wait(&status);
}

CASE(allocation) {
    int *x = device(64), *host = pinned(64), *y = x, local[4];
    CUdeviceptr z;
    size_t pitch;
    SHOW(cuMemAlloc(&z, 0));
    SHOW(cudaMalloc(&y, 0)), SHOW(y);
    SHOW(cudaMallocHost(&y, 0)), SHOW(cuMemAllocHost((void **)&y, 0));
    SHOW(cudaMallocManaged(&y, 0)), SHOW(cudaMallocManaged(&y, 4, 0));
    SHOW(cudaMallocAsync(&y, 0, 0)), SHOW(y);
    SHOW(cudaMalloc(&y, 1ul << 40)), SHOW(cudaMallocAsync(&y, 1ul << 40, 0));
    SHOW(cudaMallocPitch(&y, &pitch, 100, 3)), SHOW(pitch);
    SHOW(cuMemAllocPitch(&z, &pitch, 100, 3, 2));
    SHOW(cudaFree(x + 1)), SHOW(cudaFree(local)), SHOW(cudaFree(host)), SHOW(cudaFreeHost(x));
    SHOW(cuMemFree(0)), SHOW(cudaFreeAsync(0, 0)), SHOW(cudaFreeHost(0));
    SHOW(cudaFreeAsync(device(4), 0)), SHOW(cudaFreeAsync(managed(4), 0));
    SHOW(cudaFree(x)), SHOW(cudaFree(x));
    static int pages[4096];
    SHOW(cudaHostRegister(pages, 8192, 0)), SHOW(cudaHostRegister(pages + 1, 64, 0));
    SHOW(cudaHostRegister(host, 64, 0)), SHOW(cudaHostRegister(local, 0, 0));
    SHOW(cudaHostUnregister(pages + 1)), SHOW(cudaHostUnregister(pages)), SHOW(cudaHostUnregister(pages));
    SHOW(cudaHostGetDevicePointer(&y, local, 0)), SHOW(cudaHostGetDevicePointer(&y, host, 0)), SHOW(y == host);
    unsigned flags;
    SHOW(cudaHostGetFlags(&flags, host)), SHOW(flags);
}

CASE(pointers) {
    int local, *pooled;
    OK(cudaMallocAsync(&pooled, 16, 0));
    for (int *pointer : {&local, device(4), pinned(4), managed(4), pooled}) {
        cudaPointerAttributes it;
        unsigned type = 0, is_managed = 0;
        CUdeviceptr start;
        size_t bytes = 0;
        SHOW(cudaPointerGetAttributes(&it, pointer)), SHOW(it.type), SHOW(it.device);
        SHOW(it.devicePointer == pointer), SHOW(it.hostPointer == pointer);
        SHOW(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pointer)), SHOW(type);
        SHOW(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, (CUdeviceptr)pointer));
        SHOW(is_managed), SHOW(cuMemGetAddressRange(&start, &bytes, (CUdeviceptr)pointer + 1)), SHOW(bytes);
        SHOW(cudaMemPrefetchAsync(pointer, 4, {cudaMemLocationTypeDevice, 0}, 0));
    }
}

CASE(copies) {
    int *x = zeros(128), *y = zeros(128), host[512] = {};
    SHOW(cudaMemcpy(x, host, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(x, host, 516, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(x, 0, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(x, host, 4, (cudaMemcpyKind)9));
    SHOW(cudaMemcpy(x, host, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(host, x, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(x, y, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(x, y, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(x, host, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(host, host + 1, 4, cudaMemcpyDefault));
    SHOW(cudaMemcpy(x, pinned(1), 8, cudaMemcpyDefault));
    SHOW(cudaMemcpy2D(x, 8, host, 16, 16, 2, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpyToSymbol(variable, host, 20)), SHOW(cudaMemcpyToSymbol(host, host, 4));
    SHOW(cudaMemcpyToSymbol(variable, host, 4, 0, cudaMemcpyDeviceToHost));
    SHOW(cudaMemset(x, 0, 516)), SHOW(cudaMemset(host, 0, 4)), SHOW(cudaMemset(0, 0, 0));
    SHOW(cudaMemset(pinned(1), 0, 4)), SHOW(cuMemsetD32((CUdeviceptr)x + 2, 0, 1));
}

CASE(virtual_memory) {
    CUdeviceptr start = (CUdeviceptr)reserve(), other;
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE}};
    size_t granularity;
    SHOW(cuMemGetAllocationGranularity(&granularity, &properties, {})), SHOW(granularity);
    SHOW(cuMemAddressReserve(&other, 100, 0, 0, 0));
    SHOW(cuMemCreate(&memory, 100, &properties, 0)), SHOW(cuMemCreate(&memory, GRANULE, &properties, 0));
    SHOW(cuMemMap(start, GRANULE, 0, memory, 0)), SHOW(cuMemMap(start + 2 * GRANULE, GRANULE, 0, memory, 0));
    SHOW(cuMemAddressFree(start, 2 * GRANULE)), SHOW(cuMemFree(start));
    SHOW(cuMemUnmap(start, GRANULE)), SHOW(cuMemAddressFree(start, 2 * GRANULE));
}

CASE(launches) {
    int *x = zeros(1024), blocks;
    SHOW(LAUNCHED(fill<<<0, 1>>>(x, 0)));
    SHOW(LAUNCHED(fill<<<1, 1025>>>(x, 0)));
    SHOW(LAUNCHED(fill<<<1, dim3(1, 1, 65)>>>(x, 0)));
    SHOW(LAUNCHED(fill<<<dim3(1, 65536), 1>>>(x, 0)));
    SHOW(LAUNCHED(fill<<<1, 1, 1 << 20>>>(x, 0)));
    SHOW(LAUNCHED(bounded<<<1, 128>>>()));
    SHOW(cudaLaunchKernel((void *)puts, 1, 1, nullptr));
    SHOW(cudaLaunchCooperativeKernel(bounded, 100000, 64, nullptr));
    SHOW(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 << 10));
    SHOW(cudaFuncSetAttribute(fill, (cudaFuncAttribute)0, 1));
    cudaFuncAttributes it;
    SHOW(cudaFuncGetAttributes(&it, bounded)), SHOW(it.maxThreadsPerBlock), SHOW(it.binaryVersion);
    SHOW(it.maxDynamicSharedSizeBytes), SHOW(it.preferredShmemCarveout);
    for (int threads : {0, 32, 200, 1024, 2048}) {
        blocks = -1, SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, fill, threads, 0)), SHOW(blocks);
    }
    for (int bytes : {20000, 100000}) {
        SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, fill, 32, bytes)), SHOW(blocks);
    }
    int grid, block;
    SHOW(cudaOccupancyMaxPotentialBlockSize(&grid, &block, fill)), SHOW(grid), SHOW(block);
    CUfunction function;
    OK(cudaGetFuncBySymbol(&function, (void *)fill));
    SHOW(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, nullptr, 0, 500)), SHOW(grid), SHOW(block);
    size_t bytes;
    SHOW(cuOccupancyAvailableDynamicSMemPerBlock(&bytes, function, 8, 128)), SHOW(bytes);
}

CASE(modules) {
    CUmodule module;
    CUfunction function;
    CUdeviceptr x;
    size_t offset, size;
    OK(cudaFree(0));
    SHOW(cuModuleLoadData(&module, "")), SHOW(cuModuleLoadData(&module, "garbage"));
    SHOW(cuModuleLoadData(&module, ".version 8.0\n.target sm_70\n.address_size 64\n.entry k() { frob; }"));
    SHOW(cuModuleLoadData(&module, ".version 8.7\n.target sm_100\n.address_size 64\n.entry k() {}"));
    SHOW(cuModuleLoad(&module, "/no/such/file")), SHOW(cuModuleLoadData(&module, PTX));
    SHOW(cuModuleGetFunction(&function, module, "other")), SHOW(cuModuleGetGlobal(&x, &size, module, "other"));
    SHOW(cuModuleGetFunction(&function, module, "k"));
    SHOW(cuFuncGetParamInfo(function, 0, &offset, &size)), SHOW(size);
    SHOW(cuFuncGetParamInfo(function, 1, &offset, &size));
    SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, nullptr));
    SHOW(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, 0, nullptr, nullptr));
}

CASE(linker) {
    CUlinkState linker;
    CUmodule module;
    void *image;
    size_t bytes;
    const char *head = ".version 8.0\n.target sm_70\n.address_size 64\n";
    auto add = [&](const char *body, CUjitInputType type = CU_JIT_INPUT_PTX) {
        std::string text = std::string(head) + body;
        return cuLinkAddData(linker, type, text.data(), text.size() + 1, "part", 0, nullptr, nullptr);
    };
    const char *caller = ".extern .func f(); .visible .entry k() { call f; }", *callee = ".visible .func f() {}";
    OK(cuInit(0)), SHOW(cuLinkCreate(0, nullptr, nullptr, &linker)), OK(cudaFree(0));
    auto start = [&] { OK(cuLinkCreate(0, nullptr, nullptr, &linker)); };
    start(), SHOW(cuLinkComplete(linker, &image, &bytes));
    start(), SHOW(add(".entry k() { frob; }")), SHOW(add(callee, (CUjitInputType)99));
    start(), SHOW(add(callee, CU_JIT_INPUT_CUBIN));
    start(), SHOW(add(callee, CU_JIT_INPUT_FATBINARY));
    start(), SHOW(cuLinkAddFile(linker, CU_JIT_INPUT_PTX, "/no/such/file", 0, nullptr, nullptr));
    start(), SHOW(add(caller)), SHOW(cuLinkComplete(linker, &image, &bytes));
    start(), SHOW(add(callee)), SHOW(add(callee)), SHOW(cuLinkComplete(linker, &image, &bytes));
    start(), OK(add(".visible .global .u32 x;")), SHOW(add(".visible .global .u32 x;")), SHOW(cuLinkComplete(linker, &image, &bytes));
    start(), SHOW(add(caller)), SHOW(add(callee)), SHOW(cuLinkComplete(linker, &image, &bytes));
    SHOW(cuModuleLoadData(&module, image)), SHOW(cuLinkDestroy(linker)), SHOW(cuLinkDestroy(nullptr));
}

CASE(batches) {
    cudaStream_t a = stream();
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    void *to[] = {zeros(4), zeros(4)}, *from[] = {zeros(4), pinned(4)}, *moved[] = {managed(4)};
    size_t sizes[] = {16, 16}, none[] = {0, 0}, large[] = {16, 1 << 30}, starts[] = {0, 1};
    cudaMemcpyAttributes how[] = {{cudaMemcpySrcAccessOrderStream}, {cudaMemcpySrcAccessOrderAny}}, invalid = {};
    cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0};
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 2, how, starts, 2, a)), OK(cudaStreamSynchronize(a));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 2, how, starts, 1, 0));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 0, how, starts, 1, a));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 2, how, starts, 0, a));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 2, how, starts + 1, 1, a));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 1, how, starts, 2, a));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 2, how, none, 2, a));
    SHOW(cudaMemcpyBatchAsync(to, from, none, 2, how, starts, 1, a));
    SHOW(cudaMemcpyBatchAsync(to, from, large, 2, how, starts, 1, a));
    SHOW(cudaMemcpyBatchAsync(to, from, sizes, 2, &invalid, starts, 1, a));
    SHOW(cudaMemPrefetchBatchAsync(moved, sizes, 1, &gpu, starts, 1, 0, a));
    SHOW(cudaMemPrefetchBatchAsync(moved, sizes, 1, &gpu, starts, 1, 0, 0));
    SHOW(cudaMemPrefetchBatchAsync(to, sizes, 1, &gpu, starts, 1, 0, a)), OK(cudaDeviceSynchronize());
    DURING(Global, cudaMemcpyBatchAsync(to, from, sizes, 2, how, starts, 1, a));
    DURING(Global, cudaMemPrefetchBatchAsync(moved, sizes, 1, &gpu, starts, 1, 0, a));
}

CASE(managed_memory) {
    cudaStream_t a = stream();
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    int *x = managed(4096), *y = device(4), value;
    cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0}, absent = {cudaMemLocationTypeDevice, 99};
    SHOW(cudaMemPrefetchAsync(x, 0, gpu, 0)), SHOW(cudaMemPrefetchAsync(x, 1 << 24, gpu, 0));
    SHOW(cudaMemPrefetchAsync(x, 4, absent, 0)), SHOW(cudaMemPrefetchAsync(x, 4, gpu, 1));
    SHOW(cudaMemAdvise(y, 4, cudaMemAdviseSetReadMostly, gpu)), SHOW(cudaMemAdvise(x, 4, (cudaMemoryAdvise)9, gpu));
    SHOW(cudaMemAdvise(x, 4, cudaMemAdviseSetReadMostly, absent));
    SHOW(cudaMemAdvise(x, 4, cudaMemAdviseSetPreferredLocation, absent));
    SHOW(cudaMemAdvise(x, 4, cudaMemAdviseSetPreferredLocation, gpu));
    for (int attribute = 1; attribute <= 5; attribute++)
        for (size_t bytes : {4, 16384})
            SHOW(cudaMemRangeGetAttribute(&value, 4, (cudaMemRangeAttribute)attribute, x, bytes)), SHOW(value);
    SHOW(cudaStreamAttachMemAsync(a, x, 4)), SHOW(cudaStreamAttachMemAsync(a, x + 1)), SHOW(cudaStreamAttachMemAsync(a, y));
    SHOW(cudaStreamAttachMemAsync(0, x)), SHOW(cudaStreamAttachMemAsync(a, x, 0, 3)), SHOW(cudaStreamAttachMemAsync(a, x));
    DURING(Global, cudaMemPrefetchAsync(x, 4, gpu, 0, a));
    DURING(Global, cudaStreamAttachMemAsync(a, x));
    DURING(Global, cudaMemAdvise(x, 4, cudaMemAdviseSetReadMostly, gpu));
}

CASE(streams_and_events) {
    cudaStream_t a;
    cudaEvent_t fresh = event(), untimed = event(cudaEventDisableTiming), done = event(), other;
    int priority;
    float time;
    SHOW(cudaStreamCreateWithFlags(&a, 7)), SHOW(cudaStreamCreateWithPriority(&a, 0, -99));
    SHOW(cudaStreamGetPriority(a, &priority)), SHOW(priority);
    SHOW(cudaStreamDestroy(0)), SHOW(cudaEventDestroy(0)), SHOW(cudaEventCreateWithFlags(&other, cudaEventInterprocess));
    SHOW(cudaEventQuery(fresh)), SHOW(cudaEventSynchronize(fresh)), SHOW(cudaStreamWaitEvent(a, fresh));
    OK(cudaEventRecord(untimed, a)), OK(cudaEventRecord(done, a)), OK(cudaStreamSynchronize(a));
    SHOW(cudaEventElapsedTime(&time, fresh, done)), SHOW(cudaEventElapsedTime(&time, untimed, done));
    SHOW(cudaEventRecordWithFlags(done, a, cudaEventRecordExternal)), cudaGetLastError();
    static volatile bool is_open;
    OK(cudaLaunchHostFunc(a, [](void *) { while (!is_open) {} }, nullptr));
    OK(cudaEventRecord(fresh, a));
    SHOW(cudaStreamQuery(a)), SHOW(cudaStreamQuery(0)), SHOW(cudaEventQuery(fresh));
    SHOW(cudaEventElapsedTime(&time, done, fresh)), SHOW(cudaGetLastError());
    is_open = true;
    OK(cudaLaunchHostFunc(a, [](void *x) { SHOW(cudaMalloc(&x, 4)); }, nullptr));
    SHOW(cudaStreamSynchronize(a));
}

CASE(capture) {
    cudaStream_t a = stream(cudaStreamDefault), b = stream();
    cudaEvent_t outside = event(), inside = event();
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    cudaGraphExec_t empty;
    int *x = zeros(64), *y, *pooled, host[4];
    fill<<<1, 1>>>(x, 0);
    OK(cudaMallocAsync(&pooled, 4, b)), OK(cudaEventRecord(outside, b)), OK(cudaDeviceSynchronize());
    OK(cudaGraphCreate(&graph, 0)), OK(cudaGraphInstantiate(&empty, graph));
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal)), SHOW(cudaStreamEndCapture(a, &graph));
    DURING(Global, cudaStreamSynchronize(a));
    DURING(Global, cudaStreamQuery(a));
    DURING(Global, cudaStreamSynchronize(b));
    DURING(Global, cudaStreamQuery(b));
    DURING(Global, cudaEventQuery(outside));
    DURING(Global, cudaEventSynchronize(outside));
    DURING(Relaxed, cudaStreamSynchronize(b));
    DURING(Relaxed, cudaDeviceSynchronize());
    DURING(Global, cudaMalloc(&y, 4));
    DURING(Relaxed, cudaMalloc(&y, 4));
    DURING(Global, cudaFree(y));
    DURING(Relaxed, cudaFree(y));
    DURING(Global, cudaMallocHost(&y, 4));
    DURING(Global, cudaMallocAsync(&y, 4, a));
    DURING(Global, cudaMallocAsync(&y, 4, b));
    DURING(Global, cudaFreeAsync(pooled, a));
    DURING(Global, cudaMemcpyAsync(x, host, 4, cudaMemcpyDefault, a));
    DURING(Global, cudaMemcpyAsync(x, host, 4, cudaMemcpyDefault, b));
    DURING(Global, cudaMemcpy(x, host, 4, cudaMemcpyDefault));
    DURING(Global, cudaMemsetAsync(x, 0, 1 << 30, a));
    DURING(Global, LAUNCHED(fill<<<1, 1>>>(x, 0)));
    DURING(Global, LAUNCHED(fill<<<0, 1, 0, a>>>(x, 0)));
    DURING(Global, cudaStreamIsCapturing(0, &status));
    DURING(Global, cudaStreamWaitEvent(a, outside));
    DURING(Global, (cudaEventRecord(inside, a), cudaEventQuery(inside)));
    DURING(Global, (order(a, b), LAUNCHED(fill<<<1, 1, 0, b>>>(x, 0))));
    DURING(Global, (order(a, b), cudaStreamEndCapture(b, &graph)));
    DURING(Global, (order(a, b), 0));
    DURING(Global, cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    DURING(Global, cudaGraphLaunch(empty, a));
    DURING(Global, cudaStreamAddCallback(a, [](cudaStream_t, cudaError_t, void *) {}, nullptr, 0));
    DURING(Global, (cudaStreamQuery(a), LAUNCHED(fill<<<1, 1, 0, a>>>(x, 0))));
    auto elsewhere = [](auto call) {
        int result;
        std::thread([&] { result = call(); }).join();
        return result;
    };
    DURING(Global, elsewhere([&] { return cudaMalloc(&y, 4); }));
    DURING(ThreadLocal, elsewhere([&] { return cudaMalloc(&y, 4); }));
    DURING(Global, elsewhere([&] { return cudaStreamEndCapture(a, &graph); }));
    SHOW(cudaEventQuery(inside)), SHOW(cudaStreamWaitEvent(b, inside));
}

static void show_the_loss() {
    int *x, number;
    SHOW(cudaGetLastError()), SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError()), SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&x, 4)), SHOW(cudaStreamQuery(0)), SHOW(cuCtxSynchronize());
    SHOW(cudaGetDeviceCount(&number)), SHOW(cudaGetDevice(&number)), SHOW(cudaFree(0));
}

CASE(fault_illegal_address) { load<<<1, 1>>>(nullptr), show_the_loss(); }
CASE(fault_misaligned) { load<<<1, 1>>>((int *)((char *)zeros(4) + 1)), show_the_loss(); }
CASE(fault_trap) { stop<<<1, 1>>>(), show_the_loss(); }
CASE(fault_assertion) { insist<<<1, 1>>>(0), show_the_loss(); }
CASE(fault_unmapped) { load<<<1, 1>>>(reserve() + GRANULE / 4), show_the_loss(); }
