//! What queued work may do to memory that the host can use too.

use std::ops::Range;

use super::{PAGE, pages_of, with_state};
use crate::driver::memory::{Kind, Region};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Effect {
    Reads,
    /// It may read or write any of the bytes.
    Unknown,
    /// It writes all of them.
    Overwrites,
}

impl Effect {
    /// That of a write to rows, which leaves no gaps if it `is_dense`.
    pub(crate) fn of_write(is_dense: bool) -> Self {
        if is_dense { Self::Overwrites } else { Self::Unknown }
    }
}

/// Some bytes of the host's, and what work does to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Use {
    pub(super) bytes: Range<u64>,
    pub(super) effect: Effect,
    /// The pages that hold nothing else of the program's, or of ours. Only they can be protected.
    own_pages: Range<u64>,
    /// All the bytes of its allocation, unless it is in pageable memory.
    pub(super) allocation: Option<Range<u64>>,
}

/// The uses of one submission.
#[derive(Debug, Default)]
pub(crate) struct Uses {
    pub(super) all: Vec<Use>,
    has_everything: bool,
}

impl Use {
    pub(super) fn of_allocation(bytes: Range<u64>, has_its_pages: bool) -> Self {
        let own_pages = if has_its_pages { pages_of(&bytes) } else { whole_pages(&bytes) };
        Self { allocation: Some(bytes.clone()), bytes, effect: Effect::Unknown, own_pages }
    }

    /// Unless it `is_dense`, other things may be between its rows.
    pub(crate) fn of_pageable(bytes: Range<u64>, effect: Effect, is_dense: bool) -> Self {
        let own_pages = if is_dense { whole_pages(&bytes) } else { 0..0 };
        Self { bytes, effect, own_pages, allocation: None }
    }

    /// One that includes it, and that other uses of its allocation come to as well.
    pub(super) fn widened(self) -> Self {
        let Some(bytes) = self.allocation.clone() else { return self };
        let effect = if self.effect == Effect::Reads { Effect::Reads } else { Effect::Unknown };
        Self { bytes, effect, ..self }
    }

    /// The pages to protect. Unless faults `are_harmless`, those are only the ones that a correct program
    /// leaves alone, and that comparing would not do for.
    pub(super) fn pages(&self, are_harmless: bool) -> Range<u64> {
        let Range { start, end } = match self.effect {
            _ if are_harmless => pages_of(&self.bytes),
            Effect::Overwrites if self.allocation.as_ref() == Some(&self.bytes) => 0..u64::MAX,
            Effect::Overwrites => whole_pages(&self.bytes),
            _ => 0..0,
        };
        start.max(self.own_pages.start)..end.min(self.own_pages.end)
    }

    /// Its bytes before and after those [`pages`](Self::pages).
    pub(super) fn unprotected(&self, are_harmless: bool) -> impl Iterator<Item = Range<u64>> {
        let (Range { start, end }, pages) = (self.bytes.clone(), self.pages(are_harmless));
        let pages = if pages.is_empty() { end..end } else { pages };
        [start..pages.start.min(end), pages.end.max(start)..end]
            .into_iter()
            .filter(|it| !it.is_empty())
    }
}

impl Uses {
    /// Adds some of the devices' addresses, if they are the host's too.
    pub(crate) fn add(&mut self, range: Range<u64>, effect: Effect) {
        let Some(region) = Region::at(range.start) else { return };
        // Parts of a reservation may be the host's.
        let reserved = matches!(region.kind, Kind::Reserved(_)).then_some(region.range.start);
        let Some(host) = region.host.or(reserved) else { return };
        let [start, end] = [range.start, range.end.min(region.range.end)];
        let bytes = host + (start - region.range.start)..host + (end - region.range.start);
        with_state(|state| {
            let before = state.allocations.range(..bytes.end).rev().map(|(_, whole)| whole);
            for whole in before.take_while(|whole| whole.bytes.end > bytes.start) {
                let bytes = bytes.start.max(whole.bytes.start)..bytes.end.min(whole.bytes.end);
                self.all.push(Use { bytes, effect, ..whole.clone() });
            }
        });
    }

    /// Adds the allocations that these are in, of those that are pointers.
    pub(crate) fn add_pointers(&mut self, pointers: impl Iterator<Item = u64>) {
        for region in pointers.filter_map(Region::of_pointer) {
            self.add(region.range.clone(), Effect::Unknown);
        }
    }

    /// For work that takes pointers from memory, which may lead anywhere.
    pub(crate) fn add_everything(&mut self) {
        if !std::mem::replace(&mut self.has_everything, true) {
            with_state(|state| self.all.extend(state.allocations.values().cloned()));
        }
    }
}

impl FromIterator<Use> for Uses {
    fn from_iter<I: IntoIterator<Item = Use>>(uses: I) -> Self {
        Self { all: Vec::from_iter(uses), has_everything: false }
    }
}

fn whole_pages(bytes: &Range<u64>) -> Range<u64> {
    bytes.start.next_multiple_of(PAGE)..bytes.end - bytes.end % PAGE
}
