//! Counts the lines of a file that contain a string, as `LC_ALL=C grep -acF` does.
//!
//! ```text
//! cargo run --release --example grep -- PATTERN FILE [--backend cuda]
//! ```
//!
//! The file goes to the device in chunks, so it may be larger than the device's memory.

mod automaton;
mod search;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tempfile::NamedTempFile;
use twinhal::Device;
use twinhal::storage::File;
use twinhal_examples::Backend;

/// Prints the number of lines of a file that contain a string
#[derive(Parser)]
struct Options {
    /// The bytes to find. With several lines, any of them
    #[arg(allow_hyphen_values = true)]
    pattern: OsString,
    /// The file to search
    file: PathBuf,
    #[arg(long, default_value = "mock")]
    backend: Backend,
}

fn main() -> ExitCode {
    let Options { pattern, file, backend } = Options::parse();
    let run = || -> Result<(), Box<dyn Error>> {
        let lines = grep(&backend.open()?, pattern.as_encoded_bytes(), &file)?;
        Ok(writeln!(io::stdout(), "{lines}")?)
    };
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("grep: {error}");
    ExitCode::from(2)
}

pub(crate) fn grep(
    device: &impl Device,
    pattern: &[u8],
    path: &Path,
) -> Result<u64, Box<dyn Error>> {
    let copy = copy_unless_sized(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let file = File::open(device, copy.as_ref().map_or(path, NamedTempFile::path))?;
    Ok(search::count_lines(device, pattern, &file)?)
}

/// Reading by offset needs a length. A pipe has none, and the files of `/proc` and `/sys` claim 0
/// or one page, so those are searched in a copy.
fn copy_unless_sized(path: &Path) -> io::Result<Option<NamedTempFile>> {
    let metadata = path.metadata()?;
    if metadata.is_file() && !matches!(metadata.len(), 0 | 4096) {
        return Ok(None);
    }
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut std::fs::File::open(path)?, &mut copy)?;
    Ok(Some(copy))
}
