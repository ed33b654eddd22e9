//! The *probes*: observers that measure a launch or trace its values, where a check judges it. All are off by default.

mod counter;
mod heartbeat;
mod nan;
mod recording;
mod traffic;
mod vectors;
mod watch;

use std::ops::Range;
use std::sync::Arc;

use counter::{Counter, Counts};
use heartbeat::Heartbeat;
pub use heartbeat::{Monitor, Progress};
use nan::NanTrap;
pub use recording::{BranchCoverage, LineCoverage, Recorder, Recording};
pub use traffic::Cost;
use watch::Watcher;
pub use watch::{Write, WriteLog};

use crate::exec::{ActiveLanes, Context, Detail, ExecResult};
use crate::exec::{MemoryAccess, Observer};
use crate::ir::{Atomic, AtomicOperator, Pc};
use crate::isa::Type;
use crate::lanes::LaneMask;
use crate::memory::{Payload, Span};
use crate::module::Kernel;
use crate::report::RawEvent;

/// What to [attach](crate::Execution::attach) to a launch. None of it changes what the launch computes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Probes {
    /// Each is given what the launch has run, when it ends.
    pub recorders: Vec<Arc<Recorder>>,
    /// Whether a NaN that is made from numbers is a [finding](crate::FindingKind::Nan).
    pub traps_nan: bool,
    /// The global memory whose writes the [outcome](crate::Outcome::writes) lists.
    pub watches: Vec<Range<u64>>,
    /// It is told where a slow launch is.
    pub monitor: Option<Arc<dyn Monitor>>,
}

/// The probes that are on, as one observer.
#[derive(Debug)]
pub(crate) struct Prober {
    recorders: Vec<Arc<Recorder>>,
    counter: Option<Counter>,
    nan: Option<NanTrap>,
    watcher: Watcher,
    heartbeat: Option<Heartbeat>,
    detail: Detail,
}

/// What a copy of a [`Prober`] has seen.
#[derive(Debug)]
pub(crate) struct Readings {
    counts: Vec<(Pc, Counts)>,
    writes: Vec<WriteLog>,
}

impl Prober {
    /// Absent if all are off.
    pub(crate) fn new(probes: Probes, kernel: &Kernel) -> Option<Self> {
        let Probes { recorders, traps_nan, watches, monitor } = probes;
        let has_costs = recorders.iter().any(|recorder| recorder.has_costs);
        let detail = match recorders[..] {
            _ if has_costs || traps_nan => Detail::Instructions,
            [_, ..] => Detail::Branches,
            [] if watches.is_empty() && monitor.is_none() => return None,
            [] => Detail::Accesses,
        };
        let length = kernel.linked.code.len();
        Some(Self {
            counter: (!recorders.is_empty()).then(|| Counter::new(length, has_costs)),
            recorders,
            nan: traps_nan.then(NanTrap::default),
            watcher: Watcher::new(watches.into()),
            heartbeat: monitor.map(Heartbeat::new),
            detail,
        })
    }

    /// A copy that has seen nothing.
    pub(crate) fn fork(&self) -> Self {
        Self {
            recorders: Vec::new(),
            counter: self.counter.as_ref().map(Counter::fork),
            nan: self.nan.as_ref().map(|_| NanTrap::default()),
            watcher: self.watcher.fork(),
            heartbeat: self.heartbeat.clone(),
            detail: self.detail,
        }
    }

    pub(crate) fn take_readings(&mut self) -> Readings {
        let counts = self.counter.as_mut().map(Counter::take).unwrap_or_default();
        Readings { counts, writes: self.watcher.take() }
    }

    /// Takes in what later blocks have done.
    pub(crate) fn merge(&mut self, Readings { counts, writes }: Readings) {
        self.counter.iter_mut().for_each(|counter| counter.add(&counts));
        self.watcher.append(writes);
    }

    pub(crate) fn start_block(&mut self, slot: usize) {
        self.nan.iter_mut().for_each(|nan| nan.block(slot).clear());
    }

    /// Swaps what it keeps for the block in `slot` with what `other` does for that in slot 0.
    pub(crate) fn swap_block(&mut self, slot: usize, other: &mut Self) {
        if let Some((own, other)) = self.nan.as_mut().zip(other.nan.as_mut()) {
            std::mem::swap(own.block(slot), other.block(0));
        }
    }

    /// Passes on what a launch of `kernel` has run, and gives the writes to each watched range.
    pub(crate) fn end(mut self, kernel: &Kernel) -> Vec<WriteLog> {
        let Readings { counts, writes } = self.take_readings();
        self.recorders.iter().for_each(|recorder| recorder.add(kernel, &counts));
        writes
    }

    #[inline(always)]
    pub(crate) fn needs_accesses(&self) -> bool {
        self.has_costs() || self.watcher.is_watching()
    }

    #[inline(always)]
    fn has_costs(&self) -> bool {
        self.counter.as_ref().is_some_and(|counter| counter.has_costs)
    }
}

impl Observer for Prober {
    #[inline(never)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        if let Some(counter) = self.counter.as_mut().filter(|counter| counter.has_costs) {
            counter.access(active, access);
        }
        self.watcher.access(active, access);
        Ok(())
    }

    fn tells_lanes_apart(&self, _: &MemoryAccess<'_>) -> bool {
        self.has_costs()
    }

    #[inline(always)]
    fn detail(&self) -> Detail {
        self.detail
    }

    #[inline(always)]
    fn ran(&mut self, pcs: Range<usize>, lanes: LaneMask, taken: LaneMask) {
        if let Some(counter) = &mut self.counter {
            counter.ran(pcs, lanes, taken);
        }
    }

    #[inline(never)]
    fn instruction(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) -> ExecResult {
        self.counter.iter_mut().for_each(|counter| counter.instruction(active, lanes));
        self.nan.as_mut().map_or(Ok(()), |nan| nan.before(active, lanes))
    }

    #[inline(never)]
    fn retired(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) {
        self.nan.iter_mut().for_each(|nan| nan.after(active, lanes));
    }

    fn retried(&mut self, active: &ActiveLanes<'_>) {
        self.counter.iter_mut().for_each(|counter| counter.take_back(active));
    }

    #[inline(always)]
    fn follows_updates(&self, operator: AtomicOperator, ty: Type) -> bool {
        self.nan.is_some() && nan::adds_floats(operator, ty)
    }

    #[inline(never)]
    fn updated(
        &mut self,
        active: &ActiveLanes<'_>,
        atomic: &Atomic,
        span: &Span,
        values: [&Payload; 3],
    ) -> ExecResult {
        nan::check_sums(active, atomic.ty, span, values)
    }

    #[inline(always)]
    fn is_due_for_a_sample(&mut self, instructions: u64) -> bool {
        self.heartbeat.as_mut().is_some_and(|heartbeat| heartbeat.is_due(instructions))
    }

    fn sample(&mut self, context: &Context<'_>, thread: RawEvent) {
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.beat(context, &thread));
    }
}
