//! Finds the races between blocks that have run in parallel.
//!
//! Only accesses to one address can race, so the histories are cut into shards, which the cores merge side by
//! side. Each takes the chunks in order, so it finds what one thread would that merged them all.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::classify::{is_idempotent, may_conflict};
use super::history::History;
use super::race::{Cause, Race, RaceSide};
use super::record::{Kind, Record};
use super::scope::Topology;
use crate::cores::{Cores, lock};
use crate::isa::Space;
use crate::lanes::LaneMask;
use crate::memory::SHARDS;
use crate::passes::Site;
use crate::schedule::Unchanged;

/// The accesses to global memory of one chunk's blocks.
#[derive(Debug, Default)]
pub(crate) struct ChunkHistory {
    /// By shard.
    parts: Box<[Mutex<Option<Box<History>>>]>,
    /// Its races with earlier chunks: for each pair of instructions, that at the lowest address.
    races: Mutex<FxHashMap<(u32, u32), Race>>,
}

impl ChunkHistory {
    pub(super) fn new(history: History) -> Self {
        Self {
            parts: history.split().into_iter().map(Mutex::new).collect(),
            races: Mutex::default(),
        }
    }

    pub(super) fn into_races(self) -> Vec<Race> {
        let mut races = Vec::from_iter(lock(&self.races).values().copied());
        races.sort_unstable_by_key(|race| (race.address, race.earlier.site, race.later.site));
        races
    }

    fn add_race(&self, race: Race) {
        let mut races = lock(&self.races);
        let first = races.entry((race.earlier.site, race.later.site)).or_insert(race);
        if race.address < first.address {
            *first = race;
        }
    }
}

/// The history of the blocks that have been merged, by shard. It has none before the first wave.
#[derive(Debug, Default)]
pub(super) struct ShardedHistory(Vec<History>);

impl ShardedHistory {
    /// Adds `chunks`, each of which comes after all before it and is ordered with none, and gives each its races.
    /// `earlier` is the history of the blocks that ran before the first wave, which it takes over.
    pub(super) fn merge(
        &mut self,
        earlier: &mut History,
        chunks: &[&ChunkHistory],
        (sites, topology): (&[Site], &Topology),
        unchanged: Unchanged<'_>,
        cores: Cores,
    ) {
        if self.0.is_empty() {
            let new = || History::new(topology.blocks(), topology.threads_per_block);
            self.0.resize_with(SHARDS, new);
            for (shard, part) in self.0.iter_mut().zip(std::mem::replace(earlier, new()).split()) {
                part.into_iter()
                    .for_each(|mut part| shard.append(&mut part, sites, |_, _, _, _| {}));
            }
        }
        cores.map(self.0.iter_mut().enumerate(), |(number, shard)| {
            for (index, chunk) in chunks.iter().enumerate() {
                let Some(part) = &mut *lock(&chunk.parts[number]) else { continue };
                let unchanged = |address| unchanged(index, address);
                shard.append(part, sites, |sector, old, new, stored_by_both| {
                    let race =
                        compare(sector, [old, new], stored_by_both, sites, topology, unchanged);
                    race.into_iter().for_each(|race| chunk.add_race(race));
                });
                shard.thin(sites);
            }
        });
        // The shards would all free one thread's memory at once, and queue for its allocator.
        cores.map(chunks.iter(), |chunk| chunk.parts.iter().for_each(|part| *lock(part) = None));
    }

    /// Puts it all back in `history`, for blocks that run one by one.
    pub(super) fn join(&mut self, history: &mut History, sites: &[Site]) {
        self.0.drain(..).for_each(|mut shard| history.append(&mut shard, sites, |_, _, _, _| {}));
    }

    /// Frees it, which takes long enough to be shared too.
    pub(super) fn discard(&mut self, cores: Cores) {
        cores.map(self.0.drain(..), drop);
    }

    pub(super) fn host_bytes(&self) -> u64 {
        self.0.iter().map(History::host_bytes).sum()
    }
}

/// Adds to `history` that of `later` blocks, which are ordered with none of it and store nothing, and gives the races.
pub(super) fn append(
    history: &mut History,
    mut later: History,
    sites: &[Site],
    topology: &Topology,
) -> Vec<Race> {
    if later.is_empty() {
        return Vec::new();
    }
    let found = ChunkHistory::default();
    history.append(&mut later, sites, |sector, old, new, _| {
        let race = compare(sector, [old, new], 0, sites, topology, |_| false);
        race.into_iter().for_each(|race| found.add_race(race));
    });
    found.into_races()
}

/// The race, if any, between overlapping records of a `sector` by blocks that are not ordered. `unchanged` says
/// whether the later blocks leave a byte as the earlier ones did.
fn compare(
    sector: u64,
    [old, new]: [&Record; 2],
    stored_by_both: u32,
    sites: &[Site],
    topology: &Topology,
    unchanged: impl Fn(u64) -> bool,
) -> Option<Race> {
    if !(old.kind.is(Kind::WRITES) || new.kind.is(Kind::WRITES))
        || may_conflict(old, new, sites, topology)
    {
        return None;
    }
    // Blocks may store the same value and read it back, but not if they computed it from the old.
    let builds_on_old = |&Record { kind, .. }: &Record| {
        kind.is(Kind::WRITES)
            && (kind.is(Kind::MODIFIES | Kind::OBSERVES) || !is_idempotent(kind, sites))
    };
    let may_agree = if builds_on_old(old) || builds_on_old(new) { 0 } else { stored_by_both };
    let differs = |&byte: &usize| may_agree >> byte & 1 == 0 || !unchanged(sector + byte as u64);
    let byte = LaneMask(old.bytes & new.bytes).find(differs)?;
    let [earlier, later] =
        [old, new].map(|side| RaceSide::of(side, side.threads.at(byte as u32).start));
    let address = sector + byte as u64;
    Some(Race { space: Space::Global, address, earlier, later, cause: Cause::Unordered })
}
