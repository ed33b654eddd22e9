//! Writes to global memory that are kept aside, so that blocks can run in parallel.
//!
//! Each host thread reads the memory as it was, overlaid with its own draft. The drafts are then
//! committed in the order of their blocks. No thread ever writes what another reads, so even a
//! kernel full of races gives the same result every time.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::line::{LINE, Line, byte_mask};
use super::pages::Pages;
use crate::error::Result;

#[derive(Debug)]
struct Edit {
    line: Line,
    /// A bit for each byte that has been written.
    written: u128,
    address: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Draft {
    edits: Vec<Edit>,
    /// By the line's number.
    index: FxHashMap<u64, u32>,
    /// The lines' numbers are all in here, which spares most reads a lookup.
    extent: Range<u64>,
}

impl Draft {
    #[inline(always)]
    pub(crate) fn line(&self, address: u64) -> Option<&Line> {
        let number = address / LINE as u64;
        let index = self.extent.contains(&number).then(|| self.index.get(&number))??;
        Some(&self.edits[*index as usize].line)
    }

    #[inline(always)]
    pub(super) fn put(&mut self, pages: &Pages, address: u64, bytes: &[u8], undefined: u128) {
        let (number, offset) = (address / LINE as u64, address as usize % LINE);
        let index = *self.index.entry(number).or_insert_with(|| {
            let start = if self.edits.is_empty() { number } else { self.extent.start.min(number) };
            self.extent = start..self.extent.end.max(number + 1);
            let mut line = Line::ZERO;
            if bytes.len() < LINE {
                line = pages.line(address, &mut line).clone();
            }
            self.edits.push(Edit { line, written: 0, address: number * LINE as u64 });
            self.edits.len() as u32 - 1
        });
        let edit = &mut self.edits[index as usize];
        edit.line.put(offset, bytes, undefined);
        edit.written |= byte_mask(offset..offset + bytes.len());
    }

    pub(crate) fn host_bytes(&self) -> u64 {
        (self.edits.len() * (size_of::<Edit>() + size_of::<(u64, u32)>())) as u64
    }

    /// Writes the draft to `pages`, which leaves it empty.
    pub(crate) fn commit(&mut self, pages: &mut Pages) -> Result<()> {
        self.index.clear();
        self.extent = 0..0;
        for Edit { line, mut written, address } in self.edits.drain(..) {
            let target = pages.line_mut(address)?;
            if written == u128::MAX {
                *target = line;
                continue;
            }
            while written != 0 {
                let start = written.trailing_zeros() as usize;
                let run = start..start + (written >> start).trailing_ones() as usize;
                target.put(start, &line.bytes[run.clone()], line.undefined_in(run.clone()));
                written &= !byte_mask(run);
            }
        }
        Ok(())
    }
}
