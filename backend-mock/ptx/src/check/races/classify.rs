//! What sort of access each one is, and which sorts may conflict without racing.
//!
//! That follows from an access's scope, and from the annotations that the rules have given it.

use super::deferred::Class;
use super::record::{Kind, Record};
use super::scope::Topology;
use crate::exec::{Effect, MemoryAccess};
use crate::ir::Strength;
use crate::passes::{Site, Synchronization};
use crate::rules::Awaited;

/// What the history keeps of an access, beside its threads and time.
#[inline(always)]
pub(super) fn classify(access: &MemoryAccess<'_>, sites: &[Site]) -> Kind {
    let flag = |flag, holds| if holds { flag } else { 0 };
    let effect = flag(Kind::ASYNC, access.operation.is_some())
        | match access.effect {
            Effect::Read => 0,
            Effect::Write => Kind::WRITES,
            Effect::Modify { .. } => Kind::WRITES | Kind::MODIFIES,
        };
    let site = access.access.site;
    let annotations = &sites[site as usize].annotations;
    let strong = || Kind::STRONG | flag(Kind::OBSERVES, annotations.follows_writes);
    let strength = match access.access.ordering.strength {
        _ if !access.is_strong => 0,
        Strength::Weak | Strength::Uncached | Strength::ReadOnly => 0,
        Strength::Volatile => Kind::VOLATILE | flag(strong(), annotations.atomicity.is_strong()),
        Strength::Atomic(scope) => Kind::atomic(scope) | strong(),
    };
    let awaited = match annotations.awaited {
        Awaited::Never => false,
        Awaited::IfBroadcast => effect == 0 && access.span.is_uniform(),
        Awaited::Always => access.operation.is_none() && effect != Kind::WRITES,
    };
    Kind::new(site, effect | strength | flag(Kind::AWAITED, awaited))
}

/// The class of an access to shared memory, and whether its record can be made later.
///
/// By then its warp may follow more than it does now. That would misjudge updates of one word, if one warp
/// can come to follow another. And with asynchronous operations, a write outlasts a barrier.
#[inline(always)]
pub(super) fn class_of(access: &MemoryAccess<'_>, kernel: Synchronization) -> (Class, bool) {
    match access.effect {
        Effect::Read if kernel.reaches_peers => (Class::Read, false),
        Effect::Read => (Class::Read, access.operation.is_none()),
        _ if kernel.is_asynchronous || kernel.reaches_peers || access.operation.is_some() => {
            (Class::Write, false)
        }
        Effect::Write => (Class::Write, !access.is_strong),
        Effect::Modify { .. } if kernel.orders_warps => (Class::Write, false),
        Effect::Modify { .. } => (Class::Update, true),
    }
}

/// Whether a store does not race with another of the same value.
#[inline(always)]
pub(super) fn is_idempotent(kind: Kind, sites: &[Site]) -> bool {
    sites[kind.site() as usize].annotations.is_idempotent
}

/// Whether accesses of the two kinds race with the same others, so that one can stand for the other.
#[inline(always)]
pub(super) fn are_alike(a: Kind, b: Kind, sites: &[Site]) -> bool {
    let atomicity = |kind: Kind| sites[kind.site() as usize].annotations.atomicity;
    a == b || a.has_effect_of(b) && a.scope() == b.scope() && atomicity(a) == atomicity(b)
}

/// Whether two accesses, one of them a write, are of sorts that may touch the same bytes unordered.
#[inline(always)]
pub(super) fn may_conflict(a: &Record, b: &Record, sites: &[Site], topology: &Topology) -> bool {
    if a.block != b.block && !topology.holds(a.kind.scope().min(b.kind.scope()), a.block, b.block) {
        return false;
    }
    let (write, other) = if a.kind.is(Kind::WRITES) { (a.kind, b.kind) } else { (b.kind, a.kind) };
    let atomicity = |kind: Kind| sites[kind.site() as usize].annotations.atomicity;
    atomicity(write).tolerates(atomicity(other), write.is(Kind::MODIFIES))
}
