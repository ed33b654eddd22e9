//! Actors, their times, and their keys in a vector clock.

use std::ops::Range;

use smallvec::SmallVec;
use twinhal_base::vector_clock::{Interned, Timestamp, VectorClock};

use crate::exec::{AsyncOperation, Queue};
use crate::ir::{Proxy, Restriction};
use crate::lanes::WARP;

/// For each of some actors, the time before which all of its accesses happen before the clock's owner.
pub type Clock = VectorClock<Interned>;

/// For a thread, a count of its block's synchronization. For a queue, an [`async_time`].
pub(super) type Time = u32;

const SEQUENCE_BITS: u32 = 24;
const QUEUE_NUMBER_BITS: u32 = 6;

/// A key has, from the bottom up: a [`Group`], its block, a queue (0 for the threads themselves), the
/// proxy that a fence has made the accesses visible to (0 for the generic one), and the [`Restriction`]
/// of a fence that they have passed through.
const BLOCK_SHIFT: u32 = 11;
const QUEUE_SHIFT: u32 = BLOCK_SHIFT + u32::BITS;
const PROXY_SHIFT: u32 = QUEUE_SHIFT + Time::BITS - SEQUENCE_BITS;
const RESTRICTION_SHIFT: u32 = PROXY_SHIFT + 3;

/// The keys from here on name no actor, but a [sealed](super::sealed) clock.
pub(super) const FIRST_LINK: u64 = 1 << (RESTRICTION_SHIFT + 2);

/// The keys from here on mean the same to [every launch](super::peers).
pub(super) const FIRST_EXTERNAL: u64 = 1 << 62;

pub(super) const LINKS: Range<u64> = FIRST_LINK..FIRST_EXTERNAL;

/// An external key has, from the bottom up: a [`Group`], whether it is for the queue of `cp.async`, and
/// a block, counted through all launches.
const EXTERNAL_BLOCK_SHIFT: u32 = BLOCK_SHIFT + 1;

/// The external keys of a launch's actors.
#[derive(Clone, Debug, Default)]
pub(super) struct ExternalKeys(Range<u64>);

impl ExternalKeys {
    pub(super) fn new(first_block: u64, blocks: u32) -> Self {
        let key = |block: u64| FIRST_EXTERNAL + (block << EXTERNAL_BLOCK_SHIFT);
        Self(key(first_block)..key(first_block + u64::from(blocks)))
    }

    /// `clock` without its links, as other launches can use it.
    pub(super) fn export(&self, clock: &Clock) -> Clock {
        let export = |&Timestamp { key, time }: &Timestamp| {
            let (queue, block) = (key >> QUEUE_SHIFT, u64::from(block_of(key)));
            let key =
                block << EXTERNAL_BLOCK_SHIFT | queue << BLOCK_SHIFT | (key % (1 << BLOCK_SHIFT));
            Timestamp { key: self.0.start + key, time }
        };
        let own = clock.range(..2 << QUEUE_SHIFT);
        let mut exported: Clock = own.entries().into_iter().map(export).collect();
        exported.join(&clock.range(FIRST_EXTERNAL..));
        exported
    }

    /// What an external `clock` says of this launch's actors, under their own keys.
    pub(super) fn import(&self, clock: &Clock) -> Clock {
        let import = |&Timestamp { key, time }: &Timestamp| {
            let key = key - self.0.start;
            let (queue, block) = (key >> BLOCK_SHIFT & 1, key >> EXTERNAL_BLOCK_SHIFT);
            let key = queue << QUEUE_SHIFT | block << BLOCK_SHIFT | (key % (1 << BLOCK_SHIFT));
            Timestamp { key, time }
        };
        clock.range(self.0.clone()).entries().into_iter().map(import).collect()
    }
}

/// An asynchronous operation's time, whose upper bits name its queue. A queue's operations after its
/// 2²⁴th are not told apart.
pub(super) fn async_time(AsyncOperation { queue, sequence }: AsyncOperation) -> Time {
    completion_time(queue, sequence.min((1 << SEQUENCE_BITS) - 2))
}

/// The time that the operations of `queue` numbered below `sequence` are before.
pub(super) fn completion_time(queue: Queue, sequence: u32) -> Time {
    u32::from(queue.code()) << SEQUENCE_BITS | sequence.min((1 << SEQUENCE_BITS) - 1)
}

/// Tells the queue that an asynchronous time belongs to from the thread's others.
#[inline(always)]
pub(super) fn queue_of(time: Time) -> u8 {
    (time >> SEQUENCE_BITS) as u8
}

/// Whether an asynchronous time belongs to a queue of `proxy`.
pub(super) fn is_of_proxy(time: Time, proxy: Proxy) -> bool {
    queue_of(time) >> QUEUE_NUMBER_BITS == proxy as u8
}

/// The threads of a block that one entry of a clock stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Group {
    Block,
    Warp(usize),
    /// Only those of a warp's reads that its shuffles and votes wait for.
    Awaited(usize),
    Thread(usize),
}

impl Group {
    /// The keys of a warp's threads differ only in their low five bits.
    #[inline(always)]
    pub(super) fn key(self, block: u32, queue: u8) -> u64 {
        let group = match self {
            Self::Block => 0,
            Self::Warp(warp) => 32 + warp,
            Self::Awaited(warp) => 64 + warp,
            Self::Thread(thread) => 1024 + thread,
        };
        u64::from(queue) << QUEUE_SHIFT | u64::from(block) << BLOCK_SHIFT | group as u64
    }
}

/// The block of the actor that `key` names.
fn block_of(key: u64) -> u32 {
    (key >> BLOCK_SHIFT) as u32
}

/// The entries that a fence for `proxy` adds to a thread's clock.
pub(super) fn fenced_entries(clock: &Clock, proxy: Proxy) -> Clock {
    let from = if proxy == Proxy::Tensormap { Proxy::ReleasedTensormap } else { Proxy::Generic };
    let [from, to] = [from, proxy].map(|proxy| (proxy as u64) << PROXY_SHIFT);
    let earlier = clock.range(from..from + (1 << PROXY_SHIFT));
    earlier.entries().into_iter().map(|it| Timestamp { key: it.key - from + to, ..*it }).collect()
}

/// The bits that say so in a key. Those of the narrower restriction include the other's.
fn restriction_bits(restriction: Restriction) -> u64 {
    match restriction {
        Restriction::SharedMemory => 1 << RESTRICTION_SHIFT,
        Restriction::MbarrierInit => 3 << RESTRICTION_SHIFT,
    }
}

/// What is left of `clock` after a fence that orders only some accesses.
pub(super) fn restricted(clock: &Clock, restriction: Restriction) -> Clock {
    let restrict = |entry: &Timestamp| match entry.key {
        FIRST_LINK.. => *entry,
        key => Timestamp { key: key | restriction_bits(restriction), ..*entry },
    };
    let own = clock.range(..FIRST_EXTERNAL);
    let mut entries = Vec::from_iter(own.entries().into_iter().map(restrict));
    // Of those that now have one key, the last counts.
    entries.sort_by_key(|entry| entry.time);
    entries.into_iter().collect()
}

/// When and by whom an access was made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Epoch {
    pub block: u32,
    pub thread: usize,
    pub time: Time,
    /// Whether the actor is one of the thread's queues.
    pub is_async: bool,
    /// Whether a shuffle or a vote that comes after it is ordered after it.
    pub is_awaited: bool,
}

impl Epoch {
    /// Whether `clock` has it before its owner's accesses through `proxy`, by the entry of `group`.
    #[inline(always)]
    pub(super) fn is_before_in(self, clock: &Clock, group: Group, proxy: Proxy) -> bool {
        self.time < clock.time(self.key(group, proxy))
    }

    /// The same, by any entry.
    pub(super) fn is_before(self, clock: &Clock, proxy: Proxy) -> bool {
        self.groups().any(|group| self.is_before_in(clock, group, proxy))
    }

    /// The same, by an entry that has passed through a fence with `restriction`.
    pub(super) fn is_before_through(
        self,
        clock: &Clock,
        proxy: Proxy,
        restriction: Restriction,
    ) -> bool {
        let bits = restriction_bits(restriction);
        self.groups().any(|group| self.time < clock.time(self.key(group, proxy) | bits))
    }

    /// The keys of the entries that can have it before accesses through `proxy`.
    pub(super) fn keys(self, proxy: Proxy) -> SmallVec<[u64; 4]> {
        self.groups().map(|group| self.key(group, proxy)).collect()
    }

    #[inline(always)]
    fn key(self, group: Group, proxy: Proxy) -> u64 {
        let queue = if self.is_async { queue_of(self.time) } else { 0 };
        group.key(self.block, queue) | (proxy as u64) << PROXY_SHIFT
    }

    fn groups(self) -> impl Iterator<Item = Group> {
        let warp = self.thread / WARP;
        [Group::Block, Group::Warp(warp), Group::Thread(self.thread)]
            .into_iter()
            .chain(self.is_awaited.then_some(Group::Awaited(warp)))
    }

    /// The widest group whose entries can cover it. A barrier waits for no queue.
    #[inline(always)]
    pub(super) fn widest_group(self) -> Group {
        if self.is_async { Group::Warp(self.thread / WARP) } else { Group::Block }
    }
}
