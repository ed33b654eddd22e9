//! Lets the program's other threads go first when one ends a wait.
//!
//! How threads synchronize cannot be seen, so all that any does after a wait has returned is taken to
//! follow that wait. What one does before then cannot follow it. So a wait returns only once the others
//! are blocked: those that do not depend on it have made their calls by then, and are judged without it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use parking_lot::Mutex;
use twinhal_machine::Command;

use super::{System, report};
use crate::ffi::{Site, dispatch, signals};

pub(super) const BACKGROUND_THREAD: &str = "twinhal-devices";
/// The names of the lasting threads that run none of the program's code.
const OWN_THREADS: [&str; 4] = [BACKGROUND_THREAD, "twinhal-dnn", "twinhal-ptx", "twinhal-trigger"];

/// The longest that one wait is delayed, as another thread may be spinning until it returns.
const MAX_DELAY: Duration = Duration::from_millis(250);
/// The time that another thread spends in one long call, such as loading a module, is not counted if that
/// call starts so soon. It is well before a kernel that waits for the delayed thread is a deadlock.
const CALLS_GRACE: Duration = Duration::from_secs(5);
/// All delays together take at most so long, and one part in so many of the time since the first.
const ALLOWANCE: Duration = Duration::from_millis(500);
const PARTS: u32 = 20;

const POLL_INTERVAL: Duration = Duration::from_micros(100);

static STATE: Mutex<State> = Mutex::new(State {
    delayed: Vec::new(),
    calls: Vec::new(),
    calls_made: 0,
    start: None,
    spent: Duration::ZERO,
});
static HAS_STARTED_A_KERNEL_THAT_WAITS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The system's number for it, once it has made a call.
    static ID: Cell<i32> = const { Cell::new(0) };
}

struct State {
    /// The threads whose waits are being delayed, earliest first.
    delayed: Vec<i32>,
    /// The threads that are in a call, with its number.
    calls: Vec<(i32, u64)>,
    calls_made: u64,
    start: Option<Instant>,
    spent: Duration,
}

pub(super) fn has_made_a_call() -> bool {
    ID.get() != 0
}

pub(super) fn around_call<R>(function: impl FnOnce() -> R) -> R {
    if !has_made_a_call() {
        // SAFETY: it has no preconditions.
        ID.set(unsafe { libc::gettid() });
        signals::unblock();
    }
    if !dispatch::is_enrolled(ID.get()) {
        dispatch::join();
    }
    let mut state = STATE.lock();
    state.calls_made += 1;
    let call = (ID.get(), state.calls_made);
    state.calls.push(call);
    drop(state);
    (function(), forget_call()).0
}

fn forget_call() {
    STATE.lock().calls.retain(|&(thread, _)| thread != ID.get());
}

pub(super) fn note_start(command: &Command) {
    if matches!(command, Command::Launch(launch) if launch.kernel.code().may_wait()) {
        HAS_STARTED_A_KERNEL_THAT_WAITS.store(true, Relaxed);
    }
}

/// A kernel that goes on may be using up its budget in waiting for a thread that is being delayed.
pub(super) fn note_resumption() {
    HAS_STARTED_A_KERNEL_THAT_WAITS.load(Relaxed).then(forget_call);
}

/// Has the system calls of all threads dispatched that it can, and says whether none is left out.
pub(super) fn enroll_all() -> bool {
    /// For each thread that has been looked at, whether it has been asked.
    static SEEN: Mutex<BTreeMap<i32, bool>> = Mutex::new(BTreeMap::new());
    let mut seen = SEEN.lock();
    let is_left_out = |thread: &i32| !dispatch::is_enrolled(*thread) && is_alive(*thread);
    let mut enroll = |thread| {
        let is_asked = seen.entry(thread).or_insert_with(|| {
            // It may have only just started, or be on its way to a wait.
            wait_while(|| is_left_out(&thread) && read(thread, "syscall").starts_with("running"));
            false
        });
        if !*is_asked && ask_to_enroll(thread) {
            *is_asked = true;
            wait_while(|| is_left_out(&thread));
        }
        !is_left_out(&thread)
    };
    // Until one is dispatched, it can start another that is not and that has not been listed.
    loop {
        let left_out = Vec::from_iter(all_threads().filter(is_left_out));
        if left_out.is_empty() && !all_threads().any(|it| is_left_out(&it)) {
            return true;
        } else if !left_out.into_iter().all(&mut enroll) {
            return false;
        }
    }
}

fn wait_while(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while condition() && start.elapsed() < MAX_DELAY {
        thread::sleep(POLL_INTERVAL);
    }
}

/// A signal cuts most calls short, so it does that only if the program cannot tell.
fn ask_to_enroll(thread: i32) -> bool {
    let mask = status(thread, "SigBlk:").and_then(|it| u64::from_str_radix(&it, 16).ok());
    let (is_own, call) = (is_own(thread), read(thread, "syscall"));
    // Six arguments, the stack, and the address after the instruction.
    let words = call.trim_end().split(" 0x").skip(1).map(|it| u64::from_str_radix(it, 16));
    let (number, words) = (number_of(&call), Vec::from_iter(words.flatten()));
    let can_start_again = match (number, &words[..]) {
        // With a bit set, the timeout is a point in time.
        (Some(libc::SYS_futex), &[_, operation, _, timeout, ..]) => {
            timeout == 0 || operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
        }
        (Some(libc::SYS_wait4 | libc::SYS_waitid), _) => true,
        _ => false,
    };
    (is_own || can_start_again)
        && !mask.is_some_and(signals::is_dispatch_blocked_by)
        && dispatch::enroll(thread, number.zip(words.last()).map(|(it, &at)| [it, at as i64]))
}

/// Whether a debugger had the process when this was first asked.
pub(super) fn are_debugged() -> bool {
    static IS_TRACED: LazyLock<bool> =
        LazyLock::new(|| status(process::id() as i32, "TracerPid:").is_some_and(|it| it != "0"));
    *IS_TRACED
}

/// Call it when a thread ends by itself. After the main one, a process ends with its last thread, and
/// NVIDIA's driver has one that never does. That is reported, and the process ended.
pub(super) fn note_exit() {
    // SAFETY: it has no preconditions.
    if unsafe { libc::gettid() } != process::id() as i32 {
        return;
    }
    let site = Site::here("the main thread's exit");
    let end_with_the_last = move || {
        // One can start another and end while they are being listed.
        while (0..2).any(|_| threads().any(is_alive)) {
            thread::sleep(100 * POLL_INTERVAL);
        }
        if System::get().is_ok() {
            let what = "the process never ends, as the driver's own threads outlive the program's";
            report::mistake(&site, None, what, "call `exit` in the last thread");
        }
        process::exit(0)
    };
    let thread = thread::Builder::new().name(BACKGROUND_THREAD.into());
    thread.spawn(end_with_the_last).expect("a thread can be started");
}

/// Whether the program has more than one thread.
pub(super) fn are_several() -> bool {
    // The directory has a link for each thread, so they are listed only when their number changes.
    static LINKS_IF_ALONE: AtomicU64 = AtomicU64::new(0);
    let links = fs::metadata("/proc/self/task").map_or(0, |directory| directory.nlink());
    if links == LINKS_IF_ALONE.load(Relaxed) {
        return false;
    }
    let are_several = threads().count() > 1;
    LINKS_IF_ALONE.store(if are_several { 0 } else { links }, Relaxed);
    are_several
}

/// Of several threads that are here, the last to come leaves first, or under an odd `seed` the first.
pub(super) fn yield_to_others(seed: u64) {
    let (own, start) = (ID.get(), Instant::now());
    let mut state = STATE.lock();
    let earned = ALLOWANCE + (start - *state.start.get_or_insert(start)) / PARTS;
    let limit = earned.saturating_sub(state.spent).min(MAX_DELAY);
    if limit.is_zero() {
        return;
    }
    state.delayed.push(own);
    drop(state);
    // A thread can start or wake one that has been looked at, and then block.
    let (mut quiet_looks, mut counted, mut last_excused) = (0, Duration::ZERO, 0);
    while quiet_looks < 2 && counted < limit {
        let (look, state) = (Instant::now(), STATE.lock());
        let (delayed, mut calls) = (state.delayed.clone(), state.calls.clone());
        if look < start + CALLS_GRACE {
            last_excused = state.calls_made;
        } else if HAS_STARTED_A_KERNEL_THAT_WAITS.load(Relaxed) {
            last_excused = 0;
        }
        drop(state);
        calls.retain(|(_, number)| *number <= last_excused);
        // A call may be waiting for a file or for the assembler, which is no wait for another thread.
        calls.retain(|(it, _)| {
            !delayed.contains(it) && number_of(&read(*it, "syscall")) != Some(libc::SYS_futex)
        });
        let next = if seed.is_multiple_of(2) { delayed.last() } else { delayed.first() };
        let mut others = threads().filter(|it| !delayed.contains(it));
        if next == Some(&own) && calls.is_empty() && others.all(is_blocked) {
            quiet_looks += 1;
            continue;
        }
        quiet_looks = 0;
        thread::sleep(POLL_INTERVAL);
        if !STATE.lock().calls.iter().any(|call| calls.contains(call)) {
            counted += look.elapsed();
        }
    }
    let mut state = STATE.lock();
    state.delayed.retain(|&thread| thread != own);
    // Threads that never block may be making calls only until this one goes on.
    state.spent += if quiet_looks < 2 { start.elapsed() } else { counted };
}

fn all_threads() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The program's.
fn threads() -> impl Iterator<Item = i32> {
    all_threads().filter(|&thread| !is_own(thread))
}

fn is_own(thread: i32) -> bool {
    OWN_THREADS.contains(&read(thread, "comm").trim_end())
}

/// The main thread is listed even after it has ended.
fn is_alive(thread: i32) -> bool {
    status(thread, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

fn status(thread: i32, field: &str) -> Option<String> {
    Some(read(thread, "status").lines().find_map(|line| line.strip_prefix(field))?.trim().into())
}

/// Whether it will do nothing until another thread lets it. One that sleeps will wake by itself.
fn is_blocked(thread: i32) -> bool {
    let call = read(thread, "syscall");
    let sleeps = matches!(number_of(&call), Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep));
    let status = read(thread, "stat");
    let runs = status.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'D']));
    !(sleeps || runs || call.starts_with("running"))
}

/// That of the system call that a thread is in.
fn number_of(call: &str) -> Option<i64> {
    call.split(' ').next()?.parse().ok()
}

/// Nothing, if the thread has ended.
fn read(thread: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).unwrap_or_default()
}
