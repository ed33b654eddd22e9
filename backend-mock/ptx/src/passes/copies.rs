//! Constant propagation and dead-code elimination, for moves alone.
//!
//! Compilers load every argument, and convert every pointer, into a register of its own. In a short
//! kernel that is a third of the instructions.

use crate::analysis::definition_counts;
use crate::ir::{Body, IMPLICIT_REGISTERS, Instruction, Op, Opcode, Use, visit_bindings};
use crate::lanes::Slot;

/// The destination, the source and the length in words of a move.
pub(super) fn as_move(op: &Op) -> Option<(Slot, Slot, usize)> {
    let Op::Compute { operation, operands } = op else { return None };
    let is_move = matches!(operation.opcode, Opcode::Move);
    is_move.then(|| (operands.results[0], operands.arguments[0], operation.results()[0].words()))
}

/// Replaces each register that is only ever given a constant with that constant.
pub(super) fn propagate_constants(body: &mut Body) {
    let mut definitions = definition_counts(body);
    body.unassigned.iter().for_each(|slot| definitions[slot.index()] += 1);
    let mut known: Vec<Option<Slot>> = vec![None; body.register_count()];
    let resolve = |known: &[Option<Slot>], slot: Slot| {
        if slot.is_constant() { Some(slot) } else { known[slot.index()] }
    };
    let mut removed = vec![false; body.code.len()];
    for (Instruction { guard, op, .. }, removed) in body.code.iter().zip(&mut removed) {
        let (None, Some((to, from, words))) = (guard, as_move(op)) else { continue };
        let (first, registers) = (to.index(), to.registers(words));
        let is_whole_tuple = body.tuple_starts[first] as usize == first
            && body.tuple_starts.get(registers.end) != Some(&(first as u32));
        if let Some(constant) = resolve(&known, from)
            && is_whole_tuple
            && definitions[registers.clone()].iter().all(|&count| count == 1)
        {
            registers.for_each(|register| known[register] = Some(constant.plus(register - first)));
            *removed = true;
        }
    }
    body.remove_instructions(&removed);
    for instruction in &mut body.code {
        instruction
            .visit_operands_mut(|slot, _, _| *slot = resolve(&known, *slot).unwrap_or(*slot));
    }
}

/// Unoptimized code copies the result of every atomic about, whether or not it is used.
pub(super) fn remove_dead_copies(body: &mut Body) {
    let mut reads = vec![0_u32; body.register_count()];
    reads[..IMPLICIT_REGISTERS].fill(1);
    visit_bindings(&body.frame.results, Use::Read, |slot, words, _| {
        reads[slot.registers(words)].fill(1);
    });
    for instruction in &body.code {
        instruction
            .visit_registers(|register, usage| reads[register] += u32::from(usage == Use::Read));
    }

    let mut removed = vec![false; body.code.len()];
    for (instruction, removed) in body.code.iter().zip(&mut removed).rev() {
        if let Some((to, _, words)) = as_move(&instruction.op)
            && reads[to.registers(words)].iter().all(|&count| count == 0)
        {
            *removed = true;
            instruction.visit_registers(|register, usage| {
                reads[register] -= u32::from(usage == Use::Read)
            });
        }
    }
    body.remove_instructions(&removed);
}
