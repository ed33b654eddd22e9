//! Our own kernels, which can compute any region: products without tensor cores, and the rest at
//! about the speed of memory. None uses atomics, so each gives the same bits at every run.
//!
//! Each folder is a family of kernels: a module of PTX, and the code that lays out its launches.
//! Those in [`compiled`] are written for one use each, and are faster.

mod attention;
pub(super) mod compiled;
mod contraction;
mod family;
mod job;
mod nest;
mod pointwise;
mod product;
mod rows;
mod sampling;
#[cfg(test)]
mod tests;
mod thin;

use bytemuck::Pod;
use twinhal::backend::dnn::{Fusion, Primitive, Region};
use twinhal::{DeviceInfo, Error, ErrorKind, Launch, Limits, Result};

use super::Addresses;
use crate::context::Context;
use crate::kernel::{Function, KernelCall};
use crate::stream::CudaStream;
pub(super) use attention::{Padding, prefers_own_attention};
use contraction::{pool_kind, reduction_kind};
use family::Family;
use job::{OUTPUT, TENSORS};
use nest::LoopNest;
pub(super) use product::is_thin;

/// Whether `region` is a product that the kernels for a few rows take.
pub(super) fn has_thin_kernel(region: &Region, gpu: &DeviceInfo) -> bool {
    thin::product(region, gpu).is_some()
}

const THREADS: usize = 256;
/// The shared memory that a kernel can have without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// The most dynamic shared memory of a launch. It leaves a little for the kernel's own variables.
fn max_shared_bytes(limits: &Limits) -> u32 {
    limits.shared_bytes_per_block - 1024
}

/// A launch that lacks only its addresses.
#[derive(Clone, Debug)]
struct Call {
    family: &'static Family,
    kernel: String,
    launch: Launch,
    /// The blocks in a cluster.
    cluster: u32,
    parameter: Vec<u8>,
    /// Which of the region's outputs it writes.
    output: usize,
    /// For a kernel whose inputs are not just those of its step.
    binding: Option<thin::Binding>,
}

impl Call {
    /// Like a [`Job`](job::Job), the kernel's one `parameter` starts with room for the addresses of
    /// the inputs, the output and the workspace. Any other outputs follow the inputs.
    fn new(family: &'static Family, kernel: &str, launch: Launch, parameter: &impl Pod) -> Self {
        let (kernel, parameter) =
            (format!("twinhal_{kernel}"), bytemuck::bytes_of(parameter).into());
        Self { family, kernel, launch, cluster: 1, parameter, output: 0, binding: None }
    }

    fn parameter(&self, at: Addresses<'_>) -> Vec<u8> {
        let mut addresses = [0; TENSORS + 1];
        addresses
            .iter_mut()
            .zip(at.inputs.iter().chain(&at.outputs[1..]))
            .for_each(|(to, from)| *to = *from);
        (addresses[OUTPUT], addresses[TENSORS]) = (at.outputs[self.output], at.workspace);
        let mut parameter =
            [bytemuck::bytes_of(&addresses), &self.parameter[size_of_val(&addresses)..]].concat();
        self.binding.iter().for_each(|binding| binding.apply(&mut parameter, at));
        parameter
    }
}

/// The launches that compute a region.
#[derive(Debug)]
struct Calls {
    list: Vec<Call>,
    workspace_bytes: u64,
}

impl From<Call> for Calls {
    fn from(call: Call) -> Self {
        Self { list: vec![call], workspace_bytes: 0 }
    }
}

/// Chooses the kernels for a region. Where there is a choice, they need no more than
/// `max_workspace` bytes.
fn calls(region: &Region, gpu: &DeviceInfo, max_workspace: u64) -> Option<Calls> {
    if let Some(call) = thin::product(region, gpu) {
        return Some(call.into());
    }
    let nest = LoopNest::new(region)?;
    let Some(anchor) = &region.anchor else { return Some(nest.map().into()) };
    let call = match anchor.primitive {
        Primitive::Convolution { pass, ref window, groups, .. } => {
            nest.convolution(pass, window, groups)
        }
        Primitive::Matmul => nest.matmul(),
        Primitive::QuantizedMatmul(_) => nest.quantized_dot(),
        Primitive::Reduce(how) => nest.reduce(reduction_kind(how)?),
        Primitive::Pool(how, ref window) => nest.pool(pool_kind(how)?, window),
        Primitive::PoolGradient(how, ref window) => nest.pool_gradient(pool_kind(how)?, window),
        Primitive::Attention(_)
        | Primitive::AttentionGradients(_)
        | Primitive::DecodingStep { .. } => {
            return attention::calls(nest, gpu, max_workspace);
        }
        Primitive::Rope(pairing) => nest.rope(pairing),
        Primitive::UpdatePages => nest.update_pages(),
        Primitive::Gather => nest.gather(),
        Primitive::Arange => nest.arange(),
        Primitive::Scatter { axis, .. } => nest.scatter(axis),
        Primitive::TopK { axis, .. } => return Some(nest.top_k(axis)),
        Primitive::CumulativeSum { axis, .. } => {
            return Some(nest.cumulative_sum(axis, max_workspace));
        }
        Primitive::Normalize { how, axis, .. } => nest.normalize(how, axis),
        Primitive::RandomUniform => nest.random_uniform(),
    };
    Some(call.into())
}

#[derive(Debug)]
pub(super) struct OwnKernels {
    calls: Vec<(Function, Call)>,
    pub(super) workspace_bytes: u64,
}

impl OwnKernels {
    pub(super) fn new(
        context: &'static Context,
        region: &Region,
        max_workspace: u64,
    ) -> Result<Self> {
        let unknown =
            || Error::new(ErrorKind::Unsupported, "no kernel of ours runs all of it well");
        Self::of(context, calls(region, &context.info, max_workspace).ok_or_else(unknown)?)
    }

    /// A thin product with its neighbours.
    pub(super) fn fused(context: &'static Context, fusion: &Fusion) -> Result<Self> {
        let unsuited = || Error::new(ErrorKind::Unsupported, "no kernel runs them all");
        Self::of(context, thin::fused(fusion, &context.info).ok_or_else(unsuited)?.into())
    }

    /// What unpacks the weights of a quantized product into the workspace.
    pub(super) fn dequantize(context: &'static Context, region: &Region) -> Result<Option<Self>> {
        product::dequantize(region).map(|calls| Self::of(context, calls)).transpose()
    }

    /// What has to run after cuDNN's engine for `region` to keep hidden keys out of its results.
    pub(super) fn leak_repair(context: &'static Context, region: &Region) -> Result<Option<Self>> {
        attention::leak_repair(region, &context.info)
            .map(|calls| Self::of(context, calls))
            .transpose()
    }

    fn of(context: &'static Context, Calls { list, workspace_bytes }: Calls) -> Result<Self> {
        let find = |call: Call| {
            let function = call.family.function(context, &call.kernel)?;
            if call.launch.shared_bytes > DEFAULT_SHARED_BYTES {
                function.allow_shared_bytes(
                    &context.enter()?,
                    max_shared_bytes(&context.info.limits),
                )?;
            }
            Ok((function, call))
        };
        Ok(Self { calls: list.into_iter().map(find).collect::<Result<_>>()?, workspace_bytes })
    }

    /// For a thin product, the input that has its weights, and their bytes.
    pub(super) fn streamed_weights(&self) -> Option<(usize, u64)> {
        self.calls.iter().find_map(|(_, call)| call.binding.as_ref()).map(thin::Binding::matrix)
    }

    pub(super) fn name(&self) -> String {
        Vec::from_iter(self.calls.iter().map(|(_, call)| &call.kernel[..])).join(", ")
    }

    /// # Safety
    /// As for [`Runnable::run`](super::Runnable::run).
    pub(super) unsafe fn run(&self, stream: &CudaStream, at: Addresses<'_>) -> Result<()> {
        let overlaps = family::has_dependent_launch(stream.context());
        self.calls.iter().try_for_each(|(function, call)| {
            let parameter = call.parameter(at);
            let call = KernelCall::new(function, call.launch, &parameter)
                .overlapping(overlaps)
                .in_clusters(call.cluster);
            // SAFETY: the parameter keeps the kernel inside the tensors, and the caller vouches for them.
            unsafe { call.launch(stream) }
        })
    }
}
