//! Finds data races in shared and global memory, by tracking which accesses happen before which.
//!
//! A verdict depends on the synchronization that the kernel performs, not on how its warps happened
//! to be interleaved, so one run finds a race that the GPU would show once in a million.

mod clock;
mod deferred;
mod history;
mod judge;
mod marks;
mod order;
mod sector;

use clock::Clock;
use deferred::{Deferred, Note};
pub(crate) use history::History;
use judge::{Judge, cooperate, updates};
use order::Release;
pub(crate) use order::{Knowledge, Order};
use rustc_hash::FxHashMap;
use sector::{IN_FLIGHT, Kind, Record, SECTOR, Sector};

use crate::lanes::LaneMask;
use crate::launch::Checks;
use crate::link::{Part, Site};
use crate::memory::{Payload, Span};
use crate::program::{Access, Scope, Strength};
use crate::report::Space;

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
    /// An atomic read and write. `returns` says whether the thread uses the old value.
    Modify {
        returns: bool,
    },
    /// An asynchronous copy is now free to write.
    StartCopy,
    FinishCopy,
}

impl Effect {
    pub(crate) fn action(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write | Self::StartCopy | Self::FinishCopy => "write",
            Self::Modify { .. } => "atomic update",
        }
    }
}

/// A warp's access to shared or global memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation<'a> {
    pub warp: usize,
    pub access: &'a Access,
    pub span: &'a Span,
    pub effect: Effect,
    /// For a store, its values, and the lanes in which memory holds them already.
    pub stored: Option<(&'a Payload, LaneMask)>,
}

impl Observation<'_> {
    #[inline(always)]
    fn kind(&self, sites: &[Site]) -> Kind {
        let effect = match self.effect {
            Effect::Read => 0,
            Effect::Write => Kind::WRITES,
            Effect::Modify { .. } => Kind::WRITES | Kind::MODIFIES,
            Effect::StartCopy | Effect::FinishCopy => Kind::WRITES | Kind::ASYNCHRONOUS,
        };
        let (site, purpose) = (self.access.site, sites[self.access.site as usize].purpose);
        let flag = |flag, holds| if holds { flag } else { 0 };
        let strong = Kind::STRONG | flag(Kind::OBSERVES, purpose.signals);
        let strength = match (self.access.ordering.strength, purpose.part) {
            (Strength::Weak | Strength::Uncached, _) => 0,
            // Data that is loaded as volatile still has to be there before it is read.
            (Strength::Volatile, Part::Data) if effect == 0 => Kind::VOLATILE,
            // It would go on with an older value too, so it is not ordered after the one it finds.
            (Strength::Volatile, Part::Update) => Kind::VOLATILE | Kind::STRONG,
            (Strength::Volatile, _) => Kind::VOLATILE | strong,
            (Strength::Atomic(Scope::Block), _) => strong | Kind::BLOCK_SCOPED,
            (Strength::Atomic(Scope::Device), _) => strong,
        };
        // Cooperative groups have a warp read one word, shuffle other values, and overwrite the word.
        let awaited =
            purpose.awaited && effect != Kind::WRITES || effect == 0 && self.span.is_uniform();
        Kind::new(site, effect | strength | flag(Kind::AWAITED, awaited))
    }
}

/// One side of a race.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Party {
    pub action: &'static str,
    pub site: u32,
    pub block: u32,
    pub thread: usize,
    /// Whether it is an asynchronous copy that has not been waited for.
    pub in_flight: bool,
}

impl Party {
    fn of(record: &Record, thread: usize) -> Self {
        let Record { kind, block, time, .. } = *record;
        Self {
            action: kind.action(),
            site: kind.site(),
            block,
            thread,
            in_flight: time == IN_FLIGHT,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Conflict {
    pub space: Space,
    pub address: u64,
    pub earlier: Party,
    pub later: Party,
}

/// What a thread learns by reading a flag.
#[derive(Debug, Default)]
struct Message {
    released: Release,
    /// The block to which `released.to_block` is addressed.
    block: u32,
}

/// What the flags in one memory tell their readers, by address.
#[derive(Debug, Default)]
pub(crate) struct Messages(FxHashMap<u64, Message>);

impl Messages {
    /// Includes all the clocks of this host thread, as they share their parts with those here.
    pub(crate) fn host_bytes(&self) -> u64 {
        (self.0.capacity() * size_of::<(u64, Message)>() + clock::host_bytes()) as u64
    }
}

/// What is known about one block's threads and shared memory.
#[derive(Debug, Default)]
pub(crate) struct BlockRaces {
    pub order: Order,
    shared: Vec<Sector>,
    deferred: Deferred,
    messages: Messages,
}

impl BlockRaces {
    pub(crate) fn new(checks: Checks) -> Self {
        Self { order: Order::new(checks.strict), ..Self::default() }
    }

    /// Starts on another block. The records of the last are dropped as they are met.
    pub(crate) fn restart(&mut self, block: u32, warps: usize, shared_bytes: usize) {
        self.order.restart(block, warps);
        self.shared.resize(shared_bytes.div_ceil(SECTOR), Sector::default());
        self.messages.0.clear();
        self.deferred.restart(shared_bytes);
    }

    /// Takes note of an access, and adds any races that it is part of to `conflicts`.
    #[inline(always)]
    pub(crate) fn observe(
        &mut self,
        history: &mut History,
        sites: &[Site],
        access: &Observation<'_>,
        conflicts: &mut Vec<Conflict>,
    ) {
        let &Observation { warp, span, effect, stored, .. } = access;
        let (kind, order) = (access.kind(sites), &self.order);
        let time = match effect {
            Effect::StartCopy => IN_FLIGHT,
            _ if kind.is(Kind::AWAITED) => order.now_among_exchanges(warp),
            _ => order.now(warp),
        };
        if span.space == Space::Shared && effect != Effect::Read {
            self.deferred.write(span, kind, order.met, |&Note { ref span, warp, kind, time }| {
                Judge {
                    span,
                    warp,
                    cached: false,
                    stored: None,
                    kind,
                    time,
                    order,
                    sites,
                    conflicts,
                    agreed: 0,
                }
                .run(&mut self.shared, history);
            });
        } else if span.space == Space::Shared
            && self.deferred.defer(span, warp, kind, time, order.met)
        {
            return;
        }
        let cached = effect == Effect::Read && access.access.ordering.strength == Strength::Weak;
        Judge { span, warp, cached, stored, kind, time, order, sites, conflicts, agreed: 0 }
            .run(&mut self.shared, history);
    }

    /// Passes on what a strong access releases, and takes up what it acquires.
    pub(crate) fn exchange_messages(
        &mut self,
        global: &mut Messages,
        access: &Observation<'_>,
        scope: Scope,
    ) {
        let &Observation { warp, span, effect, access: &Access { ordering, .. }, .. } = access;
        let Messages(messages) =
            if span.space == Space::Shared { &mut self.messages } else { global };
        let block = self.order.block;
        let mut post = |lanes: LaneMask, release: &Release| {
            for (address, _) in span.by_address(lanes) {
                let message = messages.entry(address).or_default();
                if std::mem::replace(&mut message.block, block) != block {
                    message.released.to_block = Clock::default();
                }
                message.released.to_device.accumulate(&release.to_device);
                if !release.to_block.is(&release.to_device) {
                    message.released.to_block.absorb(&release.to_block);
                }
            }
        };
        if effect != Effect::Read && ordering.releases {
            self.order.release(warp, span.lanes, scope, post);
        } else if effect != Effect::Read {
            self.order.fenced(warp).for_each(|(lanes, release)| post(lanes & span.lanes, release));
        }

        // NVIDIA's own last-block reduction puts no fence after the atomic that elects the last block.
        let acquires = match effect {
            Effect::Read => ordering.acquires,
            Effect::Modify { returns: true } => true,
            _ => return,
        };
        if messages.is_empty() {
            return;
        }
        for (address, lanes) in span.by_address(span.lanes) {
            let Some(Message { released, block: addressee }) = messages.get(&address) else {
                continue;
            };
            let to_block = (*addressee == block).then_some(&released.to_block);
            self.order
                .update(warp, lanes, |known| known.hear(&released.to_device, to_block, acquires));
        }
    }
}

impl History {
    /// Adds the history of blocks that ran in parallel with those here, and gives the races between
    /// the two. `unchanged` says whether the later blocks leave a byte as the earlier ones did.
    pub(crate) fn merge(
        &mut self,
        later: Self,
        sites: &[Site],
        unchanged: impl Fn(u64) -> bool,
    ) -> Vec<Conflict> {
        let mut conflicts = FxHashMap::default();
        self.append(later, |sector, old, new, stored_by_both| {
            if !(old.kind.is(Kind::WRITES) || new.kind.is(Kind::WRITES))
                || cooperate(old, new, sites)
            {
                return;
            }
            // Blocks may store the same value and read it back, but not if they computed it from the old.
            let builds_on_old = |side: &Record| {
                side.kind.is(Kind::WRITES)
                    && (side.kind.is(Kind::MODIFIES | Kind::OBSERVES) || updates(side.kind, sites))
            };
            let may_agree =
                if builds_on_old(old) || builds_on_old(new) { 0 } else { stored_by_both };
            let differs =
                |&byte: &usize| may_agree >> byte & 1 == 0 || !unchanged(sector + byte as u64);
            if let Some(byte) = LaneMask(old.bytes & new.bytes).find(differs) {
                let [earlier, later] =
                    [old, new].map(|side| Party::of(side, side.threads.at(byte as u32).start));
                let found = Conflict {
                    space: Space::Global,
                    address: sector + byte as u64,
                    earlier,
                    later,
                };
                let first = conflicts.entry((earlier.site, later.site)).or_insert(found);
                if found.address < first.address {
                    *first = found;
                }
            }
        });
        let mut conflicts: Vec<_> = conflicts.into_values().collect();
        conflicts
            .sort_unstable_by_key(|found| (found.address, found.earlier.site, found.later.site));
        conflicts
    }
}
