//! Nodes that only a library can emit, taken from it by the driver's capture.

use std::sync::Arc;

use twinhal::Result;
use twinhal::backend::Command;

use super::Template;
use crate::driver::Object;
use crate::driver::sys::CUstreamCaptureMode;
use crate::memory::Pool;
use crate::stream::CudaStream;

/// Records what `command` puts on a stream. The stream is private and the capture binds only this
/// thread, so no other call is affected, even if it fails.
///
/// # Safety
/// `command` could be submitted whenever the recording is replayed.
pub(super) unsafe fn record(pool: &Arc<Pool>, command: &Command<'_>) -> Result<Template> {
    let cuda = pool.context.enter()?;
    let stream = CudaStream::private(pool, 0)?;
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: the stream is live and ours alone. Under capture, the command does not run.
    let (recorded, ended) = unsafe {
        cuda.check(cuda.cuStreamBeginCapture_v2(stream.raw(), mode))?;
        (stream.enqueue(command), cuda.fetch(|graph| cuda.cuStreamEndCapture(stream.raw(), graph)))
    };
    recorded.and(ended.map(|raw| Template { context: pool.context, raw: Object(raw) }))
}
