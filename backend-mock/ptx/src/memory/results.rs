//! Undefined values that leave the device, or that work other than a kernel reads.

use std::ops::Range;

use super::line::pieces;
use super::source::{Cause, Source};
use super::{LaunchRecord, Memory};
use crate::error::Result;
use crate::isa::Space;
use crate::launch::Allow;
use crate::report::{Finding, Place, is_allowed, readable};

impl Memory {
    /// The finding that it is for `length` bytes to reach the host, if any of them is an *undefined
    /// result*: a value that is computed from unwritten memory, an unassigned register or a division by
    /// zero. A byte that was only never written, or is a copy of one, is not.
    ///
    /// The finding is at the instruction where the value first was undefined. Those that `allow` covers
    /// are passed over.
    pub fn first_undefined_result(
        &self,
        address: u64,
        length: u64,
        allow: &[Allow],
    ) -> Result<Option<Finding>> {
        let mut allowed = Vec::new();
        for (Range { start: address, .. }, source) in
            self.pages.sources(self.live_range(address, length)?)
        {
            let instruction = (source.launch, source.cause.instruction(|site| site));
            if !source.is_computed || allowed.contains(&instruction) {
                continue;
            }
            let subject = format!("{}, which reaches the host,", self.name_byte(address));
            let finding = self.finding(&source, &subject);
            let symbol = self.allocations.launches.get(source.launch).map(|launch| &*launch.symbol);
            if !is_allowed(allow, symbol.unwrap_or_default(), &finding) {
                return Ok(Some(finding));
            }
            allowed.push(instruction);
        }
        Ok(None)
    }

    /// The finding that it is for `reader` to use the byte at `address`, if a kernel has stored an
    /// undefined value there.
    pub fn explain_undefined(&self, address: u64, reader: &str) -> Option<Finding> {
        let (_, source) = self.pages.sources(address..address.saturating_add(1)).next()?;
        let subject = format!("{}, which {reader} reads,", self.name_byte(address));
        (source.cause != Cause::Unknown).then(|| self.finding(&source, &subject))
    }

    /// The runs of undefined bytes among `length`.
    pub fn undefined_ranges(&self, address: u64, length: u64) -> Result<Vec<Range<u64>>> {
        Ok(joined(self.pages.undefined(self.live_range(address, length)?)))
    }

    /// The runs of those that are undefined results.
    pub fn computed_ranges(&self, address: u64, length: u64) -> Result<Vec<Range<u64>>> {
        let sources = self.pages.sources(self.live_range(address, length)?);
        Ok(joined(sources.filter(|(_, source)| source.is_computed).map(|(range, _)| range)))
    }

    /// Does the writes of host code that stands in for the kernel `symbol`. The bytes that `write` gives
    /// become undefined results, which come from the byte that was undefined at `input` before.
    pub fn write_undefined_results(
        &mut self,
        symbol: &str,
        input: u64,
        write: impl FnOnce(&mut Self) -> Result<Vec<Range<u64>>>,
    ) -> Result<()> {
        let launch = self.allocations.launches.start();
        let cause = Cause::Unwritten { site: 0, space: Space::Global, address: input };
        let known = self.pages.sources(input..input.saturating_add(1)).next();
        let source = known.map_or(Source { cause, launch, ..Source::default() }, |(_, it)| it);
        for range in write(self)? {
            let range = self.live_range(range.start, range.end - range.start)?;
            pieces(range, 4)
                .try_for_each(|word| self.pages.taint_bytes(word, source.computed()))?;
        }
        self.keep_launch(launch, |memory| {
            let holder = memory.allocations.at_or_before(input);
            let region = holder.map(|it| (Space::Global, it.range.clone(), it.label.to_string()));
            let (regions, host_lines) = (Vec::from_iter(region), Default::default());
            LaunchRecord { symbol: symbol.into(), code: None, regions, host_lines }
        });
        Ok(())
    }

    /// Keeps the `record` of the launch that has just run, if it has stored any undefined value.
    pub(crate) fn keep_launch(&mut self, serial: u32, record: impl FnOnce(&Self) -> LaunchRecord) {
        if std::mem::take(&mut self.pages.tags.has_new) {
            let record = record(self);
            self.allocations.launches.keep(serial, record, &self.pages.tags);
        }
    }

    fn finding(&self, source: &Source, subject: &str) -> Finding {
        let launch = self.allocations.launches.get(source.launch);
        let kernel = launch.map(|launch| readable(&launch.symbol)).unwrap_or_default();
        let mut finding =
            Finding::without_code(source.cause.kind(), kernel, source.cause.explain(subject));
        finding.place = launch.and_then(|launch| launch.place(source)).map(Place::demangled);
        if let Some(event) = launch.and_then(|launch| launch.event(source)) {
            finding.event = event;
        }
        launch.iter().for_each(|launch| launch.host_lines.add_to(&mut finding));
        finding
    }

    fn name_byte(&self, address: u64) -> String {
        match self.allocations.at_or_before(address) {
            Some(holder) if !holder.label.is_empty() => {
                format!("byte {} of buffer \"{}\"", address - holder.range.start, holder.label)
            }
            Some(holder) => format!(
                "byte {} of a buffer of {} bytes",
                address - holder.range.start,
                holder.range.end - holder.range.start
            ),
            None => format!("the byte at {address:#x}"),
        }
    }
}

/// `ranges`, which are in order, with those that touch made one.
fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut runs = Vec::<Range<u64>>::new();
    for range in ranges {
        match runs.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => runs.push(range),
        }
    }
    runs
}
