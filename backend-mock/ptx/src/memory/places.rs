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

/// How the lanes' words lie. Each number is where a run's first word is.
#[derive(Clone, Copy)]
enum Shape {
    Uniform(usize),
    /// Side by side, from where lane 0's is or would be.
    Row(usize),
    /// Each run has one address, as along one side of a tile.
    UniformRuns([usize; WARP / RUN]),
    /// Each run's are side by side, as along the other.
    ContiguousRuns([usize; WARP / RUN]),
    Scattered,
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
    fn shape<const N: usize>(self, length: usize) -> Shape {
        let (span, offsets) = (self.span, &self.span.offsets.0);
        let leader = |run: usize| offsets[RUN * run] as usize / 4;
        match span.run_stride {
            Some(0) => Shape::UniformRuns([leader(0), leader(1), leader(2), leader(3)]),
            Some(_) if N >= 4 => {
                Shape::ContiguousRuns([leader(0), leader(1), leader(2), leader(3)])
            }
            _ if self.step == 1 && span.is_uniform() => Shape::Uniform(span.lowest as usize / 4),
            _ => self.row::<N>(length).map_or(Shape::Scattered, Shape::Row),
        }
    }

    #[inline(always)]
    pub(super) fn gather<const N: usize>(self, plane: &[u32], into: &mut [VectorRegister]) {
        self.gather_as::<N>(self.shape::<N>(plane.len()), plane, into);
    }

    /// Gathers whole words at each of some displacements, up to `reach`, into the place that comes with that.
    #[inline(always)]
    pub(super) fn gather_burst<const N: usize>(
        self,
        plane: &[u32],
        reach: u32,
        loads: impl Iterator<Item = (usize, usize)>,
        into: &mut [VectorRegister],
    ) {
        // Each shape gets a loop of its own.
        macro_rules! each_in {
            ($($variant:ident)*) => {
                match self.shape::<N>(plane.len() - reach as usize / 4) {
                    $(shape @ Shape::$variant { .. } => for (displacement, place) in loads {
                        self.gather_as::<N>(shape, &plane[displacement / 4..], &mut into[place..]);
                    })*
                }
            };
        }
        each_in!(Uniform Row UniformRuns ContiguousRuns Scattered);
    }

    #[inline(always)]
    fn gather_as<const N: usize>(self, shape: Shape, plane: &[u32], into: &mut [VectorRegister]) {
        let (span, words) = (self.span, N.div_ceil(4));
        let into = &mut into[..words];
        match shape {
            Shape::Uniform(start) => {
                let values = &plane[start..start + words];
                for word in 0..words {
                    into[word] = VectorRegister::splat(values[word]);
                }
            }
            Shape::Row(start) => {
                let row = &plane[start..start + words * WARP];
                for word in 0..words {
                    into[word] = match self.step {
                        1 => VectorRegister::from_fn(|lane| row[lane * words + word]),
                        _ => VectorRegister::from_fn(|lane| row[word * WARP + lane]),
                    };
                }
            }
            Shape::UniformRuns(starts) => {
                for (run, &start) in starts.iter().enumerate() {
                    let values = &plane[start..start + words];
                    for word in 0..words {
                        into[word].0.as_chunks_mut().0[run] = [values[word]; RUN];
                    }
                }
            }
            Shape::ContiguousRuns(starts) => {
                for (run, &start) in starts.iter().enumerate() {
                    let values = &plane[start..start + words * RUN];
                    for word in 0..words {
                        let own: &mut [u32; RUN] = &mut into[word].0.as_chunks_mut().0[run];
                        for lane in 0..RUN {
                            own[lane] = values[lane * words + word];
                        }
                    }
                }
            }
            Shape::Scattered => self.gather_each::<N>(plane, into),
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
            if N >= 4 && self.step == 1 {
                let (offsets, values) = (&self.span.offsets.0, &from[word].0);
                self.span.lanes.for_each(|lane| plane[offsets[lane] as usize / 4] = values[lane]);
                continue;
            }
            for lane in self.span.lanes {
                let shift = if N < 4 { self.span.shift(lane) } else { 0 };
                let target = &mut plane[self.index(lane)];
                *target = *target & !(mask << shift) | (from[word].0[lane] & mask) << shift;
            }
        }
    }
}
