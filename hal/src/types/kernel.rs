//! What a loaded kernel takes and needs.

use crate::Dim3;

/// The place of one parameter in a kernel's argument bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Where it starts.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

impl Parameter {
    /// The `size` bytes from `offset` on.
    pub const fn new(offset: usize, size: usize) -> Self {
        Self { offset, size }
    }
}

/// The attributes of a kernel. On the simulator they come from NVIDIA's assembler, or from its record
/// in the PTX.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The shared memory that it declares, in bytes.
    pub static_shared_bytes: u32,
    /// The most threads in a block. Heavy use of registers lowers it.
    pub max_threads_per_block: u32,
    /// The only block that it accepts, if it has one and the backend can tell.
    pub required_block: Option<Dim3>,
    /// The only cluster that it accepts, if it has one. Its launches need not name that.
    pub required_cluster: Option<Dim3>,
    /// Whether it has to be launched in clusters.
    pub needs_clusters: bool,
    /// The registers of each thread. With neither an assembler nor a record, the simulator does not
    /// know them, and nothing that depends on them is limited.
    pub registers: Option<u32>,
    /// The local memory of each thread, in bytes. Where registers are not known, it is an estimate.
    pub local_bytes: Option<u32>,
}

impl KernelInfo {
    /// For backends: a kernel with no shared memory. Set the other fields afterwards.
    pub fn new(parameters: Vec<Parameter>, max_threads_per_block: u32) -> Self {
        Self {
            parameters,
            static_shared_bytes: 0,
            max_threads_per_block,
            required_block: None,
            required_cluster: None,
            needs_clusters: false,
            registers: None,
            local_bytes: None,
        }
    }
}
