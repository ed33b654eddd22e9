//! Takes the host's faults: on pages that are watched, and on memory that only the devices have.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use libc::{REG_EFL, REG_ERR, REG_RDI, REG_RIP, REG_RSI, SIGTRAP, siginfo_t, ucontext_t};
use twinhal_ptx::Usage;

use super::{PAGE, may_be_watched, protection, with_state};
use crate::driver::{System, report};
use crate::ffi::{Original, Site, Trace, function_of, is_in_c_library};

/// The bit of x86's flags that traps after each instruction.
const TRAP_FLAG: i64 = 0x100;
/// The bits of x86's error code for a page fault that mark a write, and the fetch of an instruction.
const WRITE_FAULT: i64 = 2;
const FETCH_FAULT: i64 = 0x10;
/// `SEGV_MAPERR` and `SEGV_ACCERR`.
const NOT_MAPPED: i32 = 1;
const NOT_PERMITTED: i32 = 2;

/// The addresses of the C library's functions that search for an end, and load whole vectors past it.
static SCANNERS: OnceLock<Vec<usize>> = OnceLock::new();

thread_local! {
    /// How many instructions it is single-stepping. A signal's handler can interrupt one with another.
    static STEPS: Cell<u32> = const { Cell::new(0) };
    /// How often the protection had been lifted, when this thread last had a fault that it did not explain.
    static LIFTS_SEEN: Cell<u64> = const { Cell::new(0) };
}

/// It takes the loader's lock.
pub(in crate::driver) fn find_scanners() {
    #[rustfmt::skip]
    let names = [
        c"strlen", c"strnlen", c"strchr", c"strchrnul", c"strrchr", c"strstr", c"strspn", c"strcspn",
        c"strpbrk", c"strcmp", c"strncmp", c"strcasecmp_l", c"strncasecmp_l", c"strcpy", c"stpcpy",
        c"strncpy", c"stpncpy", c"strcat", c"strncat", c"memchr", c"memrchr", c"rawmemchr",
        c"wcslen", c"wcsnlen", c"wcschr", c"wcscmp", c"wcsncmp", c"wmemchr",
    ];
    let addresses = names.into_iter().filter_map(|name| Some(Original::own(name).get()? as usize));
    SCANNERS.get().is_none().then(|| SCANNERS.set(addresses.collect()));
}

/// Says whether the program is to know nothing of the signal.
pub(in crate::driver) fn on_signal(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    let registers = &mut context.uc_mcontext.gregs;
    if info.si_signo == SIGTRAP {
        let is_own = info.si_code == libc::TRAP_TRACE && STEPS.get() > 0;
        if is_own {
            STEPS.set(STEPS.get() - 1);
            registers[REG_EFL as usize] &= !TRAP_FLAG;
            with_state(|state| state.protection.end_step());
        }
        return is_own;
    }
    // SAFETY: any value will do for a signal that has no address.
    let address = unsafe { info.si_addr() }.addr() as u64;
    let (code, page) = (registers[REG_RIP as usize] as usize, address - address % PAGE);
    let writes = registers[REG_ERR as usize] & WRITE_FAULT != 0;
    if registers[REG_ERR as usize] & FETCH_FAULT != 0 {
        return false;
    }
    if info.si_code == NOT_MAPPED && System::get().is_ok() {
        report::stray_access(address, writes, || Site::new(Site::HOST, Trace::of_fault(code)));
    }
    if info.si_code != NOT_PERMITTED || !may_be_watched(&(page..page + PAGE)) {
        return false;
    }
    // The system reads a lock's word when a thread has to wait for it, and must not find it protected.
    let is_lock = is_atomic(code) && is_in_c_library(code);
    // Only a load at one of its pointers is sure to start within the string.
    let may_be_past_the_end = !writes
        && [REG_RDI, REG_RSI].iter().all(|&it| registers[it as usize] as u64 != address)
        && SCANNERS.get().is_some_and(|all| all.contains(&function_of(code)));
    let is_own = with_state(|state| {
        let protection = &mut state.protection;
        if !protection.covers(page) {
            // Another thread may have lifted it since the fault, so the access gets a second try.
            return LIFTS_SEEN.replace(protection.lifts) != protection.lifts;
        }
        if is_lock {
            protection.lend(page..page + PAGE);
        } else if protection.admit(page, writes) && registers[REG_EFL as usize] & TRAP_FLAG == 0 {
            registers[REG_EFL as usize] |= TRAP_FLAG;
            STEPS.set(STEPS.get() + 1);
        }
        let usage = if writes { Usage::WRITE } else { Usage::READ };
        if !may_be_past_the_end {
            state.note(address..address + 1, usage, || Trace::of_fault(code));
        }
        true
    });
    is_own.unwrap_or_else(|| System::get().is_ok() && protection::force_open(page))
}

/// Whether the instruction at `address` has the `lock` prefix, or is an exchange.
fn is_atomic(address: usize) -> bool {
    // SAFETY: code can be read, and one that starts with a REX prefix has more bytes.
    let byte = |offset| unsafe { ptr::with_exposed_provenance::<u8>(address + offset).read() };
    matches!(byte(usize::from(byte(0) & 0xf0 == 0x40)), 0xf0 | 0x87)
}
