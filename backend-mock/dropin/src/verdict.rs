//! How a process makes the whole run fail, whatever it goes on to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twinhal_machine::{Sources, Style};
use twinhal_ptx::Location;

use crate::settings::Settings;

/// The first verdict since [`Verdict::during`] last began, and its message.
static FIRST: Mutex<Option<(Verdict, String)>> = Mutex::new(None);

/// Why a run has failed. The number is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    /// The program has a bug.
    Finding = 1,
    /// It needs something that is not simulated. Findings after that may be its effects.
    Unsupported = 2,
}

/// One thing that fails a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reason {
    /// How it does.
    pub verdict: Verdict,
    /// A name that never changes, such as `unordered_access`.
    pub kind: String,
    /// What is printed.
    pub message: String,
    /// The files and lines that it names, with the one where it was found first.
    pub lines: Vec<(String, u32)>,
}

impl Verdict {
    /// Runs `work`, and gives the first verdict meanwhile with its message, even if that was not printed.
    pub(crate) fn during<R>(work: impl FnOnce() -> R) -> (R, Option<(Self, String)>) {
        FIRST.lock().take();
        (work(), FIRST.lock().take())
    }
}

impl Reason {
    pub(crate) fn bug(kind: &str, message: String) -> Self {
        Self { verdict: Verdict::Finding, kind: kind.into(), message, lines: Vec::new() }
    }

    pub(crate) fn unsupported(message: String) -> Self {
        Self { verdict: Verdict::Unsupported, ..Self::bug("unsupported", message) }
    }

    /// Adds those of `locations` that are in a source file.
    pub(crate) fn at(mut self, locations: impl IntoIterator<Item = Location>) -> Self {
        self.lines.extend(locations.into_iter().filter_map(|it| Some((it.file?, it.line))));
        self
    }

    /// The distinct ones that processes have left in the file at `path`.
    pub fn read_all(path: &Path) -> io::Result<Vec<Self>> {
        let (text, mut seen) = (fs::read_to_string(path)?, BTreeSet::new());
        text.lines()
            .filter(|line| seen.insert(*line))
            .map(|it| Ok(serde_json::from_str(it)?))
            .collect()
    }
}

/// Prints the `reason` and fails the run. Nothing is printed if one with the same `key` was.
pub(crate) fn pronounce(key: String, reason: impl FnOnce() -> Reason) {
    static PRINTED: Mutex<BTreeMap<String, Reason>> = Mutex::new(BTreeMap::new());
    let known = PRINTED.lock().get(&key).cloned();
    let reason = known.unwrap_or_else(reason);
    FIRST.lock().get_or_insert_with(|| (reason.verdict, reason.message.clone()));
    if PRINTED.lock().insert(key, reason.clone()).is_some() {
        return;
    }
    // One write each, so that the reports of several processes do not mix.
    let style = Style::of_standard_error();
    let report = style.with_source(&reason.message, &reason.lines, &Sources::default());
    _ = io::stderr().write_all((style.diagnostic("error", &report) + "\n").as_bytes());
    let append = |path| {
        let line = serde_json::to_string(&reason)? + "\n";
        OpenOptions::new().append(true).open(path)?.write_all(line.as_bytes())
    };
    if Settings::get().verdict.as_ref().is_none_or(|path| append(path).is_err()) {
        // SAFETY: it has no preconditions. The process's own status is the only way left to fail.
        unsafe { libc::_exit(reason.verdict as i32) }
    }
}
