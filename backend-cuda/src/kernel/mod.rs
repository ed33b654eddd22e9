//! Modules, their kernels, and launches.

mod builtin;
mod call;
mod function;
mod module;
mod tensor_map;

pub(crate) use call::{KernelCall, cluster_attribute, cooperative_attribute};
pub(crate) use function::{Function, Kernel};
pub(crate) use module::Module;
pub(crate) use tensor_map::encode_tensor_map;
