//! Attention, a band of queries at a time.

use rayon::prelude::*;

use super::array::Array;
use super::pointwise::maximum;
use super::product::Matrix;

const BAND: usize = 64;

pub(super) fn attend(
    (causal, scale): (bool, f32),
    [q, k, v]: [&Array; 3],
    lengths: Option<&Array>,
    shape: &[usize],
) -> Array {
    let (heads, queries, width, keys) = (shape[1], shape[2], shape[3], k.shape[2]);
    let mut result = Array::zeros(shape);
    result.data.par_chunks_mut(queries * width).enumerate().for_each(|(index, results)| {
        let (batch, head) = (index / heads, index % heads);
        let [q, k, v] = [q, k, v].map(|x| {
            Matrix::inside(x, batch * x.strides[0] + head / (heads / x.shape[1]) * x.strides[1])
        });
        let length = lengths.map_or(keys, |lengths| keys.min(lengths.data[batch] as usize));
        results.par_chunks_mut(BAND * width).enumerate().for_each(|(band, results)| {
            let rows = band * BAND..band * BAND + results.len() / width;
            let mut scores = q.rows(rows.clone()).times(k.transposed());
            for (query, scores) in rows.zip(scores.chunks_mut(keys)) {
                let (seen, hidden) =
                    scores.split_at_mut(if causal { length.min(query + 1) } else { length });
                softmax(seen, scale);
                hidden.fill(0.0);
            }
            results.copy_from_slice(&Matrix::row_major(&scores, keys).times(v));
        });
    });
    result
}

fn softmax(scores: &mut [f32], scale: f32) {
    let greatest = scores.iter().map(|score| score * scale).fold(f32::NEG_INFINITY, maximum);
    scores.iter_mut().for_each(|score| *score = (*score * scale - greatest).exp());
    let total: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}
