//! What `twinhal exec` tells the libraries in its command's processes.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use twinhal_machine::{Config, DeviceProperties};
use twinhal_ptx::{Allow, Checks};

use crate::probes::Probes;

/// How long kernels may all be blocked, or a load may wait for a host function, before that is a hang.
const PATIENCE: Duration = Duration::from_secs(10);

/// The machine that each process gets. Only the same build of the libraries reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The number of devices.
    pub devices: usize,
    /// What each of them is.
    pub properties: DeviceProperties,
    /// Decides the order of streams and warps, and the garbage in unwritten memory.
    pub seed: u64,
    /// Which checks run.
    pub checks: CheckSet,
    /// The findings to keep quiet about, as [`Allow::parse`] reads them.
    pub allow: Vec<String>,
    /// Replaces the machine's own budget for a block.
    pub instruction_budget: Option<u64>,
    /// What else observes kernels.
    pub probes: Probes,
    /// The file in which the processes leave the run's [`Verdict`](crate::Verdict).
    pub verdict: Option<PathBuf>,
}

/// A choice of checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckSet {
    /// [`Checks::ALL`], and the order of the host's calls.
    All,
    /// The same with [`Checks::STRICT`].
    Strict,
    /// Only what a GPU would report, and hangs.
    None,
}

impl Default for Settings {
    fn default() -> Self {
        let Config { devices, properties, seed, .. } = Config::default();
        let (checks, instruction_budget, verdict) = (CheckSet::All, None, None);
        let (allow, probes) = Default::default();
        Self { devices, properties, seed, checks, allow, instruction_budget, probes, verdict }
    }
}

impl Settings {
    const VARIABLE: &str = "TWINHAL_EXEC";

    /// The name and the value of the environment variable that passes them on.
    pub fn to_variable(&self) -> serde_json::Result<(&'static str, String)> {
        Ok((Self::VARIABLE, serde_json::to_string(self)?))
    }

    /// Those of this process.
    pub(crate) fn get() -> &'static Self {
        static SETTINGS: LazyLock<Settings> =
            LazyLock::new(|| match env::var(Settings::VARIABLE) {
                Ok(json) => {
                    serde_json::from_str(&json).expect("only `twinhal exec` sets TWINHAL_EXEC")
                }
                Err(_) => Settings::default(),
            });
        &SETTINGS
    }

    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default();
        (config.devices, config.properties) = (self.devices, self.properties.clone());
        (config.seed, config.patience) = (self.seed, PATIENCE);
        config.allow = self.allow.iter().map(|text| Allow::parse(text)).collect();
        config.checks = match self.checks {
            CheckSet::All => Checks::ALL,
            CheckSet::Strict => Checks::STRICT,
            CheckSet::None => Checks::NONE,
        };
        config.instruction_budget = self.instruction_budget.unwrap_or(config.instruction_budget);
        (config.checks_order, config.collect_findings, config.keep_output) = (true, true, true);
        config
    }
}
