//! Backtraces, which every call that queues work takes.
//!
//! Unwinding is slow, so a trace is remembered with the places on the stack that its return addresses
//! were in. One that starts at the same depth and finds the same addresses there is the same trace.

use std::collections::BTreeMap;
use std::ptr;

use parking_lot::Mutex;

/// Enough to get past our own frames and those of a safe wrapper.
const MAX_FRAMES: usize = 32;
/// How many traces are remembered for one depth of the stack, and for how many depths.
const MAX_TRACES: usize = 64;
const MAX_DEPTHS: usize = 1024;

/// `mov rax, 15; syscall`, which a signal handler returns to.
const RETURN_FROM_SIGNAL: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// Return addresses, innermost first, and then zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trace([usize; MAX_FRAMES]);

/// A trace, and where on the stack each of its addresses was.
#[derive(Debug)]
struct Known(Trace, [usize; MAX_FRAMES]);

impl Trace {
    #[inline(never)]
    pub(crate) fn here() -> Self {
        static KNOWN: Mutex<BTreeMap<usize, Vec<Known>>> = Mutex::new(BTreeMap::new());
        let mark = 0_u8;
        let depth = (&raw const mark).addr();
        // A signal handler or the child of a fork may find it locked.
        let Some(mut all) = KNOWN.try_lock() else { return Known::unwind(depth).0 };
        if all.len() >= MAX_DEPTHS {
            all.clear();
        }
        let known = all.entry(depth).or_default();
        let index = known.iter().position(Known::is_on_the_stack).unwrap_or_else(|| {
            known.truncate(MAX_TRACES - 1);
            known.push(Known::unwind(depth));
            known.len() - 1
        });
        known.swap(index, index / 2);
        known[index / 2].0
    }

    /// That of the instruction at `address`, from the handler of its fault. It allocates nothing.
    pub(crate) fn of_fault(address: usize) -> Self {
        let Known(Self(frames), _) = Known::unwind(0);
        // What is looked up is the byte before a return address.
        Self(frames.map(|frame| frame + usize::from(frame == address && address != 0)))
    }

    pub(crate) fn frames(&self) -> &[usize] {
        &self.0[..self.0.iter().take_while(|&&frame| frame != 0).count()]
    }

    /// Whether the calling code is a signal handler's. It allocates nothing.
    pub(crate) fn is_in_signal_handler() -> bool {
        // SAFETY: code can be read, and this stops at the first byte that is not of those instructions.
        let code = |address| unsafe { ptr::with_exposed_provenance::<u8>(address).read() };
        let is_return = |&frame| (frame..).zip(RETURN_FROM_SIGNAL).all(|(at, it)| code(at) == it);
        Known::unwind(0).0.frames().iter().any(is_return)
    }
}

impl Known {
    /// It leaves out the frames below `depth`, which are gone once it returns.
    fn unwind(depth: usize) -> Self {
        let (mut frames, mut places, mut count) = ([0; MAX_FRAMES], [0; MAX_FRAMES], 0);
        let visit = |frame: &backtrace::Frame| {
            if depth == 0 || count > 0 || frame.sp().addr() > depth {
                frames[count] = frame.ip().expose_provenance();
                places[count] = frame.sp().expose_provenance().wrapping_sub(size_of::<usize>());
                count += 1;
            }
            count < MAX_FRAMES
        };
        // SAFETY: the system's unwinder can be used by several threads at once.
        unsafe { backtrace::trace_unsynchronized(visit) };
        Self(Trace(frames), places)
    }

    /// Call it at the depth that this was found at.
    fn is_on_the_stack(&self) -> bool {
        // SAFETY: the frames before it are the same, so the place is in this thread's stack.
        let read = |place| unsafe { ptr::with_exposed_provenance::<usize>(place).read_volatile() };
        self.0.frames().iter().zip(self.1).all(|(&frame, place)| read(place) == frame)
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::{Known, Trace};

    #[inline(never)]
    fn both() -> [Trace; 2] {
        let mark = 0_u8;
        black_box([Trace::here(), Known::unwind((&raw const mark).addr()).0])
    }

    #[test]
    fn calls_at_one_depth_are_told_apart_as_unwinding_does() {
        for _ in 0..3 {
            let [first, second] = [black_box(both()), black_box(both())];
            assert_ne!(first[0], second[0]);
            for [remembered, unwound] in [first, second] {
                assert_eq!(remembered.frames()[1..4], unwound.frames()[..3]);
            }
        }
    }
}
