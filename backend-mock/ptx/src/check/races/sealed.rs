//! Keeps vector clocks small where threads synchronize with many others at random.
//!
//! A thread that takes lock after lock of a table soon follows a large and arbitrary part of the
//! grid. Joining such clocks takes time and memory that grow with the square of the number of threads,
//! although nearly every question is about the last holders of the lock at hand. So when a thread's clock
//! and a flag's are unlike, the thread's is *sealed*: it is put in a [`Journal`], and one entry, a *link*,
//! stands for it. Links are followed only for a question that the other entries leave open. That is Fowler
//! and Zwaenepoel's tracking of direct dependencies (1990), for just the joins that would be costly.
//!
//! Once such joins are common, the launch is *sparse*: a flag's clock is sealed too, and no clock has
//! more than a few warps and links. Any sealed clock may be the only path between two accesses, so none
//! is ever dropped.

use std::collections::VecDeque;
use std::io;

use rustc_hash::FxHashMap;
use twinhal_base::vector_clock::Timestamp;

use super::clock::{Clock, FIRST_EXTERNAL, FIRST_LINK, LINKS, Time};
use super::encoding::{GROUP, decode, encode};
use super::journal::Journal;
use super::release_table::ReleaseTable;
use super::search::{OF_THREAD, Search};
use crate::seed::arbitrary;

/// A thread's clock is unlike a flag's if each has news for the other, and its own is of more than so many warps
/// and links.
const MAX_NEWS: usize = 2;
/// Any news will do if each has so many entries. Those are joined until the launch is sparse, as they share most
/// of their nodes.
const MIN_LARGE_ENTRIES: usize = 64;
/// A launch is sparse once it has had so many joins of unlike clocks.
const MAX_UNLIKE_JOINS: usize = 64;
/// It never is with as few flags as the barriers of a grid need.
const MAX_DENSE_FLAGS: usize = 16;

/// The most warps and links that a flag has after any write but an unlock.
const MAX_FLAG_NEWS: usize = 4;
/// A clock of more warps than this is kept whole, as it shares its nodes with the others that are.
const MAX_ENCODED_NEWS: usize = 512;

/// How many of the last clocks that threads have sealed are not sealed again.
const REPEATS: usize = 4;
/// How many summaries are kept, at least.
const SUMMARIES: u64 = 128;
/// An answer that has taken more steps than this is worth passing on.
const MAX_CHEAP_STEPS: u64 = 3;

/// What a write does to a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FlagWrite {
    /// It stores a value and wants none back, as an unlock does.
    Sets,
    /// It adds to a counter, whose readers may ask about all that have done so.
    Counts,
    Other,
}

#[derive(Debug, Default)]
pub(super) struct SealedClocks {
    /// A link is a position here.
    journal: Journal,
    /// The entries for the actors of large clocks, by their links.
    wholes: FxHashMap<u64, Clock>,
    /// For some links of counters, the entries for the actors of all their chain, and when that was last used.
    summaries: FxHashMap<u64, (Clock, u64)>,
    uses_of_summaries: u64,
    /// The threads of a block have one clock after a barrier.
    repeats: VecDeque<(Clock, Timestamp)>,
    unlike_joins: usize,
    is_sparse: bool,
    search: Search,
    /// Why the journal could not be read. The answers since then mean nothing.
    pub failure: Option<io::Error>,
}

impl SealedClocks {
    /// Joins a flag's clock into a thread's `own`.
    pub(super) fn join(&mut self, own: &mut Clock, flag: &Clock) {
        let are_large = own.len().min(flag.len()) >= MIN_LARGE_ENTRIES;
        if has_news(own, flag, if are_large { 0 } else { MAX_NEWS }) && has_news(flag, own, 0) {
            self.unlike_joins += 1;
            if self.is_sparse || !are_large {
                let repeat = self.repeats.iter().find(|(clock, _)| clock.ptr_eq(own));
                let link = repeat.map(|&(_, link)| link).unwrap_or_else(|| {
                    let link = self.seal(own, OF_THREAD);
                    self.repeats.truncate(REPEATS - 1);
                    self.repeats.push_front((own.clone(), link));
                    link
                });
                *own = linked(own, link);
            }
        }
        own.join(flag);
    }

    /// Whether the launch is sparse, now that it has so many `flags` in global memory.
    pub(super) fn is_sparse(&mut self, flags: usize) -> bool {
        self.is_sparse |= flags > MAX_DENSE_FLAGS && self.unlike_joins > MAX_UNLIKE_JOINS;
        self.is_sparse
    }

    /// Seals the clock of the flag at `address` in `table`, which a sparse launch has just written, if that is due.
    pub(super) fn shorten(&mut self, table: &mut ReleaseTable, address: u64, write: FlagWrite) {
        let clock = table.get(address);
        if !has_news(
            &clock,
            &Clock::EMPTY,
            if write == FlagWrite::Sets { 1 } else { MAX_FLAG_NEWS },
        ) {
            return;
        }
        // It takes one byte to encode, and flags that share it only slow a search.
        let chain = OF_THREAD + 1 + (arbitrary(0, address) % 120) as Time;
        let link = self.seal(&clock, chain);
        if write == FlagWrite::Counts {
            let mut summary = clock.range(..FIRST_LINK);
            for earlier in clock.range(LINKS).entries().into_iter().filter(|it| it.time == chain) {
                self.summaries.get(&{ earlier.key }).inspect(|(earlier, _)| summary.join(earlier));
            }
            self.uses_of_summaries += 1;
            self.summaries.insert(link.key, (summary, self.uses_of_summaries));
            if self.summaries.len() as u64 > 2 * SUMMARIES {
                self.summaries.retain(|_, (_, used)| *used + SUMMARIES > self.uses_of_summaries);
            }
        }
        table.replace(address, &linked(&clock, link));
    }

    /// Puts `clock` in the journal, and gives its link.
    fn seal(&mut self, clock: &Clock, time: Time) -> Timestamp {
        let (key, mut encoded) = (FIRST_LINK + self.journal.end(), clock.range(..FIRST_EXTERNAL));
        if has_news(&clock.range(..FIRST_LINK), &Clock::EMPTY, MAX_ENCODED_NEWS) {
            self.wholes.insert(key, clock.range(..FIRST_LINK));
            encoded = clock.range(LINKS);
        }
        self.journal.push(&encode(&Vec::from_iter(encoded.entries().into_iter().copied())));
        Timestamp { key, time }
    }

    /// Whether the links of `clock` lead to a later time than `time` for any of `keys`. If that has been hard to
    /// find, it also gives the entry. A thread that takes it into its clock saves those who follow it the search.
    pub(super) fn any_behind(
        &mut self,
        clock: &Clock,
        keys: &[u64],
        time: Time,
    ) -> (bool, Option<Timestamp>) {
        self.search.start_from(clock);
        loop {
            let mut entries =
                keys.iter().map(|&key| Timestamp { key, time: self.search.time(key) });
            if let Some(entry) = entries.find(|entry| entry.time > time) {
                return (true, (self.search.steps() > MAX_CHEAP_STEPS).then_some(entry));
            } else if !self.step() {
                return (false, None);
            }
        }
    }

    /// The join of `clock` and all that its links lead to.
    pub(super) fn expand(&mut self, clock: &Clock) -> Clock {
        self.search.start_from(clock);
        while self.step() {}
        let mut all = self.search.found();
        all.join(clock);
        all
    }

    /// Has the search follow one more link, and says whether there was one.
    fn step(&mut self) -> bool {
        let Some(link) = self.search.next() else { return false };
        match self.journal.get(link - FIRST_LINK) {
            Ok(encoded) => decode(encoded).for_each(|run| self.search.add(run)),
            Err(error) => self.failure = Some(error),
        }
        if let Some((summary, used)) = self.summaries.get_mut(&link) {
            self.uses_of_summaries += u64::from(*used != self.uses_of_summaries);
            *used = self.uses_of_summaries;
            self.search.add_whole(summary);
        }
        self.wholes.get(&link).inspect(|actors| self.search.add_whole(actors));
        true
    }

    pub(super) fn host_bytes(&self) -> u64 {
        let wholes = self.wholes.capacity() * size_of::<(u64, Clock)>();
        (self.journal.host_bytes() + self.search.host_bytes() + wholes) as u64
    }
}

/// What is left of `clock` once `link` stands for it.
fn linked(clock: &Clock, link: Timestamp) -> Clock {
    let mut rest = clock.range(FIRST_EXTERNAL..);
    rest.join(&Clock::single(link));
    rest
}

/// Whether `clock` is later than `other` in more than `limit` warps and links. External keys do not count, as a
/// seal leaves them.
fn has_news(clock: &Clock, other: &Clock, limit: usize) -> bool {
    if clock.len() <= limit {
        return false;
    }
    let (mut news, mut last_warp) = (0, u64::MAX);
    clock.all_later_than(other, |&Timestamp { key, .. }| {
        if key >= FIRST_EXTERNAL {
            return false;
        }
        let warp = if key < FIRST_LINK { key / GROUP } else { key };
        news += usize::from(std::mem::replace(&mut last_warp, warp) != warp);
        news <= limit
    });
    news > limit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::races::clock::Group;

    /// The model is a plain vector clock for each thread and lock.
    #[test]
    fn among_many_locks_clocks_stay_small_and_say_what_whole_ones_would() {
        const THREADS: usize = 200;
        const LOCKS: usize = 1100;
        let key = |thread: usize| Group::Thread(0).key(thread as u32, 0);
        let (mut sealed, mut table) = (SealedClocks::default(), ReleaseTable::default());
        let mut threads = vec![(Clock::EMPTY, [0; THREADS]); THREADS];
        let mut locks = vec![[0; THREADS]; LOCKS];
        for step in 1..=20_000 {
            let pick = |salt: u64, limit: usize| arbitrary(salt, step) as usize % limit;
            let (thread, lock, other) = (pick(1, THREADS), pick(2, LOCKS), pick(3, THREADS));
            let ((own, model), address) = (&mut threads[thread], 4 * lock as u64);
            sealed.join(own, &table.get(address));
            *model = std::array::from_fn(|at| model[at].max(locks[lock][at]));

            let mut knows = |time: Time| {
                time == 0
                    || own.time(key(other)) >= time
                    || sealed.any_behind(own, &[key(other)], time - 1).0
            };
            if step % 100 == 0 {
                assert!(knows(model[other]) && !knows(model[other] + 1), "{step}");
            }

            model[thread] = step as u32;
            own.join(&Clock::single(Timestamp { key: key(thread), time: step as u32 }));
            table.release(address, own);
            if sealed.is_sparse(table.len()) {
                sealed.shorten(
                    &mut table,
                    address,
                    [FlagWrite::Sets, FlagWrite::Counts, FlagWrite::Other][lock % 3],
                );
            }
            locks[lock] = *model;
        }
        let largest = threads.iter().map(|(own, _)| own.len()).max();
        assert!(largest <= Some(2 * MAX_FLAG_NEWS), "{largest:?}");
    }
}
