//! The options for compiling a `.cu` file, which `build`, `check` and `run` share.

use std::path::{Path, PathBuf};

use twinhal::compiler::{Cache, Compiled, Compiler, Source};
use twinhal::{ErrorKind, Result};

use crate::exit::print_diagnostic;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Compiling .cu files")]
pub(crate) struct Compilation {
    /// Looks for headers in DIR
    #[arg(short = 'I', value_name = "DIR")]
    include_directories: Vec<PathBuf>,
    /// Defines a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Instantiates a kernel template, such as 'scale<float>'
    #[arg(long = "instantiate", value_name = "KERNEL")]
    instances: Vec<String>,
    /// Passes one argument to the compiler, such as --use_fast_math
    #[arg(long = "option", value_name = "ARGUMENT", allow_hyphen_values = true)]
    options: Vec<String>,
    /// Which compiler to use [default: nvrtc, and nvcc if that cannot]
    #[arg(long)]
    compiler: Option<CompilerName>,
    /// Compiles even if the cache has the result, and adds nothing to it
    #[arg(long)]
    no_cache: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum CompilerName {
    /// For files with only device code
    Nvrtc,
    /// Also takes host code and host headers
    Nvcc,
}

impl Compilation {
    /// Unless a compiler is named, what NVRTC refuses goes to nvcc, which takes host code too.
    pub(crate) fn with_compiler<T>(&self, compile: impl Fn(&Compiler) -> Result<T>) -> Result<T> {
        let first = self.compiler(self.compiler.unwrap_or(CompilerName::Nvrtc));
        first.and_then(|compiler| compile(&compiler)).or_else(|error| {
            let is_refused =
                matches!(error.kind(), ErrorKind::Compilation | ErrorKind::Unavailable);
            let nvcc =
                (is_refused && self.compiler.is_none()).then(|| self.compiler(CompilerName::Nvcc));
            compile(&nvcc.and_then(Result::ok).ok_or(error)?)
        })
    }

    fn compiler(&self, name: CompilerName) -> Result<Compiler> {
        let compiler = match name {
            CompilerName::Nvrtc => Compiler::nvrtc()?,
            CompilerName::Nvcc => Compiler::nvcc()?,
        };
        Ok(if self.no_cache { compiler.with_cache(Cache::disabled()) } else { compiler })
    }

    pub(crate) fn source(&self, path: &Path) -> Result<Source> {
        let source = Source::file(path)?;
        let source = self.include_directories.iter().fold(source, Source::include_directory);
        let source = self.instances.iter().fold(source, Source::instantiate);
        let source = self.options.iter().fold(source, Source::option);
        Ok(self.defines.iter().fold(source, |source, define| {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            source.define(name, value)
        }))
    }
}

pub(crate) fn show_warnings(compiled: &Compiled) {
    if !compiled.log().trim().is_empty() {
        print_diagnostic("warning", compiled.log().trim_end());
    }
}
