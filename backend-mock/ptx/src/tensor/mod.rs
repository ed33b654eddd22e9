//! The tensor-core instruction families: products of matrices whose elements are spread over a
//! warp's registers, and the moves that get them there.
//!
//! What the ISA leaves open (the layouts of `wmma`, the order and rounding of sums) is as on an
//! H100.
//!
//! A [`product`] gathers each [`fragment`] into a [`tile`], by its [`layout`]. The [`arithmetic`] knows only
//! tiles, of any size, so it does not matter to it whether they come from registers or from memory.

mod arithmetic;
mod fragment;
mod handler;
mod layout;
mod multiply;
mod product;
mod tile;
mod transfer;
pub(crate) mod warpgroup;

pub(crate) use handler::MatrixHandler;
pub(crate) use product::Workspace;

use crate::ir::MatrixOp;
use crate::isa::{MatrixTransfer, Mnemonic, Rejection};

#[derive(Debug)]
pub(crate) enum MatrixInstruction {
    Compute(MatrixOp),
    Transfer(MatrixTransfer),
}

/// The number of registers in each operand of `op`, the result first.
pub(crate) fn operand_words(op: MatrixOp) -> Vec<usize> {
    match op {
        MatrixOp::Multiply(op) => multiply::operand_words(op),
        MatrixOp::Transpose => vec![1, 1],
    }
}

/// What `mnemonic`, an `mma`, `wmma`, `ldmatrix`, `stmatrix` or `movmatrix`, does.
pub(crate) fn decode(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixInstruction, Rejection> {
    use MatrixInstruction::{Compute, Transfer};
    mnemonic.require(&[("sync", ())])?;
    mnemonic.require(&[("aligned", ())])?;
    let opcode = mnemonic.opcode;
    match opcode {
        "mma" => multiply::mma(mnemonic).map(MatrixOp::Multiply).map(Compute),
        "wmma" if mnemonic.take("mma") => {
            multiply::wmma(mnemonic).map(MatrixOp::Multiply).map(Compute)
        }
        "wmma" => transfer::wmma(mnemonic).map(Transfer),
        "movmatrix" => transfer::movmatrix(mnemonic).map(Compute),
        _ => transfer::rows(mnemonic).map(Transfer),
    }
}
