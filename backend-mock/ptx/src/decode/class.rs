//! Keeps integers and floats apart, as `ptxas` does. A `.b32` register or instruction suits both.

use crate::isa::{Rejection, Type};
use crate::syntax::Literal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Integer,
    Float,
}

impl Class {
    pub(super) fn of(element: Type) -> Option<Self> {
        use Type::{F32, F64, S8, S16, S32, S64, U8, U16, U32, U64};
        match element {
            F32 | F64 => Some(Self::Float),
            U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64 => Some(Self::Integer),
            _ => None,
        }
    }

    pub(super) fn of_literal(literal: Literal) -> Self {
        if literal.integer().is_some() { Self::Integer } else { Self::Float }
    }

    /// That of all the numbers that the instruction `text` takes and gives, if they have but one.
    pub(super) fn of_instruction(text: &str, opcode: &str) -> Option<Self> {
        match opcode {
            "mov" | "ld" | "st" | "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "min"
            | "max" | "abs" | "neg" | "setp" | "selp" | "rcp" | "sqrt" | "rsqrt" | "ex2"
            | "lg2" | "sin" | "cos" | "tanh" | "copysign" => {
                Self::of(Type::named(text.rsplit('.').next()?)?)
            }
            _ => None,
        }
    }
}

/// The refusal of an operand of class `found`.
pub(super) fn mismatch(found: Class) -> Rejection {
    Rejection::invalid(match found {
        Class::Integer => "expected a float, not an integer",
        Class::Float => "expected an integer, not a float",
    })
}
