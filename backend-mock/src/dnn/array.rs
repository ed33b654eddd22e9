//! A tensor in the host's memory.

use twinhal::dnn::DataType;
use twinhal::{bf16, f16};

use super::rows::Rows;

/// Elements as `f32`, with no gaps between them. An axis that is broadcast has a stride of 0.
#[derive(Clone, Debug)]
pub(super) struct Array {
    pub(super) data: Vec<f32>,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
    /// The axes, from the outermost to the innermost.
    pub(super) order: Vec<usize>,
}

impl Array {
    pub(super) fn filled(shape: &[usize], order: &[usize], value: f32) -> Self {
        let mut strides = vec![0; shape.len()];
        let len = order.iter().rev().fold(1, |stride, &axis| {
            strides[axis] = stride;
            stride * shape[axis]
        });
        Self { data: vec![value; len], shape: shape.to_vec(), strides, order: order.to_vec() }
    }

    /// Zeros, in row-major order.
    pub(super) fn zeros(shape: &[usize]) -> Self {
        Self::filled(shape, &Vec::from_iter(0..shape.len()), 0.0)
    }

    /// The same elements, dense in `order`.
    pub(super) fn arranged(self, order: &[usize]) -> Self {
        let mut dense = 1;
        let is_arranged = order.iter().rev().all(|&axis| {
            let is_in_place = self.shape[axis] == 1 || self.strides[axis] == dense;
            dense *= self.shape[axis];
            is_in_place
        });
        if is_arranged {
            return Self { order: order.to_vec(), ..self };
        }
        let mut copy = Self::filled(&self.shape, order, 0.0);
        let rows = Rows::new(&self.shape, order, [&self.strides, &copy.strides]);
        rows.elements().for_each(|[from, to]| copy.data[to] = self.data[from]);
        copy
    }
}

/// Rounds `values` to the nearest that `data_type` has.
pub(super) fn round(values: &mut [f32], data_type: DataType) {
    let values = values.iter_mut();
    match data_type {
        DataType::F16 => values.for_each(|x| *x = f16::from_f32(*x).to_f32()),
        DataType::Bf16 => values.for_each(|x| *x = bf16::from_f32(*x).to_f32()),
        DataType::I32 => values.for_each(|x| *x = *x as i32 as f32),
        _ => {}
    }
}

/// Keeps the 10 bits of mantissa that a tensor core reads of an `f32`.
pub(super) fn truncate_to_tf32(values: &mut [f32]) {
    for x in values.iter_mut().filter(|x| x.is_finite()) {
        *x = f32::from_bits(x.to_bits() & !0x1fff);
    }
}
