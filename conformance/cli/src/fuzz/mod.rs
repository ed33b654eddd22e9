//! `twinhal fuzz`: random programs, run on each backend and on a sequential model.

mod divergence;
mod execute;
mod generate;
mod model;
mod program;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, panic, thread};

use tempfile::NamedTempFile;
use twinhal::{Platform, Result, bytemuck};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

use crate::backend::{BackendName, Selection};
use crate::exit::{Exit, complain, say};
use crate::file;
use divergence::{Agreement, Divergence, try_program};
use execute::Bench;

/// Compares backends with a sequential model on random programs, and shrinks one that diverges
#[derive(Debug, clap::Args)]
pub(crate) struct Fuzz {
    /// The seed of the first program. Each later program has the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many programs to run
    #[arg(long, value_name = "N", default_value_t = 1000)]
    programs: u64,
    /// How many to run at once [default: the number of processors]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    jobs: Option<u8>,
    #[command(flatten)]
    backends: Selection,
}

/// The first program of a job that diverged, with its seed.
type Finding = (u64, Divergence);

impl Fuzz {
    pub(crate) fn run(self) -> Result<Exit> {
        let (file, (backends, absence)) = (data_file()?, self.backends.resolve()?);
        absence.iter().try_for_each(say)?;
        for backend in backends {
            let jobs = self.run_on(backend, file.path())?;
            let (total, findings): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
            if let Some((seed, found)) = findings.into_iter().flatten().min_by_key(|it| it.0) {
                let again = format!("twinhal fuzz --backend {backend} --seed {seed} --programs 1");
                complain("error", format_args!("{backend} diverges\n{found}\nto repeat: {again}"));
                return Ok(Exit::Finding);
            }
            let steps: u64 = total.iter().map(|agreement| agreement.steps).sum();
            let refusals: u64 = total.iter().map(|agreement| agreement.refusals).sum();
            say(format_args!(
                "{backend}: {} programs agree with the model: {steps} steps, {refusals} of them refused",
                self.programs
            ))?;
        }
        Ok(Exit::Success)
    }

    fn run_on(
        &self,
        backend: BackendName,
        file: &Path,
    ) -> Result<Vec<(Agreement, Option<Finding>)>> {
        let processors = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let started = AtomicU64::new(0);
        thread::scope(|scope| {
            let jobs = 0..self.jobs.map_or_else(processors, usize::from);
            let jobs: Vec<_> =
                jobs.map(|_| scope.spawn(|| self.job(backend, file, &started))).collect();
            jobs.into_iter()
                .map(|job| job.join().unwrap_or_else(|it| panic::resume_unwind(it)))
                .collect()
        })
    }

    /// Takes programs until all have been `started`, or one diverges.
    fn job(
        &self,
        backend: BackendName,
        file: &Path,
        started: &AtomicU64,
    ) -> Result<(Agreement, Option<Finding>)> {
        let gpu = (backend == BackendName::Cuda).then(|| Bench::new(&Cuda::new().open(0)?, file));
        let (gpu, mut total) = (gpu.transpose()?, Agreement::default());
        while let Ok(index) =
            started.fetch_update(Relaxed, Relaxed, |n| (n < self.programs).then(|| n + 1))
        {
            let seed = self.seed.wrapping_add(index);
            // Each program gets a simulator with its own schedule.
            let simulated = || Bench::new(&Simulator::builder().seed(seed).build().open(0)?, file);
            let bench = if let Some(gpu) = &gpu { gpu } else { &simulated()? };
            match try_program(bench, seed)? {
                Ok(Agreement { steps, refusals }) => {
                    total = Agreement {
                        steps: total.steps + steps,
                        refusals: total.refusals + refusals,
                    };
                }
                Err(divergence) => {
                    started.store(self.programs, Relaxed);
                    return Ok((total, Some((seed, divergence))));
                }
            }
        }
        Ok((total, None))
    }
}

/// The file that programs read.
fn data_file() -> Result<NamedTempFile> {
    let data = NamedTempFile::new().map_err(|e| file::failure("write in", &env::temp_dir(), e))?;
    file::write(data.path(), bytemuck::cast_slice(&program::numbers(0, program::FILE_LEN)))?;
    Ok(data)
}
