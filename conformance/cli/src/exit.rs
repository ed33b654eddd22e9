//! A subcommand's exit status, and printing its results and diagnostics.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use twinhal::{Error, ErrorKind, Result};
use twinhal_machine::Style;

use crate::progress;

/// The exit status of a subcommand that has printed its own diagnostics. One that returns an `Err`
/// has that printed for it, and exits with [`Exit::Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    /// The job was done, and found a fault, a failed case or a difference.
    Finding = 1,
    /// The job could not be done.
    Error = 2,
}

impl Exit {
    pub(crate) fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Success }
    }
}

pub(crate) fn code(result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        print_error(&error);
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

/// Prints a line of results. A closed pipe, as after `| head`, is not an error: the command still
/// has to write its files and return its status.
pub(crate) fn print_line(line: impl Display) -> Result<()> {
    check_printed(progress::aside(|| writeln!(io::stdout(), "{line}")))
}

/// Fails unless all that a kernel has printed has been written.
pub(crate) fn flush_standard_output() -> Result<()> {
    // NVIDIA's driver prints through C's standard output.
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" {
            static mut stdout: *mut libc::FILE;
        }
        // SAFETY: C's standard output is open for as long as the process runs.
        let (unflushed, lost) = unsafe { (libc::fflush(stdout) != 0, libc::ferror(stdout) != 0) };
        if unflushed {
            check_printed(Err(io::Error::last_os_error()))?;
        } else if lost {
            check_printed(Err(io::Error::other("some of the kernel's output was lost")))?;
        }
    }
    check_printed(io::stdout().flush())
}

fn check_printed(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints an error or a warning.
pub(crate) fn print_diagnostic(level: &str, text: impl Display) {
    let text = Style::of_standard_error().diagnostic(level, &text.to_string());
    // There is nowhere left to report that this failed.
    _ = progress::aside(|| writeln!(io::stderr(), "{text}"));
}

/// Says where a kernel was when a signal came.
pub(crate) fn print_interruption(progress: impl Display) {
    // A terminal has echoed `^C`, and may still show the line of the launch.
    if io::stderr().is_terminal() {
        _ = write!(io::stderr(), "\r\x1b[K");
    }
    print_diagnostic("note", format_args!("interrupted: {progress}"));
}

/// Prints `error` without the name of the library call, which the command's user never made.
pub(crate) fn print_error(error: &Error) {
    let text = error.to_string();
    let call = error.operation().map(|operation| format!("{operation}: ")).unwrap_or_default();
    print_diagnostic("error", text.strip_prefix(&call).unwrap_or(&text));
}
