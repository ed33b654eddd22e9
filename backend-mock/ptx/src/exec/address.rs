//! From an instruction's address registers to the state spaces that they reach, or to a fault.

use std::ops::Range;

use super::stack::LOCAL_END;
use super::{ActiveLanes, Effect, ExecResult, Halt, MemoryAccess, Observer, WarpEvent};
use crate::ir::{Access, STACK, window};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, widest};
use crate::memory::Span;
use crate::report::FindingKind;
use crate::shadow::{AccessibleRange, Request};

/// How far past its stack pointer a thread's access may go without a fault.
const STACK_SLACK: u32 = 1024;

/// The addresses of the lanes whose accesses have yet to be made.
#[derive(Clone, Debug)]
pub(super) struct Addresses {
    pub low: VectorRegister,
    pub high: VectorRegister,
    pub lanes: LaneMask,
}

/// Some lanes' addresses in one state space, none of which faults.
#[derive(Clone, Debug)]
pub(super) struct Target<'a> {
    pub span: Span,
    pub region: Option<&'a AccessibleRange>,
}

impl Target<'_> {
    /// One to be filled by [`Addresses::resolve_next`].
    pub(super) const BLANK: Self = Self { span: Span::BLANK, region: None };

    /// What observers are told of a synchronous access to it.
    #[inline(always)]
    pub(super) fn access<'a>(&'a self, access: &'a Access, effect: Effect) -> MemoryAccess<'a> {
        MemoryAccess::new(access, effect, &self.span, self.region)
    }
}

impl<'a> ActiveLanes<'a> {
    /// The region that an access by `lanes` to `range` of global or `shared` memory is made through, if it stays
    /// inside one that permits it. This is its one bounds test.
    #[inline(always)]
    pub(super) fn region_of(
        &self,
        access: &Access,
        lanes: LaneMask,
        range: Range<u64>,
        shared: bool,
        writes: bool,
    ) -> Option<&'a AccessibleRange> {
        match self.context.launch.regions.home_of(access.site) {
            Some(home) if home.permits(&range, shared, writes) => Some(home),
            _ => {
                let referent = self.common_referent(access, lanes)?;
                self.search_region(&Request { referent, shared, range, writes })
            }
        }
    }

    #[inline(never)]
    fn search_region(&self, request: &Request) -> Option<&'a AccessibleRange> {
        self.context.launch.regions.find(request, self.context.allocations)
    }

    /// Lets the scheduler know of an access to global memory that is not contiguous.
    #[inline(always)]
    pub(super) fn count_sectors(&mut self, span: &Span, region: Option<&AccessibleRange>) {
        if let Some(sectors) = &mut self.counters.scattered_sectors
            && !region.is_some_and(AccessibleRange::cannot_race)
        {
            sectors.add(span);
        }
    }
}

impl Addresses {
    /// The addresses that `lanes` give `access`.
    #[inline(always)]
    pub(super) fn of(active: &ActiveLanes<'_>, access: &Access, lanes: LaneMask) -> Self {
        let (base, offset) = (active.read(access.base), access.offset as u32);
        let low = VectorRegister::from_fn(|lane| base.0[lane].wrapping_add(offset));
        let mut high = VectorRegister::ZERO;
        if access.wide {
            let (upper, upper_offset) =
                (active.read(access.base.plus(1)), (access.offset >> 32) as u32);
            let carry = |lane: usize| u32::from(low.0[lane] < offset);
            high = VectorRegister::from_fn(|lane| {
                upper.0[lane].wrapping_add(upper_offset).wrapping_add(carry(lane))
            });
        }
        Self { low, high, lanes }
    }

    #[inline(always)]
    pub(super) fn from_fn(lanes: LaneMask, address: impl Fn(usize) -> u64) -> Self {
        let low = VectorRegister::from_fn(|lane| address(lane) as u32);
        Self { low, high: VectorRegister::from_fn(|lane| (address(lane) >> 32) as u32), lanes }
    }

    pub(super) fn get(&self, lane: usize) -> u64 {
        u64::from(self.high.0[lane]) << 32 | u64::from(self.low.0[lane])
    }

    /// Moves to `target` some lanes that are in one state space, and says whether any were left.
    #[inline(always)]
    pub(super) fn resolve_next<'a>(
        &mut self,
        active: &mut ActiveLanes<'a>,
        observer: &mut impl Observer,
        access: &Access,
        effect: Effect,
        target: &mut Target<'a>,
    ) -> ExecResult<bool> {
        if self.lanes.is_empty() {
            return Ok(false);
        }
        if !self.split_off(active, access, effect, target) {
            find_fault(active, observer, &target.access(access, effect))?;
        }
        Ok(true)
    }

    /// Moves all the lanes to `target`, and says so, if they are aligned and inside one region.
    #[inline(always)]
    pub(super) fn resolve_in_region<'a>(
        &mut self,
        active: &mut ActiveLanes<'a>,
        access: &Access,
        effect: Effect,
        target: &mut Target<'a>,
    ) -> bool {
        self.split_off(active, access, effect, target)
            && self.lanes.is_empty()
            && target.region.is_some()
    }

    /// Says whether the lanes that it has moved are plainly aligned and mapped.
    #[inline(never)]
    fn split_off<'a>(
        &mut self,
        active: &mut ActiveLanes<'a>,
        access: &Access,
        effect: Effect,
        target: &mut Target<'a>,
    ) -> bool {
        widest!(|wide| {
            let upper = self.high.0[self.lanes.lowest()];
            let mut lanes = self.lanes;
            if access.wide {
                lanes = lanes & LaneMask::from_fn(|lane| self.high.0[lane] == upper);
            }
            self.lanes -= lanes;
            let (space, base) = match (access.space, upper) {
                (None, window::SHARED) => (Space::Shared, 0),
                (None, window::LOCAL) => (Space::Local, 0),
                (None, window::PARAMETER) => (Space::Parameter, 0),
                (None | Some(Space::Global | Space::Constant), _) => {
                    (Space::Global, u64::from(upper) << 32)
                }
                (Some(space), _) => (space, 0),
            };
            let Target { span, region } = target;
            *span = Span::displaced(wide, space, base, &self.low, 0, lanes, access.bytes.into());
            *region = match space {
                Space::Global | Space::Shared => active.region_of(
                    access,
                    lanes,
                    span.extent(),
                    space == Space::Shared,
                    effect.writes(),
                ),
                _ => None,
            };
            if space == Space::Global && !span.contiguous {
                active.count_sectors(span, *region);
            }
            span.aligned && (region.is_some() || is_mapped(active, access, effect, span))
        })
    }
}

/// Whether a GPU could make the whole of an access. False may also mean that it spans allocations.
#[inline(always)]
fn is_mapped(active: &ActiveLanes<'_>, access: &Access, effect: Effect, span: &Span) -> bool {
    let (context, range) = (active.context, span.extent());
    match span.space {
        Space::Global | Space::Constant => context.allocations.is_mapped(&range),
        Space::Shared => range.end <= context.launch.shared_bytes as u64,
        Space::Parameter => !effect.writes() && range.end <= context.launch.parameter_bytes,
        Space::Local => {
            let is_on_stack = || {
                let top = active.read(STACK);
                let fits = |lane: usize| {
                    span.offsets.0[lane].wrapping_add(span.bytes)
                        <= top.0[lane].wrapping_add(STACK_SLACK)
                };
                LaneMask::from_fn(fits).includes(span.lanes)
            };
            let overflows = || span.lanes.into_iter().any(|lane| active.overflows_stack(lane, 0));
            range.end <= LOCAL_END.into()
                && !(context.kernel.stack.is_dynamic && overflows())
                && !matches!(effect, Effect::Modify { .. })
                && (access.in_bounds || range.end <= STACK_SLACK.into() || is_on_stack())
        }
    }
}

/// Ends the launch if any lane of `whole` faults.
#[cold]
fn find_fault(
    active: &ActiveLanes<'_>,
    observer: &mut impl Observer,
    whole: &MemoryAccess<'_>,
) -> ExecResult {
    let MemoryAccess { access, effect, span, .. } = *whole;
    let mut each = span.lanes.filter_map(|lane| Some((lane, span.only(LaneMask::only(lane))?)));
    let Some((lane, own)) =
        each.find(|(_, own)| !own.aligned || !is_mapped(active, access, effect, own))
    else {
        return Ok(());
    };
    if let Some(span) = &span.only(span.lanes & LaneMask::below(lane + usize::from(own.aligned))) {
        observer
            .warp_event(active, &WarpEvent::FaultingAccess(&MemoryAccess { span, ..*whole }))?;
    }
    let kind = match span.space {
        _ if !own.aligned => FindingKind::Misaligned,
        Space::Local if active.overflows_stack(lane, 0) => FindingKind::StackOverflow,
        _ => FindingKind::IllegalAddress,
    };
    active.report_access(kind, whole, lane).and(Err(Halt::Finding))
}
