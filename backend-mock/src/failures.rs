//! What has gone wrong in a simulator's queued work, kept until a call has returned it.

use std::sync::Arc;

use parking_lot::Mutex;
use twinhal::Error;
use twinhal::backend::{is_reported, mark_reported};
use twinhal_machine::RankFinding;
use twinhal_ptx::Finding;

/// More would add nothing to the report of a test that fails.
const MAX_HOST_FAILURES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Failures(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    loss: Option<Error>,
    /// The finding that caused the loss, until it is taken.
    fatal_finding: Option<Finding>,
    /// Of host functions, oldest first. They leave the device working.
    host_failures: Vec<Error>,
    /// Each finding about ranks, with the errors of those that it has failed. One call's report is enough.
    rank_failures: Vec<(Arc<RankFinding>, Vec<Error>)>,
}

impl Failures {
    pub(crate) fn set_loss(&self, loss: &Error, finding: Option<Finding>) {
        let mut state = self.0.lock();
        (state.loss, state.fatal_finding) = (Some(loss.clone()), finding);
    }

    pub(crate) fn add_host_failure(&self, failure: Error) {
        let failures = &mut self.0.lock().host_failures;
        failures.retain(|earlier| !is_reported(earlier));
        failures.extend((failures.len() < MAX_HOST_FAILURES).then_some(failure));
    }

    pub(crate) fn add_rank_failure(&self, finding: &Arc<RankFinding>, failure: Error) {
        let failures = &mut self.0.lock().rank_failures;
        match failures.iter_mut().find(|(known, _)| Arc::ptr_eq(known, finding)) {
            Some((_, errors)) => errors.push(failure),
            None => failures.push((Arc::clone(finding), vec![failure])),
        }
    }

    /// Taking it counts as a report of the loss.
    pub(crate) fn take_fatal_finding(&self) -> Option<Finding> {
        let mut state = self.0.lock();
        let finding = state.fatal_finding.take()?;
        state.loss.iter().for_each(mark_reported);
        Some(finding)
    }

    /// Those that no call has returned. Once the device is lost, no call can return any but the loss.
    pub(crate) fn unreported(&self) -> Vec<Error> {
        let State { loss, host_failures, rank_failures, .. } = &*self.0.lock();
        let failures = if loss.is_some() { loss.as_slice() } else { host_failures };
        let of_ranks = rank_failures.iter().map(|(_, errors)| errors).filter(|_| loss.is_none());
        let of_ranks = of_ranks.filter(|errors| !errors.iter().any(is_reported)).map(|it| &it[0]);
        failures.iter().filter(|failure| !is_reported(failure)).chain(of_ranks).cloned().collect()
    }
}
