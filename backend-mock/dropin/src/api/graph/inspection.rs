//! Reading back what nodes do.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::parameters::{AllocationNode, KernelNode, LibraryKernelNode, ValuesNode};
use crate::api::entry::{EntryPoint, functions};
use crate::api::launch::AttributeValue;
use crate::api::memory::{DriverCopy3d, RuntimeCopy3d};
use crate::api::registration::host_symbol;
use crate::driver::graph::{Graph, NodeId};
use crate::driver::memory::{Copy, Fill};
use crate::driver::{Event, HostCall, KernelLaunch, Work};
use crate::ffi::{Api, Call, Handle, Out, Result, Status, Text};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuGraphNodeGetType" | "cudaGraphNodeGetType" => node_type,
    "cuGraphKernelNodeGetParams" | "cudaGraphKernelNodeGetParams" => kernel,
    "cuGraphKernelNodeGetParams_v2" => library_kernel,
    "cuGraphKernelNodeGetAttribute" | "cudaGraphKernelNodeGetAttribute" => kernel_attribute,
    "cuGraphMemcpyNodeGetParams" => copy::<DriverCopy3d>,
    "cudaGraphMemcpyNodeGetParams" => copy::<RuntimeCopy3d>,
    "cuGraphMemsetNodeGetParams" | "cudaGraphMemsetNodeGetParams" => getter!(Fill(it) => it, Fill),
    "cuGraphHostNodeGetParams" | "cudaGraphHostNodeGetParams" => getter!(Host(it) => it, HostCall),
    "cuGraphChildGraphNodeGetGraph" | "cudaGraphChildGraphNodeGetGraph" => getter!(Child(it) => it.handle, Handle<Graph>),
    "cuGraphEventRecordNodeGetEvent" | "cudaGraphEventRecordNodeGetEvent" => getter!(Record(it) => it.handle, Handle<Event>),
    "cuGraphEventWaitNodeGetEvent" | "cudaGraphEventWaitNodeGetEvent" => getter!(Wait(it) => it.handle, Handle<Event>),
    "cuGraphMemAllocNodeGetParams" | "cudaGraphMemAllocNodeGetParams" => getter!(Allocate(it) => (&*it).into(), AllocationNode),
    "cuGraphMemFreeNodeGetParams" | "cudaGraphMemFreeNodeGetParams" => getter!(Free(it) => it.range().start, u64),
    "cuGraphBatchMemOpNodeGetParams" => getter!(Values(it) => (&it).into(), ValuesNode<usize>),
    "cuGraphDebugDotPrint" | "cudaGraphDebugDotPrint" => print,
};

/// The handler that gives a `$value` of this type for one variant of a node's work.
macro_rules! getter {
    ($variant:ident($work:ident) => $value:expr, $type:ty) => {
        |_: &Call, node: NodeId, out: Out<$type>| match work_of(node)? {
            Work::$variant($work) => out.set($value),
            _ => Err(Status::INVALID_VALUE),
        }
    };
}
use getter;

/// `CU_LAUNCH_ATTRIBUTE_COOPERATIVE`.
const COOPERATIVE: u32 = 2;
const CLUSTER: u32 = 4;

fn work_of(node: NodeId) -> Result<Work> {
    Graph::of(node)?.with_node(node, |node| Ok(node.work.clone()))
}

fn launch_of(node: NodeId) -> Result<KernelLaunch> {
    if let Work::Kernel(launch) = work_of(node)? { Ok(launch) } else { Err(Status::INVALID_VALUE) }
}

fn node_type(_: &Call, node: NodeId, number: Out<u32>) -> Result<()> {
    number.set(work_of(node)?.node_type())
}

fn kernel(call: &Call, node: NodeId, out: Out<KernelNode<[usize; 2]>>) -> Result<()> {
    let launch = launch_of(node)?;
    let KernelLaunch { function, shape, .. } = &launch;
    let symbol = host_symbol(function).filter(|_| call.api == Api::Runtime);
    out.set(KernelNode {
        function: symbol.unwrap_or(function.handle.number()),
        grid: shape.grid,
        block: shape.block,
        shared_bytes: shape.shared_bytes as u32,
        arguments: [launch.argument_pointers(), 0],
    })
}

fn library_kernel(call: &Call, node: NodeId, out: Out<LibraryKernelNode>) -> Result<()> {
    kernel(call, node, out.cast())?;
    out.set(LibraryKernelNode { node: out.input().cast().get()?, kernel: 0, context: Handle::NULL })
}

/// By their numbers. The others are zeros.
pub(super) fn kernel_attributes(node: NodeId) -> Result<BTreeMap<u32, [u32; 16]>> {
    let mut attributes = Graph::of(node)?.with_node(node, |node| Ok(node.attributes.clone()))?;
    let shape = launch_of(node)?.shape;
    attributes.entry(COOPERATIVE).or_default()[0] = shape.is_cooperative.into();
    if let Some(cluster) = shape.cluster {
        attributes.entry(CLUSTER).or_default()[..3].copy_from_slice(&cluster.0);
    }
    Ok(attributes)
}

fn kernel_attribute(_: &Call, node: NodeId, number: u32, out: Out<AttributeValue>) -> Result<()> {
    let value = AttributeValue(kernel_attributes(node)?.remove(&number).unwrap_or_default());
    value.apply(number, &mut launch_of(node)?.shape).and_then(|()| out.set(value))
}

fn copy<C: for<'a> From<&'a Copy>>(_: &Call, node: NodeId, out: Out<C>) -> Result<()> {
    if let Work::Copy(it) = work_of(node)? {
        out.set((&it).into())
    } else {
        Err(Status::INVALID_VALUE)
    }
}

/// Its flags ask for details that the picture does not have.
fn print(_: &Call, graph: Handle<Graph>, path: Text, _flags: u32) -> Result<()> {
    let (mut text, mut pending) = (String::from("digraph {\n"), vec![graph.get()?]);
    while let Some(graph) = pending.pop() {
        _ = writeln!(text, "subgraph cluster_{} {{", graph.handle.number());
        for (id, node) in graph.nodes().iter() {
            // A symbol of PTX has no character that DOT gives a meaning.
            _ = writeln!(text, "{} [label=\"{}\"];", id.number(), label(&node.work));
            for earlier in &node.dependencies {
                _ = writeln!(text, "{} -> {};", earlier.number(), id.number());
            }
            pending.extend(node.work.graphs().iter().cloned());
        }
        text += "}\n";
    }
    fs::write(OsStr::from_bytes(path.text()?.to_bytes()), text + "}\n")
        .or(Err(Status::OPERATING_SYSTEM))
}

fn label(work: &Work) -> &str {
    match work {
        Work::Kernel(launch) => &launch.function.signature.name,
        Work::Library(..) | Work::Collective(_) => "library call",
        Work::Empty => "empty",
        Work::Copy(_) => "MEMCPY",
        Work::Fill(_) => "MEMSET",
        Work::Host(_) => "host",
        Work::Values(_) => "batch of memory operations",
        Work::Allocate(_) => "allocation",
        Work::Free(_) => "free",
        Work::Record(_) => "event record",
        Work::Wait(_) => "event wait",
        Work::Child(_) => "child graph",
        Work::Conditional(_) => "conditional",
    }
}
