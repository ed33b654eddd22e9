//! Integer arithmetic.

use super::dispatch::unsigned;
use super::{LaneLoop, carry, words};
use crate::ir::{IntegerOp, ProductPart};
use crate::isa::Type;
use crate::lanes::Words;
use crate::numeric::convert::low_word;

pub(super) fn lane_loop(op: IntegerOp, ty: Type) -> LaneLoop {
    use ProductPart::{High, Low, Wide};
    let signed = ty.is_signed();
    match op {
        IntegerOp::Add if ty.is_packed() => on_halves(ty, |a, b| a + b),
        IntegerOp::Add if ty.bits() == 64 => LaneLoop::vector(words::add),
        IntegerOp::Sub if ty.bits() == 64 => LaneLoop::vector(words::sub),
        IntegerOp::Add => {
            for_type!(unsigned(ty), [U16, U32], |T| LaneLoop::vector(T::wrapping_add))
        }
        IntegerOp::Sub => {
            for_type!(unsigned(ty), [U16, U32], |T| LaneLoop::vector(T::wrapping_sub))
        }
        IntegerOp::AddSaturating => vector!(|a: i32, b: i32| a.saturating_add(b)),
        IntegerOp::SubSaturating => vector!(|a: i32, b: i32| a.saturating_sub(b)),
        IntegerOp::AddCarry(carry) => carry::sum(ty, false, carry),
        IntegerOp::SubCarry(carry) => carry::sum(ty, true, carry),
        IntegerOp::MadCarry(part, carry) => carry::multiply_add(ty, part, carry),

        IntegerOp::Mul(Low) if ty.bits() == 64 => LaneLoop::vector(words::mul),
        IntegerOp::Mul(Low) => {
            for_type!(unsigned(ty), [U16, U32], |T| LaneLoop::vector(T::wrapping_mul))
        }
        IntegerOp::Mul(High) => for_integer!(ty, |T| LaneLoop::vector(T::high_product)),
        IntegerOp::Mul(Wide) if ty == Type::S32 => LaneLoop::vector(words::wide_product::<true>),
        IntegerOp::Mul(Wide) if ty == Type::U32 => LaneLoop::vector(words::wide_product::<false>),
        IntegerOp::Mul(Wide) => for_type!(ty, [U16, S16], |T| LaneLoop::vector(T::wide_product)),
        IntegerOp::Mad(Low) if ty.bits() == 64 => {
            vector!(|a: Words, b: Words, c: Words| words::add(words::mul(a, b), c))
        }
        IntegerOp::Mad(Low) => {
            for_type!(unsigned(ty), [U16, U32], |T| vector!(|a: T, b: T, c: T| a
                .wrapping_mul(b)
                .wrapping_add(c)))
        }
        IntegerOp::Mad(High) => {
            for_integer!(ty, |T| vector!(|a: T, b: T, c: T| a.high_product(b).wrapping_add(c)))
        }
        IntegerOp::Mad(Wide) if ty == Type::S32 => {
            vector!(|a: u32, b: u32, c: Words| words::add(words::wide_product::<true>(a, b), c))
        }
        IntegerOp::Mad(Wide) if ty == Type::U32 => {
            vector!(|a: u32, b: u32, c: Words| words::add(words::wide_product::<false>(a, b), c))
        }
        IntegerOp::Mad(Wide) => for_type!(ty, [U16, S16], |T| {
            vector!(|a: T, b: T, c: <T as Widen>::Wide| a.wide_product(b).wrapping_add(c))
        }),
        IntegerOp::MadHighSaturating => {
            scalar!(|a: i32, b: i32, c: i32| a.high_product(b).saturating_add(c))
        }
        IntegerOp::Mul24(part) => scalar!(|a: u32, b: u32| product24(a, b, part, signed)),
        IntegerOp::Mad24 { part, saturate } => scalar!(|a: u32, b: u32, c: i32| {
            let product = product24(a, b, part, signed);
            if saturate { product.saturating_add(c) } else { product.wrapping_add(c) }
        }),

        IntegerOp::Div => divide(ty, false),
        IntegerOp::Rem => divide(ty, true),
        IntegerOp::Abs => for_type!(ty, [S16, S32, S64], |T| LaneLoop::vector(T::wrapping_abs)),
        IntegerOp::Neg => for_type!(ty, [S16, S32, S64], |T| LaneLoop::vector(T::wrapping_neg)),
        IntegerOp::Min { relu } => min_max(ty, false, relu),
        IntegerOp::Max { relu } => min_max(ty, true, relu),
        IntegerOp::Sad => for_integer!(ty, |T| {
            scalar!(|a: T, b: T, c: T| a.max(b).wrapping_sub(a.min(b)).wrapping_add(c))
        }),
        IntegerOp::Dp4a { b_signed } => vector!(|a: u32, b: u32, c: i32| {
            let term = |at| field(a, at, 8, signed) as i32 * field(b, at, 8, b_signed) as i32;
            c.wrapping_add(term(0) + term(8) + term(16) + term(24))
        }),
        IntegerOp::Dp2a { b_signed, high } => vector!(|a: u32, b: u32, c: i32| {
            let b = if high { b >> 16 } else { b };
            let term = |at| field(a, 2 * at, 16, signed) as i32 * field(b, at, 8, b_signed) as i32;
            c.wrapping_add(term(0) + term(8))
        }),
    }
}

/// An integer that has a type twice as wide.
pub(super) trait Widen: Copy {
    type Wide;

    fn wide_product(self, other: Self) -> Self::Wide;

    fn high_product(self, other: Self) -> Self;
}

macro_rules! widen {
    ($($narrow:ty => $wide:ty),*) => {$(
        impl Widen for $narrow {
            type Wide = $wide;

            #[inline(always)]
            fn wide_product(self, other: Self) -> $wide {
                <$wide>::from(self) * <$wide>::from(other)
            }

            #[inline(always)]
            fn high_product(self, other: Self) -> Self {
                (self.wide_product(other) >> Self::BITS) as Self
            }
        }
    )*};
}

widen!(u16 => u32, u32 => u64, u64 => u128, i16 => i32, i32 => i64, i64 => i128);

/// The `bits` bits of `word` from bit `start` on, as a number.
#[inline(always)]
pub(super) fn field(word: u32, start: u32, bits: u32, signed: bool) -> i64 {
    let (raised, spare) = (word << (32 - start - bits), 32 - bits);
    if signed { (raised as i32 >> spare).into() } else { (raised >> spare).into() }
}

/// Applies `function` to each half of a `.u16x2` or `.s16x2` operand pair.
fn on_halves(ty: Type, function: impl Fn(i64, i64) -> i64 + Send + Sync + 'static) -> LaneLoop {
    let signed = ty == Type::S16x2;
    scalar!(|a: u32, b: u32| {
        let half = |start| {
            u32::from(function(field(a, start, 16, signed), field(b, start, 16, signed)) as u16)
        };
        half(0) | half(16) << 16
    })
}

#[inline(always)]
fn product24(a: u32, b: u32, part: ProductPart, signed: bool) -> i32 {
    let shift = if part == ProductPart::High { 16 } else { 0 };
    ((field(a, 0, 24, signed) * field(b, 0, 24, signed)) >> shift) as i32
}

/// The ISA leaves division by zero open, and the GPU sets every bit.
fn divide(ty: Type, remainder: bool) -> LaneLoop {
    match ty {
        Type::U32 | Type::S32 => for_type!(ty, [U32, S32], |T| vector!(|a: T, b: T| {
            let quotient = whole_quotient(a.into(), b.into()) as T;
            let result =
                if remainder { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient };
            if b == 0 { !0 } else { result }
        })),
        _ => for_type!(ty, [U16, U64, S16, S64], |T| scalar!(|a: T, b: T| match b {
            0 => !0,
            _ if remainder => a.wrapping_rem(b),
            _ => a.wrapping_div(b),
        })),
    }
}

/// The low word of the quotient of two 32-bit integers. Processors divide vectors only in floating
/// point, and double precision has digits enough never to round such a quotient up to a whole
/// number.
#[inline(always)]
fn whole_quotient(a: f64, b: f64) -> u32 {
    low_word((a / b).trunc())
}

fn min_max(ty: Type, greater: bool, relu: bool) -> LaneLoop {
    let floor = if relu { 0 } else { i64::MIN };
    let choose = move |a: i64, b: i64| if greater { a.max(b) } else { a.min(b) }.max(floor);
    match ty {
        Type::U16x2 | Type::S16x2 => on_halves(ty, choose),
        _ if relu => scalar!(|a: i32, b: i32| choose(a.into(), b.into()) as i32),
        _ => for_integer!(ty, |T| vector!(|a: T, b: T| if greater { a.max(b) } else { a.min(b) })),
    }
}
