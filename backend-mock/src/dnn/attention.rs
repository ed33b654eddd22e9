//! Attention and its gradients, a band of queries at a time.

use std::ops::Range;

use rayon::prelude::*;
use twinhal::backend::dnn::Scoring;

use super::array::Array;
use super::pointwise::maximum;
use super::product::Matrix;

const BAND: usize = 64;

pub(super) struct Attention<'a> {
    pub(super) scoring: Scoring,
    pub(super) q: &'a Array,
    pub(super) k: &'a Array,
    pub(super) v: &'a Array,
    pub(super) lengths: Option<&'a Array>,
}

/// Throughout, a `head` is counted across the whole batch.
impl Attention<'_> {
    pub(super) fn result(&self, shape: &[usize]) -> Array {
        let (queries, width, keys) = (shape[2], shape[3], self.k.shape[2]);
        let mut result = Array::zeros(shape);
        result.data.par_chunks_mut(queries * width).enumerate().for_each(|(head, results)| {
            results.par_chunks_mut(BAND * width).enumerate().for_each(|(band, results)| {
                let weights = self.weights(head, band * BAND..queries.min((band + 1) * BAND));
                let values = self.matrix(self.v, head);
                results.copy_from_slice(&Matrix::row_major(&weights, keys).times(values));
            });
        });
        result
    }

    pub(super) fn gradients(&self, dy: &Array) -> [Array; 3] {
        let groups = self.k.shape[0] * self.k.shape[1];
        let of_group = |group| self.group_gradients(dy, group);
        let parts: Vec<_> = (0..groups).into_par_iter().map(of_group).collect();
        [(0, self.q), (1, self.k), (2, self.v)].map(|(n, of)| {
            let data = parts.iter().flat_map(|part| &part[n]).copied().collect();
            Array { data, ..Array::zeros(&of.shape) }
        })
    }

    /// The gradients of the queries, keys and values of heads that share the last two.
    fn group_gradients(&self, dy: &Array, group: usize) -> [Vec<f32>; 3] {
        let (queries, keys) = (self.q.shape[2], self.k.shape[2]);
        let members = self.q.shape[1] / self.k.shape[1];
        let [mut dk, mut dv] = [self.k, self.v].map(|x| vec![0.0; keys * x.shape[3]]);
        let mut dq = Vec::new();
        for head in group * members..(group + 1) * members {
            let [q, k, v, dy] = [self.q, self.k, self.v, dy].map(|x| self.matrix(x, head));
            for rows in (0..queries).step_by(BAND).map(|first| first..queries.min(first + BAND)) {
                let (q, dy) = (q.rows(rows.clone()), dy.rows(rows.clone()));
                let (weights, mut slopes) = (self.weights(head, rows), dy.times(v.transposed()));
                for (slopes, weights) in slopes.chunks_mut(keys).zip(weights.chunks(keys)) {
                    softmax_gradient(slopes, weights, self.scoring.scale.get());
                }
                let [weights, slopes] = [&weights, &slopes].map(|x| Matrix::row_major(x, keys));
                dq.extend(slopes.times(k));
                add(&mut dk, slopes.transposed().times(q));
                add(&mut dv, weights.transposed().times(dy));
            }
        }
        [dq, dk, dv]
    }

    /// For each of these queries, a row with the weight of every key.
    fn weights(&self, head: usize, queries: Range<usize>) -> Vec<f32> {
        let (batch, keys) = (head / self.q.shape[1], self.k.shape[2]);
        let length = self.lengths.map_or(keys, |lengths| keys.min(lengths.data[batch] as usize));
        let [q, k] = [self.q, self.k].map(|x| self.matrix(x, head));
        let mut scores = q.rows(queries.clone()).times(k.transposed());
        for (query, scores) in queries.zip(scores.chunks_mut(keys)) {
            let seen = if self.scoring.causal { length.min(query + 1) } else { length };
            softmax(&mut scores[..seen], self.scoring.scale.get());
            scores[seen..].fill(0.0);
        }
        scores
    }

    fn matrix<'a>(&self, x: &'a Array, head: usize) -> Matrix<'a> {
        let heads = self.q.shape[1];
        let own = head % heads / (heads / x.shape[1]);
        Matrix::inside(x, head / heads * x.strides[0] + own * x.strides[1])
    }
}

fn softmax(scores: &mut [f32], scale: f32) {
    let greatest = scores.iter().map(|score| score * scale).fold(f32::NEG_INFINITY, maximum);
    scores.iter_mut().for_each(|score| *score = (*score * scale - greatest).exp());
    let total: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}

/// Turns the gradient of `weights` into that of the scores that they came from.
fn softmax_gradient(slopes: &mut [f32], weights: &[f32], scale: f32) {
    let mean: f32 = slopes.iter().zip(weights).map(|(slope, weight)| slope * weight).sum();
    for (slope, weight) in slopes.iter_mut().zip(weights) {
        *slope = (*slope - mean) * weight * scale;
    }
}

fn add(totals: &mut [f32], terms: Vec<f32>) {
    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
}
