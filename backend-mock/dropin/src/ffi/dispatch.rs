//! Takes every system call of a thread, whatever code makes it, by Linux's *syscall user dispatch*.
//!
//! The system raises `SIGSYS` in place of a call, and the handler makes it through the [gate](super::gate).
//! New threads are dispatched too, and new processes are not. A thread that blocks the signal would die
//! of its next call, so it is taken out of every mask.
#![allow(non_upper_case_globals, reason = "they are the C library's names")]

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, process, ptr};

use libc::*;

use super::signals::{self, Action, OWN, TRAP_FLAG};
use super::{gate, stacks};

/// The `si_code` of a call, and that of a request to [`enroll`].
const SYS_USER_DISPATCH: c_int = 2;
const ENROLLMENT: c_int = -0x7768;
/// The signal by which the C library cancels a thread.
const SIGCANCEL: c_int = 32;
const SYSCALL_BYTES: i64 = 2;

/// Makes a call, and gives its result.
pub(crate) type Handler = fn(&SystemCall) -> i64;

/// There is none if the system cannot dispatch.
static HANDLER: OnceLock<Option<Handler>> = OnceLock::new();
/// A bit for each number that Linux can give a thread.
static ENROLLED: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];

/// One that a thread has asked for.
pub(crate) struct SystemCall {
    pub number: i64,
    /// Those that it does not have are garbage.
    pub arguments: [u64; 6],
    /// The signals that the thread blocks.
    mask: *mut u64,
}

/// A `siginfo_t`, with the call that its thread was blocked in, and the address after that.
#[repr(C)]
struct Enrollment {
    header: [c_int; 4],
    blocked_in: [i64; 2],
    rest: [u64; 12],
}

/// Has the calls of this thread go to `handler`, and says whether the system can.
pub(crate) fn start(handler: Handler) -> bool {
    let first = || {
        // SAFETY: it turns off what is off.
        let is_known =
            unsafe { prctl(gate::PR_SET_SYSCALL_USER_DISPATCH, 0_u64, 0_u64, 0_u64, 0_u64) } == 0;
        for signal in (1..=64).filter(|it| is_known && OWN >> (it - 1) & 1 == 0) {
            let action = signals::exchange(signal, None);
            let adapted = adapt(signal, action);
            (adapted != action).then(|| signals::exchange(signal, Some(&adapted)));
        }
        is_known.then_some(handler)
    };
    HANDLER.get_or_init(first);
    join()
}

/// Does the same for this thread, if any has [started](start).
pub(crate) fn join() -> bool {
    HANDLER.get().is_some_and(Option::is_some) && {
        signals::unblock();
        close_gate()
    }
}

fn close_gate() -> bool {
    let is_closed = gate::close() == 0;
    set_enrolled(is_closed);
    is_closed
}

fn set_enrolled(is_enrolled: bool) {
    // SAFETY: it has no arguments.
    let thread = unsafe { gate::call(SYS_gettid, &[0; 6]) } as usize;
    let (word, bit) = (&ENROLLED[thread / 64], 1 << (thread % 64));
    if is_enrolled {
        word.fetch_or(bit, Relaxed)
    } else {
        word.fetch_and(!bit, Relaxed)
    };
}

/// Asks a `thread` to [`join`], by a signal. The call that it is `blocked_in`, at some address, starts again.
pub(crate) fn enroll(thread: i32, blocked_in: Option<[i64; 2]>) -> bool {
    let (header, blocked_in) = ([SIGSYS, 0, ENROLLMENT, 0], blocked_in.unwrap_or_default());
    let request = Enrollment { header, blocked_in, rest: [0; 12] };
    // SAFETY: it takes a `siginfo_t`.
    unsafe {
        syscall(SYS_rt_tgsigqueueinfo, process::id(), thread, SIGSYS, &raw const request) == 0
    }
}

/// Whether the calls of a `thread` are known to be dispatched.
pub(crate) fn is_enrolled(thread: i32) -> bool {
    ENROLLED[thread as usize / 64].load(Relaxed) >> (thread % 64) & 1 != 0
}

/// Whether the system can read so many `bytes` at `address`.
pub(crate) fn is_readable(address: u64, bytes: u64) -> bool {
    const PAGE: u64 = 4096;
    // SAFETY: it reads a mask there, and then refuses the first argument.
    let probe = |page| unsafe { gate::call(SYS_rt_sigprocmask, &[!0, page, 0, 8, 0, 0]) };
    let mut pages = (address - address % PAGE..address.saturating_add(bytes)).step_by(PAGE as _);
    pages.all(|page| probe(page) == -i64::from(EINVAL))
}

fn adapt(signal: c_int, action: Action) -> Action {
    // The C library knows by a thread's address that it is in a call, or else by `EINTR`.
    let cleared = if signal == SIGCANCEL { SA_RESTART as u64 } else { 0 };
    Action { mask: action.mask & !OWN, flags: action.flags & !cleared, ..action }
}

/// Says whether the `SIGSYS` is ours.
pub(super) fn on_signal(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    let Some(Some(handler)) = HANDLER.get() else { return false };
    let (registers, mask) =
        (&mut context.uc_mcontext.gregs, (&raw mut context.uc_sigmask).cast::<u64>());
    let [number, site] = [REG_RAX, REG_RIP].map(|it| registers[it as usize]);
    if info.si_code == ENROLLMENT {
        // SAFETY: `enroll` has sent it, and a mask starts with the word that Linux has.
        let [blocked_in, at] = unsafe {
            *mask &= !OWN;
            (*ptr::from_ref(info).cast::<Enrollment>()).blocked_in
        };
        if number == -i64::from(EINTR) && site == at {
            registers[REG_RAX as usize] = blocked_in;
            registers[REG_RIP as usize] -= SYSCALL_BYTES;
        }
        stacks::update_alternate(&mut context.uc_stack);
        close_gate();
        return true;
    } else if info.si_code != SYS_USER_DISPATCH {
        return false;
    }
    let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
        .map(|it| registers[it as usize] as u64);
    let call = SystemCall { number, arguments, mask };
    match call.address_in_place(site as u64, registers[REG_RSP as usize] as u64) {
        Some(address) => {
            registers[REG_RIP as usize] = address as i64;
            registers[REG_EFL as usize] &= !TRAP_FLAG;
        }
        None => {
            if number == SYS_set_robust_list {
                // The C library starts each thread with it.
                set_enrolled(true);
            } else if number == SYS_exit {
                set_enrolled(false);
                // No signal may come once its stack is gone.
                stacks::release_alternate(&context.uc_stack);
                // SAFETY: the program has made this call.
                unsafe { gate::call(number, &arguments) };
            }
            registers[REG_RAX as usize] = handler(&call);
            if number == SYS_sigaltstack || stacks::is_too_small(&context.uc_stack) {
                stacks::update_alternate(&mut context.uc_stack);
            }
        }
    }
    true
}

/// Nothing, if the system could not read it either.
///
/// # Safety
/// Any bytes are a `T`.
unsafe fn read<T>(address: u64) -> Option<T> {
    let pointer = ptr::with_exposed_provenance::<T>(address as usize);
    let is_valid = address != 0 && is_readable(address, size_of::<T>() as u64);
    // SAFETY: it can be read, and the caller has promised the rest.
    is_valid.then(|| unsafe { pointer.read_unaligned() })
}

impl SystemCall {
    /// Where a thread goes on to make it, if it needs the thread's own registers and `stack`, or changes
    /// what the return from a handler restores.
    fn address_in_place(&self, site: u64, stack: u64) -> Option<u64> {
        let flags = match self.number {
            SYS_rt_sigreturn => {
                let mask = stack as usize + mem::offset_of!(ucontext_t, uc_sigmask);
                // SAFETY: the frame of a signal is on the stack.
                unsafe { *ptr::with_exposed_provenance_mut::<u64>(mask) &= !(1 << (SIGSYS - 1)) };
                return Some(gate::restorer as *const () as u64);
            }
            SYS_clone => self.arguments[0],
            // SAFETY: its struct starts with them.
            SYS_clone3 => unsafe { self.pointed_to(0) }.unwrap_or(0),
            // A thread that ends drops the stack below it with `madvise`.
            SYS_fork | SYS_vfork | SYS_arch_prctl | SYS_pkey_alloc | SYS_madvise => 0,
            _ => return None,
        };
        let stub = gate::stub_for(site, flags & CLONE_THREAD as u64 != 0);
        Some(stub.expect("a program has few instructions that make these system calls"))
    }

    /// # Safety
    /// Any bytes are a `T`.
    unsafe fn pointed_to<T>(&self, index: usize) -> Option<T> {
        // SAFETY: the caller has promised it.
        unsafe { read(self.arguments[index]) }
    }

    /// Makes it, and gives its result or the negative number of its error.
    pub(crate) fn proceed(&self) -> i64 {
        let first = self.arguments[0] as c_int;
        let without_own = |mask: u64| mask & !OWN;
        // SAFETY: each of these calls has such a pointer there.
        unsafe {
            let mask_at = |index| self.proceed_with(index, self.pointed_to(index).map(without_own));
            match self.number {
                // With an invalid first argument, it is how programs ask whether memory can be read.
                SYS_rt_sigprocmask if matches!(first, SIG_BLOCK | SIG_SETMASK) => mask_at(1),
                SYS_rt_sigsuspend => mask_at(0),
                SYS_ppoll => mask_at(3),
                SYS_epoll_pwait | SYS_epoll_pwait2 => mask_at(4),
                SYS_pselect6 => match self.pointed_to::<[u64; 2]>(5) {
                    Some([mask, bytes]) => {
                        let mask = read(mask).map(without_own);
                        let address = mask.as_ref().map(|it| ptr::from_ref(it).expose_provenance());
                        self.proceed_with(5, address.map(|it| [it as u64, bytes]))
                    }
                    _ => self.proceed_with::<()>(5, None),
                },
                SYS_rt_sigaction => {
                    let new = self.pointed_to::<Action>(1);
                    if new.is_none() && self.arguments[1] != 0 {
                        return -i64::from(EFAULT);
                    }
                    let Some(old) = signals::exchange_kept(first, new) else {
                        return self.proceed_with(1, new.map(|it| adapt(first, it)));
                    };
                    let into = ptr::with_exposed_provenance_mut::<Action>(self.arguments[2] as _);
                    (!into.is_null()).then(|| into.write_unaligned(old));
                    0
                }
                SYS_sigaltstack => {
                    let result = self.proceed_with::<()>(0, None);
                    let old = ptr::with_exposed_provenance_mut::<stack_t>(self.arguments[1] as _);
                    if result == 0 && !old.is_null() {
                        old.write_unaligned(stacks::programs_own(old.read_unaligned()));
                    }
                    result
                }
                _ => self.proceed_with::<()>(0, None),
            }
        }
    }

    /// # Safety
    /// If there is a `value`, the call only reads one at the argument at `index`.
    unsafe fn proceed_with<T>(&self, index: usize, value: Option<T>) -> i64 {
        let mut arguments = self.arguments;
        if let Some(value) = &value {
            arguments[index] = ptr::from_ref(value).expose_provenance() as u64;
        }
        // SAFETY: the program has made this call.
        unsafe { gate::call_with_mask(self.number, &arguments, self.mask) }
    }
}
