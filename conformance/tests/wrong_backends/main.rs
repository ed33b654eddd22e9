//! The suite can fail: each of these backends breaks one sentence of a contract, and is caught.

mod defects;
mod file;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use twinhal::backend::intercept::{Interceptor, Next, Reply, Request, wrap};
use twinhal::{AnyDevice, DeviceInfo, Platform, Result};
use twinhal_conformance::report::{CaseResult, Run, Status};
use twinhal_conformance::{Backend, Case, Suite};
use twinhal_mock::Simulator;

use defects::DEFECTS;

/// Answers a request wrongly, or returns `None` to leave it to the simulator.
type Mistake = fn(Request<'_>, Next<'_>) -> Option<Result<Reply>>;

/// One thing that a backend could get wrong.
struct Defect {
    name: &'static str,
    /// The start of the name of a case that has to fail.
    caught_by: &'static str,
    mistake: Mistake,
}

/// The simulator, with a mistake.
#[derive(Clone)]
struct WrongBackend(Simulator, Mistake);

impl Interceptor for WrongBackend {
    fn intercept(&self, request: Request<'_>, next: Next<'_>) -> Result<Reply> {
        self.1(request, next).unwrap_or_else(|| next(request))
    }
}

impl Platform for WrongBackend {
    type Device = AnyDevice;

    fn name(&self) -> &'static str {
        "wrong"
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.0.devices()
    }

    fn open(&self, ordinal: usize) -> Result<AnyDevice> {
        // SAFETY: the contracts are broken on purpose, in a worker process that the harness ends
        // after the failure. No defect reaches host memory beyond what its command names.
        Ok(unsafe { wrap(&self.0.open(ordinal)?, self.clone()) })
    }
}

/// It has a device for each rank of a collective.
fn simulator() -> Simulator {
    Simulator::builder().devices(4).build()
}

/// A wrong backend that runs only the cases that start with `prefix`, and expects them to fail.
fn backend(name: &str, prefix: &str, mistake: Mistake) -> Backend {
    let backend = Backend::new(WrongBackend(simulator(), mistake)).named(name);
    backend.unsupported("", "it is not about this defect").expect_failure(prefix, name)
}

fn main() -> ExitCode {
    // Its cases have to pass without a defect too, or their failures would show nothing.
    let mut control = Backend::new(WrongBackend(simulator(), |_, _| None));
    let mut suite = Suite::standard();
    for case in suite.cases().iter().map(Case::name) {
        if !DEFECTS.iter().any(|defect| case.starts_with(defect.caught_by)) {
            control = control.unsupported(case, "it is about no defect");
        }
    }
    for &Defect { name, caught_by, mistake } in DEFECTS {
        suite = suite.on(backend(name, caught_by, mistake));
    }
    let mut runs = suite.on(control).run(|_, _| {}).runs;

    let control = runs.pop().map(|run| {
        Trial::test("the_same_cases_pass_without_a_defect", move || {
            assert_eq!(with_status(&run, Status::Failed), [] as [&CaseResult; 0]);
            assert!(with_status(&run, Status::Passed).len() >= 25);
            Ok(())
        })
    });
    let trials = runs.into_iter().map(|run| {
        Trial::test(format!("the_suite_catches_{}", run.backend), move || {
            let caught = !with_status(&run, Status::FailedAsExpected).is_empty();
            assert!(caught, "{:#?}", with_status(&run, Status::Failed));
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.chain(control).collect()).exit_code()
}

fn with_status(run: &Run, status: Status) -> Vec<&CaseResult> {
    run.cases.iter().filter(|case| case.status == status).collect()
}
