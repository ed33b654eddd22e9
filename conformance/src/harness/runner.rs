//! Running cases on one backend, and judging them by what it declares.

use std::time::{Duration, Instant};

use super::backend::{Declaration, Expectation};
use super::worker::{Verdict, Worker};
use super::{Backend, Case, require};
use crate::report::{CaseResult, Run, Status};

#[derive(Debug)]
pub(super) struct Runner {
    backend: Backend,
    time_limit: Duration,
    /// Known from the first case on, so that a filtered-out backend is never touched.
    availability: Option<twinhal::Result<()>>,
    shared_worker: Option<Worker>,
}

impl Runner {
    pub(super) fn new(backend: Backend, time_limit: Duration) -> Self {
        Self { backend, time_limit, availability: None, shared_worker: None }
    }

    pub(super) fn name(&self) -> &str {
        &self.backend.name
    }

    pub(super) fn empty_run(&self) -> Run {
        let Backend { name, platform, libraries, .. } = &self.backend;
        let device = platform.devices().ok().and_then(|devices| devices.into_iter().next());
        Run { backend: name.clone(), device, libraries: libraries.clone(), cases: Vec::new() }
    }

    pub(super) fn run(&mut self, case: &Case) -> CaseResult {
        let (name, start) = (case.name(), Instant::now());
        let Verdict { status, detail } = self.verdict(case, &name);
        CaseResult { name, status, detail, milliseconds: start.elapsed().as_millis() as u64 }
    }

    fn verdict(&mut self, case: &Case, name: &str) -> Verdict {
        let platform = &self.backend.platform;
        let availability = self.availability.get_or_insert_with(|| platform.availability());
        if let Err(stop) = require(platform.name(), availability.clone()) {
            return Verdict::from(Err(stop));
        }
        let Some(Declaration { expectation, reason, .. }) = self.backend.declaration(name) else {
            return self.execute(case);
        };
        let reason = reason.clone();
        if *expectation == Expectation::Unsupported {
            return Verdict::new(Status::Skipped, format!("unsupported: {reason}"));
        }
        let verdict = self.execute(case);
        match verdict.status {
            Status::Failed => Verdict::new(Status::FailedAsExpected, reason),
            Status::Passed => Verdict::new(
                Status::Failed,
                format!("it passed, but is declared to fail: {reason}"),
            ),
            Status::Skipped | Status::FailedAsExpected => verdict,
        }
    }

    fn execute(&mut self, case: &Case) -> Verdict {
        let mut own_worker = None;
        let slot = if case.is_isolated { &mut own_worker } else { &mut self.shared_worker };
        let worker = match slot.take().map_or_else(|| Worker::start(&self.backend.name), Ok) {
            Ok(worker) => worker,
            Err(error) => {
                return Verdict::new(Status::Failed, format!("cannot start a worker: {error}"));
            }
        };
        let (verdict, survivor) = worker.run(case, case.time_limit.unwrap_or(self.time_limit));
        *slot = survivor;
        verdict
    }
}
