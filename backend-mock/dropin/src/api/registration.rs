//! The hooks that nvcc's host code calls, which tie the program's symbols to those of its fat binaries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

use super::entry::{EntryPoint, functions};
use crate::driver::memory::{Kind, Region};
use crate::driver::{Context, Function, Image, Kernel, Library};
use crate::ffi::{Call, Handle, In, Out, Result, Status, Text, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "__cudaRegisterFatBinary" => register_binary,
    "__cudaRegisterFatBinaryEnd" => end_registration,
    "__cudaUnregisterFatBinary" => unregister_binary,
    "__cudaRegisterFunction" => register_function,
    "__cudaRegisterVar" => register_variable,
    "__cudaRegisterManagedVar" => register_managed_variable,
    "__cudaInitModule" => initialize_module,
    "__cudaGetKernel" | "cudaGetKernel" => kernel,
    "cudaGetFuncBySymbol" => function,
    "cudaGetSymbolAddress" => symbol_address,
    "cudaGetSymbolSize" => symbol_size,
};

/// By the address of the host's function of the same name.
static KERNELS: RwLock<BTreeMap<usize, Handle<Kernel>>> = RwLock::new(BTreeMap::new());
/// By the address of the host's variable of the same name, or of its pointer to a managed one.
static VARIABLES: RwLock<BTreeMap<usize, Variable>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Debug)]
struct Variable {
    library: Handle<Library>,
    symbol: String,
    is_managed: bool,
}

/// Generated code takes this to be a `void **`, and may read through it.
type Registration = In<Handle<Library>>;

fn register_binary(_: &Call, wrapper: In<u8>) -> usize {
    let image = Image::at(wrapper).map_or(&[][..], |image| image.0);
    let library = Library::linked_from(Image::linked_into(wrapper).unwrap_or_default(), image);
    std::ptr::from_ref(Box::leak(Box::new(library))).expose_provenance()
}

/// Nothing is loaded before its first use.
fn end_registration(_: &Call, _: Registration) {}

fn unregister_binary(_: &Call, registration: Registration) {
    let Ok(library) = registration.get() else { return };
    let Ok(loaded) = library.get() else { return };
    _ = loaded.unload();
    KERNELS.write().retain(|_, kernel| kernel.get().is_ok());
    VARIABLES.write().retain(|_, variable| variable.library != library);
}

fn register_function(_: &Call, registration: Registration, host: usize, _: usize, symbol: Text) {
    let kernel = || Ok::<_, Status>(registration.get()?.get()?.kernel(symbol.name()?));
    KERNELS.write().extend(kernel().map(|kernel| (host, kernel)));
}

fn register_variable(_: &Call, registration: Registration, host: usize, _: usize, symbol: Text) {
    add_variable(registration, host, symbol, false);
}

fn register_managed_variable(
    _: &Call,
    registration: Registration,
    host: usize,
    _: usize,
    symbol: Text,
) {
    add_variable(registration, host, symbol, true);
}

fn add_variable(registration: Registration, host: usize, symbol: Text, is_managed: bool) {
    if let (Ok(library), Ok(symbol)) = (registration.get(), symbol.name()) {
        VARIABLES.write().insert(host, Variable { library, symbol: symbol.into(), is_managed });
    }
}

/// Generated code calls it before it uses a managed variable, to have its pointer set.
fn initialize_module(call: &Call, registration: Registration) -> bool {
    let is_own = |it: &Variable| it.is_managed && registration.get() == Ok(it.library);
    let pointers =
        Vec::from_iter(VARIABLES.read().iter().filter(|it| is_own(it.1)).map(|it| *it.0));
    pointers.into_iter().all(|pointer| {
        let set = |range: Range<u64>| {
            // SAFETY: the program has registered it as the place for the variable's address.
            unsafe { std::ptr::with_exposed_provenance_mut::<u64>(pointer).write(range.start) };
        };
        variable(call, pointer).map(set).is_ok()
    })
}

/// The addresses of the variable that the program calls `symbol`.
pub(super) fn variable(call: &Call, symbol: usize) -> Result<Range<u64>> {
    let (context, variable) = (call.context()?, VARIABLES.read().get(&symbol).cloned());
    let Some(Variable { library, symbol, .. }) = variable else {
        let region = Region::starting_at(symbol as u64).ok();
        let managed = region.filter(|it| matches!(it.kind, Kind::Variable(_)));
        return managed.map(|region| region.range.clone()).ok_or(Status::INVALID_SYMBOL);
    };
    let module = library.get()?.module(&context)?;
    module.variable(call, &symbol).or(Err(Status::INVALID_SYMBOL))
}

/// What `handle` is in `context`: a function, a kernel of a library, or a kernel's name on the host.
pub(super) fn resolve(context: &Arc<Context>, handle: usize) -> Result<Arc<Function>> {
    ensure(handle != 0, Status::INVALID_DEVICE_FUNCTION)?;
    Handle::<Function>::from_number(handle)
        .get()
        .or_else(|_| kernel_at(handle).get()?.function(context))
}

/// The host's function that stands for `function`, if the runtime has registered one.
pub(super) fn host_symbol(function: &Function) -> Option<usize> {
    let is_same = |kernel: &Handle<Kernel>| kernel.get().is_ok_and(|it| it.is_loaded_as(function));
    KERNELS.read().iter().find(|(_, kernel)| is_same(kernel)).map(|(&host, _)| host)
}

fn kernel_at(handle: usize) -> Handle<Kernel> {
    KERNELS.read().get(&handle).copied().unwrap_or(Handle::from_number(handle))
}

fn kernel(_: &Call, kernel: Out<Handle<Kernel>>, host: usize) -> Result<()> {
    kernel.set_with(|| {
        kernel_at(host).get().and(Ok(kernel_at(host))).or(Err(Status::INVALID_DEVICE_FUNCTION))
    })
}

fn function(call: &Call, function: Out<Handle<Function>>, host: usize) -> Result<()> {
    function.set(resolve(&call.context()?, host)?.handle)
}

fn symbol_address(call: &Call, address: Out<u64>, symbol: usize) -> Result<()> {
    address.set(variable(call, symbol)?.start)
}

fn symbol_size(call: &Call, bytes: Out<u64>, symbol: usize) -> Result<()> {
    bytes.set(variable(call, symbol).map(|range| range.end - range.start)?)
}
