//! Bounds the time to a verdict, for blocks that do not end.
//!
//! The budget is for all the blocks that are resident together, and starts afresh whenever one ends.
//! Long before it runs out they are *overdue*. A launch that has a finding then stops. One that has none
//! first tries the blocks that a GPU would be running beside them, which may have one.

use std::cell::RefCell;

use super::ParallelObserver;
use crate::exec::{Cluster, Context, Counters, ExecResult, Halt, Log, Polling, Worker};
use crate::memory::{Global, WriteBuffer};
use crate::report::FindingKind;

/// Blocks are overdue after this share of the budget, and no sooner than at the default one.
const PATIENCE_DIVISOR: u64 = 32;
const MIN_PATIENCE: u64 = 1 << 23;
/// Nor are they before they have cost this many times as much as any that has ended.
const OUTLIER_FACTOR: u64 = 16;
/// At least so many blocks are tried, even if none of them ends either.
const MIN_TRIALS: u64 = 16;
/// Execution does not count what findings cost, such as a race that is allowed. That is added at this interval.
const LOOK_INTERVAL: u64 = 1 << 14;

/// What is known of the blocks that have ended.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Precedent {
    /// The most that was spent before one ended.
    pub longest: u64,
    /// Whether any has a finding that is not in the worker's own log.
    pub has_findings: bool,
}

#[derive(Debug, Default)]
pub(super) struct Budget {
    pub precedent: Precedent,
    /// The cost since a block last ended.
    spent: u64,
    has_tried_others: bool,
}

impl Budget {
    pub(super) fn after(precedent: Precedent) -> Self {
        Self { precedent, ..Self::default() }
    }

    /// Does what [`Cluster::run`] does. `next` is the rank of the first block that has not started.
    pub(super) fn run<O: ParallelObserver>(
        &mut self,
        block: &mut Cluster,
        next: u32,
        worker: &mut Worker<'_, O>,
    ) -> ExecResult<Option<Polling>> {
        let budget = worker.context.launch.options.instruction_budget;
        let patience = (budget / PATIENCE_DIVISOR)
            .max(MIN_PATIENCE)
            .max(self.precedent.longest.saturating_mul(OUTLIER_FACTOR));
        let start = cost(worker) - self.spent;
        let next_look = |worker: &Worker<'_, O>| {
            let left = patience.min(budget).saturating_sub(cost(worker) - start);
            worker.counters.cost() + left.min(LOOK_INTERVAL)
        };
        let polling = block.run(worker, next_look(worker), &mut |block, worker| {
            let (context, spent) = (&worker.context, cost(worker) - start);
            if spent <= patience.min(budget) {
                return Ok(next_look(worker));
            }
            let stop = |detail: String| {
                let mut finding = block.hang(context, FindingKind::BudgetExceeded, detail);
                if let Some((_, wait)) = block.explain_wait(context) {
                    finding.detail += &format!("; {}", wait.detail);
                    (finding.place, finding.related) = (wait.place, Some(wait.event));
                }
                context.report(finding)
            };
            if spent > budget {
                stop(format!("no block has ended within the budget of {budget} instructions{}", waiting_blocks(context, next)))?;
            }
            if !self.precedent.has_findings && !std::mem::replace(&mut self.has_tried_others, true) {
                try_others(worker, next)?;
            }
            if self.precedent.has_findings || context.has_findings() {
                stop(format!("no block has ended within {patience} instructions, which is the budget once a launch has a finding"))?;
            }
            Ok(next_look(worker))
        })?;
        self.spent = cost(worker) - start;
        if polling.is_none() {
            let longest = self.precedent.longest.max(self.spent);
            *self = Self::after(Precedent { longest, ..self.precedent });
        }
        Ok(polling)
    }
}

fn cost(worker: &Worker<'_, impl ParallelObserver>) -> u64 {
    worker.counters.cost() + worker.context.reporting_cost()
}

/// What a report of a hang adds, if the blocks from rank `next` on do not fit beside the others.
pub(super) fn waiting_blocks(context: &Context<'_>, next: u32) -> String {
    let (launch, together) = (context.launch, context.launch.together);
    let (unstarted, next) = ((launch.blocks() - next) * together, next * together);
    let fit = launch.fitting(launch.room) * together as usize;
    if unstarted == 0 || (next as usize) < fit {
        return String::new();
    }
    format!("; {unstarted} blocks have not started, and {fit} fit on the device at once")
}

/// Runs blocks from `next` on for a little while, each as if it were the only one to go on from here,
/// and keeps only their findings. The grid's last block goes first, as it has the ragged edge.
fn try_others<O: ParallelObserver>(worker: &Worker<'_, O>, next: u32) -> ExecResult {
    let Context { kernel, launch, allocations, .. } = worker.context;
    // What a block takes from the heap cannot be undone.
    if kernel.uses_heap {
        return Ok(());
    }
    let pages = worker.global.pages();
    let (mut ranks, mut counters) = (next..launch.blocks(), Counters::default());
    for rank in ranks.next_back().into_iter().chain(ranks.take(launch.resident_blocks)) {
        if counters.cost() > MIN_PATIENCE {
            break;
        }
        let deadline = counters.cost() + MIN_PATIENCE / MIN_TRIALS;
        let (log, mut writes) = (RefCell::<Log>::default(), WriteBuffer::default());
        let (mut observer, mut block) = (worker.observer.fork(), Cluster::new(0));
        let context = Context::new(launch, allocations, &log);
        let global = Global::Buffered(pages, &mut writes);
        let mut trial = Worker::new(context, global, &mut observer, &mut counters);
        let mut run = || -> ExecResult {
            block.start(super::resident::block_at(&context, rank), &mut trial)?;
            // One that waits for other blocks would wait in vain.
            while block.run(&mut trial, deadline, &mut |_, _| Err(Halt::Finding))?
                == Some(Polling::Shared)
            {}
            Ok(())
        };
        // However it has ended, only what it has found counts.
        _ = run();
        worker.context.append_findings(log.take().findings)?;
    }
    Ok(())
}
