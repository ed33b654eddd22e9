//! The traits that a backend implements, and what they are passed. [`backend`](crate::backend)
//! exports them, and has the contract that they share.

pub mod collective;
mod command;
pub(crate) mod device;
pub(crate) mod diagnostics;
pub mod dnn;
mod foreign;
pub(crate) mod graph;
mod handle;
mod host;
pub(crate) mod storage;
pub(crate) mod stream;
mod system_file;

pub use command::{Access, ByteRange, Command, KernelLaunch, Operand, Place};
pub use device::{Caching, DeviceBackend, Image, PinnedBlock};
pub use diagnostics::CoreDumpBackend;
pub use foreign::{Foreign, ForeignCall, ForeignMemory, TwinMemory};
pub use graph::{GraphBackend, GraphNode, Update};
pub use handle::Handle;
pub use host::HostFunction;
pub use storage::{FileBackend, FileId, FileTransfer, StorageBackend, TransferOutcome};
pub use stream::StreamBackend;
pub(crate) use system_file::AdoptedFile;
