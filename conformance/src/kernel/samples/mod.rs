//! The suite's own kernels, and their signatures.

use twinhal::signature::{Named, Signature};
use twinhal::{Device, Kernel, Launch, Result, kernel};

pub(crate) const BASIC: &str = include_str!("basic.ptx");
pub(crate) const FEATURES: &str = include_str!("features.ptx");
pub(crate) const RESOURCES: &str = include_str!("resources.ptx");
pub(crate) const HOPPER: &str = include_str!("hopper.ptx");
pub(crate) const FAULTS: &str = include_str!("faults.ptx");

/// `basic.cu` as machine code, by the major version of the architecture that runs it.
pub(crate) const CUBINS: [(u32, &[u8]); 2] =
    [(8, include_bytes!("basic.sm_80.cubin")), (9, include_bytes!("basic.sm_90.cubin"))];

kernel!(pub(crate) Increment = "increment"(value: &mut [u32], delta: u32) requires !value.is_empty());
kernel!(pub(crate) Add = "add"(a: &[u32], b: &[u32], sum: &mut [u32], n: u32)
    requires n as usize <= a.len().min(b.len()).min(sum.len()));
kernel!(pub(crate) Nothing = "nothing"());
kernel!(pub(crate) Reverse = "reverse"(data: &mut [u32], n: u32)
    requires |launch| n as usize <= data.len() && n <= launch.shared_bytes / 4);
kernel!(pub(crate) Sum = "sum"(x: &[u32], n: u32, total: &mut [u32])
    requires n as usize <= x.len() && !total.is_empty());

/// A launch of one thread.
pub(crate) fn one() -> Launch {
    Launch::linear(1)
}

/// A kernel of `basic.cu`.
pub(crate) fn basic<S: Named>(device: &impl Device) -> Result<Kernel<S>> {
    bind(device, BASIC, S::NAME)
}

/// A kernel of `features.cu`.
pub(crate) fn feature<S: Named>(device: &impl Device) -> Result<Kernel<S>> {
    bind(device, FEATURES, S::NAME)
}

/// The kernel `multiply`, which has the signature of `increment`.
pub(crate) fn multiply(device: &impl Device) -> Result<Kernel<Increment>> {
    bind(device, BASIC, "multiply")
}

pub(crate) fn bind<S: Signature>(
    device: &impl Device,
    image: impl AsRef<[u8]>,
    name: &str,
) -> Result<Kernel<S>> {
    // SAFETY: each signature in this crate has the condition that keeps its kernel in bounds.
    unsafe { device.load(image)?.kernel_named(name) }
}
