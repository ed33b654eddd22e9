//! `twinhal conformance`.

use std::path::PathBuf;

use twinhal::{Error, ErrorKind, Result};
use twinhal_conformance::{Backend, Case, Suite};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

use crate::backend::{BackendName, ProfileOption, Selection};
use crate::exit::{Exit, print_line};
use crate::file::Transaction;
use crate::{doctor, progress};

/// Runs the conformance suite, on every backend that this machine has unless one is named
#[derive(Debug, clap::Args)]
pub(crate) struct Conformance {
    /// Runs only the cases whose names contain one of these
    #[arg(value_name = "FILTER", default_value = "", hide_default_value = true)]
    filters: Vec<String>,
    #[command(flatten)]
    backends: Selection,
    /// Writes the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Writes the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Lists the cases, and runs none
    #[arg(long)]
    list: bool,
    /// The simulator's schedule
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    profile: ProfileOption,
}

impl Conformance {
    pub(crate) fn run(self) -> Result<Exit> {
        let mut cases = Suite::standard().cases().to_vec();
        let matches = |case: &Case, filter: &String| case.name().contains(filter);
        if let Some(idle) = self.filters.iter().find(|it| !cases.iter().any(|c| matches(c, it))) {
            let message = format!("no case has {idle:?} in its name");
            return Err(Error::new(ErrorKind::NotFound, message).with_help("try `--list`"));
        }
        cases.retain(|case| self.filters.iter().any(|filter| matches(case, filter)));
        let mut suite = Suite::of(&cases);
        if self.list {
            suite.cases().iter().try_for_each(|case| print_line(case.name()))?;
            return Ok(Exit::Success);
        }
        let (backends, absence) = self.backends.resolve()?;
        let simulator = Simulator::builder().devices(4).seed(self.seed);
        let simulator = simulator.profile(self.profile.load()?).build();
        let bar = progress::bar((cases.len() * backends.len()) as u64, "cases");
        for backend in backends {
            suite = suite.on(match backend {
                BackendName::Mock => Backend::new(simulator.clone()),
                BackendName::Cuda => Backend::new(Cuda::new()).ranks_share_a_device(),
            });
        }

        // A failure to print shows again below.
        let mut report = suite.run(|backend, result| {
            _ = print_line(format_args!("{backend}::{result}"));
            bar.inc(1);
        });
        drop(bar);
        for run in &mut report.runs {
            run.libraries.extend(doctor::library_versions(&run.backend));
        }
        absence.iter().try_for_each(print_line)?;
        print_line(format_args!("\n{report}"))?;
        let mut files = Transaction::default();
        self.json.iter().for_each(|path| files.write(path, report.to_json()));
        self.junit.iter().for_each(|path| files.write(path, report.to_junit()));
        files.commit()?;
        Ok(Exit::finding_if(report.tally().failed > 0))
    }
}
