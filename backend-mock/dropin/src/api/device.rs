//! Finding devices, and asking about them.

use std::sync::atomic::Ordering;

use super::entry::{EntryPoint, functions};
use crate::driver::{Context, System, attributes};
use crate::ffi::{Call, Handle, In, Out, Result, Status, Text, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuInit" => initialize,
    "cuDeviceGetCount" | "cudaGetDeviceCount" => count,
    "cuDeviceGet" => get,
    "cuDeviceGetName" => name,
    "cuDeviceGetUuid" | "cuDeviceGetUuid_v2" => uuid,
    "cuDeviceTotalMem_v2" => total_memory,
    "cuDeviceGetAttribute" | "cudaDeviceGetAttribute" => attribute,
    "cuDeviceComputeCapability" => compute_capability,
    "cuDeviceGetPCIBusId" | "cudaDeviceGetPCIBusId" => bus_id,
    "cuDeviceGetByPCIBusId" | "cudaDeviceGetByPCIBusId" => by_bus_id,
    "cuDeviceCanAccessPeer" | "cudaDeviceCanAccessPeer" => can_access_peer,
    "cuDeviceGetP2PAttribute" | "cudaDeviceGetP2PAttribute" => peer_attribute,
    "cuCtxEnablePeerAccess" => enable_peer_context,
    "cuCtxDisablePeerAccess" => disable_peer_context,
    "cudaDeviceEnablePeerAccess" => enable_peer,
    "cudaDeviceDisablePeerAccess" => disable_peer,
    "cuFlushGPUDirectRDMAWrites" | "cudaDeviceFlushGPUDirectRDMAWrites" => flush_remote_writes,
    "cudaSetDevice" => set,
    "cudaInitDevice" => initialize_one,
    "cudaChooseDevice" => choose,
    "cudaGetDevice" | "cuCtxGetDevice" => current,
    "cudaSetDeviceFlags" => set_flags,
    "cudaGetDeviceFlags" => flags,
    "cudaDeviceReset" | "cudaThreadExit" => reset,
};

fn initialize(_: &Call, flags: u32) -> Result<()> {
    ensure(flags == 0, Status::INVALID_VALUE)?;
    System::initialize().map(drop)
}

fn count(call: &Call, count: Out<i32>) -> Result<()> {
    let system = call.system().inspect_err(|_| count.offer(0))?;
    count.set(system.devices.len() as i32)
}

fn get(call: &Call, device: Out<i32>, ordinal: i32) -> Result<()> {
    call.system()?.device(ordinal)?;
    device.set(ordinal)
}

fn name(call: &Call, name: Out<u8>, room: i32, device: i32) -> Result<()> {
    let system = call.system()?;
    system.device(device)?;
    name.set_text(&system.properties().name, room.try_into().unwrap_or(0))
}

fn uuid(call: &Call, uuid: Out<[u8; 16]>, device: i32) -> Result<()> {
    uuid.set(attributes::uuid(call.system()?.device(device)?.ordinal))
}

fn total_memory(call: &Call, bytes: Out<u64>, device: i32) -> Result<()> {
    let system = call.system()?;
    system.device(device)?;
    bytes.set(system.properties().total_memory)
}

fn attribute(call: &Call, value: Out<i32>, number: u32, device: i32) -> Result<()> {
    let system = call.system()?;
    let found = attributes::value(system.properties(), system.device(device)?.ordinal, number);
    value.set(found.ok_or(Status::INVALID_VALUE)?)
}

fn compute_capability(call: &Call, major: Out<i32>, minor: Out<i32>, device: i32) -> Result<()> {
    attribute(call, major, 75, device).and(attribute(call, minor, 76, device))
}

fn bus_id(call: &Call, id: Out<u8>, room: i32, device: i32) -> Result<()> {
    let bus = attributes::pci_bus(call.system()?.device(device)?.ordinal);
    id.set_text(&format!("0000:{bus:02X}:00.0"), room.try_into().unwrap_or(0))
}

fn by_bus_id(call: &Call, device: Out<i32>, id: Text) -> Result<()> {
    let bus = id.name()?.rsplit(':').nth(1).and_then(|bus| u32::from_str_radix(bus, 16).ok());
    let bus = bus.ok_or(Status::INVALID_VALUE)?;
    let found = call.system()?.devices.iter().position(|it| attributes::pci_bus(it.ordinal) == bus);
    device.set(found.ok_or(Status::INVALID_DEVICE)? as i32)
}

fn can_access_peer(call: &Call, can: Out<i32>, device: i32, peer: i32) -> Result<()> {
    let system = call.system()?;
    can.set((system.device(device)?.ordinal != system.device(peer)?.ordinal).into())
}

fn peer_attribute(call: &Call, value: Out<i32>, number: u32, device: i32, peer: i32) -> Result<()> {
    let (system, value) = (call.system()?, value.required()?);
    ensure(system.device(device)?.ordinal != system.device(peer)?.ordinal, Status::INVALID_DEVICE)?;
    // Access and atomics are supported, and arrays are not.
    let values = [0, 1, 1, 0, 0];
    value.set(*values.get(number.wrapping_sub(1) as usize).ok_or(Status::INVALID_VALUE)?)
}

fn enable_peer(call: &Call, peer: i32, flags: u32) -> Result<()> {
    let (context, peer) = (call.context()?, call.system()?.device(peer)?.ordinal);
    ensure(flags == 0, Status::INVALID_VALUE)?;
    ensure(peer != context.device.ordinal, Status::INVALID_DEVICE)?;
    context.system.before_granting_access();
    ensure(context.device.peers.lock().insert(peer), Status::PEER_ACCESS_ALREADY_ENABLED)
}

fn disable_peer(call: &Call, peer: i32) -> Result<()> {
    let (context, peer) = (call.context()?, call.system()?.device(peer)?.ordinal);
    context.drain()?;
    ensure(context.device.peers.lock().remove(&peer), Status::PEER_ACCESS_NOT_ENABLED)
}

fn enable_peer_context(call: &Call, peer: Handle<Context>, flags: u32) -> Result<()> {
    enable_peer(call, peer.get()?.device.ordinal as i32, flags)
}

fn disable_peer_context(call: &Call, peer: Handle<Context>) -> Result<()> {
    disable_peer(call, peer.get()?.device.ordinal as i32)
}

/// Nothing else writes to a simulated device.
fn flush_remote_writes(call: &Call, target: u32, scope: u32) -> Result<()> {
    call.context()?;
    ensure(target == 0 && matches!(scope, 100 | 200), Status::INVALID_VALUE)
}

fn set(call: &Call, device: i32) -> Result<()> {
    Context::set_current(call.system()?.device(device)?.retain_for_good()?.handle);
    Ok(())
}

fn initialize_one(call: &Call, device: i32, device_flags: u32, flags: u32) -> Result<()> {
    let device = call.system()?.device(device)?;
    if flags & 1 != 0 {
        device.set_flags(device_flags)?;
    }
    device.retain_for_good().map(drop)
}

/// They are all alike.
fn choose(call: &Call, device: Out<i32>, properties: In<u8>) -> Result<()> {
    properties.get().and_then(|_| get(call, device, 0))
}

fn current(call: &Call, device: Out<i32>) -> Result<()> {
    device.set(call.device()?.ordinal as i32)
}

fn set_flags(call: &Call, flags: u32) -> Result<()> {
    call.device()?.set_flags(flags)
}

fn flags(call: &Call, flags: Out<u32>) -> Result<()> {
    const MAP_HOST: u32 = 8;
    flags.set(call.device()?.flags.load(Ordering::Relaxed) | MAP_HOST)
}

fn reset(call: &Call) -> Result<()> {
    call.device()?.reset(call)
}
