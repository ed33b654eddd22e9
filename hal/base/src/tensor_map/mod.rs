//! Tensor maps: the descriptions of tensors that an H100's tensor memory accelerator copies boxes of.
//!
//! CUDA calls their 128 bytes opaque. The layout here is the one that the driver and `tensormap.replace` were
//! seen to write, so a map that one makes can be changed by the other, as on a GPU.

mod chunks;
pub mod field;
mod rules;

pub use chunks::{Chunk, swizzle};
pub use field::Field;

/// The size of a map.
pub const BYTES: usize = 128;
/// What its address is a multiple of.
pub const ALIGNMENT: usize = 64;
/// The most axes that a tensor has.
pub const MAX_RANK: usize = 5;

/// The type of a tensor's elements. `Ftz` flushes subnormal numbers in reductions, and a load rounds `Tf32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are PTX's types")]
pub enum Element {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F64,
    Bf16,
    F32Ftz,
    Tf32,
    Tf32Ftz,
}

impl Element {
    /// In the order of `CUtensorMapDataType`.
    pub const IN_DRIVER: [Self; 13] = {
        use Element::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz]
    };

    /// In the order of `tensormap.replace`.
    pub const IN_PTX: [Self; 13] = {
        use Element::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz]
    };

    /// The size of one.
    pub fn bytes(self) -> u32 {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::U64 | Self::S64 | Self::F64 => 8,
            _ => 4,
        }
    }

    fn is_float(self) -> bool {
        self as u8 >= Self::F16 as u8
    }

    /// How a map says that it has this type.
    pub fn fields(self) -> [(Field, u32); 2] {
        let (stored, is_rounded) = match self {
            Self::Tf32 => (Self::F32, true),
            Self::Tf32Ftz => (Self::F32Ftz, true),
            other => (other, false),
        };
        let code = Self::IN_PTX.iter().take_while(|&&element| element != stored).count();
        [(field::ELEMENT, code as u32), (field::ROUNDS_TO_TF32, is_rounded.into())]
    }
}

/// What one copy takes of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// A box with so many elements along each axis.
    Tiled([u32; MAX_RANK]),
    /// So many `channels` of each of so many `pixels`, which follow one another through a box. Its corners are
    /// `lower` from the first pixel of an image, and `upper` from the last.
    #[allow(missing_docs, reason = "the variant names them")]
    Im2col { lower: [i32; 3], upper: [i32; 3], channels: u32, pixels: u32 },
}

/// A tensor map. Axis 0 varies fastest, and the arrays mean nothing from `rank` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// That of the first element.
    pub address: u64,
    /// The type of each.
    pub element: Element,
    /// The number of axes.
    pub rank: usize,
    /// The elements along each.
    pub sizes: [u64; MAX_RANK],
    /// The bytes between neighbours along each, from axis 1 on.
    pub strides: [u64; MAX_RANK - 1],
    /// What a copy takes.
    pub window: Window,
    /// A copy takes one of every so many elements along each axis.
    pub steps: [u32; MAX_RANK],
    /// The bytes of channels that lie together, 16 or 32, or 0 if the layout is not interleaved.
    pub interleave: u32,
    /// The length of the rows within which chunks are [swizzled](swizzle), or 16 if they are not.
    pub swizzle: u32,
    /// A `CUtensorMapL2promotion`.
    pub promotion: u32,
    /// Whether a load gives NaN outside the tensor, and not zero.
    pub fills_with_nan: bool,
}
