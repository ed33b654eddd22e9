//! The options that choose a backend and a simulated GPU.

use std::path::Path;

use clap::ValueEnum;
use twinhal::Result;
use twinhal_mock::Profile;

use crate::file;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum BackendName {
    /// The simulator
    Mock,
    /// The first GPU
    Cuda,
}

#[derive(Debug, clap::Args)]
pub(crate) struct ProfileOption {
    /// The GPU to simulate: h100 (the default), a100, rtx-4090, t4, or a file from `twinhal doctor`
    #[arg(long, value_name = "GPU")]
    pub(crate) profile: Option<String>,
}

impl ProfileOption {
    pub(crate) fn load(&self) -> Result<Profile> {
        Ok(match self.profile.as_deref() {
            None | Some("h100") => Profile::h100(),
            Some("a100") => Profile::a100(),
            Some("rtx-4090") => Profile::rtx_4090(),
            Some("t4") => Profile::t4(),
            Some(path) => {
                let json = file::read(Path::new(path), file::MOST_DOCUMENT_BYTES)
                    .map_err(|error| error.with_help("or name one of h100, a100, rtx-4090, t4"))?;
                Profile::from_json(&String::from_utf8_lossy(&json)).map_err(|e| e.about(path))?
            }
        })
    }
}
