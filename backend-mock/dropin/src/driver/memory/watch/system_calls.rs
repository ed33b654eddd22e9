//! Stands between the program and the system.
//!
//! A system call does not fault on a protected page. It fails, and nobody sees the access. So every one is
//! [dispatched](dispatch) here, and made with its pages open. Those for input and output also take note of
//! the bytes that they have used. None of that allocates, as it may be a call of `malloc`'s.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, iter, ptr, slice};

use twinhal_ptx::Usage;

use super::faults::note;
use super::protection::EVERYTHING;
use super::{PAGE, may_be_watched, pages_of, protect, system, unprotect, with_state};
use crate::driver::threads;
use crate::ffi::dispatch::{self, SystemCall};

/// The system reads the buffer of a write, and writes that of a read.
const INPUT: Usage = Usage::WRITE;
const OUTPUT: Usage = Usage::READ;
const FAULT: i64 = -(libc::EFAULT as i64);

/// Whether the system may use the program's buffers at any time, for `io_uring` or the like.
static HAS_QUEUE: AtomicBool = AtomicBool::new(false);

/// Whether the system uses the program's memory only in calls that come here, and every thread can fault.
/// It brings that about as far as it can.
pub(super) fn are_all_seen() -> bool {
    static ARE_DISPATCHED: AtomicBool = AtomicBool::new(false);
    // A debugger would stop at each.
    if !ARE_DISPATCHED.load(Relaxed)
        && !threads::are_debugged()
        && dispatch::start(on_call)
        && threads::enroll_all()
    {
        let entries = fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
        let mut files = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        HAS_QUEUE.fetch_or(files.any(|it| it.as_os_str() == "anon_inode:[io_uring]"), Relaxed);
        ARE_DISPATCHED.store(true, Relaxed);
    }
    ARE_DISPATCHED.load(Relaxed) && !HAS_QUEUE.load(Relaxed)
}

#[allow(non_upper_case_globals, reason = "they are the C library's names")]
fn on_call(call: &SystemCall) -> i64 {
    use libc::*;
    let [first, second, third, ..] = call.arguments;
    // SAFETY: each call that this is used for has such a list.
    let vectors = || unsafe { pairs(second, third as i32 as u64) };
    match call.number {
        SYS_read | SYS_pread64 | SYS_recvfrom => transfer(call, &[[second, third]], INPUT),
        SYS_write | SYS_pwrite64 | SYS_sendto => transfer(call, &[[second, third]], OUTPUT),
        SYS_getrandom => transfer(call, &[[first, second]], INPUT),
        SYS_readv | SYS_preadv | SYS_preadv2 => transfer(call, vectors(), INPUT),
        SYS_writev | SYS_pwritev | SYS_pwritev2 => transfer(call, vectors(), OUTPUT),
        SYS_recvmsg => message(call, INPUT),
        SYS_sendmsg => message(call, OUTPUT),
        // It would lose a message if it had to be made again.
        SYS_recvmmsg => lending(iter::once(EVERYTHING), || call.proceed()),
        SYS_io_uring_setup | SYS_io_setup => queue(call),
        // `malloc` makes some of these while it has a lock, and the others would keep pages open for long.
        SYS_brk | SYS_mmap | SYS_mprotect | SYS_mremap | SYS_munmap | SYS_futex
        | SYS_sched_yield | SYS_nanosleep | SYS_clock_nanosleep | SYS_pause | SYS_poll
        | SYS_epoll_wait => match call.proceed() {
            FAULT => make(call),
            result => result,
        },
        _ => make(call),
    }
}

/// Any argument may lead to a path or a struct. If that leads on to a protected page, the call is made again.
fn make(call: &SystemCall) -> i64 {
    match lending(call.arguments.iter().map(|&it| bytes_at([it, PAGE])), || call.proceed()) {
        FAULT => lending(iter::once(EVERYTHING), || call.proceed()),
        result => result,
    }
}

fn queue(call: &SystemCall) -> i64 {
    let result = make(call);
    if result >= 0 && !HAS_QUEUE.swap(true, Relaxed) {
        unprotect();
        system().inspect(|system| protect(system));
    }
    result
}

fn bytes_at([start, length]: [u64; 2]) -> Range<u64> {
    start..start.saturating_add(length)
}

fn message(call: &SystemCall, usage: Usage) -> i64 {
    // SAFETY: a `msghdr` starts with those three.
    let &[name, [list, count], control] = (unsafe { pairs(call.arguments[1], 3) }) else {
        return make(call);
    };
    // SAFETY: it has such a list.
    let buffers = unsafe { pairs(list, count) };
    let others = [[name[0], name[1] as u32 as u64], control].into_iter().map(bytes_at);
    lending(others, || transfer(call, buffers, usage))
}

fn transfer(call: &SystemCall, buffers: &[[u64; 2]], usage: Usage) -> i64 {
    let ranges = buffers.iter().copied().map(bytes_at);
    let result = lending(ranges.clone(), || make(call));
    let mut left = u64::try_from(result).unwrap_or(0);
    for Range { start, end } in ranges {
        let used = bytes_at([start, (end - start).min(left)]);
        left -= used.end - used.start;
        note(used, usage);
    }
    result
}

/// Pairs of an address and a length. There are none if the system would refuse so many.
///
/// # Safety
/// They are at `address`, unless that is null.
unsafe fn pairs<'a>(address: u64, count: u64) -> &'a [[u64; 2]] {
    if address == 0 || !address.is_multiple_of(8) || count > libc::UIO_MAXIOV as u64 {
        return &[];
    }
    // SAFETY: the caller has promised it.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), count as usize) }
}

/// Makes a `call` while the pages of its `buffers` are open.
fn lending(buffers: impl Iterator<Item = Range<u64>> + Clone, call: impl FnOnce() -> i64) -> i64 {
    /// A thread can be cancelled in the call.
    struct Lent<I: Iterator<Item = Range<u64>>>(I);
    impl<I: Iterator<Item = Range<u64>>> Drop for Lent<I> {
        fn drop(&mut self) {
            with_state(|state| self.0.by_ref().for_each(|it| state.protection.take_back(it)));
        }
    }
    if !buffers.clone().any(|it| may_be_watched(&it)) {
        return call();
    }
    let pages = buffers.filter(|it| !it.is_empty()).map(|it| pages_of(&it));
    with_state(|state| pages.clone().for_each(|it| state.protection.lend(it)));
    let _lent = Lent(pages);
    call()
}
