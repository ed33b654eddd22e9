//! A finding as users see it.

use std::fmt;
use std::ops::Range;

use super::symbol::variable_name;
use crate::ir::{Location, SourceLine};
use crate::isa::{Dim3, Space};

/// What sort of thing a kernel did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// An access to an address that nothing is at or near, or a jump to one.
    IllegalAddress,
    /// An access at an address that is not a multiple of its size.
    Misaligned,
    /// The kernel ran `trap`.
    Trap,
    /// A device `assert` failed.
    Assertion,
    /// A thread's calls or local memory outgrew its stack.
    StackOverflow,
    /// No thread can ever go on.
    Deadlock,
    /// A launch used up its budget of instructions with no block ending.
    BudgetExceeded,
    /// A launch printed more than 64 MiB.
    OutputExceeded,
    /// An access outside the view or variable that it was made through.
    OutOfBounds,
    /// An access to an allocation that has been freed.
    UseAfterFree,
    /// A write to a read-only view, or to constant memory.
    ReadOnlyWrite,
    /// Two threads touch the same byte, one of them writing, with no order between them.
    Race,
    /// A load through the read-only cache reads bytes that the same launch has written.
    StaleRead,
    /// A branch, an address, printed text or a result that reaches the host depends on memory that was
    /// never written, or on a variable that was never assigned.
    UnwrittenUse,
    /// The threads of a block disagree about a barrier.
    BarrierDivergence,
    /// The mask of a warp-wide instruction does not match the lanes that run it.
    WarpMask,
    /// A branch, an address, printed text or a result that reaches the host depends on an integer
    /// division by zero.
    DivisionByZero,
    /// Arithmetic has made a NaN from numbers, while those are [trapped](crate::Probes::traps_nan).
    Nan,
}

impl FindingKind {
    /// Its name for programs, such as `out_of_bounds`. Unlike what it displays as, this never changes.
    pub fn id(self) -> &'static str {
        match self {
            Self::IllegalAddress => "illegal_address",
            Self::Misaligned => "misaligned",
            Self::Trap => "trap",
            Self::Assertion => "assertion",
            Self::StackOverflow => "stack_overflow",
            Self::Deadlock => "deadlock",
            Self::BudgetExceeded => "budget_exceeded",
            Self::OutputExceeded => "output_exceeded",
            Self::OutOfBounds => "out_of_bounds",
            Self::UseAfterFree => "use_after_free",
            Self::ReadOnlyWrite => "read_only_write",
            Self::Race => "race",
            Self::StaleRead => "stale_read",
            Self::UnwrittenUse => "unwritten_use",
            Self::BarrierDivergence => "barrier_divergence",
            Self::WarpMask => "warp_mask",
            Self::DivisionByZero => "division_by_zero",
            Self::Nan => "nan",
        }
    }

    /// Whether the GPU would report this too, and lose the device.
    pub fn is_fault(self) -> bool {
        use FindingKind::{Assertion, IllegalAddress, Misaligned, StackOverflow, Trap};
        matches!(self, IllegalAddress | Misaligned | Trap | Assertion | StackOverflow)
    }

    /// Whether a launch cannot go on after this, even when collecting: a fault, a hang or a limit.
    pub fn ends_launch(self) -> bool {
        self.is_fault()
            || matches!(self, Self::Deadlock | Self::BudgetExceeded | Self::OutputExceeded)
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IllegalAddress => "illegal address",
            Self::Misaligned => "misaligned access",
            Self::Trap => "trap",
            Self::Assertion => "failed assertion",
            Self::StackOverflow => "stack overflow",
            Self::Deadlock => "deadlock",
            Self::BudgetExceeded => "instruction budget exceeded",
            Self::OutputExceeded => "output limit exceeded",
            Self::OutOfBounds => "out-of-bounds access",
            Self::UseAfterFree => "use after free",
            Self::ReadOnlyWrite => "write to read-only memory",
            Self::Race => "data race",
            Self::StaleRead => "stale read-only load",
            Self::UnwrittenUse => "use of uninitialized memory",
            Self::BarrierDivergence => "barrier divergence",
            Self::WarpMask => "wrong warp mask",
            Self::DivisionByZero => "division by zero",
            Self::Nan => "invalid arithmetic",
        })
    }
}

/// One thread running one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What it did, such as "read" or "barrier".
    pub action: &'static str,
    /// Its block's position in the grid.
    pub block: Dim3,
    /// Its position in the block.
    pub thread: Dim3,
    /// The instruction.
    pub location: Location,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, block, thread, location } = self;
        write!(f, "{action} by block {block} thread {thread} at {location}")
    }
}

/// The memory that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// Its state space.
    pub space: Space,
    /// Its address in that space.
    pub address: u64,
    /// The view, allocation or variable that it is in, or should have been in.
    pub buffer: Option<String>,
    /// Its distance from the start of that buffer, in bytes.
    pub offset: i64,
    /// The length of that buffer, in bytes.
    pub buffer_length: u64,
}

impl Place {
    pub(crate) fn new(space: Space, address: u64, buffer: &str, range: &Range<u64>) -> Self {
        let (offset, buffer_length) =
            (address.wrapping_sub(range.start) as i64, range.end - range.start);
        Self { space, address, buffer: Some(buffer.to_owned()), offset, buffer_length }
    }

    /// Turns a variable's symbol into its name, which is too slow to do for each repeat of a finding.
    pub(crate) fn demangled(self) -> Self {
        Self { buffer: self.buffer.as_deref().map(variable_name), ..self }
    }

    pub(crate) fn unnamed(space: Space, address: u64) -> Self {
        Self { space, address, buffer: None, offset: 0, buffer_length: 0 }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} address {:#x}", self.space, self.address)?;
        let Some(buffer) = &self.buffer else { return Ok(()) };
        let name =
            if buffer.is_empty() { "a buffer".into() } else { format!("buffer \"{buffer}\"") };
        write!(f, ": byte {} of {name} ({} bytes)", self.offset, self.buffer_length)
    }
}

/// Something that a kernel did wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What sort of thing.
    pub kind: FindingKind,
    /// The kernel's name, as in the source: `ns::scale<float>`.
    pub kernel: String,
    /// What happened, in a sentence.
    pub detail: String,
    /// The memory concerned.
    pub place: Option<Place>,
    /// The instruction at which it was found.
    pub event: Event,
    /// The earlier access of a race, the load of an unwritten value, or the other side of a
    /// disagreement between threads.
    pub related: Option<Event>,
    /// If one thread's instruction ended the launch: that thread's live scalar registers, in the
    /// function that it was running.
    pub registers: Vec<Register>,
    /// The Rust line that has queued the launch.
    pub launched_at: Option<SourceLine>,
    /// The Rust line that has allocated the buffer of its `place`.
    pub allocated_at: Option<SourceLine>,
}

/// A register of one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Register {
    /// Its name in the PTX text, such as `%rd4`.
    pub name: String,
    /// Its bits. They are arbitrary if the thread's path has not set it.
    pub value: u64,
}

impl Finding {
    /// A finding in work that has no PTX, such as a library's. Its event is at line 0.
    pub fn without_code(kind: FindingKind, kernel: String, detail: String) -> Self {
        let (callees, callers) = Default::default();
        let location = Location { file: None, line: 0, ptx_line: 0, callees, callers };
        let origin = Dim3 { x: 0, y: 0, z: 0 };
        let event = Event { action: "read", block: origin, thread: origin, location };
        let (place, related, registers, launched_at, allocated_at) = Default::default();
        Self { kind, kernel, detail, place, event, related, registers, launched_at, allocated_at }
    }

    /// The files and lines that it names, with the one where it was found first.
    pub fn lines(&self) -> Vec<(String, u32)> {
        let own =
            self.events().filter_map(|it| Some((it.location.file.clone()?, it.location.line)));
        let host = self.launched_at.iter().chain(&self.allocated_at);
        own.chain(host.map(|it| (it.file.clone(), it.line))).collect()
    }

    /// Its event, and then the related one.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        [&self.event].into_iter().chain(&self.related)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in kernel \"{}\": {}", self.kind, self.kernel, self.detail)?;
        if let Some(place) = &self.place {
            let hangs = matches!(self.kind, FindingKind::Deadlock | FindingKind::BudgetExceeded);
            write!(f, "\n  {}{place}", if hangs { "waiting on " } else { "" })?;
        }
        let events = self.related.iter().chain([&self.event]);
        events
            .filter(|event| event.location.ptx_line > 0)
            .try_for_each(|event| write!(f, "\n  {event}"))?;
        self.launched_at.iter().try_for_each(|line| write!(f, "\n  launched at {line}"))?;
        self.allocated_at.iter().try_for_each(|line| write!(f, "\n  allocated at {line}"))
    }
}

impl std::error::Error for Finding {}
