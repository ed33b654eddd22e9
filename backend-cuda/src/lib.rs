//! The CUDA backend of [`twinhal`].
//!
//! Nothing of CUDA is needed to build it or to start a program that holds it. NVIDIA's libraries
//! are loaded on first use, and one that is missing or unfit is an error that says why.
//!
//! ```no_run
//! use twinhal::{Device, Platform};
//! use twinhal_cuda::Cuda;
//!
//! let device = Cuda::new().open(0)?;
//! let stream = device.stream()?;
//! let numbers = stream.upload(&[1, 2, 3])?;
//! assert_eq!(stream.download(&numbers)?, [1, 2, 3]);
//! # Ok::<(), twinhal::Error>(())
//! ```

mod collective;
mod context;
mod device;
mod diagnostics;
pub mod dnn;
mod driver;
mod graph;
mod interop;
mod kernel;
mod memory;
mod nvtx;
mod storage;
mod stream;

pub use device::{Cuda, CudaDevice, DriverInfo};
#[cfg(feature = "cudarc-0-19")]
pub use interop::cudarc_0_19;
pub use interop::raw;
