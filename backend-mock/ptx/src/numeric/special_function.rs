//! The special function unit's operations, computed to full accuracy. Subnormal operands and
//! results count as zero.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2, TAU};

use super::Float;
use super::single::canonical;

#[inline(always)]
fn accurately(value: f32, function: impl Fn(f64) -> f64) -> f32 {
    canonical(function(value.flushed_if(true).into()) as f32).flushed_if(true)
}

#[inline(always)]
pub(super) fn rcp(value: f32) -> f32 {
    accurately(value, f64::recip)
}

#[inline(always)]
pub(super) fn sqrt(value: f32) -> f32 {
    accurately(value, f64::sqrt)
}

#[inline(always)]
pub(super) fn rsqrt(value: f32) -> f32 {
    accurately(value, |x| x.sqrt().recip())
}

#[inline(always)]
fn power_of_two(x: f64) -> f64 {
    let x = x.clamp(-200.0, 200.0);
    let whole = x.round_ties_even();
    let series = (1..12).rev().fold(1.0, |sum, n| 1.0 + sum * (x - whole) * (LN_2 / f64::from(n)));
    series * f64::from_bits(((whole as i64 + 1023) as u64) << 52)
}

#[inline(always)]
pub(super) fn ex2(value: f32) -> f32 {
    accurately(value, power_of_two)
}

pub(super) fn lg2(value: f32) -> f32 {
    accurately(value, |x| {
        if !(x > 0.0 && x.is_finite()) {
            return if x == 0.0 { f64::NEG_INFINITY } else { x.sqrt() };
        }
        let exponent = ((x * SQRT_2).to_bits() >> 52) as i32 - 1023;
        let fraction = x / power_of_two(exponent.into());
        let z = (fraction - 1.0) / (fraction + 1.0);
        let series = (0..8).rev().fold(0.0, |sum, n| sum * z * z + 1.0 / f64::from(2 * n + 1));
        f64::from(exponent) + 2.0 * LOG2_E * z * series
    })
}

fn sine_of_turns(turns: f64) -> f64 {
    let x = if turns.abs() < 0.5 { turns } else { turns - turns.round() } * TAU;
    x * (1..14).rev().fold(1.0, |sum, n| 1.0 - sum * x * x / f64::from(2 * n * (2 * n + 1)))
}

pub(super) fn sin(turns: f32) -> f32 {
    accurately(turns, sine_of_turns)
}

pub(super) fn cos(turns: f32) -> f32 {
    accurately(turns, |turns| sine_of_turns(turns - turns.round() + 0.25))
}

pub(super) fn tanh(value: f32) -> f32 {
    if value.abs() < 1e-4 {
        return value;
    }
    accurately(value, |x| 1.0 - 2.0 / (power_of_two(2.0 * LOG2_E * x) + 1.0))
}

pub(super) fn upper_word(value: f64, function: impl Fn(f64) -> f64) -> f64 {
    let upper = |value: f64| f64::from_bits(value.to_bits() >> 32 << 32).flushed_if(true);
    let result = function(upper(value));
    upper(if result.is_nan() { f64::from_bits(u64::MAX >> 1) } else { result })
}
