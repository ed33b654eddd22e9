//! Extended-precision arithmetic: sums that read or write the carry flag.
//!
//! The GPU subtracts by adding the complement, so after a subtraction its flag is set if there was
//! *no* borrow. That shows only where a chain mixes additions and subtractions.

use super::LaneLoop;
use super::dispatch::unsigned;
use super::integer::Widen;
use crate::ir::{CarryUse, ProductPart};
use crate::isa::Type;
use crate::lanes::Carry;

/// The sum of two terms and the carry flag, or of `$no_carry` if the flag is not read.
macro_rules! chained {
    ($T:ty, $carry:expr, $no_carry:expr, |$($operand:ident),+| $terms:expr) => {{
        #[inline(always)]
        fn sum((left, right): ($T, $T), carry: bool) -> ($T, Carry) {
            let partial = left.wrapping_add(right);
            let sum = partial.wrapping_add(carry.into());
            (sum, Carry((partial < left) | (sum < partial)))
        }
        match $carry {
            CarryUse::InOut => vector!(|$($operand: $T,)+ carry: Carry| sum($terms, carry.0)),
            CarryUse::In => vector!(|$($operand: $T,)+ carry: Carry| sum($terms, carry.0).0),
            CarryUse::Out => vector!(|$($operand: $T),+| sum($terms, $no_carry)),
        }
    }};
}

pub(super) fn sum(ty: Type, subtracts: bool, carry: CarryUse) -> LaneLoop {
    for_type!(unsigned(ty), [U32, U64], |T| {
        chained!(T, carry, subtracts, |a, b| (a, if subtracts { !b } else { b }))
    })
}

pub(super) fn multiply_add(ty: Type, part: ProductPart, carry: CarryUse) -> LaneLoop {
    let signed = ty.is_signed();
    for_type!(unsigned(ty), [U32, U64], |T| chained!(T, carry, false, |a, b, c| match part {
        ProductPart::High if signed =>
            (a.cast_signed().high_product(b.cast_signed()).cast_unsigned(), c),
        ProductPart::High => (a.high_product(b), c),
        _ => (a.wrapping_mul(b), c),
    }))
}
