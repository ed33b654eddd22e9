//! What a case is given to test.

use std::fmt;
use std::sync::{Arc, OnceLock};

use twinhal::diagnostics::{CoreDumps, Scope};
use twinhal::{AnyDevice, Device, DeviceInfo, Platform, Result};

use super::{Backend, Case};

pub(super) type AnyPlatform = Arc<dyn Platform<Device = AnyDevice>>;

/// Makes a platform's devices `AnyDevice`s.
pub(super) struct Erased<P>(pub(super) P);

impl<P: Platform> Platform for Erased<P> {
    type Device = AnyDevice;

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.0.devices()
    }

    fn open(&self, ordinal: usize) -> Result<AnyDevice> {
        self.0.open(ordinal).map(|device| device.as_any().clone())
    }

    fn availability(&self) -> Result<()> {
        self.0.availability()
    }

    fn core_dumps(&self, scope: Scope) -> Result<CoreDumps> {
        self.0.core_dumps(scope)
    }
}

/// The argument of a case. It is the backend's [`Platform`], and also a [`Device`] that no other
/// case has used, which is opened when it is first needed.
pub struct Subject {
    platform: AnyPlatform,
    device: OnceLock<AnyDevice>,
    pub(super) case: Case,
    /// The backend's name.
    pub(super) backend: String,
    pub(super) ranks_share_a_device: bool,
}

impl Subject {
    pub(super) fn new(backend: &Backend, case: Case) -> Self {
        Self {
            platform: Arc::clone(&backend.platform),
            device: OnceLock::new(),
            case,
            backend: backend.name.clone(),
            ranks_share_a_device: backend.ranks_share_a_device,
        }
    }

    /// Its device, if the case has used it.
    pub(super) fn opened(&self) -> Option<&AnyDevice> {
        self.device.get()
    }
}

impl Device for Subject {
    fn as_any(&self) -> &AnyDevice {
        self.device.get_or_init(|| self.open(0).expect("the backend's first device opens"))
    }
}

impl Platform for Subject {
    type Device = AnyDevice;

    fn name(&self) -> &'static str {
        self.platform.name()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.platform.devices()
    }

    fn open(&self, ordinal: usize) -> Result<AnyDevice> {
        self.platform.open(ordinal)
    }

    fn availability(&self) -> Result<()> {
        self.platform.availability()
    }

    fn core_dumps(&self, scope: Scope) -> Result<CoreDumps> {
        self.platform.core_dumps(scope)
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subject").field(&self.name()).finish()
    }
}
