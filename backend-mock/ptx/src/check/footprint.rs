//! Records a launch's [`Footprint`], by which its caller can check its order with other work. It is told only of
//! accesses to global memory.

use rustc_hash::FxHashMap;

use super::Clock;
use crate::exec::{ActiveLanes, Detail, Effect, ExecResult, MemoryAccess, Observer};
use crate::footprint::{Footprint, PageMap, Sharing, Usage};
use crate::ir::{Pc, Scope, Strength};
use crate::lanes::{LaneMask, widest};
use crate::memory::{HEAP, PAGE, pieces};
use crate::rules::Atomicity;

#[derive(Debug, Default)]
pub(crate) struct FootprintRecorder {
    /// The accesses since the last slice by threads that have acquired nothing from other work.
    recent: Pages,
    /// Those of the other threads, by what they have acquired.
    acquiring: Vec<(Clock, Pages)>,
    /// The places in that list, by the ids of the clocks.
    places: FxHashMap<usize, usize>,
    /// All that the slices so far have had.
    taken: Pages,
}

#[derive(Debug, Default)]
struct Pages {
    /// Each with its usage and its address.
    maps: Vec<((Usage, u64), Box<PageMap>)>,
    /// The places in that list.
    places: FxHashMap<(Usage, u64), usize>,
    /// Where some sites, by the low bits of their numbers, have found a page last.
    hints: [u32; 16],
}

impl Observer for FootprintRecorder {
    fn detail(&self) -> Detail {
        Detail::Addresses
    }

    #[inline(never)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        widest!({ self.recent.add(active, access, access.span.lanes) });
        Ok(())
    }

    fn host_bytes(&self) -> u64 {
        let acquiring: usize = self.acquiring.iter().map(|(_, pages)| pages.maps.len()).sum();
        ((self.recent.maps.len() + self.taken.maps.len() + acquiring) * size_of::<PageMap>()) as u64
    }
}

impl FootprintRecorder {
    /// Records an access of which some groups of lanes have `acquired` something from other work.
    pub(super) fn access_after(
        &mut self,
        active: &ActiveLanes<'_>,
        access: &MemoryAccess<'_>,
        acquired: impl Iterator<Item = (LaneMask, Clock)>,
    ) {
        let mut others = access.span.lanes;
        for (lanes, clock) in acquired {
            let place = *self.places.entry(clock.id()).or_insert_with(|| {
                self.acquiring.push((clock, Pages::default()));
                self.acquiring.len() - 1
            });
            self.acquiring[place].1.add(active, access, lanes);
            others -= lanes;
        }
        self.recent.add(active, access, others);
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.recent.merge(later.recent);
    }

    /// The accesses since the last slice, by what they come after.
    pub(super) fn take_slice(&mut self) -> Vec<(Clock, Footprint)> {
        self.places.clear();
        let recent = (Clock::EMPTY, std::mem::take(&mut self.recent));
        let parts = [recent].into_iter().chain(self.acquiring.drain(..));
        let take = |(clock, pages): (Clock, Pages)| {
            let footprint = pages.footprint();
            self.taken.merge(pages);
            (clock, footprint)
        };
        parts.map(take).collect()
    }

    pub(super) fn into_footprint(self) -> Footprint {
        let mut all = self.recent;
        self.acquiring.into_iter().for_each(|(_, pages)| all.merge(pages));
        all.merge(self.taken);
        all.footprint()
    }
}

impl Pages {
    #[inline(always)]
    fn add(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>, lanes: LaneMask) {
        // The heap reuses its addresses, in an order that no stream decides.
        if HEAP.contains(&access.span.extent().start) {
            return;
        }
        let (usage, context) = (usage(active, access), active.context);
        let mut silent = LaneMask::NONE;
        if let (Effect::Write, Some(stored)) = (access.effect, access.stored)
            && context.launch.options.tolerates_equal_stores
            && context.kernel.sites[access.access.site as usize].annotations.is_idempotent
        {
            silent = stored.unchanged(access.span) & lanes;
        }
        for (lanes, is_silent) in [(lanes - silent, false), (silent, true)] {
            if !lanes.is_empty() {
                self.add_lanes(access, active.path.pc, lanes, Usage { is_silent, ..usage });
            }
        }
    }

    #[inline(always)]
    fn add_lanes(&mut self, access: &MemoryAccess<'_>, pc: Pc, mut lanes: LaneMask, usage: Usage) {
        let (span, site) = (access.span, access.access.site);
        if span.is_uniform() || span.is_dense() && lanes == span.lanes {
            for piece in pieces(span.extent(), PAGE) {
                self.page_for(site, usage, piece.start).add(piece, pc);
            }
            return;
        }
        let page_of = |lane: usize| span.offsets.0[lane] / PAGE as u32;
        while !lanes.is_empty() {
            let first = lanes.lowest();
            let own = lanes & LaneMask::from_fn(|lane| page_of(lane) == page_of(first));
            let page = self.page_for(site, usage, span.address(first));
            page.add_elements(own.map(|lane| span.offsets.0[lane]), span.bytes, pc);
            lanes -= own;
        }
    }

    /// An instruction mostly goes to the page that it went to last.
    #[inline(always)]
    fn page_for(&mut self, site: u32, usage: Usage, address: u64) -> &mut PageMap {
        let (key, hint) = ((usage, address - address % PAGE), site as usize % self.hints.len());
        if self.maps.get(self.hints[hint] as usize).is_none_or(|(known, _)| *known != key) {
            self.hints[hint] = self.place(key, Box::default) as u32;
        }
        &mut self.maps[self.hints[hint] as usize].1
    }

    /// Where a page is in the list, to which it is added as `new` makes it if it is missing.
    fn place(&mut self, key: (Usage, u64), new: impl FnOnce() -> Box<PageMap>) -> usize {
        *self.places.entry(key).or_insert_with(|| {
            self.maps.push((key, new()));
            self.maps.len() - 1
        })
    }

    fn merge(&mut self, later: Self) {
        if self.maps.is_empty() {
            *self = later;
            return;
        }
        for (key, map) in later.maps {
            match self.places.get(&key) {
                Some(&place) => self.maps[place].1.merge(&map),
                None => _ = self.place(key, || map),
            }
        }
    }

    fn footprint(&self) -> Footprint {
        let (mut maps, mut footprint) = (Vec::from_iter(&self.maps), Footprint::default());
        maps.sort_unstable_by_key(|(key, _)| *key);
        maps.into_iter()
            .for_each(|&((usage, start), ref map)| footprint.add_page(start, usage, map));
        footprint
    }
}

#[inline(always)]
fn usage(active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> Usage {
    let ruled = active.context.kernel.sites[access.access.site as usize].annotations.atomicity;
    let (sharing, atomicity) = match access.access.ordering.strength {
        Strength::Volatile | Strength::Atomic(Scope::System) => (Sharing::System, ruled),
        Strength::Atomic(Scope::Gpu) => (Sharing::Device, ruled),
        Strength::Atomic(_) => (Sharing::Exclusive, Atomicity::Weak),
        _ => (Sharing::Exclusive, ruled),
    };
    Usage {
        reads: matches!(access.effect, Effect::Read | Effect::Modify { returns: true }),
        writes: access.effect.writes(),
        sharing,
        atomicity,
        modifies: matches!(access.effect, Effect::Modify { .. }),
        is_silent: false,
    }
}
