//! Where each part of a map is in its bytes.

use super::{BYTES, Element, MAX_RANK, TensorMap, Window};

type Words = [u32; BYTES / 4];

/// Some bits of one of a map's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The first, counted from the start of the map.
    pub start: u32,
    /// How many.
    pub bits: u32,
}

impl Field {
    const fn new(word: usize, shift: u32, bits: u32) -> Self {
        Self { start: 32 * word as u32 + shift, bits }
    }

    fn get(self, words: &Words) -> u32 {
        words[self.start as usize / 32] >> (self.start % 32) & u32::MAX >> (32 - self.bits)
    }

    fn put(self, words: &mut Words, value: u32) {
        words[self.start as usize / 32] |=
            (value & u32::MAX >> (32 - self.bits)) << (self.start % 32);
    }
}

/// The two halves of the tensor's address.
pub const ADDRESS: [Field; 2] = [Field::new(0, 0, 32), Field::new(1, 0, 32)];
const IS_IM2COL: Field = Field::new(2, 0, 1);
/// The rank, less one.
pub const LAST_AXIS: Field = Field::new(2, 4, 3);
pub(super) const ELEMENT: Field = Field::new(2, 7, 4);
/// A `CUtensorMapInterleave`.
pub const INTERLEAVE: Field = Field::new(2, 11, 2);
/// A `CUtensorMapSwizzle`.
pub const SWIZZLE: Field = Field::new(2, 13, 2);
/// A `CUtensorMapFloatOOBfill`.
pub const FILLS_WITH_NAN: Field = Field::new(2, 15, 1);
pub(super) const ROUNDS_TO_TF32: Field = Field::new(2, 16, 1);
const PROMOTION: Field = Field::new(2, 17, 2);
const PIXELS: Field = Field::new(15, 0, 10);
const CORNERS: [Field; 2] = [Field::new(14, 0, 16), Field::new(14, 16, 16)];
/// The driver adds these, which copies do not read.
const BOX_BYTES: Field = Field::new(16, 0, 32);
const SWIZZLE_PERIOD: Field = Field::new(18, 0, 32);

/// A stride is kept without so many low bits.
pub const STRIDE_SHIFT: u32 = 4;

/// The two parts of the stride of the axis after `axis`.
pub fn stride(axis: usize) -> [Field; 2] {
    [Field::new(3 + axis, 0, 32), Field::new(7, 4 * axis as u32, 4)]
}

/// The tensor's size, less one.
pub fn size(axis: usize) -> Field {
    Field::new(8 + axis, 0, 32)
}

/// The step, less one.
pub fn step(axis: usize) -> Field {
    Field::new(13, 3 * axis as u32, 3)
}

/// The box's size, less one.
pub fn box_size(axis: usize) -> Field {
    Field::new(13 + axis.min(1), (24 + 8 * axis as u32) % 32, 8)
}

/// How many bits each coordinate of an im2col box's corners has.
pub(super) fn corner_bits(rank: usize) -> u32 {
    16 / (rank as u32).saturating_sub(2).max(1)
}

fn corner(side: usize, axis: usize, rank: usize) -> Field {
    let bits = corner_bits(rank);
    Field { start: CORNERS[side].start + bits * axis as u32, bits }
}

impl TensorMap {
    /// What a kernel is given for a map that has been [checked](Self::check).
    pub fn to_bytes(&self) -> [u8; BYTES] {
        let mut words = Words::default();
        let mut put = |field: Field, value: u64| field.put(&mut words, value as u32);
        put(ADDRESS[0], self.address);
        put(ADDRESS[1], self.address >> 32);
        put(LAST_AXIS, self.rank as u64 - 1);
        self.element.fields().into_iter().for_each(|(field, value)| put(field, value.into()));
        put(INTERLEAVE, (self.interleave / 16).into());
        put(SWIZZLE, (self.swizzle / 16).ilog2().into());
        put(FILLS_WITH_NAN, self.fills_with_nan.into());
        put(PROMOTION, self.promotion.into());
        put(BOX_BYTES, self.nominal_box_bytes());
        put(SWIZZLE_PERIOD, if self.swizzle == 16 { 16 } else { 8 * u64::from(self.swizzle) });
        for axis in 0..self.rank {
            put(size(axis), self.sizes[axis] - 1);
            put(step(axis), u64::from(self.steps[axis]) - 1);
        }
        for (axis, bytes) in self.strides[..self.rank - 1].iter().enumerate() {
            put(stride(axis)[0], bytes >> STRIDE_SHIFT);
            put(stride(axis)[1], bytes >> STRIDE_SHIFT >> 32);
        }
        match self.window {
            Window::Tiled(sizes) => {
                (0..self.rank).for_each(|axis| put(box_size(axis), u64::from(sizes[axis]) - 1));
            }
            Window::Im2col { lower, upper, channels, pixels } => {
                put(IS_IM2COL, 1);
                put(box_size(0), u64::from(channels) - 1);
                put(PIXELS, u64::from(pixels) - 1);
                for axis in 0..self.rank - 2 {
                    put(corner(0, axis, self.rank), lower[axis] as u64);
                    put(corner(1, axis, self.rank), upper[axis] as u64);
                }
            }
        }
        std::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4])
    }

    /// The same as [`from_words`](Self::from_words).
    pub fn from_bytes(bytes: &[u8; BYTES]) -> Result<Self, String> {
        Self::from_words(&std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at])))
    }

    /// The map that a kernel uses if it is given `words`, or what is wrong with it.
    pub fn from_words(words: &Words) -> Result<Self, String> {
        let get = |field: Field| field.get(words);
        let wide = |[low, high]: [Field; 2]| u64::from(get(high)) << 32 | u64::from(get(low));
        let is_it =
            |element: &Element| element.fields().iter().all(|&(field, it)| get(field) == it);
        let rank = get(LAST_AXIS) as usize + 1;
        let corner = |side| {
            std::array::from_fn(|axis| {
                let Field { bits, .. } = corner(side, 0, rank);
                let value =
                    if axis + 2 < rank.min(MAX_RANK) { get(corner(side, axis, rank)) } else { 0 };
                (value << (32 - bits)) as i32 >> (32 - bits)
            })
        };
        let map = Self {
            address: wide(ADDRESS),
            element: Element::IN_PTX
                .into_iter()
                .find(is_it)
                .ok_or("it has no known type, or rounds another than `f32`")?,
            rank,
            sizes: std::array::from_fn(|axis| u64::from(get(size(axis))) + 1),
            strides: std::array::from_fn(|axis| wide(stride(axis)) << STRIDE_SHIFT),
            window: match get(IS_IM2COL) {
                0 => Window::Tiled(std::array::from_fn(|axis| get(box_size(axis)) + 1)),
                _ => {
                    let (channels, pixels) = (get(box_size(0)) + 1, get(PIXELS) + 1);
                    Window::Im2col { lower: corner(0), upper: corner(1), channels, pixels }
                }
            },
            steps: std::array::from_fn(|axis| get(step(axis)) + 1),
            interleave: 16 * get(INTERLEAVE),
            swizzle: 16 << get(SWIZZLE),
            promotion: get(PROMOTION),
            fills_with_nan: get(FILLS_WITH_NAN) != 0,
        };
        map.check().map(|()| map)
    }
}
