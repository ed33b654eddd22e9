//! The only code whose system calls are not [dispatched](super::dispatch).

use std::arch::global_asm;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
const PR_SYS_DISPATCH_ON: c_int = 1;

/// For each stub, the address that it goes back to, and the bit [`STARTS_A_THREAD`].
static SITES: [AtomicU64; STUBS] = [const { AtomicU64::new(0) }; STUBS];
const STUBS: usize = 256;
const STUB_BYTES: usize = size_of::<u64>();
const STARTS_A_THREAD: u32 = 63;

unsafe extern "C-unwind" {
    /// Makes the call with this `number`. An error is its negative number.
    #[link_name = "twinhal_gate_call"]
    pub(super) fn call(number: i64, arguments: &[u64; 6]) -> i64;

    /// The same, while only the signals of `mask` are blocked. It leaves there what the call makes of that.
    #[link_name = "twinhal_gate_call_with_mask"]
    pub(super) fn call_with_mask(number: i64, arguments: &[u64; 6], mask: *mut u64) -> i64;

    /// Has the calls of this thread dispatched from now on, and gives 0 unless the system cannot.
    #[link_name = "twinhal_gate_close"]
    pub(super) safe fn close() -> i64;

    /// What a signal's handler returns to.
    #[link_name = "twinhal_gate_restorer"]
    pub(super) fn restorer();

    #[link_name = "twinhal_gate_stubs"]
    fn stubs();
}

/// The address of code that makes a system call, and goes on at `site`. There is none if all are in use.
pub(super) fn stub_for(site: u64, starts_a_thread: bool) -> Option<u64> {
    let entry = site | u64::from(starts_a_thread) << STARTS_A_THREAD;
    let claim = |it: &AtomicU64| it.compare_exchange(0, entry, Relaxed, Relaxed).err();
    let index = SITES.iter().position(|it| claim(it).is_none_or(|other| other == entry))?;
    Some((stubs as *const () as usize + index * STUB_BYTES) as u64)
}

global_asm!(
    ".pushsection .text.twinhal_gate, \"ax\", @progbits",
    ".irp name, call, call_with_mask, close, restorer, stubs",
    ".globl twinhal_gate_\\name",
    ".hidden twinhal_gate_\\name",
    ".endr",
    //
    "twinhal_gate_call:",
    ".cfi_startproc",
    "mov rax, rdi",
    "mov rdi, [rsi]",
    "mov rdx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]",
    "mov r9, [rsi + 40]",
    "mov rsi, [rsi + 8]",
    "syscall",
    "ret",
    ".cfi_endproc",
    // A thread can be cancelled at any instruction while signals are open, which compiled code does not allow.
    "twinhal_gate_call_with_mask:",
    ".cfi_startproc",
    "sub rsp, 40",
    ".cfi_adjust_cfa_offset 40",
    "mov [rsp], rdi",
    "mov [rsp + 8], rsi",
    "mov [rsp + 16], rdx",
    "mov rsi, rdx",
    "lea rdx, [rsp + 24]",
    "mov edi, {SIG_SETMASK}",
    "mov r10d, 8",
    "mov eax, {SIGPROCMASK}",
    "syscall",
    "mov rdi, [rsp]",
    "mov rsi, [rsp + 8]",
    "call twinhal_gate_call",
    "mov r8, rax",
    "lea rsi, [rsp + 24]",
    "mov rdx, [rsp + 16]",
    "mov edi, {SIG_SETMASK}",
    "mov r10d, 8",
    "mov eax, {SIGPROCMASK}",
    "syscall",
    "mov rax, r8",
    "add rsp, 40",
    ".cfi_adjust_cfa_offset -40",
    "ret",
    ".cfi_endproc",
    //
    "twinhal_gate_close:",
    "mov edi, {DISPATCH}",
    "mov esi, {ON}",
    "lea rdx, [rip + twinhal_gate_call]",
    "lea r10, [rip + 4f]",
    "sub r10, rdx",
    "xor r8d, r8d",
    "mov eax, {PRCTL}",
    "syscall",
    "ret",
    // Unwinders know a signal's frame by these two instructions.
    "twinhal_gate_restorer:",
    "mov rax, {SIGRETURN}",
    "syscall",
    // `syscall` leaves the address after it in `rcx`, and has `r11` to spare.
    ".balign {STUB_BYTES}",
    "twinhal_gate_stubs:",
    ".rept {STUBS}",
    "syscall",
    "jmp 2f",
    ".balign {STUB_BYTES}",
    ".endr",
    "2:",
    "lea r11, [rip + twinhal_gate_stubs + 2]",
    "sub rcx, r11",
    "lea r11, [rip + {SITES}]",
    "mov rcx, [r11 + rcx]",
    "btr rcx, {STARTS_A_THREAD}",
    "jnc 3f",
    "test rax, rax",
    "jnz 3f",
    ".irp register, rcx, rdi, rsi, rdx, r10, r8",
    "push \\register",
    ".endr",
    "call twinhal_gate_close",
    ".irp register, r8, r10, rdx, rsi, rdi, rcx",
    "pop \\register",
    ".endr",
    "xor eax, eax",
    "3:",
    "jmp rcx",
    "4:",
    ".popsection",
    DISPATCH = const PR_SET_SYSCALL_USER_DISPATCH,
    ON = const PR_SYS_DISPATCH_ON,
    PRCTL = const libc::SYS_prctl,
    SIGPROCMASK = const libc::SYS_rt_sigprocmask,
    SIGRETURN = const libc::SYS_rt_sigreturn,
    SIG_SETMASK = const libc::SIG_SETMASK,
    SITES = sym SITES,
    STARTS_A_THREAD = const STARTS_A_THREAD,
    STUBS = const STUBS,
    STUB_BYTES = const STUB_BYTES,
);
