// Clusters and tensor maps.
#include <cooperative_groups.h>

#include "statuses.h"

__device__ void measure(int *out) { out[blockIdx.x] = cooperative_groups::this_cluster().num_blocks(); }
__global__ void loose(int *out) { measure(out); }
__global__ void __cluster_dims__(2) paired(int *out) { measure(out); }

static cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};

static cudaLaunchConfig_t in(unsigned cluster, unsigned grid = 48, cudaStream_t on = 0) {
    attribute.val.clusterDim = {cluster, 1, 1};
    return {grid, 1, 0, on, &attribute, 1};
}

// The blocks in a cluster, or the negated error.
static int launch(void (*kernel)(int *), cudaLaunchConfig_t configuration) {
    int *out = zeros(48), status = cudaLaunchKernelEx(&configuration, kernel, out);
    return status ? -cudaGetLastError() : download(out);
}

CASE(clusters) {
    SHOW(launch(loose, in(1))), SHOW(launch(loose, in(3))), SHOW(launch(loose, in(8)));
    SHOW(launch(loose, in(5))), SHOW(launch(loose, in(16)));
    SHOW(launch(paired, in(2))), SHOW(launch(paired, in(4))), SHOW(launch(paired, {4, 1})), SHOW(launch(paired, {3, 1}));
    int most;
    cudaLaunchConfig_t plain = {48, 1};
    SHOW(cudaOccupancyMaxPotentialClusterSize(&most, loose, &plain)), SHOW(most);
    SHOW(cudaFuncSetAttribute(loose, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    SHOW(cudaOccupancyMaxPotentialClusterSize(&most, loose, &plain)), SHOW(most);
    SHOW(launch(loose, in(16))), SHOW(launch(loose, in(24)));
    cudaLaunchConfig_t pairs = in(2);
    SHOW(cudaOccupancyMaxActiveClusters(&most, loose, &pairs)), SHOW(most);
    cudaFuncAttributes is;
    SHOW(cudaFuncGetAttributes(&is, paired)), SHOW(is.requiredClusterWidth), SHOW(is.requiredClusterHeight);
    SHOW(cudaFuncGetAttributes(&is, loose)), SHOW(is.requiredClusterWidth), SHOW(is.nonPortableClusterSizeAllowed);
}

CASE(clusters_in_a_graph) {
    int *out = zeros(48);
    cudaStream_t a = stream();
    cudaLaunchConfig_t configuration = in(4, 48, a);
    OK(cudaGraphLaunch(instantiate(captured(a, [&] { OK(cudaLaunchKernelEx(&configuration, loose, out)); })), a));
    SHOW(download(out));
}

static int encode(void *start, cuuint64_t stride, cuuint32_t width, int swizzle, CUtensorMap *map) {
    const cuuint64_t sizes[] = {30, 10};
    const cuuint32_t box[] = {width, 8}, steps[] = {1, 1};
    return cuTensorMapEncodeTiled(map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, start, sizes, &stride, box, steps, {},
                                  (CUtensorMapSwizzle)swizzle, {}, {});
}

CASE(tensor_maps) {
    int *x = zeros(400);
    CUtensorMap map, moved;
    SHOW(encode(x + 1, 128, 16, 0, &map)), SHOW(encode(x, 120, 16, 0, &map)), SHOW(encode(x, 128, 6, 0, &map));
    SHOW(encode(x, 128, 260, 0, &map)), SHOW(encode(x, 128, 16, 1, &map)), SHOW(encode(x, 128, 16, 2, &map));
    SHOW(cuTensorMapReplaceAddress(&map, x + 1)), SHOW(cuTensorMapReplaceAddress(&map, x + 4));
    SHOW(encode(x + 4, 128, 16, 2, &moved)), SHOW(memcmp(&map, &moved, 64));
}
