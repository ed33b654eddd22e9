//! A parsed module, and its kernels.

use std::ops::Range;

use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Dim3, Launch, Options, Outcome};
use crate::memory::Memory;

/// The version of the PTX language that a module is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The number before the dot.
    pub major: u32,
    /// The number after it.
    pub minor: u32,
}

/// Where one argument lies among a launch's parameter bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its offset in bytes.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// What a kernel's declaration says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// Its name in the PTX text.
    pub name: String,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The extent whose count a block may not exceed (`.maxntid`).
    pub max_threads: Option<Dim3>,
    /// The extent that a block must have (`.reqntid`).
    pub required_threads: Option<Dim3>,
}

/// A PTX module, parsed and decoded. Clones share it.
#[derive(Clone, Debug)]
pub struct Module {}

impl Module {
    /// Parses and decodes `text`.
    pub fn parse(_text: &str) -> Result<Self> {
        Err(Error::new(ErrorKind::Unsupported, "the parser has not landed"))
    }
    /// Its `.version`.
    pub fn version(&self) -> Version {
        Version { major: 0, minor: 0 }
    }
    /// Its `.target`, such as `sm_90a`.
    pub fn target(&self) -> &str {
        ""
    }
    /// The number in its `.target`, such as 90.
    pub fn architecture(&self) -> u32 {
        0
    }
    /// Its kernels, in the order of the text.
    pub fn kernels(&self) -> impl Iterator<Item = &Signature> {
        std::iter::empty()
    }
    /// Prepares a kernel for launching.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Err(Error::new(ErrorKind::NotFound, name))
    }
}

/// A kernel that is ready to launch. Clones share it.
#[derive(Clone, Debug)]
pub struct Kernel(Signature);

impl Kernel {
    /// Its declaration.
    pub fn signature(&self) -> &Signature {
        &self.0
    }
    /// The bytes of shared memory that it and its callees declare.
    pub fn static_shared_bytes(&self) -> u32 {
        0
    }
    /// The bytes of local memory that it declares.
    pub fn local_bytes(&self) -> u32 {
        0
    }
    /// The names of the module variables that it or its callees can reach.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }
}

/// A module whose variables have been placed in a [`Memory`].
#[derive(Debug)]
pub struct Instance {}

impl Instance {
    /// Allocates and initializes the `.global` and `.const` variables of `module`.
    pub fn new(_module: &Module, _memory: &mut Memory) -> Result<Self> {
        Ok(Self {})
    }
    /// The addresses of the variable called `name`.
    pub fn variable(&self, _name: &str) -> Option<Range<u64>> {
        None
    }
    /// Frees the variables.
    pub fn release(&self, _memory: &mut Memory) -> Result<()> {
        Ok(())
    }
    /// Runs `kernel` to its end.
    pub fn launch(
        &self,
        _memory: &mut Memory,
        _kernel: &Kernel,
        _launch: &Launch<'_>,
        _options: &Options,
    ) -> Result<Outcome> {
        Err(Error::new(ErrorKind::Unsupported, "the executor has not landed"))
    }
}
