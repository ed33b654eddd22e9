//! The instructions of a *warpgroup*: four neighbouring warps, of which the first is a multiple of four.

use super::{Access, Summation};
use crate::isa::Type;
use crate::lanes::Slot;

pub(crate) const WARPS_IN_WARPGROUP: usize = 4;

#[derive(Clone, Debug)]
pub(crate) enum Warpgroup {
    Multiply(WarpgroupMultiply),
    Fence,
    Commit,
    /// Waits until no more than so many committed groups of products are running.
    Wait(u32),
    /// Linking puts this before an instruction that may name a running product's accumulators.
    Touch(Accumulators),
    /// `setmaxnreg`.
    SetRegisters {
        count: u32,
        increases: bool,
    },
}

/// Names the accumulators of some products, by their first register before registers are allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Accumulators(pub u32);

/// `wgmma.mma_async`.
#[derive(Clone, Debug)]
pub(crate) struct WarpgroupMultiply {
    pub form: WarpgroupForm,
    pub accumulators: Accumulators,
    /// The same registers, as they are read and as they are written.
    pub addends: Vec<Slot>,
    pub results: Vec<Slot>,
    /// The words of a fragment, or the two of a descriptor.
    pub a: Vec<Slot>,
    /// The two words of a descriptor.
    pub b: [Slot; 2],
    /// The positions of a sparse `A`'s elements.
    pub metadata: Slot,
    /// The predicate that says whether the product is added to the accumulators, or replaces them.
    pub accumulates: Slot,
    /// Stands for the reads of shared memory.
    pub reads: Access,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WarpgroupForm {
    pub columns: usize,
    /// Of the elements of `D`, `A` and `B`.
    pub types: [Type; 3],
    pub summation: Summation,
    /// If `A` is sparse, which lanes have the metadata.
    pub selector: Option<u32>,
    pub negates: bool,
    /// For `A` and `B`, whether neighbours in memory differ in the index that is not summed over.
    pub transposed: [bool; 2],
}
