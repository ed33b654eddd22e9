//! Device `malloc` and `free`.

use super::lsu::LoadStoreUnit;
use super::{ActiveLanes, ExecResult, Observer, WarpEvent, abi, pointers};
use crate::analysis::Action;
use crate::ir::{Binding, Call};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister};
use crate::report::{FindingKind, RawFinding};

/// What each lane's call costs against the budget, and how much more of a block `free` takes for each unit more.
const CALL_COST: u64 = 32;
const BYTES_FREED_PER_UNIT: u64 = 1024;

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
        if let Some(block) = &block {
            active.counters.surcharge += (block.end - block.start) / BYTES_FREED_PER_UNIT;
            observer.warp_event(active, &WarpEvent::Free { access: &call.reads, lane, block })?;
        }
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

/// A lane's only argument, which decides what `action` does.
fn argument(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lane: usize,
    action: &'static str,
) -> ExecResult<u64> {
    active.counters.surcharge += CALL_COST;
    let value = abi::argument(active, lsu, call, 0, lane);
    if lsu.buffers.loaded.undefined_bits(lane, 1) != 0 {
        let source = lsu.buffers.loaded.source(0, lane);
        observer.warp_event(active, &WarpEvent::UndefinedUse { action, lane, source })?;
    }
    Ok(value)
}
