//! Tensors as strided views of blocks of memory.

use crate::dnn::Layout;

/// An index into a listing's blocks.
pub(super) type BlockId = usize;

/// Memory that holds one computed or bound tensor, and any number of views of it.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub(super) layout: Layout,
    /// The name under which the user binds it. Without one it is the plan's.
    pub(super) name: Option<String>,
    /// Whether its contents are known when planning.
    pub(super) is_constant: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub(super) block: BlockId,
    /// In bytes.
    pub(super) offset: u64,
    pub(super) layout: Layout,
}

impl View {
    pub(super) fn permute(mut self, axes: &[usize]) -> Self {
        let pick = |list: &[usize]| axes.iter().map(|&axis| list[axis]).collect();
        (self.layout.shape, self.layout.strides) =
            (pick(&self.layout.shape), pick(&self.layout.strides));
        self
    }

    /// `len` positions along `axis`, `step` apart, from `start` on.
    pub(super) fn slice(mut self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        let Layout { data_type, shape, strides, alignment } = &mut self.layout;
        let skipped = start * strides[axis] * data_type.size();
        if skipped > 0 {
            *alignment = (*alignment).min(1 << skipped.trailing_zeros());
        }
        shape[axis] = len;
        strides[axis] *= if len > 1 { step } else { 1 };
        self.offset += skipped as u64;
        self
    }

    pub(super) fn broadcast(mut self, shape: &[usize]) -> Self {
        let own = self.layout.shape.iter().zip(&self.layout.strides).rev();
        let mut strides = vec![0; shape.len()];
        for (axis, (&len, &stride)) in (0..shape.len()).rev().zip(own) {
            strides[axis] = if len == shape[axis] { stride } else { 0 };
        }
        (self.layout.shape, self.layout.strides) = (shape.to_vec(), strides);
        self
    }

    /// The same elements in `shape`, unless an axis of that would cross a jump in memory.
    pub(super) fn reshape(mut self, shape: &[usize]) -> Option<Self> {
        // Runs of evenly spaced elements, as their length and stride, the innermost last.
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (&len, &stride) in self.layout.shape.iter().zip(&self.layout.strides) {
            match runs.last_mut() {
                _ if len == 1 => {}
                Some(outer) if outer.1 == len * stride => *outer = (outer.0 * len, stride),
                _ => runs.push((len, stride)),
            }
        }
        let (mut strides, mut left, mut stride) = (vec![0; shape.len()], 1, 1);
        for (axis, &len) in shape.iter().enumerate().rev() {
            if left == 1 && len > 1 {
                (left, stride) = runs.pop()?;
            }
            if !left.is_multiple_of(len) {
                return None;
            }
            strides[axis] = stride.min(Layout::MAX_ELEMENTS);
            (left, stride) = (left / len, stride * len);
        }
        (self.layout.shape, self.layout.strides) = (shape.to_vec(), strides);
        Some(self)
    }

    /// Whether it repeats elements along an axis.
    pub(super) fn is_broadcast(&self) -> bool {
        self.layout.shape.iter().zip(&self.layout.strides).any(|(&n, &stride)| n > 1 && stride == 0)
    }

    /// Whether it is dense in `order`, and aligned for any engine.
    pub(super) fn is_packed(&self, order: &[usize]) -> bool {
        self.is_aligned() && self.layout.is_arranged_like(&self.layout.clone().dense_in(order))
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.layout.alignment >= Layout::ALIGNMENT
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub(super) fn is_dense_along(&self, axis: usize) -> bool {
        self.layout.strides[axis] == 1 || self.layout.shape[axis] == 1
    }
}
