//! What it takes to run a kernel's own code [in lockstep](crate::exec::Lockstep), beyond its steps.

use crate::analysis::{Cfg, Liveness};
use crate::ir::{Atomic, AtomicOperator, Instruction, Op, Scope, Strength};
use crate::ir::{
    BitOp, CompareOp, Comparison, Conversion, IntegerOp, Opcode, Operation, ProductPart, Relation,
};
use crate::isa::{Space, Type};
use crate::lanes::RegisterFilter;

#[derive(Debug)]
pub(crate) struct LockstepPlan {
    /// For each instruction, the registers that a thread which waits there may still read.
    pub live: Vec<RegisterFilter>,
    /// For each instruction, what may follow it in shared memory before a barrier does. It is only a guess.
    pub ahead: Vec<Ahead>,
    /// For each instruction, how it keeps affine values so.
    pub linear: Vec<Option<Linear>>,
    pub has_barrier: bool,
    /// The size of the narrowest store that may be to shared memory.
    pub narrowest_store: u32,
    /// Whether the order of its atomic updates cannot matter, if their results are not used: in shared memory, and in global.
    pub updates_commute: [bool; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ahead {
    #[default]
    Nothing,
    Loads,
    Stores,
}

/// Integer arithmetic whose result is affine in the thread's index if its arguments are, and no product has two that vary.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Linear {
    pub formula: Formula,
    /// Whether its first arguments have 64 bits, and whether its result has.
    pub is_wide: [bool; 2],
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Formula {
    Copy,
    Sum,
    Difference,
    Product,
    ProductAndSum,
    Shift,
    /// Its result is uniform if all threads agree.
    Comparison(Relation),
}

impl Linear {
    fn of(op: &Op) -> Option<Self> {
        use ProductPart::{Low, Wide};
        let &Op::Compute { operation: Operation { opcode, ty }, .. } = op else { return None };
        let from = if let Opcode::Convert(from, _) = opcode { from } else { ty };
        let formula = match opcode {
            Opcode::Move | Opcode::Convert(_, Conversion::Integer { saturate: false }) => {
                Formula::Copy
            }
            Opcode::Integer(IntegerOp::Add) => Formula::Sum,
            Opcode::Integer(IntegerOp::Sub) => Formula::Difference,
            Opcode::Integer(IntegerOp::Mul(Low | Wide)) => Formula::Product,
            Opcode::Integer(IntegerOp::Mad(Low | Wide)) => Formula::ProductAndSum,
            Opcode::Bits(BitOp::Shl) => Formula::Shift,
            Opcode::Compare(CompareOp::Setp {
                comparison: Comparison { relation, combine: None, .. },
                paired: false,
            }) => Formula::Comparison(relation),
            _ => return None,
        };
        let widens = matches!(opcode, Opcode::Integer(IntegerOp::Mul(Wide) | IntegerOp::Mad(Wide)));
        let is_wide = [from.bits() == 64, ty.bits() == 64 || widens];
        (is_whole_integer(from) && is_whole_integer(ty)).then_some(Self {
            formula,
            is_wide,
            is_signed: from.is_signed(),
        })
    }
}

/// Whether it is an integer that fills one register or two.
fn is_whole_integer(ty: Type) -> bool {
    matches!(ty, Type::B32 | Type::B64 | Type::S32 | Type::S64 | Type::U32 | Type::U64)
}

impl LockstepPlan {
    pub(super) fn new(code: &[Instruction], registers: usize) -> Self {
        let cfg = Cfg::new(code);
        let liveness = Liveness::new(&cfg, code, registers, |it, visit| it.visit_registers(visit));
        let mut live = vec![RegisterFilter::ALL; code.len()];
        for block in cfg.blocks() {
            let Some(filter) = live.get_mut(cfg.pcs(block).start as usize) else { continue };
            *filter = RegisterFilter::EMPTY;
            (0..registers)
                .filter(|&it| liveness.is_live_into(block, it))
                .for_each(|it| filter.insert(it));
        }
        let sizes = code.iter().filter_map(|instruction| match instruction.op {
            Op::Store { access, .. } if may_be_in(access.space, Space::Shared) => {
                Some(access.bytes.into())
            }
            _ => None,
        });
        Self {
            live,
            ahead: ahead(code),
            has_barrier: code.iter().any(|it| matches!(it.op, Op::Barrier(_))),
            linear: code.iter().map(|it| Linear::of(&it.op)).collect(),
            narrowest_store: sizes.min().unwrap_or(4),
            updates_commute: [Space::Shared, Space::Global]
                .map(|space| updates_commute(code, space)),
        }
    }
}

fn may_be_in(given: Option<Space>, space: Space) -> bool {
    given.is_none_or(|given| given == space)
}

/// Both sides of a branch run between the same two barriers, so every instruction counts as falling through.
fn ahead(code: &[Instruction]) -> Vec<Ahead> {
    let mut ahead = vec![Ahead::Nothing; code.len()];
    let from = |ahead: &[Ahead], pc: usize| match code.get(pc).map(|it| &it.op) {
        None | Some(Op::Barrier(_)) => Ahead::Nothing,
        Some(Op::Store { access, .. }) if may_be_in(access.space, Space::Shared) => Ahead::Stores,
        Some(Op::Load { access, .. }) if may_be_in(access.space, Space::Shared) => {
            ahead[pc].max(Ahead::Loads)
        }
        Some(_) => ahead[pc],
    };
    loop {
        let mut has_changed = false;
        for (pc, instruction) in code.iter().enumerate().rev() {
            let targets =
                instruction.op.targets().iter().map(|&target| from(&ahead, target as usize));
            let next = targets.fold(from(&ahead, pc + 1), Ahead::max);
            has_changed |= std::mem::replace(&mut ahead[pc], next) != next;
        }
        if !has_changed {
            return ahead;
        }
    }
}

/// Whether all that may be in `space` are one relaxed operation on integers, which commutes and is atomic for all who
/// can reach that memory.
fn updates_commute(code: &[Instruction], space: Space) -> bool {
    use AtomicOperator::{Add, And, Max, Min, Or, Xor};
    let mut first = None;
    code.iter().all(|instruction| {
        let Op::Atomic(atomic) = &instruction.op else { return true };
        let Atomic { access, operator, ty, .. } = **atomic;
        let narrowest = if space == Space::Shared { Scope::Cta } else { Scope::Gpu };
        let kind = (operator, access.bytes, operator != Add && ty.is_signed());
        !may_be_in(access.space, space)
            || matches!(operator, Add | And | Max | Min | Or | Xor)
                && is_whole_integer(ty)
                && matches!(access.ordering.strength, Strength::Atomic(scope) if scope >= narrowest)
                && !(access.ordering.acquires || access.ordering.releases)
                && *first.get_or_insert(kind) == kind
    })
}
