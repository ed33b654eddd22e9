//! How the addresses in one register lie for a whole block, and moving words between registers and memory by that.

use super::Gangs;
use crate::ir::MAX_ACCESS_WORDS;
use crate::isa::Space;
use crate::lanes::{
    Affine, BlockFile, Cells, Destination, LaneMask, MAX_WARPS, RUN, Row, Slot, ThreadMask,
};
use crate::lanes::{VectorRegister, WARP, Wide, Writers};
use crate::memory::{Span, ThreadRun, pack, unpack, word_of};

/// How the addresses of one warp lie.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Shape {
    /// Side by side, from where lane 0's is or would be.
    Row(u32),
    /// Where each run starts, and whether its lanes' are side by side or else the same.
    Runs([u32; WARP / RUN], bool),
    #[default]
    Scattered,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub shapes: [Shape; MAX_WARPS],
    /// The lower halves for each warp whose shape is scattered. Its idle lanes repeat those of others.
    scattered: Vec<VectorRegister>,
    pub lowest: u32,
    pub highest: u32,
    /// Whether it is plain that no two threads have the same address.
    pub is_distinct: bool,
    /// Whether any warp's shape is scattered.
    pub is_scattered: bool,
    bytes: u32,
    /// Empty until they are asked for.
    runs: Vec<ThreadRun>,
}

/// What is known of the addresses of some warps.
#[derive(Clone, Copy)]
struct Extent {
    lowest: u32,
    highest: u32,
    is_distinct: bool,
}

impl Extent {
    const EMPTY: Self = Self { lowest: u32::MAX, highest: 0, is_distinct: true };

    #[inline(always)]
    fn add(&mut self, [lowest, highest]: [u32; 2], is_distinct: bool) {
        self.is_distinct &= is_distinct & (lowest > self.highest || self.lowest > self.highest);
        (self.lowest, self.highest) = (self.lowest.min(lowest), self.highest.max(highest));
    }
}

/// Bytes of memory, among which the lowest address of an access is at `start`.
#[derive(Debug)]
pub(super) struct Flat<B> {
    pub bytes: B,
    pub start: usize,
}

impl Layout {
    /// Makes it that of the lower halves of addresses in `base`. It fails if any is not aligned.
    #[inline(always)]
    pub(super) fn measure<const N: usize>(
        &mut self,
        (wide, gangs): (Wide, &Gangs),
        file: &BlockFile<'_>,
        base: Slot,
        threads: &ThreadMask,
    ) -> Option<()> {
        self.runs.clear();
        (self.bytes, self.is_scattered) = (N as u32, false);
        if let Some(affine) = file.affine(base)
            && self.derive::<N>(gangs, affine, threads).is_some()
        {
            return Some(());
        }
        let (row, mut extent) = (file.row(base), Extent::EMPTY);
        for (warp, lanes) in threads.iter() {
            let given = row.get(warp);
            let span = Span::displaced(Some(wide), Space::Shared, 0, &given, 0, lanes, N as u32);
            span.aligned.then_some(())?;
            extent.add([span.lowest, span.highest], span.contiguous);
            self.shapes[warp] = if span.contiguous {
                Shape::Row(span.lowest.wrapping_sub((lanes.lowest() * N) as u32))
            } else if span.is_uniform() {
                Shape::Runs([span.lowest; 4], false)
            } else if let Some(stride) = span.run_stride {
                Shape::Runs(
                    [given.0[0], given.0[RUN], given.0[2 * RUN], given.0[3 * RUN]],
                    stride != 0,
                )
            } else {
                if self.scattered.len() <= warp {
                    self.scattered.resize(gangs.thread_ids.len(), VectorRegister::ZERO);
                }
                (self.scattered[warp], self.is_scattered) = (span.offsets, true);
                Shape::Scattered
            };
        }
        Extent { lowest: self.lowest, highest: self.highest, is_distinct: self.is_distinct } =
            extent;
        Some(())
    }

    /// Does that with no look at the lanes, if the addresses are aligned and no warp's are scattered.
    #[inline(always)]
    fn derive<const N: usize>(
        &mut self,
        gangs: &Gangs,
        addresses: Affine,
        threads: &ThreadMask,
    ) -> Option<()> {
        let (Affine([base, along_x, along_y, along_z]), bytes, mut extent) =
            (addresses, N as u32, Extent::EMPTY);
        (base | along_x | along_y | along_z).is_multiple_of(bytes).then_some(())?;
        let (is_dense, width) = (gangs.is_dense(addresses, bytes), gangs.shape.x as usize);
        if addresses.is_uniform() {
            threads.warps().for_each(|warp| self.shapes[warp] = Shape::Runs([base; 4], false));
            extent.add([base; 2], false);
        } else if is_dense && *threads == gangs.all {
            let count = gangs.shape.count() as u16;
            extent.add([base, base.checked_add(u32::from(count - 1) * bytes)?], true);
            threads
                .warps()
                .for_each(|warp| self.shapes[warp] = Shape::Row(base + (warp * WARP * N) as u32));
            self.runs.push(ThreadRun { offset: 0, first: 0, count });
        } else if is_dense || along_x == bytes && width.is_multiple_of(WARP) {
            for (warp, lanes) in threads.iter() {
                let origin = addresses.at(gangs.position(warp, 0));
                let first = origin.wrapping_add((lanes.lowest() * N) as u32);
                extent.add(
                    [first, first.checked_add(((lanes.highest() - lanes.lowest()) * N) as u32)?],
                    true,
                );
                self.shapes[warp] = Shape::Row(origin);
            }
        } else if (along_x == bytes || along_x == 0) && width.is_multiple_of(RUN) {
            for (warp, lanes) in threads.iter() {
                (lanes == LaneMask::ALL).then_some(())?;
                let mut starts = [0; WARP / RUN];
                for (run, start) in starts.iter_mut().enumerate() {
                    *start = addresses.at(gangs.position(warp, RUN * run));
                    extent.add(
                        [*start, start.checked_add((RUN as u32 - 1) * along_x)?],
                        along_x != 0,
                    );
                }
                self.shapes[warp] = Shape::Runs(starts, along_x != 0);
            }
        } else {
            return None;
        }
        Extent { lowest: self.lowest, highest: self.highest, is_distinct: self.is_distinct } =
            extent;
        Some(())
    }

    /// How many bytes there are from the first that is accessed to the last.
    #[inline(always)]
    pub(super) fn extent(&self) -> u64 {
        u64::from(self.highest - self.lowest) + u64::from(self.bytes)
    }

    /// The addresses of a warp's `lanes`, if the lowest of the block's were `start`. The other lanes repeat one.
    #[inline(always)]
    pub(super) fn offsets(&self, warp: usize, lanes: LaneMask, start: u32) -> VectorRegister {
        let shift = start.wrapping_sub(self.lowest);
        match self.shapes[warp] {
            Shape::Row(origin) => {
                let at =
                    |lane: usize| origin.wrapping_add(shift).wrapping_add(lane as u32 * self.bytes);
                let mut offsets = VectorRegister::splat(at(lanes.lowest()));
                offsets.blend(&VectorRegister::from_fn(at), lanes);
                offsets
            }
            Shape::Runs(starts, spreads) => {
                let stride = if spreads { self.bytes } else { 0 };
                VectorRegister::from_fn(|lane| {
                    starts[lane / RUN]
                        .wrapping_add(shift)
                        .wrapping_add((lane % RUN) as u32 * stride)
                })
            }
            Shape::Scattered => {
                VectorRegister::from_fn(|lane| self.scattered[warp].0[lane].wrapping_add(shift))
            }
        }
    }

    /// Cuts it into the longest runs.
    #[inline(always)]
    pub(super) fn runs(&mut self, threads: &ThreadMask) -> &[ThreadRun] {
        if self.runs.is_empty() {
            self.find_runs(threads);
        }
        &self.runs
    }

    #[inline(never)]
    fn find_runs(&mut self, threads: &ThreadMask) {
        let Self { shapes, scattered, lowest, bytes, runs, .. } = self;
        let mut add = |address: u32, first: usize, count: u32| {
            let new =
                ThreadRun { offset: address - *lowest, first: first as u16, count: count as u16 };
            match runs.last_mut() {
                Some(last)
                    if last.first + last.count == new.first
                        && last.range(0, *bytes as usize).end == u64::from(new.offset) =>
                {
                    last.count += new.count
                }
                _ => runs.push(new),
            }
        };
        for (warp, mut lanes) in threads.iter() {
            match shapes[warp] {
                Shape::Row(origin) if lanes == LaneMask::ALL => {
                    add(origin, warp * WARP, WARP as u32)
                }
                Shape::Row(origin) => {
                    while !lanes.is_empty() {
                        let first = lanes.lowest();
                        let count = (lanes.0 >> first).trailing_ones();
                        add(origin.wrapping_add(first as u32 * *bytes), warp * WARP + first, count);
                        lanes -= LaneMask::below(first + count as usize);
                    }
                }
                Shape::Runs(starts, true) => {
                    (0..WARP / RUN)
                        .for_each(|run| add(starts[run], warp * WARP + run * RUN, RUN as u32));
                }
                Shape::Runs(starts, false) => {
                    lanes.for_each(|lane| add(starts[lane / RUN], warp * WARP + lane, 1))
                }
                Shape::Scattered => {
                    lanes.for_each(|lane| add(scattered[warp].0[lane], warp * WARP + lane, 1))
                }
            }
        }
    }

    /// The bytes that a row can reach, of a memory of that `length` in which the lowest address is at `start`. Also gives what
    /// to add to an address to find it among them.
    #[inline(always)]
    fn reach<const N: usize>(&self, start: usize, length: usize) -> (std::ops::Range<usize>, u32) {
        let before = start.min(WARP * N) / N * N;
        let end = length.min(start + self.extent() as usize + WARP * N);
        (start - before..end, (before as u32).wrapping_sub(self.lowest))
    }

    #[inline(always)]
    pub(super) fn load<const N: usize>(
        &self,
        Flat { bytes, start }: Flat<&[u8]>,
        file: &BlockFile<'_>,
        words: &[Slot; MAX_ACCESS_WORDS],
        writers: Writers<'_>,
    ) {
        let (words, is_uniform) = (&words[..N.div_ceil(4)], self.lowest == self.highest);
        let destination = file.destination(words, !is_uniform, writers);
        if is_uniform {
            put(&[elements::<N, 1>(bytes, start)[0]; WARP], &destination, 0);
            return file.finish(&destination, words, writers);
        }
        let (reach, shift) = self.reach::<N>(start, bytes.len());
        let (memory, index) = (&bytes[reach], |address: u32| address.wrapping_add(shift) as usize);
        for warp in destination.warps {
            let mut all = [[0; N]; WARP];
            match self.shapes[warp] {
                Shape::Row(origin) if index(origin) + WARP * N <= memory.len() => {
                    put(elements::<N, WARP>(memory, index(origin)), &destination, warp);
                }
                Shape::Runs(starts, true) => {
                    for (run, &start) in starts.iter().enumerate() {
                        all.as_chunks_mut().0[run] = *elements::<N, RUN>(memory, index(start));
                    }
                    put(&all, &destination, warp);
                }
                Shape::Runs(starts, false) => {
                    for (run, &start) in starts.iter().enumerate() {
                        all.as_chunks_mut().0[run] =
                            [elements::<N, 1>(memory, index(start))[0]; RUN];
                    }
                    put(&all, &destination, warp);
                }
                _ => {
                    let offsets = self.offsets(
                        warp,
                        writers.threads.lanes(warp),
                        self.lowest.wrapping_add(shift),
                    );
                    gather::<N>(memory.as_chunks().0, &offsets, &{ destination.cells }, warp);
                }
            }
        }
        file.finish(&destination, words, writers);
    }

    #[inline(always)]
    pub(super) fn store<const N: usize>(
        &self,
        Flat { bytes, start }: Flat<&mut [u8]>,
        file: &BlockFile<'_>,
        words: &[Slot; MAX_ACCESS_WORDS],
        threads: &ThreadMask,
    ) {
        let (reach, shift) = self.reach::<N>(start, bytes.len());
        let (memory, rows) = (bytes[reach].as_chunks_mut::<N>().0, rows::<N>(file, words));
        let index = |address: u32| address.wrapping_add(shift) as usize / N;
        for (warp, lanes) in threads.iter() {
            let elements = take::<N>(&rows, warp);
            match self.shapes[warp] {
                Shape::Row(origin) if lanes == LaneMask::ALL => {
                    memory[index(origin)..][..WARP].copy_from_slice(&elements);
                }
                Shape::Runs(starts, true) => {
                    for (own, start) in elements.as_chunks::<RUN>().0.iter().zip(starts) {
                        memory[index(start)..][..RUN].copy_from_slice(own);
                    }
                }
                _ => scatter(
                    memory,
                    &self.offsets(warp, lanes, self.lowest.wrapping_add(shift)),
                    lanes,
                    &{ elements },
                ),
            }
        }
    }
}

#[inline(always)]
fn elements<const N: usize, const COUNT: usize>(memory: &[u8], start: usize) -> &[[u8; N]; COUNT] {
    memory[start..start + COUNT * N].as_chunks().0.try_into().expect("it has that length")
}

/// The word that all `threads` have in `slot`.
#[inline(always)]
pub(super) fn common_word(
    wide: Wide,
    file: &BlockFile<'_>,
    slot: Slot,
    threads: &ThreadMask,
) -> Option<u32> {
    let (row, (warp, lanes)) = (file.row(slot), threads.iter().next()?);
    let word = row.get(warp).0[lanes.lowest()];
    for (warp, lanes) in threads.iter() {
        row.get(warp)
            .lanes_on(Some(wide), [word; 4], &VectorRegister::ZERO)
            .includes(lanes)
            .then_some(())?;
    }
    Some(word)
}

/// Those of the `words` of an access of `N` bytes.
#[inline(always)]
pub(super) fn rows<'a, const N: usize>(
    file: &'a BlockFile<'_>,
    words: &[Slot; MAX_ACCESS_WORDS],
) -> [Row<'a>; MAX_ACCESS_WORDS] {
    let mut rows = [file.row(words[0]); MAX_ACCESS_WORDS];
    for (row, &slot) in rows[1..].iter_mut().zip(&words[1..N.div_ceil(4)]) {
        *row = file.row(slot);
    }
    rows
}

/// The elements that a warp has in some `rows`.
#[inline(always)]
pub(super) fn take<const N: usize>(
    rows: &[Row<'_>; MAX_ACCESS_WORDS],
    warp: usize,
) -> [[u8; N]; WARP] {
    pack([&rows[0].get(warp), &rows[1].get(warp), &rows[2].get(warp), &rows[3].get(warp)])
}

/// Gives a warp its `elements`.
#[inline(always)]
pub(super) fn put<const N: usize>(
    elements: &[[u8; N]; WARP],
    destination: &Destination<'_>,
    warp: usize,
) {
    let mut words = [VectorRegister::ZERO; MAX_ACCESS_WORDS];
    unpack(elements, &mut words);
    for (cells, &word) in destination.cells.iter().zip(&words[..N.div_ceil(4)]) {
        cells[warp].set(word);
    }
}

/// Kept out of vector code, where the compiler would move every index through a vector register.
#[inline(never)]
fn gather<const N: usize>(
    memory: &[[u8; N]],
    offsets: &VectorRegister,
    into: &[&Cells; MAX_ACCESS_WORDS],
    warp: usize,
) {
    let words = into.map(|cells| VectorRegister::lanes_of(&cells[warp % MAX_WARPS]));
    for (lane, &offset) in offsets.0.iter().enumerate() {
        let element = &memory[offset as usize / N];
        for (word, lanes) in words.iter().enumerate().take(N.div_ceil(4)) {
            lanes[lane].set(word_of(element, word));
        }
    }
}

#[inline(never)]
fn scatter<const N: usize>(
    memory: &mut [[u8; N]],
    offsets: &VectorRegister,
    lanes: LaneMask,
    elements: &[[u8; N]; WARP],
) {
    lanes.for_each(|lane| memory[offsets.0[lane] as usize / N] = elements[lane]);
}
