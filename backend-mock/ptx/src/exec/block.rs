//! A resident block, and the order in which its warps take turns.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;

use super::barrier::Barriers;
use super::context::Context;
use super::machine::{Machine, Record};
use super::mbarrier::Phases;
use super::turn::Turn;
use super::undefined::Doubt;
use super::warp::{Path, State, Warp};
use super::{Flow, Halt};
use crate::check::races::BlockRaces;
use crate::lanes::WARP;
use crate::memory::Scratchpad;
use crate::report::{Actor, FindingKind, Incident};
use crate::seed::arbitrary;

/// Why a block stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Finished,
    /// Some of its threads loop on shared memory, which only its own threads can change.
    PollingShared,
    PollingGlobal,
}

#[derive(Debug, Default)]
pub(super) struct Block {
    pub warps: Vec<Warp>,
    pub common: Common,
    pub barriers: Barriers,
    /// How many warps have threads that have not exited.
    pub live_warps: u32,
}

/// What a block's warps share.
#[derive(Debug, Default)]
pub(super) struct Common {
    pub index: u32,
    pub position: [u32; 3],
    pub shared: Scratchpad,
    /// By their shared address.
    pub mbarriers: FxHashMap<u32, Phases>,
    pub races: Option<BlockRaces>,
    pub doubt: Option<Doubt>,
    instructions: u64,
}

impl Block {
    pub(super) fn start(&mut self, index: u32, context: &Context<'_>) {
        let (warps, options) = (context.thread_ids.len(), context.options);
        self.warps.resize_with(warps, Warp::default);
        for (number, warp) in self.warps.iter_mut().enumerate() {
            warp.start(number, context);
        }
        self.barriers.clear();
        self.live_warps = warps as u32;
        let common = &mut self.common;
        (common.index, common.instructions) = (index, 0);
        common.position = context.launch.grid.position(index).axes();
        common.shared.clear();
        common.shared.grow(context.shared_bytes / 4, options.seed, options.checks.unwritten);
        common.shared.zero(context.kernel.shared.reserved.clone());
        common.mbarriers.clear();
        common.doubt = None;
        if options.checks.races {
            let races =
                common.races.get_or_insert_with(|| BlockRaces::new(context.kernel, options.checks));
            races.restart(index, warps, context.shared_bytes);
        }
    }

    /// Runs until the block ends, or until a round of turns in which some threads wait by looping.
    pub(super) fn run(
        &mut self,
        machine: &mut Machine<'_>,
        record: &mut Record<'_>,
    ) -> Flow<Status> {
        let (options, count) = (machine.context.options, self.warps.len());
        let first = arbitrary(options.seed, self.common.index.into()) as u32 as usize % count;
        loop {
            let (mut polling, mut ran) = (None, false);
            for number in
                (first..first + count).map(|turn| if turn < count { turn } else { turn - count })
            {
                let warp = &mut self.warps[number];
                if !warp.can_run() {
                    continue;
                }
                let before = warp.instructions;
                let ending = Turn::take(machine, record, &mut self.common, warp);
                self.common.instructions += warp.instructions - before;
                record.instructions += warp.instructions - before;
                polling = polling.max(ending?);
                ran = true;
                self.live_warps -= u32::from(warp.live.is_empty());
                self.settle_barriers(number, machine, record)?;
            }
            if self.live_warps == 0 {
                return Ok(Status::Finished);
            }
            if !ran {
                record.report(self.deadlock(machine.context))?;
            }
            if self.common.instructions > options.instruction_budget {
                let detail = format!(
                    "the block is still running after {} instructions",
                    options.instruction_budget
                );
                record.report(Incident::new(
                    FindingKind::BudgetExceeded,
                    self.running_thread(),
                    detail,
                ))?;
            }
            if machine.cancellation.is_some_and(|cancellation| cancellation.is_due()) {
                return Err(Halt::Finding);
            }
            machine.afford(record, 0)?;
            if let Some(status) = polling {
                return Ok(status);
            }
        }
    }

    /// Every group of threads that has not exited, with its warp's number.
    fn paths(&self) -> impl Iterator<Item = (usize, &Path)> {
        self.warps.iter().flat_map(|warp| warp.paths.iter().map(|path| (warp.number, path)))
    }

    pub(super) fn actor(&self, warp: usize, path: &Path, action: &'static str) -> Actor {
        path.actor(action, self.common.index, warp * WARP + path.lanes.lowest())
    }

    /// A thread to blame for a block that does not end: the furthest behind of those that can run.
    pub(super) fn running_thread(&self) -> Actor {
        let (warp, path) =
            (self.paths().min_by_key(|(_, path)| (!path.state.can_run(), path.outermost_pc())))
                .expect("a resident block has a thread");
        self.actor(warp, path, "loop")
    }

    /// Explains why no thread can run.
    fn deadlock(&self, context: &Context<'_>) -> Incident {
        let (warp, path) = (self.paths().min_by_key(|(_, path)| path.state != State::Converging))
            .expect("a resident block has a thread");
        let is_elsewhere = |(number, other): &(usize, &Path)| {
            (other.pc, other.state) != (path.pc, path.state)
                && (*number == warp || path.state != State::Converging)
        };
        let detail = match path.state {
            State::Converging => {
                "wrong warp mask: lanes wait for others that are named in the mask and never come"
            }
            _ => "barrier divergence: threads wait at a barrier for others that never come",
        };
        let action = |path: &Path| context.kernel.code[path.pc as usize].op.action();
        Incident {
            related: self
                .paths()
                .find(is_elsewhere)
                .map(|(warp, other)| self.actor(warp, other, action(other))),
            ..Incident::new(FindingKind::Deadlock, self.actor(warp, path, action(path)), detail)
        }
    }

    pub(super) fn host_bytes(&self) -> u64 {
        self.common.shared.host_bytes() + self.warps.iter().map(Warp::host_bytes).sum::<u64>()
    }
}

/// Covers what decides the block's future while memory does not change.
impl Hash for Block {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for warp in &self.warps {
            (&warp.paths, &warp.registers.columns, &warp.stacks).hash(state);
        }
    }
}
