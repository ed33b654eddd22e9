//! A suite as the `main` of a test.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::Suite;
use crate::report::{CaseResult, Status};

impl Suite {
    /// Runs as the `main` of a test with `harness = false`, with the filters, options and output of
    /// `cargo test`. Tests are named `backend::area::case`. Skipped cases and expected failures
    /// count as ignored, with their reasons.
    pub fn main(mut self) -> ExitCode {
        let mut trials = Vec::new();
        for runner in self.runners() {
            let backend = runner.name().to_owned();
            let runner = Arc::new(Mutex::new(runner));
            trials.extend(self.cases.iter().map(|&case| {
                let runner = Arc::clone(&runner);
                Trial::ignorable_test(format!("{backend}::{}", case.name()), move || {
                    completion(runner.lock().unwrap_or_else(PoisonError::into_inner).run(&case))
                })
            }));
        }
        libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
    }
}

fn completion(CaseResult { status, detail, .. }: CaseResult) -> Result<Completion, Failed> {
    let detail = detail.unwrap_or_default();
    let reason = detail.lines().next().unwrap_or_default();
    match status {
        Status::Passed => Ok(Completion::Completed),
        Status::Skipped => Ok(Completion::ignored_with(reason)),
        Status::FailedAsExpected => Ok(Completion::ignored_with(format!("fails: {reason}"))),
        Status::Failed => Err(detail.into()),
    }
}
