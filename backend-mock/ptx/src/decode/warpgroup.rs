//! `wgmma` and `setmaxnreg`.

use super::Decoded;
use super::function::Decoder;
use super::instruction::{exactly, miscounted};
use super::operand::immediate;
use crate::ir::{Accumulators, CHUNK_BYTES, Op, Use, Warpgroup, WarpgroupMultiply};
use crate::isa::{Mnemonic, Rejection, Space, Type};
use crate::syntax::Operand;
use crate::tensor::warpgroup;

impl Decoder<'_, '_> {
    pub(super) fn warpgroup(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        mnemonic.require(&[("sync", ())])?;
        mnemonic.require(&[("aligned", ())])?;
        let forms = ["mma_async", "fence", "commit_group", "wait_group"].map(|name| (name, name));
        let op = match mnemonic.opcode {
            "setmaxnreg" => set_registers(mnemonic, operands)?,
            _ => match (mnemonic.require(&forms)?, operands) {
                ("mma_async", _) => Warpgroup::Multiply(self.multiply(mnemonic, operands)?),
                ("fence", []) => Warpgroup::Fence,
                ("commit_group", []) => Warpgroup::Commit,
                ("wait_group", [pending]) => Warpgroup::Wait(immediate(pending)?),
                _ => return Err(Rejection::invalid("it has another number of operands")),
            },
        };
        self.emit(Op::Warpgroup(Box::new(op)));
        Ok(())
    }

    fn multiply(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded<WarpgroupMultiply> {
        let mut form = warpgroup::decode(mnemonic)?;
        let [_, element, _] = form.types;
        let is_in_registers = matches!(operands.get(1), Some(Operand::Vector(_)));
        let sparsity = if form.selector.is_some() { 2 } else { 0 };
        let signs = if element.format().is_some() { 2 } else { 0 };
        let orders = if element.bits() == 16 { 2 - usize::from(is_in_registers) } else { 0 };
        let expected = 4 + sparsity + signs + orders;
        if operands.len() != expected {
            return Err(miscounted(expected, operands.len()));
        }
        let (d, a, b) = (&operands[0], &operands[1], &operands[2]);
        let (sparsity, rest) = operands[3..].split_at(sparsity);
        let (signs, orders) = rest[1..].split_at(signs);
        let mut metadata = self.word(0);
        if let [register, selector] = sparsity {
            let selectors = if element.bits() == 8 { &[0][..] } else { &[0, 1] };
            form.selector = Some(one_of(selector, selectors)? as u32);
            metadata = self.source(register, Type::B32.bits())?;
        }
        for sign in signs {
            form.negates ^= one_of(sign, &[1, -1])? < 0;
        }
        for (is_transposed, order) in form.transposed.iter_mut().rev().zip(orders.iter().rev()) {
            *is_transposed = one_of(order, &[0, 1])? == 1;
        }
        let mut descriptor = |operand| self.source(operand, 64).map(|it| [it, it.plus(1)]);
        let b = descriptor(b)?;
        let a = match is_in_registers {
            true => self.fragment(a, warpgroup::A_WORDS, Use::Read)?,
            false => descriptor(a)?.into(),
        };
        let results = self.fragment(d, warpgroup::accumulator_words(form), Use::Write)?;
        Ok(WarpgroupMultiply {
            form,
            accumulators: Accumulators(results[0].index() as u32),
            addends: results.clone(),
            results,
            a,
            b,
            metadata,
            accumulates: self.predicate(&rest[0])?,
            reads: self.computed_access(Space::Shared, CHUNK_BYTES)?,
        })
    }
}

fn set_registers(mnemonic: &mut Mnemonic<'_>, operands: &[Operand<'_>]) -> Decoded<Warpgroup> {
    let increases = mnemonic.require(&[("inc", true), ("dec", false)])?;
    mnemonic.require(&[("u32", ())])?;
    let [count] = exactly(operands)?;
    match immediate(count)? {
        count @ 24..=256 if count % 8 == 0 => Ok(Warpgroup::SetRegisters { count, increases }),
        _ => Err(Rejection::invalid("the count is not a multiple of 8 from 24 to 256")),
    }
}

fn one_of(operand: &Operand<'_>, values: &[i64]) -> Decoded<i64> {
    let value = if let Operand::Literal(literal) = operand { literal.integer() } else { None };
    (value.map(|value| value as i64).filter(|value| values.contains(value)))
        .ok_or_else(|| Rejection::invalid(format!("expected a constant among {values:?}")))
}
