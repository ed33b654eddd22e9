//! Small, dense memories: a block's shared memory, a warp's stacks and a launch's parameters.

use std::ops::Range;

use super::places::Places;
use super::source::Source;
use super::span::{Contents, Payload, Span, Words, sized, zone_shift};
use super::tags::{StoredPointer, Tag, Tags};
use crate::ir::MAX_ACCESS_WORDS;
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, WARP, widest};
use crate::seed::{arbitrary, garbage};

/// Local memory is interleaved word by word, as on the GPU, so that a warp's access to one of its
/// variables is a copy of a register.
#[derive(Debug, Default)]
pub(crate) struct Scratchpad {
    words: Vec<u32>,
    /// The undefined bits of each word. Empty if they are not tracked.
    undefined: Vec<u32>,
    /// By the words' places in the lists above.
    tags: Tags,
    survey: Survey,
}

/// What is known of the [zones](Span::zones) of shared memory, which spares most accesses the shadow.
#[derive(Debug, Default)]
struct Survey {
    shift: u32,
    defined: u64,
    /// Those in which something undefined has been found since the last write.
    undefined: u64,
}

impl Scratchpad {
    pub(crate) fn holding(bytes: &[u8]) -> Self {
        let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        Self { words: bytes.chunks(4).map(word).collect(), ..Self::default() }
    }

    /// The contents, without their shadow.
    pub(crate) fn words(&self) -> &[u32] {
        &self.words
    }

    /// Forgets everything, and keeps the storage.
    pub(crate) fn clear(&mut self) {
        self.words.clear();
        self.undefined.clear();
        self.tags.clear(0..u64::MAX / 2);
    }

    /// Adds unwritten words until there are `length`.
    #[inline(always)]
    pub(crate) fn grow(&mut self, length: usize, seed: u64, tracked: bool) {
        if length > self.words.len() {
            self.extend(length, seed, tracked);
        }
    }

    #[inline(never)]
    fn extend(&mut self, length: usize, seed: u64, tracked: bool) {
        widest!({
            let noise = arbitrary(seed, 0) as u32 | 1;
            let start = self.words.len();
            self.words.resize(length, 0);
            for (index, word) in (start as u32..).zip(&mut self.words[start..]) {
                *word = garbage(noise, index);
            }
            self.undefined.resize(if tracked { length } else { 0 }, u32::MAX);
        });
        let defined = if tracked { 0 } else { u64::MAX };
        self.survey = Survey { shift: zone_shift(4 * length).max(2), defined, undefined: 0 };
    }

    /// Copies the four words that each lane accesses in shared memory, unless any of that is undefined.
    #[inline(always)]
    pub(crate) fn read_segments(&self, span: &Span, into: &mut [[u8; 16]; WARP]) -> bool {
        let [words, shadows] = [&self.words, &self.undefined].map(|plane| plane.as_chunks::<4>().0);
        let mut undefined = 0;
        let bytes =
            |words: [u32; 4]| words.iter().rfold(0, |all, &word| all << 32 | u128::from(word));
        for (segment, offset) in into.iter_mut().zip(span.offsets.0) {
            *segment = bytes(words[offset as usize / 16]).to_le_bytes();
            undefined |= shadows.get(offset as usize / 16).copied().map_or(0, bytes);
        }
        undefined == 0
    }

    /// Writes zeros to whole words.
    pub(crate) fn zero(&mut self, bytes: Range<u64>) {
        for plane in [&mut self.words, &mut self.undefined] {
            plane
                .get_mut(bytes.start as usize / 4..bytes.end as usize / 4)
                .unwrap_or_default()
                .fill(0);
        }
    }

    /// Makes one lane's local memory between two addresses unwritten again.
    pub(crate) fn unwrite(&mut self, lane: usize, from: u32, to: u32) {
        let end = self.words.len().min(to as usize / 4 * WARP);
        for index in (from as usize / 4 * WARP + lane..end).step_by(WARP) {
            if let Some(undefined) = self.undefined.get_mut(index) {
                *undefined = u32::MAX;
            }
            if !self.tags.is_empty() {
                self.tags.forget(4 * index as u64);
            }
        }
    }

    /// Makes the bytes of `span` undefined, and leaves their values.
    pub(crate) fn taint(&mut self, span: &Span, sources: &[Source; WARP]) {
        if self.undefined.is_empty() {
            return;
        }
        self.write_shadow(span, &[VectorRegister::splat(u32::MAX); MAX_ACCESS_WORDS]);
        self.survey.defined = 0;
        for word in 0..span.words() {
            for lane in span.lanes {
                let bits = span.word_mask() << span.shift(lane);
                self.put_tag(span, lane, word, Tag::new(bits, sources[lane]));
            }
        }
    }

    /// That of word number `word` of a lane's access.
    pub(crate) fn tag(&self, span: &Span, lane: usize, word: usize) -> Option<Tag> {
        self.tags.get(Places::of(span).byte(lane, word))
    }

    /// Notes that a lane's access has stored `tag` there.
    pub(crate) fn put_tag(&mut self, span: &Span, lane: usize, word: usize, tag: Tag) {
        let written = span.word_mask() << span.shift(lane);
        self.tags.put(Places::of(span).byte(lane, word), written, tag);
    }

    #[inline(always)]
    pub(crate) fn pointer(&self, span: &Span, lane: usize, word: usize) -> Option<StoredPointer> {
        self.tags.pointers.get(&Places::of(span).byte(lane, word)).copied()
    }

    pub(crate) fn put_pointer(
        &mut self,
        span: &Span,
        lane: usize,
        word: usize,
        pointer: StoredPointer,
    ) {
        self.tags.pointers.insert(Places::of(span).byte(lane, word), pointer);
    }

    pub(crate) fn host_bytes(&self) -> u64 {
        4 * (self.words.capacity() + self.undefined.capacity()) as u64 + self.tags.host_bytes()
    }

    /// Reads from shared memory, and finds out on the way which zones are defined.
    #[inline(always)]
    pub(crate) fn read_shared<const N: usize>(&mut self, span: &Span, into: &mut Payload) {
        Places::shared(span).gather::<N>(&self.words, &mut into.words);
        let unknown = span.zones(0, self.survey.shift) & !self.survey.defined;
        into.tainted = unknown != 0 && {
            self.survey_zones(unknown);
            has_any(span, &self.undefined, &mut into.undefined)
        };
    }

    /// Reads whole words of shared memory at `span` plus each of some displacements, up to `reach`, and into the
    /// place that comes with that. Says whether they are all defined.
    #[inline(always)]
    pub(crate) fn read_burst<const N: usize>(
        &mut self,
        span: &Span,
        reach: u32,
        loads: impl Iterator<Item = (usize, usize)> + Clone,
        into: &mut [VectorRegister],
    ) -> bool {
        let zones = span.zones(reach, self.survey.shift);
        if zones & !self.survey.defined != 0 {
            self.survey_zones(zones & !self.survey.defined);
        }
        let is_undefined = |(displacement, place): (usize, usize)| {
            has_any(span, &self.undefined[displacement / 4..], &mut into[place..])
        };
        if zones & !self.survey.defined != 0 && loads.clone().any(is_undefined) {
            return false;
        }
        Places::shared(span).gather_burst::<N>(&self.words, reach, loads, into);
        true
    }

    fn survey_zones(&mut self, mut zones: u64) {
        let words = 1 << (self.survey.shift - 2);
        while zones != 0 && zones & self.survey.undefined == 0 {
            let zone = zones.trailing_zeros() as usize;
            let shadow =
                &self.undefined[zone * words..self.undefined.len().min((zone + 1) * words)];
            if shadow[0] != 0 || shadow.iter().fold(0, |any, word| any | word) != 0 {
                self.survey.undefined |= 1 << zone;
                return;
            }
            self.survey.defined |= 1 << zone;
            zones &= zones - 1;
        }
    }

    #[inline(always)]
    fn may_be_undefined(&self, span: &Span) -> bool {
        match span.space {
            Space::Shared => span.zones(0, self.survey.shift) & !self.survey.defined != 0,
            _ => !self.undefined.is_empty(),
        }
    }

    #[inline(never)]
    pub(crate) fn read(&self, span: &Span, into: &mut Payload) {
        widest!({
            sized!(span.bytes, |N| Places::of(span).gather::<N>(&self.words, &mut into.words))
        });
        into.tainted =
            self.may_be_undefined(span) && has_any(span, &self.undefined, &mut into.undefined);
    }

    #[inline(never)]
    pub(crate) fn write(&mut self, span: &Span, from: &Payload) {
        widest!({ sized!(span.bytes, |N| self.write_sized::<N>(span, from)) });
    }

    #[inline(always)]
    pub(crate) fn write_sized<const N: usize>(&mut self, span: &Span, from: &Payload) {
        static DEFINED: Words = [VectorRegister::ZERO; MAX_ACCESS_WORDS];
        Places::of(span).scatter::<N>(&mut self.words, &from.words);
        if from.tainted && !self.undefined.is_empty() {
            self.write_shadow(span, &from.undefined);
            self.survey.defined = 0;
        } else if self.may_be_undefined(span) {
            self.write_shadow(span, &DEFINED);
        }
    }

    fn write_shadow(&mut self, span: &Span, from: &Words) {
        let places = Places::of(span);
        widest!({ sized!(span.bytes, |N| places.scatter::<N>(&mut self.undefined, from)) });
        self.survey.undefined = 0;
    }
}

/// Whether `span` finds anything but zeros in `plane`. If so, it leaves that in `into`.
fn has_any(span: &Span, plane: &[u32], into: &mut [VectorRegister]) -> bool {
    widest!({
        let (places, mut found) = (Places::of(span), LaneMask::NONE);
        if places.may_find_any(plane) {
            sized!(span.bytes, |N| places.gather::<N>(plane, into));
            for register in &into[..span.words()] {
                found |= LaneMask::from_fn(|lane| register.0[lane] != 0);
            }
        }
        !(found & span.lanes).is_empty()
    })
}

impl Contents for Scratchpad {
    fn lanes_holding(&self, span: &Span, values: &Payload) -> LaneMask {
        let mut old = Payload::default();
        self.read(span, &mut old);
        values.same_as(&old, span)
    }
}
