//! The capture that is open on this thread.

use std::cell::{Cell, RefCell};

use super::recorder::Recorder;
use super::{Arena, Builder, Graph};
use crate::{Error, ErrorKind, Result, Stream};

thread_local! {
    // Read by every launch, so it is apart from the recorder, which has a destructor to register.
    static IS_OPEN: Cell<bool> = const { Cell::new(false) };
    static RECORDER: RefCell<Option<Box<Recorder>>> = const { RefCell::new(None) };
}

impl Stream {
    /// Records what `record` does to this stream as a graph, and runs none of it.
    ///
    /// Calls by this thread through any handle of the stream are recorded, so code that stores its
    /// stream is captured unchanged. Branches come from [`fork`](Self::fork). Meanwhile, on this
    /// thread, other streams refuse work and nothing may wait for the device: such a call fails
    /// with [`ErrorKind::Capture`] and spoils nothing. Other threads are not affected.
    ///
    /// The graph owns the memory of buffers that `record` allocates, and reuses that of the ones it
    /// drops. Each replay allocates them afresh. An error or a panic leaves the stream as it was.
    #[track_caller]
    pub fn capture<R>(&self, record: impl FnOnce(&Self) -> Result<R>) -> Result<(Graph, R)> {
        Builder::new(self).capture("Stream::capture", record)
    }

    /// Like [`capture`](Self::capture), but takes scratch memory from an `arena` that other graphs
    /// use too.
    #[track_caller]
    pub fn capture_in<R>(
        &self,
        arena: &Arena,
        record: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<(Graph, R)> {
        Builder::new_in(self, arena).capture("Stream::capture_in", record)
    }
}

#[inline]
pub(crate) fn is_open() -> bool {
    IS_OPEN.get()
}

/// Refuses a call that cannot be recorded.
pub(crate) fn forbid() -> Result<()> {
    if !is_open() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Capture, "this call is illegal during a capture")
        .with_help("make it before the capture, or after the graph's replay"))
}

/// Lends out this thread's recorder. `body` runs none of the user's code.
pub(crate) fn with<R>(body: impl FnOnce(&mut Recorder) -> Result<R>) -> Result<R> {
    RECORDER.with_borrow_mut(|recorder| match recorder {
        Some(recorder) => body(recorder),
        None => Err(Error::new(ErrorKind::Capture, "this call is legal only during a capture")),
    })
}

/// Makes a recorder this thread's for as long as it lives.
pub(super) struct Installed<'a>(&'a mut Option<Box<Recorder>>);

impl<'a> Installed<'a> {
    pub(super) fn new(home: &'a mut Option<Box<Recorder>>) -> Result<Self> {
        forbid()?;
        RECORDER.set(home.take());
        IS_OPEN.set(true);
        Ok(Self(home))
    }
}

impl Drop for Installed<'_> {
    fn drop(&mut self) {
        IS_OPEN.set(false);
        *self.0 = RECORDER.take();
    }
}

/// Runs the user's closure in the scope that was just opened, which is abandoned if it fails.
pub(super) fn in_scope<R>(record: impl FnOnce() -> Result<R>) -> Result<R> {
    struct Abandon;
    impl Drop for Abandon {
        fn drop(&mut self) {
            RECORDER.with_borrow_mut(|recorder| recorder.as_mut().map(|r| r.abandon()));
        }
    }
    let abandon = Abandon;
    let result = record()?;
    std::mem::forget(abandon);
    Ok(result)
}
