//! Takes `SIGSEGV`, `SIGTRAP` and `SIGSYS` before the program does.
//!
//! A thread that blocks a fault dies of it, and a handler that the program installs later would get
//! faults that are not its own. So the program can block none of them, and its handlers are kept here.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};
use std::{mem, process, ptr};

use libc::{
    SIG_DFL, SIG_IGN, SIGSEGV, SIGSYS, SIGTRAP, sigaction, siginfo_t, sigset_t, ucontext_t,
};

use super::stacks::on_own_stack;
use super::{Hook, Intercepted, dispatch, gate, hooks};

const SIGNALS: [c_int; 3] = [SIGSEGV, SIGTRAP, SIGSYS];
/// Their bits in a set.
pub(super) const OWN: u64 = 1 << (SIGSEGV - 1) | 1 << (SIGTRAP - 1) | 1 << (SIGSYS - 1);
/// The bit of x86's flags that traps after each instruction.
pub(crate) const TRAP_FLAG: i64 = 0x100;
const SA_RESTORER: c_int = 0x400_0000;
/// In the unused `si_errno`, it marks a signal that the program's handler has had.
const PASSED_ON: c_int = -1;

/// Says whether it has dealt with a signal.
pub(crate) type Handler = fn(&siginfo_t, &mut ucontext_t) -> bool;

pub(crate) static HOOKS: &[Hook] = hooks! {
    c"pthread_sigmask" | c"sigprocmask" => |call| match call.arguments()[0] as c_int {
        libc::SIG_UNBLOCK => call.proceed(),
        _ => block_others(call),
    },
    c"pthread_attr_setsigmask_np" => block_others,
    c"sigaction" => set_action,
    c"signal" => |call| set_handler(call, libc::SA_RESTART),
    // What `signal` is in strict ISO C.
    c"__sysv_signal" | c"sysv_signal" => |call| set_handler(call, libc::SA_RESETHAND | libc::SA_NODEFER),
};

/// With the process that has installed it.
static HANDLER: OnceLock<(Handler, u32)> = OnceLock::new();
/// For each of the [`SIGNALS`].
static KEPT: [Kept; 3] = [const { Kept::new() }; 3];

/// A `sigaction` as the system has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Action {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

impl Action {
    fn new(handler: usize, flags: c_int, mask: u64) -> Self {
        let restorer = gate::restorer as *const () as usize;
        Self { handler, flags: u64::from((flags | SA_RESTORER) as u32), restorer, mask }
    }
}

/// The program's own action for a signal. A signal handler can read and set it.
struct Kept {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

impl Kept {
    const fn new() -> Self {
        Self { handler: AtomicUsize::new(0), flags: AtomicI32::new(0), mask: AtomicU64::new(0) }
    }

    fn of(signal: c_int) -> Option<&'static Self> {
        Some(&KEPT[SIGNALS.iter().position(|&it| it == signal)?])
    }

    fn get(&self) -> Action {
        Action::new(self.handler.load(Relaxed), self.flags.load(Relaxed), self.mask.load(Relaxed))
    }

    /// Also installs our handler, on the stack that the program has asked for.
    fn set(&self, signal: c_int, new: Action) {
        self.flags.store(new.flags as c_int, Relaxed);
        self.mask.store(new.mask, Relaxed);
        self.handler.store(new.handler, Relaxed);
        let flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESTART;
        // The handler of a fault leaves that stack, so the frames of its system calls would overwrite its own.
        let stack = if signal == SIGSYS { 0 } else { libc::SA_ONSTACK };
        let flags = flags | new.flags as c_int & stack;
        exchange(signal, Some(&Action::new(on_signal as *const () as usize, flags, !OWN)));
    }
}

/// Gives the program's action for `signal`, and sets it to any that is `new`. It does nothing unless the
/// signal goes to our handler. The child of `vfork` must leave its parent's alone.
pub(super) fn exchange_kept(signal: c_int, new: Option<Action>) -> Option<Action> {
    let kept = Kept::of(signal)?;
    HANDLER.get().filter(|(_, owner)| *owner == process::id())?;
    let old = kept.get();
    new.inspect(|&new| kept.set(signal, new));
    Some(old)
}

fn bits(set: sigset_t) -> u64 {
    // SAFETY: a set is words of bits, of which Linux has one.
    unsafe { mem::transmute_copy(&set) }
}

fn set_of(bits: u64) -> sigset_t {
    let mut words = [0; 16];
    words[0] = bits;
    // SAFETY: as above.
    unsafe { mem::transmute::<[u64; 16], sigset_t>(words) }
}

/// Gives the system's action for `signal`, and sets it to any that is `new`.
pub(super) fn exchange(signal: c_int, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let pointers = [new.map_or(ptr::null(), ptr::from_ref), &raw mut old];
    let [new, into] = pointers.map(|it| it.expose_provenance() as u64);
    // SAFETY: those are its arguments.
    unsafe { gate::call(libc::SYS_rt_sigaction, &[signal as u64, new, into, 8, 0, 0]) };
    old
}

fn change_mask(how: c_int, mask: u64) {
    let mask = (&raw const mask).expose_provenance() as u64;
    // SAFETY: those are its arguments.
    unsafe { gate::call(libc::SYS_rt_sigprocmask, &[how as u64, mask, 0, 8, 0, 0]) };
}

/// Puts `handler` in front of the program's. Call it again if code with no hooks may have replaced it.
pub(crate) fn install(handler: Handler) {
    for (signal, kept) in SIGNALS.into_iter().zip(&KEPT) {
        let current = exchange(signal, None);
        HANDLER.get_or_init(|| (handler, process::id()));
        if current.handler != on_signal as *const () as usize {
            kept.set(signal, current);
        }
    }
}

/// For a thread that may have blocked the signals before there were hooks.
pub(crate) fn unblock() {
    change_mask(libc::SIG_UNBLOCK, OWN);
}

/// Whether the program has blocked `SIGSYS`, in a thread with this `mask`.
pub(crate) fn is_dispatch_blocked_by(mask: u64) -> bool {
    // Only the C library can block this one, which it does for a moment as a thread starts or ends.
    const INTERNAL: u64 = 1 << 32;
    mask >> (SIGSYS - 1) & 1 != 0 && mask & INTERNAL == 0
}

/// The argument at `index`, which is a pointer to a `T` or null.
///
/// # Safety
/// It is that.
unsafe fn argument<'a, T>(call: Intercepted, index: usize) -> Option<&'a T> {
    // SAFETY: the caller has promised it.
    unsafe { ptr::with_exposed_provenance::<T>(call.arguments()[index] as usize).as_ref() }
}

fn block_others(call: Intercepted) -> i64 {
    // SAFETY: each of these functions takes a set there.
    unsafe {
        let Some(&set) = argument(call, 1) else { return call.proceed() };
        call.proceed_with(1, &set_of(bits(set) & !OWN))
    }
}

fn set_action(call: Intercepted) -> i64 {
    let [signal, _, old, ..] = call.arguments();
    // SAFETY: the function takes the new action, and then a place for the old one.
    unsafe {
        let new = argument::<sigaction>(call, 1).copied();
        let action = new.map(|it| Action::new(it.sa_sigaction, it.sa_flags, bits(it.sa_mask)));
        let Some(Action { handler, flags, mask, .. }) = exchange_kept(signal as c_int, action)
        else {
            let Some(new) = new else { return call.proceed() };
            let sa_mask = set_of(bits(new.sa_mask) & !OWN);
            return call.proceed_with(1, &sigaction { sa_mask, ..new });
        };
        let (sa_mask, sa_flags) = (set_of(mask), flags as c_int & !SA_RESTORER);
        let kept = sigaction { sa_sigaction: handler, sa_mask, sa_flags, sa_restorer: None };
        (old != 0).then(|| ptr::with_exposed_provenance_mut::<sigaction>(old as _).write(kept));
    }
    0
}

fn set_handler(call: Intercepted, flags: c_int) -> i64 {
    let [signal, handler, ..] = call.arguments();
    let old = exchange_kept(signal as c_int, Some(Action::new(handler as usize, flags, 0)));
    old.map_or_else(|| call.proceed(), |old| old.handler as i64)
}

/// A thread can be cancelled in a system call, and the program's handler can throw.
extern "C-unwind" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (Some((handler, _)), Some(kept)) = (HANDLER.get(), Kept::of(signal)) else { return };
    // SAFETY: the kernel passes both for this signal, and each thread has its `errno`.
    let (info, context, errno) =
        unsafe { (&mut *info, &mut *context.cast::<ucontext_t>(), &mut *libc::__errno_location()) };
    // A handler that was installed with no hook may pass the signal back, to the one before it.
    let mut program = Action::default();
    if mem::replace(&mut info.si_errno, PASSED_ON) != PASSED_ON {
        let (saved, mut is_handled) = (*errno, false);
        match signal {
            SIGSYS => is_handled = dispatch::on_signal(info, context),
            _ => on_own_stack(&mut || is_handled = handler(info, context)),
        }
        *errno = saved;
        if is_handled {
            return;
        }
        program = kept.get();
    }
    let is_sent = info.si_code <= 0;
    // SAFETY: the program has installed the handler, with flags that give its type.
    unsafe {
        match program.handler {
            SIG_IGN if is_sent => {}
            SIG_DFL | SIG_IGN => {
                exchange(signal, Some(&Action::default()));
                // A fault comes again by itself, at the instruction that a debugger should show.
                (is_sent || signal != SIGSEGV).then(|| libc::raise(signal));
            }
            code => {
                let has = |flag| program.flags as c_int & flag != 0;
                if has(libc::SA_RESETHAND) {
                    kept.handler.store(SIG_DFL, Relaxed);
                }
                // Its own signal is blocked, so that a fault in it ends the process.
                let own = u64::from(!has(libc::SA_NODEFER) && signal == SIGSEGV) << (signal - 1);
                change_mask(
                    libc::SIG_SETMASK,
                    bits(context.uc_sigmask) | program.mask & !OWN | own,
                );
                type Code = extern "C-unwind" fn(c_int, &mut siginfo_t, &mut ucontext_t);
                mem::transmute::<usize, Code>(code)(signal, info, context);
            }
        }
    }
}
