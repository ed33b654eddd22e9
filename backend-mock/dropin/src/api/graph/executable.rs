//! Executable graphs.

use super::parameters::{
    AnyNode, EventNode, KernelNode, LibraryKernelNode, Parameters, ValuesNode,
};
use crate::api::entry::{EntryPoint, functions};
use crate::api::memory::{
    DriverCopy3d, RuntimeCopy3d, copy_from_symbol, copy_linear, copy_to_symbol,
};
use crate::driver::graph::{Executable, Graph, NodeId, UpdateFailure};
use crate::driver::memory::Fill;
use crate::driver::{HostCall, Stream, Work};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure, unsupported};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuGraphInstantiateWithFlags" | "cudaGraphInstantiate" | "cudaGraphInstantiateWithFlags" => instantiate,
    "cuGraphInstantiate" | "cuGraphInstantiate_v2" => instantiate_with_log,
    "cuGraphInstantiateWithParams" | "cudaGraphInstantiateWithParams" => instantiate_with_parameters,
    "cuGraphExecDestroy" | "cudaGraphExecDestroy" => destroy,
    "cuGraphExecGetFlags" | "cudaGraphExecGetFlags" => flags,
    "cuGraphUpload" | "cudaGraphUpload" => upload,
    "cuGraphLaunch" | "cudaGraphLaunch" => launch,
    "cuGraphExecUpdate_v2" | "cudaGraphExecUpdate" => update,
    "cuGraphExecKernelNodeSetParams" | "cudaGraphExecKernelNodeSetParams" => set::<In<KernelNode>>,
    "cuGraphExecKernelNodeSetParams_v2" => set::<In<LibraryKernelNode>>,
    "cuGraphExecMemcpyNodeSetParams" => set::<In<DriverCopy3d>>,
    "cudaGraphExecMemcpyNodeSetParams" => set::<In<RuntimeCopy3d>>,
    "cudaGraphExecMemcpyNodeSetParams1D" => set_linear_copy,
    "cudaGraphExecMemcpyNodeSetParamsToSymbol" => set_copy_to_symbol,
    "cudaGraphExecMemcpyNodeSetParamsFromSymbol" => set_copy_from_symbol,
    "cuGraphExecBatchMemOpNodeSetParams" => set::<In<ValuesNode>>,
    "cuGraphExecMemsetNodeSetParams" | "cudaGraphExecMemsetNodeSetParams" => set::<In<Fill>>,
    "cuGraphExecHostNodeSetParams" | "cudaGraphExecHostNodeSetParams" => set::<In<HostCall>>,
    "cuGraphExecChildGraphNodeSetParams" | "cudaGraphExecChildGraphNodeSetParams" => set_child,
    "cuGraphExecEventRecordNodeSetEvent" | "cudaGraphExecEventRecordNodeSetEvent" => set::<EventNode<true>>,
    "cuGraphExecEventWaitNodeSetEvent" | "cudaGraphExecEventWaitNodeSetEvent" => set::<EventNode<false>>,
    "cuGraphExecNodeSetParams" | "cudaGraphExecNodeSetParams" => set::<AnyNode>,
    "cuGraphNodeSetEnabled" | "cudaGraphNodeSetEnabled" => set_enabled,
    "cuGraphNodeGetEnabled" | "cudaGraphNodeGetEnabled" => is_enabled,
};

/// The flag that only [`instantiate_with_parameters`] takes. There is nowhere to upload a graph to.
const UPLOAD: u64 = 2;

fn instantiate(
    call: &Call,
    executable: Out<Handle<Executable>>,
    graph: Handle<Graph>,
    flags: u64,
) -> Result<()> {
    const AUTO_FREE: u64 = 1;
    const DEVICE_LAUNCH: u64 = 4;
    ensure(flags & AUTO_FREE == 0 || flags & DEVICE_LAUNCH == 0, Status::INVALID_VALUE)?;
    call.system()?
        .check_usable()
        .and(ensure(flags < 16 && flags & UPLOAD == 0, Status::INVALID_VALUE))?;
    if flags & DEVICE_LAUNCH != 0 {
        return Err(unsupported("a graph that a kernel launches"));
    }
    executable.set_with(|| Executable::instantiate(&*graph.get()?, flags))
}

/// The parameters after these are for a node that has failed, and for a log.
fn instantiate_with_log(
    call: &Call,
    executable: Out<Handle<Executable>>,
    graph: Handle<Graph>,
) -> Result<()> {
    instantiate(call, executable, graph, 0)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Instantiation {
    flags: u64,
    upload_stream: Handle<Stream>,
    failed_node: NodeId,
    result: u32,
}

fn instantiate_with_parameters(
    call: &Call,
    executable: Out<Handle<Executable>>,
    graph: Handle<Graph>,
    parameters: Out<Instantiation>,
) -> Result<()> {
    let given = parameters.input().get()?;
    let outcome = instantiate(call, executable, graph, given.flags & !UPLOAD);
    let result = outcome.is_err().into();
    parameters.set(Instantiation { failed_node: NodeId::NULL, result, ..given }).and(outcome)
}

fn destroy(_: &Call, executable: Handle<Executable>) -> Result<()> {
    executable.remove().map(drop)
}

fn flags(_: &Call, executable: Handle<Executable>, flags: Out<u64>) -> Result<()> {
    flags.set(executable.get()?.flags)
}

fn upload(call: &Call, executable: Handle<Executable>, stream: Handle<Stream>) -> Result<()> {
    call.stream(stream).and(executable.get()).map(drop)
}

fn launch(call: &Call, executable: Handle<Executable>, stream: Handle<Stream>) -> Result<()> {
    let stream = call.stream(stream)?;
    executable.get()?.launch(call, &stream)
}

/// A `CUgraphExecUpdateResultInfo`, which is also the runtime's.
#[repr(C)]
struct UpdateResult {
    result: u32,
    nodes: [NodeId; 2],
}

fn update(
    _: &Call,
    executable: Handle<Executable>,
    graph: Handle<Graph>,
    out: Out<UpdateResult>,
) -> Result<()> {
    let failure = executable.get()?.update(&*graph.get()?).err();
    let UpdateFailure(result, node) = failure.unwrap_or(UpdateFailure(0, NodeId::NULL));
    out.offer(UpdateResult { result, nodes: [node, NodeId::NULL] });
    ensure(failure.is_none(), Status::GRAPH_EXEC_UPDATE_FAILURE)
}

fn set<P: Parameters>(
    call: &Call,
    executable: Handle<Executable>,
    node: NodeId,
    parameters: P,
) -> Result<()> {
    call.if_driver(executable.get())?;
    let work = parameters.work(call)?;
    executable.get()?.set_work(node, work)
}

fn set_child(
    _: &Call,
    executable: Handle<Executable>,
    node: NodeId,
    child: Handle<Graph>,
) -> Result<()> {
    executable.get()?.set_work(node, Work::Child(child.get()?))
}

fn set_linear_copy(
    call: &Call,
    executable: Handle<Executable>,
    node: NodeId,
    to: u64,
    from: u64,
    bytes: usize,
    kind: u32,
) -> Result<()> {
    set(call, executable, node, &copy_linear(call, to, from, bytes, kind))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn set_copy_to_symbol(
    call: &Call,
    executable: Handle<Executable>,
    node: NodeId,
    symbol: usize,
    from: u64,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    set(call, executable, node, &copy_to_symbol(call, symbol, from, bytes, offset, kind))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn set_copy_from_symbol(
    call: &Call,
    executable: Handle<Executable>,
    node: NodeId,
    to: u64,
    symbol: usize,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    set(call, executable, node, &copy_from_symbol(call, to, symbol, bytes, offset, kind))
}

fn set_enabled(
    _: &Call,
    executable: Handle<Executable>,
    node: NodeId,
    is_enabled: u32,
) -> Result<()> {
    executable.get()?.with_node(node, |node| {
        let can_change = matches!(node.work, Work::Kernel(_) | Work::Copy(_) | Work::Fill(_));
        ensure(can_change, Status::INVALID_VALUE).map(|()| node.is_enabled = is_enabled != 0)
    })
}

fn is_enabled(_: &Call, executable: Handle<Executable>, node: NodeId, out: Out<u32>) -> Result<()> {
    out.set(executable.get()?.with_node(node, |node| Ok(node.is_enabled.into()))?)
}
