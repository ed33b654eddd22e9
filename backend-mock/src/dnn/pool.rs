//! Pooling and its gradient, on images that have their channels last.

use rayon::prelude::*;
use twinhal::backend::dnn::Window;
use twinhal::dnn::PoolKind;

use super::array::Array;
use super::pointwise::maximum;
use super::window::{CHANNELS_LAST, Sweep};

pub(super) fn pool(kind: PoolKind, window: &Window, x: &Array, shape: &[usize]) -> Array {
    let (sweep, channels) = (Sweep::new(window, &x.shape, shape), shape[1]);
    let start = if kind == PoolKind::Max { f32::NEG_INFINITY } else { 0.0 };
    let mut y = Array::filled(shape, &CHANNELS_LAST, start);
    y.data.par_chunks_mut(channels).enumerate().for_each(|(position, results)| {
        let share = share(kind, &sweep, position);
        sweep.visit(position, |_, pixel| {
            let pairs = results.iter_mut().zip(&x.data[pixel * channels..]);
            match share {
                Some(share) => pairs.for_each(|(result, x)| *result += x * share),
                None => pairs.for_each(|(result, x)| *result = maximum(*result, *x)),
            }
        });
    });
    y
}

pub(super) fn pool_gradient(kind: PoolKind, window: &Window, x: &Array, dy: &Array) -> Array {
    let (sweep, channels) = (Sweep::new(window, &x.shape, &dy.shape), x.shape[1]);
    let mut dx = Array::filled(&x.shape, &CHANNELS_LAST, 0.0);
    for (position, gradients) in dy.data.chunks(channels).enumerate() {
        let (share, mut pixels) = (share(kind, &sweep, position), Vec::new());
        sweep.visit(position, |_, pixel| pixels.push(pixel));
        for (channel, gradient) in gradients.iter().enumerate() {
            let under = pixels.iter().map(|pixel| pixel * channels + channel);
            if let Some(share) = share {
                under.for_each(|at| dx.data[at] += gradient * share);
            } else if let Some(at) = under.reduce(|a, b| if x.data[b] > x.data[a] { b } else { a })
            {
                dx.data[at] += gradient;
            }
        }
    }
    dx
}

/// The weight of each pixel in an average.
fn share(kind: PoolKind, sweep: &Sweep, position: usize) -> Option<f32> {
    let mut count = 0;
    match kind {
        PoolKind::Max => return None,
        PoolKind::AverageInside => sweep.visit(position, |_, _| count += 1),
        _ => count = sweep.taps(),
    }
    Some((count as f32).recip())
}
