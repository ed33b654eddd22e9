//! Shares a grid's blocks among the host's cores.
//!
//! Blocks that cannot communicate run in *waves* of *chunks*. Every chunk of a wave sees global memory
//! as the wave found it, and their write buffers are committed in order. How a grid is cut up depends
//! only on what its earlier blocks did, and so does every result, even that of a kernel with races. An
//! atomic whose result is not used is no communication: it is done over at the commit.
//!
//! A wave's chunks run in *batches*, which bound what the observer's copies keep. No chunk can tell
//! which batch it is in.
//!
//! The cores share all three phases: running a batch, by chunks, and comparing its accesses and committing the
//! wave, by shards of memory. One thread does only what takes a few steps for each chunk.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::budget::{Budget, Precedent};
use super::{ParallelObserver, ResidentBlocks, Totals};
use crate::cores::{Cores, lock};
use crate::exec::{
    Cancellation, Context, Counters, ExecResult, Log, PreparedLaunch, SectorCounter, Worker,
};
use crate::memory::{Global, Memory, WriteBuffer};

/// The instructions in a chunk: some hundred microseconds' worth, far more than starting one costs.
const CHUNK_INSTRUCTIONS: u64 = 10_000;
/// In a launch with large views, a chunk has fewer if its write buffer would take more than this.
const CHUNK_BYTES: u64 = 128 << 10;
/// Less work than so many chunks is not shared.
const MIN_CHUNKS: u64 = 8;
const FIRST_WAVE_CHUNKS: u64 = 32;
const MAX_CHUNKS: u64 = 256;

/// The host memory that the write buffers of an early wave may take between them is a share of the launch's
/// views, within these bounds: what one core's cache holds, and what those of many do.
const WAVE_BYTES: RangeInclusive<u64> = 1 << 20..=16 << 20;
/// What chunks may keep of the same memory, if that is more than half the size of the launch's views.
const DUPLICATED_BYTES: u64 = 256 << 10;
/// What they may keep beside that if each records its footprint, which covers the inputs too.
const FOOTPRINT_BYTES: u64 = 4 << 20;

/// Past so many buffered bytes for each instruction, merging and committing cost more than a few cores save.
const MAX_BYTES_PER_INSTRUCTION: u64 = 128;
/// Blocks whose atomic updates take more than this to buffer are run where they can be made at once.
const MAX_UPDATE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct Waves<O> {
    next_block: u32,
    /// How many the next wave has.
    chunks: u64,
    /// How many blocks each of those has.
    chunk_blocks: u64,
    committed_bytes: u64,
    /// What the observer has lately kept for a chunk.
    observer_bytes: u64,
    /// That of the waves before this one.
    precedent: Precedent,
    cores: Cores,
    runners: Vec<Runner<O>>,
    spare_buffers: Vec<WriteBuffer>,
}

/// What one host thread keeps from chunk to chunk.
#[derive(Debug)]
struct Runner<O> {
    resident: ResidentBlocks,
    observer: O,
}

/// Some consecutive blocks that have run, but whose effects nothing else has seen yet.
struct Chunk<S> {
    first: u32,
    writes: WriteBuffer,
    log: Log,
    instructions: u64,
    /// The most that one of its blocks cost.
    longest: u64,
    observer_bytes: u64,
    summary: S,
    ending: ExecResult,
}

impl<O: ParallelObserver> Waves<O> {
    /// With fewer blocks, no two are left to run side by side after the sample.
    pub(super) const MIN_BLOCKS: u32 = 3;

    /// Runs the first chunk in place. Gives the block after it, and waves for the rest if they pay.
    pub(super) fn sample(
        resident: &mut ResidentBlocks,
        worker: &mut Worker<'_, O>,
    ) -> ExecResult<(u32, Option<Self>)> {
        let blocks = worker.context.launch.blocks();
        worker.counters.scattered_sectors = Some(SectorCounter::new());
        resident.run_all(0..1, worker)?;
        let per_block = worker.counters.instructions.max(1);
        let next_block = (CHUNK_INSTRUCTIONS / per_block).clamp(1, blocks.into()) as u32;
        resident.run_all(1..next_block, worker)?;

        let Counters { instructions, atomic_updates, .. } = *worker.counters;
        let sectors = worker.counters.scattered_sectors.take().map_or(0, |sectors| sectors.count());
        let update_bytes = WriteBuffer::UPDATE_BYTES * atomic_updates;
        // At worst each is in a line of its own.
        let scattered_bytes = WriteBuffer::LINE_BYTES * sectors;
        let remaining =
            instructions.saturating_mul((blocks - next_block).into()) / u64::from(next_block);
        let (launch, bytes) = (worker.context.launch, scattered_bytes + update_bytes);
        let chunk_blocks = chunk_blocks(launch, next_block, instructions, bytes);
        let per_chunk = |bytes: u64| (bytes * chunk_blocks / u64::from(next_block)).max(1);
        let chunks = chunks_that_fit(launch, per_chunk(scattered_bytes))
            .min((wave_bytes(launch) / per_chunk(bytes)).clamp(2, FIRST_WAVE_CHUNKS));
        let pays = remaining >= MIN_CHUNKS * CHUNK_INSTRUCTIONS
            && chunks >= 2
            && bytes <= MAX_BYTES_PER_INSTRUCTION * instructions
            && update_bytes <= MAX_UPDATE_BYTES;
        let waves = pays.then(|| Self {
            next_block,
            chunks,
            chunk_blocks,
            committed_bytes: 0,
            observer_bytes: per_chunk(worker.observer.host_bytes()),
            precedent: resident.budget.precedent,
            cores: Cores::new(worker.context.launch.options.host_threads),
            runners: Vec::new(),
            spare_buffers: Vec::new(),
        });
        Ok((next_block, waves))
    }

    pub(super) fn next_block(&self) -> u32 {
        self.next_block
    }

    /// Runs and commits one wave, and says whether there is another.
    pub(super) fn run_next(
        &mut self,
        launch: &PreparedLaunch,
        memory: &mut Memory,
        totals: &mut Totals<O>,
    ) -> ExecResult<bool> {
        let (start, before) = (u64::from(self.next_block), totals.counters.instructions);
        let chunk_blocks = self.chunk_blocks;
        let end = u64::from(launch.blocks()).min(start + self.chunks * chunk_blocks);

        self.precedent.has_findings = !totals.log.borrow().findings.list.is_empty();
        let (mut buffers, mut ending, mut longest) = (Vec::new(), Ok(()), self.precedent.longest);
        while ending.is_ok() && u64::from(self.next_block) < end {
            let extra_room = if launch.options.footprint { FOOTPRINT_BYTES } else { 0 };
            let chunks = chunks_that_fit(launch, self.observer_bytes)
                + extra_room / self.observer_bytes.max(1);
            let blocks = chunks.clamp(1, MAX_CHUNKS) * chunk_blocks;
            let batch = self.next_block..end.min(u64::from(self.next_block) + blocks) as u32;
            self.next_block = batch.end;
            let chunks =
                self.run_batch(launch, memory, &totals.observer, batch, chunk_blocks as u32);
            self.observer_bytes =
                chunks.iter().map(|chunk| chunk.observer_bytes).max().unwrap_or(0);
            longest = chunks.iter().map(|chunk| chunk.longest).fold(longest, u64::max);
            ending = self.merge(launch, memory, totals, chunks, &mut buffers);
        }
        let bytes: u64 = buffers.iter().map(WriteBuffer::host_bytes).sum();
        WriteBuffer::commit(&buffers, &mut memory.pages, self.cores)?;
        ending?;

        self.precedent.longest = longest;
        self.committed_bytes += bytes;
        let (blocks, instructions) =
            (self.next_block - start as u32, totals.counters.instructions - before);
        self.chunk_blocks = self::chunk_blocks(launch, blocks, instructions, bytes);
        let allowance = wave_bytes(launch).max(self.committed_bytes / 16);
        let affordable = allowance / (bytes * self.chunk_blocks / u64::from(blocks)).max(1);
        self.chunks = affordable.clamp(2, MAX_CHUNKS);
        self.spare_buffers.append(&mut buffers);
        let has_ended = self.next_block == launch.blocks();
        let goes_on = !has_ended && bytes <= MAX_BYTES_PER_INSTRUCTION * instructions;
        if !goes_on {
            totals.observer.end_waves(&launch.kernel.linked, has_ended, self.cores);
        }
        Ok(goes_on)
    }

    /// Runs `blocks`, and gives their chunks in order, as far as the first that halts.
    fn run_batch(
        &mut self,
        launch: &PreparedLaunch,
        memory: &Memory,
        observer: &O,
        blocks: Range<u32>,
        chunk_blocks: u32,
    ) -> Vec<Chunk<O::Summary>> {
        let firsts = blocks.clone().step_by(chunk_blocks as usize);
        let threads = firsts.len().min(self.cores.count());
        let new = || Runner { resident: ResidentBlocks::default(), observer: observer.fork() };
        self.runners.resize_with(threads.max(self.runners.len()), new);
        let (queue, first_halted) =
            (Mutex::new((firsts, &mut self.spare_buffers)), AtomicU32::new(u32::MAX));
        let take = || {
            let (firsts, buffers) = &mut *lock(&queue);
            let first = firsts.next().filter(|&first| first < first_halted.load(Relaxed))?;
            let ranks = first..blocks.end.min(first.saturating_add(chunk_blocks));
            Some((ranks, buffers.pop().unwrap_or_default()))
        };
        let shares = self.cores.map(self.runners[..threads].iter_mut(), |runner| {
            let run = |(ranks, writes)| {
                runner.resident.budget = Budget::after(self.precedent);
                runner.run_chunk(launch, memory, ranks, writes, &first_halted)
            };
            Vec::from_iter(std::iter::from_fn(take).map(run))
        });
        let last = first_halted.into_inner();
        let mut chunks =
            Vec::from_iter(shares.into_iter().flatten().filter(|chunk| chunk.first <= last));
        chunks.sort_by_cached_key(|chunk| chunk.first);
        chunks
    }

    /// Adds `chunks` to `totals` until one halts, and their writes to those of the wave's `earlier` chunks.
    fn merge(
        &self,
        launch: &PreparedLaunch,
        memory: &Memory,
        totals: &mut Totals<O>,
        chunks: Vec<Chunk<O::Summary>>,
        earlier: &mut Vec<WriteBuffer>,
    ) -> ExecResult {
        let writes = Vec::from_iter(chunks.iter().map(|chunk| &chunk.writes));
        let unchanged = |index: usize, address| {
            let before = || {
                let buffers = earlier.iter().chain(writes[..index].iter().copied());
                let buffered = buffers.rev().find_map(|writes| writes.stored_byte(address));
                buffered.unwrap_or_else(|| memory.pages.byte(address))
            };
            writes[index].stored_byte(address).is_none_or(|byte| byte == before())
        };
        let summaries = Vec::from_iter(chunks.iter().map(|chunk| &chunk.summary));
        totals.observer.compare(&launch.kernel.linked, &summaries, &unchanged, self.cores);

        let context = Context::new(launch, &memory.allocations, &totals.log);
        for Chunk { writes, log, instructions, summary, ending, .. } in chunks {
            earlier.push(writes);
            totals.counters.instructions += instructions;
            context.append_output(&log)?;
            // A race with an earlier chunk comes first, as it may be the cause of what this one found.
            totals.observer.merge(&context, summary)?;
            context.append_findings(log.findings).and(ending)?;
        }
        Ok(memory.pages.check_limit(|| totals.observer.host_bytes())?)
    }
}

/// How many blocks make a chunk, if so many `blocks` have run so many `instructions` and buffered so many `bytes`.
fn chunk_blocks(launch: &PreparedLaunch, blocks: u32, instructions: u64, bytes: u64) -> u64 {
    let within = |limit: u64, amount: u64| limit * u64::from(blocks) / amount.max(1);
    let is_large = wave_bytes(launch) > *WAVE_BYTES.start();
    let most = if is_large { within(CHUNK_BYTES, bytes) } else { u64::MAX };
    within(CHUNK_INSTRUCTIONS, instructions).min(most).max(1)
}

fn wave_bytes(launch: &PreparedLaunch) -> u64 {
    (launch.view_bytes / 8).clamp(*WAVE_BYTES.start(), *WAVE_BYTES.end())
}

/// Chunks may each keep `bytes` about the same memory, and all of that must stay small beside it.
fn chunks_that_fit(launch: &PreparedLaunch, bytes: u64) -> u64 {
    DUPLICATED_BYTES.max(launch.view_bytes / 2) / bytes.max(1)
}

impl<O: ParallelObserver> Runner<O> {
    fn run_chunk(
        &mut self,
        launch: &PreparedLaunch,
        memory: &Memory,
        ranks: Range<u32>,
        mut writes: WriteBuffer,
        first_halted: &AtomicU32,
    ) -> Chunk<O::Summary> {
        writes.clear();
        let (first, log, mut counters) = (ranks.start, RefCell::default(), Counters::default());
        let context = Context::new(launch, &memory.allocations, &log);
        let global = Global::Buffered(&memory.pages, &mut writes);
        let mut worker = Worker::new(context, global, &mut self.observer, &mut counters);
        worker.cancellation = Some(Cancellation { first_halted, own: first });
        let ending = self.resident.run_all(ranks, &mut worker);
        if ending.is_err() {
            first_halted.fetch_min(first, Relaxed);
        }
        Chunk {
            first,
            writes,
            log: log.into_inner(),
            instructions: counters.instructions,
            longest: self.resident.budget.precedent.longest,
            observer_bytes: self.observer.host_bytes(),
            summary: self.observer.summarize(),
            ending,
        }
    }
}
