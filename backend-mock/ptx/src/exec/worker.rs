//! What one host thread runs blocks with.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::lsu::Buffers;
use super::{Context, ExecResult, Leash, Observer, StaleValues};
use crate::lanes::{VectorRegister, widest};
use crate::memory::{Global, SECTOR, Span};

#[derive(Debug)]
pub(crate) struct Worker<'a, O> {
    pub context: Context<'a>,
    pub global: Global<'a>,
    pub observer: &'a mut O,
    pub counters: &'a mut Counters,
    pub cancellation: Option<Cancellation<'a>>,
    pub(super) buffers: Buffers,
}

impl<'a, O: Observer> Worker<'a, O> {
    #[inline(always)]
    pub(crate) fn new(
        context: Context<'a>,
        global: Global<'a>,
        observer: &'a mut O,
        counters: &'a mut Counters,
    ) -> Self {
        Self {
            context,
            global,
            observer,
            counters,
            cancellation: None,
            buffers: Buffers::default(),
        }
    }

    /// Fails if what the observer keeps, and `extra` bytes more, would pass the limit on host memory.
    pub(crate) fn check_memory_limit(&self, extra: impl FnOnce() -> u64) -> ExecResult {
        Ok(self.global.check_limit(|| self.observer.host_bytes() + extra())?)
    }
}

/// What scheduling goes by. None of it depends on the observer, and only the surcharge on the checks.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub instructions: u64,
    /// What they have cost against the budget, beyond one unit each.
    pub surcharge: u64,
    /// Counts what a waiting thread could be waiting for: changes to memory and mbarriers, and exits.
    pub changes: u64,
    pub clock_reads: u64,
    /// How many threads' atomic updates of global memory there were.
    pub atomic_updates: u64,
    /// While they are being counted: the sectors of writable global memory that uncoalesced accesses touch.
    pub scattered_sectors: Option<SectorCounter>,
    /// While loads may find stale values: the writes that they could miss.
    pub stale_values: Option<StaleValues>,
    /// That of the block that is running.
    pub leash: Leash,
}

impl Counters {
    #[inline(always)]
    pub(crate) fn cost(&self) -> u64 {
        self.instructions + self.surcharge
    }

    /// Grows whenever a thread that is waiting in a loop could see something new.
    #[inline(always)]
    pub(crate) fn progress(&self) -> u64 {
        self.changes + self.clock_reads
    }
}

/// Estimates how many distinct sectors have been touched, by linear counting: it sets a bit for the hash
/// of each. That falls short as the bits run out, at about a megabyte's worth.
#[derive(Debug)]
pub(crate) struct SectorCounter(Box<[u64; Self::WORDS]>);

impl SectorCounter {
    const WORDS: usize = 512;

    pub(crate) fn new() -> Self {
        Self(Box::new([0; Self::WORDS]))
    }

    #[inline(never)]
    pub(super) fn add(&mut self, span: &Span) {
        widest!({
            let hashes = VectorRegister::from_fn(|lane| {
                let sector = (span.offsets.0[lane] / SECTOR as u32) ^ (span.base >> 32) as u32;
                sector.wrapping_mul(0x9e37_79b9) >> (u32::BITS - (64 * Self::WORDS).ilog2())
            });
            hashes.0.into_iter().for_each(|hash| self.0[hash as usize / 64] |= 1 << (hash % 64));
        });
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.iter().filter(|&&word| word != 0).map(|word| u64::from(word.count_ones())).sum()
    }
}

/// Tells a host thread that its work will be thrown away, as an earlier block has halted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cancellation<'a> {
    pub first_halted: &'a AtomicU32,
    pub own: u32,
}

impl Cancellation<'_> {
    pub(super) fn is_due(self) -> bool {
        self.first_halted.load(Relaxed) < self.own
    }
}
