//! What a kernel declares and needs, and how many of its blocks fit.

use std::ffi::c_char;
use std::sync::Arc;

use super::entry::{EntryPoint, functions};
use super::launch::Configuration;
use super::registration::resolve;
use crate::driver::{Function, Kernel, Library, Module};
use crate::ffi::{Api, Call, Handle, In, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuFuncGetAttribute" => attribute,
    "cuKernelGetAttribute" => attribute_on,
    "cudaFuncGetAttributes" => attributes,
    "cuFuncSetAttribute" | "cudaFuncSetAttribute" => set_attribute,
    "cuKernelSetAttribute" => set_kernel_attribute,
    "cudaKernelSetAttributeForDevice" => set_attribute_on,
    "cuFuncSetCacheConfig" | "cudaFuncSetCacheConfig" | "cuKernelSetCacheConfig" => prefer::<3>,
    "cuFuncSetSharedMemConfig" | "cudaFuncSetSharedMemConfig" => prefer::<2>,
    "cuFuncGetName" | "cuKernelGetName" | "cudaFuncGetName" => name,
    "cuFuncGetParamCount" | "cuKernelGetParamCount" => parameter_count,
    "cuFuncGetParamInfo" | "cuKernelGetParamInfo" | "cudaFuncGetParamInfo" => parameter,
    "cuFuncGetModule" => module,
    "cuFuncLoad" => load,
    "cuFuncIsLoaded" => is_loaded,
    "cuKernelGetFunction" => function_of,
    "cuKernelGetLibrary" => library_of,
    "cuOccupancyMaxActiveBlocksPerMultiprocessor" | "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags" => occupancy,
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor" | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags" => occupancy,
    "cuOccupancyMaxPotentialBlockSize" | "cuOccupancyMaxPotentialBlockSizeWithFlags" => best_block_size,
    "cuOccupancyMaxActiveClusters" => cluster_occupancy::<u32>,
    "cudaOccupancyMaxActiveClusters" => cluster_occupancy::<u64>,
    "cuOccupancyMaxPotentialClusterSize" => largest_cluster::<u32>,
    "cudaOccupancyMaxPotentialClusterSize" => largest_cluster::<u64>,
    "cuOccupancyAvailableDynamicSMemPerBlock" | "cudaOccupancyAvailableDynamicSMemPerBlock" => available_shared_bytes,
};

fn find(call: &Call, handle: usize) -> Result<Arc<Function>> {
    let function = Handle::<Function>::from_number(handle).get();
    call.system()?.check_usable()?;
    function.or_else(|_| resolve(&call.any_context()?, handle))
}

fn find_on(call: &Call, handle: usize, device: i32) -> Result<usize> {
    let device = call.system()?.device(device)?;
    let current = call.context().ok().filter(|context| context.device.ordinal == device.ordinal);
    let context = current.map_or_else(|| device.retain_for_good(), Ok)?;
    Ok(resolve(&context, handle)?.handle.number())
}

fn attribute(call: &Call, value: Out<i32>, number: u32, function: usize) -> Result<()> {
    value.required()?.set(find(call, function)?.attribute(number)?)
}

fn attribute_on(
    call: &Call,
    value: Out<i32>,
    number: u32,
    kernel: usize,
    device: i32,
) -> Result<()> {
    attribute(call, value, number, find_on(call, kernel, device)?)
}

/// A `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    sizes: [usize; 3],
    numbers: [i32; 7],
    clusters: [i32; 6],
    reserved: [i32; 16],
}

fn attributes(call: &Call, out: Out<Attributes>, function: usize) -> Result<()> {
    let (out, function) = (out.required()?, find(call, function)?);
    let values = (0..16).map(|number| function.attribute(number)).collect::<Result<Vec<_>>>()?;
    out.set(Attributes {
        sizes: [1, 2, 3].map(|number| values[number] as usize),
        numbers: [0, 4, 5, 6, 7, 8, 9].map(|number| values[number]),
        clusters: [10, 11, 12, 13, 15, 14].map(|number| values[number]),
        reserved: [0; 16],
    })
}

/// The runtime has names only for the attributes that can be set, and checks that first.
fn check_settable(call: &Call, number: u32) -> Result<()> {
    ensure(call.api == Api::Driver || number >= 8, Status::INVALID_VALUE)
}

fn set_attribute(call: &Call, function: usize, number: u32, value: i32) -> Result<()> {
    check_settable(call, number)?;
    let function = find(call, function)?;
    match number {
        8 => function.set_dynamic_limit(value),
        9 if (-1..=100).contains(&value) => {
            *function.carveout.lock() = value;
            Ok(())
        }
        11..=15 => function.set_for_clusters(number, value),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn set_attribute_on(
    call: &Call,
    kernel: usize,
    number: u32,
    value: i32,
    device: i32,
) -> Result<()> {
    check_settable(call, number)?;
    set_attribute(call, find_on(call, kernel, device)?, number, value)
}

fn set_kernel_attribute(
    call: &Call,
    number: u32,
    value: i32,
    kernel: usize,
    device: i32,
) -> Result<()> {
    set_attribute_on(call, kernel, number, value, device)
}

/// A preference, which a GPU is free to ignore.
fn prefer<const MAX: u32>(call: &Call, function: usize, config: u32) -> Result<()> {
    find(call, function).and(ensure(config <= MAX, Status::INVALID_VALUE))
}

fn name(call: &Call, name: Out<*const c_char>, function: usize) -> Result<()> {
    call.if_driver(ensure(function != 0, Status::INVALID_VALUE))?;
    name.required()?.set(find(call, function)?.symbol.as_ptr())
}

fn parameter_count(call: &Call, function: usize, count: Out<usize>) -> Result<()> {
    count.set(find(call, function)?.signature.parameters.len())
}

fn parameter(
    call: &Call,
    function: usize,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Result<()> {
    call.if_driver(ensure(function != 0, Status::INVALID_VALUE))?;
    let parameter =
        *find(call, function)?.signature.parameters.get(index).ok_or(Status::INVALID_VALUE)?;
    size.offer(parameter.size as usize);
    offset.set(parameter.offset as usize)
}

fn module(_: &Call, module: Out<Handle<Module>>, function: Handle<Function>) -> Result<()> {
    ensure(!function.is_null(), Status::INVALID_VALUE)?;
    module.set(function.get()?.module.handle)
}

fn load(call: &Call, function: usize) -> Result<()> {
    find(call, function)?.code().map(drop)
}

fn is_loaded(call: &Call, state: Out<u32>, function: usize) -> Result<()> {
    state.set_with(|| load(call, function).map(|()| 1))
}

fn function_of(call: &Call, function: Out<Handle<Function>>, kernel: Handle<Kernel>) -> Result<()> {
    function.required()?.set(kernel.get()?.function(&call.context()?)?.handle)
}

fn library_of(_: &Call, library: Out<Handle<Library>>, kernel: Handle<Kernel>) -> Result<()> {
    library.required()?.set(kernel.get()?.library)
}

/// The flags that some callers add are about a cache.
fn occupancy(
    call: &Call,
    blocks: Out<u32>,
    function: usize,
    threads: i32,
    shared_bytes: usize,
) -> Result<()> {
    call.if_driver(blocks.required())?;
    let function = find(call, function)?;
    ensure(threads > 0, Status::INVALID_VALUE)?;
    blocks.set(function.occupancy(threads as u32, shared_bytes)?)
}

fn cluster_occupancy<Bytes: Copy + Into<u64>>(
    call: &Call,
    clusters: Out<u32>,
    function: usize,
    configuration: In<Configuration<Bytes>>,
) -> Result<()> {
    let (function, shape) = (find(call, function)?, configuration.get()?.shape()?);
    let blocks = function.cluster(shape)?.map_or(0, |it| it.0.map(u64::from).iter().product());
    clusters.set(function.cluster_occupancy(shape, blocks)?)
}

fn largest_cluster<Bytes: Copy + Into<u64>>(
    call: &Call,
    blocks: Out<u32>,
    function: usize,
    configuration: In<Configuration<Bytes>>,
) -> Result<()> {
    let (function, shape) = (find(call, function)?, configuration.get()?.shape()?);
    let most = function.cluster(shape).map(|_| function.max_cluster_blocks())?;
    blocks.set(if function.cluster_occupancy(shape, most.into())? > 0 { most } else { 0 })
}

/// The largest block of whole warps with which the most threads are resident.
fn best_block_size(
    call: &Call,
    grid: Out<u32>,
    block: Out<u32>,
    function: usize,
    shared_bytes_for: Option<extern "C" fn(u32) -> usize>,
    shared_bytes: usize,
    limit: i32,
) -> Result<()> {
    grid.required().and(block.required())?;
    let (function, limit) =
        (find(call, function)?, u32::try_from(limit).or(Err(Status::INVALID_VALUE))?);
    let most = function.max_threads()?.min(if limit == 0 { u32::MAX } else { limit });
    let (mut best_threads, mut best_blocks) = (0, 0);
    for threads in (1..=most.div_ceil(32)).rev().map(|warps| most.min(32 * warps)) {
        let blocks =
            function.occupancy(threads, shared_bytes_for.map_or(shared_bytes, |it| it(threads)))?;
        if threads * blocks > best_threads * best_blocks {
            (best_threads, best_blocks) = (threads, blocks);
        }
    }
    grid.set(best_blocks * call.system()?.properties().multiprocessors).and(block.set(best_threads))
}

fn available_shared_bytes(
    call: &Call,
    bytes: Out<usize>,
    function: usize,
    blocks: u32,
    threads: u32,
) -> Result<()> {
    let has_size = ensure(blocks > 0 && threads > 0, Status::INVALID_VALUE);
    let function = call.if_driver(has_size).and(find(call, function))?;
    has_size?;
    ensure(function.occupancy(threads, 0)? >= blocks, Status::INVALID_VALUE)?;
    // The driver does not take off what the system reserves for each block.
    let share = (call.system()?.properties().shared_bytes_per_multiprocessor / blocks) as i32;
    bytes
        .set((share / 128 * 128 - function.attribute(1)?).clamp(0, function.attribute(8)?) as usize)
}
