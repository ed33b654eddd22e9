//! A GPU's primary context, and what all the devices opened on it share.

mod builtins;
mod event;
pub(crate) mod info;
mod limit;
mod pinned;
mod release;

use std::{fmt, ptr};

use parking_lot::Mutex;
use twinhal::backend::library::Status;
use twinhal::diagnostics::Attribute;
use twinhal::{DeviceInfo, Result};

use crate::driver::sys::{CUcontext, CUresult, CUstream};
use crate::driver::{Driver, Entered, Object, is};
pub(crate) use builtins::Builtins;
pub(crate) use event::Event;
use event::EventPool;
use pinned::PinnedCache;
pub(crate) use pinned::{Pinned, device_address};
use release::ReleaseQueue;

static RETAINED: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

/// A primary context. It is never released, as the CUDA runtime's is not: that would wait for all queued work, and
/// race with the driver's own shutdown at exit.
pub(crate) struct Context {
    pub(crate) driver: &'static Driver,
    pub(crate) info: DeviceInfo,
    pub(crate) writes_dumps: bool,
    pub(crate) builtins: Builtins,
    events: EventPool,
    pinned: PinnedCache,
    releases: ReleaseQueue,
    raw: Object<CUcontext>,
}

impl Context {
    pub(crate) fn of(driver: &'static Driver, ordinal: usize) -> Result<&'static Self> {
        let mut retained = RETAINED.lock();
        let wanted = |c: &&&Self| ptr::eq(c.driver, driver) && c.info.ordinal == ordinal;
        if let Some(context) = retained.iter().find(wanted) {
            return Ok(context);
        }
        let device = info::handle(driver, ordinal)?;
        // SAFETY: the driver writes one pointer.
        let raw = driver.fetch(|raw| unsafe { driver.cuDevicePrimaryCtxRetain(raw, device) })?;
        let cuda = Entered::new(driver, raw)?;
        let context = Box::leak(Box::new(Self {
            driver,
            info: info::describe(driver, ordinal)?,
            writes_dumps: dumps_are_on(&cuda),
            builtins: Builtins::load(&cuda)?,
            events: EventPool::default(),
            pinned: PinnedCache::default(),
            releases: ReleaseQueue::default(),
            raw: Object(raw),
        }));
        retained.push(context);
        Ok(context)
    }

    pub(crate) fn raw(&self) -> CUcontext {
        self.raw.0
    }

    /// Makes this context current for the driver calls that follow. Fails once the device is lost.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered> {
        Entered::new(self.driver, self.raw.0)
    }

    pub(crate) fn free_memory(&self) -> Result<u64> {
        let cuda = self.enter()?;
        // SAFETY: the driver writes two sizes.
        Ok(cuda.fetch(|free| unsafe { cuda.cuMemGetInfo_v2(free, &mut 0) })? as u64)
    }

    /// Lets its kernels use all the memory of `peer`, for good.
    pub(crate) fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if ptr::eq(self, peer) {
            return Ok(());
        }
        let cuda = self.enter()?;
        // SAFETY: both contexts are retained for good, and the flags have to be 0.
        match unsafe { cuda.cuCtxEnablePeerAccess(peer.raw(), 0) }? {
            status if is(status, CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Ok(()),
            status => cuda.check(status),
        }
    }

    /// Makes the one call of a `Drop`.
    pub(crate) fn destroy(&self, what: &str, call: impl FnOnce(&Entered) -> Status) {
        self.release(what, |cuda| cuda.check(call(cuda)));
    }

    /// Makes the calls of a `Drop`, which has nobody to report to. A lost device needs none.
    pub(crate) fn release(&self, what: &str, calls: impl FnOnce(&Entered) -> Result<()>) {
        if let Err(error) = self.enter().and_then(|cuda| calls(&cuda))
            && !error.is_fatal()
        {
            tracing::warn!(%error, "could not release {what}");
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context(device {})", self.info.ordinal)
    }
}

/// A live stream with its context. It does not own the stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawStream {
    context: &'static Context,
    pub(crate) handle: Object<CUstream>,
}

impl RawStream {
    pub(crate) fn new(context: &'static Context, raw: CUstream) -> Self {
        Self { context, handle: Object(raw) }
    }

    #[inline]
    pub(crate) fn context(&self) -> &'static Context {
        self.context
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.handle.0
    }
}

/// Whether the current context writes dumps, whoever asked for that: the environment may have.
fn dumps_are_on(cuda: &Entered) -> bool {
    let (mut own, mut global, attribute) = (0_u8, 0_u8, Attribute::ON_EXCEPTION.0);
    // A driver that cannot answer writes no dumps, and leaves the bytes at 0.
    // SAFETY: the attribute is one byte.
    unsafe {
        _ = cuda.cuCoredumpGetAttribute(attribute, (&raw mut own).cast(), &mut 1);
        _ = cuda.cuCoredumpGetAttributeGlobal(attribute, (&raw mut global).cast(), &mut 1);
    }
    own | global != 0
}
