//! Runs the devices for a host that polls memory, which is a way to wait and so no finding.
//!
//! The machine runs work only for a thread that waits. A host *polls* if one place in its code keeps
//! reading one address, with no new work on that address in between.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use twinhal_machine::Event;
use twinhal_ptx::Usage;

use super::{
    Effect, HostAccess, Use, check_noted_accesses, pages_of, protect, unprotect, with_state,
};
use crate::driver::System;
use crate::driver::threads::BACKGROUND_THREAD;
use crate::ffi::Site;

/// How long the reads have to go on.
const PERIOD: Duration = Duration::from_millis(20);
/// So long after the last submission, the devices run even if no poll has been seen.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_READS: usize = 64;

/// It is held during each step for a poll, so that the host's next call comes after what it has seen.
pub(super) static POLLS: Mutex<Polls> = Mutex::new(Polls {
    reads: VecDeque::new(),
    awaited: Vec::new(),
    last_submission: None,
    are_seen: true,
    delay: PERIOD,
    possible: BTreeSet::new(),
});
/// The places in the program that poll.
static SITES: Mutex<BTreeSet<Vec<usize>>> = Mutex::new(BTreeSet::new());

pub(super) struct Polls {
    /// The latest reads, each the first of its address by its place in the program.
    reads: VecDeque<Read>,
    /// The ends of the work on the bytes that are being polled.
    awaited: Vec<Event>,
    last_submission: Option<Instant>,
    /// Whether the host's accesses are watched at all.
    are_seen: bool,
    /// So long after the last submission, the devices run if a poll could go unseen.
    delay: Duration,
    /// The places that have read such bytes once, and may go on unseen.
    possible: BTreeSet<Vec<usize>>,
}

struct Read {
    bytes: Range<u64>,
    site: Vec<usize>,
    time: Instant,
}

pub(in crate::driver) fn is_poll(site: &Site) -> bool {
    SITES.lock().contains(site.key())
}

/// Unless the host's accesses `are_seen`, it may be polling at any time.
pub(super) fn keep_devices_working(system: &'static System, are_seen: bool) {
    POLLS.lock().are_seen = are_seen;
    let run = move || {
        // That also wakes the kernels that poll what the host may have written.
        while system.machine.with_memory(|_| ()).is_ok() {
            serve(system);
            thread::sleep(PERIOD);
        }
    };
    let thread = thread::Builder::new().name(BACKGROUND_THREAD.into());
    thread.spawn(run).expect("a thread can be started");
}

fn serve(system: &System) {
    let mut polls = POLLS.lock();
    check_noted_accesses(system, &mut polls);
    while polls.wants_progress() {
        SITES.lock().append(&mut polls.possible);
        if !system.machine.step().unwrap_or(false) {
            break;
        }
        polls.observe(system);
        MutexGuard::bump(&mut polls);
    }
    protect(system);
    with_state(|state| {
        polls.reads.iter().for_each(|read| state.protection.restore(pages_of(&read.bytes)));
    });
}

impl Polls {
    /// Takes note of new work, with these `uses` of the host's memory.
    pub(super) fn note_submission(&mut self, uses: &[Use]) {
        (self.last_submission, self.delay) = (Some(Instant::now()), PERIOD);
        self.reads.retain(|read| !uses.iter().any(|it| it.bytes.contains(&read.bytes.start)));
    }

    /// Leaves the host so much `time` to show by its reads that it does not wait.
    pub(super) fn hold_work_for(&mut self, time: Duration) {
        self.delay = self.delay.max(time);
    }

    pub(super) fn note_possible_poll(&mut self, site: &Site) {
        self.possible.insert(site.key().into());
    }

    pub(super) fn note_access(&mut self, system: &System, access: &HostAccess) {
        let (HostAccess { bytes, time, .. }, site) = (access, access.site.key());
        match self.reads.iter().find(|it| it.bytes == *bytes && it.site == site) {
            _ if access.usage != Usage::READ => {}
            Some(first) if *time >= first.time + PERIOD => {
                SITES.lock().insert(site.to_vec());
                self.await_writers_of(bytes.start);
                self.observe(system);
            }
            Some(_) => {}
            None => {
                self.reads.push_front(Read {
                    bytes: bytes.clone(),
                    site: site.into(),
                    time: *time,
                });
                self.reads.truncate(MAX_READS);
            }
        }
    }

    fn await_writers_of(&mut self, address: u64) {
        with_state(|state| {
            for ((used, _), submissions) in &state.watches {
                let ends = submissions.iter().map(|it| &it.end);
                let is_new = ends.clone().next_back().is_some_and(|it| !self.awaited.contains(it));
                if is_new && used.effect != Effect::Reads && used.bytes.contains(&address) {
                    self.awaited.extend(ends.cloned());
                }
            }
        });
    }

    fn wants_progress(&self) -> bool {
        let may_miss_a_poll = || with_state(|it| it.unseen_targets().next().is_some());
        let is_blind = || !self.are_seen || may_miss_a_poll() == Some(true);
        let is_due = |quiet| quiet >= PATIENCE || quiet >= self.delay && is_blind();
        !self.awaited.is_empty() || self.last_submission.is_some_and(|it| is_due(it.elapsed()))
    }

    /// Orders the host after the work that it polls for, as far as that has ended.
    fn observe(&mut self, system: &System) {
        for end in self.awaited.extract_if(.., |end| end.time().is_some()) {
            _ = system.machine.observe(&end);
            unprotect();
        }
    }
}
