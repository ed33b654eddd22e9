//! Writes that other hardware, such as a network card, makes straight to device memory.

use crate::graph::capture;
use crate::{AnyDevice, Device, Error, ErrorKind, Result};

/// Whose incoming GPUDirect RDMA writes are [flushed](Device::flush_rdma_writes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RdmaTarget {
    /// Those to the context of the device that the call is made on.
    ThisDevice,
}

/// Who can see GPUDirect RDMA writes after a [flush](Device::flush_rdma_writes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RdmaScope {
    /// The device that owns the memory.
    Owner,
    /// Every device.
    AllDevices,
}

pub(crate) fn flush(device: &AnyDevice, target: RdmaTarget, scope: RdmaScope) -> Result<()> {
    capture::forbid()?;
    if !device.info().flushes_rdma_writes {
        let message = format!("{} cannot flush GPUDirect RDMA writes", device.info().name);
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    device.backend().flush_rdma_writes(target, scope)
}
