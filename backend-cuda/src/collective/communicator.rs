//! A communicator, and the two threads that end its waits.
//!
//! NCCL waits for other ranks for ever, in a call and on the GPU, unless another thread aborts it. The
//! *watchdog* does that. The *prober* tells it whether queued calls finish, by an event that many calls
//! share, as one for each would add to their cost. The driver may block the prober in recording that, which
//! is why it is not the watchdog.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use twinhal::backend::collective::Membership;
use twinhal::backend::library::Status;
use twinhal::{Error, ErrorKind, Result};

use super::join::TIME_TO_END;
use super::library::{Comm, IN_PROGRESS, Nccl};
use crate::context::Context;
use crate::driver::Object;
use crate::stream::{CudaStream, LateEvent};

#[derive(Debug)]
pub(super) struct Communicator(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    nccl: &'static Nccl,
    context: &'static Context,
    /// Only the watchdog ends it, after its health has failed or its owner has gone.
    raw: Object<Comm>,
    membership: Membership,
    /// The end of the work that the prober has yet to see. It is locked during each call, as NCCL
    /// takes one thread at a time.
    latest: Mutex<Option<Arc<LateEvent>>>,
    /// Odd during a call.
    calls: AtomicU64,
    /// When the prober began to wait for work that has not finished.
    probed_since: Mutex<Option<Instant>>,
    phase: Mutex<Phase>,
    changed: Condvar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    Ending,
    Ended,
}

/// The right to call NCCL with a communicator.
pub(super) struct Turn<'a> {
    shared: &'a Shared,
    latest: MutexGuard<'a, Option<Arc<LateEvent>>>,
}

impl Communicator {
    /// Takes over `raw`.
    pub(super) fn new(
        nccl: &'static Nccl,
        context: &'static Context,
        raw: Object<Comm>,
        membership: Membership,
    ) -> Result<Self> {
        let (latest, calls, probed_since, changed) = Default::default();
        let phase = Mutex::new(Phase::Working);
        let shared =
            Shared { nccl, context, raw, membership, latest, calls, probed_since, phase, changed };
        let shared = Arc::new(shared);
        let start = |name: &str, run: fn(&Shared)| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name(name.into()).spawn(move || run(&shared))
        };
        start("twinhal-watchdog", Shared::watch).inspect_err(|_| shared.end())?;
        let communicator = Self(Arc::clone(&shared));
        start("twinhal-prober", Shared::probe)?;
        Ok(communicator)
    }

    #[inline]
    pub(super) fn nccl(&self) -> &'static Nccl {
        self.0.nccl
    }

    /// It can be used during a [turn](Self::turn).
    #[inline]
    pub(super) fn raw(&self) -> Comm {
        self.0.raw.0
    }

    #[inline]
    pub(super) fn turn(&self) -> Result<Turn<'_>> {
        let (shared, latest) = (&*self.0, self.0.latest.lock());
        shared.membership.health.check()?;
        shared.calls.store(shared.calls.load(Relaxed) + 1, Relaxed);
        Ok(Turn { shared, latest })
    }

    /// Has the watchdog end it now.
    pub(super) fn stop(&self) {
        self.0.advance_to(Phase::Ending);
    }
}

impl Drop for Communicator {
    /// What this rank has sent may still be in NCCL's buffers, so the process must not end before it does.
    fn drop(&mut self) {
        self.stop();
        let phase = &mut self.0.phase.lock();
        self.0.changed.wait_while_for(phase, |phase| *phase != Phase::Ended, TIME_TO_END);
    }
}

impl Turn<'_> {
    /// Concludes a call. After any failure the ranks are out of step, so that is the communicator's.
    #[inline]
    pub(super) fn finish(&self, outcome: &Result<Status>) -> Result<()> {
        match outcome {
            Ok(Status { code: 0, .. }) => Ok(()),
            other => self.finish_slowly(other.clone()),
        }
    }

    #[cold]
    fn finish_slowly(&self, outcome: Result<Status>) -> Result<()> {
        let Shared { nccl, raw, membership: Membership { health, .. }, .. } = self.shared;
        let settled = outcome.and_then(|status| {
            nccl.check(status)?;
            // The environment can make every communicator non-blocking.
            // SAFETY: it is live during a turn.
            while status.code == IN_PROGRESS && !unsafe { nccl.is_settled(raw.0) }? {
                health.check()?;
                thread::yield_now();
            }
            Ok(())
        });
        settled.map_err(|cause| health.fail(cause))
    }

    /// Has the timeout apply to what is on `stream` now.
    #[inline]
    pub(super) fn watch(&mut self, stream: &CudaStream) {
        if !self.latest.as_ref().is_some_and(|event| event.will_follow(stream)) {
            *self.latest = Some(stream.record_late());
        }
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.shared.calls.store(self.shared.calls.load(Relaxed) + 1, Relaxed);
    }
}

impl Shared {
    fn advance_to(&self, later: Phase) {
        let mut phase = self.phase.lock();
        *phase = later.max(*phase);
        self.changed.notify_all();
    }

    /// Sleeps for a small part of the timeout, and returns whether the communicator goes on.
    fn tick(&self) -> bool {
        let time = (self.membership.timeout / 20).min(Duration::from_millis(100));
        let phase = &mut self.phase.lock();
        self.changed.wait_while_for(phase, |phase| *phase == Phase::Working, time).timed_out()
    }

    fn probe(&self) {
        let mut awaited = None;
        while self.tick() {
            if awaited.is_none() {
                awaited = self.latest.lock().take();
                *self.probed_since.lock() = awaited.as_ref().map(|_| Instant::now());
            }
            if awaited.take_if(|event| !event.is_pending()).is_some() {
                *self.probed_since.lock() = None;
            }
        }
    }

    fn watch(&self) {
        let Membership { rank, timeout, ref health, .. } = self.membership;
        let (mut calls, mut calls_since) = (0, Instant::now());
        while self.tick() && health.check().is_ok() {
            let calls_now = self.calls.load(Relaxed);
            if calls_now != calls {
                (calls, calls_since) = (calls_now, Instant::now());
            }
            let waits = [(calls % 2 == 1).then_some(calls_since), *self.probed_since.lock()];
            // SAFETY: only this thread ends it.
            if let Err(cause) = unsafe { self.nccl.is_settled(self.raw.0) } {
                health.fail(cause);
            } else if waits.iter().flatten().any(|since| since.elapsed() > timeout) {
                let message = format!("rank {rank} has waited {timeout:?} for the other ranks");
                health.fail(Error::new(ErrorKind::Communication, message).with_help(
                    "run the ranks on the simulator, which tells who waits for whom and where",
                ));
            }
        }
        self.advance_to(Phase::Ending);
        self.end();
        self.advance_to(Phase::Ended);
    }

    /// It returns only when no graph has calls of the communicator, and the GPU has been idle.
    fn end(&self) {
        let (Self { nccl, raw, .. }, _current) = (self, self.context.enter());
        // SAFETY: with no owner or with failed health, no turn starts. One that has started is waiting for
        // other ranks. Revoking ends that wait and frees nothing. Where NCCL is too old for that, aborting is
        // the only way, and it does so before it frees anything.
        unsafe {
            if self.membership.health.check().is_ok() && self.context.driver.usable().is_ok() {
                _ = nccl.ncclCommDestroy(raw.0);
                return;
            }
            if self.latest.try_lock_for(Duration::from_millis(100)).is_none()
                && nccl.ncclCommRevoke(raw.0, 0).is_ok()
            {
                // The turn may be that of a group, which also waits for another communicator.
                drop(self.latest.lock());
            }
            _ = nccl.ncclCommAbort(raw.0);
        }
    }
}
