//! One function with its analyses, as the rules and linking read it.

use std::cell::OnceCell;
use std::ops::Range;

use super::value_flow::{Origin, Reach};
use super::volatile::volatile_accesses;
use super::{
    Cfg, KernelAnalyses, Purpose, SymbolicAddress, ValueNumbers, VolatileAccess, definition_counts,
};
use crate::ir::{Access, Body, Instruction, Op, Pc, Program, Strength, Use, visit_bindings};
use crate::isa::Space;
use crate::lanes::Slot;

#[derive(Debug)]
pub(crate) struct Analyses<'a> {
    pub kernel: &'a KernelAnalyses<'a>,
    routine: usize,
    pub program: &'a Program,
    pub body: &'a Body,
    pub cfg: &'a Cfg,
    pub definition_counts: Vec<u32>,
    is_read: Vec<bool>,
    pub volatile: Vec<VolatileAccess<'a>>,
    /// Few functions need these.
    value_numbers: OnceCell<ValueNumbers>,
}

impl<'a> Analyses<'a> {
    pub(crate) fn new(kernel: &'a KernelAnalyses<'a>, routine: usize) -> Self {
        let (body, cfg) = kernel.routines[routine];
        let mut is_read = vec![false; body.register_count()];
        visit_bindings(&body.frame.results, Use::Read, |slot, words, _| {
            is_read[slot.registers(words)].fill(true);
        });
        for instruction in &body.code {
            instruction.visit_registers(|register, usage| is_read[register] |= usage == Use::Read);
        }
        let mut analyses = Self {
            kernel,
            routine,
            program: kernel.program,
            body,
            cfg,
            definition_counts: definition_counts(body),
            is_read,
            volatile: Vec::new(),
            value_numbers: OnceCell::new(),
        };
        analyses.volatile = volatile_accesses(&analyses);
        analyses
    }

    /// Whether what `op` loads can serve `purpose` in its own thread.
    pub(crate) fn serves(&self, op: &Op, purpose: Purpose) -> bool {
        self.reach(op, purpose) == Reach::Directly
    }

    /// The same, or in a thread that it is published to.
    pub(super) fn serves_block(&self, op: &Op, purpose: Purpose) -> bool {
        self.reach(op, purpose) != Reach::Never
    }

    /// Whether anything that `instruction` writes to a register can serve `purpose`.
    pub(super) fn writes_for(&self, instruction: &Instruction, purpose: Purpose) -> bool {
        let mut serves = false;
        instruction.visit_registers(|register, usage| {
            let reach = || self.kernel.reach(self.routine, Slot::register(register), purpose);
            serves |= usage == Use::Write && reach() != Reach::Never;
        });
        serves
    }

    fn reach(&self, op: &Op, purpose: Purpose) -> Reach {
        let reaches =
            op.loaded().iter().map(|&word| self.kernel.reach(self.routine, word, purpose));
        reaches.max().unwrap_or(Reach::Never)
    }

    /// Whether the result of `op` can change what a thread does next. That of a volatile load can if it may
    /// decide a branch, that of any other load always, and that of an atomic if it is used.
    pub(crate) fn is_observed(&self, op: &Op) -> bool {
        match op {
            Op::Load { access, .. } if access.ordering.strength == Strength::Volatile => {
                self.serves_block(op, Purpose::Condition)
            }
            Op::Load { .. } => true,
            _ => op.loaded().iter().any(|word| self.is_read[word.index()]),
        }
    }

    /// The nearest values that flow into `result` in its own thread.
    pub(super) fn origins(&self, result: Slot) -> impl Iterator<Item = Origin> {
        self.kernel.flow.origins(self.routine, result)
    }

    pub(super) fn only_accesses_shared(&self, access: &Access) -> bool {
        let is_inferred = || self.kernel.shared_bases[self.routine].contains(&access.base);
        access.space.map_or_else(is_inferred, |space| space == Space::Shared)
    }

    pub(super) fn is_kernel(&self) -> bool {
        self.routine == 0
    }

    pub(super) fn is_called_in_loop(&self) -> bool {
        self.kernel.is_called_in_loop[self.routine]
    }

    pub(super) fn value_numbers(&self) -> &ValueNumbers {
        self.value_numbers.get_or_init(|| ValueNumbers::new(self.body, &self.definition_counts))
    }

    pub(crate) fn address(&self, access: &Access) -> SymbolicAddress {
        self.value_numbers().address(self.body, access)
    }

    pub(crate) fn ops(&self) -> impl Iterator<Item = (Pc, &'a Op)> + use<'a> {
        (0..).zip(&self.body.code).map(|(pc, instruction)| (pc, &instruction.op))
    }

    pub(crate) fn find(&self, is_wanted: impl Fn(&Op) -> bool) -> SortedPcs {
        SortedPcs(self.ops().filter_map(|(pc, op)| is_wanted(op).then_some(pc)).collect())
    }
}

/// Some instructions of a function.
#[derive(Debug, Default)]
pub(crate) struct SortedPcs(pub Vec<Pc>);

impl SortedPcs {
    pub(crate) fn first_in(&self, range: Range<Pc>) -> Option<Pc> {
        let next = self.0.get(self.0.partition_point(|&pc| pc < range.start))?;
        range.contains(next).then_some(*next)
    }
}
