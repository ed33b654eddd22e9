//! Floating-point arithmetic, in every precision.

use super::packed::{FloatRegister, elementwise};
use super::{LaneLoop, approximate};
use crate::ir::{FloatClass, FloatOp, MinMaxMode};
use crate::isa::Type;
use crate::numeric::{Clamp, Float, Format, Mode, Rounding};

/// The NaN with which tensor copies fill the elements that lie outside a tensor.
const OUT_OF_BOUNDS_NAN: u64 = 0x7ff7;

/// Applies a method of [`Mode`]. The plain form is a vector loop, as are all forms that are
/// not in double precision. Those in 16 bits always round to nearest.
macro_rules! in_mode {
    ($R:ty, $mode:ident.$method:ident($($operand:ident),+)) => {
        if $mode == Mode::IEEE {
            elementwise!(vector, $R, |$($operand),+| Mode::IEEE.$method([$($operand),+]))
        } else if const { <$R as FloatRegister>::Element::FORMAT.width() == 16 } {
            elementwise!(vector, $R, |$($operand),+| {
                Mode { rounding: Rounding::NearestEven, ..$mode }.$method([$($operand),+])
            })
        } else if const { <$R as FloatRegister>::Element::FORMAT.width() == 64 } {
            elementwise!(scalar, $R, |$($operand),+| $mode.$method([$($operand),+]))
        } else if $mode == Mode::FLUSH {
            elementwise!(vector, $R, |$($operand),+| Mode::FLUSH.$method([$($operand),+]))
        } else if $mode.flush || $mode.clamp != Clamp::None {
            elementwise!(vector, $R, |$($operand),+| $mode.$method([$($operand),+]))
        } else {
            elementwise!(vector, $R, |$($operand),+| {
                Mode { rounding: $mode.rounding, ..Mode::IEEE }.$method([$($operand),+])
            })
        }
    };
}

/// Like [`in_mode`], for the division and the roots, which vectorize only if rounded to nearest.
macro_rules! in_rounding {
    ($ty:expr, $mode:ident.$method:ident($($operand:ident),+)) => {
        for_type!($ty, [F32, F64], |R| if $mode.rounding == Rounding::NearestEven {
            elementwise!(vector, R, |$($operand),+| {
                Mode { flush: $mode.flush, ..Mode::IEEE }.$method([$($operand),+])
            })
        } else {
            elementwise!(scalar, R, |$($operand),+| $mode.$method([$($operand),+]))
        })
    };
}

pub(super) fn lane_loop(op: FloatOp, ty: Type) -> LaneLoop {
    match op {
        FloatOp::Add { mode, .. } => for_float!(ty, |R| in_mode!(R, mode.add(a, b))),
        FloatOp::Sub { mode, .. } => for_float!(ty, |R| in_mode!(R, mode.sub(a, b))),
        FloatOp::Mul { mode, .. } => for_float!(ty, |R| in_mode!(R, mode.mul(a, b))),
        FloatOp::Fma { mode, negate_product: false, negate_addend: false } => {
            for_float!(ty, |R| in_mode!(R, mode.fma(a, b, c)))
        }
        FloatOp::Fma { mode, negate_product, negate_addend } => {
            for_float!(ty, |R| negated_fma::<R>(mode, negate_product, negate_addend))
        }
        FloatOp::FmaOutOfBounds(mode) => for_type!(ty, [F16, Bf16, F16x2, Bf16x2], |R| {
            elementwise!(scalar, R, |a, b, c| {
                let is_outside = [a, b].iter().any(|it| it.magnitude() == OUT_OF_BOUNDS_NAN);
                if is_outside { Float::from_raw(0) } else { mode.fma([a, b, c]) }
            })
        }),
        FloatOp::Div(mode) => in_rounding!(ty, mode.div(a, b)),
        FloatOp::Rcp(mode) => in_rounding!(ty, mode.rcp(a)),
        FloatOp::Sqrt(mode) => in_rounding!(ty, mode.sqrt(a)),
        FloatOp::Abs { flush } => for_float!(ty, |R| change_sign::<R>(false, flush)),
        FloatOp::Neg { flush } => for_float!(ty, |R| change_sign::<R>(true, flush)),
        FloatOp::Min(mode) => for_float!(ty, |R| min_max::<R>(false, mode)),
        FloatOp::Max(mode) => for_float!(ty, |R| min_max::<R>(true, mode)),
        FloatOp::Copysign => for_width!(ty.bits(), |T| {
            vector!(|sign: T, magnitude: T| sign & !(T::MAX >> 1) | magnitude & T::MAX >> 1)
        }),
        FloatOp::Testp(class) => for_type!(ty, [F32, F64], |F| {
            scalar!(|a: F| is_in_class(class, F::FORMAT, a.magnitude()))
        }),
        FloatOp::Approx { function, flush } => approximate::lane_loop(function, ty, flush),
        FloatOp::DivApprox(division) => vector!(|a: f32, b: f32| division.quotient(a, b)),
        FloatOp::DivFactors(division) => vector!(|a: f32, b: f32| division.factors(a, b)),
    }
}

/// Contraction makes these only of instructions that round to nearest.
fn negated_fma<R: FloatRegister>(
    mode: Mode,
    negate_product: bool,
    negate_addend: bool,
) -> LaneLoop {
    #[inline(always)]
    fn signed<F: Float>(value: F, negate: bool) -> F {
        if negate { value.negated() } else { value }
    }
    macro_rules! fma_in {
        ($mode:expr) => {
            elementwise!(vector, R, |a, b, c| {
                $mode.fma([signed(a, negate_product), b, signed(c, negate_addend)])
            })
        };
    }
    debug_assert_eq!(mode.rounding, Rounding::NearestEven);
    match mode {
        Mode::IEEE => fma_in!(Mode::IEEE),
        _ => fma_in!(Mode { rounding: Rounding::NearestEven, ..mode }),
    }
}

fn change_sign<R: FloatRegister>(negate: bool, flush: bool) -> LaneLoop {
    elementwise!(vector, R, |a| {
        let a = a.flushed_if(flush);
        if negate { a.negated() } else { a.with_sign(0) }
    })
}

fn min_max<R: FloatRegister>(greater: bool, mode: MinMaxMode) -> LaneLoop {
    let MinMaxMode { flush, propagate_nan, xor_signs } = mode;
    if !propagate_nan && !xor_signs {
        return elementwise!(vector, R, |a, b| {
            a.flushed_if(flush).min_max(b.flushed_if(flush), greater)
        });
    }
    elementwise!(vector, R, |a, b| {
        let (x, y) = if xor_signs { (a.with_sign(0), b.with_sign(0)) } else { (a, b) };
        let (x, y) = (x.flushed_if(flush), y.flushed_if(flush));
        match x.min_max(y, greater) {
            _ if propagate_nan && (a.is_nan() || b.is_nan()) => a.propagated(),
            chosen if xor_signs => chosen.with_sign(a.sign() ^ b.sign()),
            chosen => chosen,
        }
    })
}

fn is_in_class(class: FloatClass, format: Format, magnitude: u64) -> bool {
    let (min_normal, infinity) = (format.min_normal(), format.infinity());
    match class {
        FloatClass::Finite => magnitude < infinity,
        FloatClass::Infinite => magnitude == infinity,
        FloatClass::Number => magnitude <= infinity,
        FloatClass::NotANumber => magnitude > infinity,
        FloatClass::Normal => magnitude == 0 || (min_normal..infinity).contains(&magnitude),
        FloatClass::Subnormal => (1..min_normal).contains(&magnitude),
    }
}
