//! Why a call or a command failed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use twinhal_ptx::Finding;

use crate::collective::RankFinding;

/// The result of this crate's fallible functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a command failed. Only [`Lost`](Self::Lost) lasts.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A command failed with this, and the machine runs no more work.
    #[error(transparent)]
    Lost(Arc<Error>),
    /// An argument is wrong.
    #[error("{0}")]
    InvalidValue(String),
    /// The request is valid, but is not simulated.
    #[error("cannot simulate {0}")]
    Unsupported(String),
    /// The memory of a device or of the host has run out.
    #[error("{0}")]
    OutOfMemory(String),
    /// The engine refused a module, a launch or a range of memory.
    #[error(transparent)]
    Engine(#[from] twinhal_ptx::Error),
    /// The call was made inside an [`Emulation`](crate::Emulation).
    #[error("host code that stands in for device work cannot use a device")]
    Reentered,
    /// A wait gave up on work that a [`Hold`](crate::Hold) keeps back.
    #[error("the awaited work is paused or held back")]
    Held,
    /// A wait gave up on a host function after this long.
    #[error("a host function has not ended in {0:?}")]
    HostFunctionBlocked(Duration),
    /// A call that a GPU's driver waits in gave up on a host function.
    #[error("{call} waits for host functions on a GPU, and one has not ended in {time:?}")]
    CallBlocked {
        /// What the call does.
        call: &'static str,
        /// How long it has waited.
        time: Duration,
    },
    /// A kernel or an emulation did something wrong.
    #[error(transparent)]
    Finding(Arc<Finding>),
    /// A rank of a communicator has failed.
    #[error(transparent)]
    Ranks(Arc<RankFinding>),
    /// A conditional node's flag is uninitialized.
    #[error("the flag of a graph's conditional was never written")]
    UnwrittenFlag,
    /// The loops of a graph have used up this [budget](crate::Config::loop_budget).
    #[error("a graph's loop has run {0} rounds, and its flag is still set")]
    EndlessLoop(u64),
    /// Another program has written to the [pipe](crate::Dumps::set) for that.
    #[error("a core dump was asked for through the pipe")]
    DumpRequested,
    /// A host function or an emulation panicked.
    #[error("host code panicked in the middle of a command")]
    Panicked,
    /// The operating system refused something.
    #[error("cannot {action}: {source}")]
    System {
        /// What was tried.
        action: &'static str,
        /// Why it failed.
        source: Arc<io::Error>,
    },
    /// An error of the caller's own, from an emulation or an [`Observer`](crate::Observer).
    #[error(transparent)]
    External(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn system(action: &'static str, source: io::Error) -> Self {
        Self::System { action, source: Arc::new(source) }
    }
}
