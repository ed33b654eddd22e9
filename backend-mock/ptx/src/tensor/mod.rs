//! The tensor-core instruction families.

use crate::isa::{MatrixInstruction, Mnemonic, Rejection};

/// What `mnemonic`, an `mma`, `wmma`, `ldmatrix`, `stmatrix` or `movmatrix`, does.
pub(crate) fn decode(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixInstruction, Rejection> {
    Err(Rejection::unsupported(format!("`{}` is not simulated", mnemonic.opcode)))
}
