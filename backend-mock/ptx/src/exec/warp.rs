//! A warp's state. Its lanes may be at different places in the code, and progress independently.

use super::Context;
use super::async_copy::CopyQueue;
use super::bulk_copy::BulkQueues;
use super::cluster::Arrivals;
use super::rejoin::Parts;
use super::reorder::Reordering;
use super::spin::SpinDetector;
use super::stack;
use crate::ir::{FRAME, Pc, STACK};
use crate::lanes::{LaneMask, RegisterFile, Slot, VectorRegister, WARP, widest};
use crate::memory::Scratchpad;
use crate::report::RawEvent;
use crate::shadow::{Referents, Taint, Taints};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum State {
    #[default]
    Ready,
    /// Waiting by looping, and out of the way until the warp's next turn.
    Yielded,
    /// At an instruction that other lanes of the warp must reach too.
    Converging,
    AtBarrier(u8),
}

impl State {
    pub(super) fn can_run(self) -> bool {
        matches!(self, Self::Ready | Self::Yielded)
    }
}

/// A function that is running or waiting for a callee.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Activation {
    pub routine: usize,
    /// Where its registers start among the warp's.
    pub base: usize,
    /// What its frame and its callers' take of a GPU's stack, the kernel's aside.
    pub gpu_stack_bytes: u32,
}

/// Some lanes that are at the same instruction, through the same calls.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Path {
    pub pc: Pc,
    pub lanes: LaneMask,
    pub state: State,
    pub activation: Activation,
    /// The calls that are under way, outermost first.
    pub callers: Vec<(Pc, Activation)>,
}

impl Path {
    /// Each call that is under way, and then the instruction.
    pub(crate) fn backtrace(&self) -> impl Iterator<Item = Pc> {
        self.callers.iter().map(|&(pc, _)| pc).chain([self.pc])
    }

    /// Its place in the kernel's own code.
    pub(crate) fn outermost_pc(&self) -> Pc {
        self.callers.first().map_or(self.pc, |&(pc, _)| pc)
    }

    /// Takes `lanes` out, as a path of their own.
    pub(super) fn split_off(&mut self, lanes: LaneMask) -> Self {
        self.lanes -= lanes;
        Self { lanes, ..self.clone() }
    }

    /// Goes on after the instruction that it has been waiting at.
    pub(super) fn resume(&mut self) {
        (self.pc, self.state) = (self.pc + 1, State::Ready);
    }

    pub(crate) fn event(&self, action: &'static str, block: u32, thread: usize) -> RawEvent {
        RawEvent {
            action,
            block,
            thread,
            pc: self.pc,
            calls: self.callers.iter().map(|&(pc, _)| pc).collect(),
        }
    }
}

/// The registers of all of a warp's activations. Lanes that are in different functions use the same
/// registers, each in its own lane.
#[derive(Debug, Default)]
pub(super) struct Registers {
    pub values: Vec<VectorRegister>,
    pub taints: Taints,
    pub referents: Referents,
}

impl Registers {
    #[inline(always)]
    pub(super) fn file<'a>(
        &'a mut self,
        base: usize,
        constants: &'a [VectorRegister],
    ) -> RegisterFile<'a> {
        RegisterFile { registers: &mut self.values[base..], constants }
    }

    #[inline(always)]
    pub(super) fn read<'a>(
        &'a self,
        base: usize,
        constants: &'a [VectorRegister],
        slot: Slot,
    ) -> &'a VectorRegister {
        &slot.find::<1>(&self.values, base, constants)[0]
    }

    #[inline(always)]
    pub(super) fn write(
        &mut self,
        base: usize,
        slot: Slot,
        value: &VectorRegister,
        taint: Option<&Taint>,
        lanes: LaneMask,
    ) {
        self.file(base, &[]).write(slot, value, lanes);
        self.taints.set(base, slot, taint, lanes);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Warp {
    pub number: usize,
    /// The lanes that exist and have not exited.
    pub live: LaneMask,
    /// Where the live lanes are, apart from any that are running now.
    pub paths: Vec<Path>,
    pub(super) registers: Registers,
    /// The lanes' local memory.
    pub(super) stacks: Scratchpad,
    pub(super) copies: CopyQueue,
    pub(super) bulk: BulkQueues,
    pub(super) arrivals: Arrivals,
    pub(super) spin: SpinDetector,
    pub(super) parts: Parts,
    pub(super) reordering: Reordering,
    pub(super) instructions: u64,
    pub(super) nanoseconds_slept: u64,
}

impl Warp {
    pub(super) fn start(&mut self, block: u32, number: usize, context: &Context<'_>) {
        let kernel = &context.kernel.routines[0];
        self.number = number;
        self.live = LaneMask::below(context.launch.threads - number * WARP);
        self.paths.clear();
        self.paths.push(Path { lanes: self.live, ..Path::default() });
        self.registers.values.resize(kernel.registers, VectorRegister::ZERO);
        widest!({ self.registers.values.fill(VectorRegister::ZERO) });
        let frame = stack::kernel_frame(&kernel.frame);
        self.registers.values[FRAME.index()] = VectorRegister::splat(frame);
        self.registers.values[STACK.index()] = VectorRegister::splat(frame + kernel.frame.bytes);
        self.registers.taints.start(context.launch.serial, block, number * WARP);
        if context.launch.tracking.unwritten_memory {
            self.registers.taints.unassign(0, &kernel.unassigned, self.live);
        }
        self.stacks.clear();
        (self.copies, self.spin, self.parts, self.reordering) = Default::default();
        (self.bulk, self.arrivals) = Default::default();
        (self.instructions, self.nanoseconds_slept) = (0, 0);
    }

    #[inline(always)]
    pub(super) fn grow_stacks(&mut self, context: &Context<'_>, bytes: u64) {
        let (launch, words) = (context.launch, (bytes as usize).div_ceil(4) * WARP);
        self.stacks.grow(words, launch.options.seed, launch.tracking.unwritten_memory);
    }

    pub(super) fn can_run(&self) -> bool {
        self.paths.iter().any(|path| path.state.can_run())
    }

    /// Moves to `path` the ready lanes that are furthest behind, so that those ahead wait for them
    /// to catch up. Gives the instruction at which they will next reconverge with others.
    #[inline(always)]
    pub(super) fn next_path(&mut self, path: &mut Path) -> Option<Pc> {
        match self.paths[..] {
            [Path { state: State::Ready, .. }] => {
                *path = self.paths.pop()?;
                Some(Pc::MAX)
            }
            [] | [_] => None,
            _ => self.choose_path(path),
        }
    }

    fn choose_path(&mut self, path: &mut Path) -> Option<Pc> {
        let ready = self.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
        let (index, _) = ready.min_by(|(_, a), (_, b)| a.backtrace().cmp(b.backtrace()))?;
        let mut reconvergence = Pc::MAX;
        *path = self.paths.swap_remove(index);
        self.paths.retain(|other| {
            if other.state != State::Ready || other.callers != path.callers {
                return true;
            }
            if other.pc == path.pc {
                path.lanes |= other.lanes;
            } else {
                reconvergence = reconvergence.min(other.pc);
            }
            other.pc != path.pc
        });
        Some(reconvergence)
    }

    pub(super) fn host_bytes(&self) -> u64 {
        (self.registers.values.capacity() * size_of::<VectorRegister>()) as u64
            + self.stacks.host_bytes()
    }
}
