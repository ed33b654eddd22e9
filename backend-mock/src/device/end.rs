//! The end of a simulator, which fails the test if its work went wrong and no call has said so.
//!
//! A panic fails a test only on a thread of the program's. So the end has two stages:
//!
//! 1. When the last handle to the simulator, a device or a stream goes, the queued host functions
//!    run and are dropped. That leaves any other handle, such as a buffer's, with the program.
//! 2. When the last handle of any kind goes, the rest of the work runs, and the drop panics.
//!
//! A simulator that has not ended on a thread of the program's fails the process at its exit.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::thread;

use parking_lot::Mutex;
use twinhal::backend::{
    Handle, HostFunction, is_background_thread, on_exit, wait_for_postponed_drops,
};
use twinhal::{Error, ErrorKind, Result};
use twinhal_machine::{Work, is_emulating};

use super::Simulation;

/// The simulators that have not ended, by address.
static LIVE: Mutex<BTreeMap<usize, Arc<Simulation>>> = Mutex::new(BTreeMap::new());

/// What the program's handles share. A [`Handle`] keeps each drop out of host functions.
#[derive(Clone, Debug)]
pub(super) struct Ownership {
    /// For the simulator, and its devices until they are closed.
    pub(super) first_stage: Handle,
    /// For them and all that the devices make.
    pub(super) second_stage: Handle,
}

impl Ownership {
    pub(super) fn of(simulation: &Arc<Simulation>) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| on_exit(end_all));
        LIVE.lock().insert(Arc::as_ptr(simulation).addr(), Arc::clone(simulation));
        let second_stage = Handle::new(SecondStage(Arc::clone(simulation)));
        let first =
            FirstStage { simulation: Arc::clone(simulation), _second: second_stage.clone() };
        Self { first_stage: Handle::new(first), second_stage }
    }
}

struct FirstStage {
    simulation: Arc<Simulation>,
    _second: Handle,
}

impl Drop for FirstStage {
    fn drop(&mut self) {
        if thread::panicking() {
            self.simulation.test_has_failed.store(true, Relaxed);
        } else if !is_emulating() && self.simulation.machine.has_had_host_functions() {
            // The second stage tells what went wrong.
            _ = self.simulation.drain(Work::HostFunctions);
            wait_for_postponed_drops();
        }
    }
}

struct SecondStage(Arc<Simulation>);

impl Drop for SecondStage {
    fn drop(&mut self) {
        let (simulation, address) = (&self.0, Arc::as_ptr(&self.0).addr());
        if is_emulating() {
            return;
        }
        let has_failed_already = thread::panicking() || simulation.test_has_failed.load(Relaxed);
        if !has_failed_already {
            simulation.run_to_the_end();
        }
        let report = simulation.final_report();
        if let Some(report) = report.as_ref().filter(|_| is_background_thread()) {
            eprintln!("twinhal: {report}");
            LIVE.lock().insert(address, Arc::clone(simulation));
            return;
        }
        LIVE.lock().remove(&address);
        simulation.has_ended.store(true, Relaxed);
        if let Some(report) = report {
            simulation.test_has_failed.store(true, Relaxed);
            assert!(has_failed_already, "{report}");
            eprintln!("twinhal: {report}");
        }
    }
}

/// For work that a hold lets go once its simulator has ended.
pub(super) fn end_again(simulation: &Arc<Simulation>) {
    if simulation.has_ended.load(Relaxed) && !simulation.test_has_failed.load(Relaxed) {
        drop(Handle::new(SecondStage(Arc::clone(simulation))));
    }
}

fn end_all() {
    let live: Vec<_> = LIVE.lock().values().cloned().collect();
    let mut has_failed = false;
    for simulation in live {
        if simulation.process.is_current()
            && !simulation.test_has_failed.load(Relaxed)
            && simulation.responds()
        {
            simulation.run_to_the_end();
            let report = simulation.final_report();
            has_failed |= report.inspect(|report| eprintln!("twinhal: {report}")).is_some();
        }
    }
    if has_failed {
        // SAFETY: it only ends the process, with the status of a panic.
        #[cfg(unix)]
        unsafe {
            libc::_exit(101)
        };
    }
}

impl Simulation {
    /// A twin that exits the process never unlocks the machine.
    fn responds(&self) -> bool {
        self.machine.responds_within(HostFunction::DROP_TIMEOUT)
    }

    fn drain(&self, work: Work<'_>) -> Result<()> {
        self.call(|machine| machine.drain(work, HostFunction::DROP_TIMEOUT))
    }

    fn run_to_the_end(&self) {
        if let Err(cause) = self.drain(Work::All)
            && cause.kind() == ErrorKind::Deadlock
        {
            eprintln!("twinhal: the simulator abandoned queued work: {}", cause.message());
        }
    }

    fn final_report(&self) -> Option<String> {
        let mut problems: Vec<_> =
            self.failures.unreported().iter().map(Error::to_string).collect();
        if let [first, rest @ ..] = &self.machine.findings()[..] {
            let count = 1 + rest.len();
            problems.push(format!("`take_findings` would give {count}, starting with: {first}"));
        }
        if self.process.is_current() {
            problems.extend(self.recorders.write_file().err());
        }
        (!problems.is_empty()).then(|| {
            let (origin, problems) = (self.origin, problems.join("\n"));
            format!("a simulator from {origin} ended with what no call reported:\n{problems}")
        })
    }
}
