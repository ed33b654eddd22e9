//! The accesses that later ones could still conflict with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use twinhal_ptx::{Coverage, Footprint, Patch, Sharing, Usage};

use super::{Access, Operation};

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) operation: Arc<Operation>,
    pub(super) usage: Usage,
    pub(super) coverage: Coverage,
    /// The [time](History::time) of the history when it was added.
    pub(super) time: u32,
}

impl Record {
    pub(super) fn new(operation: &Arc<Operation>, patch: &Patch, time: u32) -> Self {
        let Patch { usage, coverage, .. } = patch.clone();
        Self { operation: Arc::clone(operation), usage, coverage, time }
    }

    pub(super) fn access(&self, address: u64) -> Access {
        let Operation { origin, kernel, device, .. } = &*self.operation;
        let kernel = kernel.as_ref().map(|it| (it.clone(), self.coverage.location(it, address)));
        Access { origin: Arc::clone(origin), writes: self.usage.writes, kernel, device: *device }
    }

    /// Leaves out what `new` supersedes, and says whether anything is left.
    fn outlasts(&mut self, new: &Self) -> bool {
        !new.supersedes(self) || self.coverage.subtract(&new.coverage)
    }

    /// Whether whatever conflicts with `earlier` conflicts with this too, where both touch a byte.
    fn supersedes(&self, earlier: &Self) -> bool {
        if Arc::ptr_eq(&self.operation, &earlier.operation) {
            return self.usage == earlier.usage;
        }
        let is_scoped_apart = self.usage.sharing != Sharing::Exclusive
            && self.operation.is_apart_from(&earlier.operation);
        (self.usage == earlier.usage && !is_scoped_apart || self.usage == Usage::WRITE)
            && self.operation.party.get() == earlier.operation.party.get()
            && earlier.operation.happens_before(&self.operation.clock)
    }
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// Parts of the address space that do not overlap: by its start, each one's end and records.
    segments: BTreeMap<u64, (u64, Vec<Record>)>,
    /// How many footprints have been added.
    pub(super) time: u32,
}

impl History {
    pub(super) fn clear(&mut self) {
        self.segments.clear();
    }

    /// Each record that may touch `range`, with the part of that which it is for.
    pub(super) fn overlapping(
        &self,
        range: &Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, &Record)> {
        let segments = self.segments.range(..range.end).rev();
        segments.take_while(|(_, (end, _))| *end > range.start).flat_map(|(start, (end, all))| {
            all.iter().map(|record| (range.start.max(*start)..range.end.min(*end), record))
        })
    }

    pub(super) fn insert(&mut self, operation: &Arc<Operation>, footprint: &Footprint) {
        self.time = self.time.saturating_add(1);
        for patch in &footprint.patches {
            let (new, Range { start, end }) =
                (Record::new(operation, patch, self.time), patch.range.clone());
            let (mut gaps, mut next) = (Vec::new(), start);
            for (&from, (to, records)) in self.segments_in(start..end) {
                records.retain_mut(|old| old.outlasts(&new));
                records.push(new.clone());
                gaps.extend((next < from).then_some(next..from));
                next = *to;
            }
            gaps.extend((next < end).then_some(next..end));
            let segment = |gap: Range<u64>| (gap.start, (gap.end, vec![new.clone()]));
            self.segments.extend(gaps.into_iter().map(segment));
        }
    }

    /// Drops what an operation supersedes, whose `footprint` was inserted before its party was known.
    pub(super) fn settle(&mut self, operation: &Arc<Operation>, footprint: &Footprint) {
        for patch in &footprint.patches {
            let new = Record::new(operation, patch, self.time);
            for (_, (_, records)) in self.segments_in(patch.range.clone()) {
                records
                    .retain_mut(|old| Arc::ptr_eq(&old.operation, operation) || old.outlasts(&new));
            }
        }
    }

    fn segments_in(
        &mut self,
        range: Range<u64>,
    ) -> impl Iterator<Item = (&u64, &mut (u64, Vec<Record>))> {
        self.split(range.start);
        self.split(range.end);
        self.segments.range_mut(range)
    }

    /// Makes `address` the border of two segments, if it is inside one.
    fn split(&mut self, address: u64) {
        if let Some((_, (end, records))) = self.segments.range_mut(..address).next_back()
            && *end > address
        {
            let upper = (std::mem::replace(end, address), records.clone());
            self.segments.insert(address, upper);
        }
    }
}
