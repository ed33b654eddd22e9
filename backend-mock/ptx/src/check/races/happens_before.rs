//! Which earlier accesses happen before what a block's threads do now.
//!
//! Block-wide and warp-wide barriers, which are nearly all synchronization, are one number each. Only
//! fences, flags, partial barriers and asynchronous operations need vector clocks.

use smallvec::smallvec;
use twinhal_base::vector_clock::Timestamp;

use super::clock::{Clock, Epoch, Group, Time, completion_time, fenced_entries, queue_of};
use super::sealed::SealedClocks;
use super::thread_clocks::{FlagRead, Release, ThreadClocks};
use super::warp_clocks::{QueueTimes, SyncTimes, WarpClocks};
use crate::exec::Completion;
use crate::ir::{Fence, Proxy, Scope};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, WARP};
use crate::rules::FollowsFlags;

#[derive(Debug, Default)]
pub(super) struct BlockClocks {
    pub block: u32,
    latest: Time,
    /// The time of the last block-wide barrier.
    pub barrier: Time,
    /// What all of the threads had acquired there.
    at_barrier: Clock,
    warps: Vec<WarpClocks>,
}

/// Questions.
impl BlockClocks {
    #[inline(always)]
    pub(super) fn now(&self, warp: usize) -> Time {
        self.warps[warp].now.max(self.barrier)
    }

    /// The time for a read that shuffles and votes wait for. Other accesses take no note of those.
    #[inline(always)]
    pub(super) fn now_among_exchanges(&self, warp: usize) -> Time {
        self.now(warp).max(self.warps[warp].exchanged.latest)
    }

    /// Whether an access of this block happens before the last block-wide barrier.
    #[inline(always)]
    pub(super) fn precedes_barrier(&self, earlier: Epoch) -> bool {
        match earlier.is_async {
            true => earlier.is_before_in(&self.at_barrier, earlier.widest_group(), Proxy::Generic),
            false => earlier.time < self.barrier,
        }
    }

    /// Whether an access of any block plainly happens before the last block-wide barrier.
    pub(super) fn precedes_block(&self, earlier: Epoch) -> bool {
        earlier.block == self.block && self.precedes_barrier(earlier)
            || earlier.is_before(&self.at_barrier, Proxy::Generic)
    }

    /// Whether an access plainly happens before whatever any lane of `warp` does now through `proxy`.
    #[inline(always)]
    pub(super) fn precedes_warp(&self, earlier: Epoch, warp: usize, proxy: Proxy) -> bool {
        let own = &self.warps[warp];
        if earlier.block == self.block && !earlier.is_async && proxy == Proxy::Generic {
            let synced = own.synced.all.max(if earlier.is_awaited { own.exchanged.all } else { 0 });
            return earlier.time < self.barrier
                || earlier.thread / WARP == warp && earlier.time < synced;
        }
        matches!(&own.groups[..], [(LaneMask::ALL, clocks)]
            if earlier.is_before_in(&clocks.acquired, earlier.widest_group(), proxy))
    }

    /// Whether an access happens before what `thread` does now through `proxy`, as far as that is so
    /// without the thread's [vector clock](Self::clock_for).
    pub(super) fn precedes(&self, earlier: Epoch, thread: usize, proxy: Proxy) -> bool {
        let (warp, lane) = (thread / WARP, thread % WARP);
        let (own, same_block) = (&self.warps[warp], earlier.block == self.block);
        if same_block && earlier.thread / WARP == warp && proxy == Proxy::Generic {
            let follows =
                |times: &SyncTimes| earlier.time < times.between(lane, earlier.thread % WARP);
            let is_ordered = match earlier.is_async {
                true => earlier.thread == thread && self.has_waited(earlier),
                false => {
                    earlier.thread == thread
                        || follows(&own.synced)
                        || earlier.is_awaited && follows(&own.exchanged)
                }
            };
            if is_ordered {
                return true;
            }
        }
        self.precedes_warp(earlier, warp, proxy)
    }

    /// The vector clock by which an access of `thread` to `space` that `follows` flags is compared.
    pub(super) fn clock_for(
        &self,
        thread: usize,
        follows: FollowsFlags,
        space: Space,
    ) -> Option<&Clock> {
        let groups = &self.warps[thread / WARP].groups;
        let (_, clocks) = groups.iter().find(|(group, _)| group.has(thread % WARP))?;
        Some(clocks.before_access(follows, space))
    }

    /// The lanes of `warp` that have vector clocks, in groups that have the same ones.
    pub(super) fn groups(&self, warp: usize) -> &[(LaneMask, ThreadClocks)] {
        &self.warps[warp].groups
    }

    /// Whether the thread of an asynchronous access of this block has waited for it.
    pub(super) fn has_waited(&self, access: Epoch) -> bool {
        let queue = self.warps[access.thread / WARP].queue(access.time);
        queue.is_some_and(|queue| access.time < queue.lanes.0[access.thread % WARP])
    }

    /// Whether every lane of `warp` has waited for its own operations at `time`.
    pub(super) fn have_all_waited(&self, warp: usize, time: Time) -> bool {
        self.warps[warp].queue(time).is_some_and(|queue| time < queue.all)
    }

    /// The same, and the warp has not synchronized since.
    pub(super) fn have_just_waited(&self, warp: usize, time: Time) -> bool {
        self.warps[warp].queue(time).is_some_and(
            |&QueueTimes { all, last_wait: (when, from), .. }| {
                when == self.now(warp) && (from..all).contains(&time)
            },
        )
    }

    /// What earlier fences make a relaxed write by each group of lanes release.
    pub(super) fn fenced(&self, warp: usize) -> impl Iterator<Item = (LaneMask, &Release)> {
        let groups = self.warps[warp].groups.iter().map(|(group, clocks)| (*group, &clocks.fenced));
        groups.filter(|(_, release)| !release.is_empty())
    }
}

/// Synchronization.
impl BlockClocks {
    pub(super) fn start(&mut self, block: u32, warps: usize) {
        (self.block, self.latest, self.barrier, self.at_barrier) = (block, 0, 0, Clock::EMPTY);
        self.warps.clear();
        self.warps.resize_with(warps, WarpClocks::default);
    }

    fn tick(&mut self) -> Time {
        self.latest = self.latest.saturating_add(1);
        self.latest
    }

    /// A barrier of every thread of the block that has not exited.
    pub(super) fn sync_block(&mut self) {
        self.barrier = self.tick();
        if self.warps.iter().all(|warp| warp.groups.is_empty() && warp.queues.is_empty()) {
            return;
        }
        let mut all = ThreadClocks::default();
        self.warps.iter().flat_map(|warp| &warp.groups).for_each(|(_, clocks)| all.join(clocks));
        let warps = self.warps.iter().enumerate();
        all.acquire(
            &warps
                .flat_map(|(number, warp)| warp.completions(self.block, number, LaneMask::ALL))
                .collect(),
        );
        for warp in &mut self.warps {
            warp.groups = smallvec![(LaneMask::ALL, all.clone())];
            warp.queues.iter_mut().for_each(|queue| queue.is_unshared = false);
        }
        self.at_barrier = all.acquired;
    }

    /// A barrier of some lanes of a warp.
    pub(super) fn sync_warp(&mut self, warp: usize, lanes: LaneMask) {
        let now = self.tick();
        let own = &mut self.warps[warp];
        own.now = now;
        own.join_lanes(lanes);
        own.synced.add(lanes, now);
        if own.queues.iter().any(|queue| queue.is_unshared) {
            let completed: Clock = own.completions(self.block, warp, lanes).collect();
            own.update(lanes, |clocks| clocks.acquire(&completed));
        }
    }

    /// Some lanes of a warp shuffle, vote or load a matrix.
    ///
    /// PTX promises no order for that. But no lane can go on before the values have been read, nor
    /// before the others' fences are over, and real kernels rely on both.
    pub(super) fn exchange(&mut self, warp: usize, lanes: LaneMask) {
        let now = self.tick();
        let own = &mut self.warps[warp];
        own.join_lanes(lanes);
        own.exchanged.add(lanes, now);
        for (_, clocks) in own.groups.iter_mut().filter(|(group, _)| group.includes(lanes)) {
            clocks.acquire(&clocks.fenced.cta.clone());
        }
    }

    /// Lanes wait for their own asynchronous operations.
    pub(super) fn wait(&mut self, warp: usize, completion: Completion<'_>) {
        let (now, queues) = (self.now(warp), &mut self.warps[warp].queues);
        let wanted = queue_of(completion_time(completion.queue, 0));
        match queues.iter_mut().find(|queue| queue_of(queue.all) == wanted) {
            Some(queue) => queue.add(completion, now),
            None => queues.push(QueueTimes::of(completion, now)),
        }
    }

    /// What a thread acquires by learning of `completion`.
    pub(super) fn completed(&self, warp: usize, completion: Completion<'_>) -> Clock {
        QueueTimes::of(completion, 0).entries(self.block, warp, completion.lanes).collect()
    }

    /// Starts a new time for `warp`, and gives the accesses of its block that happen before what
    /// `lanes` do next, as far as they are not in their vector clocks.
    fn advance(&mut self, warp: usize, lanes: LaneMask) -> Clock {
        let now = self.tick();
        self.warps[warp].now = now;
        let own = &self.warps[warp];
        let entry =
            |(group, time): (Group, Time)| Timestamp { key: group.key(self.block, 0), time };
        let barrier = (self.barrier > 0).then_some((Group::Block, self.barrier)).into_iter();
        let completions = own.completions(self.block, warp, lanes);
        if lanes == LaneMask::ALL {
            return barrier
                .chain([(Group::Warp(warp), now)])
                .map(entry)
                .chain(completions)
                .collect();
        }
        let exchanged =
            own.exchanged.with_any_of(lanes).0.into_iter().fold(own.exchanged.all, Time::max);
        let mut synced = own.synced.with_any_of(lanes);
        synced.blend(&VectorRegister::splat(now), lanes);
        let threads = (warp * WARP..).map(Group::Thread).zip(synced.0);
        let since_barrier =
            [(Group::Warp(warp), own.synced.all), (Group::Awaited(warp), exchanged)]
                .into_iter()
                .chain(threads)
                .filter(|&(_, time)| time > self.barrier);
        barrier.chain(since_barrier).map(entry).chain(completions).collect()
    }

    /// `lanes` arrive at a barrier that is not block-wide. Gives what those who leave it [`join`](Self::join).
    pub(super) fn arrive(&mut self, warp: usize, lanes: LaneMask) -> ThreadClocks {
        let own = self.advance(warp, lanes);
        let mut clocks = self.warps[warp].clocks_of(lanes);
        clocks.acquire(&own);
        clocks
    }

    pub(super) fn join(&mut self, warp: usize, lanes: LaneMask, others: &ThreadClocks) {
        self.warps[warp].update(lanes, |clocks| clocks.join(others));
    }

    pub(super) fn fence(&mut self, warp: usize, lanes: LaneMask, fence: Fence) {
        let Fence { scope, acquires, releases, restriction, .. } = fence;
        let own = releases.then(|| self.advance(warp, lanes));
        self.warps[warp].update(lanes, |clocks| {
            if acquires {
                clocks.acquire_observed(scope, restriction);
            }
            if let Some(own) = &own {
                clocks.fenced = clocks.release(own, scope, restriction);
            }
        });
    }

    /// Makes what happens before `lanes` visible to `proxy`, for them and for whoever follows them.
    pub(super) fn proxy_fence(&mut self, warp: usize, lanes: LaneMask, proxy: Proxy) {
        let own = self.advance(warp, lanes);
        self.warps[warp].update(lanes, |clocks| {
            let mut all = clocks.acquired.clone();
            all.join(&own);
            clocks.acquire(&fenced_entries(&all, proxy));
        });
    }

    /// Shows `write` what a releasing write by each group of `lanes` releases.
    pub(super) fn release(
        &mut self,
        warp: usize,
        lanes: LaneMask,
        scope: Scope,
        mut write: impl FnMut(LaneMask, &Release),
    ) {
        let (own, mut without_clocks) = (self.advance(warp, lanes), lanes);
        for (group, clocks) in &self.warps[warp].groups {
            if !(*group & lanes).is_empty() {
                write(*group & lanes, &clocks.release(&own, scope, None));
                without_clocks -= *group;
            }
        }
        write(without_clocks, &ThreadClocks::default().release(&own, scope, None));
    }

    /// Gives the clocks of `warp` the entries that have been `found` behind their links.
    #[cold]
    pub(super) fn unseal(&mut self, warp: usize, found: &mut Vec<(Clock, Timestamp)>) {
        for (_, clocks) in &mut self.warps[warp].groups {
            let behind = |clock: &Clock| {
                found.iter().filter(|it| it.0.ptr_eq(clock)).map(|it| it.1).collect()
            };
            let [acquired, observed]: [Clock; 2] = [&clocks.acquired, &clocks.observed].map(behind);
            clocks.acquire(&acquired);
            clocks.observed.join(&observed);
        }
        found.clear();
    }

    /// `lanes` read a flag through which `release` has been released.
    pub(super) fn read_flag(
        &mut self,
        warp: usize,
        lanes: LaneMask,
        release: &Release,
        read: FlagRead,
        sealed: &mut SealedClocks,
    ) {
        self.warps[warp].update(lanes, |clocks| clocks.read_flag(release, read, sealed));
    }
}
