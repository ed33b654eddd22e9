//! Settles whether threads have skipped a barrier or returned, by running the kernel's unoptimized build.
//!
//! The launch keeps an undo log. If it ends with [`Doubt`]s, their blocks run again with the log as their
//! write buffer, so they find memory as the launch did and change none of it. They get a copy of the
//! heap as it was. A doubt becomes a finding if one of its threads skips an instruction of its kind there.
//! Nothing else of that run counts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::check::{Checker, Doubt, Evidence};
use crate::exec::{Context, Counters, ExecResult, Halt, Log, PreparedLaunch, Worker};
use crate::lanes::WARP;
use crate::launch::{Checks, Launch, Options};
use crate::memory::{Global, Heap, Memory, UndoLog, WriteBuffer};
use crate::module::Kernel;
use crate::report::RawFinding;
use crate::schedule::run_one_or_all;
use crate::shadow::Tracking;
use crate::variables::Variables;

/// How many times as much unoptimized code may cost, and what it may cost in any case. It may wait in
/// vain for what another launch wrote the first time.
const SLOWDOWN: u64 = 64;
const MIN_BUDGET: u64 = 1 << 23;
/// How many times as much stack it may take.
const STACK_GROWTH: u32 = 16;

/// What it takes to run a launch again.
#[derive(Debug)]
pub(crate) struct Replay {
    /// Memory has it while the launch runs.
    pub undo_log: Option<Box<UndoLog>>,
    /// As it was before the launch, if that can change it.
    heap: Option<Heap>,
    /// It lacks its arguments, and needs no views.
    launch: Launch<'static>,
    arguments: Vec<u8>,
    variables: Variables,
    workspace: Option<Range<u64>>,
}

impl Replay {
    pub(crate) fn new(
        kernel: &Kernel,
        launch: &Launch<'_>,
        variables: &Variables,
        workspace: Option<Range<u64>>,
        memory: &Memory,
    ) -> Self {
        let heap = memory.allocations.heap();
        let &Launch { grid, block, cluster, shared_bytes, cooperative, arguments, .. } = launch;
        Self {
            undo_log: Some(Box::new(UndoLog {
                lines: WriteBuffer::default(),
                unused: heap.unused(),
            })),
            heap: kernel.uses_heap().then(|| heap.clone()),
            launch: Launch {
                cluster,
                shared_bytes,
                cooperative,
                ..Launch::new(grid, block, &[], &[])
            },
            arguments: arguments.to_vec(),
            variables: variables.clone(),
            workspace,
        }
    }

    /// Reports to `log` those of the `doubts` of `original` that are confirmed. That has had this `cost`.
    pub(crate) fn settle(
        mut self,
        original: &PreparedLaunch,
        doubts: Vec<Doubt>,
        cost: u64,
        memory: &mut Memory,
        log: &RefCell<Log>,
    ) -> ExecResult {
        let Some(kernel) = (!doubts.is_empty()).then(|| original.kernel.unoptimized()).flatten()
        else {
            return Ok(());
        };
        let mut options = Options {
            checks: Checks { synchronization: true, ..Checks::NONE },
            instruction_budget: cost.saturating_mul(SLOWDOWN).max(MIN_BUDGET),
            allow: Vec::new(),
            collect: true,
            footprint: false,
            ..original.options
        };
        options.limits.stack_bytes = options.limits.stack_bytes.saturating_mul(STACK_GROWTH);
        let variables = self.variables.place(kernel.module.program(), memory)?;
        let launch = Launch { arguments: &self.arguments, ..self.launch };
        let mut prepared = PreparedLaunch::new(
            &kernel,
            &variables.placement,
            &mut memory.allocations,
            &launch,
            &options,
            Tracking { unwritten_memory: false, absent_lanes: false },
            self.workspace,
        );
        (prepared.resident_blocks, prepared.room) = (original.resident_blocks, original.room);

        let mut groups = BTreeMap::<Option<u32>, Vec<Doubt>>::new();
        for doubt in doubts {
            let is_alone = !original.kernel.linked.communicates && original.together == 1;
            let block = is_alone.then_some(doubt.subject.block);
            groups.entry(block).or_default().push(doubt);
        }
        let mut buffer = self.undo_log.take().map(|log| log.lines).unwrap_or_default();
        // The unoptimized build may have calls of `malloc` that the optimizer has removed.
        let heap = kernel.uses_heap().then(|| {
            let mut heap = memory.allocations.heap();
            let earlier = self.heap.unwrap_or_else(|| heap.clone());
            heap.rewind(earlier)
        });
        let mut checker = Checker::new(&options, &launch, &variables.placement);
        let reported = groups.into_iter().try_for_each(|(block, doubts)| {
            *checker.evidence() = Some(Evidence::for_doubts(&doubts));
            let (own_log, mut counters) = (RefCell::default(), Counters::default());
            let context = Context::new(&prepared, &memory.allocations, &own_log);
            let global = Global::Buffered(&memory.pages, &mut buffer);
            let mut worker = Worker::new(context, global, &mut checker, &mut counters);
            if let Err(Halt::Error(error)) = run_one_or_all(block, &mut worker) {
                return Err(Halt::Error(error));
            }
            let context = Context::new(original, &memory.allocations, log);
            let evidence = checker.evidence().take().unwrap_or_default();
            let mut confirmed =
                doubts.into_iter().filter_map(|it| confirm(original, it, &evidence));
            confirmed.try_for_each(|finding| context.report(finding))
        });
        if let Some(heap) = heap {
            *memory.allocations.heap() = heap;
        }
        variables.release(memory)?;
        reported
    }
}

fn confirm(launch: &PreparedLaunch, doubt: Doubt, evidence: &Evidence) -> Option<RawFinding> {
    let thread = doubt.subject.warp * WARP + evidence.skipper(&doubt)?;
    let detail = format!(
        "thread {} skips this {}, and an unoptimized build shows that it has not returned",
        launch.block.position(thread as u32),
        doubt.event.action
    );
    Some(RawFinding::new(doubt.subject.kind, doubt.event, detail))
}
