//! Our own kernels, which can compute any region: slowly where cuDNN is meant to, and at about the
//! speed of memory elsewhere. None uses atomics, so each gives the same bits at every run.

mod job;
mod shape;
#[cfg(test)]
mod tests;

use twinhal::backend::dnn::Region;
use twinhal::{Error, ErrorKind, Launch, Result};

use crate::kernel::{Function, KernelCall, Module};
use crate::stream::CudaStream;
use job::{Job, OUTPUT};
pub(super) use shape::is_thin;

pub(super) const PTX: &str = include_str!("kernels.ptx");
const THREADS: usize = 256;

/// A launch that lacks only its addresses.
#[derive(Clone, Debug)]
struct Call {
    kernel: String,
    blocks: u32,
    job: Job,
}

impl Call {
    fn new(region: &Region) -> Result<Self> {
        let unknown = || Error::new(ErrorKind::Unsupported, "it is newer than the CUDA backend");
        shape::call(region).ok_or_else(unknown)
    }

    fn launch(&self) -> Launch {
        Launch::new(self.blocks, THREADS as u32)
    }

    fn job(&self, inputs: &[u64], output: u64) -> Job {
        let mut job = self.job;
        job.data[..inputs.len()].copy_from_slice(inputs);
        job.data[OUTPUT] = output;
        job
    }
}

#[derive(Debug)]
pub(super) struct OwnKernel {
    function: Function,
    call: Call,
}

impl OwnKernel {
    /// `module` is made from [`PTX`], and is never unloaded.
    pub(super) fn new(module: &'static Module, region: &Region) -> Result<Self> {
        let call = Call::new(region)?;
        Ok(Self { function: module.function_of_one_parameter(&call.kernel)?, call })
    }

    pub(super) fn name(&self) -> &str {
        &self.call.kernel
    }

    /// # Safety
    /// The addresses are those of the region's tensors, as [`CudaStream::enqueue`] needs them.
    pub(super) unsafe fn run(
        &self,
        stream: &CudaStream,
        inputs: &[u64],
        output: u64,
    ) -> Result<()> {
        let job = self.call.job(inputs, output);
        let call = KernelCall::new(&self.function, self.call.launch(), bytemuck::bytes_of(&job));
        // SAFETY: the job keeps the kernel inside the tensors, for which the caller vouches.
        unsafe { call.launch(stream) }
    }
}
