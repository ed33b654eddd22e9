//! What tells Hopper's tensor memory accelerator (TMA) how to copy a tile.

use twinhal::Result;
use twinhal::backend::tensor_map::{self, Element, Window};

use crate::context::Context;
use crate::dnn::Addresses;
use crate::kernel::encode_tensor_map;

/// The elements in a line of a tile: the 128 bytes that are swizzled together.
pub(super) const LINE: usize = 64;

/// A matrix of 16-bit elements, with zeros past its edges.
#[derive(Debug)]
pub(super) struct TensorMap {
    /// Which of the step's inputs it is.
    pub(super) input: usize,
    /// Along its dense axis, and then along the other.
    pub(super) lengths: [usize; 2],
    /// The elements from one line to the next, a multiple of 8.
    pub(super) pitch: usize,
    /// The lines of a tile.
    pub(super) lines: usize,
}

impl TensorMap {
    pub(super) fn encode(&self, context: &'static Context, at: Addresses<'_>) -> Result<[u64; 16]> {
        let [columns, rows] = self.lengths.map(|len| len as u64);
        let map = tensor_map::TensorMap {
            address: at.inputs[self.input],
            element: Element::U16,
            rank: 2,
            sizes: [columns, rows, 0, 0, 0],
            strides: [2 * self.pitch as u64, 0, 0, 0],
            window: Window::Tiled([LINE as u32, self.lines as u32, 0, 0, 0]),
            steps: [1; 5],
            interleave: 0,
            swizzle: 128,
            promotion: 2,
            fills_with_nan: false,
        };
        encode_tensor_map(&context.enter()?, &map).map(twinhal::bytemuck::cast)
    }
}
