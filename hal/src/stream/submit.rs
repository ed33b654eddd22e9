//! The one path by which work reaches a backend or a graph.

use std::any::TypeId;
use std::sync::Arc;

use super::Node;
use super::recording;
use super::{Queue, Stream};
use crate::kernel::Function;
use crate::order::{AccessTime, Call, Point, Tail};
use crate::runtime::Claim;
use crate::runtime::Fences;
use crate::runtime::capture;
use crate::sync::MutexGuard;
use crate::traits::Command;
use crate::{AnyDevice, Result};

/// A validated command, with a claim on everything that it uses.
///
/// Whoever makes one has established conditions 1 and 4 of
/// [`StreamBackend::submit`](crate::backend::StreamBackend::submit). The claims give 2 and 3, and
/// it is never a replay.
#[derive(Debug)]
pub(crate) struct Work<'a> {
    pub(crate) command: Command<'a>,
    pub(crate) claims: &'a [Claim<'a>],
    /// The kernel of a launch, which a graph needs for updates.
    pub(crate) function: Option<&'a Arc<Function>>,
}

impl<'a> Work<'a> {
    pub(crate) fn new(command: Command<'a>, claims: &'a [Claim<'a>]) -> Self {
        Self { command, claims, function: None }
    }

    pub(crate) fn check_device(&self, device: &AnyDevice) -> Result<()> {
        self.claims.iter().try_for_each(|claim| claim.check_device(device))
    }
}

/// The right to submit the next command of a stream, whose claims have been recorded.
///
/// If the command then fails they stay recorded, which can only make the order check stricter.
pub(crate) struct Submission<'a> {
    stream: &'a Stream,
    tail: MutexGuard<'a, Tail<Queue>>,
    fences: Option<MutexGuard<'a, Fences>>,
}

impl Stream {
    /// Queues `work`, or records it if this thread is capturing.
    #[inline]
    pub(crate) fn enqueue<K: 'static>(&self, call: Call, work: &Work<'_>) -> Result<Node<K>> {
        if capture::is_open() {
            work.check_device(self.device())?;
            return recording::with(|r| r.add(self, call, work, TypeId::of::<K>())).map(Node::new);
        }
        self.submit(call, work).map(|()| Node::outside_any_graph())
    }

    fn submit(&self, call: Call, work: &Work<'_>) -> Result<()> {
        match work.command {
            Command::Nothing => work.check_device(self.device()),
            ref command => match self.begin_inline(call, work.claims) {
                // SAFETY: `Work` vouches for the command, and its claims are those of the submission.
                Ok(submission) => unsafe { submission.submit(command) },
                Err(refusal) => self.submit_across(call, work, refusal),
            },
        }
    }

    /// Begins the next submission, for a command with these claims, if the order check allows.
    pub(crate) fn begin(&self, call: Call, claims: &[Claim<'_>]) -> Result<Submission<'_>> {
        self.begin_inline(call, claims)
    }

    #[inline(always)]
    fn begin_inline(&self, call: Call, claims: &[Claim<'_>]) -> Result<Submission<'_>> {
        let mut touches_pinned = false;
        for claim in claims {
            claim.check_device(self.device())?;
            touches_pinned |= claim.is_pinned();
        }
        self.begin_with(touches_pinned, |point| {
            let (mut resources, when) =
                (self.device().resources(), AccessTime { point, call, repeat: None });
            let is_known =
                |c: &Claim<'_>| resources[c.resource.key()].has(c.range, c.access, &when);
            if claims.iter().all(is_known) { Ok(()) } else { resources.enter(claims, &when) }
        })
    }

    /// Begins the next submission if `claim`, given its point, succeeds.
    ///
    /// What refuses it may be another thread's blocking transfer on this stream, which it only has
    /// to follow. So a refused claim is made once more, when none is running.
    #[inline(always)]
    pub(crate) fn begin_with(
        &self,
        touches_pinned: bool,
        mut claim: impl FnMut(&Point<Queue>) -> Result<()>,
    ) -> Result<Submission<'_>> {
        let mut no_transfers = None;
        loop {
            let mut tail = self.0.tail.lock();
            let fences = touches_pinned.then(|| self.queue().fences());
            match claim(tail.next()) {
                Ok(()) => {
                    if touches_pinned {
                        tail.seal();
                    }
                    return Ok(Submission { stream: self, tail, fences });
                }
                Err(error) if no_transfers.is_some() => return Err(error),
                Err(_) => drop((fences, tail)),
            }
            no_transfers = Some(self.0.transfers.write());
        }
    }
}

impl Submission<'_> {
    pub(crate) fn point(&self) -> &Point<Queue> {
        self.tail.seal()
    }

    /// # Safety
    /// `command` is valid as a [`Work`]'s is, and uses nothing beyond the claims of this submission.
    #[inline(always)]
    pub(crate) unsafe fn submit(mut self, command: &Command<'_>) -> Result<()> {
        let queue = self.stream.queue();
        // SAFETY: the command is valid, and its claims order it and keep alive what it uses.
        let submitted = unsafe { queue.backend().submit(command) };
        match &mut self.fences {
            // A guard takes this point to cover earlier work too, so it is fenced even on failure.
            Some(fences) => {
                submitted.and(fences.add(self.stream.device(), queue, self.tail.seal().sequence()))
            }
            None => submitted,
        }
    }
}
