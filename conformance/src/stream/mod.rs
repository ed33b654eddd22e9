//! Streams, events, host functions and the order check.

mod event;
mod host;
mod order;
mod queue;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [queue::CASES, event::CASES, host::CASES, order::CASES].concat()
}
