//! `twinhal build`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use twinhal::artifact::{Architecture, Target};
use twinhal::compiler::{Compiled, Compiler, Source};
use twinhal::{ComputeCapability, Error, ErrorKind, Result};
use twinhal_mock::Profile;

use crate::compilation::{Compilation, show_warnings};
use crate::exit::{Exit, print_diagnostic, print_line};
use crate::file::{self, Transaction};

/// Compiles kernels for shipping: a cubin for each architecture, and PTX for the oldest
#[derive(Debug, clap::Args)]
pub(crate) struct Build {
    /// A .cu file. Its name without the extension is the module's
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The architectures, such as 80,90 or 90a
    #[arg(long, required = true, value_delimiter = ',', value_name = "LIST")]
    arch: Vec<Architecture>,
    /// Where to write NAME.sm_XX.cubin and NAME.portable.ptx. Other cubins of NAME there are removed
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Makes no cubins
    #[arg(long)]
    ptx_only: bool,
    /// Leaves out of the PTX its registers, stack frames and unoptimized build, which only the simulator reads
    #[arg(long)]
    no_resources: bool,
    /// Records source lines, so that the simulator's findings name them
    #[arg(long)]
    line_info: bool,
    /// Writes nothing, and exits with 1 if a file in DIR is missing, out of date or left over
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    compilation: Compilation,
}

impl Build {
    pub(crate) fn run(self) -> Result<Exit> {
        let modules = self.modules()?;
        // Nothing is written until all has compiled, so that a failure leaves no mixed set.
        let mut images = BTreeMap::new();
        for (name, path) in &modules {
            let source = self.compilation.source(path)?.line_info(self.line_info);
            let all = self.compilation.with_compiler(|compiler| self.compile(compiler, &source))?;
            images
                .extend(all.into_iter().map(|it| (self.out.join(it.target().file_name(name)), it)));
        }
        // A GPU would run one of these in place of the new code.
        let cubins = modules.keys().flat_map(|name| self.cubins_of(name));
        let stale: BTreeSet<_> = cubins.filter(|path| !images.contains_key(path)).collect();

        if self.check {
            images.retain(|path, new| !fs::read(path).is_ok_and(|old| old == new.image()));
            for path in images.keys() {
                print_diagnostic(
                    "error",
                    format_args!("{} is missing or out of date", path.display()),
                );
            }
            for path in &stale {
                print_diagnostic(
                    "error",
                    format_args!("{} is left from another build", path.display()),
                );
            }
            return Ok(Exit::finding_if(!images.is_empty() || !stale.is_empty()));
        }
        fs::create_dir_all(&self.out).map_err(|error| file::failure("make", &self.out, error))?;
        let mut files = Transaction::default();
        stale.iter().for_each(|path| files.remove(path));
        images.iter().for_each(|(path, compiled)| files.write(path, compiled));
        files.commit()?;
        for path in &stale {
            print_diagnostic(
                "note",
                format_args!("removed {}, from another build", path.display()),
            );
        }
        images.keys().try_for_each(|path| print_line(path.display()))?;
        Ok(Exit::Success)
    }

    /// Its PTX, and then its cubins.
    fn compile(&self, compiler: &Compiler, source: &Source) -> Result<Vec<Compiled>> {
        let mut all = Vec::new();
        for target in self.targets() {
            let compiled = compiler.compile(source, target)?;
            if compiled.target() != target {
                let asked = compiled.target().architecture();
                let message = format!("an option asks for {asked}, and `--arch` does not");
                return Err(Error::new(ErrorKind::InvalidArgument, message)
                    .with_help(format!("pass `--arch {asked}` in place of the option")));
            }
            if !target.is_cubin() {
                show_warnings(&compiled);
            }
            all.push(compiled);
        }
        if let [ptx, cubins @ ..] = &mut all[..] {
            *ptx = match self.no_resources {
                true => ptx.without_unoptimized_build(),
                false => compiler.record_resources(ptx, cubins, &self.simulated_gpus())?,
            };
        }
        Ok(all)
    }

    /// The files, by the names of their modules.
    fn modules(&self) -> Result<BTreeMap<&str, &Path>> {
        let invalid = |message| Error::new(ErrorKind::InvalidArgument, message);
        let mut modules = BTreeMap::new();
        for path in &self.files {
            let name = path.file_stem().and_then(|stem| stem.to_str());
            let name = name.ok_or_else(|| invalid(format!("{path:?} has no name in UTF-8")))?;
            if let Some(other) = modules.insert(name, path.as_path()).filter(|other| other != path)
            {
                let (a, b) = (other.display(), path.display());
                return Err(invalid(format!("{a} and {b} would both be the module `{name}`")));
            }
        }
        Ok(modules)
    }

    /// Those of `--arch`, and those of the simulator's built-in profiles.
    fn simulated_gpus(&self) -> Vec<ComputeCapability> {
        let profiles = [Profile::t4(), Profile::a100(), Profile::rtx_4090(), Profile::h100()];
        let built_in = profiles.map(|profile| profile.info().compute_capability);
        let asked = self.arch.iter().map(|architecture| architecture.capability);
        BTreeSet::from_iter(asked.chain(built_in)).into_iter().collect()
    }

    /// The PTX, and then the cubins.
    fn targets(&self) -> impl Iterator<Item = Target> {
        let cubins = self.arch.iter().copied().map(Architecture::cubin).filter(|_| !self.ptx_only);
        self.arch.iter().copied().min().map(Architecture::ptx).into_iter().chain(cubins)
    }

    /// The cubins of the module `name` that are in the output directory now.
    fn cubins_of(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let start = format!("{name}.sm_");
        let entries = fs::read_dir(&self.out).into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            let file = entry.file_name().into_string().ok()?;
            let architecture = file.strip_prefix(&start)?.strip_suffix(".cubin")?;
            architecture.parse::<Architecture>().is_ok().then(|| entry.path())
        })
    }
}
