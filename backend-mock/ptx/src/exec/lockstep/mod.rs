//! Runs all the warps of a block in *lockstep*, for as long as it is plain that nothing is wrong.
//!
//! The threads that are furthest behind in the code run together, whichever warps they are in. So an instruction is
//! dispatched once for the block, an access takes one bounds test, and a warp that has nothing to do costs nothing.
//!
//! This finds no bugs. It *gives up*, with `None`, at anything that could be one, that could make the order of the
//! threads matter, or that it has no code for. The whole launch then starts again in the [interpreter](super::interpreter),
//! which has the last word. A launch that ends here has left what it would have there, and has run as many instructions.
//!
//! | module | job |
//! |---|---|
//! | [`gang`] | which blocks run as one |
//! | [`paths`] | which threads are where |
//! | [`linear`] | index arithmetic |
//! | [`layout`] | the addresses of one access, and moving words by them |
//! | [`access`] | loads, stores and atomic updates |
//! | [`shared`], [`global`], [`updates`] | each memory, and the proof that nothing in it races or is undefined |
//! | [`collective`] | shuffles and votes |

mod access;
mod collective;
mod gang;
mod global;
mod layout;
mod linear;
mod paths;
mod shared;
mod updates;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use access::Memories;
use gang::Gang;
pub(crate) use gang::Gangs;
pub(crate) use global::{Trail, Written};
use paths::Paths;

use super::{Context, Detail, Observer, PreparedLaunch, stack};
use crate::alu::{Handler, ZeroDivisor};
use crate::analysis::Action;
use crate::ir::{
    Barrier, BarrierKind, CARRY, FRAME, Guard, Instruction, Op, Operands, Pc, STACK, Special, Use,
};
use crate::lanes::{
    Affine, BlockFile, LaneMask, RegisterFilter, Slot, ThreadMask, VectorRegister, WARP, Wide,
    Writers,
};
use crate::memory::{Allocations, Draft, Pages};
use crate::passes::{Linked, Tally, Work};

/// The most that a block may cost, so that one which never ends soon comes to the interpreter.
const MAX_COST: u64 = 1 << 27;
/// The most that an instruction costs against the budget beyond its tally: a turn of its own.
const TURN_COST: u64 = 2;

/// What all the host threads of a launch in lockstep have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempt<'a> {
    pub wide: Wide,
    pub launch: &'a PreparedLaunch,
    pub gangs: &'a Gangs,
    pub allocations: &'a Allocations,
    pub pages: &'a Pages,
    pub written: &'a Written<'a>,
    pub draft: &'a Draft,
    pub has_failed: &'a AtomicBool,
}

/// What one host thread runs blocks with.
#[derive(Debug)]
pub(crate) struct Lockstep<'a> {
    attempt: Attempt<'a>,
    kernel: &'a Linked,
    file: BlockFile<'a>,
    paths: Paths<'a>,
    memories: Memories<'a>,
    /// The registers that some threads have not assigned, with those threads.
    unassigned: Vec<(usize, ThreadMask)>,
    /// How many its warps have run.
    pub instructions: u64,
    /// No less than the running block would have cost in the interpreter.
    cost: u64,
    /// The instructions that the observer has yet to hear of.
    unsampled: u64,
}

/// The instructions that the active threads have run straight through, and that have not been counted.
#[derive(Default)]
struct Stretch {
    start: usize,
    tally: Tally,
}

impl<'a> Lockstep<'a> {
    pub(crate) fn new(attempt: Attempt<'a>) -> Option<Self> {
        let (launch, kernel) = (attempt.launch, &*attempt.launch.kernel.linked);
        Some(Self {
            attempt,
            kernel,
            file: BlockFile::new(
                kernel.routines[0].registers,
                &attempt.gangs.thread_ids,
                &launch.constants,
            )?,
            paths: Paths::new(&kernel.lockstep_plan().live),
            memories: Memories::new(attempt),
            unassigned: Vec::new(),
            instructions: 0,
            cost: 0,
            unsampled: 0,
        })
    }

    /// Runs the gangs with these indices. The `observer` is told only where threads go, and only if it [asks](Detail::Branches).
    pub(crate) fn run(
        &mut self,
        mut gangs: std::ops::Range<u32>,
        observer: &mut impl Observer,
    ) -> Option<()> {
        let outcome = self.attempt.wide.run(
            #[inline(always)]
            || loop {
                let Some(index) = gangs.next() else { return Some(()) };
                self.run_block(index, observer)?;
            },
        );
        if outcome.is_none() {
            self.attempt.has_failed.store(true, Relaxed);
        }
        outcome
    }

    /// Makes the last of its writes.
    pub(crate) fn into_trail(self) -> Option<Trail> {
        self.memories.global.into_trail()
    }

    /// Gives the registers that an instruction cannot name without a look at who has assigned them.
    #[inline(always)]
    fn start_block(&mut self, gang: Gang) -> RegisterFilter {
        let routine = &self.kernel.routines[0];
        self.paths.start(gang.threads);
        self.memories.start_block();
        self.cost = 0;
        let frame = stack::kernel_frame(&routine.frame);
        for (slot, value) in [(FRAME, frame), (STACK, frame + routine.frame.bytes), (CARRY, 0)] {
            self.file.set(slot, Affine::uniform(value));
        }
        self.unassigned.clear();
        let mut watched = RegisterFilter::EMPTY;
        for slot in &routine.unassigned {
            self.unassigned.push((slot.index(), self.paths.active.clone()));
            watched.insert(slot.index());
        }
        watched
    }

    #[inline(always)]
    fn run_block(&mut self, index: u32, observer: &mut impl Observer) -> Option<()> {
        let Attempt { wide, launch, gangs, .. } = self.attempt;
        let (steps, code) = (self.kernel.handlers.steps(), &self.kernel.code[..]);
        let (gang, actions) = (gangs.get(index), launch.regions.actions());
        let linear = &self.kernel.lockstep_plan().linear[..];
        let (mut watched, mut passing) = (self.start_block(gang), ThreadMask::default());
        let (mut pc, mut stretch, follows) =
            (0, Stretch::default(), observer.detail() == Detail::Branches);
        loop {
            if pc >= self.paths.reconvergence {
                self.count(observer, &mut stretch, (Share::None, &passing));
                pc = self.paths.reconverge(pc);
                stretch.start = pc;
                self.memories.forget_layouts();
            }
            let step = &steps[pc];
            stretch.tally = stretch.tally + step.tally;
            let share = match step.guard {
                None => Share::All,
                Some(guard) => share(wide, &self.file, guard, &self.paths.active, &mut passing),
            };
            if step.registers.may_overlap(watched) {
                watched = self.note_assignments(&code[pc], share, &passing)?;
            }
            let writers = match share {
                Share::All => self.paths.writers(),
                Share::Some => Writers { threads: &passing, kept: RegisterFilter::ALL },
                Share::None => {
                    pc += 1;
                    continue;
                }
            };
            let (file, memories) = (&self.file, &mut self.memories);
            let is_guarded = share == Share::Some;
            match &step.work {
                Work::Arithmetic(handler, operands) => {
                    let is_done = match linear[pc] {
                        Some(linear) => {
                            linear::run(wide, linear, operands, file, &gangs.last, writers)
                                .is_some()
                        }
                        None => false,
                    };
                    if !is_done {
                        handler.run_block(file, operands, writers);
                    }
                }
                Work::Conditional(handler, operands) => {
                    (!divides_by_zero(handler, operands, file, writers.threads)).then_some(())?;
                    handler.run_block(file, operands, writers);
                }
                Work::Load(load) | Work::BurstLoad(load, ..) => {
                    memories.load(file, load, pc, writers, is_guarded)?
                }
                // Memory may have to be told what a pointer is meant for.
                Work::Store(_) if matches!(actions.get(pc), Some(Some(Action::Store(_)))) => {
                    return None;
                }
                Work::Store(store) => {
                    memories.store(file, store, pc, writers.threads, is_guarded)?
                }
                &Work::Special(result, register) => {
                    special(file, (gangs, gang), (result, register), writers)?
                }
                &Work::Branch(target) => {
                    let target = target as usize;
                    if target <= pc || is_guarded || follows {
                        self.count(observer, &mut stretch, (share, &passing));
                        self.may_go_on(observer, gang, pc)?;
                    }
                    if is_guarded {
                        self.memories.forget_layouts();
                        pc = self.paths.split(pc + 1, target, &passing);
                    } else {
                        pc = target;
                    }
                    stretch.start = pc;
                    continue;
                }
                _ => match &code[pc].op {
                    Op::Barrier(barrier) => {
                        let Barrier { kind: BarrierKind::Sync, number, threads: None, .. } =
                            **barrier
                        else {
                            return None;
                        };
                        (file.uniform(number)? < 16 && writers.threads == &gangs.all)
                            .then_some(())?;
                        memories.shared.pass_barrier();
                    }
                    Op::Exit => {
                        self.count(observer, &mut stretch, (share, &passing));
                        self.may_go_on(observer, gang, pc)?;
                        self.memories.forget_layouts();
                        if is_guarded {
                            self.paths.active.remove(&passing);
                            pc += 1;
                        } else {
                            let Some(next) = self.paths.take_next() else { return Some(()) };
                            pc = next;
                        }
                        stretch.start = pc;
                        continue;
                    }
                    Op::Atomic(atomic) => memories.update(file, atomic, writers, is_guarded)?,
                    Op::Collective(op) => collective::run(wide, file, op, writers)?,
                    _ => return None,
                },
            }
            pc += 1;
        }
    }

    /// Counts what the active threads have run. A share of them is `leaving` by its last instruction.
    #[inline(always)]
    fn count(
        &mut self,
        observer: &mut impl Observer,
        stretch: &mut Stretch,
        (leaving, passing): (Share, &ThreadMask),
    ) {
        let (Stretch { start, tally }, active) = (std::mem::take(stretch), &self.paths.active);
        let instructions = active.warps().size() as u64 * tally.instructions();
        (self.instructions, self.unsampled) =
            (self.instructions + instructions, self.unsampled + instructions);
        self.cost +=
            (1 + TURN_COST) * instructions + active.warps().size() as u64 * tally.surcharge();
        self.cost += std::mem::take(&mut self.memories.cost);
        if observer.detail() == Detail::Branches {
            for (warp, lanes) in active.iter() {
                let taken = match leaving {
                    Share::None => LaneMask::NONE,
                    Share::Some => passing.lanes(warp),
                    Share::All => lanes,
                };
                observer.ran(start..start + tally.instructions() as usize, lanes, taken);
            }
        }
    }

    /// Fails if the gang has run for too long, or another has failed. Otherwise the observer may learn that it is at `pc`.
    #[inline(always)]
    fn may_go_on(&mut self, observer: &mut impl Observer, gang: Gang, pc: usize) -> Option<()> {
        let Attempt { launch, has_failed, .. } = self.attempt;
        if observer.is_due_for_a_sample(std::mem::take(&mut self.unsampled)) {
            self.sample(observer, gang, pc);
        }
        (self.cost <= launch.options.instruction_budget.min(MAX_COST) && !has_failed.load(Relaxed))
            .then_some(())
    }

    #[cold]
    fn sample(&self, observer: &mut impl Observer, gang: Gang, pc: usize) {
        let (Attempt { launch, allocations, .. }, log) = (self.attempt, Default::default());
        let (context, warp) =
            (Context::new(launch, allocations, &log), self.paths.active.warps().lowest());
        let thread = warp * WARP + self.paths.active.lanes(warp).lowest();
        let block = gang.first_block + (thread / launch.threads) as u32;
        observer
            .sample(&context, context.past_event("loop", block, thread % launch.threads, pc as Pc));
    }

    /// Fails if `instruction` reads a register that is not assigned. Gives those that some threads still have not.
    #[inline(never)]
    fn note_assignments(
        &mut self,
        instruction: &Instruction,
        share: Share,
        passing: &ThreadMask,
    ) -> Option<RegisterFilter> {
        let (active, none, mut is_defined) = (&self.paths.active, &ThreadMask::default(), true);
        let running = match share {
            Share::All => active,
            Share::Some => passing,
            Share::None => none,
        };
        instruction.visit_registers(|register, usage| {
            let is_guard =
                instruction.guard.is_some_and(|it| it.predicate == Slot::register(register));
            for (_, threads) in self.unassigned.iter_mut().filter(|it| it.0 == register) {
                match usage {
                    Use::Read => {
                        is_defined &= !threads.overlaps(if is_guard { active } else { running })
                    }
                    Use::Write => threads.remove(running),
                }
            }
        });
        self.unassigned.retain(|(_, threads)| !threads.is_empty());
        let mut watched = RegisterFilter::EMPTY;
        self.unassigned.iter().for_each(|&(register, _)| watched.insert(register));
        is_defined.then_some(watched)
    }
}

/// How many of the active threads a guard lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Share {
    None,
    Some,
    All,
}

/// If it is only some, it leaves those in `passing`.
#[inline(always)]
fn share(
    wide: Wide,
    file: &BlockFile<'_>,
    guard: Guard,
    active: &ThreadMask,
    passing: &mut ThreadMask,
) -> Share {
    let flip = u32::from(guard.negated).wrapping_neg();
    if let Some(word) = file.uniform(guard.predicate) {
        return if (word ^ flip) & 1 != 0 { Share::All } else { Share::None };
    }
    let row = file.row(guard.predicate);
    let mut stopped = LaneMask::NONE;
    *passing = ThreadMask::default();
    for (warp, lanes) in active.iter() {
        let holds = LaneMask(row.get(warp).true_lanes(Some(wide)).0 ^ flip);
        passing.set(warp, lanes & holds);
        stopped |= lanes - holds;
    }
    match (stopped.is_empty(), passing.is_empty()) {
        (true, _) => Share::All,
        (_, true) => Share::None,
        _ => Share::Some,
    }
}

#[inline(always)]
fn divides_by_zero(
    handler: &Handler,
    operands: &Operands,
    file: &BlockFile<'_>,
    threads: &ThreadMask,
) -> bool {
    let Some(ZeroDivisor { argument, value }) = handler.zero_divisor else { return false };
    let (slot, ty) = (operands.arguments[argument], handler.arguments[argument]);
    let rows = [file.row(slot), file.row(slot.plus(ty.words() - 1))];
    let (low_mask, high_mask) = (ty.mask() as u32, (ty.mask() >> 32) as u32);
    for (warp, lanes) in threads.iter() {
        let [low, high] = [rows[0].get(warp), rows[1].get(warp)];
        let zeros = LaneMask::from_fn(|lane| {
            (low.0[lane] & low_mask ^ value) | high.0[lane] & high_mask == 0
        });
        if !(zeros & lanes).is_empty() {
            return true;
        } else if !rows[0].varies() && !rows[1].varies() {
            break;
        }
    }
    false
}

#[inline(always)]
fn special(
    file: &BlockFile<'_>,
    (gangs, gang): (&Gangs, Gang),
    (result, register): (Slot, Special),
    writers: Writers<'_>,
) -> Option<()> {
    match register {
        Special::Thread(axis) => file.write(result, gangs.thread_index(axis), writers),
        Special::Block(axis) => file.write(result, gangs.block_index(gang, axis), writers),
        Special::Lane | Special::Warp => {
            let destination = file.destination(&[result], true, writers);
            for warp in destination.warps {
                let number = |lane| if register == Special::Lane { lane } else { gangs.warp_in_block(warp) } as u32;
                destination.cells[0][warp].set(VectorRegister::from_fn(number));
            }
            file.finish(&destination, &[result], writers);
        }
        _ => return None,
    }
    Some(())
}
