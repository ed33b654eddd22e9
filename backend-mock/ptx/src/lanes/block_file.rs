//! The registers of all of a block's warps, for running them [in lockstep](crate::exec::Lockstep).
//!
//! A register that is *uniform* is held once for the block, and is computed once. One that is [`Affine`] is held as that,
//! and its lanes are filled in only if something reads them.

use std::cell::Cell;

use super::{
    Affine, LaneMask, MAX_WARPS, RegisterFilter, Slot, ThreadMask, VectorRegister, widest,
};

/// The most registers that one instruction writes.
const MAX_RESULTS: usize = 4;

/// A place for each warp. Those that a block does not have are another register's.
pub(crate) type Cells = [Cell<VectorRegister>; MAX_WARPS];

/// The threads that run an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writers<'a> {
    pub threads: &'a ThreadMask,
    /// The registers that other threads may still read. Any other can be overwritten in every thread.
    pub kept: RegisterFilter,
}

/// One register's values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row<'a> {
    cells: &'a Cells,
    /// The bits of a warp's number that count.
    spread: usize,
}

impl Row<'_> {
    #[inline(always)]
    pub(crate) fn get(self, warp: usize) -> VectorRegister {
        self.cells[warp & self.spread & (MAX_WARPS - 1)].get()
    }

    #[inline(always)]
    pub(crate) fn varies(self) -> bool {
        self.spread != 0
    }
}

/// Where an instruction's results go. They are there once it is [finished](BlockFile::finish).
#[derive(Debug)]
pub(crate) struct Destination<'a> {
    /// All lanes of these are written.
    pub cells: [&'a Cells; MAX_RESULTS],
    /// The warps for which they have to be computed.
    pub warps: LaneMask,
    /// Whether they have yet to be blended with what other threads have, and if so whether they vary.
    blended: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
enum Form {
    #[default]
    Uniform,
    Varying,
    /// Varying, and known to be affine.
    Affine,
    /// The same, with its lanes not filled in.
    Pending,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    /// Where its value is if that is uniform. Each warp's follow.
    home: usize,
    form: Cell<Form>,
    /// What it has been given since it was last written, or 0.
    mark: Cell<u8>,
    affine: Cell<Affine>,
}

#[derive(Debug)]
pub(crate) struct BlockFile<'a> {
    values: Box<[Cell<VectorRegister>]>,
    /// In the [order](Slot::interleaved) of their slots.
    entries: Box<[Entry]>,
    /// Where results wait to be blended.
    scratch: usize,
    /// `%tid` for each warp.
    thread_ids: &'a [[VectorRegister; 3]],
}

impl<'a> BlockFile<'a> {
    pub(crate) fn new(
        registers: usize,
        thread_ids: &'a [[VectorRegister; 3]],
        constants: &[VectorRegister],
    ) -> Self {
        let warps = thread_ids.len();
        let mut entries = vec![Entry::default(); 2 * registers.max(constants.len())];
        for index in 0..constants.len() {
            entries[Slot::constant(index).interleaved()].home = index;
        }
        for index in 0..registers {
            entries[Slot::register(index).interleaved()].home =
                constants.len() + index * (warps + 1);
        }
        let scratch = constants.len() + registers * (warps + 1);
        let rest = std::iter::repeat_n(
            VectorRegister::ZERO,
            scratch - constants.len() + (MAX_RESULTS - 1) * warps + MAX_WARPS,
        );
        let values = constants.iter().copied().chain(rest).map(Cell::new).collect();
        Self { values, entries: entries.into(), scratch, thread_ids }
    }

    #[inline(always)]
    fn entry(&self, slot: Slot) -> &Entry {
        &self.entries[slot.interleaved()]
    }

    #[inline(always)]
    fn cells(&self, start: usize) -> &Cells {
        let start = start as u32 as usize;
        self.values[start..start + MAX_WARPS].try_into().expect("it has that length")
    }

    #[inline(always)]
    pub(crate) fn row(&self, slot: Slot) -> Row<'_> {
        let entry = self.entry(slot);
        let form = entry.form.get();
        if form == Form::Pending {
            self.fill_in(entry);
        }
        let varies = usize::from(form != Form::Uniform);
        Row { cells: self.cells(entry.home + varies), spread: varies.wrapping_neg() }
    }

    /// The word in `slot`, if it is held once.
    #[inline(always)]
    pub(crate) fn uniform(&self, slot: Slot) -> Option<u32> {
        let entry = self.entry(slot);
        (entry.form.get() == Form::Uniform).then(|| self.values[entry.home].get().0[0])
    }

    /// The word in `slot`, if it is known to be affine or uniform.
    #[inline(always)]
    pub(crate) fn affine(&self, slot: Slot) -> Option<Affine> {
        let entry = self.entry(slot);
        match entry.form.get() {
            Form::Uniform => Some(Affine::uniform(self.values[entry.home].get().0[0])),
            Form::Varying => None,
            Form::Affine | Form::Pending => Some(entry.affine.get()),
        }
    }

    /// A number for the caller to set, which is 0 again once `slot` is written.
    #[inline(always)]
    pub(crate) fn mark(&self, slot: Slot) -> &Cell<u8> {
        &self.entry(slot).mark
    }

    /// Writes a register in every thread.
    #[inline(always)]
    pub(crate) fn set(&self, slot: Slot, value: Affine) {
        let entry = self.entry(slot);
        entry.mark.set(0);
        if value.is_uniform() {
            entry.form.set(Form::Uniform);
            self.values[entry.home].set(VectorRegister::splat(value.0[0]));
        } else {
            entry.form.set(Form::Pending);
            entry.affine.set(value);
        }
    }

    /// Writes a register in the threads of `writers`.
    #[inline(always)]
    pub(crate) fn write(&self, slot: Slot, value: Affine, writers: Writers<'_>) {
        if !writers.kept.may_have(slot.index()) {
            return self.set(slot, value);
        }
        let destination = self.destination(&[slot], true, writers);
        self.evaluate(value, destination.cells[0]);
        self.finish(&destination, &[slot], writers);
    }

    /// Starts to write `slots`, with values that may `vary` between threads. The rows that they had can still be read, each
    /// warp's until that is written.
    #[inline(always)]
    pub(crate) fn destination(
        &self,
        slots: &[Slot],
        vary: bool,
        writers: Writers<'_>,
    ) -> Destination<'_> {
        let mut is_kept = false;
        for slot in slots {
            is_kept |= writers.kept.may_have(slot.index());
        }
        let mut cells = [self.cells(0); MAX_RESULTS];
        for (index, &slot) in slots.iter().enumerate() {
            let entry = self.entry(slot);
            entry.mark.set(0);
            cells[index] = self.cells(if is_kept {
                self.scratch + index * self.thread_ids.len()
            } else {
                entry.form.set(if vary { Form::Varying } else { Form::Uniform });
                entry.home + usize::from(vary)
            });
        }
        let warps = if vary { writers.threads.warps() } else { LaneMask::only(0) };
        Destination { cells, warps, blended: is_kept.then_some(vary) }
    }

    #[inline(always)]
    pub(crate) fn finish(
        &self,
        destination: &Destination<'_>,
        slots: &[Slot],
        writers: Writers<'_>,
    ) {
        if let Some(vary) = destination.blended {
            for (&slot, cells) in slots.iter().zip(destination.cells) {
                self.blend(
                    slot,
                    Row { cells, spread: usize::from(vary).wrapping_neg() },
                    writers.threads,
                );
            }
        }
    }

    #[inline(never)]
    fn blend(&self, slot: Slot, new: Row<'_>, threads: &ThreadMask) {
        widest!({
            let (old, entry) = (self.row(slot), self.entry(slot));
            let cells = self.cells(entry.home + 1);
            if !old.varies() {
                cells[..self.thread_ids.len()].iter().for_each(
                    #[inline(always)]
                    |cell| cell.set(old.get(0)),
                );
            }
            entry.form.set(Form::Varying);
            for (warp, lanes) in threads.iter() {
                let mut value = cells[warp].get();
                value.blend(&new.get(warp), lanes);
                cells[warp].set(value);
            }
        });
    }

    #[cold]
    #[inline(never)]
    fn fill_in(&self, entry: &Entry) {
        entry.form.set(Form::Affine);
        self.evaluate(entry.affine.get(), self.cells(entry.home + 1));
    }

    #[inline(never)]
    fn evaluate(&self, value: Affine, into: &Cells) {
        widest!({
            let along_x = Affine([value.0[0], value.0[1], 0, 0]);
            for (cell, [x, y, z]) in into.iter().zip(self.thread_ids) {
                cell.set(match value == along_x {
                    true => VectorRegister::from_fn(
                        #[inline(always)]
                        |lane| along_x.at([x.0[lane], 0, 0]),
                    ),
                    false => VectorRegister::from_fn(
                        #[inline(always)]
                        |lane| value.at([x.0[lane], y.0[lane], z.0[lane]]),
                    ),
                });
            }
        });
    }
}
