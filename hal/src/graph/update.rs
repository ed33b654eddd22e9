//! Changing a graph between replays.
//!
//! Every update is checked like the call that made the node. It affects the replays queued after
//! it, and one that fails leaves the graph as it was.

use std::any::TypeId;
use std::mem::{self, discriminant};
use std::sync::Arc;

use super::step::{Accesses, Action, Step};
use super::{Builder, CopyNode, FillNode, Graph, Node};
use crate::backend::{Command, Update};
use crate::kernel::Function;
use crate::order::Call;
use crate::signature::{Arguments, Checked, Signature};
use crate::stream::{Work, copy_work, fill_work};
use crate::{AsView, Error, Kernel, Launch, Memory, Operand, Pod, Result, Stream};

impl Graph {
    /// Gives a kernel node a new shape and arguments, for the replays queued from now on.
    ///
    /// Like every update it is checked as the original call was, against the other nodes too, and
    /// leaves the graph as it was if it fails. A node of another graph is an error.
    #[track_caller]
    pub fn update<S: Checked>(
        &mut self,
        node: &Node<S>,
        launch: Launch,
        arguments: impl Arguments<S::Parameters>,
    ) -> Result<()> {
        // SAFETY: the promise made at binding covers all arguments that meet the condition.
        unsafe { self.relaunch("Graph::update", node, None, launch, &arguments, &[]) }
    }

    /// Like [`update`](Self::update), but also changes to another kernel of the same signature.
    #[track_caller]
    pub fn update_kernel<S: Checked>(
        &mut self,
        node: &Node<S>,
        kernel: &Kernel<S>,
        launch: Launch,
        arguments: impl Arguments<S::Parameters>,
    ) -> Result<()> {
        // SAFETY: the promise made at binding covers all arguments that meet the condition.
        unsafe {
            self.relaunch("Graph::update_kernel", node, Some(kernel), launch, &arguments, &[])
        }
    }

    /// Like [`update_kernel`](Self::update_kernel), for a launch that no condition can vouch for.
    ///
    /// # Safety
    /// As for [`Stream::launch_unchecked`], at every replay.
    #[track_caller]
    pub unsafe fn update_unchecked<S: Signature>(
        &mut self,
        node: &Node<S>,
        kernel: &Kernel<S>,
        launch: Launch,
        arguments: impl Arguments<S::Parameters>,
        extra: &[Operand<'_>],
    ) -> Result<()> {
        // SAFETY: the caller promises it.
        unsafe {
            self.relaunch("Graph::update_unchecked", node, Some(kernel), launch, &arguments, extra)
        }
    }

    /// Gives a copy node a new source and target.
    #[track_caller]
    pub fn update_copy<T: Pod>(
        &mut self,
        node: &Node<CopyNode>,
        from: impl Memory<Element = T>,
        to: impl Memory<Element = T>,
    ) -> Result<()> {
        self.edit("Graph::update_copy", node, |graph, call, index| {
            copy_work::<T, _>(from.region(), to.region(), |work| graph.replace(call, index, work))
        })
    }

    /// Gives a fill node a new target and value.
    #[track_caller]
    pub fn update_fill<T: Pod>(
        &mut self,
        node: &Node<FillNode>,
        target: impl AsView<Element = T>,
        value: T,
    ) -> Result<()> {
        self.edit("Graph::update_fill", node, |graph, call, index| {
            let target = target.as_view().into_region();
            fill_work(target, bytemuck::bytes_of(&value), |work| graph.replace(call, index, work))
        })
    }

    /// Switches a node off or on. One that is off does nothing, but still orders its neighbours,
    /// and stays off when it is updated.
    #[track_caller]
    pub fn set_enabled<K: 'static>(&mut self, node: &Node<K>, enabled: bool) -> Result<()> {
        self.edit("Graph::set_enabled", node, |graph, call, index| {
            let before = mem::replace(&mut graph.steps[index].enabled, enabled);
            if before == enabled {
                return Ok(());
            }
            graph.publish(call, [index]).inspect_err(|_| graph.steps[index].enabled = before)
        })
    }

    /// Captures `record` and makes this graph do that instead, which costs less than a new graph.
    ///
    /// The recording must have the same shape: the same kinds of node, in the same order, with the
    /// same edges. Handles to nodes stay valid where the signature is the same. Every node is on
    /// afterwards, and without a shared arena the scratch memory is allocated anew.
    #[track_caller]
    pub fn recapture<R>(
        &mut self,
        stream: &Stream,
        record: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<R> {
        const OPERATION: &str = "Graph::recapture";
        if *stream.device() != self.device {
            return Err(Error::wrong_device(stream.queue()).during(OPERATION));
        }
        let mut builder = Builder::start(stream, self.id, self.arena.as_ref());
        let (_, result) = builder.add_as(OPERATION, &[], record)?;
        stream.device().call(OPERATION, |call| {
            let mut steps = builder.finish()?.steps;
            check_same_shape(&self.steps, &steps)?;
            mem::swap(&mut self.steps, &mut steps);
            self.ready.get_mut().footprint = None;
            self.publish(call, 0..steps.len()).inspect_err(|_| self.steps = steps)?;
            Ok(result)
        })
    }

    /// # Safety
    /// As for [`Function::work`].
    #[track_caller]
    unsafe fn relaunch<S: Signature>(
        &mut self,
        operation: &'static str,
        node: &Node<S>,
        kernel: Option<&Kernel<S>>,
        launch: Launch,
        arguments: &impl Arguments<S::Parameters>,
        extra: &[Operand<'_>],
    ) -> Result<()> {
        self.edit(operation, node, |graph, call, index| {
            let current = graph.steps[index].action.function.as_ref();
            let function = kernel.map(|kernel| &kernel.function).or(current).map(Arc::clone);
            let function = function.ok_or_else(|| Error::invalid("the node is not a launch"))?;
            let replace = |work: &Work<'_>| graph.replace(call, index, work);
            // SAFETY: the caller promises it, and `edit` has seen that the node's kernel has `S`.
            unsafe { Function::work::<S, _>(&function, launch, arguments, extra, replace) }
        })
    }

    /// Runs a call of the user's that changes `node`, given its index.
    #[track_caller]
    fn edit<K: 'static>(
        &mut self,
        operation: &'static str,
        node: &Node<K>,
        body: impl FnOnce(&mut Self, Call, usize) -> Result<()>,
    ) -> Result<()> {
        self.device.clone().call(operation, |call| {
            let is_k =
                |index: usize| self.steps.get(index).is_some_and(|s| s.kind == TypeId::of::<K>());
            let problem = match node.slot {
                Some(slot) if slot.graph == self.id && is_k(slot.index) => {
                    return body(self, call, slot.index);
                }
                Some(slot) if slot.graph == self.id => "the node is no longer in this graph",
                Some(_) => "the node is from another graph",
                None => "the node is from a call outside any capture",
            };
            Err(Error::invalid(problem))
        })
    }

    fn replace(&mut self, call: Call, index: usize, work: &Work<'_>) -> Result<()> {
        work.check_device(&self.device)?;
        let before = mem::replace(&mut self.steps[index].action, Action::new(call, work));
        let mut apply = || {
            if before.claims != work.claims {
                self.check_order(index)?;
                self.ready.get_mut().footprint = None;
            }
            self.publish(call, [index])
        };
        apply().inspect_err(|_| self.steps[index].action = before)
    }

    /// Checks the accesses of node `index` against the others.
    fn check_order(&self, index: usize) -> Result<()> {
        let Step { point, action, .. } = &self.steps[index];
        let is_rival = |step: &Step| {
            let mut claims = step.action.claims.iter();
            !(point.follows(&step.point) || step.point.follows(point))
                && claims.any(|claim| action.claims.iter().any(|own| own.conflicts_with(claim)))
        };
        // Checking the whole graph costs much more, and is needed only to word the error.
        if !self.steps.iter().any(is_rival) {
            return Ok(());
        }
        Accesses::of(&self.steps).map(drop)
    }

    /// Brings the backend's graph up to date with the steps that `changed`. After an error the
    /// caller restores the steps, from which the next replay makes a new graph.
    fn publish(&mut self, call: Call, changed: impl IntoIterator<Item = usize>) -> Result<()> {
        let Some(executable) = self.ready.get_mut().executable.take() else {
            return self.prepare(call, &mut self.ready.lock()).map(drop);
        };
        for index in changed {
            // SAFETY: the step is valid where it is, and `&mut self` keeps replays out.
            let update =
                unsafe { executable.backend()?.update(index, self.steps[index].command()) };
            if update? == Update::NeedsNewGraph {
                return self.prepare(call, &mut self.ready.lock()).map(drop);
            }
        }
        self.ready.get_mut().executable = Some(executable);
        Ok(())
    }
}

fn check_same_shape(old: &[Step], new: &[Step]) -> Result<()> {
    let same_kind = |a: &Step, b: &Step| match (&a.action.command, &b.action.command) {
        // An empty copy or fill has no command of its own.
        (Command::Nothing, _) | (_, Command::Nothing) => a.kind == b.kind,
        (a, b) => discriminant(a) == discriminant(b),
    };
    let differs =
        |(a, b): &(&Step, &Step)| !same_kind(a, b) || (&a.after, a.inside) != (&b.after, b.inside);
    let problem = match old.iter().zip(new).find(differs) {
        Some((old, new)) => {
            let (old, new) = (old.action.call, new.action.call);
            format!(
                "its {} at {} is in the place of the {} at {}, with another kind or other edges",
                new.operation, new.site, old.operation, old.site
            )
        }
        None if old.len() == new.len() => return Ok(()),
        None => format!("it has {} nodes, not {}", new.len(), old.len()),
    };
    Err(Error::invalid(format!("the new recording has another shape: {problem}"))
        .with_help("capture a new graph"))
}
