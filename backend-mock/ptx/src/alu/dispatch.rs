//! Going from a type named in the text to code made for that type.
//!
//! The macros take what looks like a closure over a type, `|T| expression`, and evaluate the
//! expression with `T` standing for the right Rust type.

use crate::isa::Type;

pub(super) fn wrong_type(given: Type) -> ! {
    unreachable!("decoding has let the opcode have type .{}", given.name())
}

/// Drops the sign of an integer type, so that instructions that ignore it are compiled only once.
pub(super) fn unsigned(ty: Type) -> Type {
    match ty {
        Type::S16 => Type::U16,
        Type::S32 => Type::U32,
        Type::S64 => Type::U64,
        other => other,
    }
}

/// Takes a bit type for the unsigned integer of its width.
pub(super) fn numeric(ty: Type) -> Type {
    match ty {
        Type::B16 => Type::U16,
        Type::B32 => Type::U32,
        Type::B64 => Type::U64,
        other => other,
    }
}

/// The Rust type that holds one lane of each [`Type`], under the same name.
pub(super) mod lane_of {
    use crate::alu::packed::Pair;
    pub(in crate::alu) use crate::numeric::{Bf16, F16};

    macro_rules! aliases {
        ($($name:ident = $rust:ty),*) => { $(pub(in crate::alu) type $name = $rust;)* };
    }

    aliases!(Pred = bool, B16 = u16, B32 = u32, B64 = u64);
    aliases!(U16 = u16, U32 = u32, U64 = u64, S16 = i16, S32 = i32, S64 = i64);
    aliases!(F32 = f32, F64 = f64, F16x2 = Pair<F16>, Bf16x2 = Pair<Bf16>);
}

/// Dispatches over the listed types, which are all that decoding allows.
macro_rules! for_type {
    ($given:expr, [$($name:ident),+], |$T:ident| $body:expr) => {
        match $given {
            $($crate::isa::Type::$name => {
                type $T = $crate::alu::dispatch::lane_of::$name;
                $body
            })+
            other => $crate::alu::dispatch::wrong_type(other),
        }
    };
}

macro_rules! for_integer {
    ($given:expr, |$T:ident| $body:expr) => {
        for_type!($given, [U16, U32, U64, S16, S32, S64], |$T| $body)
    };
}

macro_rules! for_float {
    ($given:expr, |$T:ident| $body:expr) => {
        for_type!($given, [F32, F64, F16, Bf16, F16x2, Bf16x2], |$T| $body)
    };
}

/// Dispatches to the unsigned integer of so many bits: 16, 32 or 64.
macro_rules! for_width {
    ($bits:expr, |$T:ident| $body:expr) => {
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

/// A vectorized loop, whose lane function is sure to be inlined into it.
macro_rules! vector {
    (|$($argument:ident: $type:ty),+| $body:expr) => {
        $crate::alu::LaneLoop::vector(#[inline(always)] move |$($argument: $type),+| $body)
    };
}

/// A loop over the active lanes only.
macro_rules! scalar {
    (|$($argument:ident: $type:ty),+| $body:expr) => {
        $crate::alu::LaneLoop::scalar(move |$($argument: $type),+| $body)
    };
}
