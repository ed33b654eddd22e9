//! What `atom` and `red` compute.

use crate::ir::{Atomic, AtomicOperator};
use crate::isa::{Space, Type};
use crate::numeric::{Bf16, F16, Float, Mode};

/// The new value in memory, from the old one and the instruction's two operands.
pub(crate) type AtomicUpdate = fn(old: u128, first: u128, second: u128) -> u128;

/// What `atomic` does to a value in `space`.
pub(crate) fn atomic_update(atomic: &Atomic, space: Space) -> AtomicUpdate {
    match (space, atomic.ty) {
        // Shared memory keeps the subnormal floats that global memory flushes.
        (Space::Shared, Type::F32) => add::<f32>,
        (_, Type::F32) if atomic.keeps_subnormals => add::<f32>,
        (Space::Shared, Type::F64) => |old, value, _| add::<f64>(value, old, 0),
        _ => update(atomic.operator, atomic.ty).expect("decoding has checked the type"),
    }
}

/// Whether PTX has `operator` for elements of type `ty`.
pub(crate) fn has_atomic(operator: AtomicOperator, ty: Type) -> bool {
    update(operator, ty).is_some()
}

/// Operands come zero-extended, and only as much of the result as was read is written back.
fn update(operator: AtomicOperator, element: Type) -> Option<AtomicUpdate> {
    use AtomicOperator::{
        Add, And, CompareAndSwap, Decrement, Exchange, Increment, Max, Min, Or, Xor,
    };
    use Type::{B16, B32, B64, B128, Bf16x2, F16x2, F32, F64, S32, S64, U32, U64};
    Some(match (operator, element) {
        (And, B32 | B64) => |old, value, _| old & value,
        (Or, B32 | B64) => |old, value, _| old | value,
        (Xor, B32 | B64) => |old, value, _| old ^ value,
        (Exchange, B32 | B64 | B128) => |_, value, _| value,
        (CompareAndSwap, B16 | B32 | B64 | B128) => {
            |old, expected, new| if old == expected { new } else { old }
        }
        (Add, U32 | S32 | U64) => |old, value, _| old.wrapping_add(value),
        (Increment, U32) => |old, limit, _| if old >= limit { 0 } else { old + 1 },
        (Decrement, U32) => |old, limit, _| if old == 0 || old > limit { limit } else { old - 1 },
        (Min, U32 | U64) => |old, value, _| old.min(value),
        (Max, U32 | U64) => |old, value, _| old.max(value),
        (Min, S32) => |old, value, _| (old as i32).min(value as i32) as u128,
        (Max, S32) => |old, value, _| (old as i32).max(value as i32) as u128,
        (Min, S64) => |old, value, _| (old as i64).min(value as i64) as u128,
        (Max, S64) => |old, value, _| (old as i64).max(value as i64) as u128,
        (Add, F32) => {
            |old, value, _| elementwise::<f32>(old, value, |a, b| Mode::FLUSH.add([a, b]))
        }
        // The memory system passes a NaN on as it is, without making it quiet.
        (Add, F64) => |old, value, _| {
            let nan = [value, old].into_iter().find(|&bits| f64::from_raw(bits as u64).is_nan());
            nan.unwrap_or_else(|| add::<f64>(old, value, 0))
        },
        (Add, Type::F16 | F16x2) => add::<F16>,
        (Add, Type::Bf16 | Bf16x2) => add::<Bf16>,
        (Min, Type::F16 | F16x2) => min_max::<F16, false>,
        (Max, Type::F16 | F16x2) => min_max::<F16, true>,
        (Min, Type::Bf16 | Bf16x2) => min_max::<Bf16, false>,
        (Max, Type::Bf16 | Bf16x2) => min_max::<Bf16, true>,
        _ => return None,
    })
}

fn add<F: Float>(old: u128, value: u128, _: u128) -> u128 {
    elementwise::<F>(old, value, |a, b| Mode::IEEE.add([a, b]))
}

fn min_max<F: Float, const GREATER: bool>(old: u128, value: u128, _: u128) -> u128 {
    elementwise::<F>(old, value, |a, b| a.min_max(b, GREATER))
}

/// Combines the floats packed in `a` and `b`. Past the last, both are zero, and so is the result.
fn elementwise<F: Float>(a: u128, b: u128, combine: impl Fn(F, F) -> F) -> u128 {
    let bits = 8 * size_of::<F>();
    let element = |packed: u128, at| F::from_raw((packed >> at) as u64 & u64::MAX >> (64 - bits));
    (0..128)
        .step_by(bits)
        .take_while(|at| (a | b) >> at != 0)
        .map(|at| u128::from(combine(element(a, at), element(b, at)).raw()) << at)
        .sum()
}
