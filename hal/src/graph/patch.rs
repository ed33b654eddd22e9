//! Changing a node in place, which serves the usual update without an allocation or a lock.

use std::sync::Arc;

use super::replay::Prepared;
use super::step::{Action, Step};
use crate::kernel::Function;
use crate::order::Call;
use crate::runtime::Claim;
use crate::stream::Work;
use crate::traits::{Command, Update};
use crate::{AnyDevice, Result};

/// One node of a graph, lent out apart from the others.
pub(super) struct Patch<'a> {
    device: &'a AnyDevice,
    prepared: &'a mut Prepared,
    index: usize,
    call: Call,
    function: Option<&'a Arc<Function>>,
    command: &'a mut Command<'static>,
    claims: &'a mut [Claim<'static>],
    last_call: &'a mut Call,
    enabled: bool,
    is_cut: bool,
}

impl<'a> Patch<'a> {
    #[inline]
    pub(super) fn new(
        device: &'a AnyDevice,
        prepared: &'a mut Prepared,
        index: usize,
        step: &'a mut Step,
        call: Call,
    ) -> Self {
        let Action { command, claims, function, call: last_call } = &mut step.action;
        let (function, enabled, is_cut) = (function.as_ref(), step.enabled, step.is_cut);
        Self {
            device,
            prepared,
            index,
            call,
            function,
            command,
            claims,
            last_call,
            enabled,
            is_cut,
        }
    }

    /// The node's kernel, if it is a launch.
    #[inline]
    pub(super) fn function(&self) -> Option<&'a Arc<Function>> {
        self.function
    }

    /// Makes the node do `work`. If that takes a look at the other nodes or a new graph of the
    /// backend's, it leaves the node as it was and returns the action that is to replace it.
    #[inline]
    pub(super) fn apply(mut self, work: &Work<'_>) -> Result<Option<Box<Action>>> {
        let claims: &[Claim<'_>] = self.claims;
        let has_new_claims = claims != work.claims;
        if has_new_claims {
            work.check_device(self.device)?;
        }
        let fits = self.enabled
            && self.function.map(Arc::as_ptr) == work.function.map(Arc::as_ptr)
            && (!has_new_claims || self.is_cut && self.claims.len() == work.claims.len());
        if !(fits && self.publish(&work.command)?) {
            return Ok(Some(Box::new(Action::new(self.call, work))));
        }
        *self.last_call = self.call;
        match (self.command, &work.command) {
            (Command::Launch(old), Command::Launch(new)) => {
                (old.launch, old.site) = (new.launch, new.site);
                new.arguments.as_ref().clone_into(old.arguments.to_mut());
                new.operands.as_ref().clone_into(old.operands.to_mut());
            }
            (old, new) => *old = new.to_static(),
        }
        if has_new_claims {
            self.prepared.mark_volatile(self.index);
            for (old, new) in self.claims.iter_mut().zip(work.claims) {
                if new != &*old {
                    *old = new.to_static();
                }
            }
        }
        Ok(None)
    }

    /// Whether the backend's graph took `command`. One that did not is never replayed again.
    #[inline]
    fn publish(&mut self, command: &Command<'_>) -> Result<bool> {
        let Some(executable) = &self.prepared.executable else { return Ok(false) };
        // SAFETY: the work is valid, it conflicts with no other node, and the graph is borrowed
        // exclusively.
        let update = unsafe { executable.backend()?.update(self.index, command) };
        if !matches!(update, Ok(Update::Applied)) {
            self.prepared.executable = None;
        }
        Ok(update? == Update::Applied)
    }
}
