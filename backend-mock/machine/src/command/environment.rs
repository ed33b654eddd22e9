//! What a running command can reach, and where its findings and output go.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use twinhal_ptx::{Finding, FindingKind, Footprint, Memory, Patch, Peers, Usage};

use super::Watch;
use crate::config::Config;
use crate::error::{Error, Result};

/// The most findings that are kept until they are taken.
const MAX_FINDINGS: usize = 10_000;

/// What commands have left for the host to take.
#[derive(Debug, Default)]
pub(crate) struct Reports {
    pub(crate) findings: Vec<Finding>,
    pub(crate) output: Vec<u8>,
    pub(crate) watches: Vec<Weak<dyn Watch>>,
}

/// What a running command can reach.
#[derive(Debug)]
pub struct Environment<'a> {
    /// The memory of all the devices.
    pub memory: &'a mut Memory,
    /// The machine's settings.
    pub config: &'a Config,
    pub(crate) reports: &'a Mutex<Reports>,
    /// Decides what the command leaves to chance.
    pub(crate) seed: u64,
    pub(crate) footprint: Footprint,
    /// What a launch that is starting can synchronize with.
    pub(crate) peers: Option<Peers>,
    /// The multiprocessors that earlier launches leave to a launch.
    pub(crate) multiprocessors: u32,
}

impl Environment<'_> {
    /// Tells the [order check](Config::checks_order) that the command accesses all of `range`.
    pub fn touch(&mut self, range: Range<u64>, usage: Usage) {
        if self.config.checks_order {
            self.footprint.add(range, usage);
        }
    }

    /// The `u32` at `flag`, which decides what a graph does next.
    pub fn read_flag(&mut self, flag: u64) -> Result<u32> {
        let mut bytes = [0; size_of::<u32>()];
        let unwritten = self.memory.first_unwritten(flag, bytes.len() as u64)?;
        if unwritten.is_some() && self.config.checks.unwritten {
            return Err(Error::UnwrittenFlag);
        }
        self.memory.read(flag, &mut bytes)?;
        self.touch(flag..flag + bytes.len() as u64, Usage::READ);
        Ok(u32::from_le_bytes(bytes))
    }

    /// Keeps `finding` if the machine [collects](Config::collect_findings) such findings. Otherwise
    /// it returns it as the error that the command has to fail with.
    pub fn report(&self, finding: Finding) -> Result<()> {
        if finding.kind.ends_launch() || !self.config.collect_findings {
            return Err(Error::Finding(Arc::new(finding)));
        }
        let kept = &mut self.reports.lock().findings;
        kept.extend((kept.len() < MAX_FINDINGS).then_some(finding));
        Ok(())
    }

    /// [Reports](Self::report) the first undefined result in some rows of device memory that are about
    /// to reach the host. Whatever takes bytes to the host calls this first.
    pub fn check_download(&self, rows: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        for Range { start, end } in rows.into_iter().take_while(|_| self.config.checks.unwritten) {
            let found =
                self.memory.first_undefined_result(start, end - start, &self.config.allow)?;
            if let Some(finding) = found {
                return self.report(finding);
            }
        }
        Ok(())
    }

    /// Treats what a command has written to the host's own memory as a download. The host may
    /// overwrite it unseen, so from now on it counts as defined.
    pub(crate) fn publish(&mut self, footprint: &Footprint) -> Result<()> {
        for Patch { range, usage, .. } in &footprint.patches {
            if usage.writes && self.memory.is_host_memory(range.start) {
                self.check_download([range.clone()])?;
                self.memory.define(range.clone())?;
            }
        }
        Ok(())
    }

    /// Reports that the emulated work called `reader` uses the undefined byte at `address`. The finding
    /// names the kernel's instruction that the value comes from, or else has `detail`.
    pub fn report_undefined_read(&self, address: u64, reader: &str, detail: String) -> Result<()> {
        let unwritten = || Finding::without_code(FindingKind::UnwrittenUse, reader.into(), detail);
        let explained = self.memory.explain_undefined(address, &format!("{reader:?}"));
        self.report(explained.unwrap_or_else(unwritten))
    }

    pub(super) fn print(&self, output: &[u8]) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        if self.config.keep_output {
            self.reports.lock().output.extend(output);
            return Ok(());
        }
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(output).and_then(|()| stdout.flush());
        written.map_err(|e| Error::system("write what a kernel printed to standard output", e))
    }
}
