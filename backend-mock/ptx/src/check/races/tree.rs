//! What clocks are made of: a big-endian Patricia tree of entries.
//!
//! A subtree with few entries is one sorted list. Equal subtrees are one node, however they came
//! about, and a join skips those that both sides have.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::{Rc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::clock::{Entry, Time};

const MOST_IN_LEAF: usize = 32;

/// The room for nodes that a host thread keeps when it has none.
const SPARE_ROOM: usize = 64;

#[derive(Debug)]
pub(super) struct Node {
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
    Branch([Rc<Node>; 2], OnceCell<Lineage>),
}

impl Contents {
    fn branch(children: [Rc<Node>; 2]) -> Self {
        Self::Branch(children, OnceCell::new())
    }

    fn lineage(&self) -> Option<&Lineage> {
        if let Self::Branch(_, lineage) = self { lineage.get() } else { None }
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Leaf(a), Self::Leaf(b)) => a == b,
            (Self::Branch(a, _), Self::Branch(b, _)) => {
                a.each_ref().map(Rc::as_ptr) == b.each_ref().map(Rc::as_ptr)
            }
            _ => false,
        }
    }
}

impl Hash for Contents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Leaf(entries) => entries.hash(state),
            Self::Branch(children, _) => children.each_ref().map(Rc::as_ptr).hash(state),
        }
    }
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
        match node.contents.lineage() {
            Some(Self { latest, generation }) if latest.get() == *generation => {
                latest.set(generation + 1);
                Self { latest: Rc::clone(latest), generation: generation + 1 }
            }
            _ => Self::default(),
        }
    }
}

/// What a join is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Learn,
    /// A line has no forks, so only the clock that the others are copies of may continue it.
    Accumulate,
    /// The second side's times count even if they are earlier.
    Amend,
}

/// All the nodes that there are.
#[derive(Debug, Default)]
struct Nodes {
    by_hash: FxHashMap<u64, Weak<Node>>,
    host_bytes: usize,
}

thread_local! {
    /// A clock never leaves the host thread that made it.
    static NODES: RefCell<Nodes> = RefCell::default();
}

/// The memory that this host thread's clocks take.
pub(super) fn host_bytes() -> usize {
    NODES.with_borrow(|nodes| {
        nodes.host_bytes + nodes.by_hash.capacity() * size_of::<(u64, Weak<Node>)>()
    })
}

impl Drop for Node {
    fn drop(&mut self) {
        NODES.with_borrow_mut(|nodes| {
            nodes.by_hash.remove(&FxBuildHasher.hash_one(&self.contents));
            nodes.host_bytes -= self.host_bytes();
            if nodes.host_bytes == 0 && nodes.by_hash.capacity() > SPARE_ROOM {
                *nodes = Nodes::default();
            }
        });
    }
}

impl Node {
    /// The node with these contents. `key` is any of its keys.
    fn with(key: u64, bit: u64, contents: Contents) -> Rc<Self> {
        let hash = FxBuildHasher.hash_one(&contents);
        let known = NODES.with_borrow(|nodes| nodes.by_hash.get(&hash)?.upgrade());
        known.filter(|known| known.contents == contents).unwrap_or_else(|| {
            let node = Rc::new(Self { prefix: above(key, bit), bit, contents });
            NODES.with_borrow_mut(|nodes| {
                nodes.by_hash.insert(hash, Rc::downgrade(&node));
                nodes.host_bytes += node.host_bytes();
            });
            node
        })
    }

    /// `entries` are in order, and there are some.
    pub(super) fn holding(entries: &[Entry]) -> Rc<Self> {
        let bit = parting_bit(entries[0].key, entries[entries.len() - 1].key);
        let contents = match entries.len() {
            ..=MOST_IN_LEAF => Contents::Leaf(SmallVec::from_slice(entries)),
            _ => Contents::branch(Self::parted(entries, bit)),
        };
        Self::with(entries[0].key, bit, contents)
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

    pub(super) fn get(&self, key: u64) -> Time {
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
        let lines = self.contents.lineage().zip(other.contents.lineage());
        std::ptr::eq(self, other)
            || lines.is_some_and(|(own, theirs)| {
                Rc::ptr_eq(&own.latest, &theirs.latest) && own.generation >= theirs.generation
            })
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
}

fn parting_bit(a: u64, b: u64) -> u64 {
    (a ^ b).checked_ilog2().map_or(0, |place| 1 << place)
}

fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | bit.saturating_sub(1))
}

/// Returns `a` itself if it already holds everything.
pub(super) fn join(a: &Rc<Node>, b: &Rc<Node>, purpose: Purpose) -> Rc<Node> {
    if a.succeeds(b) && purpose != Purpose::Amend {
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
    let contents = Contents::branch(children);
    if a.contents == contents {
        return Rc::clone(a);
    }
    let joined = Node::with(a.prefix, bit, contents);
    if let (Purpose::Accumulate, Contents::Branch(_, lineage)) = (purpose, &joined.contents)
        && a.bit == bit
    {
        lineage.get_or_init(|| Lineage::after(a));
    }
    joined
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
pub(super) fn list_later(
    node: &Node,
    base: Option<&Rc<Node>>,
    most: usize,
    found: &mut Vec<Entry>,
) -> bool {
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
