//! Stream-ordered allocation, and its pools.

use super::{Access, Location};
use crate::api::entry::{EntryPoint, functions};
use crate::driver::Stream;
use crate::driver::memory::{Place, Pool, Region, Source};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuMemAllocAsync" | "cudaMallocAsync" => allocate,
    "cuMemAllocFromPoolAsync" | "cudaMallocFromPoolAsync" => allocate_from,
    "cuMemFreeAsync" | "cudaFreeAsync" => free,
    "cuDeviceGetDefaultMemPool" | "cudaDeviceGetDefaultMemPool" => |call: &Call, pool: Out<_>, device| pool.set(of_device(call, device)?.pools()?[0]),
    "cuDeviceGetMemPool" | "cudaDeviceGetMemPool" => |call: &Call, pool: Out<_>, device| pool.set(of_device(call, device)?.pools()?[1]),
    "cuDeviceSetMemPool" | "cudaDeviceSetMemPool" => set_pool_of_device,
    "cuMemGetDefaultMemPool" | "cudaMemGetDefaultMemPool" => |call: &Call, pool: Out<_>, at, kind| pool.set(source_at(call, at, kind)?.pools()?[0]),
    "cuMemGetMemPool" | "cudaMemGetMemPool" => |call: &Call, pool: Out<_>, at, kind| pool.set(source_at(call, at, kind)?.pools()?[1]),
    "cuMemSetMemPool" | "cudaMemSetMemPool" => set_pool,
    "cuDeviceGetGraphMemAttribute" | "cudaDeviceGetGraphMemAttribute" => graph_attribute,
    "cuDeviceSetGraphMemAttribute" | "cudaDeviceSetGraphMemAttribute" => reset_graph_attribute,
    "cuDeviceGraphMemTrim" | "cudaDeviceGraphMemTrim" => trim_graphs,
    "cuMemPoolCreate" | "cudaMemPoolCreate" => create,
    "cuMemPoolDestroy" | "cudaMemPoolDestroy" => |_: &Call, pool: Handle<Pool>| pool.get()?.destroy(),
    "cuMemPoolTrimTo" | "cudaMemPoolTrimTo" => |_: &Call, pool: Handle<Pool>, keep| pool.get()?.trim(keep),
    "cuMemPoolGetAttribute" | "cudaMemPoolGetAttribute" => attribute,
    "cuMemPoolSetAttribute" | "cudaMemPoolSetAttribute" => set_attribute,
    "cuMemPoolGetAccess" | "cudaMemPoolGetAccess" => access,
    "cuMemPoolSetAccess" | "cudaMemPoolSetAccess" => set_access,
};

/// A `CUmemPoolProps`, which is also the runtime's.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::api) struct PoolProperties {
    allocation_type: u32,
    handle_types: u32,
    location: Location,
    security_attributes: usize,
    max_size: u64,
    usage_and_reserved: [u8; 56],
}

impl PoolProperties {
    const PINNED: u32 = 1;
    const MANAGED: u32 = 2;

    pub(in crate::api) fn source(self, call: &Call) -> Result<Source> {
        source(call, self.location, self.allocation_type)
    }

    /// Those of a device's default pool.
    pub(in crate::api) fn on(device: usize) -> Self {
        Self {
            allocation_type: Self::PINNED,
            handle_types: 0,
            location: Location::of_device(device as i32),
            security_attributes: 0,
            max_size: 0,
            usage_and_reserved: [0; 56],
        }
    }
}

/// The pools that have memory of this type at `location`.
fn source(call: &Call, location: Location, allocation_type: u32) -> Result<Source> {
    call.system()?;
    let is_managed = allocation_type == PoolProperties::MANAGED;
    ensure(is_managed || allocation_type == PoolProperties::PINNED, Status::INVALID_VALUE)?;
    let place =
        if is_managed && location.kind == 0 { Place::Anywhere } else { location.place(call)? };
    Ok(Source { place, is_managed })
}

fn source_at(call: &Call, location: In<Location>, allocation_type: u32) -> Result<Source> {
    let location = location.get()?;
    ensure(location.kind != Location::CURRENT_HOST_NODE, Status::NOT_SUPPORTED)?;
    source(call, location, allocation_type)
}

fn of_device(call: &Call, device: i32) -> Result<Source> {
    source(call, Location::of_device(device), PoolProperties::PINNED)
}

fn allocate(call: &Call, address: Out<u64>, bytes: u64, stream: Handle<Stream>) -> Result<()> {
    let [_, pool] = of_device(call, call.stream(stream)?.context.device.ordinal as i32)?.pools()?;
    allocate_from(call, address, bytes, pool, stream)
}

fn allocate_from(
    call: &Call,
    address: Out<u64>,
    bytes: u64,
    pool: Handle<Pool>,
    stream: Handle<Stream>,
) -> Result<()> {
    let stream = call.stream(stream)?;
    address.set_with(|| pool.get()?.allocate(call, &stream, bytes))
}

fn free(call: &Call, address: u64, stream: Handle<Stream>) -> Result<()> {
    let stream = call.stream(stream)?;
    if address == 0 { Ok(()) } else { Region::to_free(call, address)?.free_on(call, &stream) }
}

fn set_pool_of_device(call: &Call, device: i32, pool: Handle<Pool>) -> Result<()> {
    let (place, source) = (of_device(call, device)?.place, pool.get()?.source);
    ensure(source.place == place, Status::INVALID_VALUE)?;
    source.set_current_pool(pool)
}

fn set_pool(call: &Call, at: In<Location>, allocation_type: u32, pool: Handle<Pool>) -> Result<()> {
    let source = source_at(call, at, allocation_type)?;
    ensure(pool.get()?.source == source, Status::INVALID_VALUE)?;
    source.set_current_pool(pool)
}

fn create(call: &Call, out: Out<Handle<Pool>>, properties: In<PoolProperties>) -> Result<()> {
    let properties @ PoolProperties { max_size, .. } = properties.get()?;
    let pool = Pool::create(properties.source(call)?)?;
    pool.get()?.usage.lock().max_size = max_size;
    out.set(pool)
}

fn attribute(_: &Call, pool: Handle<Pool>, number: u32, out: Out<u64>) -> Result<()> {
    let pool = pool.get()?;
    let (reserved, usage) = (pool.reserved()?, pool.usage.lock().clone());
    match number as usize {
        reuse @ 1..=3 => out.cast::<i32>().set((!usage.forbids_reuse[reuse - 1]).into()),
        4 => out.set(usage.release_threshold),
        5 => out.set(reserved),
        6 => out.set(usage.highest_reserved),
        7 => out.set(usage.used),
        8 => out.set(usage.highest_used),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn set_attribute(_: &Call, pool: Handle<Pool>, number: u32, value: In<u64>) -> Result<()> {
    let value = if number <= 3 { value.cast::<u32>().get()?.into() } else { value.get()? };
    let pool = pool.get()?;
    let mut usage = pool.usage.lock();
    match number as usize {
        reuse @ 1..=3 => usage.forbids_reuse[reuse - 1] = value == 0,
        4 => usage.release_threshold = value,
        6 if value == 0 => usage.highest_reserved = 0,
        8 if value == 0 => usage.highest_used = 0,
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

fn access(call: &Call, flags: Out<u32>, pool: Handle<Pool>, location: In<Location>) -> Result<()> {
    let pool = pool.get()?;
    let is_allowed = match location.get()?.place(call)? {
        Place::Device(device) if pool.source.is_managed => {
            pool.usage.lock().peers.contains(&device)
        }
        Place::Device(device) => pool.admits(device),
        _ => pool.source.is_pinned() || pool.usage.lock().admits_host,
    };
    flags.set(Access::flags(is_allowed.then_some(true)))
}

fn set_access(call: &Call, pool: Handle<Pool>, list: In<Access>, count: usize) -> Result<()> {
    let pool = pool.get()?;
    call.if_driver(ensure(!list.is_null(), Status::INVALID_VALUE))?;
    call.system()?.before_granting_access();
    for access in list.slice(count)? {
        match (access.location.place(call)?, access.writes()?) {
            (Place::Device(device), Some(true)) => _ = pool.usage.lock().peers.insert(device),
            (Place::Device(device), None) if Some(device) != pool.source.device() => {
                pool.usage.lock().peers.remove(&device);
            }
            (Place::Device(_), _) => return Err(Status::INVALID_VALUE),
            _ if pool.source.device().is_some() => return Err(Status::NOT_SUPPORTED),
            (_, Some(true)) => pool.usage.lock().admits_host = true,
            _ => return Err(Status::INVALID_VALUE),
        }
    }
    Ok(())
}

/// Graphs reserve only what they use, so the attributes for the two are the same.
fn graph_attribute(call: &Call, device: i32, number: u32, value: Out<u64>) -> Result<()> {
    let usage = *call.system()?.device(device)?.graph_usage.lock();
    match number {
        0 | 2 => value.set(usage.current),
        1 | 3 => value.set(usage.highest),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn reset_graph_attribute(call: &Call, device: i32, number: u32, value: In<u64>) -> Result<()> {
    ensure(matches!((number, value.get()?), (1 | 3, 0)), Status::INVALID_VALUE)?;
    let mut usage = call.system()?.device(device)?.graph_usage.lock();
    usage.highest = usage.current;
    Ok(())
}

fn trim_graphs(call: &Call, device: i32) -> Result<()> {
    call.system()?.device(device).map(drop)
}
