//! The host memory behind global memory: one contiguous *backing* for each allocation.
//!
//! A backing is made when its allocation is first written to. Only the pages that are taken from it are
//! ever touched, so the host's kernel has no need to provide the others.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use memmap2::{MmapOptions, MmapRaw};

use crate::error::{Error, ErrorKind, Result};

pub(crate) const PAGE: u64 = 4096;

/// Up to this size a backing comes from the host's allocator, which reuses memory without system calls
/// or page faults.
const MAX_UNMAPPED_BYTES: u64 = 32 << 20;

/// The allocator gives blocks of this size back to the system, and a page that comes from there again costs more than most
/// kernels spend on it. So the process keeps the latest that have been freed, up to so many bytes in all.
const MIN_KEPT_BYTES: usize = 1 << 20;
const MAX_KEPT_BYTES: usize = 64 << 20;

/// Nothing waits for this lock, which a thread that a forked child does not have may be holding.
static KEPT: Mutex<Vec<Allocated>> = Mutex::new(Vec::new());

type Allocated = Box<[MaybeUninit<UnsafeCell<AlignedPage>>]>;

pub(super) type PageBytes = [u8; PAGE as usize];

/// Vector loads are slower where they cross a cache line.
#[repr(align(64))]
struct AlignedPage {
    _bytes: PageBytes,
}

#[derive(Debug)]
enum Backing {
    Allocated(Allocated),
    Mapped(MmapRaw),
    /// The program's own memory at this address, whose provenance is exposed.
    Borrowed(usize),
}

// SAFETY: it gives out only pointers. Its bytes are reached through `HostPage`s, which share none.
unsafe impl Sync for Backing {}

impl Backing {
    fn new(bytes: u64) -> Result<Self> {
        let out_of_memory = |cause: &dyn Display| {
            let message = format!("the host cannot map {bytes} bytes for an allocation: {cause}");
            Error::new(ErrorKind::OutOfMemory, message)
        };
        if bytes <= MAX_UNMAPPED_BYTES {
            let (mut pages, count) = (Vec::new(), (bytes / PAGE) as usize);
            if size_of::<AlignedPage>() * count >= MIN_KEPT_BYTES
                && let Ok(mut kept) = KEPT.try_lock()
                && let Some(index) = kept.iter().rposition(|pages| pages.len() == count)
            {
                return Ok(Self::Allocated(kept.remove(index)));
            }
            pages.try_reserve_exact(count).map_err(|error| out_of_memory(&error))?;
            // SAFETY: there is room for them, and they may be uninitialized.
            unsafe { pages.set_len(count) };
            return Ok(Self::Allocated(pages.into_boxed_slice()));
        }
        let length = usize::try_from(bytes).unwrap_or(usize::MAX);
        let mapping = MmapOptions::new().len(length).no_reserve_swap().map_anon();
        let mapping = mapping.map_err(|error| out_of_memory(&error))?;
        // A huge page would make one written byte cost 2 MiB. The call fails only where there are none.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::NoHugePage);
        Ok(Self::Mapped(mapping.into()))
    }

    fn first_page(&self) -> *mut PageBytes {
        match self {
            Self::Allocated(pages) => UnsafeCell::raw_get(pages.as_ptr().cast()),
            Self::Mapped(mapping) => mapping.as_mut_ptr().cast(),
            Self::Borrowed(address) => std::ptr::with_exposed_provenance_mut(*address),
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Self::Allocated(pages) = self
            && size_of_val(&**pages) >= MIN_KEPT_BYTES
            && let Ok(mut kept) = KEPT.try_lock()
        {
            kept.push(std::mem::take(pages));
            while kept.iter().map(|pages| size_of_val(&**pages)).sum::<usize>() > MAX_KEPT_BYTES {
                kept.remove(0);
            }
        }
    }
}

/// One page of a backing, which it owns as a `Box` would.
#[derive(Debug)]
pub(super) struct HostPage {
    bytes: NonNull<PageBytes>,
    backing: Arc<Backing>,
}

// SAFETY: it is the only way to its bytes, and lends them by the rules of references.
unsafe impl Send for HostPage {}
// SAFETY: the same.
unsafe impl Sync for HostPage {}

impl HostPage {
    /// The pages of the program's own memory from `address` on.
    ///
    /// # Safety
    /// Those that are taken are initialized, and nothing else uses them while their bytes are lent.
    pub(super) unsafe fn borrow_from(address: usize) -> impl Iterator<Item = Self> {
        let backing = Arc::new(Backing::Borrowed(address));
        (0..).map_while(move |index| {
            let bytes = NonNull::new(backing.first_page().wrapping_add(index))?;
            Some(Self { bytes, backing: Arc::clone(&backing) })
        })
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(*self.backing, Backing::Borrowed(_))
    }
}

impl Deref for HostPage {
    type Target = PageBytes;

    #[inline(always)]
    fn deref(&self) -> &PageBytes {
        // SAFETY: the bytes are initialized, live as long as `self`, and are reached only through it.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for HostPage {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut PageBytes {
        // SAFETY: as for `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

/// Pages that follow one another in one backing, all borrowed.
#[derive(Clone, Copy, Debug)]
pub(super) struct HostRun<'a> {
    first: &'a HostPage,
    count: usize,
}

impl<'a> HostRun<'a> {
    /// An empty run, which `first` can extend.
    pub(super) fn new(first: &'a HostPage) -> Self {
        Self { first, count: 0 }
    }

    /// The run with `page`, if that comes next.
    #[inline(always)]
    pub(super) fn extended(self, page: &'a HostPage) -> Option<Self> {
        let is_next = page.bytes.as_ptr() == self.first.bytes.as_ptr().wrapping_add(self.count);
        (is_next && Arc::ptr_eq(&page.backing, &self.first.backing))
            .then_some(Self { count: self.count + 1, ..self })
    }

    /// The bytes of `pages`, if they are a run.
    pub(super) fn bytes_mut(pages: &'a mut [HostPage]) -> Option<&'a mut [u8]> {
        let run = pages.iter().try_fold(HostRun::new(pages.first()?), HostRun::extended)?;
        // SAFETY: the pointer is good for the whole backing, and each of the pages is ours alone for `'a`.
        Some(
            unsafe { std::slice::from_raw_parts_mut(run.first.bytes.as_ptr(), run.count) }
                .as_flattened_mut(),
        )
    }

    pub(super) fn bytes(self) -> &'a [u8] {
        // SAFETY: the pointer is good for the whole backing, and each of the pages is borrowed for `'a`.
        unsafe { std::slice::from_raw_parts(self.first.bytes.as_ptr(), self.count) }.as_flattened()
    }
}

/// By its start, the end and the backing of each allocation of more than a page.
///
/// Any other page is a backing of its own. That suits the device's heap, whose pages come and go one by
/// one, and which the host never addresses.
#[derive(Debug, Default)]
pub(super) struct Backings(BTreeMap<u64, (u64, Option<Arc<Backing>>)>);

impl Backings {
    /// Takes note of a new allocation.
    pub(super) fn add(&mut self, range: Range<u64>) {
        assert!(range.start.is_multiple_of(PAGE), "an allocation starts a page");
        if range.end - range.start > PAGE {
            self.0.insert(range.start, (range.end.next_multiple_of(PAGE), None));
        }
    }

    /// Forgets the allocation at `start`. Its backing goes with the last of its pages.
    pub(super) fn remove(&mut self, start: u64) {
        self.0.remove(&start);
    }

    /// The host memory for the page that holds `address`.
    ///
    /// # Safety
    /// No `HostPage` that this has given for the same page still exists.
    #[inline(never)]
    pub(super) unsafe fn take_page(&mut self, address: u64) -> Result<BlankPage> {
        let before = self.0.range_mut(..=address).next_back();
        let (backing, index) = match before.filter(|(_, (end, _))| address < *end) {
            Some((&start, (end, backing))) => {
                let backing = match backing {
                    Some(backing) => backing,
                    None => backing.insert(Arc::new(Backing::new(*end - start)?)),
                };
                (Arc::clone(backing), (address - start) / PAGE)
            }
            None => (Arc::new(Backing::new(PAGE)?), 0),
        };
        // SAFETY: the page is inside the backing.
        let bytes = unsafe { NonNull::new_unchecked(backing.first_page().add(index as usize)) };
        Ok(BlankPage(HostPage { bytes, backing }))
    }
}

/// A page that is not initialized yet. Doing that takes the host a page fault, and needs no lock.
pub(super) struct BlankPage(HostPage);

impl BlankPage {
    pub(super) fn holding(self, bytes: &PageBytes) -> HostPage {
        // SAFETY: it is the only way to its bytes, so they are not those.
        unsafe { self.0.bytes.copy_from_nonoverlapping(NonNull::from(bytes), 1) };
        self.0
    }

    pub(super) fn zeroed(self) -> HostPage {
        // SAFETY: it is the only way to its bytes.
        unsafe { self.0.bytes.write_bytes(0, 1) };
        self.0
    }
}
