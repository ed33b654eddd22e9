//! Moves a matrix between a warp's registers and a [tile](super::tile).

use super::layout::{Layout, Position};
use crate::lanes::{VectorRegister, WARP};

/// The lanes that share a stretch of a row.
const QUAD: usize = 4;

/// A *field* is an element, or half of one that has 64 bits. It has a word of the tile to itself.
#[derive(Debug)]
pub(crate) struct Fragment {
    /// How many registers it has.
    pub words: usize,
    field_bits: usize,
    /// For each field of each lane, its index in the tile. Fields that only repeat others are left out.
    indices: Vec<[u16; WARP]>,
    /// Whether the fields go in pairs, and those of each quad of lanes lie side by side in the tile.
    is_in_runs: bool,
}

impl Fragment {
    /// `index_of` says where in the tile an element is.
    pub(super) fn new(layout: &Layout, index_of: impl Fn(Position) -> u32) -> Self {
        let halves = layout.element_bits.div_ceil(32);
        let index =
            |lane, field| index_of(layout.position(lane, field / halves)) * halves + field % halves;
        let indices: Vec<[u16; WARP]> = (0..layout.distinct_elements() * halves)
            .map(|field| std::array::from_fn(|lane| index(lane, field) as u16))
            .collect();
        let (pairs, odd) = indices.as_chunks();
        let is_run = |[first, second]: &[[u16; WARP]; 2]| {
            let start = |lane: usize| first[lane - lane % QUAD] + (lane % QUAD * 2) as u16;
            (0..WARP).all(|lane| [first[lane], second[lane]] == [start(lane), start(lane) + 1])
        };
        let is_in_runs = odd.is_empty() && pairs.iter().all(is_run);
        let field_bits = (layout.element_bits / halves) as usize;
        Self { words: layout.words(), field_bits, indices, is_in_runs }
    }

    #[inline(always)]
    fn mask(&self) -> u32 {
        u32::MAX >> (32 - self.field_bits)
    }

    #[inline(always)]
    fn field(&self, registers: &[&VectorRegister], number: usize) -> VectorRegister {
        let (start, mask) = (number * self.field_bits, self.mask());
        let register = registers[start / 32];
        VectorRegister::from_fn(|lane| register.0[lane] >> (start % 32) & mask)
    }

    /// Sets a field, and clears those above it in its register.
    #[inline(always)]
    fn put(&self, registers: &mut [VectorRegister], number: usize, values: VectorRegister) {
        let (start, shift, mask) =
            (number * self.field_bits, number * self.field_bits % 32, self.mask());
        let (register, below) = (&mut registers[start / 32], (1 << shift) - 1);
        *register = VectorRegister::from_fn(|lane| {
            register.0[lane] & below | (values.0[lane] & mask) << shift
        });
    }

    /// Makes `tile` the matrix in `registers`.
    #[inline(always)]
    pub(super) fn gather(&self, registers: &[&VectorRegister], tile: &mut Vec<u32>) {
        tile.resize(self.indices.len() * WARP, 0);
        let tile = &mut tile[..];
        if !self.is_in_runs {
            for (number, indices) in self.indices.iter().enumerate() {
                let values = self.field(registers, number);
                for lane in 0..WARP {
                    tile[usize::from(indices[lane])] = values.0[lane];
                }
            }
            return;
        }
        for (pair, [indices, _]) in self.indices.as_chunks().0.iter().enumerate() {
            let (first, second) =
                (self.field(registers, 2 * pair), self.field(registers, 2 * pair + 1));
            let mut pairs = [[0; 2]; WARP];
            for (lane, pair) in pairs.iter_mut().enumerate() {
                *pair = [first.0[lane], second.0[lane]];
            }
            for (quad, run) in pairs.as_chunks::<QUAD>().0.iter().enumerate() {
                let start = usize::from(indices[quad * QUAD]);
                tile[start..][..2 * QUAD].copy_from_slice(run.as_flattened());
            }
        }
    }

    /// Makes `registers` the matrix in `tile`, which has no repeated fields.
    #[inline(always)]
    pub(super) fn scatter(&self, tile: &[u32], registers: &mut Vec<VectorRegister>) {
        registers.resize(self.words, VectorRegister::ZERO);
        if !self.is_in_runs {
            for (number, indices) in self.indices.iter().enumerate() {
                self.put(
                    registers,
                    number,
                    VectorRegister::from_fn(|lane| tile[usize::from(indices[lane])]),
                );
            }
            return;
        }
        for (pair, [indices, _]) in self.indices.as_chunks().0.iter().enumerate() {
            let mut pairs = [[0; 2]; WARP];
            for (quad, run) in pairs.as_chunks_mut::<QUAD>().0.iter_mut().enumerate() {
                let start = usize::from(indices[quad * QUAD]);
                run.as_flattened_mut().copy_from_slice(&tile[start..][..2 * QUAD]);
            }
            self.put(registers, 2 * pair, VectorRegister::from_fn(|lane| pairs[lane][0]));
            self.put(registers, 2 * pair + 1, VectorRegister::from_fn(|lane| pairs[lane][1]));
        }
    }
}
