//! What instructions cost against the budget.
//!
//! The unit is a plain arithmetic instruction. The weights are from timing loops of each instruction
//! with all checks on, and are set so that no unit takes much more than 50 ns. They are constants, so
//! a verdict does not depend on the host. Execution adds what depends on an instruction's addresses.

use crate::ir::{
    BitOp, CollectiveKind, Conversion, FloatOp, IntegerOp, Matrix, MatrixOp, Op, Opcode, Operation,
    Summation, Warpgroup,
};
use crate::numeric::Rounding;

/// A number of instructions and what they cost beyond one unit each, in one word so that adding is quick.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally(u64);

impl Tally {
    pub(super) fn of(op: &Op) -> Self {
        Self(u64::from(surcharge(op)) << u32::BITS | 1)
    }

    #[inline(always)]
    pub(crate) fn instructions(self) -> u64 {
        (self.0 as u32).into()
    }

    #[inline(always)]
    pub(crate) fn surcharge(self) -> u64 {
        self.0 >> u32::BITS
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

fn surcharge(op: &Op) -> u32 {
    match op {
        Op::Compute { operation, .. } => of_arithmetic(*operation),
        Op::Collective(collective) => match collective.kind {
            CollectiveKind::MatchAny | CollectiveKind::MatchAll | CollectiveKind::Reduce(_) => 7,
            _ => 2,
        },
        Op::Matrix(matrix) => match &**matrix {
            Matrix::Compute { operation: MatrixOp::Multiply(multiply), .. } => {
                let products = multiply.shape.m * multiply.shape.n * multiply.shape.k;
                products / if let Summation::Double(_) = multiply.summation { 2 } else { 16 }
            }
            Matrix::Compute { .. } => 15,
            Matrix::Transfer { layout, .. } => 12 * layout.places.len() as u32,
        },
        Op::Warpgroup(op) => match &**op {
            Warpgroup::Multiply(multiply) => 16 * multiply.form.columns as u32,
            _ => 2,
        },
        Op::Bulk(_) | Op::ClusterBarrier(_) => 15,
        Op::Fence(_) | Op::ProxyFence(_) | Op::Mbarrier(_) | Op::CopyAsync(_) => 15,
        Op::Load { .. } | Op::Store { .. } | Op::Atomic(_) | Op::Barrier(_) | Op::Call(_) => 2,
        _ => 0,
    }
}

fn of_arithmetic(Operation { opcode, ty }: Operation) -> u32 {
    use FloatOp::{Add, Approx, Div, DivApprox, DivFactors, Fma, Mul, Rcp, Sqrt, Sub};
    match opcode {
        // The host has no instruction that rounds in another direction.
        Opcode::Float(
            Add { mode, .. }
            | Sub { mode, .. }
            | Mul { mode, .. }
            | Fma { mode, .. }
            | Div(mode)
            | Rcp(mode)
            | Sqrt(mode),
        ) if mode.rounding != Rounding::NearestEven => {
            if ty.bits() == 64 {
                23
            } else {
                3
            }
        }
        Opcode::Float(Approx { .. } | DivApprox(_) | DivFactors(_)) => 2,
        Opcode::Convert(_, Conversion::SmallFloat { finite: true, .. }) => 19,
        Opcode::Convert(_, Conversion::SmallFloat { .. }) => 2,
        Opcode::Video(_) | Opcode::Bits(BitOp::Fns) => 11,
        Opcode::Integer(IntegerOp::Div | IntegerOp::Rem) => 1,
        _ => 0,
    }
}
