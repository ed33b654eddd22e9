//! Links a kernel: lays it and the functions that it can reach end to end, in one run of code.

use std::sync::OnceLock;

use twinhal_base::resources::Resources;

use super::handlers::Handlers;
use super::reachability::{Reachable, reachable};
use super::shared_layout::SharedLayout;
use super::stack_layout::StackLayout;
use super::{LockstepPlan, Synchronization, optimize, register_allocation};
use crate::analysis::{Analyses, Cfg, KernelAnalyses, Provenance, passes_in_flight};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{
    Access, AtomicOperator, Body, Callee, Constant, ConstantValue, Instruction, MbarrierAction, Op,
    Pc, Program, RESERVED_SHARED, Routine, Scope, Special, Strength,
};
use crate::isa::Space;
use crate::lanes::Slot;
use crate::rules::{Annotations, Listing, ListingCache, Rules};

const MAX_INSTRUCTIONS: usize = 1 << 23;

/// A kernel that is ready to run.
#[derive(Debug, Default)]
pub(crate) struct Linked {
    /// The kernel's code, and then its callees'.
    pub code: Vec<Instruction>,
    pub constants: Vec<Constant>,
    pub handlers: Handlers,
    lockstep_plan: OnceLock<LockstepPlan>,
    /// The kernel is the first.
    pub routines: Vec<Routine>,
    /// How many routines there are before the clones.
    pub(super) originals: usize,
    pub sites: Vec<Site>,
    /// The same sites, as they are annotated when they access shared memory.
    shared_sites: Vec<Site>,
    /// For each site, what a read there can be in flight past, once that has been asked.
    in_flight: Vec<OnceLock<Vec<Pc>>>,
    pub provenance: Provenance,
    /// The global and constant variables that it can reach, by their index in the program.
    pub variables: Vec<usize>,
    pub shared: SharedLayout,
    pub stack: StackLayout,
    /// The registers of each thread on a GPU, if the assembler has told.
    pub registers: Option<u32>,
    /// Whether a block can learn of another's progress. If not, blocks may run in parallel.
    pub communicates: bool,
    /// Whether it has a relaxed or volatile load that may be of global memory, and so may be stale.
    pub may_load_stale: bool,
    /// Whether it has an atomic store or exchange that may be to global memory, or two kinds of update, so that
    /// what it leaves there can tell in which order they were made.
    pub overwrites: bool,
    /// Whether a thread can wait for another by looping.
    pub polls: bool,
    /// Whether it may do so on global memory, which other work can write.
    pub spins: bool,
    pub synchronization: Synchronization,
    /// Whether a thread can tell which lanes are running with it.
    pub reads_active_mask: bool,
    /// Whether it can call `malloc` or `free`.
    pub uses_heap: bool,
    /// Whether it can call `printf`.
    pub prints: bool,
    /// Whether it can let a dependent launch start before it has ended.
    pub launches_dependents: bool,
    pub(super) rules: Rules,
    listing_cache: ListingCache,
}

/// What is known of one access in the code, beyond what the instruction says.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Site {
    pub pc: Pc,
    pub annotations: Annotations,
    /// For an atomic, whether the thread uses its result.
    pub is_observed: bool,
    /// For an atomic, whether repeating it changes the word again.
    pub counts: bool,
    /// Where its basic block ends.
    pub block_end: Pc,
    pub initializes_mbarrier: bool,
    /// Whether it neither writes global memory nor synchronizes through it.
    pub leaves_global_alone: bool,
    /// Whether it may do more to global memory than an atomic update for the whole GPU.
    pub does_more_than_update: bool,
}

impl Linked {
    /// Links the kernel that is function `kernel` of `program`.
    pub(crate) fn new(
        program: &Program,
        kernel: usize,
        resources: Option<&Resources>,
        disabled_rule: Option<&'static str>,
    ) -> Result<Self> {
        let Reachable { functions, variables } = reachable(program, kernel)?;
        let (shared, variables): (Vec<_>, _) = variables
            .into_iter()
            .partition(|&index| program.variables[index].space == Space::Shared);
        let indices = Vec::from_iter(functions.iter().map(|&(index, _)| index));
        let mut linked = Self {
            variables,
            rules: Rules { disabled: disabled_rule },
            shared: SharedLayout::new(program, &indices, &shared, resources),
            ..Self::default()
        };
        let mut originals = Vec::new();
        for &(function, body) in &functions {
            let body = optimize(program, body.clone());
            let cfg = Cfg::new(&body.code);
            let original = (body, cfg);
            linked.append(program, function, &original);
            originals.push(original);
            if linked.code.len() > MAX_INSTRUCTIONS {
                let message = format!("the kernel has more than {MAX_INSTRUCTIONS} instructions");
                return Err(
                    Error::new(ErrorKind::Unsupported, message).at(program.functions[kernel].line)
                );
            }
        }
        linked.originals = functions.len();
        linked.resolve_calls(program, &originals);
        linked.analyze_routines(program, &originals);
        linked.overwrites = overwrites(&linked.code);
        linked.in_flight.resize(linked.sites.len(), OnceLock::new());
        linked.shared_sites.clone_from(&linked.sites);
        for Site { annotations, .. } in &mut linked.shared_sites {
            annotations.atomicity = annotations.atomicity_in_shared;
        }
        linked.lay_out_stack(program, resources);
        if linked
            .constants
            .iter()
            .any(|constant| matches!(constant.value, ConstantValue::ReservedShared(_)))
        {
            linked.shared.reserved = RESERVED_SHARED;
        }
        linked.handlers = Handlers::new(&linked.code, &linked.constants, &linked.sites);
        Ok(linked)
    }

    /// The sites, with the annotations that hold for accesses to `space`.
    #[inline(always)]
    pub(crate) fn sites_in(&self, space: Space) -> &[Site] {
        if space == Space::Shared { &self.shared_sites } else { &self.sites }
    }

    /// The strong accesses and barriers that a thread can come to with its read at `site` in flight.
    pub(crate) fn passes_in_flight(&self, site: u32) -> &[Pc] {
        self.in_flight[site as usize].get_or_init(|| {
            let pc = self.sites[site as usize].pc;
            let &Routine { entry, end, .. } = self.routine_at(pc);
            passes_in_flight(&self.code, entry..end, pc)
        })
    }

    pub(crate) fn lockstep_plan(&self) -> &LockstepPlan {
        let kernel = &self.routines[0];
        self.lockstep_plan
            .get_or_init(|| LockstepPlan::new(kernel.code(&self.code), kernel.registers))
    }

    /// What the checks ask the rules through.
    #[inline(always)]
    pub(crate) fn listing<'a>(&'a self, program: &'a Program) -> Listing<'a> {
        let Self { code, routines, provenance, rules, listing_cache, .. } = self;
        Listing { program, code, routines, provenance, rules: *rules, cache: listing_cache }
    }

    pub(super) fn append(&mut self, program: &Program, function: usize, (body, cfg): &(Body, Cfg)) {
        let (entry, constants) = (self.code.len() as Pc, self.constants.len());
        self.provenance.add(body, entry);
        let mut body = body.clone();
        let registers = register_allocation::allocate(&mut body, cfg);
        for instruction in &mut body.code {
            instruction.op.targets_mut().iter_mut().for_each(|target| *target += entry);
            instruction.visit_operands_mut(|slot, _, _| {
                if slot.is_constant() {
                    *slot = Slot::constant(constants + slot.index());
                }
            });
        }
        let is_users = |&Instruction { origin, .. }: &Instruction| {
            origin.source.is_some() && !program.lines.is_in_toolkit(origin)
        };
        let name = &program.functions[function].name;
        let is_library = ["__internal_", "__nv_"].iter().any(|prefix| name.starts_with(prefix))
            || program.lines.is_debug_build && !body.code.iter().any(is_users);
        self.code.append(&mut body.code);
        self.constants.append(&mut body.constants);
        self.routines.push(Routine {
            function,
            entry,
            end: self.code.len() as Pc,
            only_call: None,
            is_library,
            registers,
            unassigned: body.unassigned,
            frame: body.frame,
            named: body.named,
        });
    }

    /// `originals` are the functions of the routines before the clones, with their registers not yet allocated.
    fn analyze_routines(&mut self, program: &Program, originals: &[(Body, Cfg)]) {
        let original =
            |routine: &Routine| &originals[self.routine_of(routine.function).unwrap_or(0)];
        let routines =
            Vec::from_iter(self.routines.iter().map(original).map(|(body, cfg)| (body, cfg)));
        let kernel =
            KernelAnalyses::new(program, &routines, &|routine, pc| self.entered(routine, pc));
        let mut sites = 0..;
        for instruction in &mut self.code {
            instruction.op.visit_accesses_mut(|access| access.site = sites.next().unwrap_or(0));
        }
        for routine in 0..routines.len() {
            self.analyze(&Analyses::new(&kernel, routine), self.routines[routine].entry);
        }
    }

    /// Adds the sites of a function that starts at `entry`, and notes how it can synchronize.
    fn analyze(&mut self, function: &Analyses<'_>, entry: Pc) {
        for ((pc, op), annotations) in function.ops().zip(self.rules.annotate(function)) {
            self.synchronization.add(op, function.body);
            self.reads_active_mask |=
                matches!(op, Op::Special { register: Special::ActiveMask, .. });
            self.launches_dependents |= matches!(op, Op::GridDependency { waits: false });
            self.prints |= matches!(op.callee(), Some(Callee::Printf));
            self.uses_heap |= matches!(op.callee(), Some(Callee::Malloc | Callee::Free));
            op.visit_accesses(|access| {
                let (strength, is_observed) =
                    (access.ordering.strength, function.is_observed(op));
                let is_strong = strength.scope().is_some();
                let may_be_global = matches!(access.space, None | Some(Space::Global));
                let is_plain_load = matches!(op, Op::Load { .. }) && !is_strong;
                self.sites.push(Site {
                    leaves_global_alone: is_plain_load || !may_be_global,
                    does_more_than_update: !matches!(access.space, Some(Space::Shared | Space::Local | Space::Parameter))
                        && !matches!((op, strength), (Op::Atomic(_), Strength::Atomic(Scope::Gpu | Scope::System))),
                    pc: entry + pc,
                    annotations,
                    is_observed,
                    counts: matches!(op, Op::Atomic(atomic) if atomic.operator.accumulates()),
                    block_end: entry + function.cfg.pcs(function.cfg.block_at(pc)).end,
                    initializes_mbarrier: matches!(op, Op::Mbarrier(mbarrier) if matches!(mbarrier.action, MbarrierAction::Initialize)),
                });
                self.polls |= is_strong;
                // The loop may be in a caller.
                let may_repeat = || entry > 0 || function.cfg.loop_at(pc).is_some();
                self.spins |= is_strong && may_be_global && is_observed && may_repeat();
                self.may_load_stale |= is_strong && may_be_global && matches!(op, Op::Load { .. });
                self.communicates |= is_strong && may_be_global && (is_observed || swaps(op));
            });
        }
        self.communicates |= self.uses_heap;
    }
}

fn overwrites(code: &[Instruction]) -> bool {
    let may_be_global = |access: &Access| matches!(access.space, None | Some(Space::Global));
    let mut first = None;
    code.iter().any(|instruction| match &instruction.op {
        Op::Store { access, .. } => {
            may_be_global(access) && matches!(access.ordering.strength, Strength::Atomic(_))
        }
        Op::Atomic(atomic) if may_be_global(&atomic.access) => {
            atomic.operator == AtomicOperator::Exchange
                || *first.get_or_insert(atomic.operator) != atomic.operator
        }
        _ => false,
    })
}

fn swaps(op: &Op) -> bool {
    matches!(op, Op::Atomic(atomic) if atomic.operator == AtomicOperator::CompareAndSwap)
}
