//! Turns what the checks notice into findings: names places, drops repeats, applies the allow-list.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::symbol::{is_named, readable};
use super::{Event, Finding, FindingKind, HostLines, Place};
use crate::ir::{Instruction, LineTable, Location, Pc};
use crate::isa::Dim3;
use crate::launch::{Allow, Options};

const MAX_FINDINGS: usize = 100;

/// An [`Event`] in the engine's own numbers: a thread at an instruction.
#[derive(Clone, Debug)]
pub(crate) struct RawEvent {
    pub action: &'static str,
    pub block: u32,
    pub thread: usize,
    pub pc: Pc,
    /// The calls that led there, outermost first, if they are known.
    pub calls: Vec<Pc>,
}

/// A [`Finding`] in the engine's own numbers.
#[derive(Clone, Debug)]
pub(crate) struct RawFinding {
    pub kind: FindingKind,
    pub detail: String,
    pub place: Option<Place>,
    pub event: RawEvent,
    pub related: Option<RawEvent>,
    /// In place of `related`, an event of an earlier launch.
    pub earlier: Option<Event>,
}

impl RawFinding {
    pub(crate) fn new(kind: FindingKind, event: RawEvent, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), place: None, event, related: None, earlier: None }
    }

    pub(crate) fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    pub(crate) fn after(self, related: RawEvent) -> Self {
        Self { related: Some(related), ..self }
    }
}

/// The findings of some blocks.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    seen: FxHashSet<(FindingKind, Pc, Vec<Pc>, Option<Pc>)>,
    pub list: Vec<Finding>,
}

/// What it takes to describe a launch's findings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reporter<'a> {
    /// The kernel's symbol.
    pub kernel: &'a str,
    pub code: &'a [Instruction],
    pub lines: &'a LineTable,
    pub grid: Dim3,
    pub block: Dim3,
    pub options: &'a Options,
    pub host_lines: &'a HostLines,
}

impl Reporter<'_> {
    /// Adds `raw` to `findings` unless it is allowed, and says whether the launch may go on.
    pub(crate) fn report(&self, findings: &mut Findings, raw: RawFinding) -> bool {
        let RawFinding { kind, detail, place, event, related, earlier } = raw;
        if !findings.seen.insert((
            kind,
            event.pc,
            event.calls.clone(),
            related.as_ref().map(|other| other.pc),
        )) {
            return !kind.ends_launch();
        }
        let (event, related) =
            (self.event(&event), related.map(|other| self.event(&other)).or(earlier));
        let bare = Finding::without_code(kind, readable(self.kernel), detail);
        let mut finding = Finding { place: place.map(Place::demangled), event, related, ..bare };
        self.host_lines.add_to(&mut finding);
        !kind.ends_launch() && is_allowed(&self.options.allow, self.kernel, &finding)
            || self.add(findings, finding)
    }

    /// Keeps a finding unless it repeats one, and says whether the launch may go on.
    pub(crate) fn add(&self, findings: &mut Findings, finding: Finding) -> bool {
        // Unrolling makes many instructions of one line.
        fn lines(
            finding: &Finding,
        ) -> impl Iterator<Item = (&Option<String>, u32, &[crate::ir::SourceLine])> {
            finding.events().map(|Event { location, .. }| {
                (&location.file, location.line, &location.callees[..])
            })
        }
        let repeats =
            |known: &Finding| known.kind == finding.kind && lines(known).eq(lines(&finding));
        let ends = finding.kind.ends_launch();
        if !findings.list.iter().any(repeats)
            && findings.list.len() + usize::from(!ends) < MAX_FINDINGS
        {
            findings.list.push(finding);
        }
        self.options.collect && !ends
    }

    pub(crate) fn event(&self, raw: &RawEvent) -> Event {
        let stack = [&raw.pc].into_iter().chain(raw.calls.iter().rev());
        Event {
            action: raw.action,
            block: self.grid.position(raw.block),
            thread: self.block.position(raw.thread as u32),
            location: self.lines.locate(stack.map(|&pc| self.code[pc as usize].origin)),
        }
    }
}

/// Whether the list covers `finding`, which is in the kernel that has `symbol`.
pub(crate) fn is_allowed(list: &[Allow], symbol: &str, finding: &Finding) -> bool {
    list.iter().any(|allow| finding.events().any(|event| allow.covers(symbol, &event.location)))
}

impl Allow {
    /// Reads `FILE:LINE`, or else a kernel's name.
    pub fn parse(text: &str) -> Self {
        match text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
            Some((file, line)) => Self::Line { file: file.to_owned(), line },
            None => Self::Kernel(text.to_owned()),
        }
    }

    /// Whether it names the kernel with this symbol, or a line that `location` passes through.
    pub fn covers(&self, symbol: &str, location: &Location) -> bool {
        match self {
            Self::Kernel(name) => is_named(symbol, name),
            Self::Line { file, line } => passes_through(location, file, *line),
        }
    }
}

fn passes_through(location: &Location, file: &str, line: u32) -> bool {
    if file.is_empty() {
        return location.ptx_line == line;
    }
    let others =
        location.callees.iter().chain(&location.callers).map(|other| (&other.file, other.line));
    let mut frames = location.file.iter().map(|path| (path, location.line)).chain(others);
    let file = Path::new(file).strip_prefix(".").unwrap_or(Path::new(file));
    let is_file = |path| {
        std::path::absolute(path).is_ok_and(|path| path.ends_with(file))
            || file
                .canonicalize()
                .is_ok_and(|file| std::fs::canonicalize(path).is_ok_and(|path| path == file))
    };
    frames.any(|(path, at)| at == line && is_file(path))
}
