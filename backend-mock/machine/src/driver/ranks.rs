//! Communicators as callers use them, and the steps that run their calls.

use std::sync::Arc;
use std::time::Duration;

use twinhal_ptx::Usage;

use super::Machine;
use super::machine::State;
use super::wait::Waiter;
use crate::collective::{CollectiveCall, Joining, Rank, RankFault, Started, exchange, spoil};
use crate::command::{Completion, Progress, transfer_time};
use crate::error::{Error, Result};
use crate::order::Clock;
use crate::schedule::{Position, StreamId};

/// A [`Command::Collective`](crate::Command::Collective) that has started and not finished.
#[derive(Debug)]
pub(super) struct Exchange {
    position: Position,
    calls_left: usize,
    completion: Completion,
}

impl State {
    /// Whether `stream` has a collective that is waiting for other ranks.
    pub(super) fn waits_for_ranks(&self, stream: StreamId) -> bool {
        self.exchanges.values().any(|it| it.position.stream == stream)
    }
}

impl Machine {
    /// The number of a communicator that no rank has joined.
    pub fn new_communicator(&self) -> Result<u64> {
        Ok(self.lock()?.ranks.create())
    }

    /// Makes a device a rank, without [waiting](Self::await_ranks) for the others. It has to
    /// [`leave`](Self::leave) in the end. Fails with [`Error::Ranks`] if it clashes with another.
    pub fn join(&self, joining: Joining) -> Result<()> {
        let Rank { index, ranks, device, .. } = joining.rank;
        self.check_device(device)?;
        if index >= ranks {
            return Err(Error::InvalidValue(format!("there is no rank {index} among {ranks}")));
        }
        let joined = self.with_ranks(|state, now| state.ranks.join(joining, now))?;
        joined.map_err(Error::Ranks)
    }

    /// Waits until none of `ranks` [is waiting](Self::is_rank_waiting). Fails with [`Error::Ranks`] if one has.
    pub fn await_ranks(&self, ranks: &[Rank]) -> Result<()> {
        let failure = |state: &State| ranks.iter().find_map(|&rank| state.ranks.failure(rank));
        let is_over = |state: &State| {
            failure(state).is_some() || !ranks.iter().any(|&it| state.ranks.keeps_host_waiting(it))
        };
        let state = &mut self.lock()?;
        self.run_until(state, Waiter::Synchronize, is_over)?;
        failure(state).map_or(Ok(()), |finding| Err(Error::Ranks(finding)))
    }

    /// Whether the host of `rank` has to wait for others to join, or to [announce](Self::announce) calls.
    pub fn is_rank_waiting(&self, rank: Rank) -> Result<bool> {
        Ok(self.lock()?.ranks.keeps_host_waiting(rank))
    }

    /// Has to come before `calls` are submitted, or made nodes of a graph if they `are_captured`. They are one
    /// group, and may be for several streams.
    ///
    /// A rank's first collective, and its first message to or from a peer, have to [wait](Self::await_ranks)
    /// for the other ranks to get here.
    pub fn announce(&self, calls: &[CollectiveCall], are_captured: bool) -> Result<()> {
        self.with_ranks(|state, now| state.ranks.announce(calls, are_captured, now))
    }

    /// Fails `rank`, which ends its calls.
    pub fn abort_rank(&self, rank: Rank) -> Result<()> {
        self.with_ranks(|state, _| state.ranks.kill(rank, "has aborted the communicator"))
    }

    /// Says that `rank` makes no more calls, and has none queued.
    pub fn leave(&self, rank: Rank) -> Result<()> {
        self.with_ranks(|state, _| state.ranks.leave(rank))
    }

    /// For the end of a program: says that the ranks that are in no call make no more. Returns whether any is in one.
    pub fn dismiss_ranks(&self) -> Result<bool> {
        self.with_ranks(|state, _| state.ranks.dismiss())
    }

    /// Gives `fault` to the ranks that `device` has or gets, in place of an earlier one of its kind.
    pub fn inject_rank_fault(&self, device: usize, fault: RankFault) -> Result<()> {
        self.check_device(device)?;
        self.with_ranks(|state, _| state.ranks.inject(device, fault))
    }

    fn with_ranks<R>(&self, change: impl FnOnce(&mut State, Duration) -> R) -> Result<R> {
        let state = &mut self.lock()?;
        let now = state.idle_time();
        let result = change(state, now);
        self.finish_exchanges(state);
        Ok(result)
    }

    pub(super) fn start_exchange(
        &self,
        state: &mut State,
        position: Position,
        calls: &Arc<[CollectiveCall]>,
    ) {
        let completion = Completion::default();
        if calls.is_empty() {
            return self.end_step(state, position, Ok(Progress::Finished(completion)));
        }
        let exchange = Exchange { position, calls_left: calls.len(), completion };
        state.exchanges.insert(position.number, exchange);
        state.ranks.start(position.number, calls, state.idle_time());
        self.finish_exchanges(state);
    }

    /// Call it when no step is possible. Returns how long it is until a rank's wait ends, if there is one.
    pub(super) fn time_until_ranks_go_on(&self, state: &mut State) -> Option<Duration> {
        if state.ranks.is_empty() || state.schedule.is_paused() {
            return None;
        }
        let left = state.ranks.unblock(state.idle_time(), self.config.patience)?;
        if left.is_zero() {
            self.finish_exchanges(state);
        }
        Some(left)
    }

    /// Runs the calls that wait no more, and ends the commands that have no others.
    fn finish_exchanges(&self, state: &mut State) {
        while let Some(started) = state.ranks.ready.pop_front() {
            // There are none once the machine is lost.
            if !started.calls.iter().all(|(command, _)| state.exchanges.contains_key(command)) {
                continue;
            }
            if let Some((observer, _)) = self.observer.as_ref().zip(started.calls.first()) {
                observer.resumed();
            }
            let mut outcome = self.move_data(state, &started);
            for (command, call) in &started.calls {
                let Some(mut exchange) = state.exchanges.remove(command) else { continue };
                let ([input, output], completion) = (call.ranges(), &mut exchange.completion);
                completion.time += transfer_time(output.end - output.start);
                for (range, usage) in [(input, Usage::READ), (output, Usage::WRITE)] {
                    if self.config.checks_order && !range.is_empty() && outcome.is_ok() {
                        completion.footprint.add(range, usage);
                    }
                }
                exchange.calls_left -= 1;
                if exchange.calls_left > 0 && outcome.is_ok() {
                    state.exchanges.insert(*command, exchange);
                    continue;
                }
                let progress = std::mem::replace(&mut outcome, Ok(()));
                let progress = progress.map(|()| Progress::Finished(exchange.completion));
                self.end_step(state, exchange.position, progress);
            }
        }
        self.changed.notify_all();
    }

    fn move_data(&self, state: &mut State, started: &Started) -> Result<()> {
        let calls = Vec::from_iter(started.calls.iter().map(|(_, call)| call));
        if !started.are_matched {
            return Ok(calls.iter().try_for_each(|call| spoil(&mut state.memory, call))?);
        }
        state.schedule.spend(started.delay);
        // Whoever gets data comes after all that came before those who give it.
        let positions = |side: usize| {
            let calls = started.calls.iter().filter(|(_, call)| !call.ranges()[side].is_empty());
            Vec::from_iter(calls.map(|(command, _)| state.exchanges[command].position))
        };
        let (givers, takers, mut clock) = (positions(0), positions(1), Clock::EMPTY);
        givers.into_iter().for_each(|at| clock.join(&state.schedule.clock_at(at)));
        takers.into_iter().for_each(|at| state.schedule.join_at(at, &clock));
        Ok(self.in_environment(state, |it| exchange(it.memory, &calls, self.config.seed))?)
    }
}
