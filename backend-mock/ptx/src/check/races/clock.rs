//! A sparse vector clock whose copies share their structure.
//!
//! A lock or a counter passes what one thread knows to the next, for as many threads as the grid
//! has. So a copy is free, and joining two clocks costs only as much as they differ.

use std::rc::Rc;

use smallvec::SmallVec;

use super::tree::{Node, Purpose, join, list_later};

/// A moment in one block's life.
pub(super) type Time = u32;

/// Whose accesses an entry of a clock is about.
#[derive(Clone, Copy, Debug)]
pub(super) enum Party {
    Block,
    Warp(usize),
    /// Those of a warp's reads that its shuffles and votes wait for.
    Awaited(usize),
    Thread(usize),
}

impl Party {
    /// The keys of a warp's threads differ only in their low five bits.
    pub(super) fn key(self, block: u32) -> u64 {
        let member = match self {
            Self::Block => 0,
            Self::Warp(warp) => 32 + warp,
            Self::Awaited(warp) => 64 + warp,
            Self::Thread(thread) => 1024 + thread,
        };
        u64::from(block) << 11 | member as u64
    }
}

/// The time before which all of a party's accesses are known to have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
pub(super) struct Entry {
    pub key: u64,
    pub time: Time,
}

/// An entry for each party of which anything is known.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Option<Rc<Node>>);

/// Of several entries for one party, the last counts.
impl FromIterator<Entry> for Clock {
    fn from_iter<T: IntoIterator<Item = Entry>>(entries: T) -> Self {
        let mut entries: SmallVec<[Entry; 4]> = entries.into_iter().collect();
        entries.reverse();
        entries.sort_by_key(|entry| entry.key);
        entries.dedup_by_key(|entry| entry.key);
        Self((!entries.is_empty()).then(|| Node::holding(&entries)))
    }
}

impl Clock {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn get(&self, block: u32, party: Party) -> Time {
        self.time_of(party.key(block))
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.join(other, Purpose::Learn);
    }

    /// Like [`absorb`](Self::absorb), for a clock that many others copy as it grows.
    pub(super) fn accumulate(&mut self, other: &Self) {
        self.join(other, Purpose::Accumulate);
    }

    /// Whether the two are one clock, as equal ones all but always are.
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// How many copies of it there are.
    pub(super) fn copies(&self) -> usize {
        self.0.as_ref().map_or(0, Rc::strong_count)
    }

    /// Takes the times in `changes`, whether they are later or earlier.
    pub(super) fn amend(&mut self, changes: Vec<Entry>) {
        self.join(&Self::from_iter(changes), Purpose::Amend);
    }

    /// What [amends](Self::amend) `base` to this clock, in order, unless that is over `most` entries.
    pub(super) fn changes_from(&self, base: &Self, most: usize) -> Option<Vec<Entry>> {
        let mut changes = Vec::new();
        for (one, other) in [(self, base), (base, self)] {
            let list = |root| list_later(root, other.0.as_ref(), most, &mut changes);
            one.0.as_deref().is_none_or(list).then_some(())?;
        }
        for change in &mut changes {
            change.time = self.time_of(change.key);
        }
        changes.sort_by_key(|change| change.key);
        Some(changes)
    }

    fn time_of(&self, key: u64) -> Time {
        self.0.as_ref().map_or(0, |root| root.get(key))
    }

    fn join(&mut self, other: &Self, purpose: Purpose) {
        self.0 = match (&self.0, &other.0) {
            (Some(a), Some(b)) => Some(join(a, b, purpose)),
            (a, b) => a.as_ref().or(b.as_ref()).cloned(),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::seed::arbitrary;

    #[test]
    fn a_join_keeps_the_latest_time_of_every_party_and_changes_turn_one_clock_into_another() {
        let mut clocks = vec![(Clock::default(), BTreeMap::new()); 6];
        for step in 0..2000 {
            let [to, from, block, thread, time] =
                [6, 6, 9, 40, 1000].map(|limit| (arbitrary(limit, step) >> (step % 7)) % limit);
            let (other, other_model) = clocks[from as usize].clone();
            let (clock, model) = &mut clocks[to as usize];
            let key = Party::Thread(thread as usize).key(block as u32 * 77);
            let mut learned = vec![(key, 1 + time as Time)];
            clock.absorb(&Clock::from_iter([Entry { key, time: learned[0].1 }]));
            if step % 11 == 0 {
                [Clock::absorb, Clock::accumulate][step as usize % 2](clock, &other);
                learned.extend(other_model);
            }
            for (key, time) in learned {
                model.insert(key, time.max(model.get(&key).copied().unwrap_or(0)));
            }
            let all = Vec::from_iter(model.iter().map(|(&key, &time)| Entry { key, time }));
            let mut amended = other.clone();
            amended.amend(clock.changes_from(&other, usize::MAX).unwrap());
            for clock in [&*clock, &amended] {
                assert_eq!(clock.changes_from(&Clock::default(), all.len()).as_ref(), Some(&all));
                assert_eq!(clock.changes_from(&Clock::default(), all.len() - 1), None);
            }
            assert_eq!(clock.get(block as u32 * 77, Party::Thread(thread as usize)), model[&key]);
            assert_eq!(clock.get(1, Party::Block), 0);
        }
    }
}
