//! What all the handles of one simulator share.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use twinhal::backend::Process;
use twinhal::{DeviceInfo, Error, ErrorKind, Result};
use twinhal_machine::{Command, Config, Dumps, Machine, Observer, StreamId};
use twinhal_ptx::Finding;

use super::Builder;
use super::probes::Recorders;
use crate::collective::Network;
use crate::error::{from_machine, to_machine};
use crate::failures::Failures;
use crate::foreign;
use crate::kernel::twin::Twin;
use crate::storage::Disk;

const MAX_DEVICES: usize = 1024;

#[derive(Debug)]
pub(crate) struct Simulation {
    pub(super) machine: Arc<Machine>,
    /// Of each GPU, but for the ordinal.
    pub(super) info: DeviceInfo,
    pub(super) twins: Vec<Twin>,
    pub(super) missing_engines: Vec<Vec<String>>,
    pub(super) failures: Arc<Failures>,
    pub(super) dumps: Arc<Dumps>,
    pub(super) disk: Disk,
    pub(super) recorders: Recorders,
    pub(super) network: Network,
    pub(super) process: Process,
    /// The call that built it.
    pub(super) origin: &'static Location<'static>,
    pub(super) has_ended: AtomicBool,
    /// Whether its test has failed already, so that its end has nothing to add.
    pub(crate) test_has_failed: AtomicBool,
}

impl Simulation {
    #[track_caller]
    pub(super) fn new(builder: Builder) -> Self {
        let Builder { mut config, profile, memory, twins, missing_engines, recorders } = builder;
        let recorders = Recorders::attach(recorders, &mut config);
        let mut info = profile.into_info();
        info.name = [&info.name, " (simulated)"].concat();
        info.runs_cubins = false;
        info.total_memory = memory.unwrap_or(info.total_memory);
        super::profile::set_properties(&mut config.properties, &info);

        let (failures, dumps) = (Arc::<Failures>::default(), Arc::<Dumps>::default());
        let observer = LossReporter { failures: Arc::clone(&failures), dumps: Arc::clone(&dumps) };
        let machine = Machine::with_observer(config, Arc::new(observer));
        foreign::prepare(&machine);
        Self {
            machine,
            info,
            twins,
            missing_engines,
            failures,
            dumps,
            disk: Disk::new(),
            recorders,
            network: Network::new(),
            process: Process::current(),
            origin: Location::caller(),
            has_ended: false.into(),
            test_has_failed: false.into(),
        }
    }

    /// The number of GPUs, if it is one that a simulator can have.
    pub(super) fn device_count(&self) -> Result<usize> {
        let count = self.machine.config().devices;
        if (1..=MAX_DEVICES).contains(&count) {
            return Ok(count);
        }
        let message = format!("a simulator has 1 to {MAX_DEVICES} devices, not {count}");
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    pub(super) fn info_of(&self, ordinal: usize) -> DeviceInfo {
        let mut info = self.info.clone();
        info.ordinal = ordinal;
        info
    }

    /// Makes a call that does not come through the safe layer, which would refuse it in a forked child.
    pub(super) fn call<R>(
        &self,
        call: impl FnOnce(&Arc<Machine>) -> twinhal_machine::Result<R>,
    ) -> Result<R> {
        self.process.check()?;
        call(&self.machine).map_err(from_machine)
    }

    /// Succeeds unless the machine is lost or this thread cannot use it.
    pub(crate) fn status(&self) -> Result<()> {
        self.call(|machine| machine.status())
    }
}

/// Turns the loss of the machine into the one error that all later calls share, and its core dump.
struct LossReporter {
    failures: Arc<Failures>,
    dumps: Arc<Dumps>,
}

impl Observer for LossReporter {
    fn started(&self, stream: StreamId, command: &Command) {
        self.dumps.record(stream, command);
    }

    fn lost(
        &self,
        config: &Config,
        device: usize,
        cause: twinhal_machine::Error,
    ) -> twinhal_machine::Error {
        let mut loss = from_machine(cause);
        let finding = loss.cause::<Finding>().cloned();
        if let Some(finding) = &finding {
            loss = loss.with_help(help(finding, config.seed));
        } else if loss.kind() != ErrorKind::DeviceLost {
            loss = Error::new(ErrorKind::DeviceLost, loss.to_string()).with_cause(loss);
        }
        if loss.fault().is_some()
            && let Some(dump) = self.dumps.write(config, device, loss.message(), finding.as_ref())
        {
            loss = loss.with_log(dump.note.clone());
            dump.abort_if_asked(&loss);
        }
        self.failures.set_loss(&loss, finding);
        to_machine(loss)
    }
}

fn help(finding: &Finding, seed: u64) -> String {
    let hint = match finding.event.location {
        twinhal_ptx::Location { file: None, ptx_line: 1.., .. } => {
            "; for source lines, compile with `-lineinfo` or `Source::line_info`"
        }
        _ => "",
    };
    format!("the simulator's seed {seed} repeats this run{hint}")
}
