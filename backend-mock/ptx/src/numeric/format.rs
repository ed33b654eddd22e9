//! The layouts of the floating-point formats, and the one rounding routine that serves them all.

use super::{Exact, Rounding};

/// A sign bit, an exponent field and a fraction field, from the top down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u8,
    fraction_bits: u8,
    /// Without infinities the largest exponent holds numbers too, and only the all-ones pattern is
    /// NaN.
    has_infinity: bool,
}

impl Format {
    pub(crate) const F64: Self = Self::ieee(11, 52);
    pub(crate) const F32: Self = Self::ieee(8, 23);
    /// The upper 19 bits of the register that holds it.
    pub(crate) const TF32: Self = Self::ieee(8, 10);
    pub(crate) const F16: Self = Self::ieee(5, 10);
    pub(crate) const BF16: Self = Self::ieee(8, 7);
    pub(crate) const E5M2: Self = Self::ieee(5, 2);
    pub(crate) const E4M3: Self = Self { has_infinity: false, ..Self::ieee(4, 3) };

    const fn ieee(exponent_bits: u8, fraction_bits: u8) -> Self {
        Self { exponent_bits, fraction_bits, has_infinity: true }
    }

    pub(crate) const fn width(self) -> u32 {
        1 + self.exponent_bits as u32 + self.fraction_bits()
    }

    pub(crate) const fn fraction_bits(self) -> u32 {
        self.fraction_bits as u32
    }

    pub(crate) const fn sign(self) -> u64 {
        1 << (self.width() - 1)
    }

    /// The NaN that the GPU makes: positive, with every other bit set.
    pub(crate) const fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The pattern after the largest finite number.
    pub(crate) const fn infinity(self) -> u64 {
        if self.has_infinity { self.sign() - self.min_normal() } else { self.nan() }
    }

    pub(crate) const fn min_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    pub(crate) const fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits
    }

    pub(crate) const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline(always)]
    pub(crate) const fn is_nan(self, bits: u64) -> bool {
        bits & !self.sign() >= self.infinity() + self.has_infinity as u64
    }

    #[inline(always)]
    pub(crate) const fn is_finite(self, bits: u64) -> bool {
        bits & !self.sign() < self.infinity()
    }

    /// The value of a finite number.
    #[inline(always)]
    pub(crate) fn unpack(self, bits: u64) -> Exact {
        let magnitude = bits & !self.sign();
        let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
        Exact {
            negative: bits & self.sign() != 0,
            significand: u128::from(magnitude - (binade << self.fraction_bits)),
            exponent: self.least_unit() + binade as i32,
        }
    }

    /// The bits of `value`, rounded once.
    pub(crate) fn round(self, value: Exact, rounding: Rounding) -> u64 {
        let sign = if value.negative { self.sign() } else { 0 };
        if value.significand == 0 {
            return sign;
        }
        let unit = (value.magnitude() - i32::from(self.fraction_bits)).max(self.least_unit());
        // The leading digit, and a carry out of the fraction, each add one to the exponent field.
        let magnitude = (((unit - self.least_unit()) as u128) << self.fraction_bits)
            + value.in_units(unit, rounding);
        let limit = self.infinity() - u64::from(rounding.is_inward(value.negative));
        sign | magnitude.min(u128::from(limit)) as u64
    }

    /// Converts to another format. A NaN becomes that format's own.
    pub(crate) fn convert(self, bits: u64, to: Self, rounding: Rounding) -> u64 {
        if self.is_finite(bits) {
            to.round(self.unpack(bits), rounding)
        } else if self.is_nan(bits) {
            to.nan()
        } else {
            to.infinity() | if bits & self.sign() == 0 { 0 } else { to.sign() }
        }
    }

    /// The exponent of the smallest subnormal number.
    const fn least_unit(self) -> i32 {
        1 - self.bias() - self.fraction_bits as i32
    }
}
