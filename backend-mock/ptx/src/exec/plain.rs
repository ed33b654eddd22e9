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
use crate::passes::{Burst, Transfer};
use crate::shadow::AccessibleRange;

/// What makes plain accesses. None of its registers may be tainted, or have a referent to follow.
pub(super) trait Plain: Copy {
    const EFFECT: Effect;

    fn access(&self) -> &Access;

    /// How far it goes on past the end of that access.
    #[inline(always)]
    fn reach(self) -> u32 {
        0
    }

    /// Makes it at `target`, with `N` bytes for each lane, unless something is undefined. Says whether it has.
    fn make<const N: usize>(
        self,
        interpreter: &mut Interpreter<'_, impl Observer>,
        target: MemoryAccess<'_>,
    ) -> ExecResult<bool>;
}

impl<O: Observer> Interpreter<'_, O> {
    /// Makes an access if it is plain, and says so.
    #[inline(always)]
    pub(super) fn try_plain(
        &mut self,
        wide: Wide,
        plain: impl Plain,
        lanes: LaneMask,
    ) -> ExecResult<bool> {
        wide_fn! {
            #[inline(never)]
            fn run<const SHARED: bool, const N: usize>(
                this: &mut Interpreter<'_, impl Observer>,
                wide: Wide,
                plain: impl Plain,
                lanes: LaneMask,
            ) -> ExecResult<bool> {
                this.try_in::<N, _>(if SHARED { Space::Shared } else { Space::Global }, wide, plain, lanes)
            }
        }
        if self.active.is_held_back() {
            return Ok(false);
        }
        let access = plain.access();
        let is_shared = match access.space {
            None => self.active.read(access.base.plus(1)).0[lanes.lowest()] == window::SHARED,
            space => space == Some(Space::Shared),
        };
        // SAFETY: `wide` proves that the processor has the features.
        sized!(access.bytes, |N| unsafe {
            match is_shared {
                true => run::<true, N>(self, wide, plain, lanes),
                false => run::<false, N>(self, wide, plain, lanes),
            }
        })
    }

    #[inline(always)]
    fn try_in<const N: usize, P: Plain>(
        &mut self,
        space: Space,
        wide: Wide,
        plain: P,
        lanes: LaneMask,
    ) -> ExecResult<bool> {
        let (active, access, is_shared) =
            (&mut self.active, plain.access(), space == Space::Shared);
        let (mut base, offset) = (0, access.offset as u32);
        if access.wide {
            let uppers = active.read(access.base.plus(1));
            let upper = uppers.0[lanes.lowest()];
            if !uppers.lanes_on(Some(wide), [upper; 4], &VectorRegister::ZERO).includes(lanes) {
                return Ok(false);
            }
            base = if is_shared { 0 } else { u64::from(upper) << 32 };
        }
        let span = &Span::displaced(
            Some(wide),
            space,
            base,
            active.read(access.base),
            offset,
            lanes,
            N as u32,
        );
        // The offset must leave every lane's upper half as it is.
        let carries = |lower: u32| lower < offset;
        let keeps_upper =
            if access.offset < 0 { carries(span.highest) } else { !carries(span.lowest) };
        if access.wide && !keeps_upper || !span.aligned || !is_shared && base < GLOBAL_START {
            return Ok(false);
        }
        let Some(range) = span.extended(plain.reach()) else { return Ok(false) };
        let Some(region) = active.region_of(access, lanes, range, is_shared, P::EFFECT.writes())
        else {
            return Ok(false);
        };
        let target = MemoryAccess::new(access, P::EFFECT, span, Some(region));
        plain.make::<N>(self, MemoryAccess { space, is_strong: false, ..target })
    }

    /// Counts an access that has been made.
    #[inline(always)]
    fn account(&mut self, MemoryAccess { access, space, span, region, .. }: MemoryAccess<'_>) {
        if space == Space::Global && !span.contiguous {
            self.active.count_sectors(span, region);
        }
        if span.is_scattered() {
            self.active.charge_access(access, span);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Load<'a>(pub &'a Transfer);

impl Plain for Load<'_> {
    const EFFECT: Effect = Effect::Read;

    #[inline(always)]
    fn access(&self) -> &Access {
        &self.0.access
    }

    #[inline(always)]
    fn make<const N: usize>(
        self,
        interpreter: &mut Interpreter<'_, impl Observer>,
        target: MemoryAccess<'_>,
    ) -> ExecResult<bool> {
        let Interpreter { active, lsu, observer, .. } = interpreter;
        let (span, loaded, launch) = (target.span, &mut lsu.buffers.loaded, active.context.launch);
        if target.space == Space::Shared {
            lsu.shared.read_shared::<N>(span, loaded);
        } else {
            // Neighbouring blocks mostly read neighbouring elements.
            let (tracks, ahead) = (launch.tracking.unwritten_memory, N * launch.threads);
            lsu.global.read_sized::<N>(span, loaded, tracks, ahead);
        }
        if loaded.tainted {
            return Ok(false);
        }
        observer.access(active, &target)?;
        let mut file = active.file();
        for (word, &slot) in self.0.words[..N.div_ceil(4)].iter().enumerate() {
            file.write(slot, &loaded.words[word], span.lanes);
        }
        interpreter.account(target);
        Ok(true)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Store<'a>(pub &'a Transfer);

impl Plain for Store<'_> {
    const EFFECT: Effect = Effect::Write;

    #[inline(always)]
    fn access(&self) -> &Access {
        &self.0.access
    }

    #[inline(always)]
    fn make<const N: usize>(
        self,
        interpreter: &mut Interpreter<'_, impl Observer>,
        target: MemoryAccess<'_>,
    ) -> ExecResult<bool> {
        let Interpreter { active, lsu, observer, .. } = interpreter;
        let (span, values, is_shared) =
            (target.span, &mut lsu.buffers.stored, target.space == Space::Shared);
        values.tainted = false;
        for (word, &slot) in self.0.words[..N.div_ceil(4)].iter().enumerate() {
            values.words[word] = *active.read(slot);
        }
        let stored = Stored { values, old: if is_shared { &*lsu.shared } else { &lsu.global } };
        active.count_change(stored, span);
        observer.access(active, &MemoryAccess { stored: Some(stored), ..target })?;
        match is_shared {
            true => lsu.shared.write_sized::<N>(span, values),
            false => lsu.global.write_sized::<N>(span, values)?,
        }
        interpreter.account(target);
        Ok(true)
    }
}

/// It fetches the values of all its loads into [their places](super::lsu::Buffers::fetched).
impl Plain for &Burst {
    const EFFECT: Effect = Effect::Read;

    #[inline(always)]
    fn access(&self) -> &Access {
        &self.access
    }

    #[inline(always)]
    fn reach(self) -> u32 {
        self.reach
    }

    #[inline(always)]
    fn make<const N: usize>(
        self,
        interpreter: &mut Interpreter<'_, impl Observer>,
        target: MemoryAccess<'_>,
    ) -> ExecResult<bool> {
        let Interpreter { active, lsu, observer, .. } = interpreter;
        let (span, fetched) = (target.span, &mut lsu.buffers.fetched);
        if fetched.len() < self.room() {
            fetched.resize(self.room(), VectorRegister::ZERO);
        }
        let loads =
            self.loads.iter().map(|load| (load.displacement as usize, usize::from(load.place)));
        // The scheduler counts other reads of global memory one by one, whatever the observer says.
        let is_immutable = |region: &AccessibleRange| region.immutable;
        let is_done = match target.space {
            Space::Shared => N >= 4 && lsu.shared.read_burst::<N>(span, self.reach, loads, fetched),
            _ => {
                target.region.is_some_and(is_immutable)
                    && lsu.global.read_burst::<N>(span, self.reach, loads, fetched)
            }
        } && observer.burst(active, &target, self);
        if is_done && span.is_scattered() {
            self.loads.iter().for_each(|_| active.charge_access(&self.access, span));
        }
        Ok(is_done)
    }
}
