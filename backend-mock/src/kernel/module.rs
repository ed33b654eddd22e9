//! Loading a module, and binding its kernels.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use twinhal::artifact::Target;
use twinhal::backend::{ByteRange, Image, cubin_capability, cubin_kernels, cubin_parameters};
use twinhal::{
    ComputeCapability, DeviceInfo, Dim3, Error, ErrorKind, KernelInfo, Parameter, Result,
};
use twinhal_base::binary::cubin::Cubin;
use twinhal_base::resources::Resources;
use twinhal_machine::Machine;
use twinhal_ptx::max_block_threads;

use super::Kernel;
use super::twin::Twin;
use crate::error::from_machine;

#[derive(Debug)]
pub(crate) struct Module {
    code: Code,
    twins: Vec<Twin>,
    max_threads: u32,
}

#[derive(Debug)]
enum Code {
    /// With what each kernel's declaration says, by its symbol.
    Ptx(twinhal_machine::Module, HashMap<String, KernelInfo>),
    /// The symbols of its kernels, of which at least one has a twin, its bytes and its resources.
    Cubin(HashSet<String>, Vec<u8>, Resources),
}

impl Module {
    pub(crate) fn load(
        machine: &Arc<Machine>,
        ordinal: usize,
        device: &DeviceInfo,
        twins: &[Twin],
        image: Image<'_>,
    ) -> Result<Self> {
        let max_threads = device.limits.threads_per_block;
        let code = match image {
            Image::Ptx(text) => {
                let module =
                    twinhal_machine::Module::load_on(machine, ordinal, text).map_err(load_error)?;
                let kernels =
                    module.signatures().map(|it| (it.name.clone(), describe(it, max_threads)));
                let kernels = kernels.collect();
                Code::Ptx(module, kernels)
            }
            Image::Cubin(bytes) => {
                machine.synchronize_for_load().map_err(load_error)?;
                let symbols = cubin_kernels(bytes)?;
                if !symbols.iter().any(|symbol| find_twin(twins, symbol).is_some()) {
                    return Err(machine_code(ErrorKind::IncompatibleModule, "the module"));
                }
                check_architecture(bytes, device.compute_capability)?;
                let resources = Cubin::parse(bytes).and_then(|cubin| cubin.resources());
                let resources =
                    resources.map_err(|it| Error::new(ErrorKind::InvalidModule, it.to_string()))?;
                Code::Cubin(symbols.into_iter().collect(), bytes.to_vec(), resources)
            }
            _ => return Err(machine_code(ErrorKind::IncompatibleModule, "the module")),
        };
        Ok(Self { code, twins: twins.to_vec(), max_threads })
    }

    pub(crate) fn kernel_names(&self) -> Vec<String> {
        match &self.code {
            Code::Ptx(_, kernels) => kernels.keys().cloned().collect(),
            Code::Cubin(symbols, ..) => symbols.iter().cloned().collect(),
        }
    }

    pub(crate) fn kernel(&self, name: &str) -> Result<(Kernel, KernelInfo)> {
        let (kernel, mut info) = self.declared_kernel(name)?;
        (info.registers, info.local_bytes) = (kernel.registers(), kernel.local_bytes());
        info.static_shared_bytes = kernel.static_shared_bytes();
        info.max_threads_per_block =
            max_block_threads(info.registers).min(info.max_threads_per_block);
        Ok((kernel, info))
    }

    /// The kernel `name`, with what its declaration says.
    fn declared_kernel(&self, name: &str) -> Result<(Kernel, KernelInfo)> {
        let twin = find_twin(&self.twins, name);
        let stand_in = |twin: &Twin, all: Option<&Resources>| {
            let mut twin = twin.clone();
            twin.resources = all.and_then(|all| all.kernels.get(name)).cloned();
            Kernel::Twin(twin)
        };
        match &self.code {
            Code::Cubin(symbols, ..) if !symbols.contains(name) => Err(missing("kernel", name)),
            Code::Cubin(_, bytes, resources) => {
                let absent = || machine_code(ErrorKind::Unsupported, &format!("kernel `{name}`"));
                let twin = twin.ok_or_else(absent)?;
                let parameters = twin.parameters_like(&cubin_parameters(bytes, name)?)?;
                Ok((stand_in(twin, Some(resources)), KernelInfo::new(parameters, self.max_threads)))
            }
            Code::Ptx(module, kernels) => {
                let mut info = kernels.get(name).ok_or_else(|| missing("kernel", name))?.clone();
                match (module.kernel(name).map_err(from_machine), twin) {
                    (Ok(kernel), _) => Ok((Kernel::Ptx(kernel), info)),
                    (Err(error), Some(twin)) if error.kind() == ErrorKind::Unsupported => {
                        info.parameters = twin.parameters_like(&info.parameters)?;
                        Ok((stand_in(twin, module.resources()), info))
                    }
                    (Err(error), _) => Err(error),
                }
            }
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Result<ByteRange> {
        let Code::Ptx(module, _) = &self.code else {
            return Err(machine_code(ErrorKind::Unsupported, "the module"));
        };
        let range = module.variable(name).ok_or_else(|| missing("variable", name))?;
        Ok(ByteRange { start: range.start, len: range.end - range.start })
    }
}

fn load_error(error: twinhal_machine::Error) -> Error {
    match error {
        twinhal_machine::Error::HostFunctionBlocked(_) => from_machine(error)
            .about("loading a module waits for host functions")
            .with_help("load modules beforehand, or raise `Builder::patience`"),
        _ => from_machine(error),
    }
}

/// What a kernel's declaration says of it, on a device that allows `threads` in a block.
fn describe(signature: &twinhal_ptx::Signature, threads: u32) -> KernelInfo {
    let parameters = signature.parameters.iter();
    let parameters = parameters.map(|p| Parameter::new(p.offset as _, p.size as _));
    let mut info = KernelInfo::new(parameters.collect(), signature.max_threads(None).min(threads));
    info.required_block = signature.required_block.map(|b| Dim3::new(b.x, b.y, b.z));
    info.required_cluster = signature.required_cluster.map(|b| Dim3::new(b.x, b.y, b.z));
    info.needs_clusters = signature.needs_clusters || info.required_cluster.is_some();
    info
}

/// Refuses a cubin that the simulated GPU could not run.
fn check_architecture(cubin: &[u8], device: ComputeCapability) -> Result<()> {
    let built = cubin_capability(cubin)?;
    if Target::Cubin(built).runs_on(device) {
        return Ok(());
    }
    let message =
        format!("the cubin is for sm_{}, and the device is sm_{}", built.sm(), device.sm());
    Err(Error::new(ErrorKind::IncompatibleModule, message))
}

fn find_twin<'a>(twins: &'a [Twin], symbol: &str) -> Option<&'a Twin> {
    twins.iter().rfind(|twin| twin.symbol == symbol)
}

fn machine_code(kind: ErrorKind, what: &str) -> Error {
    Error::new(kind, format!("{what} is a cubin's machine code, which the simulator cannot run"))
        .with_help("load PTX, or give the kernel a host twin with `Builder::twin`")
}

fn missing(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the module has no {what} `{name}`"))
}
