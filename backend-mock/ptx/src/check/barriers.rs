//! Finds threads that disagree about a barrier, or about the mask of a warp-wide instruction.

use super::absent_threads::{AbsentThreads, Absentees, LastAccesses, Skip};
use super::doubts::{Doubt, Evidence, Subject};
use super::slot_mut;
use crate::exec::{ActiveLanes, BarrierState, BlockEvent, BlockThreads};
use crate::exec::{ExecResult, MbarrierEvent, MemoryAccess, Observer, Path, WarpEvent};
use crate::ir::{Op, Pc};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, WARP};
use crate::passes::Burst;
use crate::report::{FindingKind, RawEvent, RawFinding};
use crate::rules::{EarlyReturn, Missed};

#[derive(Debug, Default)]
pub(super) struct BarrierChecker {
    /// Whether lanes that may have returned before a barrier are taken to have skipped it.
    strict: bool,
    absent: AbsentThreads,
    blocks: Vec<BlockState>,
    pub(super) doubts: Vec<Doubt>,
    /// Present in a run that settles another's doubts, which gets what would be findings.
    pub(super) evidence: Option<Evidence>,
}

#[derive(Debug, Default)]
struct BlockState {
    warps: Vec<WarpState>,
    /// Where in the kernel's own code the last block-wide barrier was.
    last_barrier: Option<Pc>,
}

#[derive(Debug, Default)]
struct WarpState {
    accesses: LastAccesses,
    /// The lanes that had not exited at the last block-wide barrier.
    live: LaneMask,
    /// The lanes whose absence from a warp-wide instruction is in doubt.
    doubted: LaneMask,
}

impl Observer for BarrierChecker {
    fn tells_lanes_apart(&self, read: &MemoryAccess<'_>) -> bool {
        read.span.space == Space::Shared
    }

    /// Keeps each lane's latest access that another thread could have noticed.
    #[inline(always)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        let (span, writes) = (access.span, access.effect.writes());
        if access.space == Space::Shared || access.space == Space::Global && writes {
            let merged =
                active.context.kernel.sites[access.access.site as usize].annotations.may_be_merged;
            let accesses = &mut self.blocks[active.block.slot].warps[active.warp.number].accesses;
            let shares = access.space == Space::Shared && writes;
            let lanes = active.route.issuer.map_or(span.lanes, |it| LaneMask::only(it.lane));
            accesses.add(lanes, active.path.outermost_pc(), merged, shares);
            accesses.writers |= if writes { lanes } else { LaneMask::NONE };
        }
        Ok(())
    }

    /// No load of a burst is the latest.
    fn burst(&mut self, _: &ActiveLanes<'_>, _: &MemoryAccess<'_>, _: &Burst) -> bool {
        true
    }

    #[inline(always)]
    fn warp_event(&mut self, active: &ActiveLanes<'_>, event: &WarpEvent<'_>) -> ExecResult {
        match *event {
            WarpEvent::Collective { named, path, .. } if !active.warp.live.includes(named) => {
                self.check_absent_lanes(active, named, path)
            }
            WarpEvent::EarlyReturn { lanes, exits } => {
                let warp = &mut self.blocks[active.block.slot].warps[active.warp.number];
                warp.accesses.add_return(
                    lanes,
                    EarlyReturn { backtrace: active.path.backtrace().collect(), exits },
                );
                Ok(())
            }
            WarpEvent::Misuse(finding) if finding.kind != FindingKind::Race => {
                active.report(finding.clone())
            }
            WarpEvent::UnequalMasks { lanes, masks } => check_masks(active, lanes, masks),
            WarpEvent::PartialMatrix(lanes) => {
                let detail = format!(
                    "a matrix instruction needs all 32 lanes, but has only {:#010x}",
                    lanes.0
                );
                let event = active.event("matrix instruction", lanes.lowest());
                active.report(RawFinding::new(FindingKind::WarpMask, event, detail))
            }
            WarpEvent::Mbarrier(_, MbarrierEvent::Overflowed(lane)) => {
                let detail = "more threads arrive at this mbarrier than it expects";
                let event = active.event("arrival", lane);
                active.report(RawFinding::new(FindingKind::BarrierDivergence, event, detail))
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn block_event(&mut self, threads: BlockThreads<'_>, event: &BlockEvent<'_>) -> ExecResult {
        match *event {
            BlockEvent::Started => {
                let block = slot_mut(&mut self.blocks, threads.block.slot);
                let states = threads
                    .warps
                    .iter()
                    .map(|warp| WarpState { live: warp.live, ..WarpState::default() });
                block.warps.clear();
                block.warps.extend(states);
                block.last_barrier = None;
                Ok(())
            }
            BlockEvent::Arrived { warp, barrier, expected, .. } => {
                match &threads.warps[warp].paths[..] {
                    [only] if (only.pc, expected) == (barrier.first.0, barrier.expected) => Ok(()),
                    _ => check_agreement(threads, warp, barrier, expected),
                }
            }
            BlockEvent::Completed { barrier, block_wide: true } => {
                self.check_absent_threads(threads, barrier.waiting.lowest())
            }
            _ => Ok(()),
        }
    }
}

impl BarrierChecker {
    pub(super) fn new(strict: bool) -> Self {
        Self { strict, ..Self::default() }
    }

    pub(super) fn fork(&self) -> Self {
        Self::new(self.strict)
    }

    pub(super) fn swap_block(&mut self, slot: usize, other: &mut Self) {
        std::mem::swap(slot_mut(&mut self.blocks, slot), slot_mut(&mut other.blocks, 0));
    }

    /// A mask may name lanes that returned early, but not lanes that went round the instruction.
    #[inline(never)]
    fn check_absent_lanes(
        &mut self,
        active: &ActiveLanes<'_>,
        named: LaneMask,
        path: &Path,
    ) -> ExecResult {
        let block = &mut self.blocks[active.block.slot];
        let WarpState { accesses, live, doubted } = &mut block.warps[active.warp.number];
        let lanes = (named & *live) - active.warp.live;
        let (from, last_barrier) = (Missed::WarpInstruction, block.last_barrier);
        let absentees = Absentees { lanes, accesses, from, present: path, last_barrier };
        let skip = self.absent.find_skip(active.context.listing(), absentees);
        let (kind, block) = (FindingKind::WarpMask, active.block.index);
        let subject = Subject { kind, block, warp: active.warp.number };
        if let Some(evidence) = &mut self.evidence {
            return evidence.add(subject, lanes, skip.and_then(Skip::lane));
        }
        let Some(skip) = skip else { return Ok(()) };
        let event = path.event("warp-wide instruction", block, active.thread(path.lanes.lowest()));
        let Skip::LaterAccess { lane, pc } = skip else {
            if !doubted.includes(lanes) {
                self.doubts.push(Doubt { subject, lanes, event });
                *doubted |= lanes;
            }
            return Ok(());
        };
        let thread = active.thread(lane);
        let absentee = RawEvent { action: "later access", block, thread, pc, calls: Vec::new() };
        let detail =
            format!("the mask {:#010x} names lane {lane}, which skips this instruction", named.0);
        active.report(RawFinding::new(kind, event, detail).after(absentee))
    }

    /// Looks among the threads that exited instead of arriving for one that went round the barrier,
    /// at which the warp `present` is waiting.
    fn check_absent_threads(&mut self, threads: BlockThreads<'_>, present: usize) -> ExecResult {
        let (context, block) = (threads.context, &mut self.blocks[threads.block.slot]);
        let path = &threads.warps[present].paths[0];
        let missed = path.outermost_pc();
        let (last_barrier, listing) = (block.last_barrier.replace(missed), context.listing());
        for (warp, WarpState { accesses, live, .. }) in threads.warps.iter().zip(&mut block.warps) {
            let lanes = std::mem::replace(live, warp.live) - warp.live;
            if lanes.is_empty() && self.evidence.is_none() {
                accesses.pass_barrier();
                continue;
            }
            let from = Missed::Barrier {
                follows_barrier: last_barrier.is_some(),
                splits_warp: !warp.live.is_empty(),
                has_written: !(lanes & accesses.writers).is_empty(),
                strict: self.strict,
            };
            let absentees = Absentees { lanes, accesses, from, present: path, last_barrier };
            let skip = self.absent.find_skip(listing, absentees);
            accesses.pass_barrier();
            let kind = FindingKind::BarrierDivergence;
            let subject = Subject { kind, block: threads.block.index, warp: warp.number };
            if let Some(evidence) = &mut self.evidence {
                evidence.add(subject, lanes, skip.and_then(Skip::lane))?;
                continue;
            }
            let Some(skip) = skip else { continue };
            let event = threads.event(present, path, "barrier");
            let (action, lane, pc, detail) = match skip {
                Skip::LaterAccess { lane, pc } => {
                    let detail = "some threads skip this barrier and go on to the code after it";
                    ("later access", lane, pc, detail)
                }
                Skip::Branch { lane, pc } => {
                    let detail =
                        "some threads leave the loop or the branch that this barrier is in";
                    ("branch", lane, pc, detail)
                }
                Skip::InDoubt => {
                    self.doubts.push(Doubt { subject, lanes, event });
                    continue;
                }
            };
            let absentee =
                context.past_event(action, threads.block.index, warp.number * WARP + lane, pc);
            context.report(RawFinding::new(kind, event, detail).after(absentee))?;
        }
        Ok(())
    }
}

/// An aligned barrier promises that all who arrive there run the same instruction.
#[inline(never)]
fn check_agreement(
    threads: BlockThreads<'_>,
    warp: usize,
    barrier: &BarrierState,
    expected: Option<u32>,
) -> ExecResult {
    let (context, paths) = (threads.context, &threads.warps[warp].paths);
    let is_aligned = |pc: Pc| match &context.kernel.code[pc as usize].op {
        Op::Barrier(instruction) => instruction.aligned,
        _ => false,
    };
    let own = (paths[0].pc, warp * WARP + paths[0].lanes.lowest());
    let everyone = Some(threads.warps.len() as u32);
    let (detail, path, (pc, thread)) = if expected.or(everyone) != barrier.expected.or(everyone) {
        ("threads give one barrier different thread counts", &paths[0], barrier.first)
    } else {
        // With a thread count, each warp may have an instruction of its own.
        let model = if expected.or(barrier.expected).is_none() { barrier.first } else { own };
        let strays =
            |path: &&Path| path.pc != model.0 && is_aligned(path.pc) && is_aligned(model.0);
        let Some(stray) = paths.iter().find(strays) else { return Ok(()) };
        ("threads wait at different instructions for one barrier", stray, model)
    };
    let other = context.past_event("barrier", threads.block.index, thread, pc);
    let event = threads.event(warp, path, "barrier");
    context.report(RawFinding::new(FindingKind::BarrierDivergence, event, detail).after(other))
}

/// Every lane must be in its own mask, and those that a mask names must all give that mask.
fn check_masks(active: &ActiveLanes<'_>, lanes: LaneMask, masks: &VectorRegister) -> ExecResult {
    let mut unchecked = lanes;
    while let Some(lane) = unchecked.next() {
        let mask = masks.0[lane];
        let agreeing = lanes & LaneMask::from_fn(|other| masks.0[other] == mask);
        unchecked -= agreeing;
        let (lane, detail) = if let Some(lane) = (agreeing - LaneMask(mask)).next() {
            (lane, format!("lane {lane} is not in its own mask, {mask:#010x}"))
        } else if let Some(other) = ((lanes & LaneMask(mask)) - agreeing).next() {
            let theirs = masks.0[other];
            (
                lane,
                format!("the mask {mask:#010x} names lane {other}, whose mask is {theirs:#010x}"),
            )
        } else {
            continue;
        };
        let event = active.event("warp-wide instruction", lane);
        return active.report(RawFinding::new(FindingKind::WarpMask, event, detail));
    }
    Ok(())
}
