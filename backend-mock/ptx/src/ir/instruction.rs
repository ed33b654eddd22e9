//! The decoded instruction set, which is much smaller than PTX.
//!
//! Decoding spells packing, extension and address conversion out as [`Op::Compute`] steps, so the
//! other operations deal only in whole 32-bit words.

use std::sync::Arc;

use super::{Bulk, FRAME, MatrixOp, Opcode, Operation, Origin, Pc, Warpgroup};
use crate::isa::{MatrixTransfer, Space, Type};
use crate::lanes::Slot;

/// The most words that one thread's access moves.
pub(crate) const MAX_ACCESS_WORDS: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub guard: Option<Guard>,
    pub op: Op,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    pub predicate: Slot,
    pub negated: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Compute {
        operation: Operation,
        operands: Operands,
    },
    Special {
        result: Slot,
        register: Special,
    },
    Load {
        access: Access,
        words: [Slot; MAX_ACCESS_WORDS],
    },
    Store {
        access: Access,
        words: [Slot; MAX_ACCESS_WORDS],
    },
    Atomic(Box<Atomic>),
    Fence(Fence),
    /// A fence between the generic proxy and another.
    ProxyFence(Proxy),
    Branch(Pc),
    BranchIndexed {
        index: Slot,
        targets: Box<[Pc]>,
    },
    Call(Box<Call>),
    /// Does nothing. In unoptimized code it starts a `return` of the source that leads round a barrier
    /// or a warp-wide instruction, or, if it `exits`, comes before an exit in inline assembly.
    EarlyReturn {
        exits: bool,
    },
    Return,
    Exit,
    Trap,
    Sleep {
        nanoseconds: Slot,
    },
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    Matrix(Box<Matrix>),
    CopyAsync(Box<CopyAsync>),
    CommitCopies,
    /// Waits until no more than so many committed groups of copies are in flight.
    WaitCopies(u32),
    Mbarrier(Box<Mbarrier>),
    Bulk(Bulk),
    Warpgroup(Box<Warpgroup>),
    ClusterBarrier(ClusterBarrier),
    /// `griddepcontrol`, which `waits` for the previous kernel or else lets the next one start.
    GridDependency {
        waits: bool,
    },
}

impl Op {
    /// An operation with one result.
    pub(crate) fn compute(operation: Operation, result: Slot, arguments: &[Slot]) -> Self {
        let mut operands = Operands { results: [result; 2], ..Operands::default() };
        operands.arguments[..arguments.len()].copy_from_slice(arguments);
        Self::Compute { operation, operands }
    }

    /// The moves that copy so many words.
    pub(crate) fn moves(to: Slot, from: Slot, words: usize) -> impl Iterator<Item = Self> {
        (0..words).step_by(2).map(move |done| {
            let ty = if words - done == 1 { Type::B32 } else { Type::B64 };
            Self::compute(Operation::new(Opcode::Move, ty), to.plus(done), &[from.plus(done)])
        })
    }

    /// What a report calls a thread that waits here.
    pub(crate) fn action(&self) -> &'static str {
        if let Self::Barrier(_) = self { "barrier" } else { "warp-wide instruction" }
    }
}

/// Where an operation's results go and its arguments come from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Operands {
    pub results: [Slot; 2],
    pub arguments: [Slot; 5],
}

/// A special register that differs between threads, or with time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Special {
    Thread(usize),
    Block(usize),
    /// The position of the block's cluster in the grid, and of the block in that.
    Cluster(usize),
    BlockInCluster(usize),
    RankInCluster,
    Lane,
    Warp,
    Multiprocessor,
    /// The lanes below, at and above this one, each if its flag is set.
    LaneMask {
        below: bool,
        own: bool,
        above: bool,
    },
    ActiveMask,
    Clock,
}

impl Special {
    pub(crate) fn words(self) -> usize {
        if self == Self::Clock { 2 } else { 1 }
    }
}

/// Where and how memory is accessed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub base: Slot,
    /// Whether `base` is 64 bits wide.
    pub wide: bool,
    pub offset: i64,
    pub bytes: u8,
    pub ordering: Ordering,
    /// Whether decoding has already found this inside a parameter.
    pub in_bounds: bool,
    /// Whether it may go to the shared memory of another block of the cluster.
    pub may_be_remote: bool,
    /// Set by linking: the access's index among its kernel's.
    pub site: u32,
}

impl Access {
    /// A weak access to a generic address that the executor works out itself.
    pub(crate) fn generic(bytes: u8) -> Self {
        let ordering = Ordering::default();
        Self {
            space: None,
            base: FRAME,
            wide: true,
            offset: 0,
            bytes,
            ordering,
            in_bounds: false,
            may_be_remote: false,
            site: 0,
        }
    }

    /// Its offset in the running function's frame, if that is fixed.
    pub(crate) fn in_frame(&self) -> Option<i64> {
        (self.space == Some(Space::Local) && self.base == FRAME).then_some(self.offset)
    }

    pub(crate) fn words(&self) -> usize {
        usize::from(self.bytes).div_ceil(4)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ordering {
    pub strength: Strength,
    pub acquires: bool,
    pub releases: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strength {
    #[default]
    Weak,
    /// A weak load that goes past the multiprocessor's own cache.
    Uncached,
    /// A weak load through the read-only cache, which no fence brings up to date: `ld.global.nc`.
    ReadOnly,
    Volatile,
    Atomic(Scope),
}

impl Strength {
    /// The threads among which such accesses may conflict without racing.
    pub(crate) fn scope(self) -> Option<Scope> {
        match self {
            Self::Weak | Self::Uncached | Self::ReadOnly => None,
            Self::Volatile => Some(Scope::System),
            Self::Atomic(scope) => Some(scope),
        }
    }
}

/// The threads that a strong access or a fence synchronizes with, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Cta,
    Cluster,
    Gpu,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fence {
    pub scope: Scope,
    pub acquires: bool,
    pub releases: bool,
    /// Whether it also keeps earlier stores before later loads, as `fence.sc` and `membar` do.
    pub is_sequential: bool,
    pub restriction: Option<Restriction>,
}

/// The only accesses that a fence orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Restriction {
    SharedMemory,
    MbarrierInit,
}

/// A way of accessing memory. One sees what another has written only after a proxy fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proxy {
    Generic,
    /// That of bulk copies and `wgmma`. A fence for it covers shared memory.
    Async,
    /// That through which tensor copies read their tensor maps.
    Tensormap,
    /// The async proxy in global memory, which has a fence of its own.
    AsyncGlobal,
    /// Where a write is after a fence has released it to tensor maps, and before one has acquired it.
    ReleasedTensormap,
}

#[derive(Clone, Debug)]
pub(crate) struct Atomic {
    pub access: Access,
    pub operator: AtomicOperator,
    pub ty: Type,
    /// Whether sums of `f32` are not flushed in global memory either, as those of tensor copies need not be.
    pub keeps_subnormals: bool,
    pub operands: [[Slot; MAX_ACCESS_WORDS]; 2],
    /// Absent for `red`.
    pub results: Option<[Slot; MAX_ACCESS_WORDS]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtomicOperator {
    Add,
    Min,
    Max,
    Increment,
    Decrement,
    And,
    Or,
    Xor,
    Exchange,
    CompareAndSwap,
}

impl AtomicOperator {
    /// Whether repeating it changes the word again, as in a counter.
    pub(crate) fn accumulates(self) -> bool {
        matches!(self, Self::Add | Self::Increment | Self::Decrement | Self::Xor)
    }
}

/// Where an argument or a result of a call is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding {
    Register { slot: Slot, bytes: u32 },
    Frame { offset: u32, bytes: u32 },
}

impl Binding {
    pub(crate) fn words(self) -> usize {
        let (Self::Register { bytes, .. } | Self::Frame { bytes, .. }) = self;
        bytes.div_ceil(4) as usize
    }

    pub(crate) fn register(self) -> Option<Slot> {
        if let Self::Register { slot, .. } = self { Some(slot) } else { None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub callee: Callee,
    pub arguments: Vec<Binding>,
    pub results: Vec<Binding>,
    /// Stands for the reads that `printf` and `assert` make.
    pub reads: Access,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    /// An index into the program's functions.
    Direct(usize),
    /// What linking makes of a direct call: an index into the kernel's routines.
    Routine(usize),
    Indirect(Slot),
    Printf,
    AssertionFailure,
    Malloc,
    Free,
}

#[derive(Clone, Debug)]
pub(crate) struct Barrier {
    pub kind: BarrierKind,
    pub number: Slot,
    /// How many threads take part, if not all.
    pub threads: Option<Slot>,
    /// Whether every thread is promised to run this same instruction.
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BarrierKind {
    Sync,
    Arrive,
    Reduce { tally: VoteMode, predicate: Slot, result: Slot },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ClusterBarrier {
    Arrive { releases: bool },
    Wait,
}

/// What is made of the predicates of several threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VoteMode {
    All,
    Any,
    Uniform,
    Count,
    Ballot,
}

/// An instruction that the lanes named by a mask run together.
#[derive(Clone, Debug)]
pub(crate) struct Collective {
    pub kind: CollectiveKind,
    /// Absent in the forms older than sm_70, which take whichever lanes are active.
    pub members: Option<Slot>,
    /// One word each.
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Sync,
    Shuffle(Shuffle),
    Vote(VoteMode),
    MatchAny,
    MatchAll,
    Reduce(Reduction),
    Elect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    Min { signed: bool },
    Max { signed: bool },
    And,
    Or,
    Xor,
}

/// A tensor-core instruction. Its operands are lists of single words.
#[derive(Clone, Debug)]
pub(crate) enum Matrix {
    Compute { operation: MatrixOp, results: Vec<Slot>, arguments: Vec<Slot> },
    Transfer { layout: Arc<MatrixTransfer>, access: Access, fragment: Vec<Slot>, stride: Slot },
}

#[derive(Clone, Debug)]
pub(crate) struct CopyAsync {
    pub to: Access,
    pub from: Access,
    /// How many bytes are read. The rest are written as zero.
    pub source_bytes: Slot,
}

#[derive(Clone, Debug)]
pub(crate) struct Mbarrier {
    pub access: Access,
    pub action: MbarrierAction,
    /// A count, a state or a parity, as the action needs.
    pub argument: Slot,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MbarrierAction {
    Initialize,
    Invalidate,
    ExpectBytes,
    CompleteBytes,
    /// `state` has two words: the phase, and the arrivals that were pending.
    Arrive {
        drops: bool,
        state: Slot,
    },
    /// Arrives when the thread's asynchronous copies are done. Unless `counted`, that arrival is
    /// first added to those pending.
    ArriveAfterCopies {
        counted: bool,
    },
    Test {
        result: Slot,
    },
}

impl MbarrierAction {
    /// Whether it can be done to the mbarrier of another block.
    pub(crate) fn may_be_remote(self) -> bool {
        matches!(self, Self::Arrive { .. } | Self::ExpectBytes | Self::CompleteBytes)
    }
}
