//! Prints a kernel's IR with what the analyses and the rules say of it.

use std::fmt::{self, Debug, Write};

use super::{Linked, optimize};
use crate::analysis::{Block, Cfg, Uniformity};
use crate::ir::{Body, ConstantValue, Instruction, Op, Pc, Program, Use};
use crate::lanes::Slot;
use crate::rules::{Annotations, Atomicity, Awaited};

impl Linked {
    /// Each function once, as it is before its registers are allocated.
    pub(crate) fn dump(&self, program: &Program, out: &mut impl Write) -> fmt::Result {
        for routine in &self.routines[..self.originals] {
            let function = &program.functions[routine.function];
            let body =
                optimize(program, function.body.clone().expect("linking has found its body"));
            writeln!(out, "function {}", function.name)?;
            let annotations = |pc| {
                let site = self.sites.binary_search_by_key(&(routine.entry + pc), |site| site.pc);
                site.map(|site| self.sites[site].annotations).unwrap_or_default()
            };
            write_body(out, &body, annotations)?;
        }
        Ok(())
    }
}

fn write_body(
    out: &mut impl Write,
    body: &Body,
    annotations: impl Fn(Pc) -> Annotations,
) -> fmt::Result {
    let cfg = Cfg::new(&body.code);
    let uniformity = Uniformity::new(body, &cfg);
    for block in cfg.blocks() {
        write_block_heading(out, &cfg, block)?;
        for (pc, instruction) in cfg.pcs(block).zip(cfg.code(block, &body.code)) {
            write!(out, "  {pc}: ")?;
            write_instruction(out, body, instruction)?;
            let kind = if uniformity.is_uniform(pc) { "uniform" } else { "divergent" };
            write!(out, "  // line {}, {kind}", instruction.origin.ptx_line)?;
            write_annotations(out, &instruction.op, annotations(pc))?;
        }
    }
    Ok(())
}

fn write_block_heading(out: &mut impl Write, cfg: &Cfg, block: Block) -> fmt::Result {
    write!(out, "block {block}:  // successors {:?}", cfg.successors(block))?;
    if let Some(dominator) = cfg.dominators().immediate(block) {
        write!(out, ", dominator {dominator}")?;
    }
    if let Some(join) = cfg.post_dominators().immediate(block) {
        write!(out, ", post-dominator {join}")?;
    }
    if let Some(around) = cfg.loops().innermost(block) {
        let dominates = |&latch| cfg.dominators().dominates(around.header, latch);
        let kind = if around.latches.iter().all(dominates) { "loop" } else { "irreducible loop" };
        write!(out, ", in {kind} {}", around.header)?;
    }
    writeln!(out)
}

fn write_instruction(out: &mut impl Write, body: &Body, instruction: &Instruction) -> fmt::Result {
    let Instruction { guard, op, .. } = instruction;
    if let Some(guard) = guard {
        let sign = if guard.negated { "!" } else { "" };
        write!(out, "@{sign}{} ", operand(body, guard.predicate, 1))?;
    }
    let (mut results, mut arguments) = (Vec::new(), Vec::new());
    op.visit_accesses(|access| {
        let base = operand(body, access.base, 1 + usize::from(access.wide));
        let space = access.space.map_or("generic".into(), |space| space.to_string());
        let (offset, bytes, strength) = (access.offset, access.bytes, access.ordering.strength);
        arguments.push(format!("{strength:?} {bytes} bytes of {space} [{base}{offset:+}]"));
    });
    op.visit_values(|&slot, words, usage| {
        let list = if usage == Use::Write { &mut results } else { &mut arguments };
        list.push(operand(body, slot, words));
    });
    arguments.extend(op.targets().iter().map(ToString::to_string));
    if !results.is_empty() {
        write!(out, "{} = ", results.join(", "))?;
    }
    match op {
        Op::Compute { operation, .. } => {
            write!(out, "{:?}.{}", operation.opcode, operation.ty.name())
        }
        Op::Special { register, .. } => write!(out, "{register:?}"),
        Op::Atomic(atomic) => write!(out, "Atomic({:?}).{}", atomic.operator, atomic.ty.name()),
        Op::Collective(collective) => write!(out, "{:?}", collective.kind),
        _ => out.write_str(&variant_name(op)),
    }?;
    if arguments.is_empty() { Ok(()) } else { write!(out, " {}", arguments.join(", ")) }
}

/// Ends the line with those of `annotations` that say something of `op`.
fn write_annotations(out: &mut impl Write, op: &Op, annotations: Annotations) -> fmt::Result {
    let Annotations { atomicity, awaited, may_be_merged, .. } = annotations;
    let (reads, stores) = (!op.loaded().is_empty(), matches!(op, Op::Store { .. }));
    let notes = [
        (atomicity != Atomicity::Weak, format!("in effect {atomicity:?}")),
        (annotations.follows_writes, "follows the writes that it reads".into()),
        (stores && !annotations.is_idempotent, "not idempotent".into()),
        (annotations.may_update, "may update".into()),
        (reads && awaited == Awaited::Always, "awaited".into()),
        (may_be_merged, "may be merged".into()),
    ];
    notes.iter().filter(|(holds, _)| *holds).try_for_each(|(_, note)| write!(out, ", {note}"))?;
    writeln!(out)
}

fn operand(body: &Body, slot: Slot, words: usize) -> String {
    match body.constant(slot).map(|constant| (constant.value, constant.upper)) {
        None if words == 1 => format!("r{}", slot.index()),
        None => format!("r{}:{}", slot.index(), slot.index() + words - 1),
        Some((ConstantValue::Literal(value), false)) => format!("{value:#x}"),
        Some((value, false)) => format!("{value:?}"),
        Some((value, true)) => format!("upper({value:?})"),
    }
}

fn variant_name(value: &impl Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}
