//! The storage trait, implemented by asking an interceptor.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::forward::{Numbered, Wrapped, forward};
use super::{Reply, Request};
use crate::backend::{
    ByteRange, FileBackend, FileTransfer, Handle, StorageBackend, StreamBackend, TransferOutcome,
};
use crate::storage::{Condition, Mode, Route};
use crate::{AnyDevice, Error, ErrorKind, Result};

impl Wrapped<AnyDevice> {
    fn files(&self) -> Result<&dyn StorageBackend> {
        self.inner.backend().storage()
    }
}

impl StorageBackend for Wrapped<AnyDevice> {
    fn conditions(&self, path: Option<&Path>) -> Vec<Condition> {
        self.files().map(|files| files.conditions(path)).unwrap_or_default()
    }

    fn offers(&self, route: Route) -> Result<()> {
        self.files()?.offers(route)
    }

    fn threads(&self) -> usize {
        self.files().map_or(1, StorageBackend::threads)
    }

    fn adopt(&self, file: fs::File, path: &Path) -> Arc<dyn FileBackend> {
        match self.files() {
            Ok(files) => files.adopt(file, path),
            Err(_) => Arc::new(file),
        }
    }

    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn FileBackend>> {
        let open = || forward!(self, OpenFile { path, mode } => self.files().map(|f| f.open(path, mode)));
        open().unwrap_or_else(|error: Error| Err(io::Error::other(error)))
    }

    fn register_file(&self, file: Arc<dyn FileBackend>, route: Route) -> Result<Handle> {
        let file = &file;
        forward!(self, RegisterFile { file, route } => self.files()?.register_file(Arc::clone(file), route))
    }

    fn register_buffer(&self, allocation: ByteRange) -> Result<Handle> {
        forward!(self, RegisterBuffer { allocation } => self.files()?.register_buffer(allocation))
    }

    unsafe fn transfer(&self, transfers: &[FileTransfer]) -> Vec<Result<u64>> {
        let transfer = |transfers: &[FileTransfer]| {
            // SAFETY: the caller and the interceptor both keep the contract.
            self.files().map(|files| unsafe { files.transfer(transfers) })
        };
        let all = || forward!(self, Transfer { transfers } => transfer(transfers));
        all().unwrap_or_else(|error: Error| vec![Err(error); transfers.len()])
    }

    unsafe fn enqueue(
        &self,
        stream: &dyn StreamBackend,
        transfer: &FileTransfer,
    ) -> Result<TransferOutcome> {
        let foreign = || Error::new(ErrorKind::Backend, "the stream is another backend's");
        let wrapped = (stream as &dyn Any).downcast_ref::<Wrapped<Numbered>>().ok_or_else(foreign)?;
        let Numbered { ref backend, number: stream } = wrapped.inner;
        // SAFETY: the caller and the interceptor both keep the contract.
        forward!(self, Enqueue { stream, transfer } => unsafe { self.files()?.enqueue(&**backend, transfer) })
    }
}
