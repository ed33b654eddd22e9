//! Inlines the small functions that wrap an atomic or volatile access, a fence or a warp-wide instruction.
//!
//! In a debug build `atomicMax` and `__shfl_sync` are calls, which would hide from the analyses of
//! the caller what its loads and stores are for.

use rustc_hash::FxHashMap;

use crate::ir::{
    Binding, Body, Call, Callee, FRAME, IMPLICIT_REGISTERS, Instruction, LineTable, Op, Origin, Pc,
    Program, STACK, Strength, retarget,
};
use crate::lanes::Slot;

/// The most instructions in a wrapper. That of a 64-bit shuffle has about 60.
const MAX_LENGTH: usize = 96;

/// How deeply wrappers are followed into one another.
const MAX_DEPTH: usize = 4;

/// The wrappers of a module by their index, each without its return.
type Wrappers = FxHashMap<usize, Body>;

pub(super) fn inline_wrappers(program: &mut Program) {
    for _ in 0..MAX_DEPTH {
        let bodies = program.functions.iter().map(|function| function.body.as_ref());
        let wrappers: Wrappers = (0..)
            .zip(bodies)
            .filter_map(|(index, body)| Some((index, as_wrapper(body?)?)))
            .collect();
        let mut inliner = Inliner { wrappers: &wrappers, lines: &mut program.lines };
        let bodies = program.functions.iter_mut().filter_map(|function| function.body.as_mut());
        if bodies.map(|body| inliner.rewrite(body)).sum::<usize>() == 0 {
            break;
        }
    }
}

fn as_wrapper(body: &Body) -> Option<Body> {
    let is_straight = |Instruction { op, .. }: &&Instruction| match op {
        Op::Compute { operands, .. } => operands.results[0] != STACK,
        Op::Special { .. } | Op::Load { .. } | Op::Store { .. } => true,
        _ => synchronizes(op),
    };
    let length = body.code.iter().take(MAX_LENGTH).take_while(is_straight).count();
    let (code, rest) = body.code.split_at(length);
    let is_wrapper = matches!(rest, [Instruction { guard: None, op: Op::Return, .. }, ..])
        && code.iter().any(|instruction| synchronizes(&instruction.op))
        && rest.len() <= 2
        && !code.iter().any(uses_frame)
        && body.refusal.is_none()
        && !body.maps_addresses;
    is_wrapper.then(|| Body { code: code.to_vec(), ..body.clone() })
}

fn uses_frame(instruction: &Instruction) -> bool {
    let mut found = false;
    instruction.visit_operands(|slot, _, _| found |= *slot == FRAME);
    found
}

/// Barriers stay where they are, as threads may come to one through different calls.
fn synchronizes(op: &Op) -> bool {
    match op {
        Op::Load { access, .. } | Op::Store { access, .. } => {
            access.ordering.strength == Strength::Volatile
        }
        _ => matches!(op, Op::Atomic(_) | Op::Fence(_) | Op::Collective(_)),
    }
}

struct Inliner<'a> {
    wrappers: &'a Wrappers,
    lines: &'a mut LineTable,
}

impl<'a> Inliner<'a> {
    /// Says how many calls it has replaced.
    fn rewrite(&mut self, body: &mut Body) -> usize {
        let calls = body.code.iter().filter_map(|instruction| self.called_by(instruction)).count();
        if calls == 0 {
            return 0;
        }
        let (mut new_pcs, mut constants) = (Vec::new(), FxHashMap::default());
        for instruction in std::mem::take(&mut body.code) {
            new_pcs.push(body.code.len() as Pc);
            let Some((call, index, wrapper)) = self.called_by(&instruction) else {
                body.code.push(instruction);
                continue;
            };
            let constants = *constants.entry(index).or_insert_with(|| {
                body.constants.extend(&wrapper.constants);
                body.constants.len() - wrapper.constants.len()
            });
            self.expand(body, call, instruction.origin, wrapper, constants);
        }
        retarget(&mut body.code, &new_pcs);
        calls
    }

    fn called_by<'i>(&self, instruction: &'i Instruction) -> Option<(&'i Call, usize, &'a Body)> {
        let Instruction { guard: None, op: Op::Call(call), .. } = instruction else { return None };
        let Callee::Direct(index) = call.callee else { return None };
        let mut bindings = call.arguments.iter().chain(&call.results);
        let wrapper = self.wrappers.get(&index)?;
        bindings.all(|binding| binding.register().is_some()).then_some((call, index, wrapper))
    }

    /// Appends `wrapper` to `body`, which has its constants from index `constants` on.
    fn expand(
        &mut self,
        body: &mut Body,
        call: &Call,
        at: Origin,
        wrapper: &Body,
        constants: usize,
    ) {
        let shift = body.register_count() - IMPLICIT_REGISTERS;
        body.tuple_starts
            .extend(wrapper.tuple_starts[IMPLICIT_REGISTERS..].iter().map(|at| at + shift as u32));
        let moved = |slot: Slot| match slot.index() {
            index if slot.is_constant() => Slot::constant(constants + index),
            ..IMPLICIT_REGISTERS => slot,
            index => Slot::register(shift + index),
        };
        let copy = |op| Instruction { guard: None, op, origin: at };
        for (argument, parameter, words) in paired(&call.arguments, &wrapper.frame.parameters) {
            body.code.extend(Op::moves(moved(parameter), argument, words).map(copy));
        }
        for mut instruction in wrapper.code.iter().cloned() {
            instruction.visit_operands_mut(|slot, _, _| *slot = moved(*slot));
            instruction.origin = self.lines.inline(instruction.origin, at);
            body.code.push(instruction);
        }
        for (result, formal, words) in paired(&call.results, &wrapper.frame.results) {
            body.code.extend(Op::moves(result, moved(formal), words).map(copy));
        }
    }
}

/// The registers of a call, each with the callee's and the number of words that both have.
fn paired(actual: &[Binding], formal: &[Binding]) -> impl Iterator<Item = (Slot, Slot, usize)> {
    actual.iter().zip(formal).filter_map(|(actual, formal)| {
        Some((actual.register()?, formal.register()?, actual.words().min(formal.words())))
    })
}
