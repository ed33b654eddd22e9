//! A warp's accesses to global memory.

use std::ops::Range;

use super::line::{LINE, Line, LineRef, byte_mask, copy, pieces, within_line};
use super::pages::Pages;
use super::span::{Contents, Payload, Span, sized};
use super::tags::{StoredPointer, Tag};
use super::write_buffer::WriteBuffer;
use crate::error::Result;
use crate::ir::{Atomic, MAX_ACCESS_WORDS};
use crate::lanes::{LaneMask, RUN, VectorRegister, WARP, simd, widest};

/// Global memory as one host thread has it.
#[derive(Debug)]
pub(crate) enum Global<'a> {
    Direct(&'a mut Pages),
    /// Memory that other host threads are reading, overlaid with this one's writes.
    Buffered(&'a Pages, &'a mut WriteBuffer),
}

impl Global<'_> {
    #[inline(always)]
    pub(crate) fn reborrow(&mut self) -> Global<'_> {
        match self {
            Self::Direct(pages) => Global::Direct(pages),
            Self::Buffered(pages, buffer) => Global::Buffered(pages, buffer),
        }
    }

    /// Fails if `extra` more bytes of host memory would pass the limit.
    pub(crate) fn check_limit(&self, extra: impl FnOnce() -> u64) -> Result<()> {
        match self {
            Self::Direct(pages) => pages.check_limit(extra),
            Self::Buffered(pages, buffer) => pages.check_limit(|| extra() + buffer.host_bytes()),
        }
    }

    /// Gives back the host memory of whole pages that are no longer in use.
    pub(crate) fn release(&mut self, range: Range<u64>) {
        match self {
            Self::Direct(pages) => pages.release(range),
            // Only a replay buffers a kernel that uses the heap, and that changes no memory.
            Self::Buffered(..) => {}
        }
    }

    /// Unless it `tracks` what is undefined, the result is not tainted.
    #[inline(never)]
    pub(crate) fn read(&self, span: &Span, into: &mut Payload, tracks: bool) {
        widest!({ sized!(span.bytes, |N| self.read_sized::<N>(span, into, tracks, 0)) });
    }

    #[inline(never)]
    pub(crate) fn write(&mut self, span: &Span, from: &Payload) -> Result<()> {
        widest!({ sized!(span.bytes, |N| self.write_sized::<N>(span, from)) })
    }

    /// Copies the bytes that each lane accesses, and says whether the lines that they are in are all defined.
    #[inline(always)]
    pub(crate) fn read_segments(&self, span: &Span, into: &mut [[u8; 16]; WARP]) -> bool {
        let pages = self.pages_for(&span.extent());
        pages.is_some_and(|pages| pages.gather(span, into)) || !self.read_lines(span, into)
    }

    /// Takes note of an update that nothing in the launch can read, if this is a buffer and all of it is defined.
    #[inline(always)]
    pub(crate) fn try_update_blindly(
        &mut self,
        span: &Span,
        atomic: &Atomic,
        operand: &Payload,
    ) -> bool {
        let Self::Buffered(pages, buffer) = self else { return false };
        let is_defined = !operand.tainted && pages.are_defined(span);
        if is_defined {
            buffer.update_blindly(span, atomic, operand, None);
        }
        is_defined
    }

    /// Has each lane in turn `update` its word, unless this is a buffer or any of those is undefined. Says whether it has.
    #[inline(always)]
    pub(crate) fn try_update_words(
        &mut self,
        span: &Span,
        mut update: impl FnMut(usize, u32) -> u32,
    ) -> Result<bool> {
        let Self::Direct(pages) = self else { return Ok(false) };
        if !pages.are_defined(span) {
            return Ok(false);
        }
        for lane in span.lanes {
            let line = pages.line_mut(span.address(lane), false)?;
            let word = &mut line.bytes.as_chunks_mut().0[span.offsets.0[lane] as usize % LINE / 4];
            *word = update(lane, u32::from_le_bytes(*word)).to_le_bytes();
        }
        Ok(true)
    }

    /// Writes what `atomic` has made of `operand`. A buffer does the update over at its commit.
    pub(crate) fn update(
        &mut self,
        span: &Span,
        results: &Payload,
        atomic: &Atomic,
        operand: &Payload,
        is_blind: bool,
    ) -> Result<()> {
        let Self::Buffered(pages, buffer) = self else { return self.write(span, results) };
        match is_blind {
            true => buffer.update_blindly(span, atomic, operand, Some(results)),
            false => buffer.update(pages, span, results, atomic, operand),
        }
        Ok(())
    }

    /// That of the word that holds `address`.
    pub(crate) fn tag(&self, address: u64) -> Option<Tag> {
        match self {
            Self::Direct(pages) => pages.tags.get(address),
            Self::Buffered(pages, buffer) => buffer.tags.get(address).or(pages.tags.get(address)),
        }
    }

    /// Notes that `tag` has been stored in those bytes of a word that are set in `written`.
    pub(crate) fn put_tag(&mut self, address: u64, written: u32, tag: Tag) {
        match self {
            Self::Direct(pages) => pages.tags.put(address, written, tag),
            Self::Buffered(pages, buffer) => {
                if let Some(known) =
                    pages.tags.get(address).filter(|_| buffer.tags.get(address).is_none())
                {
                    buffer.tags.put(address, u32::MAX, known);
                }
                buffer.tags.put(address, written, tag);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn pointer(&self, address: u64) -> Option<StoredPointer> {
        match self {
            Self::Direct(pages) => pages.tags.pointers.get(&address),
            Self::Buffered(pages, buffer) => {
                buffer.tags.pointers.get(&address).or(pages.tags.pointers.get(&address))
            }
        }
        .copied()
    }

    pub(crate) fn put_pointer(&mut self, address: u64, pointer: StoredPointer) {
        match self {
            Self::Direct(pages) => pages.tags.pointers.insert(address, pointer),
            Self::Buffered(_, buffer) => buffer.tags.pointers.insert(address, pointer),
        };
    }

    /// Has the host start to fetch what is `distance` bytes on from each address of `span`.
    #[inline(always)]
    pub(crate) fn prefetch_ahead(&self, span: &Span, distance: i32) {
        self.pages().prefetch_ahead(span, distance);
    }

    #[inline(always)]
    pub(crate) fn is_buffered(&self) -> bool {
        matches!(self, Self::Buffered(..))
    }

    /// What is under any buffer.
    #[inline(always)]
    pub(crate) fn pages(&self) -> &Pages {
        match self {
            Self::Direct(pages) => pages,
            Self::Buffered(pages, _) => pages,
        }
    }

    /// The line that holds `address`. One that is not resident is made in `spare`.
    #[inline(always)]
    fn line<'a>(&'a self, address: u64, spare: &'a mut Line) -> LineRef<'a> {
        match self {
            Self::Direct(pages) => pages.line(address, spare),
            Self::Buffered(pages, buffer) => match buffer.line(address) {
                Some(line) => line,
                None => pages.line(address, spare),
            },
        }
    }

    /// Writes `bytes`, which stay inside one line. Bit `i` of `undefined` is for `bytes[i]`.
    #[inline(always)]
    fn put(&mut self, address: u64, bytes: &[u8], undefined: u128) -> Result<()> {
        let offset = address as usize % LINE;
        let mut line = match self {
            Self::Direct(pages) => pages.line_mut(address, undefined != 0)?,
            Self::Buffered(pages, buffer) => {
                buffer.edit(pages, address, byte_mask(offset..offset + bytes.len()))
            }
        };
        line.put(offset, bytes, undefined);
        Ok(())
    }

    /// The pages, unless the buffer may have something else in `range`.
    #[inline(always)]
    fn pages_for(&self, range: &Range<u64>) -> Option<&Pages> {
        match self {
            Self::Direct(pages) => Some(pages),
            Self::Buffered(pages, buffer) => (!buffer.may_overlap(range)).then_some(pages),
        }
    }

    /// If it is a row, the host also starts to fetch that so many bytes `ahead`.
    #[inline(always)]
    pub(crate) fn read_sized<const N: usize>(
        &self,
        span: &Span,
        into: &mut Payload,
        tracks: bool,
        ahead: usize,
    ) {
        into.tainted = false;
        let extent = span.extent();
        let pages = self.pages_for(&extent);
        if let Some(pages) = pages
            && let Some(flat) = pages.borrow_near(extent)
        {
            if span.contiguous {
                for line in (0..N * WARP).step_by(64) {
                    simd::prefetch(flat.as_ptr().wrapping_add(ahead + line));
                }
            }
            return read_flat::<N>(flat, span, &mut into.words);
        }
        let (mut elements, mut may_be_undefined) = ([[0; N]; WARP], false);
        if span.contiguous || !pages.is_some_and(|it| it.gather(span, &mut elements)) {
            may_be_undefined = self.read_lines(span, &mut elements);
        }
        unpack(&elements, &mut into.words);
        if may_be_undefined && tracks {
            self.read_undefined(span, into);
        }
    }

    /// Reads at `span` plus each of some displacements, up to `reach`, and into the place that comes with that.
    /// Says whether it has, which takes all of that memory to be at hand and defined.
    #[inline(always)]
    pub(crate) fn read_burst<const N: usize>(
        &self,
        span: &Span,
        reach: u32,
        loads: impl Iterator<Item = (usize, usize)>,
        into: &mut [VectorRegister],
    ) -> bool {
        let Some(range) = span.extended(reach) else { return false };
        let Some(pages) = self.pages_for(&range) else { return false };
        let Some(flat) = pages.borrow_near(range) else { return false };
        for (displacement, place) in loads {
            read_flat::<N>(&flat[displacement..], span, &mut into[place..]);
        }
        true
    }

    /// Reads line by line, wherever each is. Says whether any has undefined bytes.
    fn read_lines<const N: usize>(&self, span: &Span, elements: &mut [[u8; N]; WARP]) -> bool {
        let (mut spare, mut undefined) = (Line::ZERO, 0);
        widest!({
            if span.contiguous {
                let mut rest = elements[span.lanes.lowest()..].as_flattened_mut();
                for piece in pieces(span.extent(), LINE as u64) {
                    let (line, within) = (self.line(piece.start, &mut spare), within_line(&piece));
                    let target;
                    (target, rest) = rest.split_at_mut(within.len());
                    undefined |= line.undefined_in(within.clone());
                    copy(target, &line.bytes[within]);
                }
                return;
            }
            let mut lane = 0;
            while lane < WARP {
                let number = span.offsets.0[lane] as usize / LINE;
                let line = self.line(span.address(lane), &mut spare);
                undefined |= line.undefined;
                while lane < WARP && span.offsets.0[lane] as usize / LINE == number {
                    elements[lane] =
                        line.bytes.as_chunks().0[span.offsets.0[lane] as usize % LINE / N];
                    lane += 1;
                }
            }
        });
        undefined != 0
    }

    #[cold]
    fn read_undefined(&self, span: &Span, into: &mut Payload) {
        let mut spare = Line::ZERO;
        for lane in span.lanes {
            let line = self.line(span.address(lane), &mut spare);
            let bytes = line.undefined_in(within_line(&span.range_of(lane)));
            if bytes != 0 {
                let bits =
                    std::array::from_fn(|byte| if bytes >> byte & 1 != 0 { 0xff } else { 0 });
                into.set(
                    lane,
                    span.words(),
                    into.value(lane, span.words()),
                    u128::from_le_bytes(bits),
                );
            }
        }
    }

    #[inline(always)]
    pub(crate) fn write_sized<const N: usize>(
        &mut self,
        span: &Span,
        from: &Payload,
    ) -> Result<()> {
        let elements = pack::<N>(from.words.each_ref());
        let start = span.address(0);
        let is_row = span.contiguous && span.lanes == LaneMask::ALL && !from.tainted;
        if N >= 4 && is_row && start.is_multiple_of(LINE as u64) {
            let lines = elements.as_flattened().as_chunks::<LINE>().0;
            for (index, line) in lines.iter().enumerate() {
                self.put(start + (index * LINE) as u64, line, 0)?;
            }
            return Ok(());
        }
        let Some(ranges) = span.ranges().filter(|_| !from.tainted) else {
            return self.write_each(span, from, &elements);
        };
        for (first, count) in ranges {
            self.write_range(span.address(first), elements[first..first + count].as_flattened())?;
        }
        Ok(())
    }

    /// Writes defined `bytes` from `start` on.
    fn write_range(&mut self, start: u64, mut bytes: &[u8]) -> Result<()> {
        widest!({
            for piece in pieces(start..start + bytes.len() as u64, LINE as u64) {
                let own;
                (own, bytes) = bytes.split_at((piece.end - piece.start) as usize);
                self.put(piece.start, own, 0)?;
            }
            Ok(())
        })
    }

    fn write_each<const N: usize>(
        &mut self,
        span: &Span,
        from: &Payload,
        elements: &[[u8; N]; WARP],
    ) -> Result<()> {
        widest!({
            for lane in span.lanes {
                self.put(span.address(lane), &elements[lane], from.undefined_bytes(lane, span))?;
            }
            Ok(())
        })
    }
}

impl Contents for Global<'_> {
    fn lanes_holding(&self, span: &Span, values: &Payload) -> LaneMask {
        let mut old = Payload::default();
        self.read(span, &mut old, false);
        values.same_as(&old, span)
    }
}

/// Reads from host memory that starts at the lowest address of `span`.
#[inline(always)]
fn read_flat<const N: usize>(flat: &[u8], span: &Span, into: &mut [VectorRegister]) {
    let flat = flat.as_chunks::<N>().0;
    if span.is_uniform() {
        unpack(&[flat[0]; WARP], into);
    } else if let Some(row) = flat.first_chunk().filter(|_| span.contiguous && span.lanes.has(0)) {
        unpack(row, into);
    } else {
        let mut elements = [[0; N]; WARP];
        if let Some(stride) = span.run_stride {
            for (run, own) in elements.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
                let start = (span.offsets.0[RUN * run] - span.lowest) as usize / N;
                match stride {
                    0 => *own = [flat[start]; RUN],
                    _ => own.copy_from_slice(&flat[start..start + RUN]),
                }
            }
        } else {
            gather(flat, span, &mut elements);
        }
        unpack(&elements, into);
    }
}

/// This is kept out of vector code, where the compiler would
/// move every index through a vector register.
#[inline(never)]
fn gather<const N: usize>(flat: &[[u8; N]], span: &Span, elements: &mut [[u8; N]; WARP]) {
    for (element, offset) in elements.iter_mut().zip(&span.offsets.0) {
        *element = flat[(offset - span.lowest) as usize / N];
    }
}

/// Each lane's bytes of some `words`.
#[inline(always)]
pub(crate) fn pack<const N: usize>(words: [&VectorRegister; MAX_ACCESS_WORDS]) -> [[u8; N]; WARP] {
    let mut elements = [[0; N]; WARP];
    for (lane, element) in elements.iter_mut().enumerate() {
        for word in 0..N.div_ceil(4) {
            let bytes = words[word].0[lane].to_le_bytes();
            element[4 * word..][..N.min(4)].copy_from_slice(&bytes[..N.min(4)]);
        }
    }
    elements
}

#[inline(always)]
pub(crate) fn unpack<const N: usize>(elements: &[[u8; N]; WARP], into: &mut [VectorRegister]) {
    for (word, register) in into[..N.div_ceil(4)].iter_mut().enumerate() {
        *register = VectorRegister::from_fn(|lane| word_of(&elements[lane], word));
    }
}

/// Word number `word` of one lane's bytes.
#[inline(always)]
pub(crate) fn word_of<const N: usize>(element: &[u8; N], word: usize) -> u32 {
    let mut bytes = [0; 4];
    bytes[..N.min(4)].copy_from_slice(&element[4 * word..][..N.min(4)]);
    u32::from_le_bytes(bytes)
}
