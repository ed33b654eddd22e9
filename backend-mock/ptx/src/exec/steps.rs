//! The interpreter's inner loop, which runs on for as long as the active lanes stay together and no undefined
//! value is involved: through arithmetic, branches and [plain](super::plain) accesses. That is nearly all of
//! any kernel.

use super::interpreter::{Interpreter, passing};
use super::plain::{Load, Store};
use super::{ExecResult, Observer, pointers, special};
use crate::ir::Pc;
use crate::lanes::Wide;
use crate::lanes::simd::wide_fn;
use crate::passes::{Tally, Transfer, Work};

impl<O: Observer> Interpreter<'_, O> {
    /// Stops where the lanes reconverge with others, or else at an instruction that it cannot run.
    #[inline(always)]
    pub(super) fn run_steps(&mut self, wide: Wide) -> ExecResult {
        wide_fn! {
            #[inline(never)]
            fn run<const FOLLOWS: bool>(this: &mut Interpreter<'_, impl Observer>, wide: Wide) -> ExecResult {
                this.step::<FOLLOWS>(wide)
            }
        }
        // SAFETY: `wide` proves that the processor has the features.
        unsafe {
            if self.active.follows_pointers() {
                run::<true>(self, wide)
            } else {
                run::<false>(self, wide)
            }
        }
    }

    /// Unless it `FOLLOWS` pointers, the kernel has none to follow.
    #[inline(always)]
    fn step<const FOLLOWS: bool>(&mut self, wide: Wide) -> ExecResult {
        let active = &self.active;
        let steps = active.context.kernel.handlers.steps();
        let steps = &steps[..steps.len().min(active.reconvergence as usize)];
        let watched = active.warp.registers.taints.watched(active.path.activation.base);
        let (mut pc, all, mut tally) =
            (active.path.pc as usize, active.path.lanes, Tally::default());
        let (actions, time) = (active.actions, active.time_to_loop());
        // A bit for each place of a burst that holds the value of a load which is yet to come.
        let mut fetched = 0_u64;
        let result = 'steps: loop {
            let mut file = self.active.file();
            let (step, lanes) = loop {
                let Some(step) = steps.get(pc).filter(|step| !step.registers.may_overlap(watched))
                else {
                    break 'steps Ok(());
                };
                if FOLLOWS && actions[pc].is_some() {
                    let Work::Arithmetic(..) = step.work else { break 'steps Ok(()) };
                    pointers::follow(&mut self.active, pc as Pc, all);
                    file = self.active.file();
                }
                if let Work::Arithmetic(handler, operands) = &step.work {
                    handler.run(&mut file, operands, all);
                    (pc, tally) = (pc + 1, tally + step.tally);
                    continue;
                }
                if let Work::BurstLoad(Transfer { access, words }, place, _) = &step.work
                    && fetched >> place & 1 != 0
                {
                    let values = &self.lsu.buffers.fetched[usize::from(*place)..];
                    file.write(words[0], &values[0], all);
                    for word in 1..access.words() {
                        file.write(words[word], &values[word], all);
                    }
                    (pc, tally, fetched) = (pc + 1, tally + step.tally, fetched & !(1 << place));
                    continue;
                }
                let lanes = passing(Some(wide), step.guard, &file, all);
                pc = match step.work {
                    Work::Branch(_) if lanes.is_empty() => pc + 1,
                    Work::Branch(to)
                        if lanes == all
                            && (to as usize > pc || tally.instructions() + 1 < time) =>
                    {
                        to as usize
                    }
                    Work::Other => break 'steps Ok(()),
                    _ => break (step, lanes),
                };
                tally = tally + step.tally;
            };
            self.active.path.pc = pc as Pc;
            if let Work::BurstLoad(.., Some(burst)) = &step.work
                && let Ok(true) = self.try_plain(wide, &**burst, lanes)
            {
                fetched |= burst.places;
                continue;
            }
            let is_done = match step.work {
                Work::Load(_) | Work::Store(_) if lanes.is_empty() => Ok(true),
                Work::Load(ref load) | Work::BurstLoad(ref load, ..) => {
                    self.try_plain(wide, Load(load), lanes)
                }
                Work::Store(ref store) => self.try_plain(wide, Store(store), lanes),
                Work::Special(result, register) => {
                    special::read(&mut self.active, result, register, lanes);
                    Ok(true)
                }
                _ => Ok(false),
            };
            if !matches!(is_done, Ok(true)) {
                break is_done.map(drop);
            }
            (pc, tally) = (pc + 1, tally + step.tally);
        };
        self.active.path.pc = pc as Pc;
        self.active.count(tally);
        result
    }
}
