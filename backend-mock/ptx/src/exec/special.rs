//! The special registers that differ between threads.

use super::ActiveLanes;
use crate::ir::Special;
use crate::lanes::{LaneMask, Slot, VectorRegister};

/// How far a warp's clock goes on with each of its instructions, in cycles or in nanoseconds. It is
/// generous, so that a kernel that waits for the clock does not wait long.
const TICKS_PER_INSTRUCTION: u64 = 64;

#[inline(always)]
pub(super) fn read(active: &mut ActiveLanes<'_>, result: Slot, register: Special, lanes: LaneMask) {
    let cluster = |axis: usize| active.context.launch.cluster.axes()[axis];
    let value = match register {
        Special::Thread(axis) => active.context.launch.thread_ids[active.warp.number][axis],
        Special::Block(axis) => VectorRegister::splat(active.block.position[axis]),
        Special::Cluster(axis) => {
            VectorRegister::splat(active.block.position[axis] / cluster(axis))
        }
        Special::BlockInCluster(axis) => {
            VectorRegister::splat(active.block.position[axis] % cluster(axis))
        }
        Special::RankInCluster => VectorRegister::splat(active.rank_in_cluster()),
        Special::Lane => VectorRegister::from_fn(|lane| lane as u32),
        Special::Warp => VectorRegister::splat(active.warp.number as u32),
        Special::Multiprocessor => VectorRegister::splat(
            active.block.index % active.context.launch.options.limits.multiprocessors.max(1),
        ),
        Special::ActiveMask => active.warp.parts.active_masks(lanes),
        Special::LaneMask { below, own, above } => VectorRegister::from_fn(|lane| {
            let (bit, all_if) = (1u32 << lane, |wanted| u32::from(wanted).wrapping_neg());
            (bit - 1) & all_if(below) | bit & all_if(own) | !(bit | (bit - 1)) & all_if(above)
        }),
        Special::Clock => {
            let now =
                active.warp.instructions * TICKS_PER_INSTRUCTION + active.warp.nanoseconds_slept;
            active.counters.clock_reads += 1;
            active.write(result.plus(1), &VectorRegister::splat((now >> 32) as u32), lanes);
            VectorRegister::splat(now as u32)
        }
    };
    active.write(result, &value, lanes);
}
