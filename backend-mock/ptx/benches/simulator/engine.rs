//! Timing a launch on the engine.

use std::num::NonZero;
use std::sync::LazyLock;

use twinhal_ptx::{Checks, Instance, Launch, Memory, Module, Options, Probes, View};

use crate::Result;
use crate::timing::timed;
use crate::workload::{Parameter, Workload};

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::parse(include_str!("kernels.ptx")).expect("the kernels are valid"));

/// The seconds that the launch takes in a new memory, and all that it has written. It must have no finding.
pub(crate) fn run(workload: &Workload, checks: Checks) -> Result<(f64, Vec<u8>)> {
    run_on(workload, checks, None)
}

/// The same on so many of the host's threads.
pub(crate) fn run_on(
    workload: &Workload,
    checks: Checks,
    threads: Option<NonZero<usize>>,
) -> Result<(f64, Vec<u8>)> {
    run_with(workload, checks, threads, Probes::default())
}

/// The same with `probes`.
pub(crate) fn run_with(
    workload: &Workload,
    checks: Checks,
    threads: Option<NonZero<usize>>,
    probes: Probes,
) -> Result<(f64, Vec<u8>)> {
    let (mut memory, kernel) = (Memory::new(0), MODULE.kernel(workload.kernel)?);
    let instance = Instance::new(&MODULE, &mut memory)?;
    let (mut arguments, mut views) = (Vec::new(), Vec::new());
    for (parameter, declared) in workload.parameters.iter().zip(&kernel.signature().parameters) {
        arguments.resize(declared.offset as usize, 0);
        if let Some(value) = parameter.value() {
            arguments.extend(value);
            continue;
        }
        let length = parameter.buffer_bytes() as u64;
        let address = memory.allocate(length, "buffer")?;
        if let Parameter::Input(data) | Parameter::Updated(data) = parameter {
            memory.write(address, data)?;
        }
        arguments.extend(address.to_le_bytes());
        let view = View::new("", address, length, parameter.is_written());
        views.push(view.at_parameter(declared.offset));
    }
    let [grid, block] = [workload.grid, workload.block].map(|[x, y]| [x, y, 1]);
    let (launch, mut options) = (Launch::new(grid, block, &arguments, &views), Options::default());
    (options.checks, options.host_threads) = (checks, threads);
    options.lockstep = !std::env::args().any(|word| word == "--interpreter");

    let (seconds, outcome) = timed(|| {
        let mut execution = instance.start(&mut memory, &kernel, &launch, &options)?;
        execution.attach(probes);
        Ok(execution.finish(&mut memory)?)
    })?;
    if let Some(finding) = outcome.findings.first() {
        return Err(finding.to_string().into());
    }
    let mut written = outcome.output;
    for view in views.iter().filter(|view| view.writable) {
        let start = written.len();
        written.resize(start + view.length as usize, 0);
        memory.read(view.address, &mut written[start..])?;
    }
    Ok((seconds, written))
}
