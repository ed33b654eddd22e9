//! What runs in lockstep at one time: a block, or several small ones that have nothing of their own.
//!
//! Blocks with no shared memory and no barrier differ only in their index. Neighbours along the grid's x axis then run as
//! the planes of one larger block, so that more warps share each dispatch.

use crate::exec::PreparedLaunch;
use crate::isa::Dim3;
use crate::lanes::{Affine, MAX_WARPS, ThreadMask, VectorRegister, WARP};

/// The most registers of single warps that a gang may have, so that those in use stay in the host's first cache.
const MAX_REGISTERS: usize = 512;
/// There are enough gangs left for the cores to share.
const MIN_GANGS: u32 = 32;

#[derive(Debug)]
pub(crate) struct Gangs {
    /// How many blocks each has, unless it ends a row of the grid.
    size: u32,
    grid: Dim3,
    /// That of its threads, taken as one block.
    pub(super) shape: Dim3,
    /// Where the last of those is.
    pub(super) last: [u32; 3],
    /// Where each warp's are.
    pub(super) thread_ids: Vec<[VectorRegister; 3]>,
    pub(super) all: ThreadMask,
}

/// One of them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gang {
    /// The index of its first block, and where that is.
    pub first_block: u32,
    position: [u32; 3],
    pub threads: usize,
}

impl Gangs {
    pub(crate) fn of(launch: &PreparedLaunch) -> Self {
        let (kernel, warps, grid) = (&launch.kernel.linked, launch.thread_ids.len(), launch.grid);
        let may_join = launch.shared_bytes == 0
            && !kernel.lockstep_plan().has_barrier
            && launch.block.z == 1
            && launch.threads.is_multiple_of(WARP);
        let most = MAX_WARPS.min(MAX_REGISTERS / kernel.routines[0].registers) / warps;
        let size = if may_join {
            (most as u32).min(grid.x).min(grid.count() as u32 / MIN_GANGS).max(1)
        } else {
            1
        };
        let shape = Dim3 { z: launch.block.z * size, ..launch.block };
        let in_plane = |plane: u32| {
            let raised = move |z: VectorRegister| VectorRegister::from_fn(|lane| z.0[lane] + plane);
            launch.thread_ids.iter().map(move |&[x, y, z]| [x, y, raised(z)])
        };
        let (thread_ids, all) =
            ((0..size).flat_map(in_plane).collect(), ThreadMask::below(shape.count() as usize));
        Self { size, grid, shape, last: shape.axes().map(|extent| extent - 1), thread_ids, all }
    }

    fn grid_of_gangs(&self) -> Dim3 {
        Dim3 { x: self.grid.x.div_ceil(self.size), ..self.grid }
    }

    /// How many warps each has.
    pub(crate) fn warps(&self) -> usize {
        self.thread_ids.len()
    }

    pub(crate) fn count(&self) -> u32 {
        self.grid_of_gangs().count() as u32
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u32) -> Gang {
        let [x, y, z] = self.grid_of_gangs().position(index).axes();
        let blocks = self.size.min(self.grid.x - x * self.size);
        Gang {
            first_block: (z * self.grid.y + y) * self.grid.x + x * self.size,
            position: [x * self.size, y, z],
            threads: (self.shape.count() as u32 / self.size * blocks) as usize,
        }
    }

    /// `%tid` along an axis.
    #[inline(always)]
    pub(super) fn thread_index(&self, axis: usize) -> Affine {
        let step = |along: usize| u32::from(along == axis && self.last[along] > 0);
        Affine([0, step(0), step(1), if self.size == 1 { step(2) } else { 0 }])
    }

    /// `%ctaid` along an axis.
    #[inline(always)]
    pub(super) fn block_index(&self, gang: Gang, axis: usize) -> Affine {
        Affine([gang.position[axis], 0, 0, u32::from(axis == 0 && self.size > 1)])
    }

    /// The number that a gang's `warp` has in its own block.
    pub(super) fn warp_in_block(&self, warp: usize) -> usize {
        warp % (self.thread_ids.len() / self.size as usize)
    }

    #[inline(always)]
    pub(super) fn position(&self, warp: usize, lane: usize) -> [u32; 3] {
        let [x, y, z] = &self.thread_ids[warp];
        [x.0[lane], y.0[lane], z.0[lane]]
    }

    /// Whether each thread's address is so many `bytes` after that of the one before.
    #[inline(always)]
    pub(super) fn is_dense(
        &self,
        Affine([_, along_x, along_y, along_z]): Affine,
        bytes: u32,
    ) -> bool {
        let Dim3 { x, y, z } = self.shape;
        (x == 1 || along_x == bytes)
            && (y == 1 || along_y == bytes * x)
            && (z == 1 || along_z == bytes * x * y)
    }
}
