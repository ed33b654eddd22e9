//! Reading and writing an array in the format that its file's name says.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use twinhal::{Buffer, Error, Result, Stream};

use super::{Array, Layout, invalid, npy, tensors};
use crate::file::{self, Identity, Transaction};

/// An output goes to its file in pieces of this size, so the host never holds a second copy.
const PIECE_BYTES: usize = 16 << 20;

/// A file, or a tensor in one.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::run) struct Place {
    pub path: PathBuf,
    pub tensor: Option<String>,
}

impl Place {
    /// `PATH`, or `PATH.safetensors:NAME`.
    pub(in crate::run) fn new(text: &str) -> Self {
        match text.split_once(".safetensors:") {
            Some((stem, name)) => {
                Self { path: format!("{stem}.safetensors").into(), tensor: Some(name.into()) }
            }
            None => Self { path: text.into(), tensor: None },
        }
    }

    fn has_extension(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|own| own == extension)
    }

    /// Fails for an array of more than `limit` bytes.
    pub(in crate::run) fn read(&self, limit: u64) -> Result<Array> {
        let bytes = file::read(&self.path, limit)?;
        if self.has_extension("safetensors") {
            tensors::decode(&bytes, self.tensor.as_deref())
        } else if self.has_extension("npy") {
            npy::decode(bytes)
        } else {
            Ok(Array { layout: None, bytes })
        }
        .map_err(|error| error.about(self))
    }

    /// What comes before the elements in a file that has only this array.
    pub(in crate::run) fn header(&self, layout: &Layout) -> Result<Vec<u8>> {
        match self.tensor {
            None if self.has_extension("npy") => npy::header(layout),
            None if self.has_extension("safetensors") => {
                Err(invalid("name a tensor, as FILE:NAME"))
            }
            _ => Ok(Vec::new()),
        }
        .map_err(|error| error.about(self))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.tensor.iter().try_for_each(|name| write!(f, ":{name}"))
    }
}

/// Writes all the `arrays` to their files, or none.
pub(in crate::run) fn save<'a>(
    stream: &Stream,
    arrays: impl Iterator<Item = (&'a Place, Layout, &'a Buffer<u8>)>,
) -> Result<()> {
    let (mut files, mut bundles) = (Transaction::default(), Vec::<(_, &Path, Vec<_>)>::new());
    for (place @ Place { path, tensor }, layout, buffer) in arrays {
        let Some(name) = tensor.as_deref() else {
            let header = place.header(&layout)?;
            files.write_with(path, move |file| {
                file.write_all(&header).and_then(|()| download(stream, buffer, file))
            });
            continue;
        };
        let identity = Identity::of(path).map_err(|error| file::failure("write", path, error))?;
        let tensor = (name, layout, stream.download(buffer)?);
        match bundles.iter_mut().find(|(other, ..)| *other == identity) {
            Some((.., tensors)) => tensors.push(tensor),
            None => bundles.push((identity, path, vec![tensor])),
        }
    }
    for (_, path, new) in bundles {
        let old = path.is_file().then(|| file::read(path, u64::MAX - 1)).transpose()?;
        let about_file = |error: Error| error.about(path.display());
        files.write(path, tensors::encode(old.as_deref(), &new).map_err(about_file)?);
    }
    files.commit()
}

fn download(stream: &Stream, buffer: &Buffer<u8>, file: &mut dyn Write) -> io::Result<()> {
    for start in (0..buffer.len()).step_by(PIECE_BYTES) {
        let piece = buffer.slice(start..buffer.len().min(start + PIECE_BYTES));
        file.write_all(&piece.and_then(|piece| stream.download(piece)).map_err(io::Error::other)?)?;
    }
    Ok(())
}
