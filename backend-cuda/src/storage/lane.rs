//! The streams that cuFile works on, in place of the user's.
//!
//! cuFile 1.20 registers an unknown stream by itself, and deregisters it on the driver's thread when
//! its last transfer ends. That frees memory under a thread that is queueing the next. So it sees only
//! streams of ours, which are registered once and never destroyed.

use std::ptr;

use parking_lot::Mutex;
use twinhal::{ErrorKind, Result};

use super::cufile::CuFile;
use crate::device::{Context, Entered};
use crate::driver::Object;
use crate::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};
use crate::stream::CudaStream;

/// They are all made with the first file, since making a stream can wait for a host function.
const LANES: usize = 4;

/// A failure is kept too, so that what was made before it is lost only once.
static MADE: Mutex<Vec<(&'static Context, Result<&'static Lanes>)>> = Mutex::new(Vec::new());

/// The lanes of one context, from the least recently used on.
#[derive(Debug)]
pub(super) struct Lanes(Mutex<Vec<Lane>>);

#[derive(Debug)]
struct Lane {
    raw: Object<CUstream>,
    /// Passes the turn from the user's stream to this one, and back.
    baton: Object<CUevent>,
    /// The stream that it last worked for.
    client: Object<CUstream>,
}

impl Lanes {
    pub(super) fn of(context: &'static Context, cufile: &CuFile) -> Result<&'static Self> {
        let mut made = MADE.lock();
        if let Some((_, lanes)) = made.iter().find(|(known, _)| ptr::eq(*known, context)) {
            return lanes.clone();
        }
        let cuda = context.enter()?;
        let lanes = (0..LANES).map(|_| Lane::new(&cuda, cufile)).collect::<Result<Vec<_>>>();
        let lanes = lanes.map(|lanes| &*Box::leak(Box::new(Self(lanes.into()))));
        made.push((context, lanes.clone()));
        lanes
    }

    /// Has `queue` put a transfer on a lane, where it runs as if it were on `stream`.
    pub(super) fn divert<R>(
        &self,
        stream: &CudaStream,
        queue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let (cuda, client) = (stream.context().enter()?, Object(stream.raw()));
        let mut lanes = self.0.lock();
        let chosen = choose(&cuda, &lanes, client);
        lanes[chosen..].rotate_left(1);
        let lane = &mut lanes[LANES - 1];
        lane.client = client;
        // SAFETY: the event and both streams are live.
        let hand_over = |from, to| unsafe {
            cuda.check(cuda.cuEventRecord(lane.baton.0, from))?;
            cuda.check(cuda.cuStreamWaitEvent(to, lane.baton.0, 0))
        };
        hand_over(client.0, lane.raw.0)?;
        let queued = queue(lane.raw.0);
        if hand_over(lane.raw.0, client.0).is_err() {
            // The transfer may be under way, and its memory is safe only once it has ended.
            // SAFETY: the lane is live.
            _ = unsafe { cuda.cuStreamSynchronize(lane.raw.0) };
        }
        queued
    }
}

/// If possible, a lane that makes `client` wait for no other stream's work.
fn choose(cuda: &Entered, lanes: &[Lane], client: Object<CUstream>) -> usize {
    // SAFETY: the lane is live.
    let is_idle = |lane: &Lane| unsafe { cuda.cuStreamQuery(lane.raw.0) }.code == 0;
    let own = lanes.iter().position(|lane| lane.client == client);
    own.or_else(|| lanes.iter().position(is_idle)).unwrap_or(0)
}

impl Lane {
    fn new(cuda: &Entered, cufile: &CuFile) -> Result<Self> {
        let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let non_blocking = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one pointer each time, and the stream is never destroyed.
        unsafe {
            let baton = Object(cuda.fetch(|raw| cuda.cuEventCreate(raw, untimed))?);
            let raw = cuda.fetch(|raw| cuda.cuStreamCreateWithPriority(raw, non_blocking, 0))?;
            cufile.cuFileStreamRegister(raw, 0).check(ErrorKind::Unsupported, "take a stream")?;
            Ok(Self { raw: Object(raw), baton, client: Object(raw) })
        }
    }
}
