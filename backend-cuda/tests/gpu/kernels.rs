//! The kernel that the cases run.

use twinhal::{Device, Kernel, Launch, Result};

pub(crate) const PTX: &str = include_str!("kernels.ptx");

twinhal::kernel!(pub(crate) Add = "add"(value: &mut [u32], delta: u32) requires !value.is_empty());

pub(crate) fn one() -> Launch {
    Launch::linear(1)
}

/// Binds `add` from `image`, which is [`PTX`] or its machine code.
pub(crate) fn add(device: &impl Device, image: impl AsRef<[u8]>) -> Result<Kernel<Add>> {
    // SAFETY: the kernel touches only value[0].
    unsafe { device.load(image)?.kernel() }
}
