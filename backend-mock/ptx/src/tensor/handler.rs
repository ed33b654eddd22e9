//! A tensor-core computation in the form that the interpreter runs.

use super::multiply;
use super::product::{Product, Workspace};
use crate::ir::MatrixOp;
use crate::lanes::VectorRegister;

/// Its methods take the arguments' registers end to end, in the order of the text, and give the result's.
#[derive(Debug)]
pub(crate) enum MatrixHandler {
    Product(Box<Product>),
    Transposition,
}

impl MatrixHandler {
    pub(crate) fn new(op: MatrixOp) -> Self {
        match op {
            MatrixOp::Multiply(op) => Self::Product(Box::new(multiply::product(op))),
            MatrixOp::Transpose => Self::Transposition,
        }
    }

    pub(crate) fn run<'a>(
        &self,
        arguments: &[&VectorRegister],
        workspace: &'a mut Workspace,
    ) -> &'a [VectorRegister] {
        match self {
            Self::Product(product) => product.run(arguments, workspace),
            Self::Transposition => workspace.results = vec![arguments[0].transposed_halves()],
        }
        &workspace.results
    }

    /// Like [`run`](Self::run), on the `masks` of the arguments' undefined bits.
    pub(crate) fn propagate<'a>(
        &self,
        masks: &[&VectorRegister],
        arguments: &[&VectorRegister],
        workspace: &'a mut Workspace,
    ) -> &'a [VectorRegister] {
        let Self::Product(product) = self else { return self.run(masks, workspace) };
        product.propagate(masks, arguments, workspace);
        &workspace.results
    }
}
