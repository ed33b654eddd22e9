//! One record for a coalesced access to global memory, for as long as nothing else touches its sectors.
//!
//! Most kernels touch each element of what they write once, or read it and overwrite it. A *row* stands for the
//! records that such an access would leave in each of its sectors, and is turned into those on demand.

use super::record::{Kind, Record};
use crate::lanes::LaneMask;
use crate::memory::SECTOR;

/// How many rows of single words a page of the history has room for.
const USUAL_ROWS: usize = 8;

/// An access by neighbouring lanes to all the bytes of some neighbouring sectors.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    /// A bit for each of those, among the sectors of a page.
    pub sectors: u32,
    /// That of the first.
    pub first: Record,
}

impl Row {
    /// Each sector's number in the page, and its record.
    pub(super) fn records(self) -> impl Iterator<Item = (usize, Record)> {
        let (mut record, threads) =
            (self.first, SECTOR as u16 / u16::from(self.first.threads.stride));
        LaneMask(self.sectors).map(move |sector| {
            let own = record;
            record.threads.first += threads;
            (sector, own)
        })
    }
}

/// The rows of one page, which share no sector.
#[derive(Debug, Default)]
pub(super) struct Rows {
    pub sectors: u32,
    list: Vec<Row>,
}

impl Rows {
    /// Takes `new` if its sectors have no row, or it overwrites one that its own threads have read.
    #[inline(always)]
    pub(super) fn try_add(&mut self, new: Row) -> bool {
        if self.sectors & new.sectors == 0 {
            if self.list.capacity() == 0 {
                self.list.reserve_exact(USUAL_ROWS);
            }
            self.list.push(new);
            self.sectors |= new.sectors;
            return true;
        }
        let same = self.list.iter_mut().rfind(|old| old.sectors == new.sectors);
        let Some(old) = same.filter(|old| new.first.overwrites_own_read(&old.first)) else {
            return false;
        };
        old.first = Record { kind: new.first.kind.with(Kind::OBSERVES), ..new.first };
        true
    }

    /// Those of `sectors` that are in no row for which `counts` holds.
    pub(super) fn leave_out(&self, sectors: u32, counts: impl Fn(&Record) -> bool) -> u32 {
        let rows = self.list.iter().filter(|row| row.sectors & sectors != 0 && counts(&row.first));
        rows.fold(sectors, |rest, row| rest & !row.sectors)
    }

    pub(super) fn retain(&mut self, mut keeps: impl FnMut(Row) -> bool) {
        self.list.retain(|&row| keeps(row));
        self.sectors = self.list.iter().fold(0, |all, row| all | row.sectors);
    }

    /// Takes out a row that has any of `sectors`.
    pub(super) fn take(&mut self, sectors: u32) -> Option<Row> {
        let row =
            self.list.swap_remove(self.list.iter().rposition(|row| row.sectors & sectors != 0)?);
        self.sectors &= !row.sectors;
        if self.list.is_empty() {
            self.list = Vec::new();
        }
        Some(row)
    }

    /// Takes over `others`, with which it shares no sector.
    pub(super) fn append(&mut self, others: &mut Self) {
        self.list.append(&mut others.list);
        self.sectors |= std::mem::take(&mut others.sectors);
    }

    pub(super) fn capacity_bytes(&self) -> usize {
        self.list.capacity() * size_of::<Row>()
    }
}
