//! Making sure that a wait sees a fault, when core dumps are on.
//!
//! The driver then handles a fault on a thread of its own, and sets the error only after writing the
//! dump. A kernel whose last store faults ends before that, so waits for it succeed. Two things do
//! stop at the fault: a later kernel, until the dump is written, and a host function, for good. One
//! of each, doing nothing, is therefore queued in front of anything that can tell the host that a
//! kernel has finished.

use std::ffi::c_void;
use std::ptr;

use parking_lot::Mutex;
use twinhal::Result;
use twinhal::backend::Command;

use crate::stream::CudaStream;

/// The witness of one stream.
#[derive(Debug, Default)]
pub(crate) struct Witness {
    /// Whether a kernel may have been queued since the last testimony.
    is_due: Mutex<bool>,
}

impl Witness {
    /// Follows the queueing of `command`.
    pub(crate) fn note(&self, command: &Command<'_>) {
        if !matches!(command, Command::Copy { .. } | Command::Fill { .. } | Command::Host(_)) {
            *self.is_due.lock() = true;
        }
    }

    /// Queues work that finishes only if no kernel before it has faulted.
    pub(crate) fn testify(&self, stream: &CudaStream) -> Result<()> {
        extern "C" fn nothing(_: *mut c_void) {}

        let mut is_due = self.is_due.lock();
        if *is_due {
            let cuda = stream.context().enter()?;
            // SAFETY: a copy of no bytes touches nothing, and neither does the function.
            unsafe {
                stream.context().builtins.copy(0, 0, 0).launch(stream)?;
                cuda.check(cuda.cuLaunchHostFunc(stream.raw(), Some(nothing), ptr::null_mut()))?;
            }
            *is_due = false;
        }
        Ok(())
    }
}
