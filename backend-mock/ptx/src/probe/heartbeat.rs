//! Tells where a slow launch is, some times a second.

use std::fmt::{self, Debug};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::cores::lock;
use crate::exec::Context;
use crate::report::{Event, RawEvent};

const PERIOD: Duration = Duration::from_millis(100);
/// A host thread runs so many between two looks at the clock.
const INSTRUCTIONS: u64 = 1 << 14;

/// Is told of the launches that take long or wait, on any of the host's threads.
pub trait Monitor: Debug + Send + Sync {
    /// `launch` is a number that no other launch of this process has. `progress` is absent once it has ended.
    fn update(&self, launch: u64, progress: Option<Progress>);
}

/// Where a launch is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Its kernel's name.
    pub kernel: String,
    /// One of the threads that are running.
    pub thread: Event,
    /// About how many blocks have started.
    pub started_blocks: u64,
    /// How many the grid has.
    pub blocks: u64,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, thread: Event { block, thread, location, .. }, started_blocks, blocks } =
            self;
        write!(f, "kernel \"{kernel}\" is at {location} in block {block} thread {thread}; ")?;
        write!(f, "{started_blocks} of {blocks} blocks have started")
    }
}

#[derive(Clone, Debug)]
pub(super) struct Heartbeat {
    shared: Arc<Shared>,
    instructions: u64,
}

#[derive(Debug)]
struct Shared {
    monitor: Arc<dyn Monitor>,
    launch: u64,
    next_beat: Mutex<Instant>,
    /// As the monitor was last told, and 0 before that.
    started_blocks: AtomicU64,
}

impl Heartbeat {
    pub(super) fn new(monitor: Arc<dyn Monitor>) -> Self {
        static LAUNCHES: AtomicU64 = AtomicU64::new(0);
        let (launch, next_beat) =
            (LAUNCHES.fetch_add(1, Relaxed), Mutex::new(Instant::now() + PERIOD));
        let shared = Shared { monitor, launch, next_beat, started_blocks: 0.into() };
        Self { shared: Arc::new(shared), instructions: 0 }
    }

    /// Notes that so many more `instructions` have run.
    #[inline(always)]
    pub(super) fn is_due(&mut self, instructions: u64) -> bool {
        self.instructions += instructions;
        self.instructions >= INSTRUCTIONS && self.is_time()
    }

    #[cold]
    fn is_time(&mut self) -> bool {
        self.instructions = 0;
        let (now, mut next_beat) = (Instant::now(), lock(&self.shared.next_beat));
        let is_time = now >= *next_beat;
        if is_time {
            *next_beat = now + PERIOD;
        }
        is_time
    }

    pub(super) fn beat(&self, context: &Context<'_>, thread: &RawEvent) {
        let (Shared { monitor, launch, .. }, own) = (&*self.shared, u64::from(thread.block) + 1);
        let started_blocks = self.shared.started_blocks.fetch_max(own, Relaxed).max(own);
        let ((kernel, thread), blocks) = (context.describe(thread), context.launch.grid.count());
        monitor.update(*launch, Some(Progress { kernel, thread, started_blocks, blocks }));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if *self.started_blocks.get_mut() > 0 {
            self.monitor.update(self.launch, None);
        }
    }
}
