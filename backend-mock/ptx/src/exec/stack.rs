//! The frames in a thread's local memory.
//!
//! They grow upward, with gaps between variables. A GPU's are smaller, and grow down from an address
//! that is a multiple of 16. Those decide when the stack overflows, and how well a frame is aligned.

use std::ops::Range;

use super::ActiveLanes;
use super::warp::Path;
use crate::analysis::Referent;
use crate::ir::{FRAME, FrameLayout, LocalVariable, STACK};
use crate::isa::Space;
use crate::lanes::VectorRegister;
use crate::passes::Linked;
use crate::report::Place;
use crate::shadow::distance;

/// Where a thread's local addresses end, which is far past a GPU's largest stack.
pub(super) const LOCAL_END: u32 = 16 << 20;

/// How far past a multiple of 16 a frame starts, if it is at `gpu_address` on a GPU.
#[inline(always)]
pub(super) fn skew(frame: &FrameLayout, gpu_address: u32) -> u32 {
    (gpu_address % 16) & !(frame.alignment.max(4) - 1)
}

/// Where the kernel's own `frame` starts.
#[inline(always)]
pub(super) fn kernel_frame(frame: &FrameLayout) -> u32 {
    skew(frame, frame.gpu_bytes.wrapping_neg())
}

/// What a call takes of a GPU's stack, of which so many bytes are `used`: its frame, and what aligns that.
#[inline(always)]
pub(super) fn bytes_taken(frame: &FrameLayout, used: u32) -> u32 {
    let needs_alignment = frame.gpu_bytes > 0 && frame.local_alignment >= 16;
    let padding = if needs_alignment { used.wrapping_add(frame.gpu_bytes) % 16 } else { 0 };
    frame.gpu_bytes.saturating_add(padding)
}

impl ActiveLanes<'_> {
    /// The size of each thread's stack on a GPU.
    pub(super) fn stack_size(&self) -> u32 {
        let reserved = self.context.kernel.stack.reserved_bytes.next_multiple_of(16);
        reserved.max(self.context.launch.options.limits.stack_bytes)
    }

    /// Whether a GPU's stack would overflow in `lane`, with so many bytes `more` on it.
    pub(super) fn overflows_stack(&self, lane: usize, more: u32) -> bool {
        let kernel = self.context.kernel;
        let frames =
            [kernel.routines[0].frame.gpu_bytes, self.path.activation.gpu_stack_bytes, more];
        let mut bytes: u64 = frames.into_iter().map(u64::from).sum();
        if kernel.stack.is_dynamic {
            let callers = self.path.callers.iter().map(|&(_, caller)| caller);
            for activation in callers.chain([self.path.activation]) {
                let registers = &self.warp.registers.values[activation.base..];
                let [start, end] = [FRAME, STACK].map(|slot| registers[slot.index()].0[lane]);
                let declared = kernel.routines[activation.routine].frame.bytes;
                // The first `alloca` starts at the next multiple of 16.
                bytes += u64::from(end.saturating_sub((start + declared).next_multiple_of(16)));
            }
        }
        bytes > self.stack_size().into()
    }
}

/// The functions that some lanes are in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallStack<'a> {
    kernel: &'a Linked,
    path: &'a Path,
    registers: &'a [VectorRegister],
}

/// The frame of a function that is running, or waiting for a callee.
#[derive(Debug)]
pub(crate) struct Frame<'a> {
    pub start: &'a VectorRegister,
    /// The size of its declared variables. What it got from `alloca` follows them.
    pub declared_bytes: u32,
    pub end: &'a VectorRegister,
    /// Those of its variables that the access in question may go to.
    pub targets: &'a [LocalVariable],
}

impl<'a> CallStack<'a> {
    #[inline(always)]
    pub(super) fn new(kernel: &'a Linked, path: &'a Path, registers: &'a [VectorRegister]) -> Self {
        Self { kernel, path, registers }
    }

    /// The frames, innermost first, as a pointer with `referent` sees them.
    #[inline(always)]
    pub(crate) fn frames(self, referent: Referent) -> impl Iterator<Item = Frame<'a>> {
        let callers = self.path.callers.iter().rev().map(|&(_, caller)| caller);
        [self.path.activation].into_iter().chain(callers).map(move |activation| {
            let registers = &self.registers[activation.base..];
            let layout = &self.kernel.routines[activation.routine].frame;
            let targets = match self.kernel.provenance.array(referent) {
                Some(array) if array.routine == activation.routine => {
                    std::slice::from_ref(&array.variable)
                }
                Some(_) => &[],
                None => &layout.variables[..],
            };
            let (start, end) = (&registers[FRAME.index()], &registers[STACK.index()]);
            Frame { start, declared_bytes: layout.bytes, end, targets }
        })
    }

    /// Names the local variable that a lane's access to `address` was meant for.
    pub(super) fn place(self, referent: Referent, address: u64, lane: usize) -> Place {
        let variables = self.frames(referent).flat_map(|frame| {
            let base = u64::from(frame.start.0[lane]);
            frame.targets.iter().map(move |variable| {
                let Range { start, end } = variable.range;
                (&variable.name, base + u64::from(start)..base + u64::from(end))
            })
        });
        match variables.min_by_key(|(_, range)| distance(range, address)) {
            Some((name, range)) => Place::new(Space::Local, address, name, &range),
            None => Place::unnamed(Space::Local, address),
        }
    }
}
