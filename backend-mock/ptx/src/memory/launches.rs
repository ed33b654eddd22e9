//! The launches that have left undefined values in global memory, kept to tell where those come from.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::source::{Cause, Source};
use super::tags::Tags;
use crate::ir::Pc;
use crate::isa::{Dim3, Space};
use crate::module::Kernel;
use crate::report::{Event, HostLines, Place};

/// The fewest records that are worth a search for those that no tag refers to.
const MIN_RECORDS_TO_SWEEP: usize = 256;

#[derive(Debug)]
pub(crate) struct LaunchRecord {
    /// Its kernel's.
    pub symbol: String,
    /// The kernel, the grid and the block, unless host code stood in for it.
    pub code: Option<(Kernel, Dim3, Dim3)>,
    /// Its views and variables, with their names.
    pub regions: Vec<(Space, Range<u64>, String)>,
    pub host_lines: HostLines,
}

impl LaunchRecord {
    /// The instruction at which `source`, which is of this launch, first was undefined.
    pub(crate) fn event(&self, source: &Source) -> Option<Event> {
        let (kernel, grid, block) = self.code.as_ref()?;
        let (linked, lines) = (&kernel.linked, &kernel.module.program().lines);
        let (action, pc) = source.cause.instruction(|site| linked.sites[site as usize].pc)?;
        let stack = [pc].into_iter().chain(linked.only_calls_to(pc).into_iter().rev());
        Some(Event {
            action,
            block: grid.position(source.block),
            thread: block.position(source.thread.into()),
            location: lines.locate(stack.map(|pc| linked.code[pc as usize].origin)),
        })
    }

    /// The unwritten memory that was read there, if that is the cause.
    pub(crate) fn place(&self, source: &Source) -> Option<Place> {
        let Cause::Unwritten { space, address, .. } = source.cause else { return None };
        let mut regions = self.regions.iter();
        Some(match regions.find(|(own, range, _)| *own == space && range.contains(&address)) {
            Some((_, range, name)) => Place::new(space, address, name, range),
            None => Place::unnamed(space, address),
        })
    }
}

impl Cause {
    /// What its instruction does, and where that is. `pc_of` finds an access by its site.
    pub(crate) fn instruction(self, pc_of: impl Fn(u32) -> Pc) -> Option<(&'static str, Pc)> {
        match self {
            Self::Unknown => None,
            Self::Unwritten { site, .. } => Some(("read", pc_of(site))),
            Self::Unassigned { pc } => Some(("read", pc)),
            Self::DivisionByZero { pc } => Some(("division", pc)),
            Self::AbsentLane { pc, .. } => Some(("shuffle", pc)),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Launches {
    started: u32,
    /// By serial number.
    records: FxHashMap<u32, LaunchRecord>,
    /// The number of records at which they are next swept.
    limit: usize,
}

impl Launches {
    /// The serial number of a launch that is starting.
    pub(crate) fn start(&mut self) -> u32 {
        self.started = self.started.wrapping_add(1);
        self.started
    }

    pub(crate) fn get(&self, serial: u32) -> Option<&LaunchRecord> {
        self.records.get(&serial)
    }

    pub(super) fn keep(&mut self, serial: u32, record: LaunchRecord, tags: &Tags) {
        self.records.insert(serial, record);
        if self.records.len() >= self.limit.max(MIN_RECORDS_TO_SWEEP) {
            let named: FxHashSet<_> =
                tags.within(0..u64::MAX / 2).map(|(_, _, tag)| tag.source.launch).collect();
            self.records.retain(|serial, _| named.contains(serial));
            // The more tags a sweep has to visit, the longer it can wait.
            self.limit = 2 * self.records.len() + tags.host_bytes() as usize / 1024;
        }
    }
}
