//! Loading a module, and binding its kernels.

use std::sync::Arc;

use twinhal::backend::{ByteRange, Image, cubin_kernels};
use twinhal::{Dim3, Error, ErrorKind, KernelInfo, Parameter, Result};
use twinhal_ptx::Instance;

use super::Kernel;
use super::twin::Twin;
use crate::device::Machine;
use crate::memory::engine_error;

#[derive(Debug)]
pub(crate) struct Module {
    machine: Arc<Machine>,
    code: Code,
}

#[derive(Debug)]
enum Code {
    Ptx(twinhal_ptx::Module, Arc<Instance>),
    /// The symbols of its kernels, of which at least one has a twin.
    Cubin(Vec<String>),
}

impl Module {
    pub(crate) fn load(machine: &Arc<Machine>, image: Image<'_>) -> Result<Self> {
        let code = match image {
            Image::Ptx(text) => {
                let module = twinhal_ptx::Module::parse(text).map_err(engine_error)?;
                let instance = Instance::new(&module, &mut machine.memory.lock());
                Code::Ptx(module, Arc::new(instance.map_err(engine_error)?))
            }
            Image::Cubin(bytes) => {
                let symbols = cubin_kernels(bytes)?;
                if !symbols.iter().any(|symbol| twin(machine, symbol).is_some()) {
                    return Err(machine_code(ErrorKind::IncompatibleModule, "the module"));
                }
                Code::Cubin(symbols)
            }
            _ => return Err(machine_code(ErrorKind::IncompatibleModule, "the module")),
        };
        Ok(Self { machine: Arc::clone(machine), code })
    }

    pub(crate) fn kernel_names(&self) -> Vec<String> {
        match &self.code {
            Code::Ptx(module, _) => module.kernels().map(|kernel| kernel.name.clone()).collect(),
            Code::Cubin(symbols) => symbols.clone(),
        }
    }

    pub(crate) fn kernel(&self, name: &str) -> Result<(Kernel, KernelInfo)> {
        let threads = self.machine.info.limits.threads_per_block;
        self.real_kernel(name).or_else(|error| match twin(&self.machine, name) {
            Some(twin) if error.kind() == ErrorKind::Unsupported => {
                Ok((Kernel::Twin(twin.clone()), KernelInfo::new(twin.parameters(), threads)))
            }
            _ => Err(error),
        })
    }

    fn real_kernel(&self, name: &str) -> Result<(Kernel, KernelInfo)> {
        let (module, instance) = match &self.code {
            Code::Ptx(module, instance) => (module, instance),
            Code::Cubin(symbols) if symbols.iter().any(|symbol| symbol == name) => {
                return Err(machine_code(ErrorKind::Unsupported, &format!("kernel `{name}`")));
            }
            Code::Cubin(_) => return Err(missing("kernel", name)),
        };
        let kernel = module.kernel(name).map_err(engine_error)?;
        let signature = kernel.signature();
        let parameters = signature.parameters.iter();
        let parameters = parameters.map(|p| Parameter { offset: p.offset as _, size: p.size as _ });
        let declared = signature.max_threads.into_iter().chain(signature.required_threads);
        let limit = u64::from(self.machine.info.limits.threads_per_block);
        let threads = declared.map(twinhal_ptx::Dim3::count).fold(limit, u64::min);

        let mut info = KernelInfo::new(parameters.collect(), threads as u32);
        info.static_shared_bytes = kernel.static_shared_bytes();
        info.required_block = signature.required_threads.map(|b| Dim3::new(b.x, b.y, b.z));
        Ok((Kernel::Ptx(kernel, Arc::clone(instance)), info))
    }

    pub(crate) fn variable(&self, name: &str) -> Result<ByteRange> {
        let Code::Ptx(_, instance) = &self.code else {
            return Err(machine_code(ErrorKind::Unsupported, "the module"));
        };
        let range = instance.variable(name).ok_or_else(|| missing("variable", name))?;
        Ok(ByteRange { start: range.start, len: range.end - range.start })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let (Code::Ptx(_, instance), Ok(())) = (&self.code, self.machine.health()) {
            // Nothing else frees a module's variables, so this cannot fail.
            _ = instance.release(&mut self.machine.memory.lock());
        }
    }
}

fn twin<'a>(machine: &'a Machine, symbol: &str) -> Option<&'a Twin> {
    machine.settings.twins.iter().rfind(|twin| twin.symbol == symbol)
}

fn machine_code(kind: ErrorKind, what: &str) -> Error {
    Error::new(kind, format!("{what} is a cubin's machine code, which the simulator cannot run"))
        .with_help("load PTX, or give the kernel a host twin with `Builder::twin`")
}

fn missing(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the module has no {what} `{name}`"))
}
