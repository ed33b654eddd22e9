//! Sees the host's reads of bytes that cannot be protected, by single-stepping the thread that leaves a call.
//!
//! A step takes no lock that a thread can hold while it allocates, as it may be a step of `malloc`.

use std::arch::asm;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use twinhal_ptx::Usage;

use super::{HostAccess, POLLS, changes, common, submit, system, with_state};
use crate::driver::threads;
use crate::ffi::signals::TRAP_FLAG;
use crate::ffi::{Instruction, Site, Trace, dispatch};

/// How many instructions are traced after the first call from one place. Each later one gets half as many.
const MOST_STEPS: u32 = 1 << 14;
const FEWEST_STEPS: u32 = 1 << 8;
/// More than a step takes on a busy host.
const STEP_TIME: Duration = Duration::from_micros(32);
const MAX_READS: usize = 64;

thread_local! {
    static TRACER: RefCell<ManuallyDrop<Option<Tracer>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static HAS_BEEN_ON: Cell<bool> = const { Cell::new(false) };
}

struct Tracer {
    ranges: Vec<Range<u64>>,
    steps_left: u32,
    /// Otherwise one could block the trap, or pass it on to a new thread.
    passes_system_calls: bool,
    /// The number of [`changes`] at its start.
    changes: u64,
    /// Each with the address of its instruction.
    reads: Vec<(usize, HostAccess)>,
}

/// Call it last, as the thread goes back to the program.
pub(in crate::driver) fn start() {
    static STEPS: Mutex<BTreeMap<Vec<usize>, u32>> = Mutex::new(BTreeMap::new());
    let changes = changes();
    let ranges = with_state(|state| Vec::from_iter(state.unseen_targets())).unwrap_or_default();
    if ranges.is_empty() || threads::are_debugged() {
        return;
    }
    let mut all = STEPS.lock();
    let steps = all.entry(Trace::here().frames().into()).or_insert(2 * MOST_STEPS);
    *steps = FEWEST_STEPS.max(*steps / 2);
    let (steps_left, reads) = (*steps, Vec::with_capacity(MAX_READS));
    drop(all);
    POLLS.lock().hold_work_for(STEP_TIME * steps_left);
    let passes_system_calls = dispatch::join();
    let tracer = Tracer { ranges, steps_left, passes_system_calls, changes, reads };
    TRACER.with_borrow_mut(|it| **it = Some(tracer));
    HAS_BEEN_ON.set(true);
    IS_ON.set(true);
    // SAFETY: the handler of the trap is installed.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
}

/// Call it first, as the thread comes from the program. It takes note of the reads.
pub(in crate::driver) fn stop() {
    IS_ON.set(false);
    compiler_fence(Ordering::SeqCst);
    let Some(tracer) = TRACER.with_borrow_mut(|it| it.take()) else { return };
    let polls = &mut POLLS.lock();
    // They count only against work that has yet to run, as the host may have polled for any other unseen.
    let Some(system) = system().filter(|_| tracer.changes == changes()) else { return };
    for (_, read) in tracer.reads {
        polls.note_possible_poll(&read.site);
        submit(system, polls, read);
    }
}

/// Whether a trap of this thread may be one of a step.
pub(super) fn has_been_on() -> bool {
    HAS_BEEN_ON.get()
}

/// Looks at the `next` instruction, and says whether to stop after it too.
pub(super) fn step<'a>(next: impl FnOnce() -> Instruction<'a>) -> bool {
    IS_ON.get() && TRACER.with_borrow_mut(|it| it.as_mut().is_some_and(|it| it.step(&next())))
}

impl Tracer {
    fn step(&mut self, next: &Instruction<'_>) -> bool {
        for operand in next.operands().filter(|it| !it.is_written) {
            let overlaps = |it: &Range<u64>| !common(it, &operand.bytes).is_empty();
            if self.ranges.iter().any(overlaps)
                && let Some(bytes) = next.needed(operand.bytes)
            {
                self.note(next.address(), bytes);
            }
        }
        self.steps_left = self.steps_left.saturating_sub(1);
        self.steps_left > 0
            && self.changes == changes()
            && (self.passes_system_calls || !next.is_system_call())
    }

    fn note(&mut self, code: usize, bytes: Range<u64>) {
        for part in self.ranges.iter().map(|it| common(it, &bytes)).filter(|it| !it.is_empty()) {
            let leads_to_it = |it: &Range<u64>| (it.start..=it.end).contains(&part.start);
            let earlier = self.reads.iter_mut().find(|it| it.0 == code && leads_to_it(&it.1.bytes));
            if let Some((_, HostAccess { bytes, .. })) = earlier {
                bytes.end = bytes.end.max(part.end);
            } else if self.reads.len() < MAX_READS {
                let (site, time) = (Site::new(Site::HOST, Trace::of_fault(code)), Instant::now());
                self.reads.push((code, HostAccess { bytes: part, usage: Usage::READ, site, time }));
            }
        }
    }
}
