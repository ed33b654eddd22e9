//! Double precision. Unlike the narrower types, it passes on a NaN operand's sign and payload.

use super::{Divide, Exact, Float, Format, Rounding};

const QUIET: u64 = 1 << 51;
/// The result of an invalid operation on numbers.
const INVALID: u64 = 0xfff8 << 48;

impl Float for f64 {
    const FORMAT: Format = Format::F64;

    type Host = Self;

    #[inline(always)]
    fn from_raw(bits: u64) -> Self {
        Self::from_bits(bits)
    }

    #[inline(always)]
    fn raw(self) -> u64 {
        self.to_bits()
    }

    #[inline(always)]
    fn to_host(self) -> Self {
        self
    }

    #[inline(always)]
    fn plus(self, other: Self, rounding: Rounding) -> Self {
        outcome(self + other, [other, self], rounding, |[a, b]| a.add(b, rounding))
    }

    #[inline(always)]
    fn times(self, other: Self, rounding: Rounding) -> Self {
        outcome(self * other, [other, self], rounding, |[a, b]| a.mul(b))
    }

    #[inline(always)]
    fn fused(self, factor: Self, addend: Self, rounding: Rounding) -> Self {
        let nearest = self.mul_add(factor, addend);
        outcome(nearest, [factor, addend, self], rounding, |[b, c, a]| a.mul(b).add(c, rounding))
    }

    #[inline(always)]
    fn propagated(self) -> Self {
        Self::from_bits(self.to_bits() | QUIET)
    }
}

impl Divide for f64 {
    #[inline(always)]
    fn over(self, divisor: Self, rounding: Rounding) -> Self {
        let rounding = if divisor == 0.0 { Rounding::NearestEven } else { rounding };
        outcome(self / divisor, [self, divisor], rounding, |[a, b]| a.div(b))
    }

    #[inline(always)]
    fn root(self, rounding: Rounding) -> Self {
        outcome(self.sqrt(), [self], rounding, |[a]| a.sqrt())
    }
}

/// The GPU's result, given the host's. Of several NaNs among `operands`, the first is passed on.
#[inline(always)]
fn outcome<const N: usize>(
    nearest: f64,
    operands: [f64; N],
    rounding: Rounding,
    exact: impl FnOnce([Exact; N]) -> Exact,
) -> f64 {
    if rounding != Rounding::NearestEven
        && !nearest.is_nan()
        && operands.iter().all(|x| x.is_finite())
    {
        return f64::from_bits(
            Format::F64.round(exact(operands.map(|x| Format::F64.unpack(x.to_bits()))), rounding),
        );
    }
    let mut nan = INVALID;
    for operand in operands.iter().rev() {
        nan = if f64::is_nan(*operand) { operand.to_bits() | QUIET } else { nan };
    }
    f64::from_bits(if nearest.is_nan() { nan } else { nearest.to_bits() })
}
