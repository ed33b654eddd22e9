//! Files as the host sees them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use parking_lot::RwLock;
use twinhal::backend::FileBackend;
use twinhal::storage::{ALIGNMENT, Direction};

use super::{Disk, DiskFault};

/// A file in the host's memory.
pub(super) struct InMemory(RwLock<Vec<u8>>);

impl InMemory {
    /// A stray offset should be an error, not the end of the host's memory.
    const MOST_BYTES: u64 = 4 << 30;

    pub(super) fn new(contents: Vec<u8>) -> Self {
        Self(RwLock::new(contents))
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        self.0.read().clone()
    }

    pub(super) fn clear(&self) {
        self.0.write().clear();
    }
}

impl FileBackend for InMemory {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.read().len() as u64)
    }

    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.0.read().get(offset as usize..).unwrap_or_default(), target)
    }

    fn write_at(&self, source: &[u8], offset: u64) -> io::Result<usize> {
        if offset + source.len() as u64 > Self::MOST_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut contents = self.0.write();
        let mut cursor = io::Cursor::new(&mut *contents);
        cursor.set_position(offset);
        io::Write::write(&mut cursor, source)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn uncached(&self) -> io::Result<Arc<dyn FileBackend>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl fmt::Debug for InMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InMemory({} bytes)", self.0.read().len())
    }
}

/// A real or in-memory file, seen through the faults of a disk.
#[derive(Debug)]
pub(super) struct SimulatedFile {
    contents: Arc<dyn FileBackend>,
    disk: Disk,
    /// Direct I/O is only acted, so that it works on every filesystem and system.
    is_uncached: bool,
    was_interrupted: AtomicBool,
}

impl SimulatedFile {
    pub(super) fn new(contents: Arc<dyn FileBackend>, disk: &Disk) -> Self {
        Self { contents, disk: disk.clone(), is_uncached: false, was_interrupted: false.into() }
    }

    /// The same file, for a library, which takes care of alignment itself.
    pub(super) fn for_library(&self) -> Self {
        Self::new(Arc::clone(&self.contents), &self.disk)
    }

    /// How many of `bytes` a read or write at `offset` gets to move.
    fn admit(&self, direction: Direction, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let mut len = bytes.len() as u64;
        let is_aligned = (offset | len | bytes.as_ptr().addr() as u64).is_multiple_of(ALIGNMENT);
        if self.is_uncached && !is_aligned {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "unaligned direct I/O"));
        }
        for fault in self.disk.faults() {
            match fault {
                DiskFault::Partial(most) => len = len.min(most as u64),
                DiskFault::Interrupted if self.was_interrupted.fetch_not(Ordering::Relaxed) => {}
                DiskFault::Interrupted => return Err(io::ErrorKind::Interrupted.into()),
                DiskFault::BadBytes(bad) if bad.start.max(offset) < bad.end.min(offset + len) => {
                    return Err(injected_io_error());
                }
                DiskFault::FullAt(size) if direction == Direction::Write => {
                    let room = size.max(self.contents.size()?).saturating_sub(offset);
                    if room == 0 {
                        return Err(io::ErrorKind::StorageFull.into());
                    }
                    len = len.min(room);
                }
                _ => {}
            }
        }
        Ok(len as usize)
    }
}

impl FileBackend for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        self.contents.size()
    }

    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.admit(Direction::Read, offset, target)?;
        self.contents.read_at(&mut target[..len], offset)
    }

    fn write_at(&self, source: &[u8], offset: u64) -> io::Result<usize> {
        self.contents.write_at(&source[..self.admit(Direction::Write, offset, source)?], offset)
    }

    fn sync(&self) -> io::Result<()> {
        if self.disk.faults().contains(&DiskFault::FailingSync) {
            return Err(injected_io_error());
        }
        self.contents.sync()
    }

    fn uncached(&self) -> io::Result<Arc<dyn FileBackend>> {
        if self.disk.faults().contains(&DiskFault::NoDirectIo) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "invalid argument (injected)"));
        }
        Ok(Arc::new(Self { is_uncached: true, ..self.for_library() }))
    }
}

fn injected_io_error() -> io::Error {
    io::Error::other("input/output error (injected)")
}
