//! Records a launch's [`Footprint`], by which its caller can check its order with other work.

use rustc_hash::FxHashMap;

use super::Clock;
use crate::exec::{ActiveLanes, Effect, ExecResult, MemoryAccess, Observer};
use crate::footprint::{Footprint, PageMaps};
use crate::isa::Space;
use crate::lanes::{LaneMask, widest};
use crate::memory::HEAP;
use crate::passes::Burst;

#[derive(Debug, Default)]
pub(crate) struct FootprintRecorder {
    /// The accesses since the last slice by threads that have acquired nothing from other work.
    recent: PageMaps,
    /// Those of the other threads, by what they have acquired.
    acquiring: Vec<(Clock, PageMaps)>,
    /// The places in that list, by the ids of the clocks.
    places: FxHashMap<usize, usize>,
    /// All that the slices so far have had.
    taken: PageMaps,
}

impl Observer for FootprintRecorder {
    #[inline(never)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        widest!({ add(&mut self.recent, active, access, access.span.lanes) });
        Ok(())
    }

    #[inline(always)]
    fn burst(&mut self, active: &ActiveLanes<'_>, first: &MemoryAccess<'_>, burst: &Burst) -> bool {
        if first.space == Space::Global {
            add_burst(&mut self.recent, active, *first, burst);
        }
        true
    }

    fn host_bytes(&self) -> u64 {
        let acquiring: u64 = self.acquiring.iter().map(|(_, pages)| pages.host_bytes()).sum();
        self.recent.host_bytes() + self.taken.host_bytes() + acquiring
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
            add(self.after(clock), active, access, lanes);
            others -= lanes;
        }
        add(&mut self.recent, active, access, others);
    }

    /// Adds accesses that it has not seen, by threads that have acquired nothing.
    pub(super) fn add(&mut self, accesses: PageMaps) {
        self.recent.merge(accesses);
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.recent.merge(later.recent);
        later.acquiring.into_iter().for_each(|(clock, pages)| self.after(clock).merge(pages));
    }

    /// The accesses of the threads that have acquired `clock`.
    fn after(&mut self, clock: Clock) -> &mut PageMaps {
        let place = *self.places.entry(clock.id()).or_insert_with(|| {
            self.acquiring.push((clock, PageMaps::default()));
            self.acquiring.len() - 1
        });
        &mut self.acquiring[place].1
    }

    /// The accesses since the last slice, by what they come after.
    pub(super) fn take_slice(&mut self) -> Vec<(Clock, Footprint)> {
        self.places.clear();
        let recent = (Clock::EMPTY, std::mem::take(&mut self.recent));
        let parts = [recent].into_iter().chain(self.acquiring.drain(..));
        let take = |(clock, pages): (Clock, PageMaps)| {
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

#[inline(always)]
fn add(maps: &mut PageMaps, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>, lanes: LaneMask) {
    // The heap reuses its addresses, in an order that no stream decides.
    if HEAP.contains(&access.span.extent().start) {
        return;
    }
    let (context, mut silent) = (active.context, LaneMask::NONE);
    let site = &context.kernel.sites[access.access.site as usize];
    if let (Effect::Write, Some(stored)) = (access.effect, access.stored)
        && context.launch.options.tolerates_equal_stores
        && site.annotations.is_idempotent
    {
        silent = stored.unchanged(access.span) & lanes;
    }
    let usage = access.effect.usage(access.access, access.is_strong, site);
    maps.add_lanes(access.span, [lanes, silent], usage, active.path.pc);
}

fn add_burst(
    maps: &mut PageMaps,
    active: &ActiveLanes<'_>,
    first: MemoryAccess<'_>,
    burst: &Burst,
) {
    widest!({
        for load in &burst.loads {
            let site = &active.context.kernel.sites[load.site as usize];
            let usage = first.effect.usage(first.access, first.is_strong, site);
            maps.add_span(first.span, load.displacement, usage, site.pc);
        }
    });
}
