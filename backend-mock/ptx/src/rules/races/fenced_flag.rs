//! A thread tests a volatile word once, in a kernel that has fences.
//!
//! ```text
//! if (*state == READY) { __threadfence(); use(data); }
//! ```
//!
//! Fences show that the code is a protocol that expects other threads' stores, such as the look-back of
//! a scan, so the load may find either value. A load that decides nothing is still data, and so is one
//! that only decides whether to update its word, or reads a computed value that no fence has come before.

use crate::analysis::Analyses;
use crate::rules::{Annotations, Atomicity};

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    for load in function
        .volatile
        .iter()
        .filter(|it| function.kernel.has_fence && !it.may_skip_store && function.is_observed(it.op))
    {
        annotations[load.pc as usize].relax(Atomicity::Peek);
    }
}
