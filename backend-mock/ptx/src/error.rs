//! Why a job could not be done. What a running kernel does wrong is a [`Finding`](crate::Finding).

use std::fmt;

/// The result of this crate's fallible functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of [`Error`] happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text is not valid PTX, or is past a stated limit.
    InvalidPtx,
    /// The kernel is valid but uses something that is not simulated.
    Unsupported,
    /// The kernel uses a function or a variable that its module only declares.
    Unresolved,
    /// The module has no such kernel.
    NotFound,
    /// The launch does not fit the kernel or the device.
    InvalidLaunch,
    /// A range of device memory is not inside one live allocation, or is misaligned.
    InvalidAddress,
    /// The limit on host memory, or on one allocation, would be exceeded.
    OutOfMemory,
}

/// A job that could not be done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    line: Option<u32>,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, line: None, message: message.into() }))
    }

    pub(crate) fn invalid_ptx(line: u32, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidPtx, message).at(line)
    }

    pub(crate) fn at(mut self, line: u32) -> Self {
        self.0.line = Some(line);
        self
    }

    pub(crate) fn in_kernel(mut self, name: &str) -> Self {
        self.0.message = format!("kernel `{name:.200}`: {}", self.0.message);
        self
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line of the PTX text that is to blame, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.0.line
    }

    /// The cause, without the line.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line() {
            write!(f, "line {line}: ")?;
        }
        f.write_str(self.message())
    }
}
