//! Lets the cores share the work of blocks that can learn of one another.
//!
//! Such blocks have to run one after another, but only where they touch memory that another may write. Most first
//! do much that is [private](Leash::Private), such as to load and sum their own tile. So a batch of them gets a
//! *head start*: the cores run each as far as it is private. They then go on one by one, in their usual order.
//!
//! Many kernels first take a ticket from a counter, and pass it round at a barrier. If head starts come to little,
//! later batches run one by one up to their first barrier, or their second, and have them from there.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use super::ParallelObserver;
use super::budget::{Budget, Precedent};
use super::resident::{Spares, block_at};
use crate::cores::Cores;
use crate::exec::{Cluster, Context, Counters, ExecResult, Leash, Log, Worker};
use crate::lanes::VectorRegister;
use crate::memory::{Global, WriteBuffer};

/// So many blocks end before any has a head start, which shows how long one takes.
const SAMPLE: u32 = 16;
const MIN_BATCH: usize = 8;
const MAX_BATCH: usize = 64;
/// For shorter blocks, moving one from core to core takes as long as running it.
const MIN_INSTRUCTIONS: u64 = 400;
const MAX_BARRIERS: u32 = 2;
/// About the most that the rest of a batch takes, unless it is so long that waking the cores no longer matters.
const SERIAL_TIME: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub(super) struct HeadStarts {
    /// How many barriers a block passes before it has one. Absent if none has.
    barriers: Option<u32>,
    /// The next blocks in order. One that has ended before its barrier is absent.
    waiting: VecDeque<Option<Cluster>>,
}

/// What a head start leaves behind.
struct Run<O> {
    observer: O,
    counters: Counters,
    log: Log,
    /// Empty, unless a pointer to shared memory has gone far astray.
    writes: WriteBuffer,
    ending: ExecResult,
}

impl HeadStarts {
    pub(super) fn enable(&mut self) {
        self.barriers = Some(0);
    }

    /// The blocks that have started, but that the scheduler has not taken.
    pub(super) fn waiting(&self) -> impl ExactSizeIterator<Item = Option<&Cluster>> {
        self.waiting.iter().map(Option::as_ref)
    }

    /// The block of that `rank`, unless it has yet to start. So many others are `resident`.
    pub(super) fn take<O: ParallelObserver>(
        &mut self,
        rank: u32,
        resident: usize,
        (spares, precedent): (&mut Spares, Precedent),
        worker: &mut Worker<'_, O>,
    ) -> ExecResult<Option<Option<Cluster>>> {
        if let Some(barriers) = self.barriers
            && self.waiting.is_empty()
            && let Some(ended) = rank.checked_sub(resident as u32).filter(|&ended| ended >= SAMPLE)
        {
            let usual = worker.counters.instructions / u64::from(ended);
            let count = batch_size(&worker.context, rank, resident);
            if usual >= MIN_INSTRUCTIONS && count >= MIN_BATCH {
                let mut batch = self.bring_to_barrier(
                    rank..rank + count as u32,
                    barriers,
                    (spares, precedent),
                    worker,
                )?;
                let gained = run(&mut batch, barriers > 0, 4 * usual, worker)?;
                if 3 * gained < usual * count as u64 {
                    self.barriers = (barriers < MAX_BARRIERS).then_some(barriers + 1);
                }
                batch.into_iter().rev().for_each(|(_, block)| self.waiting.push_front(Some(block)));
            }
        }
        Ok(self.waiting.pop_front())
    }

    /// Gives the blocks of `ranks` with their indices, once each has passed so many `barriers`. It stops at one that
    /// ends or waits before that, which goes with those that are waiting.
    fn bring_to_barrier(
        &mut self,
        ranks: std::ops::Range<u32>,
        barriers: u32,
        (spares, precedent): (&mut Spares, Precedent),
        worker: &mut Worker<'_, impl ParallelObserver>,
    ) -> ExecResult<Vec<(u32, Cluster)>> {
        let mut batch = Vec::new();
        for rank in ranks {
            let (index, mut block) = (block_at(&worker.context, rank), spares.take());
            if barriers > 0 {
                block.start(index, worker)?;
                worker.counters.leash = Leash::Barriers(barriers);
                let polling = Budget::after(precedent).run(&mut block, rank + 1, worker);
                let has_passed = std::mem::take(&mut worker.counters.leash) == Leash::Barriers(0);
                if polling?.is_none() {
                    spares.put(block);
                    self.waiting.push_back(None);
                    break;
                } else if !has_passed || block.has_postponed_access() {
                    self.waiting.push_back(Some(block));
                    break;
                }
            }
            batch.push((index, block));
        }
        Ok(batch)
    }
}

/// How many blocks from `rank` on fit on the device, and in a share of what the launch's views take on the host.
fn batch_size(Context { kernel, launch, .. }: &Context<'_>, rank: u32, resident: usize) -> usize {
    let registers = launch.thread_ids.len() * kernel.routines[0].registers;
    // The checks keep a few bytes for each of shared memory.
    let block_bytes = registers * size_of::<VectorRegister>() + 4 * launch.shared_bytes;
    let affordable = launch.view_bytes / 4 / block_bytes.max(1) as u64;
    (affordable.min((launch.blocks() - rank).into()) as usize)
        .min(launch.room - resident)
        .min(MAX_BATCH)
}

/// Gives each of `batch` a head start of at most about so many `instructions`, and says how many they have run.
fn run<O: ParallelObserver>(
    batch: &mut [(u32, Cluster)],
    have_started: bool,
    instructions: u64,
    worker: &mut Worker<'_, O>,
) -> ExecResult<u64> {
    let Context { launch, allocations, .. } = worker.context;
    let slots = Vec::from_iter(batch.iter_mut().map(|(_, block)| block.move_to(0)));
    let lend = |&slot| worker.observer.lend(&worker.context, slot, have_started);
    let observers = Vec::from_iter(slots.iter().map(lend));
    let (pages, cores) =
        (worker.global.pages(), Cores::new(launch.options.host_threads).kept_awake(SERIAL_TIME));
    let runs = cores.map(batch.iter_mut().zip(observers), |((index, block), mut observer)| {
        let (log, mut writes) = (RefCell::default(), WriteBuffer::default());
        let mut counters = Counters { leash: Leash::Private(instructions), ..Counters::default() };
        let (context, global) =
            (Context::new(launch, allocations, &log), Global::Buffered(pages, &mut writes));
        let mut worker = Worker::new(context, global, &mut observer, &mut counters);
        let ending = (if have_started { Ok(()) } else { block.start(*index, &mut worker) })
            .and_then(|()| block.run(&mut worker, u64::MAX, &mut |_, _| Ok(u64::MAX)).map(drop));
        Run { observer, counters, log: log.into_inner(), writes, ending }
    });

    let before = worker.counters.instructions;
    for ((run, (_, block)), slot) in runs.into_iter().zip(batch).zip(slots) {
        block.move_to(slot);
        let totals = &mut *worker.counters;
        totals.instructions += run.counters.instructions;
        totals.surcharge += run.counters.surcharge;
        totals.changes += 1;
        if let Some(stale_values) = totals.stale_values.as_mut().filter(|_| !have_started) {
            stale_values.start_block(slot);
        }
        if let Global::Direct(pages) = &mut worker.global {
            WriteBuffer::commit(&[run.writes], pages, cores)?;
        }
        worker.observer.take_back(&worker.context, slot, have_started, run.observer)?;
        worker.context.append_findings(run.log.findings).and(run.ending)?;
    }
    Ok(worker.counters.instructions - before)
}
