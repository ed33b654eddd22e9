//! Lets a relaxed or volatile access to global memory overtake the one before it, with other threads
//! running between the two.
//!
//! No [stale] value can stand for that where a load finds a store that has yet to be made, or where the
//! accesses are atomic updates. So the first is really put off, and the checks see the order that results.
//! The PTX memory model allows it unless the first acquires, the second releases, they overlap, or the
//! second needs what the first reads. A read that is further back is not put off, but can be [late].

use super::active::Next;
use super::address::Addresses;
use super::lsu::LoadStoreUnit;
use super::stale::late;
use super::warp::State;
use super::{ActiveLanes, ExecResult, Observer, Polling, atomic, stale, transfer};
use crate::ir::{Access, GLOBAL_START, Op, Pc, Use};
use crate::lanes::{LaneMask, Slot, VectorRegister};
use crate::seed::arbitrary;
use crate::shadow::Taint;

/// For how many of its warp's turns an access may be held back.
const MAX_TURNS: u64 = 4;
/// About how many of a grid's blocks reorder. Were it all, they would all overlap, and the race check of
/// a kernel with locks could forget little.
const BLOCKS: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Reordering {
    pub postponed: Option<Box<Postponed>>,
    /// A bit for each access that the warp has put off, by its site modulo 64. It does so only once, or a
    /// loop would keep yielding, and ever more blocks would start.
    spent: u64,
}

/// What some lanes owe.
#[derive(Debug)]
pub(super) struct Postponed {
    lanes: LaneMask,
    /// Absent if it is the results of their late reads.
    access: Option<Skipped>,
    /// Whether the next access has been made.
    is_overtaken: bool,
    /// How many more turns it then lets pass.
    pub turns: u64,
}

/// An access that they have gone past.
#[derive(Debug)]
struct Skipped {
    pc: Pc,
    addresses: Addresses,
    bytes: u64,
    operands: Vec<Operand>,
}

/// What a register has held.
#[derive(Debug)]
struct Operand(Slot, VectorRegister, Option<Taint>);

impl Operand {
    fn save(active: &ActiveLanes<'_>, slot: Slot) -> Self {
        Self(slot, *active.read(slot), active.taint(slot).cloned())
    }

    fn restore(&self, active: &mut ActiveLanes<'_>, lanes: LaneMask) {
        let (Self(slot, value, taint), base) = (self, active.path.activation.base);
        active.warp.registers.write(base, *slot, value, taint.as_ref(), lanes);
    }
}

/// Runs an `access` that [`stale::concerns`], or puts it off.
#[inline(never)]
pub(super) fn run(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    access: &Access,
    lanes: LaneMask,
) -> ExecResult<Next> {
    let Some(postponed) = active.warp.reordering.postponed.as_deref() else {
        let turns = choose_turns(active, access, lanes);
        if turns.is_some_and(|turns| postpone(active, access, lanes, turns)) {
            return Ok(Next::Advance);
        }
        let next = perform(active, lsu, observer, lanes)?;
        let Some(turns) = turns.filter(|_| next == Next::Advance && late::open(active)) else {
            return Ok(next);
        };
        owe(
            active,
            access,
            Postponed { lanes: active.path.lanes, access: None, is_overtaken: true, turns },
        );
        active.path.pc += 1;
        let_others_run(active);
        return Ok(Next::Reschedule);
    };
    let Some(first) = postponed.access.as_ref().filter(|_| !(postponed.lanes & lanes).is_empty())
    else {
        return perform(active, lsu, observer, lanes);
    };
    let addresses = Addresses::of(active, access, lanes);
    if !are_global(&addresses) || first.overlaps(&addresses, access.bytes.into()) {
        complete(active, lsu, observer)?;
        return perform(active, lsu, observer, lanes);
    }
    let next = perform(active, lsu, observer, lanes)?;
    if let (Next::Advance, Some(first)) = (next, &mut active.warp.reordering.postponed) {
        first.is_overtaken = true;
        active.path.pc += 1;
        let_others_run(active);
    }
    Ok(Next::Reschedule)
}

fn let_others_run(active: &mut ActiveLanes<'_>) {
    (active.path.state, active.warp.spin.polling) = (State::Yielded, Some(Polling::Global));
}

/// Makes the access that the active lanes owe, if there is one and it is due. Says whether they can go on.
#[inline(always)]
pub(super) fn resume(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
) -> ExecResult<bool> {
    match &mut active.warp.reordering.postponed {
        Some(it) if it.is_overtaken && active.path.lanes.includes(it.lanes) => {
            if it.turns == 0 {
                return complete(active, lsu, observer).map(|()| true);
            }
            it.turns -= 1;
            let_others_run(active);
            Ok(false)
        }
        _ => Ok(true),
    }
}

#[inline(always)]
fn perform(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    lanes: LaneMask,
) -> ExecResult<Next> {
    match op_of(active) {
        Op::Load { access, words } => {
            transfer::load(active, lsu, observer, access, words, lanes).map(|()| Next::Advance)
        }
        Op::Store { access, words } => transfer::store(active, lsu, observer, access, words, lanes),
        Op::Atomic(op) => atomic::run(active, lsu, observer, op, lanes),
        _ => unreachable!("only loads, stores and atomics are reordered"),
    }
}

/// Whether the seed has the active lanes' block reorder its accesses.
pub(super) fn is_chosen(active: &ActiveLanes<'_>) -> bool {
    let (seed, blocks) = (active.context.launch.options.seed, active.context.launch.blocks());
    stale::reorders_writes(seed)
        && arbitrary(!seed, active.block.index.into()) % u64::from(blocks) < BLOCKS
}

/// For how many turns to let others run, if the seed has `access` change places with another.
fn choose_turns(active: &ActiveLanes<'_>, access: &Access, lanes: LaneMask) -> Option<u64> {
    let thread = u64::from(active.block.index) << 32 | active.thread(lanes.lowest()) as u64;
    let choice =
        arbitrary(arbitrary(active.context.launch.options.seed, thread), active.warp.instructions);
    let is_spent = active.warp.reordering.spent >> (access.site % 64) & 1 != 0;
    (is_chosen(active) && !is_spent && !choice.is_multiple_of(2)).then_some(choice / 2 % MAX_TURNS)
}

fn owe(active: &mut ActiveLanes<'_>, access: &Access, postponed: Postponed) {
    active.warp.reordering.spent |= 1 << (access.site % 64);
    active.warp.reordering.postponed = Some(Box::new(postponed));
}

/// Says whether the access has been put off.
fn postpone(active: &mut ActiveLanes<'_>, access: &Access, lanes: LaneMask, turns: u64) -> bool {
    let addresses = Addresses::of(active, access, lanes);
    let mut slots = Vec::new();
    op_of(active).visit_values(|slot, words, usage| {
        slots.extend((0..words).map(|word| slot.plus(word)).filter(|_| usage == Use::Read));
    });
    slots.extend((0..=usize::from(access.wide)).map(|word| access.base.plus(word)));
    slots.retain(|slot| !slot.is_constant());
    if access.ordering.acquires
        || !are_global(&addresses)
        || !can_be_overtaken(active, access, &slots)
    {
        return false;
    }
    let operands = slots.into_iter().map(|slot| Operand::save(active, slot)).collect();
    let skipped = Skipped { pc: active.path.pc, addresses, bytes: access.bytes.into(), operands };
    owe(active, access, Postponed { lanes, access: Some(skipped), is_overtaken: false, turns });
    true
}

/// Whether only arithmetic leads on to a strong access that is no release, and none of that needs this one.
fn can_be_overtaken(active: &ActiveLanes<'_>, access: &Access, operands: &[Slot]) -> bool {
    let (context, pc, results) = (active.context, active.path.pc, results(active, access));
    // The referents of operands are not saved with their values.
    let needs_referents =
        active.action_at(pc).is_some() || context.launch.regions.of_access(access.site).is_none();
    // An unlock that waited for the loop of the next lock would make blocks contend that otherwise do not.
    let end = context.kernel.sites[access.site as usize].block_end;
    for instruction in &context.kernel.code[pc as usize + 1..end as usize] {
        let mut conflicts = false;
        instruction.visit_registers(|register, usage| {
            let is_among =
                |slots: &[Slot]| slots.iter().any(|it| it.registers(1).contains(&register));
            conflicts |=
                is_among(results) || needs_referents && usage == Use::Write && is_among(operands);
        });
        let Access { ordering, .. } = match &instruction.op {
            _ if conflicts => break,
            Op::Compute { .. } => continue,
            Op::Load { access, .. } | Op::Store { access, .. } => access,
            Op::Atomic(atomic) => &atomic.access,
            _ => break,
        };
        return instruction.guard.is_none() && instruction.op.is_strong() && !ordering.releases;
    }
    false
}

/// Makes any access that has been put off.
pub(super) fn flush(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
) -> ExecResult {
    match active.warp.reordering.postponed.as_ref().is_some_and(|it| it.access.is_some()) {
        true => complete(active, lsu, observer),
        false => Ok(()),
    }
}

/// Makes the access that was put off, with the operands that it had.
#[cold]
fn complete(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
) -> ExecResult {
    let Some(postponed) = active.warp.reordering.postponed.take() else { return Ok(()) };
    let Postponed { lanes, access: Some(Skipped { pc, operands, .. }), .. } = *postponed else {
        return late::finish(active, lsu, observer);
    };
    let here = std::mem::replace(&mut active.path.pc, pc);
    let mut written: &[Slot] = &[];
    op_of(active).visit_accesses(|access| written = results(active, access));
    let kept = operands.iter().map(|operand| operand.0).filter(|slot| !written.contains(slot));
    let current: Vec<_> = kept.map(|slot| Operand::save(active, slot)).collect();
    operands.iter().for_each(|operand| operand.restore(active, lanes));
    // That keeps it from yielding.
    active.warp.spin.unwatch();
    perform(active, lsu, observer, lanes)?;
    current.iter().for_each(|operand| operand.restore(active, lanes));
    active.path.pc = here;
    Ok(())
}

impl Skipped {
    fn overlaps(&self, other: &Addresses, bytes: u64) -> bool {
        self.addresses.lanes.map(|lane| self.addresses.get(lane)).any(|own| {
            let mut others = other.lanes.map(|lane| other.get(lane));
            others.any(|other| {
                own.wrapping_sub(other) < bytes || other.wrapping_sub(own) < self.bytes
            })
        })
    }
}

fn op_of<'a>(active: &ActiveLanes<'a>) -> &'a Op {
    &active.context.kernel.code[active.path.pc as usize].op
}

/// The registers that the current instruction, which makes `access`, writes.
fn results<'a>(active: &ActiveLanes<'a>, access: &Access) -> &'a [Slot] {
    match op_of(active) {
        Op::Atomic(_) if !active.context.kernel.sites[access.site as usize].is_observed => &[],
        op => op.loaded(),
    }
}

fn are_global(addresses: &Addresses) -> bool {
    addresses.lanes.into_iter().all(|lane| addresses.get(lane) >= GLOBAL_START)
}
