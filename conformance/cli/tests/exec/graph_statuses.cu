// What the calls that build and update graphs return.
#include "statuses.h"

CASE(edges_and_nodes) {
    cudaGraph_t graph, other;
    cudaGraphNode_t nodes[3], node;
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo result;
    size_t count = 3;
    OK(cudaGraphCreate(&graph, 0)), OK(cudaGraphAddEmptyNode(nodes, graph, nullptr, 0));
    OK(cudaGraphInstantiate(&executable, graph)), OK(cudaGraphAddEmptyNode(nodes + 1, graph, nodes, 1));
    SHOW(cudaGraphExecUpdate(executable, graph, &result)), SHOW(result.result);
    SHOW(cudaGraphNodeSetEnabled(executable, nodes[0], 0));
    SHOW(cudaGraphAddDependencies(graph, nodes, nodes + 1, nullptr, 1));
    SHOW(cudaGraphRemoveDependencies(graph, nodes + 1, nodes, nullptr, 1));
    SHOW(cudaGraphGetNodes(graph, nodes, &count)), SHOW(count), SHOW(nodes[2]);
    SHOW(cudaGraphAddDependencies(graph, nodes + 1, nodes, nullptr, 1));
    SHOW(cudaGraphInstantiate(&executable, graph));
    cudaMemAllocNodeParams allocation = {{cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}}};
    allocation.bytesize = 4;
    OK(cudaGraphCreate(&graph, 0)), SHOW(cudaGraphAddEmptyNode(&node, graph, nodes, 1));
    OK(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &allocation));
    SHOW(cudaGraphClone(&other, graph));
    OK(cudaGraphInstantiate(&executable, graph));
    SHOW(cudaGraphLaunch(executable, 0)), SHOW(cudaGraphLaunch(executable, 0));
    SHOW(cudaFreeAsync(allocation.dptr, 0)), SHOW(cudaGraphLaunch(executable, 0));
}

static cudaGraph_t empty_graph() {
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    return graph;
}

static cudaGraphNode_t root_of(cudaGraph_t graph) {
    cudaGraphNode_t node;
    size_t count = 1;
    OK(cudaGraphGetRootNodes(graph, &node, &count));
    return node;
}

static void nothing(void *) {}

// Graphs of one node, in pairs: whether one updates the other, and whether the node takes its parameters.
CASE(updates) {
    cudaStream_t a = stream();
    cudaEvent_t first = event(), second = event();
    int *x = zeros(256), *y = zeros(256), *host = pinned(256), *moved = managed(256), value = 0;
    static int pageable[256];
    void *arguments[] = {&x, &value};
    struct {
        const char *name;
        cudaGraph_t graph;
    } all[] = {
#define OF(...) {#__VA_ARGS__, captured(a, [&] { __VA_ARGS__; })}
        OF(fill<<<1, 1, 0, a>>>(x, 0)),
        OF(add<<<2, 32, 64, a>>>(x, y)),
        OF(cudaLaunchCooperativeKernel(fill, 1, 1, arguments, 0, a)),
        OF(cudaMemcpyAsync(x, y, 16, cudaMemcpyDefault, a)),
        OF(cudaMemcpyAsync(y, x, 64, cudaMemcpyDeviceToDevice, a)),
        OF(cudaMemcpyAsync(x, host, 16, cudaMemcpyDefault, a)),
        OF(cudaMemcpyAsync(x, host, 16, cudaMemcpyHostToDevice, a)),
        OF(cudaMemcpyAsync(host, x, 16, cudaMemcpyDefault, a)),
        OF(cudaMemcpyAsync(x, pageable, 16, cudaMemcpyDefault, a)),
        OF(cudaMemcpyAsync(x, moved, 16, cudaMemcpyDefault, a)),
        OF(cudaMemcpy2DAsync(x, 64, y, 64, 16, 2, cudaMemcpyDefault, a)),
        OF(cudaMemcpy2DAsync(y, 32, x, 64, 8, 3, cudaMemcpyDefault, a)),
        OF(cudaMemsetAsync(x, 0, 16, a)),
        OF(cuMemsetD32Async((CUdeviceptr)y, 1, 64, a)),
        OF(cudaMemsetAsync(host, 0, 16, a)),
        OF(cudaMemsetAsync(moved, 0, 16, a)),
        OF(cudaMemset2DAsync(x, 64, 0, 16, 2, a)),
        OF(cudaMemset2DAsync(y, 64, 1, 16, 2, a)),
        OF(cudaMemset2DAsync(x, 64, 0, 16, 3, a)),
        OF(cudaLaunchHostFunc(a, nothing, x)),
        OF(cudaEventRecordWithFlags(first, a, cudaEventRecordExternal)),
        OF(cudaEventRecordWithFlags(second, a, cudaEventRecordExternal)),
        OF(cudaStreamWaitEvent(a, first, cudaEventWaitExternal)),
        OF(cuStreamWriteValue32(a, (CUdeviceptr)x, 1, 0)),
        OF(cuStreamWaitValue32(a, (CUdeviceptr)y, 0, 0)),
    };
    for (auto &old : all) {
        printf("%s\n  result of an update from each: ", old.name);
        for (auto &other : all) {
            cudaGraphExecUpdateResultInfo info;
            cudaGraphExecUpdate(instantiate(old.graph), other.graph, &info);
            printf("%d", info.result);
        }
        printf("\n  status of setting each's parameters:");
        for (auto &other : all) {
            cudaGraphNode_t node = root_of(old.graph), source = root_of(other.graph);
            cudaKernelNodeParams kernel;
            cudaMemcpy3DParms copy;
            cudaMemsetParams set;
            cudaGraphNodeType type;
            cudaGraphExec_t executable = instantiate(old.graph);
            OK(cuGraphNodeGetType(source, (CUgraphNodeType *)&type));
            if (type == cudaGraphNodeTypeKernel)
                OK(cudaGraphKernelNodeGetParams(source, &kernel)), printf(" %d", cudaGraphExecKernelNodeSetParams(executable, node, &kernel));
            if (type == cudaGraphNodeTypeMemcpy)
                OK(cudaGraphMemcpyNodeGetParams(source, &copy)), printf(" %d", cudaGraphExecMemcpyNodeSetParams(executable, node, &copy));
            if (type == cudaGraphNodeTypeMemset)
                OK(cudaGraphMemsetNodeGetParams(source, &set)), printf(" %d", cudaGraphExecMemsetNodeSetParams(executable, node, &set));
        }
        printf("\n  "), SHOW(cudaGraphNodeSetEnabled(instantiate(old.graph), root_of(old.graph), 0));
    }
}

CASE(setters) {
    cudaStream_t a = stream();
    int *x = zeros(64), *y = zeros(64);
    auto kernels = [&](int count) { return captured(a, [&] { while (count--) fill<<<1, 1, 0, a>>>(x, 0); }); };
    cudaGraph_t graph = kernels(1), parent = empty_graph();
    cudaGraphExec_t executable = instantiate(graph);
    cudaGraphNode_t node = root_of(graph), child, later;
    cudaKernelNodeParams kernel;
    OK(cudaGraphKernelNodeGetParams(node, &kernel));
    SHOW(cudaGraphExecKernelNodeSetParams(executable, root_of(kernels(1)), &kernel));
    OK(cudaGraphAddKernelNode(&later, graph, &node, 1, &kernel));
    SHOW(cudaGraphExecKernelNodeSetParams(executable, later, &kernel));
    kernel.blockDim.x = 2048;
    SHOW(cudaGraphExecKernelNodeSetParams(executable, node, &kernel)), SHOW(cudaGraphKernelNodeSetParams(node, &kernel));
    SHOW(cudaGraphMemcpyNodeSetParams1D(node, x, y, 4, cudaMemcpyDefault));
    SHOW(cudaGraphAddMemcpyNode1D(&later, graph, nullptr, 0, x, y, 0, cudaMemcpyDefault));
    OK(cudaGraphAddMemcpyNode1D(&later, graph, nullptr, 0, x, y, 4, cudaMemcpyDefault));
    SHOW(cudaGraphExecMemcpyNodeSetParams1D(instantiate(graph), later, x, y, 0, cudaMemcpyDefault));
    OK(cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, kernels(1)));
    executable = instantiate(parent);
    SHOW(cudaGraphExecChildGraphNodeSetParams(executable, child, kernels(1)));
    SHOW(cudaGraphExecChildGraphNodeSetParams(executable, child, kernels(2)));
    SHOW(cudaGraphInstantiate(&executable, parent, 16)), SHOW(cudaGraphInstantiate(&executable, parent, 2));
    SHOW(cudaGraphInstantiate(&executable, parent, 5));
}

CASE(memory_nodes) {
    cudaStream_t a = stream();
    int *x, *y;
    auto scratch = [&](int *&it, size_t bytes) {
        return captured(a, [&] { cudaMallocAsync(&it, bytes, a), fill<<<1, 1, 0, a>>>(it, 0), cudaFreeAsync(it, a); });
    };
    cudaGraph_t graph = scratch(x, 4), parent = empty_graph(), kept = captured(a, [&] { cudaMallocAsync(&y, 4, a); });
    cudaGraphNode_t nodes[3], node;
    cudaGraphExec_t first = instantiate(graph), second;
    cudaGraphExecUpdateResultInfo info;
    size_t count = 3;
    OK(cudaGraphGetNodes(graph, nodes, &count));
    SHOW(cudaGraphInstantiate(&second, graph));
    SHOW(cudaGraphDestroyNode(nodes[1])), SHOW(cudaGraphRemoveDependencies(graph, nodes, nodes + 1, nullptr, 1));
    SHOW(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, graph));
    SHOW(cudaGraphAddMemFreeNode(&node, graph, nodes + 2, 1, x)), SHOW(cudaGraphAddMemFreeNode(&node, parent, nullptr, 0, x));
    SHOW(cudaGraphAddMemFreeNode(&node, parent, nullptr, 0, device(1)));
    SHOW(cudaGraphAddMemFreeNode(&node, parent, nullptr, 0, y + 1)), SHOW(cudaGraphAddMemFreeNode(&node, parent, nullptr, 0, y));
    SHOW(cudaGraphAddMemFreeNode(&node, empty_graph(), nullptr, 0, y)), SHOW(cudaGraphAddMemFreeNode(&node, kept, nullptr, 0, y));
    SHOW(cudaGraphExecUpdate(first, graph, &info)), SHOW(info.result);
    cudaGraph_t other = scratch(x, 4);
    SHOW(cudaGraphExecUpdate(first, other, &info)), SHOW(info.result), SHOW(cudaGraphInstantiate(&second, other));
    SHOW(cudaGraphExecUpdate(first, scratch(x, 1 << 22), &info)), SHOW(info.result);
    SHOW(cudaGraphExecDestroy(first)), SHOW(cudaGraphInstantiate(&second, graph));
    OK(cudaGraphInstantiate(&first, kept, cudaGraphInstantiateFlagAutoFreeOnLaunch));
    SHOW(cudaGraphLaunch(first, a)), SHOW(cudaGraphLaunch(first, a)), SHOW(cudaStreamSynchronize(a)), SHOW(cudaFree(y));
}

CASE(conditionals) {
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    cudaGraphNode_t node;
    auto add = [&](cudaGraph_t graph, cudaGraphConditionalNodeType type, unsigned bodies, bool is_fresh = true) {
        if (is_fresh) OK(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 0, cudaGraphCondAssignDefault));
        parameters.conditional.type = type, parameters.conditional.size = bodies, parameters.conditional.phGraph_out = nullptr;
        return cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters);
    };
    SHOW(add(empty_graph(), cudaGraphCondTypeIf, 0)), SHOW(add(empty_graph(), cudaGraphCondTypeIf, 3));
    SHOW(add(empty_graph(), cudaGraphCondTypeWhile, 2)), SHOW(add(empty_graph(), cudaGraphCondTypeSwitch, 5));
    cudaGraph_t graph = empty_graph(), other = empty_graph(), clone;
    cudaGraphExec_t first, second;
    SHOW(add(graph, cudaGraphCondTypeIf, 1)), SHOW(cudaGraphInstantiate(&first, graph)), SHOW(cudaGraphInstantiate(&second, graph));
    SHOW(cudaGraphClone(&clone, graph)), SHOW(cudaGraphAddChildGraphNode(&node, other, nullptr, 0, graph));
    SHOW(add(graph, cudaGraphCondTypeIf, 1, false));
    cudaGraphConditionalHandle unused;
    OK(cudaGraphConditionalHandleCreate(&unused, other)), SHOW(cudaGraphInstantiate(&second, other));
    cudaHostNodeParams host = {nothing};
    for (int kind = 0; kind < 3; kind++) {
        OK(add(graph = empty_graph(), cudaGraphCondTypeIf, 1));
        cudaGraph_t body = parameters.conditional.phGraph_out[0];
        cudaMemAllocNodeParams allocation = {{cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}}};
        allocation.bytesize = 4;
        if (kind == 0) SHOW(cudaGraphAddHostNode(&node, body, nullptr, 0, &host));
        if (kind == 1) SHOW(cudaGraphAddEventRecordNode(&node, body, nullptr, 0, event()));
        if (kind == 2) SHOW(cudaGraphAddMemAllocNode(&node, body, nullptr, 0, &allocation));
        SHOW(cudaGraphInstantiate(&second, graph));
    }
}
