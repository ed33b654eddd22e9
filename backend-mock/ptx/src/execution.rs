//! A launch that is under way, and can be suspended.

use std::fmt;

use crate::check::{Checker, Clock, Peers};
use crate::error::Result;
use crate::exec::{ExecResult, Halt, PreparedLaunch};
use crate::footprint::Footprint;
use crate::memory::Memory;
use crate::probe::{Prober, Probes, WriteLog};
use crate::replay::Replay;
use crate::report::Finding;
use crate::schedule::{Grid, Status, Totals};

/// A launch that has been [started](crate::Instance::start).
///
/// It runs only inside its methods, each of which must be given the memory that it was started in.
/// Between calls anything may use that memory, other launches included, so that kernels can wait for one
/// another. Unless that changes what it reads, its results do not depend on where it is suspended.
///
/// The race check sees one launch, and knows of order that passes through another only if it is
/// [connected](Self::connect).
pub struct Execution {
    launch: PreparedLaunch,
    grid: Grid<Checker>,
    /// The allocation in which a cooperative launch's blocks count their arrivals.
    workspace: Option<u64>,
    /// Present if the kernel's unoptimized build may have to settle what threads have done.
    replay: Option<Replay>,
    /// Whether it has ended, and with what error.
    ending: Option<Result<()>>,
    /// How many of its blocks fit on one multiprocessor.
    occupancy: usize,
    /// What its watches have seen, once it has ended.
    writes: Vec<WriteLog>,
}

impl Execution {
    pub(crate) fn new(
        launch: PreparedLaunch,
        checker: Checker,
        workspace: Option<u64>,
        replay: Option<Replay>,
    ) -> Self {
        let multiprocessors = launch.options.limits.multiprocessors.max(1) as usize;
        let occupancy = (launch.resident_blocks / multiprocessors).max(1);
        let (grid, writes) = (Grid::new(checker), Vec::new());
        Self { launch, grid, workspace, replay, ending: None, occupancy, writes }
    }

    /// Has `probes` observe it. Call it before it runs.
    pub fn attach(&mut self, probes: Probes) {
        self.grid.totals.observer.probes = Prober::new(probes, &self.launch.kernel);
    }

    /// Lets its threads acquire what other work has released, and release to that. Call it before it runs.
    pub fn connect(&mut self, peers: Peers) {
        self.launch.communicates |= self.launch.kernel.linked.synchronization.releases_to_blocks;
        self.grid.totals.observer.connect(peers, &self.launch.kernel);
    }

    /// Makes it a programmatic dependent launch, after a kernel with this `footprint`. Call it before it runs.
    pub fn follow(&mut self, footprint: Footprint) {
        self.grid.totals.observer.follow(footprint);
    }

    /// Takes the parts of its [footprint](crate::Options::footprint) that are new since the last call.
    /// Each comes with what its threads had acquired from other work.
    pub fn take_accesses(&mut self) -> Vec<(Clock, Footprint)> {
        self.grid.totals.observer.take_slice()
    }

    /// Leaves it only so many multiprocessors, as other launches have the rest. Once it has run, it keeps
    /// those that it has.
    pub fn set_multiprocessors(&mut self, count: u32) {
        let room = self.occupancy * count.max(1) as usize;
        if self.instructions() == 0 {
            (self.launch.resident_blocks, self.launch.room) = (room, room);
        }
        self.launch.room = self.launch.room.max(room);
    }

    /// How many of its blocks may not have ended.
    pub fn unfinished_blocks(&self) -> u64 {
        let together = u64::from(self.launch.together);
        self.grid.unfinished_blocks().map_or(self.launch.grid.count(), |count| count * together)
    }

    /// Whether some of those are kept from starting only by the multiprocessors that it has been denied.
    pub fn is_crowded_out(&self) -> bool {
        let all = self.occupancy * self.launch.options.limits.multiprocessors as usize;
        self.launch.room < all && self.unfinished_blocks() > self.launch.room as u64
    }

    /// Runs until the launch ends or only waits, or for at least so many instructions.
    ///
    /// It is suspended only where a block ends or waits, so a slice can be much longer than was asked.
    /// An error ends the launch, and means that it needed more host memory than is allowed.
    pub fn resume(&mut self, memory: &mut Memory, instructions: u64) -> Result<Status> {
        if let Some(ending) = &self.ending {
            return ending.clone().map(|()| Status::Finished);
        }
        self.launch.regions.refresh(&memory.allocations);
        self.grid.totals.observer.exchange_trace();
        memory.pages.undo_log = self.replay.as_mut().and_then(|replay| replay.undo_log.take());
        let status = self.grid.run(&self.launch, memory, instructions);
        if let Some(replay) = &mut self.replay {
            replay.undo_log = memory.pages.undo_log.take();
        }
        self.grid.totals.observer.exchange_trace();
        memory.keep_launch(self.launch.serial, |memory| self.launch.record(&memory.allocations));
        match status {
            Ok(Status::Finished) => {
                let Totals { observer, log, counters } = &mut self.grid.totals;
                let settled = self.replay.take().map_or(Ok(()), |replay| {
                    replay.settle(
                        &self.launch,
                        observer.take_doubts(),
                        counters.cost(),
                        memory,
                        log,
                    )
                });
                self.end(memory, settled)
            }
            Ok(status) => Ok(status),
            Err(halt) => self.end(memory, Err(halt)),
        }
    }

    /// Runs the rest of the launch, with nothing else to write what it waits for. One that is or
    /// becomes [`Status::Blocked`] therefore ends with a deadlock among its findings.
    pub fn finish(mut self, memory: &mut Memory) -> Result<Outcome> {
        loop {
            match self.resume(memory, u64::MAX)? {
                Status::Finished => break,
                Status::Blocked => {
                    let reported = self.grid.report_deadlock(&self.launch, memory);
                    self.end(memory, reported)?;
                }
                Status::Running | Status::Waiting => {}
            }
        }
        let (instructions, log) = (self.instructions(), self.grid.totals.log.into_inner());
        let kernel = self.launch.options.footprint.then_some(self.launch.kernel);
        let footprint = Footprint { kernel, ..self.grid.totals.observer.into_footprint() };
        let (output, findings, writes) = (log.output, log.findings.list, self.writes);
        Ok(Outcome { output, findings, instructions, footprint, writes })
    }

    /// How many instructions its warps have run so far.
    pub fn instructions(&self) -> u64 {
        self.grid.totals.counters.instructions
    }

    /// Whether it has run, and ended, [in lockstep](crate::Options::lockstep).
    pub fn has_run_in_lockstep(&self) -> bool {
        self.grid.has_run_in_lockstep()
    }

    fn end(&mut self, memory: &mut Memory, result: ExecResult) -> Result<Status> {
        if self.launch.kernel.linked.uses_heap {
            memory.allocations.heap().trim(&mut memory.pages);
        }
        if let Some(probes) = self.grid.totals.observer.probes.take() {
            self.writes = probes.end(&self.launch.kernel);
        }
        let result = match result {
            Ok(()) | Err(Halt::Finding) => Ok(()),
            Err(Halt::Error(error)) => Err(error),
        };
        let freed = self.workspace.map_or(Ok(()), |start| memory.free(start));
        self.ending.insert(result.and(freed)).clone().map(|()| Status::Finished)
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution")
            .field("kernel", &self.launch.kernel.signature().name)
            .field("instructions", &self.instructions())
            .finish_non_exhaustive()
    }
}

/// What a launch did, beside changing memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// What the kernel printed, which need not be UTF-8.
    pub output: Vec<u8>,
    /// What it did wrong: one finding for each kind and place in the code, and at most 100.
    pub findings: Vec<Finding>,
    /// How many instructions its warps ran.
    pub instructions: u64,
    /// What it touched of global memory, if [that was asked for](crate::Options::footprint).
    pub footprint: Footprint,
    /// What it wrote to each range that was [watched](Probes::watches).
    pub writes: Vec<WriteLog>,
}
