//! The registers, accesses and branch targets of an instruction, for analyses and passes.

use super::instruction::*;
use super::{Bulk, BulkExtent, Pc, Warpgroup};
use crate::lanes::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
}

/// Defines the visitors, by shared or by mutable reference. Each calls `visit` with an operand's
/// first slot and its length in words, for all reads before any write.
macro_rules! visitors {
    ($operands:ident, $values:ident, $accesses:ident, $bindings:ident $(, $mut:tt)?) => {
        impl Instruction {
            /// Visits every operand.
            #[inline]
            pub(crate) fn $operands(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Slot, usize, Use)) {
                if let Some(guard) = &$($mut)? self.guard {
                    visit(&$($mut)? guard.predicate, 1, Use::Read);
                }
                self.op.$accesses(|access| {
                    visit(&$($mut)? access.base, 1 + usize::from(access.wide), Use::Read);
                });
                self.op.$values(visit);
            }
        }

        /// Visits the arguments or the results of a call that are in registers.
        pub(crate) fn $bindings(
            bindings: &$($mut)? [Binding],
            usage: Use,
            mut visit: impl FnMut(&$($mut)? Slot, usize, Use),
        ) {
            for binding in bindings {
                let words = binding.words();
                if let Binding::Register { slot, .. } = binding {
                    visit(slot, words, usage);
                }
            }
        }

        impl Op {
            /// Visits the operands other than addresses.
            #[inline]
            pub(crate) fn $values(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Slot, usize, Use)) {
                use Use::{Read, Write};
                macro_rules! each {
                    ($slots:expr, $usage:expr) => {
                        for slot in &$($mut)? $slots[..] {
                            visit(slot, 1, $usage);
                        }
                    };
                }
                match self {
                    Self::Compute { operation, operands } => {
                        let (results, arguments) = operation.operand_types();
                        for (ty, slot) in arguments.iter().zip(&$($mut)? operands.arguments) {
                            visit(slot, ty.words(), Read);
                        }
                        for (ty, slot) in results.iter().zip(&$($mut)? operands.results) {
                            visit(slot, ty.words(), Write);
                        }
                    }
                    Self::Special { result, register } => visit(result, register.words(), Write),
                    Self::Load { access, words } => each!(words[..access.words()], Write),
                    Self::Store { access, words } => each!(words[..access.words()], Read),
                    Self::Atomic(atomic) => {
                        let length = atomic.access.words();
                        for words in &$($mut)? atomic.operands {
                            each!(words[..length], Read);
                        }
                        if let Some(words) = &$($mut)? atomic.results {
                            each!(words[..length], Write);
                        }
                    }
                    Self::BranchIndexed { index, .. } => visit(index, 1, Read),
                    Self::Sleep { nanoseconds } => visit(nanoseconds, 1, Read),
                    Self::Call(call) => {
                        if let Callee::Indirect(pointer) = &$($mut)? call.callee {
                            visit(pointer, 2, Read);
                        }
                        $bindings(&$($mut)? call.arguments, Read, &mut visit);
                        $bindings(&$($mut)? call.results, Write, &mut visit);
                    }
                    Self::Barrier(barrier) => {
                        if let Some(threads) = &$($mut)? barrier.threads {
                            visit(threads, 1, Read);
                        }
                        visit(&$($mut)? barrier.number, 1, Read);
                        if let BarrierKind::Reduce { predicate, result, .. } = &$($mut)? barrier.kind {
                            visit(predicate, 1, Read);
                            visit(result, 1, Write);
                        }
                    }
                    Self::Collective(collective) => {
                        if let Some(members) = &$($mut)? collective.members {
                            visit(members, 1, Read);
                        }
                        each!(collective.arguments, Read);
                        each!(collective.results, Write);
                    }
                    Self::Matrix(matrix) => match &$($mut)? **matrix {
                        Matrix::Compute { results, arguments, .. } => {
                            each!(arguments, Read);
                            each!(results, Write);
                        }
                        Matrix::Transfer { layout, fragment, stride, .. } => {
                            visit(stride, 1, Read);
                            each!(fragment, if layout.stores { Read } else { Write });
                        }
                    },
                    Self::CopyAsync(copy) => visit(&$($mut)? copy.source_bytes, 1, Read),
                    Self::Mbarrier(mbarrier) => {
                        visit(&$($mut)? mbarrier.argument, 1, Read);
                        match &$($mut)? mbarrier.action {
                            MbarrierAction::Arrive { state, .. } => visit(state, 2, Write),
                            MbarrierAction::Test { result } => visit(result, 1, Write),
                            _ => {}
                        }
                    }
                    Self::Bulk(Bulk::Copy(copy)) => {
                        if let Some(mask) = &$($mut)? copy.multicast {
                            visit(mask, 1, Read);
                        }
                        match &$($mut)? copy.extent {
                            BulkExtent::Bytes(bytes) => visit(bytes, 1, Read),
                            BulkExtent::Tensor { coordinates, offsets, .. } => {
                                each!(coordinates, Read);
                                if let Some(offsets) = offsets {
                                    each!(offsets, Read);
                                }
                            }
                            BulkExtent::Words(words) => each!(words, Read),
                        }
                    }
                    Self::Warpgroup(op) => {
                        if let Warpgroup::Multiply(multiply) = &$($mut)? **op {
                            each!(multiply.a, Read);
                            each!(multiply.b, Read);
                            visit(&$($mut)? multiply.metadata, 1, Read);
                            visit(&$($mut)? multiply.accumulates, 1, Read);
                            each!(multiply.addends, Read);
                            each!(multiply.results, Write);
                        }
                    }
                    Self::Fence { .. }
                    | Self::ProxyFence { .. }
                    | Self::Bulk(_)
                    | Self::ClusterBarrier(_)
                    | Self::GridDependency { .. }
                    | Self::Branch(_)
                    | Self::EarlyReturn { .. }
                    | Self::Return
                    | Self::Exit
                    | Self::Trap
                    | Self::CommitCopies
                    | Self::WaitCopies(_) => {}
                }
            }

            #[inline]
            pub(crate) fn $accesses(&$($mut)? self, mut visit: impl FnMut(&$($mut)? Access)) {
                match self {
                    Self::Load { access, .. } | Self::Store { access, .. } => visit(access),
                    Self::Atomic(atomic) => visit(&$($mut)? atomic.access),
                    Self::Call(call) => visit(&$($mut)? call.reads),
                    Self::Mbarrier(mbarrier) => visit(&$($mut)? mbarrier.access),
                    Self::CopyAsync(copy) => {
                        visit(&$($mut)? copy.to);
                        visit(&$($mut)? copy.from);
                    }
                    Self::Bulk(Bulk::Copy(copy)) => {
                        visit(&$($mut)? copy.to);
                        visit(&$($mut)? copy.from);
                        if let BulkExtent::Tensor { map, .. } = &$($mut)? copy.extent {
                            visit(map);
                        }
                        if let Some(barrier) = &$($mut)? copy.barrier {
                            visit(barrier);
                        }
                    }
                    Self::Warpgroup(op) => {
                        if let Warpgroup::Multiply(multiply) = &$($mut)? **op {
                            visit(&$($mut)? multiply.reads);
                        }
                    }
                    Self::Matrix(matrix) => {
                        if let Matrix::Transfer { access, .. } = &$($mut)? **matrix {
                            visit(access);
                        }
                    }
                    _ => {}
                }
            }
        }
    };
}

visitors!(visit_operands, visit_values, visit_accesses, visit_bindings);
visitors!(visit_operands_mut, visit_values_mut, visit_accesses_mut, visit_bindings_mut, mut);

impl Op {
    pub(crate) fn targets(&self) -> &[Pc] {
        match self {
            Self::Branch(target) => std::slice::from_ref(target),
            Self::BranchIndexed { targets, .. } => targets,
            _ => &[],
        }
    }

    pub(crate) fn targets_mut(&mut self) -> &mut [Pc] {
        match self {
            Self::Branch(target) => std::slice::from_mut(target),
            Self::BranchIndexed { targets, .. } => targets,
            _ => &mut [],
        }
    }

    /// The registers that get what a load or an atomic reads.
    pub(crate) fn loaded(&self) -> &[Slot] {
        match self {
            Self::Load { access, words } => &words[..access.words()],
            Self::Atomic(atomic) => {
                atomic.results.as_ref().map_or(&[], |words| &words[..atomic.access.words()])
            }
            _ => &[],
        }
    }

    pub(crate) fn callee(&self) -> Option<Callee> {
        if let Self::Call(call) = self { Some(call.callee) } else { None }
    }

    /// Whether it makes a volatile or an atomic access.
    pub(crate) fn is_strong(&self) -> bool {
        let mut found = false;
        self.visit_accesses(|access| found |= access.ordering.strength.scope().is_some());
        found
    }

    /// That access, if it is a load, a store or an atomic update.
    pub(crate) fn strong_access(&self) -> Option<&Access> {
        let access = match self {
            Self::Load { access, .. } | Self::Store { access, .. } => access,
            Self::Atomic(atomic) => &atomic.access,
            _ => return None,
        };
        access.ordering.strength.scope().map(|_| access)
    }

    /// Whether it ends the function or the thread.
    pub(crate) fn is_exit(&self) -> bool {
        matches!(self, Self::Return | Self::Exit | Self::Trap)
    }

    /// Whether it ends a basic block.
    pub(crate) fn is_terminator(&self) -> bool {
        self.is_exit() || matches!(self, Self::Branch(_) | Self::BranchIndexed { .. })
    }
}

impl Instruction {
    /// Visits the index of each register that it reads or writes.
    #[inline]
    pub(crate) fn visit_registers(&self, mut visit: impl FnMut(usize, Use)) {
        self.visit_operands(|slot, words, usage| {
            slot.registers(words).for_each(|register| visit(register, usage));
        });
    }

    /// The instructions that can run next, if this one is at `pc`.
    pub(crate) fn successors(&self, pc: Pc) -> impl Iterator<Item = Pc> {
        self.op.targets().iter().copied().chain(self.falls_through().then_some(pc + 1))
    }

    /// Whether the instruction after this one can run next.
    pub(crate) fn falls_through(&self) -> bool {
        self.guard.is_some() || !self.op.is_terminator()
    }
}

/// Points each branch to `target` at `new_pcs[target]`.
pub(crate) fn retarget(code: &mut [Instruction], new_pcs: &[Pc]) {
    for target in code.iter_mut().flat_map(|instruction| instruction.op.targets_mut()) {
        *target = new_pcs[*target as usize];
    }
}
