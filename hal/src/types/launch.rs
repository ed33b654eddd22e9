//! The shape of a launch, and its check against the limits.

use std::fmt;

use serde::{Deserialize, Serialize};
use twinhal_base::resources::MAX_STACK_BYTES;

use crate::{Error, ErrorKind, KernelInfo, Limits, Result};

/// The registers of all the threads of a block.
const MAX_REGISTERS: u64 = 64 << 10;

/// An extent in three dimensions. A number, a pair or a triple converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim3 {
    /// The axis that varies fastest.
    pub x: u32,
    /// The middle axis.
    pub y: u32,
    /// The axis that varies slowest.
    pub z: u32,
}

impl Dim3 {
    /// The extent `x` by `y` by `z`.
    pub const fn new(x: u32, y: u32, z: u32) -> Self {
        Self { x, y, z }
    }

    /// The number of points in it, or `u64::MAX` if there are more.
    pub const fn count(self) -> u64 {
        (self.x as u64 * self.y as u64).saturating_mul(self.z as u64)
    }

    #[inline]
    fn is_within(self, limit: Self) -> bool {
        let fits = |extent: u32, limit| extent.wrapping_sub(1) < limit;
        fits(self.x, limit.x) && fits(self.y, limit.y) && fits(self.z, limit.z)
    }
}

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self::new(x, 1, 1)
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self::new(x, y, 1)
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self::new(x, y, z)
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}, {})", self.x, self.y, self.z)
    }
}

/// How a kernel is launched: its grid, its block and its dynamic shared memory.
///
/// ```
/// use twinhal::Launch;
///
/// let tiles = Launch::new((64, 64), (16, 16)).shared(2048);
/// assert_eq!(tiles.threads(), 1 << 20);
/// assert_eq!(Launch::linear(1000), Launch::new(4, 256));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Launch {
    /// The blocks in the grid.
    pub grid: Dim3,
    /// The threads in a block.
    pub block: Dim3,
    /// The dynamic shared memory of each block, in bytes.
    pub shared_bytes: u32,
    /// Whether all blocks are resident at once, so that the grid can synchronize.
    pub cooperative: bool,
    /// The blocks in a cluster, unless that is left to the kernel.
    pub cluster: Option<Dim3>,
    /// Whether it may start before the kernel in front of it on its stream has ended.
    pub dependent: bool,
}

impl Launch {
    /// `grid` blocks of `block` threads.
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            shared_bytes: 0,
            cooperative: false,
            cluster: None,
            dependent: false,
        }
    }

    /// At least one thread for each of `elements`, in blocks of up to 256.
    ///
    /// Up to 256 elements get exactly that many threads, and none gets one. Above 256 the last
    /// block is rounded up, so the kernel has to check its index.
    pub fn linear(elements: usize) -> Self {
        let block = elements.clamp(1, 256);
        // A grid that does not fit is also over every device's limit, so the launch refuses it.
        let grid = u32::try_from(elements.max(1).div_ceil(block)).unwrap_or(u32::MAX);
        Self::new(grid, block as u32)
    }

    /// Gives each block `bytes` of dynamic shared memory. More than 48 KiB needs no further step.
    #[must_use]
    pub const fn shared(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Makes all blocks resident at once. A grid too large for that is refused.
    #[must_use]
    pub const fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// Groups the blocks in clusters of this extent, which has to divide the grid. It needs compute capability 9.0.
    ///
    /// Any such GPU runs clusters of up to 8 blocks. Larger ones need no further step, and are refused if
    /// [none fits](crate::Kernel::cluster_occupancy).
    #[must_use]
    pub fn cluster(mut self, blocks: impl Into<Dim3>) -> Self {
        self.cluster = Some(blocks.into());
        self
    }

    /// Makes it a programmatic dependent launch, which may start before the kernel in front of it on its stream
    /// has ended. It has to call `cudaGridDependencySynchronize` before it touches what that one does.
    ///
    /// In a graph, and before compute capability 9.0, it starts as any other launch does.
    #[must_use]
    pub const fn dependent(mut self) -> Self {
        self.dependent = true;
        self
    }

    /// The threads in the whole grid, or `u64::MAX` if there are more.
    pub const fn threads(&self) -> u64 {
        self.grid.count().saturating_mul(self.block.count())
    }

    #[inline]
    pub(crate) fn check(&self, limits: &Limits, kernel: &KernelInfo) -> Result<()> {
        let Self { grid, block, shared_bytes, .. } = self;
        let threads = limits.threads_per_block.min(kernel.max_threads_per_block);
        let shared = limits.shared_bytes_per_block.saturating_sub(kernel.static_shared_bytes);
        let refuse = |problem: fmt::Arguments<'_>| Err(invalid_launch(problem));
        if !grid.is_within(limits.grid) {
            refuse(format_args!("the grid {grid} is not between (1, 1, 1) and {}", limits.grid))
        } else if !block.is_within(limits.block) {
            refuse(format_args!("the block {block} is not between (1, 1, 1) and {}", limits.block))
        } else if block.count() > u64::from(threads) {
            let count = block.count();
            // Registers come in eights and warps in fours. If four more fit, the source set the limit.
            let more = u64::from(threads) + 4 * 32;
            let cause = (kernel.registers)
                .filter(|&each| u64::from(each).next_multiple_of(8) * more > MAX_REGISTERS);
            let cause = cause.map(|each| {
                format!(
                    ", as each uses {each} registers; `__launch_bounds__({count})` makes them fit"
                )
            });
            let cause =
                cause.filter(|_| count <= limits.threads_per_block.into()).unwrap_or_default();
            refuse(format_args!(
                "the block {block} has {count} threads, over the limit of {threads}{cause}"
            ))
        } else if let Some(required) = kernel.required_block.filter(|r| r != block) {
            refuse(format_args!("the block is {block}, but the kernel was compiled for {required}"))
        } else if *shared_bytes > shared {
            refuse(format_args!(
                "{shared_bytes} bytes of dynamic shared memory is over the limit of {shared}"
            ))
        } else if let Some(stack) = kernel.local_bytes.filter(|&bytes| bytes > MAX_STACK_BYTES) {
            refuse(format_args!("{stack} bytes of stack is over the limit of {MAX_STACK_BYTES}"))
        } else {
            Ok(())
        }
    }

    /// Gives its cluster, whether it or `kernel` names that.
    pub(crate) fn check_cluster(&self, kernel: &KernelInfo) -> Result<Dim3> {
        let refuse = |problem: fmt::Arguments<'_>| Err(invalid_launch(problem));
        let (grid, required) = (self.grid, kernel.required_cluster);
        let Some(cluster) = self.cluster.or(required) else {
            return refuse(format_args!("it has to be launched in clusters"));
        };
        let divides = [(grid.x, cluster.x), (grid.y, cluster.y), (grid.z, cluster.z)];
        if let Some(required) = required.filter(|&required| required != cluster) {
            refuse(format_args!(
                "the cluster is {cluster}, but the kernel was compiled for {required}"
            ))
        } else if !divides.into_iter().all(|(all, one)| all.is_multiple_of(one)) {
            refuse(format_args!("the cluster {cluster} does not divide the grid {grid}"))
        } else {
            Ok(cluster)
        }
    }
}

#[cold]
fn invalid_launch(problem: fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::InvalidLaunch, problem.to_string())
}
