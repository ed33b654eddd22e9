//! The interface that a backend implements. Programs that only use a device never need it.
//!
//! The safe types validate every call, keep resources alive and check the order of accesses, so a
//! backend sees only valid, ordered commands and refuses nothing that they could have refused.
//!
//! | trait | one value stands for |
//! |---|---|
//! | [`DeviceBackend`] | an open device: its memory, modules and events |
//! | [`StreamBackend`] | a queue of [`Command`]s |
//! | [`GraphBackend`] | a graph that is ready to replay |
//! | [`DnnBackend`](dnn::DnnBackend) | a library of engines for neural networks |
//! | [`StorageBackend`] | a device's access to files |
//! | [`CollectiveBackend`](collective::CollectiveBackend) | a device's library of collectives |
//! | [`CoreDumpBackend`] | a platform's core-dump settings |
//!
//! # What every backend owes
//!
//! 1. Every method works from any thread, at the same time as any other, and never panics.
//! 2. Every object that it returns stays valid after the object that made it is dropped.
//! 3. Dropping an object does not wait for unrelated work. Loading a module or making a stream may.
//! 4. A failure other than [`DeviceLost`](crate::ErrorKind::DeviceLost) leaves it usable. Once it
//!    has returned that kind, no copy touches host memory again, and host functions that have not
//!    started are dropped without being run.
//! 5. It answers [`Unsupported`](crate::ErrorKind::Unsupported) to an enum's variant that it does not know.
//!
//! In return it is never called, and its objects are never dropped, inside a host function or in a
//! forked child, and it is passed only objects that it or a peer made.

pub mod intercept;
#[cfg(feature = "library")]
pub mod library;
#[cfg(test)]
mod refusals;
mod stream;

pub use stream::{AdoptedStream, adopt_stream, stream_as};
pub use twinhal_base::tensor_map;

pub use crate::device::finish;
pub use crate::error::{is_reported, mark_reported};
pub use crate::kernel::{cubin_capability, cubin_kernels, cubin_parameters};
pub use crate::process::{Process, is_background_thread, on_exit, wait_for_postponed_drops};
pub use crate::runtime::keep_until_closed;
pub use crate::traits::{
    Access, ByteRange, Caching, Command, CoreDumpBackend, DeviceBackend, FileBackend, FileId,
    FileTransfer, ForeignCall, ForeignMemory, GraphBackend, GraphNode, Handle, HostFunction, Image,
    KernelLaunch, Operand, PinnedBlock, Place, StorageBackend, StreamBackend, TransferOutcome,
    Update, collective, dnn,
};

/// The mockall mocks of the backend traits.
#[cfg(any(test, feature = "mockall-0-15"))]
pub mod mocks {
    pub use crate::traits::collective::MockCollectiveBackend;
    pub use crate::traits::device::MockDeviceBackend;
    pub use crate::traits::diagnostics::MockCoreDumpBackend;
    pub use crate::traits::dnn::MockDnnBackend;
    pub use crate::traits::graph::MockGraphBackend;
    pub use crate::traits::storage::{MockFileBackend, MockStorageBackend};
    pub use crate::traits::stream::MockStreamBackend;
}
