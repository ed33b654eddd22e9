// Pools of the host's memory, and of managed memory.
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
