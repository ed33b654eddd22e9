//! Kernels that are ready to launch.

use std::ffi::c_int;

use twinhal::backend::Handle;
use twinhal::{Dim3, KernelInfo, Launch, Parameter, Result};

use super::Module;
use super::call::{cluster_attribute, configuration};
use crate::driver::Entered;
use crate::driver::sys::CUfunction_attribute::*;
use crate::driver::sys::{CUfunction, CUresult};
use crate::driver::{Object, is};

/// A kernel's code.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub(super) raw: Object<CUfunction>,
}

/// A function of a user's module, which it keeps loaded.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) function: Function,
    /// Where each argument starts.
    pub(super) offsets: Box<[usize]>,
    pub(super) required_cluster: Option<Dim3>,
    _module: Handle,
}

impl Kernel {
    pub(crate) fn bind(owner: &Handle, name: &str) -> Result<(Self, KernelInfo)> {
        let module = owner.get::<Module>()?;
        let cuda = module.context.enter()?;
        let raw = module.function(&cuda, name)?;
        let attribute = |which| {
            // SAFETY: the function is live, and the driver writes one integer.
            cuda.fetch(|value| unsafe { cuda.cuFuncGetAttribute(value, which, raw.0) })
                .map(|v| v as u32)
        };
        let threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        let mut info = KernelInfo::new(parameters(&cuda, raw)?, threads);
        info.static_shared_bytes = attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        info.registers = Some(attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)?);
        info.local_bytes = Some(attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?);

        // This only lifts a limit: each launch is still given just the shared memory it asks for.
        let shared = module.context.info.limits.shared_bytes_per_block;
        let function = Function { raw };
        function.allow_shared_bytes(&cuda, shared.saturating_sub(info.static_shared_bytes))?;
        if module.context.info.compute_capability.has_clusters() {
            let required = Dim3::new(
                attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
                attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
                attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
            );
            info.required_cluster = Some(required).filter(|it| it.count() > 0);
            info.needs_clusters =
                required.count() > 0 || attribute(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)? != 0;
            let large = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            // SAFETY: the function is live.
            cuda.check(unsafe { cuda.cuFuncSetAttribute(raw.0, large, 1) })?;
        }

        let offsets = info.parameters.iter().map(|parameter| parameter.offset).collect();
        Ok((
            Self {
                function,
                offsets,
                required_cluster: info.required_cluster,
                _module: owner.clone(),
            },
            info,
        ))
    }
}

impl Function {
    pub(crate) fn parameters(&self, cuda: &Entered) -> Result<Vec<Parameter>> {
        parameters(cuda, self.raw)
    }

    /// Sets the limit on its dynamic shared memory.
    pub(crate) fn allow_shared_bytes(&self, cuda: &Entered, bytes: u32) -> Result<()> {
        let which = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        cuda.check(unsafe { cuda.cuFuncSetAttribute(self.raw.0, which, bytes as c_int) })
    }

    pub(crate) fn occupancy(&self, cuda: &Entered, threads: u32, shared_bytes: u32) -> Result<u32> {
        let (threads, shared) = (threads as c_int, shared_bytes as usize);
        // SAFETY: the function is live, and the driver writes one integer.
        let blocks = cuda.fetch(|blocks| unsafe {
            cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, self.raw.0, threads, shared)
        })?;
        Ok(blocks as u32)
    }

    /// The grid of `shape` is one cluster.
    pub(crate) fn cluster_occupancy(&self, cuda: &Entered, shape: &Launch) -> Result<u32> {
        let (mut clusters, mut attributes) = (0, [cluster_attribute(shape.grid)]);
        let shape = configuration(shape, std::ptr::null_mut(), &mut attributes);
        // SAFETY: the function is live, and the driver writes one integer.
        let status =
            unsafe { cuda.cuOccupancyMaxActiveClusters(&mut clusters, self.raw.0, &shape) }?;
        match is(status, CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE) {
            true => Ok(0),
            false => cuda.check(status).map(|()| clusters as u32),
        }
    }
}

fn parameters(cuda: &Entered, function: Object<CUfunction>) -> Result<Vec<Parameter>> {
    let mut parameters = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is live, and the driver writes two sizes.
        let status = unsafe {
            cuda.cuFuncGetParamInfo(function.0, parameters.len(), &mut offset, &mut size)
        }?;
        // The driver has no count: this is its answer past the last one.
        if is(status, CUresult::CUDA_ERROR_INVALID_VALUE) {
            return Ok(parameters);
        }
        cuda.check(status)?;
        parameters.push(Parameter::new(offset, size));
    }
}
