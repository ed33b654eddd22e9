//! Device `malloc` and `free`.

use std::ops::Range;

use super::lsu::LoadStoreUnit;
use super::{ActiveLanes, Effect, ExecResult, MemoryAccess, Observer, WarpEvent, abi, pointers};
use crate::analysis::Action;
use crate::ir::{Access, Binding, Call};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister};
use crate::memory::Span;
use crate::report::{FindingKind, RawFinding};

pub(super) fn malloc(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lanes: LaneMask,
) -> ExecResult {
    let mut words = [VectorRegister::ZERO; 2];
    let warp = u64::from(active.block.index) << 32 | active.warp.number as u64;
    for lane in lanes {
        let bytes = argument(active, lsu, observer, call, lane, "allocation")?;
        let capacity = active.context.launch.options.limits.heap_bytes;
        let address =
            active.context.allocations.heap().allocate(bytes, warp, capacity).unwrap_or(0);
        (words[0].0[lane], words[1].0[lane]) = (address as u32, (address >> 32) as u32);
    }
    abi::set_result(active, lsu, call, &words, lanes)?;
    if let (Some(Action::Load), [Binding::Register { slot, bytes: 8 }]) =
        (active.action_at(active.path.pc), &call.results[..])
    {
        pointers::allocate(active, *slot, lanes);
    }
    Ok(())
}

pub(super) fn free(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lanes: LaneMask,
) -> ExecResult {
    let (allocations, site) = (active.context.allocations, call.reads.site);
    for lane in lanes {
        let address = argument(active, lsu, observer, call, lane, "address")?;
        if address == 0 {
            continue;
        }
        let block = allocations.heap().near(address).filter(|block| block.start == address);
        block.map_or(Ok(()), |block| overwrite(active, observer, call, lane, block))?;
        let unused = allocations.heap().free(address);
        let was_freed = || allocations.heap().freed_at(address).is_some();
        if let Some(pages) = unused {
            observer.warp_event(active, &WarpEvent::HeapReleased(&pages))?;
            lsu.global.release(pages);
        } else if was_freed() {
            observer.warp_event(active, &WarpEvent::DoubleFree { site, lane, address })?;
        } else {
            let detail = "`malloc` did not return this address";
            let finding =
                RawFinding::new(FindingKind::IllegalAddress, active.event("free", lane), detail);
            return active.fault(finding.at(active.place(site, Space::Global, address, lane)));
        }
    }
    Ok(())
}

/// Tells `observer` that `lane` writes all of `block`, as whoever gets its memory next may.
fn overwrite(
    active: &ActiveLanes<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lane: usize,
    block: Range<u64>,
) -> ExecResult {
    const PIECE: u8 = 16;
    let access = Access { bytes: PIECE, ..call.reads };
    block.step_by(PIECE.into()).try_for_each(|address| {
        let (base, offsets) = (address >> 32 << 32, VectorRegister::splat(address as u32));
        let span = Span::new(Space::Global, base, &offsets, LaneMask::only(lane), PIECE.into());
        let write = MemoryAccess::new(&access, Effect::Write, &span, None);
        observer.warp_event(active, &WarpEvent::Free(&write))
    })
}

/// A lane's only argument, which decides what `action` does.
fn argument(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lane: usize,
    action: &'static str,
) -> ExecResult<u64> {
    let value = abi::argument(active, lsu, call, 0, lane);
    if lsu.buffers.loaded.undefined_bits(lane, 1) != 0 {
        let source = lsu.buffers.loaded.source(0, lane);
        observer.warp_event(active, &WarpEvent::UndefinedUse { action, lane, source })?;
    }
    Ok(value)
}
