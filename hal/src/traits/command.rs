//! The one description of work, read by streams, graphs and backends alike.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use super::collective::CollectiveCall;
use super::dnn::DnnRun;
use super::{ForeignCall, GraphBackend, Handle, HostFunction};
use crate::{Launch, Rectangle};

/// Consecutive bytes of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteRange {
    /// The address of the first.
    pub start: u64,
    /// How many there are.
    pub len: u64,
}

impl ByteRange {
    /// The address after the last byte.
    pub const fn end(self) -> u64 {
        self.start + self.len
    }

    /// The bytes that are in both ranges, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end().min(other.end()));
        (start < end).then(|| Self { start, len: end - start })
    }
}

/// What a command does to an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// It only reads.
    Read,
    /// It may read and write, and nothing else touches the bytes meanwhile.
    Write,
    /// It may read and write, at the same time as other concurrent accesses.
    Concurrent,
}

/// A view of device memory that a command may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// The bytes. An empty range may have any address.
    pub range: ByteRange,
    /// What the command may do to them.
    pub access: Access,
    /// Where its address is in the argument bytes. An extra operand is not in them.
    pub argument_offset: Option<usize>,
    /// The parameter's name in the signature, for reports.
    pub name: Option<&'static str>,
    /// The call that has allocated its buffer, for reports.
    pub site: Option<&'static Location<'static>>,
}

/// One end of a copy. Host addresses have exposed provenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// An address in device memory.
    Device(u64),
    /// An address in the memory of a [peer](super::DeviceBackend::peer_group). The other end is on this
    /// device. Not in graphs.
    Peer {
        /// The peer's, which may be this device's too.
        ordinal: usize,
        /// The address there.
        address: u64,
    },
    /// A host address inside a [`PinnedBlock`](super::PinnedBlock), or in memory that is
    /// [pinned](super::DeviceBackend::pin).
    Pinned(usize),
    /// The address of a slice, which may or may not be page-locked, and which is valid only until
    /// [`submit`](super::StreamBackend::submit) returns. The other end is on the device.
    Borrowed(usize),
}

/// A launch that is within the limits of the device and the kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelLaunch<'a> {
    /// From [`DeviceBackend::kernel`](super::DeviceBackend::kernel).
    pub kernel: Cow<'a, Handle>,
    /// The grid, block and shared memory.
    pub launch: Launch,
    /// Each argument at its parameter's offset. The bytes end with the last parameter.
    pub arguments: Cow<'a, [u8]>,
    /// All the memory that the kernel may touch, beside its module's variables. They may overlap.
    pub operands: Cow<'a, [Operand]>,
    /// The call that has queued it, for reports.
    pub site: Option<&'static Location<'static>>,
}

/// A unit of work. A backend answers `Unsupported` to a variant that it does not know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Command<'a> {
    /// Does nothing, but still orders what comes before and after. Only in graphs.
    Nothing,
    /// Ends the life of these bytes' contents, as a new allocation would. A backend that does not
    /// track unwritten memory treats it as [`Nothing`](Self::Nothing). Only in graphs.
    Discard(ByteRange),
    /// Copies between two places that do not overlap.
    Copy {
        /// The source.
        from: Place,
        /// The target.
        to: Place,
        /// How much. Never 0.
        bytes: usize,
    },
    /// Copies rows between device or pinned memory, and leaves the bytes between them alone. No row of
    /// one end overlaps a row of the other.
    Copy2d {
        /// The start of the source's first row.
        from: Place,
        /// The start of the target's first row.
        to: Place,
        /// In bytes. It has at least two rows, and each pitch is from its width to `i32::MAX`.
        bytes: Rectangle,
    },
    /// Repeats a pattern over device memory.
    Fill {
        /// Not empty, and a whole number of patterns long. It may have any alignment.
        target: ByteRange,
        /// From 1 to [`MAX_PATTERN`](Self::MAX_PATTERN) bytes that are not themselves a repetition.
        pattern: Cow<'a, [u8]>,
    },
    /// Runs a kernel.
    Launch(KernelLaunch<'a>),
    /// Runs the engines of a neural network.
    Dnn(DnnRun<'a>),
    /// Makes these calls, of which there is at least one, at the same time. None touches memory that another
    /// writes, and a rank's message to itself has both its ends here. Submitting it, or making a graph with
    /// it, may wait for the other ranks to do so. Not inside a conditional.
    Collective(Cow<'a, [CollectiveCall]>),
    /// Runs another library's work.
    Foreign(ForeignCall),
    /// Calls [`HostFunction::run`] on a thread other than the caller's. Later work waits for it.
    Host(HostFunction),
    /// Runs a graph as it is now: later updates do not affect this replay. Not in graphs.
    Replay(Cow<'a, Arc<dyn GraphBackend>>),
    /// Runs the nodes inside this one if the `u32` at `flag` is not 0. Only in graphs.
    If {
        /// An aligned device address.
        flag: u64,
    },
    /// Runs the nodes inside this one for as long as the `u32` at `flag`, read before each round,
    /// is not 0. Only in graphs.
    While {
        /// An aligned device address.
        flag: u64,
    },
}

impl Command<'_> {
    /// The longest pattern of a [`Fill`](Self::Fill), in bytes.
    pub const MAX_PATTERN: usize = 1024;

    /// The most bytes from a [`Place::Borrowed`] that a backend takes without waiting for the stream.
    pub const MAX_STAGED: usize = 64 << 10;

    /// A command that borrows nothing, for work that runs later. It does not extend the life of a
    /// [`Place::Borrowed`].
    pub fn to_static(&self) -> Command<'static> {
        match *self {
            Self::Nothing => Command::Nothing,
            Self::Discard(range) => Command::Discard(range),
            Self::Copy { from, to, bytes } => Command::Copy { from, to, bytes },
            Self::Copy2d { from, to, bytes } => Command::Copy2d { from, to, bytes },
            Self::Fill { target, ref pattern } => Command::Fill { target, pattern: owned(pattern) },
            Self::Launch(ref launch) => Command::Launch(KernelLaunch {
                kernel: owned(&launch.kernel),
                launch: launch.launch,
                arguments: owned(&launch.arguments),
                operands: owned(&launch.operands),
                site: launch.site,
            }),
            Self::Dnn(ref run) => Command::Dnn(DnnRun {
                program: owned(&run.program),
                operands: owned(&run.operands),
                launches: owned(&run.launches),
            }),
            Self::Collective(ref calls) => Command::Collective(owned(calls)),
            Self::Foreign(ref call) => Command::Foreign(call.clone()),
            Self::Host(ref function) => Command::Host(function.clone()),
            Self::Replay(ref graph) => Command::Replay(owned(graph)),
            Self::If { flag } => Command::If { flag },
            Self::While { flag } => Command::While { flag },
        }
    }
}

fn owned<T: ToOwned + ?Sized>(value: &T) -> Cow<'static, T> {
    Cow::Owned(value.to_owned())
}
