//! Going from a type named in the text to code made for that type.

use crate::isa::{Rejection, Type};

pub(super) fn wrong_type(given: Type) -> Rejection {
    Rejection::invalid(format!("it has no form of type .{}", format!("{given:?}").to_lowercase()))
}

/// Evaluates the expression with `T` standing for the Rust type of the arm that matches, and
/// refuses any other type.
macro_rules! for_type {
    ($given:expr, $T:ident in { $($($name:ident)|+ => $rust:ty),+ $(,)? }, $body:expr) => {
        match $given {
            $($($crate::isa::Type::$name)|+ => {
                type $T = $rust;
                $body
            })+
            other => return Err($crate::alu::dispatch::wrong_type(other)),
        }
    };
}

/// [`for_type`] over the integers, where their sign matters.
macro_rules! for_integer {
    ($given:expr, $T:ident, $body:expr) => {
        for_type!($given, $T in { U16 => u16, U32 => u32, U64 => u64, S16 => i16, S32 => i32, S64 => i64 }, $body)
    };
}

/// [`for_type`] over the integers, where it does not.
macro_rules! for_unsigned {
    ($given:expr, $T:ident, $body:expr) => {
        for_type!($given, $T in { U16 | S16 => u16, U32 | S32 => u32, U64 | S64 => u64 }, $body)
    };
}

/// [`for_type`] over the floating-point registers.
macro_rules! for_float {
    ($given:expr, $T:ident, $body:expr) => {
        for_type!($given, $T in {
            F32 => f32,
            F64 => f64,
            F16 => $crate::numeric::F16,
            Bf16 => $crate::numeric::Bf16,
            F16x2 => $crate::alu::register::Pair<$crate::numeric::F16>,
            Bf16x2 => $crate::alu::register::Pair<$crate::numeric::Bf16>,
        }, $body)
    };
}

/// Evaluates the expression with `T` standing for the unsigned integer of so many bits: 16, 32 or
/// 64.
macro_rules! for_width {
    ($bits:expr, $T:ident, $body:expr) => {
        match $bits {
            ..=16 => {
                type $T = u16;
                $body
            }
            17..=32 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}

/// A vector operation whose function is sure to be inlined into the loop over the lanes.
macro_rules! vector {
    (|$($argument:ident: $type:ty),+| $body:expr) => {
        $crate::isa::Operation::vector(#[inline(always)] move |$($argument: $type),+| $body)
    };
}
