//! A plain load decides whether to try an atomic that makes the same test again.
//!
//! ```text
//! if (value > *greatest) atomicMax(greatest, value);
//! ```
//!
//! A compare-and-swap, a minimum, a maximum, an `and` or an `or` leaves alone a word that is already as
//! wanted. So a stale value only costs an atomic that was not needed. A load that a barrier separates
//! from the atomic is after the result of an earlier round, and has to be ordered.

use rustc_hash::FxHashMap;

use crate::analysis::{Analyses, Purpose, SortedPcs};
use crate::ir::{AtomicOperator, Op, Pc};
use crate::rules::{Annotations, Atomicity};

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    use AtomicOperator::{And, CompareAndSwap, Max, Min, Or};
    // Unoptimized code computes one address in many ways, so there any atomic may be the load's.
    let lines = &function.program.lines;
    let is_optimized = !(lines.is_debug_build || lines.has_spilled_variables);
    let word = |access| is_optimized.then(|| function.address(access));
    let mut atomics = FxHashMap::<_, SortedPcs>::default();
    for (pc, op) in function.ops() {
        if let Op::Atomic(atomic) = op
            && matches!(atomic.operator, Min | Max | And | Or | CompareAndSwap)
        {
            atomics.entry(word(&atomic.access)).or_default().0.push(pc);
        }
    }
    if atomics.is_empty() {
        return;
    }

    let barriers = function.find(|op| matches!(op, Op::Barrier(_)));
    let leads_to = |atomics: &SortedPcs, pc: Pc| {
        let reaches = |from| {
            atomics.first_in(from..barriers.first_in(from..Pc::MAX).unwrap_or(Pc::MAX)).is_some()
        };
        reaches(pc)
            || function.cfg.loop_at(pc).is_some_and(|around| {
                barriers.first_in(pc..around.span.end).is_none() && reaches(around.span.start)
            })
    };
    for (pc, op) in function.ops() {
        if let Op::Load { access, .. } = op
            && function.serves(op, Purpose::Condition)
            && atomics.get(&word(access)).is_some_and(|atomics| leads_to(atomics, pc))
        {
            annotations[pc as usize].relax(Atomicity::Sample);
        }
    }
}
