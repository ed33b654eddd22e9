//! The driver's entry points, under the symbols whose signatures every supported version keeps.

use std::ffi::{c_char, c_int, c_uint, c_void};

use twinhal::backend::library::entry_points;

use super::sys::*;

entry_points! {
    /// A driver may lack the optional ones, which only the feature that needs them minds.
    pub(crate) struct Table {
        required {
            fn cuInit(flags: c_uint);
            fn cuGetErrorName(code: c_int, name: *mut *const c_char);
            fn cuGetErrorString(code: c_int, text: *mut *const c_char);

            fn cuDeviceGetCount(count: *mut c_int);
            fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
            fn cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
            fn cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, device: CUdevice);
            fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
            fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
            fn cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, exists: *mut c_int);
            fn cuDevicePrimaryCtxSetFlags_v2(device: CUdevice, flags: c_uint);
            fn cuCtxGetCurrent(context: *mut CUcontext);
            fn cuCtxGetDevice(device: *mut CUdevice);
            fn cuCtxSetCurrent(context: CUcontext);

            fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
            fn cuPointerGetAttributes(count: c_uint, which: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr);
            fn cuMemAlloc_v2(start: *mut CUdeviceptr, bytes: usize);
            fn cuMemFree_v2(start: CUdeviceptr);
            fn cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: c_uint);
            fn cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
            fn cuMemFreeHost(start: *mut c_void);
            fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
            fn cuMemHostUnregister(start: *mut c_void);
            fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
            fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
            fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
            fn cuMemcpy3DAsync_v2(copy: *const CUDA_MEMCPY3D, stream: CUstream);
            fn cuMemcpyPeerAsync(to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext, bytes: usize, stream: CUstream);
            fn cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
            fn cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream);
            fn cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream);

            fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
            fn cuStreamDestroy_v2(stream: CUstream);
            fn cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
            fn cuStreamGetPriority(stream: CUstream, priority: *mut c_int);
            fn cuStreamIsCapturing(stream: CUstream, state: *mut c_int);
            fn cuStreamQuery(stream: CUstream);
            fn cuStreamSynchronize(stream: CUstream);
            fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
            fn cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
            fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
            fn cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void);
            fn cuEventCreate(event: *mut CUevent, flags: c_uint);
            fn cuEventDestroy_v2(event: CUevent);
            fn cuEventRecord(event: CUevent, stream: CUstream);
            fn cuEventQuery(event: CUevent);
            fn cuEventSynchronize(event: CUevent);
            fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

            fn cuModuleLoadDataEx(module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void);
            fn cuModuleUnload(module: CUmodule);
            fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
            fn cuModuleGetGlobal_v2(start: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
            fn cuFuncGetAttribute(value: *mut c_int, which: CUfunction_attribute, function: CUfunction);
            fn cuFuncSetAttribute(function: CUfunction, which: CUfunction_attribute, value: c_int);
            fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut c_int, function: CUfunction, threads: c_int, shared: usize);
            fn cuLaunchKernelEx(shape: *const CUlaunchConfig, function: CUfunction, arguments: *mut *mut c_void, extra: *mut *mut c_void);

            fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
            fn cuGraphDestroy(graph: CUgraph);
            fn cuGraphAddEmptyNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize);
            fn cuGraphAddKernelNode_v2(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, launch: *const CUDA_KERNEL_NODE_PARAMS);
            fn cuGraphAddMemcpyNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, copy: *const CUDA_MEMCPY3D, context: CUcontext);
            fn cuGraphAddMemsetNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, set: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext);
            fn cuGraphAddHostNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, call: *const CUDA_HOST_NODE_PARAMS);
            fn cuGraphAddChildGraphNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, child: CUgraph);
            fn cuGraphKernelNodeSetAttribute(node: CUgraphNode, which: CUlaunchAttributeID, value: *const CUlaunchAttributeValue);
            fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
            fn cuGraphExecDestroy(executable: CUgraphExec);
            fn cuGraphExecKernelNodeSetParams_v2(executable: CUgraphExec, node: CUgraphNode, launch: *const CUDA_KERNEL_NODE_PARAMS);
            fn cuGraphExecMemcpyNodeSetParams(executable: CUgraphExec, node: CUgraphNode, copy: *const CUDA_MEMCPY3D, context: CUcontext);
            fn cuGraphExecMemsetNodeSetParams(executable: CUgraphExec, node: CUgraphNode, set: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext);
            fn cuGraphExecChildGraphNodeSetParams(executable: CUgraphExec, node: CUgraphNode, child: CUgraph);
            fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
        }
        optional {
            fn cuCtxGetLimit(bytes: *mut usize, which: CUlimit);
            fn cuCtxSetLimit(which: CUlimit, bytes: usize);
            fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
            fn cuCoredumpGetAttribute(which: c_uint, value: *mut c_void, size: *mut usize);
            fn cuCoredumpGetAttributeGlobal(which: c_uint, value: *mut c_void, size: *mut usize);
            fn cuCoredumpSetAttribute(which: c_uint, value: *mut c_void, size: *mut usize);
            fn cuCoredumpSetAttributeGlobal(which: c_uint, value: *mut c_void, size: *mut usize);
            fn cuFlushGPUDirectRDMAWrites(target: CUflushGPUDirectRDMAWritesTarget, scope: CUflushGPUDirectRDMAWritesScope);
            fn cuModuleGetFunctionCount(count: *mut c_uint, module: CUmodule);
            fn cuModuleEnumerateFunctions(functions: *mut CUfunction, room: c_uint, module: CUmodule);
            fn cuFuncLoad(function: CUfunction);
            fn cuFuncGetName(name: *mut *const c_char, function: CUfunction);
            fn cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
            fn cuOccupancyMaxActiveClusters(clusters: *mut c_int, function: CUfunction, shape: *const CUlaunchConfig);
            fn cuTensorMapEncodeTiled(map: *mut c_void, element: c_uint, rank: c_uint, start: CUdeviceptr, sizes: *const u64, strides: *const u64, tile: *const u32, steps: *const u32, interleave: c_uint, swizzle: c_uint, promotion: c_uint, fill: c_uint);
            fn cuTensorMapEncodeIm2col(map: *mut c_void, element: c_uint, rank: c_uint, start: CUdeviceptr, sizes: *const u64, strides: *const u64, lower: *const c_int, upper: *const c_int, channels: u32, pixels: u32, steps: *const u32, interleave: c_uint, swizzle: c_uint, promotion: c_uint, fill: c_uint);
            fn cuGraphConditionalHandleCreate(handle: *mut CUgraphConditionalHandle, graph: CUgraph, context: CUcontext, initial: c_uint, flags: c_uint);
            fn cuGraphAddNode_v2(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize, parameters: *mut CUgraphNodeParams);
        }
    }
}
