//! Where instructions came from, in the PTX text and in the source that was compiled to it.

use rustc_hash::FxHashMap;

use crate::report::Location;
use crate::syntax::SourcePosition;

/// The most levels of inlining that a report follows.
const DEEPEST_INLINING: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub ptx_line: u32,
    /// An entry of the [`LineTable`].
    pub source: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    file: u32,
    line: u32,
    inlined_at: Option<u32>,
}

/// A module's `.file` and `.loc` directives.
#[derive(Debug, Default)]
pub(crate) struct LineTable {
    pub files: FxHashMap<u32, String>,
    entries: Vec<Entry>,
}

impl LineTable {
    pub(crate) fn add(&mut self, position: SourcePosition, inlined_at: Option<u32>) -> u32 {
        self.entries.push(Entry { file: position.file, line: position.line, inlined_at });
        self.entries.len() as u32 - 1
    }

    /// Describes an instruction, given its origin and then those of the calls that led to it.
    ///
    /// The user's line is the innermost one in the file that the kernel itself is in.
    pub(crate) fn locate(&self, origins: impl IntoIterator<Item = Origin>) -> Location {
        let mut origins = origins.into_iter().peekable();
        let ptx_line = origins.peek().map_or(0, |origin| origin.ptx_line);
        let mut callees: Vec<(String, u32)> = origins
            .flat_map(|origin| self.inlining(origin))
            .filter(|entry| entry.line != 0)
            .filter_map(|entry| Some((self.files.get(&entry.file)?.clone(), entry.line)))
            .take(DEEPEST_INLINING)
            .collect();
        callees.dedup();
        let outermost = callees.last().map(|(file, _)| file);
        let Some(own) = callees.iter().position(|(file, _)| Some(file) == outermost) else {
            return Location { file: None, line: ptx_line, ptx_line, callees, callers: Vec::new() };
        };
        let callers = callees.split_off(own + 1);
        let (file, line) = callees.remove(own);
        Location { file: Some(file), line, ptx_line, callees, callers }
    }

    fn inlining(&self, origin: Origin) -> impl Iterator<Item = Entry> {
        let entry = |index: Option<u32>| index.map(|index| self.entries[index as usize]);
        std::iter::successors(entry(origin.source), move |inner| entry(inner.inlined_at))
    }
}
