//! Reading and writing the files that the user names.

mod identity;
mod interrupt;
mod transaction;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use twinhal::{Error, ErrorKind, Result};

pub(crate) use identity::{Identity, is_stream, refuse_clashes};
pub(crate) use interrupt::{defer as defer_signals, handle_signals, ignore_file_size_signal};
pub(crate) use transaction::Transaction;

/// The limit for programs and reports, far above any real one.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

/// The limit for reading a pipe or a device, which has no length and may never end.
const MAX_STREAMED_BYTES: u64 = 1 << 30;

/// The contents of `path`, unless there are more than `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let limit = if metadata.is_file() { limit } else { limit.min(MAX_STREAMED_BYTES) };
        let mut bytes = Vec::new();
        if metadata.len() <= limit {
            bytes.try_reserve_exact(metadata.len() as usize)?;
            if file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit {
                return Ok(bytes);
            }
        }
        Err(io::Error::other(format!("it is over the limit of {limit} bytes")))
    };
    read().map_err(|error| failure("read", path, error))
}

pub(crate) fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {verb} {}: {error}", path.display()))
}
