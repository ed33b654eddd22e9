//! Writes to global memory that are buffered, so that blocks can run in parallel.
//!
//! Each host thread reads the memory as it was, overlaid with its own buffer. The buffers are then
//! committed in the order of their blocks. No thread ever writes what another reads, so even a
//! kernel full of races gives the same result every time. That order matters only within a
//! [shard](super::shard), so the cores share the commit too.

use std::num::NonZeroU32;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::line::{LINE, Line, LineMut, LineRef, byte_mask, pieces, runs, within_line};
use super::pages::{Pages, TABLE_SPAN};
use super::shard::{Lines, SHARDS, shard_of};
use super::span::{Payload, Span};
use super::tags::{Tags, bytes_where};
use super::updates::Updates;
use crate::cores::Cores;
use crate::error::Result;
use crate::ir::Atomic;
use crate::lanes::{LaneMask, WARP};

#[derive(Debug)]
struct Edit {
    line: Line,
    /// A bit for each byte that has been written.
    written: u128,
    address: u64,
    /// The one before it in the same shard.
    previous: Option<NonZeroU32>,
}

/// Lines are indexed in groups, so that neighbouring accesses look in the same place.
const GROUP: usize = 8;

/// Less than this is committed before other threads have come to help.
const MIN_SHARDED_BYTES: u64 = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct WriteBuffer {
    edits: Vec<Edit>,
    /// For each line of a group, where its edit is, counted from 1.
    index: FxHashMap<u64, [Option<NonZeroU32>; GROUP]>,
    /// The groups' numbers are all in here, which spares most reads a lookup.
    extent: Range<u64>,
    /// For each shard, where its last edit is. Empty until there is any.
    last_edits: Vec<Option<NonZeroU32>>,
    /// For each page table that it writes to, the highest address.
    furthest: FxHashMap<u64, u64>,
    /// Whether it updates bytes that are undefined, which it may not be tracking.
    updates_undefined: bool,
    /// The edits show these too, but do not count their bytes as written.
    updates: Updates,
    /// They do not count as host memory of the buffer's, as the checks must not change how a grid is cut up.
    pub(super) tags: Tags,
}

/// The number of the group that `address` is in, and that of its line in the group.
#[inline(always)]
fn locate(address: u64) -> (u64, usize) {
    (address / (LINE * GROUP) as u64, address as usize / LINE % GROUP)
}

impl WriteBuffer {
    /// What it keeps for a line that has been written to.
    pub(crate) const LINE_BYTES: u64 = size_of::<Edit>() as u64;
    /// What it keeps for one thread's atomic update of a word.
    pub(crate) const UPDATE_BYTES: u64 = 12;

    #[inline(always)]
    pub(super) fn line(&self, address: u64) -> Option<LineRef<'_>> {
        self.find(address).map(|edit| edit.line.as_ref())
    }

    #[inline(always)]
    fn find(&self, address: u64) -> Option<&Edit> {
        let (group, line) = locate(address);
        let place = self.extent.contains(&group).then(|| self.index.get(&group))??[line]?;
        Some(&self.edits[place.get() as usize - 1])
    }

    /// False if it surely has no line of `range`.
    #[inline(always)]
    pub(super) fn may_overlap(&self, range: &Range<u64>) -> bool {
        let ((group, first), (last_group, last)) = (locate(range.start), locate(range.end - 1));
        if last_group < self.extent.start || self.extent.end <= group {
            return false;
        }
        let has_any = |places: &[_; GROUP]| places[first..=last].iter().any(Option::is_some);
        group != last_group || self.index.get(&group).is_some_and(has_any)
    }

    /// The byte at `address`, if a store has written it.
    pub(crate) fn stored_byte(&self, address: u64) -> Option<u8> {
        let (edit, offset) = (self.find(address)?, address as usize % LINE);
        (edit.written >> offset & 1 != 0).then(|| edit.line.bytes[offset])
    }

    /// The line that holds `address`, of which the caller must write the bytes in `written`.
    #[inline(always)]
    pub(super) fn edit(&mut self, pages: &Pages, address: u64, written: u128) -> LineMut<'_> {
        let edit = self.open(pages, address, written == u128::MAX);
        edit.written |= written;
        edit.line.as_mut()
    }

    /// Takes note of an atomic update whose `results` no thread uses. They lack what other buffers add.
    #[inline(never)]
    pub(super) fn update(
        &mut self,
        pages: &Pages,
        span: &Span,
        results: &Payload,
        atomic: &Atomic,
        operand: &Payload,
    ) {
        let (mut shared, mut undefined) = (span.lanes, 0);
        for lane in span.lanes {
            let (edit, within) =
                (self.open(pages, span.address(lane), false), within_line(&span.range_of(lane)));
            undefined |= edit.line.as_ref().undefined_in(within.clone());
            let value = results.value(lane, span.words()).to_le_bytes();
            edit.line.as_mut().put(
                within.start,
                &value[..within.len()],
                results.undefined_bytes(lane, span),
            );
            // What this buffer has stored replaces whatever those before it leave.
            if edit.written & byte_mask(within.clone()) != 0 {
                edit.written |= byte_mask(within);
                shared -= LaneMask::only(lane);
            }
        }
        self.updates_undefined |= undefined != 0 || operand.tainted;
        self.updates.add(span, shared, atomic, operand, Some(results));
    }

    /// The same where nothing in the launch reads, so that no edit has to show it. Its `results` are needed only if
    /// any of it is undefined.
    #[inline(always)]
    pub(super) fn update_blindly(
        &mut self,
        span: &Span,
        atomic: &Atomic,
        operand: &Payload,
        results: Option<&Payload>,
    ) {
        if span.highest - span.lowest < (WARP as u64 * TABLE_SPAN) as u32 {
            pieces(span.extent(), TABLE_SPAN).for_each(|piece| self.reach(piece.end - 1));
        } else {
            span.lanes.for_each(|lane| self.reach(span.address(lane)));
        }
        self.updates_undefined |= results.is_some();
        self.updates.add(span, span.lanes, atomic, operand, results);
    }

    #[inline(always)]
    fn reach(&mut self, address: u64) {
        let furthest = self.furthest.entry(address / TABLE_SPAN).or_default();
        *furthest = address.max(*furthest);
    }

    /// The edit of the line that holds `address`. A new one starts as in `pages`, unless it is `replaced`.
    #[inline(always)]
    fn open(&mut self, pages: &Pages, address: u64, replaced: bool) -> &mut Edit {
        let (group, line) = locate(address);
        let start = if self.edits.is_empty() { group } else { self.extent.start.min(group) };
        self.extent = start..self.extent.end.max(group + 1);
        let place = match self.index.get_mut(&group) {
            Some(places) => &mut places[line],
            None => &mut self.index.entry(group).or_default()[line],
        };
        let is_new = place.is_none();
        if is_new {
            *place = NonZeroU32::new(self.edits.len() as u32 + 1);
            self.last_edits.resize(SHARDS, None);
            let previous = std::mem::replace(&mut self.last_edits[shard_of(address)], *place);
            self.edits.push(Edit { line: Line::ZERO, written: 0, address, previous });
        }
        let place = place.map_or(0, NonZeroU32::get) as usize - 1;
        if is_new {
            self.reach(address);
        }
        let edit = &mut self.edits[place];
        if is_new && !replaced {
            let mut spare = Line::ZERO;
            edit.line = pages.line(address, &mut spare).to_owned();
        }
        edit
    }

    pub(crate) fn host_bytes(&self) -> u64 {
        (self.edits.len() * size_of::<Edit>() + self.index.len() * size_of::<(u64, [u32; GROUP])>())
            as u64
            + self.updates.host_bytes()
    }

    /// Writes `buffers` to `pages`, in order.
    pub(crate) fn commit(buffers: &[Self], pages: &mut Pages, cores: Cores) -> Result<()> {
        let is_defined = |buffer: &Self| buffer.tags.is_empty() && !buffer.updates_undefined;
        let bytes: u64 = buffers.iter().map(Self::host_bytes).sum();
        if bytes >= MIN_SHARDED_BYTES && pages.can_shard() && buffers.iter().all(is_defined) {
            let furthest = buffers.iter().flat_map(|buffer| buffer.furthest.values().copied());
            return pages.write_shards(furthest, cores, |shard| {
                buffers.iter().try_for_each(|buffer| {
                    buffer.updates.commit(shard.number(), shard)?;
                    buffer.commit_stores(shard.number(), shard)
                })
            });
        }
        buffers
            .iter()
            .filter(|buffer| !buffer.furthest.is_empty() || !buffer.tags.is_empty())
            .try_for_each(|buffer| {
                (0..SHARDS).try_for_each(|shard| buffer.updates.commit(shard, pages))?;
                buffer.commit_tags(pages);
                (0..SHARDS).try_for_each(|shard| buffer.commit_stores(shard, pages))
            })
    }

    fn commit_tags(&self, pages: &mut Pages) {
        pages.tags.pointers.extend(&self.tags.pointers);
        for (address, _, tag) in self.tags.within(0..u64::MAX / 2) {
            let written =
                self.find(address).map_or(0, |edit| edit.written >> (address % LINE as u64));
            if written & 0b1111 != 0 {
                pages.tags.put(address, bytes_where(|byte| written >> byte & 1 != 0), tag);
            }
        }
    }

    fn commit_stores(&self, shard: usize, lines: &mut impl Lines) -> Result<()> {
        let mut next = self.last_edits.get(shard).copied().flatten();
        while let Some(place) = next {
            let Edit { ref line, written, address, previous } =
                self.edits[place.get() as usize - 1];
            next = previous;
            if written == 0 {
                continue;
            }
            let mut target = lines.line_mut(address, line.undefined & written != 0)?;
            if written == u128::MAX {
                (*target.bytes, *target.undefined) = (line.bytes, line.undefined);
                continue;
            }
            for run in runs(written) {
                let undefined = line.as_ref().undefined_in(run.clone());
                target.put(run.start, &line.bytes[run], undefined);
            }
        }
        Ok(())
    }

    /// Empties it, and keeps its storage.
    pub(crate) fn clear(&mut self) {
        self.edits.clear();
        self.index.clear();
        self.last_edits.clear();
        self.furthest.clear();
        self.updates.clear();
        (self.extent, self.updates_undefined, self.tags) = (0..0, false, Tags::default());
    }
}
