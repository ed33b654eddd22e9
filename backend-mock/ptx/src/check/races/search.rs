//! A search through the links of a clock, for the [sealed](super::sealed) clocks that they lead to.
//!
//! It is breadth-first. Most questions are about an earlier holder of the lock at hand, so it also looks
//! ahead along the *chain* of each flag that the clock links to, which is that flag's own earlier clocks.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use twinhal_base::vector_clock::Timestamp;

use super::clock::{Clock, FIRST_LINK, LINKS, Time};
use super::encoding::{GROUP, Run};

/// The time in the link to a thread's clock. That in a flag's is higher, and the same along its chain.
pub(super) const OF_THREAD: Time = 1;

/// How many steps it takes along chains for each other one.
const CHAIN_STEPS: u64 = 4;

/// A table with more room than this is freed between searches, as clearing it takes as long as it is large.
const MAX_KEPT: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Search {
    /// The links that it has started from.
    start: Clock,
    /// The times that it has found, by their group of keys, and the join of the clocks that it has found whole.
    times: FxHashMap<u64, [Time; GROUP as usize]>,
    wholes: Clock,
    /// A bit for each link that it has queued.
    queued: FxHashMap<u64, u64>,
    unvisited: VecDeque<u64>,
    /// The next link of each chain.
    chains: VecDeque<Timestamp>,
    /// The time in the links of the chain that it has last taken a step along, if the last step was one.
    chain: Option<Time>,
    steps: u64,
}

/// Sealed clocks are at least so far apart.
const SPACING: u64 = 4;

impl Search {
    /// Turns to the links of `clock`. What has been found is kept if it has all those of the last.
    pub(super) fn start_from(&mut self, clock: &Clock) {
        let links = clock.range(LINKS);
        if !self.start.all_later_than(&links, |_| false) {
            self.clear();
        }
        let known = std::mem::replace(&mut self.start, links.clone());
        self.steps = 0;
        links.all_later_than(&known, |&link| {
            self.chains.extend((link.time != OF_THREAD).then_some(link));
            // The latest links are the likeliest to lead to the answer.
            if self.is_new(link.key) {
                self.unvisited.push_front(link.key);
            }
            true
        });
    }

    fn clear(&mut self) {
        if self.times.capacity().max(self.queued.capacity()) > MAX_KEPT {
            *self = Self::default();
        }
        (self.start, self.wholes) = Default::default();
        self.times.clear();
        self.queued.clear();
        self.unvisited.clear();
        self.chains.clear();
    }

    /// The link whose clock is to be added next, unless all have been.
    pub(super) fn next(&mut self) -> Option<u64> {
        self.steps += 1;
        let looks_ahead = !self.steps.is_multiple_of(CHAIN_STEPS + 1) && !self.unvisited.is_empty();
        let ahead = looks_ahead.then(|| self.chains.pop_front()).flatten();
        self.chain = ahead.map(|link| link.time);
        ahead.map(|link| link.key).or_else(|| self.unvisited.pop_front())
    }

    /// How many links the last question has had to follow.
    pub(super) fn steps(&self) -> u64 {
        self.steps
    }

    pub(super) fn add(&mut self, run: Run) {
        if run.group * GROUP >= FIRST_LINK {
            return run.entries().for_each(|link| self.add_link(link));
        }
        let times = self.times.entry(run.group).or_default();
        run.members.for_each(|member| times[member] = times[member].max(run.time));
    }

    pub(super) fn add_whole(&mut self, actors: &Clock) {
        self.wholes.join(actors);
    }

    fn add_link(&mut self, link: Timestamp) {
        if self.chain.take_if(|&mut chain| chain == link.time).is_some() {
            self.chains.push_back(link);
        }
        if self.is_new(link.key) {
            self.unvisited.push_back(link.key);
        }
    }

    fn is_new(&mut self, link: u64) -> bool {
        let (word, bit) =
            (self.queued.entry(link / SPACING / 64).or_default(), 1 << (link / SPACING % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }

    /// The latest time of the actor `key` that has been found.
    pub(super) fn time(&self, key: u64) -> Time {
        let time = self.times.get(&(key / GROUP)).map_or(0, |times| times[(key % GROUP) as usize]);
        time.max(self.wholes.time(key))
    }

    /// The join of all that has been found.
    pub(super) fn found(&self) -> Clock {
        let entries = self.times.iter().flat_map(|(group, times)| {
            (group * GROUP..).zip(*times).map(|(key, time)| Timestamp { key, time })
        });
        let mut found: Clock = entries.filter(|entry| entry.time > 0).collect();
        found.join(&self.wholes);
        found
    }

    pub(super) fn host_bytes(&self) -> usize {
        self.times.capacity() * size_of::<(u64, [Time; GROUP as usize])>()
            + (2 * self.queued.capacity() + self.unvisited.capacity()) * size_of::<u64>()
    }
}
