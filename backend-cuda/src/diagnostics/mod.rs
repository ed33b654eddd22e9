//! Core dumps, and flushing GPUDirect RDMA writes.

mod core_dumps;
mod rdma;
mod witness;

pub(crate) use core_dumps::{Settings, dumps_are_on};
pub(crate) use rdma::flush_rdma_writes;
pub(crate) use witness::Witness;
