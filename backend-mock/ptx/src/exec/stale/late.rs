//! Strong reads that are *in flight*: a GPU goes on past a load or an atomic until it needs the result.
//!
//! Until then the read orders nothing, so the warp's later accesses may go before what it would have them see. It
//! may also take effect late. The lanes then let others run after a later access, and read again: a load finds
//! what other blocks have written since, and those may go before an atomic.

use std::ops::Range;

use super::view::{InFlight, View};
use super::{Early, StaleValues, value};
use crate::exec::address::Target;
use crate::exec::lsu::LoadStoreUnit;
use crate::exec::{ActiveLanes, Effect, ExecResult, Observer, WarpEvent, reorder};
use crate::ir::{Access, Op};
use crate::lanes::LaneMask;
use crate::memory::{Payload, Span};

/// Notes a read of `span` by the current instruction.
pub(super) fn start(active: &mut ActiveLanes<'_>, access: &Access, span: &Span, early: &Early) {
    let lingers = !active.context.kernel.passes_in_flight(access.site).is_empty();
    let can_be_late = lingers && early.lanes.is_empty() && reorder::is_chosen(active);
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else { return };
    let view = &mut views[active.block.slot];
    if !lingers {
        return view.advance(early.released);
    }
    view.in_flight.push(InFlight {
        warp: active.warp.number,
        lanes: span.lanes,
        pc: active.path.pc,
        site: access.site,
        released: early.released,
        span: can_be_late.then(|| Box::new(span.clone())),
        now: window.now(),
        releases: view.releases,
        is_late: false,
        is_pinned: false,
    });
}

/// Ends the warp's reads that the active lanes may have used by now.
pub(super) fn settle(active: &mut ActiveLanes<'_>) {
    let Some(StaleValues { views, .. }) = &mut active.counters.stale_values else { return };
    let View { in_flight, horizon, .. } = &mut views[active.block.slot];
    in_flight.retain(|read| {
        let goes_on = read.is_late
            || read.warp != active.warp.number
            || !(read.lanes & active.path.lanes).is_empty()
                && active
                    .context
                    .kernel
                    .passes_in_flight(read.site)
                    .binary_search(&active.path.pc)
                    .is_ok();
        *horizon = if goes_on { *horizon } else { read.released.max(*horizon) };
        goes_on
    });
}

/// Keeps the block's reads of any part of `span` from being later than the access that is made to it.
pub(super) fn pin(view: &mut View, span: &Span) {
    let overlap = |a: Range<u64>, b: Range<u64>| a.start < b.end && b.start < a.end;
    for read in &mut view.in_flight {
        read.is_pinned |= read.span.as_ref().is_some_and(|read| {
            let mut ranges = read.lanes.map(|lane| read.range_of(lane));
            overlap(read.extent(), span.extent())
                && ranges.any(|range| {
                    span.lanes.into_iter().any(|lane| overlap(range.clone(), span.range_of(lane)))
                })
        });
    }
}

/// Lets the active lanes be late with their earlier reads, and says whether they have any. Then [`finish`] has to
/// follow, before they go on.
pub(in crate::exec) fn open(active: &mut ActiveLanes<'_>) -> bool {
    let Some(StaleValues { window, views, results, .. }) = &mut active.counters.stale_values else {
        return false;
    };
    let (view, mut is_late) = (&mut views[active.block.slot], false);
    let own =
        |read: &&mut InFlight| (read.warp, read.lanes) == (active.warp.number, active.path.lanes);
    for read in view.in_flight.iter_mut().filter(own) {
        read.is_late = read.span.is_some() && !read.is_pinned && read.pc != active.path.pc;
        is_late |= read.is_late;
        for (_, number) in writes_of(read, &active.context.kernel.code[read.pc as usize].op) {
            if let Some(write) = window.get(number).filter(|_| read.is_late) {
                write.is_awaited = false;
                results.insert(number, None);
            }
        }
    }
    is_late
}

/// Each lane of an atomic, with the number of its write.
fn writes_of(read: &InFlight, op: &Op) -> impl Iterator<Item = (usize, u64)> + use<> {
    let lanes = if let Op::Atomic(_) = op { read.lanes } else { LaneMask::NONE };
    lanes.zip(read.now + 1 - lanes.size() as u64..)
}

/// Gives the lanes what their late reads find by now.
pub(in crate::exec) fn finish(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
) -> ExecResult {
    let Some(StaleValues { views, .. }) = &mut active.counters.stale_values else { return Ok(()) };
    let is_late = |read: &mut InFlight| read.is_late && read.warp == active.warp.number;
    let reads = Vec::from_iter(views[active.block.slot].in_flight.extract_if(.., is_late));
    for read in reads {
        let op = &active.context.kernel.code[read.pc as usize].op;
        let (Some(span), Some(access)) = (&read.span, op.strong_access()) else { continue };
        lsu.read(active, span);
        let lanes = revise(active, &read, span, &mut lsu.buffers.loaded);
        let Some(span) = span.only(lanes) else { continue };
        let (here, target) =
            (std::mem::replace(&mut active.path.pc, read.pc), Target { span, region: None });
        let access = target.access(access, Effect::Read);
        observer.warp_event(active, &WarpEvent::LateRead(&access))?;
        if let Op::Atomic(_) = op {
            observer.warp_event(active, &WarpEvent::StaleRead(&access, lanes))?;
        }
        lsu.buffers.loaded.tainted = false;
        lsu.write_back(active, &target.span, op.loaded());
        active.path.pc = here;
    }
    Ok(())
}

/// Gives the lanes of a `read` that get a new result, which is put in `found`. That has what memory holds.
fn revise(
    active: &mut ActiveLanes<'_>,
    read: &InFlight,
    span: &Span,
    found: &mut Payload,
) -> LaneMask {
    let (op, mut revised) = (&active.context.kernel.code[read.pc as usize].op, LaneMask::NONE);
    let Some(StaleValues { window, views, results, .. }) = &mut active.counters.stale_values else {
        return revised;
    };
    let view = &mut views[active.block.slot];
    view.advance(read.released);
    for (lane, number) in writes_of(read, op) {
        if let Some(write) = window.get(number) {
            write.is_awaited = true;
        }
        if let Some(version) = results.remove(&number).flatten() {
            found.set(lane, span.words(), version.value, 0);
            view.advance(version.released);
            revised |= LaneMask::only(lane);
        }
    }
    // The block's other warps may be past a barrier, and what they have released comes after the load.
    if matches!(op, Op::Load { .. })
        && !read.is_pinned
        && view.releases == read.releases
        && !found.tainted
    {
        for (address, lanes) in span.by_address(span.lanes) {
            if let Some((number, write)) = window.last_at(address).filter(|it| it.0 > read.now)
                && (span.bytes, value(found, span, lanes.lowest()))
                    == (write.bytes.into(), write.latest.value)
            {
                write.read();
                view.see(None, number, write);
                view.advance(write.latest.released);
                revised |= lanes;
            }
        }
    }
    revised
}
