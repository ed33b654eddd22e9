//! One warp's access to one state space.
//!
//! Addresses are mostly uniform or affine in the lane's number. One vector comparison tells, whatever
//! arithmetic they come from, and the access is from then on a broadcast or a range.

use std::ops::{BitOr, Range};

use super::source::Source;
use crate::ir::MAX_ACCESS_WORDS;
use crate::isa::Space;
use crate::lanes::{LaneMask, RUN, VectorRegister, WARP, Wide, widest};

/// Evaluates an expression in which the constant `N` is the size of an access, so that its loops unroll.
macro_rules! sized {
    ($bytes:expr, |$N:ident| $body:expr) => {
        $crate::memory::sized!(@ $bytes, $N, $body; 4 1 2 8)
    };
    (@ $bytes:expr, $N:ident, $body:expr; $($size:literal)*) => {
        match $bytes {
            $($size => {
                const $N: usize = $size;
                $body
            })*
            _ => {
                const $N: usize = 16;
                $body
            }
        }
    };
}
pub(crate) use sized;

/// The addresses that some lanes access, which share their upper half.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    /// The lower halves. Those of the other lanes repeat one of them, so all are safe to use.
    pub offsets: VectorRegister,
    /// The upper half, in place.
    pub base: u64,
    pub space: Space,
    pub lanes: LaneMask,
    /// The size of each lane's access.
    pub bytes: u32,
    pub lowest: u32,
    pub highest: u32,
    /// Whether each lane's access is where it would be if all 32 were side by side.
    pub contiguous: bool,
    /// If it is a whole warp's, and neither uniform nor contiguous but for each of its runs, as in a tile:
    /// the distance between the accesses of neighbours in a run.
    pub run_stride: Option<u8>,
    pub aligned: bool,
}

/// Where each lane's access starts if each group of `period` is side by side, for sizes of 1 to 16 bytes.
const fn ramps(period: usize) -> [VectorRegister; 5] {
    let mut ramps = [VectorRegister::ZERO; 5];
    let mut index = 0;
    while index < 5 * WARP {
        ramps[index / WARP].0[index % WARP] = ((index % period) << (index / WARP)) as u32;
        index += 1;
    }
    ramps
}

static WARP_RAMPS: [VectorRegister; 5] = ramps(WARP);
static RUN_RAMPS: [VectorRegister; 5] = ramps(RUN);

impl Span {
    /// One that is to be overwritten.
    pub(crate) const BLANK: Self = Self {
        offsets: VectorRegister::ZERO,
        base: 0,
        space: Space::Global,
        lanes: LaneMask::NONE,
        bytes: 1,
        lowest: 0,
        highest: 0,
        contiguous: false,
        run_stride: None,
        aligned: false,
    };

    /// `lanes` must not be empty.
    #[inline(never)]
    pub(crate) fn new(
        space: Space,
        base: u64,
        given: &VectorRegister,
        lanes: LaneMask,
        bytes: u32,
    ) -> Self {
        widest!(|wide| Self::displaced(wide, space, base, given, 0, lanes, bytes))
    }

    /// The same, with each lane's offset `displacement` more than is `given`.
    #[inline(always)]
    pub(crate) fn displaced(
        wide: Option<Wide>,
        space: Space,
        base: u64,
        given: &VectorRegister,
        displacement: u32,
        lanes: LaneMask,
        bytes: u32,
    ) -> Self {
        let (is_whole, size) = (lanes == LaneMask::ALL, bytes.trailing_zeros() as usize);
        let offset = |lane: usize| given.0[lane].wrapping_add(displacement);
        let mut offsets = VectorRegister::from_fn(offset);
        let (mut low, mut high) = (0, WARP - 1);
        if !is_whole {
            (low, high) = (lanes.lowest(), lanes.highest());
            offsets.blend(&VectorRegister::splat(offset(low)), LaneMask::ALL - lanes);
        }
        let (first, last) = (offset(low), offset(high));
        let origin = given.0[low].wrapping_sub(low as u32 * bytes);
        let contiguous = u64::from(first) + (high - low) as u64 * u64::from(bytes)
            == u64::from(last)
            && given.lanes_on(wide, [origin; 4], &WARP_RAMPS[size]).includes(lanes);
        let (mut run_stride, level) = (None, &VectorRegister::ZERO);
        let leaders = [given.0[0], given.0[RUN], given.0[2 * RUN], given.0[3 * RUN]];
        let stride = if given.0[0] == given.0[RUN - 1] { 0 } else { bytes };
        let (lowest, highest, bits) = if contiguous
            || first == last && given.lanes_on(wide, [given.0[low]; 4], level).includes(lanes)
        {
            (first, last, first)
        } else if space != Space::Local
            && is_whole
            && given.lanes_on(wide, leaders, if stride == 0 { level } else { &RUN_RAMPS[size] })
                == LaneMask::ALL
        {
            run_stride = Some(stride as u8);
            let [a, b, c, d] = [first, offset(RUN), offset(2 * RUN), offset(3 * RUN)];
            let highest = a.max(b).max(c).max(d).saturating_add((RUN as u32 - 1) * stride);
            (a.min(b).min(c).min(d), highest, a | b | c | d)
        } else {
            let all = |combine: fn(u32, u32) -> u32| offsets.0.into_iter().fold(first, combine);
            (all(u32::min), all(u32::max), all(u32::bitor))
        };
        let aligned = bits & (bytes - 1) == 0;
        Self {
            offsets,
            base,
            space,
            lanes,
            bytes,
            lowest,
            highest,
            contiguous,
            run_stride,
            aligned,
        }
    }

    /// The same access by fewer lanes, if any.
    pub(crate) fn only(&self, lanes: LaneMask) -> Option<Self> {
        (!lanes.is_empty())
            .then(|| Self::new(self.space, self.base, &self.offsets, lanes, self.bytes))
    }

    #[inline(always)]
    pub(crate) fn address(&self, lane: usize) -> u64 {
        self.base | u64::from(self.offsets.0[lane])
    }

    #[inline(always)]
    pub(crate) fn range_of(&self, lane: usize) -> Range<u64> {
        self.address(lane)..self.address(lane).saturating_add(self.bytes.into())
    }

    /// From the first byte that any lane accesses to the last.
    #[inline(always)]
    pub(crate) fn extent(&self) -> Range<u64> {
        let last = self.base | u64::from(self.highest);
        self.base | u64::from(self.lowest)..last.saturating_add(self.bytes.into())
    }

    /// Groups `lanes` by the address that they access.
    pub(crate) fn by_address(&self, mut lanes: LaneMask) -> impl Iterator<Item = (u64, LaneMask)> {
        std::iter::from_fn(move || {
            let first = (!lanes.is_empty()).then(|| lanes.lowest())?;
            let group =
                lanes & LaneMask::from_fn(|lane| self.offsets.0[lane] == self.offsets.0[first]);
            lanes -= group;
            Some((self.address(first), group))
        })
    }

    #[inline(always)]
    pub(crate) fn is_uniform(&self) -> bool {
        self.lowest == self.highest
    }

    /// Whether it takes an address for each lane to describe it.
    #[inline(always)]
    pub(crate) fn is_scattered(&self) -> bool {
        !self.contiguous && !self.is_uniform() && self.run_stride.is_none()
    }

    /// Whether its lanes are neighbours, whose accesses lie side by side.
    #[inline(always)]
    pub(crate) fn is_dense(&self) -> bool {
        self.contiguous && self.highest - self.lowest == (self.lanes.size() as u32 - 1) * self.bytes
    }

    /// Cuts it into the largest groups of neighbouring lanes whose accesses lie side by side, if it is a range or
    /// made of whole runs that are. Each is given by its first lane and the number of them.
    #[inline(always)]
    pub(crate) fn ranges(&self) -> Option<impl Iterator<Item = (usize, usize)>> {
        let unit = match self.run_stride {
            _ if self.is_dense() => self.lanes.size(),
            Some(1..) => RUN,
            _ => return None,
        };
        let (mut next, end) = (self.lanes.lowest(), self.lanes.highest() + 1);
        Some(std::iter::from_fn(move || {
            let first = (next < end).then_some(next)?;
            let distance = |lane: usize| self.offsets.0[lane].checked_sub(self.offsets.0[first]);
            next += unit;
            while next < end && distance(next) == Some((next - first) as u32 * self.bytes) {
                next += unit;
            }
            Some((first, next - first))
        }))
    }

    /// Its extent and so many `more` bytes, unless those have another upper half.
    #[inline(always)]
    pub(crate) fn extended(&self, more: u32) -> Option<Range<u64>> {
        let last = self.base | u64::from(self.highest.checked_add(more)?);
        Some(self.base | u64::from(self.lowest)..last.saturating_add(self.bytes.into()))
    }

    /// A bit for each zone that its extent and so many `more` bytes meet, in a memory of 64 zones of
    /// `1 << shift` bytes.
    #[inline(always)]
    pub(crate) fn zones(&self, more: u32, shift: u32) -> u64 {
        let (first, last) = (self.lowest >> shift, (self.highest + more + self.bytes - 1) >> shift);
        (2_u64 << last).wrapping_sub(1 << first)
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> usize {
        self.bytes.div_ceil(4) as usize
    }

    /// How many bits into its word a lane's access starts.
    #[inline(always)]
    pub(crate) fn shift(&self, lane: usize) -> u32 {
        self.offsets.0[lane] % 4 * 8
    }

    /// The bits of each word that the access covers.
    #[inline(always)]
    pub(crate) fn word_mask(&self) -> u32 {
        u32::MAX >> (32 - 8 * self.bytes.min(4))
    }
}

/// The shift that cuts a memory of so many bytes into [zones](Span::zones).
pub(crate) fn zone_shift(bytes: usize) -> u32 {
    bytes.div_ceil(64).next_power_of_two().ilog2()
}

/// A register for each word of an access.
pub(super) type Words = [VectorRegister; MAX_ACCESS_WORDS];

/// The values that a warp moves to or from memory. One narrower than a word is in its low bits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Payload {
    pub words: Words,
    /// The undefined bits of each word, which mean nothing unless `tainted`.
    pub undefined: Words,
    pub tainted: bool,
    /// For each word, where its undefined bits come from. Empty until one has any.
    sources: Vec<[Source; WARP]>,
}

impl Payload {
    pub(crate) fn sources(&self, word: usize) -> [Source; WARP] {
        self.sources.get(word).copied().unwrap_or_default()
    }

    pub(crate) fn source(&self, word: usize, lane: usize) -> Source {
        self.sources.get(word).map_or_else(Source::default, |sources| sources[lane])
    }

    pub(crate) fn sources_mut(&mut self, word: usize) -> &mut [Source; WARP] {
        self.sources.resize_with(MAX_ACCESS_WORDS, Default::default);
        &mut self.sources[word]
    }

    /// The lanes of `span` in which word number `word` is not fully defined.
    pub(crate) fn undefined_lanes(&self, span: &Span, word: usize) -> LaneMask {
        let mask = if self.tainted { span.word_mask() } else { 0 };
        span.lanes & LaneMask::from_fn(|lane| self.undefined[word].0[lane] & mask != 0)
    }

    /// The source of one lane's value, if any of that is undefined.
    pub(crate) fn source_of(&self, lane: usize, span: &Span) -> Option<Source> {
        let words = (0..span.words()).filter(|&word| self.undefined_lanes(span, word).has(lane));
        Source::foremost(words.map(|word| self.source(word, lane)))
    }

    /// One lane's words as a number.
    #[inline(always)]
    pub(crate) fn value(&self, lane: usize, words: usize) -> u128 {
        join(&self.words, lane, words)
    }

    #[inline(always)]
    pub(crate) fn undefined_bits(&self, lane: usize, words: usize) -> u128 {
        if self.tainted { join(&self.undefined, lane, words) } else { 0 }
    }

    /// A bit for each byte of one lane's value that has an undefined bit.
    #[inline(always)]
    pub(crate) fn undefined_bytes(&self, lane: usize, span: &Span) -> u128 {
        if !self.tainted {
            return 0;
        }
        let bits = self.undefined_bits(lane, span.words()).to_le_bytes();
        (0..span.bytes as usize).map(|byte| u128::from(bits[byte] != 0) << byte).sum()
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, lane: usize, words: usize, value: u128, undefined: u128) {
        if undefined != 0 && !self.tainted {
            (self.undefined, self.tainted) = (Default::default(), true);
        }
        for word in 0..words {
            self.words[word].0[lane] = (value >> (32 * word)) as u32;
            self.undefined[word].0[lane] = (undefined >> (32 * word)) as u32;
        }
    }

    /// Puts what `span` has read, in `part`, `offset` bytes into values that are zero there.
    pub(crate) fn insert(&mut self, part: &Self, span: &Span, offset: u32) {
        let (first, shift, active) = (offset as usize / 4, offset % 4 * 8, span.lanes.spread());
        let merge = |into: &mut Words, from: &Words| {
            for (into, from) in into[first..].iter_mut().zip(&from[..span.words()]) {
                *into = VectorRegister::from_fn(|lane| {
                    into.0[lane] | from.0[lane] << shift & active.0[lane]
                });
            }
        };
        merge(&mut self.words, &part.words);
        if part.tainted {
            merge(&mut self.undefined, &part.undefined);
            self.tainted = true;
            for word in 0..span.words() {
                for lane in part.undefined_lanes(span, word) {
                    self.sources_mut(first + word)[lane] = part.source(word, lane);
                }
            }
        }
    }

    /// The lanes of `span` whose values here and in `other` are the same.
    #[inline(always)]
    pub(crate) fn same_as(&self, other: &Self, span: &Span) -> LaneMask {
        let (mut same, mask) = (span.lanes, span.word_mask());
        for (a, b) in self.words.iter().zip(&other.words).take(span.words()) {
            same = same & LaneMask::from_fn(|lane| (a.0[lane] ^ b.0[lane]) & mask == 0);
        }
        same
    }
}

#[inline(always)]
fn join(registers: &Words, lane: usize, words: usize) -> u128 {
    (0..words).fold(0, |value, word| value | u128::from(registers[word].0[lane]) << (32 * word))
}

/// Memory, or what is known of it, as far as a store has to be compared with it.
pub(crate) trait Contents: std::fmt::Debug {
    /// The lanes of `span` at which it holds their `values`.
    fn lanes_holding(&self, span: &Span, values: &Payload) -> LaneMask;
}

/// The answer, from a comparison that has been made already.
impl Contents for LaneMask {
    fn lanes_holding(&self, _: &Span, _: &Payload) -> LaneMask {
        *self
    }
}
