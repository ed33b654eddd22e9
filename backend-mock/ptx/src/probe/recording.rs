//! Sums up launches by instruction, and tells the sums by line of the source.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

use super::counter::Counts;
use super::traffic::Cost;
use crate::cores::lock;
use crate::ir::{Instruction, Location, Op, Pc, Program};
use crate::module::{Kernel, Module};
use crate::passes::optimize;
use crate::report::readable;

/// Keeps what the launches that it is [attached](crate::Probes::recorders) to have run.
#[derive(Debug)]
pub struct Recorder {
    pub(super) has_costs: bool,
    recording: Mutex<Recording>,
}

/// What some launches have run.
#[derive(Debug, Default)]
pub struct Recording {
    /// By the address of their code, the kernels that have run, with the counts of each instruction.
    kernels: FxHashMap<usize, (Kernel, Vec<Counts>)>,
    /// By the address of their program, the modules whose lines count.
    modules: FxHashMap<usize, Module>,
}

/// How often one line has run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LineCoverage {
    /// How often threads have run that of its instructions which they have run most.
    pub count: u64,
    /// Whether it is in the body of a kernel itself.
    pub is_in_kernel: bool,
    /// Its branches, by their line in the PTX.
    pub branches: BTreeMap<u32, BranchCoverage>,
}

/// How often threads have left a branch by each of its ways. The last is to go straight on, unless it is indexed.
pub type BranchCoverage = Vec<u64>;

/// By file and line. Code with no line information has no file, and its line in the PTX.
type Lines = BTreeMap<(Option<String>, u32), LineCoverage>;

impl Recorder {
    /// One that counts lines and branches, which slows a launch little.
    pub fn for_coverage() -> Arc<Self> {
        Arc::new(Self { has_costs: false, recording: Mutex::default() })
    }

    /// One that also counts what accesses take, for which every instruction runs on its own.
    pub fn for_costs() -> Arc<Self> {
        Arc::new(Self { has_costs: true, recording: Mutex::default() })
    }

    /// Counts the lines of `module`, even if none of its kernels is ever launched.
    pub fn include(&self, module: &Module) {
        let address = std::ptr::from_ref(module.program()).addr();
        lock(&self.recording).modules.entry(address).or_insert_with(|| module.clone());
    }

    /// Takes what has ended since the last call.
    pub fn take(&self) -> Recording {
        std::mem::take(&mut lock(&self.recording))
    }

    pub(super) fn add(&self, kernel: &Kernel, counts: &[(Pc, Counts)]) {
        self.include(&kernel.module);
        let new = || (kernel.clone(), vec![Counts::default(); kernel.linked.code.len()]);
        let kernels = &mut lock(&self.recording).kernels;
        let (_, sums) = kernels.entry(Arc::as_ptr(&kernel.linked).addr()).or_insert_with(new);
        counts.iter().for_each(|(pc, counts)| sums[*pc as usize].add(counts));
    }
}

impl Recording {
    /// Every line of its modules that has code, by file and line. Code with no line information has no file, and
    /// its line in the PTX. An inlined instruction counts for its own line and for those of the calls.
    pub fn coverage(&self) -> BTreeMap<(Option<String>, u32), LineCoverage> {
        let (mut lines, mut linked) = (Lines::new(), FxHashSet::default());
        for (kernel, counts) in self.kernels.values() {
            let program = kernel.module.program();
            for routine in &kernel.linked.routines {
                linked.insert((std::ptr::from_ref(program), routine.function));
                let code = routine.code(&kernel.linked.code);
                cover(
                    &mut lines,
                    program,
                    routine.function,
                    code,
                    &counts[routine.entry as usize..],
                );
            }
        }
        for program in self.modules.values().map(Module::program) {
            for (index, function) in program.functions.iter().enumerate() {
                let is_linked = linked.contains(&(std::ptr::from_ref(program), index));
                let Some(mut body) = function.body.as_ref().filter(|_| !is_linked).cloned() else {
                    continue;
                };
                // A line that the passes leave no code of would seem never to run.
                if body.refusal.is_none() {
                    body = optimize(program, body);
                }
                cover(&mut lines, program, index, &body.code, &[]);
            }
        }
        lines
    }

    /// What each instruction that has run has cost, with its kernel's name and its place.
    pub fn costs(&self) -> impl Iterator<Item = (String, Location, Cost)> {
        self.kernels.values().flat_map(|(kernel, counts)| {
            let (name, linked) = (readable(&kernel.signature().name), &kernel.linked);
            let origin = |pc: Pc| linked.code[pc as usize].origin;
            let has_run = |(_, counts): &(Pc, &Counts)| counts.cost.instructions > 0;
            (0..).zip(counts).filter(has_run).map(move |(pc, &Counts { mut cost, .. })| {
                // Decoding makes several steps of some instructions.
                if pc > 0 && origin(pc - 1).ptx_line == origin(pc).ptx_line {
                    (cost.instructions, cost.active_lanes) = (0, 0);
                }
                let stack = [pc].into_iter().chain(linked.only_calls_to(pc).into_iter().rev());
                (name.clone(), kernel.module.program().lines.locate(stack.map(origin)), cost)
            })
        })
    }
}

/// Adds the `code` of one `function`, which has never run where it has no `counts`.
fn cover(
    lines: &mut Lines,
    program: &Program,
    function: usize,
    code: &[Instruction],
    counts: &[Counts],
) {
    let (is_kernel, never) = (program.functions[function].signature.is_some(), Counts::default());
    let has_source = code.iter().any(|instruction| instruction.origin.source.is_some());
    let mut own = BTreeMap::<(Option<&str>, u32), LineCoverage>::new();
    for (pc, instruction @ Instruction { origin, .. }) in code.iter().enumerate() {
        let counts = counts.get(pc).unwrap_or(&never);
        let sources = program.lines.positions(*origin).map(|(file, line)| (Some(file), line));
        let places =
            Vec::from_iter(sources.chain((!has_source).then_some((None, origin.ptx_line))));
        for (depth, &place) in places.iter().enumerate() {
            let line = own.entry(place).or_default();
            line.count = line.count.max(counts.cost.active_lanes);
            line.is_in_kernel |= is_kernel && depth + 1 == places.len();
            line.branches.extend(
                ways(instruction, counts)
                    .filter(|_| depth == 0)
                    .map(|ways| (origin.ptx_line, ways)),
            );
        }
    }
    for ((file, number), LineCoverage { count, is_in_kernel, branches }) in own {
        let line = lines.entry((file.map(str::to_owned), number)).or_default();
        line.count += count;
        line.is_in_kernel |= is_in_kernel;
        for (ptx_line, ways) in branches {
            let sums = line.branches.entry(ptx_line).or_default();
            sums.resize(sums.len().max(ways.len()), 0);
            sums.iter_mut().zip(ways).for_each(|(sum, count)| *sum += count);
        }
    }
}

fn ways(instruction: &Instruction, counts: &Counts) -> Option<BranchCoverage> {
    match &instruction.op {
        Op::Branch(_) | Op::Return | Op::Exit | Op::Trap if instruction.guard.is_some() => {
            Some(vec![counts.taken, counts.cost.active_lanes - counts.taken])
        }
        Op::BranchIndexed { targets, .. } => {
            let mut sums = BTreeMap::new();
            for (index, target) in targets.iter().enumerate() {
                *sums.entry(target).or_default() += counts.targets.get(index).unwrap_or(&0);
            }
            Some(sums.into_values().collect())
        }
        _ => None,
    }
}
