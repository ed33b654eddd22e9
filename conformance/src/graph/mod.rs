//! Capturing, building, replaying and updating graphs.

mod builder;
mod capture;
mod conditional;
mod dot;
mod misuse;
mod replay;
mod scratch;
mod update;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        capture::CASES,
        misuse::CASES,
        builder::CASES,
        conditional::CASES,
        replay::CASES,
        update::CASES,
        scratch::CASES,
        dot::CASES,
    ]
    .concat()
}
