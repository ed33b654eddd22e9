//! Reading and writing the files that the user names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use twinhal::{Error, ErrorKind, Result};

/// The limit for programs and reports, far above any real one.
pub(crate) const MOST_DOCUMENT_BYTES: u64 = 1 << 30;

/// A pipe or a device tells no length and may never end, so this much is read of one at most.
const MOST_STREAMED_BYTES: u64 = 1 << 30;

/// The contents of `path`, unless there are more than `most` bytes.
pub(crate) fn read(path: &Path, most: u64) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let most = if metadata.is_file() { most } else { most.min(MOST_STREAMED_BYTES) };
        let mut bytes = Vec::new();
        if metadata.len() <= most {
            bytes.try_reserve_exact(metadata.len() as usize)?;
            if file.take(most + 1).read_to_end(&mut bytes)? as u64 <= most {
                return Ok(bytes);
            }
        }
        Err(io::Error::other(format!("it is over the limit of {most} bytes")))
    };
    read().map_err(|error| failure("read", path, error))
}

pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).map_err(|error| failure("write", path, error))
}

pub(crate) fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {verb} {}: {error}", path.display()))
}
