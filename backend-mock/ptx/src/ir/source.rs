//! Where instructions came from, in the PTX text and in the source that was compiled to it.

use rustc_hash::FxHashMap;

use super::{Location, SourceLine};
use crate::error::{Error, ErrorKind};
use crate::syntax::SourcePosition;

/// The most levels of inlining that a report follows.
const MAX_INLINING_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub ptx_line: u32,
    /// An entry of the [`LineTable`].
    pub source: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    position: SourcePosition,
    inlined_at: Option<u32>,
}

/// A module's `.file` and `.loc` directives.
#[derive(Debug, Default)]
pub(crate) struct LineTable {
    pub files: FxHashMap<u32, String>,
    /// Whether the module has debug information, as after `-G`.
    pub is_debug_build: bool,
    /// Whether it keeps variables in memory for no reason, as Clang does at `-O0`.
    pub has_spilled_variables: bool,
    entries: Vec<Entry>,
}

impl LineTable {
    pub(crate) fn add(&mut self, position: SourcePosition, inlined_at: Option<u32>) -> u32 {
        self.entries.push(Entry { position, inlined_at });
        self.entries.len() as u32 - 1
    }

    /// The origin of a copy of the code at `origin` that takes the place of the call at `call`.
    pub(crate) fn inline(&mut self, origin: Origin, call: Origin) -> Origin {
        let entries: Vec<_> = self.inlining(origin).take(MAX_INLINING_DEPTH).collect();
        let source = entries.into_iter().rfold(call.source, |inlined_at, entry| {
            self.entries.push(Entry { inlined_at, ..entry });
            Some(self.entries.len() as u32 - 1)
        });
        Origin { source, ..origin }
    }

    /// Whether the code is from a header such as `cuda_fp16.hpp`.
    pub(crate) fn is_in_toolkit(&self, origin: Origin) -> bool {
        let path = self.inlining(origin).next().and_then(|at| self.files.get(&at.position.file));
        let name = path.and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or_default();
        name.starts_with("cuda_") && name.ends_with(".hpp")
    }

    /// Describes an instruction, given its origin and then those of the calls that led to it.
    ///
    /// The user's line is the innermost one in the outermost `.cu` file, which may have given a
    /// library's kernel a functor, or else in the file that the kernel itself is in.
    pub(crate) fn locate(&self, origins: impl IntoIterator<Item = Origin>) -> Location {
        let mut origins = origins.into_iter().peekable();
        let ptx_line = origins.peek().map_or(0, |origin| origin.ptx_line);
        let mut callees: Vec<SourceLine> = origins
            .flat_map(|origin| self.positions(origin))
            .map(|(file, line)| SourceLine { file: file.to_owned(), line })
            .take(MAX_INLINING_DEPTH)
            .collect();
        callees.dedup();
        let files = || callees.iter().map(|callee| &callee.file);
        let outermost = files().rfind(|file| file.ends_with(".cu")).or(files().next_back());
        let Some(own) = callees.iter().position(|callee| Some(&callee.file) == outermost) else {
            return Location { file: None, line: ptx_line, ptx_line, callees, callers: Vec::new() };
        };
        let callers = callees.split_off(own + 1);
        let SourceLine { file, line } = callees.remove(own);
        Location { file: Some(file), line, ptx_line, callees, callers }
    }

    /// The file and the line of the code at `origin`, and then those of the calls that it is inlined into.
    pub(crate) fn positions(&self, origin: Origin) -> impl Iterator<Item = (&str, u32)> {
        let positions = self.inlining(origin).map(|entry| entry.position);
        let known = positions.filter_map(|at| Some((&**self.files.get(&at.file)?, at.line)));
        known.filter(|&(_, line)| line != 0).take(MAX_INLINING_DEPTH)
    }

    /// Says that the code at `origin` is not simulated.
    pub(crate) fn refusal(&self, kind: ErrorKind, origin: Origin, reason: &str) -> Error {
        let location = self.locate([origin]);
        let source = location.file.map(|file| format!(" ({file}:{})", location.line));
        let message = format!("{reason}{}", source.unwrap_or_default());
        Error::new(kind, message).at(origin.ptx_line)
    }

    fn inlining(&self, origin: Origin) -> impl Iterator<Item = Entry> {
        let entry = |index: Option<u32>| index.map(|index| self.entries[index as usize]);
        std::iter::successors(entry(origin.source), move |inner| entry(inner.inlined_at))
    }
}
