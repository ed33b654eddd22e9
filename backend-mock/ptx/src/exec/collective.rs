//! The instructions that the lanes named by a mask run together.
//!
//! The lanes may come from different paths, and even be at different instructions of one kind. Each
//! waits until all that its mask names have come or have exited.

use smallvec::SmallVec;

use super::active::Next;
use super::exchange::{Exchange, Participants};
use super::warp::{Path, State};
use super::{ActiveLanes, ExecResult, Observer, WarpEvent, pointers, undefined};
use crate::analysis::Action;
use crate::ir::{Collective, CollectiveKind, Op, Pc};
use crate::lanes::{LaneMask, VectorRegister, widest};
use crate::memory::Cause;

/// Some of the lanes that take part, with their own instruction and registers.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    collective: &'a Collective,
    base: usize,
    lanes: LaneMask,
}

impl Arrival<'_> {
    /// Each lane's mask.
    #[inline(always)]
    fn masks(self, active: &ActiveLanes<'_>) -> VectorRegister {
        match self.collective.members {
            Some(slot) => *active.warp.registers.read(self.base, active.constants, slot),
            None => VectorRegister::splat(self.lanes.0),
        }
    }
}

#[inline(never)]
pub(super) fn run(
    active: &mut ActiveLanes<'_>,
    observer: &mut impl Observer,
    collective: &Collective,
    lanes: LaneMask,
) -> ExecResult<Next> {
    widest!({
        let kind = collective.kind;
        if active.is_tainted() {
            let is_shuffle = matches!(kind, CollectiveKind::Shuffle(_));
            let steering = collective.arguments.iter().skip(1).filter(|_| is_shuffle);
            for &slot in collective.members.iter().chain(steering) {
                undefined::note_use(active, observer, slot, lanes, "choice of lanes")?;
            }
        }
        let arrival = Arrival { collective, base: active.path.activation.base, lanes };
        let participants = &Participants { lanes, masks: arrival.masks(active) };
        let masks = &participants.masks;
        active.warp.parts.meet(lanes, masks);
        let mut named = LaneMask(masks.0[lanes.lowest()]);
        if !(LaneMask::from_fn(|lane| masks.0[lane] == named.0) & named).includes(lanes) {
            observer.warp_event(active, &WarpEvent::UnequalMasks { lanes, masks })?;
            named = LaneMask(lanes.fold(0, |named, lane| named | masks.0[lane]));
        }
        if !lanes.includes(named & active.warp.live) {
            return wait_for_lanes(active, observer, lanes);
        }
        let path = &active.path;
        observer.warp_event(active, &WarpEvent::Collective { participants, named, path })?;
        perform(active, &[arrival], active.path.pc, participants);
        Ok(Next::Advance)
    })
}

/// Parks `lanes` at this instruction until the others that it needs have come.
pub(super) fn wait_for_lanes(
    active: &mut ActiveLanes<'_>,
    observer: &mut impl Observer,
    lanes: LaneMask,
) -> ExecResult<Next> {
    active.narrow(lanes);
    let path = std::mem::take(&mut active.path);
    active.warp.paths.push(Path { state: State::Converging, ..path });
    run_converged(active, observer)?;
    Ok(Next::Reschedule)
}

/// Runs every collective that all of its lanes are now waiting at.
#[inline(never)]
pub(super) fn run_converged(
    active: &mut ActiveLanes<'_>,
    observer: &mut impl Observer,
) -> ExecResult {
    wake_for_matrix(active);
    let mut unconsidered = active.warp.live;
    while let Some((kind, named)) = awaited_by(active, unconsidered) {
        let arrivals: SmallVec<[_; 2]> = waiting(active)
            .filter(|arrival| arrival.collective.kind == kind)
            .map(|arrival| {
                let masks = arrival.masks(active);
                let lanes = arrival.lanes & LaneMask::from_fn(|lane| masks.0[lane] == named.0);
                Arrival { lanes, ..arrival }
            })
            .filter(|arrival| !arrival.lanes.is_empty())
            .collect();
        let lanes = arrivals.iter().fold(LaneMask::NONE, |all, arrival| all | arrival.lanes);
        unconsidered -= lanes;
        if lanes.includes(named & active.warp.live) {
            let path = &wake(&mut active.warp.paths, lanes);
            let participants = &Participants { lanes, masks: VectorRegister::splat(named.0) };
            observer.warp_event(active, &WarpEvent::Collective { participants, named, path })?;
            perform(active, &arrivals, path.pc, participants);
        }
    }
    Ok(())
}

/// If the whole warp is now waiting at one matrix instruction, lets it run that.
fn wake_for_matrix(active: &mut ActiveLanes<'_>) {
    let paths = &mut active.warp.paths;
    let [first, ..] = &paths[..] else { return };
    let together = paths.iter().all(|path| {
        (path.state, path.pc, &path.callers) == (State::Converging, first.pc, &first.callers)
    });
    if together
        && matches!(
            active.context.kernel.code[first.pc as usize].op,
            Op::Matrix(_) | Op::Warpgroup(_)
        )
    {
        paths.iter_mut().for_each(|path| path.state = State::Ready);
    }
}

/// The kind and mask of a collective that one of `lanes` is waiting at.
fn awaited_by(active: &ActiveLanes<'_>, lanes: LaneMask) -> Option<(CollectiveKind, LaneMask)> {
    waiting(active).find_map(|arrival| {
        let lane = (arrival.lanes & lanes).next()?;
        Some((arrival.collective.kind, LaneMask(arrival.masks(active).0[lane])))
    })
}

fn waiting<'a>(active: &ActiveLanes<'a>) -> impl Iterator<Item = Arrival<'a>> {
    let code = &active.context.kernel.code;
    active.warp.paths.iter().filter_map(|path| match &code[path.pc as usize].op {
        Op::Collective(collective) if path.state == State::Converging => {
            Some(Arrival { collective, base: path.activation.base, lanes: path.lanes })
        }
        _ => None,
    })
}

/// Lets waiting lanes go on, and gives one of their paths as it was.
fn wake(paths: &mut Vec<Path>, lanes: LaneMask) -> Path {
    let concerned = paths.iter_mut().filter(|path| !(path.lanes & lanes).is_empty());
    let mut woken: Vec<_> = concerned.map(|path| path.split_off(path.lanes & lanes)).collect();
    let example = woken[0].clone();
    woken.iter_mut().for_each(Path::resume);
    paths.retain(|path| !path.lanes.is_empty());
    paths.append(&mut woken);
    example
}

/// Gathers the arguments of all who take part, and gives each its results.
#[inline(never)]
fn perform(
    active: &mut ActiveLanes<'_>,
    arrivals: &[Arrival<'_>],
    pc: Pc,
    participants: &Participants,
) {
    widest!({
        let (kind, registers) = (arrivals[0].collective.kind, &mut active.warp.registers);
        let mut exchange = Exchange { participants, arguments: Default::default(), taint: None };
        let used_bits = if matches!(kind, CollectiveKind::Vote(_)) { 1 } else { u32::MAX };
        for &Arrival { collective, base, lanes } in arrivals {
            for (index, &slot) in collective.arguments.iter().enumerate() {
                exchange.arguments[index]
                    .blend(registers.read(base, active.constants, slot), lanes);
                if let Some(taint) = registers.taints.get(base, slot) {
                    let all = exchange.taint.get_or_insert_default();
                    for lane in taint.lanes(used_bits) & lanes {
                        all.set(lane, all.bits.0[lane] | taint.bits.0[lane], taint.sources[lane]);
                    }
                }
            }
        }
        let (results, taint) = match kind {
            CollectiveKind::Shuffle(mode) => {
                let stray = |lane, absent: usize| {
                    let cause = Cause::AbsentLane { pc, lane: absent as u8 };
                    registers.taints.source(cause, lane).computed()
                };
                exchange.shuffle(mode, active.context.launch.tracking.absent_lanes.then_some(stray))
            }
            _ => exchange.combine(kind),
        };
        // Whether a shuffle's source was in range does not depend on the value.
        let taints =
            [taint.as_deref(), taint.as_deref().filter(|_| kind == CollectiveKind::MatchAll)];
        for &Arrival { collective, base, lanes } in arrivals {
            for ((&slot, value), taint) in collective.results.iter().zip(&results).zip(taints) {
                registers.write(base, slot, value, taint, lanes);
            }
        }
        if let CollectiveKind::Shuffle(mode) = kind
            && (arrivals.len() > 1 && active.follows_pointers()
                || active.action_at(pc) == Some(Action::Shuffle))
        {
            for &Arrival { collective, base, lanes } in arrivals {
                pointers::shuffle(active, &exchange, mode, (collective, base, lanes));
            }
        }
    })
}
