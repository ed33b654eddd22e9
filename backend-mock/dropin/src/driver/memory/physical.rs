//! What `cuMemCreate` makes: memory that has no addresses until it is mapped.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use libc::{PROT_NONE, PROT_READ, PROT_WRITE};

use super::host::{map_pages, unmap_pages};
use super::region::release_later;
use super::{GRANULARITY, Place, watch};
use crate::driver::System;
use crate::ffi::{Handle, Object, Registry, Result, Status, ensure};

#[derive(Debug)]
pub(crate) struct Physical {
    pub place: Place,
    /// Where a device's contents are while it is not mapped, or else the host's pages as the machine has them.
    home: Range<u64>,
    pub(super) mappings: AtomicUsize,
}

/// The host's pages at the addresses of a mapping, which the host has been given access to.
#[derive(Debug)]
pub(super) struct HostView {
    range: Range<u64>,
    pub(super) is_writable: bool,
}

/// A `CUmemGenericAllocationHandle`. Retaining one makes another.
impl Object for Arc<Physical> {
    const INVALID: Status = Status::INVALID_VALUE;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Arc<Physical>> = Registry::new();
        &ALL
    }
}

impl Physical {
    pub(crate) fn create(place: Place, bytes: u64) -> Result<Handle<Arc<Self>>> {
        ensure(bytes > 0 && bytes.is_multiple_of(GRANULARITY), Status::INVALID_VALUE)?;
        let start = match place {
            Place::Device(device) => System::get()?.devices[device].heap.allocate(bytes)?,
            _ => map_pages(0, bytes, PROT_READ | PROT_WRITE, libc::MAP_SHARED)?,
        };
        let (home, mappings) = (start..start + bytes, AtomicUsize::new(0));
        Ok(Handle::create(|_| Arc::new(Self { place, home, mappings })))
    }

    pub(super) fn len(&self) -> u64 {
        self.home.end - self.home.start
    }

    pub(super) fn is_on_host(&self) -> bool {
        !matches!(self.place, Place::Device(_))
    }

    /// Gives the devices its contents at `range`, which is as long. It has to outlive that.
    pub(super) fn map(&self, range: Range<u64>) -> Result<()> {
        let machine = &System::get()?.machine;
        let mapped = match self.is_on_host() {
            // SAFETY: the pages stay until this is dropped.
            true => unsafe { machine.map_host(range, self.home.start as usize) },
            false => machine.map(range, self.home.start),
        };
        Ok(mapped?)
    }

    /// The same for the host.
    pub(super) fn view(&self, range: Range<u64>, is_writable: bool) -> Result<HostView> {
        ensure(self.is_on_host(), Status::NOT_SUPPORTED)?;
        map_pages(
            range.start,
            self.len(),
            PROT_NONE,
            libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE,
        )?;
        let view = HostView { range, is_writable };
        let [pages, at] =
            [&self.home, &view.range].map(|it| ptr::without_provenance_mut(it.start as usize));
        let (bytes, flags) = (self.len() as usize, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        let protection = if is_writable { PROT_READ | PROT_WRITE } else { PROT_READ };
        // SAFETY: with no old size it maps shared pages once more, in place of those that have just been made.
        let is_made = unsafe {
            libc::mremap(pages, 0, bytes, flags, at) == at
                && libc::mprotect(at, bytes, protection) == 0
        };
        ensure(is_made, Status::OUT_OF_MEMORY)?;
        watch::register(view.range.clone(), true, is_writable);
        Ok(view)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        match (self.place, System::get()) {
            (Place::Device(device), Ok(system)) => {
                _ = release_later(self.home.start).map(|()| system.devices[device].heap.trim(0));
            }
            (Place::Device(_), _) => {}
            // SAFETY: it has no mappings left.
            _ => unsafe { unmap_pages(&self.home) },
        }
    }
}

impl Drop for HostView {
    fn drop(&mut self) {
        watch::unregister(self.range.start);
        // SAFETY: only the program has used them.
        unsafe { unmap_pages(&self.range) };
    }
}
