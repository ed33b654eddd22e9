//! The accesses to global memory that later ones could race with.
//!
//! Only the sectors that were touched are stored, a crowded one is packed, and one that still takes over
//! eight bytes for each of its own is thinned once that loses nothing.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::classify::are_alike;
use super::packed::{PackedRecord, Packer, TimedRecord};
use super::record::{Kind, Record};
use super::retention::Retention;
use super::rows::{Row, Rows};
use super::sector::{Relation, Sector};
use crate::lanes::LaneMask;
use crate::memory::{SECTOR, SHARDS, shard_of};
use crate::passes::Site;

const SECTORS_PER_PAGE: usize = 32;
const PAGE: u64 = (SECTOR * SECTORS_PER_PAGE) as u64;

/// The heap that a sector's records may keep: a packed one for each byte, with a few to spare.
const SECTOR_BUDGET: usize = allocation((SECTOR + 3) * size_of::<PackedRecord>());

/// What an allocator takes for so many bytes.
pub(super) const fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16) }
}

/// A sector's records, as they are stored.
#[derive(Debug, Default)]
enum Slot {
    #[default]
    Empty,
    One(Record),
    Listed(Box<[Record]>),
    Packed(Box<[PackedRecord]>),
    Timed(Box<[TimedRecord]>),
}

impl Slot {
    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Empty | Self::One(_) => 0,
            Self::Listed(records) => allocation(size_of_val(&**records)),
            Self::Packed(packed) => allocation(size_of_val(&**packed)),
            Self::Timed(timed) => allocation(size_of_val(&**timed)),
        }
    }

    /// Takes `new` if it is the first access, or overwrites what its own threads alone have read.
    #[inline(always)]
    fn try_add(&mut self, new: Record) -> bool {
        match self {
            Self::Empty => *self = Self::One(new),
            Self::One(old) if new.overwrites_own_read(old) => {
                *old = Record { kind: new.kind.with(Kind::OBSERVES), ..new };
            }
            _ => return false,
        }
        true
    }

    /// Has `change` work on a sector with at least the records that cover any of `bytes`.
    #[inline(always)]
    fn edit(&mut self, bytes: u32, editor: &mut Editor, change: impl FnOnce(&mut Sector)) {
        editor.sector.0.clear();
        match self {
            Self::Empty => {}
            Self::One(record) => editor.sector.0.push(*record),
            _ => editor.take_from(self, bytes),
        }
        change(&mut editor.sector);
        match (self, &editor.sector.0[..]) {
            (slot @ (Self::Empty | Self::One(_)), &[only]) => *slot = Self::One(only),
            (slot, _) => editor.put_into(slot),
        }
    }
}

/// Where one sector at a time is worked on.
#[derive(Debug, Default)]
struct Editor {
    sector: Sector,
    /// The rest of a packed sector.
    packed: Vec<PackedRecord>,
    packer: Packer,
    timed_packer: Packer,
}

impl Editor {
    #[inline(never)]
    fn take_from(&mut self, slot: &Slot, bytes: u32) {
        match slot {
            Slot::Empty => {}
            Slot::One(record) => self.sector.0.push(*record),
            Slot::Listed(records) => self.sector.0.extend_from_slice(records),
            Slot::Timed(timed) => {
                self.sector.0.extend(timed.iter().map(|&it| self.timed_packer.unpack_timed(it)))
            }
            Slot::Packed(packed) => {
                for &piece in packed {
                    if piece.bytes() & bytes == 0 {
                        self.packed.push(piece);
                    } else {
                        self.sector.0.push(self.packer.unpack(piece));
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn put_into(&mut self, slot: &mut Slot) {
        let Self { sector: Sector(records), packed, packer, timed_packer } = self;
        let untouched = packed.len();
        let is_scattered = || records.iter().all(|record| record.threads.stride == 0);
        let is_crowded = untouched > 0 || records.len() > 8 || records.len() > 2 && is_scattered();
        let has_stamps =
            is_crowded && records.iter().all(|record| packer.pack(record, packed).is_some());
        let packs =
            has_stamps && (untouched > 0 || size_of_val(&packed[..]) < size_of_val(&records[..]));
        if !packs {
            records.insert_many(0, packed[..untouched].iter().map(|&piece| packer.unpack(piece)));
        }
        if is_crowded
            && !has_stamps
            && let Some(timed) = timed_packer.pack_timed(records)
        {
            *slot = Slot::Timed(timed);
            return packed.clear();
        }
        match (&mut *slot, &records[..]) {
            (Slot::Packed(old), _) if packs && old.len() == packed.len() => {
                old.copy_from_slice(packed)
            }
            _ if packs => *slot = Slot::Packed(packed[..].into()),
            (_, &[only]) => *slot = Slot::One(only),
            (Slot::Listed(old), new) if old.len() == new.len() => old.copy_from_slice(new),
            (_, new) => *slot = Slot::Listed(new.into()),
        }
        packed.clear();
    }
}

#[derive(Debug, Default)]
struct Page {
    /// A bit for each sector that has a slot.
    present: u32,
    slots: Vec<Slot>,
    /// They stand for the slots of other sectors.
    rows: Rows,
}

impl Page {
    /// The slot of the sector at `address`.
    #[inline(always)]
    fn slot(&mut self, address: u64, heap_bytes: &mut usize) -> &mut Slot {
        let wanted = sectors(address, 1);
        if self.present & wanted == 0 {
            self.make_slots(wanted, heap_bytes);
        }
        let rank = self.rank(wanted);
        &mut self.slots[rank]
    }

    #[inline(always)]
    fn rank(&self, sector: u32) -> usize {
        (self.present & (sector - 1)).count_ones() as usize
    }

    /// Whether `later` is a read of what nothing has written, and other blocks have read alike. If those have
    /// ended and nothing can follow them, whatever races with it races with them too.
    fn makes_needless(&self, later: Row, sites: &[Site]) -> bool {
        let Record { kind, block, .. } = later.first;
        let only_reads = |record: &Record| !record.kind.is(Kind::WRITES | Kind::MODIFIES);
        let stands_for = |record: &Record| {
            record.block != block && record.bytes == u32::MAX && are_alike(record.kind, kind, sites)
        };
        let is_covered = |sector: usize| {
            let records = match &self.slots[self.rank(1 << sector)] {
                Slot::One(record) => std::slice::from_ref(record),
                Slot::Listed(records) => records,
                _ => return false,
            };
            records.iter().all(only_reads) && records.iter().any(stands_for)
        };
        only_reads(&later.first)
            && self.rows.leave_out(later.sectors & !self.present, stands_for) == 0
            && LaneMask(later.sectors & self.present).all(is_covered)
    }

    /// Gives slots to the rows that have any of `wanted`, or an empty one to a sector that is in no row.
    fn make_slots(&mut self, wanted: u32, heap_bytes: &mut usize) {
        *heap_bytes -= self.heap_bytes();
        if self.rows.sectors & wanted == 0 {
            self.insert(wanted, Slot::Empty);
        }
        while let Some(row) = self.rows.take(wanted) {
            row.records().for_each(|(sector, record)| self.insert(1 << sector, Slot::One(record)));
        }
        *heap_bytes += self.heap_bytes();
    }

    fn insert(&mut self, sector: u32, slot: Slot) {
        let length = self.slots.len();
        if length == self.slots.capacity() {
            // A page that is being filled from its start will most likely be filled.
            let more = if self.present == 0b1111 { SECTORS_PER_PAGE } else { length.max(4) };
            self.slots.reserve_exact(more.min(SECTORS_PER_PAGE - length));
        }
        self.slots.insert(self.rank(sector), slot);
        self.present |= sector;
    }

    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        allocation(self.slots.capacity() * size_of::<Slot>())
            + allocation(self.rows.capacity_bytes())
    }

    /// That, and what its slots have on the heap.
    fn all_heap_bytes(&self) -> usize {
        self.heap_bytes() + self.slots.iter().map(Slot::heap_bytes).sum::<usize>()
    }
}

/// A bit for each of `count` sectors from `address` on, as far as they are in its page.
#[inline(always)]
fn sectors(address: u64, count: usize) -> u32 {
    LaneMask::below(count).0 << (address % PAGE / SECTOR as u64)
}

#[inline(always)]
fn page_at(pages: &mut FxHashMap<u64, Page>, address: u64) -> &mut Page {
    pages.entry(address / PAGE).or_default()
}

/// The sectors of global memory that have been accessed.
#[derive(Debug, Default)]
pub(super) struct History {
    pages: FxHashMap<u64, Page>,
    heap_bytes: usize,
    editor: Editor,
    /// The addresses of the sectors that have gone over their budget.
    oversized: Vec<u64>,
}

impl History {
    /// For a grid of so many blocks, each of so many threads.
    pub(super) fn new(blocks: u32, threads: u32) -> Self {
        let [packer, timed_packer] = [(); 2].map(|()| Packer::new(blocks, threads));
        let editor = Editor { packer, timed_packer, ..Editor::default() };
        Self { editor, ..Self::default() }
    }

    /// Adds `new` to the sector at `address`. `check` does that, unless it plainly races with nothing
    /// and the sector `is_complete`, with no records elsewhere.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        address: u64,
        new: Record,
        is_complete: bool,
        check: impl FnOnce(&mut Sector),
    ) {
        self.edit_unless(address, new.bytes, |slot| is_complete && slot.try_add(new), check);
    }

    /// Adds the [row](Row) of `count` sectors from `address` on, if it plainly races with nothing, and says so.
    /// Its block `is_alone` if the others so far have ended, and nothing can follow them.
    #[inline(always)]
    pub(super) fn add_row(
        &mut self,
        address: u64,
        count: usize,
        first: Record,
        is_alone: bool,
        sites: &[Site],
    ) -> bool {
        let (page, sectors) = (page_at(&mut self.pages, address), sectors(address, count));
        let (row, before) = (Row { sectors, first }, page.rows.capacity_bytes());
        let is_added = sectors.count_ones() as usize == count
            && (page.present & sectors == 0 && page.rows.try_add(row)
                || is_alone && page.makes_needless(row, sites));
        if page.rows.capacity_bytes() != before {
            self.heap_bytes += allocation(page.rows.capacity_bytes()) - allocation(before);
        }
        is_added
    }

    /// Has `change` work on the sector at `address`, of which it needs only `bytes`.
    pub(super) fn edit(&mut self, address: u64, bytes: u32, change: impl FnOnce(&mut Sector)) {
        self.edit_unless(address, bytes, |_| false, change);
    }

    #[inline(always)]
    fn edit_unless(
        &mut self,
        address: u64,
        bytes: u32,
        shortcut: impl FnOnce(&mut Slot) -> bool,
        change: impl FnOnce(&mut Sector),
    ) {
        let slot = page_at(&mut self.pages, address).slot(address, &mut self.heap_bytes);
        if shortcut(slot) {
            return;
        }
        let before = slot.heap_bytes();
        slot.edit(bytes, &mut self.editor, change);
        let after = slot.heap_bytes();
        self.heap_bytes = self.heap_bytes + after - before;
        if after > SECTOR_BUDGET && before <= SECTOR_BUDGET {
            self.oversized.push(address);
        }
    }

    /// Brings every sector within its budget. No block may be running, or able to follow another.
    #[inline(never)]
    pub(super) fn thin(&mut self, sites: &[Site]) {
        for address in std::mem::take(&mut self.oversized) {
            self.edit(address, u32::MAX, |sector| sector.thin(sites));
        }
    }

    /// The addresses of the sectors that have records, in the pages that `range` overlaps.
    pub(super) fn touched(&self, range: &Range<u64>) -> Vec<u64> {
        let in_page = |number: u64| {
            let sectors =
                self.pages.get(&number).map_or(0, |page| page.present | page.rows.sectors);
            LaneMask(sectors).map(move |sector| number * PAGE + (sector * SECTOR) as u64)
        };
        (range.start / PAGE..range.end.div_ceil(PAGE)).flat_map(in_page).collect()
    }

    /// Forgets the accesses to `range`, which is made of whole pages.
    pub(super) fn forget(&mut self, range: Range<u64>) {
        for page in (range.start / PAGE..range.end / PAGE).filter_map(|at| self.pages.remove(&at)) {
            self.heap_bytes -= page.all_heap_bytes();
        }
        self.oversized.retain(|address| !range.contains(address));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub(super) fn host_bytes(&self) -> u64 {
        (self.pages.capacity() * size_of::<(u64, Page)>() + self.heap_bytes) as u64
    }

    /// Divides it by [shard](shard_of), into parts that are good only to be [appended](Self::append).
    pub(super) fn split(self) -> [Option<Box<Self>>; SHARDS] {
        let mut parts = [const { None }; SHARDS];
        for (number, page) in self.pages {
            let part = parts[shard_of(number * PAGE)].get_or_insert_with(|| {
                let (packer, timed_packer) =
                    (self.editor.packer.clone(), self.editor.timed_packer.clone());
                let editor = Editor { packer, timed_packer, ..Editor::default() };
                Box::new(Self { editor, ..Self::default() })
            });
            part.pages.insert(number, page);
        }
        parts
    }

    /// Adds the history of later blocks, none of which is ordered with those here. `compare` is
    /// shown each overlapping pair of an earlier record and a later, with their sector's address
    /// and the bytes of it that both histories have stores to. What is left of `later` is of no more use.
    pub(super) fn append(
        &mut self,
        later: &mut Self,
        sites: &[Site],
        mut compare: impl FnMut(u64, &Record, &Record, u32),
    ) {
        let Self { pages, editor: theirs, .. } = later;
        let retention = Retention::of_ended_blocks(sites);
        for (&number, page) in pages {
            // Packed records mean nothing without their packer.
            if !page.slots.iter().any(|slot| matches!(slot, Slot::Packed(_) | Slot::Timed(_)))
                && let Entry::Vacant(vacant) = self.pages.entry(number)
            {
                self.heap_bytes += page.all_heap_bytes();
                vacant.insert(std::mem::take(page));
                continue;
            }
            let (own, mut their_bytes) = (self.pages.entry(number).or_default(), page.heap_bytes());
            page.rows.retain(|row| !own.makes_needless(row, sites));
            let contested = page.rows.sectors & (own.present | own.rows.sectors);
            if contested != 0 {
                page.make_slots(contested, &mut their_bytes);
            }
            self.heap_bytes -= own.heap_bytes();
            own.rows.append(&mut page.rows);
            self.heap_bytes += own.heap_bytes();
            let present = (0..SECTORS_PER_PAGE).filter(|index| page.present >> index & 1 != 0);
            for (index, slot) in present.zip(&page.slots) {
                theirs.sector.0.clear();
                theirs.take_from(slot, u32::MAX);
                let (address, added) = (number * PAGE + (index * SECTOR) as u64, &theirs.sector.0);
                self.edit(address, added.iter().fold(0, |all, new| all | new.bytes), |own| {
                    let stored_by_both = own.stored() & theirs.sector.stored();
                    for new in added {
                        let overlapping = own.0.iter().filter(|old| old.bytes & new.bytes != 0);
                        overlapping.for_each(|old| compare(address, old, new, stored_by_both));
                    }
                    for &new in added {
                        own.add(new, &retention, |_| false, |_| Relation::Concurrent, drop);
                    }
                });
            }
        }
    }
}
