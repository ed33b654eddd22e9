//! Walks the call graph, to find the functions and variables that a kernel can reach.

use std::collections::BTreeSet;

use twinhal_base::demangle;

use crate::error::{ErrorKind, Result};
use crate::ir::{Body, Callee, ConstantValue, Function, Instruction, Item, Op, Origin, Program};
use crate::isa::Space;

/// What a kernel can reach, by index in the program.
pub(super) struct Reachable<'a> {
    /// The kernel first, and the rest in order.
    pub functions: Vec<(usize, &'a Body)>,
    pub variables: BTreeSet<usize>,
}

/// Fails if any of it is not simulated, or not defined.
pub(super) fn reachable(program: &Program, kernel: usize) -> Result<Reachable<'_>> {
    let (mut functions, mut variables) = (Vec::new(), BTreeSet::new());
    let mut seen = vec![false; program.functions.len()];
    let mut pointers_followed = false;
    let head = |function: &Function| Origin { ptx_line: function.line, source: None };
    let mut pending = vec![(Item::Function(kernel), head(&program.functions[kernel]))];
    while let Some((item, origin)) = pending.pop() {
        let missing = |name| {
            let reason = format!("`{:.200}` is not defined in this module", demangle::name(name));
            program.lines.refusal(ErrorKind::Unresolved, origin, &reason)
        };
        match item {
            Item::Variable(index) if variables.insert(index) => {
                let variable = &program.variables[index];
                if variable.external && variable.space != Space::Shared {
                    return Err(missing(&variable.name));
                }
                pending.extend(variable.initializer.addresses.iter().map(|at| (at.symbol, origin)));
            }
            Item::Function(index) if !std::mem::replace(&mut seen[index], true) => {
                let function = &program.functions[index];
                if function.signature.is_some() && index != kernel {
                    return Err(program.lines.refusal(
                        ErrorKind::Unsupported,
                        origin,
                        "launching from the device is not simulated",
                    ));
                }
                let body = function.body.as_ref().ok_or_else(|| missing(&function.name))?;
                body.refusal.clone().map_or(Ok(()), Err)?;
                functions.push((index, body));
                pending.extend(address_taken(body).map(|item| (item, head(function))));
                for Instruction { op, origin, .. } in &body.code {
                    let Op::Call(call) = op else { continue };
                    match call.callee {
                        Callee::Direct(callee) => pending.push((Item::Function(callee), *origin)),
                        Callee::Indirect(_) if !std::mem::replace(&mut pointers_followed, true) => {
                            pending.extend(indirect_callees(program).map(|item| (item, *origin)));
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    functions[1..].sort_unstable_by_key(|&(index, _)| index);
    Ok(Reachable { functions, variables })
}

/// The items whose address `body` takes.
fn address_taken(body: &Body) -> impl Iterator<Item = Item> {
    body.constants.iter().filter_map(|constant| match constant.value {
        ConstantValue::Address(item, _) => Some(item),
        _ => None,
    })
}

/// The device functions that a pointer can point to. Another kernel may have made the pointer.
fn indirect_callees(program: &Program) -> impl Iterator<Item = Item> {
    let in_code =
        program.functions.iter().flat_map(|function| &function.body).flat_map(address_taken);
    let in_data = program.variables.iter().flat_map(|variable| &variable.initializer.addresses);
    in_code.chain(in_data.map(|at| at.symbol)).filter(|item| {
        matches!(*item, Item::Function(index)
            if program.functions[index].signature.is_none() && program.functions[index].body.is_some())
    })
}
