//! The load/store unit, which moves words between a warp's registers and memory.

use super::address::Target;
use super::segments::StridePredictor;
use super::warpgroup::ProductBuffers;
use super::{ActiveLanes, Effect, ExecResult, MemoryAccess, Observer, Stored, pointers};
use crate::analysis::Action;
use crate::ir::Access;
use crate::isa::Space;
use crate::lanes::{LaneMask, Slot, VectorRegister, widest};
use crate::memory::{Cause, Global, LOW_BITS, Payload, Scratchpad, Source, Span};
use crate::memory::{StoredSymbols, Symbol, Tag, complete};
use crate::seed::arbitrary;
use crate::shadow::Taint;
use crate::tensor::Workspace;

/// The values that are on their way between registers and memory.
#[derive(Debug, Default)]
pub(super) struct Buffers {
    pub loaded: Payload,
    pub stored: Payload,
    /// An atomic update's first operand.
    pub operand: Payload,
    /// The places of [bursts](crate::passes::Burst).
    pub fetched: Vec<VectorRegister>,
    pub matrices: Option<Box<Workspace>>,
    pub products: Option<Box<ProductBuffers>>,
    pub strides: StridePredictor,
}

#[derive(Debug)]
pub(super) struct LoadStoreUnit<'a> {
    pub global: Global<'a>,
    pub shared: &'a mut Scratchpad,
    pub buffers: &'a mut Buffers,
}

impl LoadStoreUnit<'_> {
    /// Reads into [`Buffers::loaded`], in view of the observer.
    #[inline(always)]
    pub(super) fn load(
        &mut self,
        active: &mut ActiveLanes<'_>,
        observer: &mut impl Observer,
        access: &Access,
        target: &Target<'_>,
    ) -> ExecResult {
        observer.access(active, &target.access(access, Effect::Read))?;
        self.read_traced(active, Some(access.site), &target.span);
        if access.ordering.strength.scope().is_some() {
            active.warp.spin.read(active.path.pc, &target.span, &self.buffers.loaded);
        }
        Ok(())
    }

    /// Writes from [`Buffers::stored`], in view of the observer.
    #[inline(never)]
    pub(super) fn store(
        &mut self,
        active: &mut ActiveLanes<'_>,
        observer: &mut impl Observer,
        access: &Access,
        target: &Target<'_>,
    ) -> ExecResult {
        widest!({
            let (span, values) = (&target.span, &self.buffers.stored);
            let stored = match span.space {
                Space::Local => None,
                Space::Shared => Some(Stored { values, old: self.shared }),
                _ => Some(Stored { values, old: &self.global }),
            };
            stored.iter().for_each(|&stored| active.count_change(stored, span));
            let event = MemoryAccess { stored, ..target.access(access, Effect::Write) };
            observer.access(active, &event)?;
            self.write(active, span)
        })
    }

    /// The lanes of `span` in which memory already holds what [`Buffers::stored`] does.
    #[inline(always)]
    pub(super) fn unchanged_lanes(
        &mut self,
        active: &mut ActiveLanes<'_>,
        span: &Span,
    ) -> LaneMask {
        self.read(active, span);
        self.buffers.stored.same_as(&self.buffers.loaded, span)
    }

    /// Like [`read`](Self::read), and finds where what is undefined comes from. For bytes that were never
    /// written, that is the access at `site`.
    #[inline(always)]
    pub(super) fn read_traced(
        &mut self,
        active: &mut ActiveLanes<'_>,
        site: Option<u32>,
        span: &Span,
    ) {
        self.read(active, span);
        if self.buffers.loaded.tainted {
            self.read_tags(active, site, span);
        }
    }

    /// Reads into [`Buffers::loaded`].
    #[inline(always)]
    pub(super) fn read(&mut self, active: &mut ActiveLanes<'_>, span: &Span) {
        let (into, launch) = (&mut self.buffers.loaded, active.context.launch);
        let scratchpad = match span.space {
            Space::Shared => &*self.shared,
            Space::Local => {
                active.warp.grow_stacks(active.context, span.extent().end);
                &active.warp.stacks
            }
            Space::Parameter => &launch.parameters,
            Space::Global | Space::Constant => {
                return self.global.read(span, into, launch.tracking.unwritten_memory);
            }
        };
        scratchpad.read(span, into);
    }

    /// Writes from [`Buffers::stored`].
    #[inline(always)]
    pub(super) fn write(&mut self, active: &mut ActiveLanes<'_>, span: &Span) -> ExecResult {
        if self.buffers.stored.tainted {
            self.write_tags(active, span);
        }
        let scratchpad = match span.space {
            Space::Shared => &mut *self.shared,
            Space::Local => {
                active.warp.grow_stacks(active.context, span.extent().end);
                &mut active.warp.stacks
            }
            _ => return Ok(self.global.write(span, &self.buffers.stored)?),
        };
        scratchpad.write(span, &self.buffers.stored);
        Ok(())
    }

    /// Copies registers into [`Buffers::stored`].
    #[inline(always)]
    pub(super) fn stage(&mut self, active: &ActiveLanes<'_>, words: &[Slot]) {
        let stored = &mut self.buffers.stored;
        stored.tainted = false;
        for (index, &slot) in words.iter().enumerate() {
            stored.words[index] = *active.read(slot);
            if active.is_tainted() {
                let taint = active.taint(slot);
                stored.undefined[index] = taint.map_or(VectorRegister::ZERO, |taint| taint.bits);
                if let Some(taint) = taint {
                    (*stored.sources_mut(index), stored.tainted) = (taint.sources, true);
                }
            }
        }
    }

    /// Copies [`Buffers::loaded`] into registers.
    #[inline(always)]
    pub(super) fn write_back(&self, active: &mut ActiveLanes<'_>, span: &Span, words: &[Slot]) {
        let (base, loaded) = (active.path.activation.base, &self.buffers.loaded);
        for (index, &slot) in words.iter().enumerate().take(span.words()) {
            let taint = loaded.tainted.then(|| self.loaded_taint(index));
            let value = &loaded.words[index];
            active.warp.registers.write(base, slot, value, taint.as_deref(), span.lanes);
        }
        if active.action_at(active.path.pc) == Some(Action::Load) {
            pointers::load(active, self, span, words);
        }
    }

    /// The taint of word number `word` of [`Buffers::loaded`], in the lanes that have loaded it.
    #[cold]
    pub(super) fn loaded_taint(&self, word: usize) -> Box<Taint> {
        let loaded = &self.buffers.loaded;
        Box::new(Taint { bits: loaded.undefined[word], sources: loaded.sources(word) })
    }

    #[cold]
    fn read_tags(&mut self, active: &ActiveLanes<'_>, site: Option<u32>, span: &Span) {
        let loaded = &mut self.buffers.loaded;
        for word in 0..span.words() {
            for lane in loaded.undefined_lanes(span, word) {
                let address = span.address(lane) + 4 * word as u64;
                let tag = match span.space {
                    Space::Shared => self.shared.tag(span, lane, word),
                    Space::Local => active.warp.stacks.tag(span, lane, word),
                    _ => self.global.tag(address),
                };
                let (undefined, shift) = (&mut loaded.undefined[word].0[lane], span.shift(lane));
                let tag = tag.unwrap_or_default().read(*undefined << shift);
                *undefined = tag.bits >> shift;
                let bits = *undefined & span.word_mask();
                let source = match site.filter(|_| tag.source.cause == Cause::Unknown) {
                    Some(site) => Source {
                        is_computed: tag.source.is_computed,
                        ..first_read(active, site, span.space, address, lane, bits)
                    },
                    None => tag.source,
                };
                let mut symbols = complete(tag.symbols.load(bits, shift), source.symbols);
                symbols[span.bytes.min(4).ilog2() as usize + 1..].fill(Symbol::NONE);
                loaded.sources_mut(word)[lane] = Source { symbols, ..source };
            }
        }
    }

    /// Lets memory know where what is undefined in [`Buffers::stored`] comes from.
    #[cold]
    pub(super) fn write_tags(&mut self, active: &mut ActiveLanes<'_>, span: &Span) {
        let stored = &self.buffers.stored;
        for word in 0..span.words() {
            for lane in stored.undefined_lanes(span, word) {
                let (source, shift) = (stored.source(word, lane), span.shift(lane));
                let (bits, mask) = (stored.undefined[word].0[lane], span.word_mask());
                let value = stored.words[word].0[lane];
                let symbols = StoredSymbols::new(source.symbols, [value, bits, mask], shift);
                let tag = Tag { bits: (bits & mask) << shift, source, symbols };
                match span.space {
                    Space::Shared => self.shared.put_tag(span, lane, word, tag),
                    Space::Local => active.warp.stacks.put_tag(span, lane, word, tag),
                    _ => {
                        let address = span.address(lane) + 4 * word as u64;
                        self.global.put_tag(address, span.word_mask() << shift, tag);
                    }
                }
            }
        }
    }
}

/// The source of the `undefined` bits that a lane reads at `address`, where nothing has stored them.
fn first_read(
    active: &ActiveLanes<'_>,
    site: u32,
    space: Space,
    address: u64,
    lane: usize,
    undefined: u32,
) -> Source {
    let first = address + u64::from(undefined.trailing_zeros() / 8);
    let source =
        active.warp.registers.taints.source(Cause::Unwritten { site, space, address: first }, lane);
    // All who read the same unwritten bytes get the same unknown.
    let memory = match space {
        Space::Global => 0,
        Space::Shared => u64::from(source.launch) << 32 | u64::from(source.block),
        _ => return source,
    };
    let symbol = Symbol::unknown(arbitrary(memory, address));
    let symbols = LOW_BITS.map(|low| if undefined & low == low { symbol } else { Symbol::NONE });
    Source { symbols, ..source }
}
