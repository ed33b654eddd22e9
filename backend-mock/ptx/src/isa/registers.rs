//! How many threads a multiprocessor's registers have room for.

const MAX_BLOCK_THREADS: u32 = 1024;

/// The registers are in four parts, one for each warp scheduler.
const PARTS: u32 = 4;
const REGISTERS_PER_PART: u32 = 16 << 10;
/// A thread's registers are allocated in multiples of this.
const ALLOCATION_UNIT: u32 = 8;

/// The most threads resident on one multiprocessor, in whole warps, if each has so many `registers`.
pub(crate) fn max_resident_threads(registers: Option<u32>) -> u32 {
    registers.map_or(u32::MAX, |each| {
        let warps =
            REGISTERS_PER_PART / (32 * ALLOCATION_UNIT) / each.div_ceil(ALLOCATION_UNIT).max(1);
        PARTS * warps * 32
    })
}

/// The most threads in a block, if each has so many `registers`.
pub fn max_block_threads(registers: Option<u32>) -> u32 {
    max_resident_threads(registers).min(MAX_BLOCK_THREADS)
}

/// The most registers that each of so many resident `threads` can have.
pub(crate) fn max_registers(threads: u64) -> u32 {
    (1..=32)
        .rev()
        .map(|units| 8 * units)
        .find(|&each| u64::from(max_resident_threads(Some(each))) >= threads)
        .unwrap_or(8)
}
