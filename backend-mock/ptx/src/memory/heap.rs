//! What kernels get from `malloc`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::MAX_FREED;
use super::backing::PAGE;
use super::pages::{Pages, TABLE_SPAN};
use super::slots::{Run, Slots};

/// The addresses of the heap, which lie below those of the host's allocations.
pub(crate) const HEAP: Range<u64> = 0x80 << 32..0xff << 32;

const ALIGNMENT: u64 = 16;

/// The unused addresses around each block, so that a small overrun lands in no other.
const GAP: u64 = 256;

/// A device has one heap, whose blocks outlive the launch that made them. Addresses are never
/// reused, so a new block is unwritten and has no history.
#[derive(Clone, Debug, Default)]
pub(crate) struct Heap {
    /// The end of each block and its place in a GPU's heap, by its start.
    live: BTreeMap<u64, (u64, Run)>,
    freed: VecDeque<Range<u64>>,
    slots: Slots,
    /// How many of the heap's addresses have been used.
    used: u64,
    /// The page tables that may have contents.
    touched: Vec<u64>,
}

impl Heap {
    /// The address of a new block for `warp`, unless a heap of `capacity` bytes has no room for it.
    pub(crate) fn allocate(&mut self, bytes: u64, warp: u64, capacity: u64) -> Option<u64> {
        let start = HEAP.start + self.used + GAP;
        let size = bytes.clamp(1, HEAP.end).next_multiple_of(ALIGNMENT);
        if start + size > HEAP.end {
            return None;
        }
        self.live.insert(start, (start + bytes, self.slots.take(bytes, warp, capacity)?));
        self.used += GAP + size;
        let next = self.touched.last().map_or(0, |last| last + 1);
        self.touched.extend((start / TABLE_SPAN).max(next)..=(start + size) / TABLE_SPAN);
        Some(start)
    }

    /// Frees the block that starts at `address`, if there is one. Gives the pages near it that no
    /// block will use again, whose host memory can go.
    pub(crate) fn free(&mut self, address: u64) -> Option<Range<u64>> {
        let (end, run) = self.live.remove(&address)?;
        self.slots.give_back(run);
        self.freed.truncate(MAX_FREED - 1);
        self.freed.push_front(address..end);

        let below = self.live.range(..address).next_back().map_or(HEAP.start, |(_, &(end, _))| end);
        let above = self.live.range(address..).next().map(|(&start, _)| start);
        let unused = below..above.unwrap_or(HEAP.start + self.used);
        // The page that this block's gap starts in was still being handed out at the last `free`.
        let whole = |unit: u64| {
            let start = unused.start.next_multiple_of(unit).max((address - GAP) / unit * unit);
            start..(unused.end / unit * unit).min((end + 1).next_multiple_of(unit))
        };
        let (pages, tables) = (whole(PAGE), whole(TABLE_SPAN));
        Some(match tables.is_empty() {
            true => pages,
            false => pages.start.min(tables.start)..pages.end.max(tables.end),
        })
    }

    /// The live block that `address` is in or close to.
    pub(crate) fn near(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &(end, _)) = self.live.range(..=address + GAP / 2).next_back()?;
        (address < end + ALIGNMENT + GAP / 2).then_some(start..end)
    }

    /// The live block that all of `range` is inside.
    pub(crate) fn holding(&self, range: &Range<u64>) -> Option<Range<u64>> {
        self.near(range.start).filter(|at| at.start <= range.start && range.end <= at.end)
    }

    pub(crate) fn freed_at(&self, address: u64) -> Option<Range<u64>> {
        self.freed.iter().find(|block| block.start == address || block.contains(&address)).cloned()
    }

    /// Whether `address` is among those that have been handed out, or between them.
    pub(crate) fn has_used(&self, address: u64) -> bool {
        (HEAP.start..HEAP.start + self.used + GAP).contains(&address)
    }

    /// The addresses that later blocks will get.
    pub(crate) fn unused(&self) -> Range<u64> {
        HEAP.start + self.used + GAP..HEAP.end
    }

    /// Goes back to the blocks that it had `earlier`, and gives what it was. New ones still get new addresses.
    pub(crate) fn rewind(&mut self, earlier: Self) -> Self {
        std::mem::replace(self, Self { used: self.used, ..earlier })
    }

    /// Gives back the host memory of the page tables that have no live block.
    pub(crate) fn trim(&mut self, pages: &mut Pages) {
        self.touched.retain(|table| {
            let range = table * TABLE_SPAN..(table + 1) * TABLE_SPAN;
            let last = self.live.range(..range.end).next_back();
            let is_needed = last.is_some_and(|(_, &(end, _))| end > range.start);
            if !is_needed {
                pages.free(range);
            }
            is_needed
        });
    }
}
