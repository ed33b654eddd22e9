//! What a machine has, and how it checks its work.

use std::time::Duration;

use twinhal_ptx::{Allow, Checks, Limits, Options, Probes};

use crate::device::DeviceProperties;

/// The settings of a [`Machine`](crate::Machine). The default is one H100 with every check on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The number of devices.
    pub devices: usize,
    /// What each of them is.
    pub properties: DeviceProperties,
    /// Decides the order of streams, graph branches and warps, and the garbage in unwritten memory.
    pub seed: u64,
    /// How many hardware queues each device has for its streams. The default is the driver's, which
    /// `CUDA_DEVICE_MAX_CONNECTIONS` changes.
    pub hardware_queues: usize,
    /// Which checks watch kernels.
    pub checks: Checks,
    /// The findings to keep quiet about.
    pub allow: Vec<Allow>,
    /// What else observes kernels. Its watches come from [`Machine::watch`](crate::Machine::watch).
    pub probes: Probes,
    /// Whether findings are [kept](crate::Machine::take_findings), where the first would lose the
    /// machine. Faults and hangs still lose it.
    pub collect_findings: bool,
    /// Whether commands that have an [origin](crate::Stream::submit_for) are checked against one another
    /// by the bytes that they touch. The [observer](crate::Observer::ended) then gets all findings.
    ///
    /// Otherwise the caller answers for all order, except between launches that are
    /// [concurrent](crate::Launch::concurrent) or use a module's variables. A conflict between those is a
    /// finding, and every wait or query that succeeds is [observed](crate::Machine::observe).
    pub checks_order: bool,
    /// Whether what kernels print is [kept](crate::Machine::take_output), where it would go to
    /// standard output.
    pub keep_output: bool,
    /// The most instructions that the warps of one block may run.
    pub instruction_budget: u64,
    /// Whether NVIDIA's assembler, if this machine has it, is asked about PTX that has no record of its
    /// resources.
    pub uses_assembler: bool,
    /// The most rounds that the loops of one launch of a graph may run.
    pub loop_budget: u64,
    /// The most host memory, in bytes, for the contents of device memory and for checks.
    pub host_memory_limit: u64,
    /// How long a wait lasts when only another thread could end it. Time spent running commands
    /// does not count.
    pub patience: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let Options { seed, checks, instruction_budget, allow, collect, .. } = Options::default();
        Self {
            devices: 1,
            properties: DeviceProperties::h100(),
            seed,
            hardware_queues: 8,
            checks,
            allow,
            probes: Probes::default(),
            collect_findings: collect,
            checks_order: false,
            keep_output: false,
            instruction_budget,
            uses_assembler: true,
            loop_budget: 1 << 20,
            host_memory_limit: u64::MAX,
            patience: Duration::from_secs(30),
        }
    }
}

impl Config {
    /// The engine's options for one launch, which has a `seed` of its own.
    pub(crate) fn launch_options(&self, seed: u64, limits: Limits) -> Options {
        let mut options = Options::default();
        options.limits = limits;
        // The low two bits choose the order of blocks and where lanes rejoin. They are the machine's, so
        // that any four seeds in a row try all of those.
        options.seed = (seed & !3) | (self.seed & 3);
        options.checks = self.checks;
        options.allow.clone_from(&self.allow);
        // Launches that are declared to share memory are held to what the blocks of one are.
        options.tolerates_equal_stores = !self.checks_order;
        options.collect = self.collect_findings;
        options.instruction_budget = self.instruction_budget;
        options
    }
}
