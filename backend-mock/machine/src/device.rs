//! The GPUs that a machine can have.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use twinhal_ptx::Limits;

/// What a machine needs to know of a GPU. The presets have NVIDIA's published limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceProperties {
    /// The product's name.
    pub name: Cow<'static, str>,
    /// The number in the name of its target: 90 for `sm_90`.
    pub architecture: u32,
    /// Its memory, in bytes.
    pub total_memory: u64,
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
    /// The most threads resident on one.
    pub threads_per_multiprocessor: u32,
    /// The most blocks resident on one.
    pub blocks_per_multiprocessor: u32,
    /// The shared memory of one, in bytes.
    pub shared_bytes_per_multiprocessor: u32,
}

impl DeviceProperties {
    /// An H100 with 80 GB.
    pub fn h100() -> Self {
        Self {
            name: "NVIDIA H100 80GB HBM3".into(),
            architecture: 90,
            total_memory: 81_079 << 20,
            multiprocessors: 132,
            threads_per_multiprocessor: 2048,
            blocks_per_multiprocessor: 32,
            shared_bytes_per_multiprocessor: 228 << 10,
        }
    }

    /// An A100 with 40 GB.
    pub fn a100() -> Self {
        Self {
            name: "NVIDIA A100 40GB".into(),
            architecture: 80,
            total_memory: 40 << 30,
            multiprocessors: 108,
            threads_per_multiprocessor: 2048,
            blocks_per_multiprocessor: 32,
            shared_bytes_per_multiprocessor: 164 << 10,
        }
    }

    /// A GeForce RTX 4090.
    pub fn rtx_4090() -> Self {
        Self {
            name: "NVIDIA GeForce RTX 4090".into(),
            architecture: 89,
            total_memory: 24 << 30,
            multiprocessors: 128,
            threads_per_multiprocessor: 1536,
            blocks_per_multiprocessor: 24,
            shared_bytes_per_multiprocessor: 100 << 10,
        }
    }

    /// A T4.
    pub fn t4() -> Self {
        Self {
            name: "Tesla T4".into(),
            architecture: 75,
            total_memory: 15 << 30,
            multiprocessors: 40,
            threads_per_multiprocessor: 1024,
            blocks_per_multiprocessor: 16,
            shared_bytes_per_multiprocessor: 64 << 10,
        }
    }

    /// The shared memory that the system takes from a multiprocessor for each resident block.
    pub fn reserved_shared_bytes_per_block(&self) -> u32 {
        if self.architecture >= 80 { 1024 } else { 0 }
    }

    /// How many blocks can be resident on one multiprocessor, if each has `threads` threads and
    /// `shared_bytes` of static and dynamic shared memory. `registers` are those of a thread, if known.
    pub fn occupancy(&self, threads: u32, shared_bytes: u32, registers: Option<u32>) -> u32 {
        let mut limits = self.limits();
        limits.multiprocessors = 1;
        limits.resident_blocks(threads, shared_bytes, registers) as u32
    }

    /// Whether it has clusters and tensor maps.
    pub fn has_clusters(&self) -> bool {
        self.architecture >= 90
    }

    /// How many clusters of so many `blocks` can be resident, if `each` multiprocessor has room for so many.
    ///
    /// A cluster stays within one group of multiprocessors, and the groups differ from one GPU of a model to the
    /// next. Here they have 16, and those that are left over take only clusters of one or two.
    pub fn cluster_occupancy(&self, blocks: u64, each: u32) -> u32 {
        const GROUP: u32 = 16;
        const MAX_BLOCKS_EACH: u32 = 8;
        let (all, each) = (self.multiprocessors, each.min(MAX_BLOCKS_EACH));
        match u32::try_from(blocks).unwrap_or(u32::MAX) {
            blocks @ 1..=2 => all * each / blocks,
            blocks @ 3..=GROUP => (all / (GROUP + 2)).max(1) * (GROUP.min(all) * each / blocks),
            _ => 0,
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.multiprocessors = self.multiprocessors;
        limits.threads_per_multiprocessor = self.threads_per_multiprocessor;
        limits.blocks_per_multiprocessor = self.blocks_per_multiprocessor;
        limits.shared_bytes_per_multiprocessor = self.shared_bytes_per_multiprocessor;
        limits.reserved_shared_bytes_per_block = self.reserved_shared_bytes_per_block();
        let threads = u64::from(self.multiprocessors) * u64::from(self.threads_per_multiprocessor);
        limits.printf_bytes = threads.saturating_mul(32).max(1 << 20);
        limits
    }
}
