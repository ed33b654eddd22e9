//! Finds what loaded values are for, which tells a flag from data and a seed from a race.

use super::Purpose;
use super::fold::count_writes;
use crate::lanes::Slot;
use crate::program::{AtomicKind, Body, Instruction, Op, Role, Strength, Use};
use crate::report::Space;

/// Where the value in each register column of a function can end up.
#[derive(Debug)]
pub(super) struct Flow {
    signals: Vec<bool>,
    seeds_swap: Vec<bool>,
    is_read: Vec<bool>,
    writes: Vec<u32>,
}

/// For each column, the columns that its value is computed from, and whether by a mere copy.
type Inputs = Vec<Vec<(usize, bool)>>;

impl Flow {
    pub(super) fn of(body: &mut Body) -> Self {
        let inputs = inputs(body);
        let (mut conditions, mut passed_on, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_read = vec![false; inputs.len()];
        for instruction in &mut body.code {
            instruction.visit_slots(|slot, _, role| {
                if role == Use::Read && !slot.is_constant() {
                    is_read[slot.index()] = true;
                }
            });
            let Instruction { guard, op, .. } = instruction;
            conditions.extend(guard.map(|guard| guard.predicate));
            match op {
                Op::Store { access, words } if access.space != Some(Space::Global) => {
                    passed_on.extend(&words[..access.words()]);
                    // Unoptimized code passes even a compare-and-swap its operands in a frame.
                    expected.extend((access.space == Some(Space::Local)).then_some(words[0]));
                }
                Op::Atomic(atomic) if atomic.kind == AtomicKind::CompareAndSwap => {
                    conditions.push(atomic.operands[0][0]);
                    expected.push(atomic.operands[0][0]);
                }
                Op::BranchIndexed { .. } | Op::Barrier(_) | Op::Call(_) => {
                    op.visit_values(&mut |slot, _, _| conditions.push(*slot));
                }
                _ => {}
            }
        }
        let (decides, shared) =
            (feeding(&inputs, conditions, false), feeding(&inputs, passed_on, true));
        Self {
            signals: decides.into_iter().zip(shared).map(|(a, b)| a || b).collect(),
            seeds_swap: feeding(&inputs, expected, false),
            is_read,
            writes: count_writes(body),
        }
    }

    pub(super) fn purpose(&self, op: &Op) -> Purpose {
        match op {
            Op::Load { access, words } => {
                let any = |of: &[bool]| words[..access.words()].iter().any(|word| of[word.index()]);
                let signals = access.ordering.strength != Strength::Volatile || any(&self.signals);
                Purpose { signals, seeds_swap: any(&self.seeds_swap), merged: false }
            }
            Op::Store { words: [word, ..], .. } => {
                let merged = !word.is_constant() && self.writes[word.index()] > 1;
                Purpose { merged, ..Purpose::default() }
            }
            Op::Atomic(atomic) => {
                let signals = atomic.results.is_some_and(|[word, ..]| self.is_read[word.index()]);
                Purpose { signals, ..Purpose::default() }
            }
            _ => Purpose::default(),
        }
    }
}

fn inputs(body: &mut Body) -> Inputs {
    let mut inputs: Inputs = vec![Vec::new(); body.owners.len()];
    let mut read = Vec::new();
    for Instruction { op, .. } in &mut body.code {
        let copies = match op {
            Op::Compute { role, .. } => matches!(role, Role::Copy | Role::Convert | Role::Select),
            Op::Collective(_) => true,
            _ => continue,
        };
        read.clear();
        op.visit_values(&mut |slot, columns, role| {
            let columns = (slot.index()..).take(if slot.is_constant() { 0 } else { columns });
            match role {
                Use::Read => read.extend(columns.map(|column| (column, copies))),
                Use::Write => columns.for_each(|column| inputs[column].extend(&read)),
            }
        });
    }
    inputs
}

/// Marks the columns whose values can reach one of `sinks`.
fn feeding(inputs: &Inputs, sinks: Vec<Slot>, only_by_copies: bool) -> Vec<bool> {
    let mut marked = vec![false; inputs.len()];
    let mut pending: Vec<_> =
        sinks.into_iter().filter(|slot| !slot.is_constant()).map(Slot::index).collect();
    while let Some(column) = pending.pop() {
        if !std::mem::replace(&mut marked[column], true) {
            let followed = inputs[column].iter().filter(|(_, copies)| *copies || !only_by_copies);
            pending.extend(followed.map(|&(input, _)| input));
        }
    }
    marked
}
