//! A function's code, registers, constants and stack frame.

use std::ops::Range;
use std::sync::Arc;

use super::{Binding, Instruction, Item, Pc, retarget};
use crate::error::Error;
use crate::lanes::{Slot, ValueType};

/// The local address of the running function's frame.
pub(crate) const FRAME: Slot = Slot::register(0);
/// The local address after the running function's frame and whatever it got from `alloca`.
pub(crate) const STACK: Slot = Slot::register(1);
pub(crate) const CARRY: Slot = Slot::register(2);
/// The number of registers above, which every function has.
pub(crate) const IMPLICIT_REGISTERS: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Body {
    pub code: Vec<Instruction>,
    /// What each constant [`Slot`] holds.
    pub constants: Vec<Constant>,
    /// For each register, the first of its *tuple*: the neighbours that hold one value together.
    pub tuple_starts: Vec<u32>,
    pub named: Vec<NamedRegister>,
    /// The registers that a thread may read before it assigns them. Empty until the function is linked.
    pub unassigned: Vec<Slot>,
    pub frame: FrameLayout,
    /// Present from decoding until its variables have been promoted to registers.
    pub depot: Option<Depot>,
    /// The first thing in the function that is not simulated.
    pub refusal: Option<Error>,
    /// Whether it has a `mapa`.
    pub maps_addresses: bool,
}

impl Body {
    pub(crate) fn register_count(&self) -> usize {
        self.tuple_starts.len()
    }

    /// Adds a tuple of so many registers.
    pub(crate) fn add_registers(&mut self, words: usize) -> Slot {
        let first = self.register_count();
        self.tuple_starts.resize(first + words, first as u32);
        Slot::register(first)
    }

    /// Adds a constant that is `words` long.
    pub(crate) fn add_constant(&mut self, value: ConstantValue, words: usize) -> Slot {
        let slot = Slot::constant(self.constants.len());
        self.constants.extend((0..words).map(|word| match word {
            0 | 1 => Constant { value, upper: word == 1 },
            _ => Constant { value: ConstantValue::Literal(0), upper: false },
        }));
        slot
    }

    pub(crate) fn constant(&self, slot: Slot) -> Option<Constant> {
        slot.is_constant().then(|| self.constants[slot.index()])
    }

    /// The whole of the literal that `slot` is a word of, if it is.
    pub(crate) fn literal(&self, slot: Slot) -> Option<u64> {
        match self.constant(slot)?.value {
            ConstantValue::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// Removes the instructions marked in `removed`. A branch to one goes to the next that is kept.
    pub(crate) fn remove_instructions(&mut self, removed: &[bool]) {
        if !removed.contains(&true) {
            return;
        }
        let mut kept = 0;
        let renumber = |&removed: &bool| {
            let pc = kept;
            kept += Pc::from(!removed);
            pc
        };
        let new_pcs: Vec<Pc> = removed.iter().map(renumber).collect();
        let mut removed = removed.iter();
        self.code.retain(|_| removed.next() == Some(&false));
        retarget(&mut self.code, &new_pcs);
    }
}

/// A scalar register of up to 64 bits that the PTX text declares.
#[derive(Clone, Debug)]
pub(crate) struct NamedRegister {
    /// Its name, or that of its family if it has a `number`.
    pub stem: Arc<str>,
    pub number: Option<u32>,
    pub bits: u32,
    pub slot: Slot,
    /// The instructions of its function before which it holds a value that is still needed. Empty
    /// until registers are allocated.
    pub live: Range<Pc>,
}

/// What a call needs to know of the function that it enters.
#[derive(Clone, Debug, Default)]
pub(crate) struct FrameLayout {
    pub parameters: Vec<Binding>,
    pub results: Vec<Binding>,
    /// The size of the frame in local memory.
    pub bytes: u32,
    /// The most that a variable or a parameter in it asks for.
    pub alignment: u32,
    /// The size and the alignment of its `.local` variables, packed as on a GPU.
    pub local_bytes: u32,
    pub local_alignment: u32,
    /// What a call takes of a GPU's stack. It is 0 until the function is linked.
    pub gpu_bytes: u32,
    /// The parts of the frame that a computed address may reach.
    pub variables: Vec<LocalVariable>,
}

#[derive(Clone, Debug)]
pub(crate) struct LocalVariable {
    pub name: String,
    pub range: Range<u32>,
}

/// `__local_depot`: the one local array in which nvcc and LLVM keep all of a function's variables
/// that are not in registers.
#[derive(Clone, Debug)]
pub(crate) struct Depot {
    /// Its offsets in the frame.
    pub range: Range<i64>,
    /// `%SPL`, which holds its local address.
    pub local: Slot,
    /// `%SP`, which holds its generic address.
    pub generic: Option<Slot>,
    /// The number of instructions, at the start of the function, that set those.
    pub prologue: usize,
}

/// One word of a value that is the same for every thread of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constant {
    pub value: ConstantValue,
    pub upper: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConstantValue {
    Literal(u64),
    /// An item's address in its own state space, plus an offset.
    Address(Item, i64),
    /// The argument at this offset among the kernel's parameters.
    Argument(u32, ValueType),
    BlockExtent(usize),
    GridExtent(usize),
    /// The blocks of a cluster along an axis, the clusters of the grid along one, and all the blocks of a cluster.
    ClusterExtent(usize),
    Clusters(usize),
    ClusterSize,
    HasExplicitClusters,
    Multiprocessors,
    DynamicSharedBytes,
    TotalSharedBytes,
    /// An address in [`RESERVED_SHARED`](super::RESERVED_SHARED).
    ReservedShared(u64),
    /// The upper or lower half of the address of the workspace that `grid.sync()` counts in.
    GridWorkspace {
        upper: bool,
    },
}
