//! What has been released through each flag, lock or counter: the clock of its release sequence.

use rustc_hash::FxHashMap;

use super::archive::Archive;
use super::clock::Clock;

/// How many flags' clocks are kept ready for use. Past that, the older half are archived.
const MIN_RECENT: usize = 128;
/// That grows to this if archived flags keep being wanted.
const MAX_RECENT: usize = 1024;

#[derive(Debug)]
struct Recent {
    clock: Clock,
    /// The count of events when it was last released through, or fetched from the archive.
    since: u64,
    is_archived: bool,
}

/// For each flag's address, all that has been released through it.
#[derive(Debug, Default)]
pub(super) struct ReleaseTable {
    recent: FxHashMap<u64, Recent>,
    archive: Archive,
    events: u64,
    /// How often a clock has been fetched from the archive.
    recalls: usize,
    /// How often a flag has begun to release something.
    flags: usize,
}

impl ReleaseTable {
    /// Without the clocks' nodes, which they share with others.
    pub(super) fn host_bytes(&self) -> u64 {
        (self.recent.capacity() * size_of::<(u64, Recent)>() + self.archive.host_bytes()) as u64
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        if !self.is_empty() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.events == 0
    }

    /// About how many flags release something.
    pub(super) fn len(&self) -> usize {
        self.flags
    }

    pub(super) fn get(&mut self, address: u64) -> Clock {
        if self.is_empty() {
            return Clock::EMPTY;
        }
        if let Some(recent) = self.recent.get(&address) {
            return recent.clock.clone();
        }
        let clock = self.archive.get(address);
        if !clock.is_empty() {
            self.recalls += 1;
            self.keep(address, clock.clone(), true);
        }
        clock
    }

    pub(super) fn release(&mut self, address: u64, released: &Clock) {
        if released.is_empty() {
            return;
        }
        let before = self.get(address);
        self.flags += usize::from(before.is_empty());
        let mut clock = before.clone();
        clock.accumulate(released);
        if !clock.ptr_eq(&before) {
            self.keep(address, clock, false);
        }
    }

    /// Ends the flag's release sequence, and starts one with `released`. Gives the old clock, if any of it is lost.
    pub(super) fn replace(&mut self, address: u64, released: &Clock) -> Clock {
        let old = self.get(address);
        if old.all_later_than(released, |_| false) {
            self.release(address, released);
            Clock::EMPTY
        } else {
            self.keep(address, released.clone(), false);
            old
        }
    }

    fn keep(&mut self, address: u64, clock: Clock, is_archived: bool) {
        self.events += 1;
        self.recent.insert(address, Recent { clock, since: self.events, is_archived });
        if self.recent.len() > MAX_RECENT.min(MIN_RECENT + self.recalls / 16) {
            self.archive_older_half();
        }
    }

    #[cold]
    fn archive_older_half(&mut self) {
        let mut older = Vec::from_iter(self.recent.drain());
        older.sort_unstable_by_key(|(_, recent)| recent.since);
        self.recent.extend(older.drain(older.len() / 2..));
        let changed = older.into_iter().filter(|(_, recent)| !recent.is_archived);
        self.archive.put(changed.map(|(address, recent)| (address, recent.clock)).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use twinhal_base::vector_clock::Timestamp;

    use crate::check::races::clock::Group;
    use crate::lanes::LaneMask;
    use crate::seed::arbitrary;

    #[test]
    fn a_flag_keeps_all_that_was_released_through_it_however_long_ago() {
        const FLAGS: u64 = 700;
        let entries = |clock: &Clock| clock.changes_from(&Clock::default(), usize::MAX);
        let (mut table, mut model) =
            (ReleaseTable::default(), vec![Clock::default(); FLAGS as usize]);
        for step in 0..2500 {
            let pick = |salt: u64, limit: u64| arbitrary(salt, step) % limit;
            // The flags are first a chain, and then locks.
            let to = if step < 400 { step } else { pick(1, FLAGS) };
            let from = if pick(2, 50) == 0 { pick(3, FLAGS) } else { to.saturating_sub(1) };
            let done =
                LaneMask(pick(4, 1 << 32) as u32 >> pick(5, 32)).take(4).map(|lane| Timestamp {
                    key: Group::Thread(lane).key(pick(6, 1 << 31) as u32, 0),
                    time: 1 + pick(7, 300) as u32,
                });
            let mut released = table.get(4 * from);
            assert_eq!(entries(&released), entries(&model[from as usize]));
            released.join(&done.collect());
            table.release(4 * to, &released);
            model[to as usize].join(&released);
        }
    }
}
