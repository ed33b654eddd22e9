//! Sets of a block's threads.

use super::{LaneMask, WARP};

/// The most warps that a block has.
pub(crate) const MAX_WARPS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadMask {
    /// A bit for each warp that has any.
    warps: LaneMask,
    lanes: [LaneMask; MAX_WARPS],
}

impl ThreadMask {
    /// The threads numbered below `count`.
    #[inline(always)]
    pub(crate) fn below(count: usize) -> Self {
        let warps = LaneMask::below(count.div_ceil(WARP));
        let mut lanes = warps.spread().0.map(LaneMask);
        if !count.is_multiple_of(WARP) {
            lanes[count / WARP] = LaneMask::below(count % WARP);
        }
        Self { warps, lanes }
    }

    /// Each warp that has any, with its lanes.
    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, LaneMask)> {
        self.warps.map(
            #[inline(always)]
            |warp| (warp, self.lanes[warp]),
        )
    }

    #[inline(always)]
    pub(crate) fn warps(&self) -> LaneMask {
        self.warps
    }

    #[inline(always)]
    pub(crate) fn lanes(&self, warp: usize) -> LaneMask {
        self.lanes[warp]
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.warps.is_empty()
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, warp: usize, lanes: LaneMask) {
        self.lanes[warp] = lanes;
        self.warps =
            (self.warps - LaneMask::only(warp)) | LaneMask(u32::from(lanes.0 != 0) << warp);
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, other: &Self) {
        self.warps |= other.warps;
        self.lanes.iter_mut().zip(other.lanes).for_each(|(own, other)| *own |= other);
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, other: &Self) {
        self.lanes.iter_mut().zip(other.lanes).for_each(|(own, other)| *own -= other);
        self.warps = LaneMask::from_fn(|warp| !self.lanes[warp].is_empty());
    }

    #[inline(always)]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.lanes.iter().zip(other.lanes).fold(0, |any, (own, other)| any | own.0 & other.0) != 0
    }
}
