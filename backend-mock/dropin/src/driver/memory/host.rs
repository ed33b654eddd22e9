//! Memory that the host and the devices share: pinned, registered and managed.
//!
//! The machine gives each allocation addresses that the host does not use, so the host's pages can be
//! mapped at the same ones. Only registered memory, which the program has placed, has two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, ptr};

use parking_lot::RwLock;
use twinhal_machine::{Emulation, Environment, Work};

use super::watch::{self, PAGE};
use super::{Kind, Region};
use crate::driver::{Capture, Context};
use crate::ffi::{Call, Result, Status, ensure};

/// `CU_MEMHOSTREGISTER_READ_ONLY`.
pub(super) const READ_ONLY: u32 = 8;

/// By its start on the host, the addresses on the devices of each registered range.
static REGISTERED: RwLock<BTreeMap<u64, Range<u64>>> = RwLock::new(BTreeMap::new());

impl Region {
    /// Allocates managed or pinned memory.
    pub(crate) fn allocate_on_host(call: &Call, bytes: u64, kind: Kind) -> Result<u64> {
        let context = call.context()?;
        Capture::forbid_by_mode()?;
        ensure(bytes > 0, Status::INVALID_VALUE)?;
        Ok(Self::map_on_host(call, &context, bytes, kind)?.range.start)
    }

    pub(super) fn map_on_host(
        call: &Call,
        context: &Arc<Context>,
        bytes: u64,
        kind: Kind,
    ) -> Result<Arc<Self>> {
        let machine = &context.system.machine;
        let start = machine.with_memory(|memory| memory.allocate(bytes, kind.to_string()))??;
        let shared = share(call, context, start..start + bytes, &[], kind);
        shared.inspect_err(|_| _ = machine.with_memory(|memory| memory.free(start)))
    }

    pub(crate) fn register(call: &Call, host: u64, bytes: u64, flags: u32) -> Result<()> {
        let context = call.context()?;
        Capture::forbid_by_mode()?;
        let end = host.checked_add(bytes).filter(|_| host != 0 && bytes > 0);
        let (end, offset) = (end.ok_or(Status::INVALID_VALUE)?, host % PAGE);
        ensure(Self::at(host).is_none(), Status::INVALID_VALUE)?;
        let before =
            REGISTERED.read().range(..end).next_back().map(|(at, it)| at + (it.end - it.start));
        ensure(before.is_none_or(|end| end <= host), Status::HOST_MEMORY_ALREADY_REGISTERED)?;
        ensure(is_mapped(host..end), Status::INVALID_VALUE)?;
        let start = context.system.machine.with_memory(|memory| {
            let start = memory.allocate(offset + bytes, "pinned memory")?;
            // SAFETY: the program has to keep the pages until it unregisters them.
            unsafe { memory.map_host(start, (host - offset) as usize) }.map(|()| start + offset)
        })??;
        REGISTERED.write().insert(host, start..start + bytes);
        Self::add(call, &context, start..start + bytes, Some(host), Kind::Registered(flags));
        watch::register(host..end, false, flags & READ_ONLY == 0 || is_writable(host..end));
        Ok(())
    }
}

/// Whether the host has memory at all of `range`.
pub(super) fn is_mapped(Range { start, end }: Range<u64>) -> bool {
    let first = start - start % PAGE;
    let pages = ptr::without_provenance_mut(first as usize);
    // SAFETY: it changes nothing, and fails unless all the pages are mapped.
    unsafe { libc::msync(pages, (end - first) as usize, libc::MS_ASYNC) == 0 }
}

/// Whether the host can write all of `range`, and not run it.
pub(super) fn is_writable(Range { mut start, end }: Range<u64>) -> bool {
    // What is protected would seem not to be.
    let mappings =
        watch::while_open(|| fs::read_to_string("/proc/thread-self/maps").unwrap_or_default());
    for (addresses, rest) in mappings.lines().filter_map(|line| line.split_once(' ')) {
        let mut bounds = addresses.split('-').filter_map(|it| u64::from_str_radix(it, 16).ok());
        if let (Some(from), Some(to)) = (bounds.next(), bounds.next())
            && (from..to).contains(&start)
            && rest.starts_with("rw-")
        {
            start = to;
        }
    }
    start >= end
}

/// Whether `address` is in memory that only the host can use.
pub(in crate::driver) fn is_pageable(address: u64) -> bool {
    Region::of_pointer(address).is_none() && is_mapped(address..address.saturating_add(1))
}

/// The address on the devices of the byte at `host`, if that is registered.
pub(in crate::driver) fn registered_at(host: u64) -> Option<u64> {
    let all = REGISTERED.read();
    let (start, range) = all.range(..=host).next_back()?;
    range.start.checked_add(host - start).filter(|address| range.contains(address))
}

/// Makes a module's variable managed.
pub(super) fn share_variable(
    call: &Call,
    context: &Arc<Context>,
    range: Range<u64>,
    kind: Kind,
) -> Result<Arc<Region>> {
    let mut contents = vec![0; (range.end - range.start) as usize];
    context.system.machine.with_memory(|memory| memory.read(range.start, &mut contents))??;
    share(call, context, range, &contents, kind)
}

/// Maps pages of the host's at the addresses of one of the machine's allocations.
fn share(
    call: &Call,
    context: &Arc<Context>,
    range: Range<u64>,
    contents: &[u8],
    kind: Kind,
) -> Result<Arc<Region>> {
    let (start, flags) = (range.start as usize, libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE);
    map_pages(range.start, range.end - range.start, libc::PROT_READ | libc::PROT_WRITE, flags)?;
    let pages = ptr::with_exposed_provenance_mut::<u8>(start);
    // SAFETY: the new pages have room for the contents, and stay mapped until `release`.
    unsafe {
        pages.copy_from_nonoverlapping(contents.as_ptr(), contents.len());
        context.system.machine.with_memory(|memory| memory.map_host(range.start, start))??;
    }
    let region = Region::add(call, context, range, Some(start as u64), kind);
    watch::register(region.range.clone(), true, true);
    Ok(region)
}

/// Makes new pages, at `start` unless that is 0.
pub(super) fn map_pages(start: u64, bytes: u64, protection: i32, flags: i32) -> Result<u64> {
    let (at, flags) = (ptr::without_provenance_mut(start as usize), flags | libc::MAP_ANONYMOUS);
    // SAFETY: it replaces no mapping.
    let pages = unsafe { libc::mmap(at, bytes as usize, protection, flags, -1, 0) };
    ensure(pages != libc::MAP_FAILED && (start == 0 || pages == at), Status::OUT_OF_MEMORY)?;
    Ok(pages.expose_provenance() as u64)
}

/// # Safety
/// [`map_pages`] has made them, and the machine no longer uses them.
pub(super) unsafe fn unmap_pages(Range { start, end }: &Range<u64>) {
    // SAFETY: the caller has promised it.
    unsafe { libc::munmap(ptr::without_provenance_mut(*start as usize), (end - start) as usize) };
}

/// Stops watching the host's accesses to `region`.
pub(super) fn unshare(region: &Region) {
    region.host.inspect(|host| {
        watch::unregister(*host);
        REGISTERED.write().remove(host);
    });
}

pub(super) fn release(region: &Region) -> Result<()> {
    let (system, start) = (region.context.system, region.range.start);
    system.drain(Work::All);
    // Once the machine is lost nothing runs, so the pages can go even if this fails.
    let freed = system.machine.with_memory(|memory| memory.free(start - start % PAGE));
    unmap(region);
    Ok(freed??)
}

/// Call it once the machine no longer has `region`.
fn unmap(region: &Region) {
    unshare(region);
    if region.host == Some(region.range.start) {
        // SAFETY: `share` has mapped them.
        unsafe { unmap_pages(&region.range) };
    }
}

/// Releases a pool's memory on the host, in a stream's order.
#[derive(Debug)]
pub(super) struct Release(pub Arc<Region>);

impl Emulation for Release {
    fn run(&self, environment: &mut Environment<'_>) -> twinhal_machine::Result<Duration> {
        environment.memory.free(self.0.range.start)?;
        unmap(&self.0);
        Ok(Duration::ZERO)
    }
}
