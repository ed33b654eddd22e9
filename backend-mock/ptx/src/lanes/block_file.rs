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
    /// The bits of a warp's distance from the first, in bytes, that count: [`EACH_WARP`] or none.
    spread: usize,
}

const CELL_BYTES: usize = size_of::<VectorRegister>();
const EACH_WARP: usize = (MAX_WARPS - 1) * CELL_BYTES;

impl Row<'_> {
    #[inline(always)]
    pub(crate) fn get(self, warp: usize) -> VectorRegister {
        // SAFETY: the spread leaves the distance of one of the cells.
        unsafe { &*self.cells.as_ptr().byte_add((warp * CELL_BYTES) & self.spread) }.get()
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
    /// Where its value is if that is uniform, in bytes. Each warp's follow.
    home: u32,
    /// Those of its [`Row`], which go with its form.
    start: Cell<u32>,
    spread: Cell<u32>,
    form: Cell<Form>,
    /// What it has been given since it was last written, or 0.
    mark: Cell<u8>,
    affine: Cell<Affine>,
}

impl Entry {
    #[inline(always)]
    fn set_form(&self, form: Form) {
        let varies = u32::from(form != Form::Uniform);
        self.form.set(form);
        self.start.set(self.home + varies * CELL_BYTES as u32);
        self.spread.set(varies * EACH_WARP as u32);
    }
}

#[derive(Debug)]
pub(crate) struct BlockFile<'a> {
    /// There is room for [`Cells`] after the home of each entry, and from each place in the scratch space on.
    values: Box<[Cell<VectorRegister>]>,
    /// In the [order](Slot::interleaved) of their slots.
    entries: Box<[Entry]>,
    /// Where results wait to be blended, in bytes.
    scratch: u32,
    /// `%tid` for each warp.
    thread_ids: &'a [[VectorRegister; 3]],
}

impl<'a> BlockFile<'a> {
    /// There is none that would take 4 GiB.
    pub(crate) fn new(
        registers: usize,
        thread_ids: &'a [[VectorRegister; 3]],
        constants: &[VectorRegister],
    ) -> Option<Self> {
        let (warps, first) = (thread_ids.len(), constants.len());
        let scratch = first + registers * (warps + 1);
        let length = scratch + (MAX_RESULTS - 1) * warps + MAX_WARPS + 1;
        u32::try_from(length * CELL_BYTES).ok()?;
        let mut entries = vec![Entry::default(); 2 * registers.max(first)];
        let homes =
            (0..registers).map(|index| (Slot::register(index), first + index * (warps + 1)));
        for (slot, home) in homes.chain((0..first).map(|index| (Slot::constant(index), index))) {
            let entry = &mut entries[slot.interleaved()];
            entry.home = (home * CELL_BYTES) as u32;
            entry.set_form(Form::Uniform);
        }
        let rest = std::iter::repeat_n(VectorRegister::ZERO, length - first);
        let values = constants.iter().copied().chain(rest).map(Cell::new).collect();
        Some(Self {
            values,
            entries: entries.into(),
            scratch: (scratch * CELL_BYTES) as u32,
            thread_ids,
        })
    }

    #[inline(always)]
    fn entry(&self, slot: Slot) -> &Entry {
        &self.entries[slot.interleaved()]
    }

    /// Those from an entry's start on, which is the only one if it is uniform.
    #[inline(always)]
    fn cells(&self, entry: &Entry) -> &Cells {
        // SAFETY: the start of one of this file's entries is its home or the next cell, after which there is room.
        unsafe { &*self.values.as_ptr().byte_add(entry.start.get() as usize).cast() }
    }

    /// Where result number `index` waits to be blended.
    #[inline(always)]
    fn scratch(&self, index: usize) -> &Cells {
        let start = self.scratch as usize / CELL_BYTES + index * self.thread_ids.len();
        self.values[start..].first_chunk().expect("there is room for it")
    }

    #[inline(always)]
    pub(crate) fn row(&self, slot: Slot) -> Row<'_> {
        let entry = self.entry(slot);
        if entry.form.get() == Form::Pending {
            self.fill_in(entry);
        }
        Row { cells: self.cells(entry), spread: entry.spread.get() as usize }
    }

    /// The word in `slot`, if it is held once.
    #[inline(always)]
    pub(crate) fn uniform(&self, slot: Slot) -> Option<u32> {
        let entry = self.entry(slot);
        (entry.form.get() == Form::Uniform).then(|| self.cells(entry)[0].get().0[0])
    }

    /// Whether the word in `slot` is known to be affine or uniform.
    #[inline(always)]
    pub(crate) fn is_affine(&self, slot: Slot) -> bool {
        self.entry(slot).form.get() != Form::Varying
    }

    /// That word, if it is.
    #[inline(always)]
    pub(crate) fn affine(&self, slot: Slot) -> Option<Affine> {
        let entry = self.entry(slot);
        match entry.form.get() {
            Form::Uniform => Some(Affine::uniform(self.cells(entry)[0].get().0[0])),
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
            entry.set_form(Form::Uniform);
            self.cells(entry)[0].set(VectorRegister::splat(value.0[0]));
        } else {
            entry.set_form(Form::Pending);
            entry.affine.set(value);
        }
    }

    /// Writes a register in the threads of `writers`.
    #[inline(always)]
    pub(crate) fn write(&self, slot: Slot, value: Affine, writers: Writers<'_>) {
        if !writers.kept.may_have(slot.index()) {
            return self.set(slot, value);
        }
        self.blend_affine(slot, value, writers.threads);
    }

    #[inline(never)]
    fn blend_affine(&self, slot: Slot, value: Affine, threads: &ThreadMask) {
        let cells = self.scratch(0);
        self.evaluate(value, if value.is_uniform() { &cells[..1] } else { cells });
        self.blend(
            slot,
            Row { cells, spread: usize::from(!value.is_uniform()) * EACH_WARP },
            threads,
        );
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
        // SAFETY: there is room for them at the start, as there is further on.
        let mut cells = [unsafe { &*self.values.as_ptr().cast::<Cells>() }; MAX_RESULTS];
        for (index, &slot) in slots.iter().enumerate() {
            cells[index] = if is_kept {
                self.scratch(index)
            } else {
                let entry = self.entry(slot);
                entry.mark.set(0);
                entry.set_form(if vary { Form::Varying } else { Form::Uniform });
                self.cells(entry)
            };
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
                    Row { cells, spread: usize::from(vary) * EACH_WARP },
                    writers.threads,
                );
            }
        }
    }

    #[inline(never)]
    fn blend(&self, slot: Slot, new: Row<'_>, threads: &ThreadMask) {
        widest!({
            let (old, entry) = (self.row(slot), self.entry(slot));
            entry.set_form(Form::Varying);
            entry.mark.set(0);
            let cells = self.cells(entry);
            if !old.varies() {
                cells[..self.thread_ids.len()].iter().for_each(
                    #[inline(always)]
                    |cell| cell.set(old.get(0)),
                );
            }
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
        self.evaluate(entry.affine.get(), self.cells(entry));
    }

    #[inline(never)]
    fn evaluate(&self, value: Affine, into: &[Cell<VectorRegister>]) {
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
