//! What can be known of code before it runs. No analysis changes it.

mod cfg;
mod function;
mod in_flight;
mod live_intervals;
mod liveness;
mod local_arrays;
mod observation;
mod points_to;
mod provenance;
mod targets;
mod unassigned;
mod uniformity;
mod value_flow;
mod value_numbering;
mod volatile;
mod wide_division;

pub(crate) use cfg::{Block, Cfg, Loop};
pub(crate) use function::{Analyses, SortedPcs};
pub(crate) use in_flight::passes_in_flight;
pub(crate) use live_intervals::{Interval, live_intervals};
pub(crate) use liveness::Liveness;
pub(crate) use observation::{KernelAnalyses, Purpose};
pub(crate) use provenance::{Action, Derivations, Object, Provenance, Referent, Root};
pub(crate) use unassigned::unassigned_registers;
pub(crate) use uniformity::Uniformity;
use value_numbering::{SymbolicAddress, ValueNumbers};
use volatile::VolatileAccess;
pub(crate) use wide_division::{SHIFT_OF_ZERO, zero_divisor_tests};

use crate::ir::{Body, IMPLICIT_REGISTERS, Use, visit_bindings};
use crate::lanes::Slot;

/// How many places write each register. The caller counts as one, for a parameter.
pub(crate) fn definition_counts(body: &Body) -> Vec<u32> {
    let mut counts = vec![0; body.register_count()];
    counts[..IMPLICIT_REGISTERS].fill(1);
    let mut count = |slot: &Slot, words: usize, usage| {
        if usage == Use::Write {
            counts[slot.registers(words)].iter_mut().for_each(|count| *count += 1);
        }
    };
    visit_bindings(&body.frame.parameters, Use::Write, &mut count);
    visit_bindings(&body.frame.results, Use::Write, &mut count);
    body.code.iter().for_each(|instruction| instruction.op.visit_values(&mut count));
    counts
}

/// The root of `node` in a union-find forest, whose paths this shortens.
fn find_root(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}
