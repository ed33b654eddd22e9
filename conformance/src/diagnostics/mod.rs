//! Core dumps, and flushing GPUDirect RDMA writes.

mod dump;
mod rdma;
mod settings;

use twinhal::diagnostics::{CoreDumps, DumpSettings};

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [settings::CASES, dump::CASES, rdma::CASES].concat()
}

/// Applies `edit` to the settings that are in force.
fn change(dumps: &CoreDumps, edit: impl FnOnce(&mut DumpSettings)) -> twinhal::Result<()> {
    let mut settings = dumps.settings()?;
    edit(&mut settings);
    dumps.set(&settings)
}
