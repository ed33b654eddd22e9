//! Atomic updates that are buffered, to be made in the order of their blocks.
//!
//! Each is kept, not their sum, so that floats round exactly as if the blocks had run one by one.

use super::line::LINE;
use super::pages::Pages;
use super::shard::{Lines, SHARDS, shard_of};
use super::source::Source;
use super::span::{Payload, Span};
use super::tags::Tag;
use crate::alu::{AtomicUpdate, atomic_update};
use crate::error::Result;
use crate::ir::{Atomic, AtomicOperator};
use crate::isa::Space;
use crate::lanes::{LaneMask, WARP, simd};

/// The updates of one warp's instruction.
#[derive(Debug)]
struct Batch {
    update: AtomicUpdate,
    /// The upper half of their addresses, in place.
    base: u64,
    /// The lanes whose operands are not fully defined.
    undefined: LaneMask,
    bytes: u8,
    operator: AtomicOperator,
    /// Those of the results that the lanes saw, if any was undefined.
    sources: Option<Box<[Option<Source>; WARP]>>,
}

#[derive(Debug, Default)]
pub(super) struct Updates {
    batches: Vec<Batch>,
    /// For each shard and each update of it: the numbers of the batch and the lane, the lower half of the
    /// address, and the operand. Empty until there is any.
    shards: Vec<Vec<u32>>,
    /// How many words those have.
    words: usize,
}

impl Updates {
    /// `atomic` has one operand.
    pub(super) fn add(
        &mut self,
        span: &Span,
        lanes: LaneMask,
        atomic: &Atomic,
        operand: &Payload,
        results: Option<&Payload>,
    ) {
        self.shards.resize(SHARDS, Vec::new());
        for lane in lanes {
            let (log, word) =
                (&mut self.shards[shard_of(span.address(lane))], operand.words[0].0[lane]);
            log.extend([
                (self.batches.len() * WARP + lane) as u32,
                span.offsets.0[lane],
                word & span.word_mask(),
            ]);
            log.extend(operand.words[1..span.words()].iter().map(|word| word.0[lane]));
        }
        self.words += lanes.size() * (2 + span.words());
        self.batches.push(Batch {
            update: atomic_update(atomic, Space::Global),
            base: span.base,
            undefined: (if operand.tainted { lanes } else { LaneMask::NONE })
                .filter(|&lane| operand.undefined_bytes(lane, span) != 0)
                .collect(),
            bytes: span.bytes as u8,
            operator: atomic.operator,
            sources: (results.filter(|results| results.tainted))
                .map(|results| Box::new(std::array::from_fn(|lane| results.source_of(lane, span)))),
        });
    }

    pub(super) fn host_bytes(&self) -> u64 {
        (size_of_val(&self.batches[..]) + size_of::<u32>() * self.words) as u64
    }

    /// Makes the updates of one shard.
    pub(super) fn commit(&self, shard: usize, lines: &mut impl Lines) -> Result<()> {
        let log = self.shards.get(shard).map_or(&[][..], Vec::as_slice);
        // An update is too long for the host to look ahead to the next one's address.
        for (batch, _, entry) in self.entries(log) {
            let address = batch.base | u64::from(entry[0]);
            simd::prefetch(&lines.line_mut(address, false)?.bytes[address as usize % LINE]);
        }
        self.entries(log).try_for_each(|(batch, lane, entry)| match batch.bytes {
            2 => batch.commit::<2>(lane, entry, lines),
            4 => batch.commit::<4>(lane, entry, lines),
            8 => batch.commit::<8>(lane, entry, lines),
            _ => batch.commit::<16>(lane, entry, lines),
        })
    }

    /// The batch and the lane of each update in a shard's `log`, and the rest of its words.
    #[inline(always)]
    fn entries<'a>(
        &'a self,
        mut log: &'a [u32],
    ) -> impl Iterator<Item = (&'a Batch, usize, &'a [u32])> {
        std::iter::from_fn(move || {
            let number = *log.split_off_first()? as usize;
            let batch = &self.batches[number / WARP];
            Some((batch, number % WARP, log.split_off(..1 + usize::from(batch.bytes).div_ceil(4))?))
        })
    }

    pub(super) fn clear(&mut self) {
        self.batches.clear();
        self.shards.iter_mut().for_each(Vec::clear);
        self.words = 0;
    }
}

impl Batch {
    /// Makes the update of `lane`, which has `N` bytes. `entry` is the lower half of its address, and its operand.
    #[inline(always)]
    fn commit<const N: usize>(
        &self,
        lane: usize,
        entry: &[u32],
        lines: &mut impl Lines,
    ) -> Result<()> {
        let operand =
            entry[1..][..N.div_ceil(4)].iter().rfold(0, |all, &word| all << 32 | u128::from(word));
        let address = self.base | u64::from(entry[0]);
        let mut line = lines.line_mut(address, false)?;
        let (offset, mut old) = (entry[0] as usize % LINE, [0; 16]);
        old[..N].copy_from_slice(&line.bytes[offset..][..N]);
        let old = u128::from_le_bytes(old);
        let new = (self.update)(old, operand, 0).to_le_bytes();
        if self.undefined.has(lane) || line.as_ref().undefined_in(offset..offset + N) != 0 {
            self.put_undefined(lines.whole(), address, lane, [old, operand], &new[..N])?;
        } else {
            line.put(offset, &new[..N], 0);
        }
        Ok(())
    }

    /// Writes what `lane` has made of an old value and an operand that are not both defined.
    #[cold]
    fn put_undefined(
        &self,
        pages: &mut Pages,
        address: u64,
        lane: usize,
        values: [u128; 2],
        new: &[u8],
    ) -> Result<()> {
        let (width, shift) = (u128::MAX >> (128 - 8 * new.len()), address % 4 * 8);
        let words =
            || (0..new.len().div_ceil(4) as u64).map(|word| (address + 4 * word, 32 * word));
        let before = words().map(|(at, place)| u128::from(pages.taint(at).bits) << place);
        let before = before.sum::<u128>() >> shift & width;
        let undefined = [before, if self.undefined.has(lane) { width } else { 0 }];
        let after = self.operator.undefined_bits(values, undefined) & width;

        let known = pages.sources(address..address + new.len() as u64).map(|(_, source)| source);
        let known = known.filter(|_| self.operator != AtomicOperator::Exchange);
        let seen = self.sources.as_ref().and_then(|sources| sources[lane]);
        let source = self.operator.source(Source::foremost(known.chain(seen)), undefined);
        for (at, place) in words() {
            let [written, bits] = [width, after].map(|of| (of << shift >> place) as u32);
            pages.tags.put(at, written, Tag::new(bits, source));
        }
        let bytes = after.to_le_bytes().into_iter().enumerate();
        pages.put(address, new, bytes.map(|(byte, bits)| u128::from(bits != 0) << byte).sum())
    }
}

impl AtomicOperator {
    /// That of its result, given the foremost of the old value's and the operands', and their
    /// `undefined` bits.
    pub(crate) fn source(self, foremost: Option<Source>, undefined: [u128; 2]) -> Source {
        let source = foremost.unwrap_or_default();
        if self.only_copies(undefined) { source.rearranged() } else { source.computed() }
    }
}
