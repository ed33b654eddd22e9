//! Decodes one function: its parameters, its scopes and its labels.

use std::cell::LazyCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::class::Class;
use super::parameters::{Addressed, PackedVector};
use super::symbols::{Extent, RegisterName, Symbol};
use super::{ModuleScope, locals, unsupported};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{
    Body, ConstantValue, Guard, IMPLICIT_REGISTERS, Instruction, LocalVariable, NamedRegister, Op,
    Origin, Parameter, Pc, Signature, retarget,
};
use crate::isa::{NEWEST_KNOWN, Rejection, max_registers};
use crate::lanes::Slot;
use crate::syntax::{self, SourcePosition, Statement, Storage, Variable};

/// The most bytes of parameters that a kernel can have.
const MAX_PARAMETER_BYTES: u64 = 32_764;

/// The unused bytes before each local variable, so that an overrun lands in no other.
const LOCAL_GAP: u32 = 64;

#[derive(Debug)]
pub(super) struct Decoder<'m, 'a> {
    pub module: &'m mut ModuleScope<'a>,
    pub is_kernel: bool,
    pub body: Body,
    /// The guard of the instruction being decoded, which all of its steps share.
    pub guard: Option<Guard>,
    /// What its operands must be.
    pub class: Option<Class>,
    /// Whether one of them has turned out to be a special register.
    pub names_special_register: bool,
    /// Whether its state space is `.shared::cluster`.
    pub names_cluster: bool,
    pub origin: Origin,
    /// The function's own results that each return has to pack.
    packed_results: Vec<PackedVector>,
    /// Where each label is, by its number.
    labels: Vec<Pc>,
    registers: FxHashMap<(u32, u32), Slot>,
    /// The name of each register declaration, and whether it is a family.
    declarations: Vec<(Arc<str>, bool)>,
    constants: FxHashMap<(ConstantValue, usize), Slot>,
    /// The end of the part of the frame that open scopes use.
    frame_top: u32,
    /// Where each local variable is in a GPU's frame.
    gpu_offsets: FxHashMap<&'a str, u32>,
    /// The latest entry of the line table for each position, which `inlined_at` refers to.
    sources: FxHashMap<SourcePosition, u32>,
    /// The file that the function is in, and the latest entry for that file.
    latest_own: Option<(u32, u32)>,
}

impl<'m, 'a> Decoder<'m, 'a> {
    pub(super) fn run(
        module: &'m mut ModuleScope<'a>,
        function: &'a syntax::Function<'a>,
        statements: &'a [Statement<'a>],
    ) -> Result<(Body, Option<Signature>)> {
        let mut decoder = Self {
            module,
            is_kernel: function.is_kernel,
            body: Body {
                tuple_starts: (0..IMPLICIT_REGISTERS as u32).collect(),
                ..Body::default()
            },
            guard: None,
            class: None,
            names_special_register: false,
            names_cluster: false,
            origin: Origin { ptx_line: function.line, source: None },
            packed_results: Vec::new(),
            labels: Vec::new(),
            registers: FxHashMap::default(),
            declarations: Vec::new(),
            constants: FxHashMap::default(),
            frame_top: 0,
            gpu_offsets: FxHashMap::default(),
            sources: FxHashMap::default(),
            latest_own: None,
        };
        decoder.body.code.reserve(statements.len());
        decoder.gpu_offsets = locals::lay_out(statements, &mut decoder.body.frame);
        decoder.body.refusal = (function.blocks_are_clusters)
            .map(|line| unsupported(line, "`.blocksareclusters` is not simulated"));
        decoder.module.symbols.open();
        let signature = if function.is_kernel {
            Some(decoder.signature(function)?)
        } else {
            let addressed = Addressed::in_scope(statements);
            let (results, packed_results) =
                decoder.declare_formals(&function.results, &addressed)?;
            let (parameters, packed) = decoder.declare_formals(&function.parameters, &addressed)?;
            packed.into_iter().for_each(|vector| decoder.unpack_vector(vector));
            (decoder.body.frame.results, decoder.body.frame.parameters) = (results, parameters);
            decoder.packed_results = packed_results;
            None
        };
        decoder.block(statements)?;
        decoder.module.symbols.close();
        Ok((decoder.finish(), signature))
    }

    fn finish(mut self) -> Body {
        self.guard = None;
        self.emit_return();
        retarget(&mut self.body.code, &self.labels);
        self.body
    }

    pub(super) fn emit_return(&mut self) {
        for vector in self.packed_results.clone() {
            self.pack_vector(vector);
        }
        self.emit(if self.is_kernel { Op::Exit } else { Op::Return });
    }

    fn signature(&mut self, function: &syntax::Function<'a>) -> Result<Signature> {
        let mut parameters = Vec::new();
        let mut end = 0u64;
        for variable in &function.parameters {
            let offset = end.next_multiple_of(variable.alignment.into());
            end = offset + variable.bytes;
            let extent = Extent { offset: offset as u32, bytes: variable.bytes as u32 };
            let symbol = match variable.storage {
                _ if end > MAX_PARAMETER_BYTES => {
                    let message =
                        format!("the parameters take more than {MAX_PARAMETER_BYTES} bytes");
                    return Err(Error::invalid_ptx(variable.line, message));
                }
                Storage::Parameter => Symbol::Argument(extent),
                Storage::Opaque => Symbol::Opaque,
                _ => return Err(Error::invalid_ptx(variable.line, "a kernel takes only `.param`")),
            };
            self.module.declare(variable.name, symbol, variable.element.bytes(), variable.line)?;
            parameters.push(Parameter { offset: extent.offset, size: extent.bytes });
        }
        let &syntax::Function { name, max_block, required_block, .. } = function;
        let implied = max_block.or(required_block).zip(function.min_resident_blocks);
        let implied = implied
            .map(|(block, blocks)| max_registers(block.count().saturating_mul(blocks.into())));
        Ok(Signature {
            name: name.to_owned(),
            parameters,
            max_block,
            required_block,
            required_cluster: function.required_cluster,
            needs_clusters: function.needs_clusters,
            max_cluster_blocks: function.max_cluster_blocks,
            max_registers: function.max_registers.or(implied),
        })
    }

    fn block(&mut self, statements: &'a [Statement<'a>]) -> Result<()> {
        self.module.symbols.open();
        let frame_top = self.frame_top;
        let mut label = self.labels.len();
        let addressed = LazyCell::new(|| Addressed::in_scope(statements));
        self.declare_labels(statements)?;
        for statement in statements {
            match statement {
                Statement::Instruction(instruction) => self.statement(instruction)?,
                Statement::Label { .. } => {
                    self.labels[label] = self.body.code.len() as Pc;
                    label += 1;
                }
                Statement::Declaration(variable) if variable.storage == Storage::Parameter => {
                    self.declare_parameter(variable, &addressed, false)?;
                }
                Statement::Declaration(variable) => self.declare(variable)?,
                Statement::Block(inner) => self.block(inner)?,
                Statement::Targets { .. } => {}
                Statement::Source { position, inlined_at } => self.locate(*position, *inlined_at),
            }
        }
        // The parameters of one call make way for those of the next.
        let kept = self.body.frame.variables.last().map_or(0, |variable| variable.range.end);
        self.frame_top = frame_top.max(kept);
        self.module.symbols.close();
        Ok(())
    }

    /// Labels can be used before they are defined.
    fn declare_labels(&mut self, statements: &[Statement<'a>]) -> Result<()> {
        for statement in statements {
            if let &Statement::Label { line, name } = statement {
                self.module.declare(name, Symbol::Label(self.labels.len() as Pc), 0, line)?;
                self.labels.push(0);
            }
        }
        for statement in statements {
            let Statement::Targets { line, name, members } = statement else { continue };
            let mut labels = Vec::new();
            for member in members {
                match self.module.symbols.get(member) {
                    Some(Symbol::Label(label)) => labels.push(label),
                    _ => drop(self.module.item(member, *line)?),
                }
            }
            self.module.declare(name, Symbol::Targets(labels.into()), 0, *line)?;
        }
        Ok(())
    }

    fn statement(&mut self, instruction: &'a syntax::Instruction<'a>) -> Result<()> {
        let syntax::Instruction { line, mnemonic, .. } = instruction;
        self.origin.ptx_line = *line;
        if self.module.return_lines.remove(line) {
            self.guard = None;
            self.emit(Op::EarlyReturn { exits: false });
        }
        let start = self.body.code.len();
        let version = self.module.version;
        let reason = match self.instruction(instruction) {
            Ok(()) => {
                self.note_prologue(instruction, start);
                return Ok(());
            }
            Err(Rejection::Unsupported(reason)) => reason,
            // There is no telling a mistake from what a later version has added.
            Err(Rejection::Invalid(reason)) if version > NEWEST_KNOWN => format!(
                "{reason}; the module is PTX {version}, and the simulator knows PTX up to {NEWEST_KNOWN}"
            ),
            Err(Rejection::Invalid(reason)) => {
                return Err(Error::invalid_ptx(*line, format!("`{mnemonic:.200}`: {reason}")));
            }
        };
        let lines = &self.module.program.lines;
        let refusal = || {
            lines.refusal(
                ErrorKind::Unsupported,
                self.origin,
                &format!("`{mnemonic:.200}`: {reason}"),
            )
        };
        self.body.refusal.get_or_insert_with(refusal);
        Ok(())
    }

    fn locate(&mut self, position: SourcePosition, inlined_at: Option<SourcePosition>) {
        let lines = &mut self.module.program.lines;
        // Code that the compiler has merged from several places counts as that before it.
        if position.line == 0 && self.origin.source.is_some() {
            return;
        }
        let stated = inlined_at
            .map(|at| self.sources.get(&at).copied().unwrap_or_else(|| lines.add(at, None)));
        // A debug build does not say where it inlined a function, but puts it right after the call.
        let is_own = self.latest_own.is_none_or(|(file, _)| file == position.file);
        let implied = self.latest_own.filter(|_| lines.is_debug_build && !is_own);
        let entry = lines.add(position, stated.or(implied.map(|(_, entry)| entry)));
        if is_own {
            self.latest_own = Some((position.file, entry));
        }
        self.sources.insert(position, entry);
        self.origin.source = Some(entry);
    }

    fn declare(&mut self, variable: &Variable<'a>) -> Result<()> {
        match variable.storage {
            Storage::Register => self.declare_register(variable).map(drop),
            Storage::Local => self.declare_in_frame(variable, true).map(drop),
            _ => {
                let index = self.module.declare_variable(variable)?;
                self.module.initialize(index, variable)
            }
        }
    }

    pub(super) fn declare_register(&mut self, variable: &Variable<'a>) -> Result<RegisterName> {
        let (bits, vector) = (variable.element.bits(), variable.vector);
        let name = RegisterName {
            key: (self.declarations.len() as u32, 0),
            bits,
            vector,
            class: Class::of(variable.element),
        };
        self.declarations.push((variable.name.into(), variable.family.is_some()));
        let key = (variable.name, variable.family.is_some());
        (self.module.symbols.declare(key, Symbol::Register(name), variable.family.unwrap_or(0)))
            .map_err(|message| Error::invalid_ptx(variable.line, message))?;
        Ok(name)
    }

    pub(super) fn declare_in_frame(
        &mut self,
        variable: &Variable<'a>,
        addressable: bool,
    ) -> Result<Extent> {
        let alignment = variable.alignment;
        // A variable is as well aligned as on a GPU, and no better.
        let on_gpu =
            self.gpu_offsets.get(variable.name).filter(|_| variable.storage == Storage::Local);
        let skew = on_gpu.map_or(0, |offset| (offset % 16) & !(alignment - 1));
        let offset = (self.frame_top + LOCAL_GAP).next_multiple_of(alignment.max(16)) + skew;
        let end = u64::from(offset) + variable.bytes;
        if end > 1 << 30 {
            return Err(Error::invalid_ptx(variable.line, "the function's frame is over 1 GiB"));
        }
        self.frame_top = end as u32;
        let frame = &mut self.body.frame;
        frame.alignment = frame.alignment.max(alignment);
        frame.bytes = frame.bytes.max(self.frame_top.next_multiple_of(16));
        if addressable {
            let name = variable.name.to_owned();
            frame.variables.push(LocalVariable { name, range: offset..self.frame_top });
        }
        let extent = Extent { offset, bytes: variable.bytes as u32 };
        let element = variable.element.bytes();
        self.module.declare(variable.name, Symbol::Frame(extent), element, variable.line)?;
        Ok(extent)
    }

    pub(super) fn emit(&mut self, op: Op) {
        self.body.code.push(Instruction { guard: self.guard, op, origin: self.origin });
    }

    /// A new register of so many words.
    pub(super) fn temporary(&mut self, length: usize) -> Slot {
        self.body.add_registers(length)
    }

    pub(super) fn slot_of(&mut self, name: RegisterName) -> Slot {
        if let Some(&slot) = self.registers.get(&name.key) {
            return slot;
        }
        let slot = self.temporary((name.bits.div_ceil(32) * name.vector) as usize);
        self.registers.insert(name.key, slot);
        if name.vector == 1 && name.bits <= 64 {
            let (stem, is_family) = self.declarations[name.key.0 as usize].clone();
            let number = is_family.then_some(name.key.1);
            self.body.named.push(NamedRegister { stem, number, bits: name.bits, slot, live: 0..0 });
        }
        slot
    }

    pub(super) fn constant(&mut self, value: ConstantValue, length: usize) -> Slot {
        *self
            .constants
            .entry((value, length))
            .or_insert_with(|| self.body.add_constant(value, length))
    }

    pub(super) fn word(&mut self, value: u32) -> Slot {
        self.constant(ConstantValue::Literal(value.into()), 1)
    }
}
