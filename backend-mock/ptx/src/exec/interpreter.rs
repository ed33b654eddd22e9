//! The loop that runs a warp's instructions for one turn.

use super::active::Next;
use super::lsu::LoadStoreUnit;
use super::mbarrier::Mbarriers;
use super::route::Peer;
use super::warp::State;
use super::warpgroup::Warpgroups;
use super::{ActiveLanes, Detail, ExecResult, Observer, Polling, WarpEvent};
use super::{async_copy, atomic, barrier, call, collective, matrix, special};
use super::{pointers, reorder, stale, transfer, undefined};
use crate::ir::{Guard, Instruction, Op, Operands, Pc};
use crate::lanes::{LaneMask, RegisterFile, Slot, Wide};
use crate::report::{FindingKind, RawFinding};

/// What an instruction costs against the budget while its warp has undefined values, and what it adds
/// for each lane if it computes one.
const TAINT_COST: u64 = 2;
const TAINTED_LANE_COST: u64 = 2;

#[derive(Debug)]
pub(super) struct Interpreter<'a, O> {
    pub active: ActiveLanes<'a>,
    pub lsu: LoadStoreUnit<'a>,
    pub mbarriers: &'a mut Mbarriers,
    pub warpgroups: &'a mut Warpgroups,
    /// The blocks of the cluster, by rank, if they run together.
    pub peers: &'a mut [Peer],
    pub observer: &'a mut O,
}

impl<O: Observer> Interpreter<'_, O> {
    /// Runs the warp until it is blocked or its time is up, and says what it is polling, if anything.
    #[inline(always)]
    pub(super) fn run_turn(&mut self, wide: Option<Wide>) -> ExecResult<Option<Polling>> {
        let warp = &mut *self.active.warp;
        for path in warp.paths.iter_mut().filter(|path| path.state == State::Yielded) {
            path.state = State::Ready;
        }
        warp.spin.start_turn();
        self.run_paths(wide)?;
        let warp = &*self.active.warp;
        Ok(warp.spin.polling.filter(|_| warp.paths.iter().any(|path| path.state == State::Yielded)))
    }

    #[inline(always)]
    fn run_paths(&mut self, wide: Option<Wide>) -> ExecResult {
        while let Some(reconvergence) = self.active.warp.next_path(&mut self.active.path) {
            self.active.reconvergence = reconvergence;
            let goes_on = reorder::resume(&mut self.active, &mut self.lsu, self.observer)?;
            let next = if goes_on { self.run_path(wide)? } else { Next::Reschedule };
            if !self.active.path.lanes.is_empty() {
                self.active.warp.paths.push(std::mem::take(&mut self.active.path));
            }
            if next == Next::EndTurn {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn run_path(&mut self, wide: Option<Wide>) -> ExecResult<Next> {
        loop {
            let mut next = None;
            if let Some(wide) = wide
                && self.active.has_step()
                && self.observer.detail() < Detail::Instructions
            {
                next = self.run_steps(wide)?;
            }
            let next = match next {
                Some(next) => next,
                None if self.active.path.pc < self.active.reconvergence => {
                    self.run_instruction(wide)?
                }
                None if self.active.reconverge() => continue,
                None => Next::Reschedule,
            };
            match next {
                Next::Advance => self.active.path.pc += 1,
                Next::Continue => {}
                leave => return Ok(leave),
            }
        }
    }

    /// Runs any instruction, whatever its operands.
    #[inline(always)]
    fn run_instruction(&mut self, wide: Option<Wide>) -> ExecResult<Next> {
        if self.active.is_held_back() {
            return Ok(Next::EndTurn);
        }
        let instruction = &self.active.context.kernel.code[self.active.path.pc as usize];
        if self.active.is_tainted() {
            // An observer that keeps the lanes out of the inner loop must not use up their budget.
            if self.observer.detail() < Detail::Instructions {
                self.active.counters.surcharge += TAINT_COST;
            }
            undefined::before_instruction(&mut self.active, self.observer, instruction)?;
        }
        let all = self.active.path.lanes;
        let lanes = passing(wide, instruction.guard, &self.active.file(), all);
        if self.observer.detail() == Detail::Accesses {
            return self.execute(instruction, lanes);
        }
        self.execute_observed(instruction, lanes)
    }

    #[inline(never)]
    fn execute_observed(&mut self, instruction: &Instruction, lanes: LaneMask) -> ExecResult<Next> {
        let pc = self.active.path.pc;
        self.observer.instruction(&self.active, lanes)?;
        let next = self.execute(instruction, lanes)?;
        let is_back = self.active.path.pc == pc && instruction.op.targets().is_empty();
        if next == Next::Advance {
            self.observer.retired(&self.active, lanes);
        } else if is_back && self.active.path.state == State::Yielded {
            self.observer.retried(&self.active);
        }
        Ok(next)
    }

    #[inline(always)]
    fn execute(
        &mut self,
        Instruction { guard, op, .. }: &Instruction,
        lanes: LaneMask,
    ) -> ExecResult<Next> {
        let (active, observer) = (&mut self.active, &mut *self.observer);
        let steps = active.context.kernel.handlers.steps();
        active.count(steps[active.path.pc as usize].tally);
        if active.action_at(active.path.pc).is_some() {
            pointers::follow(active, active.path.pc, lanes);
        }
        match op {
            Op::Compute { operands, .. } => compute(active, operands, *guard, lanes),
            _ if lanes.is_empty() => {}
            Op::Branch(target) => return Ok(active.branch(*target, lanes)),
            Op::Barrier(instruction) => {
                return Ok(barrier::wait(active, instruction.number, lanes));
            }
            Op::Exit => {
                active.exit(lanes);
                if active.warp.paths.iter().any(|path| path.state == State::Converging) {
                    collective::run_converged(active, observer)?;
                }
                return Ok(Next::Reschedule);
            }
            _ => return self.execute_rarer(op, lanes),
        }
        Ok(Next::Advance)
    }

    #[inline(never)]
    fn execute_rarer(&mut self, op: &Op, lanes: LaneMask) -> ExecResult<Next> {
        if self.active.context.kernel.synchronization.reaches_peers
            && let Some(next) = self.run_remotely(op, lanes)?
        {
            return Ok(next);
        }
        let (active, lsu, observer) = (&mut self.active, &mut self.lsu, &mut *self.observer);
        match op {
            Op::Special { result, register } => special::read(active, *result, *register, lanes),
            Op::Load { access, .. } | Op::Store { access, .. }
                if stale::concerns(active, access) =>
            {
                return reorder::run(active, lsu, observer, access, lanes);
            }
            Op::Load { access, words } => {
                transfer::load(active, lsu, observer, access, words, lanes)?;
            }
            Op::Store { access, words } => {
                return transfer::store(active, lsu, observer, access, words, lanes);
            }
            Op::Atomic(op) if stale::concerns(active, &op.access) => {
                return reorder::run(active, lsu, observer, &op.access, lanes);
            }
            Op::Atomic(op) => return atomic::run(active, lsu, observer, op, lanes),
            Op::Collective(op) => return collective::run(active, observer, op, lanes),
            Op::Matrix(op) => return matrix::run(active, lsu, observer, op, lanes),
            Op::BranchIndexed { index, targets } => {
                return branch_indexed(active, observer, *index, targets, lanes);
            }
            Op::Call(op) => return call::run(active, lsu, observer, op, lanes),
            &Op::EarlyReturn { exits } => {
                observer.warp_event(active, &WarpEvent::EarlyReturn { lanes, exits })?;
            }
            Op::Return => return call::leave(active, lsu, lanes),
            Op::CopyAsync(op) => async_copy::start(active, lsu, observer, op, lanes)?,
            Op::CommitCopies => active.warp.copies.commit(lanes),
            Op::WaitCopies(pending) => async_copy::wait(active, lsu, observer, *pending, lanes)?,
            Op::Mbarrier(op) => {
                stale::synchronize_block(active);
                self.mbarriers.run(active, lsu, observer, op, lanes)?;
            }
            Op::Bulk(op) => self.bulk(op, lanes)?,
            Op::Warpgroup(op) => return self.warpgroups.run(active, lsu, observer, op, lanes),
            &Op::ClusterBarrier(op) => return self.cluster_barrier(op, lanes),
            Op::GridDependency { waits: true } => {
                observer.warp_event(active, &WarpEvent::GridDependency(lanes))?
            }
            Op::GridDependency { waits: false } => {}
            &Op::Fence(fence) => {
                stale::fence(active, fence);
                observer.warp_event(active, &WarpEvent::Fence { lanes, fence })?;
            }
            &Op::ProxyFence(proxy) => {
                observer.warp_event(active, &WarpEvent::ProxyFence { lanes, proxy })?;
            }
            Op::Sleep { nanoseconds } => {
                let nanoseconds = active.read(*nanoseconds).0[lanes.lowest()];
                active.warp.nanoseconds_slept += u64::from(nanoseconds);
            }
            Op::Trap => {
                let event = active.event("trap", lanes.lowest());
                return active.fault(RawFinding::new(
                    FindingKind::Trap,
                    event,
                    "the kernel gave up",
                ));
            }
            Op::Compute { .. } | Op::Branch(_) | Op::Barrier(_) | Op::Exit => {
                unreachable!("`execute` runs these")
            }
        }
        Ok(Next::Advance)
    }
}

/// Those of `lanes` that `guard` lets through.
#[inline(always)]
pub(super) fn passing(
    wide: Option<Wide>,
    guard: Option<Guard>,
    file: &RegisterFile<'_>,
    lanes: LaneMask,
) -> LaneMask {
    let Some(Guard { predicate, negated }) = guard else { return lanes };
    let holds = file.get(predicate).true_lanes(wide);
    if negated { lanes - holds } else { lanes & holds }
}

/// Runs arithmetic that has a guard, or whose operands or results may be undefined.
#[inline(never)]
fn compute(
    active: &mut ActiveLanes<'_>,
    operands: &Operands,
    guard: Option<Guard>,
    lanes: LaneMask,
) {
    let handler = active.context.kernel.handlers.alu(active.path.pc);
    let by_zero = active.zero_divisors(handler, operands, lanes);
    let (base, registers) = (active.path.activation.base, &mut active.warp.registers);
    let taints = &mut registers.taints;
    let mut file =
        RegisterFile { registers: &mut registers.values[base..], constants: active.constants };
    if !taints.is_empty() {
        let guard =
            guard.and_then(|guard| taints.get(base, guard.predicate).cloned().map(Box::new));
        taints.propagate(handler, operands, &file, base, lanes);
        if taints.get(base, operands.results[0]).is_some() {
            active.counters.surcharge += TAINTED_LANE_COST * lanes.size() as u64;
        }
        if let Some(guard) = guard {
            taints.propagate_guard(handler, operands, base, &guard, active.path.lanes);
        }
    }
    if !by_zero.is_empty() {
        taints.divide_by_zero(handler, operands, base, active.path.pc, by_zero);
    }
    handler.run(&mut file, operands, lanes);
}

fn branch_indexed(
    active: &mut ActiveLanes<'_>,
    observer: &mut impl Observer,
    index: Slot,
    targets: &[Pc],
    lanes: LaneMask,
) -> ExecResult<Next> {
    undefined::note_use(active, observer, index, lanes, "branch")?;
    let indices = *active.read(index);
    let chosen = indices.0[lanes.lowest()];
    let Some(&target) = targets.get(chosen as usize) else {
        let detail = format!("a branch to target {chosen} of {}", targets.len());
        let event = active.event("branch", lanes.lowest());
        return active.fault(RawFinding::new(FindingKind::IllegalAddress, event, detail));
    };
    active.narrow(lanes);
    active.defer(LaneMask::from_fn(|lane| indices.0[lane] != chosen));
    let next = active.branch(target, active.path.lanes);
    Ok(if next == Next::Continue { Next::Reschedule } else { next })
}
