//! The 16-bit formats, which compute in single precision.
//!
//! That has more than twice their digits, so rounding a sum or a product twice gives the same as
//! rounding it once.

use super::single::{canonical, fused_to_odd, single_sum_to_odd};
use super::{Float, Format, Rounding};

/// IEEE 754 half precision.
#[derive(Clone, Copy, Debug)]
pub(crate) struct F16(pub u16);

/// The upper half of a single-precision number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bf16(pub u16);

/// A 16-bit format.
pub(crate) trait Half: Copy + Send + Sync + 'static {
    const LAYOUT: Format;

    fn new(bits: u16) -> Self;

    fn bits(self) -> u16;

    /// What the GPU makes of it in single precision.
    fn widen(self) -> f32;

    /// The same, but a NaN may be any.
    #[inline(always)]
    fn value(self) -> f32 {
        self.widen()
    }

    fn nearest(value: f32) -> Self;
}

macro_rules! wraps_bits {
    () => {
        #[inline(always)]
        fn new(bits: u16) -> Self {
            Self(bits)
        }

        #[inline(always)]
        fn bits(self) -> u16 {
            self.0
        }
    };
}

/// The difference between the exponent fields of `f32` and [`F16`], in place.
const REBIAS: u32 = (127 - 15) << 23;

impl Half for F16 {
    const LAYOUT: Format = Format::F16;

    wraps_bits!();

    #[inline(always)]
    fn widen(self) -> f32 {
        canonical(self.value())
    }

    #[inline(always)]
    fn value(self) -> f32 {
        let bits = u32::from(self.0);
        let magnitude = bits & 0x7fff;
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let rebias = if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
        let widened = if magnitude < 0x400 { subnormal } else { (magnitude << 13) + rebias };
        f32::from_bits(widened | (bits & 0x8000) << 16)
    }

    #[inline(always)]
    fn nearest(value: f32) -> Self {
        let magnitude = value.abs().to_bits();
        // The last place of a half is 2⁻²⁴, the unit of the subnormal numbers.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let normal = drop_digits(magnitude.wrapping_sub(REBIAS), 13).min(0x7c00);
        let narrowed = if magnitude < REBIAS + (1 << 23) { subnormal } else { normal };
        Self(if value.is_nan() { 0x7fff } else { narrowed | value.to_bits() >> 16 & 0x8000 } as u16)
    }
}

impl Half for Bf16 {
    const LAYOUT: Format = Format::BF16;

    wraps_bits!();

    /// A plain shift, which leaves a NaN as it is.
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn nearest(value: f32) -> Self {
        Self(if value.is_nan() { 0x7fff } else { drop_digits(value.to_bits(), 16) } as u16)
    }
}

/// Shifts right, rounding to the nearest and ties to even.
#[inline(always)]
fn drop_digits(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[inline(always)]
pub(super) fn narrow<H: Half>(value: f32, rounding: Rounding) -> H {
    match rounding {
        Rounding::NearestEven => H::nearest(value),
        _ => H::from_raw(Format::F32.convert(value.raw(), H::LAYOUT, rounding)),
    }
}

impl<H: Half> Float for H {
    const FORMAT: Format = H::LAYOUT;

    type Host = f32;

    #[inline(always)]
    fn from_raw(bits: u64) -> Self {
        Self::new(bits as u16)
    }

    #[inline(always)]
    fn raw(self) -> u64 {
        self.bits().into()
    }

    #[inline(always)]
    fn to_host(self) -> f32 {
        self.value()
    }

    #[inline(always)]
    fn plus(self, other: Self, rounding: Rounding) -> Self {
        narrow(self.value().plus(other.value(), rounding), rounding)
    }

    #[inline(always)]
    fn times(self, other: Self, rounding: Rounding) -> Self {
        narrow(self.value().times(other.value(), rounding), rounding)
    }

    #[inline(always)]
    fn fused(self, factor: Self, addend: Self, rounding: Rounding) -> Self {
        let (a, b, c) = (self.to_host(), factor.to_host(), addend.to_host());
        // Single precision has the range for a product of two `f16`, but not of two `bf16`.
        let is_exact = H::LAYOUT == Format::F16;
        narrow(
            if is_exact {
                single_sum_to_odd(a * b, c, rounding)
            } else {
                fused_to_odd(a, b, c, rounding)
            },
            rounding,
        )
    }
}
