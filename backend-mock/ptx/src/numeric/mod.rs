//! The GPU's arithmetic on single values.
//!
//! Everything here is a pure function of its operands' bits. The host contributes only the
//! operations that IEEE 754 defines exactly (add, multiply, divide, square root, fused
//! multiply-add), and never a NaN's payload, so results are the same on every machine. The
//! functions that common instructions use have no data-dependent loops or calls, which lets a loop
//! over a warp's lanes compile to vector code.

pub(crate) mod approximate;
pub(crate) mod convert;
pub(crate) mod dot;
mod double;
mod exact;
mod float;
mod format;
mod half;
mod single;
mod special_function;

pub(crate) use exact::{Exact, Rounding};
pub(crate) use float::{Clamp, Divide, Float, Mode};
pub(crate) use format::Format;
pub(crate) use half::{Bf16, F16, Half};
