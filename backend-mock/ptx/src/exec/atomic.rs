//! `atom` and `red`.

use super::active::Next;
use super::address::{Addresses, Target};
use super::lsu::{Buffers, LoadStoreUnit};
use super::{ActiveLanes, Effect, ExecResult, Observer, stale, undefined};
use crate::alu::atomic_update;
use crate::ir::{Atomic, AtomicOperator};
use crate::isa::Space;
use crate::lanes::{LaneMask, widest};
use crate::memory::{Source, Span};
use crate::shadow::Swap;

#[inline(never)]
pub(super) fn run(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    atomic: &Atomic,
    lanes: LaneMask,
) -> ExecResult<Next> {
    widest!({
        let access = &atomic.access;
        let returns = active.context.kernel.sites[access.site as usize].is_observed;
        let effect = Effect::Modify { returns };
        undefined::note_address(active, observer, access, lanes)?;
        let (mut addresses, mut target) = (Addresses::of(active, access, lanes), Target::BLANK);
        let sets_flag = atomic.operator == AtomicOperator::Exchange && !returns;
        if (sets_flag || atomic.operator.accumulates()) && active.yield_before_write(&addresses) {
            return Ok(Next::Reschedule);
        }
        let (changes, is_followed) =
            (active.counters.changes, observer.follows_updates(atomic.operator, atomic.ty));
        while addresses.resolve_next(active, observer, access, effect, &mut target)? {
            let span = &target.span;
            observer.access(active, &target.access(access, effect))?;
            active.charge_access(access, span);
            active.counters.surcharge += span.lanes.size() as u64;
            lsu.stage(active, &atomic.operands[0][..span.words()]);
            std::mem::swap(&mut lsu.buffers.stored, &mut lsu.buffers.operand);
            if span.space == Space::Global {
                active.counters.atomic_updates += span.lanes.size() as u64;
            }
            // Nothing can tell what such an update has made, so a buffer leaves it all to its commit.
            let is_blind = target.region.is_some_and(|region| region.is_only_updated);
            active.counters.changes += u64::from(is_blind && lsu.global.is_buffered());
            if is_blind && lsu.global.try_update_blindly(span, atomic, &lsu.buffers.operand) {
                continue;
            }
            if !is_followed
                && !stale::concerns(active, access)
                && try_in_place(active, lsu, atomic, span)?
            {
                deliver(active, lsu, atomic, span, returns);
                continue;
            }
            lsu.read_traced(active, Some(access.site), span);
            let early = stale::concerns(active, access)
                .then(|| stale::go_before(active, access, span, &mut lsu.buffers.loaded, true));
            apply_in_order(active, lsu, atomic, span);
            if is_followed {
                let Buffers { loaded, operand, stored, .. } = &*lsu.buffers;
                observer.updated(active, atomic, span, [loaded, operand, stored])?;
            }
            if let Some(early) = early {
                let values = (&lsu.buffers.loaded, &mut lsu.buffers.stored);
                stale::write(active, (access, Some(atomic)), span, &early, values);
                if returns || access.ordering.acquires {
                    early.tell(active, observer, &target.access(access, effect))?;
                    stale::read(active, access, span, &early);
                }
            }
            if lsu.buffers.operand.tainted {
                undefined::note_store(active, observer, span, &lsu.buffers.operand)?;
            }
            if span.space == Space::Global {
                if lsu.buffers.stored.tainted {
                    lsu.write_tags(active, span);
                }
                lsu.global.update(
                    span,
                    &lsu.buffers.stored,
                    atomic,
                    &lsu.buffers.operand,
                    is_blind,
                )?;
            } else {
                lsu.write(active, span)?;
            }
            deliver(active, lsu, atomic, span, returns);
        }
        if sets_flag {
            active.warp.spin.watch(&target.span);
        } else if active.counters.changes != changes || !atomic.operator.accumulates() {
            active.warp.spin.unwatch();
        }
        Ok(Next::Advance)
    })
}

/// Gives the lanes what they have found, if the thread `uses` it.
#[inline(always)]
fn deliver(
    active: &mut ActiveLanes<'_>,
    lsu: &LoadStoreUnit<'_>,
    atomic: &Atomic,
    span: &Span,
    uses: bool,
) {
    if let Some(results) = atomic.results.as_ref().filter(|_| uses) {
        active.warp.spin.read(active.path.pc, span, &lsu.buffers.loaded);
        lsu.write_back(active, span, results);
    }
}

/// Updates words of global memory where they are, one lane after another, if nothing of it is buffered or undefined. Says so.
#[inline(always)]
fn try_in_place(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    atomic: &Atomic,
    span: &Span,
) -> ExecResult<bool> {
    if span.space != Space::Global || span.bytes != 4 || active.is_tainted() {
        return Ok(false);
    }
    let (update, seconds) =
        (atomic_update(atomic, Space::Global), *active.read(atomic.operands[1][0]));
    let Buffers { loaded, operand, .. } = &mut *lsu.buffers;
    loaded.tainted = false;
    Ok(lsu.global.try_update_words(span, |lane, old| {
        let new =
            update(old.into(), operand.words[0].0[lane].into(), seconds.0[lane].into()) as u32;
        loaded.words[0].0[lane] = old;
        active.counters.changes += u64::from(new != old);
        new
    })?)
}

/// Lets each lane update the value that the one before left at its address. The first operand is staged already.
/// Afterwards the buffers hold what each lane read and what it wrote.
#[inline(always)]
fn apply_in_order(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    atomic: &Atomic,
    span: &Span,
) {
    let update = atomic_update(atomic, span.space);
    let (words, width) = (span.words(), u128::MAX >> (128 - 8 * span.bytes));
    lsu.stage(active, &atomic.operands[1][..words]);
    let Buffers { loaded, stored, operand, .. } = &mut *lsu.buffers;
    for lane in span.lanes {
        let same_address = LaneMask::from_fn(|other| span.offsets.0[other] == span.offsets.0[lane]);
        let earlier = same_address & span.lanes & LaneMask::below(lane);
        if !earlier.is_empty() {
            let previous = earlier.highest();
            let undefined = stored.undefined_bits(previous, words);
            loaded.set(lane, words, stored.value(previous, words), undefined);
            if undefined != 0 {
                (0..words)
                    .for_each(|at| loaded.sources_mut(at)[lane] = stored.source(at, previous));
            }
        }
        let old = loaded.value(lane, words);
        let [(first, first_undefined), (second, second_undefined)] = [&*operand, &*stored]
            .map(|of| (of.value(lane, words) & width, of.undefined_bits(lane, words) & width));
        let new = update(old, first, second) & width;
        let given = [loaded.undefined_bits(lane, words), first_undefined | second_undefined];
        let mut undefined = 0;
        if given != [0; 2] {
            undefined = atomic.operator.undefined_bits([old, first], given) & width;
            let replaces = atomic.operator == AtomicOperator::Exchange;
            let arguments = [&*loaded, &*operand, &*stored].into_iter().skip(replaces.into());
            let foremost = Source::foremost(arguments.filter_map(|it| it.source_of(lane, span)));
            let mut source = atomic.operator.source(foremost, given);
            if atomic.operator == AtomicOperator::CompareAndSwap {
                let start = span.address(lane);
                let addresses = start..start + span.bytes as u64;
                let swap = Swap { space: span.space, addresses, guess: first, found: old };
                if operand.source_of(lane, span).is_some_and(|guess| swap.has_read(guess)) {
                    undefined = swap.undefined_bits([given[0], first_undefined, second_undefined]);
                    let kept = if old == first { &*stored } else { &*loaded };
                    source = kept.source_of(lane, span).unwrap_or_default().rearranged();
                    active.warp.registers.taints.note_swap(lane, swap);
                }
            }
            (0..words).for_each(|at| stored.sources_mut(at)[lane] = source);
        }
        stored.set(lane, words, new, undefined);
        active.counters.changes += u64::from(new != old);
    }
}
