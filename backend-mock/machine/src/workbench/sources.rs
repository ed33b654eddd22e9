//! Finds the files that line information names.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// A larger file is no source.
const MAX_BYTES: u64 = 64 << 20;

/// Where to look for sources, beside the working directory.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The file that the kernels were read from. Sources may be beside it, and if it is PTX with no line
    /// information, it is the source.
    pub program: Option<PathBuf>,
}

impl Sources {
    pub(super) fn find(&self, file: &str) -> Option<PathBuf> {
        let mut directories = vec![PathBuf::new()];
        directories.extend(self.program.as_deref().and_then(Path::parent).map(Path::to_owned));
        // rustc names a file from the root of its workspace, and cargo runs a test in its package.
        if let (true, Ok(directory)) = (file.ends_with(".rs"), env::current_dir()) {
            directories.extend(directory.ancestors().map(Path::to_owned));
        }
        directories.into_iter().map(|directory| directory.join(file)).find(|path| path.is_file())
    }

    pub(super) fn read(&self, file: &str) -> Option<String> {
        let path =
            self.find(file).filter(|it| it.metadata().is_ok_and(|it| it.len() <= MAX_BYTES))?;
        Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
    }

    /// The file that has the code with no line information, if there is one.
    pub(super) fn ptx(&self) -> Option<String> {
        let path =
            self.program.as_ref().filter(|it| it.extension().is_some_and(|it| it == "ptx"))?;
        Some(path.display().to_string())
    }
}

/// Whether `path` is a header of the system's or of CUDA's.
pub(super) fn is_installed(path: &Path) -> bool {
    let is_toolkit = |directory: &Path| directory.join("cuda_runtime_api.h").exists();
    path.starts_with("/usr/include") || path.ancestors().any(is_toolkit)
}
