//! A module in a device's memory, from which kernels are launched.

use std::ops::Range;

use twinhal_base::resources::MAX_STACK_BYTES;

use crate::check::Checker;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::PreparedLaunch;
use crate::execution::{Execution, Outcome};
use crate::launch::{Launch, Options};
use crate::memory::Memory;
use crate::module::{Kernel, Module};
use crate::replay::Replay;
use crate::shadow::Tracking;
use crate::variables::Variables;

const MAX_SHARED_BYTES: u32 = 1 << 20;
const MAX_CLUSTER_BLOCKS: u32 = 16;
/// The size of the memory in which the blocks of a cooperative launch count their arrivals.
const WORKSPACE_BYTES: u64 = 64;

/// A module whose variables have been placed in a [`Memory`].
#[derive(Debug)]
pub struct Instance {
    module: Module,
    variables: Variables,
}

impl Instance {
    /// Allocates and initializes the `.global` and `.const` variables of `module`.
    pub fn new(module: &Module, memory: &mut Memory) -> Result<Self> {
        let variables = Variables::default().place(module.program(), memory)?;
        Ok(Self { module: module.clone(), variables })
    }

    /// Another instance of its module, as for another device. That uses this one's `.managed` variables,
    /// and has its own of the rest.
    pub fn replicate(&self, memory: &mut Memory) -> Result<Self> {
        let (module, shared) = (self.module.clone(), self.managed_variables());
        let variables = self.variables.replicate(module.program(), shared, memory)?;
        Ok(Self { module, variables })
    }

    /// The addresses of the `.global` or `.const` variable called `name`.
    pub fn variable(&self, name: &str) -> Option<Range<u64>> {
        self.variables.get(name)
    }

    /// The names of its `.managed` variables.
    pub fn managed_variables(&self) -> impl Iterator<Item = &str> {
        let variables = self.module.program().variables.iter();
        variables.filter(|it| it.managed && !it.external).map(|it| &*it.name)
    }

    /// Frees the variables. A kernel that uses one afterwards is reported for it.
    pub fn release(&self, memory: &mut Memory) -> Result<()> {
        self.variables.release(memory)
    }

    /// Runs `kernel`, which must be of this instance's module, to its end.
    ///
    /// What the kernel does wrong is in the [`Outcome`]. An error means that it could not be run, or
    /// that it needed more host memory than is allowed.
    pub fn launch(
        &self,
        memory: &mut Memory,
        kernel: &Kernel,
        launch: &Launch<'_>,
        options: &Options,
    ) -> Result<Outcome> {
        self.start(memory, kernel, launch, options)?.finish(memory)
    }

    /// Like [`launch`](Self::launch), but runs nothing yet: the result is run slice by slice.
    pub fn start(
        &self,
        memory: &mut Memory,
        kernel: &Kernel,
        launch: &Launch<'_>,
        options: &Options,
    ) -> Result<Execution> {
        self.validate(kernel, launch, options)
            .map_err(|message| Error::new(ErrorKind::InvalidLaunch, message))?;
        let workspace = launch.cooperative.then(|| allocate_workspace(memory)).transpose()?;
        let workspace = workspace.map(|start| start..start + WORKSPACE_BYTES);
        let checks = options.checks;
        let tracking =
            Tracking { unwritten_memory: checks.unwritten, absent_lanes: checks.synchronization };
        let prepared = PreparedLaunch::new(
            kernel,
            &self.variables.placement,
            &mut memory.allocations,
            launch,
            options,
            tracking,
            workspace.clone(),
        );
        let checker = Checker::new(
            options,
            &Launch { cluster: Some(prepared.cluster), ..*launch },
            &self.variables.placement,
        );
        let replay = (checks.synchronization && kernel.has_unoptimized())
            .then(|| Replay::new(kernel, launch, &self.variables, workspace.clone(), memory));
        Ok(Execution::new(prepared, checker, workspace.map(|range| range.start), replay))
    }

    fn validate(
        &self,
        kernel: &Kernel,
        launch: &Launch<'_>,
        options: &Options,
    ) -> Result<(), String> {
        let (signature, &Launch { grid, block, .. }) = (kernel.signature(), launch);
        let explicit = launch.cluster.or(signature.required_cluster);
        let cluster = explicit.unwrap_or(1.into());
        let most = signature
            .max_cluster_blocks
            .map_or(MAX_CLUSTER_BLOCKS, |it| it.min(MAX_CLUSTER_BLOCKS));
        let needed = signature.parameters.last().map_or(0, |last| last.offset + last.size) as usize;
        let shared = kernel.static_shared_bytes().saturating_add(launch.shared_bytes);
        let (registers, stack) = (kernel.registers(), kernel.local_bytes());
        let max_threads = u64::from(signature.max_threads(registers));
        let resident = || options.limits.resident_blocks(block.count() as u32, shared, registers);
        Err(if !kernel.module.is(&self.module) {
            format!("kernel `{}` is of another module", signature.name)
        } else if launch.arguments.len() < needed {
            format!(
                "the kernel takes {needed} bytes of arguments, but {} are given",
                launch.arguments.len()
            )
        } else if !(1..=u64::from(u32::MAX)).contains(&grid.count()) {
            format!("the grid {grid} must have from 1 to {} blocks", u32::MAX)
        } else if !(1..=most.into()).contains(&cluster.count()) {
            format!("the cluster {cluster} must have from 1 to {most} blocks")
        } else if let Some(required) = signature.required_cluster.filter(|&it| it != cluster) {
            format!("the kernel requires the cluster {required}, not {cluster}")
        } else if signature.needs_clusters && explicit.is_none() {
            "the kernel has to be launched in clusters".into()
        } else if grid
            .axes()
            .into_iter()
            .zip(cluster.axes())
            .any(|(all, one)| !all.is_multiple_of(one))
        {
            format!("the cluster {cluster} does not divide the grid {grid}")
        } else if let Some(required) =
            signature.required_block.filter(|&required| required != block)
        {
            format!("the kernel requires the block {required}, not {block}")
        } else if !(1..=max_threads).contains(&block.count()) {
            format!("the block {block} must have from 1 to {max_threads} threads")
        } else if stack > MAX_STACK_BYTES {
            format!("{stack} bytes of stack are more than the limit of {MAX_STACK_BYTES}")
        } else if shared > MAX_SHARED_BYTES {
            format!("{shared} bytes of shared memory are more than the limit of {MAX_SHARED_BYTES}")
        } else if launch.cooperative && grid.count() > resident() {
            format!(
                "a cooperative grid of {} blocks does not fit on the device, which holds {}",
                grid.count(),
                resident()
            )
        } else {
            return Ok(());
        })
    }
}

fn allocate_workspace(memory: &mut Memory) -> Result<u64> {
    let start = memory.allocate(WORKSPACE_BYTES, "grid workspace")?;
    match memory.fill(start, WORKSPACE_BYTES, &[0]) {
        Ok(()) => Ok(start),
        Err(error) => memory.free(start).and(Err(error)),
    }
}
