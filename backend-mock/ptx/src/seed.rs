//! The one source of arbitrary choices: a hash of the seed and of what is being chosen.

/// Arbitrary bits that depend on nothing but `seed` and `subject` (the SplitMix64 finalizer).
#[inline]
pub(crate) fn arbitrary(seed: u64, subject: u64) -> u64 {
    let mut bits = seed.wrapping_add(subject.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// What word number `index` of some unwritten memory holds. A loop over these vectorizes.
#[inline(always)]
pub(crate) fn garbage(noise: u32, index: u32) -> u32 {
    (index ^ noise).wrapping_mul(0x9e37_79b1).rotate_left(15)
}
