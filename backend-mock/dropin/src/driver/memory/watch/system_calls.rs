//! Stands between the program and the system.
//!
//! A system call does not fault on a protected page. It fails, and nobody sees the access. So the C
//! library's functions for input and output, and `syscall`, open the pages of their buffers and take
//! note of the bytes that they have used. The hooks allocate nothing, as signal handlers call them.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{fs, ptr, slice};

use twinhal_ptx::Usage;

use self::Buffer::{Bytes, Items, Message, Vectors};
use super::{may_be_watched, pages_of, protect, system, unprotect, with_state};
use crate::ffi::{Hook, Intercepted, Trace, hooks};

/// The system reads the buffer of a write, and writes that of a read.
const INPUT: Usage = Usage::WRITE;
const OUTPUT: Usage = Usage::READ;

/// Where a call takes its buffer, by the places of the arguments.
#[derive(Clone, Copy)]
enum Buffer {
    /// At this place, before its length.
    Bytes(usize),
    /// The same for a list of `iovec`s.
    Vectors(usize),
    /// In the `msghdr` at this place.
    Message(usize),
    /// First. An item's size is at this place, and their number follows. It returns a number of items.
    Items(usize),
}

pub(in crate::driver) static HOOKS: &[Hook] = hooks! {
    c"read" | c"pread" | c"pread64" | c"recv" | c"recvfrom" | c"__read_chk" | c"__pread_chk"
        | c"__pread64_chk" | c"__recv_chk" | c"__recvfrom_chk" | c"_IO_file_read" => |call| transfer(call, Bytes(1), INPUT),
    c"write" | c"pwrite" | c"pwrite64" | c"send" | c"sendto" | c"_IO_file_write" => |call| transfer(call, Bytes(1), OUTPUT),
    c"getrandom" => |call| transfer(call, Bytes(0), INPUT),
    c"readv" | c"preadv" | c"preadv2" | c"preadv64" | c"preadv64v2" => |call| transfer(call, Vectors(1), INPUT),
    c"writev" | c"pwritev" | c"pwritev2" | c"pwritev64" | c"pwritev64v2" => |call| transfer(call, Vectors(1), OUTPUT),
    c"recvmsg" => |call| transfer(call, Message(1), INPUT),
    c"sendmsg" => |call| transfer(call, Message(1), OUTPUT),
    c"fread" | c"fread_unlocked" => |call| transfer(call, Items(1), INPUT),
    c"__fread_chk" | c"__fread_unlocked_chk" => |call| transfer(call, Items(2), INPUT),
    c"fwrite" | c"fwrite_unlocked" => |call| transfer(call, Items(1), OUTPUT),
    c"fputs" | c"fputs_unlocked" | c"puts" => print,
    c"open" | c"open64" | c"__open_2" | c"__open64_2" | c"creat" | c"creat64" | c"fopen" | c"fopen64"
        | c"opendir" | c"access" | c"mkdir" | c"rmdir" | c"unlink" | c"remove" | c"chdir" | c"pipe"
        | c"pipe2" | c"poll" | c"wait" => |call| with_structs(call, 0..1),
    c"stat" | c"stat64" | c"lstat" | c"lstat64" | c"rename" | c"readlink" | c"nanosleep" => |call| with_structs(call, 0..2),
    c"openat" | c"openat64" | c"fstat" | c"fstat64" | c"clock_gettime" | c"getrusage" | c"waitpid"
        | c"epoll_wait" => |call| with_structs(call, 1..2),
    c"aio_read" | c"aio_read64" | c"aio_write" | c"aio_write64" | c"lio_listio" | c"lio_listio64" => queue,
    c"syscall" => by_number,
};

static HAS_QUEUE: AtomicBool = AtomicBool::new(false);

/// Whether the system may use the program's buffers at any time, for `io_uring` or the like.
pub(super) fn has_queue() -> bool {
    // A ring may be made with no hook. The size of the directory is the number of its entries.
    static DESCRIPTORS: AtomicU64 = AtomicU64::new(u64::MAX);
    let count = fs::metadata("/proc/self/fd").map_or(0, |directory| directory.size());
    if DESCRIPTORS.swap(count, Relaxed) != count {
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let mut files = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        HAS_QUEUE.fetch_or(files.any(|it| it.as_os_str() == "anon_inode:[io_uring]"), Relaxed);
    }
    HAS_QUEUE.load(Relaxed)
}

fn queue(call: Intercepted) -> i64 {
    if !HAS_QUEUE.swap(true, Relaxed) {
        unprotect();
        system().inspect(|system| protect(system));
    }
    call.proceed()
}

#[allow(non_upper_case_globals, reason = "they are the C library's names")]
fn by_number(call: Intercepted) -> i64 {
    use libc::*;
    let [number, word, ..] = call.arguments();
    match number as i64 {
        SYS_read | SYS_pread64 | SYS_recvfrom => transfer(call, Bytes(2), INPUT),
        SYS_write | SYS_pwrite64 | SYS_sendto => transfer(call, Bytes(2), OUTPUT),
        SYS_getrandom => transfer(call, Bytes(1), INPUT),
        SYS_readv | SYS_preadv | SYS_preadv2 => transfer(call, Vectors(2), INPUT),
        SYS_writev | SYS_pwritev | SYS_pwritev2 => transfer(call, Vectors(2), OUTPUT),
        SYS_recvmsg => transfer(call, Message(2), INPUT),
        SYS_sendmsg => transfer(call, Message(2), OUTPUT),
        SYS_io_uring_setup | SYS_io_setup => queue(call),
        SYS_futex => lending(call, [bytes_at(word, 4)].into_iter()),
        _ => with_structs(call, 1..7),
    }
}

/// The arguments at these `places` may lead to a path or a struct, whose bytes are not noted.
fn with_structs(call: Intercepted, places: Range<usize>) -> i64 {
    lending(call, places.map(|it| bytes_at(call.arguments()[it], libc::PATH_MAX as u64)))
}

fn print(call: Intercepted) -> i64 {
    let start = call.arguments()[0];
    // SAFETY: the call has a text there.
    let length = unsafe { libc::strlen(ptr::with_exposed_provenance(start as usize)) };
    note(bytes_at(start, length as u64 + 1), OUTPUT);
    call.proceed()
}

fn bytes_at(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

fn transfer(call: Intercepted, buffer: Buffer, usage: Usage) -> i64 {
    let arguments = call.arguments();
    let (buffers, item_bytes): (&[[u64; 2]], _) = match buffer {
        Bytes(at) => (&[[arguments[at], arguments[at + 1]]], 1),
        Items(at) => {
            (&[[arguments[0], arguments[at].saturating_mul(arguments[at + 1])]], arguments[at])
        }
        // SAFETY: the call has such a list.
        Vectors(at) => (unsafe { pairs(arguments[at], arguments[at + 1] as i32 as u64) }, 1),
        // SAFETY: a `msghdr` starts with a name and its length, and then has the same.
        Message(at) => match unsafe { pairs(arguments[at], 2) } {
            // SAFETY: as above.
            &[_, [list, count]] => (unsafe { pairs(list, count) }, 1),
            _ => return call.proceed(),
        },
    };
    let ranges = buffers.iter().map(|&[start, length]| bytes_at(start, length));
    let result = lending(call, ranges.clone());
    let mut left = u64::try_from(result).unwrap_or(0).saturating_mul(item_bytes);
    for Range { start, end } in ranges {
        let used = bytes_at(start, (end - start).min(left));
        left -= used.end - used.start;
        note(used, usage);
    }
    result
}

fn note(bytes: Range<u64>, usage: Usage) {
    if may_be_watched(&bytes) {
        with_state(|state| state.note(bytes, usage, || Trace::of_fault(0)));
    }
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

/// Makes `call` while the pages of its `buffers` are open.
fn lending(call: Intercepted, buffers: impl Iterator<Item = Range<u64>> + Clone) -> i64 {
    /// A thread can be cancelled in the call.
    struct Lent<I: Iterator<Item = Range<u64>>>(I);
    impl<I: Iterator<Item = Range<u64>>> Drop for Lent<I> {
        fn drop(&mut self) {
            for pages in &mut self.0 {
                with_state(|state| state.protection.take_back(pages));
            }
        }
    }
    if !buffers.clone().any(|it| may_be_watched(&it)) {
        return call.proceed();
    }
    let pages = buffers.filter(|it| !it.is_empty()).map(|it| pages_of(&it));
    pages.clone().for_each(|pages| _ = with_state(|state| state.protection.lend(pages)));
    let _lent = Lent(pages);
    call.proceed()
}
