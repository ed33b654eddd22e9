//! Streams, as the safe layer sees them. Each command goes to its area.

use std::any::Any;

use twinhal::Result;
use twinhal::backend::{ByteRange, Command, Handle, StreamBackend};

use crate::context::Event;
use crate::graph::CudaGraph;
use crate::kernel::KernelCall;
use crate::stream::adopted::Adopted;
use crate::stream::{CudaStream, unsupported};
use crate::{collective, dnn};

/// Implements the trait for a type from which `$stream` gets a [`CudaStream`].
macro_rules! stream_backend {
    ($type:ty, $this:ident => $stream:expr) => {
        impl StreamBackend for $type {
            fn allocate(&$this, bytes: u64) -> Result<u64> {
                CudaStream::allocate($stream, bytes)
            }

            unsafe fn free(&$this, allocation: ByteRange) -> Result<()> {
                // SAFETY: the conditions are the same.
                unsafe { CudaStream::free($stream, allocation) }
            }

            unsafe fn submit(&$this, command: &Command<'_>) -> Result<()> {
                // SAFETY: the conditions are the same.
                unsafe { submit($stream, command) }
            }

            fn record(&$this, timed: bool) -> Result<Handle> {
                CudaStream::record($stream, timed).map(Handle::new)
            }

            fn wait(&$this, event: &Handle) -> Result<()> {
                event.get::<Event>()?.await_on($stream)
            }

            fn query(&$this) -> Result<bool> {
                CudaStream::query($stream)
            }

            fn synchronize(&$this) -> Result<()> {
                CudaStream::synchronize($stream)
            }
        }
    };
}

stream_backend!(CudaStream, self => self);
stream_backend!(Adopted, self => &self.current());

/// # Safety
/// As for [`StreamBackend::submit`].
#[inline(always)]
unsafe fn submit(stream: &CudaStream, command: &Command<'_>) -> Result<()> {
    // SAFETY: the conditions are the same. A launch goes around the large frame of `enqueue`.
    let queued = unsafe {
        match command {
            Command::Launch(launch) => {
                stream.pool().with_room(|| KernelCall::of(launch)?.launch(stream))
            }
            Command::Replay(graph) => {
                let graph = (&***graph as &dyn Any).downcast_ref::<CudaGraph>();
                graph.ok_or_else(|| unsupported(command))?.replay(stream)
            }
            Command::Dnn(run) => dnn::enqueue(stream, run),
            Command::Collective(calls) => collective::enqueue(stream, calls),
            _ => stream.enqueue(command),
        }
    };
    stream.track_faults(command);
    queued
}
