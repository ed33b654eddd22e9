//! Counts how often each instruction of a launch runs, where its branches go, and what its accesses take.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::traffic::{self, Cost};
use super::vectors::Neighbours;
use crate::exec::{ActiveLanes, MemoryAccess};
use crate::ir::{Op, Pc};
use crate::lanes::LaneMask;

/// What has happened at one instruction.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub cost: Cost,
    /// The threads that its guard has let through.
    pub taken: u64,
    /// For an indexed branch, the threads that have gone to each target.
    pub targets: Vec<u64>,
}

impl Counts {
    pub(super) fn add(&mut self, other: &Self) {
        self.cost += other.cost;
        self.taken += other.taken;
        self.targets.resize(self.targets.len().max(other.targets.len()), 0);
        self.targets.iter_mut().zip(&other.targets).for_each(|(own, other)| *own += other);
    }
}

/// How many more warps and threads have run an instruction than the one before it, modulo 2⁶⁴. A stretch of
/// any length then changes only its two ends.
#[derive(Clone, Copy, Debug, Default)]
struct Difference {
    warps: u64,
    threads: u64,
    /// The threads that have passed the guard of the one before.
    taken: u64,
}

#[derive(Debug)]
pub(super) struct Counter {
    /// One for each instruction, and one for the end.
    differences: Vec<Difference>,
    /// All else that is known.
    others: FxHashMap<Pc, Counts>,
    neighbours: FxHashMap<Pc, Neighbours>,
    pub has_costs: bool,
}

impl Counter {
    pub(super) fn new(instructions: usize, has_costs: bool) -> Self {
        let differences = vec![Difference::default(); instructions + 1];
        Self {
            differences,
            others: FxHashMap::default(),
            neighbours: FxHashMap::default(),
            has_costs,
        }
    }

    pub(super) fn fork(&self) -> Self {
        Self::new(self.differences.len() - 1, self.has_costs)
    }

    #[inline(always)]
    pub(super) fn ran(&mut self, pcs: Range<usize>, lanes: LaneMask, taken: LaneMask) {
        self.count(pcs, 1, lanes.size() as u64, taken.size() as u64);
    }

    #[inline(always)]
    fn count(&mut self, pcs: Range<usize>, warps: u64, threads: u64, taken: u64) {
        let first = &mut self.differences[pcs.start];
        first.warps = first.warps.wrapping_add(warps);
        first.threads = first.threads.wrapping_add(threads);
        let next = &mut self.differences[pcs.end];
        next.warps = next.warps.wrapping_sub(warps);
        next.threads = next.threads.wrapping_sub(threads);
        next.taken += taken;
    }

    pub(super) fn instruction(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) {
        let (pc, mut all) = (active.path.pc, active.path.lanes);
        match &active.context.kernel.code[pc as usize].op {
            _ if lanes.is_empty() => {}
            Op::BranchIndexed { index, targets } => {
                // The lanes that have another index run it again.
                let indices = &active.read(*index).0;
                let chosen = indices[lanes.lowest()];
                let going = lanes & LaneMask::from_fn(|lane| indices[lane] == chosen);
                let counts = &mut self.others.entry(pc).or_default().targets;
                counts.resize(targets.len(), 0);
                counts
                    .get_mut(chosen as usize)
                    .into_iter()
                    .for_each(|it| *it += going.size() as u64);
                all -= lanes - going;
            }
            op if self.has_costs => {
                if let Some(cost) = traffic::of_matrix_rows(active, op) {
                    self.others.entry(pc).or_default().cost += cost;
                }
            }
            _ => {}
        }
        self.ran(pc as usize..pc as usize + 1, all, lanes & all);
    }

    /// Forgets that the active lanes have run the instruction that they are at.
    pub(super) fn take_back(&mut self, active: &ActiveLanes<'_>) {
        let (pc, threads) = (active.path.pc as usize, active.path.lanes.size() as u64);
        self.count(pc..pc + 1, u64::MAX, threads.wrapping_neg(), 0);
    }

    pub(super) fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) {
        let kernel = active.context.kernel;
        let pc = kernel.sites[access.access.site as usize].pc;
        let neighbours = self.neighbours.entry(pc).or_insert_with(|| Neighbours::of(kernel, pc));
        if let Some(cost) = traffic::of_access(&kernel.code[pc as usize].op, access, neighbours) {
            self.others.entry(pc).or_default().cost += cost;
        }
    }

    pub(super) fn add(&mut self, counts: &[(Pc, Counts)]) {
        for (pc, counts) in counts {
            let Cost { instructions, active_lanes, .. } = counts.cost;
            self.count(*pc as usize..*pc as usize + 1, instructions, active_lanes, counts.taken);
            let cost = Cost { instructions: 0, active_lanes: 0, ..counts.cost };
            if cost != Cost::default() || !counts.targets.is_empty() {
                let rest = Counts { cost, taken: 0, targets: counts.targets.clone() };
                self.others.entry(*pc).or_default().add(&rest);
            }
        }
    }

    /// Gives the counts of the instructions that have run, in order, and forgets them.
    pub(super) fn take(&mut self) -> Vec<(Pc, Counts)> {
        let (mut all, mut warps, mut threads) = (Vec::new(), 0_u64, 0_u64);
        for (pc, pair) in (0..).zip(self.differences.windows(2)) {
            warps = warps.wrapping_add(pair[0].warps);
            threads = threads.wrapping_add(pair[0].threads);
            if warps > 0 {
                let mut counts = self.others.remove(&pc).unwrap_or_default();
                (counts.cost.instructions, counts.cost.active_lanes) = (warps, threads);
                counts.taken = pair[1].taken;
                all.push((pc, counts));
            }
        }
        self.differences.fill(Difference::default());
        all
    }
}
