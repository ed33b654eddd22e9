//! Where a read can still be in flight: a thread goes on past it until it needs the result.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::ir::{Instruction, Op, Pc};

/// The strong accesses and barriers of a `function` that no thread comes to, after the read at `read`, by way of
/// an instruction that waits for that. They are in order.
pub(crate) fn passes_in_flight(code: &[Instruction], function: Range<Pc>, read: Pc) -> Vec<Pc> {
    let Instruction { guard, op, .. } = &code[read as usize];
    let waits = |pc: Pc| {
        let (instruction, mut waits) = (&code[pc as usize], false);
        instruction.visit_registers(|register, _| {
            waits |= op.loaded().iter().any(|it| it.index() == register)
        });
        instruction.op.visit_accesses(|access| waits |= access.ordering.releases);
        waits
            || instruction.op.is_exit()
            || matches!(instruction.op, Op::Fence(_) | Op::Mbarrier(_) | Op::Call(_))
            || matches!(instruction.op, Op::ClusterBarrier(_) | Op::Bulk(_))
    };
    if op.strong_access().is_none_or(|access| access.ordering.acquires) {
        return Vec::new();
    }
    // All that some instructions lead to, where the way goes on only from those that are `open`.
    let after = |starts: Vec<Pc>, is_open: &dyn Fn(Pc) -> bool| {
        let (mut reached, mut pending) = (BTreeSet::new(), starts);
        while let Some(pc) = pending.pop() {
            let Instruction { guard, op, .. } = &code[pc as usize];
            let falls_through = (guard.is_some() || !op.is_terminator()) && pc + 1 < function.end;
            let next = op.targets().iter().copied().chain(falls_through.then_some(pc + 1));
            pending.extend(next.filter(|&next| reached.insert(next) && is_open(next)));
        }
        reached
    };
    let reached = after(vec![read], &|pc| !waits(pc));
    let (waiting, mut passed): (Vec<_>, Vec<_>) = reached.into_iter().partition(|&pc| waits(pc));
    passed.retain(|&pc| {
        code[pc as usize].op.is_strong() || matches!(code[pc as usize].op, Op::Barrier(_))
    });
    if !passed.is_empty() {
        let starts_anew = |pc| pc == read && guard.is_none();
        let waiting = waiting.into_iter().filter(|&pc| !starts_anew(pc)).collect();
        let spoilt = after(waiting, &|pc| !starts_anew(pc));
        passed.retain(|pc| !spoilt.contains(pc));
    }
    passed
}
