//! `atom` and `red`.

use super::Decoded;
use super::function::Decoder;
use super::instruction::miscounted;
use super::memory::{
    access_bytes, take_cache_hints, take_scope, take_semantics, take_space, take_vector, word_array,
};
use super::operand::Fit;
use crate::alu::has_atomic;
use crate::ir::{Access, Atomic, AtomicOperator, MAX_ACCESS_WORDS, Op, Ordering, Scope, Strength};
use crate::isa::{Mnemonic, Rejection, Space};
use crate::syntax::Operand;

const OPERATORS: &[(&str, AtomicOperator)] = &[
    ("add", AtomicOperator::Add),
    ("min", AtomicOperator::Min),
    ("max", AtomicOperator::Max),
    ("inc", AtomicOperator::Increment),
    ("dec", AtomicOperator::Decrement),
    ("and", AtomicOperator::And),
    ("or", AtomicOperator::Or),
    ("xor", AtomicOperator::Xor),
    ("exch", AtomicOperator::Exchange),
    ("cas", AtomicOperator::CompareAndSwap),
];

pub(super) const REDUCTIONS: &[(&str, AtomicOperator)] = OPERATORS.split_at(8).0;

impl Decoder<'_, '_> {
    pub(super) fn atomic(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let operands = take_cache_hints(mnemonic, operands);
        let (acquires, releases) = take_semantics(mnemonic).unwrap_or_default();
        let strength = Strength::Atomic(take_scope(mnemonic).unwrap_or(Scope::Gpu));
        let (space, count) = (take_space(mnemonic), take_vector(mnemonic));
        if !matches!(space, None | Some(Space::Global | Space::Shared)) {
            return Err(Rejection::invalid("atomics are for global and shared memory"));
        }
        let operators = if mnemonic.opcode == "atom" { OPERATORS } else { REDUCTIONS };
        let operator = mnemonic.require(operators)?;
        mnemonic.take("noftz");
        let element = mnemonic.take_type()?;
        if !has_atomic(operator, element) {
            let name = OPERATORS.iter().find(|row| row.1 == operator).map_or("", |row| row.0);
            return Err(Rejection::invalid(format!("`.{name}` does not take this type")));
        }

        let returns = usize::from(mnemonic.opcode == "atom");
        let expected = returns + 2 + usize::from(operator == AtomicOperator::CompareAndSwap);
        if operands.len() != expected {
            return Err(miscounted(expected, operands.len()));
        }
        let bits = element.bits();
        let access = self.access(space, &operands[returns], access_bytes(element, count)?)?;
        let mut atomic = Atomic {
            keeps_subnormals: false,
            access: Access { ordering: Ordering { strength, acquires, releases }, ..access },
            operator,
            ty: element,
            operands: [[self.word(0); MAX_ACCESS_WORDS]; 2],
            results: None,
        };
        for (words, operand) in atomic.operands.iter_mut().zip(&operands[returns + 1..]) {
            let parts = self.counted_values(operand, count)?;
            *words = word_array(&self.pack(&parts, bits, Fit::Exact)?);
        }
        let [result] = &operands[..returns] else {
            self.emit(Op::Atomic(Box::new(atomic)));
            return Ok(());
        };
        let parts = self.counted_values(result, count)?;
        let parts = self.all_written(&parts, bits, Fit::Exact)?;
        let words = self.load_targets(&parts, bits);
        self.emit(Op::Atomic(Box::new(Atomic { results: Some(word_array(&words)), ..atomic })));
        self.unpack(&parts, &words, bits, false);
        Ok(())
    }
}
