//! Loading PTX.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal_base::assembler;
use twinhal_base::resources::Resources;
use twinhal_ptx::{Instance, Signature};

use super::Machine;
use crate::command::Kernel;
use crate::error::Result;
use crate::limits::DeviceLimits;

/// PTX that is loaded, with variables of its own. Dropping it frees those at once, and a kernel that
/// uses one afterwards is reported for it.
#[derive(Debug)]
pub struct Module {
    machine: Arc<Machine>,
    code: twinhal_ptx::Module,
    instance: Arc<Instance>,
    limits: Arc<Mutex<DeviceLimits>>,
    device: usize,
}

impl Module {
    /// Loads `ptx` [on](Self::load_on) the first device.
    pub fn load(machine: &Arc<Machine>, ptx: &str) -> Result<Self> {
        Self::load_on(machine, 0, ptx)
    }

    /// [Waits as the driver does](Machine::synchronize_for_load), parses `ptx`, finds its
    /// [resources](Self::resources), and initializes its variables. Its kernels run under the
    /// [limits](Machine::set_limit) of `device`.
    pub fn load_on(machine: &Arc<Machine>, device: usize, ptx: &str) -> Result<Self> {
        let (limits, config) = (machine.limits_of(device)?, machine.config());
        machine.synchronize_for_load()?;
        let find = if config.uses_assembler { assembler::resources } else { assembler::recorded };
        let code = twinhal_ptx::Module::parse_with_resources(ptx, || {
            find(ptx, config.properties.architecture).map_err(|it| (it.line, it.message))
        })?;
        config.probes.recorders.iter().for_each(|recorder| recorder.include(&code));
        let instance = Arc::new(Instance::new(&code, &mut machine.lock()?.memory)?);
        Ok(Self { machine: Arc::clone(machine), code, instance, limits, device })
    }

    /// Loads the same on `device`, with variables of its own but for the managed ones. Those last as
    /// long as this module.
    pub fn replicate(&self, device: usize) -> Result<Self> {
        let (machine, code) = (Arc::clone(&self.machine), self.code.clone());
        let limits = machine.limits_of(device)?;
        machine.synchronize_for_load()?;
        let instance = Arc::new(self.instance.replicate(&mut machine.lock()?.memory)?);
        Ok(Self { machine, code, instance, limits, device })
    }

    /// The symbols of the variables that the host and all devices share.
    pub fn managed_variables(&self) -> impl Iterator<Item = &str> {
        self.instance.managed_variables()
    }

    /// Its kernels' registers, stack frames and shared memory, if the PTX records them or NVIDIA's
    /// assembler is at hand.
    pub fn resources(&self) -> Option<&Resources> {
        self.code.resources()
    }

    /// Its text as the engine has parsed it.
    pub fn code(&self) -> &twinhal_ptx::Module {
        &self.code
    }

    /// The declarations of its kernels, in the order of the text.
    pub fn signatures(&self) -> impl Iterator<Item = &Signature> {
        self.code.kernels()
    }

    /// The kernel with this symbol. Fails if there is none, or if it can reach an instruction that
    /// is not simulated.
    pub fn kernel(&self, symbol: &str) -> Result<Kernel> {
        Ok(Kernel::new(
            self.code.kernel(symbol)?,
            Arc::clone(&self.instance),
            Arc::clone(&self.limits),
            self.device,
        ))
    }

    /// The addresses of the global or constant variable with this symbol, if there is one.
    pub fn variable(&self, symbol: &str) -> Option<Range<u64>> {
        self.instance.variable(symbol)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(mut state) = self.machine.lock() {
            // A stream cannot free a module's variables, so this cannot fail.
            _ = self.instance.release(&mut state.memory);
        }
    }
}
