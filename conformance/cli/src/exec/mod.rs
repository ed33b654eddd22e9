//! `twinhal exec`: runs any command with the simulator in place of NVIDIA's libraries.

use std::ffi::OsString;

use crate::findings::Reporting;
use crate::probes::Probes;
use crate::run::{Element, Simulation};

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
    /// Runs the command with so many seeds, from --seed on, until it fails
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Lists the threads that write an element of what a kernel's argument number N points to, such as 'softmax:2:f32[17]'
    #[arg(long = "watch", value_name = "KERNEL:N:TYPE[INDEX]", value_parser = watched)]
    watches: Vec<Watched>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    simulation: Simulation,
    #[command(flatten)]
    probes: Probes,
    #[command(flatten)]
    reporting: Reporting,
}

/// An element that an argument of a kernel points to.
#[derive(Clone, Debug)]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), expect(dead_code))]
struct Watched {
    text: String,
    kernel: String,
    /// Counted from 1.
    parameter: usize,
    element: &'static Element,
    /// In bytes.
    offset: u64,
}

fn watched(text: &str) -> Result<Watched, &'static str> {
    let parse = || {
        let (rest, index) = text.strip_suffix(']')?.rsplit_once('[')?;
        let (rest, element) = rest.rsplit_once(':')?;
        let ((kernel, parameter), element) = (rest.rsplit_once(':')?, Element::named(element)?);
        let offset = index.parse::<u64>().ok().filter(|&it| it < 1 << 60)? * element.size as u64;
        let parameter = parameter.parse().ok().filter(|&it| it > 0)?;
        Some(Watched { text: text.into(), kernel: kernel.into(), parameter, element, offset })
    };
    parse().ok_or("the form is KERNEL:N:TYPE[INDEX], with arguments counted from 1, such as softmax:2:f32[17]")
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
impl Exec {
    pub(crate) fn run(self) -> twinhal::Result<std::process::ExitCode> {
        let Self { devices: _, list: _, command: _, simulation: _, reporting: _, .. } = self;
        _ = (self.seeds, &self.watches, &self.probes);
        let message = "`twinhal exec` works only on Linux for x86-64";
        Err(twinhal::Error::new(twinhal::ErrorKind::Unsupported, message))
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod probes;
