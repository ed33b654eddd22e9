//! Decides which of a grid's blocks run when, and on which host thread.
//!
//! A grid is first tried as a whole, by [`speculation`]. Failing that, blocks that can learn of one another run on one host thread, as a set of [`resident`] blocks, after
//! a [`head_start`] on all. The others run on all cores, in [`waves`]. Every decision depends on the program and the seed alone:
//! not on timing, the number of cores, the observer, or where the launch is suspended.

mod budget;
mod head_start;
mod resident;
mod speculation;
mod watchdog;
mod waves;

use std::cell::RefCell;

use resident::ResidentBlocks;
pub(crate) use resident::run_one_or_all;
use waves::Waves;

use crate::cores::Cores;
use crate::exec::{
    Context, Counters, ExecResult, Log, Observer, PreparedLaunch, StaleValues, Worker,
};
use crate::footprint::PageMaps;
use crate::ir::{Bulk, Instruction, Op};
use crate::isa::Type;
use crate::memory::{Global, Memory};
use crate::passes::Linked;

/// Where a launch stands after it has run for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It has ended, perhaps with a finding.
    Finished,
    /// It has more to do, and may have written something that other work is waiting for.
    Running,
    /// It has changed nothing since it was resumed, and is polling global memory. It may yet give up.
    Waiting,
    /// The same, but it will poll for ever unless something else writes that memory.
    Blocked,
}

/// Says whether the chunk with some index leaves the byte at an address as the blocks before it did.
pub(crate) type Unchanged<'a> = &'a (dyn Fn(usize, u64) -> bool + Sync);

/// An observer of which other host threads can have copies, each for blocks of its own.
pub(crate) trait ParallelObserver: Observer + Send + Sized {
    /// What a copy has seen that blocks elsewhere are concerned with.
    type Summary: Send;

    /// A copy that has seen nothing.
    fn fork(&self) -> Self;

    /// Sums up the blocks that have run since the last summary, and forgets them.
    fn summarize(&mut self) -> Self::Summary;

    /// Relates each of `chunks` to all the blocks before it, with none of which it is ordered.
    fn compare(
        &mut self,
        kernel: &Linked,
        chunks: &[&Self::Summary],
        unchanged: Unchanged<'_>,
        cores: Cores,
    );

    /// Takes in the next of the chunks that have been compared, and reports what that has found.
    fn merge(&mut self, context: &Context<'_>, chunk: Self::Summary) -> ExecResult;

    /// No more chunks will come. Unless the grid `has_ended`, its other blocks run here.
    fn end_waves(&mut self, kernel: &Linked, has_ended: bool, cores: Cores);

    /// Whether, of a launch in which nothing is wrong, it needs only the footprint and where the threads have gone.
    fn can_do_without_events(&self) -> bool;

    /// Takes in a `copy` that has been told no more of some blocks than where they have gone, and their `footprint`.
    fn add_unseen(&mut self, copy: Self, footprint: PageMaps);

    /// A copy that has in its slot 0 what this has in `slot`, for a block that will do only what is private. That
    /// block `has_started` here, or will start there.
    fn lend(&mut self, context: &Context<'_>, slot: usize, has_started: bool) -> Self;

    /// Takes that back, with what the copy has seen.
    fn take_back(
        &mut self,
        context: &Context<'_>,
        slot: usize,
        had_started: bool,
        copy: Self,
    ) -> ExecResult;
}

/// What the blocks that have run so far leave behind, beside memory.
#[derive(Debug)]
pub(crate) struct Totals<O> {
    pub observer: O,
    pub log: RefCell<Log>,
    pub counters: Counters,
}

impl<O: Observer> Totals<O> {
    /// A worker that writes straight to `memory`.
    #[inline(always)]
    fn worker<'a>(
        &'a mut self,
        launch: &'a PreparedLaunch,
        memory: &'a mut Memory,
    ) -> Worker<'a, O> {
        let context = Context::new(launch, &memory.allocations, &self.log);
        let global = Global::Direct(&mut memory.pages);
        Worker::new(context, global, &mut self.observer, &mut self.counters)
    }
}

/// A grid that is under way.
#[derive(Debug)]
pub(crate) struct Grid<O> {
    pub totals: Totals<O>,
    resident: ResidentBlocks,
    stage: Stage<O>,
}

#[derive(Debug)]
enum Stage<O> {
    Unstarted,
    Parallel(Waves<O>),
    Serial,
    /// It has run in lockstep, and has ended.
    Speculated,
}

impl<O: ParallelObserver> Grid<O> {
    pub(crate) fn new(observer: O) -> Self {
        let totals = Totals { observer, log: RefCell::default(), counters: Counters::default() };
        Self { totals, resident: ResidentBlocks::default(), stage: Stage::Unstarted }
    }

    /// Runs until the grid ends or only waits, or for at least `instructions`.
    pub(crate) fn run(
        &mut self,
        launch: &PreparedLaunch,
        memory: &mut Memory,
        instructions: u64,
    ) -> ExecResult<Status> {
        let Self { totals, resident, stage } = self;
        let (deadline, blocks) =
            (totals.counters.instructions.saturating_add(instructions), launch.blocks());
        if matches!(stage, Stage::Unstarted) && speculation::run(launch, memory, totals) {
            *stage = Stage::Speculated;
        }
        if let Stage::Unstarted = stage {
            *stage = Stage::Serial;
            if launch.communicates || blocks < Waves::<O>::MIN_BLOCKS {
                totals.counters.stale_values = StaleValues::of(launch);
                resident.assign(0..blocks);
                if !launch.kernel.linked.synchronization.uses_clusters {
                    resident.head_starts.enable();
                }
            } else {
                let (next, waves) = Waves::sample(resident, &mut totals.worker(launch, memory))?;
                let is_followed = |instruction: &Instruction| {
                    let update = match &instruction.op {
                        Op::Atomic(atomic) => Some((atomic.operator, atomic.ty)),
                        // A tensor's map may say that it holds floats.
                        Op::Bulk(Bulk::Copy(copy)) => {
                            copy.reduction.map(|(operator, ty)| (operator, ty.unwrap_or(Type::F32)))
                        }
                        _ => None,
                    };
                    update
                        .is_some_and(|(operator, ty)| totals.observer.follows_updates(operator, ty))
                };
                match waves.filter(|_| !launch.kernel.linked.code.iter().any(is_followed)) {
                    Some(waves) => *stage = Stage::Parallel(waves),
                    None => resident.assign(next..blocks),
                }
            }
        }
        memory.version += 1;
        if let Some(stale_values) = &mut totals.counters.stale_values {
            stale_values.resume(memory.version);
        }
        while let Stage::Parallel(waves) = stage {
            if !waves.run_next(launch, memory, totals)? {
                resident.assign(waves.next_block()..blocks);
                *stage = Stage::Serial;
            } else if totals.counters.instructions >= deadline {
                return Ok(Status::Running);
            }
        }
        resident.run(&mut totals.worker(launch, memory), deadline)
    }

    /// How many blocks have not ended, if they are running one by one.
    pub(crate) fn unfinished_blocks(&self) -> Option<u64> {
        matches!(self.stage, Stage::Serial | Stage::Speculated).then(|| self.resident.unfinished())
    }

    pub(crate) fn has_run_in_lockstep(&self) -> bool {
        matches!(self.stage, Stage::Speculated)
    }

    /// Reports that a grid which is [`Status::Blocked`] will stay so.
    pub(crate) fn report_deadlock(&self, launch: &PreparedLaunch, memory: &Memory) -> ExecResult {
        self.resident.report_deadlock(&Context::new(launch, &memory.allocations, &self.totals.log))
    }
}
