//! `cvt`.
//!
//! Most loops here work on whole registers whatever the types' widths, so that one serves many. They go by way
//! of double precision, which holds every other format and every 32-bit integer exactly.

use super::LaneLoop;
use super::dispatch::wrong_type;
use super::packed::Pair;
use crate::ir::Conversion;
use crate::isa::Type;
use crate::lanes::LaneValue;
use crate::numeric::convert::{self, Integer};
use crate::numeric::{Bf16, Clamp, F16, Float, Format, Half, Mode, Rounding};

/// Dispatches on a floating-point type. `T` holds its bits, and `format()` is a constant for the two wide ones.
macro_rules! for_format {
    ($ty:expr, |$T:ident, $format:ident| $body:expr) => {
        match format($ty) {
            Format::F64 => for_format!(@ $T = u64, $format = Format::F64, $body),
            Format::F32 => for_format!(@ $T = u32, $format = Format::F32, $body),
            other => for_format!(@ $T = u16, $format = other.narrow(), $body),
        }
    };
    (@ $T:ident = $bits:ty, $format:ident = $value:expr, $body:expr) => {{
        type $T = $bits;
        let $format = move || $value;
        $body
    }};
}

pub(super) fn lane_loop(conversion: Conversion, to: Type, from: Type) -> LaneLoop {
    let types = Types { to, from };
    match conversion {
        Conversion::Integer { saturate: false } => between_integers(to.integer(), from.integer()),
        Conversion::Integer { saturate: true } => {
            let (to, from) = (to.integer(), from.integer());
            types.general(move |a| to.saturate(from.wrap(a)) as u64)
        }
        Conversion::IntegerToFloat(mode) => types.integer_to_float(mode),
        Conversion::FloatToInteger(mode) => types.float_to_integer(mode),
        Conversion::Float(mode) => types.between_floats(mode),
        Conversion::RoundToIntegral(mode) => types.round_to_integral(mode),
        Conversion::SmallFloat { mode, finite } => types.small_float(mode, finite),
        Conversion::TiesAway { finite } => vector!(|a: u32| convert::tf32_ties_away(a, finite)),
        Conversion::Pack => pack(to.integer()),
    }
}

fn format(ty: Type) -> Format {
    ty.format().unwrap_or_else(|| wrong_type(ty))
}

fn between_integers(to: Integer, from: Integer) -> LaneLoop {
    match (to.bits, from.bits) {
        (64, 64) => vector!(|a: u64| a),
        (64, _) if from.signed => vector!(|a: u32| i64::from(from.extend(a) as i32)),
        (64, _) => vector!(|a: u32| u64::from(from.extend(a))),
        (_, 64) => vector!(|a: u64| to.extend(a as u32)),
        _ => vector!(|a: u32| to.extend(from.extend(a))),
    }
}

fn pack(to: Integer) -> LaneLoop {
    let narrow = move |a: i32| to.saturate(a.into()) as u32 & ((1 << to.bits) - 1);
    let pair = move |high: i32, low: i32| narrow(high) << to.bits | narrow(low);
    match to.bits {
        16 => LaneLoop::scalar(pair),
        _ => scalar!(|high: i32, low: i32, rest: u32| rest << (2 * to.bits) | pair(high, low)),
    }
}

#[derive(Clone, Copy)]
struct Types {
    to: Type,
    from: Type,
}

impl Types {
    /// A scalar loop around a function from the argument's bits to the result's.
    fn general(self, function: impl Fn(u64) -> u64 + Send + Sync + 'static) -> LaneLoop {
        self.boxed(Box::new(function))
    }

    fn boxed(self, function: Box<dyn Fn(u64) -> u64 + Send + Sync>) -> LaneLoop {
        let mask = u64::MAX >> (64 - self.from.bits());
        match (self.to.bits(), self.from.bits()) {
            (64, 64) => scalar!(|a: u64| function(a)),
            (64, _) => scalar!(|a: u32| function(u64::from(a) & mask)),
            (_, 64) => scalar!(|a: u64| function(a) as u32),
            _ => scalar!(|a: u32| function(u64::from(a) & mask) as u32),
        }
    }

    fn integer_to_float(self, mode: Mode) -> LaneLoop {
        let (to, from) = (format(self.to), self.from.integer());
        let plain = mode.rounding == Rounding::NearestEven && mode.clamp == Clamp::None;
        match (self.to, self.from) {
            (Type::F32 | Type::F64, Type::U32 | Type::U64 | Type::S64) if plain => {
                for_type!(self.to, [F32, F64], |F| {
                    for_type!(self.from, [U32, U64, S64], |T| vector!(|a: T| a as F))
                })
            }
            (Type::F32, _) if plain => vector!(|a: u32| from.extend(a) as i32 as f32),
            (Type::F64, _) if plain => vector!(|a: u32| f64::from(from.extend(a) as i32)),
            _ if from.bits < 64 => for_format!(self.to, |T, to| vector!(|a: u32| {
                let (signed, unsigned) = (from.extend(a) as i32, from.extend(a));
                let value = if from.signed { signed.into() } else { unsigned.into() };
                T::from_register(mode.clamp.apply(to(), to().round_double(value, mode.rounding)))
            })),
            _ => self.general(move |a| convert::integer_to_float(from.wrap(a), to, mode)),
        }
    }

    fn float_to_integer(self, mode: Mode) -> LaneLoop {
        let to = self.to.integer();
        let (min, max) = (to.min() as f64, to.max() as f64);
        let of_nan = convert::nan_to_integer(format(self.from), to) as u64;
        for_format!(self.from, |F, from| match to.bits {
            64 => vector!(|a: F| match convert::float_to_whole(a.to_register(), from(), mode) {
                whole if whole.is_nan() => of_nan,
                whole if to.signed => whole as i64 as u64,
                whole => whole as u64,
            }),
            _ => vector!(|a: F| {
                let whole = convert::float_to_whole(a.to_register(), from(), mode);
                if whole.is_nan() {
                    of_nan as u32
                } else {
                    convert::low_word(whole.max(min).min(max))
                }
            }),
        })
    }

    fn round_to_integral(self, mode: Mode) -> LaneLoop {
        match format(self.to) {
            Format::F32 if mode.clamp == Clamp::None => vector!(|a: f32| {
                let whole = convert::integral(a.flushed_if(mode.flush), mode.rounding) as f32;
                if a.is_nan() { a.propagated() } else { whole }
            }),
            _ => for_format!(self.to, |F, format| {
                vector!(|a: F| F::from_register(convert::float_to_integral(
                    a.to_register(),
                    format(),
                    mode
                )))
            }),
        }
    }

    fn between_floats(self, mode: Mode) -> LaneLoop {
        let is_ieee = mode == Mode::IEEE;
        match (self.to, self.from) {
            (Type::F32, Type::F32) | (Type::F64, Type::F64) if is_ieee => self.general(|a| a),
            (Type::F32, Type::F32) => {
                vector!(|a: f32| Mode { rounding: Rounding::NearestEven, ..mode }.add([a, -0.0]))
            }
            (Type::F32, Type::F16) if mode.clamp == Clamp::None => LaneLoop::vector(F16::widen),
            (Type::F32, Type::Bf16) if !mode.flush => LaneLoop::vector(Bf16::widen),
            (Type::F16, Type::F32) if is_ieee => LaneLoop::vector(F16::nearest),
            (Type::Bf16, Type::F32) if is_ieee => LaneLoop::vector(Bf16::nearest),
            (Type::F64, Type::F32) if is_ieee => LaneLoop::vector(convert::single_to_double),
            (Type::F32, Type::F64) if is_ieee => LaneLoop::vector(convert::double_to_single),
            _ => for_format!(self.to, |T, to| for_format!(self.from, |F, from| {
                vector!(|a: F| T::from_register(convert::float_to_float(
                    a.to_register(),
                    from(),
                    to(),
                    mode
                )))
            })),
        }
    }

    fn small_float(self, mode: Mode, finite: bool) -> LaneLoop {
        let (to, from) = (format(self.to), format(self.from));
        let is_plain = mode == Mode::IEEE && !finite;
        macro_rules! one {
            ($bits:expr, $from:expr) => {
                convert::small_float($bits.into(), $from, to.narrow(), mode, finite) as u32
            };
        }
        match self.to {
            Type::Tf32 | Type::F16 | Type::Bf16 => {
                let shift = self.to.bits() - to.width();
                vector!(|a: u32| one!(a, Format::F32) << shift)
            }
            _ if self.from.is_packed() => vector!(|a: u32| {
                let [high, low] = [a >> from.width(), a];
                let mask = (1 << from.width()) - 1;
                one!(high & mask, from.narrow()) << to.width() | one!(low & mask, from.narrow())
            }),
            Type::F16x2 if is_plain => nearest_pair::<F16>(),
            Type::Bf16x2 if is_plain => nearest_pair::<Bf16>(),
            _ => vector!(|high: u32, low: u32| one!(high, Format::F32) << to.width()
                | one!(low, Format::F32)),
        }
    }
}

fn nearest_pair<H: Half>() -> LaneLoop {
    vector!(|high: f32, low: f32| Pair::new(H::nearest(low), H::nearest(high)))
}
