//! A launch that is described before its memory is known.

use std::borrow::Cow;
use std::sync::Arc;

use super::signature::{Parameters, Signature};
use super::{Function, Kernel};
use crate::runtime::Claim;
use crate::traits::{Access, ByteRange, KernelLaunch, Operand};
use crate::{Error, ErrorKind, Launch, Result};

/// An argument of a [`LaunchTemplate`].
#[derive(Debug)]
pub(crate) enum Placeholder {
    /// The bytes of a scalar, a struct or a null pointer.
    Value(Vec<u8>),
    /// A view of `len` elements, which take `bytes`.
    Pointer { len: usize, bytes: u64, access: Access },
}

/// Tests a signature's condition, given the bytes and the length of each argument.
type Condition = fn(&[(&[u8], usize)], &Launch) -> Result<(), String>;

/// A kernel with its shape and its arguments, but for the addresses of its views.
#[derive(Debug)]
pub(crate) struct LaunchTemplate {
    function: Arc<Function>,
    launch: Launch,
    arguments: Vec<Placeholder>,
    names: &'static [&'static str],
    condition: Condition,
}

impl LaunchTemplate {
    /// `arguments` has one entry of the right kind and size for each parameter of `S`.
    pub(crate) fn new<S: Signature>(
        kernel: &Kernel<S>,
        launch: Launch,
        arguments: Vec<Placeholder>,
    ) -> Result<Self> {
        kernel.function.check(&launch)?;
        Ok(Self {
            function: Arc::clone(&kernel.function),
            launch,
            arguments,
            names: S::PARAMETER_NAMES,
            condition: |arguments, launch| S::requires(S::Parameters::facts(arguments), launch),
        })
    }

    pub(crate) fn kernel_name(&self) -> &str {
        &self.function.name
    }

    /// The claim that every launch has on the kernel's module.
    pub(crate) fn claim(&self) -> Claim<'_> {
        Claim::sharing(&self.function.module)
    }

    /// The launch with each view at the next `address`, if that meets the signature's condition.
    pub(crate) fn at(&self, mut address: impl FnMut() -> u64) -> Result<KernelLaunch<'static>> {
        let Function { info, handle, .. } = &*self.function;
        let mut packed = vec![0; info.parameters.last().map_or(0, |last| last.offset + last.size)];
        let (mut operands, mut lengths) = (Vec::new(), vec![0; self.arguments.len()]);
        for (index, (argument, parameter)) in
            self.arguments.iter().zip(&info.parameters).enumerate()
        {
            let target = &mut packed[parameter.offset..][..parameter.size];
            match *argument {
                Placeholder::Value(ref bytes) => target.copy_from_slice(bytes),
                Placeholder::Pointer { len, bytes, access } => {
                    let range = ByteRange { start: address(), len: bytes };
                    target.copy_from_slice(&range.start.to_le_bytes());
                    let (argument_offset, name) = (Some(parameter.offset), Some(self.names[index]));
                    operands.push(Operand { range, access, argument_offset, name, site: None });
                    lengths[index] = len;
                }
            }
        }
        let each = info.parameters.iter().map(|it| &packed[it.offset..][..it.size]);
        (self.condition)(&Vec::from_iter(each.zip(lengths)), &self.launch).map_err(|unmet| {
            self.function.in_kernel(Error::new(ErrorKind::RequirementUnmet, unmet))
        })?;
        Ok(KernelLaunch {
            kernel: Cow::Owned(handle.clone()),
            launch: self.launch,
            arguments: packed.into(),
            operands: operands.into(),
            site: None,
        })
    }
}
