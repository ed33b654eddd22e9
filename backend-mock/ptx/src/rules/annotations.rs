//! What the rules can say of an instruction.

use crate::analysis::Analyses;
use crate::ir::{Op, Strength};

/// What the checks are to assume of an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Annotations {
    pub atomicity: Atomicity,
    /// What that is whenever its address turns out to be in shared memory.
    pub atomicity_in_shared: Atomicity,
    pub follows_flags: FollowsFlags,
    /// What follows it in its thread follows the strong writes that left the value that it read,
    /// even without fences. What came before those writes is not ordered by this.
    pub follows_writes: bool,
    /// It does not race with a store of the same value.
    pub is_idempotent: bool,
    /// It is a volatile store that is computed from what another function has loaded. If that was from the same word, it is
    /// an update: it races with any other volatile store, whatever the other annotations say.
    pub may_update: bool,
    pub awaited: Awaited,
    /// It may stand for the last writes of several paths, which the compiler has merged into one.
    pub may_be_merged: bool,
}

/// Which unordered accesses to the same bytes an access does not race with, from fewest to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Atomicity {
    /// None.
    #[default]
    Weak,
    /// A load whose value may be stale: atomic read-modify-writes.
    Sample,
    /// A volatile store of data with no fence before it: `Relaxed` accesses.
    Unreleased,
    /// Another volatile store of data: `Peek` and `Relaxed` accesses.
    Volatile,
    /// A volatile access to a flag: `Flag`, `Peek` and `Relaxed` accesses.
    Flag,
    /// A volatile load that acts on whichever value it finds: all from `Volatile` on.
    Peek,
    /// An atomic access, or one that is in effect relaxed: all from `Unreleased` on.
    Relaxed,
}

impl Atomicity {
    /// Whether the PTX memory model's rules for strong accesses apply to it.
    pub(crate) fn is_strong(self) -> bool {
        self >= Self::Unreleased
    }

    /// Whether a write of this atomicity does not race with an access of the `other`. `modifies`
    /// says that the write is an atomic read-modify-write.
    #[inline(always)]
    pub(crate) fn tolerates(self, other: Self, modifies: bool) -> bool {
        match (self.min(other), self.max(other)) {
            (Self::Weak, _) => false,
            (Self::Sample, _) => modifies,
            (Self::Unreleased, stronger) => stronger == Self::Relaxed,
            (Self::Volatile, stronger) => stronger >= Self::Peek,
            (Self::Flag | Self::Peek | Self::Relaxed, _) => true,
        }
    }
}

/// Which of the accesses that were released through a flag an access comes after, if its thread has
/// read the flag and has not acquired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FollowsFlags {
    #[default]
    Never,
    /// All of them if it is to shared memory, and otherwise none.
    InSharedMemory,
    Always,
}

/// When a read is taken to be over before its thread's next [`WarpOrdering::Exchange`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    #[default]
    Never,
    /// If all its lanes read one address.
    IfBroadcast,
    Always,
}

/// What a warp-wide instruction orders among the lanes that run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WarpOrdering {
    None,
    /// The reads that are [`Awaited`], and all that any lane has acquired or fenced.
    Exchange,
    /// All their accesses, as `__syncwarp` does.
    Barrier,
}

impl Annotations {
    /// PTX takes every volatile access for a relaxed one. The race check does not, or it would miss
    /// the many bugs that `volatile` is meant to mend and does not.
    pub(super) fn without_rules(function: &Analyses<'_>) -> Vec<Self> {
        let of = |op: &Op| {
            let mut atomicity = Atomicity::Weak;
            op.visit_accesses(|access| {
                if let Strength::Atomic(_) = access.ordering.strength {
                    atomicity = Atomicity::Relaxed;
                }
            });
            Self { atomicity, atomicity_in_shared: atomicity, ..Self::default() }
        };
        let mut all: Vec<_> = function.ops().map(|(_, op)| of(op)).collect();
        for access in &function.volatile {
            let own = &mut all[access.pc as usize];
            if access.is_store() {
                own.relax(if access.is_unreleased {
                    Atomicity::Unreleased
                } else {
                    Atomicity::Volatile
                });
                own.may_update = access.may_update;
            } else if access.is_update && !access.may_skip_store {
                // A race on an update is reported once, at its store if that is sure to be made.
                own.relax(Atomicity::Relaxed);
            }
        }
        all
    }

    /// Lets the access overlap at least what one of `atomicity` may.
    pub(super) fn relax(&mut self, atomicity: Atomicity) {
        self.atomicity = self.atomicity.max(atomicity);
        self.atomicity_in_shared = self.atomicity_in_shared.max(atomicity);
    }
}
