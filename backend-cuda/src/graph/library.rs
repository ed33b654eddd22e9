//! The commands that become child graphs, as only a library knows their nodes.

use std::sync::Arc;

use twinhal::Result;
use twinhal::backend::Command;

use crate::driver::sys::CUgraph;
use crate::memory::Pool;
use crate::stream::{CudaStream, capture};
use crate::{collective, dnn};

/// Captures `command`, and lends the graph to `copy`.
///
/// # Safety
/// `command` could be submitted whenever the graph is replayed.
pub(super) unsafe fn record<R>(
    pool: &Arc<Pool>,
    command: &Command<'_>,
    copy: impl FnOnce(CUgraph) -> Result<R>,
) -> Result<R> {
    if let Command::Collective(calls) = command {
        // SAFETY: the conditions are the same.
        return unsafe { collective::record(pool, calls, copy) };
    }
    // SAFETY: under capture, the command does not run.
    let enqueue = |stream: &CudaStream| unsafe {
        match command {
            Command::Dnn(run) => dnn::enqueue(stream, run),
            _ => stream.enqueue(command),
        }
    };
    capture(pool, enqueue, copy)
}
