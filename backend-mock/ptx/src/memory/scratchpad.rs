//! Small, dense memories: a block's shared memory, a warp's stacks and a launch's parameters.

use super::span::{Payload, Span};
use crate::lanes::{Column, LaneMask, WARP};
use crate::report::Space;
use crate::seed::arbitrary;

/// Local memory is interleaved word by word, as on the GPU, so that a warp's access to one of its
/// variables is a copy of a column.
#[derive(Debug, Default, Hash)]
pub(crate) struct Scratchpad {
    words: Vec<u32>,
    /// The undefined bits of each word. Empty if they are not tracked.
    undefined: Vec<u32>,
}

impl Scratchpad {
    pub(crate) fn holding(bytes: &[u8]) -> Self {
        let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        Self { words: bytes.chunks(4).map(word).collect(), undefined: Vec::new() }
    }

    /// Forgets everything, and keeps the storage.
    pub(crate) fn clear(&mut self) {
        self.words.clear();
        self.undefined.clear();
    }

    /// Adds unwritten words until there are `length`.
    #[inline(always)]
    pub(crate) fn grow(&mut self, length: usize, seed: u64, tracked: bool) {
        if length > self.words.len() {
            let noise = arbitrary(seed, 0) as u32 | 1;
            let garbage = |index: u32| (index ^ noise).wrapping_mul(0x9e37_79b1).rotate_left(15);
            self.words.extend((self.words.len() as u32..length as u32).map(garbage));
            self.undefined.resize(if tracked { length } else { 0 }, u32::MAX);
        }
    }

    /// Makes one lane's local memory between two addresses unwritten again.
    pub(crate) fn forget(&mut self, lane: usize, from: u32, to: u32) {
        let words = self.undefined.iter_mut().skip(from as usize / 4 * WARP + lane).step_by(WARP);
        words.take((to - from) as usize / 4).for_each(|word| *word = u32::MAX);
    }

    pub(crate) fn host_bytes(&self) -> u64 {
        4 * (self.words.capacity() + self.undefined.capacity()) as u64
    }

    #[inline(always)]
    pub(crate) fn read(&self, span: &Span, into: &mut Payload) {
        let places = Places::of(span);
        into.tainted = false;
        for word in 0..span.words() {
            into.words[word] = places.gather(&self.words, word);
            if !self.undefined.is_empty() {
                let undefined = places.gather(&self.undefined, word);
                let lanes = LaneMask::from_fn(|lane| undefined.0[lane] != 0);
                into.tainted |= !(lanes & span.lanes).is_empty();
                into.undefined[word] = undefined;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn write(&mut self, span: &Span, from: &Payload) {
        let places = Places::of(span);
        for word in 0..span.words() {
            places.scatter(&mut self.words, word, &from.words[word]);
            if !self.undefined.is_empty() {
                let undefined = if from.tainted { &from.undefined[word] } else { &Column::ZERO };
                places.scatter(&mut self.undefined, word, undefined);
            }
        }
    }
}

/// Which words a span's lanes access.
struct Places<'a> {
    span: &'a Span,
    indices: Column,
    /// The distance between one lane's successive words.
    step: usize,
    /// Where lane 0's word is or would be, if the lanes' words are side by side.
    row: Option<usize>,
}

impl<'a> Places<'a> {
    #[inline(always)]
    fn of(span: &'a Span) -> Self {
        let offsets = &span.offsets.0;
        let first = span.lowest as usize / 4;
        if span.space == Space::Local {
            let indices = Column::from_fn(|lane| offsets[lane] / 4 * WARP as u32 + lane as u32);
            Self { span, indices, step: WARP, row: span.is_uniform().then_some(first * WARP) }
        } else {
            let row = first
                .checked_sub(span.lanes.lowest())
                .filter(|_| span.contiguous && span.bytes == 4);
            Self { span, indices: Column::from_fn(|lane| offsets[lane] / 4), step: 1, row }
        }
    }

    #[inline(always)]
    fn gather(&self, plane: &[u32], word: usize) -> Column {
        let plane = &plane[word * self.step..];
        let row = self.row.and_then(|row| plane.get(row..)?.first_chunk());
        let column = match row {
            Some(row) => Column(*row),
            None if self.step == 1 && self.span.is_uniform() => {
                Column::splat(plane[self.indices.0[0] as usize])
            }
            None => Column::from_fn(|lane| plane[self.indices.0[lane] as usize]),
        };
        if self.span.bytes >= 4 {
            return column;
        }
        let mask = self.span.word_mask();
        Column::from_fn(|lane| column.0[lane] >> (self.span.offsets.0[lane] % 4 * 8) & mask)
    }

    #[inline(always)]
    fn scatter(&self, plane: &mut [u32], word: usize, values: &Column) {
        let (plane, span) = (&mut plane[word * self.step..], self.span);
        if span.bytes >= 4
            && let Some(row) = self.row.and_then(|row| plane.get_mut(row..)?.first_chunk_mut())
        {
            let mut column = Column(*row);
            column.blend(values, span.lanes);
            *row = column.0;
            return;
        }
        let mask = span.word_mask();
        for lane in span.lanes {
            let shift = span.offsets.0[lane] % 4 * 8;
            let word = &mut plane[self.indices.0[lane] as usize];
            *word = *word & !(mask << shift) | (values.0[lane] & mask) << shift;
        }
    }
}
