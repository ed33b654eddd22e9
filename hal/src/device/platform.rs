//! Where devices come from.

use crate::{Device, DeviceInfo, Result};

/// A source of devices: the CUDA driver, or one simulator.
///
/// A platform never stands in for another. Where it cannot be used, its methods fail with
/// [`Unavailable`](crate::ErrorKind::Unavailable) and say why.
pub trait Platform {
    /// What [`open`](Self::open) returns.
    type Device: Device;

    /// A short name in lower case, such as `cuda`.
    fn name(&self) -> &'static str;

    /// Its devices, by ordinal, without opening them. The list is never empty.
    fn devices(&self) -> Result<Vec<DeviceInfo>>;

    /// Opens a device, or fails with [`NotFound`](crate::ErrorKind::NotFound) if there is none with
    /// this ordinal.
    ///
    /// Each call gives a device with its own pool and resources, which cannot be mixed with those
    /// of another. Open once, and share that.
    fn open(&self, ordinal: usize) -> Result<Self::Device>;

    /// Succeeds if there is a device to open, and otherwise says why there is none.
    fn availability(&self) -> Result<()> {
        self.devices().map(drop)
    }
}
