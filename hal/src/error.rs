//! The one error type, the same on every backend.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use twinhal_base::dnn::Invalid;

/// The result of a twinhal call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that generic code can react to.
///
/// The same mistake gives the same kind on every backend. Only [`DeviceLost`](Self::DeviceLost)
/// and [`Forked`](Self::Forked) are fatal: after any other, the device works as before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The platform cannot be used here: no driver, no device, or a driver that is too old.
    Unavailable,
    /// The request is valid, but this backend or machine cannot do it.
    Unsupported,
    /// A length, range, alignment or other argument is wrong.
    InvalidArgument,
    /// A resource of one device was passed to another.
    WrongDevice,
    /// Memory ran out, or the pool reached its limit.
    OutOfMemory,
    /// The image is not valid PTX or a valid cubin.
    InvalidModule,
    /// The image is valid, but for another architecture or a newer driver.
    IncompatibleModule,
    /// Kernel source did not compile. [`Error::log`] has the compiler's output.
    Compilation,
    /// There is no such device, kernel, variable or file.
    NotFound,
    /// A signature or argument list differs from the kernel's parameters.
    SignatureMismatch,
    /// The grid, block or shared memory is outside the limits of the device or the kernel.
    InvalidLaunch,
    /// The arguments do not meet the signature's `requires` condition.
    RequirementUnmet,
    /// Two accesses to the same bytes conflict, and nothing orders them.
    Unordered,
    /// The host holds a guard on pinned memory that the call needs.
    HeldByHost,
    /// The call is illegal during a capture, or legal only during one.
    Capture,
    /// The call was made inside a host function.
    InHostFunction,
    /// A host function panicked. Work queued after it still ran.
    HostFunctionPanicked,
    /// A wait cannot end, because the work that it needs is held back.
    Deadlock,
    /// Reading or writing a file failed.
    Io,
    /// A file ended before the requested bytes.
    UnexpectedEof,
    /// The device was opened before a `fork`, and this is the child process.
    Forked,
    /// The device can run no more work. [`Error::fault`] says whether a kernel is to with_context.
    DeviceLost,
    /// The backend failed in a way that no other kind describes.
    Backend,
    /// A [communicator](crate::collective::Communicator#failure) has failed, or could not be made: a rank has
    /// died, has not come in time, or disagrees.
    Communication,
}

/// How a kernel lost the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// It accessed memory that is not its own.
    IllegalAddress,
    /// It accessed memory at an address that is not a multiple of the access size.
    MisalignedAddress,
    /// It executed `trap`.
    Trap,
    /// A device `assert` failed.
    Assertion,
    /// It did something else that a backend detects, such as a data race on the simulator.
    Other,
}

/// The status that a vendor library returned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NativeCode {
    /// The status as a number.
    pub code: i64,
    /// The library's name for it, such as `CUDA_ERROR_INVALID_PTX`.
    pub name: Cow<'static, str>,
}

/// A failure: what happened, during which operation, and what to do about it.
///
/// `Debug` prints the same text as `Display`, so `unwrap` and `main` show a readable report.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug, thiserror::Error)]
struct Report {
    kind: ErrorKind,
    message: String,
    operation: Option<&'static str>,
    fault: Option<Fault>,
    native: Option<NativeCode>,
    log: Option<String>,
    help: Option<String>,
    source: Option<Cause>,
    /// For a failure of queued work: whether a call has returned this error, or a clone of it.
    is_reported: Option<Arc<AtomicBool>>,
}

/// A source that can be cloned, and that [`Error::cause`] can still downcast.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Error {
    /// An error of `kind`. The message starts in lower case and has no final full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Report {
            kind,
            message: message.into(),
            operation: None,
            fault: None,
            native: None,
            log: None,
            help: None,
            source: None,
            is_reported: (kind == ErrorKind::DeviceLost).then(Arc::default),
        }))
    }

    /// The loss of the device to a kernel's `fault`.
    pub fn kernel_fault(fault: Fault, message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::DeviceLost, message);
        error.0.fault = Some(fault);
        error
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Adds what to do about it.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Adds a vendor library's status.
    #[must_use]
    pub fn with_native(mut self, code: i64, name: impl Into<Cow<'static, str>>) -> Self {
        self.0.native = Some(NativeCode { code, name: name.into() });
        self
    }

    /// Adds the output of a compiler or driver.
    #[must_use]
    pub fn with_log(mut self, log: impl Into<String>) -> Self {
        self.0.log = Some(log.into());
        self
    }

    /// Adds the underlying error, for programs to inspect. The message should already tell it.
    #[must_use]
    pub fn with_cause(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Cause(Arc::new(cause)));
        self
    }

    /// Puts the subject of the failure, such as a file's name, in front of the message.
    #[must_use]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// Names the user's call. Outer calls overwrite inner ones, which the user never made.
    #[cold]
    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        mark_reported(&self);
        self
    }

    /// Makes it a failure that a later call has yet to [report](is_reported).
    pub(crate) fn unreported(mut self) -> Self {
        self.0.is_reported = Some(Arc::default());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether every later call on the device will fail too.
    pub fn is_fatal(&self) -> bool {
        matches!(self.0.kind, ErrorKind::DeviceLost | ErrorKind::Forked)
    }

    /// The call that failed, such as `Stream::launch`.
    pub fn operation(&self) -> Option<&'static str> {
        self.0.operation
    }

    /// What happened, without the operation, status, log and help.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The kernel fault that lost the device, if one did.
    pub fn fault(&self) -> Option<Fault> {
        self.0.fault
    }

    /// The vendor library's status, if one failed.
    pub fn native(&self) -> Option<&NativeCode> {
        self.0.native.as_ref()
    }

    /// The output of the compiler or driver, if there is any.
    pub fn log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The underlying error, if it is an `E`: an [`std::io::Error`], or a simulator's finding.
    pub fn cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.source.as_ref()?.0.downcast_ref()
    }
}

/// Whether a call of the user's has returned `failure` or a clone of it. That is known of a
/// [`DeviceLost`](ErrorKind::DeviceLost) error, and of what a
/// [host function](crate::backend::HostFunction::run) returns.
pub fn is_reported(failure: &Error) -> bool {
    failure.0.is_reported.as_ref().is_some_and(|is_reported| is_reported.load(Ordering::Relaxed))
}

/// Notes that a backend's own API is returning `failure` to the user, so that no wait repeats it.
pub fn mark_reported(failure: &Error) {
    if let Some(is_reported) = &failure.0.is_reported {
        is_reported.store(true, Ordering::Relaxed);
    }
}

/// Tells of a failure that no call is left to return. Unlike `eprintln!`, it never panics.
pub(crate) fn print_warning(message: impl fmt::Display) {
    _ = io::Write::write_all(&mut io::stderr(), format!("twinhal: {message}\n").as_bytes());
}

/// The kind is [`NotFound`](ErrorKind::NotFound), [`UnexpectedEof`](ErrorKind::UnexpectedEof) or
/// [`Io`](ErrorKind::Io), and the original is the [cause](Error::cause).
/// Returns an invalid-argument error with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

#[doc(hidden)]
impl From<Invalid> for Error {
    fn from(Invalid { message, help }: Invalid) -> Self {
        help.into_iter().fold(Self::invalid(message), Self::with_help)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::UnexpectedEof => ErrorKind::UnexpectedEof,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error.to_string()).with_cause(error)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.operation {
            write!(f, "{operation}: ")?;
        }
        if self.kind == ErrorKind::DeviceLost {
            f.write_str("the device is lost: ")?;
        }
        f.write_str(&self.message)?;
        if let Some(NativeCode { code, name }) = &self.native {
            write!(f, " ({name}, {code})")?;
        }
        if let Some(log) = &self.log {
            write!(f, "\n{}", log.trim_end())?;
        }
        if let Some(help) = &self.help {
            write!(f, "\nhelp: {help}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{:?}] {self}", self.kind())
    }
}
