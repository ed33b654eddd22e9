//! The blocks that are resident on one host thread, and when more of them start.

use std::ops::Range;

use super::budget::{Budget, waiting_blocks};
use super::head_start::HeadStarts;
use super::watchdog::Watchdog;
use super::{ParallelObserver, Status};
use crate::exec::{Cluster, Context, ExecResult, Polling, Worker};
use crate::report::FindingKind;

/// How many neighbouring blocks may start out of order, and be made to overlap.
const GROUP: usize = 8;

/// For how many rounds resident blocks may change memory, with none ending, before they are taken to
/// be waiting all the same.
const MAX_ROUNDS_WITHOUT_EXIT: u64 = 32;

/// Runs some blocks in *rounds*, in each of which every resident one runs until it ends or waits.
///
/// More blocks start only when those that are resident get nowhere without them. So the usual launch
/// has one resident at a time, and none has more than the device would.
#[derive(Debug, Default)]
pub(super) struct ResidentBlocks {
    /// The ranks of the blocks that have yet to start.
    unstarted: Range<u32>,
    resident: Vec<Cluster>,
    spares: Spares,
    /// It has some of those that have yet to start, as far as the rest of this is concerned.
    pub head_starts: HeadStarts,
    rounds_without_exit: u64,
    /// Whether a block has polled global memory since anything last changed.
    polls_global: bool,
    watchdog: Watchdog,
    pub budget: Budget,
}

/// Finished blocks, whose storage and slots are used again.
#[derive(Debug, Default)]
pub(super) struct Spares {
    blocks: Vec<Cluster>,
    slots: usize,
}

impl Spares {
    pub(super) fn take(&mut self) -> Cluster {
        self.blocks.pop().unwrap_or_else(|| {
            self.slots += 1;
            Cluster::new(self.slots - 1)
        })
    }

    pub(super) fn put(&mut self, block: Cluster) {
        self.blocks.push(block);
    }
}

impl ResidentBlocks {
    /// Gives it the blocks to run next, once the last have finished.
    pub(super) fn assign(&mut self, ranks: Range<u32>) {
        self.unstarted = ranks;
    }

    pub(super) fn unfinished(&self) -> u64 {
        (self.resident.len() + self.unstarted.len()) as u64
    }

    /// Runs `ranks` to their ends, with nothing else to write what they may wait for.
    pub(super) fn run_all(
        &mut self,
        ranks: Range<u32>,
        worker: &mut Worker<'_, impl ParallelObserver>,
    ) -> ExecResult {
        self.assign(ranks);
        loop {
            match self.run(worker, u64::MAX)? {
                Status::Finished => return Ok(()),
                Status::Blocked => return self.report_deadlock(&worker.context),
                Status::Running | Status::Waiting => {}
            }
        }
    }

    /// Runs until the blocks end or only wait, or until the instruction count passes `deadline`.
    pub(super) fn run(
        &mut self,
        worker: &mut Worker<'_, impl ParallelObserver>,
        deadline: u64,
    ) -> ExecResult<Status> {
        let (mut has_changed, mut idle_rounds) = (false, 0);
        self.watchdog.resume();
        while !(self.resident.is_empty() && self.unstarted.is_empty()) {
            if has_changed && idle_rounds == 0 && worker.counters.instructions >= deadline {
                return Ok(Status::Running);
            }
            let before = (worker.counters.changes, self.unstarted.len());
            let clock_reads = worker.counters.clock_reads;
            self.run_round(worker)?;
            let (counters, context) = (&*worker.counters, &worker.context);
            if before != (counters.changes, self.unstarted.len()) {
                (has_changed, idle_rounds, self.polls_global) = (true, 0, false);
                self.watchdog = Watchdog::default();
                continue;
            }
            idle_rounds += 1;
            if counters.clock_reads != clock_reads {
                self.watchdog = Watchdog::default();
            }
            let status = match self.watchdog.has_cycled(&self.resident) {
                true if self.polls_global => Status::Blocked,
                true => return self.report_deadlock(context).map(|()| Status::Finished),
                false if self.polls_global && idle_rounds >= Watchdog::ROUNDS_TO_FIND_CYCLE => {
                    Status::Waiting
                }
                false => continue,
            };
            worker.observer.sample(context, self.resident[0].running_thread(context));
            return Ok(if has_changed { Status::Running } else { status });
        }
        Ok(Status::Finished)
    }

    fn run_round(&mut self, worker: &mut Worker<'_, impl ParallelObserver>) -> ExecResult {
        let (progress, running) = (worker.counters.progress(), self.resident.len());
        let mut all_wait_for_others = true;
        for block in std::mem::take(&mut self.resident) {
            all_wait_for_others &= self.run_block(block, worker)? != Some(Polling::Shared);
        }
        self.rounds_without_exit =
            if self.resident.len() == running { self.rounds_without_exit + 1 } else { 0 };
        let are_stuck = worker.counters.progress() == progress
            || self.rounds_without_exit > MAX_ROUNDS_WITHOUT_EXIT;
        if all_wait_for_others && (self.resident.len() <= 1 || are_stuck) {
            self.start_more(worker)?;
            self.rounds_without_exit = 0;
        }
        Ok(())
    }

    /// Starts as many blocks as are resident, or one. While each of them stops to wait for others or
    /// to yield, it goes on to a whole group, so that some come to a lock while another holds it.
    fn start_more(&mut self, worker: &mut Worker<'_, impl ParallelObserver>) -> ExecResult {
        let wanted = self.resident.len();
        let launch = worker.context.launch;
        for started in 1..=launch.fitting(launch.room) - wanted {
            let Some(rank) = self.unstarted.next() else { break };
            let own = (&mut self.spares, self.budget.precedent);
            let polling = match self.head_starts.take(rank, self.resident.len(), own, worker)? {
                Some(Some(block)) => self.run_block(block, worker)?,
                Some(None) => None,
                None => {
                    let mut block = self.spares.take();
                    block.start(block_at(&worker.context, rank), worker)?;
                    self.run_block(block, worker)?
                }
            };
            if started >= wanted
                && (polling != Some(Polling::Global) || self.resident.len() >= GROUP)
            {
                break;
            }
        }
        worker.check_memory_limit(|| {
            let others = self.spares.blocks.iter().chain(self.head_starts.waiting().flatten());
            self.resident.iter().chain(others).map(Cluster::host_bytes).sum()
        })
    }

    fn run_block(
        &mut self,
        mut block: Cluster,
        worker: &mut Worker<'_, impl ParallelObserver>,
    ) -> ExecResult<Option<Polling>> {
        let next = self.unstarted.start + self.head_starts.waiting().len() as u32;
        let polling = self.budget.run(&mut block, next, worker)?;
        self.polls_global |= polling == Some(Polling::Global);
        if polling.is_some() {
            self.resident.push(block)
        } else {
            self.spares.put(block)
        }
        Ok(polling)
    }

    pub(super) fn report_deadlock(&self, context: &Context<'_>) -> ExecResult {
        // Threads that poll global memory may be what the others wait for.
        let explained = self.resident.iter().find_map(|it| it.explain_wait(context));
        if let Some(finding) = explained.filter(|_| !self.polls_global) {
            return context.report(finding);
        }
        let detail = format!(
            "every thread that can run is waiting in a loop for memory that no thread changes{}",
            waiting_blocks(context, self.unstarted.start)
        );
        context.report(self.resident[0].hang(context, FindingKind::Deadlock, detail))
    }
}

/// Runs one block of the grid to its end, or else all of them.
pub(crate) fn run_one_or_all(
    block: Option<u32>,
    worker: &mut Worker<'_, impl ParallelObserver>,
) -> ExecResult {
    let (blocks, reach) = (worker.context.launch.blocks(), GROUP as u32);
    let rank = block.filter(|_| worker.context.launch.together == 1).and_then(|block| {
        let mut near = block.saturating_sub(reach)..blocks.min(block.saturating_add(reach));
        near.find(|&rank| block_at(&worker.context, rank) == block)
    });
    ResidentBlocks::default().run_all(rank.map_or(0..blocks, |rank| rank..rank + 1), worker)
}

/// The block that starts after `rank` others.
///
/// In order, a block would find its predecessors done whether or not it waits for them. So the
/// grid's first and last few blocks each start from both ends alternately, the last one first. Odd
/// seeds reverse that. No block goes far out of order, because real kernels wait for earlier
/// blocks and rely on those having started.
pub(super) fn block_at(context: &Context<'_>, rank: u32) -> u32 {
    let Context { kernel, launch, .. } = context;
    let (blocks, fit) = (launch.blocks(), launch.fitting(launch.resident_blocks) as u32);
    let most = fit.min(GROUP as u32);
    let size = if blocks <= most { blocks } else { most.min(blocks / 2) };
    // A block that does not fit beside the first must not take the place of one that does.
    let tail = (blocks - size).max(if blocks > fit { fit } else { 0 });
    let mut groups = [0..size, tail..blocks].into_iter().filter(|_| kernel.polls);
    let Some(Range { start, end }) = groups.find(|group| group.contains(&rank)) else {
        return rank;
    };
    let step = if launch.options.seed.is_multiple_of(2) { rank - start } else { end - 1 - rank };
    match kernel.communicates {
        true if step.is_multiple_of(2) => end - 1 - step / 2,
        true => start + step / 2,
        // Such blocks cannot tell, but the order of their atomics decides how floats round.
        false => start + step,
    }
}
