//! A block's shared memory, and the proof that nothing in it races or is undefined.
//!
//! Between two barriers each byte must be only read, only updated atomically, or one thread's alone. Mostly the
//! extents of the accesses show that. The [`Owners`] are told only of those that others may come near.

use std::ops::Range;

use super::layout::{Flat, Layout, Shape};
use crate::lanes::{LaneMask, ThreadMask};
use crate::memory::{ByteSet, Owners};
use crate::passes::Ahead;

/// The least range that has all the accesses of some sort.
#[derive(Clone, Copy, Debug)]
struct Hull(usize, usize);

impl Default for Hull {
    fn default() -> Self {
        Self(usize::MAX, 0)
    }
}

impl Hull {
    #[inline(always)]
    fn meets(self, range: &Range<usize>) -> bool {
        self.0 < range.end && range.start < self.1
    }

    #[inline(always)]
    fn holds(self, range: &Range<usize>) -> bool {
        self.0 <= range.start && range.end <= self.1
    }

    #[inline(always)]
    fn add(&mut self, range: &Range<usize>) {
        *self = Self(self.0.min(range.start), self.1.max(range.end));
    }
}

/// The accesses since the last barrier.
#[derive(Debug, Default)]
struct Interval {
    /// The loads and the stores that the owners know of.
    owned: [Hull; 2],
    /// The others.
    unowned: [Hull; 2],
    updates: Hull,
}

#[derive(Debug)]
pub(super) struct SharedMemory {
    bytes: Vec<u8>,
    defined: ByteSet<Vec<u64>>,
    /// Stretches that are known to be all defined.
    known: [Hull; 2],
    owners: Owners,
    interval: Interval,
}

impl SharedMemory {
    pub(super) fn new(length: usize, narrowest_store: u32) -> Self {
        let mut owners = Owners::default();
        owners.start(length);
        owners.fit(narrowest_store);
        let defined = ByteSet(vec![0; length.div_ceil(64)]);
        Self {
            bytes: vec![0; length],
            defined,
            known: Default::default(),
            owners,
            interval: Interval::default(),
        }
    }

    #[inline(always)]
    pub(super) fn start_block(&mut self) {
        self.defined.0.iter_mut().for_each(|word| *word = 0);
        self.known = Default::default();
        self.pass_barrier();
    }

    #[inline(always)]
    pub(super) fn pass_barrier(&mut self) {
        self.owners.clear();
        self.interval = Interval::default();
    }

    /// Lets `threads` load from `start` on, with so much `ahead` of them.
    #[inline(always)]
    pub(super) fn read<const N: usize>(
        &mut self,
        layout: &mut Layout,
        (start, threads): (usize, &ThreadMask),
        ahead: Ahead,
    ) -> Option<Flat<&[u8]>> {
        let (range, Interval { owned, unowned, updates }) =
            (start..start + layout.extent() as usize, &mut self.interval);
        (!updates.meets(&range) && !unowned[1].meets(&range)).then_some(())?;
        if ahead == Ahead::Stores || owned[1].meets(&range) {
            owned[0].add(&range);
            self.claim::<N>(layout, start, threads, false)?;
        } else {
            unowned[0].add(&range);
        }
        self.are_defined::<N>(layout, &range, threads)
            .then_some(Flat { bytes: &self.bytes[..], start })
    }

    #[inline(always)]
    pub(super) fn write<const N: usize>(
        &mut self,
        layout: &mut Layout,
        (start, threads): (usize, &ThreadMask),
        ahead: Ahead,
    ) -> Option<Flat<&mut [u8]>> {
        let (range, Interval { owned, unowned, updates }) =
            (start..start + layout.extent() as usize, &mut self.interval);
        (!updates.meets(&range) && !unowned[0].meets(&range) && !unowned[1].meets(&range))
            .then_some(())?;
        if ahead != Ahead::Nothing
            || !layout.is_distinct
            || owned[0].meets(&range)
            || owned[1].meets(&range)
        {
            owned[1].add(&range);
            self.claim::<N>(layout, start, threads, true)?;
        } else {
            unowned[1].add(&range);
        }
        if self.is_defined(&range) {
            // There is nothing to add.
        } else if layout.is_scattered {
            for (warp, lanes) in threads.iter() {
                self.defined.insert_elements::<N>(&layout.offsets(warp, lanes, start as u32).0);
            }
        } else {
            for run in layout.runs(threads) {
                let Range { start, end } = run.range(start as u64, N);
                self.defined.insert(&(start as usize..end as usize));
            }
        }
        Some(Flat { bytes: &mut self.bytes[..], start })
    }

    #[inline(always)]
    pub(super) fn update<const N: usize>(
        &mut self,
        layout: &mut Layout,
        (start, threads): (usize, &ThreadMask),
    ) -> Option<&mut [u8]> {
        let (range, Interval { owned, unowned, updates }) =
            (start..start + layout.extent() as usize, &mut self.interval);
        owned.iter().chain(&*unowned).all(|hull| !hull.meets(&range)).then_some(())?;
        updates.add(&range);
        self.are_defined::<N>(layout, &range, threads).then_some(&mut self.bytes[range])
    }

    #[inline(always)]
    fn is_defined(&mut self, range: &Range<usize>) -> bool {
        let [latest, earlier] = &mut self.known;
        if latest.holds(range) || earlier.holds(range) {
            return true;
        } else if !self.defined.has_all(range) {
            return false;
        }
        if earlier.meets(range) {
            std::mem::swap(latest, earlier);
        } else if !latest.meets(&(range.start.saturating_sub(1)..range.end + 1)) {
            *earlier = std::mem::take(latest);
        }
        latest.add(range);
        true
    }

    #[inline(always)]
    fn are_defined<const N: usize>(
        &mut self,
        layout: &mut Layout,
        range: &Range<usize>,
        threads: &ThreadMask,
    ) -> bool {
        if self.is_defined(range) {
            return true;
        } else if layout.is_scattered {
            for (warp, lanes) in threads.iter() {
                if !self
                    .defined
                    .has_elements::<N>(&layout.offsets(warp, lanes, range.start as u32).0)
                {
                    return false;
                }
            }
            return true;
        }
        layout.runs(threads).iter().all(|run| {
            let Range { start, end } = run.range(range.start as u64, N);
            self.defined.has_all(&(start as usize..end as usize))
        })
    }

    #[inline(always)]
    fn claim<const N: usize>(
        &mut self,
        layout: &Layout,
        start: usize,
        threads: &ThreadMask,
        writes: bool,
    ) -> Option<()> {
        for (warp, lanes) in threads.iter() {
            let claim = self.owners.claim(warp, N as u32, writes);
            let is_exclusive = match layout.shapes[warp] {
                Shape::Row(origin)
                    if lanes
                        == LaneMask::below(lanes.highest() + 1)
                            - LaneMask::below(lanes.lowest()) =>
                {
                    let first = origin.wrapping_add((lanes.lowest() * N) as u32);
                    claim.range(first - layout.lowest + start as u32, lanes)
                }
                _ => claim.each(&layout.offsets(warp, lanes, start as u32), lanes),
            };
            is_exclusive.then_some(())?;
        }
        Some(())
    }
}
