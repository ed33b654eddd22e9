//! Stops a block early, for the scheduler.

use super::ActiveLanes;
use crate::ir::{Access, Callee, Guard, Instruction, Matrix, Op};
use crate::isa::Space;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Leash {
    #[default]
    Off,
    /// It stops as soon as it has passed so many more block-wide barriers.
    Barriers(u32),
    /// Each warp stops before it does anything that is not *private*: that depends on other blocks, or that they
    /// could notice. The block stops when all have, or after so many instructions.
    Private(u64),
}

impl ActiveLanes<'_> {
    /// Whether the leash keeps them from running their instruction.
    #[inline(always)]
    pub(super) fn is_held_back(&self) -> bool {
        matches!(self.counters.leash, Leash::Private(_)) && !self.is_private()
    }

    /// That goes by the code and the launch's views alone, so the checks have no say in it.
    #[inline(never)]
    fn is_private(&self) -> bool {
        let is_private = |access: &Access, writes: bool| {
            let home = || self.context.launch.regions.home_of(access.site);
            access.ordering.strength.scope().is_none()
                && (matches!(access.space, Some(Space::Shared | Space::Local | Space::Parameter))
                    || home()
                        .is_some_and(|it| it.space == Space::Shared || it.immutable && !writes))
        };
        let Instruction { guard, op, .. } = &self.context.kernel.code[self.path.pc as usize];
        let stops_all = |Guard { predicate, negated }| {
            self.path
                .lanes
                .into_iter()
                .all(|lane| (self.read(predicate).0[lane] & 1 != 0) == negated)
        };
        match op {
            _ if guard.is_some_and(stops_all) => true,
            Op::Load { access, .. } => is_private(access, false),
            Op::Store { access, .. } => is_private(access, true),
            Op::CopyAsync(copy) => is_private(&copy.from, false),
            Op::Matrix(matrix) => match &**matrix {
                Matrix::Transfer { layout, access, .. } => is_private(access, layout.stores),
                Matrix::Compute { .. } => true,
            },
            Op::Call(call) => matches!(call.callee, Callee::Routine(_)),
            Op::Atomic(_)
            | Op::Fence(_)
            | Op::ProxyFence(_)
            | Op::Mbarrier(_)
            | Op::Bulk(_)
            | Op::Warpgroup(_)
            | Op::ClusterBarrier(_)
            | Op::Exit
            | Op::Trap => false,
            Op::Compute { .. }
            | Op::Special { .. }
            | Op::Branch(_)
            | Op::BranchIndexed { .. }
            | Op::EarlyReturn { .. }
            | Op::Return
            | Op::Sleep { .. }
            | Op::Barrier(_)
            | Op::Collective(_)
            | Op::CommitCopies
            | Op::GridDependency { .. }
            | Op::WaitCopies(_) => true,
        }
    }
}
