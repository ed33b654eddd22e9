//! Arrays on the host, and the files that hold them.

mod element;
mod npy;
mod place;
mod tensors;

use std::fmt;

pub(crate) use element::Element;
pub(super) use place::{Place, save};
use twinhal::{Error, ErrorKind, Result};
use twinhal_conformance::Number;

/// NumPy's limit.
const MAX_AXES: usize = 64;
/// An array with more elements is printed without its middle.
const MAX_PRINTED: usize = 1000;
/// What is then left at either end of an axis.
const PRINTED_EDGE: usize = 3;

/// A type and a shape, whose bytes can be counted. The elements are dense, row-major and little-endian.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout {
    pub element: &'static Element,
    shape: Vec<usize>,
}

/// How the elements of an array are made up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fill {
    Zeros,
    /// 0, 1, 2 and so on.
    Range,
    /// Uniform from -1 to 1, or for integers from 0 to 99, with any seed of its own.
    Noise(Option<u64>),
}

#[derive(Debug)]
pub(super) struct Array {
    /// A file of raw bytes has none.
    pub layout: Option<Layout>,
    pub bytes: Vec<u8>,
}

impl Layout {
    pub(super) fn new(element: &'static Element, shape: Vec<usize>) -> Result<Self> {
        match shape.iter().try_fold(element.size, |bytes, &len| bytes.checked_mul(len.max(1))) {
            _ if shape.len() > MAX_AXES => Err(invalid(format!("it has over {MAX_AXES} axes"))),
            None => Err(invalid("its shape is too large")),
            Some(_) => Ok(Self { element, shape }),
        }
    }

    /// A vector with all of so many `bytes`.
    pub(super) fn flat(element: &'static Element, bytes: usize) -> Self {
        Self { element, shape: vec![bytes / element.size] }
    }

    pub(super) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element.size
    }

    /// The position along each axis of the element with this index.
    pub(super) fn position(&self, mut index: usize) -> Vec<usize> {
        let mut position = vec![0; self.shape.len()];
        for (at, &len) in position.iter_mut().zip(&self.shape).rev() {
            (*at, index) = (index % len, index / len);
        }
        position
    }

    pub(super) fn numbers(&self, bytes: &[u8]) -> impl Iterator<Item = Number> {
        bytes.chunks_exact(self.element.size).map(self.element.decode)
    }

    /// `seed` is for noise that has none.
    pub(super) fn generate(&self, fill: Fill, seed: u64) -> Result<Vec<u8>> {
        let (Self { element, .. }, mut bytes) = (self, Vec::new());
        bytes.try_reserve_exact(self.bytes()).map_err(invalid)?;
        let seed = if let Fill::Noise(Some(own)) = fill { own } else { seed };
        let mut random = fastrand::Rng::with_seed(seed);
        for index in 0..self.bytes() / element.size {
            let number = match fill {
                Fill::Zeros => 0.0,
                Fill::Range => index as f64,
                Fill::Noise(_) if element.is_float() => 2.0 * random.f64() - 1.0,
                Fill::Noise(_) => random.u8(..100).into(),
            };
            (element.encode)(number, &mut bytes);
        }
        Ok(bytes)
    }

    /// The elements in nested brackets, with a line for each row.
    pub(super) fn format(&self, bytes: &[u8]) -> String {
        self.format_from(0, bytes, bytes.len() > MAX_PRINTED * self.element.size)
    }

    fn format_from(&self, axis: usize, bytes: &[u8], is_cut: bool) -> String {
        let Some(&len) = self.shape.get(axis) else {
            return (self.element.decode)(bytes).to_string();
        };
        if bytes.is_empty() {
            return "[]".into();
        }
        let part = |bytes| self.format_from(axis + 1, bytes, is_cut);
        let parts = bytes.chunks(bytes.len() / len);
        let parts: Vec<_> = if is_cut && len > 2 * PRINTED_EDGE {
            let (first, last) = (parts.clone().take(PRINTED_EDGE), parts.skip(len - PRINTED_EDGE));
            first.map(part).chain(["...".into()]).chain(last.map(part)).collect()
        } else {
            parts.map(part).collect()
        };
        let is_row = axis + 1 == self.shape.len();
        let gap = if is_row { ", ".into() } else { format!(",\n {:axis$}", "") };
        format!("[{}]", parts.join(&gap))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths = Vec::from_iter(self.shape.iter().map(usize::to_string));
        write!(f, "{}[{}]", self.element.name, lengths.join(","))
    }
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause.to_string())
}
