//! The writes of a whole launch, which all cores make side by side and which can still be taken back.
//!
//! A thread *claims* each byte before it touches it. A byte may be one thread's alone, be only read, or be only
//! updated atomically. Any other claim fails, and the draft is then thrown away. So in one that is committed the
//! order of the threads has not mattered.
//!
//! Memory stays as it is meanwhile. The writes to a page that is not resident go straight to its place on the host,
//! and those to any other go to a copy.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::backing::{Backings, BlankPage, HostPage, PAGE, PageBytes};
use super::byte_set::ByteSet;
use super::line::{LINE, pieces, runs};
use super::page::{PAGE_COST, Page, Resident};
use super::pages::{Pages, TABLE_SPAN, page_index};
use crate::cores::{Cores, lock};

/// How many resident pages it may have a copy of: a gibibyte.
const MAX_COPIES: u64 = 1 << 18;
/// How many pages it may have claims in.
const MAX_SHEETS: u64 = 1 << 20;
/// Nothing can be claimed in a range of more page tables than this, as listing them would take too long.
const MAX_TABLES: u64 = 1 << 17;
/// So many of a block's latest claims are sure to be known as its own.
const REMEMBERED: usize = 4096;
/// How many pages one core commits at a time.
const BATCH: usize = 64;

type PageSet = ByteSet<[u64; PAGE as usize / 64]>;
type Table = [Mutex<Option<Box<Sheet>>>; PAGES_PER_TABLE];

const PAGES_PER_TABLE: usize = (TABLE_SPAN / PAGE) as usize;
const NO_BYTES: PageSet = ByteSet([0; PAGE as usize / 64]);
const WHOLE_PAGE: Range<usize> = 0..PAGE as usize;

/// Neighbouring threads of a block whose accesses lie side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadRun {
    /// How far the first one's address is from the lowest of the whole access.
    pub offset: u32,
    pub first: u16,
    pub count: u16,
}

impl ThreadRun {
    /// What it touches, if the lowest address is `start` and each thread accesses so many `bytes`.
    #[inline(always)]
    pub(crate) fn range(self, start: u64, bytes: usize) -> Range<u64> {
        let start = start + u64::from(self.offset);
        start..start + u64::from(self.count) * bytes as u64
    }
}

/// Part of a run, inside one page.
#[derive(Clone, Copy, Debug)]
struct Claim {
    address: u64,
    first: u16,
    count: u16,
    bytes: u16,
}

impl Claim {
    #[inline(always)]
    fn range(self) -> Range<u64> {
        self.address..self.address + u64::from(self.count * self.bytes)
    }

    #[inline(always)]
    fn within_page(self) -> Range<usize> {
        let start = (self.address % PAGE) as usize;
        start..start + usize::from(self.count * self.bytes)
    }

    #[inline(always)]
    fn threads(self) -> Range<usize> {
        self.first.into()..usize::from(self.first + self.count)
    }

    /// Whether each thread of `other` has the same bytes here.
    #[inline(always)]
    fn covers(self, other: Self) -> bool {
        let origin = |it: Self| it.address.wrapping_sub(u64::from(it.first * it.bytes));
        (origin(self), self.bytes) == (origin(other), other.bytes)
            && self.first <= other.first
            && other.first + other.count <= self.first + self.count
    }

    fn halves(self) -> Option<[Self; 2]> {
        let lower = Self { count: self.count / 2, ..self };
        let (address, first) = (lower.range().end, self.first + lower.count);
        (lower.count > 0)
            .then_some([lower, Self { address, first, count: self.count - lower.count, ..self }])
    }
}

/// What the threads of the running block have claimed.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    list: Vec<Claim>,
    /// Threads mostly come back to their bytes in the same order, so this is the place after the last that was found.
    next: usize,
}

impl Claims {
    pub(crate) fn clear(&mut self) {
        self.list.clear();
        self.next = 0;
    }

    #[inline(always)]
    fn add(&mut self, claim: Claim) {
        if self.list.len() == 2 * REMEMBERED {
            self.list.drain(..REMEMBERED);
        }
        self.list.push(claim);
    }

    #[inline(always)]
    fn has(&mut self, claim: Claim) -> bool {
        let found = match self.list.get(self.next) {
            Some(own) if own.covers(claim) => Some(self.next),
            _ => self.list.iter().rposition(|own| own.covers(claim)),
        };
        found.inspect(|index| self.next = index + 1).is_some()
    }
}

#[derive(Debug)]
struct Reads {
    once: PageSet,
    /// Those that several threads may have read. With `written`, it marks those that are updated atomically.
    shared: PageSet,
}

/// The draft of one page.
#[derive(Debug)]
struct Sheet {
    /// Only the bytes that are written count.
    contents: Option<HostPage>,
    reads: Option<Box<Reads>>,
    written: PageSet,
}

#[derive(Debug)]
pub(crate) struct Draft {
    /// Stretches of page tables, each with the number of its first.
    stretches: Vec<(u64, Vec<OnceLock<Box<Table>>>)>,
    /// Those of the memory, which gets them back at the end.
    backings: Mutex<Backings>,
    /// Those of the copies, and how many have been taken.
    copies: Mutex<(Backings, u64)>,
    sheets: AtomicU64,
}

/// The page that a host thread has locked, by its number.
#[derive(Default)]
struct Held<'a>(Option<(u64, MutexGuard<'a, Option<Box<Sheet>>>)>);

impl<'a> Held<'a> {
    #[inline(always)]
    fn sheet(&mut self, draft: &'a Draft, address: u64) -> Option<&mut Sheet> {
        if self.0.as_ref().is_none_or(|(page, _)| *page != address / PAGE) {
            self.0 = None;
            self.0 = Some((address / PAGE, lock(draft.entry(address)?)));
        }
        let sheet = &mut *self.0.as_mut()?.1;
        (sheet.is_some() || draft.sheets.fetch_add(1, Relaxed) < MAX_SHEETS).then_some(())?;
        Some(sheet.get_or_insert_with(Sheet::new))
    }
}

impl Reads {
    #[inline(never)]
    fn new() -> Box<Self> {
        Box::new(Self { once: NO_BYTES, shared: NO_BYTES })
    }
}

impl Draft {
    /// One in which `ranges` can be claimed. It has to be committed or discarded before `pages` change.
    pub(crate) fn new(pages: &mut Pages, ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let mut numbers =
            Vec::from_iter(ranges.map(|it| it.start / TABLE_SPAN..it.end.div_ceil(TABLE_SPAN)));
        numbers.retain(|range| range.end - range.start <= MAX_TABLES);
        numbers.sort_unstable_by_key(|range| range.start);
        let mut stretches = Vec::<(u64, Vec<_>)>::new();
        for Range { start, end } in numbers {
            if stretches.last().is_none_or(|(first, tables)| first + (tables.len() as u64) < start)
            {
                stretches.push((start, Vec::new()));
            }
            if let Some((first, tables)) = stretches.last_mut() {
                tables.resize_with(tables.len().max((end - *first) as usize), OnceLock::new);
            }
        }
        Self {
            stretches,
            backings: Mutex::new(std::mem::take(&mut pages.backings)),
            copies: Mutex::default(),
            sheets: AtomicU64::new(0),
        }
    }

    /// Reads each thread's element of `runs`, whose lowest address is `start`. It fails if any is undefined, or is
    /// written and read through the read-only cache.
    #[inline(always)]
    pub(crate) fn read<const N: usize>(
        &self,
        (pages, claims): (&Pages, &mut Claims),
        (start, runs): (u64, &[ThreadRun]),
        is_read_only: bool,
        into: &mut [[u8; N]],
    ) -> Option<()> {
        self.each_claim::<N>(
            start,
            runs,
            #[inline(always)]
            |sheet, claim| {
                (!is_read_only || !sheet.written.has_any(&claim.within_page())).then_some(())?;
                if !sheet.try_read(pages, claims, claim, into)? {
                    sheet.read_by_halves(pages, claims, claim, into)?;
                }
                claims.add(claim);
                Some(())
            },
        )
    }

    #[inline(always)]
    pub(crate) fn write<const N: usize>(
        &self,
        (pages, claims): (&Pages, &mut Claims),
        (start, runs): (u64, &[ThreadRun]),
        from: &[[u8; N]],
    ) -> Option<()> {
        self.each_claim::<N>(
            start,
            runs,
            #[inline(always)]
            |sheet, claim| {
                let within = claim.within_page();
                if sheet.reads.as_ref().is_some_and(|reads| reads.shared.has_any(&within)) {
                    return None;
                }
                (sheet.is_free_for(claims, claim) || sheet.are_halves_free_for(claims, claim))
                    .then_some(())?;
                claims.add(claim);
                sheet.written.insert(&within);
                let elements = &from[claim.threads()];
                match elements.as_flattened().try_into() {
                    Ok(whole) if sheet.contents.is_none() => {
                        sheet.contents = Some(self.take_page(pages, claim.address)?.holding(whole))
                    }
                    _ => copy(&mut self.contents(sheet, pages, claim.address)?[within], elements),
                }
                Some(())
            },
        )
    }

    /// Has `update` change the element at each address by what comes with that. The order of all of a launch's updates must
    /// not matter.
    #[inline(always)]
    pub(crate) fn update<const N: usize, T>(
        &self,
        pages: &Pages,
        updates: impl Iterator<Item = (u64, T)>,
        update: impl Fn(&mut [u8; N], T),
    ) -> Option<()> {
        let mut held = Held::default();
        for (address, operand) in updates {
            let (sheet, start) = (held.sheet(self, address)?, (address % PAGE) as usize / N * N);
            let (within, Reads { once, shared }) =
                (start..start + N, &mut **sheet.reads.get_or_insert_with(Reads::new));
            let is_first = !(sheet.written.has_all(&within) && shared.has_all(&within));
            if is_first {
                (!once.has_any(&within) && !sheet.written.has_any(&within)).then_some(())?;
                shared.insert(&within);
                sheet.written.insert(&within);
            }
            let element = self.contents(sheet, pages, address)?[within].first_chunk_mut()?;
            (!is_first || pages.read_defined(address, element)).then_some(())?;
            update(element, operand);
        }
        Some(())
    }

    #[inline(always)]
    fn each_claim<const N: usize>(
        &self,
        start: u64,
        runs: &[ThreadRun],
        mut visit: impl FnMut(&mut Sheet, Claim) -> Option<()>,
    ) -> Option<()> {
        let mut held = Held::default();
        for run in runs {
            let mut first = run.first;
            for piece in pieces(run.range(start, N), PAGE) {
                let count = ((piece.end - piece.start) / N as u64) as u16;
                let claim = Claim { address: piece.start, first, count, bytes: N as u16 };
                visit(held.sheet(self, piece.start)?, claim)?;
                first += count;
            }
        }
        Some(())
    }

    #[inline(always)]
    fn entry(&self, address: u64) -> Option<&Mutex<Option<Box<Sheet>>>> {
        let number = address / TABLE_SPAN;
        let table = self
            .stretches
            .iter()
            .find_map(|(first, it)| it.get(number.checked_sub(*first)? as usize))?;
        Some(
            &table.get_or_init(|| Box::new([const { Mutex::new(None) }; PAGES_PER_TABLE]))
                [page_index(address)],
        )
    }

    #[inline(always)]
    fn contents<'a>(
        &self,
        sheet: &'a mut Sheet,
        pages: &Pages,
        address: u64,
    ) -> Option<&'a mut PageBytes> {
        if sheet.contents.is_none() {
            sheet.contents = Some(self.take_page(pages, address)?.zeroed());
        }
        sheet.contents.as_deref_mut()
    }

    /// Host memory for the sheet of `address`, which has none.
    #[inline(never)]
    fn take_page(&self, pages: &Pages, address: u64) -> Option<BlankPage> {
        let blank = if pages.is_resident(address) {
            let (backings, count) = &mut *lock(&self.copies);
            let start = *count * PAGE;
            *count += 1;
            (*count <= MAX_COPIES).then_some(())?;
            // Each backing is as large as all before it, up to a size.
            if start.is_power_of_two() || start > 0 && start.is_multiple_of(TABLE_SPAN) {
                backings.add(start..start + start.min(TABLE_SPAN));
            }
            // SAFETY: each is taken for another place.
            unsafe { backings.take_page(start) }
        } else {
            // SAFETY: the page is not resident, and its one sheet keeps what is taken for it.
            unsafe { lock(&self.backings).take_page(address) }
        };
        blank.ok()
    }

    /// Leaves memory as it was.
    pub(crate) fn discard(self, pages: &mut Pages) {
        self.into_sheets(pages);
    }

    /// Writes it to `pages` and says so, unless it has written any of the bytes that have been read `unclaimed`.
    pub(crate) fn commit(self, pages: &mut Pages, unclaimed: &[Range<u64>], cores: Cores) -> bool {
        let mut sheets = self.into_sheets(pages);
        let is_read = |(start, sheet): &(u64, Box<Sheet>)| {
            unclaimed.iter().any(|read| {
                let [from, to] = [read.start, read.end]
                    .map(|it| (it.clamp(*start, start + PAGE) - start) as usize);
                from < to && sheet.written.has_any(&(from..to))
            })
        };
        if sheets.iter().any(is_read) {
            return false;
        }
        let (seed, mut entries) = (pages.seed, Vec::with_capacity(sheets.len()));
        for (address, _) in &sheets {
            entries.push(std::mem::take(pages.entry(*address)));
        }
        pages.host_bytes +=
            PAGE_COST * entries.iter().filter(|it| matches!(it, Page::Pattern(_))).count() as u64;
        cores.map(sheets.chunks_mut(BATCH).zip(entries.chunks_mut(BATCH)), |(sheets, entries)| {
            for ((address, sheet), entry) in sheets.iter_mut().zip(entries) {
                sheet.commit(entry, *address, seed);
            }
        });
        for ((address, _), entry) in sheets.iter().zip(entries) {
            *pages.entry(*address) = entry;
        }
        true
    }

    /// Those that have been written to, with their addresses.
    fn into_sheets(self, pages: &mut Pages) -> Vec<(u64, Box<Sheet>)> {
        pages.backings = self.backings.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut sheets = Vec::new();
        for (number, table) in self.stretches.into_iter().flat_map(|(first, it)| (first..).zip(it))
        {
            let Some(mut table) = table.into_inner() else { continue };
            for (address, entry) in
                (number * TABLE_SPAN..).step_by(PAGE as usize).zip(table.iter_mut())
            {
                let entry = entry.get_mut().unwrap_or_else(PoisonError::into_inner);
                if let Some(sheet) = entry.take_if(|sheet| sheet.contents.is_some()) {
                    sheets.push((address, sheet));
                }
            }
        }
        sheets
    }
}

impl Sheet {
    #[inline(never)]
    fn new() -> Box<Self> {
        Box::new(Self { contents: None, reads: None, written: NO_BYTES })
    }

    /// Says whether it has read, which it may not if `claim` has written bytes among others. Fails on an undefined one.
    #[inline(always)]
    fn try_read<const N: usize>(
        &mut self,
        pages: &Pages,
        claims: &mut Claims,
        claim: Claim,
        into: &mut [[u8; N]],
    ) -> Option<bool> {
        let (within, into) = (claim.within_page(), into[claim.threads()].as_flattened_mut());
        if self.written.has_any(&within) {
            let is_own = self.written.has_all(&within) && claims.has(claim);
            into.copy_from_slice(&self.contents.as_ref()?[within]);
            return Some(is_own);
        }
        let Reads { once, shared } = &mut **self.reads.get_or_insert_with(Reads::new);
        if once.has_any(&within) && !shared.has_all(&within) && !claims.has(claim) {
            shared.insert_from(once, &within);
        }
        once.insert(&within);
        pages.read_defined(claim.address, into).then_some(true)
    }

    #[cold]
    fn read_by_halves<const N: usize>(
        &mut self,
        pages: &Pages,
        claims: &mut Claims,
        claim: Claim,
        into: &mut [[u8; N]],
    ) -> Option<()> {
        for half in claim.halves()? {
            if !self.try_read(pages, claims, half, into)? {
                self.read_by_halves(pages, claims, half, into)?;
            }
        }
        Some(())
    }

    /// Whether nothing has claimed the bytes of `claim`, or its own threads have.
    #[inline(always)]
    fn is_free_for(&self, claims: &mut Claims, claim: Claim) -> bool {
        let within = claim.within_page();
        let is_read = self.reads.as_ref().is_some_and(|reads| reads.once.has_any(&within));
        !is_read && !self.written.has_any(&within) || claims.has(claim)
    }

    #[cold]
    fn are_halves_free_for(&self, claims: &mut Claims, claim: Claim) -> bool {
        let is_free =
            |half| self.is_free_for(claims, half) || self.are_halves_free_for(claims, half);
        claim.halves().is_some_and(|halves| halves.into_iter().all(is_free))
    }

    /// Makes its writes to `page`, which is at `address`.
    fn commit(&mut self, page: &mut Page, address: u64, seed: u64) {
        let Some(bytes) = self.contents.take() else { return };
        let is_whole = self.written.has_all(&WHOLE_PAGE);
        match page {
            Page::Resident(page) if is_whole => {
                page.bytes.copy_from_slice(&*bytes);
                page.shadow = None;
            }
            Page::Resident(page) => self.copy_written(&bytes, page, address),
            Page::Pattern(_) if is_whole => {
                *page = Page::Resident(Resident { bytes, shadow: None })
            }
            &mut Page::Pattern(pattern) => {
                let (copy, mut new) = (*bytes, Resident { bytes, shadow: None });
                new.set(address, pattern, seed);
                self.copy_written(&copy, &mut new, address);
                *page = Page::Resident(new);
            }
        }
    }

    fn copy_written(&self, copy: &PageBytes, page: &mut Resident, address: u64) {
        let lines = copy.as_chunks::<LINE>().0.iter().zip(self.written.0.as_chunks().0);
        for (address, (bytes, &[low, high])) in (address..).step_by(LINE).zip(lines) {
            for run in runs(u128::from(high) << 64 | u128::from(low)) {
                page.line_mut(address, false, &mut 0).put(run.start, &bytes[run], 0);
            }
        }
    }
}

/// A single element takes no call.
#[inline(always)]
fn copy<const N: usize>(to: &mut [u8], from: &[[u8; N]]) {
    match from {
        [only] => to[..N].copy_from_slice(only),
        _ => to.copy_from_slice(from.as_flattened()),
    }
}
