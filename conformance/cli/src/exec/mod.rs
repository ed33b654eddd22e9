//! `twinhal exec`: runs any command with the simulator in place of NVIDIA's libraries.

use std::ffi::OsString;

use crate::findings::Reporting;
use crate::run::Simulation;

/// Runs a command and its children on the simulator, in place of NVIDIA's libraries.
///
/// The exit status is 1 after a finding, 2 after a call that is not simulated, and otherwise the
/// command's own.
#[derive(Debug, clap::Args)]
pub(crate) struct Exec {
    /// The number of simulated GPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    devices: u8,
    /// Prints the functions that are implemented and those that are not, as Markdown
    #[arg(long, exclusive = true)]
    list: bool,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    simulation: Simulation,
    #[command(flatten)]
    reporting: Reporting,
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
impl Exec {
    pub(crate) fn run(self) -> twinhal::Result<std::process::ExitCode> {
        let Self { devices: _, list: _, command: _, simulation: _, reporting: _ } = self;
        let message = "`twinhal exec` works only on Linux for x86-64";
        Err(twinhal::Error::new(twinhal::ErrorKind::Unsupported, message))
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux;
