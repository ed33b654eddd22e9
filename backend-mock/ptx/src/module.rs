//! A parsed module, and its kernels.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use twinhal_base::demangle;
use twinhal_base::early_exits::{self, UnoptimizedBuild, Witness};
use twinhal_base::resources::Resources;

use crate::analysis::Root;
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Program, Signature};
use crate::isa::Version;
use crate::passes::Linked;
use crate::{decode, passes, syntax};

/// A PTX module, parsed and decoded. Clones share it.
#[derive(Clone)]
pub struct Module(Arc<Contents>);

struct Contents {
    version: Version,
    target: String,
    architecture: u32,
    program: Program,
    resources: Option<Arc<Resources>>,
    disabled_rule: Option<&'static str>,
    /// It is parsed when a launch first needs it.
    unoptimized: Option<(UnoptimizedBuild, OnceLock<Option<Module>>)>,
    /// Each kernel's index among the functions, and its code once it has been prepared.
    kernels: FxHashMap<String, (usize, OnceLock<Prepared>)>,
}

type Prepared = Result<Arc<Linked>>;

impl Module {
    /// Parses and decodes `text`.
    ///
    /// Text that is not valid PTX is an error, with its line. Valid PTX that is not simulated is an
    /// error only for the kernels that reach it, in [`kernel`](Self::kernel).
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_without_rule(text, None)
    }

    /// Like [`parse`](Self::parse), for a module whose registers, frames and shared memory may be known.
    /// `resources` is asked only about text that has parsed. Without them, frames and shared memory are
    /// estimated, and registers limit nothing.
    pub fn parse_with_resources(
        text: &str,
        resources: impl FnOnce() -> Result<Option<Arc<Resources>>, (Option<u32>, String)>,
    ) -> Result<Self> {
        let mut module = Self::parse(text)?;
        let resources = resources().map_err(|(line, message)| match line {
            Some(line) => Error::invalid_ptx(line, message),
            None => Error::new(ErrorKind::InvalidPtx, message),
        })?;
        Arc::get_mut(&mut module.0).expect("a new module is not shared").resources = resources;
        Ok(module)
    }

    /// For this crate's tests, which show that each idiom is a finding without its rule.
    #[doc(hidden)]
    pub fn parse_without_rule(text: &str, disabled_rule: Option<&'static str>) -> Result<Self> {
        let mut syntax = syntax::parse(text)?;
        syntax.link_device_runtime()?;
        let mut program = decode::decode(&syntax, early_exits::read(text))?;
        let unoptimized = UnoptimizedBuild::read(text).map(|build| (build, OnceLock::new()));
        for exits in program.early_exits.values_mut() {
            if exits.witness == Witness::UnoptimizedBuild && unoptimized.is_none() {
                exits.witness = Witness::None;
            }
        }
        passes::simplify(&mut program);
        let kernels = (program.functions.iter().enumerate())
            .filter(|(_, function)| function.signature.is_some())
            .map(|(index, function)| (function.name.clone(), (index, OnceLock::new())))
            .collect();
        let syntax::Module { version, target, architecture, .. } = syntax;
        Ok(Self(Arc::new(Contents {
            version,
            target: target.to_owned(),
            architecture,
            program,
            resources: None,
            disabled_rule,
            unoptimized,
            kernels,
        })))
    }

    /// Its `.version`.
    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Its `.target`, such as `sm_90a`.
    pub fn target(&self) -> &str {
        &self.0.target
    }

    /// The number in its `.target`, such as 90.
    pub fn architecture(&self) -> u32 {
        self.0.architecture
    }

    /// What the assembler has decided about it, if that is known.
    pub fn resources(&self) -> Option<&Resources> {
        self.0.resources.as_deref()
    }

    /// Its kernels, in the order of the text.
    pub fn kernels(&self) -> impl Iterator<Item = &Signature> {
        self.program().functions.iter().filter_map(|function| function.signature.as_ref())
    }

    /// Prepares a kernel for launching.
    ///
    /// Fails, with the kernel, the instruction and its line, if the kernel or any function that it can reach uses
    /// something that is not simulated.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let missing =
            || Error::new(ErrorKind::NotFound, format!("the module has no kernel called `{name}`"));
        let (function, linked) = self.0.kernels.get(name).ok_or_else(missing)?;
        let linked = linked.get_or_init(|| self.link(*function).map(Arc::new)).clone();
        let linked = linked.map_err(|error| error.in_kernel(&demangle::name(name)))?;
        Ok(Kernel { module: self.clone(), linked })
    }

    fn link(&self, function: usize) -> Result<Linked> {
        let linked = Linked::new(self.program(), function, self.resources(), self.0.disabled_rule)?;
        // Only code for one particular architecture may declare more than every GPU allows.
        let limit = if self.target().ends_with('a') { 227 << 10 } else { 48 << 10 };
        if linked.shared.static_bytes <= limit {
            return Ok(linked);
        }
        let message = format!(
            "the kernel declares {} bytes of shared memory; the most is {limit}",
            linked.shared.static_bytes
        );
        Err(Error::invalid_ptx(self.program().functions[function].line, message))
    }

    pub(crate) fn program(&self) -> &Program {
        &self.0.program
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Contents { version, target, kernels, .. } = &*self.0;
        write!(f, "Module(PTX {version} for {target}, {} kernels)", kernels.len())
    }
}

/// A kernel that is ready to launch. Clones share it.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) module: Module,
    pub(crate) linked: Arc<Linked>,
}

impl Kernel {
    /// Its declaration.
    pub fn signature(&self) -> &Signature {
        let function = &self.module.program().functions[self.linked.routines[0].function];
        function.signature.as_ref().expect("only kernels are linked")
    }

    /// Whether `name` is its symbol or its C++ name. A template's name covers all its instances.
    pub fn is_named(&self, name: &str) -> bool {
        crate::report::is_named(&self.signature().name, name)
    }

    /// The bytes of shared memory that it and its callees declare.
    pub fn static_shared_bytes(&self) -> u32 {
        self.linked.shared.static_bytes as u32
    }

    /// The bytes of stack that each thread has whatever the limit: all it needs, unless it recurses.
    pub fn local_bytes(&self) -> u32 {
        self.linked.stack.reserved_bytes
    }

    /// The registers of each thread, if the assembler has told.
    pub fn registers(&self) -> Option<u32> {
        self.linked.registers
    }

    /// Whether it can call `malloc` or `free`.
    pub fn uses_heap(&self) -> bool {
        self.linked.uses_heap
    }

    /// Whether it can call `printf`.
    pub fn prints(&self) -> bool {
        self.linked.prints
    }

    /// Its functions in the engine's intermediate representation, with what the analyses and the
    /// rules say of each instruction. The text is for people to read, and may change in any release.
    pub fn dump_ir(&self) -> String {
        let mut text = String::new();
        self.linked.dump(self.module.program(), &mut text).expect("a string takes any text");
        text
    }

    /// Whether it has atomic or volatile accesses, by which it could synchronize with other work.
    pub fn has_strong_accesses(&self) -> bool {
        self.linked.polls
    }

    /// Whether it has a loop that could be waiting for other work to write global memory.
    pub fn may_wait(&self) -> bool {
        self.linked.spins
    }

    /// Whether a launch with these `arguments` may use an address that it has taken from memory.
    /// `is_pointer` says that of an argument's value.
    pub fn follows_pointers(&self, arguments: &[u8], is_pointer: impl Fn(u64) -> bool) -> bool {
        let provenance = &self.linked.provenance;
        let value = |offset: u32| arguments.get(offset as usize..)?.first_chunk().copied();
        let pointers = provenance.roots().iter().map(|&root| match root {
            Root::Argument(offset) => {
                value(offset).map(u64::from_le_bytes).is_some_and(&is_pointer)
            }
            Root::Variable(_) => true,
        });
        provenance.derivations(pointers).bases.contains(&None)
    }

    /// The registers that each thread starts with, if the kernel lets the assembler know.
    pub(crate) fn registers_at_entry(&self) -> Option<u32> {
        let declared = self.signature().max_registers?;
        Some(self.registers().unwrap_or(declared).next_multiple_of(8))
    }

    /// Whether its module has an unoptimized build of it.
    pub(crate) fn has_unoptimized(&self) -> bool {
        self.linked.listing(self.module.program()).witness() == Witness::UnoptimizedBuild
    }

    /// That build, if it can be simulated.
    pub(crate) fn unoptimized(&self) -> Option<Self> {
        let (build, module) = self.module.0.unoptimized.as_ref()?;
        let module = module.get_or_init(|| Module::parse(&build.unpack()?).ok()).as_ref()?;
        let kernel = module.kernel(&self.signature().name).ok()?;
        (kernel.signature().parameters == self.signature().parameters).then_some(kernel)
    }

    /// The names of the module variables that it or its callees can reach.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.linked
            .variables
            .iter()
            .map(|&index| self.module.program().variables[index].name.as_str())
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.linked, &other.linked)
    }
}

impl Eq for Kernel {}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.signature().name).finish()
    }
}
