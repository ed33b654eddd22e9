//! Adding nodes, and changing what they do. The driver's calls for copies and fills end with
//! a context, which the addresses also tell.

use super::inspection::kernel_attributes;
use super::parameters::{
    AllocationNode, AnyNode, EventNode, FreeNode, KernelNode, LibraryKernelNode, Parameters,
    ValuesNode, not_empty,
};
use super::{EdgeData, check_edges};
use crate::api::entry::{EntryPoint, functions};
use crate::api::launch::AttributeValue;
use crate::api::memory::{
    DriverCopy3d, RuntimeCopy3d, copy_from_symbol, copy_linear, copy_to_symbol,
};
use crate::driver::graph::{Graph, NodeId};
use crate::driver::memory::{Condition, Fill};
use crate::driver::{Context, HostCall, Work};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuGraphAddKernelNode" | "cudaGraphAddKernelNode" => add::<In<KernelNode>>,
    "cuGraphAddKernelNode_v2" => add::<In<LibraryKernelNode>>,
    "cuGraphAddMemcpyNode" => add::<In<DriverCopy3d>>,
    "cudaGraphAddMemcpyNode" => add::<In<RuntimeCopy3d>>,
    "cudaGraphAddMemcpyNode1D" => add_linear_copy,
    "cudaGraphAddMemcpyNodeToSymbol" => add_copy_to_symbol,
    "cudaGraphAddMemcpyNodeFromSymbol" => add_copy_from_symbol,
    "cuGraphAddMemsetNode" | "cudaGraphAddMemsetNode" => add::<In<Fill>>,
    "cuGraphAddHostNode" | "cudaGraphAddHostNode" => add::<In<HostCall>>,
    "cuGraphAddChildGraphNode" | "cudaGraphAddChildGraphNode" => add::<Handle<Graph>>,
    "cuGraphAddEmptyNode" | "cudaGraphAddEmptyNode" => add_empty,
    "cuGraphAddEventRecordNode" | "cudaGraphAddEventRecordNode" => add::<EventNode<true>>,
    "cuGraphAddEventWaitNode" | "cudaGraphAddEventWaitNode" => add::<EventNode<false>>,
    "cuGraphAddMemAllocNode" | "cudaGraphAddMemAllocNode" => add::<Out<AllocationNode>>,
    "cuGraphAddMemFreeNode" | "cudaGraphAddMemFreeNode" => add::<FreeNode>,
    "cuGraphAddBatchMemOpNode" => add::<In<ValuesNode>>,
    "cuGraphAddNode" | "cudaGraphAddNode@12" => add::<AnyNode>,
    "cuGraphAddNode_v2" | "cudaGraphAddNode_v2" | "cudaGraphAddNode" => add_with_edges,
    "cuGraphKernelNodeSetParams" | "cudaGraphKernelNodeSetParams" => set::<In<KernelNode>>,
    "cuGraphKernelNodeSetParams_v2" => set::<In<LibraryKernelNode>>,
    "cuGraphMemcpyNodeSetParams" => set::<In<DriverCopy3d>>,
    "cudaGraphMemcpyNodeSetParams" => set::<In<RuntimeCopy3d>>,
    "cudaGraphMemcpyNodeSetParams1D" => set_linear_copy,
    "cuGraphMemsetNodeSetParams" | "cudaGraphMemsetNodeSetParams" => set::<In<Fill>>,
    "cuGraphHostNodeSetParams" | "cudaGraphHostNodeSetParams" => set::<In<HostCall>>,
    "cuGraphEventRecordNodeSetEvent" | "cudaGraphEventRecordNodeSetEvent" => set::<EventNode<true>>,
    "cuGraphEventWaitNodeSetEvent" | "cudaGraphEventWaitNodeSetEvent" => set::<EventNode<false>>,
    "cuGraphNodeSetParams" | "cudaGraphNodeSetParams" => set::<AnyNode>,
    "cuGraphBatchMemOpNodeSetParams" => set::<In<ValuesNode>>,
    "cudaGraphMemcpyNodeSetParamsToSymbol" => set_copy_to_symbol,
    "cudaGraphMemcpyNodeSetParamsFromSymbol" => set_copy_from_symbol,
    "cuGraphKernelNodeCopyAttributes" | "cudaGraphKernelNodeCopyAttributes" => copy_kernel_attributes,
    "cuGraphKernelNodeSetAttribute" | "cudaGraphKernelNodeSetAttribute" => set_kernel_attribute,
    "cuGraphConditionalHandleCreate" => create_condition_in,
    "cudaGraphConditionalHandleCreate" => create_condition,
};

impl Parameters for &Result<Work> {
    fn work(self, _: &Call) -> Result<Work> {
        not_empty(self.clone())
    }
}

fn add<P: Parameters>(
    call: &Call,
    node: Out<NodeId>,
    graph: Handle<Graph>,
    after: In<NodeId>,
    count: usize,
    parameters: P,
) -> Result<()> {
    let work = parameters.work(call)?;
    node.set_with(|| graph.get()?.add(after.slice(count)?, work))
}

fn add_empty(
    _: &Call,
    node: Out<NodeId>,
    graph: Handle<Graph>,
    after: In<NodeId>,
    count: usize,
) -> Result<()> {
    node.set_with(|| graph.get()?.add(after.slice(count)?, Work::Empty))
}

fn add_with_edges(
    call: &Call,
    node: Out<NodeId>,
    graph: Handle<Graph>,
    after: In<NodeId>,
    edges: In<EdgeData>,
    count: usize,
    parameters: AnyNode,
) -> Result<()> {
    check_edges(edges, count)?;
    add(call, node, graph, after, count, parameters)
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn add_linear_copy(
    call: &Call,
    node: Out<NodeId>,
    graph: Handle<Graph>,
    after: In<NodeId>,
    count: usize,
    to: u64,
    from: u64,
    bytes: usize,
    kind: u32,
) -> Result<()> {
    add(call, node, graph, after, count, &copy_linear(call, to, from, bytes, kind))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn add_copy_to_symbol(
    call: &Call,
    node: Out<NodeId>,
    graph: Handle<Graph>,
    after: In<NodeId>,
    count: usize,
    symbol: usize,
    from: u64,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    add(call, node, graph, after, count, &copy_to_symbol(call, symbol, from, bytes, offset, kind))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn add_copy_from_symbol(
    call: &Call,
    node: Out<NodeId>,
    graph: Handle<Graph>,
    after: In<NodeId>,
    count: usize,
    to: u64,
    symbol: usize,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    add(call, node, graph, after, count, &copy_from_symbol(call, to, symbol, bytes, offset, kind))
}

fn set<P: Parameters>(call: &Call, node: NodeId, parameters: P) -> Result<()> {
    call.if_driver(Graph::of(node))?;
    let work = parameters.work(call)?;
    Graph::of(node)?.with_node(node, |node| {
        ensure(node.work.node_type() == work.node_type(), Status::INVALID_VALUE)?;
        node.set_work(work);
        Ok(())
    })
}

fn set_linear_copy(
    call: &Call,
    node: NodeId,
    to: u64,
    from: u64,
    bytes: usize,
    kind: u32,
) -> Result<()> {
    set(call, node, &copy_linear(call, to, from, bytes, kind))
}

fn set_copy_to_symbol(
    call: &Call,
    node: NodeId,
    symbol: usize,
    from: u64,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    set(call, node, &copy_to_symbol(call, symbol, from, bytes, offset, kind))
}

fn set_copy_from_symbol(
    call: &Call,
    node: NodeId,
    to: u64,
    symbol: usize,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    set(call, node, &copy_from_symbol(call, to, symbol, bytes, offset, kind))
}

fn set_kernel_attribute(
    call: &Call,
    node: NodeId,
    number: u32,
    value: In<AttributeValue>,
) -> Result<()> {
    change_kernel_attributes(call, node, [(number, value.get()?.0)])
}

fn copy_kernel_attributes(call: &Call, to: NodeId, from: NodeId) -> Result<()> {
    change_kernel_attributes(call, to, kernel_attributes(from)?)
}

fn change_kernel_attributes(
    call: &Call,
    node: NodeId,
    values: impl IntoIterator<Item = (u32, [u32; 16])>,
) -> Result<()> {
    Graph::of(node)?.with_node(node, |node| {
        let Work::Kernel(launch) = &mut node.work else { return Err(Status::INVALID_VALUE) };
        for (number, value) in values {
            let mut shape = launch.shape;
            AttributeValue(value).apply(number, &mut shape)?;
            launch.function.check(call, shape)?;
            launch.shape = shape;
            node.attributes.insert(number, value);
        }
        Ok(())
    })
}

fn create_condition_in(
    call: &Call,
    handle: Out<u64>,
    graph: Handle<Graph>,
    context: Handle<Context>,
    default: u32,
    flags: u32,
) -> Result<()> {
    let (graph, device) = (graph.get()?, call.context_or_current(context)?.device);
    ensure(flags <= 1, Status::INVALID_VALUE)?;
    let condition = Condition::new(device, (flags == 1).then_some(default))?;
    handle.set(condition.address).map(|()| graph.conditions.lock().push(condition))
}

fn create_condition(
    call: &Call,
    handle: Out<u64>,
    graph: Handle<Graph>,
    default: u32,
    flags: u32,
) -> Result<()> {
    create_condition_in(call, handle, graph, Handle::NULL, default, flags)
}
