//! How the access that is being checked stands to one earlier record, and whether the two race.

use super::classify::may_conflict;
use super::clock::{Epoch, is_of_proxy, queue_of};
use super::detector::Detector;
use super::race::{Cause, Race, RaceSide};
use super::record::{Kind, Record};
use super::sector::Relation;
use crate::exec::{Queue, Stored};
use crate::ir::{Proxy, Restriction};
use crate::isa::Space;
use crate::lanes::{LaneMask, WARP};
use crate::memory::SECTOR;

impl Detector<'_> {
    #[inline(always)]
    pub(super) fn relate(&mut self, old: &Record, new: &Record) -> Relation {
        let same_threads = old.block == new.block && old.threads.coincide(new.threads);
        let proxy = self.fence_needed_after(old);
        if same_threads
            && proxy == Proxy::Generic
            && (!old.kind.is(Kind::ASYNC) || self.follows_own(old))
            || self.clocks.precedes_warp(
                old.epoch(old.threads.first.into()),
                self.access.warp,
                proxy,
            )
        {
            return Relation::Precedes;
        }
        let agrees = (old.kind.is(Kind::WRITES) || new.kind.is(Kind::WRITES))
            && (!may_conflict(old, new, self.sites, self.topology)
                || self.may_assume_lockstep(old, new)
                || self.access.is_update && old.kind.is_volatile() && old.kind.is_store())
            && self.examine(old, new, proxy);
        if !new.kind.is_weak_write() {
            Relation::Concurrent
        } else if old.kind == new.kind && self.is_in_same_epoch(old) {
            Relation::Sibling
        } else if agrees && (old.kind.is_weak_write() || old.kind.is_echo()) {
            Relation::Agrees
        } else {
            Relation::Concurrent
        }
    }

    /// The proxy that a fence has to make `old` visible to, or else the generic one.
    #[inline(always)]
    pub(super) fn fence_needed_after(&self, old: &Record) -> Proxy {
        let proxy = self.access.proxy;
        let is_seen = || {
            // Triton and CUTLASS put no fence between `cp.async` and `wgmma`, and an H100 needs none.
            let is_product = queue_of(self.access.time) == Queue::WGMMA.code();
            old.kind.is(Kind::ASYNC)
                && (is_product || proxy != Proxy::Tensormap && is_of_proxy(old.time, Proxy::Async))
        };
        let needs_none = proxy == Proxy::Generic || !old.kind.is(Kind::WRITES) || is_seen();
        if needs_none { Proxy::Generic } else { proxy }
    }

    /// Whether this comes after an asynchronous access that the same threads started.
    #[inline(never)]
    fn follows_own(&self, old: &Record) -> bool {
        let is_same_queue =
            self.access.kind.is(Kind::ASYNC) && queue_of(old.time) == queue_of(self.access.time);
        // Nothing orders the writes of two bulk copies.
        let is_in_order =
            !old.kind.is(Kind::WRITES) || queue_of(old.time) == Queue::CP_ASYNC.code();
        is_same_queue
            && is_in_order
            && old.kind.is(Kind::WRITES) == self.access.kind.is(Kind::WRITES)
            || self.clocks.have_all_waited(self.access.warp, old.time)
    }

    /// Whether this warp made `old` or waited for it, and has not synchronized since.
    #[inline(always)]
    pub(super) fn is_in_same_epoch(&self, old: &Record) -> bool {
        (old.block, usize::from(old.threads.first) / WARP) == (self.clocks.block, self.access.warp)
            && match (old.kind.is(Kind::ASYNC), self.access.kind.is(Kind::ASYNC)) {
                (false, _) => {
                    old.time == self.access.time || old.time >= self.clocks.now(self.access.warp)
                }
                (true, true) => old.time == self.access.time,
                (true, false) => self.clocks.have_just_waited(self.access.warp, old.time),
            }
    }

    /// Volatile accesses by which the lanes of a warp exchange data are no flags: they are right only
    /// if the lanes move in lockstep, which no GPU since sm_70 promises.
    #[inline(always)]
    fn may_assume_lockstep(&self, old: &Record, new: &Record) -> bool {
        let span = self.access.span;
        old.kind.is_volatile()
            && new.kind.is_volatile()
            && span.space == Space::Shared
            && self.is_in_same_epoch(old)
            && span.lanes.has(usize::from(old.threads.first) % WARP)
            && !span.is_uniform()
    }

    /// Looks for a pair of threads whose accesses race. Says whether there is none only because they
    /// store the same value.
    #[inline(never)]
    fn examine(&mut self, old: &Record, new: &Record, proxy: Proxy) -> bool {
        let (mut previous, mut agrees) = ((0..0, 0..0), false);
        let observed = if old.kind.is(Kind::SEEN) { self.observed } else { 0 };
        for byte in LaneMask(old.bytes & new.bytes & !observed) {
            let pair = (old.threads.at(byte as u32), new.threads.at(byte as u32));
            if std::mem::replace(&mut previous, pair.clone()) == pair {
                continue;
            }
            for (thread, other) in
                pair.1.flat_map(|thread| pair.0.clone().map(move |other| (thread, other)))
            {
                if self.precedes(old.epoch(other), thread, proxy) {
                    continue;
                } else if self.stores_the_same(old, new, other, thread % WARP) {
                    agrees = true;
                } else if !self.precedes_indirectly(old, other, thread, proxy) {
                    let in_flight = old.kind.is(Kind::ASYNC)
                        && old.block == self.clocks.block
                        && !self.clocks.has_waited(old.epoch(other));
                    let cause = match proxy != Proxy::Generic
                        && self.precedes(old.epoch(other), thread, Proxy::Generic)
                    {
                        true => Cause::Unfenced(proxy),
                        false if in_flight => Cause::InFlight,
                        false => Cause::Unordered,
                    };
                    self.report([(old, other), (new, thread)], byte as u32, cause);
                    return false;
                }
            }
        }
        agrees
    }

    /// Whether `earlier` happens before this access by `thread`.
    pub(super) fn precedes(&self, earlier: Epoch, thread: usize, proxy: Proxy) -> bool {
        let follows = self.sites[self.access.kind.site() as usize].annotations.follows_flags;
        let clock = || self.clocks.clock_for(thread, follows, self.access.span.space);
        self.clocks.precedes(earlier, thread, proxy)
            || clock().is_some_and(|clock| earlier.is_before(clock, proxy))
    }

    /// The same for the access of `other` in `old`, by way of a restricted fence or a sealed clock.
    #[cold]
    pub(super) fn precedes_indirectly(
        &mut self,
        old: &Record,
        other: usize,
        thread: usize,
        proxy: Proxy,
    ) -> bool {
        let [site, own] =
            [old.kind, self.access.kind].map(|kind| &self.sites[kind.site() as usize]);
        let Some(clock) =
            self.clocks.clock_for(thread, own.annotations.follows_flags, self.access.span.space)
        else {
            return false;
        };
        let earlier = old.epoch(other);
        let passes = |restriction| earlier.is_before_through(clock, proxy, restriction);
        if self.access.span.space == Space::Shared && passes(Restriction::SharedMemory)
            || site.initializes_mbarrier && passes(Restriction::MbarrierInit)
        {
            return true;
        }
        let (precedes, entry) = self.sealed.any_behind(clock, &earlier.keys(proxy), earlier.time);
        self.found.extend(entry.map(|entry| (clock.clone(), entry)));
        precedes
    }

    /// Each of `sides` is a record and one of its threads, the earlier first.
    #[cold]
    pub(super) fn report(&mut self, sides: [(&Record, usize); 2], byte: u32, cause: Cause) {
        let (span, [earlier, later]) =
            (self.access.span, sides.map(|(record, thread)| RaceSide::of(record, thread)));
        let address = span.address(later.thread % WARP) & !(SECTOR as u64 - 1) | u64::from(byte);
        self.races.push(Race { space: span.space, address, earlier, later, cause });
    }

    /// Whether `lane` stores what the thread `other` has stored, which is no race. Nor is it one if
    /// `other` has read what a third thread stored, as `lane` does.
    fn stores_the_same(&mut self, old: &Record, new: &Record, other: usize, lane: usize) -> bool {
        let (span, Some(Stored { values, .. })) = (self.access.span, self.access.stored) else {
            return false;
        };
        if old.kind.is_echo() {
            return self.unchanged().has(lane) && self.access.is_idempotent;
        } else if !old.kind.is(Kind::WRITES) {
            return self.unchanged().has(lane) && old.bytes & new.bytes & !self.agreed == 0;
        } else if !old.kind.is_store() || !self.access.is_idempotent {
            return false;
        }
        self.agreed |= old.bytes;
        let is_this_access = (old.block, old.time, old.kind.site())
            == (self.clocks.block, self.access.time, self.access.kind.site())
            && other / WARP == self.access.warp
            && span.lanes.has(other % WARP)
            && span.offsets.0[other % WARP] == span.offsets.0[lane];
        if is_this_access {
            self.access.store_alike(other % WARP, lane)
        } else if old.kind.is(Kind::ASYNC) {
            // What it stores may not be in memory yet.
            let same = |word: usize| {
                let address = span.offsets.0[lane];
                let theirs =
                    self.async_values.words()[address as usize / 4 + word] >> (address % 4 * 8);
                (theirs ^ values.words[word].0[lane]) & span.word_mask() == 0
            };
            span.space == Space::Shared
                && !self.async_values.words().is_empty()
                && (0..span.words()).all(same)
        } else {
            self.unchanged().has(lane)
        }
    }
}
