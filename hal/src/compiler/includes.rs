//! Finding every file that a source could include, without running the preprocessor.
//!
//! The search errs on the side of too many: it follows includes in comments and in disabled
//! branches, and takes every directory's file of a name, not just the first. Too many files can
//! only cost a cache miss, where too few would give stale code.
//!
//! The exception is an angled include of one toolkit header by another. Those lead from
//! `cuda_fp16.h` to a thousand files, which change only with the version header that stands for them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::source::{Header, MOST_BYTES, Source};
use crate::artifact::read_file;

const TOOLKIT_VERSION: &[u8] = b"#include <cuda/std/__cccl/version.h>";

/// Arguments that bring in files by a way that the search does not see.
const OPAQUE_OPTIONS: &[&str] = &[
    "-I",
    "--include-path",
    "-include",
    "--pre-include",
    "-isystem",
    "--system-include",
    "-optf",
    "--options-file",
    "-Xcompiler",
    "--compiler-options",
    "-ccbin",
    "--compiler-bindir",
];

/// Calls `visit` with each file's name as included, path and contents, in a repeatable order. Returns `None` if the
/// files cannot be known, as when a macro holds a header's name.
pub(super) fn walk(
    source: &Source,
    stand_ins: &[Header],
    toolkit: &[PathBuf],
    mut visit: impl FnMut(&str, &Path, &[u8]),
) -> Option<()> {
    if source.has_option(OPAQUE_OPTIONS) {
        return None;
    }
    let local = [source.directory(), Path::new(".")];
    let searched = source.include_directories.iter().chain(toolkit).map(PathBuf::as_path);
    let mut search = Search {
        directories: local.into_iter().chain(searched).collect(),
        own: local.len() + source.include_directories.len(),
        stand_ins,
        names: HashSet::new(),
        pending: Vec::new(),
    };
    let mut known = search.follow(TOOLKIT_VERSION, Path::new("."), false);
    known &= search.follow(&source.text, source.directory(), false);
    for header in &source.headers {
        known &= search.follow(&header.text, Path::new(&header.name).parent()?, false);
    }
    let mut seen = HashSet::new();
    while let Some((spelling, path)) = search.pending.pop().filter(|_| known) {
        let (directory, name) = (path.parent()?, path.file_name()?);
        // `..` can spell one file in endless ways. A linked file is not resolved, since its own
        // includes start from where the link is.
        if seen.insert(directory.canonicalize().ok()?.join(name)) {
            let text = read_file(&path, MOST_BYTES).ok()?;
            visit(&spelling, &path, &text);
            // The toolkit's computed includes choose among its own headers, which change together.
            let in_toolkit = toolkit.iter().any(|toolkit| path.starts_with(toolkit));
            known = search.follow(&text, directory, in_toolkit) || in_toolkit;
        }
    }
    known.then_some(())
}

struct Search<'a> {
    directories: Vec<&'a Path>,
    /// How many of `directories` come before the toolkit's.
    own: usize,
    stand_ins: &'a [Header],
    /// The names that have been looked for, each with the number of directories tried.
    names: HashSet<(String, usize)>,
    pending: Vec<(String, PathBuf)>,
}

impl Search<'_> {
    /// Queues what `text`, a file in `directory`, includes. Returns whether that is all of it.
    fn follow(&mut self, text: &[u8], directory: &Path, in_toolkit: bool) -> bool {
        let mut complete = true;
        for include in includes(text) {
            let (Include::Quoted(name) | Include::Angled(name)) = include else {
                complete = false;
                continue;
            };
            let existing = |directory: &Path| {
                let path = directory.join(name);
                path.is_file().then(|| (name.to_owned(), path))
            };
            if matches!(include, Include::Quoted(_)) {
                self.pending.extend(existing(directory));
            }
            let stops = in_toolkit && matches!(include, Include::Angled(_));
            let searched = if stops { self.own } else { self.directories.len() };
            if self.names.insert((name.to_owned(), searched)) {
                self.pending
                    .extend(self.directories[..searched].iter().copied().filter_map(existing));
                if let Some(header) = self.stand_ins.iter().find(|h| h.name == name && !stops) {
                    self.follow(&header.text, Path::new("."), false);
                }
            }
        }
        complete
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Include<'a> {
    Quoted(&'a str),
    Angled(&'a str),
    /// A directive whose file is not spelled out straight after it.
    Computed,
}

/// The operands of `#include`, `#include_next` and `__has_include`.
fn includes(text: &[u8]) -> impl Iterator<Item = Include<'_>> {
    const WORD: &[u8] = b"include";
    memchr::memmem::find_iter(text, WORD).filter_map(|at| {
        let line = &text[memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1)..at];
        let rest = &text[at + WORD.len()..];
        let rest = rest.strip_prefix(b"_next").unwrap_or(rest).trim_ascii_start();
        let rest = rest.strip_prefix(b"(").unwrap_or(rest).trim_ascii_start();
        let until = |close| {
            let end = memchr::memchr2(close, b'\n', &rest[1..])?;
            str::from_utf8(&rest[1..=end]).ok()
        };
        let spelled = match rest.first()? {
            b'"' => until(b'"').map(Include::Quoted),
            b'<' => until(b'>').map(Include::Angled),
            _ => None,
        };
        spelled.or((line.trim_ascii() == b"#").then_some(Include::Computed))
    })
}

#[cfg(test)]
mod tests {
    use super::Include::{Angled, Computed, Quoted};
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let text = "#include<a.h>\r\n  #  include \"b/é.h\" // includes c\n\
            #if __has_include( <d> )\n#include_next <e>\n#include NAME\n#include \\\n\"f.h\"\n\
            int include_count;\n#include";
        let expected =
            [Angled("a.h"), Quoted("b/é.h"), Angled("d"), Angled("e"), Computed, Computed];
        assert_eq!(includes(text.as_bytes()).collect::<Vec<_>>(), expected);
    }
}
