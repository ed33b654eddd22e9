//! Executable graphs.

use std::sync::Arc;

use parking_lot::Mutex;
use twinhal_machine::{Command, Event};

use super::lower::Lowered;
use super::update::Updates;
use super::{Graph, Node, NodeId, UpdateFailure};
use crate::driver::{Capture, Stream, Work};
use crate::ffi::{Call, Handle, Object, Registry, Result, Status, ensure};

/// `CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH`.
const AUTO_FREE: u64 = 1;

#[derive(Debug)]
pub(crate) struct Executable {
    handle: Handle<Self>,
    pub flags: u64,
    graph: Arc<Graph>,
    /// What a launch runs. An update drops it.
    lowered: Mutex<Option<Arc<(twinhal_machine::Graph, Lowered)>>>,
    end_of_latest_launch: Mutex<Option<Event>>,
}

impl Object for Executable {
    const INVALID: Status = Status::INVALID_VALUE;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Executable> = Registry::new();
        &ALL
    }
}

impl Executable {
    pub(crate) fn instantiate(graph: &Graph, flags: u64) -> Result<Handle<Self>> {
        let mut latest = graph.executable.lock();
        if latest.is_some_and(|it| it.get().is_ok()) {
            graph.forbid_unless_shareable()?;
        }
        let (lowered, end_of_latest_launch) = Default::default();
        let (handle, graph) = (Handle::fresh(), graph.snapshot());
        let executable = Self { handle, flags, graph, lowered, end_of_latest_launch };
        executable.lowered()?;
        Ok(*latest.insert(handle.assign(executable).handle))
    }

    fn lowered(&self) -> Result<Arc<(twinhal_machine::Graph, Lowered)>> {
        let mut cached = self.lowered.lock();
        if let Some(lowered) = &*cached {
            return Ok(Arc::clone(lowered));
        }
        let mut lowered = Lowered::new(&self.graph)?;
        let graph = twinhal_machine::Graph::new(std::mem::take(&mut lowered.nodes))?;
        Ok(Arc::clone(cached.insert(Arc::new((graph, lowered)))))
    }

    pub(crate) fn launch(&self, call: &Call, stream: &Arc<Stream>) -> Result<()> {
        Capture::forbid_on(stream)?;
        let lowered = self.lowered()?;
        let (graph, Lowered { work, pageable, waits, records, user_objects, .. }) = &*lowered;
        let is_leaked = |it: &Work| matches!(it, Work::Allocate(memory) if memory.is_live());
        ensure(self.flags & AUTO_FREE != 0 || !work.iter().any(is_leaked), Status::INVALID_VALUE)?;
        for work in work {
            match work {
                Work::Allocate(memory) => memory.set_live(call, true),
                Work::Free(memory) => memory.set_live(call, false),
                _ => {}
            }
        }
        let mut latest = self.end_of_latest_launch.lock();
        for (node, event) in waits {
            graph.update(*node, event.point()?.map_or(Command::Empty, Command::Wait))?;
        }
        let points = Vec::from_iter(records.iter().map(|_| Event::default()));
        for ((node, _), point) in records.iter().zip(&points) {
            graph.update(*node, Command::Record(point.clone()))?;
        }
        latest.as_ref().map_or(Ok(()), |end| stream.wait(end))?;
        stream.change(|| stream.queue.launch_graph_for(call.site(), graph))?;
        if !user_objects.is_empty() {
            stream.run(call, Command::Emulation(user_objects.clone()))?;
        }
        *latest = Some(stream.tail()?);
        records.iter().zip(points).for_each(|((_, event), point)| event.set(point));
        stream.watch(work, pageable)
    }

    /// Gives `change` one of its nodes, for the launches from now on.
    pub(crate) fn with_node<R>(
        &self,
        id: NodeId,
        change: impl FnOnce(&mut Node) -> Result<R>,
    ) -> Result<R> {
        let result = self.graph.with_node(id, change);
        self.lowered.lock().take();
        result
    }

    /// Gives a node other work of the same kind.
    pub(crate) fn set_work(&self, id: NodeId, work: Work) -> Result<()> {
        self.with_node(id, |node| {
            let has_rows = |it: &Work| matches!(it, Work::Copy(it) if !it.parts().1.is_linear());
            ensure(!has_rows(&node.work) && !has_rows(&work), Status::INVALID_VALUE)?;
            let refusal = match (&node.work, &work) {
                (Work::Child(_), Work::Child(_)) => Status::GRAPH_EXEC_UPDATE_FAILURE,
                _ => Status::INVALID_VALUE,
            };
            Updates::of_node(&node.work, id, &work).or(Err(refusal))?.apply();
            if work.graphs().is_empty() {
                node.set_work(work);
            }
            Ok(())
        })
    }

    /// Takes the work of all the nodes of `graph`, or of none.
    pub(crate) fn update(&self, graph: &Graph) -> Result<(), UpdateFailure> {
        Updates::of_graph(&self.graph, graph)?.apply();
        *graph.executable.lock() = Some(self.handle);
        self.graph.user_objects.clear();
        self.graph.user_objects.share(&graph.user_objects);
        self.lowered.lock().take();
        Ok(())
    }
}
