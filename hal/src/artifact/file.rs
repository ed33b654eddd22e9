//! Reading a whole file of bounded size.

use std::path::Path;
use std::{fs, io};

use crate::{Error, ErrorKind, Result};

/// The bytes at `path`. A pipe or a device, which might never end, is refused.
pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = |metadata: fs::Metadata| match metadata.len() {
        _ if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
        len if len > limit => {
            Err(io::Error::other(format!("it has {len} bytes, over the limit of {limit}")))
        }
        _ => fs::read(path),
    };
    fs::metadata(path).and_then(read).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::new(ErrorKind::NotFound, "there is no such file"),
        _ => Error::new(ErrorKind::Io, error.to_string()).with_cause(error),
    })
}
