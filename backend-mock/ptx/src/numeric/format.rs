//! The layouts of the floating-point formats, and how numbers are rounded to them.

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

    /// Itself, if it has no more digits than [`F16`](Self::F16). This lets the compiler see that it is neither of
    /// the host's formats.
    #[inline(always)]
    pub(crate) fn narrow(self) -> Self {
        Self { fraction_bits: self.fraction_bits.min(Self::F16.fraction_bits), ..self }
    }

    #[inline(always)]
    pub(crate) const fn width(self) -> u32 {
        1 + self.exponent_bits as u32 + self.fraction_bits()
    }

    #[inline(always)]
    pub(crate) const fn fraction_bits(self) -> u32 {
        self.fraction_bits as u32
    }

    #[inline(always)]
    pub(crate) const fn sign(self) -> u64 {
        1 << (self.width() - 1)
    }

    /// The NaN that the GPU makes: positive, with every other bit set.
    #[inline(always)]
    pub(crate) const fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The pattern after the largest finite number.
    #[inline(always)]
    pub(crate) const fn infinity(self) -> u64 {
        if self.has_infinity { self.sign() - self.min_normal() } else { self.nan() }
    }

    #[inline(always)]
    pub(crate) const fn min_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    #[inline(always)]
    pub(crate) const fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits
    }

    #[inline(always)]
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

    /// The value of `bits`, which double precision holds exactly. It ignores any bits above its own.
    #[inline(always)]
    pub(crate) fn to_double(self, bits: u64) -> f64 {
        if self == Self::F64 {
            return f64::from_bits(bits);
        } else if self == Self::F32 {
            return f32::from_bits(bits as u32).into();
        }
        let (magnitude, sign) = (bits & self.nan(), bits << (64 - self.width()) & Self::F64.sign());
        let rebias = f64::from_bits(((2 * Self::F64.bias() - self.bias()) as u64) << 52);
        let finite = f64::from_bits(magnitude << (52 - self.fraction_bits())) * rebias;
        let other = if self.is_nan(magnitude) { f64::NAN } else { f64::INFINITY };
        f64::from_bits(sign | if self.is_finite(magnitude) { finite } else { other }.to_bits())
    }

    /// Like [`round`](Self::round), and with no branch on `value`. A NaN becomes this format's own.
    #[inline(always)]
    pub(crate) fn round_double(self, value: f64, rounding: Rounding) -> u64 {
        let (negative, magnitude) = (value.is_sign_negative(), value.abs().to_bits() as i64);
        // Below the least normal number, each step down in the exponent drops one more digit.
        let normal = i64::from(Self::F64.bias() - self.bias()) + 1;
        let field = (magnitude >> 52).max(1).min(normal);
        let dropped = (52 - i64::from(self.fraction_bits) + normal - field).min(62);
        let (digits, rest) = ((magnitude - ((field - 1) << 52)) as u64, (1 << dropped) - 1);
        let directed = if rounding.is_outward(negative) { rest } else { 0 };
        let nearest = (rest + (digits >> dropped & 1)) / 2;
        let increment = if rounding == Rounding::NearestEven { nearest } else { directed };
        let limit = self.infinity() - u64::from(rounding.is_inward(negative) & value.is_finite());
        let rounded = (((digits + increment) >> dropped) as i64).min(limit as i64) as u64;
        if value.is_nan() { self.nan() } else { rounded | if negative { self.sign() } else { 0 } }
    }

    /// Converts to another format.
    #[inline(always)]
    pub(crate) fn convert(self, bits: u64, to: Self, rounding: Rounding) -> u64 {
        to.round_double(self.to_double(bits), rounding)
    }

    /// The exponent of the smallest subnormal number.
    const fn least_unit(self) -> i32 {
        1 - self.bias() - self.fraction_bits as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seed::arbitrary;

    #[test]
    fn rounding_a_double_gives_what_rounding_its_exact_value_does() {
        use Rounding::{Down, NearestEven, TowardZero, Up};
        let formats = [
            Format::F64,
            Format::F32,
            Format::TF32,
            Format::F16,
            Format::BF16,
            Format::E5M2,
            Format::E4M3,
        ];
        for draw in 0..20_000 {
            // Few digits make ties likely, and one draw in sixteen has any exponent.
            let digits = arbitrary(1, draw)
                & !0 << (draw % 53)
                & (Format::F64.sign() | (Format::F64.min_normal() - 1));
            let spread = [2047, 320, 60, 24][(draw % 16).min(draw % 3 + 1) as usize];
            let bits = digits | (1023 - spread / 2 + arbitrary(2, draw) % spread) << 52;
            for (format, rounding) in formats
                .iter()
                .flat_map(|&it| [NearestEven, TowardZero, Down, Up].map(|how| (it, how)))
            {
                let rounded = format.round_double(f64::from_bits(bits), rounding);
                assert_eq!(
                    rounded,
                    format.round(Format::F64.unpack(bits), rounding),
                    "{bits:x} to {format:?}"
                );
                if format.is_finite(rounded) {
                    let exact = Format::F64.round(format.unpack(rounded), rounding);
                    assert_eq!(
                        format.to_double(rounded).to_bits(),
                        exact,
                        "{rounded:x} from {format:?}"
                    );
                }
            }
        }
    }
}
