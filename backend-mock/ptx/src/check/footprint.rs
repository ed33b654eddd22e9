//! Records a launch's [`Footprint`], by which its caller can check its order with other work.

use rustc_hash::FxHashMap;

use super::Clock;
use crate::exec::{ActiveLanes, Effect, ExecResult, MemoryAccess, Observer};
use crate::footprint::{Footprint, PageMap, Sharing, Usage};
use crate::ir::{Access, Pc, Scope, Strength};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, widest};
use crate::memory::{HEAP, PAGE, Span, pieces};
use crate::passes::Burst;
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

/// By a [key](Pages::page) made of their address and their usage.
#[derive(Debug, Default)]
struct Pages(FxHashMap<u64, (Usage, Box<PageMap>)>);

impl Observer for FootprintRecorder {
    #[inline(never)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        widest!({ self.recent.add(active, access, access.span.lanes) });
        Ok(())
    }

    #[inline(always)]
    fn burst(&mut self, active: &ActiveLanes<'_>, first: &MemoryAccess<'_>, burst: &Burst) -> bool {
        if first.space == Space::Global {
            self.recent.add_burst(active, *first, burst);
        }
        true
    }

    fn host_bytes(&self) -> u64 {
        let acquiring: usize = self.acquiring.iter().map(|(_, pages)| pages.0.len()).sum();
        ((self.recent.0.len() + self.taken.0.len() + acquiring) * size_of::<PageMap>()) as u64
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
            self.after(clock).add(active, access, lanes);
            others -= lanes;
        }
        self.recent.add(active, access, others);
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.recent.merge(later.recent);
        later.acquiring.into_iter().for_each(|(clock, pages)| self.after(clock).merge(pages));
    }

    /// The accesses of the threads that have acquired `clock`.
    fn after(&mut self, clock: Clock) -> &mut Pages {
        let place = *self.places.entry(clock.id()).or_insert_with(|| {
            self.acquiring.push((clock, Pages::default()));
            self.acquiring.len() - 1
        });
        &mut self.acquiring[place].1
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
        let (span, pc) = (access.span, active.path.pc);
        if silent.is_empty() && lanes == span.lanes {
            return self.add_span(span, 0, usage, pc);
        }
        for (lanes, is_silent) in [(lanes - silent, false), (silent, true)] {
            if let Some(span) = span.only(lanes) {
                self.add_span(&span, 0, Usage { is_silent, ..usage }, pc);
            }
        }
    }

    fn add_burst(&mut self, active: &ActiveLanes<'_>, first: MemoryAccess<'_>, burst: &Burst) {
        widest!({
            for load in &burst.loads {
                let access = &Access { site: load.site, ..*first.access };
                let (usage, site) =
                    (usage(active, &MemoryAccess { access, ..first }), load.site as usize);
                self.add_span(
                    first.span,
                    load.displacement,
                    usage,
                    active.context.kernel.sites[site].pc,
                );
            }
        });
    }

    #[inline(always)]
    fn add_span(&mut self, span: &Span, displacement: u32, usage: Usage, pc: Pc) {
        let (extent, more) = (span.extent(), u64::from(displacement));
        let extent = extent.start + more..extent.end + more;
        if span.is_uniform() {
            return self.page(usage, extent.start).add(extent, pc);
        } else if let Some(ranges) = span.ranges() {
            for (first, count) in ranges {
                let start = span.address(first) + more;
                for piece in pieces(start..start + count as u64 * u64::from(span.bytes), PAGE) {
                    self.page(usage, piece.start).add(piece, pc);
                }
            }
            return;
        }
        let offsets = VectorRegister::from_fn(|lane| span.offsets.0[lane] + displacement);
        if extent.start / PAGE == (extent.end - 1) / PAGE {
            return self.page(usage, extent.start).add_elements(&offsets.0, span.bytes, pc);
        }
        for in_page in offsets.0.chunk_by(|a, b| (a ^ b) < PAGE as u32) {
            self.page(usage, span.base | u64::from(in_page[0]))
                .add_elements(in_page, span.bytes, pc);
        }
    }

    /// The map of the page that holds `address`.
    #[inline(always)]
    fn page(&mut self, usage: Usage, address: u64) -> &mut PageMap {
        let key = address - address % PAGE + u64::from(usage.number());
        &mut self.0.entry(key).or_insert_with(|| (usage, Box::default())).1
    }

    fn merge(&mut self, later: Self) {
        if self.0.is_empty() {
            *self = later;
            return;
        }
        for (key, page) in later.0 {
            self.0.entry(key).and_modify(|(_, own)| own.merge(&page.1)).or_insert(page);
        }
    }

    fn footprint(&self) -> Footprint {
        let pages = self.0.iter().map(|(key, (usage, map))| ((*usage, key - key % PAGE), map));
        let (mut pages, mut footprint) = (Vec::from_iter(pages), Footprint::default());
        pages.sort_unstable_by_key(|(key, _)| *key);
        pages.into_iter().for_each(|((usage, start), map)| footprint.add_page(start, usage, map));
        footprint
    }
}

#[inline(always)]
fn usage(active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> Usage {
    let ruled = active.context.kernel.sites[access.access.site as usize].annotations.atomicity;
    let (sharing, atomicity) = match access.access.ordering.strength {
        _ if !access.is_strong => (Sharing::Exclusive, ruled),
        Strength::Volatile | Strength::Atomic(Scope::System) => (Sharing::System, ruled),
        Strength::Atomic(Scope::Gpu) => (Sharing::Device, ruled),
        _ => (Sharing::Exclusive, Atomicity::Weak),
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
