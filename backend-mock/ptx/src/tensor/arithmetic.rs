//! How an H100 sums the products of each element type.

use super::product::Arithmetic;
use crate::numeric::convert::Integer;
use crate::numeric::dot::{Factor, TERMS, dot};
use crate::numeric::{F16, Float, Format, Half, Rounding};

const NEAREST: Rounding = Rounding::NearestEven;

/// `f16`, `bf16` and `tf32`, which the tensor cores take as they are.
pub(super) struct Native {
    pub elements: Format,
    pub c: Format,
    pub d: Format,
    /// How many products are summed at once.
    pub batch: usize,
}

impl Arithmetic for Native {
    type Element = Factor;

    #[inline(always)]
    fn element(&self, _: usize, bits: u64) -> Factor {
        match self.elements {
            Format::F16 => Factor::new(bits, Format::F16),
            Format::BF16 => Factor::new(bits, Format::BF16),
            _ => Factor::new(bits >> (32 - Format::TF32.width()), Format::TF32),
        }
    }

    #[inline(always)]
    fn dot(&self, a: &[Factor], b: &[Factor], c: u64) -> u64 {
        if let (Ok(a), Ok(b), Format::F32, Format::F32) =
            (a.try_into(), b.try_into(), self.c, self.d)
        {
            return dot(a, b, c, Format::F32);
        }
        let format = if self.c == self.d { self.c } else { Format::F32 };
        let mut sum = self.c.convert(c, format, NEAREST);
        for start in (0..a.len()).step_by(self.batch) {
            let [a, b] = [a, b]
                .map(|line| batch(|term| line.get(start + term).filter(|_| term < self.batch)));
            sum = dot(&a, &b, sum, format);
        }
        format.convert(sum, self.d, NEAREST)
    }
}

#[inline(always)]
fn batch<'a>(term: impl Fn(usize) -> Option<&'a Factor>) -> [Factor; TERMS] {
    std::array::from_fn(|index| term(index).copied().unwrap_or_default())
}

/// `e4m3` and `e5m2`, which are widened to `f16`. The lower halves of the registers make one batch
/// and the upper halves another, and `C` comes last, in an ordinary addition.
pub(super) struct Widened {
    pub elements: [Format; 2],
    pub accumulator: Format,
}

impl Arithmetic for Widened {
    type Element = Factor;

    fn element(&self, side: usize, bits: u64) -> Factor {
        Factor::new(self.elements[side].convert(bits, Format::F16, NEAREST), Format::F16)
    }

    #[inline(always)]
    fn dot(&self, a: &[Factor], b: &[Factor], c: u64) -> u64 {
        let mut sum = 0;
        for half in [0, 2] {
            let [a, b] = [a, b].map(|line| batch(|term| line.get(term / 2 * 4 + half + term % 2)));
            sum = dot(&a, &b, sum, self.accumulator);
        }
        match self.accumulator {
            Format::F16 => F16::from_raw(sum).plus(F16::from_raw(c), NEAREST).raw(),
            _ => f32::from_raw(sum).plus(f32::from_raw(c), NEAREST).raw(),
        }
    }
}

/// `mma.m8n8k4` on `f16`, which runs on the ordinary single-precision units.
pub(super) struct Emulated {
    pub c: Format,
    pub d: Format,
}

impl Arithmetic for Emulated {
    type Element = f32;

    fn element(&self, _: usize, bits: u64) -> f32 {
        F16::from_raw(bits).widen()
    }

    fn dot(&self, a: &[f32], b: &[f32], c: u64) -> u64 {
        // Starting from -0 keeps the sign of a first product that is zero.
        let start = if self.d == Format::F16 { -0.0 } else { 0.0 };
        let products = a.iter().zip(b).fold(start, |sum, (a, &b)| a.fused(b, sum, NEAREST));
        let sum = products.plus(f32::from_raw(self.c.convert(c, Format::F32, NEAREST)), NEAREST);
        Format::F32.convert(sum.raw(), self.d, NEAREST)
    }
}

/// `f64`: a chain of fused multiply-adds.
pub(super) struct Double(pub Rounding);

impl Arithmetic for Double {
    type Element = f64;

    fn element(&self, _: usize, bits: u64) -> f64 {
        f64::from_bits(bits)
    }

    #[inline(always)]
    fn dot(&self, a: &[f64], b: &[f64], c: u64) -> u64 {
        a.iter().zip(b).fold(f64::from_bits(c), |sum, (a, &b)| a.fused(b, sum, self.0)).to_bits()
    }
}

/// Integers of 8 or 4 bits.
pub(super) struct Whole {
    pub elements: [Integer; 2],
    pub saturate: bool,
}

impl Arithmetic for Whole {
    type Element = i16;

    #[inline(always)]
    fn element(&self, side: usize, bits: u64) -> i16 {
        self.elements[side].wrap(bits) as i16
    }

    #[inline(always)]
    fn dot(&self, a: &[i16], b: &[i16], c: u64) -> u64 {
        let products: i32 = a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
        let sum = if self.saturate {
            products.saturating_add(c as i32)
        } else {
            products.wrapping_add(c as i32)
        };
        sum.cast_unsigned().into()
    }
}

/// Single bits, taken a word at a time: the count of the ones that a logic operation leaves.
pub(super) struct Bits(pub fn(u32, u32) -> u32);

impl Arithmetic for Bits {
    type Element = u32;

    fn element(&self, _: usize, bits: u64) -> u32 {
        bits as u32
    }

    fn dot(&self, a: &[u32], b: &[u32], c: u64) -> u64 {
        a.iter().zip(b).fold(c, |sum, (&a, &b)| sum + u64::from(self.0(a, b).count_ones()))
    }
}
