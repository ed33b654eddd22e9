//! Files that are read or written wrongly.

use std::io;
use std::sync::Arc;

use twinhal::backend::FileBackend;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    ShortReadReportedAsFull,
    OffsetCutTo32Bits,
    LastByteNotWritten,
}

#[derive(Debug)]
pub(crate) struct Flawed(pub(crate) Arc<dyn FileBackend>, pub(crate) Flaw);

impl FileBackend for Flawed {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<usize> {
        match self.1 {
            Flaw::ShortReadReportedAsFull => self.0.read_at(target, offset).map(|_| target.len()),
            Flaw::OffsetCutTo32Bits => self.0.read_at(target, u64::from(offset as u32)),
            Flaw::LastByteNotWritten => self.0.read_at(target, offset),
        }
    }

    fn write_at(&self, source: &[u8], offset: u64) -> io::Result<usize> {
        let lost = usize::from(self.1 == Flaw::LastByteNotWritten);
        self.0.write_at(&source[..source.len() - lost], offset).map(|written| written + lost)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn uncached(&self) -> io::Result<Arc<dyn FileBackend>> {
        Ok(Arc::new(Self(self.0.uncached()?, self.1)))
    }
}
