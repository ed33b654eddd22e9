//! Keeping compiled code in memory and on disk.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::compiled::{Compiled, Origin, Output};
use crate::artifact::read_file;

/// Starts every entry, and names its format: this, a checksum, then [`Output::encode`].
const MAGIC: &[u8] = b"twinhal kernel cache 1\n";
/// Ends the name of every entry, whole or being written. No other file is ever removed.
const SUFFIX: &str = ".twinhal-kernel";

/// Where a [`Compiler`](super::Compiler) keeps what it has compiled.
///
/// Entries are keyed by the source, the contents of every header that it could include, the
/// options, the target and the compiler's version. When a level is full, the least recently used
/// entries go. Any number of processes can share a directory. An entry that is damaged, or cannot
/// be read or written, is a miss and never an error.
#[derive(Debug)]
#[must_use]
pub struct Cache {
    directory: Option<PathBuf>,
    disk_limit: u64,
    memory_limit: u64,
    memory: Mutex<HashMap<Key, (Arc<Output>, Instant)>>,
}

impl Default for Cache {
    /// A cache in `TWINHAL_CACHE_DIR`, or else in `twinhal` under the user's cache directory.
    fn default() -> Self {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let directory = variable("TWINHAL_CACHE_DIR").or_else(|| Some(user()?.join("twinhal")));
        Self { directory, ..Self::in_memory() }
    }
}

impl Cache {
    /// A cache of 256 MiB in memory, and nothing on disk.
    pub fn in_memory() -> Self {
        let memory = Mutex::default();
        Self { directory: None, disk_limit: 1 << 30, memory_limit: 256 << 20, memory }
    }

    /// A cache of 256 MiB in memory, and of 1 GiB in `directory`, which is made when needed.
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..Self::in_memory() }
    }

    /// A cache that keeps nothing.
    pub fn disabled() -> Self {
        Self::in_memory().memory_limit(0)
    }

    /// Keeps at most `bytes` in memory.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Keeps at most `bytes` on disk.
    pub fn disk_limit(self, bytes: u64) -> Self {
        Self { disk_limit: bytes, ..self }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.memory_limit > 0 || self.directory.is_some()
    }

    pub(super) fn get(&self, key: Key) -> Option<Compiled> {
        if let Some((output, used)) = self.memory.lock().get_mut(&key) {
            *used = Instant::now();
            return Some(Compiled::new(Arc::clone(output), Origin::Memory));
        }
        let output = Arc::new(self.read(key)?);
        self.remember(key, &output);
        Some(Compiled::new(output, Origin::Disk))
    }

    pub(super) fn put(&self, key: Key, output: &Arc<Output>) {
        self.remember(key, output);
        if let Some(directory) = &self.directory
            && let Err(error) = self.write(directory, key, output)
        {
            tracing::warn!(directory = %directory.display(), %error, "cannot cache a kernel");
        }
    }

    fn remember(&self, key: Key, output: &Arc<Output>) {
        let mut memory = self.memory.lock();
        memory.insert(key, (Arc::clone(output), Instant::now()));
        let entries = memory.iter().map(|(key, (output, used))| (*used, output.bytes(), *key));
        for key in evicted(entries.collect(), self.memory_limit) {
            memory.remove(&key);
        }
    }

    fn read(&self, key: Key) -> Option<Output> {
        let path = key.path(self.directory.as_ref()?);
        let entry = read_file(&path, self.disk_limit).ok()?;
        let (checksum, payload) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
        if key.checksum(payload) != *checksum {
            return None;
        }
        // A directory that is read-only still serves, and has nothing to evict.
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Output::decode(payload)
    }

    fn write(&self, directory: &Path, key: Key, output: &Output) -> io::Result<()> {
        let payload = output.encode();
        fs::create_dir_all(directory)?;
        // The rename shows other processes the whole entry or none of it.
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(directory)?;
        file.write_all(&[MAGIC, &key.checksum(&payload), &payload].concat())?;
        file.as_file().set_modified(SystemTime::now())?;
        file.persist(key.path(directory))?;

        let entries = fs::read_dir(directory)?.filter_map(|entry| {
            let entry = entry.ok()?;
            let is_ours = entry.file_name().to_str()?.ends_with(SUFFIX);
            let metadata = entry.metadata().ok().filter(|_| is_ours)?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        });
        for path in evicted(entries.collect(), self.disk_limit) {
            // Another process may have got there first.
            _ = fs::remove_file(path);
        }
        Ok(())
    }
}

/// Of entries with their last use and size, those that must go for the rest to fit in `limit`.
fn evicted<T: Ord, E>(mut entries: Vec<(T, u64, E)>, limit: u64) -> impl Iterator<Item = E> {
    entries.sort_by(|a, b| b.0.cmp(&a.0));
    let mut room = limit;
    entries.into_iter().filter_map(move |(_, size, entry)| match room.checked_sub(size) {
        Some(left) => {
            room = left;
            None
        }
        None => Some(entry),
    })
}

/// A digest of all that decides a compilation's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(blake3::Hash);

impl Key {
    fn path(self, directory: &Path) -> PathBuf {
        directory.join(format!("{}{SUFFIX}", self.0))
    }

    /// It depends on the key, so an entry under another's name is damaged too.
    fn checksum(self, payload: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(self.0.as_bytes(), payload).into()
    }
}

/// Makes a [`Key`] from values that implement [`Hash`], which keeps their boundaries apart.
#[derive(Default)]
pub(super) struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    pub(super) fn add(&mut self, value: impl Hash) {
        value.hash(self);
    }

    pub(super) fn build(&self) -> Key {
        Key(self.0.finalize())
    }
}

impl Hasher for KeyBuilder {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        bytemuck::cast::<_, [u64; 4]>(*self.0.finalize().as_bytes())[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u8) -> Key {
        Key(blake3::hash(&[number]))
    }

    fn output(number: u8, bytes: usize) -> Arc<Output> {
        let symbols = vec![("f<int>".to_owned(), "_Z1fIiEvv".to_owned())];
        Arc::new(Output { image: vec![number; bytes], log: "a warning".to_owned(), symbols })
    }

    fn on_disk(directory: &Path) -> Cache {
        Cache::in_directory(directory).memory_limit(0)
    }

    #[test]
    fn an_entry_with_any_byte_changed_or_cut_off_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let (cache, path) = (on_disk(directory.path()), key(1).path(directory.path()));
        cache.put(key(1), &output(1, 20));
        assert_eq!(cache.read(key(1)).as_ref(), Some(&*output(1, 20)));
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert!(cache.get(key(1)).is_none(), "byte {at}");
            }
        }
        fs::write(key(2).path(directory.path()), whole).unwrap();
        assert!(cache.get(key(2)).is_none());
    }

    #[test]
    fn a_full_cache_drops_the_least_recently_used_entry_and_no_other_file() {
        let directory = tempfile::tempdir().unwrap();
        let bystander = directory.path().join("notes.txt");
        fs::write(&bystander, [0; 5000]).unwrap();
        let disk = on_disk(directory.path()).disk_limit(2500);
        for cache in [disk, Cache::in_memory().memory_limit(2500)] {
            cache.put(key(1), &output(1, 1000));
            cache.put(key(2), &output(2, 1000));
            assert!(cache.get(key(1)).is_some());
            cache.put(key(3), &output(3, 1000));
            cache.put(key(4), &output(4, 3000));
            assert_eq!(
                [1, 2, 3, 4].map(|n| cache.get(key(n)).is_some()),
                [true, false, true, false]
            );
        }
        assert!(bystander.exists());
    }

    #[test]
    fn caches_that_share_a_directory_never_see_part_of_an_entry() {
        let directory = tempfile::tempdir().unwrap();
        on_disk(directory.path()).put(key(0), &output(0, 100_000));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let cache = on_disk(directory.path());
                    for _ in 0..25 {
                        cache.put(key(0), &output(0, 100_000));
                        assert_eq!(cache.get(key(0)).unwrap().image(), [0; 100_000]);
                    }
                });
            }
        });
    }

    #[test]
    fn a_directory_that_cannot_be_made_leaves_the_memory_working() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::in_directory(file.path().join("below a file"));
        cache.put(key(1), &output(1, 10));
        assert_eq!(cache.get(key(1)).unwrap().origin(), Origin::Memory);
    }
}
