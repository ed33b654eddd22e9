//! Running a kernel on the engine.

use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use twinhal_ptx::{
    Clock, Dim3, Execution, FindingKind, Footprint, Instance, Outcome, Status, View,
};

use super::{Completion, Environment, Progress, Watch};
use crate::config::Config;
use crate::error::Result;
use crate::limits::DeviceLimits;

/// A concurrent launch is suspended after about this many instructions even if it is not waiting, as
/// a loop that polls and also writes cannot be told from work.
const TIME_SLICE: u64 = 1 << 20;

type Handover = Arc<OnceLock<Footprint>>;

/// A kernel of a loaded [`Module`](crate::Module). Clones share it.
#[derive(Clone, Debug)]
pub struct Kernel {
    shared: Arc<(twinhal_ptx::Kernel, Arc<Instance>, Arc<Mutex<DeviceLimits>>)>,
    pub(super) device: usize,
}

impl Kernel {
    pub(crate) fn new(
        code: twinhal_ptx::Kernel,
        instance: Arc<Instance>,
        limits: Arc<Mutex<DeviceLimits>>,
        device: usize,
    ) -> Self {
        Self { shared: Arc::new((code, instance, limits)), device }
    }

    /// Its code, which tells its name, its parameters and the memory that it declares.
    pub fn code(&self) -> &twinhal_ptx::Kernel {
        &self.shared.0
    }

    pub(super) fn check_stack(&self) -> Result<()> {
        self.limits().lock().check_stack(self.code())
    }

    /// Notes that it is about to be launched. Says whether the driver has to enlarge the stacks first.
    pub(super) fn reserve_stack(&self) -> bool {
        self.code().local_bytes() > 0 && self.limits().lock().reserve_stack(self.code())
    }

    fn instance(&self) -> &Instance {
        &self.shared.1
    }

    fn limits(&self) -> &Mutex<DeviceLimits> {
        &self.shared.2
    }
}

/// One launch of a kernel. One that does not suit its kernel fails when it comes to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// What runs.
    pub kernel: Kernel,
    /// The number of blocks.
    pub grid: Dim3,
    /// The number of threads in a block.
    pub block: Dim3,
    /// The size of the `extern` shared array.
    pub shared_bytes: u32,
    /// Whether the grid may synchronize.
    pub cooperative: bool,
    /// The number of blocks in a cluster, unless that is left to the kernel.
    pub cluster: Option<Dim3>,
    /// Whether it may start before the kernel in front of it on its stream has ended. It never does, but if that
    /// one has yet to start when this is submitted, it is checked as if it had.
    pub dependent: bool,
    /// Where the kernel in front leaves its footprint for it, and where it leaves its own for the one behind.
    predecessor: Option<Handover>,
    successor: Option<Handover>,
    /// Whether other work may write the memory that it polls. It is then suspended when it waits,
    /// and from time to time, so that such work can run. Otherwise a wait that none of its own threads
    /// can end is a deadlock at once.
    ///
    /// CUDA does not promise to run kernels side by side, so the machine does only where a GPU has
    /// room whatever their registers. Each block of a suspended launch takes a whole multiprocessor.
    /// Other kernels, fills and copies within the device start only while one is left, and a kernel has
    /// only those that are. No other node of its graph starts. Nor does work that may be behind it in a
    /// [hardware queue](crate::Config::hardware_queues).
    pub concurrent: bool,
    /// Each argument at its parameter's offset.
    pub arguments: Vec<u8>,
    /// All that the kernel may touch, beside its module's variables. With `None` it may touch any
    /// live allocation.
    pub views: Option<Vec<View<'static>>>,
    /// The Rust line that has queued it, for reports.
    pub site: Option<&'static Location<'static>>,
}

impl Launch {
    /// An ordinary launch, with no dynamic shared memory and no views.
    pub fn new(
        kernel: Kernel,
        grid: impl Into<Dim3>,
        block: impl Into<Dim3>,
        arguments: impl Into<Vec<u8>>,
    ) -> Self {
        Self {
            kernel,
            grid: grid.into(),
            block: block.into(),
            shared_bytes: 0,
            cooperative: false,
            cluster: None,
            dependent: false,
            predecessor: None,
            successor: None,
            concurrent: false,
            arguments: arguments.into(),
            views: None,
            site: None,
        }
    }

    /// Runs it to its end as a part of an [`Emulation`](crate::Emulation), and returns the time that
    /// it took on the virtual clock. Nothing else runs meanwhile, even if it is `concurrent`.
    pub fn run_within(&self, environment: &mut Environment<'_>) -> Result<Duration> {
        let seed = environment.seed;
        environment.seed = fastrand::Rng::with_seed(seed).u64(..);
        let mut progress = self.run(environment, seed)?;
        loop {
            match progress {
                Progress::Finished(completion) => return Ok(completion.time),
                Progress::Suspended(launch) => progress = launch.finish(environment, "")?,
            }
        }
    }

    /// Notes that it is submitted right behind `previous`.
    pub(crate) fn follow(&mut self, previous: &mut Self) {
        if self.dependent {
            self.predecessor = Some(Arc::clone(previous.successor.insert(Handover::default())));
        }
    }

    /// Whether its order with other work is checked, by the bytes that it touches.
    pub(crate) fn is_checked(&self, config: &Config) -> bool {
        config.checks_order || self.concurrent || self.kernel.code().variables().next().is_some()
    }

    pub(super) fn run(&self, environment: &mut Environment<'_>, seed: u64) -> Result<Progress> {
        let views = self.views.as_deref().unwrap_or_default();
        let mut launch = twinhal_ptx::Launch::new(self.grid, self.block, &self.arguments, views);
        launch.shared_bytes = self.shared_bytes;
        launch.cooperative = self.cooperative;
        launch.site = self.site;
        launch.cluster = self.cluster;
        launch.any_allocation = self.views.is_none();
        let (kernel, config) = (&self.kernel, environment.config);
        let limits = kernel.limits().lock().for_launch(kernel.code())?;
        let mut options = config.launch_options(seed, limits);
        options.footprint = self.is_checked(config) || self.successor.is_some();
        let mut execution =
            kernel.instance().start(environment.memory, kernel.code(), &launch, &options)?;
        let watch =
            |watch: Arc<dyn Watch>| Some((watch.range(kernel.code(), &self.arguments)?, watch));
        let watches = Vec::from_iter(
            environment.reports.lock().watches.iter().filter_map(Weak::upgrade).filter_map(watch),
        );
        let mut probes = config.probes.clone();
        probes.watches = watches.iter().map(|(range, _)| range.clone()).collect();
        execution.attach(probes);
        if let Some(footprint) = self.predecessor.as_deref().and_then(OnceLock::get) {
            execution.follow(footprint.clone());
        }
        let peers = environment.peers.take();
        let is_connected = peers.map(|peers| execution.connect(peers)).is_some();
        // Its blocks may be waiting for those that have no room yet.
        let is_crowded = environment.multiprocessors < limits.multiprocessors;
        let is_suspended = self.concurrent || is_crowded && kernel.code().may_wait();
        if !is_suspended && !is_connected {
            let outcome = execution.finish(environment.memory)?;
            return report(environment, outcome, Vec::new(), watches, self.successor.as_deref());
        }
        let launch = SuspendedLaunch {
            execution,
            is_connected,
            watches,
            successor: self.successor.clone(),
            status: Status::Running,
        };
        if is_suspended {
            Box::new(launch).resume(environment)
        } else {
            launch.finish(environment, "")
        }
    }
}

/// Those of one launch, each with its memory.
type Watches = Vec<(Range<u64>, Arc<dyn Watch>)>;

/// A launch that has started, and lets other work run.
#[derive(Debug)]
pub(crate) struct SuspendedLaunch {
    execution: Execution,
    is_connected: bool,
    watches: Watches,
    successor: Option<Handover>,
    /// How its last slice ended, or `Running` if memory may have changed since.
    pub(crate) status: Status,
}

impl SuspendedLaunch {
    pub(crate) fn execution(&self) -> &Execution {
        &self.execution
    }

    /// Those since the last call, if they are checked slice by slice.
    pub(crate) fn take_accesses(&mut self) -> Vec<(Clock, Footprint)> {
        if self.is_connected { self.execution.take_accesses() } else { Vec::new() }
    }

    /// Runs one more slice.
    pub(crate) fn resume(
        mut self: Box<Self>,
        environment: &mut Environment<'_>,
    ) -> Result<Progress> {
        self.execution.set_multiprocessors(environment.multiprocessors);
        self.status = self.execution.resume(environment.memory, TIME_SLICE)?;
        match self.status {
            Status::Finished => self.finish(environment, ""),
            _ => Ok(Progress::Suspended(self)),
        }
    }

    /// Runs the rest with nothing else to write what it polls, so one that is blocked fails with a
    /// deadlock. `note` is added to that finding.
    pub(crate) fn finish(
        mut self,
        environment: &mut Environment<'_>,
        note: &str,
    ) -> Result<Progress> {
        while matches!(self.status, Status::Running | Status::Waiting) {
            self.status = self.execution.resume(environment.memory, u64::MAX)?;
        }
        let accesses = self.take_accesses();
        let mut outcome = self.execution.finish(environment.memory)?;
        let deadlocks = outcome.findings.iter_mut().filter(|it| it.kind == FindingKind::Deadlock);
        deadlocks.for_each(|finding| finding.detail += note);
        report(environment, outcome, accesses, self.watches, self.successor.as_deref())
    }
}

/// Passes on a launch's output and all its findings, and fails with the first that is fatal.
fn report(
    environment: &Environment<'_>,
    outcome: Outcome,
    accesses: Vec<(Clock, Footprint)>,
    watches: Watches,
    successor: Option<&OnceLock<Footprint>>,
) -> Result<Progress> {
    if let Some(successor) = successor {
        successor.get_or_init(|| outcome.footprint.clone());
    }
    for ((range, watch), writes) in watches.into_iter().zip(outcome.writes) {
        watch.record(range, writes);
    }
    let printed = environment.print(&outcome.output);
    let mut reported = Ok(());
    for finding in outcome.findings {
        reported = reported.and(environment.report(finding));
    }
    let (time, footprint) = (Duration::from_nanos(outcome.instructions), outcome.footprint);
    let completion = Completion { time, enters_body: false, footprint, accesses };
    reported.and(printed).map(|()| Progress::Finished(completion))
}
