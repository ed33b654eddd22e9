//! `D = A × B + C` over fragments, whatever the elements are.

use super::arithmetic::{self, Arithmetic};
use super::fragment::Fragment;
use super::layout::{Layout, Position};
use super::tile::{Tile, in_panels};
use crate::lanes::{VectorRegister, widest};
use crate::numeric::dot::ROW_LENGTH;

/// Storage that one instruction after another uses.
#[derive(Debug, Default)]
pub(crate) struct Workspace {
    a: Vec<u32>,
    b: Vec<u32>,
    /// For each row of a sparse `A`, the rows of `B` that it meets.
    chosen: Vec<u32>,
    sums: Vec<u32>,
    pub(super) results: Vec<VectorRegister>,
    arithmetic: arithmetic::Workspace,
}

#[derive(Debug)]
pub(crate) struct Product {
    a: Fragment,
    b: Fragment,
    c: Fragment,
    d: Fragment,
    /// How many elements a row of `A` holds.
    depth: usize,
    /// How many independent products it is, whose operands lie one after another.
    parts: usize,
    sparsity: Option<Sparsity>,
    arithmetic: Arithmetic,
}

impl Product {
    /// `lengths` are those of a row of `A` and a column of `B`, and `A` is sparse if they differ. With a
    /// `diagonal`, only the square blocks of that size on the diagonal of `D` exist.
    pub(super) fn new(
        [d, a, b, c]: [Layout; 4],
        [depth, height]: [u32; 2],
        diagonal: Option<u32>,
        arithmetic: Arithmetic,
    ) -> Self {
        let rows = a.distinct_elements() * 32 / depth;
        let in_sums = |Position { outer, inner }| match diagonal {
            Some(size) => outer * size + inner % size,
            None => in_panels(outer, inner, rows),
        };
        let sparsity = (depth < height)
            .then_some(Sparsity { element_bits: a.element_bits as usize, length: depth as usize });
        Self {
            a: Fragment::new(&a, |at| at.outer * depth + at.inner),
            b: Fragment::new(&b, |at| in_panels(at.inner, at.outer, height)),
            c: Fragment::new(&c, in_sums),
            d: Fragment::new(&d, in_sums),
            depth: depth as usize,
            parts: (rows / diagonal.or(sparsity.map(|_| 1)).unwrap_or(rows)) as usize,
            sparsity,
            arithmetic,
        }
    }

    pub(super) fn run(&self, arguments: &[&VectorRegister], workspace: &mut Workspace) {
        self.gather(arguments, arguments, workspace);
        self.finish(workspace, |tile, workspace| self.arithmetic.multiply(tile, workspace));
    }

    /// An element of `D` is undefined if its element of `C` is, or anything in its row of `A`, in
    /// that row's metadata, or in the part of its column of `B` that the row meets.
    pub(super) fn propagate(
        &self,
        masks: &[&VectorRegister],
        arguments: &[&VectorRegister],
        workspace: &mut Workspace,
    ) {
        self.gather(masks, arguments, workspace);
        if let (Some(sparsity), [.., unplaced, _], [.., selector]) =
            (self.sparsity, masks, arguments)
        {
            for (at, mask) in workspace.a.iter_mut().enumerate() {
                *mask |= sparsity.code(unplaced, selector, at / self.depth, at % self.depth) as u32;
            }
        }
        self.finish(workspace, |tile, _| self.arithmetic.propagate(tile));
    }

    /// Makes tiles of `A`, `B` and `C` in `registers`. Any metadata is that in `arguments`.
    fn gather(
        &self,
        registers: &[&VectorRegister],
        arguments: &[&VectorRegister],
        workspace: &mut Workspace,
    ) {
        let Workspace { a, b, chosen, sums, .. } = workspace;
        widest!({
            let mut rest = registers;
            for (fragment, tile) in [(&self.a, &mut *a), (&self.b, b), (&self.c, sums)] {
                fragment.gather(rest, tile);
                rest = &rest[fragment.words..];
            }
        });
        if let (Some(sparsity), [.., metadata, selector]) = (self.sparsity, arguments) {
            chosen.clear();
            for (row, kept) in
                (0..self.parts).flat_map(|row| (0..self.depth).map(move |kept| (row, kept)))
            {
                chosen.extend(
                    &b.as_chunks::<ROW_LENGTH>().0[sparsity.place(metadata, selector, row, kept)],
                );
            }
            std::mem::swap(b, chosen);
        }
    }

    /// Has `work` turn each part's sums into those of `D`, and makes registers of them.
    fn finish(
        &self,
        workspace: &mut Workspace,
        work: impl Fn(Tile<'_>, &mut arithmetic::Workspace),
    ) {
        let Workspace { a, b, sums, results, arithmetic, .. } = workspace;
        let [a, b, parts] = [a, b, &mut *sums].map(|words| {
            let length = words.len() / self.parts;
            words.chunks_mut(length)
        });
        for ((a, b), sums) in a.zip(b).zip(parts) {
            work(Tile { depth: self.depth, a, b, sums }, arithmetic);
        }
        widest!({ self.d.scatter(sums, results) });
    }
}

/// A sparse `A` keeps two of every four units of a row, and a two-bit code for each says where it
/// belongs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sparsity {
    pub element_bits: usize,
    /// How many elements of a row are kept.
    pub length: usize,
}

impl Sparsity {
    fn unit_bits(self) -> usize {
        self.element_bits.clamp(8, 16)
    }

    /// The code for the `kept`th element of `row`.
    fn code(
        self,
        metadata: &VectorRegister,
        selector: &VectorRegister,
        row: usize,
        kept: usize,
    ) -> usize {
        let unit = kept * self.element_bits / self.unit_bits();
        // Rows `r` and `r + 8` share a group of four lanes: half a word each, or a word each.
        let (word, field) = match self.unit_bits() {
            16 => (unit / 8, row / 8 * 8 + unit % 8),
            _ => (unit / 16 * 2 + row / 8, unit % 16),
        };
        let words = self.length * self.element_bits / self.unit_bits() / 8;
        let lane = row % 8 * 4 + (selector.0[0] as usize % 4 * words + word) % 4;
        (metadata.0[lane] >> (2 * field) & 3) as usize
    }

    /// The column of the `kept`th element of `row`.
    pub(super) fn place(
        self,
        metadata: &VectorRegister,
        selector: &VectorRegister,
        row: usize,
        kept: usize,
    ) -> usize {
        let (start, unit_bits) = (kept * self.element_bits, self.unit_bits());
        let unit = start / unit_bits / 2 * 4 + self.code(metadata, selector, row, kept);
        (unit * unit_bits + start % unit_bits) / self.element_bits
    }
}
