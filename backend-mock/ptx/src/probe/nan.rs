//! Reports where a NaN is made from numbers.
//!
//! Compilers compute both sides of `x > 0 ? sqrtf(x) : 0`, and the math library makes NaNs that it then replaces. So a
//! new NaN only *marks* its register. Arithmetic passes the mark on, a selection passes on that of what it selects, and
//! it is a finding once the value leaves the registers of its function: in a store, a branch, a call or a shuffle, say.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::exec::{ActiveLanes, ExecResult};
use crate::ir::{
    ApproxFunction, BitOp, CompareOp, FloatOp, Matrix, MatrixMultiply, MatrixOp, MultiplyForm,
};
use crate::ir::{AtomicOperator, Op, Opcode, Operands, Operation, Use, visit_bindings};
use crate::isa::Type;
use crate::lanes::{LaneMask, Slot, WARP};
use crate::memory::{Payload, Span};
use crate::report::{FindingKind, RawEvent, RawFinding};

/// Where a NaN was made, and from what.
#[derive(Debug)]
pub(super) struct Origin {
    event: RawEvent,
    formula: String,
}

impl Origin {
    fn report(&self, active: &ActiveLanes<'_>) -> ExecResult {
        let detail = format!("a NaN is made from {}", self.formula);
        active.context.report(RawFinding::new(FindingKind::Nan, self.event.clone(), detail))
    }
}

type Mark = Option<Arc<Origin>>;

/// A block's marked registers, by the warp's number and the register's.
type Marks = FxHashMap<(usize, usize), [Mark; WARP]>;

#[derive(Debug, Default)]
pub(super) struct NanTrap {
    blocks: Vec<Marks>,
    /// The arguments of the arithmetic that is running, which its results may replace.
    arguments: [[u64; WARP]; 5],
    /// The results' marks, if the arguments have any.
    inherited: Option<Box<[Mark; WARP]>>,
    /// Whether a matrix product that is running has been given a NaN.
    is_given_nan: bool,
}

impl NanTrap {
    pub(super) fn block(&mut self, slot: usize) -> &mut Marks {
        self.blocks.resize_with(self.blocks.len().max(slot + 1), Marks::default);
        &mut self.blocks[slot]
    }

    pub(super) fn before(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) -> ExecResult {
        let op = &active.context.kernel.code[active.path.pc as usize].op;
        let is_marked = !self.block(active.block.slot).is_empty();
        match op {
            Op::Compute { operation, operands } => {
                if is_marked || may_make_nan(active, operation) {
                    let slots = operation.arguments().iter().zip(operands.arguments);
                    for (values, (ty, slot)) in self.arguments.iter_mut().zip(slots) {
                        *values = std::array::from_fn(|lane| value(active, slot, ty.words(), lane));
                    }
                }
                self.inherited = is_marked.then(|| {
                    Box::new(std::array::from_fn(|lane| {
                        self.inherit(active, operation, operands, lane)
                    }))
                });
                return Ok(());
            }
            Op::Matrix(matrix) => self.is_given_nan = is_given_nan(active, matrix),
            _ => {}
        }
        if is_marked { self.leave_registers(active, op, lanes) } else { Ok(()) }
    }

    pub(super) fn after(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) {
        match &active.context.kernel.code[active.path.pc as usize].op {
            Op::Compute { operation, operands } => {
                let mut marks = self.inherited.take();
                if may_make_nan(active, operation) {
                    for lane in lanes {
                        if let Some(formula) = self.made_nan(active, operation, operands, lane) {
                            marks.get_or_insert_default()[lane]
                                .get_or_insert(origin(active, lane, formula));
                        }
                    }
                }
                let Some(marks) = marks else { return };
                for (ty, slot) in operation.results().iter().zip(operands.results) {
                    self.set(active, slot, ty.words(), lanes, |lane| marks[lane].clone());
                }
            }
            Op::Matrix(matrix) if !self.is_given_nan => {
                let Matrix::Compute { operation: MatrixOp::Multiply(multiply), results, .. } =
                    &**matrix
                else {
                    return;
                };
                let (ty, words) =
                    (multiply.types[0], multiply.types[0].bits().div_ceil(32) as usize);
                for slots in results.chunks_exact(words) {
                    let formula = || "a matrix product of numbers and infinities".to_owned();
                    let mark = |lane| {
                        has_nan(active, ty, slots, lane).then(|| origin(active, lane, formula()))
                    };
                    self.set(active, slots[words - 1], 1, lanes, mark);
                }
            }
            _ => {}
        }
    }

    fn mark(&self, active: &ActiveLanes<'_>, slot: Slot, words: usize, lane: usize) -> Mark {
        let marks = &self.blocks[active.block.slot];
        slot.registers(words).find_map(|register| marks.get(&key(active, register))?[lane].clone())
    }

    fn set(
        &mut self,
        active: &ActiveLanes<'_>,
        slot: Slot,
        words: usize,
        lanes: LaneMask,
        mark: impl Fn(usize) -> Mark,
    ) {
        let block = self.block(active.block.slot);
        for key in slot.registers(words).map(|register| key(active, register)) {
            let mut marks = block.remove(&key).unwrap_or_default();
            lanes.for_each(|lane| marks[lane] = mark(lane));
            if marks.iter().any(Option::is_some) {
                block.insert(key, marks);
            }
        }
    }

    /// The mark of an argument that the result in `lane` depends on.
    fn inherit(
        &self,
        active: &ActiveLanes<'_>,
        operation: &Operation,
        operands: &Operands,
        lane: usize,
    ) -> Mark {
        let types = operation.arguments();
        let mark =
            |index: usize| self.mark(active, operands.arguments[index], types[index].words(), lane);
        let holds = |index: usize| self.arguments[index][lane] & 1 != 0;
        let is_decided_by = |decisive: bool| {
            operation.ty == Type::Pred
                && (0..2).any(|index| holds(index) == decisive && mark(index).is_none())
        };
        match operation.opcode {
            Opcode::Compare(CompareOp::Selp) => mark(usize::from(!holds(2))).or_else(|| mark(2)),
            // That is how code asks whether a value is a NaN, and how `powf` asks whether infinity is odd.
            Opcode::Compare(CompareOp::Setp { comparison, .. })
                if comparison.tests_only_equality() =>
            {
                None
            }
            Opcode::Bits(BitOp::And) if is_decided_by(false) => None,
            Opcode::Bits(BitOp::Or) if is_decided_by(true) => None,
            _ => (0..types.len()).find_map(mark),
        }
    }

    /// Says how, if the arithmetic that has just run has made a NaN in `lane`.
    fn made_nan(
        &self,
        active: &ActiveLanes<'_>,
        operation: &Operation,
        operands: &Operands,
        lane: usize,
    ) -> Option<String> {
        let (ty, words) = (operation.ty, operation.results()[0].words());
        let result = value(active, operands.results[0], words, lane);
        let Opcode::Float(op) = operation.opcode else {
            let is_literal = |index: usize| operands.arguments[index].is_constant();
            let is_selection = operation.opcode == Opcode::Compare(CompareOp::Selp);
            let chosen = usize::from(is_selection && self.arguments[2][lane] & 1 == 0);
            let ty = if words == 1 { Type::F32 } else { Type::F64 };
            let is_nan = is_literal(chosen) && numbers(ty, result).any(f64::is_nan);
            return is_nan
                .then(|| "a constant, such as a math function gives outside its domain".into());
        };
        let count = operation.arguments().len();
        (0..).zip(numbers(ty, result)).filter(|(_, it)| it.is_nan()).find_map(|(part, _)| {
            let given = Vec::from_iter(
                (0..count).filter_map(|at| numbers(ty, self.arguments[at][lane]).nth(part)),
            );
            (!given.iter().any(|it| it.is_nan())).then(|| formula(op, ty, &given))
        })
    }

    /// Reports the marked values that `op`, which is no arithmetic, reads, and unmarks what it writes.
    fn leave_registers(
        &mut self,
        active: &ActiveLanes<'_>,
        op: &Op,
        lanes: LaneMask,
    ) -> ExecResult {
        let routine = &active.context.kernel.routines[active.path.activation.routine];
        let guard = active.context.kernel.code[active.path.pc as usize]
            .guard
            .filter(|_| !routine.is_library);
        let mut operands =
            Vec::from_iter(guard.map(|it| (it.predicate, 1, Use::Read, active.path.lanes)));
        let mut note = |slot: &Slot, words, usage| operands.push((*slot, words, usage, lanes));
        op.visit_accesses(|access| note(&access.base, 1, Use::Read));
        op.visit_values(&mut note);
        if let Op::Return = op {
            visit_bindings(&routine.frame.results, Use::Read, &mut note);
            note(&Slot::register(0), routine.registers, Use::Write);
        }
        for (slot, words, usage, lanes) in operands {
            if usage == Use::Write {
                self.set(active, slot, words, lanes, |_| None);
            } else if let Some(origin) =
                lanes.into_iter().find_map(|lane| self.mark(active, slot, words, lane))
            {
                origin.report(active)?;
            }
        }
        Ok(())
    }
}

pub(super) fn adds_floats(operator: AtomicOperator, ty: Type) -> bool {
    operator == AtomicOperator::Add && ty.format().is_some()
}

/// Reports a NaN that an atomic addition has made. It is in memory already, so it needs no mark.
pub(super) fn check_sums(
    active: &ActiveLanes<'_>,
    ty: Type,
    span: &Span,
    values: [&Payload; 3],
) -> ExecResult {
    for lane in span.lanes {
        let [old, operands, sums] = values.map(|payload| {
            let bits = payload.value(lane, span.words());
            let shifts = (0..8 * span.bytes).step_by(ty.bits() as usize);
            shifts.flat_map(move |shift| numbers(ty, (bits >> shift) as u64))
        });
        let is_made =
            |&((a, b), sum): &((f64, f64), f64)| sum.is_nan() && !a.is_nan() && !b.is_nan();
        if let Some(((a, b), _)) = old.zip(operands).zip(sums).find(is_made) {
            return origin(active, lane, format!("{a:?} + {b:?} in an atomic addition"))
                .report(active);
        }
    }
    Ok(())
}

fn key(active: &ActiveLanes<'_>, register: usize) -> (usize, usize) {
    (active.warp.number, active.path.activation.base + register)
}

fn origin(active: &ActiveLanes<'_>, lane: usize, formula: String) -> Arc<Origin> {
    Arc::new(Origin { event: active.event("computed", lane), formula })
}

fn value(active: &ActiveLanes<'_>, slot: Slot, words: usize, lane: usize) -> u64 {
    (0..words).rfold(0, |value, word| value << 32 | u64::from(active.read(slot.plus(word)).0[lane]))
}

/// The floats in a value of type `ty`.
fn numbers(ty: Type, bits: u64) -> impl Iterator<Item = f64> {
    let parts = 1 + u32::from(ty.is_packed());
    (0..parts).filter_map(move |part| Some(ty.format()?.to_double(bits >> (part * ty.bits() / 2))))
}

fn may_make_nan(active: &ActiveLanes<'_>, operation: &Operation) -> bool {
    let context = active.context;
    match operation.opcode {
        Opcode::Float(op) => !matches!(op, FloatOp::Testp(_)),
        Opcode::Move | Opcode::Compare(CompareOp::Selp) => {
            let origin = context.kernel.code[active.path.pc as usize].origin;
            context.program.nan_literals.contains(&origin.ptx_line)
        }
        _ => false,
    }
}

/// Whether the registers of one lane hold a NaN, if they are full of elements of type `ty`.
fn has_nan(active: &ActiveLanes<'_>, ty: Type, slots: &[Slot], lane: usize) -> bool {
    let (ty, word) =
        (if ty == Type::Tf32 { Type::F32 } else { ty }, |slot: Slot| value(active, slot, 1, lane));
    slots.chunks_exact(ty.bits().div_ceil(32) as usize).any(|slots| {
        let bits = slots.iter().rfold(0, |bits, &slot| bits << 32 | word(slot));
        (0..32).step_by(ty.bits() as usize).any(|shift| numbers(ty, bits >> shift).any(f64::is_nan))
    })
}

fn is_given_nan(active: &ActiveLanes<'_>, matrix: &Matrix) -> bool {
    let Matrix::Compute { operation: MatrixOp::Multiply(multiply), results, arguments } = matrix
    else {
        return false;
    };
    let MatrixMultiply { form, types: [d, a, b, c], .. } = *multiply;
    let arguments =
        &arguments[..arguments.len() - if form == MultiplyForm::SparseMma { 2 } else { 0 }];
    let addends = results.len() * c.bits() as usize / d.bits() as usize;
    let (factors, addends) = arguments.split_at(arguments.len().saturating_sub(addends));
    let operands = [(a, factors), (b, factors), (c, addends)];
    (0..WARP).any(|lane| operands.iter().any(|&(ty, slots)| has_nan(active, ty, slots, lane)))
}

fn formula(op: FloatOp, ty: Type, arguments: &[f64]) -> String {
    let text =
        |&x: &f64| if ty == Type::F64 { format!("{x:?}") } else { format!("{:?}", x as f32) };
    let arguments = Vec::from_iter(arguments.iter().map(text));
    match (op, &arguments[..]) {
        (FloatOp::Add { .. }, [a, b]) => format!("{a} + {b}"),
        (FloatOp::Sub { .. }, [a, b]) => format!("{a} - {b}"),
        (FloatOp::Mul { .. }, [a, b]) => format!("{a} * {b}"),
        (FloatOp::Div(_) | FloatOp::DivApprox(_) | FloatOp::DivFactors(_), [a, b]) => {
            format!("{a} / {b}")
        }
        (FloatOp::Fma { negate_product, negate_addend, .. }, [a, b, c]) => {
            let product =
                if negate_product { format!("-({a} * {b})") } else { format!("{a} * {b}") };
            format!("{product} {} {c}", if negate_addend { '-' } else { '+' })
        }
        (FloatOp::Sqrt(_), [a]) => format!("sqrt({a})"),
        (FloatOp::Approx { function: ApproxFunction::Lg2, .. }, [a]) => format!("log2({a})"),
        (FloatOp::Approx { function, .. }, [a]) => format!("{function:?}({a})").to_lowercase(),
        _ => arguments.join(" and "),
    }
}
