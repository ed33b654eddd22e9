//! Which earlier accesses happen before what a block's threads do now.
//!
//! Whole-block and whole-warp barriers, which are nearly all synchronization, are one number each.
//! Only fences, flags and partial barriers need [`Clock`]s.

use smallvec::{SmallVec, smallvec};

use super::clock::{Clock, Party, Time};
use crate::lanes::{Column, LaneMask, WARP};
use crate::program::Scope;

/// What a thread has learned from others, or what a barrier carries from some threads to others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Knowledge {
    /// What it may rely on in any access.
    pub(super) acquired: Clock,
    /// Also what the flags that it has read vouch for. Until a fence, a weak load from global memory
    /// could still find an older value in its multiprocessor's cache.
    pub(super) observed: Clock,
    /// What its fences have made ready for a flag to carry, to its block and to the device.
    pub(super) released: Release,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Release {
    pub to_block: Clock,
    pub to_device: Clock,
}

impl Release {
    fn absorb(&mut self, other: &Self) {
        absorb_both([&mut self.to_block, &mut self.to_device], [&other.to_block, &other.to_device]);
    }
}

impl Knowledge {
    pub(crate) fn absorb(&mut self, other: &Self) {
        absorb_both([&mut self.acquired, &mut self.observed], [&other.acquired, &other.observed]);
        self.released.absorb(&other.released);
    }
}

/// Joins two pairs of clocks. The two of a pair are usually one clock, and then stay one.
fn absorb_both([first, second]: [&mut Clock; 2], others: [&Clock; 2]) {
    let are_one = first.is(second) && others[0].is(others[1]);
    first.absorb(others[0]);
    if are_one { second.clone_from(first) } else { second.absorb(others[1]) }
}

#[derive(Debug, Default)]
struct WarpOrder {
    /// When the warp last synchronized in any way. Its accesses since then bear this time.
    now: Time,
    /// When all of its lanes last met.
    met: Time,
    /// For each lane, when it last met each other lane, if only some have met since `met`.
    pairs: Option<Box<[Column; WARP]>>,
    /// The lanes that know anything, grouped by what they know.
    groups: SmallVec<[(LaneMask, Knowledge); 1]>,
}

impl WarpOrder {
    fn knowledge_of(&self, lanes: LaneMask) -> Knowledge {
        let mut all = Knowledge::default();
        for (_, known) in self.groups.iter().filter(|(group, _)| !(*group & lanes).is_empty()) {
            all.absorb(known);
        }
        all
    }

    /// Replaces what `lanes` know.
    fn assign(&mut self, lanes: LaneMask, knowledge: Knowledge) {
        self.groups.retain(|(group, _)| {
            *group -= lanes;
            !group.is_empty()
        });
        self.groups.push((lanes, knowledge));
    }
}

/// A thread's access at some time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub block: u32,
    pub thread: usize,
    pub time: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Order {
    pub(super) block: u32,
    latest: Time,
    /// When all of the block's threads last met.
    pub(super) met: Time,
    warps: Vec<WarpOrder>,
}

impl Order {
    pub(super) fn restart(&mut self, block: u32, warps: usize) {
        (self.block, self.latest, self.met) = (block, 0, 0);
        self.warps.clear();
        self.warps.resize_with(warps, WarpOrder::default);
    }

    fn tick(&mut self) -> Time {
        self.latest = self.latest.saturating_add(1);
        self.latest
    }

    #[inline(always)]
    pub(super) fn now(&self, warp: usize) -> Time {
        self.warps[warp].now.max(self.met)
    }

    /// Whether an access precedes whatever any lane of `warp` does now.
    #[inline(always)]
    pub(super) fn precedes_warp(&self, earlier: Moment, warp: usize) -> bool {
        let own = &self.warps[warp];
        if earlier.block == self.block {
            return earlier.time < self.met
                || earlier.thread / WARP == warp && earlier.time < own.met;
        }
        matches!(&own.groups[..], [(LaneMask::ALL, known)]
            if earlier.time < known.acquired.get(earlier.block, Party::Block))
    }

    /// Whether an access precedes what `thread` does now, which may be `cached`.
    pub(super) fn precedes(&self, earlier: Moment, thread: usize, cached: bool) -> bool {
        let (warp, lane) = (thread / WARP, thread % WARP);
        let (own, same_block) = (&self.warps[warp], earlier.block == self.block);
        if same_block && earlier.thread / WARP == warp {
            let met = own.pairs.as_ref().map_or(0, |pairs| pairs[lane].0[earlier.thread % WARP]);
            if earlier.thread == thread || earlier.time < met {
                return true;
            }
        }
        let known = own.groups.iter().find(|(group, _)| group.has(lane));
        self.precedes_warp(earlier, warp)
            || known.is_some_and(|(_, known)| {
                // A block shares one cache, so its own writes are never stale.
                let clock = if cached && !same_block { &known.acquired } else { &known.observed };
                [Party::Block, Party::Warp(earlier.thread / WARP), Party::Thread(earlier.thread)]
                    .into_iter()
                    .any(|party| earlier.time < clock.get(earlier.block, party))
            })
    }

    /// Every thread of the block that has not exited meets the others.
    pub(crate) fn meet_block(&mut self) {
        self.met = self.tick();
        if self.warps.iter().all(|warp| warp.groups.is_empty()) {
            return;
        }
        let mut all = Knowledge::default();
        self.warps.iter().flat_map(|warp| &warp.groups).for_each(|(_, known)| all.absorb(known));
        for warp in &mut self.warps {
            warp.groups = smallvec![(LaneMask::ALL, all.clone())];
        }
    }

    /// Some lanes of a warp meet.
    pub(crate) fn meet_lanes(&mut self, warp: usize, lanes: LaneMask) {
        let now = self.tick();
        let own = &mut self.warps[warp];
        own.now = now;
        if own.groups.iter().any(|(group, _)| !group.includes(lanes)) {
            own.assign(lanes, own.knowledge_of(lanes));
        }
        if lanes == LaneMask::ALL {
            (own.met, own.pairs) = (now, None);
            return;
        }
        let pairs = own.pairs.get_or_insert_default();
        let mut met = Column::ZERO;
        for lane in lanes {
            met = Column::from_fn(|other| met.0[other].max(pairs[lane].0[other]));
        }
        met.blend(&Column::splat(now), lanes);
        lanes.for_each(|lane| pairs[lane] = met);
    }

    /// All that `lanes` know and have done, for other threads to learn.
    pub(crate) fn publish(&mut self, warp: usize, lanes: LaneMask) -> Knowledge {
        let now = self.tick();
        let own = &mut self.warps[warp];
        own.now = now;
        let mut done = Clock::default();
        done.raise(self.block, Party::Block, self.met);
        if lanes == LaneMask::ALL {
            done.raise(self.block, Party::Warp(warp), now);
        } else {
            done.raise(self.block, Party::Warp(warp), own.met);
            for other in if own.pairs.is_some() { LaneMask::ALL } else { lanes } {
                let met =
                    own.pairs.iter().flat_map(|pairs| lanes.map(|lane| pairs[lane].0[other])).max();
                let time = if lanes.has(other) { now } else { met.unwrap_or(0) };
                done.raise(self.block, Party::Thread(warp * WARP + other), time);
            }
        }
        let mut knowledge = own.knowledge_of(lanes);
        absorb_both([&mut knowledge.acquired, &mut knowledge.observed], [&done; 2]);
        knowledge
    }

    /// `lanes` learn what others have published.
    pub(crate) fn learn(&mut self, warp: usize, lanes: LaneMask, news: &Knowledge) {
        self.update(warp, lanes, |known| {
            known.acquired.adopt(&news.acquired);
            known.observed.adopt(&news.observed);
            known.released.absorb(&news.released);
        });
    }

    pub(crate) fn fence(&mut self, warp: usize, lanes: LaneMask, scope: Scope) {
        let release = self.release(warp, lanes, scope);
        self.update(warp, lanes, |known| {
            known.acquired = known.observed.clone();
            known.released.to_block.adopt(&release.to_block);
            known.released.to_device.adopt(&release.to_device);
        });
    }

    /// What a releasing access by `lanes` makes visible.
    pub(super) fn release(&mut self, warp: usize, lanes: LaneMask, scope: Scope) -> Release {
        let Knowledge { observed, released, .. } = self.publish(warp, lanes);
        let to_device = if scope == Scope::Device { observed.clone() } else { released.to_device };
        Release { to_block: observed, to_device }
    }

    /// What earlier fences let a relaxed access by each group of lanes make visible.
    pub(super) fn fenced(&self, warp: usize) -> impl Iterator<Item = (LaneMask, &Release)> {
        let groups = self.warps[warp].groups.iter().map(|(group, known)| (*group, &known.released));
        groups.filter(|(_, released)| !released.to_block.is_empty())
    }

    pub(super) fn update(&mut self, warp: usize, lanes: LaneMask, change: impl Fn(&mut Knowledge)) {
        let groups = &mut self.warps[warp].groups;
        let mut ignorant = lanes;
        for index in 0..groups.len() {
            let (group, known) = &mut groups[index];
            let (inside, outside) = (*group & lanes, *group - lanes);
            ignorant -= inside;
            if inside.is_empty() {
                continue;
            }
            let left_behind = (!outside.is_empty()).then(|| (outside, known.clone()));
            *group = inside;
            change(known);
            groups.extend(left_behind);
        }
        if !ignorant.is_empty() {
            let mut known = Knowledge::default();
            change(&mut known);
            groups.push((ignorant, known));
        }
    }
}
