//! The special registers that differ between threads.

use super::turn::Turn;
use crate::lanes::{Column, LaneMask, Slot};
use crate::program::Special;

/// How far a warp's clock goes on with each of its instructions, in cycles or in nanoseconds. It is
/// generous, so that a kernel that waits for the clock does not wait long.
const TICKS_PER_INSTRUCTION: u64 = 64;

impl Turn<'_, '_, '_> {
    #[inline(always)]
    pub(super) fn special(&mut self, result: Slot, register: Special, lanes: LaneMask) {
        let value = match register {
            Special::Thread(axis) => self.context.thread_ids[self.warp.number][axis],
            Special::Block(axis) => Column::splat(self.block.position[axis]),
            Special::Lane => Column::from_fn(|lane| lane as u32),
            Special::Warp => Column::splat(self.warp.number as u32),
            Special::Multiprocessor => {
                Column::splat(self.block.index % self.context.options.limits.multiprocessors.max(1))
            }
            Special::ActiveMask => Column::splat(lanes.0),
            Special::LaneMask { below, own, above } => Column::from_fn(|lane| {
                let (bit, all_if) = (1u32 << lane, |wanted| u32::from(wanted).wrapping_neg());
                (bit - 1) & all_if(below) | bit & all_if(own) | !(bit | (bit - 1)) & all_if(above)
            }),
            Special::Clock => {
                let now =
                    self.warp.instructions * TICKS_PER_INSTRUCTION + self.warp.nanoseconds_slept;
                self.machine.progress += 1;
                self.write(result.plus(1), &Column::splat((now >> 32) as u32), lanes);
                Column::splat(now as u32)
            }
        };
        self.write(result, &value, lanes);
    }
}
