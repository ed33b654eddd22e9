//! Stacks for signal handlers, where those that a program has given them are too small.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::AcqRel};

use libc::stack_t;

use super::gate;

/// A report reads debug information.
const OWN_BYTES: usize = 1 << 20;
/// A system call in a handler takes a second signal's frame. An alternate stack with less has no room for that.
const MIN_ALTERNATE_BYTES: usize = 32 << 10;
/// The size of one that replaces it, by which it is known. The program's `stack_t` is kept after its end.
const ALTERNATE_BYTES: usize = (128 << 10) - 48;

/// These two raise no signal.
fn map(bytes: usize) -> Option<*mut c_void> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK) as u64;
    // SAFETY: it replaces no mapping.
    let start = unsafe { gate::call(libc::SYS_mmap, &[0, bytes as u64, protection, flags, !0, 0]) };
    (start > 0).then(|| ptr::with_exposed_provenance_mut(start as usize))
}

/// # Safety
/// [`map`] has made it, and no thread uses it.
unsafe fn unmap(stack: *mut c_void, bytes: usize) {
    // SAFETY: the caller has promised it.
    unsafe { gate::call(libc::SYS_munmap, &[stack.addr() as u64, bytes as u64, 0, 0, 0, 0]) };
}

pub(super) fn is_too_small(alternate: &stack_t) -> bool {
    (1..MIN_ALTERNATE_BYTES).contains(&alternate.ss_size)
}

/// Makes `saved` a copy of the thread's alternate stack, or a larger one. The handler's return then sets that.
pub(super) fn update_alternate(saved: &mut stack_t) {
    let old = *saved;
    let into = ptr::from_mut(saved).expose_provenance() as u64;
    // SAFETY: it takes a place for the stack.
    unsafe { gate::call(libc::SYS_sigaltstack, &[0, into, 0, 0, 0, 0]) };
    if saved.ss_sp != old.ss_sp {
        release_alternate(&old);
    }
    if is_too_small(saved)
        && saved.ss_flags == 0
        && let Some(larger) = map(ALTERNATE_BYTES + size_of::<stack_t>())
    {
        // SAFETY: the mapping has room for it.
        unsafe { larger.byte_add(ALTERNATE_BYTES).cast::<stack_t>().write(*saved) };
        (saved.ss_sp, saved.ss_size) = (larger, ALTERNATE_BYTES);
    }
}

/// The thread's `alternate` stack, as the program has set it.
pub(super) fn programs_own(alternate: stack_t) -> stack_t {
    if alternate.ss_size != ALTERNATE_BYTES {
        return alternate;
    }
    // SAFETY: it is ours, and so is followed by the one that it replaces.
    let replaced = unsafe { alternate.ss_sp.byte_add(ALTERNATE_BYTES).cast::<stack_t>().read() };
    stack_t { ss_flags: alternate.ss_flags, ..replaced }
}

/// For the alternate stack of a thread that has no more use for it.
pub(super) fn release_alternate(stack: &stack_t) {
    let own = (&raw const stack).addr().wrapping_sub(stack.ss_sp.addr());
    if stack.ss_size == ALTERNATE_BYTES && own >= ALTERNATE_BYTES {
        // SAFETY: it is ours, and the thread is not on it.
        unsafe { unmap(stack.ss_sp, ALTERNATE_BYTES) };
    }
}

pub(super) fn on_own_stack(mut function: &mut dyn FnMut()) {
    static SPARE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    extern "C" fn call(function: &mut &mut dyn FnMut()) {
        function();
    }
    /// Calls the second argument with the first, on a stack that ends at the third.
    #[unsafe(naked)]
    unsafe extern "C" fn switch(
        _: &mut &mut dyn FnMut(),
        _: extern "C" fn(&mut &mut dyn FnMut()),
        _: *mut c_void,
    ) {
        naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "mov rsp, rdx",
            "call rsi",
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
        )
    }
    let spare = Some(SPARE.swap(ptr::null_mut(), AcqRel)).filter(|it| !it.is_null());
    let Some(stack) = spare.or_else(|| map(OWN_BYTES)) else { return function() };
    // SAFETY: the stack is a mapping that only this thread has, until it is spare again.
    unsafe {
        switch(&mut function, call, stack.byte_add(OWN_BYTES));
        let displaced = SPARE.swap(stack, AcqRel);
        (!displaced.is_null()).then(|| unmap(displaced, OWN_BYTES));
    }
}
