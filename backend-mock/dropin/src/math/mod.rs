//! What cuBLAS and cuRAND compute, as work for the machine.

mod gemm;
mod matrix;
mod vector;
mod xorwow;

pub(crate) use gemm::{Activation, Gemm};
pub(crate) use matrix::{Element, Factor, Matrix};
pub(crate) use vector::{Reduction, Update};
pub(crate) use xorwow::{Distribution, Xorwow};

/// The work of one call of cuBLAS.
pub(crate) trait Operation: twinhal_machine::Emulation {
    /// Those of its operands, so that the host's accesses to them can be watched.
    fn addresses(&self) -> Vec<u64>;

    /// Whether those hold pointers to the operands.
    fn follows_pointers(&self) -> bool {
        false
    }
}
