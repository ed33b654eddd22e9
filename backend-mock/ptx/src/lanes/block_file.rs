//! The registers of all of a block's warps, for running them [in lockstep](crate::exec::Lockstep).
//!
//! A register that is the same in every thread is held once, and is computed once.

use super::{LaneMask, LaneValue, RegisterFilter, Slot, VectorRegister, WARP};

/// The most warps that a block has.
pub(crate) const MAX_WARPS: usize = 32;

/// A set of a block's threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadMask {
    /// A bit for each warp that has any.
    warps: LaneMask,
    lanes: [LaneMask; MAX_WARPS],
}

/// What a value that is held once is computed for.
static FIRST_WARP: ThreadMask = {
    let mut lanes = [LaneMask::NONE; MAX_WARPS];
    lanes[0] = LaneMask::ALL;
    ThreadMask { warps: LaneMask(1), lanes }
};

impl ThreadMask {
    /// The threads numbered below `count`.
    pub(crate) fn below(count: usize) -> Self {
        let lanes = std::array::from_fn(|warp| LaneMask::below(count.saturating_sub(warp * WARP)));
        Self { warps: LaneMask::below(count.div_ceil(WARP)), lanes }
    }

    /// Each warp that has any, with its lanes.
    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, LaneMask)> {
        self.warps.map(
            #[inline(always)]
            |warp| (warp, self.lanes[warp]),
        )
    }

    #[inline(always)]
    pub(crate) fn warps(&self) -> LaneMask {
        self.warps
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.warps.is_empty()
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, warp: usize, lanes: LaneMask) {
        self.lanes[warp] = lanes;
        self.warps =
            (self.warps - LaneMask::only(warp)) | LaneMask(u32::from(lanes.0 != 0) << warp);
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, other: &Self) {
        self.warps |= other.warps;
        self.lanes.iter_mut().zip(other.lanes).for_each(|(own, other)| *own |= other);
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, other: &Self) {
        self.lanes.iter_mut().zip(other.lanes).for_each(|(own, other)| *own -= other);
        self.warps = LaneMask::from_fn(|warp| !self.lanes[warp].is_empty());
    }

    #[inline(always)]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.lanes.iter().zip(other.lanes).fold(0, |any, (own, other)| any | own.0 & other.0) != 0
    }
}

/// The threads that run an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writers<'a> {
    pub threads: &'a ThreadMask,
    /// The registers that other threads may still read. Any other can be overwritten in every thread.
    pub kept: RegisterFilter,
}

/// Where one register's values are among the file's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Row {
    start: u32,
    /// All ones if each warp has its own, and else zero.
    spread: u32,
}

impl Row {
    #[inline(always)]
    pub(crate) fn at(self, warp: usize) -> usize {
        self.start as usize + (warp & self.spread as usize)
    }

    #[inline(always)]
    pub(crate) fn varies(self) -> bool {
        self.spread != 0
    }
}

/// Where an instruction's results go.
#[derive(Debug)]
pub(crate) struct Destination<'a, const N: usize> {
    pub rows: [Row; N],
    /// Those for which they have to be computed.
    pub threads: &'a ThreadMask,
    /// The lanes that may be overwritten beside theirs.
    pub spare: LaneMask,
}

#[derive(Debug)]
pub(crate) struct BlockFile {
    /// For each register, its value if that is uniform, and then each warp's. The constants follow.
    pub values: Vec<VectorRegister>,
    /// Those of the registers, and then of the constants.
    rows: Vec<Row>,
    registers: usize,
    warps: usize,
    /// The registers that have been written since this was last emptied.
    pub overwritten: RegisterFilter,
}

impl BlockFile {
    pub(crate) fn new(registers: usize, warps: usize, constants: &[VectorRegister]) -> Self {
        let (pitch, end) = (warps + 1, registers * (warps + 1));
        let mut values = Vec::with_capacity(end + constants.len());
        values.resize(end, VectorRegister::ZERO);
        values.extend_from_slice(constants);
        let starts = (0..end).step_by(pitch).chain(end..values.len());
        let rows = starts.map(|start| Row { start: start as u32, spread: 0 }).collect();
        Self { values, rows, registers, warps, overwritten: RegisterFilter::EMPTY }
    }

    #[inline(always)]
    pub(crate) fn row(&self, slot: Slot) -> Row {
        self.rows[slot.index() + if slot.is_constant() { self.registers } else { 0 }]
    }

    /// Those of the low and the high word of a value. One of a single word has that twice.
    #[inline(always)]
    pub(crate) fn rows<T: LaneValue>(&self, slot: Slot) -> [Row; 2] {
        [self.row(slot), self.row(slot.plus(T::TYPE.words() - 1))]
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot, warp: usize) -> &VectorRegister {
        &self.values[self.row(slot).at(warp)]
    }

    /// The word in `slot`, if it is held once.
    #[inline(always)]
    pub(crate) fn uniform(&self, slot: Slot) -> Option<u32> {
        let row = self.row(slot);
        (!row.varies()).then(|| self.values[row.at(0)].0[0])
    }

    /// Starts to write the first `count` of `slots`, with values that may `vary` between threads. The rows that
    /// they had can still be read.
    #[inline(always)]
    pub(crate) fn destination<'a, const N: usize>(
        &mut self,
        (slots, count): ([Slot; N], usize),
        vary: bool,
        writers: Writers<'a>,
    ) -> Destination<'a, N> {
        let mut named = RegisterFilter::EMPTY;
        slots[..count].iter().for_each(|slot| named.insert(slot.index()));
        self.overwritten |= named;
        let keeps = named.may_overlap(writers.kept);
        let (vary, mut rows) = (vary || keeps, [Row::default(); N]);
        for index in 0..count {
            let register = slots[index].index();
            if keeps && !self.rows[register].varies() {
                self.spread(register);
            }
            let start = (register * (self.warps + 1) + usize::from(vary)) as u32;
            rows[index] = Row { start, spread: u32::from(vary).wrapping_neg() };
            self.rows[register] = rows[index];
        }
        let threads = if vary { writers.threads } else { &FIRST_WARP };
        Destination { rows, threads, spare: if keeps { LaneMask::NONE } else { LaneMask::ALL } }
    }

    /// Writes to one register what `value` gives for each warp.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        slot: Slot,
        vary: bool,
        writers: Writers<'_>,
        mut value: impl FnMut(usize) -> VectorRegister,
    ) {
        let Destination { rows: [row], threads, spare } =
            self.destination(([slot], 1), vary, writers);
        for (warp, lanes) in threads.iter() {
            self.values[row.at(warp)].blend(&value(warp), lanes | spare);
        }
    }

    /// Gives every warp a copy of a uniform register.
    #[inline(never)]
    fn spread(&mut self, register: usize) {
        let start = register * (self.warps + 1);
        let value = self.values[start];
        self.values[start + 1..][..self.warps].fill(value);
    }
}
