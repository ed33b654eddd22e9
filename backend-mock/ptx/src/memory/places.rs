//! Moves words between a warp's registers and one plane of a [scratchpad](super::scratchpad).

use super::span::{Span, Words};
use crate::isa::Space;
use crate::lanes::{LaneMask, RUN, VectorRegister, WARP};

/// Which words a span's lanes access. Where a method has an `N`, that is the size of each lane's access.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    span: &'a Span,
    /// The distance between one lane's successive words: 1, or a warp's width if interleaved.
    step: usize,
}

impl<'a> Places<'a> {
    #[inline(always)]
    pub(super) fn of(span: &'a Span) -> Self {
        Self { span, step: if span.space == Space::Local { WARP } else { 1 } }
    }

    /// The same, for a caller that knows the span to be of shared memory.
    #[inline(always)]
    pub(super) fn shared(span: &'a Span) -> Self {
        Self { span, step: 1 }
    }

    /// Where lane 0's first word is or would be, if the lanes' words are side by side, with room for all 32
    /// in a plane of `length` words.
    #[inline(always)]
    fn row<const N: usize>(self, length: usize) -> Option<usize> {
        let (span, first) = (self.span, self.span.lowest as usize / 4);
        if self.step > 1 {
            return span.is_uniform().then_some(first * WARP);
        }
        let start = first.checked_sub(span.lanes.lowest() * N / 4)?;
        (span.contiguous && N >= 4 && start + WARP * N / 4 <= length).then_some(start)
    }

    #[inline(always)]
    fn index(self, lane: usize) -> usize {
        self.span.offsets.0[lane] as usize / 4 * self.step + (lane & (self.step - 1))
    }

    /// Where word number `word` of a lane's access starts, in bytes.
    pub(super) fn byte(self, lane: usize, word: usize) -> u64 {
        4 * (self.index(lane) + word * self.step) as u64
    }

    /// False if the words are surely all zero, which a short stretch shows sooner than a gather.
    #[inline(always)]
    pub(super) fn may_find_any(self, plane: &[u32]) -> bool {
        let (first, last) = (self.span.lowest as usize / 4, self.span.highest as usize / 4);
        let stretch = &plane[first * self.step..(last + self.span.words()) * self.step];
        stretch.len() > 4 * WARP || stretch.iter().fold(0, |any, word| any | word) != 0
    }

    #[inline(always)]
    pub(super) fn gather<const N: usize>(self, plane: &[u32], into: &mut [VectorRegister]) {
        let (span, words) = (self.span, N.div_ceil(4));
        let into = &mut into[..words];
        let leader = |run: usize| span.offsets.0[RUN * run] as usize / 4;
        if self.step == 1 && span.is_uniform() {
            let values = &plane[span.lowest as usize / 4..][..words];
            for word in 0..words {
                into[word] = VectorRegister::splat(values[word]);
            }
        } else if let Some(start) = self.row::<N>(plane.len()) {
            let row = &plane[start..][..words * WARP];
            for word in 0..words {
                into[word] = match self.step {
                    1 => VectorRegister::from_fn(|lane| row[lane * words + word]),
                    _ => VectorRegister::from_fn(|lane| row[word * WARP + lane]),
                };
            }
        } else if span.run_stride == Some(0) {
            for run in 0..WARP / RUN {
                let values = &plane[leader(run)..][..words];
                for word in 0..words {
                    into[word].0.as_chunks_mut().0[run] = [values[word]; RUN];
                }
            }
        } else if span.run_stride.is_some() && N >= 4 {
            for run in 0..WARP / RUN {
                let values = &plane[leader(run)..][..words * RUN];
                for word in 0..words {
                    let own: &mut [u32; RUN] = &mut into[word].0.as_chunks_mut().0[run];
                    for lane in 0..RUN {
                        own[lane] = values[lane * words + word];
                    }
                }
            }
        } else {
            self.gather_each::<N>(plane, into);
        }
        if N < 4 {
            let (whole, mask) = (into[0], span.word_mask());
            into[0] = VectorRegister::from_fn(|lane| whole.0[lane] >> span.shift(lane) & mask);
        }
    }

    /// Kept out of vector code, where the compiler would move every index through a vector register.
    #[inline(never)]
    fn gather_each<const N: usize>(self, plane: &[u32], into: &mut [VectorRegister]) {
        for word in 0..N.div_ceil(4) {
            let plane = &plane[word * self.step..];
            if self.step > 1 {
                (0..WARP).for_each(|lane| into[word].0[lane] = plane[self.index(lane)]);
            } else {
                let lanes = into[word].0.iter_mut().zip(&self.span.offsets.0);
                lanes.for_each(|(value, &offset)| *value = plane[offset as usize / 4]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn scatter<const N: usize>(self, plane: &mut [u32], from: &Words) {
        let (span, words) = (self.span, N.div_ceil(4));
        match self.row::<N>(plane.len()) {
            Some(start) if N == 4 || N > 4 && self.step > 1 => {
                let rows = plane[start..][..words * WARP].as_chunks_mut().0;
                for word in 0..words {
                    let mut row = VectorRegister(rows[word]);
                    row.blend(&from[word], span.lanes);
                    rows[word] = row.0;
                }
            }
            Some(start) if N > 4 && span.lanes == LaneMask::ALL => {
                let row = &mut plane[start..][..words * WARP];
                for lane in 0..WARP {
                    for word in 0..words {
                        row[lane * words + word] = from[word].0[lane];
                    }
                }
            }
            _ => self.scatter_each::<N>(plane, from),
        }
    }

    #[inline(never)]
    fn scatter_each<const N: usize>(self, plane: &mut [u32], from: &Words) {
        let mask = u32::MAX >> (32 - 8 * N.min(4));
        for word in 0..N.div_ceil(4) {
            let plane = &mut plane[word * self.step..];
            for lane in self.span.lanes {
                let shift = if N < 4 { self.span.shift(lane) } else { 0 };
                let target = &mut plane[self.index(lane)];
                *target = *target & !(mask << shift) | (from[word].0[lane] & mask) << shift;
            }
        }
    }
}
