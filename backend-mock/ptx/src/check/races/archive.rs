//! The clocks of flags that have not been used lately, in a few bytes each.
//!
//! A grid may have a flag for every thread. Most of those carry a clock with few entries, or one
//! that differs in few from that of the flag that was set before it. Only those are stored: delta encoding.

use rustc_hash::FxHashMap;

use super::clock::Clock;
use super::encoding::{Run, decode, encode};
use super::history::allocation;

const PAGE: u64 = 1024;

/// The most entries that are stored for one flag.
const MAX_ENTRIES: usize = 96;

/// A clock with so many copies costs each of them less as it is.
const MANY_COPIES: usize = 16;

/// For so many flags at once, it pays to rebuild the clock that they can build on.
const MANY_NEIGHBOURS: usize = 16;

fn offset(address: u64) -> u16 {
    (address % PAGE) as u16
}

/// The clock that a flag's entries overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    Nothing,
    /// The clock of the flag before it in the page's list.
    Previous,
    /// The next of the page's whole clocks.
    Whole,
}

#[derive(Clone, Copy, Debug)]
struct Flag {
    /// Where it is in its page, or [`SUPERSEDED`].
    offset: u16,
    /// The bytes that its entries take.
    length: u8,
    base: Base,
}

/// Stands for the offset of a flag that is listed only because the next one builds on it.
const SUPERSEDED: u16 = u16::MAX;

#[derive(Debug, Default)]
struct Page {
    flags: Vec<Flag>,
    /// The flags' entries, one flag's after another's.
    encoded: Vec<u8>,
    wholes: Vec<Clock>,
}

/// How much of a page's encoded entries, and how many of its whole clocks, belong to `flags`.
fn extent(flags: &[Flag]) -> (usize, usize) {
    flags.iter().fold((0, 0), |(encoded, wholes), flag| {
        (encoded + usize::from(flag.length), wholes + usize::from(flag.base == Base::Whole))
    })
}

impl Page {
    /// The places in the list of the flag at `offset`, and of the first that it builds on.
    fn find(&self, offset: u16) -> Option<(usize, usize)> {
        let index = self.flags.iter().rposition(|flag| flag.offset == offset)?;
        Some((index, self.flags[..=index].iter().rposition(|flag| flag.base != Base::Previous)?))
    }

    fn get(&self, offset: u16) -> Option<Clock> {
        let (index, first) = self.find(offset)?;
        let (encoded, whole) = extent(&self.flags[..first]);
        let (mut rest, mut entries) = (&self.encoded[encoded..], Vec::new());
        for flag in &self.flags[first..=index] {
            entries
                .extend(decode(rest.split_off(..usize::from(flag.length))?).flat_map(Run::entries));
        }
        let is_whole = self.flags[first].base == Base::Whole;
        let mut clock = if is_whole { self.wholes[whole].clone() } else { Clock::default() };
        clock.overwrite(&Clock::from_iter(entries));
        Some(clock)
    }

    /// The clock of the last flag, unless building on that would keep superseded flags for ever.
    fn last_clock(&self) -> Option<Clock> {
        let is_compact = self.flags.iter().all(|flag| flag.offset != SUPERSEDED);
        self.get(self.flags.last().filter(|_| is_compact)?.offset)
    }

    /// Forgets the flag at `offset`, and frees whatever no other flag builds on. Says if it was there.
    fn remove(&mut self, offset: u16) -> bool {
        let Some((index, first)) = self.find(offset) else { return false };
        self.flags[index].offset = SUPERSEDED;
        if self.flags.get(index + 1).is_some_and(|next| next.base == Base::Previous) {
            return true;
        }
        let needed = self.flags[first..index].iter().rposition(|flag| flag.offset != SUPERSEDED);
        let start = needed.map_or(first, |needed| first + needed + 1);
        let [from, to] = [start, index + 1].map(|end| extent(&self.flags[..end]));
        self.flags.drain(start..=index);
        self.encoded.drain(from.0..to.0);
        self.wholes.drain(from.1..to.1);
        true
    }

    /// `previous` is the clock of the last flag in the list, if that is at hand.
    fn push(&mut self, offset: u16, clock: &Clock, previous: Option<&Clock>) {
        let nothing = Clock::default();
        let bases = [
            (Base::Nothing, (clock.copies() < MANY_COPIES).then_some(&nothing)),
            (Base::Previous, previous),
        ];
        let encodings = bases.into_iter().filter_map(|(base, from)| {
            let encoded = encode(&clock.changes_from(from?, MAX_ENTRIES)?);
            Some((base, u8::try_from(encoded.len()).ok()?, encoded))
        });
        let (base, length, encoded) =
            encodings.min_by_key(|&(_, length, _)| length).unwrap_or((Base::Whole, 0, Vec::new()));
        append(&mut self.flags, &[Flag { offset, length, base }]);
        append(&mut self.encoded, &encoded);
        if base == Base::Whole {
            append(&mut self.wholes, std::slice::from_ref(clock));
        }
    }

    fn heap_bytes(&self) -> usize {
        allocation(self.flags.capacity() * size_of::<Flag>())
            + allocation(self.encoded.capacity())
            + allocation(self.wholes.capacity() * size_of::<Clock>())
    }
}

/// Extends a list without doubling its capacity.
fn append<T: Clone>(list: &mut Vec<T>, items: &[T]) {
    if list.capacity() - list.len() < items.len() {
        list.reserve_exact(items.len().max(list.len() / 8));
    }
    list.extend_from_slice(items);
}

#[derive(Debug, Default)]
pub(super) struct Archive {
    pages: FxHashMap<u64, Page>,
    heap_bytes: usize,
}

impl Archive {
    pub(super) fn get(&self, address: u64) -> Clock {
        let page = self.pages.get(&(address / PAGE));
        page.and_then(|page| page.get(offset(address))).unwrap_or_default()
    }

    /// Replaces the clocks at some addresses, which come in the order that they were set in.
    pub(super) fn put(&mut self, mut clocks: Vec<(u64, Clock)>) {
        clocks.sort_by_key(|(address, _)| address / PAGE);
        for neighbours in clocks.chunk_by(|(a, _), (b, _)| a / PAGE == b / PAGE) {
            let page = self.pages.entry(neighbours[0].0 / PAGE).or_default();
            self.heap_bytes -= page.heap_bytes();
            let replaced = neighbours.iter().filter(|&&(address, _)| page.remove(offset(address)));
            // Flags that come back will be wanted again, and one that stands alone is quick to rebuild.
            let are_new = replaced.count() <= neighbours.len() / 2;
            let is_worth_it = are_new && neighbours.len() >= MANY_NEIGHBOURS;
            let last = is_worth_it.then(|| page.last_clock()).flatten();
            let mut previous = last.as_ref();
            for (address, clock) in neighbours {
                page.push(
                    offset(*address),
                    clock,
                    previous.filter(|it| are_new || it.ptr_eq(clock)),
                );
                previous = Some(clock);
            }
            self.heap_bytes += page.heap_bytes();
        }
    }

    pub(super) fn host_bytes(&self) -> usize {
        self.pages.capacity() * size_of::<(u64, Page)>() + self.heap_bytes
    }
}
