//! Chooses vector instructions at run time.
//!
//! LaneValue loops are plain Rust that the compiler vectorizes. On x86-64 they are compiled twice, for
//! the baseline and for AVX2 with FMA; elsewhere the baseline already has what they need.

use super::{LaneMask, RUN, VectorRegister, WARP};

/// Compiles a function for the wider instructions. Calling it is safe for whoever has a [`Wide`].
macro_rules! wide_fn {
    ($(#[$attribute:meta])* fn $($rest:tt)*) => {
        $(#[$attribute])*
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")
        )]
        unsafe fn $($rest)*
    };
}
pub(crate) use wide_fn;

/// Proof that this CPU has the wider vector instructions, or a baseline that needs none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wide(());

impl Wide {
    #[inline(always)]
    pub(crate) fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            static PRESENT: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
                has!("avx2")
                    && has!("fma")
                    && has!("f16c")
                    && has!("bmi1")
                    && has!("bmi2")
                    && has!("lzcnt")
                    && has!("popcnt")
            });
            PRESENT.then_some(Self(()))
        }
        #[cfg(not(target_arch = "x86_64"))]
        Some(Self(()))
    }

    /// Runs `work`, compiled for the wider instructions as far as it is inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        wide_fn! {
            #[inline(never)]
            fn widened<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
        }
        // SAFETY: only `detect` makes a `Wide`, after finding each of those features.
        unsafe { widened(work) }
    }
}

/// Runs a block with the best instructions at hand, as far as what it calls is inlined. It may take an
/// `Option<Wide>` that says which those are, and is a constant in each version.
macro_rules! with_widest {
    ($work:block) => {
        $crate::lanes::simd::widest(
            #[inline(always)]
            || $work,
        )
    };
    (|$wide:ident| $work:expr) => {
        $crate::lanes::simd::choose(
            #[inline(always)]
            |$wide| $work,
        )
    };
}
pub(crate) use with_widest;

/// Like [`with_widest`], for a closure that is marked `#[inline(always)]`.
#[inline(always)]
pub(crate) fn widest<R>(work: impl FnOnce() -> R) -> R {
    choose(
        #[inline(always)]
        |_| work(),
    )
}

/// The same, for a closure that is told which instructions it has.
#[inline(always)]
pub(crate) fn choose<R>(work: impl FnOnce(Option<Wide>) -> R) -> R {
    /// Kept apart, so that its stack frame is not set up on the way to the other version.
    #[inline(never)]
    fn baseline<R>(work: impl FnOnce(Option<Wide>) -> R) -> R {
        work(None)
    }
    match Wide::detect() {
        Some(wide) => wide.run(
            #[inline(always)]
            || work(Some(wide)),
        ),
        None => baseline(work),
    }
}

/// A bit for each lane, whose word is all ones or all zeros.
#[inline(always)]
pub(super) fn sign_bits(vector: &VectorRegister) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and any 128 bytes are eight valid vectors.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_movemask_epi8, _mm_packs_epi16, _mm_packs_epi32};
        let [a, b, c, d, e, f, g, h] = std::mem::transmute::<VectorRegister, [__m128i; 8]>(*vector);
        let low = _mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d));
        let high = _mm_packs_epi16(_mm_packs_epi32(e, f), _mm_packs_epi32(g, h));
        (_mm_movemask_epi8(low) | _mm_movemask_epi8(high) << 16) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..).zip(vector.0).fold(0, |bits, (lane, word)| bits | word & 1 << lane)
}

/// A bit for each lane whose word is its run's start plus its own step. Compilers make a mixture of scalar
/// and vector code of the formula.
#[inline(always)]
pub(super) fn lanes_on(
    wide: Option<Wide>,
    vector: &VectorRegister,
    starts: [u32; WARP / RUN],
    steps: &VectorRegister,
) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if wide.is_some() {
        // SAFETY: `wide` proves AVX2, and any 128 bytes are four valid vectors.
        unsafe {
            use std::arch::x86_64::{
                __m256i, _mm256_add_epi32, _mm256_cmpeq_epi32, _mm256_set1_epi32,
            };
            let mut runs = std::mem::transmute::<VectorRegister, [__m256i; 4]>(*vector);
            let steps = std::mem::transmute::<VectorRegister, [__m256i; 4]>(*steps);
            for run in 0..4 {
                let expected = _mm256_add_epi32(_mm256_set1_epi32(starts[run] as i32), steps[run]);
                runs[run] = _mm256_cmpeq_epi32(runs[run], expected);
            }
            return wide_sign_bits(runs);
        }
    }
    let _ = wide;
    let is_on = |lane: usize| vector.0[lane] == starts[lane / RUN].wrapping_add(steps.0[lane]);
    LaneMask::from_fn(is_on).0
}

/// The lowest bit of each lane's word.
#[inline(always)]
pub(super) fn low_bits(wide: Option<Wide>, vector: &VectorRegister) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if wide.is_some() {
        // SAFETY: `wide` proves AVX2, and any 128 bytes are four valid vectors.
        unsafe {
            use std::arch::x86_64::{__m256i, _mm256_slli_epi32};
            let mut runs = std::mem::transmute::<VectorRegister, [__m256i; 4]>(*vector);
            for run in &mut runs {
                *run = _mm256_slli_epi32::<31>(*run);
            }
            return wide_sign_bits(runs);
        }
    }
    let _ = wide;
    LaneMask::from_fn(|lane| vector.0[lane] & 1 != 0).0
}

/// The highest bit of each word.
///
/// # Safety
/// The processor has AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn wide_sign_bits([a, b, c, d]: [std::arch::x86_64::__m256i; 4]) -> u32 {
    use std::arch::x86_64::{_mm256_movemask_epi8, _mm256_packs_epi16, _mm256_packs_epi32};
    use std::arch::x86_64::{_mm256_permutevar8x32_epi32, _mm256_setr_epi32};
    // SAFETY: the caller has promised it.
    unsafe {
        let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        // Packing works within each half of a vector.
        let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        _mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, order)) as u32
    }
}

/// Interleaves the first 32 of its 16-bit elements with the others, which compilers would do one by one.
#[inline(always)]
pub(super) fn riffled(vector: VectorRegister) -> VectorRegister {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and any 128 bytes are eight valid vectors.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_unpackhi_epi16 as high, _mm_unpacklo_epi16 as low};
        let [a, b, c, d, e, f, g, h] = std::mem::transmute::<VectorRegister, [__m128i; 8]>(vector);
        let rows = [
            low(a, e),
            high(a, e),
            low(b, f),
            high(b, f),
            low(c, g),
            high(c, g),
            low(d, h),
            high(d, h),
        ];
        std::mem::transmute::<[__m128i; 8], VectorRegister>(rows)
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let half = |number: usize| vector.0[number / 2] >> (number % 2 * 16) & 0xffff;
        VectorRegister::from_fn(|lane| half(lane) | half(WARP + lane) << 16)
    }
}

/// Compilers tend to make scalar code of a fold that would say the same.
#[inline(always)]
pub(super) fn is_zero(vector: &VectorRegister) -> bool {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and any 128 bytes are eight valid vectors.
    unsafe {
        use std::arch::x86_64::{
            __m128i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_or_si128 as or, _mm_setzero_si128,
        };
        let [a, b, c, d, e, f, g, h] = std::mem::transmute::<VectorRegister, [__m128i; 8]>(*vector);
        let any = or(or(or(a, c), or(e, g)), or(or(b, d), or(f, h)));
        _mm_movemask_epi8(_mm_cmpeq_epi8(any, _mm_setzero_si128())) == 0xffff
    }
    #[cfg(not(target_arch = "x86_64"))]
    vector.0.iter().all(|&word| word == 0)
}

/// Has the processor start to bring `address` into its cache, if it can be asked to. Any will do.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
