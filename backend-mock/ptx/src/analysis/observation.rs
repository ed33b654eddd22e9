//! What the values of a kernel can be used for, in whichever function or thread they end up.

use std::cell::OnceCell;

use super::Cfg;
use super::points_to::{Callees, PointsTo};
use super::value_flow::{Crossing, Reach, ValueFlow};
use crate::ir::{AtomicOperator, Body, Callee, Instruction, Op, Pc, Program};
use crate::lanes::Slot;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// It decides what an instruction does, rather than what it computes.
    Condition,
    /// It decides whether some loop goes on.
    LoopCondition,
    /// It is an operand of a warp-wide instruction, or the address of a load that may lead to one.
    Exchange,
    /// It is what a compare-and-swap expects.
    Guess,
}

/// The analyses that look at all the routines of a kernel together.
#[derive(Debug)]
pub(crate) struct KernelAnalyses<'a> {
    pub(super) program: &'a Program,
    pub(super) routines: &'a [(&'a Body, &'a Cfg)],
    pub(super) flow: ValueFlow,
    /// For each routine, the bases of its generic accesses that go to shared memory alone.
    pub(super) shared_bases: Vec<Vec<Slot>>,
    /// For each routine, whether some call on the way to it is in a loop.
    pub(super) is_called_in_loop: Vec<bool>,
    pub has_fence: bool,
    /// By purpose and routine.
    slices: [OnceCell<Vec<Vec<Reach>>>; 4],
}

impl<'a> KernelAnalyses<'a> {
    /// The kernel is the first of `routines`. Their registers must not have been allocated, or they would
    /// stand for several values. `callees` gives the routines that the call at some place of one can enter.
    pub(crate) fn new(
        program: &'a Program,
        routines: &'a [(&'a Body, &'a Cfg)],
        callees: Callees<'_>,
    ) -> Self {
        let bodies = Vec::from_iter(routines.iter().map(|routine| routine.0));
        let pointers = PointsTo::new(program, &bodies, callees);
        let mut code = bodies.iter().flat_map(|body| &body.code);
        Self {
            program,
            routines,
            flow: ValueFlow::new(&pointers),
            shared_bases: pointers.shared_bases(),
            is_called_in_loop: called_in_loops(routines, callees),
            has_fence: code.any(|instruction| matches!(instruction.op, Op::Fence(_))),
            slices: Default::default(),
        }
    }

    /// How the value in a register of `routine` can come to serve `purpose`.
    pub(super) fn reach(&self, routine: usize, register: Slot, purpose: Purpose) -> Reach {
        let crossing = match purpose {
            Purpose::Condition => Crossing::Always,
            // What passes through volatile shared memory is mostly the data of a reduction or a scan.
            Purpose::LoopCondition => Crossing::UnlessVolatile,
            Purpose::Exchange | Purpose::Guess => Crossing::Never,
        };
        let slice = || self.flow.slice(|routine| sinks(self.routines[routine], purpose), crossing);
        self.slices[purpose as usize].get_or_init(slice)[routine][register.index()]
    }
}

fn called_in_loops(routines: &[(&Body, &Cfg)], callees: Callees<'_>) -> Vec<bool> {
    let mut is_in_loop = vec![false; routines.len()];
    let mut pending = Vec::from_iter(0..routines.len());
    while let Some(caller) = pending.pop() {
        let ((body, cfg), repeats) = (routines[caller], is_in_loop[caller]);
        let calls = (0..body.code.len() as Pc).filter_map(|pc| Some((pc, callees(caller, pc)?)));
        let repeated =
            calls.filter(|(pc, _)| repeats || cfg.loop_at(*pc).is_some()).flat_map(|it| it.1);
        pending
            .extend(repeated.filter(|&callee| !std::mem::replace(&mut is_in_loop[callee], true)));
    }
    is_in_loop
}

/// The operands of a function that serve `purpose`.
fn sinks((body, cfg): (&Body, &Cfg), purpose: Purpose) -> Vec<Slot> {
    let mut sinks = Vec::new();
    for (pc, instruction @ Instruction { op, .. }) in (0..).zip(&body.code) {
        match (purpose, op) {
            (Purpose::Condition, _) => add_conditions(instruction, &mut sinks),
            (Purpose::LoopCondition, _) if may_end_loop(cfg, pc, op) => {
                add_conditions(instruction, &mut sinks)
            }
            (Purpose::Exchange, Op::Collective(collective)) => sinks.extend(&collective.arguments),
            (Purpose::Exchange, Op::Matrix(_)) => add_values(op, &mut sinks),
            (Purpose::Exchange, Op::Load { access, .. }) => sinks.push(access.base),
            (Purpose::Guess, _) => sinks.extend(guess(op)),
            _ => {}
        }
    }
    sinks
}

fn add_conditions(Instruction { guard, op, .. }: &Instruction, sinks: &mut Vec<Slot>) {
    sinks.extend(guard.iter().map(|guard| guard.predicate).chain(guess(op)));
    if let Op::BranchIndexed { .. } | Op::Barrier(_) = op {
        add_values(op, sinks);
    } else if let Some(Callee::Indirect(pointer)) = op.callee() {
        sinks.push(pointer);
    }
}

fn add_values(op: &Op, sinks: &mut Vec<Slot>) {
    op.visit_values(|slot, words, _| sinks.extend((0..words).map(|word| slot.plus(word))));
}

fn guess(op: &Op) -> Option<Slot> {
    let Op::Atomic(atomic) = op else { return None };
    (atomic.operator == AtomicOperator::CompareAndSwap).then_some(atomic.operands[0][0])
}

fn may_end_loop(cfg: &Cfg, pc: Pc, op: &Op) -> bool {
    let Some(around) = cfg.loop_at(pc) else { return false };
    let ends_iteration =
        |&next: &usize| next == around.header || !cfg.loops().contains(around, next);
    match op {
        Op::Branch(_) => cfg.successors(cfg.block_at(pc)).iter().any(ends_iteration),
        Op::BranchIndexed { .. } | Op::Barrier(_) | Op::Call(_) | Op::Exit | Op::Return => true,
        _ => guess(op).is_some(),
    }
}
