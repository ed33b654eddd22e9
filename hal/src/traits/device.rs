//! The contract of an open device.

use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use twinhal_base::tensor_map::{self, TensorMap};

use super::collective::CollectiveBackend;
use super::dnn::DnnBackend;
use super::{ByteRange, GraphBackend, GraphNode, Handle, HostFunction, StreamBackend};
use crate::types::{RdmaScope, RdmaTarget};
use crate::{DeviceInfo, KernelInfo, Launch, Limit, Result};

/// The contents of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Image<'a> {
    /// ASCII text with no NUL. Its header does not ask for a newer driver or device.
    Ptx(&'a str),
    /// An ELF file whose tables, sections and segments all lie inside these bytes.
    Cubin(&'a [u8]),
}

/// How the host's processor treats page-locked memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Caching {
    /// As it does any other memory.
    Cached,
    /// It combines writes and caches nothing. A backend may give cached memory instead.
    WriteCombined,
}

/// Page-locked host memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct PinnedBlock {
    /// The first byte, aligned to [`ALIGNMENT`](Self::ALIGNMENT).
    pub start: NonNull<u8>,
    /// Dropping it frees the memory.
    pub owner: Handle,
}

impl PinnedBlock {
    /// The alignment of every block, in bytes.
    pub const ALIGNMENT: usize = 256;

    /// The block at `start`, which `owner` keeps allocated.
    pub fn new(start: NonNull<u8>, owner: Handle) -> Self {
        Self { start, owner }
    }
}

// SAFETY: the block is plain memory, owned through a handle that is `Send`.
unsafe impl Send for PinnedBlock {}

/// An open device. [`AnyDevice::from_backend`](crate::AnyDevice::from_backend) makes it usable.
///
/// The [module's rules](crate::backend#what-every-backend-owes) apply to every method.
#[cfg_attr(any(test, feature = "mockall-0-15"), mockall::automock)]
pub trait DeviceBackend: Debug + Send + Sync {
    /// The device's properties. Asked once.
    fn info(&self) -> DeviceInfo;

    /// The bytes of device memory that no pool or other program holds.
    fn free_memory(&self) -> Result<u64>;

    /// The size of `limit` now, in bytes.
    fn limit(&self, limit: Limit) -> Result<u64> {
        Err(crate::Error::new(
            crate::ErrorKind::Unsupported,
            format!("this backend has no {limit:?}"),
        ))
    }

    /// Makes `limit` at least `bytes`, which is at most [`Limit::max`]. It may wait for queued work.
    ///
    /// Fails with `OutOfMemory`, or with `InvalidArgument` if it is too late to change it.
    fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        let message = format!("this backend cannot set {limit:?} to {bytes}");
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
    }

    /// The bytes that the pool behind [`StreamBackend::allocate`] holds, in use or not.
    fn pool_reserved(&self) -> Result<u64>;

    /// Gives back unused memory of the pool until it holds `keep` bytes or has none left to give.
    /// Memory whose free has not been waited for may stay.
    fn trim_pool(&self, keep: u64) -> Result<()>;

    /// Names the allocation that starts at `address`, for reports.
    fn label(&self, address: u64, label: &str) {
        let _ = (address, label);
    }

    /// Tells a profiler, if one is attached, that this thread's calls come under `label` until the
    /// matching [`leave_label`](Self::leave_label).
    #[allow(clippy::needless_lifetimes, reason = "mockall needs the name")]
    fn enter_label<'a>(&self, label: std::fmt::Arguments<'a>) {
        let _ = label;
    }

    /// Ends this thread's innermost label.
    fn leave_label(&self) {}

    /// Succeeds if `range`, which is not empty and may be anywhere, is memory of this device as far
    /// as the backend can tell, whoever allocated it. Fails with `InvalidArgument` or `WrongDevice`.
    fn check_memory(&self, range: ByteRange) -> Result<()> {
        let message = format!("this backend cannot adopt the memory at {:#x}", range.start);
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
    }

    /// The `DLDeviceType` of its memory. The default, `kDLExtDev`, is one that no other library uses.
    fn dlpack_device_type(&self) -> i32 {
        12
    }

    /// Allocates `bytes` (never 0) of zeroed, page-locked host memory, without waiting for
    /// queued work. Fails with `OutOfMemory`.
    fn allocate_pinned(&self, bytes: usize, caching: Caching) -> Result<PinnedBlock>;

    /// Page-locks `memory`, which is not empty and may share pages with other memory, without waiting
    /// for queued work. Dropping the result unlocks it, and only then drops `owner`.
    ///
    /// # Safety
    /// `memory` is writable host memory that is not pinned, and stays allocated while `owner` lives.
    unsafe fn pin(&self, memory: ByteRange, owner: Handle) -> Result<Handle> {
        drop(owner);
        let message = format!("this backend cannot pin the memory at {:#x}", memory.start);
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
    }

    /// Devices that give the same address, of some object that they all keep alive, are peers: each
    /// takes the others' events wherever it takes its own, and their memory as a
    /// [`Place::Peer`](super::Place::Peer).
    fn peer_group(&self) -> Option<usize> {
        None
    }

    /// Lets the operands of this device's launches be memory of the peer with this `ordinal`, which may be its
    /// own, from now on. It may be asked again. Fails with `Unsupported` if nothing connects the two.
    fn enable_peer_access(&self, ordinal: usize) -> Result<()> {
        let message = format!("this backend's kernels cannot reach the memory of device {ordinal}");
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
    }

    /// Makes a stream that is ordered with no other. `priority` is at most
    /// [`highest_priority`](crate::Limits::highest_priority), and greater is more urgent.
    fn create_stream(&self, priority: u32) -> Result<Box<dyn StreamBackend>>;

    /// Whether the work before an event from [`StreamBackend::record`] has finished. It does not
    /// wait, but repeated calls see the work finish. A fault in that work is an error.
    fn query_event(&self, event: &Handle) -> Result<bool>;

    /// Like [`query_event`](Self::query_event), but for the safe layer's housekeeping, which never
    /// spins: a backend that runs work on demand should not run any for it.
    fn peek_event(&self, event: &Handle) -> Result<bool> {
        self.query_event(event)
    }

    /// Waits for the work before `event`, and no later work. A fault in that work is an error.
    fn synchronize_event(&self, event: &Handle) -> Result<()>;

    /// Like [`synchronize_event`](Self::synchronize_event), but for a drop, which may not hang. It
    /// fails with `Deadlock` if the work is held back, or once drops have waited
    /// [`HostFunction::DROP_TIMEOUT`] for one of the user's host functions.
    fn drain_event(&self, event: &Handle) -> Result<()> {
        while !self.query_event(event)? {
            HostFunction::check_none_is_blocked()?;
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    }

    /// For a backend that runs work on demand: runs all that is queued, as far as
    /// [`drain_event`](Self::drain_event) would wait for it, and fails with a fault or a host
    /// function's failure that is not yet [reported](crate::backend::is_reported).
    fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// The time between two timed events that have finished, or zero if `end` came first.
    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration>;

    /// Loads a module, with variables of its own that are initialized when this returns.
    ///
    /// Fails with `InvalidModule`, with the line in the message or log where there is one, or with
    /// `IncompatibleModule` for machine code that this device cannot run.
    fn load_module<'a>(&self, image: Image<'a>) -> Result<Handle>;

    /// The symbols of the module's kernels, in any order.
    fn kernel_names(&self, module: &Handle) -> Result<Vec<String>>;

    /// Readies the kernel with this symbol, which has no NUL, for any launch within the limits,
    /// with all the shared memory that a block can have. The handle keeps the module loaded.
    ///
    /// Fails with `NotFound`, or with `Unsupported` for code that the backend cannot run.
    fn kernel(&self, module: &Handle, name: &str) -> Result<(Handle, KernelInfo)>;

    /// How many blocks of `threads` threads and `shared_bytes` of dynamic shared memory, both
    /// within the limits, can be resident on one multiprocessor.
    fn occupancy(&self, kernel: &Handle, threads: u32, shared_bytes: u32) -> Result<u32>;

    /// How many clusters can be resident on the device, or 0 if the kernel cannot have such clusters. The grid
    /// of `shape` is one cluster, and the rest of it is within the limits.
    ///
    /// It is called only if the device [has clusters](crate::ComputeCapability::has_clusters).
    fn cluster_occupancy(&self, kernel: &Handle, shape: &Launch) -> Result<u32> {
        let _ = (kernel, shape);
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this backend has no clusters"))
    }

    /// What a kernel is given for `map`, which has been checked. It is called only on such a device too.
    fn encode_tensor_map(&self, map: &TensorMap) -> Result<[u8; tensor_map::BYTES]> {
        let _ = map;
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this backend has no tensor maps"))
    }

    /// The device memory of the module's global or constant variable with this symbol, which has
    /// no NUL. Fails with `NotFound`.
    fn variable(&self, module: &Handle, name: &str) -> Result<ByteRange>;

    /// Waits until the GPUDirect RDMA writes that have reached `target` are visible to `scope`. It
    /// is called only if the device [can](DeviceInfo::flushes_rdma_writes).
    fn flush_rdma_writes(&self, target: RdmaTarget, scope: RdmaScope) -> Result<()> {
        let message = format!("this backend cannot flush writes to {target:?} for {scope:?}");
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message))
    }

    /// The device's access to files. Asked at the first use.
    fn storage(&self) -> Result<Arc<dyn super::StorageBackend>> {
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this backend has no storage"))
    }

    /// Its engines for neural networks. Fails with `Unsupported`, and the reason, if it has none.
    fn dnn(&self) -> Result<Arc<dyn DnnBackend>> {
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this backend has no DNN engines"))
    }

    /// Its library of collectives, which is asked for often. Fails with `Unsupported`, and the reason, if it has none.
    fn collectives(&self) -> Result<Arc<dyn CollectiveBackend>> {
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this backend has no collectives"))
    }

    /// Prepares `nodes`, of which there may be none, for [`Command::Replay`](super::Command::Replay).
    /// It runs nothing and waits for nothing.
    ///
    /// # Safety
    /// 1. Every command meets the conditions of [`StreamBackend::submit`] at each replay, and has
    ///    no [`Place::Borrowed`](super::Place::Borrowed).
    /// 2. The nodes are as [`GraphNode`] describes them.
    unsafe fn create_graph<'a>(&self, nodes: &[GraphNode<'a>]) -> Result<Arc<dyn GraphBackend>>;
}
