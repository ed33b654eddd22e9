//! A page of global memory: a repeated pattern, or bytes in host memory with their shadow.

use std::ops::Range;

use super::backing::{HostPage, PAGE};
use super::line::{LINE, Line, LineMut, LineRef, byte_mask, pieces, within_line};
use crate::error::Result;
use crate::lanes::widest;
use crate::seed::{arbitrary, garbage};

const LINES_PER_PAGE: usize = PAGE as usize / LINE;

/// For each line, a bit for each byte that holds no defined value.
pub(super) type Shadow = [u128; LINES_PER_PAGE];

/// What a resident page counts as against the limit on host memory.
pub(super) const PAGE_COST: u64 = PAGE + size_of::<Shadow>() as u64;

/// Contents that cost no memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pattern {
    /// Garbage that depends on the seed and the address.
    #[default]
    Unwritten,
    Filled(u32),
}

impl Pattern {
    /// Makes in `line` what the pattern has at `address`.
    #[inline(never)]
    pub(super) fn make_line(self, seed: u64, address: u64, line: &mut Line) {
        widest!({
            self.write_line(seed, address, &mut line.bytes);
            line.undefined = if self == Self::Unwritten { u128::MAX } else { 0 };
        });
    }

    #[inline(always)]
    fn write_line(self, seed: u64, address: u64, bytes: &mut [u8; LINE]) {
        let Self::Filled(word) = self else {
            let noise = arbitrary(seed, address / LINE as u64) as u32;
            for (index, word) in (0..).zip(bytes.as_chunks_mut::<4>().0) {
                *word = garbage(noise, index).to_le_bytes();
            }
            return;
        };
        bytes.as_chunks_mut::<4>().0.fill(word.to_le_bytes());
    }
}

#[derive(Debug)]
pub(super) enum Page {
    Pattern(Pattern),
    Resident(Resident),
}

impl Default for Page {
    fn default() -> Self {
        Self::Pattern(Pattern::Unwritten)
    }
}

impl Page {
    /// If it is only a pattern, `make` gives it bytes.
    #[inline(always)]
    pub(super) fn make_resident(
        &mut self,
        make: impl FnOnce(Pattern) -> Result<Resident>,
    ) -> Result<&mut Resident> {
        if let Self::Pattern(pattern) = *self {
            *self = Self::Resident(make(pattern)?);
        }
        match self {
            Self::Resident(page) => Ok(page),
            Self::Pattern(_) => unreachable!("the page has just been made resident"),
        }
    }
}

/// A page that has been written to. Its methods take any address in it.
#[derive(Debug)]
pub(super) struct Resident {
    pub bytes: HostPage,
    /// Absent while every byte is defined.
    pub shadow: Option<Box<Shadow>>,
}

impl Resident {
    #[inline(always)]
    pub(super) fn line(&self, address: u64) -> LineRef<'_> {
        let index = line_index(address);
        let undefined = if let Some(shadow) = &self.shadow { shadow[index] } else { 0 };
        LineRef { bytes: &self.bytes.as_chunks().0[index], undefined }
    }

    /// Whether every byte of `range`, which stays inside the page, is defined.
    #[inline(always)]
    pub(super) fn is_defined(&self, range: Range<u64>) -> bool {
        let Some(shadow) = &self.shadow else { return true };
        let lines = &shadow[line_index(range.start)..=line_index(range.end - 1)];
        let is_defined =
            |piece: Range<u64>| self.line(piece.start).undefined_in(within_line(&piece)) == 0;
        lines.iter().fold(0, |any, line| any | line) == 0
            || pieces(range, LINE as u64).all(is_defined)
    }

    /// Unless it `taints`, the caller writes only defined bytes, and `zero` may stand in for the shadow.
    #[inline(always)]
    pub(super) fn line_mut<'a>(
        &'a mut self,
        address: u64,
        taints: bool,
        zero: &'a mut u128,
    ) -> LineMut<'a> {
        let index = line_index(address);
        let undefined = match &mut self.shadow {
            Some(shadow) => &mut shadow[index],
            none if taints => &mut none.insert(Box::default())[index],
            None => zero,
        };
        LineMut { bytes: &mut self.bytes.as_chunks_mut().0[index], undefined }
    }

    /// Sets `range`, which stays inside the page, to defined `bytes`.
    pub(super) fn write(&mut self, range: Range<u64>, bytes: &[u8]) {
        self.bytes[(range.start % PAGE) as usize..][..bytes.len()].copy_from_slice(bytes);
        let Some(shadow) = &mut self.shadow else { return };
        for piece in pieces(range, LINE as u64) {
            shadow[line_index(piece.start)] &= !byte_mask(within_line(&piece));
        }
        if shadow.iter().all(|&undefined| undefined == 0) {
            self.shadow = None;
        }
    }

    #[inline(never)]
    pub(super) fn set(&mut self, address: u64, pattern: Pattern, seed: u64) {
        let lines = self.bytes.as_chunks_mut().0;
        widest!({
            for (index, line) in (0..).zip(lines) {
                pattern.write_line(seed, address - address % PAGE + index * LINE as u64, line);
            }
        });
        self.shadow =
            (pattern == Pattern::Unwritten).then(|| Box::new([u128::MAX; LINES_PER_PAGE]));
    }
}

#[inline(always)]
fn line_index(address: u64) -> usize {
    (address % PAGE) as usize / LINE
}
