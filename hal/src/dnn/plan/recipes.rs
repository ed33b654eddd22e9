//! Engines on disk, as the recipes that their backend gave.

use std::io::{self, Write};
use std::path::PathBuf;

use super::Options;
use crate::DeviceInfo;
use crate::backend::dnn::Region;

/// Starts every entry, and names its format: this, a checksum, then the recipe.
const MAGIC: &[u8] = b"twinhal engine cache 1\n";

#[derive(Debug)]
pub(super) struct Recipes {
    directory: PathBuf,
    /// All that a recipe depends on, apart from its region and options.
    setting: String,
}

pub(super) struct Entry<'a> {
    recipes: &'a Recipes,
    key: blake3::Hash,
}

impl Recipes {
    pub(super) fn new(directory: PathBuf, device: &DeviceInfo, library: &str) -> Self {
        let DeviceInfo { name, compute_capability, driver_version, limits, .. } = device;
        let hardware = (name, compute_capability, driver_version, limits.multiprocessors);
        Self { directory, setting: format!("{:?}", (env!("CARGO_PKG_VERSION"), hardware, library)) }
    }

    pub(super) fn entry(&self, region: &Region, options: &Options) -> Entry<'_> {
        let question = format!("{:?}", (&self.setting, region, options));
        Entry { recipes: self, key: blake3::hash(question.as_bytes()) }
    }
}

impl Entry<'_> {
    pub(super) fn read(&self) -> Option<String> {
        let entry = std::fs::read(self.path()).ok()?;
        let (checksum, recipe) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
        (self.checksum(recipe) == *checksum).then(|| String::from_utf8(recipe.to_vec()).ok())?
    }

    pub(super) fn write(&self, recipe: &str) {
        let (directory, recipe) = (&self.recipes.directory, recipe.as_bytes());
        let write = || -> io::Result<()> {
            std::fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(&[MAGIC, &self.checksum(recipe), recipe].concat())?;
            Ok(file.persist(self.path()).map(drop)?)
        };
        if let Err(error) = write() {
            tracing::warn!(directory = %directory.display(), %error, "cannot cache an engine");
        }
    }

    fn path(&self) -> PathBuf {
        self.recipes.directory.join(format!("{}.twinhal-engine", self.key))
    }

    fn checksum(&self, recipe: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(self.key.as_bytes(), recipe).into()
    }
}
