//! What execution tells the checks, and whatever else watches it.

use std::ops::Range;

use super::{ActiveLanes, BarrierState, BlockThreads, Context, ExecResult, Participants, Path};
use crate::analysis::Referent;
use crate::footprint::{Sharing, Usage};
use crate::ir::{Access, Atomic, AtomicOperator, Fence, Pc, Proxy, Scope, Strength};
use crate::isa::{Space, Type};
use crate::lanes::{LaneMask, VectorRegister};
use crate::memory::{Contents, Payload, Source, Span};
use crate::passes::{Burst, Site};
use crate::report::{RawEvent, RawFinding};
use crate::rules::Atomicity;
use crate::shadow::{AccessibleRange, Request};

/// Watches blocks run.
///
/// It gets only shared references, so all that it can do to a launch is to report a finding, which may
/// end it. What it keeps for a resident block it finds by the block's [slot](super::BlockId::slot).
pub(crate) trait Observer {
    /// An access that does not fault is about to be made.
    fn access(&mut self, _: &ActiveLanes<'_>, _: &MemoryAccess<'_>) -> ExecResult {
        Ok(())
    }

    /// Whether it matters which lane makes which part of a read like this one.
    fn tells_lanes_apart(&self, _: &MemoryAccess<'_>) -> bool {
        false
    }

    /// Some loads are about to be made, whose addresses are those of `first` plus their displacements, and all
    /// inside its region. Says whether it has nothing to report of them. If not, it is told of each in turn.
    ///
    /// It may be told of some again anyway.
    fn burst(&mut self, _: &ActiveLanes<'_>, _first: &MemoryAccess<'_>, _: &Burst) -> bool {
        false
    }

    fn warp_event(&mut self, _: &ActiveLanes<'_>, _: &WarpEvent<'_>) -> ExecResult {
        Ok(())
    }

    fn block_event(&mut self, _: BlockThreads<'_>, _: &BlockEvent<'_>) -> ExecResult {
        Ok(())
    }

    /// What counts against the limit on host memory.
    fn host_bytes(&self) -> u64 {
        0
    }

    /// Which of the next four it has to be told.
    fn detail(&self) -> Detail {
        Detail::Accesses
    }

    /// The inner loop has run some lanes straight through some instructions. `taken` have branched at the last.
    fn ran(&mut self, _: Range<usize>, _: LaneMask, _taken: LaneMask) {}

    /// The active lanes are about to run an instruction outside the inner loop, whose guard lets these through.
    fn instruction(&mut self, _: &ActiveLanes<'_>, _: LaneMask) -> ExecResult {
        Ok(())
    }

    /// They have, and are about to go on to the next.
    fn retired(&mut self, _: &ActiveLanes<'_>, _: LaneMask) {}

    /// They have yielded instead, and will come to it again.
    fn retried(&mut self, _: &ActiveLanes<'_>) {}

    /// Whether it has to be told what such an atomic update finds and leaves. A write buffer knows neither, so none is used.
    fn follows_updates(&self, _: AtomicOperator, _: Type) -> bool {
        false
    }

    /// Each lane of `span` has made such an update. The values are the old ones, the operands and the new ones.
    fn updated(
        &mut self,
        _: &ActiveLanes<'_>,
        _: &Atomic,
        _: &Span,
        _: [&Payload; 3],
    ) -> ExecResult {
        Ok(())
    }

    /// A block has run so many instructions more. Says whether it wants a [`sample`](Self::sample).
    fn is_due_for_a_sample(&mut self, _instructions: u64) -> bool {
        false
    }

    /// Gives it one of the threads that are running.
    fn sample(&mut self, _: &Context<'_>, _: RawEvent) {}
}

/// How closely an observer follows the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    /// It needs only accesses and events.
    Accesses,
    /// It has to know of every instruction that runs, but not of its operands.
    Branches,
    /// It has to see each, so the inner loop runs none.
    Instructions,
}

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
    /// An atomic read and write. `returns` says whether the thread uses the old value.
    Modify {
        returns: bool,
    },
}

impl Effect {
    #[inline(always)]
    pub(crate) fn writes(self) -> bool {
        self != Self::Read
    }

    /// What a footprint makes of `access`, which has this effect and is at `site`.
    #[inline(always)]
    pub(crate) fn usage(self, access: &Access, is_strong: bool, site: &Site) -> Usage {
        let ruled = site.annotations.atomicity;
        let (sharing, atomicity) = match access.ordering.strength {
            _ if !is_strong => (Sharing::Exclusive, ruled),
            Strength::Volatile | Strength::Atomic(Scope::System) => (Sharing::System, ruled),
            Strength::Atomic(Scope::Gpu) => (Sharing::Device, ruled),
            _ => (Sharing::Exclusive, Atomicity::Weak),
        };
        Usage {
            reads: matches!(self, Self::Read | Self::Modify { returns: true }),
            writes: self.writes(),
            sharing,
            atomicity,
            modifies: matches!(self, Self::Modify { .. }),
            is_silent: false,
        }
    }

    pub(crate) fn action(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Modify { .. } => "atomic update",
        }
    }
}

/// One instruction's access to one state space, by some lanes of a warp.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryAccess<'a> {
    pub access: &'a Access,
    pub effect: Effect,
    /// That of the span, and whether the access is atomic or volatile. Where an observer is inlined into code for
    /// one sort of access, these are constants.
    pub space: Space,
    pub is_strong: bool,
    /// The addresses. If the lanes' accesses lie side by side, it says so, and is one range.
    pub span: &'a Span,
    /// The view or variable that it is made through, if all lanes stay inside one that permits it.
    pub region: Option<&'a AccessibleRange>,
    /// What a store to shared or global memory writes.
    pub stored: Option<Stored<'a>>,
    /// Whether it is a store that takes effect before another thread's, which memory goes on holding.
    pub is_overwritten: bool,
    /// The operation that makes it, unless the threads do so themselves. It may then happen at any
    /// time until that is complete.
    pub operation: Option<AsyncOperation>,
}

impl<'a> MemoryAccess<'a> {
    /// One that the threads make themselves, with nothing said of what it stores.
    #[inline(always)]
    pub(crate) fn new(
        access: &'a Access,
        effect: Effect,
        span: &'a Span,
        region: Option<&'a AccessibleRange>,
    ) -> Self {
        let (space, is_strong) = (span.space, access.ordering.strength.scope().is_some());
        Self {
            access,
            effect,
            space,
            is_strong,
            span,
            region,
            stored: None,
            is_overwritten: false,
            operation: None,
        }
    }

    /// What `range` of it, through a pointer with `referent`, asks of global or shared memory.
    #[inline(always)]
    pub(crate) fn request(&self, referent: Referent, range: Range<u64>) -> Request {
        let shared = self.span.space == Space::Shared;
        Request { referent, shared, range, writes: self.effect.writes() }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored<'a> {
    pub values: &'a Payload,
    /// What they are stored over. Few observers ever have to ask.
    pub old: &'a dyn Contents,
}

impl Stored<'_> {
    /// The lanes of the store's `span` in which memory holds the value already.
    pub(crate) fn unchanged(self, span: &Span) -> LaneMask {
        self.old.lanes_holding(span, self.values)
    }
}

/// One of a thread's sequences of asynchronous operations, which complete in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Queue {
    /// What its operations access memory through.
    pub proxy: Proxy,
    /// Tells it from the thread's other queues in that proxy. It is from 1 to 63.
    pub number: u8,
}

impl Queue {
    pub(crate) const CP_ASYNC: Self = Self { proxy: Proxy::Generic, number: 1 };
    pub(crate) const WGMMA: Self = Self { proxy: Proxy::Async, number: 1 };
    /// The two halves of the bulk copies that are waited for in groups.
    pub(crate) const BULK_READS: Self = Self { proxy: Proxy::Async, number: 2 };
    pub(crate) const BULK_WRITES: Self = Self { proxy: Proxy::Async, number: 3 };
    pub(crate) const TENSOR_MAPS: Self = Self { proxy: Proxy::Tensormap, number: 1 };

    /// That of the operations which signal the mbarrier with this `index` among a warp's. After 60 they repeat.
    pub(crate) fn signalling(proxy: Proxy, index: usize) -> Self {
        Self { proxy, number: 4 + (index % 60) as u8 }
    }

    /// Tells it from all of a thread's other queues. The proxy is above the six bits of the number.
    pub(crate) fn code(self) -> u8 {
        (self.proxy as u8) << 6 | self.number
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AsyncOperation {
    pub queue: Queue,
    /// Its place in the queue. Operations that complete together may share one.
    pub sequence: u32,
}

/// Says which operations in a queue of each of `lanes` are complete.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion<'a> {
    pub queue: Queue,
    pub lanes: LaneMask,
    /// For each lane, the first sequence number that is not.
    pub before: &'a VectorRegister,
}

/// Something that happens in a warp's turn.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WarpEvent<'a> {
    /// These lanes' accesses will not be made, as the last of them or the next lane faults. The launch
    /// is about to end, and an observer may say more of the cause.
    FaultingAccess(&'a MemoryAccess<'a>),
    /// A lane tells an asynchronous copy of `bytes` to read more than that.
    OversizedCopy {
        lane: usize,
        bytes: u32,
        read: u32,
    },
    /// A block of the heap is about to be freed, which conflicts with what a write of all of it would.
    Free {
        access: &'a Access,
        lane: usize,
        block: &'a Range<u64>,
    },
    /// No block of the heap will use these addresses again.
    HeapReleased(&'a Range<u64>),
    DoubleFree {
        site: u32,
        lane: usize,
        address: u64,
    },

    /// Some lanes of a strong access have found a value from before a store that has been made.
    StaleRead(&'a MemoryAccess<'a>, LaneMask),
    /// A strong read that has been in flight takes effect again, and its lanes get what it finds now.
    LateRead(&'a MemoryAccess<'a>),
    Fence {
        lanes: LaneMask,
        fence: Fence,
    },
    /// A fence between `proxy` and the generic one.
    ProxyFence {
        lanes: LaneMask,
        proxy: Proxy,
    },
    /// The lanes have waited for their own asynchronous operations.
    AsyncWait(Completion<'a>),
    /// The warp has waited for the products of its whole warpgroup that are numbered below this.
    WarpgroupWait {
        before: u32,
    },
    /// The lanes have waited for the kernel that their launch depends on.
    GridDependency(LaneMask),
    /// An instruction is used against its rules, which a GPU need not notice.
    Misuse(&'a RawFinding),
    /// Something happens to the mbarrier at a shared address.
    Mbarrier(u32, MbarrierEvent<'a>),
    /// `lanes` reach a collective with masks that differ, or that leave their own lane out.
    UnequalMasks {
        lanes: LaneMask,
        masks: &'a VectorRegister,
    },
    /// A collective is about to run. `named` are the lanes in its masks, and `path` is where one is.
    Collective {
        participants: &'a Participants,
        named: LaneMask,
        path: &'a Path,
    },
    /// These lanes take a `return` of the source, which only unoptimized code shows, or an `exit`.
    EarlyReturn {
        lanes: LaneMask,
        exits: bool,
    },
    /// A matrix instruction runs with fewer than 32 lanes.
    PartialMatrix(LaneMask),
    /// A warp starts or ends a matrix load or store.
    MatrixTransfer,

    /// An undefined value decides what `action` does.
    UndefinedUse {
        action: &'static str,
        lane: usize,
        source: Source,
    },
    /// The branch at `pc`, which only chooses values, has kept a loop going for a long time on an
    /// undefined one.
    UndefinedLoop {
        pc: Pc,
        lane: usize,
        source: Source,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MbarrierEvent<'a> {
    Initialized,
    Arrived {
        lanes: LaneMask,
        releases: bool,
    },
    /// Asynchronous operations report to it that they are complete.
    Completed(Completion<'a>),
    PhaseEnded,
    /// Lanes see that the last phase has ended.
    Passed {
        lanes: LaneMask,
        acquires: bool,
    },
    /// This lane's arrival is one more than it expects.
    Overflowed(usize),
}

/// Something that happens between the turns of a block's warps.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BlockEvent<'a> {
    Started,
    /// A warp arrives at a barrier, for which it expects so many warps, or all. Unless it `waits`, it
    /// goes on at once.
    Arrived {
        warp: usize,
        barrier: &'a BarrierState,
        expected: Option<u32>,
        waits: bool,
    },
    /// A barrier is about to let its warps go on. In one that is `block_wide`, every thread that has
    /// not exited was expected, and has waited.
    Completed {
        barrier: &'a BarrierState,
        block_wide: bool,
    },
    /// The barrier of the cluster, of which this is the first block, ends a phase.
    ClusterBarrierCompleted,
    Finished,
}
