//! What the assembler may make of floating-point instructions that name no rounding.

use super::Type;
use crate::numeric::approximate::Division;

/// What a product and a sum must have in common to be fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Precision {
    pub ty: Type,
    pub flush: bool,
}

/// An operation's part in the fusing of products into sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fusion {
    Product(Precision, Factors),
    Sum {
        precision: Precision,
        subtracts: bool,
        saturates: bool,
    },
    Negation(Precision),
    /// The machine code has a branch in it, across which nothing is fused.
    Branches,
}

/// What the two factors of a product are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Factors {
    Arguments,
    /// The dividend and the divisor's reciprocal.
    Reciprocal(Division),
}
