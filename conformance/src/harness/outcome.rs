//! How a case ends.

use std::fmt::Display;
use std::panic::Location;

use twinhal::{Error, ErrorKind};

/// What a case returns. It also fails if it panics, so `assert!` and its kin work as usual.
pub type Outcome<T = ()> = Result<T, Stop>;

/// Why a case ended early: an error that `?` passed on, or a [`skip`].
#[derive(Debug)]
pub struct Stop(pub(super) Reason);

#[derive(Debug)]
pub(super) enum Reason {
    Failed(String),
    Skipped(String),
}

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(Reason::Failed(format!("{}: {error}", Location::caller())))
    }
}

/// Ends a case that cannot run here. It is counted as skipped, with the `reason`.
pub fn skip<T>(reason: impl Display) -> Outcome<T> {
    Err(Stop(Reason::Skipped(reason.to_string())))
}

/// Unwraps something that a machine may lack, such as a library.
///
/// If it is `Unavailable` or `Unsupported` the case is skipped with that error as the reason, unless
/// `name` [is required](is_required). Any other error fails the case.
#[track_caller]
pub fn require<T>(name: &str, result: twinhal::Result<T>) -> Outcome<T> {
    let error = match result {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported) {
        return Err(Stop::from(error));
    }
    if is_required(name) {
        return Err(Stop(Reason::Failed(format!("TWINHAL_REQUIRE asks for {name}: {error}"))));
    }
    skip(error)
}

/// Whether `name` is in the comma-separated list `TWINHAL_REQUIRE`.
pub fn is_required(name: &str) -> bool {
    let required = std::env::var("TWINHAL_REQUIRE").unwrap_or_default();
    required.split(',').any(|word| word.trim() == name)
}

/// Asserts that a call failed with `kind`, and that its report has `words` in it. Returns the error.
#[track_caller]
pub fn refused<T>(result: twinhal::Result<T>, kind: ErrorKind, words: &str) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert!(error.kind() == kind, "expected {kind:?}, but got {error:?}");
    assert!(error.to_string().contains(words), "expected the words {words:?} in {error:?}");
    error
}
