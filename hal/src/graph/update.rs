//! Changing a graph between replays.
//!
//! Every update is checked like the call that made the node. It affects the replays queued after
//! it, and one that fails leaves the graph as it was. Where the backend needs a new graph, the next
//! replay makes it, once for all the updates since the last.

use std::any::TypeId;
use std::mem::{self, discriminant};

use super::concurrency::Concurrency;
use super::patch::Patch;
use super::step::{Accesses, Action, Step};
use super::{Builder, CopyNode, FillNode, Graph, Node};
use crate::signature::{Arguments, Checked, Signature};
use crate::stream::{Work, copy_work, fill_work, launch_work};
use crate::traits::{Command, Update};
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
        self.change("Graph::update_copy", node, |patch| {
            copy_work::<T, _>(from.region(), to.region(), |work| patch.apply(work))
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
        self.change("Graph::update_fill", node, |patch| {
            let target = target.as_view().into_raw_view();
            fill_work(target, bytemuck::bytes_of(&value), |work| patch.apply(work))
        })
    }

    /// Switches a node off or on. One that is off does nothing, but still orders its neighbours,
    /// and stays off when it is updated.
    #[track_caller]
    pub fn set_enabled<K: 'static>(&mut self, node: &Node<K>, enabled: bool) -> Result<()> {
        self.device.clone().call("Graph::set_enabled", |_| {
            let index = index_of(self.id, &self.steps, node)?;
            let before = mem::replace(&mut self.steps[index].enabled, enabled);
            if before == enabled {
                return Ok(());
            }
            self.publish([index]).inspect_err(|_| self.steps[index].enabled = before)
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
            (self.prepared.get_mut().footprint, self.concurrency) = (None, None);
            // Only a new graph shows whether the recording's library calls can be captured.
            self.publish(0..steps.len())
                .and_then(|()| self.prepare(call, &mut self.prepared.lock()).map(drop))
                .inspect_err(|_| self.steps = steps)?;
            Ok(result)
        })
    }

    /// # Safety
    /// As for [`launch_work`].
    #[inline]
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
        let site = std::panic::Location::caller();
        self.change(operation, node, |patch| {
            let function = kernel.map(|kernel| &kernel.function).or(patch.function());
            let function = function.ok_or_else(|| Error::invalid("the node is not a launch"))?;
            let apply = |work: &Work<'_>| patch.apply(work);
            // SAFETY: the caller promises it, and `change` has seen that the node's kernel has `S`.
            unsafe { launch_work::<S, _>(function, launch, arguments, extra, site, apply) }
        })
    }

    /// Runs a call of the user's that gives `node` other work, which `describe` applies to the patch.
    #[inline]
    #[track_caller]
    fn change<K: 'static>(
        &mut self,
        operation: &'static str,
        node: &Node<K>,
        describe: impl FnOnce(Patch<'_>) -> Result<Option<Box<Action>>>,
    ) -> Result<()> {
        let Self { id, steps, prepared, device, .. } = self;
        let left = device.call(operation, |call| {
            let index = index_of(*id, steps, node)?;
            let patch = Patch::new(device, prepared.get_mut(), index, &mut steps[index], call);
            Ok(describe(patch)?.map(|action| (index, action)))
        })?;
        let Some((index, action)) = left else { return Ok(()) };
        self.device.clone().call(operation, |_| self.replace(index, *action))
    }

    /// Makes a change that a [`Patch`] could not.
    fn replace(&mut self, index: usize, action: Action) -> Result<()> {
        if self.steps[index].action.claims != action.claims {
            self.concurrency.get_or_insert_with(|| Concurrency::new(&mut self.steps));
            self.prepared.get_mut().mark_volatile(index);
        }
        let before = mem::replace(&mut self.steps[index].action, action);
        if let Err(error) = self.check_order(index, &before).and_then(|()| self.publish([index])) {
            self.steps[index].action = before;
            return Err(error);
        }
        let step = &self.steps[index];
        if let Some(concurrency) = self.concurrency.as_mut().filter(|_| !step.is_cut) {
            concurrency.replace(index, &before.claims, &step.action.claims);
        }
        Ok(())
    }

    /// Checks the claims that node `index` did not have `before` against the other nodes.
    fn check_order(&self, index: usize, before: &Action) -> Result<()> {
        let step = &self.steps[index];
        let Some(concurrency) = self.concurrency.as_ref().filter(|_| !step.is_cut) else {
            return Ok(());
        };
        let claims = step.action.claims.iter().enumerate();
        let mut new = claims.filter(|&(at, claim)| before.claims.get(at) != Some(claim));
        if !new.any(|(_, claim)| concurrency.has_conflict(&self.steps, index, claim)) {
            return Ok(());
        }
        // Checking the whole graph costs much more, and is needed only to word the error.
        Accesses::of(&self.steps).map(drop)
    }

    /// Brings the backend's graph up to date with the steps that `changed`, or else leaves none, so
    /// that the next replay makes a new one. After an error the caller restores the steps.
    fn publish(&mut self, changed: impl IntoIterator<Item = usize>) -> Result<()> {
        let Some(executable) = self.prepared.get_mut().executable.take() else { return Ok(()) };
        for index in changed {
            // The backend's graph is tied to the communicators that it was made with.
            if matches!(self.steps[index].command(), Command::Collective(_)) {
                return Ok(());
            }
            // SAFETY: the step is valid where it is, and `&mut self` keeps replays out.
            let update =
                unsafe { executable.backend()?.update(index, self.steps[index].command()) };
            if update? == Update::NeedsNewGraph {
                return Ok(());
            }
        }
        self.prepared.get_mut().executable = Some(executable);
        Ok(())
    }
}

/// The index of `node` among the `steps` of the graph `id`.
#[inline]
fn index_of<K: 'static>(id: u64, steps: &[Step], node: &Node<K>) -> Result<usize> {
    let is_k = |index: usize| steps.get(index).is_some_and(|step| step.kind == TypeId::of::<K>());
    Err(Error::invalid(match node.slot {
        Some(slot) if slot.graph == id && is_k(slot.index) => return Ok(slot.index),
        Some(slot) if slot.graph == id => "the node is no longer in this graph",
        Some(_) => "the node is from another graph",
        None => "the node is from a call outside any capture",
    }))
}

fn check_same_shape(old: &[Step], new: &[Step]) -> Result<()> {
    let same_kind = |a: &Step, b: &Step| match (&a.action.command, &b.action.command) {
        // Which command a copy or fill has depends on its size.
        (Command::Nothing | Command::Copy2d { .. }, _)
        | (_, Command::Nothing | Command::Copy2d { .. }) => a.kind == b.kind,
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
