//! Loads, stores and atomic updates by many warps at once, each inside the one region that it is meant for.

use super::global::GlobalMemory;
use super::layout::{self, Layout};
use super::shared::SharedMemory;
use super::updates::apply;
use super::{Attempt, Gangs};
use crate::alu::atomic_update;
use crate::exec::PreparedLaunch;
use crate::ir::{Access, Atomic, window};
use crate::isa::Space;
use crate::lanes::simd::wide_fn;
use crate::lanes::{Affine, BlockFile, Slot, ThreadMask, WARP, Wide, Writers};
use crate::memory::sized;
use crate::passes::{LockstepPlan, Transfer};

/// The most that one warp's access costs against the budget for being scattered, in each memory.
const GLOBAL_COST: u64 = WARP as u64;
const SHARED_COST: u64 = WARP as u64 / 4;
/// The same for an atomic update, which may be taken for a flag.
const UPDATE_COST: u64 = 33 * WARP as u64;

/// The layouts of the address registers that have been used last, as an unrolled loop uses each often. Such a register's
/// [mark](BlockFile::mark) is its place here, counted from 1.
#[derive(Debug)]
struct Layouts<'a> {
    entries: [Remembered; REMEMBERED],
    /// The one to replace next.
    next: usize,
    /// Changes when the active threads do.
    epoch: u64,
    gangs: &'a Gangs,
}

const REMEMBERED: usize = 8;

#[derive(Debug, Default)]
struct Remembered {
    /// Its register, the size of the access, and when it holds.
    key: (Slot, usize, u64),
    layout: Layout,
    /// The upper half of the addresses, if that register has been looked at.
    upper: Option<u32>,
}

impl Layouts<'_> {
    /// That of `access` by the active threads, or by fewer if it `is_guarded`, and its lowest address.
    #[inline(always)]
    fn of<const N: usize>(
        &mut self,
        wide: Wide,
        file: &BlockFile<'_>,
        access: &Access,
        (threads, is_guarded): (&ThreadMask, bool),
    ) -> Option<(&mut Layout, u64)> {
        let (base, mark) = (access.base, file.mark(access.base));
        let mut index = usize::from(mark.get()).wrapping_sub(1);
        if is_guarded
            || self.entries.get(index).is_none_or(|entry| entry.key != (base, N, self.epoch))
        {
            (index, self.next) = (self.next, (self.next + 1) % REMEMBERED);
            mark.set(index as u8 + 1);
            let entry = &mut self.entries[index];
            (entry.key, entry.upper) = ((base, N, if is_guarded { 0 } else { self.epoch }), None);
            entry.layout.measure::<N>((wide, self.gangs), file, base, threads)?;
        }
        let Remembered { layout, upper, .. } = &mut self.entries[index];
        let upper = match *upper {
            _ if !access.wide || access.space == Some(Space::Shared) => 0,
            _ if file.uniform(base.plus(1)).is_some() => file.uniform(base.plus(1))?,
            Some(known) if file.mark(base.plus(1)).get() == mark.get() + REMEMBERED as u8 => known,
            _ => {
                file.mark(base.plus(1)).set(mark.get() + REMEMBERED as u8);
                *upper.insert(layout::common_word(wide, file, base.plus(1), threads)?)
            }
        };
        let lowest = u64::from(upper) << 32 | u64::from(layout.lowest);
        Some((layout, lowest.wrapping_add_signed(access.offset)))
    }
}

#[derive(Debug)]
pub(super) struct Memories<'a> {
    attempt: Attempt<'a>,
    plan: &'a LockstepPlan,
    layouts: Layouts<'a>,
    /// For each site that has been come to, the addresses that it may access.
    bounds: Vec<Option<Bounds>>,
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
            layouts: Layouts {
                entries: Default::default(),
                next: 0,
                epoch: 1,
                gangs: attempt.gangs,
            },
            bounds: vec![None; attempt.launch.kernel.linked.sites.len()],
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
        self.layouts.epoch += 1;
    }

    #[inline(always)]
    pub(super) fn load(
        &mut self,
        file: &BlockFile<'_>,
        load: &Transfer,
        pc: usize,
        writers: Writers<'_>,
        is_guarded: bool,
    ) -> Option<()> {
        for_size!(self.load_sized, load.access.bytes, file: &BlockFile<'_>, load: &Transfer, pc: usize, writers: Writers<'_>, is_guarded: bool)
    }

    #[inline(always)]
    pub(super) fn store(
        &mut self,
        file: &BlockFile<'_>,
        store: &Transfer,
        pc: usize,
        threads: &ThreadMask,
        is_guarded: bool,
    ) -> Option<()> {
        for_size!(self.store_sized, store.access.bytes, file: &BlockFile<'_>, store: &Transfer, pc: usize, threads: &ThreadMask, is_guarded: bool)
    }

    /// Only one whose result is not used, among others with which it commutes.
    #[inline(never)]
    pub(super) fn update(
        &mut self,
        file: &BlockFile<'_>,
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
            file.write(slot, Affine::uniform(0), writers);
        }
        Some(())
    }

    #[inline(always)]
    fn load_sized<const N: usize>(
        &mut self,
        file: &BlockFile<'_>,
        load: &Transfer,
        pc: usize,
        writers: Writers<'_>,
        is_guarded: bool,
    ) -> Option<()> {
        let threads = writers.threads;
        let (layout, lowest) =
            self.layouts.of::<N>(self.attempt.wide, file, &load.access, (threads, is_guarded))?;
        match locate::<N>(&mut self.bounds, self.attempt, &load.access, (lowest, layout), false)? {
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
        file: &BlockFile<'_>,
        store: &Transfer,
        pc: usize,
        threads: &ThreadMask,
        is_guarded: bool,
    ) -> Option<()> {
        let (layout, lowest) =
            self.layouts.of::<N>(self.attempt.wide, file, &store.access, (threads, is_guarded))?;
        match locate::<N>(&mut self.bounds, self.attempt, &store.access, (lowest, layout), true)? {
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
        file: &BlockFile<'_>,
        atomic: &Atomic,
        threads: &ThreadMask,
        is_guarded: bool,
    ) -> Option<()> {
        let (layout, lowest) =
            self.layouts.of::<N>(self.attempt.wide, file, &atomic.access, (threads, is_guarded))?;
        let start =
            locate::<N>(&mut self.bounds, self.attempt, &atomic.access, (lowest, layout), true)?;
        let is_global = matches!(start, Start::Global(_));
        self.plan.updates_commute[usize::from(is_global)].then_some(())?;
        let meaning = atomic_update(atomic, if is_global { Space::Global } else { Space::Shared });
        let operand = &Transfer { access: atomic.access, words: atomic.operands[0] };
        let start = match start {
            Start::Shared(start) => start,
            Start::Global(start) => {
                return self.global.update::<N>((layout, start), file, operand, threads, meaning);
            }
        };
        let memory = self.shared.update::<N>(layout, (start, threads))?.as_chunks_mut::<N>().0;
        let rows = layout::rows::<N>(file, &operand.words);
        for (warp, lanes) in threads.iter() {
            let (offsets, operands) =
                (layout.offsets(warp, lanes, 0), layout::take::<N>(&rows, warp));
            lanes.for_each(|lane| {
                apply(meaning, &mut memory[offsets.0[lane] as usize / N], &operands[lane])
            });
        }
        Some(())
    }
}

/// The addresses of a site's region, as that site has them.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    start: u64,
    end: u64,
    /// The bits of an address that count.
    mask: u64,
    is_shared: bool,
}

impl Bounds {
    #[inline(never)]
    fn of(launch: &PreparedLaunch, access: &Access, writes: bool) -> Option<Self> {
        let home = launch.regions.home_of(access.site).filter(|home| home.writable || !writes)?;
        let (is_shared, mut window, mut mask) = (home.space == Space::Shared, 0, u64::MAX);
        match access.space {
            Some(Space::Shared) if is_shared => mask = u32::MAX.into(),
            None if is_shared && access.wide => window = u64::from(window::SHARED) << 32,
            None | Some(Space::Global | Space::Constant) if !is_shared && access.wide => {}
            _ => return None,
        }
        Some(Self {
            start: window + home.range.start,
            end: window + home.range.end,
            mask,
            is_shared,
        })
    }
}

/// Where `access` starts, if it is aligned and stays inside its region. This is its one bounds test.
#[inline(always)]
fn locate<const N: usize>(
    known: &mut [Option<Bounds>],
    attempt: Attempt<'_>,
    access: &Access,
    (lowest, layout): (u64, &Layout),
    writes: bool,
) -> Option<Start> {
    let bounds = match &mut known[access.site as usize] {
        Some(bounds) => bounds,
        none => none.insert(Bounds::of(attempt.launch, access, writes)?),
    };
    let (start, extent) = (lowest & bounds.mask, layout.extent());
    // Places in an access are told by 32 bits, with room for a row to either side.
    let is_inside =
        extent < 1 << 31 && bounds.start <= start && start.checked_add(extent)? <= bounds.end;
    (is_inside && start.is_multiple_of(N as u64)).then_some(if bounds.is_shared {
        Start::Shared(start as u32 as usize)
    } else {
        Start::Global(start)
    })
}
