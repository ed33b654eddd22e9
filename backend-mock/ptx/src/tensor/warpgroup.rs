//! `wgmma.mma_async`: which forms exist, where its operands lie in shared memory, and one warp's part of it.
//!
//! That part is 16 rows of `A` and of the accumulators, and all of `B`. Shared memory is read in *chunks* of
//! 16 bytes, a chunk for each lane at a time.

use twinhal_base::tensor_map::swizzle;

use super::arithmetic::{self, Arithmetic};
use super::product::Sparsity;
use super::tile::Tile;
use crate::ir::{Shape, Summation, WarpgroupForm};
use crate::isa::Type::{self, B1, Bf16, E4m3, E5m2, F16, F32, S8, S32, Tf32, U8};
use crate::isa::{Mnemonic, Rejection};
use crate::lanes::{VectorRegister, WARP, widest};
use crate::numeric::dot::ROW_LENGTH;

/// The registers of a fragment of `A`.
pub(crate) const A_WORDS: usize = 4;
const ROWS: usize = 16;
/// The bits in a row of `A`.
const ROW_BITS: u32 = 256;

/// The words of a chunk for each lane, or a fragment of `A`.
pub(crate) type Chunks = [VectorRegister; 4];

/// What the mnemonic says. The operands say the rest.
pub(crate) fn decode(mnemonic: &mut Mnemonic<'_>) -> Result<WarpgroupForm, Rejection> {
    let (is_sparse, shape) = (mnemonic.take("sp"), Shape::take(mnemonic)?);
    let types @ [_, a, _] = [mnemonic.take_type()?, mnemonic.take_type()?, mnemonic.take_type()?];
    let summation = match types {
        [F16 | F32, F16, F16] | [F32, Bf16, Bf16] | [F32, Tf32, Tf32] => Summation::Float,
        [F16 | F32, E4m3 | E5m2, E4m3 | E5m2] => Summation::Float8,
        [S32, U8 | S8, U8 | S8] => Summation::Integer { saturate: mnemonic.take("satfinite") },
        [S32, B1, B1] if !is_sparse && mnemonic.take("and") && mnemonic.take("popc") => {
            Summation::PopulationCount { xor: false }
        }
        _ => return Err(shape.refusal()),
    };
    let unit = if a.format().is_none() && shape.n > 32 { 16 } else { 8 };
    let depth = (ROW_BITS << u32::from(is_sparse)) / a.bits();
    if (shape.m, shape.k, shape.n % unit) != (64, depth, 0) || !(8..=256).contains(&shape.n) {
        return Err(shape.refusal());
    }
    let (columns, selector) = (shape.n as usize, is_sparse.then_some(0));
    Ok(WarpgroupForm {
        columns,
        types,
        summation,
        selector,
        negates: false,
        transposed: [false; 2],
    })
}

pub(crate) fn accumulator_words(form: WarpgroupForm) -> usize {
    ROWS * form.columns * form.types[0].bytes() as usize / 4 / WARP
}

/// How many chunks `B` has.
pub(crate) fn chunks_of_b(form: WarpgroupForm) -> usize {
    form.columns * chunks_in_column(form)
}

fn chunks_in_column(form: WarpgroupForm) -> usize {
    if form.selector.is_some() { 4 } else { 2 }
}

/// Where a matrix lies in shared memory. It is made of *core matrices*, of eight chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descriptor {
    start: u32,
    leading_offset: u32,
    stride_offset: u32,
    /// Where the pattern of the swizzle starts, in bytes.
    base_offset: u32,
    /// The bytes between the chunks of a core matrix, which are 16 without a swizzle.
    width: u32,
}

impl Descriptor {
    pub(crate) fn new([low, high]: [u32; 2]) -> Self {
        let offset = |bits: u32| (bits & 0x3fff) << 4;
        Self {
            start: offset(low),
            leading_offset: offset(low >> 16),
            stride_offset: offset(high),
            base_offset: (high >> 17 & 7) << 7,
            width: [16, 128, 64, 32][high as usize >> 30],
        }
    }

    /// The chunk of `A` that `lane` of a warpgroup's `warp` reads.
    #[inline(always)]
    pub(crate) fn of_a(self, form: WarpgroupForm, warp: usize, lane: usize) -> u32 {
        match form.transposed[0] {
            true => self.transposed(2 * warp + lane % 2, lane / 2),
            false => self.straight(ROWS * warp + lane / 2, lane % 2),
        }
    }

    /// The chunk of `B` with this `index`. Their order is that of a [`Tile`].
    #[inline(always)]
    pub(crate) fn of_b(self, form: WarpgroupForm, index: usize) -> u32 {
        let in_panel = ROW_LENGTH * chunks_in_column(form);
        let (panel, index) = (index >> in_panel.ilog2(), index & (in_panel - 1));
        match form.transposed[1] {
            true => self.transposed(panel, index),
            false => self.straight(panel * ROW_LENGTH + index % ROW_LENGTH, index / ROW_LENGTH),
        }
    }

    /// The address of a `chunk` of a row of `A`, or of a column of `B`.
    #[inline(always)]
    fn straight(self, line: usize, chunk: usize) -> u32 {
        self.address(line, self.stride_offset, chunk, self.leading_offset)
    }

    /// The address of the elements at `depth` of a `group` of eight rows or columns.
    #[inline(always)]
    fn transposed(self, group: usize, depth: usize) -> u32 {
        match self.width {
            16 => self.address(depth, self.leading_offset, group, self.stride_offset),
            _ => self.address(depth, self.stride_offset, group, self.leading_offset),
        }
    }

    /// Eight lines are `down` bytes from the next eight. A line goes on `across` bytes after each `width`.
    #[inline(always)]
    fn address(self, line: usize, down: u32, chunk: usize, across: u32) -> u32 {
        let (line, bytes, width) = (line as u32, 16 * chunk as u32, self.width);
        let along = (bytes >> width.trailing_zeros()) * across + (bytes & (width - 1));
        let address = self.start + line / 8 * down + line % 8 * width + along;
        let from_base = address.wrapping_sub(self.base_offset);
        (address ^ from_base ^ swizzle(from_base, width)) & 0x3ffff
    }
}

/// The operands of one warp, or the undefined bits of each.
#[derive(Debug, Default)]
pub(crate) struct Operands {
    pub a: Chunks,
    pub is_a_in_registers: bool,
    pub b: Vec<Chunks>,
    pub accumulators: Vec<VectorRegister>,
}

/// Storage that one product after another uses.
#[derive(Debug, Default)]
pub(crate) struct Workspace {
    a: Vec<u32>,
    b: Vec<u32>,
    sums: Vec<u32>,
    /// For a sparse product: the part of `B` that one row meets, and that row's sums.
    chosen: Vec<u32>,
    row: Vec<u32>,
    arithmetic: arithmetic::Workspace,
}

impl Workspace {
    /// Adds the product to the accumulators.
    pub(crate) fn multiply(
        &mut self,
        form: WarpgroupForm,
        operands: &mut Operands,
        metadata: &VectorRegister,
    ) {
        let (sign, arithmetic) = (1 << (form.types[1].bits() - 1), Arithmetic::of_warpgroup(form));
        self.run(form, operands, metadata, |tile, workspace| {
            if form.negates {
                tile.a.iter_mut().for_each(|element| *element ^= sign);
            }
            arithmetic.multiply(tile, workspace);
        });
    }

    /// The same on masks of undefined bits.
    pub(crate) fn propagate(
        &mut self,
        form: WarpgroupForm,
        masks: &mut Operands,
        metadata: &VectorRegister,
    ) {
        self.run(form, masks, metadata, |tile, _| Arithmetic::of_warpgroup(form).propagate(tile));
    }

    fn run(
        &mut self,
        form: WarpgroupForm,
        operands: &mut Operands,
        metadata: &VectorRegister,
        work: impl Fn(Tile<'_>, &mut arithmetic::Workspace),
    ) {
        match form.types[1].bits() {
            8 => self.gather::<4>(form, operands),
            16 => self.gather::<2>(form, operands),
            _ => self.gather::<1>(form, operands),
        }
        let Self { a, b, sums, chosen, row, arithmetic } = self;
        let depth = a.len() / ROWS;
        if let Some(selector) = form.selector.map(VectorRegister::splat) {
            let sparsity = Sparsity { element_bits: form.types[1].bits() as usize, length: depth };
            for (index, a) in a.chunks_exact_mut(depth).enumerate() {
                let places =
                    (0..depth).map(|kept| sparsity.place(metadata, &selector, index, kept));
                let places = Vec::from_iter(places);
                chosen.clear();
                for panel in b.as_chunks::<ROW_LENGTH>().0.chunks_exact(2 * depth) {
                    places.iter().for_each(|&place| chosen.extend(&panel[place]));
                }
                let own = sums.as_chunks_mut::<ROW_LENGTH>().0[index..].iter_mut().step_by(ROWS);
                let mut own = Vec::from_iter(own);
                row.clear();
                own.iter().for_each(|sums| row.extend(&**sums));
                work(Tile { depth, a, b: chosen, sums: row }, arithmetic);
                own.iter_mut().zip(row.as_chunks().0).for_each(|(sums, new)| **sums = *new);
            }
        } else {
            work(Tile { depth, a, b, sums }, arithmetic);
        }
        scatter(form.types[0], sums, &mut operands.accumulators);
    }

    /// Makes a tile of operands that have `PACKED` elements in a word.
    fn gather<const PACKED: usize>(&mut self, form: WarpgroupForm, operands: &Operands) {
        widest!({
            let Self { a, b, sums, .. } = self;
            let (in_chunk, bits) = (4 * PACKED, 32 / PACKED);
            let element = |chunks: &Chunks, lane: usize, at: usize| {
                chunks[at / PACKED].0[lane] >> (at % PACKED * bits) & u32::MAX >> (32 - bits)
            };
            let depth = 2 * in_chunk;
            a.resize(ROWS * depth, 0);
            for (lane, at) in (0..WARP).flat_map(|lane| (0..in_chunk).map(move |at| (lane, at))) {
                let word = at / PACKED;
                let (row, k) = match (operands.is_a_in_registers, form.transposed[0]) {
                    (true, _) => {
                        (word % 2 * 8 + lane / 4, (word / 2 * 4 + lane % 4) * PACKED + at % PACKED)
                    }
                    (false, true) => (lane % 2 * 8 + at, lane / 2),
                    (false, false) => (lane / 2, lane % 2 * in_chunk + at),
                };
                a[row * depth + k] = element(&operands.a, lane, at);
            }

            b.resize(operands.b.len() * WARP * in_chunk, 0);
            for (chunks, b) in operands.b.iter().zip(b.chunks_exact_mut(WARP * in_chunk)) {
                for (index, row) in b.as_chunks_mut::<ROW_LENGTH>().0.iter_mut().enumerate() {
                    let (first, at) = (index / in_chunk * ROW_LENGTH, index % in_chunk);
                    *row = match PACKED == 2 && form.transposed[1] {
                        true => std::array::from_fn(|n| element(chunks, index, n)),
                        false => std::array::from_fn(|n| element(chunks, first + n, at)),
                    };
                }
            }
            b.truncate(chunks_of_b(form) * in_chunk);

            // Eight rows of a panel have two elements in each lane.
            sums.resize(ROWS * form.columns, 0);
            let halves = sums.as_chunks_mut::<2>().0.as_chunks_mut::<WARP>().0;
            if form.types[0] == F16 {
                for (pairs, packed) in halves.iter_mut().zip(&operands.accumulators) {
                    *pairs = packed.0.map(|word| [word & 0xffff, word >> 16]);
                }
            } else {
                for (pairs, [even, odd]) in
                    halves.iter_mut().zip(operands.accumulators.as_chunks().0)
                {
                    *pairs = std::array::from_fn(|lane| [even.0[lane], odd.0[lane]]);
                }
            }
        });
    }
}

fn scatter(ty: Type, sums: &[u32], accumulators: &mut [VectorRegister]) {
    widest!({
        let halves = sums.as_chunks::<2>().0.as_chunks::<WARP>().0;
        if ty == F16 {
            for (pairs, packed) in halves.iter().zip(accumulators) {
                packed.0 = pairs.map(|[low, high]| low & 0xffff | high << 16);
            }
        } else {
            for (pairs, [even, odd]) in halves.iter().zip(accumulators.as_chunks_mut().0) {
                *even = VectorRegister::from_fn(|lane| pairs[lane][0]);
                *odd = VectorRegister::from_fn(|lane| pairs[lane][1]);
            }
        }
    });
}
