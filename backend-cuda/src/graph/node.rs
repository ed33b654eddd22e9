//! An operation as one of the driver's nodes.

use std::ptr;

use twinhal::backend::library::Status;
use twinhal::{Dim3, Rectangle, Result};

use crate::context::Context;
use crate::driver::Entered;
use crate::driver::sys::{self, CUgraph, CUgraphExec, CUgraphNode};
use crate::kernel::{KernelCall, cluster_attribute, cooperative_attribute};
use crate::stream::{Direction, Operation};

/// What the driver cannot change about a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Kernel { cooperative: bool, cluster: Option<Dim3> },
    Copy(Direction),
    Copy2d(Direction),
    Set,
}

impl Form {
    /// Harmless work for a node that is switched off, if there is any of this form.
    ///
    /// The driver's own switch is not safe: a graph that starts with a node that is off does not wait
    /// for a host function before it, and neither does anything after that graph.
    #[cold]
    pub(super) fn placeholder(self, context: &Context) -> Option<Operation<'_>> {
        let dummy = context.builtins.dummy;
        match self {
            Self::Kernel { cooperative: false, cluster: None } => {
                Some(Operation::Kernel(KernelCall::copy(&context.builtins, 0, 0, 0)))
            }
            Self::Copy(direction @ Direction::OnDevice) => {
                Some(Operation::Copy { direction, from: dummy, to: dummy + 1, bytes: 1 })
            }
            Self::Set => {
                Some(Operation::Set { start: dummy, value: 0, element_bytes: 1, count: 1 })
            }
            _ => None,
        }
    }
}

impl Operation<'_> {
    pub(super) fn form(&self) -> Form {
        match *self {
            Self::Kernel(ref call) => {
                // A node keeps the cluster of a kernel that it has had, even if it is given another.
                let cluster = call.shape.cluster.or(call.required_cluster);
                Form::Kernel { cooperative: call.shape.cooperative, cluster }
            }
            Self::Copy { direction, .. } => Form::Copy(direction),
            Self::Copy2d { direction, .. } => Form::Copy2d(direction),
            Self::Set { .. } => Form::Set,
        }
    }

    /// # Safety
    /// `after` are distinct nodes of `graph`, and the operation is valid whenever that runs.
    pub(super) unsafe fn add_node(
        &self,
        cuda: &Entered,
        context: &Context,
        graph: CUgraph,
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode> {
        let (mut node, count, after) = (ptr::null_mut(), after.len(), after.as_ptr());
        // SAFETY: the driver copies each description, and the caller vouches for the rest.
        unsafe {
            let add_copy = |copy| {
                cuda.fetch(|node| {
                    cuda.cuGraphAddMemcpyNode(node, graph, after, count, &copy, context.raw())
                })
            };
            match *self {
                Self::Kernel(ref call) => {
                    let add = |launch: &_| {
                        cuda.cuGraphAddKernelNode_v2(&mut node, graph, after, count, launch)
                    };
                    call.check(cuda, call.as_node(add))?;
                    let cooperative = call.shape.cooperative.then(cooperative_attribute);
                    let attributes =
                        call.shape.cluster.map(cluster_attribute).into_iter().chain(cooperative);
                    for sys::CUlaunchAttribute { id, value, .. } in attributes {
                        cuda.check(cuda.cuGraphKernelNodeSetAttribute(node, id, &value))?;
                    }
                }
                Self::Copy { direction, from, to, bytes } => {
                    node = add_copy(direction.describe(from, to, one_row(bytes)))?;
                }
                Self::Copy2d { direction, from, to, bytes } => {
                    node = add_copy(direction.describe(from, to, bytes))?;
                }
                Self::Set { start, value, element_bytes, count: elements } => {
                    let set = set(start, value, element_bytes, elements);
                    cuda.check(cuda.cuGraphAddMemsetNode(
                        &mut node,
                        graph,
                        after,
                        count,
                        &set,
                        context.raw(),
                    ))?;
                }
            }
        }
        Ok(node)
    }

    /// # Safety
    /// `node` has this operation's form and is in the template of `executable`, and the operation
    /// is valid whenever that runs.
    #[inline]
    pub(super) unsafe fn replace_node(
        &self,
        cuda: &Entered,
        context: &Context,
        executable: CUgraphExec,
        node: CUgraphNode,
    ) -> Status {
        // SAFETY: the driver copies each description, and the caller vouches for the rest.
        unsafe {
            match *self {
                Self::Kernel(ref call) => call.as_node(|launch| {
                    cuda.cuGraphExecKernelNodeSetParams_v2(executable, node, launch)
                }),
                Self::Copy { direction, from, to, bytes } => {
                    let copy = direction.describe(from, to, one_row(bytes));
                    cuda.cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context.raw())
                }
                Self::Copy2d { direction, from, to, bytes } => {
                    let copy = direction.describe(from, to, bytes);
                    cuda.cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context.raw())
                }
                Self::Set { start, value, element_bytes, count } => {
                    let set = set(start, value, element_bytes, count);
                    cuda.cuGraphExecMemsetNodeSetParams(executable, node, &set, context.raw())
                }
            }
        }
    }
}

fn one_row(bytes: usize) -> Rectangle {
    Rectangle { width: bytes, height: 1, from_pitch: 0, to_pitch: 0 }
}

fn set(start: u64, value: u32, element_bytes: usize, count: usize) -> sys::CUDA_MEMSET_NODE_PARAMS {
    let element_bytes = element_bytes as u32;
    sys::CUDA_MEMSET_NODE_PARAMS {
        dst: start,
        pitch: 0,
        value,
        elementSize: element_bytes,
        width: count,
        height: 1,
    }
}
