//! What a plan may trade for speed.

/// How engines are chosen. The default trusts the library's heuristics, and keeps full precision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// Whether to time the candidates for each region on the device, and keep the fastest.
    pub autotune: bool,
    /// Whether products of `f32` may round their inputs to 10 bits of mantissa, for tensor cores.
    /// The simulator then does so.
    pub tf32: bool,
    /// Whether to use only engines that give the same bits at every execution.
    pub deterministic: bool,
    /// The most bytes of workspace that one engine may use.
    pub workspace_limit: Option<u64>,
}

impl Options {
    /// Turns on [`autotune`](Self::autotune).
    #[must_use]
    pub fn with_autotuning(self) -> Self {
        Self { autotune: true, ..self }
    }

    /// Turns on [`tf32`](Self::tf32).
    #[must_use]
    pub fn with_tf32(self) -> Self {
        Self { tf32: true, ..self }
    }

    /// Turns on [`deterministic`](Self::deterministic).
    #[must_use]
    pub fn with_determinism(self) -> Self {
        Self { deterministic: true, ..self }
    }

    /// Sets [`workspace_limit`](Self::workspace_limit).
    #[must_use]
    pub fn with_workspace_limit(self, bytes: u64) -> Self {
        Self { workspace_limit: Some(bytes), ..self }
    }
}
