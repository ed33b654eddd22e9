//! Modules, signatures and launches.

mod argument;
mod cluster;
mod fatbin;
mod launch;
mod module;
mod resources;
pub(crate) mod samples;
mod signature;
mod tensor_map;
mod types;
mod variable;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        module::CASES,
        fatbin::CASES,
        signature::CASES,
        types::CASES,
        argument::CASES,
        launch::CASES,
        cluster::CASES,
        tensor_map::CASES,
        resources::CASES,
        variable::CASES,
    ]
    .concat()
}
