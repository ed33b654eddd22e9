//! `twinhal fuzz`: random programs, run on each backend and on a sequential model, or random kernels.

mod kernels;

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{panic, thread};

use indicatif::ProgressBar;
use twinhal::{Platform, Result};
use twinhal_conformance::fuzz::programs::{Divergence, Fixture, StepCounts, try_program};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

use crate::backend::{BackendName, Selection};
use crate::exit::{Exit, print_diagnostic, print_line};
use crate::progress;

/// Compares backends with a model on random programs or kernels, and shrinks one that diverges
#[derive(Debug, clap::Args)]
pub(crate) struct Fuzz {
    /// The seed of the first program or kernel. Each later one has the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many programs to run
    #[arg(long, value_name = "N", default_value_t = 1000, conflicts_with = "kernels")]
    programs: u64,
    /// How many to run at once [default: the number of processors]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    jobs: Option<u8>,
    #[command(flatten)]
    backends: Selection,
    #[command(flatten)]
    kernels: kernels::Options,
}

/// The first program of a job that diverged, with its seed.
type Finding = (u64, Divergence);

impl Fuzz {
    pub(crate) fn run(self) -> Result<Exit> {
        let (backends, absence) = self.backends.resolve()?;
        absence.iter().try_for_each(print_line)?;
        if self.kernels.is_asked_for() {
            return self.kernels.run(self.seed, self.jobs(), backends.contains(&BackendName::Cuda));
        }
        for backend in backends {
            for missing in fixture(backend, 0)?.missing_features() {
                print_line(format_args!("{backend}: {missing}"))?;
            }
            let (started, bar) = (AtomicU64::new(0), progress::bar(self.programs, "programs"));
            let jobs = in_parallel(self.jobs(), || self.job(backend, &started, &bar))?;
            drop(bar);
            let (total, findings): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
            if let Some((seed, found)) = findings.into_iter().flatten().min_by_key(|it| it.0) {
                let again = format!("twinhal fuzz --backend {backend} --seed {seed} --programs 1");
                print_diagnostic(
                    "error",
                    format_args!("{backend} diverges\n{found}\nto repeat: {again}"),
                );
                return Ok(Exit::Finding);
            }
            let steps: u64 = total.iter().map(|counts| counts.steps).sum();
            let refusals: u64 = total.iter().map(|counts| counts.refusals).sum();
            print_line(format_args!(
                "{backend}: {} programs agree with the model: {steps} steps, {refusals} of them refused",
                self.programs
            ))?;
        }
        Ok(Exit::Success)
    }

    fn jobs(&self) -> usize {
        let processors = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.jobs.map_or_else(processors, usize::from)
    }

    /// Takes programs until all have been `started`, or one diverges.
    fn job(
        &self,
        backend: BackendName,
        started: &AtomicU64,
        bar: &ProgressBar,
    ) -> Result<(StepCounts, Option<Finding>)> {
        let gpu = (backend == BackendName::Cuda).then(|| fixture(backend, 0));
        let (gpu, mut total) = (gpu.transpose()?, StepCounts::default());
        while let Ok(index) =
            started.fetch_update(Relaxed, Relaxed, |n| (n < self.programs).then(|| n + 1))
        {
            bar.inc(1);
            let seed = self.seed.wrapping_add(index);
            // Each program gets a simulator with its own schedule.
            let fixture = if let Some(gpu) = &gpu { gpu } else { &fixture(backend, seed)? };
            match try_program(fixture, seed)? {
                Ok(StepCounts { steps, refusals }) => {
                    total = StepCounts {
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

/// Runs `job` on each of so many threads.
fn in_parallel<T: Send>(jobs: usize, job: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let jobs: Vec<_> = (0..jobs).map(|_| scope.spawn(&job)).collect();
        jobs.into_iter()
            .map(|job| job.join().unwrap_or_else(|it| panic::resume_unwind(it)))
            .collect()
    })
}

fn fixture(backend: BackendName, seed: u64) -> Result<Fixture> {
    match backend {
        BackendName::Mock => Fixture::new(&Simulator::builder().seed(seed).build().open(0)?),
        BackendName::Cuda => Fixture::new(&Cuda::new().open(0)?),
    }
}
