// Programs of many cases, each of which runs in a process of its own: `program NAME [fixed]`.
// Without arguments a program lists its cases.
#include <cuda.h>
#include <cuda_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Case {
    const char *name;
    void (*run)();
    Case *next;
    Case(const char *name, void (*run)());
};
static Case *first_case, **last_case = &first_case;
inline Case::Case(const char *name, void (*run)()) : name(name), run(run), next() {
    *last_case = this, last_case = &next;
}
static bool fixed;

#define CASE(name) \
    static void name(); \
    static Case name##_case(#name, name); \
    static void name()

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), exit(3)))
#define OK(call) EXPECT((call) == 0)

template <class T = int> static T *device(size_t count) {
    T *pointer;
    OK(cudaMalloc(&pointer, count * sizeof(T)));
    return pointer;
}

static int *zeros(size_t count) {
    int *pointer = device(count);
    OK(cudaMemset(pointer, 0, count * sizeof(int)));
    OK(cudaDeviceSynchronize());
    return pointer;
}

static int *pinned(size_t count) {
    int *pointer;
    OK(cudaMallocHost(&pointer, count * sizeof(int)));
    return (int *)memset(pointer, 0, count * sizeof(int));
}

static int *managed(size_t count) {
    int *pointer;
    OK(cudaMallocManaged(&pointer, count * sizeof(int)));
    return (int *)memset(pointer, 0, count * sizeof(int));
}

static cudaStream_t stream(unsigned flags = cudaStreamNonBlocking) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static cudaEvent_t event(unsigned flags = cudaEventDefault) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, flags));
    return event;
}

static void order(cudaStream_t earlier, cudaStream_t later) {
    cudaEvent_t point = event();
    OK(cudaEventRecord(point, earlier));
    OK(cudaStreamWaitEvent(later, point));
}

static int download(const int *from) {
    int value;
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(&value, from, sizeof value, cudaMemcpyDefault));
    return value;
}

const size_t GRANULE = 2 << 20;

// Two granules of addresses, of which the first is mapped, and accessible if so asked.
static int *reserve(bool is_accessible = true) {
    CUdeviceptr start;
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cudaFree(0));
    OK(cuMemAddressReserve(&start, 2 * GRANULE, 0, 0, 0));
    OK(cuMemCreate(&memory, GRANULE, &properties, 0));
    OK(cuMemMap(start, GRANULE, 0, memory, 0));
    OK(cuMemRelease(memory));
    if (is_accessible) OK(cuMemSetAccess(start, GRANULE, &access, 1));
    return (int *)start;
}

// Two granules of addresses, which both have the same memory of the host's. The device has access to it.
static int *reserve_on_the_host(bool admits_the_host) {
    CUdeviceptr start;
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_HOST_NUMA}};
    CUmemAccessDesc access[] = {{{CU_MEM_LOCATION_TYPE_DEVICE}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                                {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
    OK(cudaFree(0) || cuMemAddressReserve(&start, 2 * GRANULE, 0, 0, 0) || cuMemCreate(&memory, GRANULE, &properties, 0));
    OK(cuMemMap(start, GRANULE, 0, memory, 0) || cuMemMap(start + GRANULE, GRANULE, 0, memory, 0));
    OK(cuMemRelease(memory) || cuMemSetAccess(start, 2 * GRANULE, access, 1 + admits_the_host));
    return (int *)start;
}

// Two granules of addresses, which both have the same memory.
static int *ring_buffer() {
    int *first = reserve();
    CUmemGenericAllocationHandle memory;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemRetainAllocationHandle(&memory, first));
    OK(cuMemMap((CUdeviceptr)first + GRANULE, GRANULE, 0, memory, 0));
    OK(cuMemSetAccess((CUdeviceptr)first + GRANULE, GRANULE, &access, 1));
    return first;
}

__global__ void fill(int *to, int value) { to[blockIdx.x * blockDim.x + threadIdx.x] = value; }

__global__ void add(int *to, const int *from) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] += from[i];
}

static cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph));
    return executable;
}

template <class Work> static cudaGraph_t captured(cudaStream_t on, Work work) {
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
    work();
    OK(cudaStreamEndCapture(on, &graph));
    return graph;
}

static bool updates(cudaGraph_t old, cudaGraph_t with) {
    cudaGraphExecUpdateResultInfo info;
    cudaError_t status = cudaGraphExecUpdate(instantiate(old), with, &info);
    EXPECT(status == (info.result ? cudaErrorGraphExecUpdateFailure : cudaSuccess));
    return !status;
}

int main(int count, char **arguments) {
    fixed = count > 2;
    for (Case *it = first_case; it; it = it->next) {
        if (count == 1) puts(it->name);
        else if (!strcmp(it->name, arguments[1])) return it->run(), 0;
    }
    return count == 1 ? 0 : 4;
}
