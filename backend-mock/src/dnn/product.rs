//! Matrix products, in tiles that threads share out.

use std::ops::Range;

use rayon::prelude::*;

use super::array::Array;
use super::rows::Rows;

/// Fixed, so that no result depends on the number of threads.
const TILE_ROWS: usize = 112;
const TILE_COLUMNS: usize = 256;

/// A strided matrix that lies inside its slice.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix<'a> {
    data: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub(super) fn new(data: &'a [f32], shape: [usize; 2], strides: [usize; 2]) -> Self {
        let last = (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1];
        Self { data: &data[..=last], shape, strides }
    }

    pub(super) fn row_major(data: &'a [f32], columns: usize) -> Self {
        Self::new(data, [data.len() / columns, columns], [columns, 1])
    }

    /// The last two axes of `array`, from `offset` on.
    pub(super) fn inside(array: &'a Array, offset: usize) -> Self {
        let last_two = |list: &[usize]| [list[list.len() - 2], list[list.len() - 1]];
        Self::new(&array.data[offset..], last_two(&array.shape), last_two(&array.strides))
    }

    pub(super) fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { shape: [columns, rows], strides: [across, down], ..self }
    }

    pub(super) fn rows(self, rows: Range<usize>) -> Self {
        let data = &self.data[rows.start * self.strides[0]..];
        Self::new(data, [rows.len(), self.shape[1]], self.strides)
    }

    pub(super) fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }

    /// `self × other`, in row-major order.
    #[rustfmt::skip]
    pub(super) fn times(self, other: Matrix<'_>) -> Vec<f32> {
        let ([m, k], [rows, n]) = (self.shape, other.shape);
        assert_eq!(k, rows, "the safe layer checks the shapes of a product");
        let mut result = vec![0.0; m * n];
        let [a_down, a_across] = self.strides.map(usize::cast_signed);
        let [b_down, b_across] = other.strides.map(usize::cast_signed);
        let (a, b, c) = (self.data.as_ptr(), other.data.as_ptr(), result.as_mut_ptr());
        // SAFETY: each of the three matrices lies inside its slice, and the result's is exclusive.
        unsafe {
            gemm::gemm(
                m, n, k,
                c, 1, n.cast_signed(), false,
                a, a_across, a_down,
                b, b_across, b_down,
                0.0, 1.0, false, false, false,
                gemm::Parallelism::None,
            );
        }
        result
    }
}

/// Fills `result`, whose rows have `groups × width` elements, with the row-major tiles that `tile`
/// makes for a range of rows, a group and a range of that group's columns.
pub(super) fn in_tiles(
    result: &mut [f32],
    [groups, width]: [usize; 2],
    tile: impl Fn(Range<usize>, usize, Range<usize>) -> Vec<f32> + Sync,
) {
    let pitch = groups * width;
    let rows = result.len() / pitch;
    let height = rows.div_ceil(rows.div_ceil(TILE_ROWS));
    let starts = (0..groups).flat_map(|g| (0..width).step_by(TILE_COLUMNS).map(move |at| (g, at)));
    let parts: Vec<_> = starts.map(|(g, at)| (g, at..width.min(at + TILE_COLUMNS))).collect();
    result.par_chunks_mut(height * pitch).enumerate().for_each(|(index, band)| {
        let rows = index * height..index * height + band.len() / pitch;
        let make =
            |(group, columns): &(usize, Range<usize>)| tile(rows.clone(), *group, columns.clone());
        let tiles: Vec<_> = parts.par_iter().map(make).collect();
        for ((group, columns), tile) in parts.iter().zip(tiles) {
            for (row, values) in band.chunks_mut(pitch).zip(tile.chunks(columns.len())) {
                row[group * width..][columns.clone()].copy_from_slice(values);
            }
        }
    });
}

pub(super) fn matmul(a: &Array, b: &Array, shape: &[usize]) -> Array {
    let mut result = Array::zeros(shape);
    let batch = shape.len() - 2;
    let starts = Rows::new(shape, &result.order[..batch], [&a.strides, &b.strides]).elements();
    let products = result.data.par_chunks_mut(shape[batch] * shape[batch + 1]);
    products.zip(Vec::from_iter(starts)).for_each(|(product, [a_start, b_start])| {
        let (a, b) = (Matrix::inside(a, a_start), Matrix::inside(b, b_start));
        let tile = |rows, _, columns| a.rows(rows).times(b.columns(columns));
        in_tiles(product, [1, shape[batch + 1]], tile);
    });
    result
}
