//! Waits and queries, which run the schedule on the thread that makes them.

use std::time::Duration;

use super::Machine;
use super::host::QUIET_PERIOD;
use super::machine::{Locked, State};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::order::Clock;
use crate::schedule::{Entry, StreamId};

/// Once the queues take this many slots, submitting first runs some work, as a driver's full queue
/// blocks.
const MAX_QUEUE_SLOTS: usize = 1000;

/// Work that the host can wait for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Work<'a> {
    /// What comes before this event.
    Before(&'a Event),
    /// Every host function, those that are queued meanwhile included.
    HostFunctions,
    /// Everything on every device, what is queued meanwhile included.
    All,
}

impl Work<'_> {
    fn is_done(self, state: &State) -> bool {
        match self {
            Self::Before(event) => event.time().is_some(),
            Self::HostFunctions => !state.schedule.has_host_functions() && state.host.is_idle(),
            Self::All => state.schedule.slots_used() == 0,
        }
    }

    /// What happens before its end, once it is done. A host function has told the host as it started.
    fn end(self, state: &State) -> Clock {
        match self {
            Self::Before(event) => event.clock().clone(),
            Self::HostFunctions => Clock::EMPTY,
            Self::All => state.schedule.order.after_all(),
        }
    }
}

/// Who waits, which decides for how long when no work can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waiter {
    /// It waits for any host function, and gives held work the machine's patience.
    Synchronize,
    /// It gives that patience to each host function too.
    Load,
    /// It does not wait for held work, and all drains share this timeout for each host function. It waits
    /// for other ranks only if it says so.
    Drain(Duration, bool),
}

impl Machine {
    /// Runs commands until `work` has finished.
    ///
    /// It waits for a host function for as long as that takes. It fails with [`Error::Held`] if work
    /// stays held for the machine's [patience](crate::Config::patience). If for that long nothing can
    /// run but kernels that wait, they are a deadlock, which loses the machine.
    pub fn synchronize(&self, work: Work<'_>) -> Result<()> {
        self.wait_for(work, Waiter::Synchronize)
    }

    fn wait_for(&self, work: Work<'_>, waiter: Waiter) -> Result<()> {
        let state = &mut self.lock()?;
        self.run_until(state, waiter, |state| work.is_done(state))?;
        let end = work.end(state);
        self.note_wait(state, &end);
        Ok(())
    }

    /// Like [`synchronize`](Self::synchronize), for a destructor, which must not hang.
    ///
    /// It fails at once with [`Error::Held`], and with [`Error::HostFunctionBlocked`] when this and
    /// earlier drains have waited for one host function for `timeout`, or the patience if that is less.
    /// It gives kernels that wait the same time. For [`Work::All`] a rank that waits counts as held, since the
    /// caller's own may be what it waits for.
    pub fn drain(&self, work: Work<'_>, timeout: Duration) -> Result<()> {
        let awaits_ranks = !matches!(work, Work::All);
        self.wait_for(work, Waiter::Drain(timeout.min(self.config.patience), awaits_ranks))
    }

    /// Whether `work` has finished. If not, it then runs some commands, more each time, so that a
    /// loop of queries ends soon. Such a loop also comes to a deadlock, as a wait would.
    pub fn query(&self, work: Work<'_>) -> Result<bool> {
        self.poll(|state| work.is_done(state), |state| work.end(state))
    }

    /// Waits as the driver does before it loads a module: for the host functions and concurrent launches
    /// that are queued now.
    ///
    /// Where that would hang on a GPU, it fails with [`Error::HostFunctionBlocked`] or a deadlock after
    /// the machine's patience. [`Module::load`](crate::Module::load) calls it.
    pub fn synchronize_for_load(&self) -> Result<()> {
        let mut state = self.lock()?;
        let mut ends = Vec::new();
        for stream in state.schedule.streams_that_may_block() {
            // Another device's rank may be waiting for the one that loads.
            if state.waits_for_ranks(stream) {
                continue;
            }
            let end = Event::default();
            state.push(stream, Entry::Record(end.clone()));
            ends.push(end);
        }
        self.run_until(&mut state, Waiter::Load, |_| ends.iter().all(|end| end.time().is_some()))
    }

    /// The same for the driver's other calls that wait for the whole device, of which `call` says what it
    /// does. It runs nothing unless some work could block.
    pub fn synchronize_for(&self, call: &'static str) -> Result<()> {
        let state = self.lock()?;
        let may_block = state.schedule.may_block() || !state.host.is_idle();
        drop(state);
        match may_block.then(|| self.synchronize_for_load()) {
            Some(Err(Error::HostFunctionBlocked(time))) => Err(Error::CallBlocked { call, time }),
            other => other.unwrap_or(Ok(())),
        }
    }

    /// Runs commands until `is_done`, which is asked after each.
    pub(super) fn run_until(
        &self,
        state: &mut Locked<'_>,
        waiter: Waiter,
        is_done: impl Fn(&State) -> bool,
    ) -> Result<()> {
        let (mut stuck_since, mut functions_ended) = (None, state.host.functions_ended);
        loop {
            state.advance();
            state.status()?;
            if is_done(state) {
                return Ok(());
            }
            let has_stepped = !state.schedule.is_paused() && self.step_with_grace(state);
            if has_stepped || functions_ended != state.host.functions_ended {
                (stuck_since, functions_ended) = (None, state.host.functions_ended);
                continue;
            }
            let (now, patience) = (state.idle_time(), self.config.patience);
            let timeout = if let Waiter::Drain(timeout, _) = waiter { timeout } else { patience };
            if matches!(waiter, Waiter::Drain(_, false))
                && !state.exchanges.is_empty()
                && state.host.is_idle()
            {
                match self.time_until_ranks_go_on(state) {
                    Some(Duration::ZERO) => continue,
                    _ => return Err(Error::Held),
                }
            }
            if let Some(left) = self.time_until_deadlock(state, timeout) {
                self.changed.wait_for(state, left);
                continue;
            }
            let host = &mut state.host;
            let since = match waiter {
                Waiter::Drain(..) if host.is_idle() => return Err(Error::Held),
                Waiter::Drain(..) if host.may_block => &mut host.drained_since,
                Waiter::Load if host.may_block => &mut stuck_since,
                _ if host.is_idle() => &mut stuck_since,
                _ => {
                    self.wait_for_host_function(state, &mut stuck_since);
                    continue;
                }
            };
            match timeout.checked_sub(now.saturating_sub(*since.get_or_insert(now))) {
                Some(left) => _ = self.changed.wait_for(state, left),
                None if host.is_idle() => return Err(Error::Held),
                None => return Err(Error::HostFunctionBlocked(timeout)),
            }
        }
    }

    /// Waits for a change while a host function runs, which may take any time.
    fn wait_for_host_function(&self, state: &mut Locked<'_>, since: &mut Option<Duration>) {
        let now = state.idle_time();
        match self.config.patience.checked_sub(now.saturating_sub(*since.get_or_insert(now))) {
            Some(left) => _ = self.changed.wait_for(state, left),
            None => {
                self.observer.iter().for_each(|observer| observer.is_kept_waiting());
                self.changed.wait(state);
            }
        }
    }

    /// `end` gives what happens before the end of the work.
    pub(super) fn poll(
        &self,
        is_done: impl Fn(&State) -> bool,
        end: impl Fn(&State) -> Clock,
    ) -> Result<bool> {
        let mut state = self.lock()?;
        state.advance();
        // A host that has left the devices alone for a while finds that they have been working.
        let was_quiet = state.failed_queries == 0 && state.last_submission.elapsed() > QUIET_PERIOD;
        let was_done = is_done(&state);
        let steps = if was_quiet { 1 << 20 } else { 1 << state.failed_queries.min(12) };
        state.failed_queries = state.failed_queries.saturating_add(u32::from(!was_done));
        for _ in 0..steps {
            if is_done(&state) || state.schedule.is_paused() {
                break;
            }
            if !self.step_with_grace(&mut state) {
                self.time_until_deadlock(&mut state, self.config.patience);
                break;
            }
            // More steps would only use up the budget of a kernel that waits for the host's next call.
            if state.schedule.is_stalled(state.host.is_idle()) {
                break;
            }
        }
        state.status()?;
        let is_done = was_done || (was_quiet && is_done(&state));
        if is_done {
            let end = end(&state);
            self.note_wait(&mut state, &end);
        }
        Ok(is_done)
    }

    /// Locks the machine once its queues have room. Work that is held may pile up.
    pub(super) fn lock_for_submission(&self, stream: StreamId) -> Result<Locked<'_>> {
        let (mut state, mut stuck_since) = (self.lock()?, None);
        while state.schedule.slots_used() >= MAX_QUEUE_SLOTS && !state.schedule.is_paused() {
            // What is queued behind a kernel must not keep out the work that it waits for.
            let State { schedule, host, .. } = &*state;
            if schedule.is_stalled(host.is_idle())
                && schedule.slots_used_by(stream) < MAX_QUEUE_SLOTS
            {
                break;
            }
            if self.step_with_grace(&mut state) {
                continue;
            }
            // Nor must what is queued behind a collective keep out the other ranks' calls.
            if !state.exchanges.is_empty() && state.schedule.slots_used_by(stream) < MAX_QUEUE_SLOTS
            {
                break;
            }
            match self.time_until_deadlock(&mut state, self.config.patience) {
                Some(left) => _ = self.changed.wait_for(&mut state, left),
                None if state.host.is_idle() => break,
                None => self.wait_for_host_function(&mut state, &mut stuck_since),
            }
        }
        state.status().map(|()| state)
    }
}
