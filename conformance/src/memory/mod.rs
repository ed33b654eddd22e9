//! Device memory, pinned memory, and their lifetimes.

mod allocation;
mod copy;
mod fill;
mod lifetime;
mod pinned;
mod pool;
mod view;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        allocation::CASES,
        copy::CASES,
        fill::CASES,
        view::CASES,
        pinned::CASES,
        pool::CASES,
        lifetime::CASES,
    ]
    .concat()
}
