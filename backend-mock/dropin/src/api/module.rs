//! Modules and libraries.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::entry::{EntryPoint, functions};
use super::logs::Logs;
use crate::driver::{Function, Image, Kernel, Library, Module};
use crate::ffi::{Call, Handle, In, Out, Result, Status, Text, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuModuleLoad" => load_file,
    "cuModuleLoadData" | "cuModuleLoadFatBinary" => load,
    "cuModuleLoadDataEx" => load_with_options,
    "cuModuleUnload" => unload,
    "cuModuleGetLoadingMode" => loading_mode,
    "cuModuleGetFunction" => function,
    "cuModuleGetFunctionCount" => function_count,
    "cuModuleEnumerateFunctions" => all_functions,
    "cuModuleGetGlobal_v2" => variable,
    "cuLibraryLoadData" | "cudaLibraryLoadData" => load_library,
    "cuLibraryLoadFromFile" | "cudaLibraryLoadFromFile" => load_library_file,
    "cuLibraryUnload" | "cudaLibraryUnload" => unload_library,
    "cuLibraryGetModule" => module_of_library,
    "cuLibraryGetKernel" | "cudaLibraryGetKernel" => kernel,
    "cuLibraryGetKernelCount" | "cudaLibraryGetKernelCount" => kernel_count,
    "cuLibraryEnumerateKernels" | "cudaLibraryEnumerateKernels" => all_kernels,
    "cuLibraryGetGlobal" | "cudaLibraryGetGlobal" => library_variable::<false>,
    "cuLibraryGetManaged" | "cudaLibraryGetManaged" => library_variable::<true>,
};

pub(super) fn read(path: Text) -> Result<Vec<u8>> {
    fs::read(OsStr::from_bytes(path.text()?.to_bytes())).or(Err(Status::FILE_NOT_FOUND))
}

fn load_file(call: &Call, module: Out<Handle<Module>>, path: Text) -> Result<()> {
    let context = call.context()?;
    module.set_with(|| Ok(Module::load(&context, Image(&read(path)?), &[], drop)?.handle))
}

fn load(call: &Call, module: Out<Handle<Module>>, image: In<u8>) -> Result<()> {
    load_with_options(call, module, image, 0, In::NULL, Out::NULL)
}

fn load_with_options(
    call: &Call,
    module: Out<Handle<Module>>,
    image: In<u8>,
    count: u32,
    options: In<u32>,
    values: Out<usize>,
) -> Result<()> {
    let (context, logs, mut refusal) =
        (call.context()?, Logs::new(count, options, values)?, String::new());
    let loaded = Module::load(&context, Image::at(image)?, &[], |reason| refusal = reason);
    logs.write(&refusal);
    module.set(loaded?.handle)
}

fn unload(call: &Call, module: Handle<Module>) -> Result<()> {
    let (system, module) = (call.system()?, module.get()?);
    _ = module.context.drain();
    module.unload();
    system.check_usable()
}

fn loading_mode(_: &Call, mode: Out<u32>) -> Result<()> {
    const LAZY: u32 = 2;
    mode.set(LAZY)
}

fn function(
    call: &Call,
    function: Out<Handle<Function>>,
    module: Handle<Module>,
    name: Text,
) -> Result<()> {
    call.system()?.check_usable()?;
    function.set(module.get()?.function(name.name()?)?)
}

fn function_count(_: &Call, count: Out<u32>, module: Handle<Module>) -> Result<()> {
    count.required()?.set(module.get()?.symbols().len() as u32)
}

fn all_functions(
    _: &Call,
    functions: Out<Handle<Function>>,
    count: u32,
    module: Handle<Module>,
) -> Result<()> {
    let (functions, module) = (functions.required()?, module.get()?);
    let all = module.symbols().into_iter().take(count as usize).map(|it| module.function(&it));
    functions.set_all(all.collect::<Result<Vec<_>>>()?)
}

fn variable(
    call: &Call,
    start: Out<u64>,
    bytes: Out<u64>,
    module: Handle<Module>,
    name: Text,
) -> Result<()> {
    give_variable(call, [start, bytes], &*module.get()?, name, false)
}

fn give_variable(
    call: &Call,
    [start, bytes]: [Out<u64>; 2],
    module: &Module,
    name: Text,
    must_be_managed: bool,
) -> Result<()> {
    ensure(!must_be_managed || module.is_managed(name.name()?), Status::NOT_FOUND)?;
    let range = module.variable(call, name.name()?)?;
    start.offer(range.start);
    bytes.offer(range.end - range.start);
    Ok(())
}

/// The six parameters after these are options, none of which has an effect.
fn load_library(call: &Call, library: Out<Handle<Library>>, image: In<u8>) -> Result<()> {
    create_library(call, library, Image::at(image)?.0.to_vec())
}

fn load_library_file(call: &Call, library: Out<Handle<Library>>, path: Text) -> Result<()> {
    create_library(call, library, read(path)?)
}

fn create_library(call: &Call, library: Out<Handle<Library>>, image: Vec<u8>) -> Result<()> {
    Image(&image).ptx(&[], call.system()?.properties().architecture)?;
    library.set_with(|| Ok(Library::create(image)))
}

fn unload_library(_: &Call, library: Handle<Library>) -> Result<()> {
    library.get()?.unload()
}

fn module_of_library(
    call: &Call,
    module: Out<Handle<Module>>,
    library: Handle<Library>,
) -> Result<()> {
    module.required()?.set(library.get()?.module(&call.context()?)?.handle)
}

/// A library's module in the current context, or without one in the first device's.
pub(super) fn any_module(call: &Call, library: &Library) -> Result<Arc<Module>> {
    library.module(&call.any_context()?)
}

fn kernel(
    call: &Call,
    kernel: Out<Handle<Kernel>>,
    library: Handle<Library>,
    name: Text,
) -> Result<()> {
    let (kernel, library) = (kernel.required()?, library.get()?);
    any_module(call, &library)?.function(name.name()?)?;
    kernel.set(library.kernel(name.name()?))
}

fn kernel_count(call: &Call, count: Out<u32>, library: Handle<Library>) -> Result<()> {
    count.required()?.set(any_module(call, &*library.get()?)?.symbols().len() as u32)
}

fn all_kernels(
    call: &Call,
    kernels: Out<Handle<Kernel>>,
    count: u32,
    library: Handle<Library>,
) -> Result<()> {
    let (kernels, library) = (kernels.required()?, library.get()?);
    let symbols = any_module(call, &library)?.symbols();
    kernels.set_all(symbols.iter().take(count as usize).map(|symbol| library.kernel(symbol)))
}

fn library_variable<const IS_MANAGED: bool>(
    call: &Call,
    start: Out<u64>,
    bytes: Out<u64>,
    library: Handle<Library>,
    name: Text,
) -> Result<()> {
    ensure(!library.is_null(), Status::INVALID_VALUE)?;
    give_variable(
        call,
        [start, bytes],
        &*library.get()?.module(&call.context()?)?,
        name,
        IS_MANAGED,
    )
}
