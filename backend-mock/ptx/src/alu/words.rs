//! The commonest operations on 64-bit integers, which every address is made by, on their two [`Words`].

use super::integer::Widen;
use crate::lanes::Words;

#[inline(always)]
pub(super) fn each(a: Words, b: Words, operation: impl Fn(u32, u32) -> u32) -> Words {
    Words { low: operation(a.low, b.low), high: operation(a.high, b.high) }
}

#[inline(always)]
pub(super) fn add(a: Words, b: Words) -> Words {
    let sum = each(a, b, u32::wrapping_add);
    Words { high: sum.high.wrapping_add((sum.low < a.low).into()), ..sum }
}

#[inline(always)]
pub(super) fn sub(a: Words, b: Words) -> Words {
    let difference = each(a, b, u32::wrapping_sub);
    Words { high: difference.high.wrapping_sub((a.low < b.low).into()), ..difference }
}

#[inline(always)]
pub(super) fn mul(a: Words, b: Words) -> Words {
    let cross = a.low.wrapping_mul(b.high).wrapping_add(a.high.wrapping_mul(b.low));
    Words { low: a.low.wrapping_mul(b.low), high: a.low.high_product(b.low).wrapping_add(cross) }
}

#[inline(always)]
pub(super) fn wide_product<const SIGNED: bool>(a: u32, b: u32) -> Words {
    let high = if SIGNED { (a as i32).high_product(b as i32) as u32 } else { a.high_product(b) };
    Words { low: a.wrapping_mul(b), high }
}

/// A count that wraps round below zero shifts all bits out.
#[inline(always)]
pub(super) fn shl(Words { low, high }: Words, count: u32) -> Words {
    let carried =
        low.unbounded_shr(32_u32.wrapping_sub(count)) | low.unbounded_shl(count.wrapping_sub(32));
    Words { low: low.unbounded_shl(count), high: high.unbounded_shl(count) | carried }
}

#[inline(always)]
pub(super) fn shr<const SIGNED: bool>(Words { low, high }: Words, count: u32) -> Words {
    let sign = if SIGNED { (high as i32 >> 31) as u32 } else { 0 };
    let (low, high) = (low ^ sign, high ^ sign);
    let carried =
        high.unbounded_shl(32_u32.wrapping_sub(count)) | high.unbounded_shr(count.wrapping_sub(32));
    Words {
        low: (low.unbounded_shr(count) | carried) ^ sign,
        high: high.unbounded_shr(count) ^ sign,
    }
}

#[inline(always)]
pub(super) fn are_equal(a: Words, b: Words) -> bool {
    (a.low ^ b.low) | (a.high ^ b.high) == 0
}

#[inline(always)]
pub(super) fn is_less<const SIGNED: bool>(a: Words, b: Words) -> bool {
    let by_high = if SIGNED { (a.high as i32) < b.high as i32 } else { a.high < b.high };
    by_high | (a.high == b.high) & (a.low < b.low)
}
