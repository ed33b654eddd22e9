//! Graphs, built node by node and changed in place where the driver allows.

mod build;
mod library;
mod node;
mod update;

use std::cell::UnsafeCell;
use std::sync::Arc;

use twinhal::Result;
use twinhal::backend::collective::{Member, members};
use twinhal::backend::{Command, GraphBackend, GraphNode, Update};

use crate::collective;
use crate::driver::sys::CUgraphExec;
use crate::driver::{Object, callbacks};
use crate::memory::Pool;
use crate::stream::{CudaStream, Template};
use update::Slot;

#[derive(Debug)]
pub(crate) struct CudaGraph {
    pool: Arc<Pool>,
    executable: Object<CUgraphExec>,
    /// Updates name their nodes by those of the template.
    _template: Template,
    /// What became of each of the caller's nodes.
    slots: UnsafeCell<Vec<Slot>>,
    host_functions: Vec<callbacks::Callback>,
    /// NCCL cannot end a communicator while a graph has its calls.
    members: Vec<Arc<Member>>,
}

// SAFETY: only `update` touches the slots, and its callers take turns.
unsafe impl Sync for CudaGraph {}

impl CudaGraph {
    /// # Safety
    /// As for [`create_graph`](twinhal::backend::DeviceBackend::create_graph).
    pub(crate) unsafe fn new(pool: &Arc<Pool>, nodes: &[GraphNode<'_>]) -> Result<Self> {
        let cuda = pool.context.enter()?;
        // SAFETY: the driver writes one pointer.
        let raw = cuda.fetch(|raw| unsafe { cuda.cuGraphCreate(raw, 0) })?;
        let template = Template { context: pool.context, raw: Object(raw) };
        // SAFETY: the caller vouches for the nodes.
        let (slots, host_functions) = unsafe { build::populate(&cuda, pool, raw, nodes) }?;
        // SAFETY: the template is live, and the driver writes one pointer.
        let executable =
            cuda.fetch(|out| unsafe { cuda.cuGraphInstantiateWithFlags(out, raw, 0) })?;
        Ok(Self {
            pool: Arc::clone(pool),
            executable: Object(executable),
            _template: template,
            slots: slots.into(),
            host_functions,
            members: members(nodes.iter().map(|node| node.command)),
        })
    }

    /// # Safety
    /// As for [`CudaStream::enqueue`].
    #[inline]
    pub(crate) unsafe fn replay(&self, stream: &CudaStream) -> Result<()> {
        let cuda = stream.context().enter()?;
        // SAFETY: the caller vouches for the graph's memory and its order, and that no other thread
        // is using it, which the driver would not allow.
        let launch = || cuda.check(unsafe { cuda.cuGraphLaunch(self.executable.0, stream.raw()) });
        let launch = || match self.host_functions.len() {
            0 => launch(),
            calls => callbacks::track(calls, launch),
        };
        match &self.members[..] {
            [] => launch(),
            members => collective::replay(members, stream, launch),
        }
    }
}

impl GraphBackend for CudaGraph {
    unsafe fn update(&self, index: usize, command: &Command<'_>) -> Result<Update> {
        // SAFETY: the caller vouches for the command, and that no other thread is here.
        unsafe { (&mut *self.slots.get())[index].update(self, command) }
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is not used again.
        self.pool
            .context
            .destroy("a graph", |cuda| unsafe { cuda.cuGraphExecDestroy(self.executable.0) });
    }
}
