//! The interpreter's inner loop, which runs on for as long as the active lanes stay together and no undefined
//! value is involved: through arithmetic, branches and [plain](super::plain) accesses. That is nearly all of
//! any kernel.

use super::active::Next;
use super::interpreter::{Interpreter, passing};
use super::plain::{Load, Store};
use super::{ActiveLanes, Detail, ExecResult, Observer, barrier, pointers, special};
use crate::alu::Handler;
use crate::analysis::Action;
use crate::ir::{Operands, Pc};
use crate::lanes::simd::wide_fn;
use crate::lanes::{LaneMask, RegisterFile, RegisterFilter, VectorRegister, Wide};
use crate::passes::{Step, Tally, Transfer, Work};

/// Some lanes on their way through the steps.
struct Cursor<'a> {
    /// Those before the place where the lanes reconverge with others.
    steps: &'a [Step],
    pc: usize,
    /// Where they have last branched to, if the observer [follows](Observer::ran) them.
    start: usize,
    lanes: LaneMask,
    /// What they have run.
    tally: Tally,
    /// For how many instructions every back edge is sure to let them go on.
    time: u64,
    /// The registers that no step may name.
    watched: RegisterFilter,
    /// A bit for each place of a burst that holds the value of a load which is yet to come.
    fetched: u64,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn new(active: &ActiveLanes<'a>) -> Self {
        let (steps, path) = (active.context.kernel.handlers.steps(), &active.path);
        Self {
            steps: &steps[..steps.len().min(active.reconvergence as usize)],
            pc: path.pc as usize,
            start: path.pc as usize,
            lanes: path.lanes,
            tally: Tally::default(),
            time: active.time_to_loop(),
            watched: active.warp.registers.taints.watched(path.activation.base),
            fetched: 0,
        }
    }

    #[inline(always)]
    fn go_to(&mut self, pc: usize, from: &Step) {
        (self.pc, self.tally) = (pc, self.tally + from.tally);
    }

    /// Tells the observer of the steps from the last branch up to `end`.
    #[inline(always)]
    fn tell(&mut self, observer: &mut impl Observer, end: usize, taken: LaneMask, next: usize) {
        observer.ran(std::mem::replace(&mut self.start, next)..end, self.lanes, taken);
    }

    #[inline(always)]
    fn has_action(&self, actions: &[Option<Action>]) -> bool {
        matches!(actions.get(self.pc), Some(Some(_)))
    }

    /// Runs the steps that concern nothing but registers, and have no action on pointers. Gives the next step
    /// and the lanes that its guard lets through, unless that is the end or names a register that is watched.
    #[inline(always)]
    fn run_registers<const FOLLOWS: bool>(
        &mut self,
        observer: &mut impl Observer,
        wide: Wide,
        file: &mut RegisterFile<'_>,
        places: &[VectorRegister],
        actions: &[Option<Action>],
    ) -> Option<(&'a Step, LaneMask)> {
        loop {
            let (pc, all) = (self.pc, self.lanes);
            let step = self.steps.get(pc)?;
            if step.registers.may_overlap(self.watched) {
                return None;
            }
            let has_action = self.has_action(actions);
            if let (Work::Arithmetic(handler, operands), false) = (&step.work, has_action) {
                handler.run(file, operands, all);
                self.go_to(pc + 1, step);
                continue;
            }
            if let (Work::BurstLoad(Transfer { access, words }, place, _), false) =
                (&step.work, has_action)
                && self.fetched >> place & 1 != 0
            {
                file.write(words[0], &places[usize::from(*place)], all);
                if access.bytes > 4 {
                    for word in 1..access.words() {
                        file.write(words[word], &places[usize::from(*place) + word], all);
                    }
                }
                self.fetched ^= 1 << place;
                self.go_to(pc + 1, step);
                continue;
            }
            let (lanes, may_loop) = (
                passing(Some(wide), step.guard, file, all),
                self.tally.instructions() + 1 < self.time,
            );
            match step.work {
                Work::Branch(_) if lanes.is_empty() => self.go_to(pc + 1, step),
                Work::Branch(to) if lanes == all && (to as usize > pc || may_loop) => {
                    if FOLLOWS {
                        self.tell(observer, pc + 1, all, to as usize);
                    }
                    self.go_to(to as usize, step)
                }
                _ => return Some((step, lanes)),
            }
        }
    }
}

impl<O: Observer> Interpreter<'_, O> {
    /// Stops where the lanes reconverge with others, or else at an instruction that it cannot run. If it stops
    /// after a barrier or a branch that parts them, it says what they do next.
    #[inline(always)]
    pub(super) fn run_steps(&mut self, wide: Wide) -> ExecResult<Option<Next>> {
        wide_fn! {
            #[inline(never)]
            fn run<const FOLLOWS: bool>(
                this: &mut Interpreter<'_, impl Observer>,
                wide: Wide,
            ) -> ExecResult<Option<Next>> {
                let (mut cursor, actions) = (Cursor::new(&this.active), this.active.actions);
                let next = this.step::<FOLLOWS>(wide, &mut cursor, if FOLLOWS { actions } else { &[] });
                if FOLLOWS {
                    let end = cursor.pc + usize::from(!matches!(next, Ok(None)));
                    cursor.tell(this.observer, end, LaneMask::NONE, end);
                }
                this.active.count(cursor.tally);
                next
            }
        }
        // SAFETY: `wide` proves that the processor has the features.
        unsafe {
            if self.active.follows_pointers() || self.observer.detail() == Detail::Branches {
                run::<true>(self, wide)
            } else {
                run::<false>(self, wide)
            }
        }
    }

    #[inline(always)]
    fn step<const FOLLOWS: bool>(
        &mut self,
        wide: Wide,
        cursor: &mut Cursor<'_>,
        actions: &[Option<Action>],
    ) -> ExecResult<Option<Next>> {
        loop {
            let next = cursor.run_registers::<FOLLOWS>(
                self.observer,
                wide,
                &mut self.active.file(),
                &self.lsu.buffers.fetched,
                actions,
            );
            self.active.path.pc = cursor.pc as Pc;
            let Some((step, lanes)) = next else { return Ok(None) };
            let is_done = match &step.work {
                Work::Arithmetic(handler, operands) | Work::Conditional(handler, operands) => {
                    compute(&mut self.active, handler, operands, lanes)
                }
                _ if cursor.has_action(actions) => false,
                Work::BurstLoad(.., Some(burst)) if self.try_plain(wide, &**burst, lanes)? => {
                    cursor.fetched |= burst.places;
                    continue;
                }
                Work::Load(_) | Work::Store(_) if lanes.is_empty() => true,
                Work::Load(load) | Work::BurstLoad(load, ..) => {
                    self.try_plain(wide, Load(load), lanes)?
                }
                Work::Store(store) => self.try_plain(wide, Store(store), lanes)?,
                &Work::Special(result, register) => {
                    special::read(&mut self.active, result, register, lanes);
                    true
                }
                &Work::Branch(target) => {
                    if FOLLOWS {
                        cursor.tell(self.observer, cursor.pc + 1, lanes, cursor.pc + 1);
                    }
                    self.active.count(std::mem::take(&mut cursor.tally) + step.tally);
                    return Ok(Some(self.active.branch(target, lanes)));
                }
                &Work::Barrier(number) => {
                    cursor.go_to(cursor.pc, step);
                    return Ok(Some(barrier::wait(&mut self.active, number, lanes)));
                }
                Work::Other => false,
            };
            if !is_done {
                return Ok(None);
            }
            cursor.go_to(cursor.pc + 1, step);
        }
    }
}

/// Runs arithmetic that has a guard, a divisor or an action on pointers, unless it divides by zero. Says so.
#[inline(always)]
fn compute(
    active: &mut ActiveLanes<'_>,
    handler: &Handler,
    operands: &Operands,
    lanes: LaneMask,
) -> bool {
    if !active.zero_divisors(handler, operands, lanes).is_empty() {
        return false;
    }
    if active.action_at(active.path.pc).is_some() {
        pointers::follow(active, active.path.pc, lanes);
    }
    handler.run(&mut active.file(), operands, lanes);
    true
}
