//! The `FILE` of `check` and `run`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use twinhal::backend::cubin_kernels;
use twinhal::{Device, Error, ErrorKind, Kernel, Result, Untyped};
use twinhal_base::binary::fatbin::Fatbin;
use twinhal_base::binary::{Format, host};

use crate::compilation::{Compilation, show_warnings};
use crate::file;

/// One module of a file. A library or an executable has one for each of its CUDA source files.
#[derive(Debug)]
pub(crate) struct Module<'a> {
    pub image: &'a [u8],
    /// Its kernels, if it is a fat binary with no PTX.
    pub machine_code: Option<Vec<String>>,
    path: &'a Path,
    /// Its position from 1, if the file has several.
    number: Option<usize>,
    /// Its object file, in an archive.
    member: Option<String>,
}

impl Module<'_> {
    /// Puts the module in front of an error about it: as `file:line` where there is a line.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let ptx = error.cause::<twinhal_ptx::Error>();
        match ptx.and_then(|ptx| Some((ptx.line()?, ptx.message()))) {
            Some((line, message)) => {
                let place = format!("{self}{}:{line}", ptx_suffix(self.path));
                Error::new(error.kind(), format!("{place}: {message}"))
            }
            None => error.about(self),
        }
    }

    fn bind(&self, device: &impl Device, name: &str) -> Result<Bound> {
        let kernel = device.load(self.image).and_then(|module| bind(module, name));
        kernel.map_err(|error| self.locate(error))
    }
}

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.member.iter().try_for_each(|member| write!(f, "({member})"))?;
        self.number.iter().try_for_each(|number| write!(f, "[{number}]"))
    }
}

/// The bytes of `path`, or what it compiles to for `device`.
pub(crate) fn contents(device: &impl Device, path: &Path, how: &Compilation) -> Result<Vec<u8>> {
    if !is_source(path) {
        return file::read(path, file::MAX_DOCUMENT_BYTES);
    }
    let source = how.source(path)?.line_info(true);
    let compiled = how.with_compiler(|compiler| compiler.compile_for(device, &source))?;
    show_warnings(&compiled);
    Ok(compiled.image().to_vec())
}

/// The modules in the `contents` of `path`, of which there is at least one.
pub(crate) fn modules<'a>(path: &'a Path, contents: &'a [u8]) -> Result<Vec<Module<'a>>> {
    let whole = || Module { image: contents, machine_code: None, path, number: None, member: None };
    if !is_container(contents) {
        return Ok(vec![whole()]);
    }
    let invalid = |why: String| Error::new(ErrorKind::InvalidModule, why).about(path.display());
    let found = host::fatbins(contents).map_err(|error| invalid(error.to_string()))?;
    let mut modules: Vec<_> = (found.into_iter())
        .map(|host::Embedded { member, fatbin }| Module {
            image: fatbin.bytes,
            machine_code: machine_code(&fatbin),
            member,
            ..whole()
        })
        // nvcc adds machine code with no kernels to all that it links.
        .filter(|module| !module.machine_code.as_ref().is_some_and(Vec::is_empty))
        .collect();
    match &mut modules[..] {
        [] => return Err(invalid("it has no CUDA kernels".to_owned())),
        [_] => {}
        several => (1..).zip(several).for_each(|(number, module)| module.number = Some(number)),
    }
    Ok(modules)
}

/// The kernels of a fat binary that has only cubins. Damage is left for loading to report.
fn machine_code(fatbin: &Fatbin<'_>) -> Option<Vec<String>> {
    if fatbin.entries.iter().any(|entry| !entry.is_cubin) {
        return None;
    }
    cubin_kernels(&fatbin.entries.first()?.image().ok()?).ok()
}

/// A file's contents, or what it compiles to, and the symbol of one kernel.
#[derive(Debug)]
pub(crate) struct Program<'a> {
    path: &'a Path,
    contents: Vec<u8>,
    symbol: String,
}

/// A kernel, and the module that has it.
type Bound = (twinhal::Module, Kernel<Untyped>);

impl<'a> Program<'a> {
    /// In a source file, naming a template's instance instantiates it.
    pub(crate) fn read(
        device: &impl Device,
        path: &'a Path,
        how: &Compilation,
        name: &str,
    ) -> Result<Self> {
        let (contents, symbol) = if is_source(path) {
            let source = how.source(path)?.line_info(true);
            let source = if name.ends_with('>') { source.instantiate(name) } else { source };
            let compiled = how.with_compiler(|compiler| compiler.compile_for(device, &source))?;
            (compiled.image().to_vec(), compiled.symbol(name).unwrap_or(name).to_owned())
        } else {
            (file::read(path, file::MAX_DOCUMENT_BYTES)?, name.to_owned())
        };
        Ok(Self { path, contents, symbol })
    }

    /// With a `number`, it looks only in that module.
    pub(crate) fn bind(&self, device: &impl Device, number: Option<usize>) -> Result<Bound> {
        let Self { path, contents, symbol } = self;
        match (&modules(path, contents)?[..], number) {
            ([only], None) => only.bind(device, symbol),
            (all, None) => search(device, path, all, symbol),
            (all, Some(number)) => {
                let message = format!("it has no module {number}, only 1 to {}", all.len());
                let absent = || Error::new(ErrorKind::NotFound, message).about(path.display());
                all.get(number.wrapping_sub(1)).ok_or_else(absent)?.bind(device, symbol)
            }
        }
    }
}

fn bind(module: twinhal::Module, name: &str) -> Result<Bound> {
    module.untyped(name).map(|kernel| (module, kernel))
}

/// The kernel `name`, if just one of `modules` has it. Two `static` kernels can share a symbol.
fn search(device: &impl Device, path: &Path, modules: &[Module<'_>], name: &str) -> Result<Bound> {
    let (mut found, mut unloaded) = (Vec::new(), None);
    for module in modules {
        match device.load(module.image).map(|loaded| bind(loaded, name)) {
            Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {}
            Ok(kernel) => found.push((module, kernel)),
            Err(error) => _ = unloaded.get_or_insert_with(|| module.locate(error)),
        }
    }
    if found.len() > 1 {
        let places = Vec::from_iter(found.iter().map(|(module, _)| module.to_string())).join(", ");
        let message = format!("several modules have a kernel `{name}`: {places}");
        return Err(Error::new(ErrorKind::InvalidArgument, message)
            .with_help("choose one by the number in brackets, with `--module`"));
    }
    match (found.pop(), unloaded) {
        (Some((module, kernel)), _) => kernel.map_err(|error| module.locate(error)),
        (None, Some(error)) => {
            Err(error.about(format_args!("no module that loads has a kernel `{name}`")))
        }
        (None, None) => {
            let message = format!("{}: no module has a kernel `{name}`", path.display());
            Err(Error::new(ErrorKind::NotFound, message).with_help("`twinhal check` lists them"))
        }
    }
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "cu" || extension == "cuh")
}

fn is_container(contents: &[u8]) -> bool {
    Format::of(contents).is_some_and(|format| format != Format::Cubin)
}

/// What reports call the PTX text of `path`, whose lines are not those of a source or binary file.
pub(crate) fn ptx_name(path: &Path) -> String {
    format!("{}{}", path.display(), ptx_suffix(path))
}

fn ptx_suffix(path: &Path) -> &'static str {
    let mut prefix = [0; Format::PREFIX_BYTES];
    // A pipe cannot be read a second time.
    let is_binary = path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut prefix)).is_ok()
        && is_container(&prefix);
    if is_source(path) || is_binary { " (PTX)" } else { "" }
}
