//! How tensor-core instructions, which need the whole warp, are described to the engine.

use std::fmt;

use crate::lanes::Column;

/// A decoded `mma`, `wmma`, `ldmatrix`, `stmatrix` or `movmatrix`.
#[derive(Debug)]
pub(crate) enum MatrixInstruction {
    Compute(WarpOperation),
    Transfer(MatrixTransfer),
}

/// Fills the result columns from the argument columns.
pub(crate) type WarpFunction = Box<dyn Fn(&[Column], &mut [Column]) + Send + Sync>;

/// A computation from fragments to a fragment.
///
/// The first operand is the result and the others are arguments. Their registers are laid end to
/// end, in the order of the text, as one column each, or two (low half first) if 64 bits wide.
pub(crate) struct WarpOperation {
    /// The number of columns in each operand, the result first.
    pub columns: Vec<usize>,
    pub run: WarpFunction,
    /// Like `run`, on masks of undefined bits, which are followed by the arguments themselves. It is
    /// called only if some argument has any.
    pub spread: WarpFunction,
}

/// Where in memory one element of a lane's fragment is: at the address that lane `address_lane`
/// gave, plus `row` strides, plus `offset` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ElementPlace {
    pub address_lane: usize,
    pub row: u32,
    pub offset: u32,
}

/// A load or a store of a fragment. The engine takes the state space from the mnemonic.
///
/// The operands are `fragment, [address]` for a load and the reverse for a store, and then the
/// stride if `stride` allows one.
#[derive(Debug)]
pub(crate) struct MatrixTransfer {
    pub stores: bool,
    /// The size of the pieces that are moved: 1, 2, 4 or 8 bytes. Neighbours in memory that are
    /// neighbours in a register are best described as one piece.
    pub element_bytes: u32,
    /// For each piece of a fragment, from the low bits of its first register up, the place of that
    /// piece in each lane.
    pub places: Vec<[ElementPlace; 32]>,
    /// What the given addresses must be multiples of.
    pub alignment: u32,
    /// For `wmma`: the bits in one unit of the stride operand, and the stride if none is given.
    pub stride: Option<(u32, u32)>,
}

impl fmt::Debug for WarpOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WarpOperation({:?})", self.columns)
    }
}
