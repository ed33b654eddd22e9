//! Copies and fills, and when a call that makes one waits for it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use twinhal_machine::{Address, Command, Emulation, Environment, Error, Memcpy, transfer_time};
use twinhal_ptx::Usage;

use super::watch::Effect;
use super::{PageableEnd, Region};
use crate::driver::{Capture, Stream, Work, report};
use crate::ffi::{Call, Handle, Result, Status, ensure};
use crate::overlap::overlaps;

/// Where a call says that one end of a copy is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Host,
    Device,
    /// The address tells.
    Unified,
}

/// The bytes in a row, the rows in a slice, and the slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Extent(pub [usize; 3]);

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub pointer: u64,
    pub side: Side,
    /// The bytes from one row to the next, and from one slice to the next.
    pub pitches: [usize; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Copy {
    from: Place,
    to: Place,
    extent: Extent,
}

/// An end that has been checked.
#[derive(Clone, Copy, Debug)]
struct Place {
    address: Address,
    side: Side,
    /// Whether it is pinned or pageable.
    is_on_host: bool,
    pitches: [usize; 2],
}

impl Extent {
    pub(crate) fn linear(bytes: usize) -> Self {
        Self([bytes, 1, 1])
    }

    pub(crate) fn is_linear(self) -> bool {
        self.0[1..] == [1, 1]
    }

    fn is_empty(self) -> bool {
        self.0.contains(&0)
    }

    /// The bytes from the first to the last, at these pitches.
    fn span(self, [row, slice]: [usize; 2]) -> Result<u64> {
        let Self([width, height, depth]) = self;
        ensure(!self.is_empty(), Status::INVALID_VALUE)?;
        let rows = (height as u128 - 1) * row as u128 + width as u128;
        ensure(height == 1 || row >= width, Status::INVALID_PITCH)?;
        ensure(depth == 1 || slice as u128 >= rows, Status::INVALID_VALUE)?;
        let span = ((depth as u128 - 1) * slice as u128).saturating_add(rows);
        u64::try_from(span).or(Err(Status::INVALID_VALUE))
    }

    /// The addresses of each row.
    fn rows(self, start: u64, [row, slice]: [usize; 2]) -> impl Iterator<Item = Range<u64>> {
        let Self([width, height, depth]) = self;
        let offsets = (0..depth).flat_map(move |z| (0..height).map(move |y| z * slice + y * row));
        offsets.map(move |offset| start + offset as u64..start + (offset + width) as u64)
    }

    /// Its addresses, if there are no gaps between its rows.
    fn dense_range(self, start: u64, pitches: [usize; 2]) -> Option<Range<u64>> {
        let span = self.span(pitches).ok()?;
        (span == self.0.iter().product::<usize>() as u64)
            .then_some(start..start.saturating_add(span))
    }
}

impl End {
    pub(crate) fn linear(pointer: u64, side: Side) -> Self {
        Self { pointer, side, pitches: [0; 2] }
    }

    /// Starts at this byte of a row, row and slice, in slices of `height` rows that are `pitch` apart.
    pub(crate) fn inside(
        pointer: u64,
        side: Side,
        [pitch, height]: [usize; 2],
        at: [usize; 3],
    ) -> Self {
        let pitches = [pitch, pitch.saturating_mul(height)];
        let steps = [1, pitches[0], pitches[1]].into_iter().zip(at);
        let offset = steps.map(|(step, count)| step.saturating_mul(count) as u64);
        Self { pointer: offset.fold(pointer, u64::saturating_add), side, pitches }
    }

    /// The pitch of its rows, and how many of them a slice has.
    pub(crate) fn layout(self) -> [usize; 2] {
        [self.pitches[0], self.pitches[1].checked_div(self.pitches[0]).unwrap_or(0)]
    }

    fn check(self, call: &Call, extent: Extent) -> Result<Place> {
        let (span, Self { side, pitches, .. }) = (extent.span(self.pitches)?, self);
        let address = Region::device_address(self.pointer);
        let Some(region) = Region::ever_at(address) else {
            ensure(self.side != Side::Device && self.pointer != 0, Status::INVALID_VALUE)?;
            return Ok(Place {
                address: Address::Host(self.pointer as usize),
                side,
                is_on_host: true,
                pitches,
            });
        };
        if let Some(free) = region.freed_by() {
            region.report_stale(call, "use after free", free);
            return Err(Status::INVALID_VALUE);
        }
        ensure(span <= region.range.end - address, Status::INVALID_VALUE)?;
        Ok(Place {
            address: Address::Device(address),
            side,
            is_on_host: region.is_on_host(address),
            pitches,
        })
    }
}

impl Copy {
    pub(crate) fn checked(call: &Call, to: End, from: End, extent: Extent) -> Result<Work> {
        if extent.is_empty() {
            return Ok(Work::Empty);
        }
        let copy = Self { from: from.check(call, extent)?, to: to.check(call, extent)?, extent };
        copy.check_overlap(call);
        Ok(Work::Copy(copy))
    }

    /// The source, the target and the extent of a copy that does the same.
    pub(crate) fn parts(&self) -> ([End; 2], Extent) {
        let end = |Place { address, side, pitches, .. }: Place| {
            let pointer = match address {
                Address::Device(address) => address,
                Address::Host(address) => address as u64,
            };
            End { pointer, side, pitches }
        };
        ([self.from, self.to].map(end), self.extent)
    }

    fn check_overlap(&self, call: &Call) {
        let (ends, extent) = self.parts();
        let span = |end: End| {
            end.pointer..end.pointer.saturating_add(extent.span(end.pitches).unwrap_or(0))
        };
        let ([from, to], rows) =
            (ends.map(span), |index: usize| extent.rows(ends[index].pointer, ends[index].pitches));
        if from.start < to.end
            && to.start < from.end
            && !rows(0).eq(rows(1))
            && overlaps(rows(1), rows(0))
        {
            let what = "the source and the target of a copy overlap, so its result is undefined";
            report::mistake(&call.site(), None, what, "copy through another buffer");
        }
    }

    /// Queues a copy, and waits as a GPU's driver does for one that `is_async` or is not.
    ///
    /// A call that is not asynchronous returns early all the same if both ends are on a device, or if
    /// the source is pageable and has been staged.
    pub(crate) fn submit(
        call: &Call,
        stream: &Arc<Stream>,
        work: Work,
        is_async: bool,
    ) -> Result<()> {
        if !is_async {
            Capture::forbid_on(stream)?;
        }
        let is_captured = Capture::position_of(stream)?.is_some();
        let Work::Copy(Self { from, to, extent }) = work else { return Ok(()) };
        let system = stream.context.system;
        match (from.address, to.address) {
            _ if is_captured => stream.submit(call, work),
            (Address::Host(source), Address::Device(target)) if !to.is_on_host => {
                if !is_async {
                    system.synchronize(&stream.record()?)?;
                }
                if extent.0.iter().product::<usize>() <= twinhal_machine::Stream::MAX_STAGED {
                    let (sources, mut data) =
                        (extent.rows(source as u64, from.pitches), Vec::new());
                    for first in sources.map(|row| ptr::with_exposed_provenance(row.start as usize))
                    {
                        // SAFETY: the program has said that the source has such a row.
                        data.extend_from_slice(unsafe {
                            slice::from_raw_parts(first, extent.0[0])
                        });
                    }
                    let rows = extent.rows(target, to.pitches).map(|row| row.start);
                    let command = match extent.dense_range(target, to.pitches) {
                        Some(_) => Command::Upload { to: target, data },
                        None => Command::Emulation(Arc::new(Staged { rows: rows.collect(), data })),
                    };
                    return stream.run(call, command).and_then(|()| stream.watch(&[work], &[]));
                }
                wait_unasked(stream)?;
                stream.submit(call, work)?;
                Ok(system.machine.synchronize(twinhal_machine::Work::Before(&stream.tail()?))?)
            }
            ends => {
                let is_pageable = matches!(ends, (Address::Host(_), _) | (_, Address::Host(_)));
                let waits = is_pageable
                    || !is_async && (from.is_on_host || to.is_on_host || is_managed(ends));
                if is_pageable && is_async {
                    wait_unasked(stream)?;
                }
                stream.submit(call, work)?;
                if waits { system.synchronize(&stream.tail()?) } else { Ok(()) }
            }
        }
    }

    /// Queues a copy after all the work on both its devices, and before all that they are given later.
    pub(crate) fn submit_between_peers(call: &Call, work: Work) -> Result<()> {
        let (own, Work::Copy(copy)) = (call.stream(Handle::NULL)?, &work) else { return Ok(()) };
        Capture::forbid_on(&own)?;
        let ends = copy.spans().into_iter().filter_map(|(range, _)| Region::at(range.start));
        let peers =
            ends.map(|region| region.context.legacy_stream()).collect::<Result<Vec<_>>>()?;
        peers.iter().try_for_each(|peer| own.wait(&peer.record()?))?;
        own.submit(call, work)?;
        peers.iter().try_for_each(|peer| peer.wait(&own.record()?))
    }

    pub(in crate::driver) fn commands(&self) -> Vec<Command> {
        let (Self { from, to, .. }, Extent([width, height, depth])) = (self, self.extent);
        let (from_pitch, to_pitch) = (from.pitches[0], to.pitches[0]);
        let extent = twinhal_machine::Extent { width, height, from_pitch, to_pitch };
        let slice = |index: usize| {
            let [from, to] = [from, to].map(|end| end.address.offset(index * end.pitches[1]));
            // SAFETY: an end on the host is pageable. A call waits for the copy, and a program has to
            // keep what a graph's node names.
            Command::Memcpy(unsafe { Memcpy::new(from, to, extent) })
        };
        (0..depth).map(slice).collect()
    }

    /// The addresses from the first to the last of each end that devices address.
    pub(in crate::driver) fn spans(&self) -> Vec<(Range<u64>, Effect)> {
        let span = |(end, effect): (Place, Effect)| match end.address {
            Address::Device(at) => Some((at..at + self.extent.span(end.pitches).ok()?, effect)),
            Address::Host(_) => None,
        };
        self.ends().into_iter().filter_map(span).collect()
    }

    pub(in crate::driver) fn pageable_ends(&self) -> impl Iterator<Item = PageableEnd> {
        self.ends().into_iter().filter_map(|(Place { address, pitches, .. }, effect)| {
            let Address::Host(start) = address else { return None };
            let rows = match self.extent.dense_range(start as u64, pitches) {
                Some(all) => vec![all],
                None => self.extent.rows(start as u64, pitches).collect(),
            };
            Some(PageableEnd::new(rows, effect))
        })
    }

    fn ends(&self) -> [(Place, Effect); 2] {
        let is_dense = self.extent.dense_range(0, self.to.pitches).is_some();
        [(self.from, Effect::Reads), (self.to, Effect::of_write(is_dense))]
    }
}

/// Waits for `stream` in a copy that seems not to, and so is a deadlock if a host function never ends.
fn wait_unasked(stream: &Arc<Stream>) -> Result<()> {
    let (machine, end) = (&stream.context.system.machine, stream.record()?);
    match machine.drain(twinhal_machine::Work::Before(&end), Duration::MAX) {
        Err(Error::HostFunctionBlocked(time)) => {
            Err(Error::CallBlocked { call: "a copy with pageable memory", time }.into())
        }
        // The wait for the copy itself reports any other failure.
        _ => Ok(()),
    }
}

/// Bytes that the host has already, for rows of one length in device memory.
#[derive(Debug)]
pub(crate) struct Staged {
    /// The start of each.
    pub rows: Vec<u64>,
    pub data: Vec<u8>,
}

impl Emulation for Staged {
    fn run(&self, environment: &mut Environment<'_>) -> twinhal_machine::Result<Duration> {
        let width = self.data.len() / self.rows.len();
        for (&start, row) in self.rows.iter().zip(self.data.chunks(width.max(1))) {
            environment.memory.write(start, row)?;
            environment.touch(start..start + width as u64, Usage::WRITE);
        }
        Ok(transfer_time(self.data.len() as u64))
    }
}

fn is_managed((from, to): (Address, Address)) -> bool {
    let is_shared = |end| matches!(end, Address::Device(at) if Region::at(at).is_some_and(|it| it.host.is_some()));
    is_shared(from) || is_shared(to)
}

/// A `CUDA_MEMSET_NODE_PARAMS`, which is also the runtime's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Fill {
    pub target: u64,
    pub pitch: usize,
    pub value: u32,
    pub element_bytes: u32,
    /// In elements.
    pub width: usize,
    pub height: usize,
}

impl Fill {
    pub(crate) fn checked(self, call: &Call) -> Result<Work> {
        ensure(matches!(self.element_bytes, 1 | 2 | 4), Status::INVALID_VALUE)?;
        if self.extent().is_empty() {
            return Ok(Work::Empty);
        }
        let pitch = if self.height > 1 { self.pitch as u64 } else { 0 };
        ensure(
            (self.target | pitch).is_multiple_of(self.element_bytes.into()),
            Status::INVALID_VALUE,
        )?;
        let end = End { pointer: self.target, side: Side::Device, pitches: [self.pitch, 0] };
        end.check(call, self.extent()).map_err(|_| Status::INVALID_VALUE)?;
        let is_hidden =
            |it: Arc<Region>| it.is_hidden_from(call.device().map_or(0, |it| it.ordinal));
        ensure(!Region::at(self.target).is_some_and(is_hidden), Status::INVALID_VALUE)?;
        Ok(Work::Fill(Self { target: Region::device_address(self.target), ..self }))
    }

    /// Queues it. A call that is not asynchronous waits only if the host can use the target.
    pub(crate) fn submit(self, call: &Call, stream: &Arc<Stream>, is_async: bool) -> Result<()> {
        if !is_async {
            Capture::forbid_on(stream)?;
        }
        let work = match self.checked(call) {
            // A capture does not look at the range, so that is found when the graph runs.
            Err(_)
                if is_async
                    && Capture::position_of(stream)?.is_some()
                    && self.dense_range().is_some() =>
            {
                Work::Fill(self)
            }
            Ok(Work::Empty) => return Ok(()),
            checked => checked?,
        };
        stream.submit(call, work)?;
        let waits =
            !is_async && Region::of_pointer(self.target).is_some_and(|it| it.host.is_some());
        if waits { stream.synchronize() } else { Ok(()) }
    }

    fn extent(&self) -> Extent {
        Extent([self.width.saturating_mul(self.element_bytes as usize), self.height, 1])
    }

    /// All that an update of a graph cannot change of one with several rows.
    pub(in crate::driver) fn fixed_layout(&self) -> Option<(usize, u32, usize, usize)> {
        (self.height > 1).then_some((self.pitch, self.element_bytes, self.width, self.height))
    }

    pub(in crate::driver) fn span(&self) -> Option<(Range<u64>, Effect)> {
        let end = self.target.saturating_add(self.extent().span([self.pitch, 0]).ok()?);
        Some((self.target..end, Effect::of_write(self.dense_range().is_some())))
    }

    fn dense_range(&self) -> Option<Range<u64>> {
        self.extent().dense_range(self.target, [self.pitch, 0])
    }

    pub(in crate::driver) fn command(&self) -> Command {
        let pattern = self.value.to_le_bytes()[..self.element_bytes as usize].to_vec();
        let rows = || Command::Emulation(Arc::new(*self));
        self.dense_range().map_or_else(rows, |target| Command::Memset { target, pattern })
    }
}

impl Emulation for Fill {
    fn run(&self, environment: &mut Environment<'_>) -> twinhal_machine::Result<Duration> {
        let (pattern, width) = (self.value.to_le_bytes(), self.extent().0[0] as u64);
        for row in self.extent().rows(self.target, [self.pitch, 0]) {
            environment.memory.fill(row.start, width, &pattern[..self.element_bytes as usize])?;
            environment.touch(row, Usage::WRITE);
        }
        Ok(transfer_time(width * self.height as u64))
    }
}
