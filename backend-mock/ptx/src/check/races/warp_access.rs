//! Cuts a warp's access into records.

use super::clock::Time;
use super::record::{Kind, Record, Threads};
use crate::exec::Stored;
use crate::ir::Proxy;
use crate::lanes::{LaneMask, WARP};
use crate::memory::{SECTOR, Span};

/// One warp's access, as it is checked.
#[derive(Clone, Copy, Debug)]
pub(super) struct WarpAccess<'a> {
    pub span: &'a Span,
    pub block: u32,
    pub warp: usize,
    pub kind: Kind,
    pub time: Time,
    pub proxy: Proxy,
    /// Whether it is a load through the read-only cache.
    pub is_read_only: bool,
    /// Whether it is a store that does not race with another of the same value.
    pub is_idempotent: bool,
    /// Whether it is a store that [may update](crate::rules::Annotations::may_update) its word, and does.
    pub is_update: bool,
    pub stored: Option<Stored<'a>>,
}

impl WarpAccess<'_> {
    /// Takes from `lanes` the first run that one record can stand for, and gives its address too.
    #[inline(always)]
    pub(super) fn next_run(&self, lanes: &mut LaneMask) -> Option<(u64, Record)> {
        if lanes.is_empty() {
            return None;
        }
        let (span, first) = (self.span, lanes.lowest());
        let (offsets, size) = (&span.offsets.0[first..], span.bytes);
        let start = offsets[0] % SECTOR as u32;
        let neighbours = (lanes.0 >> first).trailing_ones();
        let mut bytes = u32::MAX >> (32 - size);
        let (mut count, mut stride) = (1, 0);
        if span.contiguous {
            (count, stride) =
                (neighbours.min((SECTOR as u32 - start) >> size.trailing_zeros()), size);
            bytes = u32::MAX >> (32 - count * size);
        } else if neighbours > 1 && offsets[1].wrapping_sub(offsets[0]) < SECTOR as u32 - start {
            stride = offsets[1] - offsets[0];
            let element = bytes;
            while count < neighbours
                && start + count * stride < SECTOR as u32
                && offsets[count as usize] == offsets[0] + count * stride
                && (stride != 0 || self.store_alike(first, first + count as usize))
            {
                bytes |= element << (count * stride);
                count += 1;
            }
        }
        *lanes -= LaneMask::below(first + count as usize);
        let thread = (self.warp * WARP + first) as u16;
        let threads = match count > 1 && stride > 0 {
            true => Threads { first: thread, stride: stride as u8, extent: start as u8 },
            // Lanes update a word in order, so the last has observed the others.
            false if self.kind.is(Kind::OBSERVES) && self.kind.is(Kind::WRITES) => {
                Threads { first: thread + count as u16 - 1, stride: 0, extent: 1 }
            }
            false => Threads { first: thread, stride: 0, extent: count as u8 },
        };
        let (block, time, kind) = (self.block, self.time, self.kind);
        Some((span.address(first), Record { bytes: bytes << start, block, time, kind, threads }))
    }

    /// Whether two lanes do not store, or may both store as it is the same value.
    #[inline(always)]
    pub(super) fn store_alike(&self, a: usize, b: usize) -> bool {
        let span = self.span;
        self.stored.is_none_or(|Stored { values, .. }| {
            self.is_idempotent
                && (values.words[..span.words()].iter())
                    .all(|word| (word.0[a] ^ word.0[b]) & span.word_mask() == 0)
        })
    }
}
