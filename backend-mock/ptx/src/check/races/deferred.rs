//! Accesses to shared memory that are not in the history yet, as they plainly do not race.
//!
//! Between two barriers, the usual kernel only reads a word of shared memory, only updates it atomically, or
//! leaves it to one thread. Such accesses are only listed, and the list is thrown away at the next barrier.
//! Before any other access to the same memory is checked, the list goes into the history.
//!
//! That accesses are apart shows in their [zones](Span::zones), or failing that in the [`Owners`] of their
//! bytes.

use super::clock::Time;
use super::record::Kind;
use crate::isa::Space;
use crate::lanes::{LaneMask, RUN, VectorRegister, WARP, widest};
use crate::memory::{Owners, Span, zone_shift};
use crate::passes::{Burst, BurstLoad};

/// The most accesses that are listed, and the most that have an address for each lane: under 2 MiB in all.
const MAX_LISTED: usize = 8192;
const MAX_SCATTERED: usize = 4096;

/// Accesses of one class do not race with each other, except for writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Read,
    /// An atomic update.
    Update,
    Write,
}

/// An access, apart from its addresses.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub class: Class,
    pub warp: u8,
    pub kind: Kind,
    pub time: Time,
}

/// What is to be done about an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Deferred,
    Record,
    /// The listed accesses have to go into the history first.
    RecordAll,
}

#[derive(Clone, Copy, Debug)]
struct Listed {
    stamp: Stamp,
    zones: u64,
    lanes: LaneMask,
    bytes: u8,
    addresses: Addresses,
    /// If it stands for a burst, how many loads that has, and where they are in [`DeferredAccesses::loads`].
    loads: (u8, u16),
}

#[derive(Clone, Copy, Debug)]
enum Addresses {
    /// The lanes are neighbours, and their accesses lie side by side from here on.
    Dense(u32),
    /// Where each run starts, and the stride within them.
    Runs([u32; WARP / RUN], u8),
    /// An index into [`DeferredAccesses::scattered`].
    Scattered(u32),
}

/// The zones that each class has touched.
#[derive(Clone, Copy, Debug, Default)]
struct Touched([u64; 3]);

impl Touched {
    #[inline(always)]
    fn by(&mut self, class: Class) -> &mut u64 {
        &mut self.0[class as usize]
    }

    /// Those in which an access of `class` could race.
    #[inline(always)]
    fn against(&self, class: Class) -> u64 {
        let [read, updated, written] = self.0;
        match class {
            Class::Read => written | updated,
            Class::Update => written | read,
            Class::Write => written | read | updated,
        }
    }
}

/// How much of the list the owners know of.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    next: usize,
    /// The zones of the reads that have been passed over for being near no write, and the first of those.
    skipped: u64,
    first_skipped: usize,
}

#[derive(Debug, Default)]
pub(super) struct DeferredAccesses {
    list: Vec<Listed>,
    scattered: Vec<VectorRegister>,
    loads: Vec<BurstLoad>,
    zone_shift: u32,
    listed: Touched,
    /// By the accesses in the history that a later one could race with.
    recorded: Touched,
    /// Where asynchronous copies go, which stay in flight across barriers.
    copied: u64,
    owners: Owners,
    progress: Progress,
}

impl DeferredAccesses {
    pub(super) fn start(&mut self, shared_bytes: usize) {
        (self.zone_shift, self.copied) = (zone_shift(shared_bytes), 0);
        self.owners.start(shared_bytes);
        self.pass_barrier();
    }

    /// Forgets what is behind a barrier of the whole block.
    #[inline(always)]
    pub(super) fn pass_barrier(&mut self) {
        self.clear();
        self.recorded = Touched::default();
        *self.recorded.by(Class::Write) = self.copied;
    }

    /// Takes note of an access, and lists it if it `may_wait` and can be part of no race yet.
    #[inline(always)]
    pub(super) fn add(&mut self, span: &Span, stamp: Stamp, may_wait: bool) -> Verdict {
        let (zones, class) = (span.zones(0, self.zone_shift), stamp.class);
        if may_wait && self.has_room() && self.recorded.against(class) & zones == 0 {
            // The lanes of one store may race with each other.
            let is_apart = self.listed.against(class) & zones == 0
                && (class != Class::Write || span.contiguous);
            self.push(span, stamp, zones, (0, 0));
            if is_apart || self.is_last_exclusive() {
                *self.listed.by(class) |= zones;
                return Verdict::Deferred;
            }
            self.list.pop();
            *self.recorded.by(class) |= zones;
            return Verdict::RecordAll;
        }
        *self.recorded.by(class) |= zones;
        self.copied |= if stamp.kind.is(Kind::ASYNC) && class == Class::Write { zones } else { 0 };
        // Even reads are recorded in their order, as a later one takes the place of an earlier.
        if self.listed.against(Class::Write) & zones == 0 {
            Verdict::Record
        } else {
            Verdict::RecordAll
        }
    }

    /// Lists all of a burst's reads, of which `span` has the lowest, if nothing near them is written. Says so.
    #[inline(always)]
    pub(super) fn add_burst(&mut self, span: &Span, stamp: Stamp, burst: &Burst) -> bool {
        let zones = span.zones(burst.reach, self.zone_shift);
        let written = self.listed.against(Class::Read) | self.recorded.against(Class::Read);
        let Ok(start) = u16::try_from(self.loads.len()) else { return false };
        if written & zones != 0 || !self.has_room() {
            return false;
        }
        self.push(span, stamp, zones, (burst.loads.len() as u8, start));
        self.loads.extend_from_slice(&burst.loads);
        *self.listed.by(Class::Read) |= zones;
        true
    }

    /// Gives `record` each listed access in order, and empties the list.
    pub(super) fn drain(&mut self, mut record: impl FnMut(&Span, Stamp)) {
        for listed in &self.list {
            for (site, displacement) in listed.parts(&self.loads) {
                let offsets = listed.offsets(&self.scattered, displacement);
                let span = Span::new(Space::Shared, 0, &offsets, listed.lanes, listed.bytes.into());
                record(&span, Stamp { kind: listed.stamp.kind.at(site), ..listed.stamp });
            }
            *self.recorded.by(listed.stamp.class) |= listed.zones;
        }
        self.clear();
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        self.list.len() < MAX_LISTED && self.scattered.len() < MAX_SCATTERED
    }

    #[inline(always)]
    fn push(&mut self, span: &Span, stamp: Stamp, zones: u64, loads: (u8, u16)) {
        let (addresses, bytes) = (self.keep_addresses(span), span.bytes as u8);
        self.list.push(Listed { stamp, zones, lanes: span.lanes, bytes, addresses, loads });
    }

    #[inline(always)]
    fn keep_addresses(&mut self, span: &Span) -> Addresses {
        let offsets = &span.offsets.0;
        if span.is_dense() {
            Addresses::Dense(span.lowest)
        } else if span.is_uniform() {
            Addresses::Runs([span.lowest; 4], 0)
        } else if let Some(stride) = span.run_stride {
            Addresses::Runs([offsets[0], offsets[RUN], offsets[2 * RUN], offsets[3 * RUN]], stride)
        } else {
            self.scattered.push(span.offsets);
            Addresses::Scattered(self.scattered.len() as u32 - 1)
        }
    }

    /// Whether every byte that is written is still one thread's alone, with the last access on the list.
    #[inline(always)]
    fn is_last_exclusive(&mut self) -> bool {
        let Self { list, scattered, loads, listed, owners, progress, .. } = self;
        let Some(&Listed { stamp: Stamp { class, .. }, zones, .. }) = list.last() else {
            return true;
        };
        if class == Class::Update || *listed.by(Class::Update) & zones != 0 {
            return false;
        }
        let mut wanted = *listed.by(Class::Write) | if class == Class::Write { zones } else { 0 };
        if progress.skipped & wanted != 0 {
            (*progress, wanted) =
                (Progress { next: progress.first_skipped, ..Progress::default() }, !0);
        }
        widest!({
            while let Some(access) = list.get(progress.next) {
                let (writes, bytes) = (access.stamp.class == Class::Write, access.bytes.into());
                if writes && owners.fit(bytes) {
                    *progress = Progress::default();
                    continue;
                }
                if access.stamp.class == Class::Update {
                    // Nothing else is listed in its zones.
                } else if access.zones & wanted == 0 {
                    if progress.skipped == 0 {
                        progress.first_skipped = progress.next;
                    }
                    progress.skipped |= access.zones;
                } else if !access.claim(owners, scattered, loads) {
                    return false;
                }
                progress.next += 1;
            }
            true
        })
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.list.clear();
        self.scattered.clear();
        self.loads.clear();
        self.owners.clear();
        (self.listed, self.progress) = Default::default();
    }
}

impl Listed {
    /// The site and the displacement of each access that it stands for.
    #[inline(always)]
    fn parts(&self, loads: &[BurstLoad]) -> impl Iterator<Item = (u32, u32)> {
        let (count, start) = (usize::from(self.loads.0), usize::from(self.loads.1));
        (0..count.max(1)).map(move |index| match count {
            0 => (self.stamp.kind.site(), 0),
            _ => (loads[start + index].site, loads[start + index].displacement),
        })
    }

    /// Adds it to `owners`, and says whether each written byte still has one.
    #[inline(always)]
    fn claim(
        &self,
        owners: &mut Owners,
        scattered: &[VectorRegister],
        loads: &[BurstLoad],
    ) -> bool {
        let Self { stamp, lanes, bytes, .. } = *self;
        for (_, displacement) in self.parts(loads) {
            let claim = owners.claim(stamp.warp.into(), bytes.into(), stamp.class == Class::Write);
            let is_exclusive = match self.addresses {
                Addresses::Dense(lowest) => claim.range(lowest + displacement, lanes),
                Addresses::Scattered(index) if displacement == 0 => {
                    claim.each(&scattered[index as usize], lanes)
                }
                _ => claim.each(&self.offsets(scattered, displacement), lanes),
            };
            if !is_exclusive {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    fn offsets(&self, scattered: &[VectorRegister], displacement: u32) -> VectorRegister {
        let lowest = match self.addresses {
            Addresses::Dense(start) => VectorRegister::from_fn(|lane| {
                let steps = (lane as u32).wrapping_sub(self.lanes.lowest() as u32);
                start.wrapping_add(steps.wrapping_mul(self.bytes.into()))
            }),
            Addresses::Runs(starts, stride) => VectorRegister::from_fn(|lane| {
                starts[lane / RUN] + (lane % RUN) as u32 * u32::from(stride)
            }),
            Addresses::Scattered(index) => scattered[index as usize],
        };
        VectorRegister::from_fn(|lane| lowest.0[lane].wrapping_add(displacement))
    }
}
