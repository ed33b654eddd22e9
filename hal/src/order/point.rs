//! Sequence numbers and vector clocks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// The commands of one lane, numbered from 1.
#[derive(Debug)]
pub(crate) struct Timeline<L> {
    id: u64,
    /// The last command that one of the user's waits has seen finish.
    observed: AtomicU64,
    pub(crate) lane: L,
}

impl<L> Timeline<L> {
    pub(crate) fn new(lane: L) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, observed: AtomicU64::new(0), lane })
    }

    fn has_observed(&self, sequence: u64) -> bool {
        self.observed.load(Ordering::Acquire) >= sequence
    }

    fn observe(&self, sequence: u64) {
        self.observed.fetch_max(sequence, Ordering::Release);
    }
}

/// A command of a timeline that this value does not keep alive.
#[derive(Debug)]
pub(crate) struct WeakPoint<L> {
    id: u64,
    sequence: u64,
    timeline: Weak<Timeline<L>>,
}

impl<L> WeakPoint<L> {
    /// Whether it is observed, or nothing can ask about its timeline any more.
    pub(crate) fn is_settled(&self) -> bool {
        self.timeline.upgrade().is_none_or(|timeline| timeline.has_observed(self.sequence))
    }
}

impl<L> PartialEq for WeakPoint<L> {
    fn eq(&self, other: &Self) -> bool {
        (self.id, self.sequence) == (other.id, other.sequence)
    }
}

impl<L> Clone for WeakPoint<L> {
    fn clone(&self) -> Self {
        Self { timeline: self.timeline.clone(), ..*self }
    }
}

/// A stretch of a timeline between two waits. Its commands share one vector clock, so issuing a
/// command copies no clock.
#[derive(Debug)]
struct Epoch<L> {
    timeline: Arc<Timeline<L>>,
    /// The last command of each other timeline that comes before this stretch, sorted by id.
    /// Settled ones are left out, which keeps the clock short however many lanes have existed.
    clock: Vec<WeakPoint<L>>,
}

/// A position on a timeline, with everything that is ordered before it.
#[derive(Debug)]
pub(crate) struct Point<L> {
    epoch: Arc<Epoch<L>>,
    sequence: u64,
}

impl<L> Point<L> {
    /// The position before the first command of `timeline`.
    pub(crate) fn start(timeline: Arc<Timeline<L>>) -> Self {
        Self { epoch: Arc::new(Epoch { timeline, clock: Vec::new() }), sequence: 0 }
    }

    pub(crate) fn lane(&self) -> &L {
        &self.epoch.timeline.lane
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    pub(crate) fn shares_timeline(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.epoch.timeline, &other.epoch.timeline)
    }

    pub(crate) fn downgrade(&self) -> WeakPoint<L> {
        let timeline = &self.epoch.timeline;
        WeakPoint { id: timeline.id, sequence: self.sequence, timeline: Arc::downgrade(timeline) }
    }

    #[cfg(test)]
    pub(super) fn clock_len(&self) -> usize {
        self.epoch.clock.len()
    }

    /// Moves on to the next command.
    pub(crate) fn advance(&mut self) {
        self.sequence += 1;
    }

    /// Orders what follows this point after `other`.
    pub(crate) fn join(&mut self, other: &Self) {
        let timeline = &self.epoch.timeline;
        let mut clock: Vec<_> = (self.epoch.clock.iter().chain(&other.epoch.clock).cloned())
            .chain([other.downgrade()])
            .filter(|entry| entry.id != timeline.id && !entry.is_settled())
            .collect();
        clock.sort_by_key(|entry| (entry.id, std::cmp::Reverse(entry.sequence)));
        clock.dedup_by_key(|entry| entry.id);
        self.epoch = Arc::new(Epoch { timeline: Arc::clone(timeline), clock });
    }

    /// Whether the command at `earlier` finishes before any work issued now at this point starts.
    pub(crate) fn follows(&self, earlier: &Self) -> bool {
        if self.shares_timeline(earlier) {
            return self.sequence >= earlier.sequence;
        }
        let clock = &self.epoch.clock;
        earlier.is_observed()
            || clock
                .binary_search_by_key(&earlier.epoch.timeline.id, |entry| entry.id)
                .is_ok_and(|found| clock[found].sequence >= earlier.sequence)
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.epoch.timeline.has_observed(self.sequence)
    }

    /// Notes that the user has seen this point reached, and so all that comes before it.
    pub(crate) fn observe(&self) {
        for entry in &self.epoch.clock {
            if let Some(timeline) = entry.timeline.upgrade() {
                timeline.observe(entry.sequence);
            }
        }
        self.epoch.timeline.observe(self.sequence);
    }
}

impl<L> Clone for Point<L> {
    fn clone(&self) -> Self {
        Self { epoch: Arc::clone(&self.epoch), sequence: self.sequence }
    }

    /// Touches no reference count within an epoch, which is the usual case for a launch.
    fn clone_from(&mut self, source: &Self) {
        if !Arc::ptr_eq(&self.epoch, &source.epoch) {
            self.epoch = Arc::clone(&source.epoch);
        }
        self.sequence = source.sequence;
    }
}

impl<L> PartialEq for Point<L> {
    fn eq(&self, other: &Self) -> bool {
        self.shares_timeline(other) && self.sequence == other.sequence
    }
}
