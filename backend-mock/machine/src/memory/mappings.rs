//! Physical memory that is mapped at one or more ranges of addresses.
//!
//! Each mapping has a copy of the contents. As in CUDA, what a command writes through one is sure to be
//! seen through its *aliases* only once that command has ended.

use std::collections::BTreeMap;
use std::ops::Range;

use twinhal_ptx::{Coverage, Footprint, Memory, Patch, Usage};

use crate::error::Result;

#[derive(Debug, Default)]
pub(crate) struct Mappings {
    /// By its start, each one's end, and the allocation that has its contents while they are not mapped.
    all: BTreeMap<u64, (u64, u64)>,
    /// By such an allocation, the starts of its mappings.
    starts: BTreeMap<u64, Vec<u64>>,
}

impl Mappings {
    pub(crate) fn map(&mut self, memory: &mut Memory, range: Range<u64>, home: u64) -> Result<()> {
        let source = self.starts.get(&home).map_or(home, |starts| starts[0]);
        memory.copy(source, range.start, range.end - range.start)?;
        self.add(range, home);
        Ok(())
    }

    /// Takes note of a mapping. One of the host's own pages has their address as its `home`.
    pub(crate) fn add(&mut self, range: Range<u64>, home: u64) {
        self.starts.entry(home).or_default().push(range.start);
        self.all.insert(range.start, (range.end, home));
    }

    pub(crate) fn unmap(&mut self, memory: &mut Memory, start: u64) -> Result<()> {
        let Some((end, home)) = self.all.remove(&start) else { return Ok(()) };
        let starts = self.starts.entry(home).or_default();
        starts.retain(|&it| it != start);
        let was_last = starts.is_empty() && self.starts.remove(&home).is_some();
        if memory.is_host_memory(start) {
            memory.unmap_host_pages(start..end);
        } else if was_last {
            memory.copy(start, home, end - start)?;
        }
        Ok(memory.discard(start, end - start)?)
    }

    /// Copies what a command has written to the aliases of those bytes.
    pub(crate) fn spread(&self, memory: &mut Memory, footprint: &Footprint) -> Result<()> {
        for (source, alias) in self.aliases(footprint).filter(|(_, it)| it.usage.writes) {
            for Range { start, end } in runs(&alias) {
                memory.copy(source + (start - alias.range.start), start, end - start)?;
            }
        }
        Ok(())
    }

    /// The same accesses at their other addresses, where not even atomic ones are coherent.
    pub(crate) fn mirror(&self, footprint: &Footprint) -> Option<Footprint> {
        let patches = Vec::from_iter(self.aliases(footprint).map(|(_, patch)| patch));
        (!patches.is_empty()).then(|| Footprint { patches, kernel: footprint.kernel.clone() })
    }

    /// Each of those, with the address that was really used for its start.
    fn aliases(&self, footprint: &Footprint) -> impl Iterator<Item = (u64, Patch)> {
        let has_aliases = self.all.len() > self.starts.len();
        footprint.patches.iter().filter(move |_| has_aliases).flat_map(move |patch| {
            let Patch { range, usage, coverage } = patch;
            let usage = if usage.writes { Usage::WRITE } else { Usage::READ };
            let before = self.all.range(..range.end).rev();
            before.take_while(|(_, (end, _))| *end > range.start).flat_map(
                move |(&own, (end, home))| {
                    let (start, end) = (range.start.max(own), range.end.min(*end));
                    self.starts[home].iter().filter(move |&&other| other != own).map(move |other| {
                        let range = other + (start - own)..other + (end - own);
                        (start, Patch { range, usage, coverage: coverage.clone() })
                    })
                },
            )
        })
    }
}

/// The runs of bytes that `patch` touches.
fn runs(patch: &Patch) -> Vec<Range<u64>> {
    let mut runs = Vec::<Range<u64>>::new();
    patch.coverage.first_shared(&Coverage::ALL, patch.range.clone(), |line, mut bytes| {
        while bytes != 0 {
            let skipped = bytes.trailing_zeros();
            let end = skipped + (bytes >> skipped).trailing_ones();
            bytes &= u128::MAX.unbounded_shl(end);
            let run = line + u64::from(skipped)..line + u64::from(end);
            match runs.last_mut() {
                Some(last) if last.end == run.start => last.end = run.end,
                _ => runs.push(run),
            }
        }
        0
    });
    runs
}
