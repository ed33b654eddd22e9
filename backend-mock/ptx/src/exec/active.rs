//! The lanes of a warp that are running: their registers, and how they branch, part and exit.

use super::address::Addresses;
use super::route::Route;
use super::stack::CallStack;
use super::warp::{Path, State, Warp};
use super::{BlockId, Context, Counters, ExecResult, Halt, MemoryAccess, Polling, Stored};
use crate::alu::Handler;
use crate::analysis::{Action, Referent};
use crate::ir::{Access, Operands, Pc};
use crate::isa::Space;
use crate::lanes::{LaneMask, RegisterFile, Slot, VectorRegister, WARP};
use crate::memory::Span;
use crate::passes::{Tally, Work};
use crate::report::{FindingKind, Place, RawEvent, RawFinding, Register};
use crate::shadow::Taint;

/// How many instructions a warp may run before a back edge or a call ends its turn.
const TIME_SLICE: u64 = 4096;

#[derive(Debug)]
pub(crate) struct ActiveLanes<'a> {
    pub context: &'a Context<'a>,
    pub block: &'a BlockId,
    pub warp: &'a mut Warp,
    /// Which lanes they are, and where.
    pub path: Path,
    pub route: Route,
    pub(super) counters: &'a mut Counters,
    /// The launch's, one step closer.
    pub(super) constants: &'a [VectorRegister],
    pub(super) actions: &'a [Option<Action>],
    /// Where they will reach other lanes that are ready.
    pub(super) reconvergence: Pc,
    /// The warp's instruction count at which the turn is up.
    deadline: u64,
}

/// What the active lanes do after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Advance,
    /// Go on from where the instruction has put them.
    Continue,
    /// Let the warp choose its next path afresh.
    Reschedule,
    EndTurn,
}

impl<'a> ActiveLanes<'a> {
    /// Starts a turn of `warp`, with no lanes chosen yet.
    #[inline(always)]
    pub(super) fn new(
        context: &'a Context<'a>,
        block: &'a BlockId,
        warp: &'a mut Warp,
        counters: &'a mut Counters,
    ) -> Self {
        let (constants, deadline) = (&context.launch.constants, warp.instructions + TIME_SLICE);
        let (path, actions) = (Path::default(), context.launch.regions.actions());
        Self {
            context,
            block,
            warp,
            path,
            route: Route::default(),
            counters,
            constants,
            actions,
            reconvergence: 0,
            deadline,
        }
    }

    #[inline(always)]
    pub(crate) fn read(&self, slot: Slot) -> &VectorRegister {
        self.warp.registers.read(self.path.activation.base, self.constants, slot)
    }

    /// The registers of the running function, without their shadow values.
    #[inline(always)]
    pub(super) fn file(&mut self) -> RegisterFile<'_> {
        self.warp.registers.file(self.path.activation.base, self.constants)
    }

    /// Writes a value that is fully defined.
    #[inline(always)]
    pub(super) fn write(&mut self, slot: Slot, value: &VectorRegister, lanes: LaneMask) {
        self.warp.registers.write(self.path.activation.base, slot, value, None, lanes);
    }

    /// Whether any of the warp's values may be undefined.
    #[inline(always)]
    pub(super) fn is_tainted(&self) -> bool {
        !self.warp.registers.taints.is_empty()
    }

    #[inline(always)]
    pub(super) fn taint(&self, slot: Slot) -> Option<&Taint> {
        self.warp.registers.taints.get(self.path.activation.base, slot)
    }

    #[inline(always)]
    pub(crate) fn call_stack(&self) -> CallStack<'_> {
        CallStack::new(self.context.kernel, &self.path, &self.warp.registers.values)
    }

    /// Whether the current instruction is of a sort that the [inner loop](super::steps) runs.
    #[inline(always)]
    pub(super) fn has_step(&self) -> bool {
        let steps = self.context.kernel.handlers.steps();
        self.path.pc < self.reconvergence
            && !matches!(steps[self.path.pc as usize].work, Work::Other)
    }

    /// Those of `lanes` in which arithmetic is about to divide by zero, if that is tracked.
    #[inline(always)]
    pub(super) fn zero_divisors(
        &mut self,
        handler: &Handler,
        operands: &Operands,
        lanes: LaneMask,
    ) -> LaneMask {
        let Some(sign) =
            handler.zero_divisor.filter(|_| self.context.launch.tracking.unwritten_memory)
        else {
            return LaneMask::NONE;
        };
        let (base, registers) = (self.path.activation.base, &mut self.warp.registers);
        let file =
            RegisterFile { registers: &mut registers.values[base..], constants: self.constants };
        registers.taints.zero_divisors(handler, sign, operands, &file, base, lanes)
    }

    /// Takes in the rest of the warp if that is waiting just here, as it is after an `if`, and says so.
    #[inline(always)]
    pub(super) fn reconverge(&mut self) -> bool {
        let (path, warp) = (&mut self.path, &mut *self.warp);
        let [Path { pc, lanes, state: State::Ready, ref callers, .. }] = warp.paths[..] else {
            return false;
        };
        let is_here =
            pc == path.pc && *callers == path.callers && warp.reordering.postponed.is_none();
        if is_here {
            (path.lanes, self.reconvergence) = (path.lanes | lanes, Pc::MAX);
            warp.paths.clear();
        }
        is_here
    }

    /// Leaves only `lanes` active. The others go on from the next instruction, later.
    #[inline(always)]
    pub(super) fn narrow(&mut self, lanes: LaneMask) {
        if lanes != self.path.lanes {
            let others = self.path.split_off(self.path.lanes - lanes);
            self.warp.paths.push(Path { pc: others.pc + 1, ..others });
        }
    }

    /// Has those of `lanes` that are active run this instruction again, later.
    pub(super) fn defer(&mut self, lanes: LaneMask) {
        if !(lanes & self.path.lanes).is_empty() {
            self.warp.paths.push(self.path.split_off(lanes & self.path.lanes));
        }
    }

    #[inline(always)]
    pub(super) fn branch(&mut self, target: Pc, lanes: LaneMask) -> Next {
        let here = self.path.pc;
        if lanes != self.path.lanes && self.context.kernel.reads_active_mask {
            self.warp.parts.split(self.context, here, lanes);
        }
        if lanes != self.path.lanes && target > here {
            self.warp.paths.push(Path { pc: target, ..self.path.split_off(lanes) });
            self.reconvergence = self.reconvergence.min(target);
            return Next::Advance;
        }
        if lanes != self.path.lanes {
            self.narrow(lanes);
            self.reconvergence = here + 1;
        }
        self.path.pc = target;
        if target > here { Next::Continue } else { self.take_back_edge() }
    }

    /// For how many more instructions every back edge is sure to let the lanes go on.
    #[inline(always)]
    pub(super) fn time_to_loop(&self) -> u64 {
        if self.warp.spin.is_idle() {
            self.deadline.saturating_sub(self.warp.instructions)
        } else {
            0
        }
    }

    /// Decides whether lanes that have branched backward should let others run first.
    #[inline(always)]
    fn take_back_edge(&mut self) -> Next {
        let (is_out_of_time, spin) = (self.is_out_of_time(), &mut self.warp.spin);
        if spin.is_spinning(|| self.counters.progress()) || is_out_of_time && spin.polling.is_some()
        {
            self.path.state = State::Yielded;
            Next::Reschedule
        } else if is_out_of_time {
            Next::EndTurn
        } else {
            Next::Continue
        }
    }

    /// Whether the warp has used up its time slice.
    #[inline(always)]
    pub(super) fn is_out_of_time(&self) -> bool {
        self.warp.instructions >= self.deadline
    }

    /// Counts instructions that the lanes have run.
    #[inline(always)]
    pub(super) fn count(&mut self, tally: Tally) {
        self.warp.instructions += tally.instructions();
        self.counters.surcharge += tally.surcharge();
    }

    /// Counts against the budget what an access costs for being wide or scattered.
    #[inline(always)]
    pub(super) fn charge_access(&mut self, access: &Access, span: &Span) {
        let addresses = if span.is_uniform() { 1 } else { span.lanes.size() as u64 };
        // Each address may be a flag, with a vector clock to join.
        let is_strong = access.ordering.strength.scope().is_some();
        let is_flag = is_strong && self.context.kernel.synchronization.orders_warps;
        self.counters.surcharge += match span.space {
            Space::Global if is_flag => 32 * addresses,
            Space::Shared if is_flag => 4 * addresses,
            Space::Global if span.contiguous && is_strong => addresses / 2,
            Space::Global if span.contiguous => addresses * u64::from(span.bytes) / 64,
            Space::Global => addresses,
            Space::Shared if !span.contiguous => addresses / 4,
            _ => 0,
        };
    }

    /// Notes whether a store to `span` changes anything that a thread could be waiting for.
    #[inline(always)]
    pub(super) fn count_change(&mut self, stored: Stored<'_>, span: &Span) {
        if self.context.kernel.polls {
            self.counters.changes += u64::from(stored.unchanged(span) != span.lanes);
        }
    }

    /// Yields if others should get to see the flag at `addresses` before it changes, and says so.
    #[inline(always)]
    pub(super) fn yield_before_write(&mut self, addresses: &Addresses) -> bool {
        let yields = self.warp.spin.should_yield(addresses, self.context.kernel.communicates);
        if yields {
            self.path.state = State::Yielded;
        }
        yields
    }

    /// Has `lanes`, which wait for other warps, run this instruction again in their next turn.
    pub(super) fn try_again(&mut self, lanes: LaneMask) -> Next {
        self.narrow(lanes);
        self.path.state = State::Yielded;
        self.warp.spin.polling = self.warp.spin.polling.max(Some(Polling::Shared));
        Next::Reschedule
    }

    #[inline(always)]
    pub(super) fn exit(&mut self, lanes: LaneMask) {
        self.narrow(lanes);
        self.path.lanes = LaneMask::NONE;
        self.warp.live -= lanes;
        self.counters.changes += 1;
    }

    /// The number in its block of the thread in `lane`.
    pub(crate) fn thread(&self, lane: usize) -> usize {
        self.warp.number * WARP + self.route.issuer.map_or(lane, |issuer| issuer.lane)
    }

    /// One of the lanes, at the current instruction.
    pub(crate) fn event(&self, action: &'static str, lane: usize) -> RawEvent {
        self.path.event(action, self.block.index, self.thread(lane))
    }

    /// Names the memory that `lane` reaches at `address` with the access at `site`.
    pub(crate) fn place(&self, site: u32, space: Space, address: u64, lane: usize) -> Place {
        let referent = self.context.launch.regions.of_access(site).unwrap_or_default();
        self.place_through(referent, space, address, lane)
    }

    fn place_through(&self, referent: Referent, space: Space, address: u64, lane: usize) -> Place {
        match space {
            Space::Global | Space::Constant | Space::Shared => self.context.launch.regions.place(
                referent,
                space,
                address,
                self.context.allocations,
            ),
            Space::Parameter => {
                Place::new(space, address, "parameters", &(0..self.context.launch.parameter_bytes))
            }
            Space::Local => self.call_stack().place(referent, address, lane),
        }
    }

    /// Reports that `access` is wrong in `lane`.
    #[cold]
    pub(crate) fn report_access(
        &self,
        kind: FindingKind,
        access: &MemoryAccess<'_>,
        lane: usize,
    ) -> ExecResult {
        let (span, action) = (access.span, access.effect.action());
        let complaint = match kind {
            FindingKind::Misaligned => "at an address that is not a multiple of its size",
            FindingKind::OutOfBounds => "outside the buffer",
            FindingKind::UseAfterFree => "in a buffer that has been freed",
            FindingKind::ReadOnlyWrite => "to a buffer that the kernel may only read",
            FindingKind::StackOverflow => "past the 512 KiB that a thread's stack may take",
            _ => "at an address where it is not possible",
        };
        let detail = format!("{}-byte {action} {complaint}", span.bytes);
        let referent = self.referent(access.access, lane);
        let place = self.place_through(referent, span.space, span.address(lane), lane);
        self.report(RawFinding::new(kind, self.event(action, lane), detail).at(place))
    }

    /// Like [`Context::report`]. A finding that ends the launch gets its thread's registers.
    #[cold]
    pub(crate) fn report(&self, finding: RawFinding) -> ExecResult {
        let (thread, log) = (finding.event.thread, self.context.log);
        let known = log.borrow().findings.list.len();
        self.context.report(finding).inspect_err(|_| {
            if let Some(added) = log.borrow_mut().findings.list.get_mut(known)
                && thread / WARP == self.warp.number
            {
                added.registers = self.live_registers(thread % WARP);
            }
        })
    }

    /// Reports a finding of a kind that ends the launch.
    #[cold]
    pub(super) fn fault<T>(&self, finding: RawFinding) -> ExecResult<T> {
        self.report(finding).and(Err(Halt::Finding))
    }

    fn live_registers(&self, lane: usize) -> Vec<Register> {
        let routine = &self.context.kernel.routines[self.path.activation.routine];
        let pc = self.path.pc - routine.entry;
        let live = routine.named.iter().filter(|register| register.live.contains(&pc));
        live.map(|register| {
            let word = |index| u64::from(self.read(register.slot.plus(index)).0[lane]);
            let value = match register.bits {
                64 => word(1) << 32 | word(0),
                bits => word(0) & ((1 << bits) - 1),
            };
            let number = register.number.map(|number| number.to_string()).unwrap_or_default();
            Register { name: format!("{}{number}", register.stem), value }
        })
        .collect()
    }
}
