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
use super::{PAGE, may_be_watched, pages_of, protect, system, this_thread, unprotect, with_state};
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
    let [first, second, third, _, fifth, sixth] = call.arguments;
    let buffer = |usage| transfer(call, &[[second, third]], usage);
    let vectors = |usage| with_pairs(second, third as i32 as u64, |it| transfer(call, it, usage));
    match call.number {
        SYS_read | SYS_pread64 => buffer(INPUT),
        SYS_write | SYS_pwrite64 => buffer(OUTPUT),
        SYS_recvfrom => {
            let sender = [[fifth, size_of::<sockaddr_storage>() as u64], [sixth, 4]];
            lending(sender.into_iter().map(bytes_at), || buffer(INPUT))
        }
        SYS_sendto => {
            lending(iter::once(bytes_at([fifth, sixth as u32 as u64])), || buffer(OUTPUT))
        }
        SYS_getrandom => transfer(call, &[[first, second]], INPUT),
        SYS_readv | SYS_preadv | SYS_preadv2 => vectors(INPUT),
        SYS_writev | SYS_pwritev | SYS_pwritev2 => vectors(OUTPUT),
        SYS_recvmsg => message(call, INPUT),
        SYS_sendmsg => message(call, OUTPUT),
        // It would lose a message if it had to be made again.
        SYS_recvmmsg => lending(iter::once(EVERYTHING), || call.proceed()),
        SYS_io_uring_setup | SYS_io_setup => queue(call),
        // `malloc` makes some of these while it has a lock, and the others would keep pages open for long.
        SYS_brk | SYS_mmap | SYS_mprotect | SYS_mremap | SYS_munmap | SYS_futex
        | SYS_sched_yield | SYS_nanosleep | SYS_clock_nanosleep | SYS_pause | SYS_poll
        | SYS_epoll_wait => make_on_fault(call),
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

/// For a call that has done nothing if it faults.
fn make_on_fault(call: &SystemCall) -> i64 {
    match call.proceed() {
        FAULT => make(call),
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
    let header = call.arguments[1];
    let parts = |pairs: &[[u64; 2]]| {
        let &[name, [list, count], control] = pairs else { return make(call) };
        let others = [[name[0], name[1] as u32 as u64], control].into_iter().map(bytes_at);
        lending(others, || with_pairs(list, count, |buffers| transfer(call, buffers, usage)))
    };
    // It starts with three pairs.
    let whole = bytes_at([header, size_of::<libc::msghdr>() as u64]);
    lending(iter::once(whole), || with_pairs(header, 3, parts))
}

/// It may block for long, so it opens no more than the pages of its `buffers` unless it has to.
fn transfer(call: &SystemCall, buffers: &[[u64; 2]], usage: Usage) -> i64 {
    let ranges = buffers.iter().copied().map(bytes_at);
    let result = lending(ranges.clone(), || make_on_fault(call));
    let mut left = u64::try_from(result).unwrap_or(0);
    for Range { start, end } in ranges {
        let used = bytes_at([start, (end - start).min(left)]);
        left -= used.end - used.start;
        note(used, usage);
    }
    result
}

/// Makes a `call` that uses pairs of an address and a length. It gets none if the system would refuse them.
fn with_pairs(address: u64, count: u64, call: impl FnOnce(&[[u64; 2]]) -> i64) -> i64 {
    if !address.is_multiple_of(8) || !(1..=libc::UIO_MAXIOV as u64).contains(&count) {
        return call(&[]);
    }
    let (start, bytes) = (ptr::with_exposed_provenance(address as usize), 16 * count);
    lending(iter::once(bytes_at([address, bytes])), || {
        if !dispatch::is_readable(address, bytes) {
            return call(&[]);
        }
        // SAFETY: they can be read.
        call(unsafe { slice::from_raw_parts(start, count as usize) })
    })
}

/// Makes a `call` while the pages of its `buffers` are open.
fn lending(buffers: impl Iterator<Item = Range<u64>> + Clone, call: impl FnOnce() -> i64) -> i64 {
    /// A thread can be cancelled in the call.
    struct Lent<I: Iterator<Item = Range<u64>>>(I);
    impl<I: Iterator<Item = Range<u64>>> Drop for Lent<I> {
        fn drop(&mut self) {
            let (pages, thread) = (self.0.by_ref(), Some(this_thread()));
            with_state(|state| pages.for_each(|it| state.protection.take_back(it, thread)));
        }
    }
    if !buffers.clone().any(|it| may_be_watched(&it)) {
        return call();
    }
    let pages = buffers.filter(|it| !it.is_empty()).map(|it| pages_of(&it));
    with_state(|state| pages.clone().for_each(|it| state.protection.lend(it, Some(this_thread()))));
    let _lent = Lent(pages);
    call()
}
