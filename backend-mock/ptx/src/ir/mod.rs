//! The intermediate representation: a module with every name resolved, as plain data.
//!
//! It is a register machine, as PTX is, and not in SSA form. A *register* is 32 bits in each lane. A
//! wider value is held in a tuple of neighbouring registers, and an operand names the first by its
//! [`Slot`](crate::lanes::Slot). Code is a list of [`Instruction`]s, in which branches name their
//! targets by index.

mod body;
mod bulk;
mod instruction;
mod location;
mod matrix;
mod opcode;
mod operand_types;
mod operands;
mod propagation;
mod routine;
mod signature;
mod source;
mod video;
mod warpgroup;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use twinhal_base::early_exits::EarlyExits;

pub(crate) use body::*;
pub(crate) use bulk::*;
pub(crate) use instruction::*;
pub use location::{Location, SourceLine};
pub(crate) use matrix::*;
pub(crate) use opcode::*;
pub(crate) use operands::{Use, retarget, visit_bindings, visit_bindings_mut};
pub(crate) use propagation::{Lineage, Propagation};
pub(crate) use routine::Routine;
pub use signature::{Parameter, Signature};
pub(crate) use source::{LineTable, Origin};
pub(crate) use video::*;
pub(crate) use warpgroup::*;

use crate::isa::Space;
use crate::syntax::Initializer;

/// An index into a function's code, or into a linked kernel's.
pub(crate) type Pc = u32;

/// The shared memory below a kernel's own, where cooperative groups keep their scratch space.
pub(crate) const RESERVED_SHARED: Range<u64> = 64..1024;

/// From this bit on, a shared address that `mapa` has made holds one more than the rank of a block in its cluster.
pub(crate) const PEER_SHIFT: u32 = 24;

/// The address of the first allocation. The other state spaces' windows lie below it.
pub(crate) const GLOBAL_START: u64 = 1 << 40;

/// The upper halves of the generic addresses of what is not in global memory.
pub(crate) mod window {
    pub(crate) const SHARED: u32 = 0x10;
    pub(crate) const LOCAL: u32 = 0x20;
    pub(crate) const PARAMETER: u32 = 0x30;
    pub(crate) const CODE: u32 = 0x40;
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    pub lines: LineTable,
    /// What is known of the returns in the source of each kernel, by its name.
    pub early_exits: FxHashMap<String, EarlyExits>,
    /// The lines of the PTX that have a NaN for a literal, which the IR cannot tell from an integer.
    pub nan_literals: FxHashSet<u32>,
}

/// Something with an address, by its index in the [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Variable(usize),
    Function(usize),
}

pub(crate) fn function_address(index: usize) -> u64 {
    u64::from(window::CODE) << 32 | (index as u64 * 16)
}

pub(crate) fn function_at(address: u64) -> Option<usize> {
    let index = address as u32 as usize / 16;
    (function_address(index) == address).then_some(index)
}

/// A variable in global, constant or shared memory.
#[derive(Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub space: Space,
    /// Declared but not defined. In shared memory, that is the dynamic array.
    pub external: bool,
    /// Whether the host and all devices share it.
    pub managed: bool,
    /// The function that declares it, unless the module does.
    pub function: Option<usize>,
    pub bytes: u64,
    pub alignment: u32,
    pub initializer: Initializer<Item>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: String,
    pub line: u32,
    /// Present for a kernel.
    pub signature: Option<Signature>,
    /// Absent for a function that is declared but not defined.
    pub body: Option<Body>,
}
