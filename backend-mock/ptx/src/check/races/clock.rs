//! A sparse vector clock whose copies share their structure.
//!
//! A lock or a counter passes what one thread knows to the next, for as many threads as the grid
//! has. So a copy must be free, and joining two clocks must cost only as much as they differ. This
//! is a big-endian Patricia tree, whose joins skip the subtrees that both sides share. A subtree
//! with few entries is one sorted list.

use std::cell::Cell;
use std::cmp::Ordering;
use std::rc::Rc;

use smallvec::SmallVec;

const MOST_IN_LEAF: usize = 32;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub(super) struct Entry {
    pub key: u64,
    pub time: Time,
}

/// An entry for each party of which anything is known.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Option<Rc<Node>>);

#[derive(Debug)]
struct Node {
    /// The bits above `bit`, which all of its keys share.
    prefix: u64,
    /// The highest bit in which its keys differ, or 0 if it has only one.
    bit: u64,
    contents: Contents,
}

#[derive(Debug)]
enum Contents {
    Leaf(SmallVec<[Entry; 2]>),
    /// More entries than a leaf holds, parted by `bit`.
    Branch([Rc<Node>; 2], Option<Lineage>),
}

/// A branch's place in a line of branches, each of which holds everything that the one before does.
/// Two of one line are joined without a look inside.
#[derive(Debug, Default)]
struct Lineage {
    /// The generation of the line's latest member.
    latest: Rc<Cell<u64>>,
    generation: u64,
}

impl Lineage {
    /// A place for a branch that holds all of `node`: in its line if it is the latest there, or else
    /// at the start of a new one.
    fn after(node: &Node) -> Self {
        match &node.contents {
            Contents::Branch(_, Some(Self { latest, generation }))
                if latest.get() == *generation =>
            {
                latest.set(generation + 1);
                Self { latest: Rc::clone(latest), generation: generation + 1 }
            }
            _ => Self::default(),
        }
    }
}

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

    /// Like [`absorb`](Self::absorb), but takes the nodes of `other` wherever the two agree, so that
    /// doing it again is free.
    pub(super) fn adopt(&mut self, other: &Self) {
        let own = std::mem::replace(self, other.clone());
        self.absorb(&own);
    }

    /// Whether the two are one clock. Two that are merely equal need not be.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Learn,
    /// A line has no forks, so only the clock that the others are copies of may continue it.
    Accumulate,
    /// The second side's times count even if they are earlier. It shares no node with the first.
    Amend,
}

thread_local! {
    /// A clock never leaves the host thread that made it.
    static HOST_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// The memory that this host thread's clocks take.
pub(super) fn host_bytes() -> usize {
    HOST_BYTES.get()
}

impl Drop for Node {
    fn drop(&mut self) {
        HOST_BYTES.set(HOST_BYTES.get() - self.host_bytes());
    }
}

impl Node {
    /// `key` is any of its keys.
    fn new(key: u64, bit: u64, contents: Contents) -> Rc<Self> {
        let node = Self { prefix: above(key, bit), bit, contents };
        HOST_BYTES.set(HOST_BYTES.get() + node.host_bytes());
        Rc::new(node)
    }

    /// `entries` are in order, and there are some.
    fn holding(entries: &[Entry]) -> Rc<Self> {
        let bit = parting_bit(entries[0].key, entries[entries.len() - 1].key);
        let contents = match entries.len() {
            ..=MOST_IN_LEAF => Contents::Leaf(SmallVec::from_slice(entries)),
            _ => Contents::Branch(Self::parted(entries, bit), None),
        };
        Self::new(entries[0].key, bit, contents)
    }

    fn parted(entries: &[Entry], bit: u64) -> [Rc<Self>; 2] {
        let (low, high) = entries.split_at(entries.partition_point(|entry| entry.key & bit == 0));
        [low, high].map(Self::holding)
    }

    fn host_bytes(&self) -> usize {
        let entries = match &self.contents {
            Contents::Leaf(entries) if entries.spilled() => size_of_val(&entries[..]),
            _ => 0,
        };
        size_of::<Self>() + 4 * size_of::<usize>() + entries
    }

    fn get(&self, key: u64) -> Time {
        match &self.contents {
            Contents::Leaf(entries) => (entries.binary_search_by_key(&key, |entry| entry.key))
                .map_or(0, |index| entries[index].time),
            Contents::Branch(children, _) => children[self.side(key)].get(key),
        }
    }

    fn side(&self, key: u64) -> usize {
        usize::from(key & self.bit != 0)
    }

    /// Whether `other` belongs in one of its halves.
    fn covers(&self, other: &Self) -> bool {
        self.bit > other.bit && above(other.prefix, self.bit) == self.prefix
    }

    /// Whether it is seen to hold all of `other` without a look inside.
    fn succeeds(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || matches!((&self.contents, &other.contents),
                (Contents::Branch(_, Some(own)), Contents::Branch(_, Some(theirs)))
                    if Rc::ptr_eq(&own.latest, &theirs.latest) && own.generation >= theirs.generation)
    }

    fn halves(&self) -> [Rc<Self>; 2] {
        match &self.contents {
            Contents::Leaf(entries) => Self::parted(entries, self.bit),
            Contents::Branch(children, _) => children.clone(),
        }
    }

    /// Its halves, with the one that `inner` belongs in changed.
    fn halves_with(&self, inner: &Self, change: impl Fn(&Rc<Self>) -> Rc<Self>) -> [Rc<Self>; 2] {
        let (mut halves, side) = (self.halves(), self.side(inner.prefix));
        halves[side] = change(&halves[side]);
        halves
    }

    fn has_children(&self, wanted: &[Rc<Self>; 2]) -> bool {
        matches!(&self.contents, Contents::Branch(own, _)
            if Rc::ptr_eq(&own[0], &wanted[0]) && Rc::ptr_eq(&own[1], &wanted[1]))
    }
}

fn parting_bit(a: u64, b: u64) -> u64 {
    (a ^ b).checked_ilog2().map_or(0, |place| 1 << place)
}

fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | bit.saturating_sub(1))
}

/// Returns `a` itself if it already holds everything.
fn join(a: &Rc<Node>, b: &Rc<Node>, purpose: Purpose) -> Rc<Node> {
    if a.succeeds(b) {
        return Rc::clone(a);
    } else if b.succeeds(a) {
        return Rc::clone(b);
    } else if let (Contents::Leaf(x), Contents::Leaf(y)) = (&a.contents, &b.contents) {
        let mut room = [x[0]; 2 * MOST_IN_LEAF];
        match merge(x, y, purpose, &mut room) {
            (_, [true, _]) => return Rc::clone(a),
            (_, [_, true]) => return Rc::clone(b),
            (all, _) if all.len() <= MOST_IN_LEAF => return Node::holding(all),
            _ => {}
        }
    }
    let (bit, children) = if (a.prefix, a.bit) == (b.prefix, b.bit) {
        let (x, y) = (a.halves(), b.halves());
        (a.bit, [0, 1].map(|side| join(&x[side], &y[side], purpose)))
    } else if a.covers(b) {
        (a.bit, a.halves_with(b, |half| join(half, b, purpose)))
    } else if b.covers(a) {
        (b.bit, b.halves_with(a, |half| join(a, half, purpose)))
    } else {
        let children = if a.prefix < b.prefix { [a, b] } else { [b, a] };
        (parting_bit(a.prefix, b.prefix), children.map(Rc::clone))
    };
    let continues = purpose == Purpose::Accumulate && a.bit == bit;
    if a.has_children(&children) {
        return Rc::clone(a);
    } else if b.has_children(&children) && !continues {
        return Rc::clone(b);
    }
    Node::new(a.prefix, bit, Contents::Branch(children, continues.then(|| Lineage::after(a))))
}

/// Joins two leaves' entries in `room`, and says of each leaf whether it has just those.
fn merge<'a>(
    mut a: &[Entry],
    mut b: &[Entry],
    purpose: Purpose,
    room: &'a mut [Entry],
) -> (&'a [Entry], [bool; 2]) {
    let (mut count, mut is_a, mut is_b) = (0, true, true);
    while let ([x, rest_of_a @ ..], [y, rest_of_b @ ..]) = (a, b) {
        (room[count], a, b) = match { x.key }.cmp(&{ y.key }) {
            _ if x == y => (*x, rest_of_a, rest_of_b),
            Ordering::Less => {
                is_b = false;
                (*x, rest_of_a, b)
            }
            Ordering::Greater => {
                is_a = false;
                (*y, a, rest_of_b)
            }
            Ordering::Equal => {
                let keeps_a = x.time > y.time && purpose != Purpose::Amend;
                (is_a, is_b) = (is_a && keeps_a, is_b && !keeps_a);
                (if keeps_a { *x } else { *y }, rest_of_a, rest_of_b)
            }
        };
        count += 1;
    }
    let rest = if a.is_empty() { b } else { a };
    room[count..][..rest.len()].copy_from_slice(rest);
    (&room[..count + rest.len()], [is_a && b.is_empty(), is_b && a.is_empty()])
}

/// Adds to `found` the entries of `node` that are later than those of `base`. Gives up, and says so,
/// once there are more than `most`.
fn list_later(node: &Node, base: Option<&Rc<Node>>, most: usize, found: &mut Vec<Entry>) -> bool {
    match (&node.contents, base.map(|base| (base, &base.contents))) {
        (_, Some((base, _))) if base.succeeds(node) => true,
        (_, Some((base, Contents::Branch(children, _)))) if base.covers(node) => {
            list_later(node, Some(&children[base.side(node.prefix)]), most, found)
        }
        (Contents::Branch(children, _), _) => {
            children.iter().all(|child| list_later(child, base, most, found))
        }
        (Contents::Leaf(entries), _) => {
            let is_later = |entry: &&Entry| entry.time > base.map_or(0, |base| base.get(entry.key));
            found.extend(entries.iter().filter(is_later));
            found.len() <= most
        }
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
                [Clock::absorb, Clock::adopt, Clock::accumulate][step as usize % 3](clock, &other);
                learned.extend(&other_model);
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
