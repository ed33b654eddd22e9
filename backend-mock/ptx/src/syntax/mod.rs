//! A recursive-descent parser, from PTX text to a tree.
//!
//! Names are not resolved and instructions are not understood yet.

mod body;
mod cursor;
mod declaration;
mod device_runtime;
mod expression;
mod lexer;
mod link;
mod module;

use std::borrow::Cow;

pub use link::{exports, link};
pub(crate) use module::parse;

use crate::isa::{Dim3, Type, Version};

#[derive(Debug)]
pub(crate) struct Module<'a> {
    pub version: Version,
    pub target: &'a str,
    pub architecture: u32,
    /// Whether its `.target` says `debug`.
    pub is_debug_build: bool,
    /// Whether addresses have 64 bits.
    pub wide_addresses: bool,
    pub files: Vec<(u32, String)>,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    pub aliases: Vec<Alias<'a>>,
}

#[derive(Debug)]
pub(crate) struct Alias<'a> {
    pub line: u32,
    pub name: &'a str,
    pub target: &'a str,
}

#[derive(Debug, Default)]
pub(crate) struct Function<'a> {
    pub line: u32,
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_block: Option<Dim3>,
    pub required_block: Option<Dim3>,
    pub required_cluster: Option<Dim3>,
    pub needs_clusters: bool,
    pub max_cluster_blocks: Option<u32>,
    /// The line of `.blocksareclusters`.
    pub blocks_are_clusters: Option<u32>,
    pub max_registers: Option<u32>,
    pub min_resident_blocks: Option<u32>,
    pub body: Option<Vec<Statement<'a>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Register,
    Parameter,
    Local,
    Shared,
    Global,
    Constant,
    /// A texture, sampler or surface.
    Opaque,
}

#[derive(Debug)]
pub(crate) struct Variable<'a> {
    pub line: u32,
    pub name: &'a str,
    pub storage: Storage,
    pub external: bool,
    pub managed: bool,
    pub element: Type,
    /// The `n` of `.vn`, or 1.
    pub vector: u32,
    pub alignment: u32,
    /// Its whole size, which is 0 for an array of unstated length.
    pub bytes: u64,
    /// The `n` of `name<n>`, which declares `n` registers.
    pub family: Option<u32>,
    pub initializer: Initializer<&'a str>,
}

/// The parts of a variable that do not start as zero. `S` names a symbol.
#[derive(Debug)]
pub(crate) struct Initializer<S> {
    /// Offsets, each with the bytes that start there.
    pub runs: Vec<(u64, Vec<u8>)>,
    pub addresses: Vec<Relocation<S>>,
}

impl<S> Default for Initializer<S> {
    fn default() -> Self {
        Self { runs: Vec::new(), addresses: Vec::new() }
    }
}

/// Some bytes of a symbol's address, as the initial value of part of a variable.
#[derive(Debug)]
pub(crate) struct Relocation<S> {
    pub offset: u64,
    pub symbol: S,
    pub addend: i64,
    pub bytes: std::ops::Range<usize>,
}

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    Instruction(Instruction<'a>),
    Label {
        line: u32,
        name: &'a str,
    },
    Declaration(Box<Variable<'a>>),
    Block(Vec<Statement<'a>>),
    /// `.branchtargets`, `.calltargets`, or (with no members) `.callprototype`.
    Targets {
        line: u32,
        name: &'a str,
        members: Vec<&'a str>,
    },
    /// `.loc`
    Source {
        position: SourcePosition,
        inlined_at: Option<SourcePosition>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SourcePosition {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug)]
pub(crate) struct Instruction<'a> {
    pub line: u32,
    /// The predicate after `@`, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    pub mnemonic: Cow<'a, str>,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Debug)]
pub(crate) enum Operand<'a> {
    /// A register, variable, function or label, with any suffix such as `.x`.
    Name(&'a str),
    /// `!name`
    Not(&'a str),
    /// `-name`
    Minus(&'a str),
    /// `name + offset`
    Offset(&'a str, i64),
    /// `name[index]`
    Element(&'a str, i64),
    Literal(Literal),
    /// `[name + offset]`, or `[offset]` with an empty name.
    Address(&'a str, i64),
    /// `{a, b}`
    Vector(Box<[Operand<'a>]>),
    /// `(a, b)`, in a call.
    List(Box<[Operand<'a>]>),
    /// `a|b`
    Pair(Box<[Operand<'a>; 2]>),
    /// `_`
    Sink,
    /// `[map, coordinates]` or `[texture, sampler, coordinates]`. The first is an [`Address`](Self::Address).
    Coordinates(Box<[Operand<'a>]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Literal {
    Signed(i64),
    Unsigned(u64),
    /// The exact bits of an `f32`.
    Single(u32),
    Double(f64),
}

impl Literal {
    pub(crate) fn is_nan(self) -> bool {
        match self {
            Self::Single(bits) => f32::from_bits(bits).is_nan(),
            Self::Double(value) => value.is_nan(),
            Self::Signed(_) | Self::Unsigned(_) => false,
        }
    }

    pub(crate) fn integer(self) -> Option<u64> {
        match self {
            Self::Signed(value) => Some(value as u64),
            Self::Unsigned(value) => Some(value),
            Self::Single(_) | Self::Double(_) => None,
        }
    }

    /// Its bits as a value `bits` wide, or `None` for a float of a width that has no literals.
    pub(crate) fn encode(self, bits: u32) -> Option<u64> {
        match (self, bits) {
            // `ptxas` does not convert a `0f` literal to double precision: it keeps the bits.
            (Self::Single(value), 32 | 64) => Some(value.into()),
            (Self::Double(value), 32) => Some((value as f32).to_bits().into()),
            (Self::Double(value), 64) => Some(value.to_bits()),
            (_, 1) => self.integer().map(|value| u64::from(value != 0)),
            _ => self.integer(),
        }
    }
}
