//! Finds the spin loops, and the read-modify-write sequences, that are made of volatile accesses.
//!
//! PTX does not mark them: the same volatile load may wait for a lock or fetch a neighbour's sum.
//! This is a search for *ad hoc synchronization*, as in Xiong et al., "Ad Hoc Synchronization
//! Considered Harmful" (2010).

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Analyses, Loop, Purpose, SymbolicAddress};
use crate::ir::{Access, CompareOp, Op, Opcode, Pc, Strength};
use crate::lanes::Slot;

/// The most instructions from the test of a loaded value to the store that it decides.
const MAX_TEST_DISTANCE: usize = 32;

/// A volatile load or store.
#[derive(Debug)]
pub(crate) struct VolatileAccess<'a> {
    pub pc: Pc,
    pub op: &'a Op,
    access: &'a Access,
    address: SymbolicAddress,
    /// Whether a spin loop of this function polls the address. Compilers copy a loop's first load out
    /// in front of it, so this goes by the address and not by the instruction.
    pub is_polled: bool,
    /// The same, if the address is in shared memory. A generic one may tell that only as the kernel runs.
    pub is_polled_in_shared: bool,
    /// A load whose value can keep a loop going, in this thread or in another.
    pub ends_loop: bool,
    /// A load of a word that its function may read again and again, rather than once in a loop over many.
    pub waits: bool,
    /// A load, or the store that puts back something computed from it or compared with it, as in
    /// `*counter += 1` and `if (x > *max) *max = x`.
    pub is_update: bool,
    /// The load of an update of the second sort, whose value only decides whether the store is made.
    pub may_skip_store: bool,
    /// A store of something computed from a volatile load in another function, which may be of the same word.
    pub may_update: bool,
    /// A store of a new value that its thread can come to with no fence, to a word that its function neither tests nor updates.
    pub is_unreleased: bool,
}

impl VolatileAccess<'_> {
    pub(crate) fn is_store(&self) -> bool {
        matches!(self.op, Op::Store { .. })
    }

    pub(crate) fn stores_constant(&self) -> bool {
        matches!(self.op, Op::Store { words, .. } if words[0].is_constant())
    }
}

/// Those of a function, in order.
pub(super) fn volatile_accesses<'a>(function: &Analyses<'a>) -> Vec<VolatileAccess<'a>> {
    let volatile = |(pc, op)| {
        let (Op::Load { access, .. } | Op::Store { access, .. }) = op as &Op else { return None };
        (access.ordering.strength == Strength::Volatile).then(|| VolatileAccess {
            pc,
            op,
            access,
            address: function.address(access),
            is_polled: false,
            is_polled_in_shared: false,
            ends_loop: false,
            waits: false,
            is_update: false,
            may_skip_store: false,
            may_update: false,
            is_unreleased: false,
        })
    };
    let mut accesses: Vec<_> = function.ops().filter_map(volatile).collect();
    if !accesses.is_empty() {
        find_spin_loops(function, &mut accesses);
        find_updates(function, &mut accesses);
        find_unreleased(function, &mut accesses);
    }
    accesses
}

fn find_spin_loops(function: &Analyses<'_>, accesses: &mut [VolatileAccess<'_>]) {
    for access in &mut *accesses {
        access.ends_loop = function.serves_block(access.op, Purpose::LoopCondition);
    }
    let stored: FxHashSet<_> =
        accesses.iter().filter(|it| it.is_store()).map(|it| it.address).collect();
    let spins = |load: &VolatileAccess<'_>, is_shared: bool| {
        let around = function.cfg.loop_at(load.pc);
        // Loops over shared memory are mostly reductions and scans, so there it takes more to tell.
        let is_shared = is_shared || function.only_accesses_shared(load.access);
        let only_watches = !stored.contains(&load.address)
            && around.is_none_or(|it| {
                function.value_numbers().is_invariant_from(load.address, it.span.start)
            });
        (around.is_some() || function.is_called_in_loop())
            && function.is_observed(load.op)
            && (!is_shared || only_watches || load.ends_loop)
    };
    let [polled, polled_in_shared]: [FxHashSet<_>; 2] = [false, true].map(|is_shared| {
        accesses.iter().filter(|it| spins(it, is_shared)).map(|it| it.address).collect()
    });
    let mut open_ended = FxHashMap::default();
    let repeats = |load: &&VolatileAccess<'_>| {
        let around = function.cfg.loop_at(load.pc);
        load.ends_loop
            || around.map_or(function.is_called_in_loop(), |it| {
                function.value_numbers().is_invariant_from(load.address, it.span.start)
                    || *open_ended
                        .entry(it.header)
                        .or_insert_with(|| progress_is_conditional(function, it))
            })
    };
    let awaited: FxHashSet<_> = accesses.iter().filter(repeats).map(|it| it.address).collect();
    for access in accesses {
        access.waits = awaited.contains(&access.address);
        access.is_polled = polled.contains(&access.address);
        access.is_polled_in_shared = polled_in_shared.contains(&access.address);
    }
}

fn find_updates(function: &Analyses<'_>, accesses: &mut [VolatileAccess<'_>]) {
    let (cfg, fences) = (function.cfg, function.find(|op| matches!(op, Op::Fence { .. })));
    let mut latest_loads = FxHashMap::default();
    for index in 0..accesses.len() {
        let VolatileAccess { pc, op, address, .. } = accesses[index];
        let Op::Store { words, .. } = op else {
            latest_loads.insert(address, index);
            continue;
        };
        let mut foreign = function.origins(words[0]).filter(|it| it.register.is_none());
        accesses[index].may_update = foreign.any(|it| it.is_volatile && it.is_computed);
        let Some(&load) = latest_loads.get(&address) else { continue };
        let (between, loaded) = (accesses[load].pc..pc, accesses[load].op.loaded());
        let is_fenced = fences.first_in(between.clone()).is_some();
        // A load in a loop has waited for its turn, if the store is after the loop or after a fence.
        let has_waited =
            |around: &Loop| !cfg.loops().contains(around, cfg.block_at(pc)) || is_fenced;
        let from_load = || function.origins(words[0]).filter(|it| it.is_among(loaded));
        let is_derived = from_load().any(|it| it.is_computed);
        if cfg.loop_at(between.start).is_some_and(has_waited) {
            // The wait may still let two threads pass at once.
            accesses[index].is_update = is_derived;
            continue;
        }
        let may_replace = !is_fenced && !words[0].is_constant();
        if is_derived || may_replace && branches_on_order(function, between, loaded) {
            accesses[load].may_skip_store |= from_load().next().is_none();
            (accesses[load].is_update, accesses[index].is_update) = (true, true);
        }
    }
}

fn find_unreleased(function: &Analyses<'_>, accesses: &mut [VolatileAccess<'_>]) {
    let (cfg, kernel_has_fence) = (function.cfg, function.kernel.has_fence);
    let fences = function.find(|op| kernel_has_fence && matches!(op, Op::Fence(_) | Op::Call(_)));
    // For each block, whether every path to it has a fence. A callee or a caller may have one.
    let mut is_fenced = vec![kernel_has_fence && !function.is_kernel(); cfg.blocks().len()];
    for block in cfg.blocks().skip(1) {
        let ends_fenced =
            |&earlier: &usize| is_fenced[earlier] || fences.first_in(cfg.pcs(earlier)).is_some();
        is_fenced[block] =
            cfg.predecessors(block).iter().filter(|&&it| it < block).all(ends_fenced);
    }
    let tested: FxHashSet<_> =
        accesses.iter().filter(|it| function.is_observed(it.op)).map(|it| it.address).collect();
    let is_result = |it: &&mut VolatileAccess<'_>| {
        // A copy is how pointers are jumped, as in path compression.
        let is_copy = |word| function.origins(word).any(|it| it.is_volatile && !it.is_computed);
        matches!(it.op, Op::Store { words, .. } if !is_copy(words[0]))
            && !it.is_update
            && !tested.contains(&it.address)
    };
    for store in accesses.iter_mut().filter(is_result) {
        let block = cfg.block_at(store.pc);
        store.is_unreleased =
            !is_fenced[block] && fences.first_in(cfg.pcs(block).start..store.pc).is_none();
    }
}

/// Whether a branch in the loop decides if something is written that a loop's condition depends on.
fn progress_is_conditional(function: &Analyses<'_>, around: &Loop) -> bool {
    let cfg = function.cfg;
    let always_runs =
        |block| around.latches.iter().all(|&latch| cfg.dominators().dominates(block, latch));
    let blocks = around.header..=cfg.block_at(around.span.end - 1);
    let conditional =
        blocks.filter(|&block| cfg.loops().contains(around, block) && !always_runs(block));
    let mut code = conditional.flat_map(|block| cfg.code(block, &function.body.code));
    code.any(|instruction| function.writes_for(instruction, Purpose::LoopCondition))
}

/// Whether the code `between` a load and a store branches on whether what is `loaded` is less or greater
/// than something. A test for equality is how a thread finds that it has its turn.
fn branches_on_order(function: &Analyses<'_>, between: Range<Pc>, loaded: &[Slot]) -> bool {
    let code = &function.body.code[between.start as usize..=between.end as usize];
    let nearest = || code.iter().rev().take(MAX_TEST_DISTANCE);
    nearest().any(|instruction| {
        let Op::Compute { operation, operands } = &instruction.op else { return false };
        let Opcode::Compare(CompareOp::Setp { comparison, .. }) = operation.opcode else {
            return false;
        };
        let mut guards = nearest().filter_map(|it| it.guard);
        let comes_from = |slot, sources| function.origins(slot).any(|it| it.is_among(sources));
        !comparison.tests_only_equality()
            && comes_from(operands.results[0], loaded)
            && guards.any(|guard| comes_from(guard.predicate, &operands.results[..1]))
    })
}
