//! Has the driver encode a tensor map.

use twinhal::Result;
use twinhal::backend::tensor_map::{BYTES, Element, TensorMap, Window};

use crate::driver::Entered;

#[repr(C, align(128))]
struct Encoded([u8; BYTES]);

pub(crate) fn encode_tensor_map(cuda: &Entered, map: &TensorMap) -> Result<[u8; BYTES]> {
    let mut encoded = Encoded([0; BYTES]);
    let (out, rank) = ((&raw mut encoded).cast(), map.rank as u32);
    let element = Element::IN_DRIVER.iter().take_while(|&&it| it != map.element).count() as u32;
    let (sizes, strides, steps) = (map.sizes.as_ptr(), map.strides.as_ptr(), map.steps.as_ptr());
    let (interleave, swizzle) = (map.interleave / 16, (map.swizzle / 16).ilog2());
    let (start, promotion, fill) = (map.address, map.promotion, map.fills_with_nan.into());
    // SAFETY: each list has room for the most axes, and the driver writes one map.
    let status = unsafe {
        match &map.window {
            Window::Tiled(tile) => cuda.cuTensorMapEncodeTiled(
                out,
                element,
                rank,
                start,
                sizes,
                strides,
                tile.as_ptr(),
                steps,
                interleave,
                swizzle,
                promotion,
                fill,
            ),
            Window::Im2col { lower, upper, channels, pixels } => cuda.cuTensorMapEncodeIm2col(
                out,
                element,
                rank,
                start,
                sizes,
                strides,
                lower.as_ptr(),
                upper.as_ptr(),
                *channels,
                *pixels,
                steps,
                interleave,
                swizzle,
                promotion,
                fill,
            ),
        }
    }?;
    cuda.check(status).map(|()| encoded.0)
}
