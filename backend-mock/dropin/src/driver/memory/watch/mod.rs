//! Sees the host's own accesses to memory that queued work may use.
//!
//! From a submission until the host has waited for it, the pages concerned are [protected](protection).
//! Each access that [faults] there, or that [a system call](system_calls) would make, is noted for the
//! order check, which compares it with the bytes that the work really touches. Where a fault could
//! break a correct program, the bytes are [compared](comparison) instead, and their reads [traced](tracing).
//! Nothing is watched while the machine runs. A host that [polls](polling) sees progress.

mod comparison;
mod faults;
mod polling;
mod protection;
mod state;
mod system_calls;
mod tracing;
mod uses;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};

pub(in crate::driver) use faults::{HOOKS, on_signal};
pub(in crate::driver) use polling::is_poll;
use polling::{POLLS, Polls};
use protection::EVERYTHING;
use state::{HostAccess, MANY_WATCHES, with_state};
pub(in crate::driver) use tracing::{start as start_tracing, stop as stop_tracing};
use twinhal_machine::{Conflict, Event};
use twinhal_ptx::Footprint;
pub(crate) use uses::{Effect, Use, Uses};

use super::Region;
use crate::driver::{System, report};
use crate::ffi::{Result, prepare_decoder};
use crate::settings::{CheckSet, Settings};

pub(crate) const PAGE: u64 = 4096;

static IS_NEEDED: AtomicBool = AtomicBool::new(false);
/// The bounds of all the pages that have been watched, so that others take no lock.
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// How often work has started, or the host has waited for some.
fn changes() -> u64 {
    CHANGES.load(Relaxed)
}

/// Whether the program has ever had memory that it shares with the devices.
pub(in crate::driver) fn is_needed() -> bool {
    IS_NEEDED.load(Relaxed)
}

fn may_be_watched(bytes: &Range<u64>) -> bool {
    !bytes.is_empty() && bytes.start < HIGHEST.load(Relaxed) && LOWEST.load(Relaxed) < bytes.end
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start - bytes.start % PAGE..bytes.end.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}

/// Gets ready for work that uses these `bytes` of the host's. Says whether they are to be watched.
pub(super) fn prepare(bytes: &Range<u64>, is_writable: bool) -> bool {
    static STARTED: Once = Once::new();
    let is_checked = Settings::get().checks != CheckSet::None;
    STARTED.call_once(|| {
        // The child of a fork has no devices, so it gets all its pages open.
        // SAFETY: both functions can run at any time, and this library is never unloaded.
        unsafe { libc::pthread_atfork(Some(lend_all), Some(take_all_back), None) };
        if is_checked {
            prepare_decoder();
            // The sooner that is, the fewer threads can be left out.
            system_calls::are_all_seen();
        }
        _ = System::get().map(|system| polling::keep_devices_working(system, is_checked));
        IS_NEEDED.store(true, Relaxed);
    });
    let is_watched = is_checked && is_writable;
    if is_watched {
        LOWEST.fetch_min(pages_of(bytes).start, Relaxed);
        HIGHEST.fetch_max(pages_of(bytes).end, Relaxed);
    }
    is_watched
}

extern "C" fn lend_all() {
    with_state(|state| state.protection.lend(EVERYTHING, None));
}

extern "C" fn take_all_back() {
    with_state(|state| state.protection.take_back(EVERYTHING, None));
}

/// Runs `function` while no page is protected.
pub(super) fn while_open<R>(function: impl FnOnce() -> R) -> R {
    lend_all();
    (function(), take_all_back()).0
}

/// Takes note of an allocation. Unless it `has_its_pages` to itself, other things may be beside it.
pub(super) fn register(bytes: Range<u64>, has_its_pages: bool, is_writable: bool) {
    let (host, whole) = (bytes.start, Use::of_allocation(bytes, has_its_pages));
    if prepare(&whole.bytes, is_writable) {
        with_state(|state| state.allocations.insert(host, whole));
    }
}

pub(super) fn unregister(host: u64) {
    with_state(|state| {
        state.lift();
        if let Some(whole) = state.allocations.remove(&host) {
            state.watches.retain(|(it, _), _| it.allocation != whole.allocation);
        }
    });
}

/// Watches the `uses` of what has just been queued on the `stream` with this number, until its `end`.
pub(in crate::driver) fn add(
    uses: Uses,
    stream: usize,
    end: impl FnOnce() -> Result<Event>,
) -> Result<()> {
    POLLS.lock().note_submission(&uses.all);
    // The event takes room in the queue.
    if uses.all.is_empty() {
        return Ok(());
    }
    let end = end()?;
    let is_costly = with_state(|state| {
        let is_costly = state.is_lifted && state.watches.len() > MANY_WATCHES;
        uses.all.into_iter().for_each(|it| state.add(it, stream, &end));
        is_costly
    });
    // With a full queue each call would run one command, and then protect all those pages again.
    if is_costly == Some(true) {
        System::get()?.machine.run_ahead()?;
    }
    Ok(())
}

/// Ends the oldest watch for a use of pageable memory, which may be anything again after its copy.
pub(super) fn end(used: &Use) {
    with_state(|state| {
        state.lift();
        let watches = state.watches.iter_mut().filter(|((it, _), _)| it == used);
        if let Some((key, submissions)) = watches.min_by_key(|(_, all)| all[0].sequence) {
            let key = key.clone();
            submissions.pop_front();
            submissions.is_empty().then(|| state.watches.remove(&key));
        }
    });
}

/// Call it before a command runs, and when the host may have waited for some of the work.
pub(in crate::driver) fn unprotect() {
    if is_needed() {
        CHANGES.fetch_add(1, Relaxed);
        with_state(|state| state.lift());
    }
}

/// Whether the host has not waited for some work that may use its memory.
pub(in crate::driver) fn is_active() -> bool {
    is_needed() && with_state(|state| !state.watches.is_empty()) == Some(true)
}

/// Runs a host function that was submitted at this `sequence` number.
pub(in crate::driver) fn around_host_function(sequence: u64, function: impl FnOnce()) {
    let set = |running| {
        with_state(|state| {
            state.lift();
            (state.host_function, state.has_run_a_host_function) = (running, true);
            !state.accesses.is_empty()
        })
    };
    set(Some(sequence));
    system().inspect(|system| protect(system));
    function();
    if set(None) == Some(true) {
        system().inspect(|system| check_accesses(system));
    }
}

fn system() -> Option<&'static System> {
    System::get().ok().filter(|_| is_needed())
}

pub(in crate::driver) fn around_call<R>(function: impl FnOnce() -> R) -> R {
    system().inspect(|system| check_accesses(system));
    let result = function();
    if let Some(system) = system() {
        with_state(|state| {
            state.protection.take_all_back_from(this_thread());
            state.protection.allow_steps();
        });
        protect(system);
    }
    result
}

/// Checks what other threads do to the memory while this one is in a `delay`.
pub(in crate::driver) fn during(system: &System, delay: impl FnOnce()) {
    is_needed().then(|| protect(system));
    delay();
    is_needed().then(|| check_accesses(system));
}

fn check_accesses(system: &System) {
    let polls = &mut POLLS.lock();
    with_state(|state| state.compare());
    check_noted_accesses(system, polls);
}

fn check_noted_accesses(system: &System, polls: &mut Polls) {
    let accesses = with_state(|state| Vec::from_iter(state.accesses.drain(..)));
    for access in accesses.into_iter().flatten() {
        submit(system, polls, access).iter().for_each(report::conflict);
    }
}

/// Tells the order check of `access`. Gives its conflicts with the work that has run.
fn submit(system: &System, polls: &mut Polls, access: HostAccess) -> Vec<Conflict> {
    polls.note_access(system, &access);
    let HostAccess { bytes, usage, site, .. } = access;
    let (start, mut footprint) = (Region::device_address(bytes.start), Footprint::default());
    footprint.add(start..start + (bytes.end - bytes.start), usage);
    system.machine.access_from_host(&(Arc::new(site) as _), &footprint).unwrap_or_default()
}

fn protect(system: &System) {
    if with_state(|state| state.needs_refresh()) == Some(true) {
        let faults_are_harmless = system_calls::are_all_seen();
        _ = system.machine.between_commands(|has_observed| {
            with_state(|state| state.refresh(has_observed, faults_are_harmless))
        });
    }
}
