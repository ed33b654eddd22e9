//! The options of `run` and `exec` that measure kernels or trace their values, and what those print.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use twinhal::Result;
use twinhal_conformance::Number;
use twinhal_mock::{Coverage, LineCost, Metrics};

use crate::exit::print_diagnostic;
use crate::file::{self, Transaction};
use crate::findings::Finding;

/// How many of an element's writes are printed.
const LISTED_WRITES: usize = 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Measuring kernels, on the simulator")]
pub(crate) struct Probes {
    /// Makes it a finding to make a NaN from numbers, as in 0 / 0
    #[arg(long)]
    pub(crate) trap_nan: bool,
    /// Adds the lines and branches that ran to an lcov tracefile, and prints those lines that never have
    #[arg(long, value_name = "FILE")]
    coverage: Option<PathBuf>,
    /// Writes each line's instructions, lanes, sectors and bank conflicts as JSON, and prints them beside the source
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    /// Makes it a finding for a line's requests to global memory to take more sectors on average
    #[arg(long, value_name = "X", value_parser = sectors)]
    max_sectors_per_request: Option<f64>,
    /// Makes it a finding for a line to have more bank conflicts
    #[arg(long, value_name = "N")]
    max_bank_conflicts: Option<u64>,
}

fn sectors(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (1.0..=32.0).contains(it)).ok_or("a request takes from 1 to 32")
}

/// Prints a result.
pub(crate) type Print = fn(&dyn Display) -> Result<()>;

impl Probes {
    pub(crate) fn needs_coverage(&self) -> bool {
        self.coverage.is_some()
    }

    pub(crate) fn needs_metrics(&self) -> bool {
        self.metrics.is_some() || self.has_limits()
    }

    /// Each option that writes a file, with that file.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let options = [("--coverage", &self.coverage), ("--metrics", &self.metrics)];
        options.into_iter().filter_map(|(option, path)| Some((option, path.as_deref()?)))
    }

    fn has_limits(&self) -> bool {
        self.max_sectors_per_request.is_some() || self.max_bank_conflicts.is_some()
    }

    /// Writes and prints what is asked for, and gives the lines that pass a limit. A limit on no lines fails too,
    /// unless the job `has_failed` already.
    pub(crate) fn report(
        &self,
        coverage: Coverage,
        metrics: &Metrics,
        has_failed: bool,
        print: Print,
    ) -> Result<Vec<Finding>> {
        if let Some(path) = &self.coverage {
            coverage.warning().inspect(|warning| print_diagnostic("warning", warning));
            let _signals = file::defer_signals();
            let all =
                coverage.merge_into(path).map_err(|error| file::failure("add to", path, error))?;
            print(&all)?;
        }
        let mut findings = Vec::new();
        if self.has_limits() && metrics.lines().is_empty() && !has_failed {
            let text = "no kernel has run, so the limits on metrics have checked nothing";
            findings.push(Finding::print("no_metrics", "", text.into(), &[], &Default::default()));
        } else if self.needs_metrics() && metrics.lines().is_empty() {
            print_diagnostic("warning", "no kernel has run, so there are no metrics");
        } else if self.metrics.is_some() {
            print(metrics)?;
        }
        let mut files = Transaction::default();
        self.metrics.iter().for_each(|path| files.write(path, metrics.to_json() + "\n"));
        files.commit()?;
        findings.extend(metrics.lines().iter().flat_map(|line| self.excesses(line)));
        Ok(findings)
    }

    fn excesses(&self, line: &LineCost) -> impl Iterator<Item = Finding> {
        let sectors = self.max_sectors_per_request.and_then(|most| line.excess_of_sectors(most));
        let conflicts = self.max_bank_conflicts.and_then(|most| line.excess_of_conflicts(most));
        let lines = Vec::from_iter(line.file.clone().map(|file| (file, line.line)));
        let excesses = [("uncoalesced", sectors), ("bank_conflicts", conflicts)].into_iter();
        excesses.filter_map(move |(kind, text)| {
            Some(Finding::print(kind, "", text?, &lines, &Default::default()))
        })
    }
}

/// Lists the `latest` of the `count` writes to an `element`, each with its value, and its thread and line.
pub(crate) fn list_writes(
    element: impl Display,
    count: u64,
    latest: &[(Option<Number>, String)],
) -> String {
    let listed = &latest[latest.len().saturating_sub(LISTED_WRITES)..];
    let mut text = match count {
        0 => format!("{element} is written by no thread"),
        1 => format!("{element} is written once:"),
        _ if count == listed.len() as u64 => format!("{element} is written {count} times:"),
        _ => format!("{element} is written {count} times, of which these are the last:"),
    };
    for (value, event) in listed {
        let value = value.map_or("a part of it".into(), |value| value.to_string());
        text += &format!("\n  {value}: {event}");
    }
    text
}
