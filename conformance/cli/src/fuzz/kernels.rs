//! `twinhal fuzz --kernels`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, process};

use twinhal::{Device, Platform, Result};
use twinhal_conformance::fuzz::kernels::{Bug, Failure, Fuzzer, RandomKernel, Verdict};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

use super::in_parallel;
use crate::exit::{Exit, print_diagnostic, print_error, print_line};
use crate::{file, progress};

/// The most kernels that a job compiles together.
const MAX_BATCH: u64 = 64;
/// After so many failures, no more kernels are started.
const MAX_FAILURES: usize = 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Random kernels")]
pub(super) struct Options {
    /// Runs N random CUDA C++ kernels on the simulator, and those that pass on the GPU too
    #[arg(long, value_name = "N")]
    kernels: Option<u64>,
    /// Where to save the source of a kernel that fails [default: the working directory]
    #[arg(long, value_name = "DIR", requires = "kernels")]
    save: Option<PathBuf>,
    /// Prints each kernel's source, and runs none
    #[arg(long, requires = "kernels")]
    print: bool,
}

#[derive(Default)]
struct Tally {
    /// How many kernels with no planted bug have passed.
    correct: u64,
    found: u64,
    /// The seeds of the kernels that have passed in spite of each bug.
    missed: BTreeMap<Bug, Vec<u64>>,
    failures: BTreeMap<u64, (RandomKernel, Failure)>,
}

impl Options {
    pub(super) fn is_asked_for(&self) -> bool {
        self.kernels.is_some()
    }

    pub(super) fn run(&self, first_seed: u64, jobs: usize, has_gpu: bool) -> Result<Exit> {
        let count = self.kernels.unwrap_or(0);
        let kernel = |index| RandomKernel::new(first_seed.wrapping_add(index));
        if self.print {
            (0..count).try_for_each(|index| print_line(kernel(index).source()))?;
            return Ok(Exit::Success);
        }
        let gpu = has_gpu.then(|| Cuda::new().open(0)).transpose()?;
        let simulator =
            |seed| Ok(Simulator::builder().seed(seed).build().open(0)?.as_any().clone());
        let fuzzer = Fuzzer::new(simulator, gpu.map(|gpu| gpu.as_any().clone()))?;

        let batch = count.div_ceil(jobs as u64).min(MAX_BATCH);
        let (started, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
        let next = |start: u64| (start < count).then(|| start.saturating_add(batch).min(count));
        let bar = progress::bar(count, "kernels");
        bar.tick();
        in_parallel(jobs, || {
            while let Ok(start) = started.fetch_update(Relaxed, Relaxed, next) {
                let kernels: Vec<_> = (start..count).take(batch as usize).map(kernel).collect();
                let judged = fuzzer.run(&kernels, |kernel, verdict| {
                    let mut tally = tally.lock().expect("no job panics");
                    let is_fatal = matches!(verdict, Verdict::Failed(Failure::LostGpu(_)));
                    tally.add(kernel, verdict);
                    bar.inc(1);
                    if is_fatal {
                        // The other jobs may be waiting for the GPU.
                        self.report(&tally, has_gpu).unwrap_or_else(|error| print_error(&error));
                        process::exit(Exit::Finding as i32);
                    }
                    if tally.failures.len() >= MAX_FAILURES {
                        started.store(count, Relaxed);
                    }
                    Ok(())
                });
                judged.inspect_err(|_| started.store(count, Relaxed))?;
            }
            Ok(())
        })?;
        drop(bar);

        let mut tally = tally.into_inner().expect("no job panics");
        if let Some((seed, (kernel, failure))) = tally.failures.pop_first() {
            tally.failures.insert(seed, fuzzer.shrink(&kernel, failure)?);
        }
        self.report(&tally, has_gpu)?;
        Ok(Exit::finding_if(!tally.failures.is_empty()))
    }

    fn report(&self, tally: &Tally, has_gpu: bool) -> Result<()> {
        let Tally { correct, found, missed, failures } = tally;
        for (bug, seeds) in missed {
            let mut seeds = seeds.clone();
            seeds.sort_unstable();
            print_line(format_args!("missed {bug}, with seeds {seeds:?}"))?;
        }
        let missed = missed.values().map(Vec::len).sum::<usize>();
        let devices = if has_gpu { "the simulator and the GPU" } else { "the simulator" };
        print_line(format_args!(
            "kernels: {correct} correct ones passed, {found} planted bugs found, {missed} missed, \
             {} failed; those that passed have the host's results on {devices}",
            failures.len()
        ))?;
        let backend = if has_gpu { "cuda" } else { "mock" };
        for (seed, (kernel, failure)) in failures {
            let path = self.save.clone().unwrap_or_default().join(kernel.file_name());
            let again = format!("twinhal fuzz --backend {backend} --seed {seed} --kernels 1");
            print_diagnostic(
                "error",
                format_args!("{} {failure}\nto repeat: {again}", path.display()),
            );
            let saved = self.save.as_ref().map_or(Ok(()), fs::create_dir_all);
            let saved = saved.and_then(|()| fs::write(&path, kernel.source()));
            saved.map_err(|error| file::failure("write", &path, error))?;
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, kernel: &RandomKernel, verdict: Verdict) {
        match (verdict, kernel.bug()) {
            (Verdict::Passed, None) => self.correct += 1,
            (Verdict::Passed, Some(bug)) => self.missed.entry(bug).or_default().push(kernel.seed()),
            (Verdict::Found(_), _) => self.found += 1,
            (Verdict::Failed(failure), _) => {
                self.failures.insert(kernel.seed(), (kernel.clone(), failure));
            }
        }
    }
}
