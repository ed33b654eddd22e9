//! `mov`, the packing and unpacking that it shares with memory instructions, and `cvta`.

use super::Decoded;
use super::function::Decoder;
use super::instruction::exactly;
use super::memory::{take_space, take_vector};
use super::operand::{Fit, Register, Value, words_for};
use crate::ir::{BitOp, CompareOp, Comparison, GLOBAL_START, Relation, window};
use crate::isa::{Mnemonic, Rejection, Space, Type};
use crate::lanes::Slot;
use crate::syntax::Operand;

impl Decoder<'_, '_> {
    pub(super) fn mov(&mut self, mnemonic: &mut Mnemonic<'_>, operands: &[Operand<'_>]) -> Decoded {
        let [to, from] = exactly(operands)?;
        let (count, element) = (take_vector(mnemonic), mnemonic.take_type()?);
        let bits = element.bits();
        let (to, from) = (self.values(to)?, self.values(from)?);
        match (count, &to[..], &from[..]) {
            (1, &[to], &[from]) => {
                let from = self.read(from, bits, Fit::Exact)?;
                let to = self.written(to, bits, Fit::Exact)?;
                self.copy(to.slot, from, words_for(bits));
            }
            (1, &[to], parts @ ([_, _] | [_, _, _, _])) if bits >= 8 * parts.len() as u32 => {
                let words = self.pack(parts, bits / parts.len() as u32, Fit::Exact)?;
                let to = self.written(to, bits, Fit::Exact)?;
                for (at, word) in words.into_iter().enumerate() {
                    self.copy(to.slot.plus(at), word, 1);
                }
            }
            (1, parts @ ([_, _] | [_, _, _, _]), &[from]) if bits >= 8 * parts.len() as u32 => {
                let part = bits / parts.len() as u32;
                let from = self.read(from, bits, Fit::Exact)?;
                let words: Vec<_> = (0..words_for(bits)).map(|at| from.plus(at)).collect();
                let parts = self.all_written(parts, part, Fit::Exact)?;
                self.unpack(&parts, &words, part, false);
            }
            (2.., ..) if to.len() == count as usize && from.len() == to.len() => {
                // All are read before any is written, as the two vectors may share registers.
                let staged = self.temporary(from.len() * words_for(bits));
                let stage = |index| staged.plus(index * words_for(bits));
                for (index, &from) in from.iter().enumerate() {
                    let from = self.read(from, bits, Fit::Exact)?;
                    self.copy(stage(index), from, words_for(bits));
                }
                for (index, to) in self.all_written(&to, bits, Fit::Exact)?.iter().enumerate() {
                    self.copy(to.slot, stage(index), words_for(bits));
                }
            }
            _ => return Err(Rejection::invalid("its operands do not have matching sizes")),
        }
        Ok(())
    }

    pub(super) fn all_written(
        &mut self,
        values: &[Value],
        bits: u32,
        fit: Fit,
    ) -> Decoded<Vec<Register>> {
        values.iter().map(|&value| self.written(value, bits, fit)).collect()
    }

    /// The words that hold `parts`, of `bits` bits each, laid end to end.
    pub(super) fn pack(&mut self, parts: &[Value], bits: u32, fit: Fit) -> Decoded<Vec<Slot>> {
        let mut words: Vec<Slot> = Vec::new();
        for (index, &part) in parts.iter().enumerate() {
            let part = self.read(part, bits, fit)?;
            match (index as u32 * bits % 32, words.last_mut()) {
                (position @ 1.., Some(word)) => {
                    let field = [part, *word, self.word(position), self.word(bits)];
                    *word = self.temporary(1);
                    self.step(BitOp::Bfi, Type::B32, *word, &field);
                }
                _ => words.extend((0..words_for(bits)).map(|at| part.plus(at))),
            }
        }
        Ok(words)
    }

    /// Where to put the words that [`unpack`](Self::unpack) is to spread over `parts`.
    pub(super) fn load_targets(&mut self, parts: &[Register], bits: u32) -> Vec<Slot> {
        if bits < 32 && parts.len() > 1 {
            return (0..words_for(bits * parts.len() as u32)).map(|_| self.temporary(1)).collect();
        }
        let words = |part: &Register| {
            let slot = part.slot;
            (0..words_for(bits)).map(move |at| slot.plus(at))
        };
        parts.iter().flat_map(words).collect()
    }

    /// Gives each of `parts` its `bits` bits of `words`, extended to the register's width.
    pub(super) fn unpack(&mut self, parts: &[Register], words: &[Slot], bits: u32, signed: bool) {
        for (index, &part) in parts.iter().enumerate() {
            let start = index as u32 * bits;
            for at in 0..words_for(bits) {
                let (to, from) = (part.slot.plus(at), words[start as usize / 32 + at]);
                if !start.is_multiple_of(32) {
                    let shift = [from, self.word(start % 32)];
                    self.step(BitOp::Shr, Type::U32, to, &shift);
                } else if to != from {
                    self.copy(to, from, 1);
                }
            }
            // A load has already zeroed the rest of a word that holds a single part.
            let filled = if parts.len() == 1 && !signed { bits.max(32) } else { bits };
            self.extend(part, filled, signed);
        }
    }

    pub(super) fn convert_address(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let [to, from] = exactly(operands)?;
        let from_generic = mnemonic.take("to");
        let space = take_space(mnemonic).ok_or_else(|| Rejection::invalid("it needs a space"))?;
        if mnemonic.require(&[("u32", 32), ("u64", 64)])? == 32 {
            return Err(Rejection::unsupported("32-bit generic addresses are not simulated"));
        }
        let (from, to) = (self.source(from, 64)?, self.destination(to, 64)?);
        let (Space::Shared | Space::Local, Some(window)) = (space, window_of(space)) else {
            self.copy(to, from, 2);
            return Ok(());
        };
        let upper = self.word(if from_generic { 0 } else { window });
        self.copy(to, from, 1);
        self.copy(to.plus(1), upper, 1);
        Ok(())
    }

    pub(super) fn test_space(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let [result, address] = exactly(operands)?;
        let space = take_space(mnemonic).ok_or_else(|| Rejection::invalid("it needs a space"))?;
        let (address, result) = (self.source(address, 64)?, self.destination(result, 1)?);
        let (relation, bound) = match (space, window_of(space)) {
            (_, Some(window)) => (Relation(Relation::EQUAL), window),
            (Space::Global, None) => {
                (Relation(Relation::GREATER | Relation::EQUAL), (GLOBAL_START >> 32) as u32)
            }
            _ => return Err(Rejection::unsupported("constant memory has no window of its own")),
        };
        let bound = self.word(bound);
        let comparison = Comparison { relation, flush: false, combine: None };
        self.step(
            CompareOp::Setp { comparison, paired: false },
            Type::U32,
            result,
            &[address.plus(1), bound],
        );
        if space == Space::Shared && !self.names_cluster && self.module.architecture >= 90 {
            self.unless_remote(result, address);
        }
        Ok(())
    }
}

fn window_of(space: Space) -> Option<u32> {
    match space {
        Space::Shared => Some(window::SHARED),
        Space::Local => Some(window::LOCAL),
        Space::Parameter => Some(window::PARAMETER),
        Space::Global | Space::Constant => None,
    }
}
