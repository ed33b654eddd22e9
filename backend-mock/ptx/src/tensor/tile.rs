//! The operands of a product of matrices, as arrays.

use crate::numeric::dot::{ROW_LENGTH, Row};

/// `A`, `B`, and the sums that their product is added to, each of any size.
///
/// An element has a word to itself, in whose low bits it is, or two words if it has 64 bits. `A` is stored by
/// rows. `B` and the sums are cut into *panels* of [`ROW_LENGTH`] columns, each of which is stored by rows.
#[derive(Debug)]
pub(super) struct Tile<'a> {
    /// The length of a row of `A`, and of a column of `B`.
    pub depth: usize,
    /// A product may leave anything in these two.
    pub a: &'a mut [u32],
    pub b: &'a mut [u32],
    pub sums: &'a mut [u32],
}

/// Where an element of `B` or of the sums is, in a matrix that has `rows` rows.
pub(super) fn in_panels(row: u32, column: u32, rows: u32) -> u32 {
    let width = ROW_LENGTH as u32;
    (column / width * rows + row) * width + column % width
}

impl Tile<'_> {
    /// Replaces each sum by `finish(products, sum)`, where `products` goes from `start(sum)` through
    /// `step(a, b, products)` for each pair of factors in turn. An element has `WORDS` words.
    #[inline(always)]
    pub(super) fn fold<const WORDS: usize, T: Copy>(
        self,
        start: impl Fn([u32; WORDS]) -> T,
        step: impl Fn([u32; WORDS], [u32; WORDS], T) -> T,
        finish: impl Fn(T, [u32; WORDS]) -> [u32; WORDS],
    ) {
        let rows = self.a.as_chunks().0.chunks_exact(self.depth);
        let panels = self.b.as_chunks().0.as_chunks::<ROW_LENGTH>().0.chunks_exact(self.depth);
        let sums: &mut [Row<_>] = self.sums.as_chunks_mut().0.as_chunks_mut().0;
        for (panel, sums) in panels.zip(sums.chunks_exact_mut(rows.len())) {
            for (row, sums) in rows.clone().zip(sums) {
                let mut products = [start(sums[0]); ROW_LENGTH];
                for n in 0..ROW_LENGTH {
                    products[n] = start(sums[n]);
                }
                for (&a, b) in row.iter().zip(panel) {
                    for n in 0..ROW_LENGTH {
                        products[n] = step(a, b[n], products[n]);
                    }
                }
                for n in 0..ROW_LENGTH {
                    sums[n] = finish(products[n], sums[n]);
                }
            }
        }
    }
}
