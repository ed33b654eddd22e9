//! Nodes that only a library can emit, taken from it by the driver's capture.

use std::sync::Arc;

use twinhal::Result;
use twinhal::backend::Command;

use super::Template;
use crate::driver::Object;
use crate::driver::sys::{CUgraphExec, CUstreamCaptureMode};
use crate::memory::Pool;
use crate::stream::CudaStream;

/// Records what `command` puts on a stream. The stream is private and the capture binds only this
/// thread, so no other call is affected, even if it fails.
///
/// # Safety
/// `command` could be submitted whenever the recording is replayed.
pub(super) unsafe fn record(pool: &Arc<Pool>, command: &Command<'_>) -> Result<Template> {
    // SAFETY: under capture, the command does not run.
    capture(pool, |stream| unsafe { stream.enqueue(command) })
}

fn capture(pool: &Arc<Pool>, work: impl FnOnce(&CudaStream) -> Result<()>) -> Result<Template> {
    let cuda = pool.context.enter()?;
    let stream = CudaStream::private(pool, 0)?;
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: the stream is live and ours alone.
    let (recorded, ended) = unsafe {
        cuda.check(cuda.cuStreamBeginCapture_v2(stream.raw(), mode))?;
        (work(&stream), cuda.fetch(|graph| cuda.cuStreamEndCapture(stream.raw(), graph)))
    };
    recorded.and(ended.map(|raw| Template { context: pool.context, raw: Object(raw) }))
}

/// Work of the backend's own, as a graph that it launches itself.
pub(crate) struct Recording {
    executable: Object<CUgraphExec>,
    template: Template,
}

impl Recording {
    pub(crate) fn new(
        pool: &Arc<Pool>,
        work: impl FnOnce(&CudaStream) -> Result<()>,
    ) -> Result<Self> {
        let (template, cuda) = (capture(pool, work)?, pool.context.enter()?);
        // SAFETY: the template is live, and the driver writes one pointer.
        let raw =
            cuda.fetch(|out| unsafe { cuda.cuGraphInstantiateWithFlags(out, template.raw.0, 0) })?;
        Ok(Self { executable: Object(raw), template })
    }

    /// # Safety
    /// The recorded work could be queued on `stream` now.
    pub(crate) unsafe fn launch(&self, stream: &CudaStream) -> Result<()> {
        let cuda = self.template.context.enter()?;
        // SAFETY: the caller vouches for the work.
        cuda.check(unsafe { cuda.cuGraphLaunch(self.executable.0, stream.raw()) })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: the graph is not used again.
        self.template
            .context
            .destroy("a graph", |cuda| unsafe { cuda.cuGraphExecDestroy(self.executable.0) });
    }
}
