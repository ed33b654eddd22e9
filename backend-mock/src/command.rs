//! The safe layer's commands as the machine's.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use twinhal::backend::{Access, Command, HostFunction, KernelLaunch, Operand, Place};
use twinhal::{Dim3, Rectangle, Result};
use twinhal_machine::{self as machine, Address, Emulation, Environment, Extent, Memcpy};
use twinhal_ptx::View;

use crate::dnn::Program;
use crate::error::{to_machine, unsupported};
use crate::failures::Failures;
use crate::kernel::Kernel;
use crate::{foreign, rank};

/// Translates any command but a replay or a copy with a borrowed slice. The failure of a host
/// function goes to `failures`.
///
/// # Safety
/// The result is run only when `command` meets the conditions of
/// [`submit`](twinhal::backend::StreamBackend::submit).
pub(crate) unsafe fn translate(
    command: &Command<'_>,
    failures: &Arc<Failures>,
) -> Result<machine::Command> {
    let copy = |from, to, extent| {
        let (from, to) = (address(from)?, address(to)?);
        // SAFETY: pinned memory outlives the copy, which is ordered with all its other uses.
        Ok(machine::Command::Memcpy(unsafe { Memcpy::new(from, to, extent) }))
    };
    let emulated = || machine::Command::Emulation(Arc::new(Emulated(command.to_static())));
    Ok(match *command {
        Command::Nothing => machine::Command::Empty,
        Command::Discard(range) => machine::Command::Discard(range.start..range.end()),
        Command::Copy { from, to, bytes } => return copy(from, to, Extent::linear(bytes)),
        Command::Copy2d { from, to, bytes } => {
            let Rectangle { width, height, from_pitch, to_pitch } = bytes;
            return copy(from, to, Extent { width, height, from_pitch, to_pitch });
        }
        Command::Fill { target, ref pattern } => machine::Command::Memset {
            target: target.start..target.end(),
            pattern: pattern.to_vec(),
        },
        Command::Launch(ref launch) => match launch.kernel.get::<Kernel>()? {
            Kernel::Ptx(kernel) => machine::Command::Launch(translate_launch(kernel, launch)),
            Kernel::Twin(_) => emulated(),
        },
        Command::Dnn(_) => emulated(),
        Command::Collective(ref calls) => rank::translate(calls)?,
        Command::Foreign(ref call) => foreign::check(call).map(|()| emulated())?,
        Command::Host(ref function) => {
            machine::Command::Host(host_function(function.clone(), failures))
        }
        Command::If { flag } => machine::Command::If { flag },
        Command::While { flag } => machine::Command::While { flag },
        _ => return Err(unsupported(command)),
    })
}

fn host_function(function: HostFunction, failures: &Arc<Failures>) -> machine::HostFunction {
    let (failures, may_block) = (Arc::clone(failures), function.may_block());
    let call = move || {
        // SAFETY: the machine calls this when the command is due, and waits for it to return.
        if let Some(failure) = unsafe { function.run() } {
            failures.add_host_failure(failure);
        }
    };
    machine::HostFunction::new(call, may_block)
}

fn address(place: Place) -> Result<Address> {
    match place {
        Place::Device(address) | Place::Peer { address, .. } => Ok(Address::Device(address)),
        Place::Pinned(address) => Ok(Address::Host(address)),
        _ => Err(unsupported(&place)),
    }
}

fn translate_launch(kernel: &machine::Kernel, from: &KernelLaunch<'_>) -> machine::Launch {
    let (axes, shape) = (|Dim3 { x, y, z }| [x, y, z], from.launch);
    let mut launch =
        machine::Launch::new(kernel.clone(), axes(shape.grid), axes(shape.block), &*from.arguments);
    launch.shared_bytes = shape.shared_bytes;
    launch.cooperative = shape.cooperative;
    (launch.cluster, launch.dependent) = (shape.cluster.map(|it| axes(it).into()), shape.dependent);
    launch.concurrent = from.operands.iter().any(|operand| operand.access == Access::Concurrent);
    launch.site = from.site;
    launch.views = Some(from.operands.iter().map(view).collect());
    launch
}

fn view(operand: &Operand) -> View<'static> {
    let Operand { range, access, name, site, .. } = *operand;
    let mut view = View::new(name.unwrap_or(""), range.start, range.len, access != Access::Read);
    view.site = site;
    operand.argument_offset.map_or(view, |offset| view.at_parameter(offset as u32))
}

/// Runs a kernel or its twin as a part of an emulation.
fn run_launch(
    environment: &mut Environment<'_>,
    launch: &KernelLaunch<'_>,
) -> machine::Result<Duration> {
    match launch.kernel.get().map_err(to_machine)? {
        Kernel::Ptx(kernel) => translate_launch(kernel, launch).run_within(environment),
        Kernel::Twin(twin) => {
            twin.run(environment, launch).map(|()| Duration::ZERO).map_err(to_machine)
        }
    }
}

/// A command that has no PTX: a kernel with a twin, a network's plan, or foreign work.
#[derive(Debug)]
struct Emulated(Command<'static>);

impl Emulation for Emulated {
    fn run(&self, environment: &mut Environment<'_>) -> machine::Result<Duration> {
        match &self.0 {
            Command::Dnn(run) => {
                run.program.get::<Program>().map_err(to_machine)?.run(environment, run, run_launch)
            }
            Command::Foreign(call) => foreign::run(environment, call),
            Command::Launch(launch) => run_launch(environment, launch),
            other => Err(to_machine(unsupported(other))),
        }
    }

    fn describe(&self) -> Value {
        match &self.0 {
            Command::Launch(KernelLaunch { kernel, launch, operands, .. }) => {
                let symbol = kernel.get().map(Kernel::symbol).ok();
                let shape = [launch.grid, launch.block].map(|Dim3 { x, y, z }| [x, y, z]);
                let operands = operands.iter().map(|it| (it.name, it.range.start, it.range.len));
                machine::describe_launch(symbol, shape, launch.shared_bytes, operands)
            }
            Command::Foreign(call) => json!({ "command": "foreign work", "name": call.name() }),
            _ => json!({ "command": "library call" }),
        }
    }
}
