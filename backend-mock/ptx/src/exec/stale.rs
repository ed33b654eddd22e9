//! Lets a relaxed or volatile load of global memory find an older value than the latest, and such a store
//! take effect before the latest, where the PTX memory model allows that.
//!
//! Strong writes are numbered as they are made. Each block has a *horizon*, up to which it sees them
//! all. A release publishes the number that has been reached, the writes after it carry that number,
//! and reading one moves the reader's horizon there. A sequentially consistent fence moves it to the
//! present. A block that has read or written a value never finds an older one, and it finds a stale one
//! only once, so waiting loops end. Every block sees the writes that have left a window of the latest.
//!
//! A store to an address whose last store its block need not see can go just before that one, and so
//! leaves memory as it is. What a warp has read or written binds the block's other warps only once some
//! thread of the block has synchronized. Only some seeds [do either](reorders_writes).
//!
//! That orders more than the model does, and never less: it is the operational model of "views" (Kang
//! et al., "A Promising Semantics for Relaxed-Memory Concurrency", 2017), with one number for a view.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ActiveLanes, PreparedLaunch};
use crate::ir::{Access, Fence, Scope};
use crate::isa::Space;
use crate::lanes::LaneMask;
use crate::memory::{LINE, Payload, Span};
use crate::passes::Linked;
use crate::seed::arbitrary;

/// How many of a launch's latest strong writes a load can miss.
const WINDOW: usize = 4096;
/// A block that has caught up on more addresses one by one catches up on all.
const MAX_SEEN: usize = 256;

#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))]
struct Version {
    value: u128,
    /// The horizon of whoever reads it.
    released: u64,
}

/// A strong write.
#[derive(Clone, Copy, Debug)]
struct Write {
    address: u64,
    /// The number of the one before it at that address, or 0.
    earlier: u64,
    bytes: u32,
    /// Its block and thread.
    writer: (u32, u16),
    /// Whether it is an atomic update, which no other write can come just before.
    modifies: bool,
    latest: Version,
    previous: Option<Version>,
}

#[derive(Debug, Default)]
struct View {
    horizon: u64,
    /// What that was before the block's last strong load.
    earlier_horizon: u64,
    /// The number that had been reached at its last release.
    released: u64,
    /// For some addresses, the last write that it has made, read, or been too early for.
    seen: FxHashMap<u64, u64>,
    /// The same for each address and warp, since the block last synchronized.
    seen_by_warp: FxHashMap<(u64, usize), u64>,
}

impl View {
    fn catch_up(&mut self, now: u64) {
        (self.horizon, self.earlier_horizon) = (now, now);
        self.seen.clear();
        self.seen_by_warp.clear();
    }

    fn advance(&mut self, horizon: u64) {
        self.horizon = self.horizon.max(horizon);
        self.earlier_horizon = self.earlier_horizon.max(horizon);
    }

    /// Notes that `warp`, or else the block, has seen a write at `address`. Gives the last that it had.
    fn see(&mut self, warp: Option<usize>, address: u64, number: u64) -> u64 {
        let Some(warp) = warp else { return self.seen.insert(address, number).unwrap_or(0) };
        let own = self.seen_by_warp.insert((address, warp), number);
        own.max(self.seen.get(&address).copied()).unwrap_or(0)
    }

    /// Catches up on the writes of other sizes that overlap an access of `bytes` at `address`.
    fn see_overlapping(&mut self, window: &Window, address: u64, bytes: u32) {
        for size in (0..5).map(|log| 1 << log).filter(|size| window.sizes & !bytes & size != 0) {
            let starts = address - address % u64::from(size)..address + u64::from(bytes);
            for start in starts.step_by(size as usize).filter(|&start| start != address) {
                if let Some((number, write)) = window.last_at(start).filter(|it| it.1.bytes == size)
                {
                    self.see(None, start, number);
                    self.horizon = self.horizon.max(write.latest.released);
                }
            }
        }
    }

    fn synchronize(&mut self) {
        if !self.seen_by_warp.is_empty() {
            for ((address, _), number) in self.seen_by_warp.drain() {
                let seen = self.seen.entry(address).or_default();
                *seen = number.max(*seen);
            }
        }
    }

    fn keep_small(&mut self, now: u64) {
        if self.seen.len() + self.seen_by_warp.len() > MAX_SEEN {
            self.synchronize();
        }
        if self.seen.len() > MAX_SEEN {
            self.catch_up(now);
        }
    }
}

/// The latest strong writes.
#[derive(Debug, Default)]
struct Window {
    writes: VecDeque<Write>,
    /// How many there have been before them.
    forgotten: u64,
    /// The number of the last at each address.
    last: FxHashMap<u64, u64>,
    /// The lines in which a forgotten write may have released a flag.
    flags: FxHashSet<u64>,
    /// The sizes of all writes so far, each of which is a bit.
    sizes: u32,
    /// The furthest horizon that any of them has given its readers.
    released: u64,
}

impl Window {
    /// Numbers start at 2, so that a release before any write publishes more than none does.
    const START: u64 = 1;

    /// The number of the latest write.
    fn now(&self) -> u64 {
        Self::START + self.forgotten + self.writes.len() as u64
    }

    fn get(&self, number: u64) -> Option<&Write> {
        self.writes.get(number.checked_sub(Self::START + self.forgotten + 1)? as usize)
    }

    fn last_at(&self, address: u64) -> Option<(u64, &Write)> {
        let number = *self.last.get(&address)?;
        Some((number, self.get(number)?))
    }

    /// The horizon of whoever reads `address`, if no write in the window is to it. It says only whether
    /// anything has been released.
    fn released_at(&self, address: u64) -> u64 {
        if self.flags.contains(&(address / LINE as u64)) { Self::START } else { 0 }
    }

    fn push(&mut self, write: Write) {
        if self.writes.len() == WINDOW
            && let Some(Write { address, latest, .. }) = self.writes.pop_front()
        {
            self.forgotten += 1;
            if self.last.get(&address) == Some(&(Self::START + self.forgotten)) {
                self.last.remove(&address);
                self.flags.extend((latest.released != 0).then_some(address / LINE as u64));
            }
        }
        self.sizes |= write.bytes;
        self.released = self.released.max(write.latest.released);
        self.writes.push_back(write);
        self.last.insert(write.address, self.now());
    }
}

#[derive(Debug, Default)]
pub(crate) struct StaleValues {
    window: Window,
    /// By the block's slot.
    views: Vec<View>,
    /// The horizon with which a block starts.
    published: u64,
    /// That of memory when the launch was last resumed.
    version: u64,
}

impl StaleValues {
    pub(crate) fn of(launch: &PreparedLaunch) -> Option<Self> {
        applies(&launch.kernel.linked, launch.options.seed).then(Self::default)
    }

    pub(crate) fn start_block(&mut self, slot: usize) {
        self.views.resize_with(self.views.len().max(slot + 1), View::default);
        self.views[slot] = View::default();
        self.views[slot].advance(self.published);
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

/// Whether [`load`] or [`write()`] has anything to do for an access.
#[inline(always)]
pub(super) fn concerns(active: &ActiveLanes<'_>, access: &Access) -> bool {
    active.counters.stale_values.is_some() && access.ordering.strength.scope().is_some()
}

/// Notes something by which one warp of the block can come to be ordered after another.
#[inline(always)]
pub(super) fn synchronize_block(active: &mut ActiveLanes<'_>) {
    if let Some(StaleValues { views, .. }) = &mut active.counters.stale_values {
        views[active.block.slot].synchronize();
    }
}

pub(super) fn fence(active: &mut ActiveLanes<'_>, fence: Fence) {
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else { return };
    let view = &mut views[active.block.slot];
    view.synchronize();
    if fence.scope > Scope::Cta && fence.releases {
        view.released = window.now();
    }
    if fence.scope > Scope::Cta && fence.is_sequential {
        view.catch_up(window.now());
    }
}

/// Replaces some of the values that have been `loaded` by older ones.
#[inline(never)]
pub(super) fn load(
    active: &mut ActiveLanes<'_>,
    access: &Access,
    span: &Span,
    loaded: &mut Payload,
) {
    let warp = viewer(active);
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else {
        return;
    };
    let (view, words) = (&mut views[active.block.slot], span.words());
    // If the load before it has been put off, the block's last load is not that one.
    let overtakes = active.context.kernel.sites[access.site as usize].overtakes
        && active.warp.reordering.postponed.is_none();
    let horizon = if overtakes { view.earlier_horizon } else { view.horizon };
    view.earlier_horizon = view.horizon;
    let seed = arbitrary(active.context.launch.options.seed, active.block.index.into());
    for (address, lanes) in span.by_address(span.lanes).filter(|_| span.space == Space::Global) {
        view.see_overlapping(window, address, span.bytes);
        let Some((mut number, last)) = window.last_at(address) else {
            view.horizon = view.horizon.max(window.released_at(address));
            continue;
        };
        let visible = horizon.max(view.see(warp, address, number));
        let mut found = Version { value: value(loaded, span, lanes.lowest()), ..last.latest };
        // A plain store in between has left another value than the write did.
        while let Some(write) = window.get(number).filter(|_| number > visible)
            && (span.bytes, found.value) == (write.bytes, write.latest.value)
            && let Some(previous) = write.previous
            && arbitrary(seed, number - Window::START).is_multiple_of(2)
        {
            (number, found) = (write.earlier, previous);
            lanes.for_each(|lane| loaded.set(lane, words, found.value, 0));
        }
        view.horizon = view.horizon.max(found.released);
    }
    view.keep_small(window.now());
}

/// Chooses the lanes whose stores go before those that have left the `old` values.
#[inline(never)]
pub(super) fn overwritten(
    active: &mut ActiveLanes<'_>,
    access: &Access,
    span: &Span,
    old: &Payload,
) -> LaneMask {
    let (warp, mut chosen) = (viewer(active), LaneMask::NONE);
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else {
        return chosen;
    };
    if warp.is_none() || span.space != Space::Global || access.ordering.releases {
        return chosen;
    }
    let view = &mut views[active.block.slot];
    let seed = arbitrary(!active.context.launch.options.seed, active.block.index.into());
    for (address, lanes) in span.by_address(span.lanes) {
        if let Some((number, last)) = window.last_at(address)
            && number > view.horizon.max(view.see(warp, address, number))
            && !last.modifies
            && (span.bytes, value(old, span, lanes.lowest())) == (last.bytes, last.latest.value)
            && arbitrary(seed, number).is_multiple_of(2)
        {
            view.see_overlapping(window, address, span.bytes);
            chosen |= lanes;
        }
    }
    view.keep_small(window.now());
    chosen
}

/// Notes that a store, or an atomic that `modifies`, replaces the `old` values with `new` ones.
#[inline(never)]
pub(super) fn write(
    active: &mut ActiveLanes<'_>,
    access: &Access,
    span: &Span,
    [old, new]: [&Payload; 2],
    modifies: bool,
) {
    let (first_thread, warp) = (active.thread(0), viewer(active));
    let has_narrow_scopes = active.context.kernel.synchronization.has_narrow_scopes;
    let Some(StaleValues { window, views, .. }) = &mut active.counters.stale_values else {
        return;
    };
    let view = &mut views[active.block.slot];
    if access.ordering.releases {
        view.released = window.now();
    }
    // A flag in shared memory is taken to order the block's warps even without fences.
    if access.ordering.releases || span.space != Space::Global {
        view.synchronize();
    }
    for lane in span.lanes.filter(|_| span.space == Space::Global) {
        let (address, writer) =
            (span.address(lane), (active.block.index, (first_thread + lane) as u16));
        view.see_overlapping(window, address, span.bytes);
        let last = window.last_at(address);
        let released = last.map_or_else(|| window.released_at(address), |it| it.1.latest.released);
        if modifies {
            view.horizon = view.horizon.max(released);
        }
        // The race check knows only the latest release sequence of a flag, which another thread's store ends.
        let continues = modifies || last.map_or(released == 0, |it| it.1.writer == writer);
        let has_none = warp.is_some() && released == 0 && !has_narrow_scopes;
        let previous =
            (continues || has_none).then(|| Version { value: value(old, span, lane), released });
        let latest =
            Version { value: value(new, span, lane), released: view.released.max(view.horizon) };
        let earlier = last.map_or(0, |(number, _)| number);
        let bytes = span.bytes;
        window.push(Write { address, earlier, bytes, writer, modifies, latest, previous });
        view.see(warp, address, window.now());
    }
    view.keep_small(window.now());
}

fn value(payload: &Payload, span: &Span, lane: usize) -> u128 {
    payload.value(lane, span.words()) & u128::MAX >> (128 - 8 * span.bytes)
}
