//! Encoding tensor maps.

use twinhal_base::tensor_map::{ALIGNMENT, BYTES, Element, MAX_RANK, TensorMap, Window};

use super::entry::{EntryPoint, functions};
use crate::ffi::{Call, In, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuTensorMapEncodeTiled" => tiled,
    "cuTensorMapEncodeIm2col" => im2col,
    "cuTensorMapReplaceAddress" => replace_address,
};

type Encoded = [u8; BYTES];

/// What both kinds of map are given, in the order of the header.
struct Tensor {
    element: u32,
    rank: u32,
    address: u64,
    sizes: In<u64>,
    strides: In<u64>,
    steps: In<u32>,
    /// The interleave, the swizzle, the promotion and the fill.
    modes: [u32; 4],
}

fn list<T: Copy + Default, const N: usize>(given: In<T>, count: u32) -> Result<[T; N]> {
    ensure(count as usize <= N, Status::INVALID_VALUE)?;
    let given = given.slice(count as usize)?;
    Ok(std::array::from_fn(|at| given.get(at).copied().unwrap_or_default()))
}

fn encode(call: &Call, out: Out<Encoded>, tensor: Tensor, window: Window) -> Result<()> {
    let Tensor { element, rank, address, sizes, strides, steps, modes } = tensor;
    let [interleave, swizzle, promotion, fill] = modes;
    ensure(interleave < 3 && swizzle < 4 && fill < 2, Status::INVALID_VALUE)?;
    let map = TensorMap {
        address,
        element: *Element::IN_DRIVER.get(element as usize).ok_or(Status::INVALID_VALUE)?,
        rank: rank as usize,
        sizes: list(sizes, rank)?,
        strides: list(strides, rank.saturating_sub(1))?,
        window,
        steps: list(steps, rank)?,
        interleave: 16 * interleave,
        swizzle: 16 << swizzle,
        promotion,
        fills_with_nan: fill == 1,
    };
    write(call, out, map)
}

fn write(call: &Call, out: Out<Encoded>, map: TensorMap) -> Result<()> {
    ensure(call.system()?.properties().has_clusters(), Status::NOT_SUPPORTED)?;
    ensure(
        out.input().address().is_multiple_of(ALIGNMENT) && map.check().is_ok(),
        Status::INVALID_VALUE,
    )?;
    out.set(map.to_bytes())
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn tiled(
    call: &Call,
    out: Out<Encoded>,
    element: u32,
    rank: u32,
    address: u64,
    sizes: In<u64>,
    strides: In<u64>,
    tile: In<u32>,
    steps: In<u32>,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> Result<()> {
    let modes = [interleave, swizzle, promotion, fill];
    let window = Window::Tiled(list::<_, MAX_RANK>(tile, rank)?);
    encode(call, out, Tensor { element, rank, address, sizes, strides, steps, modes }, window)
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn im2col(
    call: &Call,
    out: Out<Encoded>,
    element: u32,
    rank: u32,
    address: u64,
    sizes: In<u64>,
    strides: In<u64>,
    lower: In<i32>,
    upper: In<i32>,
    channels: u32,
    pixels: u32,
    steps: In<u32>,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> Result<()> {
    let (modes, axes) = ([interleave, swizzle, promotion, fill], rank.saturating_sub(2));
    let window =
        Window::Im2col { lower: list(lower, axes)?, upper: list(upper, axes)?, channels, pixels };
    encode(call, out, Tensor { element, rank, address, sizes, strides, steps, modes }, window)
}

fn replace_address(call: &Call, out: Out<Encoded>, address: u64) -> Result<()> {
    let map = TensorMap::from_bytes(&out.input().get()?).or(Err(Status::INVALID_VALUE))?;
    write(call, out, TensorMap { address, ..map })
}
