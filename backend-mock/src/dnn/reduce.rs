//! Reductions.

use twinhal::Result;
use twinhal::dnn::Reduction;

use super::array::Array;
use super::pointwise::{maximum, minimum};
use super::rows::Rows;
use super::unknown;

/// Reduces `x` to `shape`. Sums are kept in `f64`, so that a long one is as accurate as a GPU's,
/// which adds in a tree.
pub(super) fn reduce(how: Reduction, x: &Array, shape: &[usize]) -> Result<Array> {
    let count = (x.shape.iter().product::<usize>() / shape.iter().product::<usize>()) as f64;
    let extreme = |pick: fn(f32, f32) -> f32| move |all: f64, x| pick(all as f32, x).into();
    Ok(match how {
        Reduction::Sum => fold(x, shape, 0.0, |all, x| all + f64::from(x), |all| all),
        Reduction::Mean => fold(x, shape, 0.0, |all, x| all + f64::from(x), |all| all / count),
        Reduction::Product => fold(x, shape, 1.0, |all, x| all * f64::from(x), |all| all),
        Reduction::Min => fold(x, shape, f64::INFINITY, extreme(minimum), |all| all),
        Reduction::Max => fold(x, shape, f64::NEG_INFINITY, extreme(maximum), |all| all),
        Reduction::AbsMax => fold(x, shape, 0.0, extreme(|a, x| maximum(a, x.abs())), |all| all),
        Reduction::L1 => fold(x, shape, 0.0, |all, x| all + f64::from(x.abs()), |all| all),
        Reduction::L2 => fold(x, shape, 0.0, |all, x| all + f64::from(x * x), f64::sqrt),
        other => return Err(unknown(other)),
    })
}

fn fold(
    x: &Array,
    shape: &[usize],
    start: f64,
    step: impl Fn(f64, f32) -> f64,
    finish: impl Fn(f64) -> f64,
) -> Array {
    let mut result = Array::filled(shape, &x.order, 0.0);
    let stretch = |(&stride, &len): (&usize, &usize)| if len == 1 { 0 } else { stride };
    let stretched: Vec<_> = result.strides.iter().zip(shape).map(stretch).collect();
    let mut totals = vec![start; result.data.len()];
    let rows = Rows::new(&x.shape, &x.order, [&x.strides, &stretched]);
    rows.elements().for_each(|[from, to]| totals[to] = step(totals[to], x.data[from]));
    result.data = totals.into_iter().map(|total| finish(total) as f32).collect();
    result
}
