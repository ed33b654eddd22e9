//! Writes to global memory that are buffered, so that blocks can run in parallel.
//!
//! Each host thread reads the memory as it was, overlaid with its own buffer. The buffers are then
//! committed in the order of their blocks. No thread ever writes what another reads, so even a
//! kernel full of races gives the same result every time.

use std::num::NonZeroU32;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::line::{LINE, Line, LineMut, LineRef, byte_mask, runs, within_line};
use super::pages::Pages;
use super::span::{Payload, Span};
use super::tags::{Tags, bytes_where};
use super::updates::Updates;
use crate::error::Result;
use crate::ir::Atomic;
use crate::lanes::LaneMask;

#[derive(Debug)]
struct Edit {
    line: Line,
    /// A bit for each byte that has been written.
    written: u128,
    address: u64,
}

/// Lines are indexed in groups, so that neighbouring accesses look in the same place.
const GROUP: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct WriteBuffer {
    edits: Vec<Edit>,
    /// For each line of a group, where its edit is, counted from 1.
    index: FxHashMap<u64, [Option<NonZeroU32>; GROUP]>,
    /// The groups' numbers are all in here, which spares most reads a lookup.
    extent: Range<u64>,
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
    pub(crate) const UPDATE_BYTES: u64 = 8;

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
        let mut shared = span.lanes;
        for lane in span.lanes {
            let (edit, within) =
                (self.open(pages, span.address(lane), false), within_line(&span.range_of(lane)));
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
        self.updates.add(span, shared, atomic, operand, results);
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
            self.edits.push(Edit { line: Line::ZERO, written: 0, address });
            *place = NonZeroU32::new(self.edits.len() as u32);
        }
        let edit = &mut self.edits[place.map_or(0, NonZeroU32::get) as usize - 1];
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

    /// Writes the buffer to `pages`, which leaves it empty.
    pub(crate) fn commit(&mut self, pages: &mut Pages) -> Result<()> {
        self.updates.commit(pages)?;
        let tags = std::mem::take(&mut self.tags);
        pages.tags.pointers.extend(&tags.pointers);
        for (address, _, tag) in tags.within(0..u64::MAX / 2) {
            let written =
                self.find(address).map_or(0, |edit| edit.written >> (address % LINE as u64));
            if written & 0b1111 != 0 {
                pages.tags.put(address, bytes_where(|byte| written >> byte & 1 != 0), tag);
            }
        }
        self.index.clear();
        self.extent = 0..0;
        for &Edit { ref line, written, address } in
            self.edits.iter().filter(|edit| edit.written != 0)
        {
            let mut target = pages.line_mut(address, line.undefined & written != 0)?;
            if written == u128::MAX {
                (*target.bytes, *target.undefined) = (line.bytes, line.undefined);
                continue;
            }
            for run in runs(written) {
                let undefined = line.as_ref().undefined_in(run.clone());
                target.put(run.start, &line.bytes[run], undefined);
            }
        }
        self.edits.clear();
        Ok(())
    }
}
