//! What host functions, transfers and communicators leave for a later wait: their failures.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::Queue;
use crate::error::{is_reported, print_warning};
use crate::order::WeakPoint;
use crate::sync::Mutex;
use crate::{Error, Result};

#[derive(Debug)]
struct Failure {
    error: Error,
    at: Option<WeakPoint<Queue>>,
    /// While this lives, every wait reports it.
    lasts: Weak<()>,
}

impl Failure {
    fn lasts(&self) -> bool {
        self.lasts.strong_count() > 0
    }

    fn is_over(&self) -> bool {
        is_reported(&self.error) && !self.lasts()
    }
}

type Failures = Arc<Mutex<Vec<Failure>>>;

/// The failures of a device's host functions and transfers, until a wait of the user's reports them.
#[derive(Debug, Default)]
pub(crate) struct HostFailures {
    failures: Failures,
    /// Those of the devices whose work this one's has waited for.
    peers: Mutex<Vec<Failures>>,
    pub(crate) has_had_functions: AtomicBool,
}

impl HostFailures {
    /// Each wait reports one failure, so those of a program this far behind go to standard error.
    const MAX_FAILURES: usize = 64;

    pub(crate) fn has_had_functions(&self) -> bool {
        self.has_had_functions.load(Ordering::Relaxed)
    }

    /// Leaves a panic, or a transfer's failure, for the first wait that reaches `point`. Returns
    /// a clone, which shares with it whether it is [reported](is_reported).
    pub(crate) fn add_failure(&self, error: Error, point: Option<WeakPoint<Queue>>) -> Error {
        let (error, mut failures) = (error.unreported(), self.failures.lock());
        failures.retain(|failure| !failure.is_over());
        if failures.len() < Self::MAX_FAILURES {
            failures.push(Failure { error: error.clone(), at: point, lasts: Weak::new() });
        } else {
            print_warning(format_args!("no wait will report this failure: {error}"));
        }
        error
    }

    /// Leaves the failure of a communicator for every wait while that `lasts`, and for at least one call.
    pub(crate) fn add_lasting(&self, error: Error, lasts: Weak<()>) {
        self.failures.lock().push(Failure { error, at: None, lasts });
    }

    /// Follows a wait for the work of `peer`, whose failures this device's waits can now reach.
    pub(crate) fn follow(&self, peer: &Self) {
        let theirs = peer.peers.lock().clone();
        let mut ours = self.peers.lock();
        ours.retain(|failures| Arc::strong_count(failures) > 1 || !failures.lock().is_empty());
        for failures in theirs.iter().chain([&peer.failures]) {
            if !ours.iter().chain([&self.failures]).any(|known| Arc::ptr_eq(known, failures)) {
                ours.push(Arc::clone(failures));
            }
        }
    }

    /// Fails with the oldest failure that the user's waits have reached. One in a graph has no
    /// point, and any wait on its own device reports it.
    pub(crate) fn take_failure(&self) -> Result<()> {
        take(&self.failures, |it| it.at.as_ref().is_none_or(WeakPoint::is_settled))?;
        let is_reached =
            |it: &Failure| it.lasts() || it.at.as_ref().is_some_and(WeakPoint::is_settled);
        self.peers.lock().iter().try_for_each(|failures| take(failures, is_reached))
    }

    /// Fails while a communicator of this device has failed.
    pub(crate) fn check_lasting(&self) -> Result<()> {
        take(&self.failures, Failure::lasts)
    }

    /// Fails with this device's oldest failure, wherever it is.
    pub(crate) fn take_any_failure(&self) -> Result<()> {
        take(&self.failures, |it| !is_reported(&it.error))
    }

    /// For when no wait is to come.
    pub(crate) fn print_unreported(&self) {
        let failures = std::mem::take(&mut *self.failures.lock());
        for Failure { error, .. } in failures.iter().filter(|it| !is_reported(&it.error)) {
            print_warning(format_args!("no call reported this failure: {error}"));
        }
    }
}

fn take(failures: &Failures, is_due: impl Fn(&Failure) -> bool) -> Result<()> {
    let mut failures = failures.lock();
    failures.retain(|failure| !failure.is_over());
    match failures.iter().position(is_due) {
        Some(found) if failures[found].lasts() => Err(failures[found].error.clone()),
        Some(found) => Err(failures.remove(found).error),
        None => Ok(()),
    }
}
