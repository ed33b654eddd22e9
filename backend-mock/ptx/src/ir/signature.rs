//! A kernel's declaration.

use crate::isa::{Dim3, max_block_threads};

/// Where one argument lies among a launch's parameter bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its offset in bytes.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// What a kernel's declaration says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// Its name in the PTX text.
    pub name: String,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The extent whose count a block may not exceed (`.maxntid`).
    pub max_block: Option<Dim3>,
    /// The extent that a block must have (`.reqntid`).
    pub required_block: Option<Dim3>,
    /// The extent that a cluster must have (`.reqnctapercluster`).
    pub required_cluster: Option<Dim3>,
    /// Whether a launch has to have clusters (`.explicitcluster`).
    pub needs_clusters: bool,
    /// The most blocks in a cluster (`.maxclusterrank`).
    pub max_cluster_blocks: Option<u32>,
    /// The most registers of a thread, if it gives a number (`.maxnreg`) or implies one (`.minnctapersm`).
    pub(crate) max_registers: Option<u32>,
}

impl Signature {
    /// The most threads in a block, if each has so many `registers`.
    pub fn max_threads(&self, registers: Option<u32>) -> u32 {
        let declared = self.max_block.into_iter().chain(self.required_block).map(Dim3::count);
        declared.fold(max_block_threads(registers).into(), u64::min) as u32
    }
}
