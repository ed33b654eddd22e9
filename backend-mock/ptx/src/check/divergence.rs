//! Tells a thread that returned early, which is fine, from one that went round a barrier.
//!
//! Neither arrives, and the GPU treats both alike. The second, though, went on to code that comes
//! only after the barrier, and so relied on a barrier that it never reached.

use rustc_hash::FxHashMap;

use crate::lanes::{Column, LaneMask};
use crate::program::{Instruction, Pc};

/// Each lane's latest access that another thread could have noticed, as its place in the kernel's
/// own code (for an access in a function, that of the call), or 0.
#[derive(Debug, Default)]
pub(crate) struct Trail {
    places: Column,
    /// The lanes for which that was a store that the compiler may have merged from several paths.
    merged: LaneMask,
    /// The lanes that have used shared memory, and so are not bystanders.
    sharing: LaneMask,
}

impl Trail {
    #[inline(always)]
    pub(crate) fn mark(&mut self, lanes: LaneMask, pc: Pc, merged: bool, shared: bool) {
        self.sharing |= if shared { lanes } else { LaneMask::NONE };
        self.places.blend(&Column::splat(pc), lanes);
        self.merged = if merged { self.merged | lanes } else { self.merged - lanes };
    }

    /// The lanes whose last store does not show which path they took.
    pub(crate) fn ambiguous(&self) -> LaneMask {
        self.merged - self.sharing
    }
}

/// Remembers which instructions come strictly after which.
#[derive(Debug, Default)]
pub(crate) struct Divergence {
    follows: FxHashMap<(Pc, Pc), bool>,
}

impl Divergence {
    /// The first of the `exited` lanes that went past `meeting`, and where it went.
    pub(crate) fn bypass(
        &mut self,
        code: &[Instruction],
        trail: &Trail,
        mut exited: LaneMask,
        meeting: Pc,
    ) -> Option<(usize, Pc)> {
        while let Some(lane) = exited.next() {
            let pc = trail.places.0[lane];
            let follows = || reaches(code, meeting, pc) && !reaches(code, pc, meeting);
            if pc != 0 && *self.follows.entry((meeting, pc)).or_insert_with(follows) {
                return Some((lane, pc));
            }
            exited -= LaneMask::from_fn(|other| trail.places.0[other] == pc);
        }
        None
    }
}

fn reaches(code: &[Instruction], from: Pc, to: Pc) -> bool {
    let mut seen = vec![false; code.len()];
    let mut pending = vec![from];
    while let Some(pc) = pending.pop() {
        if !std::mem::replace(&mut seen[pc as usize], true) {
            let instruction = &code[pc as usize];
            pending.extend(instruction.op.targets());
            pending.extend(instruction.falls_through().then_some(pc + 1));
        }
    }
    seen[to as usize]
}
