//! Prepares each instruction for the interpreter's inner loop, and picks the function that computes it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cost::Tally;
use super::{Burst, Site, bursts};
use crate::alu::{Handler, ZeroDivisor};
use crate::analysis::{SHIFT_OF_ZERO, zero_divisor_tests};
use crate::ir::{Access, Constant, FRAME, Guard, Instruction, MAX_ACCESS_WORDS, Matrix, Op};
use crate::ir::{Operands, Pc, Special};
use crate::isa::Space;
use crate::lanes::{RegisterFilter, Slot};
use crate::tensor::MatrixHandler;

/// The handlers of a kernel's instructions, by their place in its code. Equal opcodes share one.
#[derive(Debug, Default)]
pub(crate) struct Handlers {
    steps: Vec<Step>,
    matrix: FxHashMap<Pc, Arc<MatrixHandler>>,
}

/// An instruction, with fewer tests to make than in the code.
#[derive(Debug)]
pub(crate) struct Step {
    pub work: Work,
    pub guard: Option<Guard>,
    /// Those that it names. It is never empty, so that watching all registers stops at every step.
    pub registers: RegisterFilter,
    pub tally: Tally,
}

/// The instructions that the inner loop can run, if their operands are defined.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Work {
    /// With no guard.
    Arithmetic(Arc<Handler>, Operands),
    /// Arithmetic that has a guard, or whose result may be undefined all the same.
    Conditional(Arc<Handler>, Operands),
    /// A weak one, which may be from global or shared memory.
    Load(Transfer),
    /// One in a [burst](bursts), with its place. The first has the burst.
    BurstLoad(Transfer, u8, Option<Box<Burst>>),
    Store(Transfer),
    Branch(Pc),
    /// With its number, and no guard.
    Barrier(Slot),
    Special(Slot, Special),
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub access: Access,
    pub words: [Slot; MAX_ACCESS_WORDS],
}

impl Handlers {
    pub(super) fn new(code: &[Instruction], constants: &[Constant], sites: &[Site]) -> Self {
        let mut handlers = Self { steps: Vec::with_capacity(code.len()), ..Self::default() };
        let (mut for_alu, mut for_matrices) = (FxHashMap::default(), FxHashMap::default());
        let wide_divisions = zero_divisor_tests(code, constants);
        for (pc, instruction @ Instruction { guard, op, .. }) in (0..).zip(code) {
            let work = match *op {
                Op::Compute { operation, operands } => {
                    let new = || Arc::new(Handler::new(operation));
                    let mut handler = Arc::clone(for_alu.entry(operation).or_insert_with(new));
                    if wide_divisions.binary_search(&pc).is_ok() {
                        let mut test = Handler::new(operation);
                        test.zero_divisor = Some(ZeroDivisor { argument: 0, value: SHIFT_OF_ZERO });
                        handler = Arc::new(test);
                    }
                    match (guard, handler.zero_divisor) {
                        (None, None) => Work::Arithmetic(handler, operands),
                        _ => Work::Conditional(handler, operands),
                    }
                }
                Op::Load { access, words } if may_be_plain(&access) => {
                    Work::Load(Transfer { access, words })
                }
                Op::Store { access, words } if may_be_plain(&access) => {
                    Work::Store(Transfer { access, words })
                }
                Op::Branch(target) => Work::Branch(target),
                Op::Barrier(ref barrier) if guard.is_none() => Work::Barrier(barrier.number),
                Op::Special { result, register } if register != Special::Clock => {
                    Work::Special(result, register)
                }
                _ => Work::Other,
            };
            if let Op::Matrix(matrix) = op
                && let Matrix::Compute { operation, .. } = **matrix
            {
                let new = || Arc::new(MatrixHandler::new(operation));
                let handler = for_matrices.entry(operation).or_insert_with(new);
                handlers.matrix.insert(pc, Arc::clone(handler));
            }
            let (registers, tally) = (registers_of(instruction), Tally::of(op));
            handlers.steps.push(Step { work, guard: *guard, registers, tally });
        }
        for burst in bursts::find(code, sites, may_be_plain) {
            let (loads, mut burst) = (burst.loads.clone(), Some(Box::new(burst)));
            for load in loads {
                let work = &mut handlers.steps[sites[load.site as usize].pc as usize].work;
                let Work::Load(transfer) = *work else {
                    unreachable!("a burst has only plain loads")
                };
                *work = Work::BurstLoad(transfer, load.place, burst.take());
            }
        }
        handlers
    }

    #[inline(always)]
    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// That of the [`Op::Compute`] at `pc`.
    #[inline(always)]
    pub(crate) fn alu(&self, pc: Pc) -> &Handler {
        match &self.steps[pc as usize].work {
            Work::Arithmetic(handler, _) | Work::Conditional(handler, _) => handler,
            _ => unreachable!("the instruction is arithmetic"),
        }
    }

    /// That of the [`Matrix::Compute`] at `pc`.
    pub(crate) fn matrix(&self, pc: Pc) -> &MatrixHandler {
        &self.matrix[&pc]
    }
}

fn may_be_plain(access: &Access) -> bool {
    access.ordering.strength.scope().is_none()
        && !matches!(access.space, Some(Space::Local | Space::Parameter))
        && (access.wide || access.space == Some(Space::Shared))
        && i32::try_from(access.offset).is_ok()
}

fn registers_of(instruction: &Instruction) -> RegisterFilter {
    // A return reads the function's results.
    let is_return = matches!(instruction.op, Op::Return);
    let mut registers = if is_return { RegisterFilter::ALL } else { RegisterFilter::EMPTY };
    instruction.visit_registers(|register, _| registers.insert(register));
    if registers == RegisterFilter::EMPTY {
        registers.insert(FRAME.index());
    }
    registers
}
