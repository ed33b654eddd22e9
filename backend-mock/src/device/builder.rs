//! A simulator's settings.

use std::sync::Arc;
use std::time::Duration;

use twinhal::Launch;
use twinhal::signature::Signature;
use twinhal_machine::{Config, Sources};
use twinhal_ptx::{Allow, Checks, Monitor};

use super::end::Ownership;
use super::probes::Wanted;
use super::{Profile, Simulation, Simulator};
use crate::kernel::twin::{Lend, Twin};

/// The settings of a [`Simulator`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    /// All but its properties, which come from the next two.
    pub(super) config: Config,
    pub(super) profile: Profile,
    pub(super) memory: Option<u64>,
    pub(super) twins: Vec<Twin>,
    pub(super) missing_engines: Vec<Vec<String>>,
    pub(super) recorders: Wanted,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            config: Config::default(),
            profile: Profile::h100(),
            memory: None,
            twins: Vec::new(),
            missing_engines: Vec::new(),
            recorders: Wanted::default(),
        }
    }
}

impl Builder {
    /// Decides the order of streams, graph branches and warps, and the garbage in unwritten memory.
    /// The same seed and the same calls give the same run.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.seed = seed;
        self
    }

    /// The GPU whose properties and limits it has.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = profile;
        self
    }

    /// The memory of each device in bytes, in place of the profile's. The host pays only for what
    /// is written by something other than a fill.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// The number of GPUs, from 1 to 1024. They are peers, and as on CUDA a fault on one loses all.
    /// Pausing, findings, output and host memory are those of the whole simulator.
    ///
    /// With any other count, listing or opening devices fails.
    pub fn devices(mut self, count: usize) -> Self {
        self.config.devices = count;
        self
    }

    /// Which checks watch kernels.
    pub fn checks(mut self, checks: Checks) -> Self {
        self.config.checks = checks;
        self
    }

    /// Keeps quiet about the findings in a kernel or at a source line.
    pub fn allow(mut self, allow: Allow) -> Self {
        self.config.allow.push(allow);
        self
    }

    /// Makes findings accumulate for [`take_findings`](crate::SimulatedDevice::take_findings), where
    /// the first would lose the device. Faults and hangs still lose it. Findings that are
    /// never taken fail the test when the simulator ends.
    pub fn collect_findings(mut self) -> Self {
        self.config.collect_findings = true;
        self
    }

    /// Makes it a [finding](crate::FindingKind::Nan) for a kernel to make a NaN from numbers, as in `0 / 0`.
    pub fn trap_nan(mut self) -> Self {
        self.config.probes.traps_nan = true;
        self
    }

    /// Counts the lines and branches that run, for [`take_coverage`](crate::SimulatedDevice::take_coverage). To
    /// cover a whole test suite, set `TWINHAL_COVERAGE` to the path of a tracefile instead.
    pub fn record_coverage(mut self) -> Self {
        self.recorders.coverage = true;
        self
    }

    /// Counts what each line costs, for [`take_metrics`](crate::SimulatedDevice::take_metrics).
    pub fn record_metrics(mut self) -> Self {
        self.recorders.metrics = true;
        self
    }

    /// For the `twinhal` command, which shows progress and knows where its kernels come from.
    #[doc(hidden)]
    pub fn for_command(mut self, monitor: Arc<dyn Monitor>, sources: Sources) -> Self {
        (self.config.probes.monitor, self.recorders.sources) = (Some(monitor), sources);
        self
    }

    /// Keeps what kernels print for [`take_output`](crate::SimulatedDevice::take_output), where it
    /// would go to standard output.
    pub fn keep_output(mut self) -> Self {
        self.config.keep_output = true;
        self
    }

    /// The most instructions that the warps of one block may run before the kernel is taken to
    /// hang. The default is 2²⁸.
    pub fn instruction_budget(mut self, instructions: u64) -> Self {
        self.config.instruction_budget = instructions;
        self
    }

    /// Never asks NVIDIA's assembler, even if this machine has it. Registers are then known only for PTX
    /// that records them, as on a machine with no toolkit.
    pub fn without_assembler(mut self) -> Self {
        self.config.uses_assembler = false;
        self
    }

    /// The most rounds that the loops of one graph replay may run before it is taken to hang. The
    /// default is 2²⁰.
    pub fn loop_budget(mut self, rounds: u64) -> Self {
        self.config.loop_budget = rounds;
        self
    }

    /// The most host memory, in bytes, that a device's contents and checks may take. Work that
    /// needs more loses the device, with an error that says so.
    pub fn host_memory_limit(mut self, bytes: u64) -> Self {
        self.config.host_memory_limit = bytes;
        self
    }

    /// How long a call waits for what only another thread could bring about, before it fails as a
    /// deadlock: for work that is [held](crate::Hold) back, for a kernel that polls a
    /// [`Concurrent`](twinhal::Concurrent) argument which no queued work writes, and in `load` for
    /// one host function. Time spent simulating does not count. The default is 30 seconds.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.config.patience = patience;
        self
    }

    /// Lets `twin` stand in for the kernel with this symbol, where the simulator cannot run the
    /// kernel itself. The [`twin`](crate::twin) module has an example.
    pub fn twin<S: Signature<Parameters: Lend>>(
        mut self,
        symbol: impl Into<String>,
        twin: impl Fn(&Launch, <S::Parameters as Lend>::Lent<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.twins.push(Twin::new::<S::Parameters>(symbol.into(), twin));
        self
    }

    /// Leaves it with no engine for a region of a neural network that has these operations in a
    /// row, named as a plan's [explanation](twinhal::dnn::PlannedRegion::operations) names them.
    ///
    /// Several are then not fused, and a single one cannot be planned at all.
    pub fn without_engine(mut self, operations: &[&str]) -> Self {
        let names = operations.iter().map(|&name| name.to_owned()).collect();
        self.missing_engines.extend((!operations.is_empty()).then_some(names));
        self
    }

    /// Makes the simulator. It starts no thread and takes next to no memory until it is used.
    #[track_caller]
    pub fn build(self) -> Simulator {
        let simulation = Arc::new(Simulation::new(self));
        Simulator { ownership: Ownership::of(&simulation), simulation }
    }
}
