//! The memory that belongs to graphs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use twinhal_machine::{Command, Emulation, Environment};

use super::region::release_later;
use super::{Kind, Region};
use crate::driver::{Context, Device};
use crate::ffi::{Call, Result, Site, Status};

/// Those that a launch has allocated and nothing has freed, which outlive their graphs.
static LIVE: Mutex<Vec<Arc<GraphMemory>>> = Mutex::new(Vec::new());

/// The bytes of a device that graphs have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GraphUsage {
    pub current: u64,
    pub highest: u64,
}

/// What an allocation node allocates, at the same addresses in each launch.
#[derive(Debug)]
pub(crate) struct GraphMemory {
    region: Arc<Region>,
    /// The other devices whose kernels may use it.
    pub(super) peers: BTreeSet<usize>,
    /// Whether it is allocated once all the calls so far have taken effect.
    is_live: AtomicBool,
    /// Whether its first free node is in the graph that allocates it.
    is_freed_by_owner: OnceLock<bool>,
    freed_by: Mutex<Option<Arc<Site>>>,
    phase: Arc<Mutex<Phase>>,
}

/// How far the work that has run has taken a graph's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Unallocated,
    Allocated,
    Freed,
}

/// Takes some memory into a phase, in a stream's order.
#[derive(Debug)]
struct Transition(Arc<Mutex<Phase>>, Phase);

impl Emulation for Transition {
    fn run(&self, _: &mut Environment<'_>) -> twinhal_machine::Result<Duration> {
        *self.0.lock() = self.1;
        Ok(Duration::ZERO)
    }
}

impl GraphMemory {
    pub(crate) fn allocate(
        call: &Call,
        context: &Arc<Context>,
        bytes: u64,
        peers: BTreeSet<usize>,
    ) -> Result<Arc<Self>> {
        let start = context.device.heap.allocate(bytes)?;
        let mut usage = context.device.graph_usage.lock();
        usage.current += bytes;
        usage.highest = usage.highest.max(usage.current);
        Ok(Arc::new_cyclic(|this| Self {
            region: Region::add(
                call,
                context,
                start..start + bytes,
                None,
                Kind::Graph(this.clone()),
            ),
            peers,
            is_live: AtomicBool::new(false),
            is_freed_by_owner: OnceLock::new(),
            freed_by: Mutex::default(),
            phase: Arc::new(Mutex::new(Phase::Unallocated)),
        }))
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.region.range.clone()
    }

    pub(crate) fn device(&self) -> usize {
        self.region.device()
    }

    /// Returns whether that is allowed: it is freed either by the graph that allocates it, or by others.
    pub(in crate::driver) fn add_free_node(&self, is_in_owner: bool) -> bool {
        *self.is_freed_by_owner.get_or_init(|| is_in_owner) == is_in_owner
    }

    pub(in crate::driver) fn is_live(&self) -> bool {
        self.is_live.load(Ordering::Relaxed)
    }

    pub(in crate::driver) fn set_live(self: &Arc<Self>, call: &Call, is_live: bool) {
        self.is_live.store(is_live, Ordering::Relaxed);
        if !is_live {
            *self.freed_by.lock() = Some(call.site());
        }
        let mut live = LIVE.lock();
        live.retain(|other| !Arc::ptr_eq(other, self));
        live.extend(is_live.then(|| Arc::clone(self)));
    }

    pub(super) fn end_life(call: &Call, memory: &Weak<Self>) -> Result<Arc<Self>> {
        let memory = memory.upgrade().ok_or(Status::INVALID_VALUE)?;
        if !memory.is_live() {
            let free = memory.freed_by.lock().clone();
            free.inspect(|free| memory.region.report_stale(call, "double free", free));
            return Err(Status::INVALID_VALUE);
        }
        memory.set_live(call, false);
        Ok(memory)
    }

    pub(super) fn freed_by(&self) -> Option<Arc<Site>> {
        self.freed_by.lock().clone().filter(|_| self.phase() == Phase::Freed)
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub(super) fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    /// What a node runs that allocates it, or else frees it.
    pub(in crate::driver) fn commands(&self, allocates: bool) -> Vec<Command> {
        let enter =
            |phase| Command::Emulation(Arc::new(Transition(Arc::clone(&self.phase), phase)));
        let freed = (!allocates).then(|| enter(Phase::Freed));
        // Discarding counts as a use.
        let allocated = allocates.then(|| enter(Phase::Allocated));
        allocated.into_iter().chain([Command::Discard(self.range())]).chain(freed).collect()
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        self.region.forget();
        self.region.context.device.graph_usage.lock().current -= self.region.len();
        _ = release_later(self.region.range.start)
            .map(|()| self.region.context.device.heap.trim(0));
    }
}

/// The flag of a conditional node. Its handle is its address, which `cudaGraphSetConditional` stores to.
#[derive(Debug)]
pub(crate) struct Condition {
    pub address: u64,
    pub device: &'static Device,
    /// What each launch starts it at.
    pub default: Option<u32>,
    has_node: AtomicBool,
}

impl Condition {
    pub(crate) fn new(device: &'static Device, default: Option<u32>) -> Result<Arc<Self>> {
        let address = device.heap.allocate(4)?;
        Ok(Arc::new(Self { address, device, default, has_node: AtomicBool::new(false) }))
    }

    /// Gives it to a node, and returns whether that is the first.
    pub(in crate::driver) fn claim(&self) -> bool {
        !self.has_node.swap(true, Ordering::Relaxed)
    }

    pub(in crate::driver) fn has_node(&self) -> bool {
        self.has_node.load(Ordering::Relaxed)
    }
}

impl Drop for Condition {
    fn drop(&mut self) {
        _ = release_later(self.address).map(|()| self.device.heap.trim(0));
    }
}
