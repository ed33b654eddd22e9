//! What stays the same throughout a launch, and where its findings and output go.

use std::cell::RefCell;
use std::ops::Range;

use super::{ExecResult, Halt, stale};
use crate::analysis::Root;
use crate::ir::{Constant, ConstantValue, Item, Pc, Program, function_address};
use crate::isa::{Dim3, Space};
use crate::lanes::{ValueType, VectorRegister, WARP};
use crate::launch::{Launch, Options};
use crate::memory::{Allocations, GRANULE, LaunchRecord, Scratchpad};
use crate::module::Kernel;
use crate::passes::Linked;
use crate::report::{Event, FindingKind, Findings, HostLines, Place};
use crate::report::{RawEvent, RawFinding, Reporter, readable};
use crate::rules::Listing;
use crate::shadow::{AccessibleRange, Choices, Regions, Tracking};

/// What each call of `printf` takes of a GPU's buffer, which holds arguments and not text.
const PRINTF_CALL_BYTES: u64 = 256;

/// What it costs against the budget to describe a finding, and to find one that is dropped as a repeat.
const REPORT_COST: u64 = 32;
const REPEAT_COST: u64 = 3;

/// The most text that a launch may print.
const MAX_OUTPUT_MIB: usize = 64;

/// Where a module's variables are in global memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    /// By the variable's index in the program. One that is not in global memory has 0.
    pub addresses: Vec<u64>,
    /// The addresses that are not 0, in order.
    pub starts: Vec<u64>,
}

/// A launch in the form that running needs. It borrows nothing, so it can be suspended.
#[derive(Debug)]
pub(crate) struct PreparedLaunch {
    /// Tells it from the other launches in its memory.
    pub serial: u32,
    pub kernel: Kernel,
    pub options: Options,
    pub tracking: Tracking,
    pub grid: Dim3,
    pub block: Dim3,
    pub cluster: Dim3,
    /// How many blocks are [scheduled as one](super::Cluster).
    pub together: u32,
    pub threads: usize,
    /// `%tid` for each warp of a block.
    pub thread_ids: Vec<[VectorRegister; 3]>,
    pub constants: Vec<VectorRegister>,
    pub parameters: Scratchpad,
    pub parameter_bytes: u64,
    /// The size of a block's shared address space.
    pub shared_bytes: usize,
    /// The sum of the lengths of the views, or of the allocations that stand for them.
    pub view_bytes: u64,
    /// How many blocks fit on the device at once.
    pub resident_blocks: usize,
    /// That, or more if other launches have left multiprocessors to it since it started.
    pub room: usize,
    /// Whether its blocks can learn of one another's progress, if only through another launch.
    pub communicates: bool,
    pub regions: Regions,
    pub choices: Choices,
    pub host_lines: HostLines,
}

impl PreparedLaunch {
    /// `workspace` is the memory in which a cooperative launch's blocks count their arrivals.
    pub(crate) fn new(
        owner: &Kernel,
        placement: &Placement,
        allocations: &mut Allocations,
        launch: &Launch<'_>,
        options: &Options,
        tracking: Tracking,
        workspace: Option<Range<u64>>,
    ) -> Self {
        let (program, kernel) = (owner.module.program(), &*owner.linked);
        let threads = launch.block.count() as usize;
        let shared_bytes = kernel.shared.static_bytes as u32 + launch.shared_bytes;
        let explicit_cluster = launch.cluster.or(owner.signature().required_cluster);
        let cluster = explicit_cluster.unwrap_or(1.into());
        let evaluate = |value| match value {
            ConstantValue::Literal(value) | ConstantValue::ReservedShared(value) => value,
            ConstantValue::Address(Item::Function(index), offset) => {
                function_address(index).wrapping_add_signed(offset)
            }
            ConstantValue::Address(Item::Variable(index), offset) => kernel
                .shared
                .address(index)
                .unwrap_or(placement.addresses[index])
                .wrapping_add_signed(offset),
            ConstantValue::Argument(offset, shape) => argument(launch.arguments, offset, shape),
            ConstantValue::BlockExtent(axis) => launch.block.axes()[axis].into(),
            ConstantValue::GridExtent(axis) => launch.grid.axes()[axis].into(),
            ConstantValue::ClusterExtent(axis) => cluster.axes()[axis].into(),
            ConstantValue::Clusters(axis) => {
                (launch.grid.axes()[axis] / cluster.axes()[axis]).into()
            }
            ConstantValue::ClusterSize => cluster.count(),
            ConstantValue::HasExplicitClusters => explicit_cluster.is_some().into(),
            ConstantValue::Multiprocessors => options.limits.multiprocessors.into(),
            ConstantValue::DynamicSharedBytes => launch.shared_bytes.into(),
            ConstantValue::TotalSharedBytes => shared_bytes.into(),
            ConstantValue::GridWorkspace { upper } => {
                half(workspace.as_ref().map_or(0, |range| range.start), upper).into()
            }
        };
        let constants = (kernel.constants.iter())
            .map(|&Constant { value, upper }| VectorRegister::splat(half(evaluate(value), upper)))
            .collect();

        let mut regions = regions(program, kernel, placement, launch);
        regions.extend(
            workspace.map(|range| AccessibleRange::new("", Space::Global, range, true, None)),
        );
        let shared = regions.iter().filter(|region| region.space == Space::Shared);
        let shared_end = shared.map(|region| region.range.end).max().unwrap_or(0);
        let mut regions = Regions::new(regions, &kernel.provenance, launch.arguments, allocations);
        if launch.any_allocation {
            let writes = (0..).zip(&kernel.sites).filter(|(_, site)| !site.leaves_global_alone);
            regions.open_allocations(writes.map(|(index, _)| index), allocations);
        }
        let communicates = kernel.communicates || stale::applies(kernel, options.seed);
        // An update that may release is a flag, and one launch of a few blocks is not worth the search.
        if kernel.polls && !kernel.synchronization.releases_to_blocks && launch.grid.count() > 2 {
            let others = (0..).zip(&kernel.sites).filter(|(_, site)| site.does_more_than_update);
            // Unless blocks communicate, no update's result is used.
            regions.mark_unreached(others.map(|(index, _)| index), allocations, |region| {
                if communicates { &mut region.is_only_atomic } else { &mut region.is_only_updated }
            });
        }
        let resident_blocks =
            options.limits.resident_blocks(threads as u32, shared_bytes, kernel.registers);
        Self {
            serial: allocations.launches.start(),
            kernel: owner.clone(),
            options: options.clone(),
            tracking,
            grid: launch.grid,
            block: launch.block,
            cluster,
            together: if kernel.synchronization.uses_clusters { cluster.count() as u32 } else { 1 },
            threads,
            thread_ids: thread_ids(launch, threads),
            constants,
            parameters: Scratchpad::holding(launch.arguments),
            parameter_bytes: launch.arguments.len() as u64,
            shared_bytes: shared_end.next_multiple_of(GRANULE) as usize,
            view_bytes: (launch.views.iter())
                .fold(regions.whole_bytes(), |all, view| view.length.saturating_add(all)),
            resident_blocks: resident_blocks.max(1) as usize,
            room: resident_blocks.max(1) as usize,
            communicates,
            regions,
            choices: Choices::default(),
            host_lines: HostLines::of(launch),
        }
    }

    /// How many blocks it has, if those that are scheduled as one count as one.
    pub(crate) fn blocks(&self) -> u32 {
        self.grid.count() as u32 / self.together
    }

    /// The same for a number of `blocks` that fit on the device.
    pub(crate) fn fitting(&self, blocks: usize) -> usize {
        (blocks / self.together as usize).max(1)
    }

    /// The block of this `rank` among those that are scheduled as the one with this `index`.
    pub(crate) fn block_of(&self, index: u32, rank: u32) -> u32 {
        if self.together == 1 {
            return index;
        }
        let [grid, size] = [self.grid, self.cluster].map(Dim3::axes);
        let clusters = Dim3::from([0, 1, 2].map(|axis| grid[axis] / size[axis]));
        let [outer, inner] =
            [clusters.position(index), self.cluster.position(rank)].map(Dim3::axes);
        (0..3).rfold(0, |index, axis| index * grid[axis] + outer[axis] * size[axis] + inner[axis])
    }

    pub(crate) fn rank_in_cluster(&self, position: [u32; 3]) -> u32 {
        let size = self.cluster.axes();
        (0..3).rfold(0, |rank, axis| rank * size[axis] + position[axis] % size[axis])
    }

    /// What it takes to describe its undefined values once it has ended.
    pub(crate) fn record(&self, allocations: &Allocations) -> LaunchRecord {
        let regions = self.regions.all().iter().map(|region| {
            (region.space, region.range.clone(), region.name(allocations).to_owned())
        });
        LaunchRecord {
            symbol: self.kernel.signature().name.clone(),
            code: Some((self.kernel.clone(), self.grid, self.block)),
            regions: regions.collect(),
            host_lines: self.host_lines.clone(),
        }
    }
}

/// What some blocks have reported and printed.
#[derive(Debug, Default)]
pub(crate) struct Log {
    pub findings: Findings,
    /// What those have cost against the budget, with the ones that were allowed or repeated.
    reporting_cost: u64,
    pub output: Vec<u8>,
    printf_calls: u64,
    /// The thread that printed last.
    printer: Option<RawEvent>,
}

/// A launch as one host thread sees it while it runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context<'a> {
    pub program: &'a Program,
    pub kernel: &'a Linked,
    pub launch: &'a PreparedLaunch,
    pub allocations: &'a Allocations,
    pub(super) log: &'a RefCell<Log>,
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub(crate) fn listing(&self) -> Listing<'a> {
        self.kernel.listing(self.program)
    }

    pub(crate) fn new(
        launch: &'a PreparedLaunch,
        allocations: &'a Allocations,
        log: &'a RefCell<Log>,
    ) -> Self {
        let Kernel { module, linked } = &launch.kernel;
        Self { program: module.program(), kernel: linked, launch, allocations, log }
    }

    fn reporter(&self) -> Reporter<'a> {
        Reporter {
            kernel: &self.program.functions[self.kernel.routines[0].function].name,
            code: &self.kernel.code,
            lines: &self.program.lines,
            grid: self.launch.grid,
            block: self.launch.block,
            options: &self.launch.options,
            host_lines: &self.launch.host_lines,
        }
    }

    /// The kernel's name, and `event` as users see it.
    pub(crate) fn describe(&self, event: &RawEvent) -> (String, Event) {
        (readable(self.reporter().kernel), self.reporter().event(event))
    }

    /// Fails unless the launch may go on after `finding`.
    #[cold]
    pub(crate) fn report(&self, finding: RawFinding) -> ExecResult {
        let log = &mut *self.log.borrow_mut();
        log.reporting_cost += REPORT_COST;
        if self.reporter().report(&mut log.findings, finding) { Ok(()) } else { Err(Halt::Finding) }
    }

    /// Counts findings that a check has dropped as repeats, without describing them.
    pub(crate) fn count_repeats(&self, repeats: usize) {
        self.log.borrow_mut().reporting_cost += REPEAT_COST * repeats as u64;
    }

    pub(crate) fn reporting_cost(&self) -> u64 {
        self.log.borrow().reporting_cost
    }

    pub(crate) fn has_findings(&self) -> bool {
        !self.log.borrow().findings.list.is_empty()
    }

    /// Keeps all the `text` of so many `calls`, and ends the launch if that passes a limit.
    pub(super) fn print(&self, text: &[u8], calls: u64, printer: RawEvent) -> ExecResult {
        let mut log = self.log.borrow_mut();
        log.output.extend(text);
        log.printf_calls += calls;
        let max_calls = self.launch.options.limits.printf_bytes / PRINTF_CALL_BYTES;
        let detail = if log.printf_calls > max_calls {
            format!(
                "a GPU's buffer holds {max_calls} calls of `printf`, unless its limit is raised"
            )
        } else if log.output.len() > MAX_OUTPUT_MIB << 20 {
            format!("the launch has printed more than {MAX_OUTPUT_MIB} MiB")
        } else {
            log.printer = Some(printer);
            return Ok(());
        };
        drop(log);
        self.report(RawFinding::new(FindingKind::OutputExceeded, printer, detail))
    }

    /// Adds what later blocks have printed.
    pub(crate) fn append_output(&self, later: &Log) -> ExecResult {
        later
            .printer
            .clone()
            .map_or(Ok(()), |printer| self.print(&later.output, later.printf_calls, printer))
    }

    /// Adds what later blocks have reported.
    pub(crate) fn append_findings(&self, later: Findings) -> ExecResult {
        let (reporter, own) = (self.reporter(), &mut self.log.borrow_mut().findings);
        let goes_on = later.list.into_iter().all(|finding| reporter.add(own, finding));
        if goes_on { Ok(()) } else { Err(Halt::Finding) }
    }

    /// A thread at an instruction that it has left behind.
    pub(crate) fn past_event(
        &self,
        action: &'static str,
        block: u32,
        thread: usize,
        pc: Pc,
    ) -> RawEvent {
        RawEvent { action, block, thread, pc, calls: self.kernel.only_calls_to(pc) }
    }

    /// Names the global, constant or shared memory that the access at `site` reaches at `address`.
    pub(crate) fn place(&self, site: u32, space: Space, address: u64) -> Place {
        let referent = self.launch.regions.of_access(site).unwrap_or_default();
        self.launch.regions.place(referent, space, address, self.allocations)
    }
}

fn half(value: u64, upper: bool) -> u32 {
    (if upper { value >> 32 } else { value }) as u32
}

fn argument(parameters: &[u8], offset: u32, shape: ValueType) -> u64 {
    let bytes = &parameters[offset as usize..][..shape.bits() as usize / 8];
    let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    let spare = 64 - shape.bits();
    if let ValueType::Signed(_) = shape { ((value << spare) as i64 >> spare) as u64 } else { value }
}

/// The launch's views and the kernel's variables.
fn regions(
    program: &Program,
    kernel: &Linked,
    placement: &Placement,
    launch: &Launch<'_>,
) -> Vec<AccessibleRange> {
    let variable = |index: usize, range| {
        let variable = &program.variables[index];
        let (space, root) = (variable.space, Some(Root::Variable(index)));
        AccessibleRange::new(&variable.name, space, range, space != Space::Constant, root)
    };
    let shared = kernel.shared.variables.iter().map(|(index, range)| {
        let dynamic = if program.variables[*index].external { launch.shared_bytes } else { 0 };
        variable(*index, range.start..range.end + u64::from(dynamic))
    });
    let views = launch.views.iter().map(|view| {
        let range = view.address..view.address.saturating_add(view.length);
        let root = view.parameter.map(Root::Argument);
        AccessibleRange::new(view.name, Space::Global, range, view.writable, root)
    });
    let global = kernel.variables.iter().map(|&index| {
        let start = placement.addresses[index];
        variable(index, start..start + program.variables[index].bytes)
    });
    let reserved = (!kernel.shared.reserved.is_empty()).then(|| {
        AccessibleRange::new("reserved", Space::Shared, kernel.shared.reserved.clone(), true, None)
    });
    shared.chain(reserved).chain(views).chain(global).collect()
}

fn thread_ids(launch: &Launch<'_>, threads: usize) -> Vec<[VectorRegister; 3]> {
    let mut ids = vec![[VectorRegister::ZERO; 3]; threads.div_ceil(WARP)];
    let [x, y, z] = launch.block.axes();
    let rows = (0..z).flat_map(|z| (0..y).map(move |y| [y, z]));
    for (first, [y, z]) in (0..threads).step_by(x as usize).zip(rows) {
        for (thread, x) in (first..).zip(0..x) {
            for (register, coordinate) in ids[thread / WARP].iter_mut().zip([x, y, z]) {
                register.0[thread % WARP] = coordinate;
            }
        }
    }
    ids
}
