//! The passes that turn decoded functions into a kernel that can run.
//!
//! [`simplify`] runs once, as a module is loaded. [`Linked::new`] runs when a kernel is first asked
//! for. It takes each function that the kernel can reach through [`optimize`], the analyses and the
//! rules, allocates its registers, and appends it to one run of code.

mod accumulators;
mod bursts;
mod call_sites;
mod constant_folding;
mod copies;
mod cost;
mod dump;
mod fma_contraction;
mod handlers;
mod inline;
mod layout;
mod link;
mod lockstep;
mod mem2reg;
mod reachability;
mod register_allocation;
mod shared_layout;
mod stack_layout;
mod synchronization;

pub(crate) use bursts::{Burst, BurstLoad};
pub(crate) use cost::Tally;
pub(crate) use handlers::{Step, Transfer, Work};
pub(crate) use link::{Linked, Site};
pub(crate) use lockstep::{Ahead, Formula, Linear, LockstepPlan};
pub(crate) use synchronization::Synchronization;

use crate::analysis::unassigned_registers;
use crate::ir::{Body, Program};

/// Undoes what unoptimized builds do that would hide values from the analyses.
pub(crate) fn simplify(program: &mut Program) {
    for body in program.functions.iter_mut().filter_map(|function| function.body.as_mut()) {
        program.lines.has_spilled_variables |= mem2reg::promote_variables(body);
    }
    inline::inline_wrappers(program);
}

pub(crate) fn optimize(program: &Program, mut body: Body) -> Body {
    layout::order_blocks(&mut body.code);
    body.unassigned = unassigned_registers(&body);
    copies::propagate_constants(&mut body);
    if !program.lines.is_debug_build && constant_folding::fold_approximations(&mut body) {
        copies::propagate_constants(&mut body);
    }
    fma_contraction::contract(&mut body);
    copies::remove_dead_copies(&mut body);
    // Unoptimized code stores every result, and the assembler then waits for each product.
    if !program.lines.is_debug_build {
        accumulators::watch(&mut body);
    }
    body
}
