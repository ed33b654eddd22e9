//! `cp.async`. A copy reads its source at once, and writes only when it is waited for, so a kernel
//! that does not wait finds the old data.

use super::address::{Addresses, Target};
use super::lsu::LoadStoreUnit;
use super::{ActiveLanes, AsyncOperation, Completion, Effect, ExecResult, MemoryAccess};
use super::{Observer, Queue, Stored, WarpEvent, undefined};
use crate::ir::{Access, CopyAsync};
use crate::lanes::{LaneMask, VectorRegister, widest};
use crate::memory::{Payload, Span};

/// The most copies that a warp has in flight. Past that, the oldest writes without a wait.
const MAX_IN_FLIGHT: usize = 4096;

#[derive(Debug)]
struct PendingCopy {
    target: Span,
    payload: Payload,
    sequence: u32,
    /// For each lane, how many groups it had committed when it started this copy.
    groups: VectorRegister,
}

/// A warp's copies that are in flight, oldest first.
#[derive(Debug, Default)]
pub(super) struct CopyQueue {
    in_flight: Vec<PendingCopy>,
    /// How many groups each lane has committed.
    committed: Option<Box<VectorRegister>>,
    /// The sequence number of the next copy. It grows wherever a wait could part two copies.
    sequence: u32,
}

impl CopyQueue {
    fn committed(&self) -> VectorRegister {
        self.committed.as_deref().copied().unwrap_or_default()
    }

    pub(super) fn commit(&mut self, lanes: LaneMask) {
        let committed = self.committed.get_or_insert_default();
        lanes.for_each(|lane| committed.0[lane] = committed.0[lane].wrapping_add(1));
        self.sequence = self.sequence.saturating_add(1);
    }

    /// For each lane, the sequence number of its oldest copy in flight, or else of its next.
    fn first_incomplete(&self) -> VectorRegister {
        let mut first = VectorRegister::splat(self.sequence);
        for copy in self.in_flight.iter().rev() {
            first.blend(&VectorRegister::splat(copy.sequence), copy.target.lanes);
        }
        first
    }
}

#[inline(never)]
pub(super) fn start(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    copy: &CopyAsync,
    lanes: LaneMask,
) -> ExecResult {
    let sequence = active.warp.copies.sequence;
    let operation = Some(AsyncOperation { queue: Queue::CP_ASYNC, sequence });
    let payload = read_source(active, lsu, observer, copy, lanes, operation)?;
    undefined::note_address(active, observer, &copy.to, lanes)?;
    let (mut addresses, mut target) = (Addresses::of(active, &copy.to, lanes), Target::BLANK);
    while addresses.resolve_next(active, observer, &copy.to, Effect::Write, &mut target)? {
        let stored = Some(Stored { values: &payload, old: lsu.shared });
        let event = MemoryAccess { stored, operation, ..target.access(&copy.to, Effect::Write) };
        observer.access(active, &event)?;
        let copies = &mut active.warp.copies;
        let (target, payload, groups) = (target.span.clone(), payload.clone(), copies.committed());
        copies.in_flight.push(PendingCopy { target, payload, sequence, groups });
    }
    if active.warp.copies.in_flight.len() > MAX_IN_FLIGHT {
        let oldest = active.warp.copies.in_flight.remove(0);
        write_target(active, lsu, &oldest, oldest.target.lanes)?;
    }
    Ok(())
}

/// What each lane copies: as many bytes as it reads, and then zeros.
fn read_source(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    copy: &CopyAsync,
    lanes: LaneMask,
    operation: Option<AsyncOperation>,
) -> ExecResult<Payload> {
    undefined::note_use(active, observer, copy.source_bytes, lanes, "size of a copy")?;
    let (sizes, whole) = (*active.read(copy.source_bytes), u32::from(copy.from.bytes));
    let reading = |at_least: u32| lanes & LaneMask::from_fn(|lane| sizes.0[lane] >= at_least);
    if let Some(lane) = reading(whole + 1).next() {
        let event = WarpEvent::OversizedCopy { lane, bytes: whole, read: sizes.0[lane] };
        observer.warp_event(active, &event)?;
    }
    undefined::note_address(active, observer, &copy.from, reading(1))?;
    let start = Addresses::of(active, &copy.from, reading(1));
    let mut payload = Payload::default();
    // The lanes that read only a part do so byte by byte, as the rest may be out of bounds.
    let parts = (0..whole).map(|offset| (offset, 1, reading(offset + 1) - reading(whole)));
    for (offset, bytes, lanes) in [(0, copy.from.bytes, reading(whole))].into_iter().chain(parts) {
        if lanes.is_empty() {
            continue;
        }
        let (access, mut source) = (Access { bytes, ..copy.from }, Target::BLANK);
        let mut addresses =
            Addresses::from_fn(lanes, |lane| start.get(lane).wrapping_add(offset.into()));
        while addresses.resolve_next(active, observer, &access, Effect::Read, &mut source)? {
            let event = MemoryAccess { operation, ..source.access(&access, Effect::Read) };
            observer.access(active, &event)?;
            lsu.read_traced(active, Some(access.site), &source.span);
            payload.insert(&lsu.buffers.loaded, &source.span, offset);
        }
    }
    Ok(payload)
}

/// `cp.async.wait_group`.
pub(super) fn wait(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    pending: u32,
    lanes: LaneMask,
) -> ExecResult {
    let before = &complete(active, lsu, lanes, Some(pending))?;
    observer.warp_event(
        active,
        &WarpEvent::AsyncWait(Completion { queue: Queue::CP_ASYNC, lanes, before }),
    )
}

/// Completes the copies of `lanes`: all of them, or those in all but the latest `pending` groups.
/// Gives [`Completion::before`].
#[inline(never)]
pub(super) fn complete(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    lanes: LaneMask,
    pending: Option<u32>,
) -> ExecResult<VectorRegister> {
    let copies = &mut active.warp.copies;
    if pending.is_none() {
        copies.sequence = copies.sequence.saturating_add(1);
    }
    let (committed, mut in_flight) = (copies.committed(), std::mem::take(&mut copies.in_flight));
    for copy in &mut in_flight {
        let is_due = |lane: usize| {
            let age = committed.0[lane].wrapping_sub(copy.groups.0[lane]);
            pending.is_none_or(|pending| age > pending)
        };
        let due = lanes & copy.target.lanes & LaneMask::from_fn(is_due);
        write_target(active, lsu, copy, due)?;
        copy.target.lanes -= due;
    }
    in_flight.retain(|copy| !copy.target.lanes.is_empty());
    active.warp.copies.in_flight = in_flight;
    Ok(active.warp.copies.first_incomplete())
}

fn write_target(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    copy: &PendingCopy,
    lanes: LaneMask,
) -> ExecResult {
    let Some(span) = &copy.target.only(lanes) else { return Ok(()) };
    widest!({
        lsu.buffers.stored.clone_from(&copy.payload);
        if active.context.kernel.polls && lsu.unchanged_lanes(active, span) != lanes {
            active.counters.changes += 1;
        }
        lsu.write(active, span)
    })
}
