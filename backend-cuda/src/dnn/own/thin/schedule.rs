//! How the blocks and warps of a launch share a product. `job.cuh` explains the fields.

use bytemuck::{Pod, Zeroable};
use twinhal::{Launch, Limits};

use super::super::job::{Divisor, Job};
use super::super::max_shared_bytes;
use super::super::nest::WARP;

const BLOCK: usize = 512;
const BLOCK_WARPS: usize = BLOCK / WARP;
pub(super) const LINES: usize = 16;
pub(super) const LINE: usize = 128;
pub(super) const BAND: usize = 16;

const MAX_PARTIAL_BYTES: usize = 16 << 10;
/// A larger left operand is worth copying only if a block reads it more than once.
const SMALL_LEFT_BYTES: usize = 32 << 10;
/// It puts neighbouring rows in different banks.
const ROW_PADDING: usize = 64;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Thin {
    pub(super) job: Job,
    pub(super) next_weights: [u64; 2],
    pub(super) has_constant_weights: u32,
    pub(super) terms: u32,
    pub(super) left_pitch: u32,
    pub(super) weight_pitch: u32,
    pub(super) column_bytes: u32,
    pub(super) group: Divisor,
    pub(super) groups: u32,
    pub(super) spans: u32,
    pub(super) span_shift: u32,
    pub(super) norm_scale: u32,
    pub(super) norm_bias: u32,
    pub(super) first_operand: u32,
    pub(super) end_operand: u32,
    pub(super) width: u32,
    pub(super) partner: u32,
    row_shift: u32,
    split: u32,
    steps: u32,
    rounds: u32,
    batch: u32,
    stages: u32,
    stage_bytes: u32,
    partial_offset: u32,
    staged_offset: u32,
    staged_pitch: u32,
    padded_terms: u32,
}

impl Thin {
    /// Fills in the private fields from the others, unless shared memory is too small.
    pub(super) fn schedule(&mut self, limits: &Limits) -> Option<Launch> {
        let [rows, columns, width] =
            [self.job.rows, self.job.columns, self.width].map(|n| n as usize);
        let (bands, band) = (rows.div_ceil(BAND), rows.min(BAND).next_power_of_two());
        let (tiles, steps) = (columns.div_ceil(width), (self.column_bytes as usize).div_ceil(LINE));
        let blocks = (limits.multiprocessors as usize / bands).clamp(1, tiles);
        let own_tiles = tiles.div_ceil(blocks);

        // The tiles in a round: as many as leave the warps the fewest steps.
        let max_tiles = BLOCK / (width * band);
        let choices = (0..=BLOCK_WARPS.ilog2()).rev().map(|power| 1 << power);
        let cost =
            |&at_once: &usize| own_tiles.div_ceil(at_once) * steps.div_ceil(BLOCK_WARPS / at_once);
        let at_once = choices.filter(|&at_once| at_once <= max_tiles).min_by_key(cost)?;
        let (rounds, round_bytes) =
            (own_tiles.div_ceil(at_once), BLOCK_WARPS * band * LINES * size_of::<f32>());
        let batch = rounds.min(max_tiles / at_once).min(MAX_PARTIAL_BYTES / round_bytes);
        (self.row_shift, self.split) = (band.ilog2(), (BLOCK_WARPS / at_once).ilog2());
        [self.steps, self.rounds, self.batch] =
            [steps.div_ceil(1 << self.split), rounds, batch].map(|n| n as u32);

        let room = max_shared_bytes(limits) as usize;
        let shared = self.divide_shared_memory(room, batch * round_bytes, own_tiles > 1)?;
        Some(Launch::new((blocks as u32, bands as u32), BLOCK as u32).shared(shared as u32))
    }

    /// Returns the bytes that it has used.
    fn divide_shared_memory(
        &mut self,
        room: usize,
        partial_bytes: usize,
        rereads_left: bool,
    ) -> Option<usize> {
        let step_terms =
            (LINE as u64 * u64::from(self.terms) / u64::from(self.column_bytes)) as u32;
        self.padded_terms = self.terms.next_multiple_of(step_terms);
        let norm_rows =
            [self.norm_scale, self.norm_bias].iter().filter(|&&input| input > 0).count();
        let (rows, pitch) =
            (BAND.min(self.job.rows as usize), 2 * self.padded_terms as usize + ROW_PADDING);
        let left_bytes = (rows + norm_rows) * pitch;
        let must_stage = norm_rows > 0 || self.padded_terms > self.terms;
        let should_stage = must_stage || rereads_left || left_bytes <= SMALL_LEFT_BYTES;

        let stage_bytes = LINES * (LINE + self.spans as usize * size_of::<f32>());
        let before_left = |stages: usize| BLOCK_WARPS * stages * stage_bytes + partial_bytes;
        let total =
            |(is_staged, stages)| before_left(stages) + if is_staged { left_bytes } else { 0 };
        // Unpacking is slow enough that two stages keep ahead of it, and they start sooner.
        let is_allowed = |&(is_staged, stages): &(bool, usize)| {
            (stages == 2 || self.spans == 0) && if is_staged { should_stage } else { !must_stage }
        };
        let choices = [(true, 4), (true, 2), (false, 4), (false, 2)].into_iter();
        let (is_staged, stages) =
            choices.filter(is_allowed).find(|&choice| total(choice) <= room)?;

        (self.stages, self.stage_bytes) = (stages as u32, stage_bytes as u32);
        self.staged_offset = before_left(stages) as u32;
        self.partial_offset = self.staged_offset - partial_bytes as u32;
        self.staged_pitch = if is_staged { pitch as u32 } else { 0 };
        Some(total((is_staged, stages)))
    }
}
