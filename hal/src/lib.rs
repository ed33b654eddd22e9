//! A hardware-abstraction layer for GPU programs.
//!
//! A program is written once, over [`impl Device`](Device). It runs on CUDA through
//! `twinhal-cuda`, and anywhere else on the simulator in `twinhal-mock`, which executes the same
//! PTX. Every rule is enforced here, so both refuse the same mistakes.
//!
//! ```
//! use twinhal::{Device, Launch};
//!
//! twinhal::kernel!(Increment = "increment"(value: &mut [u32], delta: u32) requires !value.is_empty());
//!
//! fn increment(device: &impl Device, ptx: &str) -> twinhal::Result<u32> {
//!     let stream = device.stream()?;
//!     // SAFETY: the kernel touches only value[0], which `requires` guarantees.
//!     let kernel = unsafe { device.load(ptx)?.kernel::<Increment>()? };
//!     let mut value = stream.zeros::<u32>(1)?;
//!     stream.launch(&kernel, Launch::linear(1), (&mut value, 3))?;
//!     Ok(stream.download(&value)?[0])
//! }
//! ```
//!
//! | area | start at |
//! |---|---|
//! | devices | [`Platform`], [`Device`], [`AnyDevice`] |
//! | memory | [`Buffer`], [`View`], [`Pinned`], [`Pool`] |
//! | streams | [`Stream`], [`Event`] |
//! | kernels | [`Module`], [`kernel!`], [`Kernel`], [`Launch`] |
//! | shipping and compiling kernels | [`artifact`], and `compiler` with the feature of that name |
//! | graphs | [`Stream::capture`], [`graph`] |
//! | neural networks | [`dnn`] |
//! | files | [`storage`] |
//! | many GPUs and machines | [`collective`] |
//! | other GPU libraries, and profilers | [`interop`] |
//! | the element types of files' and other libraries' tensors | [`dtype`] |
//! | crashes | [`diagnostics`] |
//! | new backends | [`backend`] |
//!
//! Three rules hold throughout:
//!
//! - **Work keeps alive what it uses.** Any handle can be dropped at any time, on any thread.
//! - **Conflicting accesses need an order.** If two streams touch the same bytes, one of them
//!   writing, with no wait between them, the second call fails with [`ErrorKind::Unordered`].
//! - **Only losing the device is fatal.** Any other [`Error`] leaves it working.

pub mod artifact;
pub mod backend;
pub mod collective;
#[cfg(feature = "compiler")]
pub mod compiler;
mod device;
pub mod diagnostics;
pub mod dnn;
pub mod dtype;
mod error;
pub mod graph;
#[cfg(test)]
mod interleavings;
pub mod interop;
mod kernel;
mod memory;
mod order;
mod process;
mod runtime;
pub mod storage;
mod stream;
mod sync;
mod traits;
mod types;

pub use bytemuck::{self, Pod};
pub use half::{bf16, f16};

pub use device::{Device, Platform};
pub use error::{Error, ErrorKind, Fault, NativeCode, Result};
pub use graph::Graph;
pub use kernel::{
    Argument, Concurrent, Kernel, Module, Operand, Swizzle, TensorLayout, TensorMap, Untyped,
    signature,
};
pub use memory::{
    AsView, Buffer, Memory, PinError, Pinned, PinnedMut, PinnedRef, Pool, PoolUsage, View,
};
pub use runtime::{Allocation, AnyDevice};
pub use stream::{Completion, Event, Stream, Waitable};
pub use types::{
    ComputeCapability, DeviceInfo, Dim3, KernelInfo, Launch, Limit, Limits, Parameter, Rectangle,
    Version,
};
