//! Puts commands and the host through the [order check](crate::Config::checks_order).

use std::mem;
use std::sync::{Arc, LazyLock};

use twinhal_base::demangle;
use twinhal_ptx::{Finding, FindingKind, Footprint, Peers, Sharing};

use super::Machine;
use super::machine::State;
use crate::command::{Command, Progress};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::order::{Access, Clock, Conflict, Order, Origin, Party};
use crate::schedule::Position;

/// What an [`Observer`](crate::Observer) is told of a command that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ending<'a> {
    /// The call that submitted it.
    pub origin: &'a Origin,
    /// The device that it ran on, if it is a kernel or [stands for one](crate::Emulation::kernel_on).
    pub kernel_on: Option<usize>,
    /// What it touched, or why it has failed and loses the machine.
    pub outcome: Result<&'a Footprint, &'a Error>,
    /// What it did wrong, beside that.
    pub findings: Vec<Finding>,
    /// The earlier work that it is not ordered with, and should be.
    pub conflicts: Vec<Conflict>,
}

impl State {
    fn observe(&mut self, clock: &Clock) {
        self.schedule.order.host.join(clock);
        if self.schedule.slots_used() == 0 {
            self.schedule.order.prune();
        }
    }
}

impl Machine {
    /// Orders all that the host does from now on after `event`, which has been reached. Waits and
    /// queries do not, as a driver also waits where it promises a program nothing.
    pub fn observe(&self, event: &Event) -> Result<()> {
        self.lock().map(|mut state| state.observe(event.clock()))
    }

    /// Whether the host is ordered after `event`, directly or through other work.
    pub fn has_observed(&self, event: &Event) -> Result<bool> {
        self.between_commands(|has_observed| has_observed(event))
    }

    /// Runs `function` while no command does, and gives it [`has_observed`](Self::has_observed). It must
    /// not use the machine.
    pub fn between_commands<R>(
        &self,
        function: impl FnOnce(&dyn Fn(&Event) -> bool) -> R,
    ) -> Result<R> {
        let host = &self.lock()?.schedule.order.host;
        Ok(function(&|event| {
            event.time().is_some() && Order::has_ended_before(event.clock(), host)
        }))
    }

    /// Takes note of the host's own accesses, and gives their conflicts with the work that has ended.
    /// Those with work that has not come with its [`Ending`].
    pub fn access_from_host(&self, origin: &Origin, touched: &Footprint) -> Result<Vec<Conflict>> {
        let order = &mut self.lock()?.schedule.order;
        Ok(order.commit(&mut order.host.clone(), origin, Party::Host, None, touched))
    }

    /// Takes note that a wait or a query has found the work before `clock` finished.
    pub(super) fn note_wait(&self, state: &mut State, clock: &Clock) {
        if !self.config.checks_order {
            state.observe(clock);
        }
    }

    /// The call that the command at `at` comes from, if it is one that is checked.
    fn origin_at(&self, state: &State, at: Position) -> Option<Origin> {
        static UNKNOWN: LazyLock<Origin> = LazyLock::new(|| Arc::new(()));
        match self.config.checks_order {
            true => state.schedule.order.origin_of(at.stream.number),
            false => Some(Arc::clone(&UNKNOWN)),
        }
    }

    /// Gives what `command`, which is about to start, can synchronize with as it runs, if it can.
    pub(super) fn connect(
        &self,
        state: &mut State,
        at: Position,
        command: &Command,
    ) -> Option<Peers> {
        let Command::Launch(launch) = command else { return None };
        let kernel = launch.kernel.code();
        if !kernel.has_strong_accesses() || !launch.is_checked(&self.config) {
            return None;
        }
        let (origin, clock) = (self.origin_at(state, at)?, state.schedule.clock_at(at));
        let (handshake, peers) = state.schedule.order.connect(
            &clock,
            &origin,
            kernel,
            at.kernel_on,
            launch.grid.count(),
        );
        state.handshakes.insert(at.number, (handshake, Vec::new()));
        Some(peers)
    }

    /// Checks what a step has done. The observer is told of a command that has ended.
    pub(super) fn check_order(
        &self,
        state: &mut State,
        at: Position,
        mut progress: Result<Progress>,
    ) -> Result<Progress> {
        if let Some((handshake, conflicts)) = state.handshakes.get_mut(&at.number) {
            let accesses = match &mut progress {
                Ok(Progress::Suspended(launch)) => launch.take_accesses(),
                Ok(Progress::Finished(completion)) => mem::take(&mut completion.accesses),
                Err(_) => Vec::new(),
            };
            conflicts.extend(state.schedule.order.add_slice(handshake, &accesses));
            if !self.config.checks_order {
                let conflicts = mem::take(conflicts);
                self.report_races(state, &conflicts)?;
            }
        }
        let outcome = match &progress {
            Ok(Progress::Suspended(_)) => return progress,
            Ok(Progress::Finished(completion)) => Ok(&completion.footprint),
            Err(cause) => Err(cause),
        };
        // Only a launch that is checked has a footprint that names its kernel.
        if !self.config.checks_order && !outcome.is_ok_and(|it| it.kernel.is_some()) {
            return progress;
        }
        let Some(origin) = &self.origin_at(state, at) else { return progress };
        let (handshake, conflicts) = state.handshakes.remove(&at.number).unzip();
        let mut conflicts = conflicts.unwrap_or_default();
        if let Ok(footprint) = outcome {
            let mut clock = state.schedule.clock_at(at);
            let mirrored = state.mappings.mirror(footprint).map(|it| (it, clock.clone()));
            let order = &mut state.schedule.order;
            conflicts.extend(match handshake {
                None => order.commit(&mut clock, origin, Party::Device, at.kernel_on, footprint),
                Some(handshake) => {
                    let signals_host = footprint.patches.iter().any(|patch| {
                        patch.usage.sharing == Sharing::System
                            && state.memory.is_host_memory(patch.range.start)
                    });
                    let party = if signals_host { Party::DeviceWithHost } else { Party::Device };
                    order.disconnect(handshake, &mut clock, party, footprint)
                }
            });
            if let Some((footprint, start)) = mirrored {
                conflicts.extend(order.compare(&start, origin, &footprint));
            }
            state.schedule.join_at(at, &clock);
        }
        if !self.config.checks_order {
            self.report_races(state, &conflicts)?;
        } else if let Some(observer) = &self.observer {
            let (kernel_on, findings) = (at.kernel_on, self.take_findings());
            observer.ended(Ending { origin, kernel_on, outcome, findings, conflicts });
        }
        progress
    }

    /// Makes findings of conflicts between kernels.
    fn report_races(&self, state: &mut State, conflicts: &[Conflict]) -> Result<()> {
        for Conflict { address, accesses } in conflicts.iter().filter(|_| self.config.checks.races)
        {
            let side = |Access { writes, kernel, device, .. }: &Access| {
                let (kernel, location) = kernel.as_ref()?;
                let symbol = &kernel.signature().name;
                let (name, action) =
                    (demangle::name(symbol), if *writes { "write" } else { "read" });
                let is_allowed = self.config.allow.iter().any(|it| it.covers(symbol, location));
                let device = device.filter(|_| accesses[0].device != accesses[1].device);
                let device = device.map(|it| format!(" on GPU {it}")).unwrap_or_default();
                let line = format!("{action} by kernel \"{name}\"{device} at {location}");
                (!is_allowed).then(|| (name.to_string(), line))
            };
            let [Some((_, earlier)), Some((name, later))] = accesses.each_ref().map(side) else {
                continue;
            };
            let detail = format!(
                "nothing orders these accesses by different launches: {earlier}, and {later}"
            );
            let mut finding = Finding::without_code(FindingKind::Race, name, detail);
            finding.place = Some(state.memory.place(*address));
            if !self.findings().iter().any(|known| known.detail == finding.detail) {
                self.in_environment(state, |environment| environment.report(finding))?;
            }
        }
        Ok(())
    }
}
