//! Uniformity analysis: which values are the same in all threads of a thread block.
//!
//! An instruction is *uniform* if all the threads that run it in the same call, and in the same
//! iteration of each loop around it, give it the same operands and get the same results. Otherwise it
//! is *divergent*. The lanes that the interpreter runs together need not be in one iteration.
//!
//! Divergence spreads from its sources as in Coutinho, Sampaio, Pereira and Meira, "Divergence
//! Analysis and Optimizations" (2011), in two ways:
//!
//! - by *data dependence*, to the results of an instruction that reads a divergent register;
//! - by *sync dependence*, to a register that is written on one path of a divergent branch and is live
//!   where that path meets another. Values that leave a loop by a divergent exit are among those.
//!
//! The code is not in SSA form, so a register is divergent everywhere if any write makes it so.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Block, Cfg, Liveness};
use crate::ir::{Body, Op, Pc, Special, Use};
use crate::isa::Space;

#[derive(Debug)]
pub(crate) struct Uniformity {
    is_divergent: Vec<bool>,
}

impl Uniformity {
    pub(crate) fn new(body: &Body, cfg: &Cfg) -> Self {
        let registers = body.register_count();
        let liveness =
            Liveness::new(cfg, &body.code, registers, |it, visit| it.visit_registers(visit));
        let mut readers = vec![Vec::new(); registers];
        for (pc, instruction) in (0..).zip(&body.code) {
            instruction.visit_registers(|register, usage| {
                readers[register].extend((usage == Use::Read).then_some(pc));
            });
        }

        let sources = (0..).zip(&body.code).filter(|(_, it)| is_source(&it.op));
        let mut pending: Vec<Pc> = sources.map(|(pc, _)| pc).collect();
        // What is live on entry is a parameter, or has not been assigned.
        for register in (0..registers).filter(|&register| liveness.is_live_into(0, register)) {
            pending.append(&mut readers[register]);
        }
        let mut is_divergent = vec![false; body.code.len()];
        while let Some(pc) = pending.pop() {
            if std::mem::replace(&mut is_divergent[pc as usize], true) {
                continue;
            }
            let mut diverge = |register: usize| pending.append(&mut readers[register]);
            let instruction = &body.code[pc as usize];
            instruction.visit_registers(|register, usage| {
                if usage == Use::Write {
                    diverge(register);
                }
            });
            if !instruction.op.targets().is_empty() {
                sync_dependents(body, cfg, &liveness, cfg.block_at(pc)).for_each(diverge);
            }
        }
        Self { is_divergent }
    }

    pub(crate) fn is_uniform(&self, pc: Pc) -> bool {
        !self.is_divergent[pc as usize]
    }
}

/// Whether `op` can give threads different results from the same operands.
fn is_source(op: &Op) -> bool {
    match op {
        Op::Special { register, .. } => {
            use Special::{Block, BlockInCluster, Cluster, Multiprocessor, RankInCluster};
            !matches!(
                register,
                Block(_) | Cluster(_) | BlockInCluster(_) | RankInCluster | Multiprocessor
            )
        }
        // Other memory can change between two threads' loads.
        Op::Load { access, .. } => {
            !matches!(access.space, Some(Space::Constant | Space::Parameter))
        }
        Op::Compute { .. } => false,
        _ => {
            let mut has_result = false;
            op.visit_values(|_, _, usage| has_result |= usage == Use::Write);
            has_result
        }
    }
}

/// The registers whose value depends on which way a thread has left `branch`.
fn sync_dependents(
    body: &Body,
    cfg: &Cfg,
    liveness: &Liveness,
    branch: Block,
) -> impl Iterator<Item = usize> {
    let end = cfg.post_dominators().immediate(branch);
    let mut ways_to = FxHashMap::<Block, usize>::default();
    for &successor in cfg.successors(branch) {
        for block in cfg.region(&[successor], end) {
            *ways_to.entry(block).or_default() += 1;
        }
    }
    let mut written = FxHashSet::default();
    for instruction in ways_to.keys().flat_map(|&block| cfg.code(block, &body.code)) {
        instruction.visit_registers(|register, usage| {
            written.extend((usage == Use::Write).then_some(register));
        });
    }
    let early_joins = ways_to.into_iter().filter(|&(_, ways)| ways > 1).map(|(block, _)| block);
    let joins: Vec<_> = early_joins.chain(end).collect();
    written.into_iter().filter(move |&it| joins.iter().any(|&join| liveness.is_live_into(join, it)))
}
