//! The contract of a stream, over the machine's.

use std::any::Any;
use std::sync::Arc;
use std::{ptr, slice};

use twinhal::backend::{ByteRange, Command, Handle, Place, StreamBackend};
use twinhal::{Error, ErrorKind, Result};
use twinhal_machine::MemoryPool;

use crate::command::translate;
use crate::error::from_machine;
use crate::failures::Failures;
use crate::graph::Graph;
use crate::rank::announce_command;

const _: () = assert!(twinhal_machine::Stream::MAX_STAGED >= Command::MAX_STAGED);

/// The CUDA backend's pool has segments of this size, and for each larger buffer one that is at most an
/// eighth too large. To make a larger one when memory is short, it has to give those back to the driver.
const MIN_SEGMENT_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) inner: twinhal_machine::Stream,
    pub(crate) pool: Arc<MemoryPool>,
    pub(crate) failures: Arc<Failures>,
}

impl StreamBackend for Stream {
    fn allocate(&self, bytes: u64) -> Result<u64> {
        let fits_no_segment = |largest: u64| bytes > MIN_SEGMENT_BYTES.max(largest + largest / 8);
        if self.pool.largest_if_reusing(bytes).is_some_and(fits_no_segment) {
            let call = "an allocation that fits only once freed memory is released";
            self.inner.machine().synchronize_for(call).map_err(from_machine)?;
        }
        self.pool.allocate(bytes).map_err(from_machine)
    }

    unsafe fn free(&self, allocation: ByteRange) -> Result<()> {
        self.inner.free(allocation.start).map_err(from_machine)
    }

    unsafe fn submit(&self, command: &Command<'_>) -> Result<()> {
        announce_command(command, false)?;
        match *command {
            Command::Copy { from: Place::Borrowed(from), to: Place::Device(to), bytes } => {
                let from = ptr::with_exposed_provenance(from);
                // SAFETY: the slice is valid until this call returns.
                self.inner.upload(unsafe { slice::from_raw_parts(from, bytes) }, to)
            }
            Command::Copy { from: Place::Device(from), to: Place::Borrowed(to), bytes } => {
                let to = ptr::with_exposed_provenance_mut(to);
                // SAFETY: the slice is valid, and nothing else uses it, until this call returns.
                self.inner.download(from, unsafe { slice::from_raw_parts_mut(to, bytes) })
            }
            Command::Replay(ref graph) => self.inner.launch_graph(&own::<Graph>(&***graph)?.inner),
            // SAFETY: the caller promises it.
            _ => self.inner.submit(unsafe { translate(command, &self.failures) }?),
        }
        .map_err(from_machine)
    }

    fn record(&self, _timed: bool) -> Result<Handle> {
        self.inner.record().map(Handle::new).map_err(from_machine)
    }

    fn wait(&self, event: &Handle) -> Result<()> {
        self.inner.wait(event.get()?).map_err(from_machine)
    }

    fn query(&self) -> Result<bool> {
        self.inner.query().map_err(from_machine)
    }

    fn synchronize(&self) -> Result<()> {
        self.inner.synchronize().map_err(from_machine)
    }
}

/// The simulator's own type behind one of the safe layer's trait objects.
pub(crate) fn own<T: Any>(object: &dyn Any) -> Result<&T> {
    let foreign = || Error::new(ErrorKind::Backend, "the object is another backend's");
    object.downcast_ref().ok_or_else(foreign)
}
