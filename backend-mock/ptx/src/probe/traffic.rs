//! What a warp's access takes of a GPU's memory system: sectors of global memory, and passes through the banks of
//! shared memory.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::vectors::Neighbours;
use crate::exec::{ActiveLanes, Effect, MemoryAccess};
use crate::ir::{Matrix, Op};
use crate::isa::{SEGMENT_BYTES, Space};
use crate::lanes::{LaneMask, VectorRegister, WARP};
use crate::memory::SECTOR;

const BANKS: u32 = 32;
const BANK_BYTES: u32 = 4;

/// What some code has cost. These are counts, and not times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// The PTX instructions that warps have run.
    pub instructions: u64,
    /// The sum of the lanes that were active in each of those.
    pub active_lanes: u64,
    /// The accesses of warps to global memory.
    pub global_requests: u64,
    /// The sum of the 32-byte sectors that each of those has touched.
    pub global_sectors: u64,
    /// The same, had the bytes of each been side by side and aligned.
    pub ideal_sectors: u64,
    /// The accesses of warps to shared memory.
    pub shared_requests: u64,
    /// The extra passes that those have taken, as lanes needed different words of one bank.
    pub bank_conflicts: u64,
}

impl Cost {
    /// The lanes that were active in an instruction, on average: up to 32.
    pub fn lanes_per_instruction(&self) -> f64 {
        self.active_lanes as f64 / self.instructions.max(1) as f64
    }

    /// The sectors of a request to global memory, on average. A warp that reads neighbouring floats takes 4.
    pub fn sectors_per_request(&self) -> f64 {
        self.global_sectors as f64 / self.global_requests.max(1) as f64
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.active_lanes += other.active_lanes;
        self.global_requests += other.global_requests;
        self.global_sectors += other.global_sectors;
        self.ideal_sectors += other.ideal_sectors;
        self.shared_requests += other.shared_requests;
        self.bank_conflicts += other.bank_conflicts;
    }
}

/// That of an access which `op` makes, if it goes through the load/store unit.
pub(super) fn of_access(
    op: &Op,
    access: &MemoryAccess<'_>,
    neighbours: &Neighbours,
) -> Option<Cost> {
    let span = access.span;
    let is_request = match op {
        Op::Load { .. } | Op::Store { .. } | Op::Atomic(_) => true,
        // The simulator reads the ragged end of a copy byte by byte.
        Op::CopyAsync(copy) => span.bytes == u32::from(copy.from.bytes),
        Op::Matrix(matrix) => {
            matches!(&**matrix, Matrix::Transfer { layout, .. } if layout.stride.is_some())
        }
        _ => false,
    };
    let sharing = match access.effect {
        Effect::Read => Sharing::WordsAndPasses,
        Effect::Write => Sharing::Words,
        Effect::Modify { .. } => Sharing::Nothing,
    };
    match span.space {
        _ if !is_request || access.access.space == Some(Space::Constant) => None,
        Space::Global => Some(global(&span.offsets, span.lanes, span.bytes, sharing)),
        Space::Shared => Some(shared(&span.offsets, span.lanes, neighbours.width(span)?, sharing)),
        _ => None,
    }
}

/// That of `ldmatrix` and `stmatrix`, in which each lane gives the address of a row.
pub(super) fn of_matrix_rows(active: &ActiveLanes<'_>, op: &Op) -> Option<Cost> {
    let Op::Matrix(matrix) = op else { return None };
    let Matrix::Transfer { layout, access, .. } = &**matrix else { return None };
    let rows = layout.places.len() * WARP * layout.element_bytes as usize / SEGMENT_BYTES;
    let base = active.read(access.base);
    let offsets = VectorRegister::from_fn(|lane| base.0[lane].wrapping_add(access.offset as u32));
    // Lanes that come early wait for the rest, which run it with them.
    (layout.stride.is_none() && active.path.lanes == active.warp.live)
        .then(|| shared(&offsets, LaneMask::below(rows), SEGMENT_BYTES as u32, Sharing::Words))
}

fn global(offsets: &VectorRegister, lanes: LaneMask, bytes: u32, sharing: Sharing) -> Cost {
    let (mut left, mut served, mut sectors) = (lanes, 0, 0);
    while !left.is_empty() {
        // Lanes that share nothing take turns at an address.
        let turn = firsts(offsets, left, bytes);
        served += turn.size() as u64;
        sectors += firsts(offsets, turn, SECTOR as u32).size() as u64;
        left = if sharing == Sharing::Nothing { left - turn } else { LaneMask::NONE };
    }
    let ideal_sectors = (served * u64::from(bytes)).div_ceil(SECTOR as u64);
    Cost { global_requests: 1, global_sectors: sectors, ideal_sectors, ..Cost::default() }
}

/// What lanes with one address share.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Nothing,
    Words,
    /// If they come in pairs, a pass also serves twice as many lanes of a wide access.
    WordsAndPasses,
}

/// A pass serves one word of each bank. Accesses of 8 or 16 bytes are served by halves or quarters of the warp.
fn shared(offsets: &VectorRegister, lanes: LaneMask, bytes: u32, sharing: Sharing) -> Cost {
    let width = bytes.max(BANK_BYTES);
    let are_paired = |distance: usize| {
        let agrees = |lane: usize| offsets.0[lane] == offsets.0[lane ^ distance];
        lanes.into_iter().all(|lane| !lanes.has(lane ^ distance) || agrees(lane))
    };
    let slots = BANKS * BANK_BYTES / width;
    let is_doubled = sharing == Sharing::WordsAndPasses && (are_paired(1) || are_paired(2));
    let group = (slots as usize) << u8::from(is_doubled);
    let conflicts = (0..WARP).step_by(group).map(|first| {
        let mut members = lanes & LaneMask::from_fn(|lane| (first..first + group).contains(&lane));
        if sharing != Sharing::Nothing {
            members = firsts(offsets, members, width);
        }
        let mut demand = [0_u64; BANKS as usize];
        members.for_each(|lane| demand[(offsets.0[lane] / width % slots) as usize] += 1);
        demand.into_iter().max().unwrap_or(0).saturating_sub(1)
    });
    Cost { shared_requests: 1, bank_conflicts: conflicts.sum(), ..Cost::default() }
}

/// The first of `lanes` to touch each aligned `unit` of bytes, which is a power of two.
fn firsts(offsets: &VectorRegister, mut lanes: LaneMask, unit: u32) -> LaneMask {
    let mut found = LaneMask::NONE;
    while !lanes.is_empty() {
        let first = lanes.lowest();
        found |= LaneMask::only(first);
        lanes -= LaneMask::from_fn(|lane| offsets.0[lane] ^ offsets.0[first] < unit);
    }
    found
}
