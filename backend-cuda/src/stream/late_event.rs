//! An event that costs nothing until something needs it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::context::{Event, RawStream};

/// It is recorded when it is first asked for, or else before the host can learn that work on its stream has
/// finished. So it follows the work that it was made for, and perhaps some that was queued soon after.
#[derive(Debug)]
pub(crate) struct LateEvent {
    stream: RawStream,
    /// Set before it is recorded.
    is_due: AtomicBool,
    /// `None` if the device is lost.
    event: OnceLock<Option<Event>>,
}

impl LateEvent {
    /// Whether it will follow all the work that is on `stream` now.
    #[inline]
    pub(crate) fn will_follow(&self, stream: &RawStream) -> bool {
        self.stream.handle == stream.handle && !self.is_due.load(SeqCst)
    }

    /// Whether its work is still going on. The driver may block this while the stream's queue is full.
    pub(crate) fn is_pending(&self) -> bool {
        let (Some(event), Ok(cuda)) = (self.record(), self.stream.context().enter()) else {
            return false;
        };
        !event.is_known_finished(&cuda)
    }

    fn record(&self) -> Option<&Event> {
        self.is_due.store(true, SeqCst);
        self.event.get_or_init(|| Event::record_quietly(&self.stream)).as_ref()
    }
}

/// The one of a stream that may not have been recorded.
#[derive(Debug, Default)]
pub(super) struct LateEventSlot(Mutex<Option<Arc<LateEvent>>>);

impl LateEventSlot {
    /// One that follows all the work that is on `stream` now.
    pub(super) fn get(&self, stream: &RawStream) -> Arc<LateEvent> {
        let mut slot = self.0.lock();
        // Another thread may be recording it, which has to end while the stream lives.
        slot.take_if(|late| !late.will_follow(stream)).inspect(|late| _ = late.record());
        let (stream, is_due, event) = (*stream, false.into(), OnceLock::new());
        Arc::clone(slot.get_or_insert_with(|| Arc::new(LateEvent { stream, is_due, event })))
    }

    /// Has to come before the host waits for the stream, and before that is destroyed.
    #[inline]
    pub(super) fn record(&self) {
        self.0.lock().take().inspect(|late| _ = late.record());
    }
}
