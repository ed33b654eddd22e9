//! An operation as one of the driver's nodes.

use std::ptr;

use twinhal::Result;
use twinhal::backend::library::Status;

use crate::device::{Context, Entered};
use crate::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use crate::driver::sys::{self, CUgraph, CUgraphExec, CUgraphNode};
use crate::stream::{Direction, Operation};

/// What the driver cannot change about a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Kernel { cooperative: bool },
    Copy(Direction),
    Set,
}

impl Operation<'_> {
    pub(super) fn form(&self) -> Form {
        match *self {
            Self::Kernel(ref call) => Form::Kernel { cooperative: call.shape.cooperative },
            Self::Copy { direction, .. } => Form::Copy(direction),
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
            match *self {
                Self::Kernel(ref call) => {
                    let add = |launch: &_| {
                        cuda.cuGraphAddKernelNode_v2(&mut node, graph, after, count, launch)
                    };
                    call.check(cuda, call.as_node(add))?;
                    if call.shape.cooperative {
                        let which = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
                        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
                        value.cooperative = 1;
                        cuda.check(cuda.cuGraphKernelNodeSetAttribute(node, which, &value))?;
                    }
                }
                Self::Copy { direction, from, to, bytes } => {
                    let copy = copy(direction, from, to, bytes);
                    cuda.check(cuda.cuGraphAddMemcpyNode(
                        &mut node,
                        graph,
                        after,
                        count,
                        &copy,
                        context.raw(),
                    ))?;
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
                    let copy = copy(direction, from, to, bytes);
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

/// A copy of one row. Of each end's two addresses, the driver reads the one that its type names.
fn copy(direction: Direction, from: u64, to: u64, bytes: usize) -> sys::CUDA_MEMCPY3D {
    let memory = |on_host| if on_host { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_DEVICE };
    sys::CUDA_MEMCPY3D {
        srcMemoryType: memory(direction == Direction::ToDevice),
        srcHost: from as _,
        srcDevice: from,
        dstMemoryType: memory(direction == Direction::ToHost),
        dstHost: to as _,
        dstDevice: to,
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcArray: ptr::null_mut(),
        reserved0: ptr::null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstArray: ptr::null_mut(),
        reserved1: ptr::null_mut(),
        dstPitch: 0,
        dstHeight: 0,
    }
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
