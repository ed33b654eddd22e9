//! The tensor cores' sum of products.
//!
//! They multiply exactly, align the products and the accumulator to the largest exponent among
//! them, cut each to 25 binary places, add them all at once, and round a single time. `wgmma` on 8-bit
//! floats keeps only 13 places, and as many bits of a sum's fraction.
//!
//! The host's floats do that exactly, and in vectors. A product of two 11-bit significands fits a
//! float, aligning it is a multiplication by a power of two, and cutting it is a conversion to an integer.

use std::ops::{Mul, Range};

use super::single::to_odd;
use super::{F16, Float, Format, Half};

/// How many sums are computed side by side, which makes a vector loop of it.
pub(crate) const ROW_LENGTH: usize = 8;
pub(crate) type Row<T> = [T; ROW_LENGTH];

pub(crate) const PLACES: i32 = 25;
pub(crate) const FLOAT8_PLACES: i32 = 13;
/// Exponents far enough from the real ones that a product's still shows what its factors were.
const ZERO: i32 = -1000;
const NOT_FINITE: i32 = 4000;
/// The terms are never aligned to a lower exponent.
const MIN_EXPONENT: i32 = -133;
/// More than the exponent of any finite term.
const MAX_EXPONENT: i32 = 256;
/// Between minus this exponent and plus it, the products of factors are normal in single precision, and so is
/// the power of two that aligns them.
const MODERATE: i32 = 51;

/// The value and the exponent of the number in the low bits of `bits`. A subnormal number is not
/// normalized, and what is not finite has the value zero. So a value is less than twice two to its exponent.
#[inline(always)]
fn take_apart(bits: u32, format: Format) -> (f32, i32) {
    let sign = bits << (32 - format.width()) & 1 << 31;
    let magnitude = bits as i32 & (format.sign() - 1) as i32;
    let widened = (magnitude as u32) << (Format::F32.fraction_bits() - format.fraction_bits());
    let value = f32::from_bits(sign | widened) * f32::power_of_two(127 - format.bias());
    let exponent = (magnitude >> format.fraction_bits()).max(1) - format.bias();
    let exponent = if magnitude == 0 { ZERO } else { exponent };
    if magnitude < format.infinity() as i32 { (value, exponent) } else { (0.0, NOT_FINITE) }
}

/// A zero, a one, an infinity or a NaN, whichever is like the number in the low bits of `bits`.
#[inline(always)]
fn kind(bits: u32, format: Format) -> f32 {
    let (magnitude, infinity) = (bits as i32 & format.nan() as i32, format.infinity() as i32);
    let not_finite =
        if magnitude == infinity && format != Format::E4M3 { f32::INFINITY } else { f32::NAN };
    let kind = if magnitude < infinity { magnitude.min(1) as f32 } else { not_finite };
    if bits & format.sign() as u32 == 0 { kind } else { -kind }
}

/// Numbers that have been [taken apart](take_apart).
#[derive(Debug, Default)]
struct Parts {
    values: Vec<f32>,
    exponents: Vec<i32>,
}

impl Parts {
    #[inline(always)]
    fn set(&mut self, numbers: &[u32], format: Format) {
        self.values.resize(numbers.len(), 0.0);
        self.exponents.resize(numbers.len(), 0);
        let parts = self.values.iter_mut().zip(&mut self.exponents);
        for ((value, exponent), &bits) in parts.zip(numbers) {
            (*value, *exponent) = take_apart(bits, format);
        }
    }

    #[inline(always)]
    fn are_moderate(&self) -> bool {
        let mut furthest = 0;
        for &exponent in &self.exponents {
            furthest = furthest.max(if exponent == ZERO || exponent == NOT_FINITE {
                0
            } else {
                exponent.abs()
            });
        }
        furthest <= MODERATE
    }
}

/// Storage that one sum after another uses.
#[derive(Debug, Default)]
pub(crate) struct Workspace {
    a: Parts,
    b: Parts,
    /// Each exponent becomes the largest in its sum: the *top*.
    addends: Parts,
    /// For each sum, that of its aligned products, and in the end its own bits.
    products: Vec<i32>,
    /// The [`kind`] of each element of `A` and of `B`.
    kinds: [Vec<f32>; 2],
}

/// The two sides of a product. `A` is in rows of `depth` elements, and `B` in panels of `depth` [`Row`]s.
pub(crate) struct Multiplicands<'a> {
    elements: [&'a [u32]; 2],
    formats: [Format; 2],
    depth: usize,
    are_moderate: bool,
    workspace: &'a mut Workspace,
}

impl<'a> Multiplicands<'a> {
    /// Each of their `formats` has at most 11 significant bits.
    #[inline(always)]
    pub(crate) fn new(
        elements @ [a, b]: [&'a [u32]; 2],
        formats: [Format; 2],
        depth: usize,
        workspace: &'a mut Workspace,
    ) -> Self {
        workspace.a.set(a, formats[0]);
        workspace.b.set(b, formats[1]);
        let are_moderate = formats[0].bias() <= MODERATE
            || workspace.a.are_moderate() && workspace.b.are_moderate();
        Self { elements, formats, depth, are_moderate, workspace }
    }

    /// Adds to each of `sums` the products that are at `terms` along the depth, of which there are 4, 8 or 16,
    /// or 32 if only [`FLOAT8_PLACES`] are `KEPT`.
    /// The sums are the bits of numbers of type `F`, with a [`Row`] for each row of `A` in each panel of `B`.
    #[inline(always)]
    pub(crate) fn accumulate<F: Accumulator, const KEPT: i32>(
        &mut self,
        sums: &mut [u32],
        terms: Range<usize>,
    ) {
        self.workspace.addends.set(sums, F::FORMAT);
        let (workspace, depth, start) = (&mut *self.workspace, self.depth, terms.start);
        match (terms.len(), self.are_moderate) {
            (32, true) if KEPT == FLOAT8_PLACES => {
                workspace.sum_products::<f32, 32, KEPT>(depth, start)
            }
            _ if KEPT == FLOAT8_PLACES => unreachable!("8-bit floats are summed 32 at a time"),
            (4, true) => workspace.sum_products::<f32, 4, KEPT>(depth, start),
            (8, true) => workspace.sum_products::<f32, 8, KEPT>(depth, start),
            (16, true) => workspace.sum_products::<f32, 16, KEPT>(depth, start),
            (4, false) => workspace.sum_products::<f64, 4, KEPT>(depth, start),
            (8, false) => workspace.sum_products::<f64, 8, KEPT>(depth, start),
            (16, false) => workspace.sum_products::<f64, 16, KEPT>(depth, start),
            (count, _) => unreachable!("no tensor core sums {count} products"),
        }
        let Workspace { addends, products, .. } = &mut *self.workspace;
        let mut highest = 0;
        for ((sum, &addend), &top) in
            products.iter_mut().zip(&addends.values).zip(&addends.exponents)
        {
            (*sum, highest) = (total::<F, KEPT>(*sum, addend, top) as i32, highest.max(top));
        }
        if highest > MAX_EXPONENT {
            self.redo_not_finite::<F>(sums, terms);
        }
        for (sum, &bits) in sums.iter_mut().zip(&self.workspace.products) {
            *sum = bits as u32;
        }
    }

    /// Computes again the sums that have an infinity or a NaN in them, as their tops show. The finite factors
    /// give those only their signs.
    #[inline(always)]
    fn redo_not_finite<F: Accumulator>(&mut self, addends: &[u32], terms: Range<usize>) {
        let Workspace { addends: Parts { values: sums, exponents: tops }, products, kinds, .. } =
            self.workspace;
        let ([a, b], [a_kinds, b_kinds]) = (self.elements, kinds);
        let sides = [
            (&mut *a_kinds, a, self.formats[0]),
            (b_kinds, b, self.formats[1]),
            (sums, addends, F::FORMAT),
        ];
        for (kinds, numbers, format) in sides {
            kinds.resize(numbers.len(), 0.0);
            for (kept, &bits) in kinds.iter_mut().zip(numbers) {
                *kept = kind(bits, format);
            }
        }
        for start in terms.step_by(4) {
            combine::<_, _, 4>(
                [a_kinds, b_kinds],
                [self.depth, start],
                sums,
                #[inline(always)]
                |a, b, n, sum| {
                    sum + a[0] * b[0][n] + a[1] * b[1][n] + a[2] * b[2][n] + a[3] * b[3][n]
                },
            );
        }
        for ((bits, &sum), &top) in products.iter_mut().zip(&*sums).zip(&*tops) {
            let infinity = F::FORMAT.infinity() | if sum < 0.0 { F::FORMAT.sign() } else { 0 };
            let other = if sum.is_nan() { F::FORMAT.nan() } else { infinity };
            *bits = if top > MAX_EXPONENT { other as i32 } else { *bits };
        }
    }
}

impl Workspace {
    /// Finds each sum's top, and adds up its `TERMS` products from `start` on.
    #[inline(always)]
    fn sum_products<H: Host, const TERMS: usize, const KEPT: i32>(
        &mut self,
        depth: usize,
        start: usize,
    ) {
        let Self { a, b, addends: Parts { exponents: tops, .. }, products, .. } = self;
        combine::<_, _, TERMS>(
            [&a.exponents, &b.exponents],
            [depth, start],
            tops,
            #[inline(always)]
            |a, b, n, addend| {
                let mut top = addend.max(MIN_EXPONENT);
                for k in 0..TERMS {
                    top = top.max(a[k] + b[k][n]);
                }
                top
            },
        );
        products.clone_from(tops);
        combine::<_, _, TERMS>(
            [&a.values, &b.values],
            [depth, start],
            products,
            #[inline(always)]
            |a, b, n, top| {
                let (scale, mut sum) = (H::power_of_two(KEPT - top), 0_i32);
                for k in 0..TERMS {
                    let product = H::from(a[k]) * H::from(b[k][n]);
                    // SAFETY: the product is finite and below 2^(top + 2), and the scale is at most 2^(25 - top).
                    sum = sum.wrapping_add(unsafe { (product * scale).truncated() });
                }
                sum
            },
        );
    }
}

/// Replaces each of `sums` by a `function` of it, of its column in its panel, and of the `TERMS` elements of
/// `A` and rows of that panel that it has from `start` on.
#[inline(always)]
pub(crate) fn combine<T, S: Copy, const TERMS: usize>(
    [a, b]: [&[T]; 2],
    [depth, start]: [usize; 2],
    sums: &mut [S],
    function: impl Fn(&[T], &[Row<T>], usize, S) -> S,
) {
    let panels = b.as_chunks().0.chunks_exact(depth);
    for (panel, sums) in panels.zip(sums.as_chunks_mut().0.chunks_exact_mut(a.len() / depth)) {
        let panel = &panel[start..][..TERMS];
        for (index, sums) in sums.iter_mut().enumerate() {
            let (row, mut new): (_, Row<S>) = (&a[index * depth + start..][..TERMS], *sums);
            // The function's loop unrolls, and this one becomes a single pass of vector instructions.
            for (n, sum) in new.iter_mut().enumerate() {
                *sum = function(row, panel, n, *sum);
            }
            *sums = new;
        }
    }
}

/// The bits of the sum of `addend` and of `products` that are aligned to the exponent `top`. Sixteen of those
/// just fit in 32 bits, but not together with the addend.
#[inline(always)]
fn total<F: Accumulator, const KEPT: i32>(products: i32, addend: f32, top: i32) -> u32 {
    let unit = top.min(MAX_EXPONENT) - KEPT;
    let sum = f64::from(products) + (f64::from(addend) * f64::power_of_two(-unit)).trunc();
    let rounded = F::from_sum(sum * f64::power_of_two(unit)).raw() as u32;
    let rounded = rounded & !0 << F::FORMAT.fraction_bits().saturating_sub(KEPT as u32);
    if rounded == F::FORMAT.sign() as u32 { 0 } else { rounded }
}

/// A type that tensor cores accumulate in.
pub(crate) trait Accumulator: Float<Host = f32> {
    /// `sum` is finite.
    fn from_sum(sum: f64) -> Self;
}

impl Accumulator for f32 {
    /// Truncates, to a whole number of the least subnormal and to 24 bits. From 2¹²⁸ on that gives infinity.
    #[inline(always)]
    fn from_sum(sum: f64) -> Self {
        let units = (sum * f64::power_of_two(149)).trunc();
        (f64::from_bits(units.to_bits() & !0 << 29) * f64::power_of_two(-149)) as f32
    }
}

impl Accumulator for F16 {
    #[inline(always)]
    fn from_sum(sum: f64) -> Self {
        Self::nearest(to_odd(sum))
    }
}

/// A type of the host's that products are made in.
trait Host: Copy + From<f32> + Mul<Output = Self> {
    /// Two to `exponent`, or less if that is not a normal number.
    fn power_of_two(exponent: i32) -> Self;

    /// # Safety
    /// Its magnitude is less than 2³¹.
    unsafe fn truncated(self) -> i32;
}

macro_rules! host {
    ($($float:ty: $bits:ty),*) => {$(
        impl Host for $float {
            #[inline(always)]
            fn power_of_two(exponent: i32) -> Self {
                let (bias, shift) = (Self::FORMAT.bias(), Self::FORMAT.fraction_bits());
                Self::from_bits(<$bits>::from((exponent + bias).clamp(0, 2 * bias) as u32) << shift)
            }

            #[inline(always)]
            unsafe fn truncated(self) -> i32 {
                // SAFETY: the caller's. A cast that saturates does not vectorize.
                unsafe { self.to_int_unchecked() }
            }
        }
    )*};
}

host!(f32: u32, f64: u64);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::{Exact, Rounding};
    use crate::seed::arbitrary;

    /// The definition, in integers. Each number is a significand with 25 binary places, and an exponent.
    fn reference(pairs: &[[u32; 2]], format: Format, addend: u32) -> u32 {
        let parts = |bits: u32, format: Format| {
            let Exact { negative, significand, exponent } = format.unpack(bits.into());
            let places = format.fraction_bits() as i32;
            (negative, significand << (PLACES - places), exponent + places)
        };
        let products = pairs.iter().map(|pair| {
            let [a, b] = pair.map(|bits| parts(bits, format));
            (a.0 != b.0, (a.1 * b.1) >> PLACES, a.2 + b.2)
        });
        let terms = products.chain([parts(addend, Format::F32)]).filter(|term| term.1 != 0);
        let top = terms.clone().map(|term| term.2).fold(MIN_EXPONENT, i32::max);
        let aligned = terms.map(|(negative, digits, exponent)| {
            digits.unbounded_shr((top - exponent) as u32) as i128 * if negative { -1 } else { 1 }
        });
        let sum = Exact { exponent: top - PLACES, ..Exact::integer(aligned.sum()) };
        let overflows = sum.significand != 0 && sum.magnitude() > 127;
        let rounding = if overflows { Rounding::NearestEven } else { Rounding::TowardZero };
        let bits = Format::F32.round(sum, rounding) as u32;
        if bits << 1 == 0 { 0 } else { bits }
    }

    #[test]
    fn sums_in_floats_are_those_of_the_definition_at_every_exponent() {
        const ROWS: usize = 5;
        let (mut workspace, mut draws) = (Workspace::default(), 0..);
        for (case, format) in
            (0..3000).zip([Format::F16, Format::BF16, Format::TF32].iter().cycle())
        {
            let mut numbers = |count: usize, format: Format, centre: u64| -> Vec<u32> {
                let number = |draw| {
                    let field = (centre + arbitrary(1, draw) % (1 + case % 7))
                        % (format.infinity() >> format.fraction_bits());
                    let rest = arbitrary(2, draw) & (format.sign() | (format.min_normal() - 1));
                    let is_zero = arbitrary(3, draw) % 16 < case % 17;
                    if is_zero { 0 } else { (field << format.fraction_bits() | rest) as u32 }
                };
                draws.by_ref().take(count).map(number).collect()
            };
            let a = numbers(ROWS * 16, *format, case % 255);
            let b = numbers(16 * ROW_LENGTH, *format, (case + case / 255 % 2 * case / 7) % 255);
            let addends = numbers(ROWS * ROW_LENGTH, Format::F32, arbitrary(4, case) % 255);
            let mut sums = addends.clone();
            Multiplicands::new([&a, &b], [*format; 2], 16, &mut workspace)
                .accumulate::<f32, PLACES>(&mut sums, 0..16);
            for (at, &sum) in sums.iter().enumerate() {
                let (row, n) = (at / ROW_LENGTH, at % ROW_LENGTH);
                let pairs: [_; 16] =
                    std::array::from_fn(|k| [a[row * 16 + k], b[k * ROW_LENGTH + n]]);
                assert_eq!(sum, reference(&pairs, *format, addends[at]), "case {case}, sum {at}");
            }
        }
    }
}
