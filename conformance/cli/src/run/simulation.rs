//! The options and reports that only the simulator has.

use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use twinhal::Result;
use twinhal_machine::{Sources, root_causes};
use twinhal_mock::{Allow, Builder, Checks, SimulatedDevice, Simulator};

use super::operand::Operands;
use crate::backend::ProfileOption;
use crate::exit::print_diagnostic;
use crate::file::Identity;
use crate::findings::Finding;
use crate::{program, progress};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Simulator options")]
pub(crate) struct Simulation {
    /// Which checks to run [default: all]
    #[arg(long)]
    checks: Option<CheckSet>,
    /// Decides the order of warps, and the garbage in unwritten memory [default: 0]
    #[arg(long)]
    pub(crate) seed: Option<u64>,
    /// Suppresses the findings in a kernel, or at FILE:LINE
    #[arg(long, value_name = "PLACE")]
    pub(crate) allow: Vec<String>,
    /// The instructions that a block may run before it is taken to hang [default: 268435456]
    #[arg(long, value_name = "INSTRUCTIONS")]
    pub(crate) instruction_budget: Option<u64>,
    #[command(flatten)]
    pub(crate) profile: ProfileOption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum CheckSet {
    /// Bounds, races, unwritten memory and synchronization
    All,
    /// All, and no shuffle, vote or matrix instruction stands in for __syncwarp
    Strict,
    /// Only what a GPU would report, and hangs
    None,
}

impl Simulation {
    /// Whether an option asks for something that a GPU does not do.
    pub(super) fn is_asked_for(&self) -> bool {
        let Self { checks, seed, allow, instruction_budget, profile } = self;
        checks.is_some_and(|checks| checks != CheckSet::None)
            || seed.or(*instruction_budget).is_some()
            || !allow.is_empty()
            || profile.profile.is_some()
    }

    /// The settings for the program in `path`.
    pub(super) fn builder(&self, path: &Path, seed: u64) -> Result<Builder> {
        let mut builder = Simulator::builder()
            .profile(self.profile.load()?)
            .seed(seed)
            .checks(self.checks())
            .for_command(Arc::new(progress::Launches), sources(path))
            .collect_findings();
        if let Some(budget) = self.instruction_budget {
            builder = builder.instruction_budget(budget);
        }
        for place in &self.allow {
            builder = builder.allow(match Allow::parse(place) {
                Allow::Line { file, line } if names_ptx(&file, path) => {
                    Allow::Line { file: String::new(), line }
                }
                other => other,
            });
        }
        Ok(builder)
    }

    pub(crate) fn checks(&self) -> Checks {
        match self.checks {
            Some(CheckSet::All) | None => Checks::ALL,
            Some(CheckSet::Strict) => Checks::STRICT,
            Some(CheckSet::None) => Checks::NONE,
        }
    }

    /// Warns of each output that holds garbage.
    pub(super) fn warn_of_unwritten_bytes(
        &self,
        device: &SimulatedDevice,
        all: &Operands<'_>,
    ) -> Result<()> {
        for (place, _, buffer) in all.outputs().filter(|_| self.checks().unwritten) {
            if let Some(byte) = device.first_unwritten(buffer)? {
                let len = buffer.len();
                let cause = "was never written, or comes from uninitialized memory";
                print_diagnostic("warning", format_args!("{place}: byte {byte} of {len} {cause}"));
            }
        }
        Ok(())
    }
}

/// Whether `file` is a path, or the last components of one, of the PTX text of the program `path`.
fn names_ptx(file: &str, path: &Path) -> bool {
    let (file, name) = (Path::new(file), program::ptx_name(path));
    std::path::absolute(&name)
        .is_ok_and(|name| name.ends_with(file.strip_prefix(".").unwrap_or(file)))
        || Identity::of(file)
            .is_ok_and(|file| Identity::of(name.as_ref()).is_ok_and(|name| name == file))
}

pub(super) fn sources(path: &Path) -> Sources {
    Sources { program: Some(path.into()) }
}

/// Names the PTX of the program from `path`, if `event` has no other file.
pub(super) fn locate(event: &mut twinhal_ptx::Event, path: &Path) {
    event.location.file.get_or_insert_with(|| program::ptx_name(path));
}

/// Prints and returns the mistakes that the checks have found in the program from `path`.
pub(super) fn report_findings(device: &SimulatedDevice, path: &Path) -> Vec<Finding> {
    let report = |finding: &twinhal_ptx::Finding| {
        let mut finding = finding.clone();
        // Those lines are this command's own.
        (finding.launched_at, finding.allocated_at) = (None, None);
        [&mut finding.event]
            .into_iter()
            .chain(&mut finding.related)
            .for_each(|it| locate(it, path));
        let lines = finding.lines();
        let prefix = format!("{}:{}: ", lines[0].0, lines[0].1);
        Finding::print(finding.kind.id(), &prefix, finding.to_string(), &lines, &sources(path))
    };
    root_causes(&Vec::from_iter(&device.take_findings())).into_iter().map(report).collect()
}
