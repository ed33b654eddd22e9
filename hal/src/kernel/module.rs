//! Loaded code, and finding things in it by name.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use super::names::NameIndex;
use super::ptx::Entries;
use super::signature::{Named, Parameters, Signature};
use super::types::{Addresses, ParameterTypes};
use super::{Function, Kernel, Untyped, image};
use crate::order::Call;
use crate::runtime::Resource;
use crate::traits::Handle;
use crate::{AnyDevice, Buffer, Error, ErrorKind, Pod, Result};

/// Kernels and their variables, from [`Device::load`](crate::Device::load). Clones are handles to
/// the same module.
#[derive(Clone)]
pub struct Module {
    handle: Handle,
    resource: Resource,
    kernels: Arc<Kernels>,
}

struct Kernels {
    entries: Entries,
    /// Made when a name first turns out not to be a symbol.
    names: OnceLock<NameIndex>,
}

impl Module {
    pub(crate) fn load(device: &AnyDevice, call: Call, bytes: &[u8]) -> Result<Self> {
        let (handle, entries) = image::prepare(bytes, device.properties(), |image| {
            device.create(|| device.backend().load_module(image))
        })?;
        let resource = Resource::object(device, call, "module", handle.clone());
        Ok(Self {
            handle,
            resource,
            kernels: Arc::new(Kernels { entries, names: OnceLock::new() }),
        })
    }

    /// The symbols of its kernels, sorted.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        self.device().call("Module::kernel_names", |_| self.symbols())
    }

    /// Binds the kernel that `S` names.
    ///
    /// Fails with [`SignatureMismatch`](ErrorKind::SignatureMismatch) if their parameters differ in
    /// number or size, or if the kernel's PTX or mangled name contradicts a type. Neither records
    /// the fields of a struct, so only its size is compared.
    ///
    /// # Safety
    /// This is the one promise that makes launches safe. For all arguments and launch shapes that
    /// meet the `requires` condition of `S`, and whatever the data in them, the kernel
    /// 1. touches only its arguments and its module's variables, and
    /// 2. writes only the arguments that are declared `&mut`.
    ///
    /// The simulator checks the promise at every launch. For an `unsafe` signature nothing is
    /// promised here, and each launch makes the promise instead.
    pub unsafe fn kernel<S: Named>(&self) -> Result<Kernel<S>> {
        self.device().call("Module::kernel", |_| self.bind(S::NAME))
    }

    /// Like [`kernel`](Self::kernel), with the name given at run time.
    ///
    /// `name` is a symbol, or a C++ name with or without its parameters, such as `scale<float>`.
    ///
    /// # Safety
    /// As for [`kernel`](Self::kernel).
    pub unsafe fn kernel_named<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.device().call("Module::kernel_named", |_| self.bind(name))
    }

    /// The kernel `name`, for [`launch_unchecked`](crate::Stream::launch_unchecked) with arguments
    /// that are known only at run time.
    pub fn untyped(&self, name: &str) -> Result<Kernel<Untyped>> {
        self.device().call("Module::untyped", |_| self.bind(name))
    }

    /// The `__device__` or `__constant__` variable with this symbol, as a buffer.
    ///
    /// Every launch from this module counts as a [`Concurrent`](crate::Concurrent) use of all its
    /// variables, so access through the buffer has to be ordered with those launches.
    pub fn variable<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        self.device().call("Module::variable", |_| {
            let range = self.device().backend().variable(&self.handle, without_nul(name)?)?;
            Buffer::new(self.resource.clone(), range, None)
                .map_err(|error| error.about(format_args!("variable `{name}`")))
        })
    }

    fn device(&self) -> &AnyDevice {
        self.resource.device()
    }

    fn symbols(&self) -> Result<Vec<String>> {
        let mut symbols = self.device().backend().kernel_names(&self.handle)?;
        symbols.sort_unstable();
        Ok(symbols)
    }

    fn bind<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        let function = self.function(without_nul(name)?).or_else(|error| match error.kind() {
            ErrorKind::NotFound => self.function(self.names().map_err(|_| error)?.symbol(name)?),
            _ => Err(error),
        })?;
        if let Some(types) = S::Parameters::types() {
            let addresses =
                if S::IS_SAFE { Addresses::AsSlicesOnly } else { Addresses::AsIntegersToo };
            let checked = function.types.check(types.into_iter(), S::PARAMETER_NAMES, addresses);
            checked.map_err(|error| function.in_kernel(error))?;
        }
        Ok(Kernel { function: Arc::new(function), signature: PhantomData })
    }

    fn names(&self) -> Result<&NameIndex> {
        if let Some(names) = self.kernels.names.get() {
            return Ok(names);
        }
        let symbols = self.symbols()?;
        Ok(self.kernels.names.get_or_init(|| NameIndex::new(symbols)))
    }

    fn function(&self, symbol: &str) -> Result<Function> {
        let (handle, info) = self.device().backend().kernel(&self.handle, symbol)?;
        let in_ptx = self.kernels.entries.get(symbol).cloned();
        let types = ParameterTypes::new(symbol, &info.parameters, in_ptx);
        Ok(Function {
            name: symbol.to_owned(),
            info,
            types,
            handle,
            module: self.resource.clone(),
            last_cluster: Default::default(),
        })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.resource).finish()
    }
}

fn without_nul(name: &str) -> Result<&str> {
    match name.contains('\0') {
        true => Err(Error::new(ErrorKind::NotFound, format!("the name {name:?} contains a NUL"))),
        false => Ok(name),
    }
}
