//! From the syntax tree to a [`Program`]: resolves names, checks operands and picks opcodes.

mod arithmetic;
mod asynchronous;
mod atomic;
mod bulk;
mod class;
mod cluster;
mod compute;
mod control;
mod depot;
mod function;
mod instruction;
mod locals;
mod matrix;
mod memory;
mod moves;
mod operand;
mod parameters;
mod special;
mod symbols;
mod synchronization;
mod tensor_map;
mod warpgroup;

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use twinhal_base::early_exits::Summaries;

use compute::OperationCache;
use function::Decoder;
use symbols::{Symbol, SymbolTable};

use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Function, Item, Program, Variable};
use crate::isa::{Rejection, Space, Version};
use crate::syntax::{self, Initializer, Relocation, Storage};

/// The result of decoding part of an instruction, whose line is not known at that depth.
type Decoded<T = ()> = Result<T, Rejection>;

/// What the decoders of a module's functions share.
#[derive(Debug)]
struct ModuleScope<'a> {
    version: Version,
    architecture: u32,
    target: &'a str,
    wide_addresses: bool,
    program: Program,
    symbols: SymbolTable<'a>,
    operations: OperationCache<'a>,
    /// The mnemonics that the version and the target have been found to have.
    available: FxHashSet<&'a str>,
    /// The functions that have a body, of those that the simulator could provide.
    defined: Vec<&'a str>,
    /// For each function, the sizes of its results and of its parameters.
    prototypes: Vec<[Vec<u64>; 2]>,
    /// The lines that start an early return, of those that are still to be decoded.
    return_lines: BTreeSet<u32>,
    /// Those at which inline assembly can end a thread.
    exit_lines: BTreeSet<u32>,
}

pub(crate) fn decode(module: &syntax::Module<'_>, early_exits: Summaries<'_>) -> Result<Program> {
    let mut scope = ModuleScope {
        version: module.version,
        architecture: module.architecture,
        target: module.target,
        wide_addresses: module.wide_addresses,
        defined: (module.functions.iter())
            .filter(|function| {
                function.body.is_some() && matches!(function.name, "malloc" | "free")
            })
            .map(|function| function.name)
            .collect(),
        program: Program::default(),
        symbols: SymbolTable::default(),
        operations: OperationCache::default(),
        available: FxHashSet::default(),
        prototypes: Vec::new(),
        return_lines: early_exits.return_lines,
        exit_lines: early_exits.exit_lines,
    };
    scope.program.early_exits =
        early_exits.kernels.into_iter().map(|(name, exits)| (name.to_owned(), exits)).collect();
    scope.program.lines.files = module.files.iter().cloned().collect();
    scope.program.lines.is_debug_build = module.is_debug_build;
    let indices: Vec<usize> = (module.functions.iter())
        .map(|function| scope.declare_function(function))
        .collect::<Result<_>>()?;
    for alias in &module.aliases {
        let target = scope.item(alias.target, alias.line)?;
        // The alias has a declaration of its own, which this one hides.
        scope.symbols.open();
        scope.declare(alias.name, Symbol::Item(target), 0, alias.line)?;
    }
    let items: Vec<_> = (module.variables.iter())
        .map(|variable| scope.declare_variable(variable))
        .collect::<Result<_>>()?;
    for (variable, item) in module.variables.iter().zip(items) {
        scope.initialize(item, variable)?;
    }
    for (function, index) in module.functions.iter().zip(indices) {
        let Some(statements) = &function.body else { continue };
        if scope.program.functions[index].body.is_some() {
            let message = format!("`{:.200}` is defined twice", function.name);
            return Err(Error::invalid_ptx(function.line, message));
        }
        let earlier = scope.program.variables.len();
        let (mut body, signature) = Decoder::run(&mut scope, function, statements)?;
        scope.program.variables[earlier..].iter_mut().for_each(|it| it.function = Some(index));
        if !module.wide_addresses {
            body.refusal = Some(unsupported(function.line, "32-bit addresses are not simulated"));
        }
        let decoded = &mut scope.program.functions[index];
        (decoded.body, decoded.signature) = (Some(body), signature);
    }
    Ok(scope.program)
}

fn unsupported(line: u32, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message).at(line)
}

impl<'a> ModuleScope<'a> {
    fn declare(&mut self, name: &'a str, symbol: Symbol, element: u32, line: u32) -> Result<()> {
        let declared = self.symbols.declare((name, false), symbol, element);
        declared.map_err(|message| Error::invalid_ptx(line, message))
    }

    fn item(&self, name: &str, line: u32) -> Result<Item> {
        match self.symbols.get(name) {
            Some(Symbol::Item(item)) => Ok(item),
            _ => Err(Error::invalid_ptx(line, format!("`{name:.200}` is not declared"))),
        }
    }

    fn declare_function(&mut self, function: &syntax::Function<'a>) -> Result<usize> {
        let prototype = [&function.results, &function.parameters]
            .map(|list| list.iter().map(|variable| variable.bytes).collect());
        if let Some(Symbol::Item(Item::Function(index))) = self.symbols.get(function.name) {
            if self.prototypes[index] == prototype {
                return Ok(index);
            }
            let message = format!("`{:.200}` was declared with other parameters", function.name);
            return Err(Error::invalid_ptx(function.line, message));
        }
        let index = self.program.functions.len();
        self.declare(function.name, Symbol::Item(Item::Function(index)), 0, function.line)?;
        self.prototypes.push(prototype);
        let name = function.name.to_owned();
        let declared = Function { name, line: function.line, signature: None, body: None };
        self.program.functions.push(declared);
        Ok(index)
    }

    /// Declares a variable that outlives a call, and gives its index if it has an address.
    fn declare_variable(&mut self, variable: &syntax::Variable<'a>) -> Result<Option<usize>> {
        let &syntax::Variable { name, line, external, managed, bytes, alignment, .. } = variable;
        let space = match variable.storage {
            Storage::Global => Space::Global,
            Storage::Constant => Space::Constant,
            Storage::Shared => Space::Shared,
            Storage::Opaque => return self.declare(name, Symbol::Opaque, 0, line).map(|()| None),
            _ => return Err(Error::invalid_ptx(line, "this can only be declared in a function")),
        };
        let initializer = Initializer::default();
        let declared = Variable {
            name: name.to_owned(),
            space,
            external,
            managed,
            function: None,
            bytes,
            alignment,
            initializer,
        };
        if let Some(Symbol::Item(Item::Variable(index))) = self.symbols.get(name)
            && let earlier = &mut self.program.variables[index]
            && (earlier.external || external)
            && earlier.space == space
            && space != Space::Shared
        {
            if earlier.external {
                *earlier = declared;
            }
            return Ok(Some(index));
        }
        let index = self.program.variables.len();
        self.program.variables.push(declared);
        self.declare(name, Symbol::Item(Item::Variable(index)), variable.element.bytes(), line)?;
        Ok(Some(index))
    }

    fn initialize(&mut self, index: Option<usize>, variable: &syntax::Variable<'a>) -> Result<()> {
        let Some(index) = index.filter(|_| !variable.external) else { return Ok(()) };
        let addresses = (variable.initializer.addresses.iter())
            .map(|&Relocation { offset, symbol, addend, ref bytes }| {
                let symbol = self.item(symbol, variable.line)?;
                Ok(Relocation { offset, symbol, addend, bytes: bytes.clone() })
            })
            .collect::<Result<_>>()?;
        let runs = variable.initializer.runs.clone();
        self.program.variables[index].initializer = Initializer { runs, addresses };
        Ok(())
    }
}
