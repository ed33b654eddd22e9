//! Which maps the driver accepts.

use super::field::corner_bits;
use super::{MAX_RANK, TensorMap, Window};

const MAX_BOX: u32 = 256;
const MAX_PIXELS: u32 = 1024;
const MAX_STEP: u32 = 8;
/// The most bytes that one copy takes.
const MAX_BOX_BYTES: u64 = 233_472;

macro_rules! require {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

impl TensorMap {
    /// Says what is wrong with it.
    pub fn check(&self) -> Result<(), String> {
        let &Self { address, element, rank, window, interleave, swizzle, .. } = self;
        let least = if interleave > 0 || matches!(window, Window::Im2col { .. }) { 3 } else { 1 };
        require!(
            (least..=MAX_RANK).contains(&rank),
            "it has {rank} axes, not from {least} to {MAX_RANK}"
        );
        require!(matches!(interleave, 0 | 16 | 32), "it interleaves {interleave} bytes");
        require!(matches!(swizzle, 16 | 32 | 64 | 128), "it swizzles {swizzle} bytes");
        require!(self.promotion < 4, "it has no known promotion");
        require!(!self.fills_with_nan || element.is_float(), "it fills integers with NaN");
        let unit = u64::from(interleave.max(16));
        require!(address % unit == 0, "the tensor's address is not a multiple of {unit}");
        require!(address >> 57 == 0, "the tensor's address is not one of a device");
        for (axis, (&size, &step)) in self.sizes.iter().zip(&self.steps).enumerate().take(rank) {
            require!(
                (1..=1 << 32).contains(&size),
                "axis {axis} has {size} elements, not from 1 to 2³²"
            );
            require!(
                (1..=MAX_STEP).contains(&step),
                "axis {axis} has the step {step}, not from 1 to {MAX_STEP}"
            );
        }
        for (axis, &stride) in (1..rank).zip(&self.strides) {
            require!(
                stride % unit == 0 && stride < 1 << 40,
                "axis {axis} has a stride of {stride} bytes, which is not a multiple of {unit} below 2⁴⁰"
            );
        }
        let row = self.check_window()? * element.bytes();
        require!(row % 16 == 0, "a row of its box has {row} bytes, which is not a multiple of 16");
        require!(
            interleave > 0 || swizzle == 16 || row <= swizzle,
            "a row of its box has {row} bytes, which is more than its swizzle of {swizzle}"
        );
        let bytes = self.nominal_box_bytes();
        require!(
            bytes <= MAX_BOX_BYTES,
            "its box has {bytes} bytes, which is more than {MAX_BOX_BYTES}"
        );
        Ok(())
    }

    /// The size of its box as the driver reckons it, which rounds down where a copy rounds up.
    pub(super) fn nominal_box_bytes(&self) -> u64 {
        let elements = match self.window {
            Window::Tiled(sizes) => {
                (0..self.rank).map(|axis| u64::from(sizes[axis] / self.steps[axis])).product()
            }
            Window::Im2col { channels, pixels, .. } => u64::from(channels * pixels),
        };
        elements * u64::from(self.element.bytes())
    }

    /// Gives the elements in a row of the box.
    fn check_window(&self) -> Result<u32, String> {
        match self.window {
            Window::Tiled(sizes) => {
                for (axis, &size) in sizes.iter().enumerate().take(self.rank) {
                    require!(
                        (1..=MAX_BOX).contains(&size),
                        "axis {axis} of its box has {size} elements, not from 1 to {MAX_BOX}"
                    );
                }
                Ok(sizes[0])
            }
            Window::Im2col { lower, upper, channels, pixels } => {
                require!(
                    (1..=MAX_BOX).contains(&channels),
                    "it takes {channels} channels, not from 1 to {MAX_BOX}"
                );
                require!(
                    (1..=MAX_PIXELS).contains(&pixels),
                    "it takes {pixels} pixels, not from 1 to {MAX_PIXELS}"
                );
                let limit = 1 << (corner_bits(self.rank) - 1);
                for (axis, (lower, upper)) in (1..self.rank - 1).zip(lower.into_iter().zip(upper)) {
                    require!(
                        [lower, upper].iter().all(|corner| (-limit..limit).contains(corner)),
                        "along axis {axis} its corners are not from -{limit} to {}",
                        limit - 1
                    );
                    let length = self.sizes[axis] as i64 + i64::from(upper) - i64::from(lower);
                    require!(length > 0, "along axis {axis} there is nothing between its corners");
                    require!(length != 1 << 32, "along axis {axis} its corners are too far apart");
                }
                Ok(channels)
            }
        }
    }

    /// The bytes from the start of a tensor that is not interleaved to its end, if it has been checked.
    pub fn extent(&self) -> u128 {
        let outer = self.sizes[1..self.rank].iter().zip(self.strides);
        let last_row: u128 =
            outer.map(|(&size, stride)| u128::from(size - 1) * u128::from(stride)).sum();
        last_row + u128::from(self.sizes[0]) * u128::from(self.element.bytes())
    }
}
