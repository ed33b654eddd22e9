//! A plain load gives a compare-and-swap loop its first guess.
//!
//! ```text
//! old = *address;
//! do { assumed = old; old = atomicCAS(address, assumed, f(assumed)); } while (old != assumed);
//! ```
//!
//! This is the CUDA Programming Guide's way to write an atomic of one's own. A stale guess fails the
//! swap, and costs one more turn of the loop.

use crate::analysis::{Analyses, Purpose};
use crate::rules::{Annotations, Atomicity};

pub(in crate::rules) fn annotate(function: &Analyses<'_>, annotations: &mut [Annotations]) {
    for ((_, op), annotations) in function.ops().zip(annotations) {
        if function.serves(op, Purpose::Guess) {
            annotations.relax(Atomicity::Sample);
        }
    }
}
