//! Applies a block's accesses and synchronization to its clocks, and to the history of memory.

use rustc_hash::FxHashMap;
use twinhal_base::vector_clock::Timestamp;

use super::clock::{Clock, Time, async_time};
use super::deferred::{Class, DeferredAccesses, Stamp, Verdict};
use super::detector::Detector;
use super::flags::{BlockFlags, GridFlags, StrongAccess};
use super::happens_before::BlockClocks;
use super::history::History;
use super::overflow::Overflow;
use super::race::Race;
use super::record::{Kind, Record, Threads};
use super::scope::Topology;
use super::sector::Sector;
use super::thread_clocks::{FlagRead, Release, ThreadClocks};
use super::warp_access::WarpAccess;
use super::{bulk, classify};
use crate::exec::{Completion, Issuer, MbarrierEvent, MemoryAccess, Queue};
use crate::ir::{Proxy, Strength, WARPS_IN_WARPGROUP};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, WARP};
use crate::memory::{SECTOR, Scratchpad};
use crate::passes::{Burst, Site, Synchronization};

/// What concerns more than one block.
#[derive(Debug)]
pub(super) struct GridState {
    pub topology: Topology,
    pub history: History,
    pub overflow: Overflow,
    pub flags: GridFlags,
    pub synchronization: Synchronization,
    /// Whether one block can come to follow another.
    orders_blocks: bool,
    resident_blocks: usize,
    /// Those that have been found and not yet reported.
    pub races: Vec<Race>,
}

impl GridState {
    pub(super) fn new(topology: Topology) -> Self {
        Self {
            topology,
            history: History::new(topology.blocks(), topology.threads_per_block),
            overflow: Overflow::default(),
            flags: GridFlags::default(),
            synchronization: Synchronization::default(),
            orders_blocks: false,
            resident_blocks: 0,
            races: Vec::new(),
        }
    }

    /// Notes the start of a block, whose kernel `communicates` or not.
    pub(super) fn start_block(&mut self, synchronization: Synchronization, communicates: bool) {
        self.synchronization = synchronization;
        self.orders_blocks = communicates && synchronization.releases_to_blocks;
        self.resident_blocks += 1;
    }

    pub(super) fn finish_block(&mut self, block: u32, sites: &[Site]) {
        self.flags.finish_block(&self.topology, block);
        self.resident_blocks -= 1;
        // One access then races with all that the others of its kind do.
        if self.resident_blocks == 0 && !self.orders_blocks {
            self.history.thin(sites);
            self.overflow = Overflow::default();
        }
    }

    pub(super) fn host_bytes(&self) -> u64 {
        self.history.host_bytes() + self.overflow.host_bytes() + self.flags.host_bytes()
    }
}

/// What concerns one block alone.
#[derive(Debug, Default)]
pub(super) struct BlockState {
    pub clocks: BlockClocks,
    /// The history of shared memory. An earlier block's records are dropped as they are met.
    shared: Vec<Sector>,
    overflow: Overflow,
    deferred: DeferredAccesses,
    /// What asynchronous writes have put in shared memory, or are going to.
    async_values: Scratchpad,
    flags: BlockFlags,
    /// By warp and site, where the first lane of the last volatile load was.
    volatile_loads: FxHashMap<(usize, u32), u64>,
    /// What the access at hand has [found](Detector::found).
    found: Vec<(Clock, Timestamp)>,
    /// By barrier, the clocks of the warps that have arrived without waiting.
    arrivals: FxHashMap<u8, ThreadClocks>,
    mbarriers: FxHashMap<u32, MbarrierClocks>,
}

#[derive(Debug, Default)]
struct MbarrierClocks {
    /// The join of all arrivals so far.
    arrived: ThreadClocks,
    /// What that was when the last phase ended.
    last_phase: ThreadClocks,
}

impl BlockState {
    pub(super) fn start(&mut self, block: u32, warps: usize, shared_bytes: usize) {
        self.clocks.start(block, warps);
        self.shared.resize(shared_bytes.div_ceil(SECTOR), Sector::default());
        self.deferred.start(shared_bytes);
        self.overflow = Overflow::default();
        self.flags.clear();
        self.volatile_loads.clear();
        self.arrivals.clear();
        self.mbarriers.clear();
    }

    /// Drops the records of earlier blocks, where those of other blocks cannot be told from them.
    pub(super) fn forget_shared(&mut self) {
        self.shared.iter_mut().for_each(|sector| sector.0.clear());
    }

    /// Swaps what it keeps of its shared memory with what `other` does, so that its threads can access that.
    pub(super) fn swap_shared(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.shared, &mut other.shared);
        std::mem::swap(&mut self.overflow, &mut other.overflow);
        std::mem::swap(&mut self.async_values, &mut other.async_values);
        std::mem::swap(&mut self.flags, &mut other.flags);
        std::mem::swap(&mut self.mbarriers, &mut other.mbarriers);
    }

    /// Looks for an access that may come after the end of the block.
    pub(super) fn finish(&mut self) -> Option<Race> {
        self.clocks.sync_block();
        bulk::find_outliving(&self.clocks, &self.shared, &self.overflow)
    }

    /// Does what [`admit`](Self::admit) and [`access`](Self::access) do, for an access that is all of `issuer`.
    pub(super) fn access_for(
        &mut self,
        grid: &mut GridState,
        sites: &[Site],
        (warp, issuer): (usize, Issuer),
        access: &MemoryAccess<'_>,
    ) {
        if access.space == Space::Shared
            && issuer.is_recorded
            && self.admit(grid, sites, warp, access) == Verdict::RecordAll
        {
            self.record_deferred(grid, sites);
        }
        let access = self.warp_access(sites, warp, access);
        self.with_detector(grid, sites, access, |detector, shared, global, overflow| {
            detector.run_for(issuer, shared, global, overflow);
        });
        if !self.found.is_empty() {
            self.clocks.unseal(warp, &mut self.found);
        }
    }

    /// `warp` has waited for the products of its warpgroup that are numbered below `before`.
    pub(super) fn wait_for_products(&mut self, warp: usize, before: u32) {
        let (first, mut all) = (warp - warp % WARPS_IN_WARPGROUP, ThreadClocks::default());
        let before = &VectorRegister::splat(before);
        let completion = Completion { queue: Queue::WGMMA, lanes: LaneMask::ALL, before };
        for member in first..first + WARPS_IN_WARPGROUP {
            all.acquire(&self.clocks.completed(member, completion));
        }
        self.clocks.join(warp, LaneMask::ALL, &all);
    }

    /// Says what is to be done about an access by `warp`, which may be nothing more. It has to be told of all.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        grid: &mut GridState,
        sites: &[Site],
        warp: usize,
        access: &MemoryAccess<'_>,
    ) -> Verdict {
        let span = access.span;
        if access.space == Space::Shared {
            let (kind, time) = self.kind_and_time(sites, warp, access);
            let (class, may_wait) = classify::class_of(access, grid.synchronization);
            return self.deferred.add(
                span,
                Stamp { class, warp: warp as u8, kind, time },
                may_wait,
            );
        }
        let Some(ranges) = span.ranges().filter(|_| !access.is_strong) else {
            return Verdict::Record;
        };
        let ((kind, time), block) = (self.kind_and_time(sites, warp, access), self.clocks.block);
        let is_alone = grid.resident_blocks == 1 && !grid.orders_blocks;
        for (lane, count) in ranges {
            let (start, bytes) = (span.address(lane), count * span.bytes as usize);
            let threads =
                Threads { first: (warp * WARP + lane) as u16, stride: span.bytes as u8, extent: 0 };
            let first = Record { bytes: u32::MAX, block, time, kind, threads };
            // It does no harm that the rows so far are then recorded once more.
            if !(start as usize | bytes).is_multiple_of(SECTOR)
                || !grid.history.add_row(start, bytes / SECTOR, first, is_alone, sites)
            {
                return Verdict::Record;
            }
        }
        Verdict::Deferred
    }

    /// Lists a burst of reads of shared memory, if none of them can be part of a race yet, and says so.
    #[inline(always)]
    pub(super) fn defer_burst(
        &mut self,
        sites: &[Site],
        warp: usize,
        first: &MemoryAccess<'_>,
        burst: &Burst,
    ) -> bool {
        let (kind, time) = self.kind_and_time(sites, warp, first);
        self.deferred.add_burst(
            first.span,
            Stamp { class: Class::Read, warp: warp as u8, kind, time },
            burst,
        )
    }

    #[inline(always)]
    fn kind_and_time(
        &self,
        sites: &[Site],
        warp: usize,
        access: &MemoryAccess<'_>,
    ) -> (Kind, Time) {
        let kind = classify::classify(access, sites);
        let time = match access.operation {
            Some(operation) => async_time(operation),
            None if kind.is(Kind::AWAITED) => self.clocks.now_among_exchanges(warp),
            None => self.clocks.now(warp),
        };
        (kind, time)
    }

    /// Adds an access by `warp` to the history, as its `verdict` says, and the races that it is part of to
    /// those of `grid`.
    #[inline(always)]
    pub(super) fn access(
        &mut self,
        grid: &mut GridState,
        sites: &[Site],
        warp: usize,
        access: &MemoryAccess<'_>,
        verdict: Verdict,
    ) {
        let &MemoryAccess { span, stored, operation, .. } = access;
        let (is_shared, strength) = (span.space == Space::Shared, access.access.ordering.strength);
        if verdict == Verdict::RecordAll {
            self.record_deferred(grid, sites);
        }
        let is_update = strength == Strength::Volatile && self.updates(sites, warp, access);
        if verdict != Verdict::Deferred {
            let mut access = WarpAccess { is_update, ..self.warp_access(sites, warp, access) };
            access.is_idempotent &= !is_update;
            self.record(grid, sites, access);
        }
        if !self.found.is_empty() {
            self.clocks.unseal(warp, &mut self.found);
        }
        if let Some(stored) = stored.filter(|_| is_shared && operation.is_some()) {
            self.async_values.grow(self.shared.len() * SECTOR / 4, 0, false);
            self.async_values.write(span, stored.values);
        }
        if strength.scope().is_some() {
            self.pass_clocks(grid, sites, warp, access, None);
        }
    }

    /// Takes note of a volatile access, and says whether it puts back what another function has loaded from there.
    fn updates(&mut self, sites: &[Site], warp: usize, access: &MemoryAccess<'_>) -> bool {
        let (site, address) = (access.access.site, access.span.address(access.span.lanes.lowest()));
        if access.stored.is_none() {
            self.volatile_loads.insert((warp, site), address);
        }
        sites[site as usize].annotations.may_update
            && self.volatile_loads.iter().any(|(&(loader, _), &at)| (loader, at) == (warp, address))
    }

    #[inline(always)]
    fn warp_access<'a>(
        &self,
        sites: &[Site],
        warp: usize,
        access: &MemoryAccess<'a>,
    ) -> WarpAccess<'a> {
        let &MemoryAccess { span, stored, operation, .. } = access;
        let (is_shared, strength) = (span.space == Space::Shared, access.access.ordering.strength);
        let (kind, time) = self.kind_and_time(sites, warp, access);
        let proxy = operation.map_or(Proxy::Generic, |operation| operation.queue.proxy);
        WarpAccess {
            span,
            block: self.clocks.block,
            warp,
            kind,
            time,
            proxy: if proxy == Proxy::Async && !is_shared { Proxy::AsyncGlobal } else { proxy },
            is_read_only: strength == Strength::ReadOnly && !is_shared,
            is_idempotent: stored.is_some() && classify::is_idempotent(kind, sites),
            is_update: false,
            stored,
        }
    }

    /// Passes clocks through the flags of a strong access, or to those of its lanes that have been `stale`.
    pub(super) fn pass_clocks(
        &mut self,
        grid: &mut GridState,
        sites: &[Site],
        warp: usize,
        access: &MemoryAccess<'_>,
        stale: Option<LaneMask>,
    ) {
        if let Some(scope) = access.access.ordering.strength.scope() {
            let access = StrongAccess {
                access,
                warp,
                scope: grid.topology.reach(scope),
                site: &sites[access.access.site as usize],
                topology: &grid.topology,
                has_narrow_scopes: grid.synchronization.has_narrow_scopes,
                has_relaxed_stores: grid.synchronization.has_relaxed_stores,
                stale,
            };
            access.synchronize(&mut self.clocks, &mut self.flags, &mut grid.flags);
        }
    }

    #[inline(always)]
    fn record(&mut self, grid: &mut GridState, sites: &[Site], access: WarpAccess<'_>) {
        self.with_detector(grid, sites, access, |detector, shared, global, overflow| {
            detector.run(shared, global, overflow);
        });
    }

    #[inline(always)]
    fn with_detector(
        &mut self,
        grid: &mut GridState,
        sites: &[Site],
        access: WarpAccess<'_>,
        run: impl FnOnce(&mut Detector<'_>, &mut [Sector], &mut History, &mut Overflow),
    ) {
        let overflow = if access.span.space == Space::Shared {
            &mut self.overflow
        } else {
            &mut grid.overflow
        };
        let mut detector = Detector {
            access,
            async_values: &self.async_values,
            clocks: &self.clocks,
            sealed: &mut grid.flags.sealed,
            found: &mut self.found,
            synchronization: grid.synchronization,
            orders_blocks: grid.orders_blocks,
            sites,
            topology: &grid.topology,
            races: &mut grid.races,
            agreed: 0,
            observed: 0,
            unchanged: None,
        };
        run(&mut detector, &mut self.shared, &mut grid.history, overflow);
    }

    #[inline(never)]
    fn record_deferred(&mut self, grid: &mut GridState, sites: &[Site]) {
        let mut deferred = std::mem::take(&mut self.deferred);
        deferred.drain(|span, Stamp { warp, kind, time, .. }| {
            self.record(
                grid,
                sites,
                WarpAccess {
                    span,
                    block: self.clocks.block,
                    warp: warp.into(),
                    kind,
                    time,
                    proxy: Proxy::Generic,
                    is_read_only: false,
                    is_idempotent: false,
                    is_update: false,
                    stored: None,
                },
            );
        });
        self.deferred = deferred;
    }

    /// A barrier of every thread of the block that has not exited.
    #[inline(always)]
    pub(super) fn sync_block(&mut self, kernel: Synchronization) {
        self.clocks.sync_block();
        self.deferred.pass_barrier();
        if !self.overflow.is_empty() && !kernel.reaches_peers {
            self.overflow.retain(|_, kind| kind.is(Kind::ASYNC));
        }
    }

    /// `warp` arrives at a barrier and does not wait.
    pub(super) fn arrive(&mut self, barrier: u8, warp: usize) {
        self.arrivals.entry(barrier).or_default().join(&self.clocks.arrive(warp, LaneMask::ALL));
    }

    /// A barrier that is not block-wide lets the warps in `waiting` go on.
    pub(super) fn complete_barrier(&mut self, barrier: u8, waiting: LaneMask) {
        let mut all = self.arrivals.remove(&barrier).unwrap_or_default();
        waiting.for_each(|warp| all.join(&self.clocks.arrive(warp, LaneMask::ALL)));
        for warp in waiting {
            self.clocks.sync_warp(warp, LaneMask::ALL);
            self.clocks.join(warp, LaneMask::ALL, &all);
        }
    }

    pub(super) fn mbarrier(
        &mut self,
        grid: &mut GridState,
        warp: usize,
        address: u32,
        event: MbarrierEvent<'_>,
    ) {
        let mbarrier = self.mbarriers.entry(address).or_default();
        match event {
            MbarrierEvent::Initialized => *mbarrier = MbarrierClocks::default(),
            MbarrierEvent::Arrived { lanes, releases: true } => {
                mbarrier.arrived.join(&self.clocks.arrive(warp, lanes))
            }
            MbarrierEvent::Arrived { lanes, releases: false } => {
                let fenced =
                    self.clocks.fenced(warp).filter(|(group, _)| !(*group & lanes).is_empty());
                fenced.for_each(|(_, release)| mbarrier.arrived.acquire(&release.cta));
            }
            MbarrierEvent::Completed(completion) => {
                mbarrier.arrived.acquire(&self.clocks.completed(warp, completion));
            }
            MbarrierEvent::PhaseEnded => mbarrier.last_phase = mbarrier.arrived.clone(),
            MbarrierEvent::Passed { lanes, acquires: true } => {
                self.clocks.join(warp, lanes, &mbarrier.last_phase)
            }
            MbarrierEvent::Passed { lanes, acquires: false } => {
                let release =
                    Release { cta: mbarrier.last_phase.acquired.clone(), ..Release::default() };
                let read = FlagRead { acquires: None, relays: false };
                self.clocks.read_flag(warp, lanes, &release, read, &mut grid.flags.sealed);
            }
            MbarrierEvent::Overflowed(_) => {}
        }
    }
}
