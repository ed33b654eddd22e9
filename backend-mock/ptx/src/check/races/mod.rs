//! Finds data races in shared and global memory, by the memory consistency model of the PTX ISA.
//!
//! # What a race is
//!
//! - An *actor* makes accesses in order. It is a thread, or one of a thread's queues of asynchronous
//!   operations, such as its `cp.async` copies.
//! - Two accesses *conflict* if they share a byte and at least one of them writes.
//! - They are *morally strong* if both are atomic or volatile, and the scope of each (CTA, cluster, GPU
//!   or system) holds the other's thread.
//! - One *happens before* another if a chain of these leads from it to the other: the order of one
//!   actor; a barrier; a release that an acquire reads from, within its scope; the start of an
//!   asynchronous operation, which follows its thread; and a wait for that operation's completion.
//! - Every access goes through a *proxy*, which for threads is the generic one. A write happens before
//!   an access through a different, non-generic proxy only if the chain includes a fence for that proxy.
//!
//! A *data race* is a pair of conflicting accesses that are not morally strong, of which neither happens
//! before the other. So a verdict depends on the synchronization that a kernel performs, not on how its
//! warps happened to interleave. The [rules](crate::rules) make the exceptions that real kernels need.
//!
//! No synchronization reaches the read-only cache. A load through it that any write happens before is a
//! finding of its own.
//!
//! # The algorithm
//!
//! It is a vector-clock detector in the manner of FastTrack (Flanagan and Freund, 2009). Memory keeps
//! an *epoch* (an actor and its time) for each access that a later one could race with, and an access
//! is compared with the epochs of the bytes that it touches. As in BARRACUDA (Eizenberg et al., 2017),
//! threads that synchronize together share their clocks, so that a barrier costs one number.
//!
//! | module | job |
//! |---|---|
//! | [`clock`], [`thread_clocks`], [`warp_clocks`], [`happens_before`] | what happens before each thread of a block |
//! | [`flags`], [`release_table`], [`archive`], [`encoding`] | what has been released through each flag |
//! | [`sealed`], [`journal`], [`search`] | what has come by way of many locks |
//! | [`record`], [`rows`], [`sector`], [`packed`], [`history`] | the epochs in memory |
//! | [`deferred`] | keeps out of those the accesses to shared memory that plainly do not race |
//! | [`retention`], [`overflow`], [`prefix_tree`] | which of many unordered epochs are kept, and where |
//! | [`warp_access`], [`detector`], [`relation`], [`race`] | compare one access with those |
//! | [`merge`] | compares the histories of blocks that have run on different host threads |
//! | [`bulk`] | does that for bulk copies and `wgmma`, and finds the accesses that outlive a block |
//! | [`peers`], [`predecessor`] | what passes to and from other launches |
//! | [`block`] | applies a block's accesses and synchronization to all of these |

mod archive;
mod block;
mod bulk;
mod classify;
mod clock;
mod deferred;
mod detector;
mod encoding;
mod flags;
mod happens_before;
mod history;
mod journal;
mod merge;
mod overflow;
mod packed;
mod peers;
mod predecessor;
mod prefix_tree;
mod race;
mod record;
mod relation;
mod release_table;
mod retention;
mod rows;
mod scope;
mod sealed;
mod search;
mod sector;
#[cfg(test)]
mod tests;
mod thread_clocks;
mod warp_access;
mod warp_clocks;

use std::ops::Range;
use std::sync::Arc;

use block::{BlockState, GridState};
pub use clock::Clock;
use clock::FIRST_EXTERNAL;
use deferred::Verdict;
pub(crate) use merge::ChunkHistory;
use merge::ShardedHistory;
use peers::Connection;
pub use peers::{FIRST_WORK_KEY, Peers, Trace, seen_key};
use predecessor::Predecessor;
use race::{Cause, Race, RaceSide};
use scope::Topology;
use twinhal_base::vector_clock::Interned;

use super::slot_mut;
use crate::cores::Cores;
use crate::error::{Error, ErrorKind};
use crate::exec::{ActiveLanes, BlockEvent, BlockThreads, Context, Effect, ExecResult};
use crate::exec::{CLUSTER_BARRIER, MbarrierEvent, MemoryAccess, Observer, WarpEvent};
use crate::footprint::Footprint;
use crate::ir::{Access, Fence, Op, Proxy};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, WARP};
use crate::launch::{Checks, Launch};
use crate::memory::{SECTOR, Span};
use crate::module::Kernel;
use crate::passes::{Burst, Linked};
use crate::report::{FindingKind, RawFinding};
use crate::rules::WarpOrdering;
use crate::schedule::Unchanged;

#[derive(Debug)]
pub(super) struct RaceChecker {
    /// Whether shuffles, votes and matrix instructions order nothing, as CUDA has it.
    strict: bool,
    /// Whether another check reports an access to a region that is not made through it, or not permitted.
    checks_bounds: bool,
    grid: GridState,
    /// It has all of the grid's history while blocks run in parallel.
    merged: ShardedHistory,
    blocks: Vec<BlockState>,
    connection: Option<Connection>,
    lender_has_acquired: bool,
    predecessor: Option<Arc<Predecessor>>,
}

impl Observer for RaceChecker {
    #[inline(always)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        if let Some(predecessor) =
            self.predecessor.as_ref().filter(|_| access.space == Space::Global)
        {
            predecessor.check(&self.blocks[active.block.slot].clocks, active, &{ *access })?;
        }
        if !self.can_race(access) {
            return Ok(());
        } else if active.route.peer.is_some() || active.route.issuer.is_some() {
            return self.check_routed(active, &{ *access });
        } else if access.is_strong
            && self.checks_bounds
            && access.region.is_some_and(|it| it.is_only_atomic)
        {
            // It races with nothing, but may acquire from other work.
            return self.check(active, *access, Verdict::Deferred);
        }
        let (sites, block) =
            (active.context.kernel.sites_in(access.space), &mut self.blocks[active.block.slot]);
        match block.admit(&mut self.grid, sites, active.warp.number, access) {
            Verdict::Deferred if !access.is_strong => Ok(()),
            verdict => self.check(active, *access, verdict),
        }
    }

    #[inline(always)]
    fn tells_lanes_apart(&self, read: &MemoryAccess<'_>) -> bool {
        self.can_race(read) || self.has_acquired() || self.predecessor.is_some()
    }

    #[inline(always)]
    fn burst(&mut self, active: &ActiveLanes<'_>, first: &MemoryAccess<'_>, burst: &Burst) -> bool {
        if first.space != Space::Shared {
            return !self.tells_lanes_apart(first);
        }
        let sites = active.context.kernel.sites_in(Space::Shared);
        !self.grid.synchronization.reaches_peers
            && self.blocks[active.block.slot].defer_burst(sites, active.warp.number, first, burst)
    }

    #[inline(always)]
    fn warp_event(&mut self, active: &ActiveLanes<'_>, event: &WarpEvent<'_>) -> ExecResult {
        let (block, warp) = (&mut self.blocks[active.block.slot], active.warp.number);
        let clocks = &mut block.clocks;
        let mut order_lanes = |ordering, lanes| match ordering {
            WarpOrdering::None => {}
            WarpOrdering::Exchange => clocks.exchange(warp, lanes),
            WarpOrdering::Barrier => clocks.sync_warp(warp, lanes),
        };
        match *event {
            WarpEvent::Collective { participants, path, .. } => {
                let ordering = active.context.listing().warp_ordering(path.pc, self.strict);
                for group in participants.groups() {
                    let lanes =
                        if group.includes(active.warp.live) { LaneMask::ALL } else { group };
                    order_lanes(ordering, lanes);
                }
            }
            WarpEvent::MatrixTransfer => {
                order_lanes(
                    active.context.listing().warp_ordering(active.path.pc, self.strict),
                    LaneMask::ALL,
                );
            }
            WarpEvent::Fence { lanes, fence } => {
                clocks.fence(
                    warp,
                    lanes,
                    Fence { scope: self.grid.topology.reach(fence.scope), ..fence },
                );
            }
            WarpEvent::StaleRead(access, lanes) => {
                block.pass_clocks(
                    &mut self.grid,
                    &active.context.kernel.sites,
                    warp,
                    access,
                    Some(lanes),
                );
            }
            WarpEvent::LateRead(access) => return self.check(active, *access, Verdict::Record),
            WarpEvent::Free { access, lane, block } => {
                return self.free(active, access, lane, block);
            }
            WarpEvent::ProxyFence { lanes, proxy } => clocks.proxy_fence(warp, lanes, proxy),
            WarpEvent::AsyncWait(completion) => clocks.wait(warp, completion),
            WarpEvent::Mbarrier(address, event) => {
                self.swap_with_peer(active);
                self.blocks[active.block.slot].mbarrier(&mut self.grid, warp, address, event);
                self.swap_with_peer(active);
            }
            WarpEvent::GridDependency(lanes) if self.predecessor.is_some() => {
                Predecessor::wait(clocks, warp, lanes)
            }
            WarpEvent::WarpgroupWait { before } => block.wait_for_products(warp, before),
            WarpEvent::Misuse(finding) if finding.kind == FindingKind::Race => {
                return active.report(finding.clone());
            }
            WarpEvent::HeapReleased(range) => {
                self.grid.history.forget(range.clone());
                self.grid.overflow.forget(range);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn block_event(&mut self, threads: BlockThreads<'_>, event: &BlockEvent<'_>) -> ExecResult {
        let BlockThreads { context, block, warps } = threads;
        match *event {
            BlockEvent::Started => {
                let (kernel, launch) = (context.kernel.synchronization, context.launch);
                self.grid.start_block(kernel, launch.communicates || launch.together > 1);
                let shared_bytes = context.launch.shared_bytes;
                slot_mut(&mut self.blocks, block.slot).start(
                    block.index,
                    warps.len(),
                    shared_bytes,
                );
                if kernel.reaches_peers || kernel.uses_async_proxy {
                    self.blocks[block.slot].forget_shared();
                }
            }
            BlockEvent::Arrived { waits: true, .. } => {}
            BlockEvent::Arrived { warp, barrier, .. } => {
                self.blocks[block.slot].arrive(barrier.number, warp)
            }
            BlockEvent::Completed { block_wide: true, .. } => {
                self.blocks[block.slot].sync_block(self.grid.synchronization)
            }
            BlockEvent::Completed { barrier, .. } => {
                self.blocks[block.slot].complete_barrier(barrier.number, barrier.waiting);
            }
            BlockEvent::ClusterBarrierCompleted => {
                let event = MbarrierEvent::PhaseEnded;
                self.blocks[block.slot].mbarrier(&mut self.grid, 0, CLUSTER_BARRIER, event);
            }
            BlockEvent::Finished => {
                self.grid.finish_block(block.index, &context.kernel.sites);
                let kernel = context.kernel.synchronization;
                if (kernel.reaches_peers || kernel.uses_async_proxy)
                    && let Some(race) = self.blocks[block.slot].finish()
                {
                    return context.report(describe(context, race));
                }
            }
        }
        Ok(())
    }

    fn host_bytes(&self) -> u64 {
        self.grid.host_bytes() + self.merged.host_bytes() + Interned::host_bytes() as u64
    }
}

impl RaceChecker {
    pub(super) fn new(checks: Checks, launch: &Launch<'_>) -> Self {
        Self {
            strict: checks.strict,
            checks_bounds: checks.bounds,
            grid: GridState::new(Topology::new(
                launch.grid,
                launch.cluster.unwrap_or(1.into()),
                launch.block.count() as u32,
            )),
            merged: ShardedHistory::default(),
            blocks: Vec::new(),
            connection: None,
            lender_has_acquired: false,
            predecessor: None,
        }
    }

    pub(super) fn fork(&self) -> Self {
        let grid = GridState::new(self.grid.topology);
        Self {
            grid,
            merged: ShardedHistory::default(),
            blocks: Vec::new(),
            connection: None,
            predecessor: self.predecessor.clone(),
            ..*self
        }
    }

    pub(super) fn swap_block(&mut self, slot: usize, other: &mut Self) {
        std::mem::swap(slot_mut(&mut self.blocks, slot), slot_mut(&mut other.blocks, 0));
    }

    /// Takes note of a block that has started under another checker, which `has_acquired` from other work or not.
    pub(super) fn continue_block(&mut self, context: &Context<'_>, has_acquired: bool) {
        self.grid.start_block(context.kernel.synchronization, context.launch.communicates);
        self.lender_has_acquired = has_acquired;
    }

    /// Adds the history of a head start. It has only reads of memory that nothing may write.
    pub(super) fn add_reads(&mut self, context: &Context<'_>, from: Self) -> ExecResult {
        let GridState { history, topology, .. } = &mut self.grid;
        let races = merge::append(history, from.grid.history, &context.kernel.sites, topology);
        races.into_iter().try_for_each(|race| context.report(describe(context, race)))
    }

    /// No block may have started.
    pub(super) fn connect(&mut self, peers: Peers, kernel: &Kernel) {
        self.connection = Some(Connection::new(peers, kernel, GridState::new(self.grid.topology)));
    }

    pub(super) fn follow(&mut self, footprint: Footprint) {
        self.predecessor = Some(Predecessor::new(footprint));
    }

    pub(super) fn has_predecessor(&self) -> bool {
        self.predecessor.is_some()
    }

    pub(super) fn exchange_trace(&mut self) {
        self.connection.iter().for_each(|connection| connection.exchange(&mut self.grid));
    }

    #[inline(always)]
    pub(super) fn has_acquired(&self) -> bool {
        self.lender_has_acquired || self.connection.as_ref().is_some_and(|it| it.has_acquired)
    }

    /// What of other work happens before `access`, for the groups of its lanes for which anything does.
    pub(super) fn acquired(
        &self,
        active: &ActiveLanes<'_>,
        access: &MemoryAccess<'_>,
    ) -> impl Iterator<Item = (LaneMask, Clock)> {
        let site = &active.context.kernel.sites[access.access.site as usize];
        let (follows, lanes) = (site.annotations.follows_flags, access.span.lanes);
        let groups = self.blocks[active.block.slot].clocks.groups(active.warp.number).iter();
        let groups = groups.filter(move |(group, _)| !(*group & lanes).is_empty());
        let external = groups.map(move |(group, clocks)| {
            (*group & lanes, clocks.before_access(follows, Space::Global).range(FIRST_EXTERNAL..))
        });
        external.filter(|(_, clock)| !clock.is_empty())
    }

    /// Takes out the accesses to global memory of the blocks that have run, and forgets their releases.
    pub(super) fn take_history(&mut self) -> ChunkHistory {
        let fresh = GridState::new(self.grid.topology);
        ChunkHistory::new(std::mem::replace(&mut self.grid, fresh).history)
    }

    /// Adds the histories of `chunks` that ran in parallel with the blocks here, and finds each one's races.
    pub(super) fn compare(
        &mut self,
        kernel: &Linked,
        chunks: &[&ChunkHistory],
        unchanged: Unchanged<'_>,
        cores: Cores,
    ) {
        let GridState { history, topology, .. } = &mut self.grid;
        self.merged.merge(history, chunks, (&kernel.sites, topology), unchanged, cores);
    }

    /// Reports what [`compare`](Self::compare) has found in `chunk`.
    pub(super) fn report_chunk(context: &Context<'_>, chunk: ChunkHistory) -> ExecResult {
        chunk.into_races().into_iter().try_for_each(|race| context.report(describe(context, race)))
    }

    pub(super) fn end_waves(&mut self, kernel: &Linked, has_ended: bool, cores: Cores) {
        match has_ended {
            true => self.merged.discard(cores),
            false => self.merged.join(&mut self.grid.history, &kernel.sites),
        }
    }

    #[inline(always)]
    fn can_race(&self, access: &MemoryAccess<'_>) -> bool {
        match access.region {
            Some(region) => !(region.cannot_race() && self.checks_bounds),
            None => matches!(access.span.space, Space::Global | Space::Shared),
        }
    }

    #[inline(never)]
    fn check(
        &mut self,
        active: &ActiveLanes<'_>,
        access: MemoryAccess<'_>,
        verdict: Verdict,
    ) -> ExecResult {
        let access = &access;
        let (sites, warp) = (active.context.kernel.sites_in(access.span.space), active.warp.number);
        if let Some(connection) = &mut self.connection
            && access.access.ordering.strength.scope().is_some()
        {
            connection.fetch(&mut self.grid, access, &sites[access.access.site as usize]);
        }
        self.blocks[active.block.slot].access(&mut self.grid, sites, warp, access, verdict);
        if self.grid.races.is_empty() { Ok(()) } else { self.report(active) }
    }

    /// Has `lane` write the sectors of `block` that have a history. Any later access is a use after free.
    fn free(
        &mut self,
        active: &ActiveLanes<'_>,
        access: &Access,
        lane: usize,
        block: &Range<u64>,
    ) -> ExecResult {
        const PIECE: u8 = 16;
        let (access, sectors) =
            (Access { bytes: PIECE, ..*access }, self.grid.history.touched(block));
        let pieces =
            sectors.into_iter().flat_map(|at| (at..at + SECTOR as u64).step_by(PIECE.into()));
        pieces.filter(|address| block.contains(address)).try_for_each(|address| {
            let (base, offsets) = (address >> 32 << 32, VectorRegister::splat(address as u32));
            let span = Span::new(Space::Global, base, &offsets, LaneMask::only(lane), PIECE.into());
            self.check(
                active,
                MemoryAccess::new(&access, Effect::Write, &span, None),
                Verdict::Record,
            )
        })
    }

    /// Checks an access to another block's shared memory, or one that is all of one thread.
    #[inline(never)]
    fn check_routed(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        let (sites, warp) = (active.context.kernel.sites_in(access.span.space), active.warp.number);
        self.swap_with_peer(active);
        let (block, grid) = (&mut self.blocks[active.block.slot], &mut self.grid);
        match active.route.issuer {
            Some(issuer) => block.access_for(grid, sites, (warp, issuer), access),
            None => block.access(grid, sites, warp, access, Verdict::Record),
        }
        self.swap_with_peer(active);
        if self.grid.races.is_empty() { Ok(()) } else { self.report(active) }
    }

    fn swap_with_peer(&mut self, active: &ActiveLanes<'_>) {
        if let Some(peer) = active.route.peer
            && let Ok([own, other]) = self.blocks.get_disjoint_mut([active.block.slot, peer])
        {
            own.swap_shared(other);
        }
    }

    #[cold]
    fn report(&mut self, active: &ActiveLanes<'_>) -> ExecResult {
        if let Some(error) = &self.grid.flags.sealed.failure {
            let message = format!("the race check cannot read its temporary file: {error}");
            return Err(Error::new(ErrorKind::OutOfMemory, message).into());
        }
        let mut races = std::mem::take(&mut self.grid.races);
        let found = races.len();
        // The other lanes nearly always repeat the first one's race.
        races.dedup_by_key(|race| race.earlier.site);
        active.context.count_repeats(found - races.len());
        races.into_iter().try_for_each(|race| {
            let mut finding = describe(active.context, race);
            if finding.event.pc == active.path.pc {
                finding.event.calls = active.event("", 0).calls;
            }
            active.report(finding)
        })
    }
}

fn describe(context: &Context<'_>, race: Race) -> RawFinding {
    let Race { space, address, earlier, later, cause } = race;
    let event = |RaceSide { action, site, block, thread }| {
        context.past_event(action, block, thread, context.kernel.sites[site as usize].pc)
    };
    let kind =
        if cause == Cause::ReadOnlyCache { FindingKind::StaleRead } else { FindingKind::Race };
    let detail = if cause == Cause::ReadOnlyCache {
        "the launch has written these bytes, which `__ldg` and `const __restrict__` promise it does not"
    } else if let Cause::OutlivesBlock { is_remote } = cause {
        let detail = match is_remote {
            true => "the block of the cluster that has this memory may have exited by then",
            false => "the block may exit before this copy to or from its shared memory is done",
        };
        return RawFinding::new(kind, event(later), detail)
            .at(context.place(later.site, space, address));
    } else if cause == Cause::Unfenced(Proxy::Tensormap) {
        "no release and acquire of `fence.proxy.tensormap` come between a write and the use of this tensor map"
    } else if let Cause::Unfenced(_) = cause {
        "no `fence.proxy.async` for this memory comes between a write and this asynchronous access"
    } else if matches!(context.kernel.code[event(earlier).pc as usize].op, Op::Warpgroup(_)) {
        "a `wgmma` that reads these bytes has not been waited for"
    } else if cause == Cause::InFlight
        || matches!(context.kernel.code[event(earlier).pc as usize].op, Op::Bulk(_))
    {
        "an asynchronous copy to or from these bytes has not been waited for"
    } else if earlier.block != later.block {
        "nothing orders these accesses by different blocks"
    } else if earlier.thread / WARP != later.thread / WARP {
        "nothing orders these accesses by different warps"
    } else {
        "nothing orders these accesses by lanes of one warp"
    };
    RawFinding::new(kind, event(later), detail)
        .at(context.place(later.site, space, address))
        .after(event(earlier))
}
