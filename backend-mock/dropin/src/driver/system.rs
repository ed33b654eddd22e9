//! The machine of this process, from its first call to its exit.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, process};

use twinhal_machine::{DeviceProperties, Dumps, Error, Event, Machine, Work};
use twinhal_ptx::ErrorKind;

use super::context::Device;
use super::memory::{release_on_host, watch};
use super::report::{self, Reporter};
use super::threads;
use crate::ffi::{
    Api, Call, Hook, IS_FORKED, Result, Status, Trace, ensure, find_scanners, preludes,
    redirect_imports, signals, unsupported,
};
use crate::probes;
use crate::settings::{CheckSet, Settings};

/// How long a call that a GPU would not block in waits for a host function.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

static SYSTEM: OnceLock<System> = OnceLock::new();

thread_local! {
    pub(super) static IS_IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug)]
pub(crate) struct System {
    pub machine: Arc<Machine>,
    pub devices: Vec<Device>,
    pub dumps: Arc<Dumps>,
    /// What every call gives once a kernel has faulted.
    pub(super) fault: OnceLock<Status>,
    process: u32,
}

impl System {
    pub(crate) fn initialize() -> Result<&'static Self> {
        ensure(!IS_FORKED.load(Ordering::Relaxed), Status::NOT_INITIALIZED)?;
        let system = SYSTEM.get_or_init(Self::new);
        ensure(!system.devices.is_empty(), Status::NO_DEVICE).map(|()| system)
    }

    /// Fails unless it has been initialized.
    pub(crate) fn get() -> Result<&'static Self> {
        let system = SYSTEM.get().filter(|_| !IS_FORKED.load(Ordering::Relaxed));
        system.filter(|system| !system.devices.is_empty()).ok_or(Status::NOT_INITIALIZED)
    }

    fn new() -> Self {
        extern "C" fn forget() {
            IS_FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: both functions can run at any time, and this library is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(forget));
            libc::atexit(finish);
        }
        signals::install(watch::on_signal);
        let mut config = Settings::get().config();
        config.devices = visible_devices(config.devices);
        let queues = env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().and_then(|it| it.parse().ok());
        config.hardware_queues = queues.map_or(config.hardware_queues, |it: usize| it.clamp(1, 32));
        let dumps = Arc::<Dumps>::default();
        let reporter = Arc::new(Reporter(Arc::clone(&dumps)));
        let machine =
            Settings::get().probes.attach(config, |it| Machine::with_observer(it, reporter));
        let devices = (0..machine.config().devices).map(|it| Device::new(&machine, it)).collect();
        Self { machine, devices, dumps, fault: OnceLock::new(), process: process::id() }
    }

    pub(crate) fn properties(&self) -> &DeviceProperties {
        &self.machine.config().properties
    }

    pub(crate) fn device(&self, ordinal: i32) -> Result<&Device> {
        usize::try_from(ordinal)
            .ok()
            .and_then(|it| self.devices.get(it))
            .ok_or(Status::INVALID_DEVICE)
    }

    /// Fails if this thread cannot give the devices work.
    pub(crate) fn check_usable(&self) -> Result<()> {
        ensure(!IS_IN_HOST_FUNCTION.get(), Status::NOT_PERMITTED)?;
        self.fault.get().map_or(Ok(()), |&status| Err(status))
    }

    /// Waits for `event`, and promises the program so.
    pub(crate) fn synchronize(&self, event: &Event) -> Result<()> {
        // What other threads do to the host's memory cannot be seen while the work runs.
        if watch::is_active() && event.time().is_none() {
            self.yield_to_others();
        }
        self.machine.synchronize(Work::Before(event))?;
        self.observe(event)
    }

    /// Fails with `NOT_READY` unless `event` has been reached.
    pub(crate) fn query(&self, event: &Event) -> Result<()> {
        ensure(self.machine.query(Work::Before(event))?, Status::NOT_READY)?;
        self.observe(event)
    }

    pub(crate) fn observe(&self, event: &Event) -> Result<()> {
        if Settings::get().checks != CheckSet::None && !self.machine.has_observed(event)? {
            self.yield_to_others();
        }
        self.machine.observe(event)?;
        release_on_host(self);
        watch::unprotect();
        self.check_usable()
    }

    fn yield_to_others(&self) {
        if threads::are_several() {
            watch::during(self, || threads::yield_to_others(self.machine.config().seed));
        }
    }

    /// Runs `work`, which the program has not waited for, before something that it uses goes.
    pub(crate) fn drain(&self, work: Work<'_>) {
        // What is stuck behind a host function stays queued, and a fault has been reported.
        _ = self.machine.drain(work, DRAIN_TIMEOUT);
    }

    /// Runs the work that a GPU could have by now, so that it is judged without an access that the
    /// program is about to allow.
    pub(crate) fn before_granting_access(&self) {
        // A fault has been reported.
        _ = self.machine.run_ahead();
    }

    /// C's buffer keeps the text in order with the program's own.
    fn print_output(&self) {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        let text = self.machine.take_output();
        if !text.is_empty() {
            // SAFETY: C's standard output is open for as long as the process runs.
            unsafe {
                libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
                libc::fflush(stdout);
            }
        }
    }
}

/// How many of the `installed` devices `CUDA_VISIBLE_DEVICES` leaves. They are all alike.
fn visible_devices(installed: usize) -> usize {
    let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") else { return installed };
    let is_installed = |entry: &&str| entry.trim().parse().is_ok_and(|it: usize| it < installed);
    list.split(',').take_while(is_installed).count().min(installed)
}

/// Runs and checks what is queued as the process ends.
extern "C" fn finish() {
    around_call(|| {
        let Ok(system) = System::get() else { return };
        system.drain(Work::All);
        if system.machine.dismiss_ranks().is_ok_and(|some_wait| some_wait) {
            system.drain(Work::All);
        }
        probes::flush();
    });
}

/// The same where no handlers run.
fn finish_abruptly() {
    // The child of `vfork` shares all with its parent, and a signal may have come while a lock is held.
    if System::get().is_ok_and(|it| it.process == process::id()) && !Trace::is_in_signal_handler() {
        finish();
    }
}

static EXITS: &[Hook] = preludes! {
    c"_exit" | c"_Exit" | c"quick_exit" | c"execl" | c"execle" | c"execlp" | c"execv" | c"execve"
        | c"execveat" | c"execvp" | c"execvpe" | c"fexecve" => finish_abruptly,
    c"pthread_exit" | c"thrd_exit" => threads::note_exit,
};

/// Hooks the calls to the C library of all the code that has been loaded since the last time.
pub(crate) fn intercept() {
    if redirect_imports(&[EXITS, signals::HOOKS, watch::HOOKS]) {
        find_scanners();
        _ = System::get().map(|_| signals::install(watch::on_signal));
    }
}

/// Runs a function of one of the interfaces.
pub(crate) fn around_call<R>(function: impl FnOnce() -> R) -> R {
    if IS_IN_HOST_FUNCTION.get() || IS_FORKED.load(Ordering::Relaxed) {
        return function();
    }
    watch::stop_tracing();
    intercept();
    let result = threads::around_call(|| watch::around_call(function));
    SYSTEM.get().inspect(|system| system.print_output());
    watch::is_needed().then(watch::start_tracing);
    result
}

impl Call {
    pub(crate) fn system(&self) -> Result<&'static System> {
        if self.api == Api::Driver { System::get() } else { System::initialize() }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match &error {
            Error::Lost(cause) => report::status_after(cause),
            Error::InvalidValue(_) => Self::INVALID_VALUE,
            Error::OutOfMemory(_) => Self::OUT_OF_MEMORY,
            Error::HostFunctionBlocked(_) | Error::CallBlocked { .. } => report::hang(&error),
            Error::Ranks(finding) => report::ranks(finding),
            Error::Engine(engine) => match engine.kind() {
                ErrorKind::InvalidPtx => Self::INVALID_PTX,
                ErrorKind::NotFound => Self::NOT_FOUND,
                ErrorKind::InvalidLaunch | ErrorKind::InvalidAddress => Self::INVALID_VALUE,
                ErrorKind::OutOfMemory => Self::OUT_OF_MEMORY,
                _ => unsupported(format_args!("a kernel: {error}")),
            },
            _ => unsupported(format_args!("a call: {error}")),
        }
    }
}

impl From<twinhal_ptx::Error> for Status {
    fn from(error: twinhal_ptx::Error) -> Self {
        Error::Engine(error).into()
    }
}
