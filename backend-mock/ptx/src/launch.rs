//! The description of a launch, and of how to run and check it.

use std::num::NonZero;
use std::panic::Location;

use crate::isa::{Dim3, max_resident_threads};

/// A range of global memory that a launch may touch. Views may overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct View<'a> {
    /// Where it starts.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
    /// Whether the kernel may write to it.
    pub writable: bool,
    /// What reports call it. If this is empty they use the allocation's label.
    pub name: &'a str,
    /// The offset of the parameter that holds its address. An access through that parameter must
    /// then stay inside this view, even where another view would allow it. Other pointers, in structs or in
    /// memory, are held to the views that they point to.
    pub parameter: Option<u32>,
    /// The Rust line that has allocated its buffer, for reports.
    pub site: Option<&'static Location<'static>>,
}

impl<'a> View<'a> {
    /// A view that no parameter points to.
    pub fn new(name: &'a str, address: u64, length: u64, writable: bool) -> Self {
        Self { address, length, writable, name, parameter: None, site: None }
    }

    /// The same view, as the target of the parameter at `offset`.
    #[must_use]
    pub fn at_parameter(self, offset: u32) -> Self {
        Self { parameter: Some(offset), ..self }
    }
}

/// One launch of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The number of blocks.
    pub grid: Dim3,
    /// The number of threads in a block.
    pub block: Dim3,
    /// The number of blocks in a cluster. Each of its axes divides the grid's. Without it, a cluster is what
    /// the kernel requires, or else one block.
    pub cluster: Option<Dim3>,
    /// The size of the `extern` shared array.
    pub shared_bytes: u32,
    /// Whether the grid may synchronize. All of its blocks must then fit on the device at once.
    pub cooperative: bool,
    /// The arguments, each at its parameter's offset.
    pub arguments: &'a [u8],
    /// What the kernel may touch, beside its module's variables.
    pub views: &'a [View<'a>],
    /// Lets a pointer that belongs to no view touch any live allocation.
    pub any_allocation: bool,
    /// The Rust line that has queued it, for reports.
    pub site: Option<&'static Location<'static>>,
}

impl<'a> Launch<'a> {
    /// An ordinary launch with no dynamic shared memory.
    pub fn new(
        grid: impl Into<Dim3>,
        block: impl Into<Dim3>,
        arguments: &'a [u8],
        views: &'a [View<'a>],
    ) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            cluster: None,
            shared_bytes: 0,
            cooperative: false,
            arguments,
            views,
            any_allocation: false,
            site: None,
        }
    }
}

/// What a device has room for. The default is an H100's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most threads resident on one.
    pub threads_per_multiprocessor: u32,
    /// The most blocks resident on one.
    pub blocks_per_multiprocessor: u32,
    /// The shared memory of one, in bytes.
    pub shared_bytes_per_multiprocessor: u32,
    /// The shared memory that the system takes for each resident block, in bytes.
    pub reserved_shared_bytes_per_block: u32,
    /// Each thread's stack, in bytes, unless its kernel is known to need more.
    pub stack_bytes: u32,
    /// The heap of `malloc`, in bytes.
    pub heap_bytes: u64,
    /// The buffer that holds a launch's calls of `printf`, in bytes.
    pub printf_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            multiprocessors: 132,
            threads_per_multiprocessor: 2048,
            blocks_per_multiprocessor: 32,
            shared_bytes_per_multiprocessor: 233_472,
            reserved_shared_bytes_per_block: 1024,
            stack_bytes: 1024,
            heap_bytes: 8 << 20,
            printf_bytes: 132 << 16,
        }
    }
}

impl Limits {
    /// How many blocks of this size fit on the whole device at once. `registers` are those of a thread.
    pub fn resident_blocks(&self, threads: u32, shared_bytes: u32, registers: Option<u32>) -> u64 {
        let threads = threads.div_ceil(32).max(1).saturating_mul(32);
        let allocation_unit = if self.reserved_shared_bytes_per_block > 0 { 128 } else { 256 };
        let shared = shared_bytes.saturating_add(self.reserved_shared_bytes_per_block).max(1);
        let shared = shared.checked_next_multiple_of(allocation_unit).unwrap_or(u32::MAX);
        let each = (self.blocks_per_multiprocessor)
            .min(self.threads_per_multiprocessor.min(max_resident_threads(registers)) / threads)
            .min(self.shared_bytes_per_multiprocessor / shared);
        u64::from(each) * u64::from(self.multiprocessors)
    }
}

/// Which checks run. Faults, deadlocks and the budget end a launch whatever is chosen here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checks {
    /// Accesses stay inside the view or variable that they are made through, and write only to
    /// writable views. Without this, they need only stay inside an allocation.
    pub bounds: bool,
    /// Conflicting accesses to shared and global memory are ordered.
    pub races: bool,
    /// No undefined value decides a branch or an address, and none that is computed reaches the host.
    pub unwritten: bool,
    /// Barriers and warp-wide instructions are reached by the threads that they name.
    pub synchronization: bool,
    /// Whether shuffles, votes and matrix instructions order nothing, and lanes that go round a
    /// barrier get no benefit of the doubt.
    pub(crate) strict: bool,
}

impl Checks {
    /// Every check.
    pub const ALL: Self =
        Self { bounds: true, races: true, unwritten: true, synchronization: true, strict: false };
    /// Every check, and shuffles, votes and matrix instructions order no accesses, as CUDA does not
    /// promise that they do. This reports what NVIDIA's racecheck warns of, and so some kernels that
    /// work on every GPU to date. Likewise for synccheck: where the PTX does not say whether lanes
    /// returned before a barrier or skipped it, they are taken to have skipped it.
    pub const STRICT: Self = Self { strict: true, ..Self::ALL };
    /// No check.
    pub const NONE: Self =
        Self { bounds: false, races: false, unwritten: false, synchronization: false, ..Self::ALL };
}

/// Findings to keep quiet about. Those that end a launch cannot be allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allow {
    /// Those in the kernel with this symbol or C++ name. A template's name covers all its instances.
    Kernel(String),
    /// Those with an access at this line.
    Line {
        /// The source file's path, or its last components. Empty for a line of the PTX text.
        file: String,
        /// The line, counted from 1.
        line: u32,
    },
}

/// How launches are run and checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The device that is simulated.
    pub limits: Limits,
    /// Decides the order of warps, where parted lanes rejoin, which relaxed loads find stale values, and
    /// the garbage in unwritten shared and local memory.
    pub seed: u64,
    /// Which checks run. All do by default.
    pub checks: Checks,
    /// The most instructions that may run with no block ending. One that is slow to simulate counts as
    /// several. The default is 2²⁸.
    pub instruction_budget: u64,
    /// Findings to keep quiet about.
    pub allow: Vec<Allow>,
    /// Whether to go on after a finding that does not end the launch. The default is to stop.
    pub collect: bool,
    /// Whether the outcome has the launch's [footprint](crate::Outcome::footprint).
    pub footprint: bool,
    /// Whether that tells apart the stores that leave memory as it is, which then
    /// [conflict](crate::Usage::conflicts_with) with no earlier store. It needs the race check.
    pub tolerates_equal_stores: bool,
    /// How many of the host's threads may run its blocks, which changes no result or finding. The default is
    /// one for each core.
    pub host_threads: Option<NonZero<usize>>,
    /// Whether it is first tried with each block's warps in lockstep, which is several times as fast and changes no
    /// result or finding. The default is to.
    pub lockstep: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            seed: 0,
            checks: Checks::ALL,
            instruction_budget: 1 << 28,
            allow: Vec::new(),
            collect: false,
            footprint: false,
            tolerates_equal_stores: false,
            host_threads: None,
            lockstep: true,
        }
    }
}
