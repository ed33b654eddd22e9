//! The `FILE` of `check` and `run`.

use std::path::Path;

use twinhal::{Error, Result};

use crate::file;

/// What `path` holds, as an image that a device can load.
pub(crate) fn image(path: &Path) -> Result<Vec<u8>> {
    file::read(path, file::MOST_DOCUMENT_BYTES)
}

/// Puts the program's file in front of an error about it: as `file:line` where there is a line.
pub(crate) fn locate(path: &Path, error: Error) -> Error {
    let ptx = error.cause::<twinhal_ptx::Error>();
    match ptx.and_then(|ptx| Some((ptx.line()?, ptx.message()))) {
        Some((line, message)) => {
            Error::new(error.kind(), format!("{}:{line}: {message}", ptx_name(path)))
        }
        None => error.about(path.display()),
    }
}

/// What reports call the PTX text of `path`, whose lines are not those of a source file.
pub(crate) fn ptx_name(path: &Path) -> String {
    let is_source = path.extension().is_some_and(|extension| extension == "cu");
    format!("{}{}", path.display(), if is_source { " (PTX)" } else { "" })
}
