//! Tensor-core instructions: joins what their family says they do to their operands.

use std::sync::Arc;

use super::Decoded;
use super::function::Decoder;
use super::instruction::miscounted;
use super::memory::take_space;
use super::operand::{Fit, Value, words_for};
use crate::ir::{Matrix, Op, Use};
use crate::isa::{MatrixTransfer, Mnemonic, Rejection, Space};
use crate::lanes::Slot;
use crate::syntax::{Literal, Operand};
use crate::tensor;
use crate::tensor::MatrixInstruction;

impl Decoder<'_, '_> {
    pub(super) fn matrix(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let space = take_space(mnemonic);
        let matrix = match tensor::decode(mnemonic)? {
            MatrixInstruction::Transfer(layout) => self.matrix_transfer(layout, space, operands)?,
            MatrixInstruction::Compute(operation) => {
                let words = tensor::operand_words(operation);
                if operands.len() != words.len() {
                    return Err(miscounted(words.len(), operands.len()));
                }
                let mut arguments = Vec::new();
                for (operand, &length) in operands.iter().zip(&words).skip(1) {
                    arguments.extend(self.fragment(operand, length, Use::Read)?);
                }
                let results = self.fragment(&operands[0], words[0], Use::Write)?;
                Matrix::Compute { operation, results, arguments }
            }
        };
        self.emit(Op::Matrix(Box::new(matrix)));
        Ok(())
    }

    fn matrix_transfer(
        &mut self,
        layout: MatrixTransfer,
        space: Option<Space>,
        operands: &[Operand<'_>],
    ) -> Decoded<Matrix> {
        let (first, second, stride) = match (operands, layout.stride) {
            ([first, second], usual) => (first, second, self.word(usual.map_or(0, |(_, n)| n))),
            ([first, second, stride], Some(_)) => (first, second, self.source(stride, 32)?),
            _ => return Err(miscounted(2, operands.len())),
        };
        let (fragment, address, usage) =
            if layout.stores { (second, first, Use::Read) } else { (first, second, Use::Write) };
        let access = self.access(space, address, layout.element_bytes)?;
        let length = (layout.places.len() * layout.element_bytes as usize).div_ceil(4);
        let fragment = self.fragment(fragment, length, usage)?;
        Ok(Matrix::Transfer { layout: Arc::new(layout), access, fragment, stride })
    }

    /// The words of the registers of `operand`, of which there must be `expected`.
    pub(super) fn fragment(
        &mut self,
        operand: &Operand<'_>,
        expected: usize,
        usage: Use,
    ) -> Decoded<Vec<Slot>> {
        let values = self.values(operand)?;
        let bits = match values[..] {
            _ if values.len() == expected => 32,
            [Value::Register(_) | Value::Literal(Literal::Double(_)), ..]
                if 2 * values.len() == expected =>
            {
                64
            }
            _ => return Err(Rejection::invalid("a fragment has the wrong number of registers")),
        };
        let mut slots = Vec::with_capacity(expected);
        for value in values {
            let slot = match usage {
                Use::Read => self.read(value, bits, Fit::Exact)?,
                Use::Write => self.written(value, bits, Fit::Exact)?.slot,
            };
            slots.extend((0..words_for(bits)).map(|at| slot.plus(at)));
        }
        Ok(slots)
    }
}
