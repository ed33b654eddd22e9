//! The blocks that are scheduled as one, and their barrier.
//!
//! Those are the blocks of a cluster if the kernel can tell that they run together, and otherwise each block
//! is alone.

use std::hash::{Hash, Hasher};

use super::active::Next;
use super::block::Block;
use super::interpreter::Interpreter;
use super::route::Peer;
use super::{
    BlockEvent, Context, ExecResult, MbarrierEvent, Observer, Polling, WarpEvent, Worker, stale,
};
use crate::ir::{ClusterBarrier, Op, Warpgroup};
use crate::lanes::LaneMask;
use crate::report::{FindingKind, RawEvent, RawFinding};
use crate::seed::arbitrary;

/// To observers the barrier is an mbarrier of the cluster's first block, at this address.
pub(crate) const CLUSTER_BARRIER: u32 = u32::MAX;

/// Where a warp's lanes stand with the barrier.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Arrivals {
    /// Those that have arrived in this phase.
    current: LaneMask,
    /// Those that have not waited since they arrived.
    unwaited: LaneMask,
}

#[derive(Debug)]
pub(crate) struct Cluster {
    slot: usize,
    blocks: Vec<Block>,
    /// While a block runs, it has this list, with the memories of the others.
    peers: Vec<Peer>,
    has_met: bool,
}

impl Cluster {
    pub(crate) fn new(slot: usize) -> Self {
        Self { slot, blocks: Vec::new(), peers: Vec::new(), has_met: false }
    }

    /// Gives a block that is alone another slot, as it goes to another observer, and gives the one that it had.
    pub(crate) fn move_to(&mut self, slot: usize) -> usize {
        self.blocks.iter_mut().for_each(|block| block.id.slot = slot);
        std::mem::replace(&mut self.slot, slot)
    }

    pub(crate) fn has_postponed_access(&self) -> bool {
        self.blocks.iter().any(Block::has_postponed_access)
    }

    /// Starts it as the one with this `index` in the grid.
    pub(crate) fn start(
        &mut self,
        index: u32,
        worker: &mut Worker<'_, impl Observer>,
    ) -> ExecResult {
        let launch = worker.context.launch;
        let size = launch.together as usize;
        self.blocks.resize_with(size, Block::default);
        self.has_met = false;
        for (rank, block) in self.blocks.iter_mut().enumerate() {
            block.id.slot = self.slot * size + rank;
            block.start(launch.block_of(index, rank as u32), worker)?;
        }
        Ok(())
    }

    /// Does what [`Block::run`] does, for each block that has not ended.
    pub(crate) fn run<O: Observer>(
        &mut self,
        worker: &mut Worker<'_, O>,
        deadline: u64,
        when_late: &mut dyn FnMut(&Block, &Worker<'_, O>) -> ExecResult<u64>,
    ) -> ExecResult<Option<Polling>> {
        if !worker.context.kernel.synchronization.uses_clusters {
            return self.blocks[0].run(worker, deadline, when_late);
        }
        let (size, seed) = (self.blocks.len(), worker.context.launch.options.seed);
        let (first, mut polling) = (arbitrary(seed, self.blocks[0].id.index.into()) as usize, None);
        for rank in (0..size).map(|turn| (first % size + turn) % size) {
            if !self.blocks[rank].has_ended() {
                self.exchange_memories(rank);
                let result = self.blocks[rank].run(worker, deadline, when_late);
                self.exchange_memories(rank);
                polling = polling.max(result?);
                self.end_phase(worker)?;
            }
        }
        Ok(polling)
    }

    /// Lends the block of this `rank` the memories of the others, or takes them back.
    fn exchange_memories(&mut self, rank: usize) {
        let is_lent = !self.blocks[rank].peers.is_empty();
        if is_lent {
            self.peers = std::mem::take(&mut self.blocks[rank].peers);
        }
        self.peers.resize_with(self.blocks.len(), Peer::default);
        for (other, (block, peer)) in self.blocks.iter_mut().zip(&mut self.peers).enumerate() {
            (peer.id, peer.has_exited, peer.is_known) = (block.id, block.has_ended(), self.has_met);
            if other != rank {
                std::mem::swap(&mut peer.shared, &mut block.shared);
                std::mem::swap(&mut peer.mbarriers, &mut block.mbarriers);
            }
        }
        if !is_lent {
            self.blocks[rank].peers = std::mem::take(&mut self.peers);
        }
    }

    /// Completes the barrier, if every thread has arrived or exited.
    fn end_phase(&mut self, worker: &mut Worker<'_, impl Observer>) -> ExecResult {
        let mut warps = self.blocks.iter().flat_map(|block| &block.warps);
        if warps.clone().all(|warp| warp.arrivals.current.is_empty())
            || warps.any(|warp| !warp.arrivals.current.includes(warp.live))
        {
            return Ok(());
        }
        for warp in self.blocks.iter_mut().flat_map(|block| &mut block.warps) {
            warp.arrivals.current = LaneMask::NONE;
        }
        self.has_met = true;
        worker.counters.changes += 1;
        let threads = self.blocks[0].threads(&worker.context);
        worker.observer.block_event(threads, &BlockEvent::ClusterBarrierCompleted)
    }

    /// Says what its threads are waiting for, if that is more than memory that they poll.
    pub(crate) fn explain_wait(&self, context: &Context<'_>) -> Option<RawFinding> {
        self.blocks
            .iter()
            .filter_map(|block| block.explain_wait(context))
            .min_by_key(|it| it.0)
            .map(|it| it.1)
    }

    fn running_block(&self) -> &Block {
        let block = self.blocks.iter().find(|block| !block.has_ended());
        block.expect("a resident cluster has a thread")
    }

    pub(crate) fn running_thread(&self, context: &Context<'_>) -> RawEvent {
        self.running_block().running_thread(context)
    }

    pub(crate) fn hang(
        &self,
        context: &Context<'_>,
        kind: FindingKind,
        detail: String,
    ) -> RawFinding {
        self.running_block().hang(context, kind, detail)
    }

    pub(crate) fn host_bytes(&self) -> u64 {
        self.blocks.iter().map(Block::host_bytes).sum()
    }
}

impl Hash for Cluster {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.blocks.hash(state);
    }
}

/// How likely a wait is to be the cause of the others, the likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blame {
    Bytes,
    Registers,
    Product,
    /// An mbarrier has had some of its arrivals.
    LastArrivals,
    Arrivals,
    ClusterBarrier,
}

impl Block {
    pub(crate) fn explain_wait(&self, context: &Context<'_>) -> Option<(Blame, RawFinding)> {
        let at_instructions = self.paths().filter(|(_, path)| path.state.can_run());
        let at_instructions = at_instructions.filter_map(|(warp, path)| {
            let (blame, detail) = match &context.kernel.code[path.pc as usize].op {
                Op::ClusterBarrier(ClusterBarrier::Wait) => (
                    Blame::ClusterBarrier,
                    "threads wait at the cluster's barrier for others that never arrive",
                ),
                Op::Warpgroup(op) => match **op {
                    Warpgroup::Wait(_) => (
                        Blame::Product,
                        "a warp waits for a `wgmma` that other warps of its warpgroup never start",
                    ),
                    Warpgroup::SetRegisters { increases: true, .. } => (
                        Blame::Registers,
                        "`setmaxnreg` waits for more registers than the other warps give up",
                    ),
                    _ => return None,
                },
                _ => return None,
            };
            let event = self.threads(context).event(warp, path, "wait");
            Some((blame, RawFinding::new(FindingKind::Deadlock, event, detail)))
        });
        at_instructions.chain(self.mbarriers.explain_waits(context)).min_by_key(|it| it.0)
    }
}

impl<O: Observer> Interpreter<'_, O> {
    #[inline(never)]
    pub(super) fn cluster_barrier(
        &mut self,
        op: ClusterBarrier,
        lanes: LaneMask,
    ) -> ExecResult<Next> {
        let (arrivals, active) = (self.active.warp.arrivals, &mut self.active);
        let (wrong, detail, event) = match op {
            ClusterBarrier::Wait if !(arrivals.current & lanes).is_empty() => {
                return Ok(active.try_again(lanes));
            }
            ClusterBarrier::Wait => {
                active.warp.arrivals.unwaited -= lanes;
                let detail = "a thread waits at the cluster's barrier without having arrived";
                (lanes - arrivals.unwaited, detail, MbarrierEvent::Passed { lanes, acquires: true })
            }
            ClusterBarrier::Arrive { releases } => {
                active.warp.arrivals.current |= lanes;
                active.warp.arrivals.unwaited |= lanes;
                let detail =
                    "a thread arrives at the cluster's barrier again without having waited";
                (lanes & arrivals.unwaited, detail, MbarrierEvent::Arrived { lanes, releases })
            }
        };
        if let Some(lane) = wrong.into_iter().next() {
            active.misuse(
                self.observer,
                FindingKind::BarrierDivergence,
                "barrier",
                lane,
                detail,
            )?;
        }
        active.counters.changes += 1;
        stale::synchronize_cluster(active);
        let first = self.peers.first().map(|peer| peer.id.slot);
        active.route.peer = first.filter(|&slot| slot != active.block.slot);
        let result = self.observer.warp_event(active, &WarpEvent::Mbarrier(CLUSTER_BARRIER, event));
        active.route.peer = None;
        result.map(|()| Next::Advance)
    }
}
