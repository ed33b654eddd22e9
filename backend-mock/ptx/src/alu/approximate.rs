//! The instructions that run on the special function unit.

use super::LaneLoop;
use super::dispatch::wrong_type;
use super::packed::elementwise;
use crate::ir::ApproxFunction::{self, Cos, Ex2, Lg2, Rcp, Rsqrt, Sin, Sqrt, Tanh};
use crate::isa::Type;
use crate::numeric::approximate;

pub(super) fn lane_loop(function: ApproxFunction, ty: Type, flush: bool) -> LaneLoop {
    macro_rules! on_halves {
        ($function:path) => {
            for_type!(ty, [F16, Bf16, F16x2, Bf16x2], |R| {
                elementwise!(vector, R, |a| $function([a]))
            })
        };
    }
    match (function, ty) {
        (Rcp, Type::F32) => vector!(|a: f32| approximate::rcp(a, flush)),
        (Sqrt, Type::F32) => vector!(|a: f32| approximate::sqrt(a, flush)),
        (Rsqrt, Type::F32) => vector!(|a: f32| approximate::rsqrt(a, flush)),
        (Lg2, Type::F32) => vector!(|a: f32| approximate::lg2(a, flush)),
        (Ex2, Type::F32) => vector!(|a: f32| approximate::ex2(a, flush)),
        (Sin, Type::F32) => vector!(|a: f32| approximate::sin(a)),
        (Cos, Type::F32) => vector!(|a: f32| approximate::cos(a)),
        (Tanh, Type::F32) => vector!(|a: f32| approximate::tanh(a)),
        (Rcp, Type::F64) => LaneLoop::scalar(approximate::coarse_rcp),
        (Rsqrt, Type::F64) if flush => LaneLoop::scalar(approximate::coarse_rsqrt),
        (Rsqrt, Type::F64) => LaneLoop::scalar(approximate::refined_rsqrt),
        (Ex2, _) => on_halves!(approximate::half_ex2),
        (Tanh, _) => on_halves!(approximate::half_tanh),
        _ => wrong_type(ty),
    }
}
