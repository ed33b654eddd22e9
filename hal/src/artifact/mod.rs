//! Finding the compiled kernels that a program ships with.
//!
//! `twinhal build scale.cu --arch 80,90 --out kernels` writes `scale.sm_80.cubin`,
//! `scale.sm_90.cubin` and `scale.portable.ptx`. With that folder beside the executable:
//!
//! ```
//! use twinhal::artifact::Locator;
//! use twinhal::{Device, Module};
//!
//! fn load(device: &impl Device) -> twinhal::Result<Module> {
//!     let loaded = Locator::new().load(device, "scale")?;
//!     println!("using {}", loaded.candidate);
//!     Ok(loaded.module)
//! }
//! ```

mod file;
mod locator;

pub(crate) use file::read_file;
pub use locator::{Candidate, Loaded, Locator};

use crate::ComputeCapability;

/// A form of compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// PTX, which runs on the simulator and on GPUs of this architecture or a later one.
    Ptx(ComputeCapability),
    /// Machine code for GPUs of this architecture.
    Cubin(ComputeCapability),
}

impl Target {
    /// The architecture.
    pub fn capability(self) -> ComputeCapability {
        let (Self::Ptx(capability) | Self::Cubin(capability)) = self;
        capability
    }

    /// The file in which a [`Locator`] looks for this form of the module `name`.
    pub fn file_name(self, name: &str) -> String {
        match self {
            Self::Ptx(_) => format!("{name}.portable.ptx"),
            Self::Cubin(capability) => format!("{name}.sm_{}.cubin", capability.sm()),
        }
    }
}
