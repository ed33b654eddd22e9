//! A block's sixteen barriers.
//!
//! Lanes wait for the rest of their warp, and then the warp arrives, counting as 32 threads however
//! many it has. That is how the GPU counts.

use super::active::Next;
use super::warp::{Path, State, Warp};
use super::{ActiveLanes, BlockEvent, BlockId, BlockThreads, Context, ExecResult, Observer, stale};
use crate::ir::{Barrier, BarrierKind, Op, Pc, VoteMode};
use crate::lanes::{LaneMask, Slot, VectorRegister, WARP};
use crate::memory::Source;
use crate::shadow::Taint;

/// A barrier that some warps have arrived at.
#[derive(Debug)]
pub(crate) struct BarrierState {
    pub number: u8,
    /// How many warps must arrive, if not all.
    pub expected: Option<u32>,
    arrived: u32,
    /// The warps that wait, as a bit for each.
    pub waiting: LaneMask,
    /// The first to arrive: its instruction, and a thread.
    pub first: (Pc, usize),
}

#[derive(Debug, Default)]
pub(super) struct Barriers(Vec<BarrierState>);

/// Has `lanes` wait at the barrier whose number is in a slot.
#[inline(always)]
pub(super) fn wait(active: &mut ActiveLanes<'_>, number: Slot, lanes: LaneMask) -> Next {
    stale::arrive(active);
    active.narrow(lanes);
    active.warp.parts.meet(lanes, &VectorRegister::ZERO);
    active.path.state = State::AtBarrier(active.read(number).0[lanes.lowest()] as u8 % 16);
    Next::Reschedule
}

fn barrier_at<'a>(context: &Context<'a>, path: &Path) -> &'a Barrier {
    match &context.kernel.code[path.pc as usize].op {
        Op::Barrier(barrier) => barrier,
        _ => unreachable!("only a barrier makes lanes wait at one"),
    }
}

impl Barriers {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// After its turn, has `warp` arrive if all of its lanes are waiting at one barrier.
    #[inline(always)]
    pub(super) fn arrive(
        &mut self,
        context: &Context<'_>,
        block: &BlockId,
        warps: &mut [Warp],
        warp: usize,
        observer: &mut impl Observer,
    ) -> ExecResult {
        let Warp { paths, registers, .. } = &warps[warp];
        let [path @ Path { state: State::AtBarrier(number), .. }, others @ ..] = &paths[..] else {
            return Ok(());
        };
        if others.iter().any(|other| other.state != path.state) {
            return Ok(());
        }
        let (instruction, lane, number) = (barrier_at(context, path), path.lanes.lowest(), *number);
        let threads =
            |slot| registers.read(path.activation.base, &context.launch.constants, slot).0[lane];
        let expected = (instruction.threads)
            .map(|slot| threads(slot).div_ceil(WARP as u32))
            .filter(|&warps| warps > 0);
        let index = self.0.iter().position(|state| state.number == number).unwrap_or_else(|| {
            let (first, waiting) = ((path.pc, warp * WARP + lane), LaneMask::NONE);
            self.0.push(BarrierState { number, expected, arrived: 0, waiting, first });
            self.0.len() - 1
        });
        let (barrier, waits) =
            (&mut self.0[index], !matches!(instruction.kind, BarrierKind::Arrive));
        let event = BlockEvent::Arrived { warp, barrier, expected, waits };
        observer.block_event(BlockThreads { context, block, warps }, &event)?;
        barrier.arrived += 1;
        if waits {
            barrier.waiting |= LaneMask::only(warp);
        } else {
            warps[warp].paths.iter_mut().for_each(Path::resume);
        }
        Ok(())
    }

    /// Takes out a barrier that all of its warps have arrived at, when `live` have not exited.
    #[inline(always)]
    pub(super) fn take_complete(&mut self, live: u32) -> Option<BarrierState> {
        let is_complete = |state: &BarrierState| state.arrived >= state.expected.unwrap_or(live);
        self.0.iter().position(is_complete).map(|index| self.0.swap_remove(index))
    }
}

impl BarrierState {
    /// Lets the waiting warps go on. `live` warps have not exited. Says whether it was block-wide.
    pub(super) fn complete(
        &self,
        context: &Context<'_>,
        block: &BlockId,
        warps: &mut [Warp],
        live: u32,
        observer: &mut impl Observer,
    ) -> ExecResult<bool> {
        let block_wide = [self.arrived, self.waiting.size() as u32] == [live; 2]
            && self.expected.is_none_or(|expected| expected as usize == warps.len());
        let event = BlockEvent::Completed { barrier: self, block_wide };
        observer.block_event(BlockThreads { context, block, warps }, &event)?;
        reduce(context, warps, self.waiting);
        self.waiting.for_each(|warp| warps[warp].paths.iter_mut().for_each(Path::resume));
        Ok(block_wide)
    }
}

/// Gives the threads that wait at a reducing barrier its result.
fn reduce(context: &Context<'_>, warps: &mut [Warp], waiting: LaneMask) {
    let (mut voters, mut true_votes, mut undefined) = (0, 0, None::<Source>);
    for Warp { paths, registers, .. } in waiting.map(|number| &warps[number]) {
        for path in paths {
            let BarrierKind::Reduce { predicate, .. } = barrier_at(context, path).kind else {
                return;
            };
            let votes = registers.read(path.activation.base, &context.launch.constants, predicate);
            voters += path.lanes.size();
            true_votes += (path.lanes & LaneMask::from_fn(|lane| votes.0[lane] & 1 != 0)).size();
            let source = |taint: &Taint| Some(taint.sources[(taint.lanes(1) & path.lanes).next()?]);
            let taint = registers.taints.get(path.activation.base, predicate);
            undefined = undefined.or(taint.and_then(source));
        }
    }
    let taint = undefined.map(Taint::entire);
    for number in waiting {
        let Warp { paths, registers, .. } = &mut warps[number];
        for path in paths {
            let BarrierKind::Reduce { tally, result, .. } = barrier_at(context, path).kind else {
                continue;
            };
            let value = VectorRegister::splat(match tally {
                VoteMode::All => u32::from(true_votes == voters),
                VoteMode::Any => u32::from(true_votes > 0),
                _ => true_votes as u32,
            });
            registers.write(path.activation.base, result, &value, taint.as_ref(), path.lanes);
        }
    }
}
