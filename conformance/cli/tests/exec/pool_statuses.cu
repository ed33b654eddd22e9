// Pools and physical allocations of the host's memory, and of managed memory.
#include <fcntl.h>

#include "statuses.h"

static cudaMemPoolProps properties(bool is_managed, int where, int id = 0) {
    auto type = is_managed ? cudaMemAllocationTypeManaged : cudaMemAllocationTypePinned;
    return {type, cudaMemHandleTypeNone, {(cudaMemLocationType)where, id}};
}

static void show(cudaMemPoolProps of) {
    cudaMemPool_t pool = nullptr, standard = nullptr, current = nullptr;
    OK(cudaFree(0));
    SHOW(cudaMemGetDefaultMemPool(&standard, &of.location, of.allocType));
    SHOW(cudaMemGetMemPool(&current, &of.location, of.allocType)), SHOW(current == standard);
    SHOW(cudaMemPoolCreate(&pool, &of));
    if (!pool) return;
    SHOW(cudaMemPoolDestroy(standard));
    SHOW(cudaMemSetMemPool(&of.location, of.allocType, pool));

    int *x;
    size_t used;
    cudaPointerAttributes is;
    OK(cudaMallocFromPoolAsync(&x, 256, pool, 0) || cudaDeviceSynchronize() || cudaPointerGetAttributes(&is, x));
    SHOW(is.type), SHOW(is.device), SHOW(is.hostPointer == x), SHOW(is.devicePointer == x);
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used)), SHOW(used);
    SHOW(cudaMemcpyAsync(x, zeros(64), 256, cudaMemcpyDefault)), SHOW(cudaMemsetAsync(x, 0, 256));
    OK(cudaDeviceSynchronize());
    for (cudaMemLocationType where : {cudaMemLocationTypeHost, cudaMemLocationTypeDevice}) {
        cudaMemAccessDesc access = {{where}, cudaMemAccessFlagsProtReadWrite};
        cudaMemAccessFlags flags;
        OK(cudaMemPoolGetAccess(&flags, pool, &access.location)), SHOW(flags);
        SHOW(cudaMemPoolSetAccess(pool, &access, 1));
        OK(cudaMemPoolGetAccess(&flags, pool, &access.location)), SHOW(flags);
    }
    fill<<<1, 64>>>(x, 3);
    SHOW(cudaDeviceSynchronize()), SHOW(x[63]), SHOW(cudaFreeAsync(x, 0));
    OK(cudaMallocFromPoolAsync(&x, 256, pool, 0) || cudaDeviceSynchronize());
    SHOW(cudaFreeHost(x)), SHOW(cudaFree(x));

    if (of.location.type != cudaMemLocationTypeDevice) {
        cudaStream_t a = stream();
        cudaGraph_t graph;
        cudaStreamCaptureStatus status;
        DURING(Global, cudaMallocFromPoolAsync(&x, 256, pool, a));
    }
    SHOW(cudaDeviceSetMemPool(0, pool));
    OK(cudaDeviceGetMemPool(&current, 0)), SHOW(current == pool);
    OK(cudaMallocAsync(&x, 256, 0) || cudaPointerGetAttributes(&is, x)), SHOW(is.type);
    SHOW(cudaMemPoolDestroy(pool));
    OK(cudaMemGetMemPool(&current, &of.location, of.allocType)), SHOW(current == standard);
}

CASE(host) { show(properties(false, cudaMemLocationTypeHost)); }
CASE(host_node) { show(properties(false, cudaMemLocationTypeHostNuma)); }
CASE(absent_host_node) { show(properties(false, cudaMemLocationTypeHostNuma, 99)); }
CASE(current_host_node) { show(properties(false, cudaMemLocationTypeHostNumaCurrent)); }
CASE(nowhere) { show(properties(false, 0)); }
CASE(managed_on_a_device) { show(properties(true, cudaMemLocationTypeDevice)); }
CASE(managed_on_the_host) { show(properties(true, cudaMemLocationTypeHost)); }
CASE(managed_anywhere) { show(properties(true, 0)); }

CASE(a_devices_pool_and_the_host) {
    cudaMemPool_t pool;
    cudaMemAccessDesc access = {{cudaMemLocationTypeHost}, cudaMemAccessFlagsProtReadWrite};
    cudaMemAccessFlags flags = cudaMemAccessFlagsProtRead;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    SHOW(cudaMemPoolGetAccess(&flags, pool, &access.location)), SHOW(flags);
    SHOW(cudaMemPoolSetAccess(pool, &access, 1));
    for (cudaDeviceAttr which : {cudaDevAttrHostNumaId, cudaDevAttrHostNumaMemoryPoolsSupported, cudaDevAttrHostMemoryPoolsSupported}) {
        int value;
        OK(cudaDeviceGetAttribute(&value, which, 0)), SHOW(value);
    }
}

CASE(fault_with_no_access_to_the_hosts_pool) {
    int *x;
    cudaMemPool_t pool;
    cudaMemPoolProps of = properties(false, cudaMemLocationTypeHost);
    OK(cudaMemPoolCreate(&pool, &of) || cudaMallocFromPoolAsync(&x, 256, pool, 0));
    fill<<<1, 64>>>(x, 3);
    SHOW(cudaDeviceSynchronize());
}

static void physical(int where, int id = 0) {
    CUmemAllocationProp of = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {(CUmemLocationType)where, id}}, got;
    CUmemGenericAllocationHandle memory = 0;
    CUdeviceptr start;
    size_t granule = 0;
    OK(cudaFree(0));
    SHOW(cuMemGetAllocationGranularity(&granule, &of, CU_MEM_ALLOC_GRANULARITY_MINIMUM)), SHOW(granule);
    SHOW(cuMemCreate(&memory, GRANULE, &of, 0));
    if (!memory) return;
    OK(cuMemGetAllocationPropertiesFromHandle(&got, memory)), SHOW(got.location.type), SHOW(got.location.id);
    OK(cuMemAddressReserve(&start, GRANULE, 0, 0, 0) || cuMemMap(start, GRANULE, 0, memory, 0));
    int *x = (int *)start, file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
    for (int flags : {3, 1, 0, 3}) {
        for (auto where : {CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA}) {
            CUmemAccessDesc access = {{where}, (CUmemAccess_flags)flags};
            unsigned long long has = 9;
            SHOW(cuMemGetAccess(&has, &access.location, start)), SHOW(has);
            printf("%d for %d: ", flags, where), SHOW(cuMemSetAccess(start, GRANULE, &access, 1));
            SHOW(pwrite(file, x, 4, 0)), SHOW(pread(file, x, 4, 0));
        }
    }
    cudaPointerAttributes is;
    OK(cudaPointerGetAttributes(&is, x));
    SHOW(is.type), SHOW(is.device), SHOW(is.hostPointer == x), SHOW(is.devicePointer == x);
    fill<<<1, 64>>>(x, 3);
    SHOW(download(x)), SHOW(x[63]), SHOW(cudaFreeHost(x)), SHOW(cudaFree(x)), SHOW(cuMemUnmap(start, GRANULE));
    SHOW(pwrite(file, x, 4, 0));
}

CASE(physical_on_a_device) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_HOST}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr start = (CUdeviceptr)reserve();
    unsigned long long has = 9;
    for (auto where : {CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA}) {
        access.location.type = where;
        SHOW(cuMemSetAccess(start, GRANULE, &access, 1)), SHOW(cuMemGetAccess(&has, &access.location, start)), SHOW(has);
    }
    for (int which : {CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED}) {
        int value;
        OK(cuDeviceGetAttribute(&value, (CUdevice_attribute)which, 0)), SHOW(value);
    }
}
CASE(physical_on_the_host) { physical(CU_MEM_LOCATION_TYPE_HOST); }
CASE(physical_on_a_host_node) { physical(CU_MEM_LOCATION_TYPE_HOST_NUMA); }
CASE(physical_on_an_absent_host_node) { physical(CU_MEM_LOCATION_TYPE_HOST_NUMA, 99); }
CASE(physical_on_the_current_host_node) { physical(CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT); }
CASE(physical_nowhere) { physical(0); }

static void use_memory_of(cudaGraph_t graph, int *x) {
    cudaPointerAttributes is;
    int file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
    OK(cudaGraphLaunch(instantiate(graph), 0));
    fill<<<1, 64>>>(x, 3);
    SHOW(download(x)), SHOW(pwrite(file, x, 4, 0));
    OK(cudaPointerGetAttributes(&is, x)), SHOW(is.type), SHOW(is.hostPointer == x), SHOW(cudaFree(x));
}

CASE(managed_in_a_capture) {
    int *x = nullptr;
    cudaMemPool_t pool;
    cudaMemPoolProps of = properties(true, cudaMemLocationTypeDevice);
    cudaStream_t a = stream();
    cudaGraph_t graph = nullptr;
    cudaStreamCaptureStatus status;
    OK(cudaMemPoolCreate(&pool, &of));
    DURING(Global, cudaMallocFromPoolAsync(&x, 256, pool, a));
    if (x && graph) use_memory_of(graph, x);
}

CASE(allocation_nodes) {
    for (int kind = 0; kind < 8; kind++) {
        cudaMemAllocNodeParams of = {properties(kind / 4, kind % 4), nullptr, 0, 256};
        cudaGraph_t graph;
        cudaGraphNode_t node = nullptr;
        OK(cudaGraphCreate(&graph, 0));
        SHOW(kind), SHOW(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &of));
        if (node) use_memory_of(graph, (int *)of.dptr);
    }
}
