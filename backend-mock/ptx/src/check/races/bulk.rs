//! The accesses that a unit makes for one thread, as in a bulk copy or a `wgmma`, and what has to be over before
//! a block's shared memory goes away.
//!
//! Such an access is long, and meets the same few earlier ones in sector after sector. So each of those is
//! compared with it once.

use smallvec::SmallVec;

use super::clock::{Epoch, Group, Time, is_of_proxy, queue_of};
use super::detector::Detector;
use super::happens_before::BlockClocks;
use super::history::History;
use super::overflow::Overflow;
use super::race::{Cause, Race, RaceSide};
use super::record::{Kind, Record, Threads};
use super::sector::Sector;
use crate::exec::{Issuer, Queue};
use crate::ir::Proxy;
use crate::isa::Space;
use crate::lanes::WARP;
use crate::memory::SECTOR;
use crate::rules::FollowsFlags;

/// Tells the accesses that one entry of a clock stands for.
type Origin = (u32, Time, Kind, u16);

impl Detector<'_> {
    /// Does what [`run`](Self::run) does.
    #[inline(never)]
    pub(super) fn run_for(
        &mut self,
        issuer: Issuer,
        shared: &mut [Sector],
        global: &mut History,
        overflow: &mut Overflow,
    ) {
        let (access, retention) = (self.access, self.retention());
        let (span, thread) = (access.span, access.warp * WARP + issuer.lane);
        let threads = Threads { first: thread as u16, stride: 0, extent: 1 };
        let mut earlier = SmallVec::<[Origin; 8]>::new();
        let mut lanes = span.lanes.into_iter().peekable();
        let bytes_at = |address: u64| (u32::MAX >> (32 - span.bytes)) << (address % SECTOR as u64);
        while let Some(address) = lanes.next().map(|lane| span.address(lane)) {
            let (start, mut bytes) = (address - address % SECTOR as u64, bytes_at(address));
            while let Some(lane) = lanes.next_if(|&it| span.address(it) ^ start < SECTOR as u64) {
                bytes |= bytes_at(span.address(lane));
            }
            let new = Record {
                bytes,
                block: access.block,
                time: access.time,
                kind: access.kind,
                threads,
            };
            let known = self.races.len();
            if span.space != Space::Shared {
                global.add(address, new, overflow.is_empty(), |it| {
                    self.record(it, address, new, &retention, overflow)
                });
            } else {
                let sector = &mut shared[address as usize / SECTOR];
                let is_plain = !new.kind.is(Kind::STRONG)
                    && (overflow.is_empty() || overflow.groups(address).is_empty())
                    && sector.0.iter().all(|old| self.is_plainly_fine(old, &new, &mut earlier));
                match (is_plain, issuer.is_recorded) {
                    (true, true) => add(sector, new),
                    (true, false) => {}
                    (false, true) => self.record(sector, address, new, &retention, overflow),
                    (false, false) => {
                        let overlapping = sector.0.iter().filter(|old| old.bytes & bytes != 0);
                        overlapping.for_each(|old| _ = self.relate(old, &new));
                    }
                }
            }
            for race in &mut self.races[known..] {
                race.address = start + race.address % SECTOR as u64;
            }
        }
    }

    /// Whether `old` does not conflict with `new`, or happens before it as those that are `earlier` do.
    #[inline(always)]
    fn is_plainly_fine(
        &self,
        old: &Record,
        new: &Record,
        earlier: &mut SmallVec<[Origin; 8]>,
    ) -> bool {
        if old.bytes & new.bytes == 0 || !(old.kind.is(Kind::WRITES) || new.kind.is(Kind::WRITES)) {
            return true;
        }
        let is_alone = (old.threads.stride, old.threads.extent) == (0, 1);
        let actors = if is_alone { old.threads.first } else { !(old.threads.first / WARP as u16) };
        let origin = (old.block, old.time, old.kind, actors);
        earlier.contains(&origin) || {
            let (epoch, proxy) =
                (old.epoch(old.threads.first.into()), self.fence_needed_after(old));
            let thread = new.threads.first.into();
            let clock = self.clocks.clock_for(thread, FollowsFlags::Never, Space::Shared);
            let covers = |group| clock.is_some_and(|clock| epoch.is_before_in(clock, group, proxy));
            let precedes = self.clocks.precedes_warp(epoch, self.access.warp, proxy)
                || [Group::Block, Group::Warp(epoch.thread / WARP)].into_iter().any(covers)
                || is_alone && self.precedes(epoch, thread, proxy);
            earlier.extend(precedes.then_some(origin));
            precedes
        }
    }
}

/// Adds a weak access that follows all that it conflicts with.
#[inline(always)]
fn add(sector: &mut Sector, mut new: Record) {
    let (bytes, mut emptied) = (new.bytes, None);
    for (place, old) in sector.0.iter_mut().enumerate() {
        let is_same_reader = (old.block, old.threads) == (new.block, new.threads)
            && old.kind.is(Kind::ASYNC)
            && !old.kind.is(Kind::WRITES)
            && queue_of(old.time) == queue_of(new.time);
        if old.differs_only_in_bytes(&new) {
            new.bytes |= std::mem::take(&mut old.bytes);
        } else if new.kind.is(Kind::WRITES) || is_same_reader {
            old.bytes &= !bytes;
        }
        emptied = emptied.or((old.bytes == 0).then_some(place));
    }
    match emptied {
        Some(place) if place + 1 == sector.0.len() => sector.0[place] = new,
        Some(_) => {
            sector.0.retain(|old| old.bytes != 0);
            sector.0.push(new);
        }
        None => sector.0.push(new),
    }
}

/// An access to the `shared` memory of a block that has ended, which nothing orders before that end: by another
/// block, or by a bulk copy. The block's `clocks` have passed a last barrier.
pub(super) fn find_outliving(
    clocks: &BlockClocks,
    shared: &[Sector],
    overflow: &Overflow,
) -> Option<Race> {
    let clock = clocks.clock_for(0, FollowsFlags::Always, Space::Shared);
    let is_over = |epoch: Epoch| clock.is_some_and(|clock| epoch.is_before(clock, Proxy::Generic));
    let mut last = None;
    for (start, sector) in (0..).step_by(SECTOR).zip(shared) {
        let groups = if overflow.is_empty() { &[] } else { overflow.groups(start) };
        let overflowed = groups.iter().flat_map(|group| group.records(&overflow.deltas));
        for old in sector.0.iter().copied().chain(overflowed) {
            let is_copy = old.kind.is(Kind::ASYNC)
                && is_of_proxy(old.time, Proxy::Async)
                && queue_of(old.time) != Queue::WGMMA.code();
            let is_remote = old.block != clocks.block && !old.kind.is(Kind::SEEN);
            let origin = Some((old.block, old.time, old.kind, old.threads));
            if !(is_copy || is_remote) || std::mem::replace(&mut last, origin) == origin {
                continue;
            }
            let bytes = (0..SECTOR as u32).filter(|byte| old.bytes >> byte & 1 != 0);
            let mut parts = bytes.flat_map(|byte| old.threads.at(byte).map(move |it| (byte, it)));
            if let Some((byte, thread)) = parts.find(|&(_, thread)| !is_over(old.epoch(thread))) {
                let (side, address) = (RaceSide::of(&old, thread), start + u64::from(byte));
                let cause = Cause::OutlivesBlock { is_remote };
                return Some(Race {
                    space: Space::Shared,
                    address,
                    earlier: side,
                    later: side,
                    cause,
                });
            }
        }
    }
    None
}
