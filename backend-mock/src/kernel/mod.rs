//! Modules and kernels, on the PTX engine.

mod launch;
mod module;
pub mod twin;

pub(crate) use launch::{Kernel, Reports};
pub(crate) use module::Module;
