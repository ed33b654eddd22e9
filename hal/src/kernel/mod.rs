//! Modules, kernels and launches.

mod argument;
mod cubin;
mod fatbin;
mod function;
mod image;
mod macros;
mod module;
mod names;
mod packer;
pub(crate) mod ptx;
pub mod signature;
mod template;
mod tensor_map;
mod types;
mod untyped;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use argument::Concurrent;
pub(crate) use argument::for_each_tuple;
pub use cubin::{cubin_capability, cubin_kernels, cubin_parameters};
pub(crate) use function::Function;
pub(crate) use image::MAX_BYTES as MAX_IMAGE_BYTES;
pub use module::Module;
pub(crate) use template::{LaunchTemplate, Placeholder};
pub use tensor_map::{Swizzle, TensorLayout, TensorMap};
pub use untyped::{Argument, Operand, Untyped};

use crate::Result;
use crate::types::{Dim3, KernelInfo, Launch, Parameter};

/// A kernel that is bound to the signature `S`, from [`Module::kernel`].
///
/// It keeps its module loaded. Clones are handles to the same kernel.
pub struct Kernel<S> {
    pub(crate) function: Arc<Function>,
    // Invariant, so that subtyping cannot exchange the signature that was promised.
    signature: PhantomData<fn(S) -> S>,
}

impl<S> Kernel<S> {
    /// Its symbol in the module.
    pub fn name(&self) -> &str {
        &self.function.name
    }

    /// Its parameters and attributes.
    pub fn info(&self) -> &KernelInfo {
        &self.function.info
    }

    /// How many blocks of this shape can be resident on one multiprocessor.
    ///
    /// Where [registers](KernelInfo::registers) are not known, a GPU's answer may be lower.
    pub fn occupancy(&self, block: impl Into<Dim3>, shared_bytes: u32) -> Result<u32> {
        let launch = Launch::new(1, block).shared(shared_bytes);
        self.function.device().call("Kernel::occupancy", |_| {
            self.function.check_shape(&launch)?;
            self.function.occupancy(&launch)
        })
    }

    /// How many clusters of such blocks can be resident on the whole device. It is 0 if the cluster is too large.
    pub fn cluster_occupancy(
        &self,
        cluster: impl Into<Dim3>,
        block: impl Into<Dim3>,
        shared_bytes: u32,
    ) -> Result<u32> {
        let cluster = cluster.into();
        let launch = Launch::new(cluster, block).shared(shared_bytes).cluster(cluster);
        self.function.device().call("Kernel::cluster_occupancy", |_| {
            self.function.check_shape(&launch)?;
            Ok(self.function.cluster_occupancy(&launch)?.1)
        })
    }
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self { function: Arc::clone(&self.function), signature: PhantomData }
    }
}

impl<S> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
