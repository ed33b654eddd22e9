//! How a warp holds values: lane by lane, so that one instruction is one vector loop.
//!
//! A *lane* is one thread's place in its warp, and a *word* is 32 bits. A [`VectorRegister`] has a
//! word for each lane. A 64-bit value takes two, low word first; a predicate, an 8-bit or a 16-bit
//! value sits in the low bits of one.

mod affine;
mod block_file;
mod mask;
mod register_file;
pub(crate) mod simd;
mod thread_mask;
mod value;

use std::cell::Cell;

pub(crate) use affine::{Affine, extremes};
pub(crate) use block_file::{BlockFile, Cells, Destination, Row, Writers};
pub(crate) use mask::LaneMask;
pub(crate) use register_file::{RegisterFile, RegisterFilter, Slot};
pub(crate) use simd::{Wide, with_widest as widest};
pub(crate) use thread_mask::{MAX_WARPS, ThreadMask};
pub(crate) use value::{Carry, LaneValue, ValueType, Words};

/// The number of threads in a warp.
pub(crate) const WARP: usize = 32;

/// The lanes in a *run*: a quarter of a warp.
pub(crate) const RUN: usize = 8;

/// One 32-bit word for each lane of a warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, align(64))]
pub(crate) struct VectorRegister(pub [u32; WARP]);

impl VectorRegister {
    pub(crate) const ZERO: Self = Self::splat(0);

    #[inline(always)]
    pub(crate) const fn splat(word: u32) -> Self {
        Self([word; WARP])
    }

    #[inline(always)]
    pub(crate) fn from_fn(mut word: impl FnMut(usize) -> u32) -> Self {
        let mut vector = Self::ZERO;
        for lane in 0..WARP {
            vector.0[lane] = word(lane);
        }
        vector
    }

    #[inline(always)]
    pub(crate) fn is_zero(&self) -> bool {
        simd::is_zero(self)
    }

    /// The lanes in which it holds as a predicate.
    #[inline(always)]
    pub(crate) fn true_lanes(&self, wide: Option<Wide>) -> LaneMask {
        LaneMask(simd::low_bits(wide, self))
    }

    /// The lanes whose words are their run's start plus their own step.
    #[inline(always)]
    pub(crate) fn lanes_on(
        &self,
        wide: Option<Wide>,
        starts: [u32; WARP / RUN],
        steps: &Self,
    ) -> LaneMask {
        LaneMask(simd::lanes_on(wide, self, starts, steps))
    }

    /// Takes it for an 8 × 8 matrix of 16-bit elements, and transposes that.
    #[inline(always)]
    pub(crate) fn transposed_halves(self) -> Self {
        // Each riffle rotates the six bits of the elements' numbers by one place.
        simd::riffled(simd::riffled(simd::riffled(self)))
    }

    /// The words of one that is shared.
    #[inline(always)]
    pub(crate) fn lanes_of(cell: &Cell<Self>) -> &[Cell<u32>; WARP] {
        // SAFETY: it is just those words, and a cell is laid out as what it holds.
        unsafe { &*cell.as_ptr().cast() }
    }

    /// Takes the words of `lanes` from `other` and keeps the rest.
    #[inline(always)]
    pub(crate) fn blend(&mut self, other: &Self, lanes: LaneMask) {
        if lanes == LaneMask::ALL {
            *self = *other;
            return;
        }
        let chosen = lanes.spread();
        *self = Self::from_fn(|i| other.0[i] & chosen.0[i] | self.0[i] & !chosen.0[i]);
    }
}
