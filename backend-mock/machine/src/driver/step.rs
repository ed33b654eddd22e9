//! Running one command.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use twinhal_ptx::{Footprint, Status};

use super::Machine;
use super::machine::{Locked, State};
use crate::command::{Command, Environment, Progress};
use crate::error::Result;
use crate::schedule::{Position, Task};

/// How long other streams wait for a host function. One that ends within it has a fixed place in
/// the schedule, and one that blocks cannot stop the work that would unblock it.
const HOST_FUNCTION_GRACE: Duration = Duration::from_millis(50);

impl Machine {
    /// Runs the next command, graph node or slice of a [concurrent](crate::Launch::concurrent) launch,
    /// even while the machine is [paused](Self::pause). Returns whether there was one that could run.
    pub fn step(&self) -> Result<bool> {
        let mut state = self.lock()?;
        let has_stepped = self.step_with_grace(&mut state);
        state.status().map(|()| has_stepped)
    }

    /// Runs all the work that can get further without the host, which is not ordered after it.
    pub fn run_ahead(&self) -> Result<()> {
        let mut state = self.lock()?;
        state.advance();
        while !state.schedule.is_stalled(state.host.is_idle()) && self.step_with_grace(&mut state) {
        }
        state.status()
    }

    /// Runs one command, and if that is a host function, gives it some time to end.
    pub(super) fn step_with_grace(&self, state: &mut Locked<'_>) -> bool {
        let host_was_idle = state.host.is_idle();
        let has_stepped = self.run_next(state);
        if host_was_idle {
            self.changed.wait_while_for(state, |state| !state.host.is_idle(), HOST_FUNCTION_GRACE);
        }
        if has_stepped && !state.schedule.suspended.is_empty() {
            // Another thread may be trying to submit what the launch waits for.
            MutexGuard::bump(state);
        }
        has_stepped
    }

    /// Runs one command, or hands it to the host thread. Returns whether there was one.
    pub(super) fn run_next(&self, state: &mut State) -> bool {
        state.advance();
        let Some((mut position, task)) = state.schedule.pick(state.host.is_idle()) else {
            return false;
        };
        if let Task::Start(command) = &task {
            position.kernel_on = command.kernel_on();
        }
        match (&self.observer, &task) {
            (Some(observer), Task::Start(command)) => observer.started(position.stream, command),
            (Some(observer), Task::Resume(_)) => observer.resumed(),
            (None, _) => {}
        }
        let multiprocessors = state.schedule.suspended.room_at(position);
        let progress = match task {
            Task::Start(Command::Host(function)) => {
                // The function can tell the program that the work before it has ended.
                let clock = state.schedule.clock_at(position);
                state.schedule.order.host.join(&clock);
                state.host.assign(position, function);
                self.changed.notify_all();
                return true;
            }
            Task::Start(Command::Collective(calls)) => {
                self.start_exchange(state, position, &calls);
                return true;
            }
            Task::Start(command) => {
                let seed = state.schedule.next_seed();
                let peers = self.connect(state, position, &command);
                self.in_environment(state, |environment| {
                    (environment.peers, environment.multiprocessors) = (peers, multiprocessors);
                    command.run(environment, seed)
                })
            }
            Task::Resume(launch) => self.in_environment(state, |environment| {
                environment.multiprocessors = multiprocessors;
                launch.resume(environment)
            }),
        };
        self.end_step(state, position, progress);
        true
    }

    /// Call it when no step is possible. If that is only because kernels are blocked, the host has
    /// `timeout` to submit what wakes them, and this returns how much of that is left. When none is, it
    /// loses the machine with a deadlock. Ranks that wait come first, with their own timeouts.
    pub(super) fn time_until_deadlock(
        &self,
        state: &mut State,
        timeout: Duration,
    ) -> Option<Duration> {
        if let Some(left) = self.time_until_ranks_go_on(state) {
            return Some(left);
        }
        let State { schedule, host, .. } = &*state;
        if !host.is_idle() || !schedule.is_stalled(true) || schedule.holds_work() {
            return None;
        }
        let now = state.idle_time();
        let left =
            timeout.saturating_sub(now.saturating_sub(*state.blocked_since.get_or_insert(now)));
        if left.is_zero() {
            let note = state.schedule.explain_stall();
            let (position, launch) = state.schedule.suspended.remove(0);
            let progress =
                self.in_environment(state, |environment| launch.finish(environment, &note));
            self.end_step(state, position, progress);
        }
        Some(left)
    }

    pub(super) fn in_environment<R>(
        &self,
        state: &mut State,
        run: impl FnOnce(&mut Environment<'_>) -> R,
    ) -> R {
        let (memory, start) = (&mut state.memory, Instant::now());
        let (config, reports, footprint) = (&self.config, &self.reports, Footprint::default());
        let (seed, multiprocessors, peers) = (config.seed, config.properties.multiprocessors, None);
        let result = run(&mut Environment {
            memory,
            config,
            reports,
            seed,
            footprint,
            peers,
            multiprocessors,
        });
        state.time_running += start.elapsed();
        result
    }

    /// If the command failed the machine is lost, as queued work has no other way to say so.
    pub(super) fn end_step(&self, state: &mut State, at: Position, mut progress: Result<Progress>) {
        if self.config.checks_order
            && let Ok(Progress::Finished(done)) = &progress
        {
            let spread = state.mappings.spread(&mut state.memory, &done.footprint);
            let published = self.in_environment(state, |it| it.publish(&done.footprint));
            progress = spread.and(published).and(progress);
        }
        let progress = self.check_order(state, at, progress);
        // A launch that was woken for nothing is still blocked.
        if !matches!(&progress, Ok(Progress::Suspended(it)) if it.status != Status::Running) {
            state.blocked_since = None;
        }
        let result = progress.and_then(|progress| match progress {
            Progress::Finished(done) => state.schedule.finish(at, &done, self.config.loop_budget),
            Progress::Suspended(launch) => {
                state.schedule.suspended.push(at, launch);
                Ok(())
            }
        });
        match result {
            Ok(()) => state.advance(),
            Err(cause) => self.lose(state, at.stream.device, cause),
        }
        self.changed.notify_all();
    }
}
