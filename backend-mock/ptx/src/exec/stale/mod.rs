//! Lets a relaxed or volatile access to global memory take effect before writes that have already been made,
//! where the PTX memory model allows that.
//!
//! Strong writes are numbered as they are made. A block's release *publishes* those that it has made or
//! read. Each block has a *horizon*, and sees all that had been published by then. The writes after a release
//! carry the number that it had reached, and using one's value moves the reader's horizon there. A sequentially
//! consistent fence moves it to the present.
//!
//! An access can go before the last writes to its address that its block need not see. A load then finds an
//! older value. After a store or an atomic those writes are applied again, so none of them may have had its
//! result used. A block that has read or written a value never goes before it, and it misses a write only once,
//! so waiting loops end. What a warp has read or written binds the block's other warps only once some thread of
//! the block has synchronized. [Some seeds](reorders_writes) do no more than have loads miss other blocks' writes.
//!
//! That orders more than the model does, and never less: it is the operational model of "views" (Kang
//! et al., "A Promising Semantics for Relaxed-Memory Concurrency", 2017), with one number for a view.

pub(super) mod late;
mod view;
mod window;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use view::View;
use window::{Update, Version, Window, Write};

use super::{ActiveLanes, ExecResult, MemoryAccess, Observer, PreparedLaunch, WarpEvent};
use crate::alu::atomic_update;
use crate::ir::{Access, Atomic, Fence, Scope};
use crate::isa::Space;
use crate::lanes::LaneMask;
use crate::memory::{Payload, Span};
use crate::passes::Linked;
use crate::seed::arbitrary;

/// The most writes that one access goes before. Each further one is half as likely.
pub(crate) const MAX_MISSED: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct StaleValues {
    window: Window,
    /// By the block's slot.
    views: Vec<View>,
    /// The horizon with which a block starts.
    published: u64,
    /// That of memory when the launch was last resumed.
    version: u64,
    /// For each atomic whose thread is [`late`] in taking its result, what that has become.
    results: FxHashMap<u64, Option<Version>>,
}

impl StaleValues {
    pub(crate) fn of(launch: &PreparedLaunch) -> Option<Self> {
        let seed = launch.options.seed;
        applies(&launch.kernel.linked, seed)
            .then(|| Self { window: Window::new(seed), ..Self::default() })
    }

    pub(crate) fn start_block(&mut self, slot: usize) {
        self.views.resize_with(self.views.len().max(slot + 1), View::default);
        self.views[slot] = View::default();
        self.views[slot].advance(self.published);
    }

    pub(super) fn pass_barrier(&mut self, slot: usize) {
        self.views[slot].synchronize();
    }

    /// Other work that has written to memory may have passed on to any block what another has released.
    pub(crate) fn resume(&mut self, version: u64) {
        if std::mem::replace(&mut self.version, version) + 1 != version {
            self.published = self.window.released;
            self.views.iter_mut().for_each(|view| view.advance(self.published));
        }
    }
}

/// Whether `seed` does more than have loads miss other blocks' writes. Only its low two bits decide, as a
/// simulated machine passes on only those of its own seed.
pub(super) fn reorders_writes(seed: u64) -> bool {
    !seed.is_multiple_of(4)
}

/// Whether `kernel` can tell what `seed` does to the order of its accesses.
pub(super) fn applies(kernel: &Linked, seed: u64) -> bool {
    match reorders_writes(seed) {
        true => kernel.communicates || kernel.overwrites,
        false => kernel.communicates && kernel.may_load_stale,
    }
}

/// The active warp, unless it sees all that its block does.
fn viewer(active: &ActiveLanes<'_>) -> Option<usize> {
    reorders_writes(active.context.launch.options.seed).then_some(active.warp.number)
}

/// Whether this module has anything to do for an access.
#[inline(always)]
pub(super) fn concerns(active: &ActiveLanes<'_>, access: &Access) -> bool {
    active.counters.stale_values.is_some() && access.ordering.strength.scope().is_some()
}

/// Notes that the active lanes have come to a barrier.
#[inline(always)]
pub(super) fn arrive(active: &mut ActiveLanes<'_>) {
    if active.counters.stale_values.is_some() {
        late::settle(active);
    }
}

/// Notes something else by which one warp of the block can come to be ordered after another.
#[inline(always)]
pub(super) fn synchronize_block(active: &mut ActiveLanes<'_>) {
    if let Some(StaleValues { views, .. }) = &mut active.counters.stale_values {
        views[active.block.slot].synchronize();
        late::settle(active);
    }
}

/// The same for the blocks of a cluster.
pub(super) fn synchronize_cluster(active: &mut ActiveLanes<'_>) {
    let scope = if active.context.launch.together > 1 { Scope::Cluster } else { Scope::Cta };
    let (acquires, releases, is_sequential) = (true, true, true);
    fence(active, Fence { scope, acquires, releases, is_sequential, restriction: None });
}

pub(super) fn fence(active: &mut ActiveLanes<'_>, fence: Fence) {
    synchronize_block(active);
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else { return };
    let view = &mut views[active.block.slot];
    if fence.scope > Scope::Cta && fence.releases {
        view.release(window);
        if fence.is_sequential {
            view.catch_up();
        }
    }
}

/// The lanes of an access that go before some writes.
#[derive(Debug, Default)]
pub(super) struct Early {
    pub lanes: LaneMask,
    /// Those that go before a store, which may have ended the release sequence that they read from.
    before_stores: LaneMask,
    /// For each address, its lanes and the numbers of those writes, the last first.
    missed: Vec<(LaneMask, SmallVec<[u64; 2]>)>,
    /// The horizon that reading gives.
    released: u64,
}

impl Early {
    /// Tells the observer of the lanes of a `read` that it has seen, if they need an older release.
    pub(super) fn tell(
        &self,
        active: &ActiveLanes<'_>,
        observer: &mut impl Observer,
        read: &MemoryAccess<'_>,
    ) -> ExecResult {
        match self.before_stores {
            LaneMask::NONE => Ok(()),
            lanes => observer.warp_event(active, &WarpEvent::StaleRead(read, lanes)),
        }
    }
}

/// Chooses the lanes of an access that go before the writes that have left the `found` values, and gives them
/// the values from before those. If the access `writes`, [`write()`] has to follow.
#[inline(never)]
pub(super) fn go_before(
    active: &mut ActiveLanes<'_>,
    access: &Access,
    span: &Span,
    found: &mut Payload,
    writes: bool,
) -> Early {
    let (warp, mut early) = (viewer(active), Early::default());
    // What is undefined has a source, which would have to be found again.
    let can_move = !writes
        || warp.is_some() && !found.tainted && !active.is_tainted() && !access.ordering.releases;
    let seed = arbitrary(active.context.launch.options.seed, active.block.index.into());
    late::settle(active);
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else {
        return early;
    };
    let view = &mut views[active.block.slot];
    if span.space != Space::Global {
        return early;
    }
    late::pin(view, span);
    for (address, lanes) in span.by_address(span.lanes) {
        view.see_overlapping(window, address, span.bytes);
        let released = window.released_at(address);
        let mut version = Version { value: value(found, span, lanes.lowest()), released };
        let last =
            window.last_at(address).map(|(number, last)| (number, view.see(warp, number, last)));
        let ((mut number, seen), mut missed) = (last.unwrap_or_default(), SmallVec::new());
        // A plain store in between has left another value than the write did.
        while let Some(write) = window.get(number).filter(|_| can_move && number > seen)
            && write.published > view.horizon
            && (span.bytes, version.value) == (write.bytes.into(), write.latest.value)
            && if writes {
                !write.is_awaited && !write.is_fixed
            } else {
                warp.is_some() || !write.replaces
            }
            && missed.len() < MAX_MISSED
            && arbitrary(seed, number - Window::START).is_multiple_of(2)
        {
            early.before_stores |= if write.update.is_none() { lanes } else { LaneMask::NONE };
            missed.push(number);
            (number, version) = (write.earlier, write.previous);
        }
        if let Some(write) = window.get(number).filter(|_| !writes) {
            write.read();
        }
        early.released = early.released.max(version.released);
        if !missed.is_empty() {
            lanes.for_each(|lane| found.set(lane, span.words(), version.value, 0));
            early.lanes |= lanes;
            early.missed.extend(writes.then_some((lanes, missed)));
        }
    }
    view.prune(window);
    early
}

/// Notes that a load, or an atomic whose result is used, has read what `early` has given it.
pub(super) fn read(active: &mut ActiveLanes<'_>, access: &Access, span: &Span, early: &Early) {
    // A flag in shared memory is taken to order the block's warps even without fences.
    if span.space != Space::Global {
        return synchronize_block(active);
    }
    late::start(active, access, span, early);
}

/// Notes that a store, or an `atomic`, replaces the `old` values with `new` ones. For the lanes that are
/// `early`, those become what the later writes make of them.
#[inline(never)]
pub(super) fn write(
    active: &mut ActiveLanes<'_>,
    (access, atomic): (&Access, Option<&Atomic>),
    span: &Span,
    early: &Early,
    (old, new): (&Payload, &mut Payload),
) {
    let (first_thread, warp) = (active.thread(0), viewer(active));
    let is_awaited = atomic.is_some()
        && (active.context.kernel.sites[access.site as usize].is_observed
            || access.ordering.acquires);
    let Some(StaleValues { window, views, results, .. }) = &mut active.counters.stale_values else {
        return;
    };
    let view = &mut views[active.block.slot];
    if access.ordering.releases {
        view.synchronize();
        view.release(window);
    }
    if span.space != Space::Global {
        return;
    }
    // An atomic goes on with a release sequence.
    let released = view.released.max(view.horizon).max(atomic.map_or(0, |_| early.released));
    window.released = window.released.max(released);
    for (lanes, missed) in &early.missed {
        let mut version = Version { value: value(new, span, lanes.highest()), released };
        for (place, &number) in missed.iter().rev().enumerate() {
            let Some(write) = window.get(number) else { continue };
            // This access is now what is before it, and nothing can go before that.
            write.earlier = if place == 0 { 0 } else { write.earlier };
            write.previous = version;
            results.entry(number).and_modify(|result| *result = Some(version));
            if let Some(Update(update, [first, second])) = write.update {
                write.latest.value =
                    update(version.value, first.into(), second.into()) & width(span);
                write.latest.released = write.latest.released.max(version.released);
            }
            version = write.latest;
        }
        lanes.for_each(|lane| new.set(lane, span.words(), version.value, 0));
    }
    for lane in span.lanes - early.lanes {
        let (address, writer) =
            (span.address(lane), (active.block.index, (first_thread + lane) as u16));
        let previous =
            Version { value: value(old, span, lane), released: window.released_at(address) };
        let last = window.last_at(address);
        let operand = |words: &[_]| {
            let word = |&slot| {
                active.warp.registers.read(active.path.activation.base, active.constants, slot).0
                    [lane]
            };
            words[..span.words()]
                .iter()
                .rfold(0, |high: u64, slot| high << 32 | u64::from(word(slot)))
                & width(span) as u64
        };
        let write = Write {
            address,
            earlier: last.as_ref().map_or(0, |it| it.0),
            published: u64::MAX,
            site: access.site,
            bytes: span.bytes as u8,
            update: atomic.map(|it| {
                Update(
                    atomic_update(it, Space::Global),
                    it.operands.each_ref().map(|words| operand(words)),
                )
            }),
            is_awaited,
            is_fixed: atomic.is_some() && (span.bytes > 8 || old.tainted || new.tainted),
            replaces: atomic.is_none()
                && last.map_or(previous.released != 0, |it| it.1.writer != writer),
            writer,
            latest: Version { value: value(new, span, lane), released },
            previous,
        };
        window.push(write);
        view.see(warp, window.now(), &write);
    }
    view.prune(window);
}

fn value(payload: &Payload, span: &Span, lane: usize) -> u128 {
    payload.value(lane, span.words()) & width(span)
}

fn width(span: &Span) -> u128 {
    u128::MAX >> (128 - 8 * span.bytes)
}
