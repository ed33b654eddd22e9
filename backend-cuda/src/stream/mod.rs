//! Streams, and putting copies, fills, launches and host functions on them.

pub(crate) mod adopted;
mod capture;
mod fault_fence;
mod inline;
mod late_event;
mod operation;
mod staging;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Arc;
use std::{ptr, slice};

use twinhal::backend::{ByteRange, Command, ForeignCall, Place};
use twinhal::{Error, ErrorKind, Result};

use crate::context::{Context, Event, RawStream};
use crate::driver::callbacks;
use crate::driver::sys::{CUcontext, CUstream, CUstream_flags};
use crate::memory::{Pool, PoolStream};
use crate::nvtx;
pub(crate) use capture::{Recording, Template, capture, capture_beside_others, is_capturing};
use fault_fence::FaultFence;
use inline::{InlineUploads, MAX_INLINE_BYTES};
pub(crate) use late_event::LateEvent;
use late_event::LateEventSlot;
pub(crate) use operation::{Direction, Operation};

/// A stream with its share of a pool. Methods with the names of
/// [`StreamBackend`](twinhal::backend::StreamBackend)'s have the same contracts.
#[derive(Debug)]
pub(crate) struct CudaStream {
    stream: PoolStream,
    pool: Arc<Pool>,
    uploads: InlineUploads,
    /// Only where the context writes core dumps.
    fault_fence: Option<FaultFence>,
    late_event: LateEventSlot,
    is_borrowed: bool,
}

impl Deref for CudaStream {
    type Target = RawStream;

    #[inline]
    fn deref(&self) -> &RawStream {
        &self.stream.raw
    }
}

impl CudaStream {
    pub(crate) fn new(pool: &Arc<Pool>, priority: u32) -> Result<Self> {
        let stream = Self::private(pool, priority)?;
        pool.context.track(stream.handle);
        Ok(stream)
    }

    /// A stream that no other thread will query, so that it can be captured.
    pub(crate) fn private(pool: &Arc<Pool>, priority: u32) -> Result<Self> {
        let cuda = pool.context.enter()?;
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one pointer.
        let raw = cuda.fetch(|raw| unsafe {
            cuda.cuStreamCreateWithPriority(raw, flags, -(priority as c_int))
        })?;
        let mut stream = Self::borrowed(pool, raw);
        stream.is_borrowed = false;
        Ok(stream)
    }

    /// A stream that its owner destroys. No other thread queries it, as its owner may capture it.
    pub(crate) fn borrowed(pool: &Arc<Pool>, raw: CUstream) -> Self {
        Self {
            stream: PoolStream::new(RawStream::new(pool.context, raw)),
            pool: Arc::clone(pool),
            uploads: InlineUploads::default(),
            fault_fence: pool.context.writes_dumps.then(FaultFence::default),
            late_event: LateEventSlot::default(),
            is_borrowed: true,
        }
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// An event behind the work that is queued now, which any thread can ask about at any later time.
    pub(crate) fn record_late(&self) -> Arc<LateEvent> {
        let event = self.late_event.get(self);
        if self.is_borrowed {
            // Its owner may capture or destroy it at any time.
            self.late_event.record();
        }
        event
    }

    #[inline]
    pub(crate) fn allocate(&self, bytes: u64) -> Result<u64> {
        self.pool.allocate(self.stream, bytes)
    }

    /// # Safety
    /// As for [`free`](twinhal::backend::StreamBackend::free).
    #[inline]
    pub(crate) unsafe fn free(&self, allocation: ByteRange) -> Result<()> {
        // SAFETY: the conditions are the same, and the drop returns the spares.
        unsafe { self.pool.free(self.stream, allocation, !self.is_borrowed) }
    }

    pub(crate) fn record(&self, timed: bool) -> Result<Event> {
        self.expose_faults().and_then(|()| Event::record(self, timed))
    }

    pub(crate) fn query(&self) -> Result<bool> {
        self.expose_faults()?;
        let cuda = self.context().enter()?;
        // SAFETY: the stream is live.
        cuda.finished(unsafe { cuda.cuStreamQuery(self.raw()) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.expose_faults()?;
        let cuda = self.context().enter()?;
        self.pool.return_spares(|stream| stream == self.stream)?;
        // SAFETY: the stream is live.
        cuda.check(unsafe { cuda.cuStreamSynchronize(self.raw()) })?;
        self.context().release_if_idle();
        Ok(())
    }

    /// Queues any command but a replay, a DNN plan or a collective, whose areas do that.
    ///
    /// # Safety
    /// As for [`submit`](twinhal::backend::StreamBackend::submit).
    #[inline(never)]
    pub(crate) unsafe fn enqueue(&self, command: &Command<'_>) -> Result<()> {
        let context = self.context();
        // SAFETY: the caller vouches for the memory, a borrowed slice included, and for the order.
        unsafe {
            match *command {
                Command::Copy { from: Place::Borrowed(from), to: Place::Device(to), bytes } => {
                    let from = slice::from_raw_parts(ptr::with_exposed_provenance(from), bytes);
                    match bytes <= MAX_INLINE_BYTES {
                        true => self.uploads.upload(self, from, to),
                        false => staging::upload(self, from, to),
                    }
                }
                Command::Copy { from: Place::Device(from), to: Place::Borrowed(to), bytes } => {
                    let to = slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(to), bytes);
                    self.late_event.record();
                    staging::download(self, from, to).map(|()| context.release_if_idle())
                }
                Command::Copy { from: from @ Place::Peer { .. }, to, bytes }
                | Command::Copy { from, to: to @ Place::Peer { .. }, bytes } => {
                    let end = |place| self.locate(place)?.ok_or_else(|| unsupported(command));
                    let ((from, source), (to, target)) = (end(from)?, end(to)?);
                    let cuda = context.enter()?;
                    cuda.check(cuda.cuMemcpyPeerAsync(to, target, from, source, bytes, self.raw()))
                }
                Command::Foreign(ref call) => self.enqueue_foreign(call),
                Command::Host(ref function) => {
                    self.expose_faults()?;
                    callbacks::enqueue(&context.enter()?, self.handle, function)
                }
                _ => Operation::of(context, command)?
                    .ok_or_else(|| unsupported(command))?
                    .enqueue(self),
            }
        }
    }

    /// Has to be called after each command of the user's is queued.
    #[inline]
    pub(crate) fn track_faults(&self, command: &Command<'_>) {
        self.fault_fence.iter().for_each(|fence| fence.track(command));
    }

    /// Comes before anything that can tell the host that the work queued so far has finished.
    #[inline]
    fn expose_faults(&self) -> Result<()> {
        self.late_event.record();
        self.fault_fence.as_ref().map_or(Ok(()), |fence| fence.insert(self))
    }

    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    unsafe fn enqueue_foreign(&self, call: &ForeignCall) -> Result<()> {
        let _current = self.context().enter()?;
        nvtx::push(format_args!("{}", call.name()));
        // SAFETY: the context is current, and the caller is submitting or capturing the command.
        let queued = unsafe { call.enqueue_on_cuda(self.raw().cast()) };
        nvtx::pop();
        queued
    }

    /// The address and context of `place`, if it is device memory.
    fn locate(&self, place: Place) -> Result<Option<(u64, CUcontext)>> {
        Ok(match place {
            Place::Device(address) => Some((address, self.context().raw())),
            Place::Peer { ordinal, address } => {
                Some((address, Context::of(self.context().driver, ordinal)?.raw()))
            }
            _ => None,
        })
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        self.late_event.record();
        self.uploads.retire(&self.stream.raw);
        if self.is_borrowed {
            return;
        }
        let context = self.context();
        context.untrack(self.handle);
        context.release("memory", |_| self.pool.return_spares(|stream| stream == self.stream));
        // SAFETY: the stream is not used again. The driver keeps it until its work is done.
        context.destroy("a stream", |cuda| unsafe { cuda.cuStreamDestroy_v2(self.raw()) });
    }
}

#[cold]
pub(crate) fn unsupported(command: &Command<'_>) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the CUDA backend cannot run {command:?}"))
}
