//! What a stream runs and what a graph's node holds.

use std::sync::Arc;
use std::time::Duration;

use twinhal_machine::{CollectiveCall, Command, Emulation, Environment, HostFunction};

use super::graph::{Conditional, Graph};
use super::memory::watch::{self, Effect, Uses};
use super::memory::{Copy, Fill, GraphMemory};
use super::system::IS_IN_HOST_FUNCTION;
use super::{Event, KernelLaunch, ValueBatch};
use crate::ffi::{Result, Site, Status};

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Empty,
    Kernel(KernelLaunch),
    Copy(Copy),
    Fill(Fill),
    Host(HostCall),
    Values(ValueBatch),
    /// What stands for a kernel of one of NVIDIA's libraries, and the addresses that it is given.
    Library(LibraryKernel, Vec<u64>),
    Collective(Arc<[CollectiveCall]>),
    Free(Arc<GraphMemory>),
    // The rest are only in graphs.
    Allocate(Arc<GraphMemory>),
    Record(Arc<Event>),
    Wait(Arc<Event>),
    Child(Arc<Graph>),
    Conditional(Conditional),
}

impl Work {
    /// What it does itself, in order. A graph sees to the rest.
    pub(super) fn commands(&self) -> Vec<Command> {
        match self {
            Self::Kernel(launch) => vec![launch.command()],
            Self::Copy(copy) => copy.commands(),
            Self::Fill(fill) => vec![fill.command()],
            Self::Values(batch) => batch.launches.iter().map(KernelLaunch::command).collect(),
            Self::Library(kernel, _) => vec![Command::Emulation(Arc::new(kernel.clone()))],
            Self::Collective(calls) => vec![Command::Collective(Arc::clone(calls))],
            Self::Host(call) => vec![call.command()],
            Self::Allocate(memory) => memory.commands(true),
            Self::Free(memory) => memory.commands(false),
            _ => Vec::new(),
        }
    }

    /// Adds what it may do to memory that the host can use too.
    pub(super) fn add_uses(&self, uses: &mut Uses) {
        match self {
            Self::Kernel(launch) => launch.add_uses(uses),
            Self::Values(batch) => batch.launches.iter().for_each(|launch| launch.add_uses(uses)),
            Self::Library(kernel, _) if kernel.follows_pointers => uses.add_everything(),
            Self::Library(_, addresses) => uses.add_pointers(addresses.iter().copied()),
            Self::Collective(calls) => {
                for [input, output] in calls.iter().map(CollectiveCall::ranges) {
                    uses.add(input, Effect::Reads);
                    uses.add(output, Effect::Overwrites);
                }
            }
            Self::Copy(copy) => copy.spans().into_iter().for_each(|it| uses.add(it.0, it.1)),
            Self::Fill(fill) => fill.span().into_iter().for_each(|it| uses.add(it.0, it.1)),
            _ => {}
        }
    }
}

/// A library's work, on the device that its kernels would run on.
#[derive(Clone, Debug)]
pub(crate) struct LibraryKernel {
    pub work: Arc<dyn Emulation>,
    pub device: usize,
    /// Whether it takes the addresses of its operands from memory.
    pub follows_pointers: bool,
}

impl Emulation for LibraryKernel {
    fn run(&self, environment: &mut Environment<'_>) -> twinhal_machine::Result<Duration> {
        self.work.run(environment)
    }

    fn kernel_on(&self) -> Option<usize> {
        Some(self.device)
    }
}

/// A `CUDA_HOST_NODE_PARAMS`, which is also the runtime's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct HostCall {
    pub function: Option<extern "C" fn(usize)>,
    pub data: usize,
}

impl HostCall {
    pub(crate) fn checked(self) -> Result<Work> {
        self.function.map(|_| Work::Host(self)).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn run(self) {
        IS_IN_HOST_FUNCTION.set(true);
        self.function.inspect(|function| function(self.data));
        IS_IN_HOST_FUNCTION.set(false);
    }

    fn command(self) -> Command {
        let sequence = Site::next_sequence();
        let call = move || watch::around_host_function(sequence, || self.run());
        Command::Host(HostFunction::new(call, true))
    }
}
