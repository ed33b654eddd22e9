//! Protects pages. None of this allocates while it has room, so that a fault in `malloc` can use it.

use std::ffi::c_int;
use std::ops::Range;
use std::{iter, mem, ptr};

use libc::{PROT_NONE, PROT_READ, PROT_WRITE, pthread_t};

use super::PAGE;

const OPEN: c_int = PROT_READ | PROT_WRITE;
pub(super) const EVERYTHING: Range<u64> = 0..u64::MAX;
/// How many accesses after each call are single-stepped, so that their pages stay protected.
pub(super) const STEPS_AFTER_A_CALL: usize = 256;
/// How many more are in a whole process, which is enough for all those of a small test.
pub(super) const EXTRA_STEPS: usize = 8192;

#[derive(Default)]
pub(super) struct Protection {
    /// The pages whose writes fault, and those whose reads do too.
    protected: [Vec<Range<u64>>; 2],
    /// The pages that the system is using, which stay open. With each, any thread whose system call has them.
    lent: Vec<(Range<u64>, Option<pthread_t>)>,
    /// The pages that are open for one instruction.
    stepping: Vec<u64>,
    steps_left: usize,
    extra_steps_taken: usize,
    /// It holds all the pages that are open only until the next [`add`](Self::add).
    opened: Option<Range<u64>>,
    /// How often it has been lifted.
    pub(super) lifts: u64,
}

impl Protection {
    /// Protects more `pages` from writes, and from reads if the flag is set.
    pub(super) fn add(&mut self, mut pages: Vec<(bool, Range<u64>)>) {
        pages.retain(|(from_reads, new)| {
            let holds = |old: &Range<u64>| old.start <= new.start && new.end <= old.end;
            !new.is_empty() && !self.protected[usize::from(*from_reads)].iter().any(holds)
        });
        pages.sort_unstable_by_key(|(from_reads, pages)| (*from_reads, pages.start));
        pages.dedup_by(|next, last| {
            let touches = next.0 == last.0 && next.1.start <= last.1.end;
            touches.then(|| last.1.end = last.1.end.max(next.1.end)).is_some()
        });
        let changed = pages.iter().map(|it| it.1.clone()).chain(self.opened.take()).reduce(hull);
        pages.into_iter().for_each(|(kind, pages)| self.protected[usize::from(kind)].push(pages));
        changed.into_iter().for_each(|range| self.restore(range));
        self.stepping.reserve(STEPS_AFTER_A_CALL);
        self.lent.reserve(STEPS_AFTER_A_CALL);
    }

    pub(super) fn lift(&mut self) {
        self.open(&EVERYTHING);
        self.lifts += u64::from(self.protected.iter().any(|it| !it.is_empty()));
        self.protected.iter_mut().for_each(Vec::clear);
    }

    /// Protects again what has been opened of the pages in `range`.
    pub(super) fn restore(&self, range: Range<u64>) {
        for (from_reads, pages) in self.protected_in(&range) {
            for pages in outside(pages, self.lent()) {
                change(&pages, if from_reads { PROT_NONE } else { PROT_READ });
            }
        }
    }

    /// It leaves alone what is not protected, which may be the program's own.
    fn open(&self, range: &Range<u64>) {
        self.protected_in(range).for_each(|(_, pages)| _ = change(&pages, OPEN));
    }

    fn protected_in(&self, range: &Range<u64>) -> impl Iterator<Item = (bool, Range<u64>)> {
        let part = |pages: &Range<u64>| pages.start.max(range.start)..pages.end.min(range.end);
        let kinds = [false, true].into_iter().zip(&self.protected);
        let parts = kinds.flat_map(move |(kind, all)| all.iter().map(move |it| (kind, part(it))));
        parts.filter(|(_, pages)| !pages.is_empty())
    }

    pub(super) fn covers(&self, page: u64) -> bool {
        self.protected.iter().flatten().any(|pages| pages.contains(&page))
    }

    pub(super) fn unreadable(&self) -> impl Iterator<Item = &Range<u64>> + Clone {
        self.protected[1].iter()
    }

    pub(super) fn lent(&self) -> impl Iterator<Item = &Range<u64>> + Clone {
        self.lent.iter().map(|(pages, _)| pages)
    }

    pub(super) fn allow_steps(&mut self) {
        self.steps_left = STEPS_AFTER_A_CALL;
    }

    /// Opens `page` to the access that has faulted there. Says whether that is to be single-stepped, which
    /// is slow. Otherwise the page stays open: to reads after a read, and to all after a write.
    pub(super) fn admit(&mut self, page: u64, writes: bool) -> bool {
        let is_lent = self.lent().any(|pages| pages.contains(&page));
        // Splitting a mapping fails when a process has too many.
        if !change(&(page..page + PAGE), if writes || is_lent { OPEN } else { PROT_READ }) {
            self.open(&EVERYTHING);
            (self.opened, self.steps_left) = (Some(EVERYTHING), 0);
        } else if self.steps_left == 0 && self.extra_steps_taken < EXTRA_STEPS {
            self.extra_steps_taken += 1;
            self.steps_left += 1;
        }
        if self.steps_left == 0 {
            self.opened =
                self.opened.take().into_iter().chain(Some(page..page + PAGE)).reduce(hull);
            return false;
        }
        self.steps_left -= 1;
        self.stepping.push(page);
        true
    }

    pub(super) fn end_step(&mut self) {
        while let Some(page) = self.stepping.pop() {
            self.restore(page..page + PAGE);
        }
    }

    /// Keeps `pages` open until they are [returned](Self::take_back).
    pub(super) fn lend(&mut self, pages: Range<u64>, to: Option<pthread_t>) {
        self.open(&pages);
        self.lent.push((pages, to));
    }

    pub(super) fn take_back(&mut self, pages: Range<u64>, from: Option<pthread_t>) {
        let index = self.lent.iter().position(|it| it.0 == pages && it.1 == from);
        index.map(|index| self.lent.swap_remove(index));
        self.restore(pages);
    }

    /// For a `thread` that is in no system call. It may have left one by `siglongjmp`.
    pub(super) fn take_all_back_from(&mut self, thread: pthread_t) {
        while let Some((pages, from)) = self.lent.iter().find(|it| it.1 == Some(thread)).cloned() {
            self.take_back(pages, from);
        }
    }
}

/// For a fault in code that cannot get at the [`Protection`].
pub(super) fn force_open(page: u64) -> bool {
    change(&(page..page + PAGE), OPEN)
}

fn change(pages: &Range<u64>, protection: c_int) -> bool {
    let (start, length) = (pages.start as usize, (pages.end - pages.start) as usize);
    // SAFETY: the pages are ones that work may use, and an access that faults is made again.
    unsafe { libc::mprotect(ptr::without_provenance_mut(start), length, protection) == 0 }
}

fn hull(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// The parts of `range` that are in none of the `holes`.
pub(super) fn outside<'a>(
    Range { mut start, end }: Range<u64>,
    holes: impl Iterator<Item = &'a Range<u64>> + Clone,
) -> impl Iterator<Item = Range<u64>> {
    iter::from_fn(move || {
        while let Some(hole) = holes.clone().find(|hole| start < end && hole.contains(&start)) {
            start = hole.end;
        }
        let later = holes.clone().filter(|hole| start < hole.start && !hole.is_empty());
        let stop = later.map(|hole| hole.start).fold(end, u64::min);
        (start < end).then(|| mem::replace(&mut start, stop)..stop)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn holes_may_overlap_and_come_in_any_order() {
        let holes = [7..8, 0..2, 5..5, 1..3, 9..20];
        assert_eq!(Vec::from_iter(super::outside(1..12, holes.iter())), [3..7, 8..9]);
    }
}
