//! Tensor maps, through which a kernel copies boxes of a tensor to and from shared memory.

use std::any::TypeId;

use twinhal_base::tensor_map::{self as raw, Element, MAX_RANK, Window};

use super::signature::TensorBox;
use crate::{AsView, Buffer, Error, ErrorKind, Pod, Result, View, bf16, f16};

/// How chunks of 16 bytes are permuted in shared memory, so that reading a column meets no bank twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// They are not.
    #[default]
    None = 16,
    /// Within rows of 32 bytes.
    Bytes32 = 32,
    /// Within rows of 64 bytes.
    Bytes64 = 64,
    /// Within rows of 128 bytes.
    Bytes128 = 128,
}

/// The shape of a tensor, and of what one copy takes of it.
///
/// Axes are in the order of a kernel's coordinates, with the one that varies fastest first. So a matrix that
/// is stored by rows has the sizes `[columns, rows]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TensorLayout {
    sizes: Vec<u64>,
    taken: Taken,
    strides: Option<Vec<u64>>,
    steps: Option<Vec<u32>>,
    swizzle: Swizzle,
    fills_with_nan: bool,
    rounds_to_tf32: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Taken {
    Tile(Vec<u32>),
    Pixels { corners: [Vec<i32>; 2], channels: u32, pixels: u32 },
}

impl TensorLayout {
    /// A dense tensor of these `sizes`, of which a copy takes a box of the sizes `tile`.
    pub fn tiled(sizes: &[u64], tile: &[u32]) -> Self {
        Self::new(sizes, Taken::Tile(tile.into()))
    }

    /// Dense images, whose `sizes` are the channels, one to three axes of pixels, and the images.
    ///
    /// A copy takes so many `channels` of so many `pixels`. Those follow one another through a box whose corners
    /// are `lower` from an image's first pixel and `upper` from its last.
    pub fn im2col(sizes: &[u64], lower: &[i32], upper: &[i32], channels: u32, pixels: u32) -> Self {
        Self::new(sizes, Taken::Pixels { corners: [lower.into(), upper.into()], channels, pixels })
    }

    fn new(sizes: &[u64], taken: Taken) -> Self {
        let (strides, steps, swizzle, fills_with_nan, rounds_to_tf32) = Default::default();
        Self { sizes: sizes.into(), taken, strides, steps, swizzle, fills_with_nan, rounds_to_tf32 }
    }

    /// Sets the elements between neighbours along each axis but the first.
    pub fn strides(self, strides: &[u64]) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// Has a copy take one of every so many elements along each axis but the first.
    pub fn steps(self, steps: &[u32]) -> Self {
        Self { steps: Some(steps.into()), ..self }
    }

    /// Sets the order in shared memory. A row of the box must not be longer than the swizzle's.
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Has a load give NaN outside a tensor of floats, and not zero.
    pub fn fill_with_nan(self) -> Self {
        Self { fills_with_nan: true, ..self }
    }

    /// Has a load round a tensor of `f32` to `tf32`.
    pub fn round_to_tf32(self) -> Self {
        Self { rounds_to_tf32: true, ..self }
    }

    fn describe(&self, address: u64, element: Element) -> Result<raw::TensorMap, String> {
        let (rank, outer) = (self.sizes.len(), self.sizes.len().saturating_sub(1));
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(format!("it has {rank} axes, not from 1 to {MAX_RANK}"));
        }
        let dense = self.sizes[..outer].iter().scan(1, |stride: &mut u64, &size| {
            *stride = stride.saturating_mul(size);
            Some(*stride)
        });
        let strides = self.strides.clone().unwrap_or_else(|| dense.collect());
        let steps: [_; MAX_RANK - 1] =
            padded(self.steps.as_deref().unwrap_or(&[1; MAX_RANK][..outer]), outer, "steps")?;
        let map = raw::TensorMap {
            address,
            element: match (self.rounds_to_tf32, element) {
                (false, _) => element,
                (true, Element::F32) => Element::Tf32,
                (true, _) => return Err("only `f32` can be rounded to `tf32`".into()),
            },
            rank,
            sizes: padded(&self.sizes, rank, "sizes")?,
            strides: padded(&strides, outer, "strides")?
                .map(|it| it.saturating_mul(element.bytes().into())),
            window: match self.taken {
                Taken::Tile(ref tile) => Window::Tiled(padded(tile, rank, "sizes of its box")?),
                Taken::Pixels { ref corners, channels, pixels } => {
                    let [lower, upper] = corners
                        .each_ref()
                        .map(|it| padded(it, rank.saturating_sub(2), "coordinates of a corner"));
                    Window::Im2col { lower: lower?, upper: upper?, channels, pixels }
                }
            },
            steps: std::array::from_fn(|axis| axis.checked_sub(1).map_or(1, |outer| steps[outer])),
            interleave: 0,
            swizzle: self.swizzle as u32,
            promotion: 2,
            fills_with_nan: self.fills_with_nan,
        };
        map.check().map(|()| map)
    }
}

fn padded<T: Copy + Default, const N: usize>(
    given: &[T],
    count: usize,
    what: &str,
) -> Result<[T; N], String> {
    match given.len() == count {
        true => Ok(std::array::from_fn(|at| given.get(at).copied().unwrap_or_default())),
        false => Err(format!("it has {} {what}, not {count}", given.len())),
    }
}

/// A `CUtensorMap` for a view, which it keeps alive. It needs compute capability 9.0.
///
/// It is the argument for a `const __grid_constant__ CUtensorMap` parameter, which [`kernel!`](crate::kernel!)
/// declares as `&TensorMap<T>`, or `&mut TensorMap<T>` if the kernel stores through it. To the order check a
/// launch then reads or writes the whole view.
///
/// A GPU stores 16 bytes at a time, even past the end of a row. So a launch that may store is refused if the
/// last row's last 16 bytes are not all in the view.
#[derive(Debug)]
pub struct TensorMap<T: Pod> {
    buffer: Buffer<T>,
    pub(super) bytes: [u8; raw::BYTES],
    pub(super) taken: TensorBox,
    /// Whether a store could go past the end of the view.
    pub(super) overhangs: bool,
}

impl<T: Pod> TensorMap<T> {
    /// Describes the tensor that starts with the first element of `view`, and has to end inside it.
    #[track_caller]
    pub fn new(view: &impl AsView<Element = T>, layout: &TensorLayout) -> Result<Self> {
        let buffer = view.as_view().share();
        let (bytes, taken, overhangs) = buffer.device().call("TensorMap::new", |_| {
            let device = buffer.device();
            if !device.properties().compute_capability.has_clusters() {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "tensor maps need compute capability 9.0",
                ));
            }
            let map = element::<T>()
                .and_then(|element| layout.describe(buffer.view().address(), element));
            let map = map.map_err(|problem| {
                Error::invalid(format!("the tensor map is not valid: {problem}"))
            })?;
            let (needed, given) = (map.extent(), buffer.view().len() * size_of::<T>());
            if needed > given as u128 {
                let message = format!("the tensor takes {needed} bytes, and its view has {given}");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
            Ok((
                device.backend().encode_tensor_map(&map)?,
                TensorBox::of(&map),
                needed.next_multiple_of(16) > given as u128,
            ))
        })?;
        Ok(Self { buffer, bytes, taken, overhangs })
    }

    /// The view that it was made for.
    pub fn view(&self) -> View<'_, T> {
        self.buffer.view()
    }

    /// Its bytes, for a kernel that takes it inside a struct or from memory. Such a launch has to name its
    /// [view](Self::view) as an extra operand.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

fn element<T: Pod>() -> Result<Element, String> {
    let numbers = [
        (TypeId::of::<i32>(), Element::S32),
        (TypeId::of::<i64>(), Element::S64),
        (TypeId::of::<f16>(), Element::F16),
        (TypeId::of::<bf16>(), Element::Bf16),
        (TypeId::of::<f32>(), Element::F32),
        (TypeId::of::<f64>(), Element::F64),
    ];
    let number = numbers.into_iter().find(|&(id, _)| id == TypeId::of::<T>()).map(|row| row.1);
    let words = [Element::U8, Element::U16, Element::U32, Element::U64];
    (number.or(words.into_iter().find(|word| word.bytes() as usize == size_of::<T>())))
        .ok_or_else(|| format!("an element has {} bytes, not 1, 2, 4 or 8", size_of::<T>()))
}
