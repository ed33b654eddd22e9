//! Sees the host's writes to bytes that cannot be protected, by comparing them with a copy.

use std::collections::HashMap;
use std::ops::Range;
use std::{mem, ptr, slice};

use super::PAGE;
use super::protection::{STEPS_AFTER_A_CALL, outside};
use crate::driver::memory::host::is_mapped;

#[derive(Default)]
pub(super) struct Comparison(HashMap<Range<u64>, Vec<u8>>);

impl Comparison {
    /// Compares these `ranges` too, and from now on nothing in the `unreadable` pages.
    pub(super) fn add<'a>(
        &mut self,
        ranges: impl Iterator<Item = Range<u64>>,
        unreadable: impl Iterator<Item = &'a Range<u64>> + Clone,
    ) {
        let mut old = mem::take(&mut self.0);
        let ranges = Vec::from_iter(old.keys().cloned().chain(ranges));
        for range in ranges.into_iter().flat_map(|it| outside(it, unreadable.clone())) {
            let mut copy = || old.remove(&range).or_else(|| Some(read(&range)?.to_vec()));
            self.0.entry(range.clone()).or_insert_with(|| copy().unwrap_or_default());
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// The runs of bytes that have changed since the last time: as many in each page as faults would show.
    pub(super) fn changes(&mut self) -> Vec<Range<u64>> {
        let mut changes = Vec::new();
        for (range, copy) in &mut self.0 {
            let pages = read(range).unwrap_or_default().chunks(PAGE as usize);
            let starts = range.clone().step_by(PAGE as usize);
            for (start, (new, old)) in starts.zip(pages.zip(copy.chunks_mut(PAGE as usize))) {
                if new != old {
                    let new = new.to_vec();
                    changes.extend(differences(start, &new, old).take(STEPS_AFTER_A_CALL));
                    old.copy_from_slice(&new);
                }
            }
        }
        changes
    }
}

fn differences(start: u64, new: &[u8], old: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let mut bytes = (start..).zip(new.iter().zip(old).map(|(new, old)| new != old).chain([false]));
    std::iter::from_fn(move || Some(bytes.find(|it| it.1)?.0..bytes.find(|it| !it.1)?.0))
}

/// Nothing, if the program has unmapped them.
fn read<'a>(range: &Range<u64>) -> Option<&'a [u8]> {
    let (start, length) = (range.start as usize, (range.end - range.start) as usize);
    // SAFETY: they are mapped. If another thread is writing them, that is a change now or the next time.
    is_mapped(range.clone())
        .then(|| unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), length) })
}
