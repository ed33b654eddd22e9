//! The units of work, and what running one does.

mod emulation;
mod environment;
mod launch;
mod watch;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

pub(crate) use emulation::emulating;
pub use emulation::{Emulation, is_emulating};
pub use environment::Environment;
pub(crate) use environment::Reports;
pub(crate) use launch::SuspendedLaunch;
pub use launch::{Kernel, Launch};
use twinhal_ptx::{Clock, Footprint, Usage};
pub use watch::Watch;

use crate::collective::CollectiveCall;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::memory::{Address, Memcpy, memset};

/// A unit of work, for a stream or for a node of a graph.
///
/// It is checked when it runs. A range that is not then inside one live allocation fails it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Command {
    /// Does nothing, but still orders what comes before and after.
    Empty,
    /// Changes nothing, but is ordered as a write of these bytes, as allocating or freeing them is.
    Claim(Range<u64>),
    /// Makes these bytes unwritten, as those of a new allocation are.
    Discard(Range<u64>),
    /// Copies between device memory and pinned memory, or within either.
    Memcpy(Memcpy),
    /// Writes bytes that were staged when it was submitted.
    Upload {
        /// The device address of the first.
        to: u64,
        /// The bytes.
        data: Vec<u8>,
    },
    /// Repeats a pattern over device memory.
    Memset {
        /// A whole number of patterns long, with any alignment.
        target: Range<u64>,
        /// At least one byte.
        pattern: Vec<u8>,
    },
    /// Runs a kernel.
    Launch(Launch),
    /// Runs host code in place of device work.
    Emulation(Arc<dyn Emulation>),
    /// Makes calls of ranks on the stream's device, which have been [announced](crate::Machine::announce), at the
    /// same time. It ends when all have been matched, or their ranks have failed.
    Collective(Arc<[CollectiveCall]>),
    /// Calls a function on the machine's thread for those.
    Host(HostFunction),
    /// Runs the nodes inside this one if the `u32` at `flag` is not 0. Only in graphs.
    If {
        /// A device address.
        flag: u64,
    },
    /// Runs the nodes inside this one for as long as the `u32` at `flag`, read before each round,
    /// is not 0. Only in graphs.
    While {
        /// A device address.
        flag: u64,
    },
    /// Reaches the event, unless something has. Only in graphs, and in no conditional's body.
    Record(Event),
    /// Ends when the event is reached. Only in graphs.
    Wait(Event),
}

/// How far a step has taken a command.
#[derive(Debug)]
pub(crate) enum Progress {
    Finished(Completion),
    Suspended(Box<SuspendedLaunch>),
}

/// What the schedule needs to know of a command that has run.
#[derive(Debug, Default)]
pub(crate) struct Completion {
    /// On the virtual clock.
    pub(crate) time: Duration,
    /// For a conditional node, whether its body is to run.
    pub(crate) enters_body: bool,
    /// Empty unless its order is [checked](crate::Config::checks_order).
    pub(crate) footprint: Footprint,
    /// Those of a launch's last slice, if they are checked slice by slice.
    pub(crate) accesses: Vec<(Clock, Footprint)>,
}

impl Command {
    /// Makes the checks that a driver makes before it takes a command, whose failure loses nothing.
    pub(crate) fn check_submission(&self) -> Result<()> {
        match self {
            Self::Launch(launch) => launch.kernel.check_stack(),
            Self::Collective(calls) => match calls.iter().find(|call| !call.is_supported()) {
                Some(call) => {
                    Err(Error::Unsupported(format!("a reduction of {}", call.dtype.name())))
                }
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    pub(crate) fn kernel_on(&self) -> Option<usize> {
        match self {
            Self::Launch(launch) => Some(launch.kernel.device),
            Self::Emulation(emulation) => emulation.kernel_on(),
            Self::Collective(calls) => calls.first().map(|call| call.rank.device),
            _ => None,
        }
    }

    pub(crate) fn is_conditional(&self) -> bool {
        matches!(self, Self::If { .. } | Self::While { .. })
    }

    /// Whether it is no work, and passes as soon as it can.
    pub(crate) fn is_event(&self) -> bool {
        matches!(self, Self::Record(_) | Self::Wait(_))
    }

    pub(crate) fn is_host_function(&self) -> bool {
        matches!(self, Self::Host(_))
    }

    pub(crate) fn is_concurrent_launch(&self) -> bool {
        matches!(self, Self::Launch(launch) if launch.concurrent)
    }

    /// Whether it is a launch that has a loop in which it could wait for other work.
    pub(crate) fn may_wait(&self) -> bool {
        matches!(self, Self::Launch(launch) if launch.concurrent && launch.kernel.code().may_wait())
    }

    /// Says whether it is a launch that needs more local memory than any before on its device.
    pub(crate) fn reserve_stack(&self) -> bool {
        matches!(self, Self::Launch(launch) if launch.kernel.reserve_stack())
    }

    /// How many of its device's multiprocessors have to be free for it to be sure to start. A driver
    /// may use a kernel for anything but a copy to or from the host.
    pub(crate) fn multiprocessors_needed(&self) -> u64 {
        match self {
            Self::Launch(launch) if launch.cooperative => launch.grid.count(),
            Self::Memcpy(copy) => {
                matches!((copy.from(), copy.to()), (Address::Device(_), Address::Device(_))).into()
            }
            Self::Empty | Self::Claim(_) | Self::Discard(_) => 0,
            Self::Upload { .. } | Self::Host(_) => 0,
            _ => 1,
        }
    }

    /// Does the device's part of it. `seed` decides what the command itself leaves to chance.
    pub(crate) fn run(&self, environment: &mut Environment<'_>, seed: u64) -> Result<Progress> {
        if environment.config.checks_order {
            self.touch(environment);
        }
        let (memory, mut enters_body) = (&mut *environment.memory, false);
        let time = match self {
            Self::Empty | Self::Claim(_) | Self::Host(_) => Duration::ZERO,
            Self::Record(_) | Self::Wait(_) | Self::Collective(_) => Duration::ZERO,
            Self::Discard(range) => {
                memory.discard(range.start, range.end.saturating_sub(range.start))?;
                Duration::ZERO
            }
            Self::Memcpy(copy) => {
                if let (Address::Host(_), [sources, _]) = (copy.to(), copy.rows()) {
                    environment.check_download(sources)?;
                }
                copy.run(environment.memory).map(|()| transfer_time(copy.bytes()))?
            }
            Self::Upload { to, data } => {
                memory.write(*to, data).map(|()| transfer_time(data.len() as u64))?
            }
            Self::Memset { target, pattern } => transfer_time(memset(memory, target, pattern)?),
            Self::Launch(launch) => return launch.run(environment, seed),
            Self::Emulation(emulation) => {
                environment.seed = seed;
                emulating(|| contain(|| emulation.run(environment)))??
            }
            Self::If { flag } | Self::While { flag } => {
                enters_body = environment.read_flag(*flag)? != 0;
                Duration::ZERO
            }
        };
        let footprint = mem::take(&mut environment.footprint);
        Ok(Progress::Finished(Completion { time, enters_body, footprint, accesses: Vec::new() }))
    }

    /// Notes the accesses that are known before it runs.
    fn touch(&self, environment: &mut Environment<'_>) {
        match self {
            Self::Claim(range) | Self::Discard(range) | Self::Memset { target: range, .. } => {
                environment.touch(range.clone(), Usage::WRITE);
            }
            Self::Memcpy(copy) => {
                let [from, to] = copy.rows();
                from.for_each(|row| environment.touch(row, Usage::READ));
                to.for_each(|row| environment.touch(row, Usage::WRITE));
            }
            Self::Upload { to, data } => {
                environment.touch(*to..to.saturating_add(data.len() as u64), Usage::WRITE);
            }
            _ => {}
        }
    }
}

/// The time that moving so many bytes takes on the virtual clock.
pub fn transfer_time(bytes: u64) -> Duration {
    Duration::from_nanos(bytes / 64)
}

/// A closure that runs in a stream's order, as with `cuLaunchHostFunc`.
///
/// A machine runs one at a time, while other streams go on. It must not wait for the machine.
#[derive(Clone)]
pub struct HostFunction {
    function: Arc<dyn Fn() + Send + Sync>,
    pub(crate) may_block: bool,
}

impl HostFunction {
    /// Wraps `function`, whose panic loses the machine. Waits that have a timeout apply it only if
    /// the function `may_block`.
    pub fn new(function: impl Fn() + Send + Sync + 'static, may_block: bool) -> Self {
        Self { function: Arc::new(function), may_block }
    }

    pub(crate) fn call(self) -> Result<()> {
        contain(move || (self.function)())
    }
}

impl fmt::Debug for HostFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostFunction").field("may_block", &self.may_block).finish_non_exhaustive()
    }
}

/// Runs the caller's code. If it unwound, its stream would wait for it for ever.
fn contain<R>(code: impl FnOnce() -> R) -> Result<R> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|_| Error::Panicked)
}
