//! The machine's errors in the safe layer's terms, and back.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use twinhal::{Error, ErrorKind, Fault};
use twinhal_machine::{Error as MachineError, RankFinding, Sources, Style};
use twinhal_ptx::{Finding, FindingKind};

/// An error of the machine or the engine, with the kind that CUDA gives for the same cause.
#[cold]
pub(crate) fn from_machine(error: impl Into<MachineError>) -> Error {
    let error = error.into();
    let of_kind = |kind| Error::new(kind, error.to_string());
    let fault = |fault| Error::kernel_fault(fault, error.to_string());
    match &error {
        MachineError::Lost(cause) => from_machine(MachineError::clone(cause)),
        MachineError::External(ours) => {
            ours.downcast_ref().cloned().unwrap_or_else(|| of_kind(ErrorKind::Backend))
        }
        MachineError::InvalidValue(_) => of_kind(ErrorKind::InvalidArgument),
        MachineError::Unsupported(_) => of_kind(ErrorKind::Unsupported),
        MachineError::OutOfMemory(_) => of_kind(ErrorKind::OutOfMemory),
        MachineError::Engine(cause) => of_kind(kind_of(cause)).with_cause(cause.clone()),
        MachineError::Reentered => {
            Error::new(ErrorKind::InHostFunction, "a host twin cannot use a device")
        }
        MachineError::Held => of_kind(ErrorKind::Deadlock)
            .with_help("drop the simulator's `Hold` first, or run the work with `step`"),
        MachineError::HostFunctionBlocked(_) => of_kind(ErrorKind::Deadlock),
        MachineError::CallBlocked { .. } => of_kind(ErrorKind::Deadlock).with_help(
            "make the call before queueing the host function, or raise `Builder::patience`",
        ),
        MachineError::Finding(finding) => {
            let report = Style::Plain.with_source(
                &finding.to_string(),
                &finding.lines(),
                &Sources::default(),
            );
            Error::kernel_fault(fault_of(finding), report).with_cause(Finding::clone(finding))
        }
        MachineError::Ranks(finding) => {
            of_kind(ErrorKind::Communication).with_cause(RankFinding::clone(finding))
        }
        MachineError::DumpRequested => fault(Fault::Trap),
        MachineError::UnwrittenFlag => fault(Fault::Other).with_help("fill the flag first"),
        MachineError::EndlessLoop(_) => fault(Fault::Other)
            .with_help("clear the flag in the body, or raise `Builder::loop_budget`"),
        MachineError::System { source, .. } => {
            of_kind(ErrorKind::Io).with_cause(io::Error::new(source.kind(), Arc::clone(source)))
        }
        _ => of_kind(ErrorKind::Backend),
    }
}

/// Wraps `error` so that [`from_machine`] gives a clone of it.
pub(crate) fn to_machine(error: Error) -> MachineError {
    MachineError::External(Arc::new(error))
}

/// For a variant of one of the safe layer's enums that is newer than this crate.
#[cold]
pub(crate) fn unsupported(what: &dyn Debug) -> Error {
    from_machine(MachineError::Unsupported(format!("{what:?}")))
}

fn kind_of(error: &twinhal_ptx::Error) -> ErrorKind {
    use twinhal_ptx::ErrorKind as Engine;
    match error.kind() {
        Engine::InvalidPtx => ErrorKind::InvalidModule,
        Engine::Unsupported | Engine::Unresolved => ErrorKind::Unsupported,
        Engine::NotFound => ErrorKind::NotFound,
        Engine::InvalidLaunch => ErrorKind::InvalidLaunch,
        Engine::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Backend,
    }
}

/// What a GPU would report, if it noticed.
fn fault_of(finding: &Finding) -> Fault {
    use FindingKind::{
        Assertion, IllegalAddress, Misaligned, OutOfBounds, StackOverflow, Trap, UseAfterFree,
    };
    match finding.kind {
        IllegalAddress | OutOfBounds | UseAfterFree | StackOverflow => Fault::IllegalAddress,
        Misaligned => Fault::MisalignedAddress,
        Trap => Fault::Trap,
        Assertion => Fault::Assertion,
        _ => Fault::Other,
    }
}
