//! The accesses to some bytes that later ones could race with.
//!
//! Memory is cut into 32-byte sectors, each with a short list of records. One record stands for a
//! run of neighbouring lanes, so a coalesced access costs a few steps, and takes as much memory as it
//! touched, however small its elements are.

use std::ops::Range;

use smallvec::SmallVec;

use super::clock::Time;
use super::order::Moment;

pub(super) const SECTOR: usize = 32;

/// The time of an asynchronous copy that has not been waited for. Nothing is ordered after it.
pub(super) const IN_FLIGHT: Time = Time::MAX;

/// An access in the code, and what sort it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kind(u32);

impl Kind {
    pub(super) const WRITES: u32 = 1 << 24;
    /// It may conflict with other strong accesses without racing.
    pub(super) const STRONG: u32 = 1 << 25;
    /// It is strong only among the threads of its block.
    pub(super) const BLOCK_SCOPED: u32 = 1 << 26;
    pub(super) const VOLATILE: u32 = 1 << 27;
    pub(super) const MODIFIES: u32 = 1 << 28;
    pub(super) const ASYNCHRONOUS: u32 = 1 << 29;
    /// A strong access whose thread acts on the value that it finds. What is ordered after it is
    /// ordered after the strong writes that left that value, with or without fences.
    ///
    /// On a weak write, it says that what was there before the launch has been read.
    pub(super) const OBSERVES: u32 = 1 << 30;
    /// A read that a later shuffle or vote of its thread is taken to wait for.
    pub(super) const AWAITED: u32 = 1 << 31;

    pub(super) fn new(site: u32, flags: u32) -> Self {
        Self(site | flags)
    }

    pub(super) fn with(self, flag: u32) -> Self {
        Self(self.0 | flag)
    }

    pub(super) fn site(self) -> u32 {
        self.0 % Self::WRITES
    }

    #[inline(always)]
    pub(super) fn is(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    /// Accesses of one class race with the same things, so a later one can stand for an earlier.
    #[inline(always)]
    fn class(self) -> u32 {
        self.0 & (Self::WRITES | Self::STRONG)
    }

    #[inline(always)]
    pub(super) fn is_weak_write(self) -> bool {
        self.class() == Self::WRITES
    }

    /// Whether it writes without reading.
    #[inline(always)]
    pub(super) fn is_store(self) -> bool {
        self.0 & (Self::WRITES | Self::MODIFIES) == Self::WRITES
    }

    pub(super) fn action(self) -> &'static str {
        match (self.is(Self::WRITES), self.is(Self::STRONG) && !self.is(Self::VOLATILE)) {
            (true, _) if self.is(Self::ASYNCHRONOUS) => "asynchronous write",
            (false, _) if self.is(Self::ASYNCHRONOUS) => "asynchronous read",
            (true, true) => "atomic write",
            (true, false) => "write",
            (false, true) => "atomic read",
            (false, false) => "read",
        }
    }
}

/// Which threads of one warp accessed each byte of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Threads {
    pub first: u16,
    /// The distance between neighbouring threads' accesses. If 0, they all accessed every byte.
    pub stride: u8,
    /// The offset of the first thread's access, or with no stride, the number of threads.
    pub extent: u8,
}

impl Threads {
    pub(super) fn at(self, byte: u32) -> Range<usize> {
        let (first, extent) = (usize::from(self.first), usize::from(self.extent));
        match (byte as usize).saturating_sub(extent).checked_div(self.stride.into()) {
            Some(later) => first + later..first + later + 1,
            None => first..first + extent,
        }
    }

    /// Whether every byte has one thread, and the same one in both.
    #[inline(always)]
    pub(super) fn coincide(self, other: Self) -> bool {
        let origin = |of: Self| i32::from(of.extent) - i32::from(of.first) * i32::from(of.stride);
        match self.stride {
            0 => self == other && self.extent == 1,
            stride => stride == other.stride && origin(self) == origin(other),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// A bit for each byte of the sector.
    pub bytes: u32,
    pub block: u32,
    pub time: Time,
    pub kind: Kind,
    pub threads: Threads,
}

impl Record {
    #[inline(always)]
    pub(super) fn moment(&self, thread: usize) -> Moment {
        Moment { block: self.block, thread, time: self.time, awaited: self.kind.is(Kind::AWAITED) }
    }

    #[inline(always)]
    fn differs_only_in_bytes(&self, other: &Self) -> bool {
        (self.kind, self.threads, self.time, self.block)
            == (other.kind, other.threads, other.time, other.block)
    }
}

/// How an earlier record stands to a new one that it overlaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Precedes,
    /// It may not precede it.
    Concurrent,
    /// Both are stores of one instruction, whose lanes may all read the value back.
    Sibling,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sector(pub SmallVec<[Record; 1]>);

impl Sector {
    /// Adds `new`, and drops what is `obsolete` or what `new` makes needless.
    ///
    /// A byte keeps its last weak write. Of each other class it keeps the latest access and the
    /// oldest that is concurrent with it: any thread differs from one of the two. Other concurrent
    /// accesses stay if they are among the sector's first `room` records.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        mut new: Record,
        room: usize,
        obsolete: impl Fn(&Record) -> bool,
        mut relate: impl FnMut(&Record) -> Relation,
    ) {
        let (touched, crowded) = (new.bytes, self.0.len() > SECTOR);
        let (mut witnessed, mut emptied) = (0, 0);
        for (place, old) in self.0.iter_mut().enumerate() {
            let overlap = old.bytes & touched;
            if obsolete(old) {
                old.bytes = 0;
            } else if overlap != 0 {
                old.bytes &= !match relate(old) {
                    Relation::Sibling if !crowded => 0,
                    _ if new.kind.is_weak_write() => overlap,
                    Relation::Concurrent
                        if new.kind.is(Kind::OBSERVES)
                            && old.kind.class() == Kind::WRITES | Kind::STRONG =>
                    {
                        overlap
                    }
                    _ if old.kind.class() != new.kind.class() => 0,
                    Relation::Precedes => overlap,
                    _ => {
                        let needless = if place < room { 0 } else { overlap & witnessed };
                        witnessed |= overlap;
                        needless
                    }
                };
            }
            if old.differs_only_in_bytes(&new) {
                new.bytes |= std::mem::take(&mut old.bytes);
            }
            emptied += usize::from(old.bytes == 0);
        }
        match &mut self.0[..] {
            [.., last] if emptied == 1 && last.bytes == 0 => *last = new,
            _ => {
                if emptied > 0 {
                    self.0.retain(|old| old.bytes != 0);
                }
                self.0.push(new);
            }
        }
    }

    /// The bytes that have been stored to.
    pub(super) fn stored(&self) -> u32 {
        let stores = self.0.iter().filter(|record| record.kind.is_store());
        stores.fold(0, |bytes, record| bytes | record.bytes)
    }

    /// The bytes that were read before anything was stored to them.
    #[inline(always)]
    pub(super) fn first_read(&self) -> u32 {
        self.0.iter().rfold(0, |bytes, record| match record.kind {
            kind if kind.is_store() && !kind.is(Kind::OBSERVES) => bytes & !record.bytes,
            _ => bytes | record.bytes,
        })
    }

    /// Keeps every weak write, and for the other bytes the oldest write or else the oldest read.
    ///
    /// If that one's block has ended and blocks do not communicate, whatever races with those that
    /// are dropped races with it too.
    pub(super) fn thin(&mut self) {
        let kept = self.0.iter().filter(|record| record.kind.is_weak_write());
        let mut covered = kept.fold(0, |covered, record| covered | record.bytes);
        for writes in [true, false] {
            for Record { bytes, kind, threads, .. } in &mut self.0 {
                if kind.is(Kind::WRITES) == writes && !kind.is_weak_write() {
                    *bytes &= !covered;
                    covered |= *bytes;
                    threads.extent = if threads.stride == 0 { 1 } else { threads.extent };
                }
            }
        }
        self.0.retain(|record| record.bytes != 0);
    }
}
