//! The simulator as a platform, and its devices.

mod backend;
mod builder;
mod control;
mod end;
mod probes;
mod profile;
mod simulation;

use std::sync::Arc;

use twinhal::backend::keep_until_closed;
use twinhal::diagnostics::{CoreDumps, Scope};
use twinhal::{AnyDevice, Device, DeviceInfo, Error, ErrorKind, Platform, Result};

use crate::diagnostics;
use crate::storage::Disk;
pub use builder::Builder;
pub use control::Hold;
pub use probes::{Watch, Write};
pub use profile::Profile;
use simulation::Simulation;

/// A machine with one or more simulated GPUs. Simulators are independent of one another, so tests
/// that each make their own can run in parallel. Clones are handles to the same one.
///
/// # Panics
///
/// It ends when the last handle to it, or to anything made on it, is dropped. That drop runs the
/// queued work that is not [held](Hold) back. Unless the thread is already panicking, it then panics
/// if there is a fault, a finding, a failed transfer or a host function's panic that no call has
/// returned.
#[derive(Clone, Debug)]
pub struct Simulator {
    simulation: Arc<Simulation>,
    ownership: end::Ownership,
}

impl Simulator {
    /// One H100, with seed 0 and every check on.
    #[track_caller]
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Settings to change, starting from those of [`new`](Self::new).
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The storage that its devices share.
    pub fn disk(&self) -> &Disk {
        &self.simulation.disk
    }

    fn check_device(&self, ordinal: usize) -> Result<()> {
        let count = self.simulation.device_count()?;
        if ordinal >= count {
            let message = format!("there is no device {ordinal}: the simulator has {count}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.simulation.status()
    }
}

impl Default for Simulator {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Platform for Simulator {
    type Device = SimulatedDevice;

    fn name(&self) -> &'static str {
        "mock"
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.simulation.process.check()?;
        Ok((0..self.simulation.device_count()?).map(|n| self.simulation.info_of(n)).collect())
    }

    fn open(&self, ordinal: usize) -> Result<SimulatedDevice> {
        self.check_device(ordinal)?;
        self.simulation.dumps.open(ordinal, false);
        let end::Ownership { first_stage, second_stage } = self.ownership.clone();
        let backend = backend::Backend::new(&self.simulation, ordinal, second_stage)?;
        // SAFETY: this crate keeps the contracts, as the conformance suite shows.
        let device = unsafe { AnyDevice::from_backend(backend) };
        keep_until_closed(&device, first_stage);
        Ok(SimulatedDevice { device, simulation: Arc::clone(&self.simulation) })
    }

    fn core_dumps(&self, scope: Scope) -> Result<CoreDumps> {
        self.check_device(if let Scope::Device(ordinal) = scope { ordinal } else { 0 })?;
        let backend = diagnostics::Backend {
            machine: Arc::clone(&self.simulation.machine),
            dumps: Arc::clone(&self.simulation.dumps),
            _ownership: self.ownership.first_stage.clone(),
        };
        Ok(CoreDumps::from_backend(backend, scope))
    }
}

/// An open device of a [`Simulator`]. Clones are handles to the same device.
#[derive(Clone, Debug)]
pub struct SimulatedDevice {
    device: AnyDevice,
    pub(crate) simulation: Arc<Simulation>,
}

impl Device for SimulatedDevice {
    fn as_any(&self) -> &AnyDevice {
        &self.device
    }
}
