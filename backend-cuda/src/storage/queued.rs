//! One transfer through cuFile, in a stream's order.
//!
//! cuFile resumes a partial transfer here, but fails at an interruption. Nothing can be queued once
//! the stream has got that far, so a spare attempt is queued beforehand. cuFile reads its size only
//! when it is due, and by then a callback has set that to 0 unless it is needed.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

use twinhal::backend::{FileTransfer, TransferOutcome};
use twinhal::storage::Direction;
use twinhal::{ErrorKind, Result};

use super::cufile::{CuFile, count, untold_error};
use super::header::{Operation, Table};
use super::transfer::diagnosis;
use crate::device::Entered;
use crate::driver::sys::CUstream;

/// What cuFile reads and writes when an attempt runs.
#[derive(Clone, Copy, Debug)]
struct Mailbox {
    size: usize,
    file_offset: i64,
    base_offset: i64,
    returned: isize,
}

impl Mailbox {
    fn has_failed(self) -> bool {
        self.returned != self.size as isize
    }
}

/// # Safety
/// As for [`StorageBackend::enqueue`](twinhal::backend::StorageBackend::enqueue). `cuda` is the
/// memory's context, and cuFile has registered `stream`.
pub(super) unsafe fn enqueue(
    cuda: &Entered,
    cufile: &CuFile,
    stream: CUstream,
    transfer: &FileTransfer,
) -> Result<TransferOutcome> {
    let Operation { file, base, size, file_offset, base_offset, .. } = Operation::of(transfer, 0)?;
    let diagnosis = diagnosis(transfer)?;
    let function = match transfer.direction {
        Direction::Read => Table::cuFileReadAsync,
        Direction::Write => Table::cuFileWriteAsync,
    };
    // They are freed only by a call of the outcome, since after a failure or a fault nothing tells
    // when cuFile's threads have let go of them.
    let whole = Mailbox { size, file_offset, base_offset, returned: 0 };
    let mailboxes = ManuallyDrop::new(Box::new(UnsafeCell::new([whole; 2])));
    let both = mailboxes.get();
    // SAFETY: the mailboxes outlive the work, and the caller vouches for the rest.
    let attempt = |index: usize| unsafe {
        let inside = &raw mut (*both)[index];
        let (size, returned) = (&raw mut (*inside).size, &raw mut (*inside).returned);
        let offsets = (&raw mut (*inside).file_offset, &raw mut (*inside).base_offset);
        function(cufile, file, base, size, offsets.0, offsets.1, returned, stream)
            .check(ErrorKind::Io, "queue the transfer")
    };
    attempt(0)?;
    // SAFETY: the callback runs between the attempts.
    let status = unsafe { cuda.cuLaunchHostFunc(stream, Some(cancel_spare), both.cast()) };
    // The transfer is under way, so a refusal only leaves it without a spare.
    let has_spare = cuda.check(status).and_then(|()| attempt(1)).is_ok();
    Ok(Box::new(move || {
        let [first, spare] = ManuallyDrop::into_inner(mailboxes).into_inner();
        let last = if first.has_failed() && has_spare { spare } else { first };
        count(last.returned, untold_error).map_err(diagnosis)
    }))
}

/// # Safety
/// `both` are the mailboxes of a transfer, whose first attempt has ended and whose spare is not due.
unsafe extern "C" fn cancel_spare(both: *mut c_void) {
    let both = both.cast::<[Mailbox; 2]>();
    // SAFETY: the caller vouches that cuFile uses neither now.
    unsafe {
        if !(*both)[0].has_failed() {
            (*both)[1].size = 0;
        }
    }
}
