//! A thread waits in a loop for a volatile word to change.
//!
//! ```text
//! while (*turn != me) {}
//! ```
//!
//! That is how flags and locks were written before CUDA had atomic loads. The loop goes on until it
//! sees the store, so the load is in effect relaxed, and the function's stores to that word set a flag.
//! The data that the flag guards still needs its fences. A loop that tests one word after another may be polling
//! them too, unless they are computed values that no fence has come before.

use crate::analysis::Analyses;
use crate::rules::{Annotations, Atomicity};

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    for access in function.volatile.iter().filter(|access| !access.is_update) {
        let Annotations { atomicity, atomicity_in_shared, .. } =
            &mut annotations[access.pc as usize];
        for (atomicity, is_polled) in
            [(atomicity, access.is_polled), (atomicity_in_shared, access.is_polled_in_shared)]
        {
            if access.is_store() && is_polled {
                *atomicity = Atomicity::Flag.max(*atomicity);
            } else if function.is_observed(access.op) && (is_polled || access.ends_loop) {
                let load = if access.waits { Atomicity::Relaxed } else { Atomicity::Peek };
                *atomicity = load.max(*atomicity);
            }
        }
    }
}
