//! How an H100 sums the products of each element type.

use std::array;
use std::sync::LazyLock;

use super::tile::Tile;
use crate::ir::{Summation, WarpgroupForm};
use crate::isa::Type;
use crate::lanes::widest;
use crate::numeric::convert::Integer;
use crate::numeric::dot::{self, Accumulator, FLOAT8_PLACES, Multiplicands, PLACES, ROW_LENGTH};
use crate::numeric::{F16, Float, Format, Half, Rounding};

const NEAREST: Rounding = Rounding::NearestEven;

/// How many products a tensor core sums at once.
const BATCH: usize = 16;

/// Where it has `accumulators`, they are the formats of `C` and `D`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Arithmetic {
    /// `f16`, `bf16` and `tf32`, which the tensor cores take as they are, a `batch` of products at a time.
    Native { elements: Format, accumulators: [Format; 2], batch: usize },
    /// `e4m3` and `e5m2`, which are widened to `f16`. The lower halves of the registers make one batch
    /// and the upper halves another, and `C` comes last, in an ordinary addition.
    Widened { elements: [Format; 2], accumulator: Format },
    /// The same two in `wgmma`, which takes them as they are, all at once and with fewer places.
    Coarse { elements: [Format; 2], accumulator: Format },
    /// `mma.m8n8k4` on `f16`, which runs on the ordinary single-precision units.
    Emulated { accumulators: [Format; 2] },
    /// `f64`: a chain of fused multiply-adds.
    Double(Rounding),
    /// Integers of 8 or 4 bits.
    Integers { elements: [Integer; 2], saturate: bool },
    /// Single bits, taken a word at a time: the count of the ones that `xor`, or else `and`, leaves.
    Bits { xor: bool },
}

/// Storage that one product after another uses.
#[derive(Debug, Default)]
pub(super) struct Workspace {
    dot: dot::Workspace,
    products: Vec<u32>,
}

impl Arithmetic {
    /// For the types of `D`, `A`, `B` and `C`.
    pub(super) fn new(summation: Summation, [d, a, b, c]: [Type; 4]) -> Self {
        let format = |ty: Type| ty.format().expect("decoding has checked the types");
        match summation {
            Summation::Float => {
                Self::Native { elements: format(a), accumulators: [c, d].map(format), batch: BATCH }
            }
            Summation::Float8 => {
                Self::Widened { elements: [a, b].map(format), accumulator: format(d) }
            }
            Summation::Double(rounding) => Self::Double(rounding),
            Summation::Integer { saturate } => {
                Self::Integers { elements: [a, b].map(Type::integer), saturate }
            }
            Summation::PopulationCount { xor } => Self::Bits { xor },
        }
    }

    pub(super) fn of_warpgroup(form: WarpgroupForm) -> Self {
        let [d, a, b] = form.types;
        match Self::new(form.summation, [d, a, b, d]) {
            Self::Widened { elements, accumulator } => Self::Coarse { elements, accumulator },
            other => other,
        }
    }

    /// Adds the product of `A` and `B` to the sums.
    pub(super) fn multiply(self, tile: Tile<'_>, workspace: &mut Workspace) {
        match self {
            Self::Native { elements, accumulators: [Format::F16, Format::F16], batch } => {
                in_batches::<F16>(tile, elements, batch, &mut workspace.dot);
            }
            Self::Native { elements, accumulators, batch } => {
                in_single(tile, accumulators, |tile| {
                    in_batches::<f32>(tile, elements, batch, &mut workspace.dot);
                })
            }
            Self::Widened { elements, accumulator: Format::F16 } => {
                widened::<F16>(tile, elements, workspace);
            }
            Self::Widened { elements, .. } => widened::<f32>(tile, elements, workspace),
            Self::Coarse { elements, accumulator: Format::F16 } => {
                coarse::<F16>(tile, elements, &mut workspace.dot)
            }
            Self::Coarse { elements, .. } => coarse::<f32>(tile, elements, &mut workspace.dot),
            Self::Emulated { accumulators } => in_single(tile, accumulators, |tile| {
                // Starting from -0 keeps the sign of a first product that is zero.
                emulated(tile, if accumulators[1] == Format::F16 { -0.0 } else { 0.0 });
            }),
            Self::Double(NEAREST) => widest!({ double(tile, NEAREST) }),
            Self::Double(rounding) => double(tile, rounding),
            Self::Integers { elements, saturate } => {
                integers(tile, elements, saturate, &mut workspace.products)
            }
            Self::Bits { xor } => bits(tile, xor),
        }
    }

    /// The same on masks of undefined bits. A sum is undefined if anything that goes into it is.
    pub(super) fn propagate(self, tile: Tile<'_>) {
        fn any<const WORDS: usize>(tile: Tile<'_>) {
            let has = |mask: [u32; WORDS]| mask != [0; WORDS];
            tile.fold(
                has,
                |a, b, any| any | has(a) | has(b),
                |any, _| [u32::from(any).wrapping_neg(); WORDS],
            );
        }
        if let Self::Double(_) = self { any::<2>(tile) } else { any::<1>(tile) }
    }
}

#[inline(always)]
fn map(words: &mut [u32], function: impl Fn(u32) -> u32) {
    for word in words {
        *word = function(*word);
    }
}

/// Runs `work` on single-precision sums, converted from format `c` and back to `d`.
fn in_single(tile: Tile<'_>, [c, d]: [Format; 2], work: impl FnOnce(Tile<'_>)) {
    if c == Format::F16 {
        map(tile.sums, |bits| F16(bits as u16).widen().to_bits());
    }
    work(Tile { sums: &mut *tile.sums, ..tile });
    if d == Format::F16 {
        map(tile.sums, |bits| F16::nearest(f32::from_bits(bits)).0.into());
    }
}

fn in_batches<F: Accumulator>(
    tile: Tile<'_>,
    elements: Format,
    batch: usize,
    workspace: &mut dot::Workspace,
) {
    widest!({
        let Tile { depth, a, b, sums } = tile;
        if elements == Format::TF32 {
            map(a, |bits| bits >> (32 - Format::TF32.width()));
            map(b, |bits| bits >> (32 - Format::TF32.width()));
        }
        let mut multiplicands = Multiplicands::new([a, b], [elements; 2], depth, workspace);
        for start in (0..depth).step_by(batch) {
            multiplicands.accumulate::<F, PLACES>(sums, start..depth.min(start + batch));
        }
    });
}

fn coarse<F: Accumulator>(tile: Tile<'_>, elements: [Format; 2], workspace: &mut dot::Workspace) {
    widest!({
        let Tile { depth, a, b, sums } = tile;
        Multiplicands::new([a, b], elements, depth, workspace)
            .accumulate::<F, FLOAT8_PLACES>(sums, 0..depth);
    });
}

fn widened<F: Accumulator>(tile: Tile<'_>, elements: [Format; 2], workspace: &mut Workspace) {
    /// What each byte stands for, in `e4m3` and in `e5m2`.
    static HALVES: LazyLock<[[u16; 256]; 2]> = LazyLock::new(|| {
        let widen = |from: Format, byte| from.convert(byte as u64, Format::F16, NEAREST) as u16;
        [Format::E4M3, Format::E5M2].map(|from| array::from_fn(|byte| widen(from, byte)))
    });
    let (Tile { depth, a, b, sums }, Workspace { dot, products }) = (tile, workspace);
    for (words, format, width) in [(&mut *a, elements[0], 1), (&mut *b, elements[1], ROW_LENGTH)] {
        let halves = &HALVES[usize::from(format == Format::E5M2)];
        products.clear();
        products.extend(words.iter().map(|&bits| u32::from(halves[usize::from(bits as u8)])));
        // The pairs that are lower halves go first.
        let length = depth * width;
        for (line, widened) in words.chunks_exact_mut(length).zip(products.chunks_exact(length)) {
            for (pair, elements) in widened.chunks_exact(2 * width).enumerate() {
                let place = pair % 2 * length / 2 + pair / 2 * 2 * width;
                for (word, &element) in line[place..].iter_mut().zip(elements) {
                    *word = element;
                }
            }
        }
    }
    products.clear();
    products.resize(sums.len(), 0);
    in_batches::<F>(Tile { depth, a, b, sums: products }, Format::F16, depth / 2, dot);
    for (sum, &products) in sums.iter_mut().zip(&*products) {
        *sum = F::from_raw(products.into()).plus(F::from_raw((*sum).into()), NEAREST).raw() as u32;
    }
}

fn emulated(tile: Tile<'_>, zero: f32) {
    widest!({
        map(tile.a, |bits| F16(bits as u16).widen().to_bits());
        map(tile.b, |bits| F16(bits as u16).widen().to_bits());
        tile.fold(
            |_| zero,
            #[inline(always)]
            |[a], [b], sum| f32::from_bits(a).fused(f32::from_bits(b), sum, NEAREST),
            |products, [c]| [products.plus(f32::from_bits(c), NEAREST).to_bits()],
        );
    });
}

#[inline(always)]
fn double(tile: Tile<'_>, rounding: Rounding) {
    let number = |[low, high]: [u32; 2]| f64::from_bits(u64::from(high) << 32 | u64::from(low));
    tile.fold(
        number,
        #[inline(always)]
        |a, b, sum| number(a).fused(number(b), sum, rounding),
        |sum, _| [sum.to_bits() as u32, (sum.to_bits() >> 32) as u32],
    );
}

fn integers(tile: Tile<'_>, [left, right]: [Integer; 2], saturate: bool, products: &mut Vec<u32>) {
    widest!({
        let Tile { depth, a, b, sums } = tile;
        map(a, |bits| left.extend(bits));
        map(b, |bits| right.extend(bits));
        products.clear();
        products.resize(sums.len(), 0);
        for start in (0..depth).step_by(BATCH) {
            dot::combine::<_, _, BATCH>(
                [a, b],
                [depth, start],
                products,
                #[inline(always)]
                |a, b, n, mut sum| {
                    for k in 0..BATCH {
                        sum = a[k].wrapping_mul(b[k][n]).wrapping_add(sum);
                    }
                    sum
                },
            );
        }
        for (sum, &products) in sums.iter_mut().zip(&*products) {
            let saturated = (*sum as i32).saturating_add(products as i32) as u32;
            *sum = if saturate { saturated } else { sum.wrapping_add(products) };
        }
    });
}

fn bits(tile: Tile<'_>, xor: bool) {
    widest!({
        let ones = |a: u32, b: u32| if xor { a ^ b } else { a & b }.count_ones();
        tile.fold(|[c]| c, |[a], [b], sum| sum.wrapping_add(ones(a, b)), |sum, _| [sum]);
    });
}
