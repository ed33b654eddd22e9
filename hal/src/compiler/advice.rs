//! What to do about a compiler that is missing, or a source that NVRTC refuses.

use std::fmt::Write;
use std::path::PathBuf;

use super::source::Source;
use crate::Error;

pub(super) const INSTALL_NVRTC: &str = "install the CUDA toolkit, or PyPI's nvidia-cuda-nvrtc, \
    which needs no GPU; then put its `lib` directory in LD_LIBRARY_PATH, or set CUDA_HOME";
pub(super) const INSTALL_NVCC: &str = "install the CUDA toolkit, or PyPI's nvidia-cuda-nvcc, \
    which needs no GPU; then put its `bin` directory in PATH, or set CUDA_HOME";
const USE_NVCC: &str = "NVRTC takes no host code and no host headers; to compile a file that has \
    them, use `--compiler nvcc` or `Compiler::nvcc`";

/// What NVRTC's log shows when it meets host code.
const SIGNS_OF_HOST_CODE: &[&str] = &[
    "host function",
    "host variable",
    "__host__",
    "<<<",
    "identifier \"cuda",
    "\"main\"",
    " main(",
];

/// Adds help to `error`, a refusal by NVRTC, if its log shows a known cause.
pub(super) fn explain(error: Error, source: &Source, toolkit: &[PathBuf]) -> Error {
    let log = error.log().unwrap_or_default();
    if log.contains("open source file") {
        let mut help = "headers were looked for in:".to_owned();
        let directories = source.include_directories.iter().chain(toolkit).map(PathBuf::as_path);
        for directory in std::iter::once(source.directory()).chain(directories) {
            let absent = if directory.is_dir() { "" } else { " (absent)" };
            _ = write!(help, "\n  {}{absent}", directory.display());
        }
        _ = write!(
            help,
            "\nadd a directory with `-I` or `Source::include_directory`; for the toolkit's headers, \
             set CUDA_HOME, or install PyPI's nvidia-cuda-runtime, nvidia-cuda-crt and \
             nvidia-cuda-cccl beside NVRTC\n{USE_NVCC}"
        );
        error.with_help(help)
    } else if SIGNS_OF_HOST_CODE.iter().any(|sign| log.contains(sign)) {
        error.with_help(USE_NVCC)
    } else {
        error
    }
}
