//! Allocating and freeing on the host's part.

use super::description::Pitched;
use crate::api::entry::{EntryPoint, functions};
use crate::driver::memory::{Extent, Kind, Region};
use crate::ffi::{Api, Call, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuMemGetInfo_v2" | "cudaMemGetInfo" => info,
    "cuMemAlloc_v2" | "cudaMalloc" => allocate,
    "cuMemAllocPitch_v2" => allocate_elements,
    "cudaMallocPitch" => allocate_rows,
    "cudaMalloc3D" => allocate_slices,
    "cuMemAllocManaged" | "cudaMallocManaged" => allocate_managed,
    "cuMemFree_v2" | "cudaFree" => free::<false>,
    "cuMemAllocHost_v2" | "cudaMallocHost" => allocate_pinned,
    "cuMemHostAlloc" | "cudaHostAlloc" => allocate_pinned_with_flags,
    "cuMemFreeHost" | "cudaFreeHost" => free::<true>,
    "cuMemHostRegister_v2" | "cudaHostRegister" => register,
    "cuMemHostUnregister" | "cudaHostUnregister" => unregister,
    "cuMemHostGetDevicePointer_v2" | "cudaHostGetDevicePointer" => device_pointer,
    "cuMemHostGetFlags" | "cudaHostGetFlags" => host_flags,
};

const PITCH_ALIGNMENT: u64 = 512;

fn info(call: &Call, free: Out<u64>, total: Out<u64>) -> Result<()> {
    let context = call.context()?;
    free.offer(context.system.machine.free_memory(context.device.ordinal)?);
    total.offer(context.system.properties().total_memory);
    Ok(())
}

/// The runtime gives a null pointer for no bytes, where the driver gives an error.
fn give(
    call: &Call,
    out: Out<u64>,
    bytes: u64,
    allocate: impl FnOnce() -> Result<u64>,
) -> Result<()> {
    call.context()?;
    out.set(0)?;
    if bytes == 0 && call.api == Api::Runtime { Ok(()) } else { out.set(allocate()?) }
}

fn allocate(call: &Call, address: Out<u64>, bytes: u64) -> Result<()> {
    give(call, address, bytes, || Region::allocate(call, bytes))
}

fn allocate_rows(
    call: &Call,
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
) -> Result<()> {
    let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Status::OUT_OF_MEMORY)?;
    pitch.set(row)?;
    allocate(call, address, row.saturating_mul(height))
}

fn allocate_elements(
    call: &Call,
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element_bytes: u32,
) -> Result<()> {
    ensure(matches!(element_bytes, 4 | 8 | 16), Status::INVALID_VALUE)?;
    allocate_rows(call, address, pitch, width, height)
}

fn allocate_slices(
    call: &Call,
    out: Out<Pitched>,
    Extent([width, height, depth]): Extent,
) -> Result<()> {
    out.set(Pitched { pointer: 0, pitch: 0, width, height })?;
    allocate_rows(
        call,
        out.cast(),
        out.cast().at(1),
        width as u64,
        height.saturating_mul(depth) as u64,
    )
}

fn allocate_managed(call: &Call, address: Out<u64>, bytes: u64, flags: u32) -> Result<()> {
    ensure(matches!(flags, 1 | 2), Status::INVALID_VALUE)?;
    give(call, address, bytes, || Region::allocate_on_host(call, bytes, Kind::Managed))
}

fn allocate_pinned(call: &Call, address: Out<u64>, bytes: u64) -> Result<()> {
    allocate_pinned_with_flags(call, address, bytes, 0)
}

fn allocate_pinned_with_flags(
    call: &Call,
    address: Out<u64>,
    bytes: u64,
    flags: u32,
) -> Result<()> {
    ensure(flags < 8, Status::INVALID_VALUE)?;
    let allocate = || Region::allocate_on_host(call, bytes, Kind::Pinned(flags));
    give(call, address, bytes, || if bytes == 0 { Ok(0) } else { allocate() })
}

fn free<const IS_PINNED: bool>(call: &Call, pointer: u64) -> Result<()> {
    if call.api == Api::Runtime {
        call.context().map(drop)
    } else {
        call.system()?.check_usable()
    }?;
    if pointer == 0 {
        return Ok(());
    }
    let region = Region::to_free(call, pointer)?;
    let is_right = match region.kind {
        Kind::Pinned(_) => IS_PINNED,
        Kind::Registered(_) => false,
        _ => !IS_PINNED,
    };
    ensure(is_right, Status::INVALID_VALUE)?;
    region.free(call)
}

fn register(call: &Call, pointer: u64, bytes: u64, flags: u32) -> Result<()> {
    ensure(flags < 16, Status::INVALID_VALUE)?;
    Region::register(call, pointer, bytes, flags)
}

fn unregister(call: &Call, pointer: u64) -> Result<()> {
    call.context().and(ensure(pointer != 0, Status::INVALID_VALUE))?;
    let region = Region::of_pointer(pointer).ok_or(Status::HOST_MEMORY_NOT_REGISTERED)?;
    ensure(
        matches!(region.kind, Kind::Registered(_)) && region.host == Some(pointer),
        Status::INVALID_VALUE,
    )?;
    region.free(call)
}

fn device_pointer(call: &Call, address: Out<u64>, pointer: u64, flags: u32) -> Result<()> {
    call.context()?;
    let is_shared = Region::of_pointer(pointer).is_some_and(|region| region.host.is_some());
    ensure(is_shared && flags == 0, Status::INVALID_VALUE)?;
    address.set(Region::device_address(pointer))
}

fn host_flags(call: &Call, out: Out<u32>, pointer: u64) -> Result<()> {
    const DEVICE_MAP: u32 = 2;
    call.context()?;
    match Region::of_pointer(pointer).as_ref().map(|region| &region.kind) {
        Some(Kind::Pinned(flags) | Kind::Registered(flags)) => out.set(flags | DEVICE_MAP),
        _ => Err(Status::INVALID_VALUE),
    }
}
