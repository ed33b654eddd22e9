//! A resident block, and the order in which its warps take turns.

use std::hash::{Hash, Hasher};

use super::barrier::Barriers;
use super::interpreter::Interpreter;
use super::lsu::LoadStoreUnit;
use super::mbarrier::Mbarriers;
use super::route::Peer;
use super::warp::{Path, State, Warp};
use super::warpgroup::Warpgroups;
use super::{ActiveLanes, BlockEvent, Context, ExecResult, Halt, Leash, Observer, Polling, Worker};
use crate::lanes::{WARP, Wide, widest};
use crate::memory::Scratchpad;
use crate::report::{FindingKind, RawEvent, RawFinding};
use crate::seed::arbitrary;

/// What switching to a warp costs against the budget.
const TURN_COST: u64 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlockId {
    /// Its linear index in the grid.
    pub index: u32,
    pub position: [u32; 3],
    /// A small number that no other resident block of the same observer has.
    pub slot: usize,
}

/// A block's threads, as an observer sees them between turns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockThreads<'a> {
    pub context: &'a Context<'a>,
    pub block: &'a BlockId,
    pub warps: &'a [Warp],
}

impl BlockThreads<'_> {
    /// The first thread of one of the paths of `warp`.
    pub(crate) fn event(&self, warp: usize, path: &Path, action: &'static str) -> RawEvent {
        path.event(action, self.block.index, warp * WARP + path.lanes.lowest())
    }
}

/// The state of a block. One that has finished can be started again as another.
#[derive(Debug, Default)]
pub(crate) struct Block {
    pub(super) id: BlockId,
    pub(super) warps: Vec<Warp>,
    /// How many warps have threads that have not exited.
    live_warps: u32,
    pub(super) shared: Scratchpad,
    barriers: Barriers,
    pub(super) mbarriers: Mbarriers,
    warpgroups: Warpgroups,
    pub(super) peers: Vec<Peer>,
    /// The instructions of its last round, which the observer has yet to hear of.
    unsampled: u64,
}

impl Block {
    pub(super) fn has_ended(&self) -> bool {
        self.live_warps == 0
    }

    /// Whether a warp has put off an access, which it will make without being asked.
    pub(crate) fn has_postponed_access(&self) -> bool {
        self.warps.iter().any(|warp| warp.reordering.postponed.is_some())
    }

    pub(crate) fn start(
        &mut self,
        index: u32,
        worker: &mut Worker<'_, impl Observer>,
    ) -> ExecResult {
        let (context, launch) = (&worker.context, worker.context.launch);
        (self.id.index, self.id.position) = (index, launch.grid.position(index).axes());
        self.warps.resize_with(launch.thread_ids.len(), Warp::default);
        for (number, warp) in self.warps.iter_mut().enumerate() {
            warp.start(index, number, context);
        }
        self.live_warps = self.warps.len() as u32;
        if let Some(stale_values) = &mut worker.counters.stale_values {
            stale_values.start_block(self.id.slot);
        }
        self.shared.clear();
        let (words, seed) = (launch.shared_bytes / 4, launch.options.seed);
        self.shared.grow(words, seed, launch.tracking.unwritten_memory);
        self.shared.zero(context.kernel.shared.reserved.clone());
        self.barriers.clear();
        self.mbarriers.clear();
        self.warpgroups.clear();
        worker.observer.block_event(self.threads(context), &BlockEvent::Started)
    }

    /// Runs until the block ends, or until a round of turns in which some threads wait by looping.
    /// In that case it says what they are polling. One that its [`Leash`] stops waits for nothing but itself.
    ///
    /// After a turn that takes the worker's cost past `deadline`, `when_late` gives the next one, or halts.
    pub(crate) fn run<O: Observer>(
        &mut self,
        worker: &mut Worker<'_, O>,
        deadline: u64,
        when_late: &mut dyn FnMut(&Self, &Worker<'_, O>) -> ExecResult<u64>,
    ) -> ExecResult<Option<Polling>> {
        widest!(|wide| self.run_rounds(wide, worker, deadline, when_late))
    }

    #[inline(always)]
    fn run_rounds<O: Observer>(
        &mut self,
        wide: Option<Wide>,
        worker: &mut Worker<'_, O>,
        mut deadline: u64,
        when_late: &mut dyn FnMut(&Self, &Worker<'_, O>) -> ExecResult<u64>,
    ) -> ExecResult<Option<Polling>> {
        let (options, count) = (&worker.context.launch.options, self.warps.len());
        let first = arbitrary(options.seed, self.id.index.into()) as u32 as usize % count;
        loop {
            if self.live_warps > 0
                && worker.observer.is_due_for_a_sample(std::mem::take(&mut self.unsampled))
            {
                worker.observer.sample(&worker.context, self.running_thread(&worker.context));
            }
            let (mut polling, mut ran, before) = (None, false, worker.counters.instructions);
            for warp in
                (first..first + count).map(|turn| if turn < count { turn } else { turn - count })
            {
                if self.warps[warp].can_run() {
                    polling = polling.max(self.run_turn(wide, warp, worker)?);
                    ran = true;
                    if worker.counters.cost() > deadline && self.live_warps > 0 {
                        deadline = when_late(self, worker)?;
                    }
                    if worker.counters.leash == Leash::Barriers(0) {
                        return Ok(Some(Polling::Shared));
                    }
                }
            }
            self.unsampled = worker.counters.instructions - before;
            let context = &worker.context;
            if self.live_warps == 0 {
                worker.observer.block_event(self.threads(context), &BlockEvent::Finished)?;
                return Ok(None);
            }
            if !ran {
                context.report(self.deadlock(context))?;
            }
            if worker.cancellation.is_some_and(|cancellation| cancellation.is_due()) {
                return Err(Halt::Finding);
            }
            worker.check_memory_limit(|| 0)?;
            if let Leash::Private(most) = worker.counters.leash
                && !(before + 1..most).contains(&worker.counters.instructions)
            {
                return Ok(Some(Polling::Shared));
            }
            if polling.is_some() {
                return Ok(polling);
            }
        }
    }

    #[inline(always)]
    fn run_turn(
        &mut self,
        wide: Option<Wide>,
        number: usize,
        worker: &mut Worker<'_, impl Observer>,
    ) -> ExecResult<Option<Polling>> {
        let Worker { context, global, observer, counters, buffers, .. } = worker;
        let Self { id, warps, shared, barriers, mbarriers, warpgroups, peers, .. } = self;
        let warp = &mut warps[number];
        let before = warp.instructions;
        let polling = Interpreter {
            active: ActiveLanes::new(context, id, warp, counters),
            lsu: LoadStoreUnit { global: global.reborrow(), shared, buffers },
            mbarriers,
            warpgroups,
            peers,
            observer: *observer,
        }
        .run_turn(wide);
        counters.surcharge += TURN_COST;
        counters.instructions += warp.instructions - before;
        let polling = polling?;
        self.live_warps -= u32::from(warp.live.is_empty());
        barriers.arrive(context, id, warps, number, *observer)?;
        while let Some(barrier) = barriers.take_complete(self.live_warps) {
            counters.stale_values.iter_mut().for_each(|it| it.pass_barrier(id.slot));
            let is_block_wide = barrier.complete(context, id, warps, self.live_warps, *observer)?;
            if let Leash::Barriers(left) = &mut counters.leash {
                *left = left.saturating_sub(is_block_wide.into());
            }
        }
        Ok(polling)
    }

    pub(super) fn threads<'a>(&'a self, context: &'a Context<'a>) -> BlockThreads<'a> {
        BlockThreads { context, block: &self.id, warps: &self.warps }
    }

    /// Every group of threads that has not exited, with its warp's number.
    pub(super) fn paths(&self) -> impl Iterator<Item = (usize, &Path)> {
        self.warps.iter().flat_map(|warp| warp.paths.iter().map(|path| (warp.number, path)))
    }

    /// A thread to blame for a block that does not end: the furthest behind of those that can run.
    pub(crate) fn running_thread(&self, context: &Context<'_>) -> RawEvent {
        let (warp, path) =
            (self.paths().min_by_key(|(_, path)| (!path.state.can_run(), path.outermost_pc())))
                .expect("a resident block has a thread");
        self.threads(context).event(warp, path, "loop")
    }

    /// A finding at its [running thread](Self::running_thread), with the memory that this polls, if any.
    pub(crate) fn hang(
        &self,
        context: &Context<'_>,
        kind: FindingKind,
        detail: String,
    ) -> RawFinding {
        let event = self.running_thread(context);
        let polled = self.warps[event.thread / WARP].spin.polled();
        let regions = &context.launch.regions;
        let place = polled
            .map(|(space, at)| regions.place(Default::default(), space, at, context.allocations));
        RawFinding { place, ..RawFinding::new(kind, event, detail) }
    }

    /// Explains why no thread can run.
    fn deadlock(&self, context: &Context<'_>) -> RawFinding {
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
        let event = |(warp, path): (usize, &Path)| {
            let action = context.kernel.code[path.pc as usize].op.action();
            self.threads(context).event(warp, path, action)
        };
        RawFinding {
            related: self.paths().find(is_elsewhere).map(event),
            ..RawFinding::new(FindingKind::Deadlock, event((warp, path)), detail)
        }
    }

    pub(crate) fn host_bytes(&self) -> u64 {
        self.shared.host_bytes() + self.warps.iter().map(Warp::host_bytes).sum::<u64>()
    }
}

/// Covers what decides the block's future while memory does not change.
impl Hash for Block {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for warp in &self.warps {
            (&warp.paths, &warp.registers.values, warp.stacks.words()).hash(state);
            warp.reordering.postponed.as_ref().map(|access| access.turns).hash(state);
        }
    }
}
