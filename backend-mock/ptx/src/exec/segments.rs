//! Loads a whole fragment at once, in the usual case.
//!
//! Most fragments are made of [`Segments`]. If those are all defined and inside one region, they are copied out
//! as if each lane read one.

use super::address::{Addresses, Target};
use super::lsu::LoadStoreUnit;
use super::{ActiveLanes, Effect, ExecResult, MemoryAccess, Observer};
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
        let Span { offsets, space, base, .. } = &target.span;
        for piece in 0..segments.pieces() {
            let offsets = VectorRegister::from_fn(|lane| {
                let (segment, within) = segments.locate(piece, lane);
                offsets.0[segment % WARP] + within
            });
            let span = &Span::new(*space, *base, &offsets, LaneMask::ALL, layout.element_bytes);
            observer.access(active, &MemoryAccess { access, span, ..event })?;
        }
    } else {
        observer.access(active, &event)?;
    }

    if target.span.space != Space::Shared {
        let distance = lsu.buffers.strides.predict(access.site, target.span.lowest);
        lsu.global.prefetch_ahead(&target.span, distance);
    }
    for (word, square) in tile.as_chunks::<8>().0[..segments.words].iter().enumerate() {
        let words = square.as_flattened().as_chunks().0;
        let mut value = VectorRegister::from_fn(|lane| u32::from_le_bytes(words[lane]));
        if segments.transposed {
            value = value.transposed_halves();
        }
        for repeat in 0..fragment.len() / segments.words {
            active.write(fragment[repeat * segments.words + word], &value, LaneMask::ALL);
        }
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
    let lanes = LaneMask::below(8 * segments.words);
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

/// Guesses where a load goes next, as a host's prefetcher would, were the rows of a matrix not too far apart.
#[derive(Debug, Default)]
pub(super) struct StridePredictor {
    /// By a hash of its site, where it went last.
    last: [u32; 16],
}

impl StridePredictor {
    /// How much further than `offset` that is.
    #[inline(always)]
    fn predict(&mut self, site: u32, offset: u32) -> i32 {
        let last = &mut self.last[site as usize % self.last.len()];
        offset.wrapping_sub(std::mem::replace(last, offset)) as i32
    }
}
