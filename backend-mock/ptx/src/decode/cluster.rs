//! A cluster's barrier, and the addresses of its blocks' shared memory.

use super::Decoded;
use super::function::Decoder;
use super::instruction::exactly;
use super::memory::take_semantics;
use crate::ir::{
    BitOp, ClusterBarrier, CompareOp, Comparison, IntegerOp, Op, PEER_SHIFT, Relation, Special,
};
use crate::isa::{Mnemonic, Rejection, Type};
use crate::lanes::Slot;
use crate::syntax::Operand;

impl Decoder<'_, '_> {
    pub(super) fn cluster_barrier(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let [] = exactly(operands)?;
        mnemonic.take("aligned");
        let waits = mnemonic.require(&[("arrive", false), ("wait", true)])?;
        self.emit(Op::ClusterBarrier(match (waits, take_semantics(mnemonic)) {
            (true, None | Some((true, false))) => ClusterBarrier::Wait,
            (false, None | Some((false, true))) => ClusterBarrier::Arrive { releases: true },
            (false, Some((false, false))) => ClusterBarrier::Arrive { releases: false },
            _ => return Err(Rejection::invalid("an arrival cannot acquire, and a wait must")),
        }));
        Ok(())
    }

    /// `mapa` and `getctarank`.
    pub(super) fn map_address(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let is_generic = !mnemonic.take("shared::cluster");
        let ty = mnemonic.require(&[("u32", Type::B32), ("u64", Type::B64)])?;
        if is_generic && ty == Type::B32 {
            return Err(Rejection::unsupported("32-bit generic addresses are not simulated"));
        }
        if mnemonic.opcode == "getctarank" {
            let [rank, address] = exactly(operands)?;
            let (address, rank) = (self.source(address, ty.bits())?, self.destination(rank, 32)?);
            let [owner, _] = self.owner_and_own_rank(address);
            self.copy(rank, owner, 1);
            return Ok(());
        }
        let [to, address, rank] = exactly(operands)?;
        let (address, rank) = (self.source(address, ty.bits())?, self.source(rank, 32)?);
        // Setting and flipping bits keeps the pointer's referent. No block has the highest rank.
        let (flips, highest) = (self.temporary(2), self.word(0xfe));
        let (shift, zero) = (self.word(PEER_SHIFT), self.word(0));
        self.step(IntegerOp::Min { relu: false }, Type::U32, flips, &[rank, highest]);
        self.step(IntegerOp::Sub, Type::U32, flips, &[highest, flips]);
        self.step(BitOp::Shl, Type::B32, flips, &[flips, shift]);
        self.copy(flips.plus(1), zero, 1);
        let (filled, ones) = (self.temporary(2), self.literal(0xff << PEER_SHIFT, 64));
        self.step(BitOp::Or, ty, filled, &[address, ones]);
        let to = self.destination(to, ty.bits())?;
        self.step(BitOp::Xor, ty, to, &[filled, flips]);
        self.body.maps_addresses = true;
        Ok(())
    }

    /// Clears the predicate `result` if the shared `address` is another block's.
    pub(super) fn unless_remote(&mut self, result: Slot, address: Slot) {
        let (ranks, is_own) = (self.owner_and_own_rank(address), self.temporary(1));
        self.test_equal(is_own, ranks);
        self.step(BitOp::And, Type::Pred, result, &[result, is_own]);
    }

    /// The ranks of the block that has the shared `address`, and of the running one.
    fn owner_and_own_rank(&mut self, address: Slot) -> [Slot; 2] {
        let [own, tag, is_plain, owner] = [(); 4].map(|()| self.temporary(1));
        let [shift, zero, one] = [PEER_SHIFT, 0, 1].map(|value| self.word(value));
        self.emit(Op::Special { result: own, register: Special::RankInCluster });
        self.step(BitOp::Shr, Type::U32, tag, &[address, shift]);
        self.test_equal(is_plain, [tag, zero]);
        self.step(IntegerOp::Sub, Type::U32, tag, &[tag, one]);
        self.step(CompareOp::Selp, Type::B32, owner, &[own, tag, is_plain]);
        [owner, own]
    }

    fn test_equal(&mut self, result: Slot, words: [Slot; 2]) {
        let relation = Relation(Relation::EQUAL);
        let comparison = Comparison { relation, flush: false, combine: None };
        self.step(CompareOp::Setp { comparison, paired: false }, Type::U32, result, &words);
    }
}
