//! Moves the bytes of a bulk copy, a chunk for each lane at a time.

use twinhal_base::tensor_map::{Chunk, Element, TensorMap, swizzle};

use super::address::{Addresses, Target};
use super::lsu::{Buffers, LoadStoreUnit};
use super::route::Issuer;
use super::{ActiveLanes, AsyncOperation, Effect, ExecResult, MemoryAccess, Observer};
use crate::alu::{atomic_update, has_atomic};
use crate::ir::{Access, Atomic, AtomicOperator, MAX_ACCESS_WORDS};
use crate::isa::{Space, Type};
use crate::lanes::{LaneMask, Slot, WARP};
use crate::memory::{Payload, Source, Span};

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub access: Access,
    pub start: u64,
    pub issuer: Issuer,
    /// Whether the chunks are at their own addresses, and not at their offsets from the start.
    pub tensor: bool,
    pub swizzle: u32,
}

#[derive(Debug)]
pub(super) struct Transfer {
    chunks: Vec<Chunk>,
    /// The size of a whole chunk.
    unit: u32,
    map: Option<TensorMap>,
    reduction: Option<(AtomicOperator, Type)>,
    /// What has been read, for each batch of chunks.
    values: Vec<Payload>,
}

/// The type in which `operator` reduces a tensor's elements, if it can.
pub(super) fn reduced_type(operator: AtomicOperator, element: Element) -> Option<Type> {
    let types: &[Type] = match element {
        Element::U32 => &[Type::U32, Type::B32],
        Element::S32 => &[Type::S32, Type::B32],
        Element::U64 => &[Type::U64, Type::B64],
        Element::S64 => &[Type::S64],
        Element::F16 => &[Type::F16],
        Element::Bf16 => &[Type::Bf16],
        Element::F32 | Element::F32Ftz | Element::Tf32 | Element::Tf32Ftz => &[Type::F32],
        Element::F64 => &[Type::F64],
        Element::U8 | Element::U16 => &[],
    };
    types.iter().copied().find(|&ty| has_atomic(operator, ty))
}

impl Transfer {
    pub(super) fn new(
        chunks: Vec<Chunk>,
        unit: u32,
        map: Option<TensorMap>,
        reduction: Option<(AtomicOperator, Type)>,
    ) -> Self {
        Self { chunks, unit, map, reduction, values: Vec::new() }
    }

    pub(super) fn bytes(&self) -> u32 {
        self.chunks.len() as u32 * self.unit
    }

    /// The accesses to a batch of `chunks` at `end`, each with its offset in them and its size. A chunk that
    /// the edge of a tensor cuts goes element by element, as all do in a reduction.
    fn pieces(&self, chunks: &[Chunk], end: &End, writes: bool) -> Vec<(u32, Access, Addresses)> {
        let reduced = self.reduction.filter(|_| writes).map(|(_, ty)| ty.bytes());
        let element = reduced.or(self.map.map(|map| map.element.bytes())).unwrap_or(self.unit);
        let having = |bytes: u32| {
            let has = |chunk: &Chunk| !end.tensor || u32::from(chunk.bytes) >= bytes;
            LaneMask::from_fn(|lane| chunks.get(lane).is_some_and(has))
        };
        let whole = if reduced.is_some() { LaneMask::NONE } else { having(self.unit) };
        let cut = having(1) - whole;
        let parts = (0..self.unit).step_by(element as usize).filter(|_| !cut.is_empty());
        let parts = parts.map(|offset| (offset, element, cut & having(offset + element)));
        let address = |chunk: &Chunk| {
            let linear = end.start.wrapping_add(chunk.offset.into());
            let swizzled = linear ^ u64::from(linear as u32 ^ swizzle(linear as u32, end.swizzle));
            if end.tensor { chunk.address } else { swizzled }
        };
        let piece = |(offset, bytes, lanes): (u32, u32, LaneMask)| {
            let at = |lane: usize| chunks.get(lane).map_or(0, address).wrapping_add(offset.into());
            (offset, Access { bytes: bytes as u8, ..end.access }, Addresses::from_fn(lanes, at))
        };
        let all = [(0, self.unit, whole)].into_iter().chain(parts);
        all.filter(|(.., lanes)| !lanes.is_empty()).map(piece).collect()
    }

    pub(super) fn read(
        &mut self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        end: &End,
        operation: AsyncOperation,
    ) -> ExecResult {
        let (operation, mut target) = (Some(operation), Target::BLANK);
        active.counters.surcharge += self.chunks.len() as u64;
        active.issued_by(end.issuer, |active| {
            for chunks in self.chunks.chunks(WARP) {
                let mut values = Payload::default();
                for (offset, access, mut addresses) in self.pieces(chunks, end, false) {
                    while addresses.resolve_next(
                        active,
                        observer,
                        &access,
                        Effect::Read,
                        &mut target,
                    )? {
                        let event =
                            MemoryAccess { operation, ..target.access(&access, Effect::Read) };
                        observer.access(active, &event)?;
                        lsu.read_traced(active, Some(access.site), &target.span);
                        values.insert(&lsu.buffers.loaded, &target.span, offset);
                    }
                }
                if let Some(map) = self.map.filter(|map| end.tensor && map.changes_values()) {
                    for (lane, &chunk) in chunks.iter().enumerate() {
                        let words = MAX_ACCESS_WORDS;
                        let loaded = map.loaded(chunk, values.value(lane, words));
                        values.set(lane, words, loaded, values.undefined_bits(lane, words));
                    }
                }
                self.values.push(values);
            }
            Ok(())
        })
    }

    /// Has what it writes come from the registers of `lane`.
    pub(super) fn take_registers(
        &mut self,
        active: &ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        words: &[Slot],
        lane: usize,
    ) {
        lsu.stage(active, words);
        let (staged, mut values) = (&lsu.buffers.stored, Payload::default());
        let count = words.len();
        values.set(0, count, staged.value(lane, count), staged.undefined_bits(lane, count));
        (0..count).for_each(|word| values.sources_mut(word)[0] = staged.source(word, lane));
        self.values = vec![values];
    }

    fn atomic(&self, access: Access, (operator, ty): (AtomicOperator, Type)) -> Atomic {
        let flushes =
            self.map.is_some_and(|map| matches!(map.element, Element::F32Ftz | Element::Tf32Ftz));
        Atomic {
            access,
            operator,
            ty,
            keeps_subnormals: !flushes,
            operands: Default::default(),
            results: None,
        }
    }

    pub(super) fn write(
        &self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        end: &End,
        operation: AsyncOperation,
    ) -> ExecResult {
        let (operation, mut target) = (Some(operation), Target::BLANK);
        let effect = self.reduction.map_or(Effect::Write, |_| Effect::Modify { returns: false });
        active.counters.changes += 1;
        active.issued_by(end.issuer, |active| {
            for (chunks, values) in self.chunks.chunks(WARP).zip(&self.values) {
                for (offset, access, mut addresses) in self.pieces(chunks, end, true) {
                    while addresses.resolve_next(active, observer, &access, effect, &mut target)? {
                        let event = MemoryAccess { operation, ..target.access(&access, effect) };
                        observer.access(active, &event)?;
                        let span = &target.span;
                        extract(values, span, offset, &mut lsu.buffers.stored);
                        match self.reduction {
                            Some(reduction) => reduce(
                                active,
                                lsu,
                                observer,
                                span,
                                &self.atomic(access, reduction),
                            )?,
                            None => lsu.write(active, span)?,
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

/// Puts in `part` what `span` writes of `values`, from `offset` bytes into them.
fn extract(values: &Payload, span: &Span, offset: u32, part: &mut Payload) {
    part.clone_from(values);
    let (first, shift) = (offset as usize / 4, offset % 4 * 8);
    for word in (0..span.words()).filter(|_| span.bytes < 16) {
        let narrow = |bits: u32| bits >> shift & span.word_mask();
        part.words[word].0 = values.words[first + word].0.map(narrow);
        if values.tainted {
            part.undefined[word].0 = values.undefined[first + word].0.map(narrow);
            *part.sources_mut(word) = values.sources(first + word);
        }
    }
}

/// Combines [`Buffers::stored`] with memory. The lanes of `span` have different addresses.
fn reduce(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    span: &Span,
    atomic: &Atomic,
) -> ExecResult {
    let (update, words) = (atomic_update(atomic, span.space), span.words());
    let width = u128::MAX >> (128 - 8 * span.bytes);
    lsu.read_traced(active, Some(atomic.access.site), span);
    let Buffers { loaded, stored, operand, .. } = &mut *lsu.buffers;
    operand.clone_from(stored);
    for lane in span.lanes {
        let values = [&*loaded, &*operand].map(|it| it.value(lane, words) & width);
        let source = Source::foremost(
            [&*loaded, &*operand].into_iter().filter_map(|it| it.source_of(lane, span)),
        );
        stored.set(
            lane,
            words,
            update(values[0], values[1], 0) & width,
            source.map_or(0, |_| width),
        );
        if let Some(source) = source {
            (0..words).for_each(|word| stored.sources_mut(word)[lane] = source.computed());
        }
    }
    if observer.follows_updates(atomic.operator, atomic.ty) {
        observer.updated(active, atomic, span, [loaded, operand, stored])?;
    }
    if span.space == Space::Shared {
        return lsu.write(active, span);
    } else if stored.tainted {
        lsu.write_tags(active, span);
    }
    active.counters.atomic_updates += span.lanes.size() as u64;
    Ok(lsu.global.update(span, &lsu.buffers.stored, atomic, &lsu.buffers.operand, false)?)
}
