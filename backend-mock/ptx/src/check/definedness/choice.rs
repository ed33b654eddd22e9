//! Finds the branches that only choose a value.
//!
//! `logf`, `sinf` and 64-bit division branch on their argument. To their user they compute, so an
//! undefined argument should give an undefined result, which may yet be masked out. The same goes for
//! `sum == 0 ? 1 : 1 / sum` on the unused rows of a tile, which is a branch or a select as the compiler
//! likes. The code of such a branch changes nothing but registers until its paths meet again.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::check::bounds::Bounds;
use crate::lanes::Slot;
use crate::link::Linked;
use crate::program::{Access, Callee, FRAME, Instruction, LineTable, Op, Pc, STACK, Use};
use crate::report::Space;

/// The most instructions that are looked at for one branch. The longest library functions have a few
/// thousand.
const LONGEST: usize = 1 << 15;

/// A branch whose only effect is on some registers.
#[derive(Debug)]
pub(crate) struct Choice {
    /// Where its paths meet again.
    pub join: Pc,
    /// The columns that any of them writes.
    pub written: Vec<Slot>,
    pub author: Author,
}

/// Who wrote a branch, from the least to the most likely to want to hear of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Author {
    Library,
    /// Its code has one source line or none, as has that of an inlined library function.
    Unknown,
    User,
}

/// The accesses that can be taken for those of library code to its own variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scratch {
    None,
    /// Inlined library code keeps them in the frame of the user's function.
    Local,
    /// Unoptimized library functions reach theirs by generic addresses too.
    AnyGeneric,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Code<'a> {
    pub kernel: &'a Linked,
    pub lines: &'a LineTable,
    pub bounds: &'a Bounds<'a>,
}

impl Code<'_> {
    /// What the branch at `branch` chooses, unless it does more than that.
    pub(crate) fn choice(self, branch: Pc) -> Option<Choice> {
        let (join, region) = self.region(branch)?;
        let at = |pc: Pc| &self.kernel.code[pc as usize];
        let instructions = || region.iter().map(|&pc| at(pc));
        let uses_library = instructions().any(|instruction| match &instruction.op {
            Op::Load { access, .. } => self.bounds.reads_library_table(access.site),
            op => matches!(op, Op::Call(_)),
        });
        let is_library = self.kernel.routine_at(branch).is_library;
        let scratch = match is_library {
            true => Scratch::AnyGeneric,
            false if uses_library => Scratch::Local,
            false => Scratch::None,
        };
        let mut callees = BTreeSet::new();
        if !instructions().all(|instruction| self.is_quiet(instruction, scratch, &mut callees)) {
            return None;
        }

        // The arms of an `if` come after it, and the body of a loop lies before its backward branch.
        // Earlier statements show up ahead only when the compiler repeats their arithmetic.
        let own = self.lines.statement(at(branch).origin);
        let is_other_statement = |&pc: &Pc| {
            let Instruction { op, origin, .. } = at(pc);
            let order = self.lines.statement(*origin).cmp(&own);
            (order.is_gt() || order.is_lt() && pc < branch)
                && !(matches!(op, Op::Branch(_)) || self.lines.is_merged(*origin))
        };
        let author = if is_library || self.lines.is_in_toolkit(at(branch).origin) {
            Author::Library
        } else if region.iter().any(is_other_statement) {
            Author::User
        } else {
            Author::Unknown
        };

        let mut written = Vec::new();
        for instruction in instructions() {
            instruction.op.clone().visit_values(&mut |slot, columns, role| {
                written.extend((0..columns).filter(|_| role == Use::Write).map(|n| slot.plus(n)));
            });
        }
        written.sort_unstable_by_key(|slot| slot.index());
        written.dedup();
        ((is_library || !written.is_empty())
            && !written.contains(&STACK)
            && !written.contains(&FRAME))
        .then_some(Choice { join, written, author })
    }

    /// The first instruction that every path from `branch` reaches, and those on the way.
    fn region(self, branch: Pc) -> Option<(Pc, FxHashSet<Pc>)> {
        let (mut region, mut frontier) = (FxHashSet::default(), BTreeSet::from([branch]));
        // Only loops branch backward, so taking the earliest never passes the place where paths meet.
        while let Some(pc) = frontier.pop_first() {
            if frontier.is_empty() && pc != branch {
                return Some((pc, region));
            }
            let instruction = &self.kernel.code[pc as usize];
            if region.len() == LONGEST || matches!(instruction.op, Op::Return | Op::Exit) {
                break;
            }
            region.insert(pc);
            frontier.extend(instruction.successors(pc).filter(|next| !region.contains(next)));
        }
        None
    }

    /// Whether leaving `instruction` out changes only registers. `callees` are the routines that
    /// have been looked at.
    fn is_quiet(
        self,
        instruction: &Instruction,
        scratch: Scratch,
        callees: &mut BTreeSet<usize>,
    ) -> bool {
        let is_scratch = |access: &Access| match access.space {
            Some(space) => space == Space::Local && scratch != Scratch::None,
            None => scratch == Scratch::AnyGeneric,
        };
        match &instruction.op {
            Op::Compute { .. } | Op::Branch(_) | Op::Return => true,
            Op::Store { access, .. } => is_scratch(access),
            Op::Load { access, .. } => {
                access.in_bounds
                    || is_scratch(access)
                    || self.bounds.reads_library_table(access.site)
            }
            Op::Call(call) => match call.callee {
                Callee::Routine(routine) if self.kernel.routines[routine].is_library => {
                    let code = self.kernel.code_of(routine);
                    !callees.insert(routine)
                        || callees.len() < 64
                            && code
                                .iter()
                                .all(|inner| self.is_quiet(inner, Scratch::AnyGeneric, callees))
                }
                _ => false,
            },
            _ => false,
        }
    }
}
