//! Threads set a volatile word to a constant, and others take one look at it.
//!
//! ```text
//! if (!*found && matches(key)) *found = 1;
//! ```
//!
//! The word carries no data, and a thread that misses the store only does some work in vain. A store
//! of a computed value is not such a flag, which leaves `if (x > *max) *max = x;` a race.

use crate::analysis::Analyses;
use crate::rules::{Annotations, Atomicity};

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    for access in &function.volatile {
        if access.stores_constant() || function.is_observed(access.op) {
            annotations[access.pc as usize].relax(Atomicity::Flag);
        }
    }
}
