//! Barriers that live in shared memory.
//!
//! Their contents are opaque to a kernel, so the state is kept beside the memory. The memory is still
//! accessed, which lets observers see a barrier that is out of bounds or used before it is ready.

use rustc_hash::FxHashMap;

use super::address::{Addresses, Target};
use super::bulk_transfer::End;
use super::cluster::Blame;
use super::lsu::LoadStoreUnit;
use super::route::Issuer;
use super::{ActiveLanes, Completion, Effect, ExecResult, MbarrierEvent, Observer, Queue};
use super::{AsyncOperation, Context, WarpEvent, async_copy, undefined};
use crate::ir::{Access, Mbarrier, MbarrierAction, Ordering, Proxy};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister};
use crate::report::{FindingKind, RawEvent, RawFinding};

/// A block's mbarriers, by their shared addresses.
#[derive(Debug, Default)]
pub(super) struct Mbarriers(FxHashMap<u32, MbarrierState>);

#[derive(Debug, Default)]
struct MbarrierState {
    /// How many phases are complete.
    phase: u32,
    expected: i64,
    pending: i64,
    /// The transaction count.
    pending_bytes: i64,
    /// The last thread to find that this phase has not ended, and the site of its access.
    waiter: Option<(RawEvent, u32)>,
}

impl Mbarriers {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn run(
        &mut self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        mbarrier: &Mbarrier,
        lanes: LaneMask,
    ) -> ExecResult {
        undefined::note_use(active, observer, mbarrier.argument, lanes, "mbarrier operation")?;
        let arguments = *active.read(mbarrier.argument);
        let (access, mut effect, mut copies) = (mbarrier.access, Effect::Read, None);
        match mbarrier.action {
            MbarrierAction::Initialize => {
                effect = Effect::Write;
                lsu.stage(active, &[mbarrier.argument; 2]);
            }
            MbarrierAction::ArriveAfterCopies { .. } => {
                copies = Some(async_copy::complete(active, lsu, lanes, None)?);
            }
            _ => {}
        }
        undefined::note_address(active, observer, &access, lanes)?;
        let (mut addresses, mut target) = (Addresses::of(active, &access, lanes), Target::BLANK);
        while addresses.resolve_next(active, observer, &access, effect, &mut target)? {
            if effect == Effect::Write {
                lsu.store(active, observer, &access, &target)?;
            } else if active.route.peer.is_some() && !access.ordering.releases {
                // The barrier's block learns of this by waiting for it, though it acquires nothing.
                let lane = target.span.lanes.lowest();
                let issuer =
                    Issuer { lane, referent: active.referent(&access, lane), is_recorded: false };
                active
                    .issued_by(issuer, |it| observer.access(it, &target.access(&access, effect)))?;
            } else {
                lsu.load(active, observer, &access, &target)?;
            }
            let space = target.span.space;
            for (address, lanes) in target.span.by_address(target.span.lanes) {
                let (key, first) = (address as u32, lanes.lowest());
                let state = match mbarrier.action {
                    _ if space != Space::Shared => None,
                    MbarrierAction::Initialize => Some(MbarrierState::new(arguments.0[first])),
                    _ => self.0.remove(&key),
                };
                let Some(mut state) = state else {
                    return uninitialized(active, &access, space, address, first);
                };
                let mut notify = |active: &ActiveLanes<'_>, event: MbarrierEvent<'_>| {
                    observer.warp_event(active, &WarpEvent::Mbarrier(key, event))
                };
                if let Some(before) = &copies {
                    let completion = Completion { queue: Queue::CP_ASYNC, lanes, before };
                    notify(active, MbarrierEvent::Completed(completion))?;
                }
                state.apply(active, mbarrier, lanes, &arguments, &mut notify)?;
                if !matches!(mbarrier.action, MbarrierAction::Invalidate) {
                    self.0.insert(key, state);
                }
            }
        }
        Ok(())
    }

    /// Tells the mbarrier at `end` that an asynchronous `operation` has written so many `bytes`.
    pub(super) fn count_bytes(
        &mut self,
        active: &mut ActiveLanes<'_>,
        observer: &mut impl Observer,
        end: &End,
        AsyncOperation { queue, sequence }: AsyncOperation,
        bytes: u32,
    ) -> ExecResult {
        let (access, lane, mut target) = (&end.access, end.issuer.lane, Target::BLANK);
        let lanes = LaneMask::only(lane);
        active.issued_by(Issuer { is_recorded: false, ..end.issuer }, |active| {
            let mut addresses = Addresses::from_fn(lanes, |_| end.start);
            addresses.resolve_next(active, observer, access, Effect::Read, &mut target)?;
            observer.access(active, &target.access(access, Effect::Read))
        })?;
        let (space, key) = (target.span.space, end.start as u32);
        let Some(state) = self.0.get_mut(&key).filter(|_| space == Space::Shared) else {
            return uninitialized(active, access, space, target.span.address(lane), lane);
        };
        let mut notify = |event| observer.warp_event(active, &WarpEvent::Mbarrier(key, event));
        // Its number is the warp's, so all of the warp's earlier ones in this queue are complete too.
        let before = &VectorRegister::splat(sequence.saturating_add(1));
        notify(MbarrierEvent::Completed(Completion { queue, lanes: LaneMask::ALL, before }))?;
        // The count of an asynchronous store is a release by its thread.
        if queue.proxy == Proxy::Generic {
            notify(MbarrierEvent::Arrived { lanes, releases: true })?;
        }
        state.pending_bytes -= i64::from(bytes);
        if state.end_phase() { notify(MbarrierEvent::PhaseEnded) } else { Ok(()) }
    }

    /// For each mbarrier that a thread has waited for in vain, a finding that says what it still expects.
    pub(super) fn explain_waits(&self, context: &Context<'_>) -> Vec<(Blame, RawFinding)> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_unstable_by_key(|&(address, _)| address);
        let explain = |(&address, state): (&u32, &MbarrierState)| {
            let &MbarrierState { phase, expected, pending, pending_bytes, ref waiter } = state;
            let (event, site) = waiter.clone()?;
            let arrivals =
                (pending > 0).then(|| format!("expects {pending} more of its {expected} arrivals"));
            let bytes = match pending_bytes {
                0 => None,
                1.. => Some(format!("expects {pending_bytes} more bytes")),
                _ => Some(format!("has had {} more bytes than it expects", -pending_bytes)),
            };
            let blame = match pending {
                0 => Blame::Bytes,
                _ if pending < expected => Blame::LastArrivals,
                _ => Blame::Arrivals,
            };
            let wants = Vec::from_iter(arrivals.into_iter().chain(bytes)).join(" and ");
            let detail = format!("a thread waits for phase {phase} of an mbarrier that {wants}");
            let place = context.place(site, Space::Shared, address.into());
            Some((blame, RawFinding::new(FindingKind::Deadlock, event, detail).at(place)))
        };
        all.into_iter().filter_map(explain).collect()
    }
}

fn uninitialized(
    active: &ActiveLanes<'_>,
    access: &Access,
    space: Space,
    address: u64,
    lane: usize,
) -> ExecResult {
    let event = active.event("mbarrier operation", lane);
    let detail = "no mbarrier has been initialized at this address";
    let finding = RawFinding::new(FindingKind::IllegalAddress, event, detail);
    active.fault(finding.at(active.place(access.site, space, address, lane)))
}

impl MbarrierState {
    /// Starts the next phase if nothing is pending, and says so.
    fn end_phase(&mut self) -> bool {
        let has_ended = self.pending == 0 && self.pending_bytes == 0;
        if has_ended {
            (self.phase, self.pending, self.waiter) =
                (self.phase.wrapping_add(1), self.expected, None);
        }
        has_ended
    }

    fn new(count: u32) -> Self {
        Self { expected: count.into(), pending: count.into(), ..Self::default() }
    }

    /// Runs the instruction for `lanes`, which all name this barrier.
    fn apply(
        &mut self,
        active: &mut ActiveLanes<'_>,
        mbarrier: &Mbarrier,
        lanes: LaneMask,
        arguments: &VectorRegister,
        mut notify: impl FnMut(&ActiveLanes<'_>, MbarrierEvent<'_>) -> ExecResult,
    ) -> ExecResult {
        use MbarrierAction::{
            Arrive, ArriveAfterCopies, CompleteBytes, ExpectBytes, Initialize, Test,
        };
        let Ordering { acquires, releases, .. } = mbarrier.access.ordering;
        match mbarrier.action {
            Initialize => return notify(active, MbarrierEvent::Initialized),
            Test { result } => {
                let has_ended = |lane: usize| (arguments.0[lane] ^ self.phase) & 1 != 0;
                let passed = lanes & LaneMask::from_fn(has_ended);
                active.write(result, &passed.spread(), lanes);
                if let Some(lane) = (lanes - passed).next() {
                    self.waiter = Some((active.event("wait", lane), mbarrier.access.site));
                }
                return notify(active, MbarrierEvent::Passed { lanes: passed, acquires });
            }
            Arrive { .. } | ArriveAfterCopies { .. } => {
                notify(active, MbarrierEvent::Arrived { lanes, releases })?;
            }
            _ => {}
        }
        let (mut phases, mut counts) = (VectorRegister::ZERO, VectorRegister::ZERO);
        let mut overflow = None;
        for lane in lanes {
            let amount = i64::from(arguments.0[lane]);
            (phases.0[lane], counts.0[lane]) = (self.phase, self.pending as u32);
            match mbarrier.action {
                ExpectBytes => self.pending_bytes += amount,
                CompleteBytes => self.pending_bytes -= amount,
                ArriveAfterCopies { counted: true } => self.pending -= 1,
                Arrive { drops, .. } => {
                    self.expected -= if drops { amount } else { 0 };
                    self.pending -= amount;
                }
                _ => continue,
            }
            overflow = overflow.or((self.pending < 0).then_some(lane));
            active.counters.changes += 1;
            if self.end_phase() {
                notify(active, MbarrierEvent::PhaseEnded)?;
            }
        }
        if let Arrive { state, .. } = mbarrier.action {
            active.write(state, &phases, lanes);
            active.write(state.plus(1), &counts, lanes);
        }
        overflow.map_or(Ok(()), |lane| notify(active, MbarrierEvent::Overflowed(lane)))
    }
}
