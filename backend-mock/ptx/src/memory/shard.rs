//! Divides global memory into *shards*, so that each of several host threads can write to pages of its own.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::backing::{Backings, PAGE};
use super::line::LineMut;
use super::page::{Page, Resident};
use super::pages::{Pages, TABLE_SPAN, page_index};
use crate::cores::{Cores, lock};
use crate::error::Result;

/// Several for each core of a large host, so that the cores end at about the same time.
pub(crate) const SHARDS: usize = 64;

/// That of the page that holds `address`. It is a hash, so that pages at any stride spread out.
#[inline(always)]
pub(crate) fn shard_of(address: u64) -> usize {
    ((address / PAGE).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SHARDS.ilog2())) as usize
}

/// What buffered writes are committed to: all of memory, or one shard.
pub(super) trait Lines {
    /// The line that holds `address`. Unless it `taints`, the caller writes only defined bytes.
    fn line_mut(&mut self, address: u64, taints: bool) -> Result<LineMut<'_>>;

    /// All of memory. Only that knows where undefined values come from, so no shard may be given one.
    fn whole(&mut self) -> &mut Pages;
}

impl Lines for Pages {
    #[inline(always)]
    fn line_mut(&mut self, address: u64, taints: bool) -> Result<LineMut<'_>> {
        Pages::line_mut(self, address, taints)
    }

    fn whole(&mut self) -> &mut Pages {
        self
    }
}

/// Some page tables, lent to all the shards at once.
pub(super) struct SharedTables<'a> {
    tables: FxHashMap<u64, NonNull<[Page]>>,
    lent: PhantomData<&'a mut [Page]>,
    backings: Mutex<&'a mut Backings>,
    seed: u64,
}

// SAFETY: pages may be sent to other threads, and each is reached only through its one `Shard`.
unsafe impl Sync for SharedTables<'_> {}

impl<'a> SharedTables<'a> {
    /// `tables` come with their numbers.
    pub(super) fn new(
        tables: impl Iterator<Item = (u64, &'a mut [Page])>,
        backings: &'a mut Backings,
        seed: u64,
    ) -> Self {
        let tables = tables.map(|(number, pages)| (number, NonNull::from(pages))).collect();
        Self { tables, lent: PhantomData, backings: Mutex::new(backings), seed }
    }

    /// Has `write` work on each shard. Gives the number of pages that have become resident, and any error.
    pub(super) fn write(
        self,
        cores: Cores,
        write: impl Fn(&mut Shard<'_, '_>) -> Result<()> + Sync,
    ) -> (u64, Result<()>) {
        let outcomes = cores.map(0..SHARDS, |number| {
            let mut shard = Shard { number, shared: &self, defined: 0, new_pages: 0 };
            let outcome = write(&mut shard);
            (shard.new_pages, outcome)
        });
        outcomes.into_iter().fold((0, Ok(())), |all, one| (all.0 + one.0, all.1.and(one.1)))
    }
}

pub(super) struct Shard<'a, 'b> {
    number: usize,
    shared: &'a SharedTables<'b>,
    /// The shadow of every line of a page that has none.
    defined: u128,
    new_pages: u64,
}

impl Shard<'_, '_> {
    pub(super) fn number(&self) -> usize {
        self.number
    }
}

impl Lines for Shard<'_, '_> {
    #[inline(always)]
    fn line_mut(&mut self, address: u64, taints: bool) -> Result<LineMut<'_>> {
        let (pages, index) = (self.shared.tables[&(address / TABLE_SPAN)], page_index(address));
        assert!(shard_of(address) == self.number && index < pages.len(), "the page is the shard's");
        // SAFETY: the page is in a table that is lent, and no other shard has this number.
        let page = unsafe { pages.cast::<Page>().add(index).as_mut() };
        let page = page.make_resident(|pattern| {
            // SAFETY: an address has one entry in the tables, which keeps the page that is taken for it,
            // and this entry has none.
            let blank = unsafe { lock(&self.shared.backings).take_page(address)? };
            let mut new = Resident { bytes: blank.zeroed(), shadow: None };
            new.set(address, pattern, self.shared.seed);
            self.new_pages += 1;
            Ok(new)
        })?;
        Ok(page.line_mut(address, taints, &mut self.defined))
    }

    fn whole(&mut self) -> &mut Pages {
        unreachable!("writes of undefined values are not sharded")
    }
}
