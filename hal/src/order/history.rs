//! The accesses to one resource, byte by byte.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::record::{self, Record, Records, conflict};
use super::{Call, Conflict, Point, When};
use crate::backend::{Access, ByteRange};

/// The host's claim on some bytes, for as long as a guard lives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub(crate) range: ByteRange,
    pub(crate) access: Access,
    pub(crate) call: Call,
}

#[derive(Debug)]
struct Segment<L> {
    end: u64,
    records: Records<L>,
}

/// What a later access to a resource has to be ordered after.
///
/// Ranges passed in are inside the extent, and not empty.
#[derive(Debug)]
pub(crate) struct History<L> {
    extent: ByteRange,
    /// Accesses to all of it, which is the usual case and needs no map.
    whole: Records<L>,
    /// Accesses to parts of it: disjoint segments, by their start.
    parts: BTreeMap<u64, Segment<L>>,
    /// The number of segments at which the finished ones are next looked for.
    sweep_at: usize,
    holds: Vec<Hold>,
}

impl<L> History<L> {
    pub(crate) fn new(extent: ByteRange) -> Self {
        Self {
            extent,
            whole: Records::new(),
            parts: BTreeMap::new(),
            sweep_at: 0,
            holds: Vec::new(),
        }
    }

    /// Whether an access at `point` is ordered after all that it conflicts with.
    #[inline]
    pub(crate) fn check(
        &self,
        range: ByteRange,
        access: Access,
        point: &Point<L>,
    ) -> Result<(), Conflict<L>> {
        self.check_holds(range, access)?;
        let check = |bytes: ByteRange, records: &Records<L>| {
            records.iter().filter(|record| conflict(record.access, access)).try_for_each(|record| {
                record.with_stamp(|stamp| match point.follows(&stamp.point) {
                    true => Ok(()),
                    false => Err(Conflict::Unordered {
                        bytes,
                        access: record.access,
                        stamp: stamp.clone(),
                    }),
                })
            })
        };
        // Parts go first, as they are the later accesses and so the better ones to report.
        if !self.parts.is_empty() {
            self.parts_in(range).try_for_each(|(bytes, records)| check(bytes, records))?;
        }
        check(range, &self.whole)
    }

    /// Remembers an access that has passed [`check`](Self::check).
    #[inline]
    pub(crate) fn record(&mut self, range: ByteRange, access: Access, when: &When<'_, L>) {
        if range == self.extent {
            record::add(&mut self.whole, access, when);
            if !self.parts.is_empty() {
                self.parts.retain(|_, segment| {
                    record::meet(&mut segment.records, access, when, true);
                    !segment.records.is_empty()
                });
            }
            return;
        }
        record::meet(&mut self.whole, access, when, false);
        match self.parts.get_mut(&range.start) {
            Some(same) if same.end == range.end() => record::add(&mut same.records, access, when),
            _ => self.record_across_segments(range, access, when),
        }
    }

    fn record_across_segments(&mut self, range: ByteRange, access: Access, when: &When<'_, L>) {
        if self.parts.len() >= self.sweep_at {
            self.parts.retain(|_, segment| !segment.records.iter().all(Record::is_over));
            self.sweep_at = 2 * self.parts.len() + 2;
        }
        self.split_at(range.start);
        self.split_at(range.end());
        let mut start = range.start;
        while start < range.end() {
            let mut segment = self.parts.remove(&start).unwrap_or_else(|| {
                let next = self.parts.range(start..range.end()).next();
                Segment { end: next.map_or(range.end(), |(&at, _)| at), records: Records::new() }
            });
            record::add(&mut segment.records, access, when);
            let end = segment.end;
            match self.parts.range_mut(..start).next_back() {
                Some((_, last)) if last.end == start && last.records == segment.records => {
                    last.end = end;
                }
                _ => drop(self.parts.insert(start, segment)),
            }
            start = end;
        }
    }

    fn split_at(&mut self, at: u64) {
        if let Some((_, head)) = self.parts.range_mut(..at).next_back()
            && head.end > at
        {
            let tail = Segment { end: head.end, records: head.records.clone() };
            head.end = at;
            self.parts.insert(at, tail);
        }
    }

    /// The start of the first segment that may overlap `range`.
    fn first_key(&self, range: ByteRange) -> u64 {
        let before = self.parts.range(..range.start).next_back();
        before.filter(|(_, segment)| segment.end > range.start).map_or(range.start, |(&at, _)| at)
    }

    fn parts_in(&self, range: ByteRange) -> impl Iterator<Item = (ByteRange, &Records<L>)> {
        self.parts.range(self.first_key(range)..range.end()).filter_map(move |(&start, segment)| {
            let bytes = range.intersection(ByteRange { start, len: segment.end - start })?;
            Some((bytes, &segment.records))
        })
    }

    fn check_holds(&self, range: ByteRange, access: Access) -> Result<(), Conflict<L>> {
        self.holds.iter().filter(|hold| conflict(hold.access, access)).try_for_each(|hold| {
            let Hold { access, call, .. } = *hold;
            let overlap = hold.range.intersection(range);
            overlap.map_or(Ok(()), |bytes| Err(Conflict::Held { bytes, access, call }))
        })
    }

    /// Refuses conflicting accesses until [`release`](Self::release). Returns the points that the
    /// host has to wait for first.
    pub(crate) fn hold(&mut self, hold: Hold) -> Result<Vec<Point<L>>, Conflict<L>> {
        self.check_holds(hold.range, hold.access)?;
        self.holds.push(hold);
        let parts = self.parts.range_mut(self.first_key(hold.range)..hold.range.end());
        let records = parts.flat_map(|(_, segment)| &mut segment.records).chain(&mut self.whole);
        let conflicting = records.filter(|record| conflict(record.access, hold.access));
        let disturbed = conflicting.map(|record| {
            record.disturb();
            &*record
        });
        Ok(last_unobserved(disturbed).into_vec())
    }

    pub(crate) fn release(&mut self, hold: Hold) {
        let same = |other: &Hold| other.range == hold.range && other.access == hold.access;
        if let Some(found) = self.holds.iter().position(same) {
            self.holds.swap_remove(found);
        }
    }

    /// The fewest points whose completion means that all the accesses have finished.
    pub(crate) fn outstanding(&self) -> SmallVec<[Point<L>; 2]> {
        last_unobserved(self.parts.values().flat_map(|segment| &segment.records).chain(&self.whole))
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.whole.len() + self.parts.values().map(|segment| segment.records.len()).sum::<usize>()
    }
}

fn last_unobserved<'a, L: 'a>(
    records: impl Iterator<Item = &'a Record<L>>,
) -> SmallVec<[Point<L>; 2]> {
    let mut last = SmallVec::<[Point<L>; 2]>::new();
    for record in records {
        record.with_stamp(|stamp| {
            let point = &stamp.point;
            if !point.is_observed() && !last.iter().any(|later| later.follows(point)) {
                last.retain(|earlier| !point.follows(earlier));
                last.push(point.clone());
            }
        });
    }
    last
}
