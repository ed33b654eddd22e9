//! The kernel that a programmatic dependent launch may overlap.
//!
//! It is one more actor, all of whose accesses happen before `griddepcontrol.wait` returns. So a thread need not
//! wait itself, if it follows one that has.

use std::sync::Arc;

use twinhal_base::vector_clock::Timestamp;

use super::clock::Clock;
use super::happens_before::BlockClocks;
use super::thread_clocks::ThreadClocks;
use crate::exec::{ActiveLanes, ExecResult, MemoryAccess};
use crate::footprint::{Footprint, Patch, Sharing};
use crate::ir::Scope;
use crate::lanes::LaneMask;
use crate::report::{FindingKind, RawFinding, readable};

/// Its key in a clock, which no group of threads has.
const KEY: u64 = 1;

#[derive(Debug)]
pub(super) struct Predecessor {
    /// Its patches are in the order of their addresses.
    footprint: Footprint,
    /// For each patch, the furthest end so far.
    ends: Vec<u64>,
}

impl Predecessor {
    pub(super) fn new(mut footprint: Footprint) -> Arc<Self> {
        // Unless it lets its dependents start early, it has read all that it does. Its writes may still be unseen.
        let overlaps = footprint.kernel.as_ref().is_some_and(|it| it.linked.launches_dependents);
        footprint.patches.retain(|patch| overlaps || patch.usage.writes);
        footprint.patches.sort_by_key(|patch| patch.range.start);
        let ends = footprint.patches.iter().scan(0, |furthest: &mut u64, patch| {
            *furthest = patch.range.end.max(*furthest);
            Some(*furthest)
        });
        Arc::new(Self { ends: ends.collect(), footprint })
    }

    pub(super) fn wait(clocks: &mut BlockClocks, warp: usize, lanes: LaneMask) {
        let mut ended = ThreadClocks::default();
        ended.acquire(&Clock::from_iter([Timestamp { key: KEY, time: 1 }]));
        clocks.join(warp, lanes, &ended);
    }

    /// Checks an access to global memory.
    #[inline(never)]
    pub(super) fn check(
        &self,
        clocks: &BlockClocks,
        active: &ActiveLanes<'_>,
        access: &MemoryAccess<'_>,
    ) -> ExecResult {
        let groups = clocks.groups(active.warp.number).iter();
        let waited = groups.filter(|(_, clocks)| clocks.observed.time(KEY) > 0);
        let waited = waited.fold(LaneMask::NONE, |all, (lanes, _)| all | *lanes);
        if waited.has(active.route.issuer.map_or(0, |it| it.lane))
            && (active.route.issuer.is_some() || waited == LaneMask::ALL)
        {
            return Ok(());
        }
        let is_atomic = access.access.ordering.strength.scope() >= Some(Scope::Gpu);
        let conflicts = |patch: &&Patch| {
            (patch.usage.writes || access.effect.writes())
                && !(is_atomic && patch.usage.sharing != Sharing::Exclusive)
        };
        let early =
            access.span.lanes - if active.route.issuer.is_some() { LaneMask::NONE } else { waited };
        for lane in early {
            let (range, patches) = (access.span.range_of(lane), &self.footprint.patches);
            let near = patches[self.ends.partition_point(|&end| end <= range.start)..].iter();
            for patch in near.take_while(|patch| patch.range.start < range.end).filter(conflicts) {
                let common = range.start.max(patch.range.start)..range.end.min(patch.range.end);
                if let Some(address) =
                    (!common.is_empty()).then(|| patch.coverage.first_in(common)).flatten()
                {
                    return active.report(self.describe(active, access, lane, patch, address));
                }
            }
        }
        Ok(())
    }

    fn describe(
        &self,
        active: &ActiveLanes<'_>,
        access: &MemoryAccess<'_>,
        lane: usize,
        patch: &Patch,
        address: u64,
    ) -> RawFinding {
        let (kernel, verb) =
            (self.footprint.kernel.as_ref(), if patch.usage.writes { "writes" } else { "reads" });
        let name = kernel.map(|it| readable(&it.signature().name)).unwrap_or_default();
        let place = kernel
            .map(|it| format!(" at {}", patch.coverage.location(it, address)))
            .unwrap_or_default();
        let detail = format!(
            "no `griddepcontrol.wait` comes before this access of a dependent launch, and \"{name}\" {verb} these bytes{place}"
        );
        let event = active.event(access.effect.action(), lane);
        RawFinding::new(FindingKind::Race, event, detail).at(active.place(
            access.access.site,
            access.space,
            address,
            lane,
        ))
    }
}
