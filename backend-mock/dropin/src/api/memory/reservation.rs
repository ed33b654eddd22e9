//! Virtual memory management.

use std::sync::Arc;

use super::{Access, Location};
use crate::api::entry::{EntryPoint, functions};
use crate::driver::memory::{GRANULARITY, Physical, Place, Reservation};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuMemGetAllocationGranularity" => granularity,
    "cuMemAddressReserve" => reserve,
    "cuMemAddressFree" => Reservation::free,
    "cuMemCreate" => create,
    "cuMemRelease" => release,
    "cuMemRetainAllocationHandle" => retain,
    "cuMemGetAllocationPropertiesFromHandle" => properties,
    "cuMemMap" => map,
    "cuMemUnmap" => unmap,
    "cuMemSetAccess" => set_access,
    "cuMemGetAccess" => access,
};

type Memory = Handle<Arc<Physical>>;

/// A `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location: Location,
    metadata_and_flags: [u64; 2],
}

/// `CU_MEM_ALLOCATION_TYPE_PINNED`.
const PINNED: u32 = 1;

fn granularity(
    call: &Call,
    bytes: Out<u64>,
    properties: In<Properties>,
    option: u32,
) -> Result<()> {
    call.system().and(properties.get())?;
    ensure(option <= 1, Status::INVALID_VALUE).and(bytes.set(GRANULARITY))
}

/// The address that a program asks for is a hint, and is never followed.
fn reserve(
    call: &Call,
    start: Out<u64>,
    bytes: u64,
    alignment: u64,
    _: u64,
    flags: u64,
) -> Result<()> {
    ensure(flags == 0, Status::INVALID_VALUE)?;
    start.set_with(|| Reservation::create(call, bytes, alignment))
}

fn create(
    call: &Call,
    memory: Out<Memory>,
    bytes: u64,
    properties: In<Properties>,
    flags: u64,
) -> Result<()> {
    let Properties { allocation_type, location, .. } = properties.get()?;
    ensure(allocation_type == PINNED && flags == 0, Status::INVALID_VALUE)?;
    let place = match location.place(call)? {
        Place::Host => Place::HostNode,
        other => other,
    };
    memory.set_with(|| Physical::create(place, bytes))
}

fn release(_: &Call, memory: Memory) -> Result<()> {
    memory.remove().map(drop)
}

fn retain(_: &Call, memory: Out<Memory>, address: u64) -> Result<()> {
    let physical = Reservation::physical_at(address)?;
    memory.set_with(|| Ok(Handle::create(|_| physical)))
}

fn properties(_: &Call, out: Out<Properties>, memory: Memory) -> Result<()> {
    let location = Location::of(memory.get()?.place);
    out.set(Properties {
        allocation_type: PINNED,
        handle_types: 0,
        location,
        metadata_and_flags: [0; 2],
    })
}

fn map(_: &Call, start: u64, bytes: u64, offset: u64, memory: Memory, flags: u64) -> Result<()> {
    ensure(flags == 0, Status::INVALID_VALUE).and(ensure(offset == 0, Status::NOT_SUPPORTED))?;
    Reservation::with(start, bytes, |it, range| it.map(range, &*memory.get()?))
}

fn unmap(call: &Call, start: u64, bytes: u64) -> Result<()> {
    Reservation::with(start, bytes, |it, range| it.unmap(call, range))
}

fn set_access(call: &Call, start: u64, bytes: u64, list: In<Access>, count: usize) -> Result<()> {
    call.system()?.before_granting_access();
    Reservation::with(start, bytes, |reservation, range| {
        list.slice(count)?.iter().try_for_each(|access| {
            reservation.set_access(&range, access.location.place(call)?, access.writes()?)
        })
    })
}

fn access(call: &Call, flags: Out<u64>, location: In<Location>, address: u64) -> Result<()> {
    let user = location.get()?.place(call)?;
    let of = |user| {
        Ok::<_, Status>(Reservation::with(address, 1, |it, _| it.mapping_at(address, user))?.1)
    };
    // For the host with no node, the driver answers with the first device's access if that has any.
    let writes = if user == Place::Host { of(Place::Device(0))?.or(of(user)?) } else { of(user)? };
    flags.set(Access::flags(writes).into())
}
