//! Follows undefined values through control flow, and tells the observer where they are used.

use super::{ActiveLanes, ExecResult, Observer, WarpEvent};
use crate::ir::{Access, FRAME, Instruction, Op, Use, visit_bindings};
use crate::isa::Space;
use crate::lanes::{LaneMask, Slot, VectorRegister};
use crate::memory::{Cause, Payload, Span};
use crate::shadow::{Taint, UndefinedBranch};

/// Tells the observer if `slot`, which decides what `action` does, is undefined in any of `lanes`.
#[inline(always)]
pub(super) fn note_use(
    active: &ActiveLanes<'_>,
    observer: &mut impl Observer,
    slot: Slot,
    lanes: LaneMask,
    action: &'static str,
) -> ExecResult {
    let Some(taint) = active.taint(slot) else { return Ok(()) };
    let Some(lane) = affected_lanes(active, taint, u32::MAX, lanes).next() else { return Ok(()) };
    observer
        .warp_event(active, &WarpEvent::UndefinedUse { action, lane, source: taint.sources[lane] })
}

/// The same for the address of `access`.
#[inline(always)]
pub(super) fn note_address(
    active: &ActiveLanes<'_>,
    observer: &mut impl Observer,
    access: &Access,
    lanes: LaneMask,
) -> ExecResult {
    if active.is_tainted() {
        for half in 0..=usize::from(access.wide) {
            note_use(active, observer, access.base.plus(half), lanes, "address")?;
        }
    }
    Ok(())
}

/// Those of `lanes` in which the bits of `mask` are not all defined. Inside a branch on an undefined
/// value that does not matter, as all of the branch's results will be undefined anyway.
#[inline(never)]
fn affected_lanes(active: &ActiveLanes<'_>, taint: &Taint, mask: u32, lanes: LaneMask) -> LaneMask {
    (taint.lanes(mask) & lanes) - active.warp.registers.taints.lanes_in_branches()
}

/// Storing a value from an absent lane to global memory is a use of it, as no padding is made that way.
#[cold]
pub(super) fn note_store(
    active: &ActiveLanes<'_>,
    observer: &mut impl Observer,
    span: &Span,
    stored: &Payload,
) -> ExecResult {
    let sources = (0..span.words()).flat_map(|word| {
        stored.undefined_lanes(span, word).map(move |lane| (lane, stored.source(word, lane)))
    });
    let mut stray = sources.filter(|(_, source)| matches!(source.cause, Cause::AbsentLane { .. }));
    match (span.space == Space::Global).then(|| stray.next()).flatten() {
        Some((lane, source)) => {
            observer.warp_event(active, &WarpEvent::UndefinedUse { action: "write", lane, source })
        }
        None => Ok(()),
    }
}

/// Does what has to be done before a warp with undefined values runs `instruction`.
#[inline(never)]
pub(super) fn before_instruction(
    active: &mut ActiveLanes<'_>,
    observer: &mut impl Observer,
    instruction: &Instruction,
) -> ExecResult {
    if !active.warp.registers.taints.branches_mut().is_empty() {
        rejoin(active);
        note_long_loop(active, observer)?;
    }
    let watched = active.warp.registers.taints.watched(active.path.activation.base);
    if !active.context.kernel.handlers.steps()[active.path.pc as usize]
        .registers
        .may_overlap(watched)
    {
        return Ok(());
    }
    note_reads(active, instruction);
    // Arithmetic passes the taint of its guard on to its results.
    let guard = instruction.guard.filter(|_| !matches!(instruction.op, Op::Compute { .. }));
    let Some(guard) = guard.and_then(|guard| active.taint(guard.predicate)) else { return Ok(()) };
    let lanes = affected_lanes(active, guard, 1, active.path.lanes);
    if lanes.is_empty() {
        return Ok(());
    }
    let (context, pc, lane) = (active.context, active.path.pc, lanes.lowest());
    let (launch, source) = (context.launch, guard.sources[lane]);
    let is_branch = matches!(instruction.op, Op::Branch(_));
    let Some(choice) = is_branch.then(|| launch.choices.get(context.listing(), pc)).flatten()
    else {
        return observer
            .warp_event(active, &WarpEvent::UndefinedUse { action: "branch", lane, source });
    };
    let (taint, depth) = (Box::new(guard.smeared()), active.path.callers.len());
    let deadline = active.warp.instructions + UndefinedBranch::MAX_INSTRUCTIONS;
    let branch = UndefinedBranch { pc, depth, lanes, choice, taint, deadline };
    active.warp.registers.taints.enter(branch);
    Ok(())
}

/// Taints the registers that `instruction` reads, in the lanes that have not assigned them.
#[inline(always)]
fn note_reads(active: &mut ActiveLanes<'_>, instruction: &Instruction) {
    let (path, taints) = (&active.path, &mut active.warp.registers.taints);
    let mut note = |slot: &Slot, words: usize, usage: Use| {
        for register in slot.registers(words).filter(|_| usage == Use::Read) {
            taints.note_read(path.activation.base + register, path.lanes, path.pc);
        }
    };
    instruction.visit_operands(&mut note);
    if let Op::Return = instruction.op {
        let results = &active.context.kernel.routines[path.activation.routine].frame.results;
        visit_bindings(results, Use::Read, note);
    }
}

/// Taints the results of each branch on an undefined value that joins at the current instruction.
fn rejoin(active: &mut ActiveLanes<'_>) {
    let (path, base) = (&active.path, active.path.activation.base);
    while let Some(UndefinedBranch { lanes, choice, taint, .. }) =
        active.warp.registers.taints.rejoin(path.pc, path.callers.len(), path.lanes)
    {
        for &slot in &choice.written {
            active.warp.registers.taints.set(base, slot, Some(&taint), lanes);
        }
        for &(offset, bytes) in &choice.stored {
            let frame = active.read(FRAME);
            let offsets = VectorRegister::from_fn(|lane| frame.0[lane] + offset);
            let span = Span::new(Space::Local, 0, &offsets, lanes, bytes.into());
            active.warp.grow_stacks(active.context, span.extent().end);
            active.warp.stacks.taint(&span, &taint.sources);
        }
    }
}

fn note_long_loop(active: &mut ActiveLanes<'_>, observer: &mut impl Observer) -> ExecResult {
    let (now, lanes) = (active.warp.instructions, active.path.lanes);
    let mut branches = active.warp.registers.taints.branches_mut().iter_mut();
    let Some(branch) =
        branches.find(|branch| now > branch.deadline && !(branch.lanes & lanes).is_empty())
    else {
        return Ok(());
    };
    branch.deadline = u64::MAX;
    let (pc, lane) = (branch.pc, (branch.lanes & lanes).lowest());
    let source = branch.taint.sources[lane];
    observer.warp_event(active, &WarpEvent::UndefinedLoop { pc, lane, source })
}

/// If `access` looks up a table of the math library with an undefined index, which is no use of it:
/// the lanes that do, and the taint of their results.
#[inline(never)]
pub(super) fn table_lookup(
    active: &ActiveLanes<'_>,
    access: &Access,
    lanes: LaneMask,
) -> Option<(LaneMask, Box<Taint>)> {
    let index =
        (0..=usize::from(access.wide)).find_map(|half| active.taint(access.base.plus(half)))?;
    (active.context.listing().reads_library_table(access.site))
        .then(|| (index.lanes(u32::MAX) & lanes, Box::new(index.smeared())))
}
