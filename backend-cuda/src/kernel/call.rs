//! A kernel with its shape and arguments, for a stream or for a graph.

use std::borrow::Cow;
use std::ffi::c_void;
use std::ptr;

use twinhal::backend::KernelLaunch;
use twinhal::backend::library::Status;
use twinhal::{Dim3, ErrorKind, Launch, Result};

use super::{Function, Kernel};
use crate::context::RawStream;
use crate::driver::sys::{self, CUDA_KERNEL_NODE_PARAMS, CUfunction, CUlaunchConfig, CUresult};
use crate::driver::{Entered, Object, is};

#[derive(Debug)]
pub(crate) struct KernelCall<'a> {
    pub(super) function: Object<CUfunction>,
    pub(crate) shape: Launch,
    /// Each argument at its offset, up to the end of the last.
    pub(super) arguments: Cow<'a, [u8]>,
    /// Those offsets, if the call may be cooperative.
    pub(super) offsets: &'a [usize],
    /// The cluster that the kernel is compiled for.
    pub(crate) required_cluster: Option<Dim3>,
}

impl<'a> KernelCall<'a> {
    pub(crate) fn new(function: &Function, shape: Launch, arguments: &'a [u8]) -> Self {
        let arguments = Cow::Borrowed(arguments);
        Self { function: function.raw, shape, arguments, offsets: &[], required_cluster: None }
    }

    /// Makes it a programmatic dependent launch, which may start before the previous kernel on its
    /// stream has finished. The kernel has to wait for that one with `griddepcontrol.wait`.
    pub(crate) fn overlapping(mut self, overlaps: bool) -> Self {
        self.shape.dependent = overlaps;
        self
    }

    /// Groups the blocks along x in clusters of `blocks`. With 1 it leaves that to the kernel.
    pub(crate) fn in_clusters(mut self, blocks: u32) -> Self {
        self.shape.cluster = (blocks > 1).then(|| blocks.into());
        self
    }

    #[inline]
    pub(crate) fn of(launch: &'a KernelLaunch<'_>) -> Result<Self> {
        let &Kernel { ref function, ref offsets, required_cluster, .. } = launch.kernel.get()?;
        Ok(Self {
            offsets,
            required_cluster,
            ..Self::new(function, launch.launch, &launch.arguments)
        })
    }

    /// # Safety
    /// As for [`submit`](twinhal::backend::StreamBackend::submit).
    #[inline(always)]
    pub(crate) unsafe fn launch(&self, stream: &RawStream) -> Result<()> {
        let cuda = stream.context().enter()?;
        let Launch { cooperative, cluster, dependent, .. } = self.shape;
        // It allocates nothing for a plain launch.
        let mut attributes = Vec::from_iter(cooperative.then(cooperative_attribute));
        let overlaps = dependent && stream.context().info.compute_capability.has_clusters();
        attributes.extend(overlaps.then(overlap_attribute));
        attributes.extend(cluster.map(cluster_attribute));
        let shape = configuration(&self.shape, stream.raw(), &mut attributes);
        // SAFETY: the arguments are laid out for the function, and the caller vouches for the rest.
        let status = self.with_arguments(|arguments| unsafe {
            cuda.cuLaunchKernelEx(&shape, self.function.0, ptr::null_mut(), arguments)
        });
        self.check(&cuda, status)
    }

    /// Describes the call as a graph's node. The description is valid only inside `then`.
    #[inline]
    pub(crate) fn as_node<R>(&self, then: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> R) -> R {
        let Launch { grid, block, shared_bytes, cooperative, .. } = self.shape;
        // The driver makes a node cooperative only if it has a pointer to each argument.
        let mut pointers = cooperative.then(|| self.pointers());
        self.with_arguments(|block_of_arguments| {
            let (each, all) = match &mut pointers {
                Some(pointers) => (pointers.as_mut_ptr(), ptr::null_mut()),
                None => (ptr::null_mut(), block_of_arguments),
            };
            then(&CUDA_KERNEL_NODE_PARAMS {
                func: self.function.0,
                gridDimX: grid.x,
                gridDimY: grid.y,
                gridDimZ: grid.z,
                blockDimX: block.x,
                blockDimY: block.y,
                blockDimZ: block.z,
                sharedMemBytes: shared_bytes,
                kernelParams: each,
                extra: all,
                kern: ptr::null_mut(),
                ctx: ptr::null_mut(),
            })
        })
    }

    /// Checks the driver's answer to this call. The shape is within the limits, so an invalid value
    /// is a demand of the kernel's that the driver does not reveal, such as `.reqntid`.
    #[inline]
    pub(crate) fn check(&self, cuda: &Entered, status: Status) -> Result<()> {
        if status.code == 0 { Ok(()) } else { self.explain(cuda, status) }
    }

    #[cold]
    fn explain(&self, cuda: &Entered, status: Status) -> Result<()> {
        if is(status, CUresult::CUDA_ERROR_INVALID_VALUE) {
            let Launch { grid, block, .. } = self.shape;
            return Err(cuda
                .describe(ErrorKind::InvalidLaunch, status)
                .about(format_args!("the grid {grid} with the block {block}"))
                .with_help("check the block and cluster sizes that the kernel was compiled for"));
        }
        cuda.check(status)
    }

    #[cold]
    fn pointers(&self) -> Vec<*mut c_void> {
        let start = self.arguments.as_ptr().cast_mut();
        self.offsets.iter().map(|&offset| start.wrapping_add(offset).cast()).collect()
    }

    /// Lends `then` the arguments as one block, which the driver takes faster than a pointer to each.
    #[inline]
    fn with_arguments<R>(&self, then: impl FnOnce(*mut *mut c_void) -> R) -> R {
        let size = self.arguments.len();
        let mut list = [
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            self.arguments.as_ptr().cast_mut().cast(),
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw const size).cast_mut().cast(),
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_END_AS_INT as usize),
        ];
        then(if size == 0 { ptr::null_mut() } else { list.as_mut_ptr() })
    }
}

/// It points to `attributes`.
#[inline(always)]
pub(super) fn configuration(
    shape: &Launch,
    stream: sys::CUstream,
    attributes: &mut [sys::CUlaunchAttribute],
) -> CUlaunchConfig {
    let &Launch { grid, block, shared_bytes, .. } = shape;
    CUlaunchConfig {
        gridDimX: grid.x,
        gridDimY: grid.y,
        gridDimZ: grid.z,
        blockDimX: block.x,
        blockDimY: block.y,
        blockDimZ: block.z,
        sharedMemBytes: shared_bytes,
        hStream: stream,
        numAttrs: attributes.len() as u32,
        attrs: if attributes.is_empty() { ptr::null_mut() } else { attributes.as_mut_ptr() },
    }
}

/// What makes a launch or a graph's node cooperative.
#[cold]
pub(crate) fn cooperative_attribute() -> sys::CUlaunchAttribute {
    let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
    value.cooperative = 1;
    let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    sys::CUlaunchAttribute { id, pad: [0; 4], value }
}

fn overlap_attribute() -> sys::CUlaunchAttribute {
    let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
    value.programmaticStreamSerializationAllowed = 1;
    let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    sys::CUlaunchAttribute { id, pad: [0; 4], value }
}

#[cold]
pub(crate) fn cluster_attribute(Dim3 { x, y, z }: Dim3) -> sys::CUlaunchAttribute {
    let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
    (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
    let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    sys::CUlaunchAttribute { id, pad: [0; 4], value }
}
