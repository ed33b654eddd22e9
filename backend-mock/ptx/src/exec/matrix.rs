//! Tensor-core instructions, which the whole warp runs together.

use super::active::Next;
use super::address::{Addresses, Target};
use super::lsu::LoadStoreUnit;
use super::{
    ActiveLanes, Effect, ExecResult, Observer, WarpEvent, collective, segments, undefined,
};
use crate::ir::{Access, Matrix, MatrixOp};
use crate::isa::{ElementPlace, MatrixTransfer, SEGMENT_BYTES, Space};
use crate::lanes::{LaneMask, Slot, VectorRegister, WARP, widest};
use crate::memory::Source;
use crate::report::{FindingKind, RawFinding};
use crate::shadow::Taint;
use crate::tensor::Workspace;

/// Those of `mma.m16n8k16` on `f64`, in registers.
const MAX_ARGUMENTS: usize = 32;

pub(super) fn run(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    matrix: &Matrix,
    lanes: LaneMask,
) -> ExecResult<Next> {
    if lanes != active.warp.live {
        return collective::wait_for_lanes(active, observer, lanes);
    }
    if lanes != LaneMask::ALL {
        observer.warp_event(active, &WarpEvent::PartialMatrix(lanes))?;
    }
    match matrix {
        Matrix::Compute { operation, results, arguments } => compute(
            active,
            lsu.buffers.matrices.get_or_insert_default(),
            operation,
            results,
            arguments,
            lanes,
        ),
        Matrix::Transfer { layout, access, fragment, stride } => {
            let event = WarpEvent::MatrixTransfer;
            observer.warp_event(active, &event)?;
            transfer(active, lsu, observer, layout, access, fragment, *stride)?;
            observer.warp_event(active, &event)?;
        }
    }
    Ok(Next::Advance)
}

#[inline(never)]
fn compute(
    active: &mut ActiveLanes<'_>,
    workspace: &mut Workspace,
    operation: &MatrixOp,
    results: &[Slot],
    arguments: &[Slot],
    lanes: LaneMask,
) {
    let handler = active.context.kernel.handlers.matrix(active.path.pc);
    let mut values = [&VectorRegister::ZERO; MAX_ARGUMENTS];
    let values = &mut values[..arguments.len()];
    values.iter_mut().zip(arguments).for_each(|(value, &slot)| *value = active.read(slot));
    let taints = arguments.iter().map(|&slot| active.taint(slot));
    let first = |taint: &Taint| taint.sources[taint.lanes(u32::MAX).lowest()];
    let source = active.is_tainted().then(|| Source::foremost(taints.clone().flatten().map(first)));
    let undefined = source.flatten().map(|source| {
        let masks = taints.map(|taint| taint.map_or(&VectorRegister::ZERO, |taint| &taint.bits));
        let source = match operation {
            MatrixOp::Multiply(_) => source.computed(),
            MatrixOp::Transpose => source.rearranged(),
        };
        let masks = handler.propagate(&Vec::from_iter(masks), values, workspace);
        Vec::from_iter(masks.iter().map(|&bits| Taint { bits, sources: [source; WARP] }))
    });
    let (outputs, base) = (handler.run(values, workspace), active.path.activation.base);
    widest!({
        for (index, (&slot, output)) in results.iter().zip(outputs).enumerate() {
            let taint = undefined.as_ref().map(|taints| &taints[index]);
            active.warp.registers.write(base, slot, output, taint, lanes);
        }
    });
}

#[inline(never)]
fn transfer(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    layout: &MatrixTransfer,
    access: &Access,
    fragment: &[Slot],
    stride: Slot,
) -> ExecResult {
    widest!({
        // Without a stride, a lane gives the address of each segment.
        let bytes = layout.places.len() * WARP * layout.element_bytes as usize;
        let count = if layout.stride.is_some() { WARP } else { bytes / SEGMENT_BYTES };
        let (lanes, suppliers) = (active.warp.live, active.warp.live & LaneMask::below(count));
        undefined::note_address(active, observer, access, suppliers)?;
        undefined::note_use(active, observer, stride, lanes, "address")?;
        let given = Addresses::of(active, access, suppliers);
        let stride_bits = u64::from(active.read(stride).0[lanes.lowest()])
            * layout.stride.map_or(0, |(unit, _)| u64::from(unit));
        let is_misaligned = |lane: usize| given.low.0[lane] & (layout.alignment - 1) != 0;
        if let Some(lane) = (LaneMask::from_fn(is_misaligned) & suppliers).next() {
            let detail =
                format!("the address of a matrix is not a multiple of {}", layout.alignment);
            let space = access.space.unwrap_or(Space::Global);
            let place = active.place(access.site, space, given.get(lane), lane);
            let event = active.event("matrix instruction", lane);
            return active.fault(RawFinding::new(FindingKind::Misaligned, event, detail).at(place));
        }
        if !layout.stores
            && lanes == LaneMask::ALL
            && stride_bits.is_multiple_of(8)
            && active.action_at(active.path.pc).is_none()
            && let Ok(stride) = u32::try_from(stride_bits / 8)
            && segments::load(active, lsu, observer, (layout, access), (&given, stride), fragment)?
        {
            return Ok(());
        }
        for (offset, places) in (0..).step_by(layout.element_bytes as usize).zip(&layout.places) {
            let mut addresses = Addresses::from_fn(lanes, |lane| {
                let ElementPlace { address_lane, row, offset } = places[lane];
                let distance = u64::from(row) * stride_bits / 8 + u64::from(offset);
                given.get(address_lane).wrapping_add(distance)
            });
            let (words, shift) = (&fragment[offset / 4..][..access.words()], 8 * (offset % 4));
            if layout.stores {
                store_piece(active, lsu, observer, access, &mut addresses, words, shift)?;
            } else {
                load_piece(active, lsu, observer, access, &mut addresses, words, shift)?;
            }
        }
        Ok(())
    })
}

/// Stores the part of `words` that starts `shift` bits up.
#[inline(always)]
fn store_piece(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    access: &Access,
    addresses: &mut Addresses,
    words: &[Slot],
    shift: usize,
) -> ExecResult {
    lsu.stage(active, words);
    let stored = &mut lsu.buffers.stored;
    for word in [&mut stored.words[0], &mut stored.undefined[0]] {
        *word = VectorRegister::from_fn(|lane| word.0[lane] >> shift);
    }
    let mut target = Target::BLANK;
    while addresses.resolve_next(active, observer, access, Effect::Write, &mut target)? {
        lsu.store(active, observer, access, &target)?;
    }
    Ok(())
}

/// Loads the part of `words` that starts `shift` bits up. The parts below are loaded already.
#[inline(always)]
fn load_piece(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    access: &Access,
    addresses: &mut Addresses,
    words: &[Slot],
    shift: usize,
) -> ExecResult {
    let mut target = Target::BLANK;
    while addresses.resolve_next(active, observer, access, Effect::Read, &mut target)? {
        let span = &target.span;
        lsu.load(active, observer, access, &target)?;
        if shift == 0 {
            lsu.write_back(active, span, words);
            continue;
        }
        let (below, loaded) = (active.read(words[0]), &lsu.buffers.loaded);
        let value =
            VectorRegister::from_fn(|lane| below.0[lane] | loaded.words[0].0[lane] << shift);
        let mut taint = active.taint(words[0]).cloned().map(Box::new);
        if loaded.tainted {
            let (piece, all) = (lsu.loaded_taint(0), taint.get_or_insert_default());
            for lane in piece.lanes(u32::MAX) & span.lanes {
                all.set(lane, all.bits.0[lane] | piece.bits.0[lane] << shift, piece.sources[lane]);
            }
        }
        let base = active.path.activation.base;
        active.warp.registers.write(base, words[0], &value, taint.as_deref(), span.lanes);
    }
    Ok(())
}
