//! Compares one warp's access with the history, and adds it.

use twinhal_base::vector_clock::Timestamp;

use super::classify::may_conflict;
use super::clock::Clock;
use super::happens_before::BlockClocks;
use super::history::History;
use super::overflow::{Deltas, Group, Overflow};
use super::race::{Cause, Race};
use super::record::{Kind, Record};
use super::retention::Retention;
use super::scope::Topology;
use super::sealed::SealedClocks;
use super::sector::Sector;
use super::warp_access::WarpAccess;
use crate::ir::{Proxy, Scope};
use crate::isa::Space;
use crate::lanes::{LaneMask, widest};
use crate::memory::{SECTOR, Scratchpad};
use crate::passes::{Site, Synchronization};

/// How many records a sector of each memory has room for, beyond two for a byte.
const ROOM_IN_SHARED: usize = 15;
const ROOM_IN_GLOBAL: usize = 7;
/// Where blocks synchronize, the overflow outlasts them, and a sector has to afford its part of that too.
const ROOM_BESIDE_OVERFLOW: usize = 1;

/// An access that is being checked, and what it is checked by.
pub(super) struct Detector<'a> {
    pub access: WarpAccess<'a>,
    /// What asynchronous writes have put in shared memory, or are going to.
    pub async_values: &'a Scratchpad,
    pub clocks: &'a BlockClocks,
    pub sealed: &'a mut SealedClocks,
    /// Entries that have been hard to find behind the links of some of the warp's clocks.
    pub found: &'a mut Vec<(Clock, Timestamp)>,
    pub synchronization: Synchronization,
    pub orders_blocks: bool,
    pub sites: &'a [Site],
    pub topology: &'a Topology,
    pub races: &'a mut Vec<Race>,
    /// The bytes of the sector at hand to which an unordered store has given the same value.
    pub agreed: u32,
    /// Those at which the access follows one that has observed the strong writes that are [seen](Kind::SEEN).
    pub observed: u32,
    /// The lanes in which a store changes nothing, once that has been asked.
    pub unchanged: Option<LaneMask>,
}

impl<'a> Detector<'a> {
    /// `shared` is the history of the block's shared memory, and `global` that of the rest. `overflow` is
    /// that of the one that is accessed.
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        shared: &mut [Sector],
        global: &mut History,
        overflow: &mut Overflow,
    ) {
        widest!({
            let is_shared = self.access.span.space == Space::Shared;
            let retention = self.retention();
            let mut lanes = self.access.span.lanes;
            while let Some((address, record)) = self.access.next_run(&mut lanes) {
                if is_shared {
                    let sector = &mut shared[address as usize / SECTOR];
                    match &mut sector.0[..] {
                        [old]
                            if overflow.is_empty()
                                && (is_obsolete(old, self.clocks, self.synchronization)
                                    || record.overwrites_own_read(old)) =>
                        {
                            *old = record
                        }
                        _ => self.record(sector, address, record, &retention, overflow),
                    }
                } else {
                    global.add(
                        address,
                        record,
                        overflow.is_empty(),
                        #[inline(always)]
                        |sector| self.record(sector, address, record, &retention, overflow),
                    );
                }
            }
        });
    }

    #[inline(always)]
    pub(super) fn retention(&self) -> Retention<'a> {
        let is_shared = self.access.span.space == Space::Shared;
        let room = match () {
            () if is_shared => ROOM_IN_SHARED,
            () if self.orders_blocks => ROOM_BESIDE_OVERFLOW,
            () => ROOM_IN_GLOBAL,
        };
        let has_peers = !is_shared || self.synchronization.reaches_peers;
        Retention::new(self.sites, self.synchronization, self.orders_blocks && has_peers, room)
    }

    #[inline(always)]
    pub(super) fn record(
        &mut self,
        sector: &mut Sector,
        address: u64,
        mut new: Record,
        retention: &Retention<'_>,
        overflow: &mut Overflow,
    ) {
        let (clocks, shared) = (self.clocks, self.access.span.space == Space::Shared);
        if self.synchronization.has_strong_accesses {
            self.observed = self.observed_bytes(sector, overflow, address, &new);
        }
        if self.access.is_read_only {
            self.find_stale_read(sector, &new);
        }
        if !new.kind.is(Kind::WRITES | Kind::STRONG | Kind::ASYNC) {
            for old in &sector.0 {
                if old.kind.is_store() && self.is_in_same_epoch(old) {
                    new.bytes &= !read_back(old, &new);
                }
            }
            if new.bytes == 0 {
                return;
            }
        } else if new.kind.is_weak_write() && !shared && sector.first_read() & new.bytes != 0 {
            new.kind = new.kind.with(Kind::OBSERVES);
        } else if self.access.is_update {
            // A race on an update is reported once, at its store.
            let loads = sector
                .0
                .iter_mut()
                .filter(|old| old.kind.is_volatile() && !old.kind.is(Kind::WRITES | Kind::STRONG));
            loads.filter(|old| new.repeats(old)).for_each(|old| old.bytes &= !new.bytes);
        }
        self.agreed = 0;
        let synchronization = self.synchronization;
        let obsolete = |old: &Record| shared && is_obsolete(old, clocks, synchronization);
        // What is about to go to the overflow is compared here, and only once.
        let mut crowded_out = Vec::new();
        sector.add(
            new,
            retention,
            obsolete,
            #[inline(always)]
            |old| self.relate(old, &new),
            |old| crowded_out.push(old),
        );
        if !overflow.is_empty() {
            overflow.visit(address, |group, deltas| self.compare_group(group, deltas, &new));
        }
        crowded_out.iter().for_each(|&old| overflow.push(address, old));
        if new.kind.is_observer() && !overflow.is_empty() {
            overflow.mark_seen(address, new.bytes);
        }
    }

    pub(super) fn unchanged(&mut self) -> LaneMask {
        let WarpAccess { span, stored, .. } = self.access;
        *self
            .unchanged
            .get_or_insert_with(|| stored.map_or(LaneMask::NONE, |it| it.unchanged(span)))
    }

    /// The bytes of `new` whose threads each follow an observer, if a write that was seen could race with it.
    #[inline(never)]
    fn observed_bytes(
        &self,
        sector: &Sector,
        overflow: &Overflow,
        address: u64,
        new: &Record,
    ) -> u32 {
        let could_race = |old: &Record| {
            old.kind.is(Kind::SEEN) && !may_conflict(old, new, self.sites, self.topology)
        };
        let overlapping =
            overflow.groups(address).iter().filter(|group| group.bytes & new.bytes != 0);
        let inline = sector.0.iter().filter(|old| old.bytes & new.bytes != 0);
        if !inline.clone().chain(overlapping.clone().map(|group| &group.first)).any(could_race) {
            return 0;
        }
        let overflowed = overlapping.filter(|group| group.first.kind.is_observer());
        let observers = (inline.copied().filter(|old| old.kind.is_observer()))
            .chain(overflowed.flat_map(|group| group.records(&overflow.deltas)));
        let follows_observer = |&byte: &usize| {
            new.threads.at(byte as u32).all(|thread| {
                observers.clone().filter(|old| old.bytes >> byte & 1 != 0).any(|old| {
                    old.threads
                        .at(byte as u32)
                        .any(|other| self.precedes(old.epoch(other), thread, self.access.proxy))
                })
            })
        };
        LaneMask(new.bytes).filter(follows_observer).collect::<LaneMask>().0
    }

    /// Compares `new` with records in the overflow, and gives the bytes for which it makes them needless.
    fn compare_group(&mut self, group: &mut Group, deltas: &Deltas, new: &Record) -> u32 {
        let (first, clocks) = (group.first, self.clocks);
        if group.bytes & new.bytes == 0
            || !(first.kind.is(Kind::WRITES) || new.kind.is(Kind::WRITES))
            || first.kind.is_echo()
                && self.access.is_idempotent
                && self.unchanged().includes(self.access.span.lanes)
        {
            return 0;
        }
        let all_may_conflict = may_conflict(&first, new, self.sites, self.topology)
            && (group.is_of_one_block || first.kind.scope().min(new.kind.scope()) == Scope::Gpu);
        let is_observed =
            first.kind.is(Kind::SEEN) && group.bytes & new.bytes & !self.observed == 0;
        if !all_may_conflict && !is_observed && group.precedes != Some(clocks.block) {
            let precedes = |old: Record| {
                LaneMask(old.bytes)
                    .flat_map(|byte| old.threads.at(byte as u32))
                    .all(|thread| clocks.precedes_block(old.epoch(thread)))
            };
            if self.access.proxy == Proxy::Generic && group.records(deltas).all(precedes) {
                group.precedes = Some(clocks.block);
            } else {
                group
                    .records(deltas)
                    .filter(|old| old.bytes & new.bytes != 0)
                    .for_each(|old| _ = self.relate(&old, new));
            }
        }
        if new.kind.is_weak_write() || new.kind.absorbs(first.kind) { new.bytes } else { 0 }
    }

    /// Looks for a write that comes before `new`, which is a load through the read-only cache. One that is
    /// not ordered with it is left to be found as a race.
    #[inline(never)]
    fn find_stale_read(&mut self, sector: &Sector, new: &Record) {
        for old in
            sector.0.iter().filter(|old| old.kind.is(Kind::WRITES) && old.bytes & new.bytes != 0)
        {
            let byte = (old.bytes & new.bytes).trailing_zeros();
            let [other, thread] = [old, new].map(|record| record.threads.at(byte).start);
            if !may_conflict(old, new, self.sites, self.topology)
                && (self.precedes(old.epoch(other), thread, Proxy::Generic)
                    || old.kind.is(Kind::SEEN) && self.observed >> byte & 1 != 0
                    || self.precedes_indirectly(old, other, thread, Proxy::Generic))
            {
                return self.report([(old, other), (new, thread)], byte, Cause::ReadOnlyCache);
            }
        }
    }
}

/// Whether nothing can race with a record of shared memory any more.
///
/// If no other block sees that memory, what is behind a barrier is gone for good. But a barrier does
/// not make a write visible to another proxy.
#[inline(always)]
fn is_obsolete(old: &Record, clocks: &BlockClocks, kernel: Synchronization) -> bool {
    !kernel.reaches_peers
        && (old.block != clocks.block
            || clocks.precedes_barrier(old.epoch(old.threads.first.into()))
                && !(kernel.is_asynchronous && old.kind.is(Kind::WRITES)))
}

/// The bytes that `read`'s threads have just stored themselves, in `write`. Whatever races with
/// reading them races with that store too, unless it stored the same value.
#[inline(always)]
fn read_back(write: &Record, read: &Record) -> u32 {
    let overlap = write.bytes & read.bytes;
    if write.threads.coincide(read.threads) {
        return overlap;
    }
    let stored_by_readers = |&byte: &usize| {
        let (writers, readers) = (write.threads.at(byte as u32), read.threads.at(byte as u32));
        writers.start <= readers.start && readers.end <= writers.end
    };
    LaneMask(overlap).filter(stored_by_readers).collect::<LaneMask>().0
}
