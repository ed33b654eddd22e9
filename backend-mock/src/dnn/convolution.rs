//! Convolutions, as products of a filter and the patches of an image.
//!
//! Images have their channels last. A filter has its output channels last, which makes it a matrix
//! with a row for each element of a patch.

use std::ops::Range;

use twinhal::backend::dnn::{Pass, Window};

use super::array::Array;
use super::product::{Matrix, in_tiles};
use super::window::{CHANNELS_LAST, Sweep};

const OUTPUTS_LAST: [usize; 5] = [2, 3, 4, 1, 0];

/// The positions whose patches a gradient holds at a time.
const BATCH: usize = 512;

/// The order of the axes that the input with this index has to be dense in.
pub(super) fn input_order(pass: Pass, index: usize) -> &'static [usize] {
    let [_, filter, _] = pass.roles(0, 1, 2);
    if index == filter { &OUTPUTS_LAST } else { &CHANNELS_LAST }
}

pub(super) fn convolve(
    (pass, window, groups): (Pass, &Window, usize),
    [first, second]: [&Array; 2],
    shape: &[usize],
) -> Array {
    let [x, w, y] = pass.roles(&first.shape[..], &second.shape[..], shape);
    let sweep = Sweep::new(window, x, y);
    let layer =
        Layer { patch: sweep.taps() * w[1], sweep, groups, inputs: w[1], outputs: w[0] / groups };
    let mut result = Array::filled(shape, input_order(pass, 2), 0.0);
    let (first, second) = (&first.data[..], &second.data[..]);
    match pass {
        Pass::Forward => layer.forward(first, second, &mut result.data),
        Pass::DataGradient => layer.data_gradient(first, second, &mut result.data),
        Pass::WeightGradient => layer.weight_gradient(first, second, &mut result.data),
    }
    result
}

/// The sizes are those of one group.
struct Layer {
    sweep: Sweep,
    groups: usize,
    inputs: usize,
    outputs: usize,
    patch: usize,
}

impl Layer {
    fn forward(&self, x: &[f32], w: &[f32], y: &mut [f32]) {
        in_tiles(y, [self.groups, self.outputs], |positions, group, columns| {
            let patches = self.patches(x, positions, group);
            Matrix::row_major(&patches, self.patch).times(self.share(w, group).columns(columns))
        });
    }

    fn data_gradient(&self, dy: &[f32], w: &[f32], dx: &mut [f32]) {
        for (positions, group) in self.batches(dy) {
            let dy = self.share(dy, group).rows(positions.clone());
            let patches = dy.times(self.share(w, group).transposed());
            self.pair(positions, group, |patch, image| add(&mut dx[image], &patches[patch]));
        }
    }

    fn weight_gradient(&self, x: &[f32], dy: &[f32], dw: &mut [f32]) {
        for (positions, group) in self.batches(dy) {
            let patches = self.patches(x, positions.clone(), group);
            let patches = Matrix::row_major(&patches, self.patch).transposed();
            let part = patches.times(self.share(dy, group).rows(positions));
            let rows = dw.chunks_mut(self.outputs).skip(group).step_by(self.groups);
            rows.zip(part.chunks(self.outputs)).for_each(|(row, part)| add(row, part));
        }
    }

    /// The columns of one group, in a filter or a result.
    fn share<'a>(&self, data: &'a [f32], group: usize) -> Matrix<'a> {
        let columns = group * self.outputs..(group + 1) * self.outputs;
        Matrix::row_major(data, self.groups * self.outputs).columns(columns)
    }

    fn batches(&self, y: &[f32]) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let (groups, positions) = (self.groups, y.len() / self.groups / self.outputs);
        let batches = (0..positions).step_by(BATCH).map(move |at| at..positions.min(at + BATCH));
        batches.flat_map(move |batch| (0..groups).map(move |group| (batch.clone(), group)))
    }

    /// A row for each position, with the elements of `x` that are under the filter there.
    fn patches(&self, x: &[f32], positions: Range<usize>, group: usize) -> Vec<f32> {
        let mut patches = vec![0.0; positions.len() * self.patch];
        self.pair(positions, group, |patch, image| patches[patch].copy_from_slice(&x[image]));
        patches
    }

    /// Pairs the channels at each tap of each patch with those of the pixel under it.
    fn pair(
        &self,
        positions: Range<usize>,
        group: usize,
        mut visit: impl FnMut(Range<usize>, Range<usize>),
    ) {
        let channels = |start: usize| start..start + self.inputs;
        for (row, position) in positions.enumerate() {
            self.sweep.visit(position, |tap, pixel| {
                let in_image = (pixel * self.groups + group) * self.inputs;
                visit(channels(row * self.patch + tap * self.inputs), channels(in_image));
            });
        }
    }
}

fn add(totals: &mut [f32], terms: &[f32]) {
    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
}
