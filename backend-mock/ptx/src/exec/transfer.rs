//! `ld` and `st`, at any addresses.

use super::active::Next;
use super::address::{Addresses, Target};
use super::lsu::{Buffers, LoadStoreUnit};
use super::{
    ActiveLanes, Effect, ExecResult, MemoryAccess, Observer, Stored, pointers, stale, undefined,
};
use crate::analysis::Action;
use crate::ir::Access;
use crate::lanes::{LaneMask, Slot, widest};

#[inline(never)]
pub(super) fn load(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    access: &Access,
    words: &[Slot],
    lanes: LaneMask,
) -> ExecResult {
    widest!({
        let mut lookup = None;
        if active.is_tainted() {
            lookup = undefined::table_lookup(active, access, lanes);
            let excused = lookup.as_ref().map_or(LaneMask::NONE, |(lanes, _)| *lanes);
            undefined::note_address(active, observer, access, lanes - excused)?;
        }
        let (mut addresses, mut target) = (Addresses::of(active, access, lanes), Target::BLANK);
        let base = active.path.activation.base;
        while addresses.resolve_next(active, observer, access, Effect::Read, &mut target)? {
            lsu.load(active, observer, access, &target)?;
            active.charge_access(access, &target.span);
            if stale::concerns(active, access) {
                let early =
                    stale::go_before(active, access, &target.span, &mut lsu.buffers.loaded, false);
                early.tell(active, observer, &target.access(access, Effect::Read))?;
                stale::read(active, access, &target.span, &early);
            }
            lsu.write_back(active, &target.span, words);
        }
        if let Some((lanes, taint)) = lookup {
            for &slot in &words[..access.words()] {
                active.warp.registers.taints.set(base, slot, Some(&taint), lanes);
            }
        }
        Ok(())
    })
}

#[inline(never)]
pub(super) fn store(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    access: &Access,
    words: &[Slot],
    lanes: LaneMask,
) -> ExecResult<Next> {
    widest!({
        undefined::note_address(active, observer, access, lanes)?;
        let (mut addresses, mut target) = (Addresses::of(active, access, lanes), Target::BLANK);
        let sets_flag = access.ordering.strength.scope().is_some();
        if sets_flag && active.yield_before_write(&addresses) {
            return Ok(Next::Reschedule);
        }
        let words = &words[..access.words()];
        lsu.stage(active, words);
        while addresses.resolve_next(active, observer, access, Effect::Write, &mut target)? {
            active.charge_access(access, &target.span);
            if stale::concerns(active, access) {
                lsu.read(active, &target.span);
                let Buffers { loaded, stored, .. } = &mut *lsu.buffers;
                let early = stale::go_before(active, access, &target.span, loaded, true);
                let span = target.span.only(early.lanes);
                if let Some(span) = span.clone() {
                    let unchanged = stored.same_as(loaded, &span);
                    let stored = Some(Stored { values: stored, old: &unchanged });
                    let part = Target { span, ..target };
                    let event = part.access(access, Effect::Write);
                    observer
                        .access(active, &MemoryAccess { stored, is_overwritten: true, ..event })?;
                }
                stale::write(active, (access, None), &target.span, &early, (loaded, stored));
                if let Some(span) = span {
                    active.counters.changes += 1;
                    lsu.write(active, &span)?;
                    let Some(rest) = target.span.only(target.span.lanes - early.lanes) else {
                        continue;
                    };
                    target.span = rest;
                }
            }
            lsu.store(active, observer, access, &target)?;
            if let Some(Action::Store(marked)) = active.action_at(active.path.pc) {
                pointers::store(active, lsu, &target.span, words, marked);
            }
            if lsu.buffers.stored.tainted {
                undefined::note_store(active, observer, &target.span, &lsu.buffers.stored)?;
            }
        }
        if sets_flag {
            active.warp.spin.watch(&target.span);
        }
        Ok(Next::Advance)
    })
}
