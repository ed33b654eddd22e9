//! Loads, stores and atomic updates by many warps at once, each inside the one region that it is meant for.

use super::Attempt;
use super::global::GlobalMemory;
use super::layout::{self, Layout};
use super::shared::SharedMemory;
use crate::alu::atomic_update;
use crate::ir::{Access, Atomic, window};
use crate::isa::Space;
use crate::lanes::simd::wide_fn;
use crate::lanes::{
    BlockFile, RegisterFilter, Slot, ThreadMask, VectorRegister, WARP, Wide, Writers,
};
use crate::memory::sized;
use crate::passes::{LockstepPlan, Transfer};

/// The most that one warp's access costs against the budget for being scattered, in each memory.
const GLOBAL_COST: u64 = WARP as u64;
const SHARED_COST: u64 = WARP as u64 / 4;
/// The same for an atomic update, which may be taken for a flag.
const UPDATE_COST: u64 = 33 * WARP as u64;

/// The layouts of the address registers that the active threads have used last, as an unrolled loop uses each often.
#[derive(Debug, Default)]
struct Layouts {
    /// For each that still holds: its register, whether the upper half counts, and the size of the access.
    keys: [Option<(Slot, bool, u8)>; Self::COUNT],
    layouts: [Layout; Self::COUNT],
    /// The one to replace next.
    next: usize,
}

impl Layouts {
    const COUNT: usize = 4;

    /// That of `access` by the active threads, or by fewer if it `is_guarded`.
    #[inline(always)]
    fn of<const N: usize>(
        &mut self,
        wide: Wide,
        file: &mut BlockFile,
        access: &Access,
        (threads, is_guarded): (&ThreadMask, bool),
    ) -> Option<&mut Layout> {
        let key = (access.base, access.wide && access.space != Some(Space::Shared), access.bytes);
        let overwritten = std::mem::take(&mut file.overwritten);
        let mut found = None;
        for (index, own) in self.keys.iter_mut().enumerate() {
            let Some((base, is_wide, _)) = *own else { continue };
            let mut registers = RegisterFilter::EMPTY;
            registers.insert(base.index());
            registers.insert(base.index() + usize::from(is_wide));
            if registers.may_overlap(overwritten) {
                *own = None;
            } else if *own == Some(key) && !is_guarded {
                found = Some(index);
            }
        }
        if let Some(index) = found {
            return Some(&mut self.layouts[index]);
        }
        let index = self.keys.iter().position(Option::is_none).unwrap_or(self.next);
        (self.keys[index], self.next) = ((!is_guarded).then_some(key), (index + 1) % Self::COUNT);
        self.layouts[index].measure::<N>(wide, file, access, threads)?;
        Some(&mut self.layouts[index])
    }
}

#[derive(Debug)]
pub(super) struct Memories<'a> {
    attempt: Attempt<'a>,
    plan: &'a LockstepPlan,
    layouts: Layouts,
    pub shared: SharedMemory,
    pub global: GlobalMemory<'a>,
    /// No less than the accesses would have cost in the interpreter for their addresses, since this was last taken.
    pub cost: u64,
}

/// The lowest address of an access.
#[derive(Clone, Copy)]
enum Start {
    Shared(usize),
    Global(u64),
}

/// Calls a method that is compiled for each size of access, and for the wider instructions.
macro_rules! for_size {
    ($this:ident.$method:ident, $bytes:expr, $($argument:ident: $type:ty),*) => {{
        wide_fn! {
            #[inline(never)]
            fn run<const N: usize>(this: &mut Memories<'_>, $($argument: $type),*) -> Option<()> {
                this.$method::<N>($($argument),*)
            }
        }
        // SAFETY: the attempt's `Wide` proves that the processor has the features.
        sized!($bytes, |N| unsafe { run::<N>($this, $($argument),*) })
    }};
}

impl<'a> Memories<'a> {
    pub(super) fn new(attempt: Attempt<'a>) -> Self {
        let plan = attempt.launch.kernel.linked.lockstep_plan();
        let shared = SharedMemory::new(attempt.launch.shared_bytes, plan.narrowest_store);
        Self {
            attempt,
            plan,
            layouts: Layouts::default(),
            shared,
            global: GlobalMemory::new(attempt),
            cost: 0,
        }
    }

    #[inline(always)]
    pub(super) fn start_block(&mut self) {
        self.shared.start_block();
        self.global.start_block();
        self.forget_layouts();
    }

    /// Call it when other threads become the active ones.
    #[inline(always)]
    pub(super) fn forget_layouts(&mut self) {
        self.layouts.keys = Default::default();
    }

    #[inline(always)]
    pub(super) fn load(
        &mut self,
        file: &mut BlockFile,
        load: &Transfer,
        pc: usize,
        writers: Writers<'_>,
        is_guarded: bool,
    ) -> Option<()> {
        for_size!(self.load_sized, load.access.bytes, file: &mut BlockFile, load: &Transfer, pc: usize, writers: Writers<'_>, is_guarded: bool)
    }

    #[inline(always)]
    pub(super) fn store(
        &mut self,
        file: &mut BlockFile,
        store: &Transfer,
        pc: usize,
        threads: &ThreadMask,
        is_guarded: bool,
    ) -> Option<()> {
        for_size!(self.store_sized, store.access.bytes, file: &mut BlockFile, store: &Transfer, pc: usize, threads: &ThreadMask, is_guarded: bool)
    }

    /// Only one whose result is not used, among others with which it commutes.
    #[inline(never)]
    pub(super) fn update(
        &mut self,
        file: &mut BlockFile,
        atomic: &Atomic,
        writers: Writers<'_>,
        is_guarded: bool,
    ) -> Option<()> {
        let (kernel, threads) = (&self.attempt.launch.kernel.linked, writers.threads);
        (!kernel.sites[atomic.access.site as usize].is_observed).then_some(())?;
        let per_warp =
            if kernel.synchronization.orders_warps { UPDATE_COST } else { 2 * GLOBAL_COST };
        self.cost += per_warp * threads.warps().size() as u64;
        self.attempt.wide.run(
            #[inline(always)]
            || match atomic.access.bytes {
                4 => self.update_sized::<4>(file, atomic, threads, is_guarded),
                8 => self.update_sized::<8>(file, atomic, threads, is_guarded),
                _ => None,
            },
        )?;
        for &slot in atomic.results.iter().flat_map(|words| &words[..atomic.access.words()]) {
            file.write(slot, false, writers, |_| VectorRegister::ZERO);
        }
        Some(())
    }

    #[inline(always)]
    fn load_sized<const N: usize>(
        &mut self,
        file: &mut BlockFile,
        load: &Transfer,
        pc: usize,
        writers: Writers<'_>,
        is_guarded: bool,
    ) -> Option<()> {
        let threads = writers.threads;
        let layout =
            self.layouts.of::<N>(self.attempt.wide, file, &load.access, (threads, is_guarded))?;
        match locate::<N>(self.attempt, &load.access, layout, false)? {
            Start::Shared(start) => {
                self.cost += SHARED_COST * threads.warps().size() as u64;
                let flat = self.shared.read::<N>(layout, (start, threads), self.plan.ahead[pc])?;
                layout.load::<N>(flat, file, &load.words, writers);
                Some(())
            }
            Start::Global(start) => {
                self.cost += GLOBAL_COST * threads.warps().size() as u64;
                self.global.load::<N>((layout, start), file, load, writers)
            }
        }
    }

    #[inline(always)]
    fn store_sized<const N: usize>(
        &mut self,
        file: &mut BlockFile,
        store: &Transfer,
        pc: usize,
        threads: &ThreadMask,
        is_guarded: bool,
    ) -> Option<()> {
        let layout =
            self.layouts.of::<N>(self.attempt.wide, file, &store.access, (threads, is_guarded))?;
        match locate::<N>(self.attempt, &store.access, layout, true)? {
            Start::Shared(start) => {
                self.cost += SHARED_COST * threads.warps().size() as u64;
                let flat = self.shared.write::<N>(layout, (start, threads), self.plan.ahead[pc])?;
                layout.store::<N>(flat, file, &store.words, threads);
                Some(())
            }
            Start::Global(start) => {
                self.cost += GLOBAL_COST * threads.warps().size() as u64;
                self.global.store::<N>((layout, start), file, store, threads)
            }
        }
    }

    #[inline(always)]
    fn update_sized<const N: usize>(
        &mut self,
        file: &mut BlockFile,
        atomic: &Atomic,
        threads: &ThreadMask,
        is_guarded: bool,
    ) -> Option<()> {
        let layout =
            self.layouts.of::<N>(self.attempt.wide, file, &atomic.access, (threads, is_guarded))?;
        let start = locate::<N>(self.attempt, &atomic.access, layout, true)?;
        let is_global = matches!(start, Start::Global(_));
        self.plan.updates_commute[usize::from(is_global)].then_some(())?;
        let meaning = atomic_update(atomic, if is_global { Space::Global } else { Space::Shared });
        let update = |element: &mut [u8; N], operand: [u8; N]| {
            let [old, operand] = [*element, operand].map(|bytes| {
                let mut wide = [0; 16];
                wide[..N].copy_from_slice(&bytes);
                u128::from_le_bytes(wide)
            });
            element.copy_from_slice(&meaning(old, operand, 0).to_le_bytes()[..N]);
        };
        let operand = &Transfer { access: atomic.access, words: atomic.operands[0] };
        let start = match start {
            Start::Shared(start) => start,
            Start::Global(start) => {
                return self.global.update((layout, start), file, operand, threads, update);
            }
        };
        let memory = self.shared.update::<N>(layout, (start, threads))?.as_chunks_mut().0;
        let rows = layout::rows::<N>(file, &operand.words);
        for (warp, lanes) in threads.iter() {
            let (offsets, operands) =
                (layout.offsets(warp, lanes, 0), layout::take(&file.values, &rows, warp));
            lanes
                .for_each(|lane| update(&mut memory[offsets.0[lane] as usize / N], operands[lane]));
        }
        Some(())
    }
}

/// Where `access` starts, if it is aligned and stays inside its region. This is its one bounds test.
#[inline(always)]
fn locate<const N: usize>(
    attempt: Attempt<'_>,
    access: &Access,
    layout: &Layout,
    writes: bool,
) -> Option<Start> {
    let home = attempt.launch.regions.home_of(access.site)?;
    let whole = (u64::from(layout.upper) << 32 | u64::from(layout.lowest))
        .wrapping_add_signed(access.offset);
    let (start, is_shared) = match (access.space, home.space) {
        (Some(Space::Shared), _) => (u64::from(whole as u32), true),
        _ if !access.wide => return None,
        (None, Space::Shared) => (whole.checked_sub(u64::from(window::SHARED) << 32)?, true),
        (None | Some(Space::Global | Space::Constant), _) => (whole, false),
        _ => return None,
    };
    let range = start..start.checked_add(layout.extent())?;
    // Places in an access are told by 32 bits, with room for a row to either side.
    let is_near = layout.extent() < 1 << 31;
    (is_near && start.is_multiple_of(N as u64) && home.permits(&range, is_shared, writes))
        .then_some(if is_shared { Start::Shared(start as usize) } else { Start::Global(start) })
}
