//! Chooses vector instructions at run time.
//!
//! Lane loops are plain Rust that the compiler vectorizes. On x86-64 they are compiled twice, for
//! the baseline and for AVX2 with FMA; elsewhere the baseline already has what they need.

/// Proof that this CPU has the wider vector instructions.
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
        None
    }

    /// Runs `work`, compiled for the wider instructions as far as it is inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
            fn widened<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: only `detect` makes a `Wide`, after finding each of these features.
            unsafe { widened(work) }
        }
        #[cfg(not(target_arch = "x86_64"))]
        work()
    }
}

/// Runs `work` with the best instructions at hand. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub(crate) fn widest<R>(work: impl FnOnce() -> R) -> R {
    match Wide::detect() {
        Some(wide) => wide.run(work),
        None => work(),
    }
}
