//! Takes the host's faults: on pages that are watched, and on memory that only the devices have.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use libc::{REG_EFL, REG_ERR, REG_RIP, SIGTRAP, siginfo_t, ucontext_t};
use twinhal_ptx::Usage;

use super::{PAGE, may_be_watched, protection, tracing, with_state};
use crate::driver::{System, report};
use crate::ffi::signals::TRAP_FLAG;
use crate::ffi::{Hook, Instruction, Intercepted, Site, Trace, hooks};

/// The bits of x86's error code for a page fault that mark a write, and the fetch of an instruction.
const WRITE_FAULT: i64 = 2;
const FETCH_FAULT: i64 = 0x10;
/// `SEGV_MAPERR` and `SEGV_ACCERR`.
const NOT_MAPPED: i32 = 1;
const NOT_PERMITTED: i32 = 2;

thread_local! {
    /// How many instructions it is single-stepping. A signal's handler can interrupt one with another.
    static STEPS: Cell<u32> = const { Cell::new(0) };
    /// How often the protection had been lifted, when this thread last had a fault that it did not explain.
    static LIFTS_SEEN: Cell<u64> = const { Cell::new(0) };
}

/// Their faults do not show the end of a text, as they load past it.
pub(in crate::driver) static HOOKS: &[Hook] = hooks! {
    c"fputs" | c"fputs_unlocked" | c"puts" => print,
};

fn print(call: Intercepted) -> i64 {
    let start = call.arguments()[0];
    // SAFETY: the call has a text there.
    let length = unsafe { libc::strlen(ptr::with_exposed_provenance(start as usize)) };
    note(start..start + length as u64 + 1, Usage::READ);
    call.proceed()
}

/// Takes note of an access that a function of the program's makes with no fault.
pub(super) fn note(bytes: Range<u64>, usage: Usage) {
    if may_be_watched(&bytes) {
        with_state(|state| state.note(bytes, usage, || Trace::of_fault(0)));
    }
}

/// Says whether the program is to know nothing of the signal.
pub(in crate::driver) fn on_signal(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    if info.si_signo == SIGTRAP { on_trap(info, context) } else { on_fault(info, context) }
}

fn on_trap(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    if info.si_code != libc::TRAP_TRACE || STEPS.get() == 0 && !tracing::has_been_on() {
        return false;
    }
    if STEPS.get() > 0 {
        STEPS.set(STEPS.get() - 1);
        with_state(|state| state.protection.end_step());
    }
    if !tracing::step(|| Instruction::next_in(context)) {
        context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
    }
    true
}

fn on_fault(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    // SAFETY: any value will do for a signal that has no address.
    let address = unsafe { info.si_addr() }.addr() as u64;
    let [code, error] = [REG_RIP, REG_ERR].map(|it| context.uc_mcontext.gregs[it as usize]);
    let (code, page, writes) = (code as usize, address - address % PAGE, error & WRITE_FAULT != 0);
    if error & FETCH_FAULT != 0 {
        return false;
    }
    if info.si_code == NOT_MAPPED && System::get().is_ok() {
        report::stray_access(address, writes, || Site::new(Site::HOST, Trace::of_fault(code)));
    }
    let is_watched = may_be_watched(&(page..page + PAGE)) && System::get().is_ok();
    if info.si_code != NOT_PERMITTED || !is_watched {
        return false;
    }
    let instruction = Instruction::next_in(context);
    let operand =
        instruction.operands().find(|it| it.bytes.contains(&address) && it.is_written == writes);
    let bytes = operand.map_or(address..address + 1, |it| it.bytes);
    let access = match writes {
        true => Some((bytes, Usage::WRITE)),
        false => instruction.needed(bytes).map(|bytes| (bytes, Usage::READ)),
    };
    let flags = &mut context.uc_mcontext.gregs[REG_EFL as usize];
    let is_own = with_state(|state| {
        let protection = &mut state.protection;
        if !protection.covers(page) {
            // Another thread may have lifted it since the fault, so the access gets a second try.
            return LIFTS_SEEN.replace(protection.lifts) != protection.lifts;
        }
        if protection.admit(page, writes) && (*flags & TRAP_FLAG == 0 || STEPS.get() == 0) {
            *flags |= TRAP_FLAG;
            STEPS.set(STEPS.get() + 1);
        }
        if let Some((bytes, usage)) = access {
            state.note(bytes, usage, || Trace::of_fault(code));
        }
        true
    });
    is_own.unwrap_or_else(|| protection::force_open(page))
}
