//! Finds the instructions that may name the accumulators of a `wgmma` that is still running.
//!
//! It is a forward dataflow analysis, of which registers hold such accumulators on some path. Not every
//! path can be taken, so each instruction that it finds only gets a [`Warpgroup::Touch`] before it, which
//! asks whether the product really is running.
//!
//! Compilers copy accumulators about at the ends of loops, and the assembler removes those moves. So a move
//! passes the state of a register on, and is no use of it.

use std::collections::{BTreeMap, BTreeSet};

use super::copies::as_move;
use crate::analysis::Cfg;
use crate::ir::{Accumulators, Body, Instruction, Op, Pc, Use, Warpgroup, retarget};

/// For a register and the accumulators that it may hold, the fewest groups committed since their product.
#[derive(Clone, Debug, Default)]
struct Running(BTreeMap<(usize, Accumulators), u32>);

pub(super) fn watch(body: &mut Body) {
    if !body.code.iter().any(|instruction| matches!(instruction.op, Op::Warpgroup(_))) {
        return;
    }
    let cfg = Cfg::new(&body.code);
    let mut at_entry = vec![Running::default(); cfg.blocks().len()];
    let mut pending = BTreeSet::from_iter(cfg.blocks());
    while let Some(block) = pending.pop_first() {
        let mut running = at_entry[block].clone();
        cfg.code(block, &body.code).iter().for_each(|instruction| running.pass(instruction));
        pending.extend(cfg.successors(block).iter().filter(|&&next| at_entry[next].join(&running)));
    }
    let (mut code, mut new_pcs) = (Vec::new(), Vec::new());
    for (block, mut running) in at_entry.into_iter().enumerate() {
        for instruction in cfg.code(block, &body.code) {
            new_pcs.push(code.len() as Pc);
            code.extend(running.touched_by(instruction).into_iter().map(|touched| Instruction {
                op: Op::Warpgroup(Box::new(Warpgroup::Touch(touched))),
                ..*instruction
            }));
            running.pass(instruction);
            code.push(instruction.clone());
        }
    }
    retarget(&mut code, &new_pcs);
    body.code = code;
}

impl Running {
    fn in_register(&self, register: usize) -> impl Iterator<Item = (Accumulators, u32)> {
        let all = (register, Accumulators(0))..(register + 1, Accumulators(0));
        self.0.range(all).map(|(&(_, accumulators), &age)| (accumulators, age))
    }

    fn touched_by(&self, instruction: &Instruction) -> BTreeSet<Accumulators> {
        let mut touched = BTreeSet::new();
        let mut add = |register| touched.extend(self.in_register(register).map(|it| it.0));
        match &instruction.op {
            op if as_move(op).is_some() => {}
            // Products that add to the same accumulators run in order.
            Op::Warpgroup(op) => {
                if let Warpgroup::Multiply(multiply) = &**op {
                    multiply.a.iter().flat_map(|slot| slot.registers(1)).for_each(add);
                }
            }
            _ => instruction.visit_registers(|register, _| add(register)),
        }
        touched
    }

    fn pass(&mut self, instruction: &Instruction) {
        let is_certain = instruction.guard.is_none();
        let mut added = Vec::new();
        if let Some((to, from, words)) = as_move(&instruction.op) {
            for (to, from) in to.registers(words).zip(from.registers(words)) {
                added.extend(self.in_register(from).map(|(it, age)| ((to, it), age)));
            }
        } else if let Op::Warpgroup(op) = &instruction.op {
            match &**op {
                Warpgroup::Multiply(it) => {
                    added.extend(it.results.iter().map(|to| ((to.index(), it.accumulators), 0)));
                }
                Warpgroup::Commit if is_certain => self.0.values_mut().for_each(|age| *age += 1),
                &Warpgroup::Wait(pending) if is_certain => self.0.retain(|_, age| *age <= pending),
                _ => {}
            }
        }
        instruction.visit_registers(|register, usage| {
            if usage == Use::Write && is_certain {
                for (accumulators, _) in Vec::from_iter(self.in_register(register)) {
                    self.0.remove(&(register, accumulators));
                }
            }
        });
        self.join(&Self(added.into_iter().collect()));
    }

    /// Says whether that has changed it.
    fn join(&mut self, other: &Self) -> bool {
        other.0.iter().fold(false, |has_changed, (&key, &age)| {
            let own = self.0.entry(key).or_insert(u32::MAX);
            has_changed | (std::mem::replace(own, age.min(*own)) > age)
        })
    }
}
