//! One transfer through cuFile: now, or in a stream's order.

use std::cell::UnsafeCell;
use std::io;
use std::mem::ManuallyDrop;

use twinhal::backend::{FileTransfer, TransferOutcome};
use twinhal::storage::Direction;
use twinhal::{ErrorKind, Result};

use super::cufile::{CuFile, count, untold_error};
use super::header::{self, Operation, Table};
use super::registration::{RegisteredBuffer, RegisteredFile};
use crate::stream::CudaStream;

impl Operation {
    /// `transfer` in cuFile's terms: it finds a registered buffer by its base, and allows no offset
    /// from any other.
    pub(super) fn of(transfer: &FileTransfer, cookie: usize) -> Result<Self> {
        let base = match &transfer.buffer {
            Some(buffer) => buffer.get::<RegisteredBuffer>()?.start,
            None => transfer.memory.start,
        };
        Ok(Self {
            mode: header::BATCH,
            base: base as _,
            file_offset: transfer.offset as i64,
            base_offset: (transfer.memory.start - base) as i64,
            size: transfer.memory.len as usize,
            file: transfer.file.get::<RegisteredFile>()?.raw.0,
            opcode: match transfer.direction {
                Direction::Read => header::READ,
                Direction::Write => header::WRITE,
            },
            cookie,
        })
    }
}

/// # Safety
/// The memory is live and the transfer's alone, and its context is current.
pub(super) unsafe fn run(cufile: &CuFile, transfer: &FileTransfer) -> Result<u64> {
    let Operation { file, base, size, file_offset, base_offset, .. } = Operation::of(transfer, 0)?;
    let function = match transfer.direction {
        Direction::Read => Table::cuFileRead,
        Direction::Write => Table::cuFileWrite,
    };
    // SAFETY: the file is registered, and the caller vouches for the memory.
    let returned = unsafe { function(cufile, file, base, size, file_offset, base_offset) };
    count(returned, || match io::Error::last_os_error() {
        // These are what a thread that met no error is left with, and the second would be retried.
        stale if stale.raw_os_error() == Some(0) || stale.kind() == io::ErrorKind::Interrupted => {
            untold_error()
        }
        error => error,
    })
}

/// What cuFile reads and writes when a queued transfer runs.
struct Mailbox {
    size: usize,
    file_offset: i64,
    base_offset: i64,
    returned: isize,
}

/// # Safety
/// As for [`StorageBackend::enqueue`](twinhal::backend::StorageBackend::enqueue), and the memory's
/// context is current.
pub(super) unsafe fn enqueue(
    cufile: &CuFile,
    stream: &CudaStream,
    transfer: &FileTransfer,
) -> Result<TransferOutcome> {
    let Operation { file, base, size, file_offset, base_offset, .. } = Operation::of(transfer, 0)?;
    let function = match transfer.direction {
        Direction::Read => Table::cuFileReadAsync,
        Direction::Write => Table::cuFileWriteAsync,
    };
    // It is freed only by a call of the outcome, since after a failure or a fault nothing tells
    // when cuFile's threads have let go of it.
    let mailbox = Mailbox { size, file_offset, base_offset, returned: 0 };
    let mailbox = ManuallyDrop::new(Vec::from([UnsafeCell::new(mailbox)]));
    let inside = mailbox[0].get();
    // SAFETY: the mailbox outlives the work, and the caller vouches for the rest.
    let status = unsafe {
        let (size, returned) = (&raw mut (*inside).size, &raw mut (*inside).returned);
        let offsets = (&raw mut (*inside).file_offset, &raw mut (*inside).base_offset);
        function(cufile, file, base, size, offsets.0, offsets.1, returned, stream.raw())
    };
    status.check(ErrorKind::Io, "queue the transfer")?;
    Ok(Box::new(move || {
        count(ManuallyDrop::into_inner(mailbox)[0].get_mut().returned, untold_error)
    }))
}
