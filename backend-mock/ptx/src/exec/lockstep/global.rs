//! Global memory, and the proof that nothing in it races or is undefined.
//!
//! An access through a pointer that the kernel writes through is claimed in the [draft](crate::memory::Draft). A load
//! through any other reads memory as the launch found it. In the end the draft must have written none of that.

use std::ops::Range;

use super::Attempt;
use super::layout::{self, Flat, Layout, Shape};
use super::updates::Updates;
use crate::alu::AtomicUpdate;
use crate::analysis::Root;
use crate::exec::{Effect, PreparedLaunch};
use crate::footprint::{PageMaps, Usage};
use crate::ir::{Access, MAX_ACCESS_WORDS, Pc, Strength};
use crate::isa::Space;
use crate::lanes::{BlockFile, LaneMask, Slot, ThreadMask, WARP, Writers};
use crate::memory::{Claims, Contents, Global, PAGE, Payload, Span, WriteBuffer};
use crate::passes::Transfer;
use crate::shadow::AccessibleRange;

/// How far a window first reaches to either side.
const MIN_REACH: u64 = 16 * PAGE;
/// Looking at so many bytes for a window takes as long as a load that goes without.
const BYTES_PER_LOAD: u64 = 64 * PAGE;

/// The pointers that a kernel may write global memory through.
#[derive(Debug)]
pub(crate) struct Written<'a>(Vec<Pointer<'a>>);

/// An argument or a variable that addresses are derived from.
#[derive(Clone, Copy, Debug)]
struct Pointer<'a> {
    root: usize,
    home: &'a AccessibleRange,
    value: u64,
}

impl<'a> Pointer<'a> {
    fn of(launch: &'a PreparedLaunch, site: u32) -> Option<Self> {
        let (root, home) = (launch.regions.root_of(site)?, launch.regions.home_of(site)?);
        let value = match launch.kernel.linked.provenance.roots()[root] {
            Root::Argument(offset) => {
                let &[low, high] =
                    launch.parameters.words().get(offset as usize / 4..)?.first_chunk()?;
                u64::from(high) << 32 | u64::from(low)
            }
            _ => home.range.start,
        };
        Some(Self { root, home, value })
    }

    /// Pointers to different places in one region mostly are to different arrays, as in a pool.
    fn is_likely_to_meet(self, other: Self) -> bool {
        let (own, theirs) = (&self.home.range, &other.home.range);
        own.start < theirs.end
            && theirs.start < own.end
            && (own != theirs || self.value == other.value)
    }
}

impl<'a> Written<'a> {
    pub(crate) fn of(launch: &'a PreparedLaunch) -> Self {
        let mut pointers = Vec::<Pointer<'_>>::new();
        for (site, _) in
            (0..).zip(&launch.kernel.linked.sites).filter(|(_, it)| !it.leaves_global_alone)
        {
            let is_new = |new: &Pointer<'_>| {
                new.home.space != Space::Shared && pointers.iter().all(|it| it.root != new.root)
            };
            pointers.extend(Pointer::of(launch, site).filter(is_new));
        }
        Self(pointers)
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|pointer| pointer.home.range.clone())
    }
}

/// What one host thread's blocks leave behind, beside the draft.
#[derive(Debug)]
pub(crate) struct Trail {
    /// For each root, a range with all that they have read through it without a claim, unless nothing can write that.
    pub unclaimed: Vec<Option<Range<u64>>>,
    pub footprint: PageMaps,
}

/// How the loads through one pointer are made.
#[derive(Debug)]
struct Reader<'a> {
    /// The pointer's region, if they make no claims.
    unclaimed: Option<&'a AccessibleRange>,
    /// Some defined bytes near the latest, and their address.
    window: (&'a [u8], u64),
    /// How many of a warp's loads have to miss the window before it moves again.
    debt: u64,
    read: Option<Range<u64>>,
}

#[derive(Debug)]
pub(super) struct GlobalMemory<'a> {
    attempt: Attempt<'a>,
    /// By their pointers' roots.
    readers: Vec<Option<Reader<'a>>>,
    claims: Claims,
    updates: Updates,
    /// The threads' elements on their way to or from the draft.
    staged: Vec<u8>,
    footprint: Option<PageMaps>,
}

impl<'a> GlobalMemory<'a> {
    pub(super) fn new(attempt: Attempt<'a>) -> Self {
        let launch = attempt.launch;
        Self {
            attempt,
            readers: launch.kernel.linked.provenance.roots().iter().map(|_| None).collect(),
            claims: Claims::default(),
            updates: Updates::default(),
            staged: vec![0; attempt.gangs.thread_ids.len() * WARP * 4 * MAX_ACCESS_WORDS],
            footprint: launch.options.footprint.then(PageMaps::default),
        }
    }

    #[inline(always)]
    pub(super) fn start_block(&mut self) {
        self.claims.clear();
    }

    pub(super) fn into_trail(self) -> Option<Trail> {
        self.updates.finish(&self.attempt)?;
        let mutable = |reader: Option<Reader<'_>>| {
            reader.filter(|it| it.unclaimed.is_some_and(|home| !home.immutable))?.read
        };
        Some(Trail {
            unclaimed: self.readers.into_iter().map(mutable).collect(),
            footprint: self.footprint.unwrap_or_default(),
        })
    }

    #[inline(always)]
    pub(super) fn load<const N: usize>(
        &mut self,
        (layout, start): (&mut Layout, u64),
        file: &BlockFile<'_>,
        Transfer { access, words }: &Transfer,
        writers: Writers<'_>,
    ) -> Option<()> {
        let Attempt { launch, pages, draft, .. } = self.attempt;
        if self.footprint.is_some() {
            self.record(access, Effect::Read, (layout, start), writers.threads)?;
        }
        let reader = match &mut self.readers[launch.regions.root_of(access.site)?] {
            Some(reader) => reader,
            none => none.insert(Reader::new(self.attempt, access.site)?),
        };
        if let Some(home) = reader.unclaimed {
            let range = start..start + layout.extent();
            let read = reader.read.get_or_insert(range.clone());
            *read = read.start.min(range.start)..read.end.max(range.end);
            let mut flat = reader.flat(&range);
            if flat.is_none() {
                reader.move_window(self.attempt, home, &range, writers.threads);
                flat = reader.flat(&range);
            }
            match flat {
                Some(flat) => layout.load::<N>(flat, file, words, writers),
                None => load_by_warps(self.attempt, (layout, start), file, (words, N), writers)?,
            }
            return Some(());
        }
        let (staged, is_read_only) =
            (self.staged.as_chunks_mut::<N>().0, access.ordering.strength == Strength::ReadOnly);
        draft.read(
            (pages, &mut self.claims),
            (start, layout.runs(writers.threads)),
            is_read_only,
            staged,
        )?;
        let words = &words[..N.div_ceil(4)];
        let destination = file.destination(words, true, writers);
        for warp in destination.warps {
            layout::put(&staged.as_chunks().0[warp], &destination, warp);
        }
        file.finish(&destination, words, writers);
        Some(())
    }

    #[inline(always)]
    pub(super) fn store<const N: usize>(
        &mut self,
        (layout, start): (&mut Layout, u64),
        file: &BlockFile<'_>,
        store: &Transfer,
        threads: &ThreadMask,
    ) -> Option<()> {
        if self.footprint.is_some() {
            self.record_store(store, (layout, start), file, threads)?;
        }
        let Attempt { pages, draft, .. } = self.attempt;
        let staged = stage::<N>(&mut self.staged, file, &store.words, threads);
        draft.write((pages, &mut self.claims), (start, layout.runs(threads)), staged)
    }

    #[inline(always)]
    pub(super) fn update<const N: usize>(
        &mut self,
        (layout, start): (&mut Layout, u64),
        file: &BlockFile<'_>,
        Transfer { access, words }: &Transfer,
        threads: &ThreadMask,
        meaning: AtomicUpdate,
    ) -> Option<()> {
        if self.footprint.is_some() {
            self.record(access, Effect::Modify { returns: false }, (layout, start), threads)?;
        }
        self.updates.expect(&self.attempt, meaning, N);
        let rows = layout::rows::<N>(file, words);
        for (warp, lanes) in threads.iter() {
            let (offsets, operands) =
                (layout.offsets(warp, lanes, 0), layout::take::<N>(&rows, warp));
            for lane in lanes {
                self.updates.add(
                    &self.attempt,
                    start + u64::from(offsets.0[lane]),
                    operands[lane],
                )?;
            }
        }
        Some(())
    }

    fn usage(&self, access: &Access, effect: Effect) -> (Usage, Pc) {
        let site = &self.attempt.launch.kernel.linked.sites[access.site as usize];
        (effect.usage(access, access.ordering.strength.scope().is_some(), site), site.pc)
    }

    /// Adds an access to the footprint.
    #[inline(never)]
    fn record(
        &mut self,
        access: &Access,
        effect: Effect,
        (layout, start): (&mut Layout, u64),
        threads: &ThreadMask,
    ) -> Option<()> {
        let ((usage, pc), footprint) = (self.usage(access, effect), self.footprint.as_mut()?);
        self.attempt.wide.run(
            #[inline(always)]
            || {
                if layout.lowest == layout.highest {
                    footprint.add_range(start..start + layout.extent(), usage, pc);
                } else if threads
                    .warps()
                    .all(|warp| matches!(layout.shapes[warp], Shape::Row(_) | Shape::Runs(_, true)))
                {
                    let runs = layout.runs(threads).iter();
                    footprint.add_ranges(
                        runs.map(|run| run.range(start, access.bytes.into())),
                        usage,
                        pc,
                    );
                } else {
                    for warp in threads.iter() {
                        footprint.add_span(
                            &span(layout, start, warp, access.bytes.into())?,
                            0,
                            usage,
                            pc,
                        );
                    }
                }
                Some(())
            },
        )
    }

    /// A store is silent if it leaves what the launch found. Whatever was in between is in the footprint too.
    #[inline(never)]
    fn record_store(
        &mut self,
        store: &Transfer,
        (layout, start): (&mut Layout, u64),
        file: &BlockFile<'_>,
        threads: &ThreadMask,
    ) -> Option<()> {
        let (Attempt { launch, pages, .. }, access) = (self.attempt, &store.access);
        let site = &launch.kernel.linked.sites[access.site as usize];
        if !(launch.options.tolerates_equal_stores && site.annotations.is_idempotent) {
            return self.record(access, Effect::Write, (layout, start), threads);
        }
        let ((usage, pc), footprint) =
            (self.usage(access, Effect::Write), self.footprint.as_mut()?);
        let (mut nothing, mut values) = (WriteBuffer::default(), Payload::default());
        let global = Global::Buffered(pages, &mut nothing);
        for (warp, lanes) in threads.iter() {
            let span = span(layout, start, (warp, lanes), access.bytes.into())?;
            (0..access.words())
                .for_each(|word| values.words[word] = file.row(store.words[word]).get(warp));
            footprint.add_lanes(&span, [lanes, global.lanes_holding(&span, &values)], usage, pc);
        }
        Some(())
    }
}

impl<'a> Reader<'a> {
    #[inline(never)]
    fn new(Attempt { launch, written, .. }: Attempt<'a>, site: u32) -> Option<Self> {
        let pointer = Pointer::of(launch, site)?;
        let claims =
            written.0.iter().any(|it| it.root == pointer.root || it.is_likely_to_meet(pointer));
        Some(Self {
            unclaimed: (!claims).then_some(pointer.home),
            window: (&[], 0),
            debt: 0,
            read: None,
        })
    }

    #[inline(always)]
    fn flat(&self, range: &Range<u64>) -> Option<Flat<&'a [u8]>> {
        let (bytes, address) = self.window;
        let start = range.start.checked_sub(address)? as usize;
        (range.end - address <= bytes.len() as u64).then_some(Flat { bytes, start })
    }

    /// Moves it to the start of `range`, and makes it larger, unless that has lately taken too long.
    #[inline(never)]
    fn move_window(
        &mut self,
        attempt: Attempt<'a>,
        home: &AccessibleRange,
        range: &Range<u64>,
        threads: &ThreadMask,
    ) {
        self.debt = self.debt.saturating_sub(threads.warps().size() as u64);
        if self.debt > 0 {
            return;
        }
        let reach = MIN_REACH.max(2 * self.window.0.len() as u64);
        let limits = home.range.start.max(range.start.saturating_sub(reach))
            ..home.range.end.min(range.end + reach);
        let defined = attempt.pages.defined_around(range.start, limits);
        self.debt = (defined.end - defined.start) / BYTES_PER_LOAD;
        if let Some(bytes) =
            (!defined.is_empty()).then(|| attempt.pages.borrow(defined.clone())).flatten()
        {
            self.window = (bytes, defined.start);
        }
    }
}

/// That of one warp, unless the block's addresses have different upper halves.
#[inline(always)]
fn span(
    layout: &Layout,
    start: u64,
    (warp, lanes): (usize, LaneMask),
    bytes: usize,
) -> Option<Span> {
    (start as u32).checked_add(layout.highest - layout.lowest)?;
    Some(Span::new(
        Space::Global,
        start >> 32 << 32,
        &layout.offsets(warp, lanes, start as u32),
        lanes,
        bytes as u32,
    ))
}

/// Loads from memory that is not all resident, or has undefined bytes between those that are read.
#[inline(never)]
fn load_by_warps(
    attempt: Attempt<'_>,
    (layout, start): (&Layout, u64),
    file: &BlockFile<'_>,
    (words, bytes): (&[Slot; MAX_ACCESS_WORDS], usize),
    writers: Writers<'_>,
) -> Option<()> {
    let (mut nothing, mut loaded) = (WriteBuffer::default(), Payload::default());
    let global = Global::Buffered(attempt.pages, &mut nothing);
    let words = &words[..bytes.div_ceil(4)];
    let destination = file.destination(words, true, writers);
    for (warp, lanes) in writers.threads.iter() {
        global.read(&span(layout, start, (warp, lanes), bytes)?, &mut loaded, true);
        (!loaded.tainted).then_some(())?;
        (0..words.len()).for_each(|word| destination.cells[word][warp].set(loaded.words[word]));
    }
    file.finish(&destination, words, writers);
    Some(())
}

/// Each thread's element of `words`, by its number.
#[inline(always)]
fn stage<'a, const N: usize>(
    staged: &'a mut [u8],
    file: &BlockFile<'_>,
    words: &[Slot; MAX_ACCESS_WORDS],
    threads: &ThreadMask,
) -> &'a [[u8; N]] {
    let (staged, rows) = (staged.as_chunks_mut::<N>().0, layout::rows::<N>(file, words));
    for warp in threads.warps() {
        staged.as_chunks_mut().0[warp] = layout::take(&rows, warp);
    }
    staged
}
