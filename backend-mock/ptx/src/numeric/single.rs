//! Single precision. Every NaN result is the same NaN.
//!
//! Directed rounding, which CUDA's math library uses in functions as common as `expf`, goes through
//! double precision.

use super::{Divide, Float, Format, Rounding};

impl Float for f32 {
    const FORMAT: Format = Format::F32;

    type Host = Self;

    #[inline(always)]
    fn from_raw(bits: u64) -> Self {
        Self::from_bits(bits as u32)
    }

    #[inline(always)]
    fn raw(self) -> u64 {
        self.to_bits().into()
    }

    #[inline(always)]
    fn to_host(self) -> Self {
        self
    }

    #[inline(always)]
    fn plus(self, other: Self, rounding: Rounding) -> Self {
        match rounding {
            Rounding::NearestEven => canonical(self + other),
            _ => narrow(sum_to_odd(self.into(), other.into(), rounding), rounding),
        }
    }

    #[inline(always)]
    fn times(self, other: Self, rounding: Rounding) -> Self {
        match rounding {
            Rounding::NearestEven => canonical(self * other),
            _ => narrow(f64::from(self) * f64::from(other), rounding),
        }
    }

    #[inline(always)]
    fn fused(self, factor: Self, addend: Self, rounding: Rounding) -> Self {
        match rounding {
            Rounding::NearestEven => canonical(self.mul_add(factor, addend)),
            _ => narrow(
                sum_to_odd(f64::from(self) * f64::from(factor), addend.into(), rounding),
                rounding,
            ),
        }
    }
}

/// A quotient or root of 24-bit numbers that is not one itself is never within 2⁻⁵³ of one, so
/// rounding it to double precision first changes nothing.
impl Divide for f32 {
    #[inline(always)]
    fn over(self, divisor: Self, rounding: Rounding) -> Self {
        match rounding {
            Rounding::NearestEven => canonical(self / divisor),
            _ => narrow(f64::from(self) / f64::from(divisor), rounding),
        }
    }

    #[inline(always)]
    fn root(self, rounding: Rounding) -> Self {
        match rounding {
            // The optimizer turns "our NaN if `x.sqrt()` is one" into a plain `x.sqrt()`.
            Rounding::NearestEven => {
                canonical(if self < 0.0 { Self::NAN } else { self.abs().sqrt().copysign(self) })
            }
            _ => narrow(f64::from(self).sqrt(), rounding),
        }
    }
}

/// Replaces the host's NaN with the GPU's.
#[inline(always)]
pub(super) fn canonical(value: f32) -> f32 {
    f32::from_bits(if value.is_nan() { Format::F32.nan() as u32 } else { value.to_bits() })
}

/// `a × b + c` rounded to odd, which can be rounded again to a narrower format as if for the first
/// time.
#[inline(always)]
pub(super) fn fused_to_odd(a: f32, b: f32, c: f32, rounding: Rounding) -> f32 {
    to_odd(sum_to_odd(f64::from(a) * f64::from(b), c.into(), rounding))
}

#[inline(always)]
pub(super) fn to_odd(value: f64) -> f32 {
    let truncated = narrow(value, Rounding::TowardZero);
    f32::from_bits(truncated.to_bits() | u32::from(f64::from(truncated) != value))
}

macro_rules! sum_to_odd {
    ($($visibility:vis fn $name:ident($float:ty);)*) => {$(
        /// The sum if it is exact, or else the neighbour whose last bit is set. `rounding` decides the sign
        /// of a zero.
        #[inline(always)]
        $visibility fn $name(a: $float, b: $float, rounding: Rounding) -> $float {
            let sum = if rounding == Rounding::Down { -(-a - b) } else { a + b };
            let from_b = sum - a;
            let error = (a - (sum - from_b)) + (b - from_b);
            let overshot = error.is_sign_negative() != sum.is_sign_negative();
            let odd = <$float>::from_bits(sum.to_bits().wrapping_sub(overshot.into()) | 1);
            if error.abs() > 0.0 { odd } else { sum }
        }
    )*};
}

sum_to_odd! {
    fn sum_to_odd(f64);
    pub(super) fn single_sum_to_odd(f32);
}

#[inline(always)]
pub(super) fn narrow(value: f64, rounding: Rounding) -> f32 {
    let nearest = value as f32;
    let (rounded, exact, negative) =
        (f64::from(nearest).abs(), value.abs(), nearest.is_sign_negative());
    let grow = rounding.is_outward(negative) & (rounded < exact);
    let shrink = rounding.is_inward(negative) & (rounded > exact);
    canonical(f32::from_bits(
        nearest.to_bits().wrapping_add(grow.into()).wrapping_sub(shrink.into()),
    ))
}
