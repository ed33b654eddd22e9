//! The driver's stream capture, for work that only a library can emit.

use std::cell::Cell;
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal::Result;

use super::CudaStream;
use crate::context::Context;
use crate::driver::Object;
use crate::driver::sys::{CUgraph, CUgraphExec, CUstreamCaptureMode};
use crate::memory::Pool;

/// Held from the start of a capture until its graph is destroyed. A library's events stay tied to the
/// graph that captured them, and the driver corrupts its heap if another thread records one of them
/// while that graph is ended or destroyed.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a capture.
pub(crate) fn is_capturing() -> bool {
    IS_CAPTURING.get()
}

/// Records what `work` puts on a stream, and lends the graph to `copy`. The stream is private and
/// the capture binds only this thread, so no other call is affected, even if it fails.
pub(crate) fn capture<R>(
    pool: &Arc<Pool>,
    work: impl FnOnce(&CudaStream) -> Result<()>,
    copy: impl FnOnce(CUgraph) -> Result<R>,
) -> Result<R> {
    let stream = CudaStream::private(pool, 0)?;
    let _alone = ONE_AT_A_TIME.lock();
    capture_on(&stream, work, copy)
}

/// Like [`capture`], for a caller that itself keeps the library's events from other threads.
pub(crate) fn capture_beside_others<R>(
    pool: &Arc<Pool>,
    work: impl FnOnce(&CudaStream) -> Result<()>,
    copy: impl FnOnce(CUgraph) -> Result<R>,
) -> Result<R> {
    capture_on(&CudaStream::private(pool, 0)?, work, copy)
}

fn capture_on<R>(
    stream: &CudaStream,
    work: impl FnOnce(&CudaStream) -> Result<()>,
    copy: impl FnOnce(CUgraph) -> Result<R>,
) -> Result<R> {
    let (context, cuda) = (stream.context(), stream.context().enter()?);
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: the stream is live and ours alone.
    cuda.check(unsafe { cuda.cuStreamBeginCapture_v2(stream.raw(), mode) })?;
    IS_CAPTURING.set(true);
    let recorded = work(stream);
    IS_CAPTURING.set(false);
    // SAFETY: as above, and the driver writes one pointer.
    let ended = cuda.fetch(|graph| unsafe { cuda.cuStreamEndCapture(stream.raw(), graph) });
    let template = recorded.and(ended.map(|raw| Template { context, raw: Object(raw) }))?;
    copy(template.raw.0)
}

/// The description of a graph, which cannot run.
#[derive(Debug)]
pub(crate) struct Template {
    pub(crate) context: &'static Context,
    pub(crate) raw: Object<CUgraph>,
}

impl Drop for Template {
    fn drop(&mut self) {
        // SAFETY: the template is not used again.
        self.context.destroy("a graph", |cuda| unsafe { cuda.cuGraphDestroy(self.raw.0) });
    }
}

/// Work of the backend's own, as a graph that it launches itself.
pub(crate) struct Recording {
    context: &'static Context,
    executable: Object<CUgraphExec>,
}

impl Recording {
    pub(crate) fn new(
        pool: &Arc<Pool>,
        work: impl FnOnce(&CudaStream) -> Result<()>,
    ) -> Result<Self> {
        let cuda = pool.context.enter()?;
        // SAFETY: the graph is live, and the driver writes one pointer.
        let instantiate =
            |graph| cuda.fetch(|out| unsafe { cuda.cuGraphInstantiateWithFlags(out, graph, 0) });
        Ok(Self { context: pool.context, executable: Object(capture(pool, work, instantiate)?) })
    }

    /// # Safety
    /// The recorded work could be queued on `stream` now.
    pub(crate) unsafe fn launch(&self, stream: &CudaStream) -> Result<()> {
        let cuda = self.context.enter()?;
        // SAFETY: the caller vouches for the work.
        cuda.check(unsafe { cuda.cuGraphLaunch(self.executable.0, stream.raw()) })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: the graph is not used again.
        self.context
            .destroy("a graph", |cuda| unsafe { cuda.cuGraphExecDestroy(self.executable.0) });
    }
}
