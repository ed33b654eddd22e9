//! Batches of copies. Their copies have no order among themselves, so each gets a stream of its own.

use std::sync::Arc;

use super::Location;
use crate::api::entry::{EntryPoint, functions};
use crate::driver::memory::{Copy, End, Extent, Side};
use crate::driver::{Capture, Stream, Work};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure, unsupported};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuMemcpyBatchAsync" | "cudaMemcpyBatchAsync@12" => linear_with_index,
    "cuMemcpyBatchAsync_v2" | "cudaMemcpyBatchAsync" => linear,
    "cuMemcpy3DBatchAsync" | "cudaMemcpy3DBatchAsync@12" => described_with_index,
    "cuMemcpy3DBatchAsync_v2" | "cudaMemcpy3DBatchAsync" => described,
};

/// A `CUmemcpyAttributes`, which is also the runtime's.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    source_order: u32,
    hints: [Location; 2],
    flags: u32,
}

/// A `CUDA_MEMCPY3D_BATCH_OP`, which is also the runtime's.
#[derive(Clone, Copy)]
#[repr(C)]
struct Description {
    /// The source and the target.
    ends: [Operand; 2],
    extent: Extent,
    source_order: u32,
    flags: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    kind: u32,
    pointer: u64,
    /// The bytes in a row and the rows in a slice, or 0 for as many as are copied.
    layout: [usize; 2],
    hint: Location,
}

impl Operand {
    fn end(self, Extent(extent): Extent) -> Result<End> {
        let layout = [0, 1]
            .map(|axis| if self.layout[axis] == 0 { extent[axis] } else { self.layout[axis] });
        match self.kind {
            1 => Ok(End::inside(self.pointer, Side::Unified, layout, [0; 3])),
            2 => Err(unsupported("CUDA arrays")),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

/// For each of `count` items its entry in `values`, which applies from its index in `starts` on.
pub(super) fn spread<T: Clone>(values: &[T], starts: In<usize>, count: usize) -> Result<Vec<T>> {
    let starts = starts.slice(values.len())?;
    let is_valid = starts.first() == Some(&0)
        && starts.is_sorted_by(|a, b| a < b)
        && starts.last() < Some(&count);
    ensure(is_valid, Status::INVALID_VALUE)?;
    Ok((0..count)
        .map(|index| values[starts.partition_point(|&it| it <= index) - 1].clone())
        .collect())
}

/// A batch does not take the legacy stream.
pub(super) fn stream_for_batch(call: &Call, handle: Handle<Stream>) -> Result<Arc<Stream>> {
    let stream = call.stream(handle)?;
    ensure(!stream.is_legacy(), Status::INVALID_VALUE).map(|()| stream)
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn linear(
    call: &Call,
    targets: In<u64>,
    sources: In<u64>,
    sizes: In<usize>,
    count: usize,
    attributes: In<Attributes>,
    starts: In<usize>,
    attribute_count: usize,
    stream: Handle<Stream>,
) -> Result<()> {
    let attributes = spread(attributes.slice(attribute_count)?, starts, count)?;
    let copies = attributes.iter().enumerate().map(|(index, attributes)| {
        let [to, from] = [targets, sources]
            .map(|ends| ends.at(index).get().map(|it| End::linear(it, Side::Unified)));
        let extent = Extent::linear(sizes.at(index).get()?);
        Ok((Copy::checked(call, to?, from?, extent)?, attributes.source_order))
    });
    submit(call, stream, copies.collect::<Result<_>>()?)
}

fn described(
    call: &Call,
    count: usize,
    list: In<Description>,
    flags: u64,
    stream: Handle<Stream>,
) -> Result<()> {
    ensure(flags == 0, Status::INVALID_VALUE)?;
    let copies = list.slice(count)?.iter().map(|copy| {
        let [from, to] = copy.ends.map(|operand| operand.end(copy.extent));
        Ok((Copy::checked(call, to?, from?, copy.extent)?, copy.source_order))
    });
    submit(call, stream, copies.collect::<Result<_>>()?)
}

/// CUDA 12's form may say which copy is at fault, and need not.
#[allow(clippy::too_many_arguments, reason = "the header's")]
fn linear_with_index(
    call: &Call,
    targets: In<u64>,
    sources: In<u64>,
    sizes: In<usize>,
    count: usize,
    attributes: In<Attributes>,
    starts: In<usize>,
    attribute_count: usize,
    failed: Out<usize>,
    stream: Handle<Stream>,
) -> Result<()> {
    failed.offer(usize::MAX);
    linear(call, targets, sources, sizes, count, attributes, starts, attribute_count, stream)
}

fn described_with_index(
    call: &Call,
    count: usize,
    list: In<Description>,
    failed: Out<usize>,
    flags: u64,
    stream: Handle<Stream>,
) -> Result<()> {
    failed.offer(usize::MAX);
    described(call, count, list, flags, stream)
}

/// Each copy comes with a `CUmemcpySrcAccessOrder`.
fn submit(call: &Call, stream: Handle<Stream>, copies: Vec<(Work, u32)>) -> Result<()> {
    const DURING_CALL: u32 = 2;
    let stream = stream_for_batch(call, stream)?;
    // Unlike other calls that cannot be captured, it leaves the capture valid.
    ensure(Capture::position_of(&stream)?.is_none(), Status::CAPTURE_UNSUPPORTED)?;
    let is_valid = |(copy, order): &(_, _)| !matches!(copy, Work::Empty) && (1..=3).contains(order);
    ensure(copies.iter().all(is_valid), Status::INVALID_VALUE)?;
    let start = stream.record()?;
    for (copy, source_order) in copies {
        let own = Arc::new(Stream::internal(&stream.context)?);
        own.wait(&start)?;
        Copy::submit(call, &own, copy, true)?;
        stream.wait(&own.record()?)?;
        if source_order == DURING_CALL {
            own.synchronize()?;
        }
    }
    stream.context.forget_idle_streams();
    Ok(())
}
