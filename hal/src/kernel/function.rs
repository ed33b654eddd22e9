//! A loaded kernel, whatever its signature, and the validation of its launches.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use super::packer::Packer;
use super::signature::{Arguments, Parameters, Signature};
use super::types::ParameterTypes;
use super::{Dim3, KernelInfo, Launch, Operand};
use crate::runtime::{Claim, Resource};
use crate::traits::{Handle, KernelLaunch};
use crate::{AnyDevice, Error, ErrorKind, Result};

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(super) info: KernelInfo,
    pub(super) types: ParameterTypes,
    pub(super) handle: Handle,
    pub(super) module: Resource,
    /// The last shape that it was launched with in clusters, and how many of those fit.
    pub(super) last_cluster: Mutex<Option<(Launch, u32)>>,
}

impl Function {
    pub(super) fn device(&self) -> &AnyDevice {
        self.module.device()
    }

    /// Validates a launch, and passes it on. Nothing is allocated for an ordinary signature.
    ///
    /// # Safety
    /// If the arguments meet the condition of `S`, the kernel touches only them, `extra` and its
    /// module's variables, and writes none that is only read.
    #[inline(always)]
    pub(crate) unsafe fn prepare<S: Signature, R>(
        &self,
        launch: Launch,
        arguments: &impl Arguments<S::Parameters>,
        extra: &[Operand<'_>],
        then: impl FnOnce(KernelLaunch<'_>, &[Claim<'_>]) -> Result<R>,
    ) -> Result<R> {
        self.check(&launch)?;
        let parameters = S::Parameters::SIZES.map_or(self.info.parameters.len(), <[_]>::len);
        Packer::with(self, S::PARAMETER_NAMES, parameters + extra.len(), |packer| {
            let facts = arguments.pack(packer).map_err(|error| self.in_kernel(error))?;
            if packer.overhangs {
                let message = "a GPU stores whole chunks of 16 bytes through a tensor map, and the last is not inside its view";
                return Err(self.in_kernel(Error::invalid(message)));
            }
            S::requires(facts, &launch)
                .map_err(|unmet| self.in_kernel(Error::new(ErrorKind::RequirementUnmet, unmet)))?;
            extra.iter().for_each(|&operand| packer.extra(operand));
            let (bytes, operands, claims) = packer.packed();
            let launch = KernelLaunch {
                kernel: Cow::Borrowed(&self.handle),
                launch,
                arguments: Cow::Borrowed(bytes),
                operands: Cow::Borrowed(operands),
                site: None,
            };
            then(launch, claims)
        })
    }

    #[inline]
    pub(super) fn check(&self, launch: &Launch) -> Result<()> {
        self.check_shape(launch)?;
        if launch.cluster.is_some() || self.info.needs_clusters {
            return self.check_clusters(launch);
        }
        if launch.cooperative { self.check_residency(launch) } else { Ok(()) }
    }

    fn check_residency(&self, launch: &Launch) -> Result<()> {
        let multiprocessors = self.device().properties().limits.multiprocessors;
        self.check_fit(launch, u64::from(self.occupancy(launch)?) * u64::from(multiprocessors))
    }

    fn check_clusters(&self, launch: &Launch) -> Result<()> {
        let (cluster, resident) = self.cluster_occupancy(launch)?;
        if resident == 0 {
            let message = format!(
                "no cluster {cluster} of such blocks fits on the device, or the kernel allows fewer"
            );
            return Err(self.in_kernel(Error::new(ErrorKind::InvalidLaunch, message)));
        }
        if launch.cooperative {
            self.check_fit(launch, u64::from(resident) * cluster.count())
        } else {
            Ok(())
        }
    }

    /// The cluster of a launch whose shape has been checked, and how many fit on the device.
    pub(super) fn cluster_occupancy(&self, launch: &Launch) -> Result<(Dim3, u32)> {
        if !self.device().properties().compute_capability.has_clusters() {
            return Err(self.in_kernel(Error::new(
                ErrorKind::Unsupported,
                "clusters need compute capability 9.0",
            )));
        }
        let cluster = launch.check_cluster(&self.info).map_err(|error| self.in_kernel(error))?;
        let shape = Launch::new(cluster, launch.block).shared(launch.shared_bytes).cluster(cluster);
        let mut last = self.last_cluster.lock().unwrap_or_else(PoisonError::into_inner);
        let resident = match *last {
            Some((known, resident)) if known == shape => resident,
            _ => self.device().backend().cluster_occupancy(&self.handle, &shape)?,
        };
        *last = Some((shape, resident));
        Ok((cluster, resident))
    }

    fn check_fit(&self, launch: &Launch, resident: u64) -> Result<()> {
        let blocks = launch.grid.count();
        if blocks > resident {
            let message =
                format!("{blocks} blocks cannot cooperate, as only {resident} fit at once");
            return Err(self.in_kernel(Error::new(ErrorKind::InvalidLaunch, message)));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_shape(&self, launch: &Launch) -> Result<()> {
        launch
            .check(&self.device().properties().limits, &self.info)
            .map_err(|error| self.in_kernel(error))
    }

    pub(super) fn occupancy(&self, launch: &Launch) -> Result<u32> {
        let threads = launch.block.count() as u32;
        self.device().backend().occupancy(&self.handle, threads, launch.shared_bytes)
    }

    #[cold]
    pub(super) fn in_kernel(&self, error: Error) -> Error {
        error.about(format_args!("kernel `{}`", self.name))
    }
}
