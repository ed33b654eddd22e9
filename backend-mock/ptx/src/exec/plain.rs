//! The short way for a *plain* load or store, which nearly all are: a weak one, of defined values, that
//! stays inside one region of global or shared memory. Any other is left, untouched, to
//! [`transfer`](super::transfer).
//!
//! It is compiled for each size and each of those state spaces, with the observer inlined.

use super::interpreter::Interpreter;
use super::{Effect, ExecResult, MemoryAccess, Observer, Stored};
use crate::ir::{Access, GLOBAL_START, window};
use crate::isa::Space;
use crate::lanes::simd::{Wide, wide_fn};
use crate::lanes::{LaneMask, VectorRegister};
use crate::memory::{Span, sized};
use crate::passes::Transfer;
use crate::shadow::AccessibleRange;

impl<O: Observer> Interpreter<'_, O> {
    /// Makes an access if it is plain, and says so. None of its registers may be tainted, or have a referent
    /// to follow.
    #[inline(always)]
    pub(super) fn try_plain<const STORES: bool>(
        &mut self,
        wide: Wide,
        transfer: &Transfer,
        lanes: LaneMask,
    ) -> ExecResult<bool> {
        wide_fn! {
            #[inline(never)]
            fn run<const STORES: bool, const SHARED: bool, const N: usize>(
                this: &mut Interpreter<'_, impl Observer>,
                wide: Wide,
                transfer: &Transfer,
                lanes: LaneMask,
            ) -> ExecResult<bool> {
                this.try_in::<STORES, SHARED, N>(wide, transfer, lanes)
            }
        }
        let access = &transfer.access;
        let is_shared = match access.space {
            None => self.active.read(access.base.plus(1)).0[lanes.lowest()] == window::SHARED,
            space => space == Some(Space::Shared),
        };
        // SAFETY: `wide` proves that the processor has the features.
        sized!(access.bytes, |N| unsafe {
            match is_shared {
                true => run::<STORES, true, N>(self, wide, transfer, lanes),
                false => run::<STORES, false, N>(self, wide, transfer, lanes),
            }
        })
    }

    #[inline(always)]
    fn try_in<const STORES: bool, const SHARED: bool, const N: usize>(
        &mut self,
        wide: Wide,
        transfer: &Transfer,
        lanes: LaneMask,
    ) -> ExecResult<bool> {
        let (active, access) = (&mut self.active, &transfer.access);
        let (space, offset) =
            (if SHARED { Space::Shared } else { Space::Global }, access.offset as u32);
        let mut base = 0;
        if access.wide {
            let uppers = active.read(access.base.plus(1));
            let upper = uppers.0[lanes.lowest()];
            if !uppers.lanes_on(Some(wide), [upper; 4], &VectorRegister::ZERO).includes(lanes) {
                return Ok(false);
            }
            base = if SHARED { 0 } else { u64::from(upper) << 32 };
        }
        let lowers = active.read(access.base);
        let span = &Span::displaced(Some(wide), space, base, lowers, offset, lanes, N as u32);
        // The offset must leave every lane's upper half as it is.
        let carries = |lower: u32| lower < offset;
        let keeps_upper = match access.offset {
            0.. => !carries(span.lowest),
            _ => carries(span.highest),
        };
        if access.wide && !keeps_upper || !span.aligned || !SHARED && base < GLOBAL_START {
            return Ok(false);
        }
        let Some(region) = active.region_of(access, span, SHARED, STORES) else { return Ok(false) };
        if !span.contiguous && !SHARED {
            active.count_sectors(span, Some(region));
        }
        if STORES {
            self.store::<SHARED, N>(transfer, span, region)?;
        } else if !self.load::<SHARED, N>(transfer, span, region)? {
            return Ok(false);
        }
        if span.is_scattered() {
            self.active.charge_access(access, span);
        }
        Ok(true)
    }

    /// Says whether it has found defined values.
    #[inline(always)]
    fn load<const SHARED: bool, const N: usize>(
        &mut self,
        Transfer { access, words }: &Transfer,
        span: &Span,
        region: &AccessibleRange,
    ) -> ExecResult<bool> {
        let Self { active, lsu, observer, .. } = self;
        let (loaded, launch) = (&mut lsu.buffers.loaded, active.context.launch);
        if SHARED {
            lsu.shared.read_shared::<N>(span, loaded);
        } else {
            // Neighbouring blocks mostly read neighbouring elements.
            let (tracks, ahead) = (launch.tracking.unwritten_memory, N * launch.threads);
            lsu.global.read_sized::<N>(span, loaded, tracks, ahead);
        }
        if loaded.tainted {
            return Ok(false);
        }
        observer.access(active, &event::<SHARED>(access, Effect::Read, span, region))?;
        let mut file = active.file();
        for (word, &slot) in words[..N.div_ceil(4)].iter().enumerate() {
            file.write(slot, &loaded.words[word], span.lanes);
        }
        Ok(true)
    }

    #[inline(always)]
    fn store<const SHARED: bool, const N: usize>(
        &mut self,
        Transfer { access, words }: &Transfer,
        span: &Span,
        region: &AccessibleRange,
    ) -> ExecResult {
        let Self { active, lsu, observer, .. } = self;
        let values = &mut lsu.buffers.stored;
        values.tainted = false;
        for (word, &slot) in words[..N.div_ceil(4)].iter().enumerate() {
            values.words[word] = *active.read(slot);
        }
        let stored = Stored { values, old: if SHARED { &*lsu.shared } else { &lsu.global } };
        if active.context.kernel.polls {
            active.counters.changes += u64::from(stored.unchanged(span) != span.lanes);
        }
        let event = event::<SHARED>(access, Effect::Write, span, region);
        observer.access(active, &MemoryAccess { stored: Some(stored), ..event })?;
        match SHARED {
            true => lsu.shared.write_sized::<N>(span, values),
            false => lsu.global.write_sized::<N>(span, values)?,
        }
        Ok(())
    }
}

/// What the observer is told.
#[inline(always)]
fn event<'a, const SHARED: bool>(
    access: &'a Access,
    effect: Effect,
    span: &'a Span,
    region: &'a AccessibleRange,
) -> MemoryAccess<'a> {
    let space = if SHARED { Space::Shared } else { Space::Global };
    MemoryAccess {
        space,
        is_strong: false,
        ..MemoryAccess::new(access, effect, span, Some(region))
    }
}
