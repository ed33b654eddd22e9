//! Moves a matrix between a warp's registers and a [tile](super::tile).

use super::layout::{Layout, Position};
use crate::lanes::{VectorRegister, WARP};

/// The lanes that share a stretch of a row.
const QUAD: usize = 4;

/// A *field* is an element, or half of one that has 64 bits. It has a word of the tile to itself.
#[derive(Debug)]
pub(super) struct Fragment {
    /// How many registers it has.
    pub words: usize,
    field_bits: usize,
    /// For each field of each lane, its index in the tile. Fields that only repeat others are left out.
    indices: Vec<[u16; WARP]>,
    order: Order,
}

/// How the fields lie in the tile. A *run* is eight that are side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    /// They go in pairs, and those of each quad of lanes are a run.
    Runs,
    /// They are halves, and would be so if each register were [transposed](VectorRegister::transposed_halves).
    TransposedRuns,
    Scattered,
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
        let field_bits = (layout.element_bits / halves) as usize;
        let (pairs, odd) = indices.as_chunks::<2>();
        // `field(pair, run, step)` is the index of the field that would be so many steps into a run.
        let are_runs = |field: fn(&[[u16; WARP]; 2], usize, usize) -> u16| {
            let is_run = |pair, run| {
                (0..8).all(|step| field(pair, run, step) == field(pair, run, 0) + step as u16)
            };
            odd.is_empty() && pairs.iter().all(|pair| (0..8).all(|run| is_run(pair, run)))
        };
        let order = if are_runs(|pair, run, step| pair[step % 2][run * QUAD + step / 2]) {
            Order::Runs
        } else if field_bits == 16
            && are_runs(|pair, run, step| pair[run % 2][step * QUAD + run / 2])
        {
            Order::TransposedRuns
        } else {
            Order::Scattered
        };
        Self { words: layout.words(), field_bits, indices, order }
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
        if self.order == Order::Scattered {
            for (number, indices) in self.indices.iter().enumerate() {
                let values = self.field(registers, number);
                for lane in 0..WARP {
                    tile[usize::from(indices[lane])] = values.0[lane];
                }
            }
            return;
        }
        for (pair, indices) in self.indices.as_chunks::<2>().0.iter().enumerate() {
            let (is_transposed, mut pairs) = (self.order == Order::TransposedRuns, [[0; 2]; WARP]);
            if self.field_bits == 16 {
                let register = if is_transposed {
                    registers[pair].transposed_halves()
                } else {
                    *registers[pair]
                };
                for (pair, word) in pairs.iter_mut().zip(register.0) {
                    *pair = [word & 0xffff, word >> 16];
                }
            } else {
                let (first, second) =
                    (self.field(registers, 2 * pair), self.field(registers, 2 * pair + 1));
                for (lane, pair) in pairs.iter_mut().enumerate() {
                    *pair = [first.0[lane], second.0[lane]];
                }
            }
            for (run, fields) in pairs.as_chunks::<QUAD>().0.iter().enumerate() {
                let start =
                    if is_transposed { indices[run % 2][run / 2] } else { indices[0][run * QUAD] };
                tile[start.into()..][..2 * QUAD].copy_from_slice(fields.as_flattened());
            }
        }
    }

    /// Makes `registers` the matrix in `tile`, which has no repeated fields.
    #[inline(always)]
    pub(super) fn scatter(&self, tile: &[u32], registers: &mut Vec<VectorRegister>) {
        registers.resize(self.words, VectorRegister::ZERO);
        if self.order != Order::Runs {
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
