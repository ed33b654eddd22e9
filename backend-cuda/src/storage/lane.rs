//! The streams that cuFile works on, in place of the user's.
//!
//! cuFile 1.20 registers an unknown stream by itself, and deregisters it on the driver's thread when
//! its last transfer ends. That frees memory under a thread that is queueing the next. So it sees only
//! streams of ours, which are registered once and never destroyed.

use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal::backend::TransferOutcome;
use twinhal::{ErrorKind, Result};

use super::cufile::CuFile;
use crate::device::{Context, Entered};
use crate::driver::Object;
use crate::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};
use crate::stream::CudaStream;

/// cuFile refuses a stream's 129th pending call, and a transfer makes two.
const MOST_PENDING: usize = 60;

/// Each with the stream that it last worked for. A transfer holds on to its lane until it has ended.
static LANES: Mutex<Vec<(Arc<Lane>, Object<CUstream>)>> = Mutex::new(Vec::new());

struct Lane {
    context: &'static Context,
    raw: Object<CUstream>,
    /// Passes the turn from the user's stream to this one, and back.
    baton: Mutex<Object<CUevent>>,
}

/// Has `queue` put a transfer on a lane, where it runs as if it were on `stream`.
pub(super) fn divert(
    cufile: &CuFile,
    stream: &CudaStream,
    queue: impl FnOnce(CUstream) -> Result<TransferOutcome>,
) -> Result<TransferOutcome> {
    let cuda = stream.context().enter()?;
    let lane = Lane::take(&cuda, cufile, stream)?;
    let baton = lane.baton.lock();
    // SAFETY: the event and both streams are live.
    let hand_over = |from, to| unsafe {
        cuda.check(cuda.cuEventRecord(baton.0, from))?;
        cuda.check(cuda.cuStreamWaitEvent(to, baton.0, 0))
    };
    hand_over(stream.raw(), lane.raw.0)?;
    let queued = queue(lane.raw.0);
    if hand_over(lane.raw.0, stream.raw()).is_err() {
        // The transfer may be under way, and its memory is safe only once it has ended.
        // SAFETY: the lane is live.
        _ = unsafe { cuda.cuStreamSynchronize(lane.raw.0) };
    }
    drop(baton);
    let outcome = queued?;
    Ok(Box::new(move || {
        drop(lane);
        outcome()
    }))
}

impl Lane {
    /// A lane that makes `stream` wait for no other stream's work.
    fn take(cuda: &Entered, cufile: &CuFile, stream: &CudaStream) -> Result<Arc<Self>> {
        let (context, client) = (stream.context(), Object(stream.raw()));
        let mut lanes = LANES.lock();
        let suitable = lanes.iter_mut().find(|(lane, last_client)| {
            let pending = Arc::strong_count(lane) - 1;
            ptr::eq(lane.context, context)
                && (pending == 0 || *last_client == client && pending < MOST_PENDING)
        });
        if let Some((lane, last_client)) = suitable {
            *last_client = client;
            return Ok(Arc::clone(lane));
        }
        // Making a stream may wait for the work of others.
        drop(lanes);
        let lane = Arc::new(Self::new(cuda, cufile, context)?);
        LANES.lock().push((Arc::clone(&lane), client));
        Ok(lane)
    }

    fn new(cuda: &Entered, cufile: &CuFile, context: &'static Context) -> Result<Self> {
        let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let non_blocking = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one pointer each time, and the stream is never destroyed.
        unsafe {
            let baton = cuda.fetch(|raw| cuda.cuEventCreate(raw, untimed))?;
            let raw = cuda.fetch(|raw| cuda.cuStreamCreateWithPriority(raw, non_blocking, 0))?;
            cufile.cuFileStreamRegister(raw, 0).check(ErrorKind::Io, "register a stream")?;
            Ok(Self { context, raw: Object(raw), baton: Object(baton).into() })
        }
    }
}
