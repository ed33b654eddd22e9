//! A short cut for the commonest access: a warp's lanes moving neighbouring words, in bounds, with
//! nothing for the other checks to note. Anything else is left, untouched, to the general path.

use super::Flow;
use super::turn::Turn;
use crate::check::bounds::{Mutability, Request};
use crate::lanes::{Column, LaneMask, Slot, WARP};
use crate::memory::{GLOBAL_START, LINE, Line, ramp};
use crate::program::Access;
use crate::report::Space;

/// Where lane 0's word is, or would be.
enum Row {
    /// At the start of a line, and all lanes take part.
    Global(u64),
    Shared(u32),
}

impl Turn<'_, '_, '_> {
    /// Says whether the load has been done.
    #[inline(always)]
    pub(super) fn load_coalesced(&mut self, access: &Access, word: Slot, lanes: LaneMask) -> bool {
        let mut spare = Line::ZERO;
        let value = match self.row(access, lanes, false) {
            Some(Row::Global(address)) => self.machine.global.line(address, &mut spare).words(),
            Some(Row::Shared(address)) => self.block.shared.row(address).map(|row| Column(*row)),
            None => None,
        };
        let Some(value) = &value else { return false };
        self.write(word, value, lanes);
        true
    }

    /// Says whether the store has been done.
    #[inline(always)]
    pub(super) fn store_coalesced(
        &mut self,
        access: &Access,
        word: Slot,
        lanes: LaneMask,
    ) -> Flow<bool> {
        let Some(row) = self.row(access, lanes, true) else { return Ok(false) };
        let value =
            self.warp.registers.read(self.path.activation.base, &self.context.constants, word);
        match row {
            Row::Global(address) => self.machine.global.replace_line(address, value)?,
            Row::Shared(address) => {
                let Some(row) = self.block.shared.row(address) else { return Ok(false) };
                let mut column = Column(*row);
                column.blend(value, lanes);
                *row = column.0;
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn row(&self, access: &Access, lanes: LaneMask, writes: bool) -> Option<Row> {
        let shared = access.space == Some(Space::Shared);
        let is_plain = access.bytes == 4 && access.ordering.strength.scope().is_none();
        let is_watched = self.context.watches_accesses;
        if !is_plain || is_watched && (shared || writes) || !self.warp.registers.taints.is_empty() {
            return None;
        }
        let (low, steps) = (self.read(access.base), ramp(4));
        let start = low.0[lanes.lowest()].checked_sub(steps.0[lanes.lowest()])?;
        start.checked_add(4 * WARP as u32 - 1)?;
        if !LaneMask::from_fn(|lane| low.0[lane] == start.wrapping_add(steps.0[lane]))
            .includes(lanes)
        {
            return None;
        }
        let (row, range) = if shared {
            let address = start.wrapping_add(access.offset as u32);
            let at = |lane: usize| u64::from(address) + 4 * lane as u64;
            (
                address.is_multiple_of(4).then_some(Row::Shared(address))?,
                at(lanes.lowest())..at(lanes.highest() + 1),
            )
        } else if access.wide && lanes == LaneMask::ALL {
            let high = self.read(access.base.plus(1));
            let address =
                (u64::from(high.0[0]) << 32 | u64::from(start)).wrapping_add_signed(access.offset);
            let is_line = address >= GLOBAL_START
                && address.is_multiple_of(LINE as u64)
                && high.0.iter().fold(0, |any, word| any | word)
                    == high.0.iter().fold(!0, |all, word| all & word);
            (is_line.then_some(Row::Global(address))?, address..address.checked_add(LINE as u64)?)
        } else {
            return None;
        };
        let mutability =
            self.context.bounds.admit(&Request { site: access.site, shared, range, writes })?;
        (mutability == Mutability::Fixed || !is_watched).then_some(row)
    }
}
