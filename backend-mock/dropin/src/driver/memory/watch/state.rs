//! What is being watched, and what the host has done to it.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Instant;

use twinhal_machine::Event;
use twinhal_ptx::Usage;

use super::comparison::Comparison;
use super::protection::{EXTRA_STEPS, Protection, STEPS_AFTER_A_CALL};
use super::{Effect, Use, common};
use crate::driver::system::IS_IN_HOST_FUNCTION;
use crate::driver::{System, threads};
use crate::ffi::{Site, Trace};

/// With so many, a new one is for a whole allocation, so that a call's cost is bounded.
pub(super) const MANY_WATCHES: usize = 256;

#[derive(Default)]
pub(super) struct State {
    /// Those that the host can write, by their start.
    pub(super) allocations: BTreeMap<u64, Use>,
    /// For each use and the number of a stream, the submissions that the host has not waited for, in order.
    pub(super) watches: HashMap<(Use, usize), VecDeque<Submission>>,
    pub(super) protection: Protection,
    comparison: Comparison,
    /// Those that the order check has not been told of.
    pub(super) accesses: Vec<HostAccess>,
    /// The uses that have been added since the last [refresh](Self::refresh).
    added: Vec<Use>,
    /// Whether nothing is protected or compared. Some of the watches may be over then.
    pub(super) is_lifted: bool,
    faults_are_harmless: bool,
    /// The sequence number of the submission of the one that is running. Later work may be waiting for
    /// it, so it is held only to earlier work.
    pub(super) host_function: Option<u64>,
    pub(super) has_run_a_host_function: bool,
}

pub(super) struct Submission {
    pub(super) end: Event,
    pub(super) sequence: u64,
}

pub(super) struct HostAccess {
    pub(super) bytes: Range<u64>,
    pub(super) usage: Usage,
    pub(super) site: Site,
    pub(super) time: Instant,
}

/// Gives nothing in the child of a fork, nor to a signal handler that has interrupted another use.
pub(super) fn with_state<R>(use_it: impl FnOnce(&mut State) -> R) -> Option<R> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    thread_local!(static IS_IN_USE: Cell<bool> = const { Cell::new(false) });
    if System::get().is_err() || IS_IN_USE.replace(true) {
        return None;
    }
    // SAFETY: each thread has its `errno`, which the program may be about to read.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = use_it(&mut STATE.lock().unwrap_or_else(PoisonError::into_inner));
    IS_IN_USE.set(false);
    // SAFETY: as above.
    unsafe { *errno = saved };
    Some(result)
}

fn is_queued(submissions: &VecDeque<Submission>) -> bool {
    submissions.back().is_some_and(|last| last.end.time().is_none())
}

impl State {
    pub(super) fn add(&mut self, mut used: Use, stream: usize, end: &Event) {
        if self.watches.len() >= MANY_WATCHES {
            used = used.widened();
        }
        let submissions = self.watches.entry((used.clone(), stream)).or_default();
        if submissions.back().is_none_or(|last| last.end != *end) {
            submissions.push_back(Submission { end: end.clone(), sequence: Site::next_sequence() });
        }
        self.added.push(used);
    }

    pub(super) fn needs_refresh(&self) -> bool {
        !self.added.is_empty() || self.is_lifted && !self.watches.is_empty()
    }

    pub(super) fn lift(&mut self) {
        self.compare();
        self.comparison.clear();
        self.protection.lift();
        self.is_lifted = true;
    }

    /// Protects and compares what the watches ask for. No command may be running.
    pub(super) fn refresh(&mut self, has_observed: &dyn Fn(&Event) -> bool, are_harmless: bool) {
        if mem::replace(&mut self.faults_are_harmless, are_harmless) != are_harmless {
            self.lift();
        }
        let limit = self.host_function.unwrap_or(u64::MAX);
        // With each, whether its work has yet to run.
        let added = self.added.drain(..).filter(|_| self.host_function.is_none());
        let mut uses = Vec::from_iter(added.map(|it| (it, true)));
        if mem::take(&mut self.is_lifted) {
            self.watches.retain(|_, submissions| {
                submissions.drain(..submissions.partition_point(|it| has_observed(&it.end)));
                !submissions.is_empty()
            });
            let active = self.watches.iter().filter(|(_, all)| all[0].sequence < limit);
            uses = active.map(|((it, _), all)| (it.clone(), is_queued(all))).collect();
        }
        let pages = uses.iter().map(|(it, _)| (it.effect != Effect::Reads, it.pages(are_harmless)));
        self.protection.add(pages.collect());
        // A poll of the other bytes goes unseen, so once the work has run the host may know that.
        let queued = uses.iter().filter(|(_, is_queued)| *is_queued);
        let unprotected = queued.flat_map(|(it, _)| it.unprotected(are_harmless));
        self.comparison.add(unprotected, self.protection.unreadable());
        self.accesses.reserve(2 * STEPS_AFTER_A_CALL + EXTRA_STEPS);
    }

    /// The bytes that work which has yet to run may write, and whose reads do not fault.
    pub(super) fn unseen_targets(&self) -> impl Iterator<Item = Range<u64>> {
        let targets = self.watches.iter().filter(|((it, _), _)| it.effect != Effect::Reads);
        let queued = targets.filter(|(_, submissions)| is_queued(submissions));
        queued.flat_map(|((it, _), _)| {
            let lent = self.protection.lent().map(|pages| common(pages, &it.bytes));
            it.unprotected(self.faults_are_harmless).chain(lent.filter(|it| !it.is_empty()))
        })
    }

    /// Takes note of the writes to the bytes that are compared.
    pub(super) fn compare(&mut self) {
        let changes = self.comparison.changes();
        // It is not known which thread has made them, so it may be a host function or work for one.
        if changes.is_empty() || self.has_run_a_host_function && threads::are_several() {
            return;
        }
        let (trace, time) = (Trace::here(), Instant::now());
        self.accesses.extend(changes.into_iter().map(|bytes| HostAccess {
            bytes,
            usage: Usage::WRITE,
            site: Site::new(Site::HOST_EARLIER, trace),
            time,
        }));
    }

    /// Takes note that the calling code, which has this `trace`, uses some `bytes`.
    pub(super) fn note(&mut self, bytes: Range<u64>, usage: Usage, trace: impl Fn() -> Trace) {
        let own = self.host_function.filter(|_| IS_IN_HOST_FUNCTION.get());
        // A host function may be waiting for this thread, or have woken it for a later one to wait for.
        let may_serve = self.host_function.is_some()
            || self.has_run_a_host_function && !threads::has_made_a_call();
        if own.is_none() && may_serve {
            return;
        }
        // A string instruction faults again for each of its elements.
        let holds = |it: &HostAccess| it.bytes.start < bytes.start && bytes.end <= it.bytes.end;
        if self.accesses.iter().rev().take(2).any(|it| it.usage == usage && holds(it)) {
            return;
        }
        let uses = self.watches.keys().map(|(it, _)| it);
        let watched = uses.filter(|it| usage.writes || it.effect != Effect::Reads);
        let parts = watched.map(|it| common(&it.bytes, &bytes));
        for part in parts.filter(|part| !part.is_empty()) {
            let name = if own.is_some() { Site::HOST_FUNCTION } else { Site::HOST };
            let (mut site, is_all) = (Site::new(name, trace()), part == bytes);
            site.sequence = own.unwrap_or(site.sequence);
            self.accesses.push(HostAccess { bytes: part, usage, site, time: Instant::now() });
            if is_all {
                break;
            }
        }
    }
}
