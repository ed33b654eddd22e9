//! Handing a graph to the backend, and running it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::footprint::Footprint;
use super::step::Step;
use super::{Graph, capture};
use crate::order::Call;
use crate::runtime::{Claim, Resource};
use crate::traits::collective::{Health, members};
use crate::traits::{Command, GraphBackend, Handle};
use crate::{Error, Result, Stream};

/// What a graph derives from its steps. An update empties the part that it outdates.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    pub(super) executable: Option<Executable>,
    pub(super) footprint: Option<Footprint>,
    /// The steps whose claims have changed lately.
    volatile: BTreeSet<usize>,
}

impl Prepared {
    /// Follows a change of the claims of step `index`.
    pub(super) fn mark_volatile(&mut self, index: usize) {
        match &mut self.footprint {
            Some(footprint) if self.volatile.contains(&index) => footprint.note_change(),
            outdated => {
                *outdated = None;
                self.volatile.insert(index);
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Executable {
    handle: Handle,
    /// Keeps the backend's graph alive for the replays in flight.
    resource: Resource,
    /// Of the communicators that it uses.
    healths: Vec<Health>,
}

impl Executable {
    #[inline]
    pub(super) fn backend(&self) -> Result<&Arc<dyn GraphBackend>> {
        self.handle.get()
    }
}

impl Graph {
    /// Fills in whatever `prepared` lacks.
    #[inline]
    pub(super) fn prepare<'a>(
        &self,
        call: Call,
        prepared: &'a mut Prepared,
    ) -> Result<(&'a Executable, &'a mut Footprint)> {
        let executable = match &mut prepared.executable {
            Some(executable) => executable,
            missing => {
                prepared.footprint = None;
                missing.insert(self.instantiate(call)?)
            }
        };
        if prepared.footprint.as_ref().is_some_and(Footprint::is_stable) {
            (prepared.footprint, prepared.volatile) = Default::default();
        }
        let footprint = prepared.footprint.get_or_insert_with(|| {
            Footprint::new(&self.steps, &prepared.volatile, &Claim::sharing(&executable.resource))
        });
        Ok((executable, footprint))
    }

    fn instantiate(&self, call: Call) -> Result<Executable> {
        let nodes: Vec<_> = self.steps.iter().map(Step::node).collect();
        let members = members(nodes.iter().map(|node| node.command));
        let healths = Vec::from_iter(members.iter().map(|it| it.membership.health.clone()));
        healths.iter().try_for_each(Health::check)?;
        // SAFETY: each step was valid `Work`, the recorder made the edges and checked their order,
        // and every replay claims all that the steps do.
        let create = || unsafe { self.device.backend().create_graph(&nodes) };
        let handle = Handle::new(self.device.create(create)?);
        Ok(Executable {
            healths,
            resource: Resource::object(&self.device, call, "graph", handle.clone()),
            handle,
        })
    }
}

impl Stream {
    /// Queues a run of `graph`. It may wait for an earlier replay of the graph on another stream.
    ///
    /// After updates that the backend could not make in place, it first builds the backend's graph
    /// again. If that fails nothing is queued, and the next replay tries again.
    ///
    /// In a capture it adds a copy of the graph's nodes, which later updates do not reach.
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.device().call("Stream::replay", |call| {
            if graph.device != *self.device() {
                return Err(Error::wrong_device("the graph"));
            }
            if crate::runtime::capture::is_open() {
                return capture::with(|recorder| recorder.embed(self, graph));
            }
            let mut prepared = graph.prepared.lock();
            let (executable, footprint) = graph.prepare(call, &mut prepared)?;
            executable.healths.iter().try_for_each(Health::check)?;
            let command = Command::Replay(Cow::Borrowed(executable.backend()?));
            let submission = self.begin_with(footprint.touches_pinned(&graph.steps), |point| {
                footprint.claim(&graph.steps, &mut self.device().resources(), point, call)
            })?;
            // SAFETY: the footprint holds the claims of every node, and one on the graph itself.
            // `prepared` stays locked, so no other thread is replaying it.
            unsafe { submission.submit(&command) }
        })
    }
}
