//! A warp loads some values, combines them by shuffles, and overwrites them with no `__syncwarp`.
//!
//! ```text
//! sum = warp_reduce(values[lane]);
//! if (lane == 0) values[1] = sum;
//! ```
//!
//! CUDA does not promise that a shuffle or a vote orders memory. But no lane can get past one before
//! every lane has the values that it needs for it, or for a branch on the way there. So those reads are
//! over. A read whose value is needed only later may still be in flight.

use crate::analysis::{Analyses, Purpose};
use crate::ir::Op;
use crate::rules::{Annotations, Awaited};

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    for ((_, op), annotations) in function.ops().zip(annotations) {
        let is_needed =
            function.serves(op, Purpose::Condition) || function.serves(op, Purpose::Exchange);
        if is_needed || matches!(op, Op::Matrix(_)) {
            annotations.awaited = Awaited::Always;
        }
    }
}
