//! Telling which file a path names.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use twinhal::{Error, ErrorKind};

/// Equal for all the paths and links of one file, even one that does not exist yet.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    #[cfg(unix)]
    Inode(u64, u64),
    Path(PathBuf),
}

impl Identity {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        if let Ok(metadata) = fs::metadata(path) {
            return Ok(Self::inode(&metadata));
        }
        resolve(path).map(Self::Path)
    }

    #[cfg(unix)]
    fn inode(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self::Inode(metadata.dev(), metadata.ino())
    }
}

/// Fails if one of `reports`, each an option and its file, would overwrite another or one of `others`.
pub(crate) fn refuse_clashes<'a>(
    reports: impl Iterator<Item = (&'static str, &'a Path)>,
    others: impl Iterator<Item = &'a Path>,
) -> Result<(), Error> {
    let mut taken = Vec::from_iter(others.filter_map(|path| Identity::of(path).ok()));
    for (option, path) in reports.filter(|(_, path)| !is_stream(path)) {
        // Writing it will tell what is wrong with the path.
        let Ok(identity) = Identity::of(path) else { continue };
        if taken.contains(&identity) {
            let message = format!(
                "`{option}` would overwrite {}, which the command also names",
                path.display()
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        taken.push(identity);
    }
    Ok(())
}

/// Whether `path` cannot be replaced as a regular file can: it is a pipe, a device, or this
/// process's standard output.
pub(crate) fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir() || is_standard_output(&it))
}

#[cfg(unix)]
pub(super) fn is_standard_output(metadata: &Metadata) -> bool {
    use std::os::fd::AsFd;
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(fs::File::from);
    let stdout = stdout.and_then(|file| file.metadata());
    stdout.is_ok_and(|stdout| Identity::inode(&stdout) == Identity::inode(metadata))
}

#[cfg(not(unix))]
pub(super) fn is_standard_output(_: &Metadata) -> bool {
    false
}

/// The absolute path of the file that writing to `path` would change or make.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let absent = match path.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => error,
        // A loop of links is among these errors, so the recursion ends.
        resolved => return resolved,
    };
    let path = std::path::absolute(path)?;
    // A final separator asks for a directory.
    let is_file_name = !path.to_string_lossy().ends_with(std::path::is_separator);
    let (parent, name) =
        path.parent().zip(path.file_name()).filter(|_| is_file_name).ok_or(absent)?;
    match fs::read_link(&path) {
        Ok(target) => resolve(&parent.join(target)),
        Err(_) => Ok(parent.canonicalize()?.join(name)),
    }
}
