//! A simulated device's memory, with a shadow that says which of it is undefined.
//!
//! | module | job |
//! |---|---|
//! | [`pages`], [`page`], [`backing`], [`line`](mod@line) | the contents of global memory |
//! | [`tags`], [`source`], [`launches`] | where the undefined values in memory come from |
//! | [`symbols`] | which of them are the same unknown |
//! | [`results`] | those of them that reach the host |
//! | [`heap`] | what kernels get from `malloc` |
//! | [`scratchpad`], [`places`] | shared, local and parameter memory |
//! | [`span`], [`global`] | a warp's access |
//! | [`write_buffer`], [`updates`], [`shard`] | the writes of blocks that run in parallel |
//! | [`draft`], [`byte_set`], [`owners`] | which threads have which bytes to themselves |

mod backing;
mod byte_set;
mod draft;
mod global;
mod heap;
mod launches;
mod line;
mod owners;
mod page;
mod pages;
mod places;
mod results;
mod scratchpad;
mod shard;
mod slots;
mod source;
mod span;
mod symbols;
mod tags;
mod updates;
mod write_buffer;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use backing::HostPage;
pub(crate) use backing::PAGE;
pub(crate) use byte_set::ByteSet;
pub(crate) use draft::{Claims, Draft, ThreadRun};
pub(crate) use global::{Global, pack, unpack, word_of};
pub(crate) use heap::{HEAP, Heap};
pub(crate) use launches::LaunchRecord;
use launches::Launches;
pub(crate) use line::{LINE, SECTOR, byte_mask, pieces, within_line};
pub(crate) use owners::Owners;
use page::Pattern;
use pages::TABLE_SPAN;
pub(crate) use pages::{Pages, UndoLog};
pub(crate) use scratchpad::Scratchpad;
pub(crate) use shard::{SHARDS, shard_of};
pub(crate) use source::{Cause, Source};
pub(crate) use span::{Contents, Payload, Span, sized, zone_shift};
pub(crate) use symbols::{Combination, LOW_BITS, StoredSymbols, Symbol, Symbols, complete};
pub(crate) use tags::{StoredPointer, Tag};
pub(crate) use write_buffer::WriteBuffer;

use crate::error::{Error, ErrorKind, Result};
use crate::ir::GLOBAL_START;
use crate::isa::Space;
use crate::report::Place;

/// The unused addresses after each allocation, so that an overrun lands in no other.
const GAP: u64 = 8 * TABLE_SPAN;

/// A GPU rounds allocations and shared memory up to this, so a smaller overrun does not fault.
pub(crate) const GRANULE: u64 = 512;

const MAX_ALLOCATION_BYTES: u64 = 1 << 40;

/// How many freed allocations can still be named in a report.
const MAX_FREED: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Allocation {
    pub range: Range<u64>,
    pub label: Arc<str>,
}

/// A device's global address space.
///
/// It remembers which bytes were ever written. An allocation is contiguous in host memory, which it uses
/// only for the pages that were written with something other than a fill. Addresses are never reused.
#[derive(Debug)]
pub struct Memory {
    pub(crate) allocations: Allocations,
    pub(crate) pages: Pages,
    /// Counts the host's writes and the launches' slices, so that a launch can tell if it has been alone.
    pub(crate) version: u64,
}

/// Which addresses are in use, and under what names.
#[derive(Debug)]
pub(crate) struct Allocations {
    live: BTreeMap<u64, Allocation>,
    freed: VecDeque<Allocation>,
    next: u64,
    /// Kernels change this, while the rest stays the same throughout a launch.
    heap: Mutex<Heap>,
    pub launches: Launches,
}

impl Allocations {
    pub(crate) fn heap(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The live allocation that `address` is in, or in the gap after.
    pub(crate) fn at_or_before(&self, address: u64) -> Option<&Allocation> {
        let (_, allocation) = self.live.range(..=address).next_back()?;
        (address < allocation.range.end + GAP).then_some(allocation)
    }

    /// The live allocation that `address` is in or close to, on either side.
    pub(crate) fn near(&self, address: u64) -> Option<&Allocation> {
        self.at_or_before(address.saturating_add(GAP / 2))
    }

    /// The live allocation that all of `range` is inside.
    pub(crate) fn holding(&self, range: &Range<u64>) -> Option<&Allocation> {
        self.at_or_before(range.start).filter(|holder| range.end <= holder.range.end)
    }

    pub(crate) fn holds(&self, range: &Range<u64>) -> bool {
        self.holding(range).is_some()
    }

    /// Whether a GPU could access `range` without a fault.
    pub(crate) fn is_mapped(&self, range: &Range<u64>) -> bool {
        let is_in = |holder: &Allocation| range.end <= holder.range.end.next_multiple_of(GRANULE);
        self.at_or_before(range.start).is_some_and(is_in)
            || HEAP.contains(&range.start) && self.heap().has_used(range.end - 1)
    }

    /// The live allocation or block of the heap that `address` is in, or at the end of.
    pub(crate) fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let near = match HEAP.contains(&address) {
            true => self.heap().near(address),
            false => self.at_or_before(address).map(|holder| holder.range.clone()),
        };
        near.filter(|range| (range.start..=range.end).contains(&address))
    }

    pub(crate) fn freed_at(&self, address: u64) -> Option<&Allocation> {
        self.freed.iter().find(|allocation| allocation.range.contains(&address))
    }
}

impl Memory {
    /// An empty address space. `seed` decides what unwritten bytes read as.
    pub fn new(seed: u64) -> Self {
        let allocations = Allocations {
            live: BTreeMap::new(),
            freed: VecDeque::new(),
            next: GLOBAL_START,
            heap: Mutex::default(),
            launches: Launches::default(),
        };
        Self { allocations, pages: Pages::new(seed), version: 0 }
    }

    /// Limits the host memory taken by the contents and, during a launch, by the checks.
    pub fn set_host_limit(&mut self, bytes: u64) {
        self.pages.host_limit = bytes;
    }

    /// The host memory that the contents take now.
    pub fn host_bytes(&self) -> u64 {
        self.pages.host_bytes + self.pages.tags.host_bytes()
    }

    /// Reserves `length` unwritten bytes, at most 1 TiB, and gives their address, a multiple of 512.
    /// Reports call them `label`.
    pub fn allocate(&mut self, length: u64, label: impl Into<Arc<str>>) -> Result<u64> {
        let start = self.allocations.next;
        if length > MAX_ALLOCATION_BYTES || start > u64::MAX / 2 {
            let message =
                format!("cannot allocate {length} bytes; the most is {MAX_ALLOCATION_BYTES}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let range = start..start + length;
        self.allocations.next = range.end.next_multiple_of(TABLE_SPAN) + GAP;
        self.pages.allocate(range.clone());
        self.allocations.live.insert(start, Allocation { range, label: label.into() });
        Ok(start)
    }

    /// Gives later allocations no address below `address`.
    pub fn skip_to(&mut self, address: u64) {
        self.allocations.next = self.allocations.next.max(address.next_multiple_of(TABLE_SPAN));
    }

    /// Reserves the addresses that an allocation has in another memory, which has
    /// [skipped](Self::skip_to) all that this one uses. Nothing changes if they are reserved already.
    pub fn mirror(&mut self, range: Range<u64>, label: impl Into<Arc<str>>) -> Result<()> {
        if range.start < self.allocations.next || !range.start.is_multiple_of(TABLE_SPAN) {
            let message = format!("another memory's allocation cannot be at {:#x}", range.start);
            return Err(Error::new(ErrorKind::InvalidAddress, message));
        }
        if !self.allocations.holds(&range) {
            self.pages.allocate(range.clone());
            self.allocations.live.insert(range.start, Allocation { range, label: label.into() });
        }
        Ok(())
    }

    /// The addresses of the live allocation that `address` is in, or at the end of.
    pub fn allocation_at(&self, address: u64) -> Result<Range<u64>> {
        self.allocations.extent_at(address).ok_or_else(|| no_allocation(address))
    }

    /// Makes the program's own memory at `host` the contents of the allocation at `address`, as for
    /// memory that is mapped or managed. All of it counts as written.
    ///
    /// # Safety
    /// 1. `host` has exposed provenance. From it on, the whole pages that the allocation takes stay
    ///    readable and writable during every use of this memory, until the allocation is freed.
    /// 2. The program accesses them meanwhile only as it could beside a GPU.
    pub unsafe fn map_host(&mut self, address: u64, host: usize) -> Result<()> {
        let allocation =
            self.allocations.live.get(&address).ok_or_else(|| no_allocation(address))?;
        // SAFETY: the caller has promised it.
        self.pages.adopt(allocation.range.clone(), unsafe { HostPage::borrow_from(host) });
        Ok(())
    }

    /// The same for a `range` of whole pages of an allocation.
    ///
    /// # Safety
    /// As for [`map_host`](Self::map_host), until they are [unmapped](Self::unmap_host_pages).
    pub unsafe fn map_host_pages(&mut self, range: Range<u64>, host: usize) -> Result<()> {
        let range = self.live_range(range.start, range.end - range.start)?;
        // SAFETY: the caller has promised it.
        self.pages.adopt(range, unsafe { HostPage::borrow_from(host) });
        Ok(())
    }

    /// Makes [such](Self::map_host_pages) pages unwritten, and leaves the program's memory as it is.
    pub fn unmap_host_pages(&mut self, range: Range<u64>) {
        pieces(range, PAGE).for_each(|page| self.pages.release(page));
    }

    /// Whether the byte at `address` is [the program's own](Self::map_host).
    pub fn is_host_memory(&self, address: u64) -> bool {
        self.pages.is_borrowed(address)
    }

    /// Renames the allocation that starts at `address`.
    pub fn relabel(&mut self, address: u64, label: impl Into<Arc<str>>) -> Result<()> {
        self.allocations.live.get_mut(&address).ok_or_else(|| no_allocation(address))?.label =
            label.into();
        Ok(())
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<()> {
        let Allocations { live, freed, .. } = &mut self.allocations;
        let allocation = live.remove(&address).ok_or_else(|| no_allocation(address))?;
        self.pages.free(allocation.range.clone());
        freed.truncate(MAX_FREED - 1);
        freed.push_front(allocation);
        Ok(())
    }

    /// Reads bytes out. Those never written read as garbage that depends on the seed.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.live_range(address, bytes.len() as u64)?;
        self.pages.read(address, bytes);
        Ok(())
    }

    /// The bytes themselves, if all of them have been written and are held in host memory, which
    /// those of a [`fill`](Self::fill) need not be.
    pub fn borrow(&self, address: u64, length: u64) -> Option<&[u8]> {
        self.pages.borrow(self.live_range(address, length).ok()?)
    }

    /// Whether a kernel has stored a pointer in `range`, whose provenance a write would end.
    pub fn holds_pointer(&self, range: Range<u64>) -> bool {
        self.pages.tags.pointers.range(range).next().is_some()
    }

    /// Lends `write` the whole pages among `length` bytes, with their offset from `address`, beside the
    /// rest of memory. They count as written afterwards, so the caller has to write them all, now or
    /// later. It lends none where they are not contiguous on the host.
    pub fn lend<R>(
        &mut self,
        address: u64,
        length: u64,
        write: impl FnOnce(&Self, usize, &mut [u8]) -> R,
    ) -> Result<R> {
        let Range { start, end } = self.live_range(address, length)?;
        let (page, first) = (backing::PAGE, start.next_multiple_of(backing::PAGE));
        let whole = first..first.max(end / page * page);
        self.version += 1;
        let mut pages = self.pages.take(whole.clone())?;
        let bytes = backing::HostRun::bytes_mut(&mut pages).unwrap_or_default();
        let result = write(self, (first - start) as usize, bytes);
        self.pages.put_back(whole, pages);
        Ok(result)
    }

    /// Writes bytes in.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.live_range(address, bytes.len() as u64)?;
        self.version += 1;
        self.pages.write(address, bytes)
    }

    /// Repeats `pattern` over `length` bytes. The pattern has 1, 2 or 4 bytes, and `address` and
    /// `length` are multiples of that.
    pub fn fill(&mut self, address: u64, length: u64, pattern: &[u8]) -> Result<()> {
        let range = self.live_range(address, length)?;
        let size = pattern.len();
        if !matches!(size, 1 | 2 | 4) || !(address | length).is_multiple_of(size as u64) {
            let message =
                format!("cannot fill {length} bytes at {address:#x} with a {size}-byte pattern");
            return Err(Error::new(ErrorKind::InvalidAddress, message));
        }
        let word = u32::from_le_bytes(std::array::from_fn(|i| pattern[i % size]));
        self.version += 1;
        self.pages.fill(range, Pattern::Filled(word))
    }

    /// Makes the undefined bytes of `range` defined, with the values that they happen to have.
    pub fn define(&mut self, range: Range<u64>) -> Result<()> {
        for run in Vec::from_iter(self.pages.undefined(range)) {
            let mut bytes = vec![0; (run.end - run.start) as usize];
            self.pages.read(run.start, &mut bytes);
            self.pages.write(run.start, &bytes)?;
        }
        Ok(())
    }

    /// Makes `length` bytes unwritten again.
    pub fn discard(&mut self, address: u64, length: u64) -> Result<()> {
        let range = self.live_range(address, length)?;
        self.pages.fill(range, Pattern::Unwritten)
    }

    /// Copies `length` bytes; the copy of an unwritten byte is unwritten. The ranges may overlap.
    pub fn copy(&mut self, from: u64, to: u64, length: u64) -> Result<()> {
        self.live_range(to, length)?;
        self.live_range(from, length)?;
        self.version += 1;
        self.pages.copy(from, to, length)
    }

    /// The address of the first byte in the range that was never written, or was last written with
    /// something computed from such a byte.
    pub fn first_unwritten(&self, address: u64, length: u64) -> Result<Option<u64>> {
        Ok(self.pages.undefined(self.live_range(address, length)?).next().map(|run| run.start))
    }

    /// Names `address` for a finding, by the allocation that it is in.
    pub fn place(&self, address: u64) -> Place {
        match self.allocations.near(address) {
            Some(Allocation { range, label }) => {
                Place::new(Space::Global, address, label, range).demangled()
            }
            None => Place::unnamed(Space::Global, address),
        }
    }

    pub(crate) fn live_range(&self, address: u64, length: u64) -> Result<Range<u64>> {
        let range = address..address.saturating_add(length);
        if length == 0 || self.allocations.holds(&range) {
            return Ok(range);
        }
        let message = format!("{length} bytes at {address:#x} are not inside a live allocation");
        Err(Error::new(ErrorKind::InvalidAddress, message))
    }
}

fn no_allocation(address: u64) -> Error {
    Error::new(ErrorKind::InvalidAddress, format!("no live allocation starts at {address:#x}"))
}
