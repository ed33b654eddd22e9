//! Comparisons and selects.

use super::dispatch::numeric;
use super::lane_loop::LaneResults;
use super::{LaneLoop, words};
use crate::ir::{BoolOp, CompareOp, Comparison, Relation};
use crate::isa::Type;
use crate::lanes::{LaneValue, Words};
use crate::numeric::{Bf16, F16, Float, Format, Half};

const LESS: u32 = Relation::LESS as u32;
const EQUAL: u32 = Relation::EQUAL as u32;
const GREATER: u32 = Relation::GREATER as u32;
const UNORDERED: u32 = Relation::UNORDERED as u32;

pub(super) fn lane_loop(op: CompareOp, ty: Type) -> LaneLoop {
    match op {
        CompareOp::Setp { comparison, paired: true } => general(comparison, ty, |[p, q]| (p, q)),
        CompareOp::Setp { comparison, paired: false } => set_predicate(comparison, ty),
        CompareOp::Set { comparison, to } => set(comparison, ty, to),
        CompareOp::Selp if ty.bits() == 64 => {
            vector!(|a: Words, b: Words, p: bool| words::each(a, b, |a, b| if p { a } else { b }))
        }
        CompareOp::Selp if ty.bits() == 16 => {
            vector!(|a: u16, b: u16, p: bool| if p { a } else { b })
        }
        CompareOp::Selp => vector!(|a: u32, b: u32, p: bool| if p { a } else { b }),
        CompareOp::Slct { by, flush } => {
            let relation = Relation(Relation::GREATER | Relation::EQUAL);
            let comparison = Comparison { relation, flush, combine: None };
            for_width!(ty.bits(), |T| scalar!(|a: T, b: T, c: u32| {
                if evaluate(comparison, by, c.into(), 0)[0] { a } else { b }
            }))
        }
    }
}

#[inline(always)]
pub(super) fn holds<T: PartialOrd>(relation: Relation, a: T, b: T) -> bool {
    let otherwise = if a == b { EQUAL } else { UNORDERED };
    let not_less = if a > b { GREATER } else { otherwise };
    u32::from(relation.0) & if a < b { LESS } else { not_less } != 0
}

#[inline(always)]
fn holds_of_floats<F: Float>(relation: Relation, a: F, b: F, flush: bool) -> bool {
    holds(relation, a.flushed_if(flush).to_host(), b.flushed_if(flush).to_host())
}

pub(super) fn combine(op: BoolOp, a: bool, b: bool) -> bool {
    match op {
        BoolOp::And => a & b,
        BoolOp::Or => a | b,
        BoolOp::Xor => a ^ b,
    }
}

fn set_predicate(comparison: Comparison, ty: Type) -> LaneLoop {
    let Comparison { relation, flush, combine } = comparison;
    match numeric(ty) {
        _ if combine.is_some() || ty.is_packed() => general(comparison, ty, |[p, _]| p),
        Type::F16 | Type::Bf16 | Type::F32 | Type::F64 => {
            for_type!(ty, [F16, Bf16, F32, F64], |F| {
                vector!(|a: F, b: F| holds_of_floats(relation, a, b, flush))
            })
        }
        Type::S32 => compare_words::<i32>(relation),
        Type::U32 => compare_words::<u32>(relation),
        Type::S64 => compare_pairs::<true>(relation),
        Type::U64 => compare_pairs::<false>(relation),
        ty => for_type!(ty, [U16, S16], |T| vector!(|a: T, b: T| holds(relation, a, b))),
    }
}

/// Every loop and bounds test is one of these, so each relation gets a loop of its own.
fn compare_words<T: LaneValue + Ord>(relation: Relation) -> LaneLoop {
    match [LESS, EQUAL, GREATER].map(|outcome| u32::from(relation.0) & outcome != 0) {
        [true, false, false] => vector!(|a: T, b: T| a < b),
        [true, true, false] => vector!(|a: T, b: T| a <= b),
        [false, false, true] => vector!(|a: T, b: T| a > b),
        [false, true, true] => vector!(|a: T, b: T| a >= b),
        [false, true, false] => vector!(|a: T, b: T| a == b),
        _ => vector!(|a: T, b: T| a != b),
    }
}

fn compare_pairs<const SIGNED: bool>(relation: Relation) -> LaneLoop {
    let [less, equal, greater] =
        [LESS, EQUAL, GREATER].map(|outcome| u32::from(relation.0) & outcome != 0);
    let [not_less, unequal, not_greater] = [less, equal, greater].map(|holds| u32::from(!holds));
    match (less == greater, equal == greater) {
        (true, _) => vector!(|a: Words, b: Words| u32::from(words::are_equal(a, b)) ^ unequal),
        (_, true) => {
            vector!(|a: Words, b: Words| u32::from(words::is_less::<SIGNED>(a, b)) ^ not_less)
        }
        _ => vector!(|a: Words, b: Words| u32::from(words::is_less::<SIGNED>(b, a)) ^ not_greater),
    }
}

/// True is one as a float, and all ones as an integer.
fn set(comparison: Comparison, from: Type, to: Type) -> LaneLoop {
    let ones = if from.is_packed() { 0xffff } else { u32::MAX };
    let truth = to.format().map_or(ones, |format| format.one() as u32);
    let upper_truth = if from.is_packed() { truth << 16 } else { 0 };
    let word = move |[lower, upper]: [bool; 2]| {
        (u32::from(lower) * truth) | (u32::from(upper) * upper_truth)
    };
    match from.format().filter(|_| comparison.combine.is_none()) {
        Some(Format::F16) => return on_halves::<F16>(comparison, word),
        Some(Format::BF16) => return on_halves::<Bf16>(comparison, word),
        _ => {}
    }
    match to.bits() {
        16 => general(comparison, from, move |outcomes| word(outcomes) as u16),
        _ => general(comparison, from, word),
    }
}

/// Compares both halves of registers, and gives `result` the outcomes.
fn on_halves<H: Half>(
    Comparison { relation, flush, .. }: Comparison,
    result: impl Fn([bool; 2]) -> u32 + Clone + Send + Sync + 'static,
) -> LaneLoop {
    vector!(|a: u32, b: u32| {
        let lower = holds_of_floats(relation, H::new(a as u16), H::new(b as u16), flush);
        result([
            lower,
            holds_of_floats(relation, H::new((a >> 16) as u16), H::new((b >> 16) as u16), flush),
        ])
    })
}

/// Any comparison. `result` is given the two outcomes, each combined with the predicate if any.
fn general<R: LaneResults>(
    comparison: Comparison,
    ty: Type,
    result: impl Fn([bool; 2]) -> R + Send + Sync + 'static,
) -> LaneLoop {
    for_width!(ty.bits(), |T| {
        let outcomes = move |a: T, b: T| evaluate(comparison, ty, a.to_register(), b.to_register());
        match comparison.combine {
            None => scalar!(|a: T, b: T| result(outcomes(a, b))),
            Some(op) => {
                scalar!(|a: T, b: T, c: bool| result(outcomes(a, b).map(|t| combine(op, t, c))))
            }
        }
    })
}

/// The outcomes for the lower and upper halves of packed operands, or else the outcome and its
/// opposite.
fn evaluate(Comparison { relation, flush, .. }: Comparison, ty: Type, a: u64, b: u64) -> [bool; 2] {
    let outcome = |a, b| match ty {
        Type::F16 | Type::F16x2 => {
            holds_of_floats(relation, F16::from_raw(a), F16::from_raw(b), flush)
        }
        Type::Bf16 | Type::Bf16x2 => {
            holds_of_floats(relation, Bf16::from_raw(a), Bf16::from_raw(b), flush)
        }
        Type::F32 => holds_of_floats(relation, f32::from_raw(a), f32::from_raw(b), flush),
        Type::F64 => holds(relation, f64::from_raw(a), f64::from_raw(b)),
        _ if ty.is_signed() => holds(relation, a ^ 1 << (ty.bits() - 1), b ^ 1 << (ty.bits() - 1)),
        _ => holds(relation, a, b),
    };
    let first = outcome(a, b);
    [first, if ty.is_packed() { outcome(a >> 16, b >> 16) } else { !first }]
}
