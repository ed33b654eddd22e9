//! How the addresses in one register lie for a whole block, and moving words between registers and memory by that.

use crate::ir::{Access, MAX_ACCESS_WORDS};
use crate::isa::Space;
use crate::lanes::{
    BlockFile, Destination, LaneMask, MAX_WARPS, RUN, Row, Slot, ThreadMask, VectorRegister, WARP,
    Wide, Writers,
};
use crate::memory::{Span, ThreadRun, pack, unpack};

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
    /// The upper half, which all have in common, if it counts.
    pub upper: u32,
    pub lowest: u32,
    pub highest: u32,
    /// Whether it is plain that no two threads have the same address.
    pub is_distinct: bool,
    bytes: u32,
    /// Empty until they are asked for.
    runs: Vec<ThreadRun>,
}

/// Bytes of memory, among which the lowest address of an access is at `start`.
#[derive(Debug)]
pub(super) struct Flat<B> {
    pub bytes: B,
    pub start: usize,
}

impl Layout {
    /// Makes it that of the base of `access`. It fails if any address is not aligned, or the upper halves differ.
    #[inline(always)]
    pub(super) fn measure<const N: usize>(
        &mut self,
        wide: Wide,
        file: &BlockFile,
        access: &Access,
        threads: &ThreadMask,
    ) -> Option<()> {
        self.runs.clear();
        self.bytes = N as u32;
        if access.wide && access.space != Some(Space::Shared) {
            self.upper = common_word(wide, file, access.base.plus(1), threads)?;
        }
        if let Some(address) = file.uniform(access.base) {
            threads.warps().for_each(|warp| self.shapes[warp] = Shape::Runs([address; 4], false));
            (self.lowest, self.highest, self.is_distinct) = (address, address, false);
            return address.is_multiple_of(N as u32).then_some(());
        }
        let (row, mut lowest, mut highest, mut is_distinct) =
            (file.row(access.base), u32::MAX, 0, true);
        for (warp, lanes) in threads.iter() {
            let span = Span::displaced(
                Some(wide),
                Space::Shared,
                0,
                &file.values[row.at(warp)],
                0,
                lanes,
                N as u32,
            );
            span.aligned.then_some(())?;
            is_distinct &= span.contiguous && (span.lowest > highest || lowest == u32::MAX);
            (lowest, highest) = (lowest.min(span.lowest), highest.max(span.highest));
            let leader = |run: usize| file.values[row.at(warp)].0[RUN * run];
            self.shapes[warp] = if span.contiguous {
                Shape::Row(span.lowest.wrapping_sub((lanes.lowest() * N) as u32))
            } else if span.is_uniform() {
                Shape::Runs([span.lowest; 4], false)
            } else if let Some(stride) = span.run_stride {
                Shape::Runs([leader(0), leader(1), leader(2), leader(3)], stride != 0)
            } else {
                if self.scattered.len() <= warp {
                    self.scattered.resize(threads.warps().highest() + 1, VectorRegister::ZERO);
                }
                self.scattered[warp] = span.offsets;
                Shape::Scattered
            };
        }
        (self.lowest, self.highest, self.is_distinct) = (lowest, highest, is_distinct);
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

    /// The elements of `memory` that a row can reach, and what to add to an address to find its byte among them.
    #[inline(always)]
    fn reach<const N: usize>(&self, start: usize, length: usize) -> (std::ops::Range<usize>, u32) {
        let before = (start / N).min(WARP) * N;
        let end = length.min(start + self.extent() as usize + WARP * N);
        (start - before..end, (before as u32).wrapping_sub(self.lowest))
    }

    #[inline(always)]
    pub(super) fn load<const N: usize>(
        &self,
        Flat { bytes, start }: Flat<&[u8]>,
        file: &mut BlockFile,
        words: &[Slot; MAX_ACCESS_WORDS],
        writers: Writers<'_>,
    ) {
        let (reach, shift) = self.reach::<N>(start, bytes.len());
        let memory = bytes[reach].as_chunks::<N>().0;
        let index = |address: u32| address.wrapping_add(shift) as usize / N;
        let is_uniform = self.lowest == self.highest;
        let destination = file.destination((*words, N.div_ceil(4)), !is_uniform, writers);
        let values = &mut file.values[..];
        if is_uniform {
            let elements = [memory[index(self.lowest)]; WARP];
            return destination.threads.iter().for_each(
                #[inline(always)]
                |(warp, lanes)| put(&elements, values, &destination, warp, lanes),
            );
        }
        for (warp, lanes) in writers.threads.iter() {
            match self.shapes[warp] {
                Shape::Row(origin) => {
                    if let Some(row) = memory.get(index(origin)..).and_then(<[_]>::first_chunk) {
                        put(row, values, &destination, warp, lanes);
                        continue;
                    }
                }
                Shape::Runs(starts, spreads) => {
                    let mut elements = [[0; N]; WARP];
                    for (own, start) in elements.as_chunks_mut::<RUN>().0.iter_mut().zip(starts) {
                        match spreads {
                            true => own.copy_from_slice(&memory[index(start)..][..RUN]),
                            false => *own = [memory[index(start)]; RUN],
                        }
                    }
                    put(&elements, values, &destination, warp, lanes);
                    continue;
                }
                Shape::Scattered => {}
            }
            let mut elements = [[0; N]; WARP];
            gather(
                memory,
                &self.offsets(warp, lanes, self.lowest.wrapping_add(shift)),
                &mut elements,
            );
            put(&elements, values, &destination, warp, lanes);
        }
    }

    #[inline(always)]
    pub(super) fn store<const N: usize>(
        &self,
        Flat { bytes, start }: Flat<&mut [u8]>,
        file: &BlockFile,
        words: &[Slot; MAX_ACCESS_WORDS],
        threads: &ThreadMask,
    ) {
        let (reach, shift) = self.reach::<N>(start, bytes.len());
        let (memory, rows) = (bytes[reach].as_chunks_mut::<N>().0, rows::<N>(file, words));
        let index = |address: u32| address.wrapping_add(shift) as usize / N;
        for (warp, lanes) in threads.iter() {
            let elements = take::<N>(&file.values, &rows, warp);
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
                    &elements,
                ),
            }
        }
    }
}

/// The word that all `threads` have in `slot`.
#[inline(always)]
fn common_word(wide: Wide, file: &BlockFile, slot: Slot, threads: &ThreadMask) -> Option<u32> {
    let (row, (warp, lanes)) = (file.row(slot), threads.iter().next()?);
    let word = file.values[row.at(warp)].0[lanes.lowest()];
    if row.varies() {
        for (warp, lanes) in threads.iter() {
            let same =
                file.values[row.at(warp)].lanes_on(Some(wide), [word; 4], &VectorRegister::ZERO);
            same.includes(lanes).then_some(())?;
        }
    }
    Some(word)
}

/// Those of the `words` of an access of `N` bytes.
#[inline(always)]
pub(super) fn rows<const N: usize>(
    file: &BlockFile,
    words: &[Slot; MAX_ACCESS_WORDS],
) -> [Row; MAX_ACCESS_WORDS] {
    let mut rows = [Row::default(); MAX_ACCESS_WORDS];
    (0..N.div_ceil(4)).for_each(|word| rows[word] = file.row(words[word]));
    rows
}

/// The elements that a warp has in some `rows`.
#[inline(always)]
pub(super) fn take<const N: usize>(
    values: &[VectorRegister],
    rows: &[Row; MAX_ACCESS_WORDS],
    warp: usize,
) -> [[u8; N]; WARP] {
    let word = |word: usize| &values[rows[word.min(N.div_ceil(4) - 1)].at(warp)];
    pack([word(0), word(1), word(2), word(3)])
}

/// Gives a warp's `lanes` their `elements`.
#[inline(always)]
pub(super) fn put<const N: usize>(
    elements: &[[u8; N]; WARP],
    values: &mut [VectorRegister],
    destination: &Destination<'_, MAX_ACCESS_WORDS>,
    warp: usize,
    lanes: LaneMask,
) {
    let mut words = [VectorRegister::ZERO; MAX_ACCESS_WORDS];
    unpack(elements, &mut words);
    for word in 0..N.div_ceil(4) {
        values[destination.rows[word].at(warp)].blend(&words[word], lanes | destination.spare);
    }
}

/// Kept out of vector code, where the compiler would move every index through a vector register.
#[inline(never)]
fn gather<const N: usize>(
    memory: &[[u8; N]],
    offsets: &VectorRegister,
    elements: &mut [[u8; N]; WARP],
) {
    for (element, &offset) in elements.iter_mut().zip(&offsets.0) {
        *element = memory[offset as usize / N];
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
