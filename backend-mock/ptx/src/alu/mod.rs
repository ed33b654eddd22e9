//! What each opcode computes.
//!
//! An opcode's meaning is a function on one lane's values, from which [`LaneLoop`] makes a loop
//! over a warp. The forms that compilers emit often get a vectorized loop of their own. The rest
//! share scalar loops that look at the modifiers as they run, which keeps the crate quick to
//! compile.

#[macro_use]
mod dispatch;

mod approximate;
mod atomic;
mod bits;
mod carry;
mod compare;
mod convert;
mod float;
mod integer;
mod lane_loop;
mod packed;
mod video;
mod words;

pub(crate) use atomic::{AtomicUpdate, atomic_update, has_atomic};
use lane_loop::LaneLoop;

use crate::ir::{IntegerOp, Lineage, Opcode, Operands, Operation, Propagation};
use crate::lanes::{BlockFile, LaneMask, RegisterFile, ValueType, Words, Writers};

/// An [`Operation`] in the form that the interpreter runs, with its rows of the IR's tables.
#[derive(Debug)]
pub(crate) struct Handler {
    pub results: &'static [ValueType],
    pub arguments: &'static [ValueType],
    pub propagation: Propagation,
    pub lineage: Lineage,
    /// Present if it divides.
    pub zero_divisor: Option<ZeroDivisor>,
    lane_loop: LaneLoop,
}

/// The value of one argument that means a division by zero, and so an undefined result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ZeroDivisor {
    pub argument: usize,
    pub value: u32,
}

impl Handler {
    pub(crate) fn new(operation: Operation) -> Self {
        let Operation { opcode, ty } = operation;
        let lane_loop = match opcode {
            Opcode::Move if ty.bits() == 64 => vector!(|a: Words| a),
            Opcode::Move => vector!(|a: u32| a),
            Opcode::MovePair => for_width!(ty.bits(), |T| vector!(|a: T, b: T| (a, b))),
            Opcode::Integer(op) => integer::lane_loop(op, ty),
            Opcode::Bits(op) => bits::lane_loop(op, ty),
            Opcode::Float(op) => float::lane_loop(op, ty),
            Opcode::Compare(op) => compare::lane_loop(op, ty),
            Opcode::Convert(from, conversion) => convert::lane_loop(conversion, ty, from),
            Opcode::Video(op) => video::lane_loop(op),
        };
        let (results, arguments) = operation.operand_types();
        debug_assert!(lane_loop.fits(results, arguments), "{operation:?} has other operands");
        let (propagation, lineage) = (operation.propagation(), operation.lineage());
        let divides = matches!(opcode, Opcode::Integer(IntegerOp::Div | IntegerOp::Rem));
        let zero_divisor = divides.then_some(ZeroDivisor { argument: 1, value: 0 });
        Self { results, arguments, propagation, lineage, zero_divisor, lane_loop }
    }

    #[inline(always)]
    pub(crate) fn run(&self, file: &mut RegisterFile<'_>, operands: &Operands, lanes: LaneMask) {
        self.lane_loop.run(file, operands, lanes);
    }

    #[inline(always)]
    pub(crate) fn run_block(
        &self,
        file: &BlockFile<'_>,
        operands: &Operands,
        writers: Writers<'_>,
    ) {
        self.lane_loop.run_block(file, operands, writers);
    }
}
