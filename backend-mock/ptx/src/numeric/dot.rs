//! The tensor cores' sum of products.
//!
//! They multiply exactly, align the products and the accumulator to the largest exponent among
//! them, cut each to 25 binary places, add them all at once, and round a single time.

use super::single::{canonical, narrow};
use super::{Exact, Float, Format, Rounding};

/// How many products are added at once, at most.
pub(crate) const TERMS: usize = 16;
const PLACES: i32 = 25;
/// The binary places of a [`Factor`]'s significand.
const FACTOR_PLACES: i32 = 10;
/// Exponents far enough from the real ones that a product's still shows what its factors were.
const ZERO: i16 = -1000;
const NOT_FINITE: i16 = 4000;
/// The terms are never aligned to a lower exponent.
const LEAST_EXPONENT: i32 = -133;
/// 2¹²⁸, from which on even truncation gives infinity.
const OVERFLOW: f64 = 4.0 / f32::MIN_POSITIVE as f64;

/// An element of a multiplicand, taken apart. A subnormal number is not normalized.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Factor {
    significand: i16,
    exponent: i16,
}

impl Default for Factor {
    fn default() -> Self {
        Self { significand: 0, exponent: ZERO }
    }
}

impl Factor {
    #[inline(always)]
    pub(crate) fn new(bits: u64, format: Format) -> Self {
        let Exact { negative, significand, exponent } = format.unpack(bits);
        let places = format.fraction_bits() as i32;
        let (magnitude, exponent) = match significand {
            0 => (0, ZERO),
            _ if format.is_nan(bits) => (0, NOT_FINITE),
            _ if !format.is_finite(bits) => (1, NOT_FINITE),
            _ => ((significand as i16) << (FACTOR_PLACES - places), (exponent + places) as i16),
        };
        Self { significand: if negative { -magnitude } else { magnitude }, exponent }
    }

    /// A number with this one's sign that behaves like it in a sum that is not finite.
    fn kind(self) -> f32 {
        f32::from(self.significand.signum())
            * if self.exponent == NOT_FINITE { f32::INFINITY } else { 1.0 }
    }
}

/// `a · b + c`, where `c` and the result are in `format`: truncated if that is single precision, or
/// else rounded to the nearest.
#[inline(always)]
pub(crate) fn dot(a: &[Factor; TERMS], b: &[Factor; TERMS], c: u64, format: Format) -> u64 {
    let addend = format.unpack(c);
    let places = format.fraction_bits() as i32;
    let addend_exponent =
        if addend.significand == 0 { ZERO.into() } else { addend.exponent + places };
    let exponent = |k: usize| i32::from(a[k].exponent) + i32::from(b[k].exponent);
    let mut top = addend_exponent.max(LEAST_EXPONENT);
    for k in 0..TERMS {
        top = top.max(exponent(k));
    }
    if top > i32::from(NOT_FINITE) / 2 || !format.is_finite(c) {
        return not_finite(a, b, c, format);
    }

    let aligned = |digits: i32, exponent: i32| {
        let magnitude = (digits.unsigned_abs() >> (top - exponent).min(31)) as i32;
        if digits < 0 { -magnitude } else { magnitude }
    };
    let digits = (addend.significand as i32) << (PLACES - places);
    // Sixteen products just fit in 32 bits, but not together with the addend.
    let mut products = 0;
    for k in 0..TERMS {
        let product = i32::from(a[k].significand) * i32::from(b[k].significand);
        products =
            aligned(product << (PLACES - 2 * FACTOR_PLACES), exponent(k)).wrapping_add(products);
    }
    let sum = f64::from(products)
        + f64::from(aligned(if addend.negative { -digits } else { digits }, addend_exponent));
    let sum = sum * f64::from_bits(((top - PLACES + 1023) as u64) << 52);

    let rounded = if format != Format::F32 {
        Format::F64.convert(sum.raw(), format, Rounding::NearestEven)
    } else if sum.abs() >= OVERFLOW {
        (sum as f32).raw()
    } else {
        narrow(sum, Rounding::TowardZero).raw()
    };
    if rounded == format.sign() { 0 } else { rounded }
}

#[cold]
fn not_finite(a: &[Factor; TERMS], b: &[Factor; TERMS], c: u64, format: Format) -> u64 {
    let start = if format.is_finite(c) {
        0.0
    } else {
        f32::from_raw(format.convert(c, Format::F32, Rounding::NearestEven))
    };
    let sum = a.iter().zip(b).fold(start, |sum, (a, b)| sum + a.kind() * b.kind());
    Format::F32.convert(canonical(sum).raw(), format, Rounding::NearestEven)
}
