//! Which writes a block can no longer come before.

use rustc_hash::FxHashMap;

use super::window::{Window, Write};
use crate::ir::Pc;
use crate::lanes::LaneMask;
use crate::memory::Span;

/// A view is rid of what has left the window whenever it has doubled, from this size on.
const MIN_PRUNED: usize = 64;

/// A strong read whose result its lanes may not have used yet. Until they do, it orders nothing.
#[derive(Debug)]
pub(super) struct InFlight {
    pub warp: usize,
    pub lanes: LaneMask,
    pub pc: Pc,
    pub site: u32,
    /// The horizon that it gives.
    pub released: u64,
    /// Where it has read, if the seed may have it be late.
    pub span: Option<Box<Span>>,
    /// The number that had been reached after it.
    pub now: u64,
    /// How many releases its block had made.
    pub releases: u64,
    /// Whether its block has accessed that place since.
    pub is_pinned: bool,
    /// Whether its lanes are letting others run before they take its result.
    pub is_late: bool,
}

#[derive(Debug, Default)]
pub(super) struct View {
    pub horizon: u64,
    /// The number that had been reached at its last release.
    pub released: u64,
    pub releases: u64,
    /// For some addresses, the last write that it has made, read, or been too early for.
    seen: FxHashMap<u64, u64>,
    /// The same for each address and warp, since the block last synchronized.
    seen_by_warp: FxHashMap<(u64, usize), u64>,
    /// The writes that it has seen since its last release, and that had not been published.
    unpublished: Vec<u64>,
    /// How much it had after it was last pruned.
    kept: usize,
    pub in_flight: Vec<InFlight>,
}

impl View {
    pub(super) fn advance(&mut self, horizon: u64) {
        self.horizon = self.horizon.max(horizon);
    }

    /// Notes that `warp`, or else the block, has seen a write. Gives the last that it had at that address.
    pub(super) fn see(&mut self, warp: Option<usize>, number: u64, write: &Write) -> u64 {
        let address = write.address;
        let before = match warp {
            Some(warp) => self
                .seen_by_warp
                .insert((address, warp), number)
                .max(self.seen.get(&address).copied()),
            None => self.seen.insert(address, number),
        };
        self.unpublished
            .extend((write.published == u64::MAX && before != Some(number)).then_some(number));
        before.unwrap_or(0)
    }

    /// Catches up on the writes of other sizes that overlap an access of `bytes` at `address`.
    pub(super) fn see_overlapping(&mut self, window: &mut Window, address: u64, bytes: u32) {
        let others = window.sizes & !bytes;
        for size in (0..5).map(|log| 1 << log).filter(|size| others & size != 0) {
            let starts = address - address % u64::from(size)..address + u64::from(bytes);
            for start in starts.step_by(size as usize) {
                if let Some((number, write)) =
                    window.last_at(start).filter(|it| u32::from(it.1.bytes) == size)
                {
                    write.is_fixed = true;
                    self.see(None, number, write);
                    self.advance(write.latest.released);
                }
            }
        }
    }

    pub(super) fn synchronize(&mut self) {
        if !self.seen_by_warp.is_empty() {
            for ((address, _), number) in self.seen_by_warp.drain() {
                let seen = self.seen.entry(address).or_default();
                *seen = number.max(*seen);
            }
        }
    }

    /// Publishes all that the block has seen.
    pub(super) fn release(&mut self, window: &mut Window) {
        (self.released, self.releases) = (window.now(), self.releases + 1);
        for number in self.unpublished.drain(..) {
            if let Some(write) = window.get(number) {
                write.published = write.published.min(self.released);
            }
        }
    }

    /// Follows a release, so that the horizon includes all that the block has seen.
    pub(super) fn catch_up(&mut self) {
        self.horizon = self.released;
        self.seen.clear();
        self.seen_by_warp.clear();
    }

    pub(super) fn prune(&mut self, window: &mut Window) {
        if self.len() > MIN_PRUNED.max(2 * self.kept) {
            // What is before a write that has left the window is out of reach too.
            let mut matters =
                |number| window.get(number).is_some_and(|it| it.published > self.horizon);
            self.seen.retain(|_, number| matters(*number));
            self.seen_by_warp.retain(|_, number| matters(*number));
            self.unpublished.sort_unstable();
            self.unpublished.dedup();
            self.unpublished.retain(|&number| matters(number));
            self.kept = self.len();
        }
    }

    fn len(&self) -> usize {
        self.seen.len() + self.seen_by_warp.len() + self.unpublished.len()
    }
}
