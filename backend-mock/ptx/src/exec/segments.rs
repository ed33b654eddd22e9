//! Loads a whole fragment at once, in the usual case.
//!
//! A matrix lies in memory in aligned *segments* of 16 bytes. If there are at most 32 of them, all defined and
//! inside one region, they are copied out as if each lane read one, and then dealt out to the registers.

use super::address::{Addresses, Target};
use super::lsu::LoadStoreUnit;
use super::{ActiveLanes, Effect, ExecResult, Observer};
use crate::ir::Access;
use crate::isa::{MatrixTransfer, SEGMENT_BYTES, Segments, Space};
use crate::lanes::{LaneMask, Slot, VectorRegister, WARP};
use crate::memory::Span;

/// Says whether it could. If not, it has done nothing. `given` are the addresses of the whole warp.
#[inline(always)]
pub(super) fn load(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    (layout, access): (&MatrixTransfer, &Access),
    (given, stride_bytes): (&Addresses, u32),
    fragment: &[Slot],
) -> ExecResult<bool> {
    let Some(segments) = layout.segments() else { return Ok(false) };
    let Some(mut addresses) = addresses(segments, layout.stride.is_some(), given, stride_bytes)
    else {
        return Ok(false);
    };
    let (whole, mut target) = (Access { bytes: SEGMENT_BYTES as u8, ..*access }, Target::BLANK);
    let mut tile = [[0; SEGMENT_BYTES]; WARP];
    let is_read = addresses.resolve_in_region(active, &whole, Effect::Read, &mut target)
        && match target.span.space {
            Space::Shared => lsu.shared.read_segments(&target.span, &mut tile),
            _ => lsu.global.read_segments(&target.span, &mut tile),
        };
    if !is_read {
        return Ok(false);
    }

    let event = target.access(&whole, Effect::Read);
    if observer.tells_lanes_apart(&event) {
        let (mut piece, Span { offsets, space, base, .. }) = (Target::BLANK, &target.span);
        piece.region = target.region;
        for places in &segments.pieces {
            let offsets = VectorRegister::from_fn(|lane| {
                let place = usize::from(places[lane]);
                offsets.0[place / SEGMENT_BYTES % WARP] + (place % SEGMENT_BYTES) as u32
            });
            piece.span = Span::new(*space, *base, &offsets, LaneMask::ALL, layout.element_bytes);
            observer.access(active, &piece.access(access, Effect::Read))?;
        }
    } else {
        observer.access(active, &event)?;
    }

    match layout.element_bytes {
        1 => deal::<1>(active, segments, &tile, fragment),
        2 => deal::<2>(active, segments, &tile, fragment),
        _ => deal::<4>(active, segments, &tile, fragment),
    }
    Ok(true)
}

/// Those of the segments, one for each lane. The lanes of a `strided` transfer have to agree on the address.
#[inline(always)]
fn addresses(
    segments: &Segments,
    strided: bool,
    given: &Addresses,
    stride_bytes: u32,
) -> Option<Addresses> {
    let lanes = LaneMask::below(segments.count);
    if !strided {
        return Some(Addresses { lanes, ..given.clone() });
    }
    let (low, high) = (given.low.0[0], given.high.0[0]);
    let strays =
        VectorRegister::from_fn(|lane| given.low.0[lane] ^ low | given.high.0[lane] ^ high);
    let starts = VectorRegister::from_fn(|lane| {
        let distance =
            segments.rows[lane].wrapping_mul(stride_bytes).wrapping_add(segments.offsets[lane]);
        low.wrapping_add(distance)
    });
    // No matrix has more than 32 rows, nor longer ones than 32 segments.
    let wraps =
        u64::from(low) + 32 * (u64::from(stride_bytes) + SEGMENT_BYTES as u64) > u32::MAX.into();
    (strays.is_zero() && !wraps).then_some(Addresses { low: starts, high: given.high, lanes })
}

/// Fills the registers with pieces of `N` bytes.
#[inline(always)]
fn deal<const N: usize>(
    active: &mut ActiveLanes<'_>,
    segments: &Segments,
    tile: &[[u8; SEGMENT_BYTES]; WARP],
    fragment: &[Slot],
) {
    let (pieces, distinct) =
        (tile.as_flattened().as_chunks::<N>().0, segments.pieces.len() * N / 4);
    for (word, places) in segments.pieces.chunks_exact(4 / N).enumerate() {
        let mut value = [[0; 4]; WARP];
        for (part, places) in places.iter().enumerate() {
            for lane in 0..WARP {
                value[lane].as_chunks_mut().0[part] =
                    pieces[usize::from(places[lane]) / N % pieces.len()];
            }
        }
        let value = VectorRegister::from_fn(|lane| u32::from_le_bytes(value[lane]));
        for &slot in fragment[word..].iter().step_by(distinct) {
            active.write(slot, &value, LaneMask::ALL);
        }
    }
}
