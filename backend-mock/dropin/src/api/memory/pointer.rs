//! Asking what a pointer points to.

use crate::api::entry::{EntryPoint, functions};
use crate::driver::memory::{Kind, Region};
use crate::ffi::{Call, In, Out, Result, Status, ensure, unsupported};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuPointerGetAttribute" => attribute,
    "cuPointerGetAttributes" => attributes,
    "cudaPointerGetAttributes" => runtime_attributes::<8>,
    "cudaPointerGetAttributes@12" => runtime_attributes::<0>,
    "cuMemGetAddressRange_v2" => address_range,
};

const INVALID_ORDINAL: i32 = -2;

/// The size of a `CUpointer_attribute`, and its value for the byte at `pointer`. Those of a pointer that
/// CUDA does not know are null.
fn value(number: u32, pointer: u64) -> Result<(usize, u64)> {
    let size = match number {
        1 | 3 | 4 | 7 | 11 | 12 | 14 | 17 => 8,
        2 | 6 | 8..=10 | 13 | 15 | 16 | 21 => 4,
        5 => return Err(unsupported("`CU_POINTER_ATTRIBUTE_P2P_TOKENS`")),
        18 => return Err(unsupported("`CU_POINTER_ATTRIBUTE_MAPPING_SIZE`")),
        19 => return Err(unsupported("`CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR`")),
        20 => return Err(unsupported("`CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID`")),
        _ => return Err(Status::INVALID_VALUE),
    };
    let address = Region::device_address(pointer);
    let Some(region) = Region::at(address) else {
        return Ok((size, if number == 9 { INVALID_ORDINAL as u64 } else { 0 }));
    };
    let value = match (number, &region.kind) {
        (1, Kind::Pooled(_) | Kind::Graph(_) | Kind::Reserved(_)) => 0,
        (1, _) => region.context.handle.number() as u64,
        (2, _) => {
            if region.is_on_host(address) {
                1
            } else {
                2
            }
        }
        (3, _) if region.is_hidden_from(region.device()) => 0,
        (3, _) => address,
        (4, Kind::Reserved(_)) if region.is_on_host(address) => address,
        (4, _) => region.host.map_or(0, |host| host + (address - region.range.start)),
        (7, _) => region.site.sequence + 1,
        (8, _) => region.is_managed().into(),
        (9, _) => region.device() as u64,
        (11, _) => region.host.unwrap_or(region.range.start),
        (12, _) => region.len(),
        (13, _) | (15, Kind::Device) => 1,
        (16, _) => 3,
        (17, Kind::Pooled(pool)) => pool.handle.number() as u64,
        _ => 0,
    };
    Ok((size, value))
}

fn attribute(call: &Call, out: Out<u8>, number: u32, pointer: u64) -> Result<()> {
    call.system()?;
    let (size, value) = value(number, pointer)?;
    let is_known = Region::of_pointer(pointer).is_some() && (number != 4 || value != 0);
    ensure(is_known, Status::INVALID_VALUE)?;
    out.set_all(value.to_le_bytes().into_iter().take(size))
}

fn attributes(
    call: &Call,
    count: u32,
    numbers: In<u32>,
    outs: In<Out<u8>>,
    pointer: u64,
) -> Result<()> {
    call.system().and(ensure(count > 0, Status::INVALID_VALUE))?;
    numbers.slice(count as usize)?.iter().zip(outs.slice(count as usize)?).try_for_each(
        |(&number, out)| {
            let (size, value) = value(number, pointer)?;
            out.set_all(value.to_le_bytes().into_iter().take(size))
        },
    )
}

/// A `cudaPointerAttributes`.
#[repr(C)]
struct Attributes<const RESERVED: usize> {
    memory_type: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
    reserved: [u64; RESERVED],
}

fn runtime_attributes<const RESERVED: usize>(
    call: &Call,
    out: Out<Attributes<RESERVED>>,
    pointer: u64,
) -> Result<()> {
    call.context()?;
    let get = |number| value(number, pointer).map(|(_, value)| value);
    let memory_type = (get(2)? + get(8)?) as u32;
    let host_pointer = if memory_type == 0 { pointer } else { get(4)? };
    let (device, device_pointer) = (get(9)? as i32, get(3)?);
    out.set(Attributes {
        memory_type,
        device,
        device_pointer,
        host_pointer,
        reserved: [0; RESERVED],
    })
}

fn address_range(call: &Call, start: Out<u64>, bytes: Out<u64>, pointer: u64) -> Result<()> {
    call.context()?;
    if start.is_null() && bytes.is_null() {
        return Ok(());
    }
    let region = Region::of_pointer(pointer).ok_or(Status::NOT_FOUND)?;
    start.offer(region.range.start);
    bytes.offer(region.len());
    Ok(())
}
