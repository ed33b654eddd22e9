//! A barrier that is there only to match one that other warps have in the middle of their work.
//!
//! `if (warp == 0) { read(); __syncthreads(); write(); } else { __syncthreads(); }` is undefined in
//! CUDA, but GPUs count whole warps wherever they wait, and llama.cpp's attention relies on it.

use rustc_hash::FxHashSet;

use super::Listing;
use crate::program::{Op, Pc};

impl Listing<'_> {
    /// Whether the barrier at `bare` has an arm of a branch to itself, and that at `other` is in
    /// another arm, with accesses after it.
    pub(crate) fn stands_in(&self, bare: Pc, other: Pc) -> bool {
        let is_idle = |pc: Pc| matches!(self.at(pc).op, Op::Compute { .. } | Op::Special { .. });
        let after = |barrier: Pc| self.reach(barrier + 1, |op| matches!(op, Op::Barrier(_)));
        let (after_bare, after_other) = (after(bare), after(other));
        let opens_arm = (0..bare).rfind(|&pc| !is_idle(pc)).is_some_and(|pc| self.is_branch(pc));
        let closes_arm =
            after_bare.difference(&after_other).all(|&pc| is_idle(pc) || self.is_branch(pc));
        let is_access =
            |&pc: &Pc| matches!(self.at(pc).op, Op::Load { .. } | Op::Store { .. } | Op::Atomic(_));
        opens_arm
            && closes_arm
            && !self.runs_forward(bare.min(other), bare.max(other))
            && after_other.difference(&after_bare).any(is_access)
    }

    /// Whether `from` leads to `to` without going round a loop.
    fn runs_forward(&self, from: Pc, to: Pc) -> bool {
        let mut reached = FxHashSet::from_iter([from]);
        for pc in from..to {
            if reached.contains(&pc) {
                reached.extend(self.at(pc).successors(pc));
            }
        }
        reached.contains(&to)
    }

    fn is_branch(&self, pc: Pc) -> bool {
        matches!(self.at(pc).op, Op::Branch(_))
    }
}
