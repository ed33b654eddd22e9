//! The contents of global memory, and a two-level table that says which pages have been written.
//!
//! An allocation's bytes are contiguous in host memory. A page that has only been filled, or never been
//! written, is just its entry in the table, and its bytes are made when it is first written to.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::backing::{Backings, HostPage, HostRun, PAGE};
use super::line::{LINE, Line, LineMut, LineRef, byte_mask, pieces, runs, within_line};
use super::page::{PAGE_COST, Page, Pattern, Resident};
use super::shard::{Shard, SharedTables};
use super::source::Source;
use super::span::Span;
use super::tags::{Tag, Tags, bytes_where};
use super::write_buffer::WriteBuffer;
use crate::cores::Cores;
use crate::error::{Error, ErrorKind, Result};
use crate::lanes::{WARP, simd};

/// The addresses that one page table covers. No two allocations share one.
pub(super) const TABLE_SPAN: u64 = 512 * PAGE;

/// Past so many bytes, it is quicker to look at the page of each of a warp's addresses than at all between.
const NEAR: usize = 4 * PAGE as usize;

#[derive(Debug, Default)]
struct PageTable {
    /// Its first pages.
    pages: Vec<Page>,
    /// What the others hold.
    rest: Pattern,
}

impl PageTable {
    #[inline(always)]
    fn page_mut(&mut self, address: u64) -> &mut Page {
        let index = page_index(address);
        if index >= self.pages.len() {
            self.pages.resize_with(index + 1, || Page::Pattern(self.rest));
        }
        &mut self.pages[index]
    }

    fn resident_pages(&self) -> u64 {
        self.pages.iter().filter(|page| matches!(page, Page::Resident(_))).count() as u64
    }
}

/// Each line that a kernel writes or frees, as that was before.
#[derive(Debug)]
pub(crate) struct UndoLog {
    pub lines: WriteBuffer,
    /// Addresses that held nothing before, and are left out.
    pub unused: Range<u64>,
}

/// An address space in which every address has contents.
#[derive(Debug)]
pub(crate) struct Pages {
    tables: FxHashMap<u64, PageTable>,
    pub(super) backings: Backings,
    /// The shadow of every line of a page that has none.
    defined: u128,
    pub(super) seed: u64,
    pub(super) tags: Tags,
    /// Present while a launch that may be replayed runs.
    pub(crate) undo_log: Option<Box<UndoLog>>,
    /// What the resident pages take.
    pub(super) host_bytes: u64,
    pub(super) host_limit: u64,
}

impl Pages {
    pub(super) fn new(seed: u64) -> Self {
        let (tables, backings, tags, undo_log) = Default::default();
        Self {
            tables,
            backings,
            defined: 0,
            seed,
            tags,
            undo_log,
            host_bytes: 0,
            host_limit: u64::MAX,
        }
    }

    /// Takes note of a new allocation, which starts a page table.
    pub(super) fn allocate(&mut self, range: Range<u64>) {
        self.backings.add(range);
    }

    /// Makes `pages` the contents of `range`, which is in an allocation.
    pub(super) fn adopt(&mut self, range: Range<u64>, pages: impl Iterator<Item = HostPage>) {
        for (address, bytes) in range.step_by(PAGE as usize).zip(pages) {
            let page = self.tables.entry(address / TABLE_SPAN).or_default().page_mut(address);
            self.host_bytes += if let Page::Pattern(_) = page { PAGE_COST } else { 0 };
            *page = Page::Resident(Resident { bytes, shadow: None });
        }
    }

    pub(super) fn is_borrowed(&self, address: u64) -> bool {
        self.page(address).is_ok_and(|page| page.bytes.is_borrowed())
    }

    /// Forgets an allocation, or some whole page tables of the heap.
    pub(super) fn free(&mut self, range: Range<u64>) {
        for piece in pieces(range.clone(), TABLE_SPAN) {
            let table = self.tables.remove(&(piece.start / TABLE_SPAN));
            self.host_bytes -= table.map_or(0, |table| table.resident_pages() * PAGE_COST);
        }
        self.backings.remove(range.start);
        self.tags.clear(range);
    }

    /// Forgets some whole pages: of the heap, or one that is borrowed.
    pub(super) fn release(&mut self, range: Range<u64>) {
        let logged = self.undo_log.as_ref().map_or(0, |log| log.unused.start.min(range.end));
        for page in (range.start..logged).step_by(PAGE as usize) {
            if self.page(page).is_ok() {
                (page..page + PAGE).step_by(LINE).for_each(|line| self.log_line(line));
            }
        }
        self.tags.clear(range.start..range.end.max(range.start));
        for in_table in pieces(range, TABLE_SPAN) {
            if is_whole(&in_table, TABLE_SPAN) {
                self.free(in_table);
            } else if let Some(table) = self.tables.get_mut(&(in_table.start / TABLE_SPAN)) {
                for address in in_table.step_by(PAGE as usize) {
                    let old = std::mem::replace(
                        table.page_mut(address),
                        Page::Pattern(Pattern::Unwritten),
                    );
                    self.host_bytes -= if let Page::Resident(_) = old { PAGE_COST } else { 0 };
                }
            }
        }
    }

    /// Fails if `extra` more bytes of host memory would pass the limit.
    pub(crate) fn check_limit(&self, extra: impl FnOnce() -> u64) -> Result<()> {
        match self.host_limit {
            u64::MAX => Ok(()),
            limit => {
                let logged = self.undo_log.as_ref().map_or(0, |log| log.lines.host_bytes());
                let contents = self.host_bytes + self.tags.host_bytes() + logged;
                check_limit(contents.saturating_add(extra()), limit)
            }
        }
    }

    #[inline(always)]
    fn page(&self, address: u64) -> Result<&Resident, Pattern> {
        let table = self.tables.get(&(address / TABLE_SPAN)).ok_or(Pattern::Unwritten)?;
        match table.pages.get(page_index(address)).ok_or(table.rest)? {
            Page::Resident(page) => Ok(page),
            Page::Pattern(pattern) => Err(*pattern),
        }
    }

    /// The page that holds `address`, made resident, and [`Self::defined`]. A new page gets its contents
    /// only if it `keeps` them.
    #[inline(always)]
    fn page_mut(&mut self, address: u64, keeps: bool) -> Result<(&mut Resident, &mut u128)> {
        let page = self.tables.entry(address / TABLE_SPAN).or_default().page_mut(address);
        let page = page.make_resident(|pattern| {
            check_limit(self.host_bytes + PAGE_COST, self.host_limit)?;
            // SAFETY: an address has one entry in the tables, which keeps the page that is taken for it,
            // and this entry has none.
            let bytes = unsafe { self.backings.take_page(address)? }.zeroed();
            let mut new = Resident { bytes, shadow: None };
            if keeps {
                new.set(address, pattern, self.seed);
            }
            self.host_bytes += PAGE_COST;
            Ok(new)
        })?;
        Ok((page, &mut self.defined))
    }

    /// The table's entry for the page that holds `address`.
    pub(super) fn entry(&mut self, address: u64) -> &mut Page {
        self.tables.entry(address / TABLE_SPAN).or_default().page_mut(address)
    }

    pub(super) fn is_resident(&self, address: u64) -> bool {
        self.page(address).is_ok()
    }

    /// Whether there is one on host memory.
    pub(crate) fn has_limit(&self) -> bool {
        self.host_limit != u64::MAX
    }

    /// Whether it can be [written in shards](Self::write_shards), which keep no log and heed no limit.
    pub(super) fn can_shard(&self) -> bool {
        self.undo_log.is_none() && !self.has_limit()
    }

    /// Has `write` work on each shard. It goes no further into any page table than one of `furthest`.
    pub(super) fn write_shards(
        &mut self,
        furthest: impl Iterator<Item = u64>,
        cores: Cores,
        write: impl Fn(&mut Shard<'_, '_>) -> Result<()> + Sync,
    ) -> Result<()> {
        for address in furthest {
            self.tables.entry(address / TABLE_SPAN).or_default().page_mut(address);
        }
        let tables = self.tables.iter_mut().map(|(&number, table)| (number, &mut table.pages[..]));
        let (new_pages, outcome) =
            SharedTables::new(tables, &mut self.backings, self.seed).write(cores, write);
        self.host_bytes += new_pages * PAGE_COST;
        outcome
    }

    /// The line that holds `address`. One that is not resident is made in `spare`.
    #[inline(always)]
    pub(super) fn line<'a>(&'a self, address: u64, spare: &'a mut Line) -> LineRef<'a> {
        match self.page(address) {
            Ok(page) => page.line(address),
            Err(pattern) => {
                pattern.make_line(self.seed, address, spare);
                Line::as_ref(spare)
            }
        }
    }

    /// The line that holds `address`. Unless it `taints`, the caller writes only defined bytes.
    #[inline(always)]
    pub(super) fn line_mut(&mut self, address: u64, taints: bool) -> Result<LineMut<'_>> {
        if self.undo_log.is_some() {
            self.log_line(address);
        }
        let (page, defined) = self.page_mut(address, true)?;
        Ok(page.line_mut(address, taints, defined))
    }

    #[cold]
    fn log_line(&mut self, address: u64) {
        let Some(mut log) = self.undo_log.take_if(|log| !log.unused.contains(&address)) else {
            return;
        };
        log.lines.edit(self, address, 0);
        self.undo_log = Some(log);
    }

    /// Writes `bytes`, which stay inside one line. Bit `i` of `undefined` is for `bytes[i]`.
    #[inline(always)]
    pub(super) fn put(&mut self, address: u64, bytes: &[u8], undefined: u128) -> Result<()> {
        self.line_mut(address, undefined != 0)?.put(address as usize % LINE, bytes, undefined);
        Ok(())
    }

    /// An allocation is contiguous on the host, so one page shows where the others are.
    #[inline(always)]
    pub(super) fn prefetch_ahead(&self, span: &Span, distance: i32) {
        let Ok(page) = self.page(span.extent().start) else { return };
        let start = page.bytes.as_ptr().wrapping_offset(distance as isize);
        for offset in span.offsets.0 {
            simd::prefetch(
                start.wrapping_add((offset - (span.lowest - span.lowest % PAGE as u32)) as usize),
            );
        }
    }

    /// Whether the bytes that each lane accesses are defined.
    #[inline(always)]
    pub(super) fn are_defined(&self, span: &Span) -> bool {
        span.lanes.into_iter().all(|lane| match self.page(span.address(lane)) {
            Ok(page) => page.is_defined(span.range_of(lane)),
            Err(pattern) => pattern != Pattern::Unwritten,
        })
    }

    pub(crate) fn byte(&self, address: u64) -> u8 {
        let mut spare = Line::ZERO;
        self.line(address, &mut spare).bytes[address as usize % LINE]
    }

    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) {
        let mut spare = Line::ZERO;
        for in_page in pieces(address..address + bytes.len() as u64, PAGE) {
            if let Ok(page) = self.page(in_page.start) {
                let source = &page.bytes[(in_page.start % PAGE) as usize..];
                let target = &mut bytes[offsets(&in_page, address)];
                target.copy_from_slice(&source[..target.len()]);
                continue;
            }
            for piece in pieces(in_page, LINE as u64) {
                let source = &self.line(piece.start, &mut spare).bytes[within_line(&piece)];
                bytes[offsets(&piece, address)].copy_from_slice(source);
            }
        }
    }

    /// Reads `bytes`, which stay inside one page, if they are defined, and says so.
    #[inline(always)]
    pub(super) fn read_defined(&self, address: u64, bytes: &mut [u8]) -> bool {
        match self.page(address) {
            Ok(page) => {
                bytes.copy_from_slice(&page.bytes[(address % PAGE) as usize..][..bytes.len()]);
                page.is_defined(address..address + bytes.len() as u64)
            }
            Err(Pattern::Filled(word)) => {
                let word = word.rotate_right(8 * (address % 4) as u32).to_le_bytes();
                let (words, rest) = bytes.as_chunks_mut();
                words.fill(word);
                rest.copy_from_slice(&word[..rest.len()]);
                true
            }
            Err(Pattern::Unwritten) => false,
        }
    }

    /// The longest range around `address`, and within `limits`, that is all resident and defined.
    pub(crate) fn defined_around(&self, address: u64, limits: Range<u64>) -> Range<u64> {
        // How many bytes are so from one end of `piece`, which stays inside a page.
        let count = |piece: Range<u64>, backward: bool| {
            let Ok(page) = self.page(piece.start) else { return 0 };
            if page.is_defined(piece.clone()) {
                return piece.end - piece.start;
            }
            let (start, end) = (piece.start, piece.end);
            let undefined = |line: u64| {
                let within = start.max(line)..end.min(line + LINE as u64);
                Some((line, page.line(line).undefined & byte_mask(within_line(&within))))
                    .filter(|it| it.1 != 0)
            };
            let mut lines =
                (start / LINE as u64..end.div_ceil(LINE as u64)).map(|it| it * LINE as u64);
            let nearest = match backward {
                true => lines
                    .rev()
                    .find_map(undefined)
                    .map(|(line, bits)| end - 1 - line - u64::from(bits.ilog2())),
                false => lines
                    .find_map(undefined)
                    .map(|(line, bits)| line + u64::from(bits.trailing_zeros()) - start),
            };
            nearest.unwrap_or(end - start)
        };
        let mut range = address..address;
        for piece in pieces(address..limits.end, PAGE) {
            range.end += count(piece.clone(), false);
            if range.end < piece.end {
                break;
            }
        }
        while !range.is_empty() && range.start > limits.start {
            let first = limits.start.max((range.start - 1) / PAGE * PAGE);
            range.start -= count(first..range.start, true);
            if range.start > first {
                break;
            }
        }
        range
    }

    /// The bytes of `range`, if they are all resident and defined.
    pub(crate) fn borrow(&self, range: Range<u64>) -> Option<&[u8]> {
        let mut run = HostRun::new(&self.page(range.start).ok()?.bytes);
        for in_table in pieces(range.clone(), TABLE_SPAN) {
            let table = self.tables.get(&(in_table.start / TABLE_SPAN))?;
            let pages =
                table.pages.get(page_index(in_table.start)..=page_index(in_table.end - 1))?;
            for (page, in_page) in pages.iter().zip(pieces(in_table, PAGE)) {
                let Page::Resident(page) = page else { return None };
                if !page.is_defined(in_page) {
                    return None;
                }
                run = run.extended(&page.bytes)?;
            }
        }
        run.bytes().get((range.start % PAGE) as usize..)?.get(..(range.end - range.start) as usize)
    }

    /// The same, if `range` is not empty and has few pages to look at.
    #[inline(always)]
    pub(super) fn borrow_near(&self, range: Range<u64>) -> Option<&[u8]> {
        let (start, length) = ((range.start % PAGE) as usize, (range.end - range.start) as usize);
        if start + length > PAGE as usize {
            return (length <= NEAR).then(|| self.borrow(range))?;
        }
        let page = self.page(range.start).ok()?;
        page.is_defined(range).then_some(&page.bytes[start..start + length])
    }

    /// Reads each lane's element, and says whether their lines are all resident and defined.
    #[inline(never)]
    pub(super) fn gather<const N: usize>(&self, span: &Span, into: &mut [[u8; N]; WARP]) -> bool {
        let (mut number, mut pages) = (u32::MAX, &[][..]);
        for (element, &offset) in into.iter_mut().zip(&span.offsets.0) {
            if offset / TABLE_SPAN as u32 != number {
                number = offset / TABLE_SPAN as u32;
                pages = self.listed_pages(span.base | u64::from(offset));
            }
            let Some(Page::Resident(page)) = pages.get(page_index(offset.into())) else {
                return false;
            };
            if page.line(offset.into()).undefined != 0 {
                return false;
            }
            *element = page.bytes.as_chunks().0[offset as usize % PAGE as usize / N];
        }
        true
    }

    /// Those of the table that covers `address`.
    #[inline(never)]
    fn listed_pages(&self, address: u64) -> &[Page] {
        self.tables.get(&(address / TABLE_SPAN)).map_or(&[], |table| &table.pages)
    }

    /// Takes the whole pages of `range` out of the table, where they read as unwritten until they are
    /// [put back](Self::put_back).
    pub(super) fn take(&mut self, range: Range<u64>) -> Result<Vec<HostPage>> {
        for address in range.clone().step_by(PAGE as usize) {
            self.page_mut(address, false)?;
        }
        self.tags.clear(range.clone());
        let mut taken = Vec::with_capacity(((range.end - range.start) / PAGE) as usize);
        for in_table in pieces(range, TABLE_SPAN) {
            let table = self.tables.entry(in_table.start / TABLE_SPAN).or_default();
            for page in &mut table.pages[page_index(in_table.start)..=page_index(in_table.end - 1)]
            {
                if let Page::Resident(page) =
                    std::mem::replace(page, Page::Pattern(Pattern::Unwritten))
                {
                    taken.push(page.bytes);
                }
            }
        }
        Ok(taken)
    }

    /// Puts back what was [taken](Self::take) of `range`, as defined bytes.
    pub(super) fn put_back(&mut self, range: Range<u64>, pages: Vec<HostPage>) {
        let mut pages = pages.into_iter();
        for in_table in pieces(range, TABLE_SPAN) {
            let table = self.tables.entry(in_table.start / TABLE_SPAN).or_default();
            let entries =
                &mut table.pages[page_index(in_table.start)..=page_index(in_table.end - 1)];
            for (entry, bytes) in entries.iter_mut().zip(&mut pages) {
                *entry = Page::Resident(Resident { bytes, shadow: None });
            }
        }
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.tags.clear(address..address + bytes.len() as u64);
        for in_page in pieces(address..address + bytes.len() as u64, PAGE) {
            let (page, _) = self.page_mut(in_page.start, !is_whole(&in_page, PAGE))?;
            page.write(in_page.clone(), &bytes[offsets(&in_page, address)]);
        }
        Ok(())
    }

    /// Gives `range` a pattern, as that lies at addresses that are multiples of 4. No whole page of it
    /// becomes resident.
    pub(super) fn fill(&mut self, range: Range<u64>, pattern: Pattern) -> Result<()> {
        self.tags.clear(range.clone());
        let mut line = Line::ZERO;
        for in_table in pieces(range, TABLE_SPAN) {
            if is_whole(&in_table, TABLE_SPAN) {
                let table = self.tables.entry(in_table.start / TABLE_SPAN).or_default();
                if table.resident_pages() == 0 {
                    *table = PageTable { pages: Vec::new(), rest: pattern };
                    continue;
                }
            }
            for in_page in pieces(in_table, PAGE) {
                if is_whole(&in_page, PAGE) {
                    self.fill_page(in_page.start, pattern);
                    continue;
                }
                for piece in pieces(in_page, LINE as u64) {
                    pattern.make_line(self.seed, piece.start, &mut line);
                    let within = within_line(&piece);
                    let undefined = line.as_ref().undefined_in(within.clone());
                    self.put(piece.start, &line.bytes[within], undefined)?;
                }
            }
        }
        Ok(())
    }

    fn fill_page(&mut self, address: u64, pattern: Pattern) {
        if self.page(address).err() != Some(pattern) {
            match self.tables.entry(address / TABLE_SPAN).or_default().page_mut(address) {
                Page::Resident(page) => page.set(address, pattern, self.seed),
                Page::Pattern(old) => *old = pattern,
            }
        }
    }

    /// Copies bytes with their shadow. The ranges may overlap.
    pub(super) fn copy(&mut self, from: u64, to: u64, length: u64) -> Result<()> {
        self.tags.copy(from, to, length);
        let mut copy = |piece: Range<u64>| {
            self.copy_into_page(piece.start - to + from, piece.start, piece.end - piece.start)
        };
        let mut targets = pieces(to..to + length, PAGE);
        if (from..from + length).contains(&to) {
            targets.collect::<Vec<_>>().into_iter().rev().try_for_each(copy)
        } else {
            targets.try_for_each(&mut copy)
        }
    }

    fn copy_into_page(&mut self, from: u64, to: u64, length: u64) -> Result<()> {
        if let (Err(first), Err(last)) = (self.page(from), self.page(from + length - 1))
            && first == last
            && length == PAGE
            && from.is_multiple_of(4)
        {
            self.fill_page(to, first);
            return Ok(());
        }
        let mut spare = Line::ZERO;
        let sources: Vec<_> = pieces(from..from + length, LINE as u64)
            .map(|piece| (self.line(piece.start, &mut spare).to_owned(), piece))
            .collect();
        for (line, source) in sources {
            for target in pieces(source.start - from + to..source.end - from + to, LINE as u64) {
                let within = within_line(&(target.start - to + from..target.end - to + from));
                let undefined = line.as_ref().undefined_in(within.clone());
                self.put(target.start, &line.bytes[within], undefined)?;
            }
        }
        Ok(())
    }

    /// The undefined bits of the word that holds `address`.
    pub(super) fn taint(&self, address: u64) -> Tag {
        let mut spare = Line::ZERO;
        let bytes = self.line(address, &mut spare).undefined >> ((address & !3) as usize % LINE);
        self.tags.get(address).unwrap_or_default().read(bytes_where(|byte| bytes >> byte & 1 != 0))
    }

    /// Makes `range`, which stays inside one word, undefined, and leaves its values.
    pub(super) fn taint_bytes(&mut self, range: Range<u64>, source: Source) -> Result<()> {
        *self.line_mut(range.start, true)?.undefined |= byte_mask(within_line(&range));
        let bits = bytes_where(|byte| range.contains(&((range.start & !3) + byte as u64)));
        self.tags.put(range.start, bits, Tag::new(bits, source));
        Ok(())
    }

    /// For each word in `range` that holds an undefined value of a kernel's, the bytes from the first
    /// that does to the last, and its source.
    pub(super) fn sources(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Source)> {
        self.tags.within(range).filter_map(|(address, inside, tag)| {
            let bits = self.taint(address).bits & tag.bits & inside;
            let [before, after] = [bits.trailing_zeros(), bits.leading_zeros()].map(u64::from);
            (bits != 0).then(|| (address + before / 8..address + 4 - after / 8, tag.source))
        })
    }

    /// The undefined bytes of `range`, in order, in runs that may touch.
    pub(super) fn undefined(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        pieces(range, PAGE).flat_map(|in_page| {
            let page = self.page(in_page.start);
            let whole = (page.err() == Some(Pattern::Unwritten)).then(|| in_page.clone());
            let shadowed = page.ok().filter(|page| page.shadow.is_some());
            let lines = shadowed.map(|page| {
                pieces(in_page, LINE as u64).flat_map(|piece| {
                    let undefined = page.line(piece.start).undefined_in(within_line(&piece));
                    runs(undefined).map(move |run| {
                        piece.start + run.start as u64..piece.start + run.end as u64
                    })
                })
            });
            whole.into_iter().chain(lines.into_iter().flatten())
        })
    }
}

fn check_limit(bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    let message =
        format!("the simulation needs more than its limit of {limit} bytes of host memory");
    Err(Error::new(ErrorKind::OutOfMemory, message))
}

fn is_whole(piece: &Range<u64>, unit: u64) -> bool {
    piece.end - piece.start == unit
}

/// Where `piece` is in a slice that starts at `address`.
fn offsets(piece: &Range<u64>, address: u64) -> Range<usize> {
    (piece.start - address) as usize..(piece.end - address) as usize
}

#[inline(always)]
pub(super) fn page_index(address: u64) -> usize {
    (address % TABLE_SPAN / PAGE) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Memory;

    #[test]
    fn an_allocation_is_contiguous_in_host_memory_in_whatever_order_it_is_written() {
        let mut memory = Memory::new(0);
        let [start, other] = [(); 2].map(|()| memory.allocate(40 << 30, "buffer").unwrap());
        let offsets = [30 << 30, 0, TABLE_SPAN, PAGE, (40 << 30) - LINE as u64];
        for offset in offsets {
            memory.write(start + offset, &[1]).and(memory.write(other + offset, &[2])).unwrap();
        }
        let mut spare = Line::ZERO;
        let origins = offsets.map(|offset| {
            memory.pages.line(start + offset, &mut spare).bytes.as_ptr().addr() as u64 - offset
        });
        assert_eq!(origins, [origins[0]; 5]);
    }
}
