//! A place in the user's source, as reports and errors name it.

use std::fmt;

use rustc_hash::FxHashSet;

/// Where an instruction came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The user's source file, if the PTX has line information.
    pub file: Option<String>,
    /// The line of that file, or else of the PTX text.
    pub line: u32,
    /// The line of the PTX text.
    pub ptx_line: u32,
    /// The lines in other files, such as headers, that `line` led to, innermost first.
    pub callees: Vec<SourceLine>,
    /// The calls that led to `line`, innermost first.
    pub callers: Vec<SourceLine>,
}

impl Location {
    /// A line of the host's code.
    pub fn on_host(file: String, line: u32) -> Self {
        Self { file: Some(file), line, ptx_line: 0, callees: Vec::new(), callers: Vec::new() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(file) = &self.file else { return write!(f, "PTX line {}", self.line) };
        write!(f, "{file}:{}", self.line)?;
        // Nothing says which headers are the user's, so each is named, with its innermost line.
        let mut files = FxHashSet::default();
        let innermost = self.callees.iter().filter(|callee| files.insert(&callee.file));
        let mut headers: Vec<_> = innermost.map(SourceLine::to_string).collect();
        if !headers.is_empty() {
            headers.reverse();
            write!(f, " (inside {})", headers.join(", then "))?;
        }
        self.callers.iter().try_for_each(|caller| write!(f, ", called from {caller}"))
    }
}

/// A line of a source file. It displays as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file, as the PTX names it.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
}

impl From<&std::panic::Location<'_>> for SourceLine {
    fn from(location: &std::panic::Location<'_>) -> Self {
        Self { file: location.file().to_owned(), line: location.line() }
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
