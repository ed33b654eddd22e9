//! What a device is and what it can take.

use std::fmt;

use serde::{Deserialize, Serialize};
use twinhal_base::resources::MAX_STACK_BYTES;

use crate::Dim3;

/// A GPU architecture, such as 9.0 for an H100. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ComputeCapability {
    /// The generation.
    pub major: u32,
    /// The revision within it.
    pub minor: u32,
}

impl ComputeCapability {
    /// The capability `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Whether it has clusters, tensor maps and programmatic dependent launch.
    pub const fn has_clusters(self) -> bool {
        self.major >= 9
    }

    /// The capability of the target `sm_{number}`.
    pub const fn from_sm(number: u32) -> Self {
        Self::new(number / 10, number % 10)
    }

    /// The number in the target's name: 90 for `sm_90`.
    pub const fn sm(self) -> u32 {
        self.major.saturating_mul(10).saturating_add(self.minor)
    }
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The version of a driver, a library or the PTX language. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version {
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
}

impl Version {
    /// The version `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The fixed properties of a device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The product's name.
    pub name: String,
    /// Its position among its platform's devices.
    pub ordinal: usize,
    /// Its architecture.
    pub compute_capability: ComputeCapability,
    /// The CUDA version of its driver. The simulator's built-in profiles name no driver.
    pub driver_version: Option<Version>,
    /// The newest PTX that its driver accepts. With no driver there is no limit.
    pub ptx_version: Option<Version>,
    /// Whether it runs machine code. The simulator runs only PTX.
    #[serde(default)]
    pub runs_cubins: bool,
    /// Whether it can [flush](crate::Device::flush_rdma_writes) GPUDirect RDMA writes.
    #[serde(default)]
    pub flushes_rdma_writes: bool,
    /// Its memory, in bytes.
    pub total_memory: u64,
    /// What a launch or a stream may ask for.
    pub limits: Limits,
}

impl DeviceInfo {
    /// For backends: a device with the oldest supported driver and the default [`Limits`].
    /// Set the other fields afterwards.
    pub fn new(name: impl Into<String>, capability: ComputeCapability, total_memory: u64) -> Self {
        Self {
            name: name.into(),
            ordinal: 0,
            compute_capability: capability,
            driver_version: Some(Version::new(12, 4)),
            ptx_version: Some(Version::new(8, 4)),
            runs_cubins: false,
            flushes_rdma_writes: false,
            total_memory,
            limits: Limits::default(),
        }
    }
}

/// A size that kernels depend on, and that a program can [change](crate::Device::set_limit).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// Each thread's stack, of 1 KiB by default. It matters only to recursion and `alloca`, since any
    /// other kernel gets the stack that it needs.
    StackSize,
    /// The heap that `malloc` in a kernel takes from, of 8 MiB by default.
    MallocHeapSize,
    /// The buffer that holds what a launch prints. The default depends on the GPU.
    PrintfFifoSize,
}

impl Limit {
    /// The most that it can be set to, in bytes.
    pub const fn max(self) -> u64 {
        match self {
            Self::StackSize => MAX_STACK_BYTES as u64,
            Self::MallocHeapSize => 16 << 30,
            Self::PrintfFifoSize => 2 << 30,
        }
    }
}

/// The limits of a device. The default is what every CUDA device offers at least.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Limits {
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
    /// The threads in a warp.
    pub warp_size: u32,
    /// The largest grid, in blocks.
    pub grid: Dim3,
    /// The largest block along each axis, in threads.
    pub block: Dim3,
    /// The most threads in a block.
    pub threads_per_block: u32,
    /// The most threads resident on one multiprocessor.
    pub threads_per_multiprocessor: u32,
    /// The most blocks resident on one multiprocessor.
    pub blocks_per_multiprocessor: u32,
    /// The most shared memory for a block, static and dynamic together, in bytes.
    pub shared_bytes_per_block: u32,
    /// The shared memory of one multiprocessor, in bytes.
    pub shared_bytes_per_multiprocessor: u32,
    /// The constant memory of a module, in bytes.
    pub constant_bytes: u32,
    /// The most urgent stream priority. The least urgent, and the default, is 0.
    pub highest_priority: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            multiprocessors: 1,
            warp_size: 32,
            grid: Dim3::new(i32::MAX as u32, 65_535, 65_535),
            block: Dim3::new(1024, 1024, 64),
            threads_per_block: 1024,
            threads_per_multiprocessor: 1024,
            blocks_per_multiprocessor: 16,
            shared_bytes_per_block: 48 << 10,
            shared_bytes_per_multiprocessor: 64 << 10,
            constant_bytes: 64 << 10,
            highest_priority: 0,
        }
    }
}
