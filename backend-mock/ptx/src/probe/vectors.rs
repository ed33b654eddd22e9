//! Finds the neighbouring accesses to shared memory that `ptxas` joins into one of 8 or 16 bytes.
//!
//! It does so where it can prove the alignment. Here it is enough that the addresses turn out aligned.

use crate::ir::{Access, Instruction, Op, Pc, Strength, Use};
use crate::isa::Space;
use crate::memory::Span;
use crate::passes::Linked;

/// How many instructions either way are searched.
const REACH: usize = 256;
const MAX_BYTES: u32 = 16;

/// The distances from an access of the others that it could be joined with, its own 0 among them.
#[derive(Debug, Default)]
pub(super) struct Neighbours(Vec<i64>);

impl Neighbours {
    pub(super) fn of(kernel: &Linked, pc: Pc) -> Self {
        let (before, rest) = kernel.code.split_at(pc as usize);
        let Some((own, stores)) = joinable(&rest[0]) else { return Self::default() };
        let block_of = |access: &Access| kernel.sites[access.site as usize].block_end;
        let may_pass = |instruction: &&Instruction| {
            let mut keeps_base = true;
            instruction.visit_registers(|register, usage| {
                keeps_base &= usage == Use::Read || !own.base.registers(1).contains(&register);
            });
            let is_elsewhere = |access: &Access| access.space.is_some_and(|it| it != Space::Shared);
            keeps_base
                && match &instruction.op {
                    Op::Compute { .. } | Op::Special { .. } => true,
                    Op::Load { access, .. } => !stores || is_elsewhere(access),
                    Op::Store { access, .. } => stores || is_elsewhere(access),
                    _ => false,
                }
        };
        let distance = |instruction| {
            let (other, is_store) = joinable(instruction)?;
            let is_alike = (other.base, other.bytes, is_store) == (own.base, own.bytes, stores);
            (is_alike && block_of(other) == block_of(own))
                .then(|| other.offset.wrapping_sub(own.offset))
        };
        // The last of some loads may put its value in the register that had their address.
        let ahead = rest.iter().take(REACH).take_while(may_pass).count() + 1;
        let near =
            before.iter().rev().take(REACH).take_while(may_pass).chain(rest.iter().take(ahead));
        Self(near.filter_map(distance).filter(|it| it.unsigned_abs() < MAX_BYTES.into()).collect())
    }

    /// The bytes that each lane of `span` accesses on a GPU, unless a neighbour's access has them.
    pub(super) fn width(&self, span: &Span) -> Option<u32> {
        for width in [MAX_BYTES, MAX_BYTES / 2].into_iter().filter(|&width| width > span.bytes) {
            let within = span.lowest % width;
            let mut parts = (0..width).step_by(span.bytes as usize);
            if parts.all(|part| self.0.contains(&(i64::from(part) - i64::from(within))))
                && span.lanes.into_iter().all(|lane| span.offsets.0[lane] % width == within)
            {
                return (within == 0).then_some(width);
            }
        }
        Some(span.bytes)
    }
}

/// Its access and whether that is a store, if it is a plain one of whole words of shared memory.
fn joinable(instruction: &Instruction) -> Option<(&Access, bool)> {
    let (Op::Load { access, .. } | Op::Store { access, .. }) = &instruction.op else { return None };
    let is_plain = instruction.guard.is_none() && access.ordering.strength == Strength::Weak;
    (is_plain && access.space == Some(Space::Shared) && access.bytes >= 4)
        .then_some((access, matches!(instruction.op, Op::Store { .. })))
}
