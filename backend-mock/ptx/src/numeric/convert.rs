//! Conversions between number formats.

use super::{Exact, Float, Format, Mode, Rounding};

/// The range of an integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Integer {
    pub bits: u32,
    pub signed: bool,
}

impl Integer {
    pub(crate) fn min(self) -> i128 {
        if self.signed { -1 << (self.bits - 1) } else { 0 }
    }

    pub(crate) fn max(self) -> i128 {
        self.min() + (1 << self.bits) - 1
    }

    /// The number that the low bits of `bits` stand for.
    pub(crate) fn wrap(self, bits: u64) -> i128 {
        ((i128::from(bits) - self.min()) & ((1 << self.bits) - 1)) + self.min()
    }

    /// Like [`wrap`](Self::wrap), for a type of at most 32 bits, giving the number's low word.
    #[inline(always)]
    pub(crate) fn extend(self, word: u32) -> u32 {
        let sign = u32::from(self.signed) << (self.bits - 1);
        ((word & u32::MAX >> (32 - self.bits)) ^ sign).wrapping_sub(sign)
    }

    pub(crate) fn saturate(self, value: i128) -> i128 {
        value.clamp(self.min(), self.max())
    }
}

/// Rounds to a whole number, leaving a NaN's bits to the host.
#[inline(always)]
pub(crate) fn integral(value: impl Into<f64>, rounding: Rounding) -> f64 {
    let value = value.into();
    match rounding {
        Rounding::NearestEven => value.round_ties_even(),
        Rounding::TowardZero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

/// The low word of the two's complement of a whole number below 2⁵¹. Unlike a cast, this
/// vectorizes.
#[inline(always)]
pub(crate) fn low_word(whole: f64) -> u32 {
    (whole + (3_u64 << 51) as f64).to_bits() as u32
}

#[inline(always)]
pub(crate) fn single_to_double(value: f32) -> f64 {
    f64::from_bits(if value.is_nan() {
        nan_with_payload(value.raw(), Format::F32, Format::F64)
    } else {
        f64::from(value).raw()
    })
}

#[inline(always)]
pub(crate) fn double_to_single(value: f64) -> f32 {
    f32::from_raw(if value.is_nan() {
        nan_with_payload(value.raw(), Format::F64, Format::F32)
    } else {
        (value as f32).raw()
    })
}

/// The unit that converts to and from double precision keeps a NaN's sign and the top of its
/// payload.
#[inline(always)]
fn nan_with_payload(bits: u64, from: Format, to: Format) -> u64 {
    let sign = if bits & from.sign() == 0 { 0 } else { to.sign() };
    let payload = bits << (64 - from.fraction_bits()) >> (64 - to.fraction_bits());
    sign | to.infinity() | to.min_normal() >> 1 | payload
}

pub(crate) fn integer_to_float(value: i128, to: Format, mode: Mode) -> u64 {
    mode.clamp.apply(to, to.round(Exact::integer(value), mode.rounding))
}

/// Rounds to a whole number, in double precision.
#[inline(always)]
pub(crate) fn float_to_whole(bits: u64, from: Format, mode: Mode) -> f64 {
    integral(from.to_double(flushed(bits, from, mode)), mode.rounding)
}

/// What converting a NaN to an integer gives.
pub(crate) fn nan_to_integer(from: Format, to: Integer) -> i128 {
    if from == Format::F64 || to.bits == 64 { to.wrap(1 << (to.bits - 1)) } else { 0 }
}

/// Rounds to a whole number in the same format.
#[inline(always)]
pub(crate) fn float_to_integral(bits: u64, format: Format, mode: Mode) -> u64 {
    let whole = format.round_double(float_to_whole(bits, format, mode), Rounding::TowardZero);
    let has_payload = (format == Format::F64) & format.is_nan(bits);
    mode.clamp
        .apply(format, if has_payload { nan_with_payload(bits, format, format) } else { whole })
}

/// Only single-precision operands and results are ever flushed.
#[inline(always)]
pub(crate) fn float_to_float(bits: u64, from: Format, to: Format, mode: Mode) -> u64 {
    let bits = flushed(bits, from, mode);
    let value = from.to_double(bits);
    let mut converted = to.round_double(value, mode.rounding);
    if to == Format::F32 {
        let twice = to.round_double(2.0 * value, mode.rounding);
        let tiny = mode.flush & (twice & !to.sign() < 2 * to.min_normal());
        converted = if tiny { twice & to.sign() } else { converted };
    }
    let has_payload = from.is_nan(bits) & ((from == Format::F64) | (to == Format::F64));
    mode.clamp.apply(to, if has_payload { nan_with_payload(bits, from, to) } else { converted })
}

/// To or from a format of less than 32 bits, where nothing is flushed. If the result has to be `finite`, what is
/// too large becomes the largest number.
#[inline(always)]
pub(crate) fn small_float(bits: u64, from: Format, to: Format, mode: Mode, finite: bool) -> u64 {
    let converted = from.convert(bits, to, mode.rounding);
    let overflows = finite & !to.is_finite(converted) & !from.is_nan(bits);
    mode.clamp.apply(to, converted - u64::from(overflows))
}

/// `cvt.rna.tf32.f32`, which the GPU does in integer arithmetic, so that a NaN merely loses its low
/// bits.
#[inline(always)]
pub(crate) fn tf32_ties_away(bits: u32, finite: bool) -> u32 {
    const UNIT: u32 = 1 << 13;
    let is_finite = |bits: u32| Format::F32.is_finite(bits.into());
    let rounded = if is_finite(bits) { bits + UNIT / 2 } else { bits } & !(UNIT - 1);
    if finite & !is_finite(rounded) { rounded - UNIT } else { rounded }
}

#[inline(always)]
fn flushed(bits: u64, format: Format, mode: Mode) -> u64 {
    if mode.flush && format == Format::F32 {
        Mode::FLUSH.mul([f32::from_raw(bits), 1.0]).raw()
    } else {
        bits
    }
}
