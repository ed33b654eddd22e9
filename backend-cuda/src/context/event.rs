//! Events. The safe layer makes one for each record, so the driver's are reused.

use std::time::Duration;

use parking_lot::Mutex;
use twinhal::Result;

use super::{Context, RawStream};
use crate::driver::sys::{CUevent, CUevent_flags};
use crate::driver::{Entered, Object};

const MAX_SPARE_EVENTS: usize = 4096;

/// The spare events of a context. Recording one again does not affect the streams that wait for its
/// earlier record.
#[derive(Debug, Default)]
pub(super) struct EventPool {
    timed: Mutex<Vec<Object<CUevent>>>,
    untimed: Mutex<Vec<Object<CUevent>>>,
}

impl EventPool {
    fn spares(&self, timed: bool) -> &Mutex<Vec<Object<CUevent>>> {
        if timed { &self.timed } else { &self.untimed }
    }
}

/// A point in a stream's work.
#[derive(Debug)]
pub(crate) struct Event {
    context: &'static Context,
    raw: Object<CUevent>,
    timed: bool,
}

impl Event {
    /// For an event that can tell the user that work has finished, see `CudaStream::record`.
    pub(crate) fn record(stream: &RawStream, timed: bool) -> Result<Self> {
        let context = stream.context();
        let cuda = context.enter()?;
        let spare = context.events.spares(timed).lock().pop();
        let flags = if timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        // SAFETY: the driver writes one pointer.
        let create = || cuda.fetch(|raw| unsafe { cuda.cuEventCreate(raw, flags) }).map(Object);
        let event = Self { context, raw: spare.map_or_else(create, Ok)?, timed };
        // SAFETY: the event and the stream are live.
        cuda.check(unsafe { cuda.cuEventRecord(event.raw.0, stream.raw()) })?;
        Ok(event)
    }

    /// A record that can be made under a lock, as it [reports no fault](Self::is_known_finished).
    pub(crate) fn record_quietly(stream: &RawStream) -> Option<Self> {
        let (context, cuda) = (stream.context(), stream.context().enter().ok()?);
        let spare = context.events.spares(false).lock().pop();
        let mut raw = spare.unwrap_or(Object(std::ptr::null_mut()));
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the driver writes one pointer, and the stream is live.
        unsafe {
            let exists = spare.is_some() || cuda.cuEventCreate(&mut raw.0, flags).code == 0;
            let event = exists.then(|| Self { context, raw, timed: false })?;
            (cuda.cuEventRecord(raw.0, stream.raw()).code == 0).then_some(event)
        }
    }

    /// Makes later work on `stream` wait for this event.
    pub(crate) fn await_on(&self, stream: &RawStream) -> Result<()> {
        // The event may be a peer's, and a default stream is that of the current context.
        let cuda = stream.context().enter()?;
        // SAFETY: the event and the stream are live.
        cuda.check(unsafe { cuda.cuStreamWaitEvent(stream.raw(), self.raw.0, 0) })
    }

    /// A query that can be made under a lock. Reporting a fault drops host functions, which runs
    /// the user's code, so that is left to a later call.
    pub(crate) fn is_known_finished(&self, cuda: &Entered) -> bool {
        // SAFETY: the event is live.
        unsafe { cuda.cuEventQuery(self.raw.0) }.code == 0
    }

    pub(crate) fn query(&self) -> Result<bool> {
        let cuda = self.context.enter()?;
        // SAFETY: the event is live.
        cuda.finished(unsafe { cuda.cuEventQuery(self.raw.0) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let cuda = self.context.enter()?;
        // SAFETY: the event is live.
        cuda.check(unsafe { cuda.cuEventSynchronize(self.raw.0) })
    }

    pub(crate) fn since(&self, start: &Self) -> Result<Duration> {
        let cuda = self.context.enter()?;
        // SAFETY: both events are live, and the driver writes one float.
        let milliseconds =
            cuda.fetch(|time| unsafe { cuda.cuEventElapsedTime(time, start.raw.0, self.raw.0) })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let mut spares = self.context.events.spares(self.timed).lock();
        if spares.len() < MAX_SPARE_EVENTS {
            return spares.push(self.raw);
        }
        drop(spares);
        // SAFETY: the event is not used again. The driver keeps it until its record is reached.
        self.context.destroy("an event", |cuda| unsafe { cuda.cuEventDestroy_v2(self.raw.0) });
    }
}
