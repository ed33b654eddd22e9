//! Running the schedule on the thread that needs it.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use twinhal::backend::Command;
use twinhal::{Error, ErrorKind, Result};

use super::Schedule;
use super::execute::{Effect, execute};
use super::host::IDLE;
use super::schedule::{Job, Ticket};
use crate::device::Machine;

/// Once the queued items take this much room, submitting first runs some, as a driver's full queue
/// blocks.
const MOST_QUEUED: usize = 1000;

/// How long other streams wait for a host function. One that ends within it has a fixed place in
/// the schedule, and one that blocks cannot stop the work that would unblock it.
const HOST_GRACE: Duration = Duration::from_millis(50);

type Locked<'a> = MutexGuard<'a, Schedule>;

impl Machine {
    /// Runs work until `done`, which is asked after each step.
    pub(crate) fn run_until(
        &self,
        schedule: &mut Locked<'_>,
        done: impl Fn(&Schedule) -> bool,
    ) -> Result<()> {
        let mut stuck_since = None;
        loop {
            self.settle(schedule);
            schedule.health()?;
            if done(schedule) {
                return Ok(());
            }
            if !schedule.is_paused() && self.step_patiently(schedule) {
                stuck_since = None;
            } else if !schedule.host.is_free() {
                self.changed.wait(schedule);
            } else {
                let waited = stuck_since.get_or_insert_with(Instant::now).elapsed();
                let left = self.settings.patience.checked_sub(waited).ok_or_else(deadlock)?;
                self.changed.wait_for(schedule, left);
            }
        }
    }

    pub(crate) fn run_all(&self) -> Result<()> {
        self.run_until(&mut self.lock()?, |schedule| schedule.queued() == 0)
    }

    /// Waits for the host functions that are queued now, as the driver does to load a module. Where
    /// that would hang on a GPU, it fails here.
    pub(crate) fn outlast_host_functions(&self) -> Result<()> {
        let mut schedule = self.lock()?;
        let ends = schedule.mark_host_functions();
        let start = Instant::now();
        loop {
            self.settle(&mut schedule);
            schedule.health()?;
            if ends.iter().all(|end| end.time().is_some()) {
                return Ok(());
            }
            if schedule.is_paused() || !self.step_patiently(&mut schedule) {
                let left =
                    self.settings.patience.checked_sub(start.elapsed()).ok_or_else(|| {
                        let message =
                            "loading a module waits for a host function that does not end";
                        Error::new(ErrorKind::Deadlock, message)
                            .with_help("load modules beforehand")
                    })?;
                self.changed.wait_for(&mut schedule, left);
            }
        }
    }

    /// Answers a query. One that fails then runs some work, more each time, so polling ends soon.
    pub(crate) fn poll(&self, done: impl Fn(&Schedule) -> bool) -> Result<bool> {
        let mut schedule = self.lock()?;
        self.settle(&mut schedule);
        // A host that has left the device alone for a while finds that it has been working.
        let was_left_alone = schedule.polls == 0 && schedule.last_push.elapsed() > IDLE;
        let was_done = done(&schedule);
        let steps = if was_left_alone { 1 << 20 } else { 1 << schedule.polls.min(12) };
        schedule.polls = schedule.polls.saturating_add(u32::from(!was_done));
        for _ in 0..steps {
            if done(&schedule) || schedule.is_paused() || !self.step_patiently(&mut schedule) {
                break;
            }
        }
        schedule.health()?;
        Ok(was_done || (was_left_alone && done(&schedule)))
    }

    pub(crate) fn step_once(&self) -> Result<bool> {
        let mut schedule = self.lock()?;
        let stepped = self.step_patiently(&mut schedule);
        schedule.health().map(|()| stepped)
    }

    /// Keeps the queues short. Work that a test holds back may pile up.
    pub(super) fn make_room(&self, schedule: &mut Locked<'_>) -> Result<()> {
        while schedule.queued() >= MOST_QUEUED && !schedule.is_paused() {
            if self.step_patiently(schedule) {
                continue;
            }
            if schedule.host.is_free() {
                break;
            }
            self.changed.wait(schedule);
        }
        schedule.health()
    }

    /// Runs one job, and if that is a host function, gives it some time to end.
    fn step_patiently(&self, schedule: &mut Locked<'_>) -> bool {
        let host_was_free = schedule.host.is_free();
        let stepped = self.step(schedule);
        if host_was_free {
            self.changed.wait_while_for(schedule, |s| !s.host.is_free(), HOST_GRACE);
        }
        stepped
    }

    /// Runs one job, or hands it to the host thread. Returns whether there was one.
    pub(super) fn step(&self, schedule: &mut Schedule) -> bool {
        self.settle(schedule);
        let Some((ticket, job)) = schedule.pick() else { return false };
        self.recorder.note(ticket.stream, &job);
        if let Job::Command(Command::Host(function)) = job {
            schedule.host.give(ticket, function);
            self.changed.notify_all();
        } else {
            let effect = execute(self, &job, schedule.next_seed());
            self.conclude(schedule, ticket, effect);
        }
        true
    }

    /// Moves on from a job that has run. If it failed, the device is lost, as queued work has no
    /// other way to say so.
    pub(super) fn conclude(&self, schedule: &mut Schedule, ticket: Ticket, effect: Result<Effect>) {
        let finished = effect.and_then(|Effect { time, enter }| {
            schedule.spend(time);
            schedule.finish(ticket, enter, self.settings.loop_budget)
        });
        match finished {
            Ok(()) => self.settle(schedule),
            Err(error) if error.kind() == ErrorKind::DeviceLost => {
                schedule.lose(self.dump(ticket.stream.ordinal, error))
            }
            Err(error) => {
                schedule
                    .lose(Error::new(ErrorKind::DeviceLost, error.to_string()).with_cause(error));
            }
        }
        self.changed.notify_all();
    }

    pub(super) fn settle(&self, schedule: &mut Schedule) {
        // The contract of `free` rules out the only failure, an unknown address.
        schedule.settle(|address| _ = self.memory.lock().free(address));
    }
}

fn deadlock() -> Error {
    Error::new(ErrorKind::Deadlock, "the work that this call waits for is paused or held back")
        .with_help("drop the simulator's `Hold` first, or run the work with `step`")
}
