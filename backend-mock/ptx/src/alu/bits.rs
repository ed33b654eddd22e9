//! Logic, shifts, bit fields and byte permutes.

use super::compare::combine;
use super::dispatch::{numeric, unsigned};
use super::integer::field;
use super::{LaneLoop, words};
use crate::ir::BitOp;
use crate::isa::Type;
use crate::lanes::Words;

/// What a search gives when it finds nothing.
const NOT_FOUND: u32 = u32::MAX;

pub(super) fn lane_loop(op: BitOp, ty: Type) -> LaneLoop {
    let signed = ty.is_signed();
    match op {
        BitOp::And if ty == Type::B64 => {
            vector!(|a: Words, b: Words| words::each(a, b, |a, b| a & b))
        }
        BitOp::And => for_type!(ty, [Pred, B16, B32], |T| vector!(|a: T, b: T| a & b)),
        BitOp::Or if ty == Type::B64 => {
            vector!(|a: Words, b: Words| words::each(a, b, |a, b| a | b))
        }
        BitOp::Or => for_type!(ty, [Pred, B16, B32], |T| vector!(|a: T, b: T| a | b)),
        BitOp::Xor if ty == Type::B64 => {
            vector!(|a: Words, b: Words| words::each(a, b, |a, b| a ^ b))
        }
        BitOp::Xor => for_type!(ty, [Pred, B16, B32], |T| vector!(|a: T, b: T| a ^ b)),
        BitOp::Not => for_type!(ty, [Pred, B16, B32, B64], |T| vector!(|a: T| !a)),
        BitOp::Cnot => for_width!(ty.bits(), |T| scalar!(|a: T| T::from(a == 0))),
        BitOp::Lop3 => LaneLoop::vector(look_up),
        BitOp::Lop3Test(op) => scalar!(|a: u32, b: u32, c: u32, table: u32, q: bool| {
            let word = look_up(a, b, c, table);
            (word, combine(op, word != 0, q))
        }),
        BitOp::Shl if ty.bits() == 64 => LaneLoop::vector(words::shl),
        BitOp::Shl => {
            for_type!(unsigned(numeric(ty)), [U16, U32], |T| LaneLoop::vector(T::unbounded_shl))
        }
        BitOp::Shr if ty == Type::S64 => LaneLoop::vector(words::shr::<true>),
        BitOp::Shr if ty.bits() == 64 => LaneLoop::vector(words::shr::<false>),
        BitOp::Shr => {
            for_type!(numeric(ty), [U16, U32, S16, S32], |T| LaneLoop::vector(T::unbounded_shr))
        }
        BitOp::Shf { left, clamp } => vector!(|low: u32, high: u32, count: u32| {
            let count = bit_count(count, clamp);
            let right = if left { 32 - count } else { count };
            low.unbounded_shr(right) | high.unbounded_shl(32 - right)
        }),
        BitOp::Popc => for_type!(ty, [B32, B64], |T| LaneLoop::vector(T::count_ones)),
        BitOp::Clz => for_type!(ty, [B32, B64], |T| LaneLoop::vector(T::leading_zeros)),
        BitOp::Brev => for_type!(ty, [B32, B64], |T| LaneLoop::vector(T::reverse_bits)),
        BitOp::Bfind { shift_amount } => {
            for_type!(unsigned(ty), [U32, U64], |T| scalar!(|a: T| {
                let digits = if signed && a.cast_signed() < 0 { !a } else { a };
                match digits.checked_ilog2() {
                    None => NOT_FOUND,
                    Some(_) if shift_amount => digits.leading_zeros(),
                    Some(position) => position,
                }
            }))
        }
        BitOp::Fns => LaneLoop::scalar(find_nth_set),
        BitOp::Bfe => for_type!(ty, [U32, U64, S32, S64], |T| {
            vector!(|a: T, start: u32, length: u32| {
                let (start, length) = (field_bound(start, T::BITS), field_bound(length, T::BITS));
                let spare = T::BITS - length;
                a.unbounded_shr(start).unbounded_shl(spare).unbounded_shr(spare)
            })
        }),
        BitOp::Bfi => for_type!(ty, [B32, B64], |T| {
            vector!(|part: T, word: T, start: u32, length: u32| {
                let (start, length) = (field_bound(start, T::BITS), field_bound(length, T::BITS));
                let mask = (!T::MAX.unbounded_shl(length)).unbounded_shl(start);
                part.unbounded_shl(start) & mask | word & !mask
            })
        }),
        BitOp::Szext { clamp } => scalar!(|a: u32, length: u32| match bit_count(length, clamp) {
            0 => 0,
            length => field(a, 0, length, signed) as u32,
        }),
        BitOp::Bmsk { clamp } => scalar!(|start: u32, length: u32| {
            let ones = !u32::MAX.unbounded_shl(bit_count(length, clamp));
            ones.unbounded_shl(bit_count(start, clamp))
        }),
        BitOp::Prmt(None) => LaneLoop::vector(permute),
        BitOp::Prmt(Some(selectors)) => {
            scalar!(|a: u32, b: u32, c: u32| permute(a, b, selectors[c as usize % 4].into()))
        }
    }
}

/// A count of bits, clamped to 32 or else taken modulo 32.
#[inline(always)]
pub(super) fn bit_count(count: u32, clamp: bool) -> u32 {
    if clamp { count.min(32) } else { count % 32 }
}

/// Each bit of the result is the entry of `table` that the same bits of `a`, `b` and `c` number.
#[inline(always)]
fn look_up(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let entry = |index: u32| (table >> index & 1).wrapping_neg();
    let choose = |selector: u32, clear: u32, set: u32| selector & set | !selector & clear;
    let by_c = |index| choose(c, entry(index), entry(index + 1));
    choose(a, choose(b, by_c(0), by_c(2)), choose(b, by_c(4), by_c(6)))
}

fn find_nth_set(mask: u32, base: u32, offset: i32) -> u32 {
    let mut set = (0..32).filter(|position| mask >> position & 1 != 0);
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        0 => set.find(|&position| position == base),
        // The GPU negates this offset, which leaves it as it is, and then finds bit 0.
        i32::MIN => Some(0),
        1.. => set.filter(|&position| position >= base).nth(skipped),
        _ => set.filter(|&position| position <= base).nth_back(skipped),
    };
    found.unwrap_or(NOT_FOUND)
}

/// The start or length of a field in a word of `bits` bits. The ISA reads only the operand's low
/// byte, but for 64-bit words the GPU reads it all.
#[inline(always)]
fn field_bound(operand: u32, bits: u32) -> u32 {
    if bits == 64 { operand } else { operand & 0xff }.min(bits)
}

#[inline(always)]
fn permute(a: u32, b: u32, selector: u32) -> u32 {
    let mut word = 0;
    for place in 0..4 {
        let code = selector >> (4 * place);
        let raised = if code & 4 == 0 { a } else { b } << (8 * (!code & 3));
        let byte = if code & 8 == 0 { raised } else { (raised as i32 >> 31) as u32 } >> 24;
        word |= byte << (8 * place);
    }
    word
}
