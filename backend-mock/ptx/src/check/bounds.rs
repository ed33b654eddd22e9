//! Finds accesses outside the view, variable or heap block that they are made through, writes to
//! read-only memory, and uses after free.

use std::sync::Arc;

use crate::analysis::Referent;
use crate::exec::{ActiveLanes, Context, ExecResult, MemoryAccess, Observer};
use crate::exec::{Placement, WarpEvent};
use crate::ir::LocalVariable;
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, widest};
use crate::memory::{HEAP, Span};
use crate::passes::Burst;
use crate::report::{FindingKind, RawFinding};
use crate::shadow::Request;

#[derive(Clone, Debug)]
pub(super) struct BoundsChecker {
    /// Where a pointer that is derived from no region may go: into these variables of the module or,
    /// if absent, into any allocation.
    variables: Option<Arc<Placement>>,
}

impl Observer for BoundsChecker {
    #[inline(always)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        if access.region.is_some() { Ok(()) } else { self.check(active, access) }
    }

    fn burst(&mut self, _: &ActiveLanes<'_>, _: &MemoryAccess<'_>, _: &Burst) -> bool {
        true
    }

    #[inline(always)]
    fn warp_event(&mut self, active: &ActiveLanes<'_>, event: &WarpEvent<'_>) -> ExecResult {
        match *event {
            WarpEvent::FaultingAccess(access) => self.check_each_lane(active, access),
            WarpEvent::OversizedCopy { lane, bytes, read } => {
                let detail = format!("a copy of {bytes} bytes is told to read {read}");
                active.report(RawFinding::new(
                    FindingKind::OutOfBounds,
                    active.event("read", lane),
                    detail,
                ))
            }
            WarpEvent::DoubleFree { site, lane, address } => {
                let (event, detail) =
                    (active.event("free", lane), "the block has already been freed");
                let place = active.place(site, Space::Global, address, lane);
                active.report(RawFinding::new(FindingKind::UseAfterFree, event, detail).at(place))
            }
            _ => Ok(()),
        }
    }
}

impl BoundsChecker {
    pub(super) fn new(variables: Option<Arc<Placement>>) -> Self {
        Self { variables }
    }

    /// Checks an access that is not known to stay inside one region.
    #[inline(never)]
    fn check(&self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        let span = access.span;
        let is_allowed = match (span.space, active.common_referent(access.access, span.lanes)) {
            (Space::Parameter, _) => true,
            (_, None) => false,
            (Space::Local, Some(referent)) => {
                lanes_inside_locals(active, access, referent).includes(span.lanes)
            }
            (_, Some(referent)) => self
                .allows_outside_regions(active.context, &access.request(referent, span.extent())),
        };
        if is_allowed { Ok(()) } else { self.check_each_lane(active, access) }
    }

    /// Reports the first lane that is wrong. There may be none, if each is in a different view.
    #[cold]
    fn check_each_lane(&self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        let (context, span) = (active.context, access.span);
        let wrong = span.lanes.into_iter().find_map(|lane| {
            let referent = active.referent(access.access, lane);
            let request = access.request(referent, span.range_of(lane));
            let kind = match span.space {
                Space::Parameter if request.writes => FindingKind::ReadOnlyWrite,
                Space::Parameter if request.range.end <= context.launch.parameter_bytes => {
                    return None;
                }
                Space::Local if lanes_inside_locals(active, access, referent).has(lane) => {
                    return None;
                }
                Space::Parameter | Space::Local => FindingKind::OutOfBounds,
                _ if context.launch.regions.find(&request, context.allocations).is_some() => {
                    return None;
                }
                _ if self.allows_outside_regions(context, &request) => return None,
                _ => diagnose(context, &request),
            };
            Some((kind, lane))
        });
        wrong.map_or(Ok(()), |(kind, lane)| active.report_access(kind, access, lane))
    }

    fn allows_outside_regions(&self, context: &Context<'_>, request: &Request) -> bool {
        let (regions, allocations) = (&context.launch.regions, context.allocations);
        if HEAP.contains(&request.range.start) {
            let block = allocations.heap().holding(&request.range);
            return block.is_some_and(|block| regions.is_meant_for_whole(request, block.start));
        }
        let is_open = |start: &u64| {
            self.variables.as_ref().is_none_or(|placed| placed.starts.binary_search(start).is_ok())
        };
        let is_read_only = || regions.overlapping(&request.range).any(|region| !region.writable);
        let start = allocations.holding(&request.range).map(|holder| holder.range.start);
        start.is_some_and(|start| is_open(&start) && regions.is_meant_for_whole(request, start))
            && !(request.writes && is_read_only())
    }
}

/// What is wrong with an access to global, constant or shared memory that is not allowed.
fn diagnose(context: &Context<'_>, request: &Request) -> FindingKind {
    let (allocations, address) = (context.allocations, request.range.start);
    if HEAP.contains(&address) && allocations.heap().has_used(address) {
        let heap = allocations.heap();
        return match heap.freed_at(address).is_none() && heap.near(address).is_some() {
            true => FindingKind::OutOfBounds,
            false => FindingKind::UseAfterFree,
        };
    }
    let region = context.launch.regions.nearest(request, allocations);
    if allocations.freed_at(address).is_some() {
        FindingKind::UseAfterFree
    } else if region.is_some_and(|region| region.holds(&request.range)) {
        FindingKind::ReadOnlyWrite
    } else if region.is_some() || allocations.near(address).is_some() {
        FindingKind::OutOfBounds
    } else {
        FindingKind::IllegalAddress
    }
}

/// The lanes of a local access that stay inside a variable that it may go to, or in what `alloca` gave.
fn lanes_inside_locals(
    active: &ActiveLanes<'_>,
    access: &MemoryAccess<'_>,
    referent: Referent,
) -> LaneMask {
    if access.access.in_bounds {
        return LaneMask::ALL;
    }
    widest!({
        let &Span { ref offsets, bytes, lanes, .. } = access.span;
        let between = |start: &VectorRegister, from: u32, end: &VectorRegister, to: u32| {
            LaneMask::from_fn(|lane| {
                (offsets.0[lane] >= start.0[lane].wrapping_add(from))
                    & (offsets.0[lane].saturating_add(bytes) <= end.0[lane].wrapping_add(to))
            })
        };
        let mut inside = LaneMask::NONE;
        for frame in active.call_stack().frames(referent) {
            for LocalVariable { range, .. } in frame.targets {
                inside |= between(frame.start, range.start, frame.start, range.end);
                if inside.includes(lanes) {
                    return inside;
                }
            }
            inside |= between(frame.start, frame.declared_bytes, frame.end, 0);
        }
        inside
    })
}
