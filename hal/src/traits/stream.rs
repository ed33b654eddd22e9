//! The contract of a stream.

use std::any::Any;
use std::fmt::Debug;

use super::{ByteRange, Command, Handle};
use crate::Result;

/// A queue whose work runs in order, each piece seeing what the earlier ones wrote.
///
/// Work that is queued when it is dropped still runs. The
/// [module's rules](crate::backend#what-every-backend-owes) apply to every method.
#[cfg_attr(any(test, feature = "mockall-0-15"), mockall::automock)]
pub trait StreamBackend: Any + Debug + Send + Sync {
    /// Takes `bytes` (never 0) from the device's pool, for work queued here from now on. The
    /// address is a multiple of 256 and the contents are unspecified.
    ///
    /// It makes this stream wait for another's [`free`](Self::free) only where it would otherwise
    /// fail. Fails with `OutOfMemory`.
    fn allocate(&self, bytes: u64) -> Result<u64>;

    /// Returns an allocation to the pool, behind all work already on this stream, without waiting.
    ///
    /// # Safety
    /// 1. `allocation` is exactly one live allocation from a stream of this device.
    /// 2. All work that uses it has finished or is ordered before this point of this stream.
    unsafe fn free(&self, allocation: ByteRange) -> Result<()>;

    /// Queues `command` behind all work already on this stream.
    ///
    /// A fault in the work is reported by a later call. This call waits for earlier work only if
    /// the queue is full, or to be finished with a [`Place::Borrowed`](super::Place::Borrowed):
    /// always for a target, which holds the data on return, and for a source of over 64 KiB. A
    /// [collective](Command::Collective) may wait for other ranks.
    ///
    /// # Safety
    /// 1. Every range in `command` lies inside live memory of this device or of a peer, or a live host slice.
    /// 2. That memory (a borrowed slice apart) and any module or graph that it runs outlive the work.
    /// 3. Every conflicting access to that memory is ordered with the work.
    /// 4. A kernel stays inside its operands, and writes none that is only read.
    /// 5. No other update or replay of a graph that it replays is being submitted meanwhile.
    unsafe fn submit<'a>(&self, command: &Command<'a>) -> Result<()>;

    /// Makes an event that finishes when all work already on this stream has. Only a `timed` one
    /// is passed to [`elapsed`](super::DeviceBackend::elapsed). It may be dropped at any time,
    /// which does not affect the streams that wait for it.
    fn record(&self, timed: bool) -> Result<Handle>;

    /// Makes later work on this stream wait for `event`. The host does not wait.
    fn wait(&self, event: &Handle) -> Result<()>;

    /// Whether all work on this stream has finished. It does not wait, but repeated calls see the
    /// work finish. A fault in that work is an error.
    fn query(&self) -> Result<bool>;

    /// Waits for all work already on this stream. A fault in that work is an error.
    fn synchronize(&self) -> Result<()>;
}
