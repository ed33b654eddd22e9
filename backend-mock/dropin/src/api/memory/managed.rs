//! Advice about managed memory. It is all in one place, so advice is checked and read back, and has no
//! other effect.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Location;
use super::batch::{spread, stream_for_batch};
use crate::api::entry::{EntryPoint, functions};
use crate::driver::memory::{PAGE, Region};
use crate::driver::{Capture, Stream};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuMemPrefetchAsync" | "cudaMemPrefetchAsync@12" => prefetch_to_device,
    "cuMemPrefetchAsync_v2" | "cudaMemPrefetchAsync_v2" | "cudaMemPrefetchAsync" => prefetch,
    "cuMemAdvise" | "cudaMemAdvise@12" => advise_about_device,
    "cuMemAdvise_v2" | "cudaMemAdvise_v2" | "cudaMemAdvise" => advise,
    "cuStreamAttachMemAsync" | "cudaStreamAttachMemAsync" => attach,
    "cuMemPrefetchBatchAsync" | "cudaMemPrefetchBatchAsync" => prefetch_batch,
    "cuMemRangeGetAttribute" | "cudaMemRangeGetAttribute" => attribute,
    "cuMemRangeGetAttributes" | "cudaMemRangeGetAttributes" => attributes,
};

const HOST: u32 = 2;
const NO_DEVICE: i32 = -2;

/// What can be said of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    ReadMostly,
    Preferred,
    /// By this device, or with -1 by the host.
    AccessedBy(i32),
    Prefetched,
}

/// For each topic, what holds from each of some addresses on. Those are never reused.
static ADVICE: Mutex<BTreeMap<Topic, BTreeMap<u64, Option<Location>>>> =
    Mutex::new(BTreeMap::new());

impl Topic {
    fn set(self, Range { start, end }: Range<u64>, value: Option<Location>) {
        let mut advice = ADVICE.lock();
        let steps = advice.entry(self).or_default();
        let after = steps.range(..=end).next_back().and_then(|(_, value)| *value);
        for address in Vec::from_iter(steps.range(start..end).map(|(address, _)| *address)) {
            steps.remove(&address);
        }
        steps.extend([(start, value), (end, after)]);
    }

    /// What all of `pages` have, if that is the same.
    fn get(self, pages: &Range<u64>) -> Option<Location> {
        let advice = ADVICE.lock();
        let steps = advice.get(&self)?;
        let first = *steps.range(..=pages.start).next_back()?.1;
        first.filter(|_| steps.range(pages.clone()).all(|(_, value)| *value == first))
    }
}

/// Queues an operation that moves nothing. No node of a graph can stand for it.
fn enqueue(stream: &Arc<Stream>) -> Result<()> {
    Capture::forbid_on(stream)?;
    stream.record().map(drop)
}

/// Gives the pages that the bytes are in, as advice applies to whole ones.
fn check(call: &Call, start: u64, bytes: u64, location: Location) -> Result<Range<u64>> {
    let region = Region::at(start).filter(|region| region.is_managed());
    ensure(
        region.is_some_and(|it| (1..=it.range.end - start).contains(&bytes)),
        Status::INVALID_VALUE,
    )?;
    if !(HOST..=4).contains(&location.kind) {
        location.device(call)?;
    }
    Ok(start - start % PAGE..(start + bytes).next_multiple_of(PAGE))
}

/// Older calls name the host as device -1.
fn location_of(device: i32) -> Location {
    Location { kind: if device == -1 { HOST } else { Location::DEVICE }, id: device }
}

fn device_of(location: Location) -> i32 {
    if location.kind == Location::DEVICE { location.id } else { -1 }
}

fn prefetch(
    call: &Call,
    start: u64,
    bytes: u64,
    to: Location,
    flags: u32,
    stream: Handle<Stream>,
) -> Result<()> {
    let stream = call.stream(stream)?;
    let pages = ensure(flags == 0, Status::INVALID_VALUE).and(check(call, start, bytes, to))?;
    enqueue(&stream).map(|()| Topic::Prefetched.set(pages, Some(to)))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn prefetch_batch(
    call: &Call,
    starts: In<u64>,
    sizes: In<u64>,
    count: usize,
    locations: In<Location>,
    firsts: In<usize>,
    location_count: usize,
    flags: u64,
    stream: Handle<Stream>,
) -> Result<()> {
    stream_for_batch(call, stream).and(ensure(flags == 0, Status::INVALID_VALUE))?;
    let locations = spread(locations.slice(location_count)?, firsts, count)?;
    locations.into_iter().enumerate().try_for_each(|(index, to)| {
        prefetch(call, starts.at(index).get()?, sizes.at(index).get()?, to, 0, stream)
    })
}

fn prefetch_to_device(
    call: &Call,
    start: u64,
    bytes: u64,
    device: i32,
    stream: Handle<Stream>,
) -> Result<()> {
    prefetch(call, start, bytes, location_of(device), 0, stream)
}

fn advise(call: &Call, start: u64, bytes: u64, advice: u32, location: Location) -> Result<()> {
    call.context().and(Capture::forbid_by_mode())?;
    // Each odd number gives some advice, and the next takes it back.
    let location = if matches!(advice, 1 | 2 | 4) { location_of(-1) } else { location };
    let topic = match advice {
        1 | 2 => Topic::ReadMostly,
        3 | 4 => Topic::Preferred,
        5 | 6 => Topic::AccessedBy(device_of(location)),
        _ => return Err(Status::INVALID_VALUE),
    };
    let pages = check(call, start, bytes, location).or(Err(Status::INVALID_VALUE))?;
    topic.set(pages, (advice % 2 == 1).then_some(location));
    Ok(())
}

fn advise_about_device(
    call: &Call,
    start: u64,
    bytes: u64,
    advice: u32,
    device: i32,
) -> Result<()> {
    advise(call, start, bytes, advice, location_of(device))
}

fn attach(call: &Call, stream: Handle<Stream>, start: u64, bytes: u64, flags: u32) -> Result<()> {
    const SINGLE: u32 = 4;
    let stream = call.stream(stream)?;
    let region = Region::starting_at(start)?;
    let is_whole = bytes == 0 || bytes == region.len();
    let has_flags = matches!(flags, 1 | 2) || flags == SINGLE && !stream.is_legacy();
    ensure(region.is_managed() && is_whole && has_flags, Status::INVALID_VALUE)?;
    enqueue(&stream)
}

fn attribute(
    call: &Call,
    out: Out<i32>,
    room: usize,
    number: u32,
    start: u64,
    bytes: u64,
) -> Result<()> {
    const ACCESSED_BY: u32 = 3;
    let pages = call.context().and(check(call, start, bytes, location_of(-1)))?;
    ensure(
        room == 4 || number == ACCESSED_BY && room > 0 && room.is_multiple_of(4),
        Status::INVALID_VALUE,
    )?;
    let location =
        if matches!(number, 2 | 5 | 6) { Topic::Preferred } else { Topic::Prefetched }.get(&pages);
    match number {
        1 => out.set(Topic::ReadMostly.get(&pages).is_some().into()),
        2 | 4 => out.set(location.map_or(NO_DEVICE, device_of)),
        5 | 7 => out.set(location.map_or(0, |it| it.kind as i32)),
        6 | 8 => out.set(location.map_or(NO_DEVICE, |it| it.id)),
        ACCESSED_BY => {
            let devices = -1..call.system()?.devices.len() as i32;
            let devices = devices.filter(|&device| Topic::AccessedBy(device).get(&pages).is_some());
            out.set_all(devices.chain(std::iter::repeat(NO_DEVICE)).take(room / 4))
        }
        _ => Err(Status::INVALID_VALUE),
    }
}

fn attributes(
    call: &Call,
    outs: In<Out<i32>>,
    rooms: In<usize>,
    numbers: In<u32>,
    count: usize,
    start: u64,
    bytes: u64,
) -> Result<()> {
    ensure(count > 0, Status::INVALID_VALUE)?;
    (0..count).try_for_each(|i| {
        attribute(call, outs.at(i).get()?, rooms.at(i).get()?, numbers.at(i).get()?, start, bytes)
    })
}
