//! A loaded kernel, whatever its signature, and the validation of its launches.

use std::borrow::Cow;

use super::packer::Packer;
use super::signature::{Arguments, Parameters, Signature};
use super::types::ParameterTypes;
use super::{KernelInfo, Launch, Operand};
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
        if launch.cooperative { self.check_residency(launch) } else { Ok(()) }
    }

    fn check_residency(&self, launch: &Launch) -> Result<()> {
        let multiprocessors = self.device().properties().limits.multiprocessors;
        let resident = u64::from(self.occupancy(launch)?) * u64::from(multiprocessors);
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
