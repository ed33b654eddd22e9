//! `tensormap.replace` and `tensormap.cp_fenceproxy`, which become ordinary loads and stores.

use twinhal_base::tensor_map::{self, Field, field};

use super::Decoded;
use super::function::Decoder;
use super::instruction::{exactly, miscounted};
use super::memory::{take_scope, take_space, word_array};
use super::operand::immediate;
use crate::ir::{
    Access, BitOp, Collective, CollectiveKind, IntegerOp, Op, ProductPart, Proxy, Special,
};
use crate::isa::{Mnemonic, Rejection, Space, Type};
use crate::lanes::Slot;
use crate::syntax::Operand;

impl Decoder<'_, '_> {
    pub(super) fn tensor_map(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        match mnemonic.require(&[("replace", true), ("cp_fenceproxy", false)])? {
            true => self.replace_field(mnemonic, operands),
            false => self.publish_map(mnemonic, operands),
        }
    }

    fn replace_field(&mut self, mnemonic: &mut Mnemonic<'_>, operands: &[Operand<'_>]) -> Decoded {
        if mnemonic.has("swizzle_atomicity") {
            return Err(Rejection::unsupported("`.swizzle_atomicity` is not simulated"));
        }
        mnemonic.require(&[("tile", ())])?;
        mnemonic.require(&[("b1024", ())])?;
        let names = [
            "global_address",
            "global_stride",
            "rank",
            "box_dim",
            "global_dim",
            "element_stride",
            "elemtype",
            "interleave_layout",
            "swizzle_mode",
            "fill_mode",
        ];
        let (name, space) = (mnemonic.require(&names.map(|it| (it, it)))?, take_space(mnemonic));
        let is_wide = matches!(name, "global_address" | "global_stride");
        let bits = mnemonic.require(&[if is_wide { ("b64", 64) } else { ("b32", 32) }])?;
        let axes = match name {
            "global_stride" => tensor_map::MAX_RANK - 1,
            "box_dim" | "global_dim" | "element_stride" => tensor_map::MAX_RANK,
            _ => 0,
        };
        let (map, axis, operand) = match operands {
            [map, value] if axes == 0 => (map, 0, value),
            [map, axis, value] if axes > 0 => (map, immediate(axis)? as usize, value),
            _ => return Err(miscounted(2 + axes.min(1), operands.len())),
        };
        if axis >= axes.max(1) {
            return Err(Rejection::invalid("a tensor map has no such dimension"));
        }
        let (map, value) = (self.access(space, map, 4)?, self.source(operand, bits)?);
        let choice = |count: u32| match immediate(operand)? {
            choice if choice < count => Ok(choice),
            _ => Err(Rejection::unsupported("this value of the field is not simulated")),
        };
        let mut less_one = || {
            let (less, one) = (self.temporary(1), self.word(1));
            self.step(IntegerOp::Sub, Type::U32, less, &[value, one]);
            less
        };
        let parts = match name {
            "global_address" => field::ADDRESS.into_iter().zip([value, value.plus(1)]).collect(),
            "global_stride" => {
                let (units, shift) = (self.temporary(2), self.word(field::STRIDE_SHIFT));
                self.step(BitOp::Shr, Type::U64, units, &[value, shift]);
                field::stride(axis).into_iter().zip([units, units.plus(1)]).collect()
            }
            "rank" => vec![(field::LAST_AXIS, value)],
            "box_dim" => vec![(field::box_size(axis), less_one())],
            "global_dim" => vec![(field::size(axis), less_one())],
            "element_stride" => vec![(field::step(axis), less_one())],
            "elemtype" => {
                let element = tensor_map::Element::IN_PTX[choice(13)? as usize];
                // It does not clear the flag that an earlier `tf32` has set.
                let [ty, rounding] = element.fields();
                let fields = [ty].into_iter().chain((rounding.1 != 0).then_some(rounding));
                fields.map(|(field, value)| (field, self.word(value))).collect()
            }
            "interleave_layout" => vec![(field::INTERLEAVE, self.word(choice(3)?))],
            "swizzle_mode" => vec![(field::SWIZZLE, self.word(choice(4)?))],
            _ => vec![(field::FILLS_WITH_NAN, self.word(choice(2)?))],
        };
        parts.into_iter().for_each(|(field, value)| self.store_field(map, field, value));
        Ok(())
    }

    fn store_field(&mut self, map: Access, Field { start, bits }: Field, value: Slot) {
        let access = Access { offset: map.offset.wrapping_add((start / 32 * 4).into()), ..map };
        let mut word = value;
        if bits < 32 {
            word = self.temporary(1);
            self.emit(Op::Load { access, words: word_array(&[word]) });
            let arguments = [value, word, self.word(start % 32), self.word(bits)];
            self.step(BitOp::Bfi, Type::B32, word, &arguments);
        }
        self.emit(Op::Store { access, words: word_array(&[word]) });
    }

    /// Each lane of a warp copies a word.
    fn publish_map(&mut self, mnemonic: &mut Mnemonic<'_>, operands: &[Operand<'_>]) -> Decoded {
        for name in ["global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"] {
            mnemonic.require(&[(name, ())])?;
        }
        take_scope(mnemonic).ok_or_else(|| Rejection::invalid("it needs a scope"))?;
        let [to, from, size] = exactly(operands)?;
        if immediate(size)? as usize != tensor_map::BYTES {
            return Err(Rejection::invalid("a tensor map has 128 bytes"));
        }
        let [lane, word] = [(); 2].map(|()| self.temporary(1));
        self.emit(Op::Special { result: lane, register: Special::Lane });
        let ends = [(Space::Global, to), (Space::Shared, from)];
        let [to, from] = ends.map(|(space, address)| {
            let access = self.access(Some(space), address, 4)?;
            let (base, four) = (self.temporary(2), self.word(4));
            let part = if access.wide { ProductPart::Wide } else { ProductPart::Low };
            self.step(IntegerOp::Mad(part), Type::U32, base, &[lane, four, access.base]);
            Ok(Access { base, ..access })
        });
        let (kind, members) = (CollectiveKind::Sync, Some(self.word(u32::MAX)));
        let (arguments, results) = Default::default();
        let converge = Op::Collective(Box::new(Collective { kind, members, arguments, results }));
        self.emit(converge.clone());
        self.emit(Op::Load { access: from?, words: word_array(&[word]) });
        self.emit(Op::Store { access: to?, words: word_array(&[word]) });
        self.emit(converge);
        self.emit(Op::ProxyFence(Proxy::ReleasedTensormap));
        Ok(())
    }
}
