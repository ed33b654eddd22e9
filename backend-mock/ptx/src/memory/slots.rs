//! How the driver's `malloc` divides its heap, as measured on an H100 with CUDA 13.0.
//!
//! The heap is a tree. A *node* has 24 slots of one size, and lies in one slot of the next size. A block takes
//! the first free run of slots in the newest node that has one, in the smallest size of which 24 hold it. The
//! top node has as many slots as fit, and what it leaves over makes one short node of each smaller size.
//!
//! Warps that allocate at once each find no room, and each open a node. Which do so is a matter of timing,
//! so here all do: a warp takes from another's small nodes only when it can open none.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

const SLOTS: u32 = 24;
const SMALLEST_SLOT: u64 = 80;
const BLOCK_HEADER: u64 = 16;
const NODE_ALIGNMENT: u64 = 256;
const NODE_HEADER: u64 = 32;

/// The levels of the tree, from that of the smallest slots up. The last is larger than any heap.
const LEVELS: u8 = 8;
/// How many of them have nodes that belong to a warp.
const PRIVATE_LEVELS: u8 = 2;

/// A warp, or nobody in particular.
type Owner = Option<u64>;

/// The slots that a block or a node takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    node: u64,
    slots: u32,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    level: u8,
    owner: Owner,
    /// A bit for each slot.
    free: u32,
    /// Absent if it is there from the start.
    place: Option<Run>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Slots {
    capacity: u64,
    /// By their numbers, which count up.
    nodes: FxHashMap<u64, Node>,
    opened: u64,
    /// The level, owner, longest free run and number of each node that has room. One that has an owner is
    /// also listed with none.
    with_room: BTreeSet<(u8, Owner, u32, u64)>,
}

fn slot_bytes(level: u8) -> u64 {
    (0..level)
        .fold(SMALLEST_SLOT, |bytes, _| u64::from(SLOTS) * bytes + NODE_ALIGNMENT + NODE_HEADER)
}

fn first_slots(count: u32) -> u32 {
    (1 << count) - 1
}

impl Slots {
    /// Finds room for a block of `bytes` that `warp` asks for. A new `capacity` starts a new heap.
    pub(super) fn take(&mut self, bytes: u64, warp: u64, capacity: u64) -> Option<Run> {
        if self.capacity != capacity {
            *self = self.resized(capacity);
        }
        let count = |level| bytes.saturating_add(BLOCK_HEADER).div_ceil(slot_bytes(level));
        let level = (0..LEVELS).find(|&level| count(level) <= SLOTS.into())?;
        self.take_slots(level, count(level) as u32, warp)
    }

    fn resized(&self, capacity: u64) -> Self {
        let (mut heap, mut start) =
            (Self { capacity, opened: self.opened, ..Self::default() }, NODE_HEADER);
        for level in
            (0..LEVELS).rev().skip_while(|&level| NODE_HEADER + slot_bytes(level) > capacity)
        {
            let count = (capacity.saturating_sub(start) / slot_bytes(level)).min(SLOTS.into());
            if count == 0 {
                break;
            }
            start =
                (start + count * slot_bytes(level)).next_multiple_of(NODE_ALIGNMENT) + NODE_HEADER;
            let owner = (level < PRIVATE_LEVELS).then_some(0);
            heap.open(Node { level, owner, free: first_slots(count as u32), place: None });
        }
        heap
    }

    fn take_slots(&mut self, level: u8, count: u32, warp: u64) -> Option<Run> {
        let owner = (level < PRIVATE_LEVELS).then_some(warp);
        let number = self.newest(level, owner, count).or_else(|| {
            let place = (level + 1 < LEVELS).then(|| self.take_slots(level + 1, 1, warp)).flatten();
            let node = Node { level, owner, free: first_slots(SLOTS), place };
            if place.is_some() { Some(self.open(node)) } else { self.newest(level, None, count) }
        })?;
        let mut node = self.remove(number)?;
        let mut runs = (0..=SLOTS - count).map(|first| first_slots(count) << first);
        let slots = runs.find(|slots| node.free & slots == *slots)?;
        node.free -= slots;
        self.insert(number, node);
        Some(Run { node: number, slots })
    }

    pub(super) fn give_back(&mut self, run: Run) {
        let Some(mut node) = self.remove(run.node) else { return };
        node.free |= run.slots;
        match node.place.filter(|_| node.free == first_slots(SLOTS)) {
            Some(place) => self.give_back(place),
            None => self.insert(run.node, node),
        }
    }

    /// The newest node that has `count` free slots in a row.
    fn newest(&self, level: u8, owner: Owner, count: u32) -> Option<u64> {
        let with = |run| self.with_room.range((level, owner, run, 0)..(level, owner, run + 1, 0));
        (count..=SLOTS).filter_map(|run| Some(with(run).next_back()?.3)).max()
    }

    fn open(&mut self, node: Node) -> u64 {
        self.opened += 1;
        self.insert(self.opened, node);
        self.opened
    }

    fn insert(&mut self, number: u64, node: Node) {
        self.with_room.extend(node.listings(number));
        self.nodes.insert(number, node);
    }

    fn remove(&mut self, number: u64) -> Option<Node> {
        let node = self.nodes.remove(&number)?;
        node.listings(number).for_each(|listing| _ = self.with_room.remove(&listing));
        Some(node)
    }
}

impl Node {
    fn listings(self, number: u64) -> impl Iterator<Item = (u8, Owner, u32, u64)> {
        let shorter = |free: &u32| Some(free & free >> 1);
        let run =
            std::iter::successors(Some(self.free), shorter).take_while(|&free| free != 0).count();
        [self.owner, None]
            .into_iter()
            .filter(move |_| run > 0)
            .map(move |owner| (self.level, owner, run as u32, number))
    }
}

/// The expected counts are an H100's, with driver 580.
#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: u64 = 8 << 20;

    /// Takes blocks of `bytes`, for `warps` in turn, until there is no room.
    fn fill(slots: &mut Slots, capacity: u64, bytes: u64, warps: u64) -> Vec<Run> {
        (0..).map_while(|turn| slots.take(bytes, turn % warps, capacity)).collect()
    }

    #[test]
    fn as_many_blocks_of_one_size_fit_as_on_an_h100() {
        #[rustfmt::skip]
        let heaps: [(u64, &[(u64, usize)]); 13] = [
            (DEFAULT, &[
                (64, 90670), (65, 45335), (200, 30223), (256, 22667), (500, 11334), (1000, 3778), (1904, 3777),
                (1905, 3777), (4096, 1888), (8192, 944), (16384, 472), (30000, 157), (52976, 157), (52977, 157),
                (65536, 78), (1 << 18, 26), (1 << 19, 13), (1 << 20, 6), (1278705, 6), (2 << 20, 3), (3000000, 2),
                (4 << 20, 1), (7674032, 1), (7674033, 0), (16 << 20, 0),
            ]),
            (4194304, &[(1, 45334), (2000, 1888), (53000, 78), (1279000, 1)]),
            (4259840, &[(1, 46044), (2000, 1918), (53000, 79), (1279000, 1)]),
            (4325376, &[(1, 46750), (2000, 1947), (53000, 81), (1279000, 1)]),
            (5177344, &[(1, 55956), (2000, 2331), (53000, 97), (1279000, 2)]),
            (6422528, &[(1, 69120), (2000, 2880), (53000, 120), (1279000, 2)]),
            (7733248, &[(1, 83580), (2000, 3482), (53000, 145), (1279000, 3)]),
            (9961472, &[(1, 107670), (2000, 4486), (53000, 186), (1279000, 3)]),
            (10027008, &[(4096, 2257), (16384, 564), (65536, 94), (1 << 18, 32), (1 << 20, 8), (2 << 20, 3)]),
            (12845056, &[(1, 138816), (2000, 5784), (53000, 241), (1279000, 5)]),
            (32 << 20, &[(2000, 15110), (53000, 629), (1279000, 13)]),
            (64 << 20, &[(4096, 15111), (16384, 3777), (1 << 18, 210), (1 << 20, 52), (16 << 20, 2), (61392945, 0)]),
            (1 << 30, &[(53000, 20148), (1 << 20, 839), (16 << 20, 35), (100000000, 8), (800000000, 0)]),
        ];
        let mut slots = Slots::default();
        for (capacity, counts) in heaps {
            for (&(bytes, count), warps) in counts.iter().zip([32, 1].into_iter().cycle()) {
                let blocks = fill(&mut slots, capacity, bytes, warps);
                assert_eq!(blocks.len(), count, "{bytes} bytes in {capacity}");
                blocks.into_iter().for_each(|block| slots.give_back(block));
            }
        }
    }

    /// It takes blocks of up to `most` bytes, and frees one after every third.
    #[test]
    fn one_thread_that_fragments_the_heap_runs_out_when_it_does_on_an_h100() {
        let counts = [
            (1 << 20, [96, 93, 101, 109, 110, 121, 56, 138]),
            (1 << 18, [438, 344, 418, 468, 470, 411, 336, 406]),
        ];
        for (most, counts) in counts {
            for (mut state, count) in (1_u32..).zip(counts) {
                let mut random = || {
                    state = state.wrapping_mul(1664525).wrapping_add(1013904223);
                    u64::from(state >> 8)
                };
                let (mut slots, mut blocks) = (Slots::default(), Vec::new());
                while let Some(block) =
                    slots.take(1 + ((1 + random() % most) >> (random() % 12)), 0, DEFAULT)
                {
                    blocks.push(Some(block));
                    if blocks.len() % 3 == 0 {
                        let chosen = random() as usize % blocks.len();
                        blocks[chosen].take().into_iter().for_each(|block| slots.give_back(block));
                    }
                }
                assert_eq!(blocks.len(), count);
            }
        }
    }

    #[test]
    fn the_small_blocks_of_many_threads_leave_nearly_as_much_room_as_on_an_h100_and_no_more() {
        // So many threads each take so many small blocks, and then so many large ones fit.
        for (threads, each, small, large, count) in [
            (1, 100, 1, 1 << 20, 6),
            (1, 100, 4096, 1 << 20, 6),
            (32, 10, 1, 1 << 20, 6),
            (32, 4, 4096, 1 << 20, 6),
            (1024, 1, 1, 1 << 20, 5),
            (1024, 10, 1, 1 << 20, 5),
            (1024, 10, 1, 100000, 64),
            (1024, 1, 1000, 100000, 54),
            (1024, 1, 4096, 100000, 31),
            (32768, 1, 1, 100000, 0),
        ] {
            let mut slots = Slots::default();
            assert!(
                (0..threads * each).all(|at| slots.take(small, at / each / 32, DEFAULT).is_some())
            );
            let fit = fill(&mut slots, DEFAULT, large, 1).len();
            assert!((count * 4 / 5..=count).contains(&fit), "{fit} of {count}");
        }
    }
}
