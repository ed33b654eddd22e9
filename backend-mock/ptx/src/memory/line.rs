//! The unit in which global memory is accessed: 128 bytes, and their shadow.

use std::ops::Range;

/// The bytes in a [`Line`]. No aligned access crosses from one line into the next.
pub(crate) const LINE: usize = 128;

/// The bytes in a sector, the least that a GPU moves to or from its memory.
pub(crate) const SECTOR: usize = 32;

/// A copy of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub bytes: [u8; LINE],
    /// A bit for each byte that holds no defined value.
    pub undefined: u128,
}

/// A line, wherever its bytes are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LineRef<'a> {
    pub bytes: &'a [u8; LINE],
    pub undefined: u128,
}

#[derive(Debug)]
pub(super) struct LineMut<'a> {
    pub bytes: &'a mut [u8; LINE],
    pub undefined: &'a mut u128,
}

impl Line {
    pub(crate) const ZERO: Self = Self { bytes: [0; LINE], undefined: 0 };

    #[inline(always)]
    pub(super) fn as_ref(&self) -> LineRef<'_> {
        LineRef { bytes: &self.bytes, undefined: self.undefined }
    }

    #[inline(always)]
    pub(super) fn as_mut(&mut self) -> LineMut<'_> {
        LineMut { bytes: &mut self.bytes, undefined: &mut self.undefined }
    }
}

impl LineRef<'_> {
    #[inline(always)]
    pub(super) fn to_owned(self) -> Line {
        Line { bytes: *self.bytes, undefined: self.undefined }
    }

    /// Which bytes of `range` are undefined, as bits counted from its start.
    #[inline(always)]
    pub(super) fn undefined_in(self, range: Range<usize>) -> u128 {
        if self.undefined == 0 {
            0
        } else {
            self.undefined >> range.start & byte_mask(0..range.len())
        }
    }
}

impl LineMut<'_> {
    #[inline(always)]
    pub(super) fn as_ref(&self) -> LineRef<'_> {
        LineRef { bytes: self.bytes, undefined: *self.undefined }
    }

    /// Writes `bytes` at `offset`. Bit `i` of `undefined` is for `bytes[i]`.
    #[inline(always)]
    pub(super) fn put(&mut self, offset: usize, bytes: &[u8], undefined: u128) {
        let range = offset..offset + bytes.len();
        copy(&mut self.bytes[range.clone()], bytes);
        if *self.undefined | undefined != 0 {
            let written = byte_mask(range);
            *self.undefined = *self.undefined & !written | undefined << offset & written;
        }
    }
}

/// A bit for each byte of `range`, which is not empty.
#[inline(always)]
pub(crate) fn byte_mask(range: Range<usize>) -> u128 {
    u128::MAX >> (LINE - range.len()) << range.start
}

/// The runs of bytes that have a bit in `mask`.
#[inline(always)]
pub(super) fn runs(mut mask: u128) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        let run = start..start + (mask >> start).trailing_ones() as usize;
        mask &= !byte_mask(run.clone());
        Some(run)
    })
}

/// Cuts `range` wherever it crosses a multiple of `unit`, a power of two.
#[inline(always)]
pub(crate) fn pieces(range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min((start | (unit - 1)).saturating_add(1));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// Where `piece`, which stays inside one line, lies in that line.
#[inline(always)]
pub(crate) fn within_line(piece: &Range<u64>) -> Range<usize> {
    let start = piece.start as usize % LINE;
    start..start + (piece.end - piece.start) as usize
}

/// Copies at most a line. A whole one, the usual case, takes no call.
#[inline(always)]
pub(super) fn copy(to: &mut [u8], from: &[u8]) {
    match (to.first_chunk_mut::<LINE>(), from.first_chunk::<LINE>()) {
        (Some(to), Some(from)) => *to = *from,
        _ => to.copy_from_slice(from),
    }
}
