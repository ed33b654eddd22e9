//! Which thread has each piece of shared memory to itself since the block's last barrier.
//!
//! Accesses cannot race while each piece that is written has one *owner*. Memory is cut into *cells* of the
//! size of the narrowest write, so two accesses that meet in a written cell share a byte.

use crate::ir::MAX_ACCESS_WORDS;
use crate::lanes::{LaneMask, VectorRegister, WARP};

/// A cell has, from the bottom up: its first thread, these two flags, and a generation.
const SEVERAL_THREADS: u32 = 1 << 10;
const WRITTEN: u32 = 1 << 11;
const GENERATION: u32 = 1 << 12;

#[derive(Debug, Default)]
pub(crate) struct Owners {
    cells: Vec<u32>,
    /// How many times the cells have been halved, from the size of the widest access.
    halvings: u32,
    /// The current one, in place. A cell that is less has not been accessed.
    generation: u32,
    shared_bytes: usize,
}

impl Owners {
    pub(crate) fn start(&mut self, shared_bytes: usize) {
        self.shared_bytes = shared_bytes;
    }

    #[inline(always)]
    fn cell_shift(&self) -> u32 {
        (4 * MAX_ACCESS_WORDS).ilog2() - self.halvings
    }

    /// Forgets all accesses.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.generation = self.generation.checked_add(GENERATION).unwrap_or_else(|| {
            self.cells.clear();
            GENERATION
        });
    }

    /// Makes the cells no larger than `bytes`, and says whether it has forgotten all accesses to do so.
    #[inline(always)]
    pub(crate) fn fit(&mut self, bytes: u32) -> bool {
        let excess = self.cell_shift().saturating_sub(bytes.trailing_zeros());
        if excess > 0 {
            self.halvings += excess;
            self.clear();
        }
        excess > 0
    }

    /// Starts to add an access by `warp`, of so many bytes for each lane.
    #[inline(always)]
    pub(crate) fn claim(&mut self, warp: usize, bytes: u32, writes: bool) -> Claim<'_> {
        let (shift, generation) = (self.cell_shift(), self.generation);
        if self.cells.len() < self.shared_bytes >> shift {
            self.cells.resize(self.shared_bytes >> shift, 0);
        }
        let mark = Mark {
            generation,
            first_thread: generation + (warp * WARP) as u32,
            written: if writes { WRITTEN } else { 0 },
        };
        Claim { cells: &mut self.cells, shift, bytes, mark }
    }
}

/// What one access puts in its cells.
#[derive(Clone, Copy)]
struct Mark {
    generation: u32,
    /// With the generation.
    first_thread: u32,
    written: u32,
}

impl Mark {
    /// Gives a word that has [`WRITTEN`] set if the cell is now written, and more than one thread's.
    #[inline(always)]
    fn put(self, cell: &mut u32, lane: u32) -> u32 {
        let own = self.first_thread + lane;
        let old = if *cell < self.generation { own } else { *cell };
        *cell = old | self.written | if old & !WRITTEN == own { 0 } else { SEVERAL_THREADS };
        *cell & *cell << 1
    }
}

/// An access that is being added. Each method says whether every written cell still has one owner.
pub(crate) struct Claim<'a> {
    cells: &'a mut [u32],
    shift: u32,
    bytes: u32,
    mark: Mark,
}

impl Claim<'_> {
    /// For neighbouring `lanes` whose accesses lie side by side from `start` on.
    #[inline(always)]
    pub(crate) fn range(self, start: u32, lanes: LaneMask) -> bool {
        let (Self { cells, shift, bytes, mark }, lowest) = (self, lanes.lowest() as u32);
        let mut contested = 0;
        let row =
            ((start >> shift) as usize).checked_sub(lanes.lowest()).filter(|_| bytes == 1 << shift);
        if let Some(row) = row.and_then(|first| cells.get_mut(first..)?.first_chunk_mut::<WARP>()) {
            let (mut old, mut new) = (VectorRegister(*row), VectorRegister(*row));
            let flags = VectorRegister::from_fn(|lane| mark.put(&mut new.0[lane], lane as u32));
            old.blend(&new, lanes);
            *row = old.0;
            return (LaneMask::from_fn(|lane| flags.0[lane] & WRITTEN != 0) & lanes).is_empty();
        } else if let Some(spread) = bytes.trailing_zeros().checked_sub(shift) {
            let cells = &mut cells[(start >> shift) as usize..][..lanes.size() << spread];
            for (index, cell) in cells.iter_mut().enumerate() {
                contested |= mark.put(cell, lowest + (index as u32 >> spread));
            }
        } else {
            for index in 0..lanes.size() as u32 {
                let cell = &mut cells[((start + index * bytes) >> shift) as usize];
                contested |= mark.put(cell, lowest + index);
            }
        }
        contested & WRITTEN == 0
    }

    #[inline(always)]
    pub(crate) fn each(self, offsets: &VectorRegister, lanes: LaneMask) -> bool {
        let (Self { cells, shift, bytes, mark }, mut contested) = (self, 0);
        for part in 0..(bytes >> shift).max(1) as usize {
            let cells = &mut cells[part..];
            for lane in lanes {
                contested |= mark.put(&mut cells[(offsets.0[lane] >> shift) as usize], lane as u32);
            }
        }
        contested & WRITTEN == 0
    }
}
