//! `D = A × B + C` over fragments, whatever the elements are.

use std::sync::Arc;

use super::layout::{Fragment, Layout};
use crate::isa::WarpOperation;
use crate::lanes::Column;
use crate::lanes::simd::widest;

/// How one element of the result is computed.
pub(super) trait Arithmetic: Send + Sync + 'static {
    /// An element of a multiplicand, in the form that suits [`dot`](Self::dot).
    type Element: Copy + Default;

    /// Reads an element of `A` (side 0) or `B` (side 1).
    fn element(&self, side: usize, bits: u64) -> Self::Element;

    /// The bits of an element of `D`, from a row of `A`, a column of `B` and the bits of an element
    /// of `C`.
    fn dot(&self, a: &[Self::Element], b: &[Self::Element], c: u64) -> u64;
}

/// No accumulator has more columns.
const WIDTH: u32 = 32;

/// Where the operands of a product are.
#[derive(Debug)]
pub(super) struct Product {
    a: Fragment,
    b: Fragment,
    c: Fragment,
    d: Fragment,
    /// How many elements a row of `A` holds, and a column of `B`.
    lengths: [usize; 2],
    sparsity: Option<Sparsity>,
}

impl Product {
    /// `A` is sparse if its rows are shorter than the columns of `B`.
    pub(super) fn new([d, a, b, c]: [Layout; 4], lengths: [u32; 2]) -> Self {
        let sparsity =
            Sparsity { element_bits: a.element_bits as usize, length: lengths[0] as usize };
        Self {
            a: a.fragment(lengths[0]),
            b: b.fragment(lengths[1]),
            c: c.fragment(WIDTH),
            d: d.fragment(WIDTH),
            lengths: lengths.map(|length| length as usize),
            sparsity: (lengths[0] < lengths[1]).then_some(sparsity),
        }
    }

    pub(super) fn with(self, arithmetic: impl Arithmetic) -> WarpOperation {
        let mut columns = vec![self.d.columns, self.a.columns, self.b.columns, self.c.columns];
        if self.sparsity.is_some() {
            columns.extend([1, 1]);
        }
        let product = Arc::new(self);
        let same = Arc::clone(&product);
        WarpOperation {
            columns,
            run: Box::new(move |arguments, d| {
                widest(
                    #[inline(always)]
                    || product.run(&arithmetic, arguments, d),
                )
            }),
            spread: Box::new(move |arguments, d| same.spread(arguments, d)),
        }
    }

    /// `A`, `B`, `C`, and the sparsity operands.
    fn split<'a>(&self, arguments: &'a [Column]) -> [&'a [Column]; 4] {
        let (a, rest) = arguments.split_at(self.a.columns);
        let (b, rest) = rest.split_at(self.b.columns);
        let (c, rest) = rest.split_at(self.c.columns);
        [a, b, c, rest]
    }

    #[inline(always)]
    fn run(&self, arithmetic: &impl Arithmetic, arguments: &[Column], d: &mut [Column]) {
        let ([a, b, c, metadata], [a_length, b_length]) = (self.split(arguments), self.lengths);
        let a = self.a.gather(
            a,
            #[inline(always)]
            |bits| arithmetic.element(0, bits),
        );
        let b = self.b.gather(
            b,
            #[inline(always)]
            |bits| arithmetic.element(1, bits),
        );
        let c = self.c.gather(c, |bits| bits);
        let mut chosen = Vec::new();
        self.d.scatter(
            d,
            #[inline(always)]
            |index| {
                let (row, column) = (index / WIDTH as usize, index % WIDTH as usize);
                let mut b = &b[column * b_length..][..b_length];
                if let Some(sparsity) = self.sparsity {
                    chosen.clear();
                    chosen.extend((0..a_length).map(|kept| b[sparsity.place(metadata, row, kept)]));
                    b = &chosen;
                }
                arithmetic.dot(&a[row * a_length..][..a_length], b, c[index])
            },
        );
    }

    /// An element of `D` is undefined if anything in its row of `A`, its column of `B` or its
    /// element of `C` is, or the metadata in all the lanes that may hold its row's.
    fn spread(&self, arguments: &[Column], d: &mut [Column]) {
        let [a, b, c, metadata] = self.split(arguments);
        let spoiled = |fragment: &Fragment, registers, length| -> Vec<bool> {
            fragment
                .gather(registers, |mask| mask != 0)
                .chunks(length)
                .map(|line| line.contains(&true))
                .collect()
        };
        let (rows, columns) =
            (spoiled(&self.a, a, self.lengths[0]), spoiled(&self.b, b, self.lengths[1]));
        let c = spoiled(&self.c, c, 1);
        self.d.scatter(d, |index| {
            let (row, column) = (index / WIDTH as usize, index % WIDTH as usize);
            let unplaced =
                metadata.first().is_some_and(|masks| !masks.0[row % 8 * 4..][..4].contains(&0));
            if rows[row] || columns[column] || c[index] || unplaced { u64::MAX } else { 0 }
        });
    }
}

/// A sparse `A` keeps two of every four units of a row, and a two-bit code for each says where it
/// belongs.
#[derive(Clone, Copy, Debug)]
struct Sparsity {
    element_bits: usize,
    /// How many elements of a row are kept.
    length: usize,
}

impl Sparsity {
    /// The column of the `kept`th element of `row`, given the metadata and selector operands.
    fn place(self, operands: &[Column], row: usize, kept: usize) -> usize {
        let unit_bits = self.element_bits.clamp(8, 16);
        let (unit, within) =
            (kept * self.element_bits / unit_bits, kept * self.element_bits % unit_bits);
        // Rows `r` and `r + 8` share a group of four lanes: half a word each, or a word each.
        let (word, code) = if unit_bits == 16 {
            (unit / 8, row / 8 * 8 + unit % 8)
        } else {
            (unit / 16 * 2 + row / 8, unit % 16)
        };
        let words = self.length * self.element_bits / unit_bits / 8;
        let lane = row % 8 * 4 + (operands[1].0[0] as usize % 4 * words + word) % 4;
        let offset = (operands[0].0[lane] >> (2 * code) & 3) as usize;
        ((unit / 2 * 4 + offset) * unit_bits + within) / self.element_bits
    }
}
