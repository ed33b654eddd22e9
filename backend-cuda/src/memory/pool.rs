//! The driver's stream-ordered pool, one for each opened device.

use std::ffi::c_int;
use std::mem;

use parking_lot::Mutex;
use twinhal::{ErrorKind, Result};

use crate::device::{Context, Entered};
use crate::driver::Object;
use crate::driver::sys::CUmemPool_attribute::{self, *};
use crate::driver::sys::{self, CUmemoryPool, CUstream};

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) context: &'static Context,
    raw: Object<CUmemoryPool>,
    /// Held while the pool may make one stream wait for another.
    short_of_memory: Mutex<()>,
}

impl Pool {
    pub(crate) fn new(context: &'static Context) -> Result<Self> {
        let cuda = context.enter()?;
        let location =
            [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int, context.device];
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            // SAFETY: a location is its type and an integer, whose field cudarc's versions name
            // differently.
            location: unsafe { mem::transmute::<[c_int; 2], sys::CUmemLocation>(location) },
            // SAFETY: zero is valid for every field, and asks for its default.
            ..unsafe { mem::zeroed() }
        };
        // SAFETY: the driver reads the properties and writes one pointer.
        let raw = cuda.fetch(|raw| unsafe { cuda.cuMemPoolCreate(raw, &properties) })?;
        let pool = Self { context, raw: Object(raw), short_of_memory: Mutex::default() };
        // By default each wait gives all free memory back, and the next allocation maps it again.
        // SAFETY: this attribute is a `u64`.
        unsafe { pool.set(&cuda, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX) }?;
        pool.allow_hidden_waits(&cuda, false)?;
        Ok(pool)
    }

    #[inline]
    pub(crate) fn allocate(&self, stream: Object<CUstream>, bytes: u64) -> Result<u64> {
        let cuda = self.context.enter()?;
        let attempt = || {
            // SAFETY: the driver writes one address.
            cuda.fetch(|start| unsafe {
                cuda.cuMemAllocFromPoolAsync(start, bytes as usize, self.raw.0, stream.0)
            })
        };
        match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let _alone = self.short_of_memory.lock();
                self.allow_hidden_waits(&cuda, true)?;
                let outcome = attempt();
                self.allow_hidden_waits(&cuda, false).and(outcome)
            }
            outcome => outcome,
        }
    }

    pub(crate) fn reserved(&self) -> Result<u64> {
        let cuda = self.context.enter()?;
        // SAFETY: this attribute is a `u64`.
        cuda.fetch(|bytes: *mut u64| unsafe {
            cuda.cuMemPoolGetAttribute(
                self.raw.0,
                CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                bytes.cast(),
            )
        })
    }

    pub(crate) fn trim(&self, keep: u64) -> Result<()> {
        let cuda = self.context.enter()?;
        // SAFETY: the pool is live.
        cuda.check(unsafe { cuda.cuMemPoolTrimTo(self.raw.0, keep as usize) })
    }

    /// Whether the driver may reuse memory whose free is still queued on another stream, by making
    /// the allocating stream wait for that one.
    fn allow_hidden_waits(&self, cuda: &Entered, allow: bool) -> Result<()> {
        // SAFETY: this attribute is an `int`.
        unsafe {
            self.set(cuda, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, c_int::from(allow))
        }
    }

    /// # Safety
    /// `T` is the attribute's type.
    unsafe fn set<T>(
        &self,
        cuda: &Entered,
        which: CUmemPool_attribute,
        mut value: T,
    ) -> Result<()> {
        // SAFETY: the driver reads one `T`.
        cuda.check(unsafe {
            cuda.cuMemPoolSetAttribute(self.raw.0, which, (&raw mut value).cast())
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the pool is not used again. The driver keeps it until its queued frees are done.
        self.context.destroy("a pool", |cuda| unsafe { cuda.cuMemPoolDestroy(self.raw.0) });
    }
}
