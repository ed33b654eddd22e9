//! The GPU's special function unit, bit for bit.
//!
//! It reduces the operand to a 23-bit fraction, whose upper bits choose a segment of a table and
//! whose lower bits feed that segment's quadratic. The sum is truncated. Subnormal operands and
//! results count as zero.

mod tables;

// A branch around a table lookup would keep the loop over the lanes from being vectorized.
use std::hint::select_unpredictable as select;

use super::single::canonical;
use super::{Float, Format};

const FRACTION: u32 = (1 << 23) - 1;
/// The bits of an offset within a segment.
const OFFSET_BITS: u32 = 17;
/// The binary places of a quadratic's value, and its unit.
const PLACES: i32 = 41;
const UNIT: f64 = 1.0 / (1_u64 << PLACES) as f64;

/// A function in quadratic pieces.
struct Table {
    /// The constant, linear and square coefficients of each piece.
    segments: &'static [[i32; 3]],
    /// How far left each coefficient is shifted to be in [`UNIT`]s.
    shifts: [u32; 3],
    /// Offsets the truncations, on average.
    bias: i32,
}

impl Table {
    /// The coefficients at `position`, which is a segment's number followed by an offset, and that offset.
    #[inline(always)]
    fn segment(&self, position: u32) -> ([i32; 3], u32) {
        let segment =
            &self.segments[(position >> OFFSET_BITS).min(self.segments.len() as u32 - 1) as usize];
        ([segment[0], segment[1], segment[2]], position & ((1 << OFFSET_BITS) - 1))
    }

    /// The value at `position`. The arithmetic is exact, and is done in floating point because that is what
    /// vector units multiply.
    #[inline(always)]
    fn at(&self, position: u32) -> f64 {
        let (coefficients, offset) = self.segment(position);
        let term = |degree: usize, power: u32| {
            let scale = f64::from(1 << self.shifts[degree]) * UNIT;
            f64::from(coefficients[degree]) * scale * f64::from(power as i32)
        };
        f64::from(self.bias) * UNIT + term(0, 1) + term(1, offset) + term(2, square(offset))
    }

    /// That times `2^exponent`, [`truncated`], for a function that stays between a quarter and four. Its last 12
    /// places then do not matter, so it fits in a word, of which a vector has twice as many.
    #[inline(always)]
    fn scaled_at(&self, position: u32, exponent: i32) -> f32 {
        const CUT: u32 = 12;
        let (([constant, linear, quadratic], offset), [zeroth, first, second]) =
            (self.segment(position), self.shifts);
        let (coarse, fine) =
            ((offset << first >> CUT) as i32, (offset << first) as i32 & ((1 << CUT) - 1));
        let small = self.bias + linear * fine + ((quadratic * square(offset) as i32) << second);
        let value = (constant << (zeroth - CUT)) + linear * coarse + (small >> CUT);
        // Without its 25th digit, it rounds down.
        let digits = ((value & !(value >> 24)) as f32).to_bits() as i32;
        let field = (digits >> 23) + exponent + CUT as i32 - PLACES;
        let magnitude = (field as u32) << 23 | digits as u32 & FRACTION;
        f32::from_bits(select(
            field > 254,
            f32::INFINITY.to_bits(),
            select(field < 1, 0, magnitude),
        ))
    }
}

/// The top 15 bits of the square, from a squarer that leaves out the partial products below them.
#[inline(always)]
fn square(offset: u32) -> u32 {
    let mut sum = 0;
    for bit in 10..OFFSET_BITS {
        let row = (1 << (bit - 1)) + (offset & ((1 << bit) - 1));
        sum += (row >> (18 - bit)) & (offset >> bit & 1).wrapping_neg();
    }
    sum
}

/// `value × 2^exponent`, truncated to single precision and flushed.
#[inline(always)]
fn truncated(value: f64, exponent: i32) -> f32 {
    let scaled = value * f64::from_bits(((exponent + 1023) as u64) << 52);
    let small = scaled.abs() < f32::MIN_POSITIVE.into();
    f64::from_bits(scaled.to_bits() & if small { 1 << 63 } else { !0 << 29 }) as f32
}

/// The exponent and the fraction of a normal number.
#[inline(always)]
fn split(value: f32) -> (i32, u32) {
    ((value.to_bits() >> 23 & 0xff) as i32 - 127, value.to_bits() & FRACTION)
}

/// The magnitude times `2^scale`, cut to 23 binary places. The whole part wraps.
#[inline(always)]
fn fixed_point(value: f32, scale: i32) -> u32 {
    let (exponent, fraction) = split(value);
    let (significand, left) = (fraction | 1 << 23, exponent + scale);
    significand.unbounded_shl(left as u32) | significand.unbounded_shr(-left as u32)
}

/// `regular` if `value` is in the function's domain and normal. Otherwise IEEE 754 gives an exact
/// answer.
#[inline(always)]
fn or_special(regular: f32, in_domain: bool, value: f32, exact: impl Fn(f32) -> f32) -> f32 {
    let normal = (f32::MIN_POSITIVE..f32::INFINITY).contains(&value.abs());
    select(in_domain & normal, regular, canonical(exact(value.flushed_if(true))))
}

#[inline(always)]
pub(super) fn rcp(value: f32) -> f32 {
    let (exponent, fraction) = split(value);
    let regular = tables::RCP.scaled_at(fraction << 1, -exponent).copysign(value);
    or_special(regular, true, value, f32::recip)
}

#[inline(always)]
pub(super) fn sqrt(value: f32) -> f32 {
    let (exponent, fraction) = split(value);
    let root = tables::SQRT.scaled_at((exponent as u32 & 1) << 23 | fraction, exponent >> 1);
    or_special(root, value > 0.0, value, f32::sqrt)
}

#[inline(always)]
pub(super) fn rsqrt(value: f32) -> f32 {
    let (exponent, fraction) = split(value);
    let position = (exponent as u32 & 1) << 23 | fraction;
    let exact = f32::from_bits(((127 - (exponent >> 1)) as u32) << 23);
    let root = select(position == 0, exact, tables::RSQRT.scaled_at(position, -(exponent >> 1)));
    or_special(root, value > 0.0, value, |x| x.sqrt().recip())
}

#[inline(always)]
pub(super) fn ex2(value: f32) -> f32 {
    let magnitude = fixed_point(select(value.abs() < 200.0, value, 200.0), 0);
    // Negation is by ones' complement, unless the operand is whole.
    let negated = (!magnitude).wrapping_add(u32::from(magnitude & FRACTION == 0));
    let power = select(value < 0.0, negated, magnitude);
    let result = tables::EX2.scaled_at(power & FRACTION, power as i32 >> 23);
    select(value.is_nan(), value.propagated(), result)
}

#[inline(always)]
pub(super) fn lg2(value: f32) -> f32 {
    const STEP: f64 = 1.0 / (1_u64 << 36) as f64;
    let (exponent, fraction) = split(value);
    let sum = f64::from(exponent) + (tables::LG2.at(fraction) / STEP).floor() * STEP;
    // Negation is by ones' complement.
    let sum = if exponent < 0 { sum + STEP } else { sum };
    let regular = select(value == 1.0, 0.0, truncated(sum, 0));
    or_special(regular, value > 0.0, value, |x| if x == 0.0 { f32::NEG_INFINITY } else { x.sqrt() })
}

#[inline(always)]
pub(super) fn sin(turns: f32) -> f32 {
    let sine = wave(turns, 0);
    canonical(if turns.is_sign_negative() { -sine } else { sine })
}

#[inline(always)]
pub(super) fn cos(turns: f32) -> f32 {
    canonical(wave(turns, 1))
}

/// The sine of the magnitude of `turns`, so many quarter turns on.
#[inline(always)]
fn wave(turns: f32, quarters: u32) -> f32 {
    let angle = fixed_point(turns, 2).wrapping_add(quarters << 23);
    let mirrored = if angle & 1 << 23 == 0 { angle } else { !angle };
    let height = truncated(tables::SIN.at(mirrored & FRACTION), 0);
    let sine = if angle & 1 << 24 == 0 { height } else { -height };
    select(turns.is_finite(), sine, f32::NAN)
}

#[inline(always)]
pub(super) fn tanh(value: f32) -> f32 {
    /// For each binade from 2⁻⁸ up, its first segment and the logarithm of its number of segments.
    const BINADES: [(u32, u32); 11] = [
        (0, 0),
        (1, 0),
        (2, 0),
        (3, 1),
        (5, 1),
        (7, 2),
        (11, 2),
        (15, 2),
        (19, 3),
        (27, 4),
        (43, 3),
    ];
    let (exponent, fraction) = split(value);
    let (first, bits) = BINADES[(exponent + 8).clamp(0, 10) as usize];
    let regular = truncated(tables::TANH.at((first << OFFSET_BITS) + (fraction >> (6 - bits))), 0);
    let magnitude = select(exponent > 2, 1.0, regular);
    canonical(select((exponent < -8) | value.is_nan(), value, magnitude.copysign(value)))
}

/// Applies [`rcp`], or [`rsqrt`] if `root`, to the upper word of a double-precision number.
pub(super) fn on_upper_word(value: f64, root: bool) -> f64 {
    let upper = |bits: u64| f64::from_bits(bits >> 32 << 32).flushed_if(true);
    let value = upper(value.to_bits());
    let result = if value.is_normal() {
        // An even power of two is taken out, so that single precision's range is enough.
        let exponent = ((value.magnitude() >> 52) as i64 - 1023) & !1;
        let reduced = f64::from_bits(value.to_bits().wrapping_add_signed(-exponent << 52)) as f32;
        let (inverse, exponent) =
            if root { (rsqrt(reduced), exponent / 2) } else { (rcp(reduced), exponent) };
        f64::from(inverse) * f64::from_bits(((1023 - exponent) as u64) << 52)
    } else {
        if root { value.sqrt() } else { value }.recip()
    };
    upper(if result.is_nan() { Format::F64.nan() } else { result.to_bits() })
}
