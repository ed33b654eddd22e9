//! Copies. Each call has a form that is asynchronous, which takes a stream, and one that is not.

use super::description::{Copy3d, DriverCopy2d, DriverCopy3d, RuntimeCopy3d, RuntimePeerCopy};
use crate::api::entry::{EntryPoint, functions};
use crate::api::registration::variable;
use crate::driver::memory::{Copy, End, Extent, Side};
use crate::driver::{Stream, Work};
use crate::ffi::{Call, Handle, In, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuMemcpy" => |call: &Call, to, from, bytes| now(call, copy_linear(call, to, from, bytes, DEFAULT)),
    "cuMemcpyHtoD_v2" => |call: &Call, to, from, bytes| now(call, copy_linear(call, to, from, bytes, TO_DEVICE)),
    "cuMemcpyDtoH_v2" => |call: &Call, to, from, bytes| now(call, copy_linear(call, to, from, bytes, TO_HOST)),
    "cuMemcpyDtoD_v2" => |call: &Call, to, from, bytes| now(call, copy_linear(call, to, from, bytes, ON_DEVICE)),
    "cudaMemcpy" => |call: &Call, to, from, bytes, kind| now(call, copy_linear(call, to, from, bytes, kind)),
    "cuMemcpyAsync" => linear_async::<DEFAULT>,
    "cuMemcpyHtoDAsync_v2" => linear_async::<TO_DEVICE>,
    "cuMemcpyDtoHAsync_v2" => linear_async::<TO_HOST>,
    "cuMemcpyDtoDAsync_v2" => linear_async::<ON_DEVICE>,
    "cudaMemcpyAsync" => |call: &Call, to, from, bytes, kind, stream| on(call, stream, copy_linear(call, to, from, bytes, kind)),
    "cuMemcpyPeer" => peer::<usize>,
    "cudaMemcpyPeer" => peer::<i32>,
    "cuMemcpyPeerAsync" => peer_async::<usize>,
    "cudaMemcpyPeerAsync" => peer_async::<i32>,
    "cudaMemcpyToSymbol" => to_symbol,
    "cudaMemcpyToSymbolAsync" => to_symbol_async,
    "cudaMemcpyFromSymbol" => from_symbol,
    "cudaMemcpyFromSymbolAsync" => from_symbol_async,
    "cudaMemcpy2D" => rows,
    "cudaMemcpy2DAsync" => rows_async,
    "cuMemcpy2D_v2" | "cuMemcpy2DUnaligned_v2" => described::<DriverCopy2d>,
    "cuMemcpy2DAsync_v2" => described_async::<DriverCopy2d>,
    "cuMemcpy3D_v2" | "cuMemcpy3DPeer" => described::<DriverCopy3d>,
    "cuMemcpy3DAsync_v2" | "cuMemcpy3DPeerAsync" => described_async::<DriverCopy3d>,
    "cudaMemcpy3D" => described::<RuntimeCopy3d>,
    "cudaMemcpy3DAsync" => described_async::<RuntimeCopy3d>,
    "cudaMemcpy3DPeer" => described::<RuntimePeerCopy>,
    "cudaMemcpy3DPeerAsync" => described_async::<RuntimePeerCopy>,
};

// The numbers of `cudaMemcpyKind`.
pub(in crate::api) const TO_DEVICE: u32 = 1;
pub(in crate::api) const TO_HOST: u32 = 2;
const ON_DEVICE: u32 = 3;
pub(super) const DEFAULT: u32 = 4;

/// Where the target and the source are.
pub(super) fn sides(kind: u32) -> Result<[Side; 2]> {
    use Side::{Device, Host, Unified};
    let all = [[Host, Host], [Device, Host], [Host, Device], [Device, Device], [Unified, Unified]];
    all.get(kind as usize).copied().ok_or(Status::INVALID_DIRECTION)
}

fn now(call: &Call, copy: Result<Work>) -> Result<()> {
    Copy::submit(call, &call.stream(Handle::NULL)?, copy?, false)
}

fn on(call: &Call, stream: Handle<Stream>, copy: Result<Work>) -> Result<()> {
    Copy::submit(call, &call.stream(stream)?, copy?, true)
}

pub(in crate::api) fn copy_linear(
    call: &Call,
    to: u64,
    from: u64,
    bytes: usize,
    kind: u32,
) -> Result<Work> {
    let [target, source] = sides(kind)?;
    Copy::checked(call, End::linear(to, target), End::linear(from, source), Extent::linear(bytes))
}

fn linear_async<const KIND: u32>(
    call: &Call,
    to: u64,
    from: u64,
    bytes: usize,
    stream: Handle<Stream>,
) -> Result<()> {
    on(call, stream, copy_linear(call, to, from, bytes, KIND))
}

/// The addresses tell their devices.
fn peer<Owner>(call: &Call, to: u64, _: Owner, from: u64, _: Owner, bytes: usize) -> Result<()> {
    Copy::submit_between_peers(call, copy_linear(call, to, from, bytes, ON_DEVICE)?)
}

fn peer_async<Owner>(
    call: &Call,
    to: u64,
    _: Owner,
    from: u64,
    _: Owner,
    bytes: usize,
    stream: Handle<Stream>,
) -> Result<()> {
    linear_async::<ON_DEVICE>(call, to, from, bytes, stream)
}

/// The address at `offset` in a variable, of which a copy takes `bytes`.
fn inside(call: &Call, symbol: usize, offset: u64, bytes: usize) -> Result<u64> {
    let range = variable(call, symbol)?;
    ensure(offset.saturating_add(bytes as u64) <= range.end - range.start, Status::INVALID_VALUE)?;
    Ok(range.start + offset)
}

pub(in crate::api) fn copy_to_symbol(
    call: &Call,
    symbol: usize,
    from: u64,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<Work> {
    let to = inside(call, symbol, offset, bytes)?;
    ensure(matches!(kind, TO_DEVICE | ON_DEVICE | DEFAULT), Status::INVALID_DIRECTION)?;
    copy_linear(call, to, from, bytes, kind)
}

pub(in crate::api) fn copy_from_symbol(
    call: &Call,
    to: u64,
    symbol: usize,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<Work> {
    let from = inside(call, symbol, offset, bytes)?;
    ensure(matches!(kind, TO_HOST | ON_DEVICE | DEFAULT), Status::INVALID_DIRECTION)?;
    copy_linear(call, to, from, bytes, kind)
}

/// Outside a graph, a copy of no bytes does not even need its symbol.
fn unless_empty(bytes: usize, copy: impl FnOnce() -> Result<Work>) -> Result<Work> {
    if bytes == 0 { Ok(Work::Empty) } else { copy() }
}

fn to_symbol(
    call: &Call,
    symbol: usize,
    from: u64,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    now(call, unless_empty(bytes, || copy_to_symbol(call, symbol, from, bytes, offset, kind)))
}

fn to_symbol_async(
    call: &Call,
    symbol: usize,
    from: u64,
    bytes: usize,
    offset: u64,
    kind: u32,
    stream: Handle<Stream>,
) -> Result<()> {
    on(
        call,
        stream,
        unless_empty(bytes, || copy_to_symbol(call, symbol, from, bytes, offset, kind)),
    )
}

fn from_symbol(
    call: &Call,
    to: u64,
    symbol: usize,
    bytes: usize,
    offset: u64,
    kind: u32,
) -> Result<()> {
    now(call, unless_empty(bytes, || copy_from_symbol(call, to, symbol, bytes, offset, kind)))
}

fn from_symbol_async(
    call: &Call,
    to: u64,
    symbol: usize,
    bytes: usize,
    offset: u64,
    kind: u32,
    stream: Handle<Stream>,
) -> Result<()> {
    on(
        call,
        stream,
        unless_empty(bytes, || copy_from_symbol(call, to, symbol, bytes, offset, kind)),
    )
}

pub(in crate::api) fn copy_rows(
    call: &Call,
    ends: [(u64, usize); 2],
    [width, height]: [usize; 2],
    kind: u32,
) -> Result<Work> {
    ensure(ends.iter().all(|&(_, pitch)| pitch >= width), Status::INVALID_PITCH)?;
    let sides = sides(kind)?;
    let [to, from] =
        [0, 1].map(|i| End { pointer: ends[i].0, side: sides[i], pitches: [ends[i].1, 0] });
    Copy::checked(call, to, from, Extent([width, height, 1]))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn rows(
    call: &Call,
    to: u64,
    to_pitch: usize,
    from: u64,
    from_pitch: usize,
    width: usize,
    height: usize,
    kind: u32,
) -> Result<()> {
    now(call, copy_rows(call, [(to, to_pitch), (from, from_pitch)], [width, height], kind))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn rows_async(
    call: &Call,
    to: u64,
    to_pitch: usize,
    from: u64,
    from_pitch: usize,
    width: usize,
    height: usize,
    kind: u32,
    stream: Handle<Stream>,
) -> Result<()> {
    on(call, stream, copy_rows(call, [(to, to_pitch), (from, from_pitch)], [width, height], kind))
}

fn described<C: Copy3d>(call: &Call, copy: In<C>) -> Result<()> {
    now(call, copy.get()?.check(call))
}

fn described_async<C: Copy3d>(call: &Call, copy: In<C>, stream: Handle<Stream>) -> Result<()> {
    on(call, stream, copy.get()?.check(call))
}
