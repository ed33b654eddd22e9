//! Queues of work, and the order between them.

mod blocking;
mod copy_2d;
mod event;
mod frontier;
mod future;
mod host;
mod launch;
mod node;
mod peer;
pub(crate) mod recording;
mod submit;
mod transfer;
mod wait;

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

pub use event::Event;
pub(crate) use frontier::{Branch, Frontier};
pub use future::Completion;
pub(crate) use future::WakerSlot;
pub(crate) use host::{host_function, transfer_step};
pub(crate) use launch::launch_work;
pub(crate) use node::Slot;
pub use node::{CopyNode, FillNode, ForeignNode, Node};
pub(crate) use submit::{Submission, Work};
pub(crate) use transfer::{copy_work, fill_work};
pub use wait::Waitable;

use crate::order::{Call, Tail, Timeline};
use crate::runtime::Queue;
use crate::sync::Mutex;
use crate::traits::{Handle, StreamBackend};
use crate::{AnyDevice, Error, Result};

/// A queue of work that runs in order, while the host goes on.
///
/// Streams are ordered with one another only by [`wait_for`](Self::wait_for), and by what the host
/// has seen finish: through [`synchronize`](Self::synchronize), a download, a query that returned
/// `true`, or a guard on pinned memory. A command that conflicts with work that it is not ordered
/// after is refused, and the error names both calls.
///
/// Clones are handles to the same stream. Queued work still runs after the last is dropped.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    /// For an adopted stream: dropping it gives the stream back to its owner.
    _loan: Option<Handle>,
    timeline: Arc<Timeline<Queue>>,
    /// The point after all submitted work. It stays locked while the backend takes a command, so
    /// whoever reads it knows that all work up to it is queued.
    tail: Mutex<Tail<Queue>>,
    /// Read by each [blocking transfer](blocking) while it moves bytes, and written to wait for them.
    /// It is taken before the tail.
    transfers: RwLock<()>,
    priority: u32,
    device: AnyDevice,
}

impl Stream {
    pub(crate) fn create(device: &AnyDevice, call: Call, priority: u32) -> Result<Self> {
        let highest = device.properties().limits.highest_priority;
        if priority > highest {
            let message = format!("the priority {priority} is over the highest, {highest}");
            return Err(Error::invalid(message));
        }
        let backend = device.backend().create_stream(priority)?;
        Ok(Self::around(device.clone(), call, backend, priority, None))
    }

    /// A stream for twinhal's own use, which is not one of the program's handles.
    pub(crate) fn internal(device: &AnyDevice, call: Call) -> Result<Self> {
        Ok(Self::around(device.internal(), call, device.backend().create_stream(0)?, 0, None))
    }

    pub(crate) fn around(
        device: AnyDevice,
        call: Call,
        backend: Box<dyn StreamBackend>,
        priority: u32,
        loan: Option<Handle>,
    ) -> Self {
        let timeline = Timeline::new(Queue::new(backend, &device, call));
        let tail = Mutex::new(Tail::new(Arc::clone(&timeline)));
        let transfers = RwLock::default();
        Self(Arc::new(Inner { _loan: loan, timeline, tail, transfers, priority, device }))
    }

    /// Names the stream in reports.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.queue().set_label(name.into());
        self
    }

    /// The device that it runs on.
    pub fn device(&self) -> &AnyDevice {
        &self.0.device
    }

    /// Its priority. Greater is more urgent.
    pub fn priority(&self) -> u32 {
        self.0.priority
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline<Queue>> {
        &self.0.timeline
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.0.timeline.actor
    }
}

/// Handles are equal when they are clones of one another.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.queue())
    }
}
