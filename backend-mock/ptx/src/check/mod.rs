//! The checks. Each is an [`Observer`] of execution, and none knows of another.

mod absent_threads;
mod barriers;
mod bounds;
mod definedness;
mod doubts;
mod footprint;
mod races;

use std::ops::Range;
use std::sync::Arc;

use barriers::BarrierChecker;
use bounds::BoundsChecker;
use definedness::DefinednessChecker;
pub(crate) use doubts::{Doubt, Evidence};
use footprint::FootprintRecorder;
use races::{ChunkHistory, RaceChecker};
pub use races::{Clock, FIRST_WORK_KEY, Peers, Trace, seen_key};

use crate::cores::Cores;
use crate::exec::{ActiveLanes, BlockEvent, BlockThreads, Context, Detail, ExecResult};
use crate::exec::{MemoryAccess, Observer, Placement, WarpEvent};
use crate::footprint::{Footprint, PageMaps};
use crate::ir::{Atomic, AtomicOperator};
use crate::isa::{Space, Type};
use crate::lanes::LaneMask;
use crate::launch::{Launch, Options};
use crate::memory::{Payload, Span};
use crate::module::Kernel;
use crate::passes::{Burst, Linked};
use crate::probe::{Prober, Readings};
use crate::report::RawEvent;
use crate::schedule::{ParallelObserver, Unchanged};

/// The checks and the probes that are on, as one observer, so that the interpreter is compiled once.
#[derive(Debug)]
pub(crate) struct Checker {
    bounds: Option<BoundsChecker>,
    barriers: Option<BarrierChecker>,
    races: Option<RaceChecker>,
    definedness: Option<DefinednessChecker>,
    footprint: Option<FootprintRecorder>,
    pub probes: Option<Prober>,
}

/// Evaluates an expression for each check that is on, in the order of their findings.
macro_rules! each_check {
    ($checker:expr, $check:ident => $action:expr) => {
        let Checker { bounds, barriers, races, definedness, footprint, .. } = $checker;
        each_check!(@ $check => $action; bounds barriers races definedness footprint)
    };
    (@ $check:ident => $action:expr; $($field:ident)*) => {$(
        if let Some($check) = $field {
            $action;
        }
    )*};
}

impl Checker {
    pub(crate) fn new(options: &Options, launch: &Launch<'_>, placement: &Arc<Placement>) -> Self {
        let checks = options.checks;
        let variables = (!launch.any_allocation).then_some(placement);
        Self {
            bounds: checks.bounds.then(|| BoundsChecker::new(variables.cloned())),
            barriers: checks.synchronization.then(|| BarrierChecker::new(checks.strict)),
            races: checks.races.then(|| RaceChecker::new(checks, launch)),
            definedness: (checks.unwritten || checks.synchronization).then(Default::default),
            footprint: options.footprint.then(Default::default),
            probes: None,
        }
    }

    pub(crate) fn connect(&mut self, peers: Peers, kernel: &Kernel) {
        if let Some(races) = &mut self.races {
            races.connect(peers, kernel);
        }
    }

    pub(crate) fn follow(&mut self, footprint: Footprint) {
        if let Some(races) = &mut self.races {
            races.follow(footprint);
        }
    }

    /// Call it before and after each slice. In between, other launches can look at what it has done.
    pub(crate) fn exchange_trace(&mut self) {
        self.races.iter_mut().for_each(RaceChecker::exchange_trace);
    }

    pub(crate) fn take_slice(&mut self) -> Vec<(Clock, Footprint)> {
        self.footprint.as_mut().map(FootprintRecorder::take_slice).unwrap_or_default()
    }

    /// What only a run of the kernel's unoptimized build can settle.
    pub(crate) fn take_doubts(&mut self) -> Vec<Doubt> {
        self.barriers.as_mut().map(|it| std::mem::take(&mut it.doubts)).unwrap_or_default()
    }

    /// Present while it checks an unoptimized build for another run.
    pub(crate) fn evidence(&mut self) -> &mut Option<Evidence> {
        &mut self.barriers.get_or_insert_default().evidence
    }

    /// Swaps what it keeps for the block in `slot` with what `other` does for that in slot 0.
    fn swap_block(&mut self, slot: usize, other: &mut Self) {
        if let Some((own, other)) = self.barriers.as_mut().zip(other.barriers.as_mut()) {
            own.swap_block(slot, other);
        }
        if let Some((own, other)) = self.races.as_mut().zip(other.races.as_mut()) {
            own.swap_block(slot, other);
        }
        if let Some((own, other)) = self.probes.as_mut().zip(other.probes.as_mut()) {
            own.swap_block(slot, other);
        }
    }

    pub(crate) fn into_footprint(self) -> Footprint {
        self.footprint.map(FootprintRecorder::into_footprint).unwrap_or_default()
    }
}

impl Observer for Checker {
    #[inline(always)]
    fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) -> ExecResult {
        let Self { bounds, barriers, races, definedness, footprint, probes } = self;
        // An access does not come after what it acquires itself, so the race check goes later.
        if let Some(footprint) = footprint.as_mut().filter(|_| access.space == Space::Global) {
            let access = &{ *access };
            match races.as_ref().filter(|races| races.has_acquired()) {
                Some(races) => {
                    footprint.access_after(active, access, races.acquired(active, access));
                }
                None => footprint.access(active, access)?,
            }
        }
        each_check!(@ check => check.access(active, access)?; bounds barriers races definedness);
        if let Some(probes) = probes.as_mut().filter(|probes| probes.needs_accesses()) {
            probes.access(active, &{ *access })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn tells_lanes_apart(&self, read: &MemoryAccess<'_>) -> bool {
        let mut tells = self.probes.as_ref().is_some_and(|probes| probes.tells_lanes_apart(read));
        each_check!(self, check => tells |= check.tells_lanes_apart(read));
        tells
    }

    #[inline(always)]
    fn burst(&mut self, active: &ActiveLanes<'_>, first: &MemoryAccess<'_>, burst: &Burst) -> bool {
        each_check!(self, check => if !check.burst(active, first, burst) { return false });
        true
    }

    #[inline(never)]
    fn warp_event(&mut self, active: &ActiveLanes<'_>, event: &WarpEvent<'_>) -> ExecResult {
        each_check!(self, check => check.warp_event(active, event)?);
        Ok(())
    }

    #[inline(always)]
    fn block_event(&mut self, threads: BlockThreads<'_>, event: &BlockEvent<'_>) -> ExecResult {
        each_check!(self, check => check.block_event(threads, event)?);
        if let (BlockEvent::Started, Some(probes)) = (event, &mut self.probes) {
            probes.start_block(threads.block.slot);
        }
        Ok(())
    }

    fn host_bytes(&self) -> u64 {
        let mut bytes = 0;
        each_check!(self, check => bytes += check.host_bytes());
        bytes
    }

    #[inline(always)]
    fn detail(&self) -> Detail {
        self.probes.as_ref().map_or(Detail::Accesses, Prober::detail)
    }

    #[inline(always)]
    fn ran(&mut self, pcs: Range<usize>, lanes: LaneMask, taken: LaneMask) {
        if let Some(probes) = &mut self.probes {
            probes.ran(pcs, lanes, taken);
        }
    }

    fn instruction(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) -> ExecResult {
        self.probes.as_mut().map_or(Ok(()), |probes| probes.instruction(active, lanes))
    }

    fn retired(&mut self, active: &ActiveLanes<'_>, lanes: LaneMask) {
        self.probes.iter_mut().for_each(|probes| probes.retired(active, lanes));
    }

    fn retried(&mut self, active: &ActiveLanes<'_>) {
        self.probes.iter_mut().for_each(|probes| probes.retried(active));
    }

    #[inline(always)]
    fn follows_updates(&self, operator: AtomicOperator, ty: Type) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.follows_updates(operator, ty))
    }

    fn updated(
        &mut self,
        active: &ActiveLanes<'_>,
        atomic: &Atomic,
        span: &Span,
        values: [&Payload; 3],
    ) -> ExecResult {
        self.probes.as_mut().map_or(Ok(()), |probes| probes.updated(active, atomic, span, values))
    }

    #[inline(always)]
    fn is_due_for_a_sample(&mut self, instructions: u64) -> bool {
        self.probes.as_mut().is_some_and(|probes| probes.is_due_for_a_sample(instructions))
    }

    fn sample(&mut self, context: &Context<'_>, thread: RawEvent) {
        if let Some(probes) = &mut self.probes {
            probes.sample(context, thread);
        }
    }
}

/// Only the race check and the footprint relate one block to another. What the probes have seen only adds up.
impl ParallelObserver for Checker {
    type Summary = (Option<ChunkHistory>, Option<FootprintRecorder>, Vec<Doubt>, Option<Readings>);

    fn fork(&self) -> Self {
        Self {
            bounds: self.bounds.clone(),
            barriers: self.barriers.as_ref().map(BarrierChecker::fork),
            races: self.races.as_ref().map(RaceChecker::fork),
            definedness: self.definedness.as_ref().map(|_| DefinednessChecker),
            footprint: self.footprint.as_ref().map(|_| FootprintRecorder::default()),
            probes: self.probes.as_ref().map(Prober::fork),
        }
    }

    fn summarize(&mut self) -> Self::Summary {
        (
            self.races.as_mut().map(RaceChecker::take_history),
            self.footprint.as_mut().map(std::mem::take),
            self.take_doubts(),
            self.probes.as_mut().map(Prober::take_readings),
        )
    }

    fn compare(
        &mut self,
        kernel: &Linked,
        chunks: &[&Self::Summary],
        unchanged: Unchanged<'_>,
        cores: Cores,
    ) {
        if let Some(races) = &mut self.races {
            let histories =
                Vec::from_iter(chunks.iter().filter_map(|(history, ..)| history.as_ref()));
            races.compare(kernel, &histories, unchanged, cores);
        }
    }

    fn merge(
        &mut self,
        context: &Context<'_>,
        (history, footprint, doubts, readings): Self::Summary,
    ) -> ExecResult {
        if let Some((probes, readings)) = self.probes.as_mut().zip(readings) {
            probes.merge(readings);
        }
        if let Some((own, later)) = self.footprint.as_mut().zip(footprint) {
            own.merge(later);
        }
        if let Some(barriers) = &mut self.barriers {
            barriers.doubts.extend(doubts);
        }
        history.map_or(Ok(()), |history| RaceChecker::report_chunk(context, history))
    }

    fn end_waves(&mut self, kernel: &Linked, has_ended: bool, cores: Cores) {
        self.races.iter_mut().for_each(|races| races.end_waves(kernel, has_ended, cores));
    }

    fn can_do_without_events(&self) -> bool {
        self.probes
            .as_ref()
            .is_none_or(|it| it.detail() < Detail::Instructions && !it.needs_accesses())
            && !self.races.as_ref().is_some_and(RaceChecker::has_predecessor)
    }

    fn add_unseen(&mut self, copy: Self, footprint: PageMaps) {
        if let Some(recorder) = &mut self.footprint {
            recorder.add(footprint);
        }
        if let Some((own, mut copy)) = self.probes.as_mut().zip(copy.probes) {
            own.merge(copy.take_readings());
        }
    }

    fn lend(&mut self, context: &Context<'_>, slot: usize, has_started: bool) -> Self {
        let mut copy = self.fork();
        self.swap_block(slot, &mut copy);
        if let Some((own, copy)) =
            self.races.as_ref().zip(copy.races.as_mut()).filter(|_| has_started)
        {
            copy.continue_block(context, own.has_acquired());
        }
        copy
    }

    fn take_back(
        &mut self,
        context: &Context<'_>,
        slot: usize,
        had_started: bool,
        mut copy: Self,
    ) -> ExecResult {
        self.swap_block(slot, &mut copy);
        let doubts = copy.take_doubts();
        let readings = copy.probes.as_mut().map(Prober::take_readings);
        self.merge(context, (None, copy.footprint, doubts, readings))?;
        let Some((own, copy)) = self.races.as_mut().zip(copy.races) else { return Ok(()) };
        if !had_started {
            own.continue_block(context, false);
        }
        own.add_reads(context, copy)
    }
}

/// What a check keeps for the resident block in `slot`, which is starting.
fn slot_mut<T: Default>(blocks: &mut Vec<T>, slot: usize) -> &mut T {
    if slot >= blocks.len() {
        blocks.reserve_exact((slot + 1 - blocks.len()).max(blocks.len()));
        blocks.resize_with(slot + 1, T::default);
    }
    &mut blocks[slot]
}
