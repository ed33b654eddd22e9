//! The state behind every device, and the gate that every call passes.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use super::{
    Completions, DeviceObserver, HostFailures, PoolAccount, ReleaseQueue, ResourceTable, spans,
};
use crate::error::print_warning;
use crate::order::Call;
use crate::process::{Deferred, DropThreads, forbid_in_host_function, in_host_function};
use crate::sync::{Mutex, MutexGuard};
use crate::traits::DeviceBackend;
use crate::{DeviceInfo, Error, ErrorKind, Result};

/// A device of any backend, for choosing one at run time and for storing in structs.
///
/// Get one from [`Device::as_any`](crate::Device::as_any). Clones are handles to the same device, and compare equal.
pub struct AnyDevice {
    core: Arc<Deferred<Core>>,
    /// Whether it counts as one of the program's handles. Every clone does.
    is_handle: bool,
}

/// A device that this value does not keep alive.
pub(crate) struct WeakDevice(Weak<Deferred<Core>>);

pub(crate) struct Core {
    /// The program's handles to the device and to its streams.
    handles: AtomicUsize,
    pub(super) kept_until_closed: Mutex<Vec<Box<dyn Send>>>,
    pub(crate) info: DeviceInfo,
    pub(crate) releases: ReleaseQueue,
    pub(crate) host_failures: Arc<HostFailures>,
    pub(crate) completions: Completions,
    pub(crate) drop_threads: Arc<DropThreads>,
    /// Storage registers here when it is first used.
    pub(crate) observer: OnceLock<Box<dyn DeviceObserver>>,
    /// The peers whose buffers its kernels may use.
    pub(crate) accessible: Mutex<Vec<WeakDevice>>,
    resources: Mutex<ResourceTable>,
    pool: PoolAccount,
    lost: OnceLock<Error>,
    pub(crate) backend: Box<dyn DeviceBackend>,
}

impl AnyDevice {
    /// Makes a device from a backend.
    ///
    /// # Safety
    /// `backend`, and all that it returns, keeps the contracts written in [`backend`](crate::backend).
    pub unsafe fn from_backend(backend: impl DeviceBackend + 'static) -> Self {
        let core = Arc::new(Deferred::new(Core {
            handles: AtomicUsize::new(1),
            kept_until_closed: Mutex::default(),
            info: backend.info(),
            releases: ReleaseQueue::default(),
            host_failures: Arc::default(),
            completions: Completions::default(),
            drop_threads: Arc::default(),
            observer: OnceLock::new(),
            accessible: Mutex::default(),
            resources: Mutex::default(),
            pool: PoolAccount::default(),
            lost: OnceLock::new(),
            backend: Box::new(backend),
        }));
        Self { core, is_handle: true }
    }

    /// A reference for twinhal's own objects. It keeps the device alive, but does not put off its
    /// [closing](super::close).
    pub(crate) fn internal(&self) -> Self {
        Self { core: Arc::clone(&self.core), is_handle: false }
    }

    pub(crate) fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.core))
    }

    pub(crate) fn core(&self) -> &Core {
        &self.core
    }

    /// A number that no other live device has.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.core).addr()
    }

    #[inline]
    pub(crate) fn properties(&self) -> &DeviceInfo {
        &self.core.info
    }

    pub(crate) fn backend(&self) -> &dyn DeviceBackend {
        &*self.core.backend
    }

    #[inline]
    pub(crate) fn resources(&self) -> MutexGuard<'_, ResourceTable> {
        self.core.resources.lock()
    }

    pub(crate) fn pool_account(&self) -> &PoolAccount {
        &self.core.pool
    }

    /// Runs one call of the user's. Every public method that can fail goes through here.
    #[inline]
    #[track_caller]
    pub(crate) fn call<R>(
        &self,
        operation: &'static str,
        body: impl FnOnce(Call) -> Result<R>,
    ) -> Result<R> {
        let call = Call::here(operation);
        if spans::are_wanted() {
            return spans::traced(call, || self.run(call, body));
        }
        self.run(call, body)
    }

    #[inline]
    fn run<R>(&self, call: Call, body: impl FnOnce(Call) -> Result<R>) -> Result<R> {
        self.usable()
            .and_then(|()| body(call).map_err(|error| self.core.note(error)))
            .map_err(|error| error.during(call.operation))
    }

    /// Whether this thread may call the backend now.
    #[inline]
    pub(crate) fn usable(&self) -> Result<()> {
        match self.is_in_this_process() && !in_host_function() && self.core.lost.get().is_none() {
            true => Ok(()),
            false => self.refuse(),
        }
    }

    #[cold]
    fn refuse(&self) -> Result<()> {
        Deferred::process(&self.core).check()?;
        forbid_in_host_function()?;
        self.core.lost.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    #[inline]
    pub(crate) fn is_in_this_process(&self) -> bool {
        Deferred::process(&self.core).is_current()
    }

    /// Makes a resource through the backend. If memory is short, dropped resources go first.
    pub(crate) fn create<R>(&self, create: impl Fn() -> Result<R>) -> Result<R> {
        let core = self.core();
        core.releases.make_room(core);
        create().or_else(|error| {
            let may_help = error.kind() == ErrorKind::OutOfMemory && core.releases.drain(core);
            if may_help { create() } else { Err(error) }
        })
    }
}

impl Core {
    /// Remembers the first loss of the device, and turns any later one into it.
    #[cold]
    pub(crate) fn note(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::DeviceLost => {
                self.observer.get().inspect(|observer| observer.device_ended());
                self.lost.get_or_init(|| error).clone()
            }
            _ => error,
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let leaked = self.releases.close(self);
        if leaked > 0 && self.lost.get().is_none() {
            print_warning(format_args!("abandoned the work that uses {leaked} dropped resources"));
        }
        self.host_failures.print_unreported();
    }
}

impl WeakDevice {
    pub(crate) fn upgrade(&self) -> Option<AnyDevice> {
        self.0.upgrade().map(|core| AnyDevice { core, is_handle: false })
    }

    pub(crate) fn is(&self, device: &AnyDevice) -> bool {
        self.0.as_ptr().addr() == device.identity()
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Clone for AnyDevice {
    fn clone(&self) -> Self {
        self.core.handles.fetch_add(1, Ordering::Relaxed);
        Self { core: Arc::clone(&self.core), is_handle: true }
    }
}

impl Drop for AnyDevice {
    #[inline]
    fn drop(&mut self) {
        if self.is_handle && self.core.handles.fetch_sub(1, Ordering::AcqRel) == 1 {
            super::close::close(self);
        }
    }
}

impl PartialEq for AnyDevice {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.core, &other.core)
    }
}

impl Eq for AnyDevice {}

impl fmt::Debug for AnyDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeviceInfo { name, ordinal, .. } = &self.core.info;
        f.debug_struct("AnyDevice").field("name", name).field("ordinal", ordinal).finish()
    }
}
