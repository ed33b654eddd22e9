//! Arguments on the device, and their way from and to files.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use twinhal::{Argument, Buffer, Device, Operand, Result, Stream};

use super::spec::Spec;
use crate::file;

/// An output goes to its file in pieces of this size, so the host never holds a second copy.
const PIECE_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) enum Loaded<'a> {
    Value(&'a [u8]),
    Input(Buffer<u8>),
    Output(Buffer<u8>, &'a Path),
}

impl<'a> Loaded<'a> {
    pub(super) fn new(stream: &Stream, spec: &'a Spec) -> Result<Self> {
        let name = |buffer: Buffer<u8>, path: &Path| buffer.named(path.display().to_string());
        let upload = |path| {
            let bytes = file::read(path, stream.device().info().total_memory)?;
            stream.upload(&bytes).map(|buffer| name(buffer, path))
        };
        Ok(match spec {
            Spec::Value(bytes) => Self::Value(bytes),
            Spec::In(path) => Self::Input(upload(path)?),
            Spec::InOut(path) => Self::Output(upload(path)?, path),
            Spec::Out(path, bytes) => {
                let buffer = stream.alloc(*bytes).map_err(|error| error.about(path.display()))?;
                Self::Output(name(buffer, path), path)
            }
        })
    }

    pub(super) fn argument(&self) -> Argument<'_> {
        match self {
            Self::Value(bytes) => Argument::bytes(bytes),
            Self::Input(buffer) => Operand::read(buffer.view()).into(),
            Self::Output(buffer, _) => Operand::write(buffer.view()).into(),
        }
    }

    /// Writes an output to its file.
    pub(super) fn save(&self, stream: &Stream) -> Result<()> {
        let Self::Output(buffer, path) = self else { return Ok(()) };
        let failure = |error| file::failure("write", path, error);
        let mut file = File::create(path).map_err(failure)?;
        for start in (0..buffer.len()).step_by(PIECE_BYTES) {
            let piece = buffer.slice(start..buffer.len().min(start + PIECE_BYTES))?;
            file.write_all(&stream.download(piece)?).map_err(failure)?;
        }
        Ok(())
    }
}
