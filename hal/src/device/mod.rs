//! Finding, opening and describing devices.

mod finish;
mod platform;

use std::sync::Arc;

pub use finish::finish;
pub use platform::Platform;

use crate::runtime::{capture, spans};
use crate::traits::Caching;
use crate::types::{RdmaScope, RdmaTarget};
use crate::{
    Allocation, AnyDevice, DeviceInfo, Error, ErrorKind, Limit, Module, PinError, Pinned, Pod,
    Pool, Result, Stream,
};

/// An open GPU, real or simulated. Write programs over `&impl Device`.
///
/// What a device makes carries no backend parameter, keeps the device open, and works from any
/// thread.
///
/// Dropping the last handle to a device or its streams waits for its queued file transfers. Dropping
/// the last thing that it made waits only where that is needed to release something: for work that
/// uses pinned or adopted memory, a module, a graph, a plan, another library, or a buffer on several
/// unordered streams. Neither waits for held work or a blocked host function. What they abandon,
/// and any failed transfer or host function that no call has reported, goes to standard error.
///
/// # Implementing it
///
/// A backend's device type wraps an [`AnyDevice`], made from its
/// [`DeviceBackend`](crate::backend::DeviceBackend), and provides only [`as_any`](Self::as_any).
pub trait Device: Send + Sync {
    /// This device, with its backend's type erased.
    fn as_any(&self) -> &AnyDevice;

    /// Its properties and limits.
    fn info(&self) -> &DeviceInfo {
        self.as_any().properties()
    }

    /// Fails, with the first cause, if the device is known to be lost. It does not wait for work.
    fn health(&self) -> Result<()> {
        self.as_any().call("Device::health", |_| Ok(()))
    }

    /// The bytes of its memory that no pool or other program holds.
    fn free_memory(&self) -> Result<u64> {
        let device = self.as_any();
        device.call("Device::free_memory", |_| device.backend().free_memory())
    }

    /// The size of `limit` now, in bytes.
    fn limit(&self, limit: Limit) -> Result<u64> {
        let device = self.as_any();
        device.call("Device::limit", |_| device.backend().limit(limit))
    }

    /// Makes `limit` at least `bytes`, for all that this process runs on the GPU. It may wait for all
    /// queued work.
    ///
    /// The heap and the `printf` buffer can be set only until a kernel that uses them is launched. A
    /// stack takes device memory for every thread that can be resident: 4 KiB is 1 GiB on an H100.
    fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        let device = self.as_any();
        device.call("Device::set_limit", |_| {
            capture::forbid()?;
            let max = limit.max();
            if bytes > max {
                return Err(Error::invalid(format!(
                    "{limit:?} is at most {max} bytes, not {bytes}"
                )));
            }
            device.backend().set_limit(limit, bytes).map_err(|error| match error.kind() {
                ErrorKind::InvalidArgument if limit != Limit::StackSize => {
                    error.with_help("set it before the first launch of a kernel that uses it")
                }
                _ => error,
            })
        })
    }

    /// Waits until the GPUDirect RDMA writes that have reached `target` are visible to `scope`.
    ///
    /// Call it between learning that a network card's write is complete and launching the kernel
    /// that reads it. It is unsupported unless [`DeviceInfo::flushes_rdma_writes`].
    fn flush_rdma_writes(&self, target: RdmaTarget, scope: RdmaScope) -> Result<()> {
        let device = self.as_any();
        device.call("Device::flush_rdma_writes", |_| {
            capture::forbid()?;
            if !self.info().flushes_rdma_writes {
                let message = format!("{} cannot flush GPUDirect RDMA writes", self.info().name);
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            device.backend().flush_rdma_writes(target, scope)
        })
    }

    /// Lets its kernels take buffers of `peer`, another device of the same platform, as arguments, from now on.
    ///
    /// The order check spans the two. A graph belongs to one device, so such a launch cannot be captured. It
    /// fails with [`Unsupported`](ErrorKind::Unsupported) if nothing connects the GPUs.
    fn enable_peer_access(&self, peer: &impl Device) -> Result<()>
    where
        Self: Sized,
    {
        let device = self.as_any();
        device.call("Device::enable_peer_access", |_| device.reach(peer.as_any()))
    }

    /// The pool that its streams allocate from.
    fn pool(&self) -> Pool<'_> {
        Pool::of(self.as_any())
    }

    /// What its [storage](crate::storage) can do on this machine, and what that holds.
    fn storage(&self) -> Storage<'_> {
        Storage(self.as_any())
    }

    /// The device and pinned memory that a handle or a graph still refers to, for finding leaks.
    /// It works on a lost device too.
    fn allocations(&self) -> Vec<Allocation> {
        Allocation::all_of(self.as_any())
    }

    /// Runs `body` under a label, which is a `tracing` span at the debug level, and on CUDA an NVTX
    /// range of this thread. A profiler attributes the work that `body` queues to it.
    ///
    /// With no subscriber and no profiler, `label` is not even formatted.
    fn labelled<R>(&self, label: impl std::fmt::Display, body: impl FnOnce() -> R) -> R
    where
        Self: Sized,
    {
        spans::labelled(self.as_any(), &label, body)
    }

    /// Makes a stream of the default, least urgent priority.
    #[track_caller]
    fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(0)
    }

    /// Makes a stream whose work is preferred to that of streams with a lower `priority`, which is
    /// at most [`Limits::highest_priority`](crate::Limits::highest_priority).
    #[track_caller]
    fn stream_with_priority(&self, priority: u32) -> Result<Stream> {
        let device = self.as_any();
        device.call("Device::stream", |call| Stream::create(device, call, priority))
    }

    /// Allocates `len` zeroed elements of page-locked host memory.
    #[track_caller]
    fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>>
    where
        Self: Sized,
    {
        let device = self.as_any();
        device.call("Device::pinned", |call| Pinned::allocate(device, call, len))
    }

    /// Like [`pinned`](Self::pinned), but write-combined: on some machines the device reads it faster,
    /// and on all the host reads it very slowly. It suits buffers that are only uploaded from.
    #[track_caller]
    fn pinned_write_combined<T: Pod>(&self, len: usize) -> Result<Pinned<T>>
    where
        Self: Sized,
    {
        let device = self.as_any();
        let allocate = |call| Pinned::allocate_as(device, call, len, Caching::WriteCombined);
        device.call("Device::pinned_write_combined", allocate)
    }

    /// Page-locks the elements of `vector` where they are, without a copy.
    #[track_caller]
    fn pin<T: Pod + Send>(&self, mut vector: Vec<T>) -> Result<Pinned<T>, PinError<T>>
    where
        Self: Sized,
    {
        let device = self.as_any();
        let pinned = device.call("Device::pin", |call| Pinned::adopt(device, call, &mut vector));
        pinned.map_err(|error| PinError { error, vector })
    }

    /// Loads a module from PTX text, or the bytes of a cubin or a fat binary.
    ///
    /// PTX may have a byte-order mark, CRLF line ends, and any bytes in comments and strings. The
    /// simulator runs only PTX, and refuses a cubin as an incompatible module.
    #[track_caller]
    fn load(&self, image: impl AsRef<[u8]>) -> Result<Module>
    where
        Self: Sized,
    {
        let device = self.as_any();
        device.call("Device::load", |call| Module::load(device, call, image.as_ref()))
    }
}

/// A device's storage as a whole, from [`Device::storage`](crate::Device::storage).
// Its methods are in `storage`, which builds on this module.
#[derive(Clone, Copy, Debug)]
pub struct Storage<'a>(pub(crate) &'a AnyDevice);

impl Device for AnyDevice {
    fn as_any(&self) -> &AnyDevice {
        self
    }
}

macro_rules! pointers_to_devices {
    ($($pointer:ty),*) => {$(
        impl<D: Device + ?Sized> Device for $pointer {
            fn as_any(&self) -> &AnyDevice {
                D::as_any(self)
            }
        }
    )*};
}

pointers_to_devices!(&D, &mut D, Box<D>, Arc<D>);
