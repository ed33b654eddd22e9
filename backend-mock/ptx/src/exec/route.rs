//! Accesses that are not plainly a warp's own: to another block's shared memory, or by a unit that works for
//! one thread.

use super::active::Next;
use super::address::Addresses;
use super::interpreter::Interpreter;
use super::lsu::LoadStoreUnit;
use super::mbarrier::Mbarriers;
use super::{
    ActiveLanes, BlockId, ExecResult, Observer, WarpEvent, atomic, reorder, stale, transfer,
};
use crate::analysis::Referent;
use crate::ir::{Access, Atomic, Mbarrier, Op, PEER_SHIFT, window};
use crate::isa::Space;
use crate::lanes::LaneMask;
use crate::memory::Scratchpad;
use crate::report::{FindingKind, RawFinding};

/// How the access at hand is made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    /// The slot of the block whose shared memory it goes to, if that is another.
    pub peer: Option<usize>,
    pub issuer: Option<Issuer>,
}

/// The thread that a whole access is made for. The lanes of its span then only number its parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Issuer {
    pub lane: usize,
    pub referent: Referent,
    /// If not, it only has to follow earlier writes, as another access stands for it.
    pub is_recorded: bool,
}

/// What the running block has of another in its cluster.
#[derive(Debug, Default)]
pub(super) struct Peer {
    pub id: BlockId,
    pub shared: Scratchpad,
    pub mbarriers: Mbarriers,
    /// Whether a barrier of the cluster has shown that it has started.
    pub is_known: bool,
    pub has_exited: bool,
}

impl ActiveLanes<'_> {
    pub(super) fn issued_by<T>(&mut self, issuer: Issuer, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.route.issuer.replace(issuer);
        let result = work(self);
        self.route.issuer = outer;
        result
    }

    pub(super) fn rank_in_cluster(&self) -> u32 {
        self.context.launch.rank_in_cluster(self.block.position)
    }

    /// Tells the observer that `lane` has broken a rule of its instruction.
    #[cold]
    pub(super) fn misuse(
        &self,
        observer: &mut impl Observer,
        kind: FindingKind,
        action: &'static str,
        lane: usize,
        detail: &str,
    ) -> ExecResult {
        let finding = RawFinding::new(kind, self.event(action, lane), detail);
        observer.warp_event(self, &WarpEvent::Misuse(&finding))
    }
}

/// Which block an address of `access` names, as one more than its rank, or 0 if it is an ordinary address.
pub(super) fn tag_of(access: &Access, address: u64) -> u32 {
    let is_generic_shared = access.space.is_none() && address >> 32 == u64::from(window::SHARED);
    if is_generic_shared || access.space == Some(Space::Shared) {
        address as u32 >> PEER_SHIFT
    } else {
        0
    }
}

impl<O: Observer> Interpreter<'_, O> {
    /// Runs `op` for some of `lanes`, if any of them names a block of the cluster in its address.
    #[inline(never)]
    pub(super) fn run_remotely(&mut self, op: &Op, lanes: LaneMask) -> ExecResult<Option<Next>> {
        let access = match op {
            Op::Load { access, .. } | Op::Store { access, .. } => access,
            Op::Atomic(atomic) => &atomic.access,
            Op::Mbarrier(mbarrier) => &mbarrier.access,
            _ => return Ok(None),
        };
        if let Op::Mbarrier(_) = op {
            stale::synchronize_cluster(&mut self.active);
        }
        let addresses = Addresses::of(&self.active, access, lanes);
        let tag = |lane| tag_of(access, addresses.get(lane));
        let Some(first) = (lanes & LaneMask::from_fn(|lane| tag(lane) != 0)).next() else {
            return Ok(None);
        };
        reorder::flush(&mut self.active, &mut self.lsu, self.observer)?;
        self.active.narrow(lanes);
        self.active.defer(LaneMask::from_fn(|lane| tag(lane) != tag(first)));
        let (lanes, tag) = (self.active.path.lanes, tag(first));
        let offset = access.offset.wrapping_sub(i64::from(tag) << PEER_SHIFT);
        let access = Access { offset, ..*access };
        let may_be_remote = access.may_be_remote
            && !matches!(op, Op::Mbarrier(mbarrier) if !mbarrier.action.may_be_remote());
        let next =
            self.in_block(tag, may_be_remote, first, |active, lsu, mbarriers, observer| {
                match op {
                    Op::Load { words, .. } => {
                        transfer::load(active, lsu, observer, &access, words, lanes)?
                    }
                    Op::Store { words, .. } => {
                        return transfer::store(active, lsu, observer, &access, words, lanes);
                    }
                    Op::Atomic(op) => {
                        return atomic::run(
                            active,
                            lsu,
                            observer,
                            &Atomic { access, ..**op },
                            lanes,
                        );
                    }
                    Op::Mbarrier(op) => {
                        mbarriers.run(
                            active,
                            lsu,
                            observer,
                            &Mbarrier { access, ..**op },
                            lanes,
                        )?;
                    }
                    _ => {}
                }
                Ok(Next::Advance)
            })?;
        self.active.path.pc += u32::from(next == Next::Advance);
        Ok(Some(Next::Reschedule))
    }

    /// Runs `work` for `lane` on the shared memory and the mbarriers of the block that `tag` names.
    pub(super) fn in_block<T>(
        &mut self,
        tag: u32,
        may_be_remote: bool,
        lane: usize,
        work: impl FnOnce(
            &mut ActiveLanes<'_>,
            &mut LoadStoreUnit<'_>,
            &mut Mbarriers,
            &mut O,
        ) -> ExecResult<T>,
    ) -> ExecResult<T> {
        const ACTION: &str = "access to a cluster's shared memory";
        let Self { active, lsu, mbarriers, observer, peers, .. } = self;
        let Some(rank) = tag.checked_sub(1).filter(|&rank| rank != active.rank_in_cluster()) else {
            return work(active, lsu, mbarriers, observer);
        };
        let size = active.context.launch.cluster.count();
        let peer = match peers.get_mut(rank as usize) {
            None => Err(format!("the address names block {rank} of a cluster of {size}")),
            _ if !may_be_remote => Err(format!(
                "the address names block {rank} of the cluster, and this instruction reaches only its own"
            )),
            Some(Peer { has_exited: true, .. }) => {
                Err(format!("block {rank} of the cluster, which has this memory, has exited"))
            }
            Some(peer) => Ok(peer),
        };
        let peer = peer.or_else(|detail| {
            let event = active.event(ACTION, lane);
            active.fault(RawFinding::new(FindingKind::IllegalAddress, event, detail))
        })?;
        // Blocks that pass flags may have learned of one another that way.
        if !peer.is_known && !active.context.kernel.spins {
            let detail = format!(
                "block {rank} of the cluster may not have started, as no barrier of the cluster has been passed"
            );
            active.misuse(*observer, FindingKind::Race, ACTION, lane, &detail)?;
        }
        let Peer { id, shared, mbarriers, .. } = peer;
        let mut lsu = LoadStoreUnit { global: lsu.global.reborrow(), shared, buffers: lsu.buffers };
        active.route.peer = Some(id.slot);
        let result = work(active, &mut lsu, mbarriers, observer);
        active.route.peer = None;
        result
    }
}
