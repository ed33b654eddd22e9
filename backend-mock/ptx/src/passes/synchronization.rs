//! Sums up the ways in which a kernel's threads can come to be ordered.

use crate::ir::{Access, Body, Bulk, Op, Scope};

/// What the race check has to reckon with in a kernel. The less that is, the less it need remember.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Synchronization {
    /// Whether a thread can be ordered after some lanes of a warp, and not the rest.
    pub orders_lanes: bool,
    /// The same for the warps of a block.
    pub orders_warps: bool,
    /// Whether a thread can release to other blocks.
    pub releases_to_blocks: bool,
    /// Whether a thread can acquire or release with a scope that is narrower than the GPU.
    pub has_narrow_scopes: bool,
    /// Whether it has atomic or volatile accesses.
    pub has_strong_accesses: bool,
    /// Whether any of those is a store that is no release.
    pub has_relaxed_stores: bool,
    /// Whether it starts asynchronous operations, which may be in another proxy.
    pub is_asynchronous: bool,
    /// Whether any of those is a bulk copy or a `wgmma`.
    pub uses_async_proxy: bool,
    /// Whether a block may access the shared memory of another.
    pub reaches_peers: bool,
    /// That, or whether it has a barrier of its cluster.
    pub uses_clusters: bool,
}

impl Synchronization {
    /// Takes note of an instruction of `body`.
    pub(super) fn add(&mut self, op: &Op, body: &Body) {
        let names_all = |mask| body.literal(mask).is_some_and(|bits| bits as u32 == u32::MAX);
        let multicasts = matches!(op, Op::Bulk(Bulk::Copy(copy)) if copy.multicast.is_some());
        self.reaches_peers |= body.maps_addresses || multicasts;
        if self.reaches_peers || matches!(op, Op::ClusterBarrier(_)) {
            self.uses_clusters = true;
            self.add_ordering(Scope::Cluster, true, true);
        }
        match op {
            Op::Fence(fence) => self.add_ordering(fence.scope, fence.acquires, fence.releases),
            Op::Barrier(barrier) => self.orders_warps |= barrier.threads.is_some(),
            Op::Collective(collective) => {
                self.orders_lanes |= !collective.members.is_some_and(names_all);
            }
            Op::CopyAsync(_) => self.is_asynchronous = true,
            Op::Bulk(_) | Op::Warpgroup(_) => {
                (self.is_asynchronous, self.uses_async_proxy) = (true, true);
                self.has_strong_accesses |= op.is_strong();
                self.orders_warps = true;
            }
            _ => op.visit_accesses(|&Access { ordering, .. }| {
                if let Some(scope) = ordering.strength.scope() {
                    self.has_strong_accesses = true;
                    self.has_relaxed_stores |= matches!(op, Op::Store { .. }) && !ordering.releases;
                    self.add_ordering(scope, ordering.acquires, ordering.releases);
                }
            }),
        }
    }

    fn add_ordering(&mut self, scope: Scope, acquires: bool, releases: bool) {
        self.orders_warps |= releases;
        self.releases_to_blocks |= releases && scope > Scope::Cta;
        self.has_narrow_scopes |= (acquires || releases) && scope < Scope::Gpu;
    }
}
