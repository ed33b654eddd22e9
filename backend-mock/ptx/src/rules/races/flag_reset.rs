//! A thread that has acted on the value of a flag or a counter resets it with a plain store.
//!
//! ```text
//! if (atomicAdd(count, 1) == gridDim.x - 1) *count = 0;
//! ```
//!
//! The store cannot be made before the value has been read, and the writes to one word have one order.
//! So it follows the atomics that left that value, with no fence. The load of a volatile
//! read-modify-write is left out, as its thread would go on with an older value too.

use crate::analysis::Analyses;
use crate::rules::Annotations;

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    let mut updates = function.volatile.iter().filter(|access| access.is_update).peekable();
    for ((pc, op), annotations) in function.ops().zip(annotations) {
        let is_update = updates.next_if(|update| update.pc == pc).is_some();
        annotations.follows_writes = !is_update && op.is_strong() && function.is_observed(op);
    }
}
