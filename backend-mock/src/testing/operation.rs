//! The calls that reach a backend, in a user's terms.

use twinhal::backend::intercept::Request;
use twinhal::backend::{Command, Place};

/// Something that a program asks of a backend. A captured command is not one until it is replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// An allocation of device memory.
    Allocate,
    /// An allocation of pinned memory, or the pinning of a vector.
    AllocatePinned,
    /// A copy from the host to the device.
    Upload,
    /// A copy from the device to the host.
    Download,
    /// A copy within the device, between devices, or within pinned memory.
    Copy,
    /// A fill.
    Fill,
    /// A kernel launch. Those in a graph show only as its [`Replay`](Self::Replay).
    Launch,
    /// The queueing of a host function.
    HostFunction,
    /// The queueing of another library's work.
    Foreign,
    /// A graph replay.
    Replay,
    /// The making of a stream.
    CreateStream,
    /// The loading of a module.
    LoadModule,
    /// The binding of a kernel.
    BindKernel,
    /// The making of a graph.
    CreateGraph,
    /// An update of a graph's node.
    UpdateGraph,
    /// The recording of an event.
    Record,
    /// A stream's wait for an event or another stream.
    StreamWait,
    /// The host's wait for a stream or an event.
    HostWait,
    /// A query of a stream or an event.
    Query,
    /// The search for an engine for one region of a neural network.
    FindEngine,
    /// An execution of a neural network's plan.
    ExecutePlan,
    /// The opening of a file.
    OpenFile,
    /// A transfer, by any route. A staged one also shows as the copies that it is made of.
    FileTransfer,
    /// Anything else, such as asking for a figure.
    Other,
    /// The queueing of a collective, a send or a receive, or of a group of them.
    Collective,
    /// The making of a communicator.
    Join,
}

impl Operation {
    /// What `request` is, unless it is housekeeping that a program neither asks for nor sees fail.
    pub(super) fn of(request: &Request<'_>) -> Option<Self> {
        Some(match request {
            Request::Free { .. } | Request::PeekEvent { .. } => return None,
            Request::Allocate { .. } => Self::Allocate,
            Request::AllocatePinned { .. } | Request::Pin { .. } => Self::AllocatePinned,
            Request::Submit { command, .. } => Self::of_command(command),
            Request::CreateStream { .. } => Self::CreateStream,
            Request::LoadModule { .. } => Self::LoadModule,
            Request::Kernel { .. } => Self::BindKernel,
            Request::CreateGraph { .. } => Self::CreateGraph,
            Request::UpdateGraph { .. } => Self::UpdateGraph,
            Request::Record { .. } => Self::Record,
            Request::Wait { .. } => Self::StreamWait,
            Request::Synchronize { .. } | Request::SynchronizeEvent { .. } => Self::HostWait,
            Request::Query { .. } | Request::QueryEvent { .. } => Self::Query,
            Request::FindEngine { .. } => Self::FindEngine,
            Request::OpenFile { .. } => Self::OpenFile,
            Request::AdmitStaged { .. } | Request::Transfer { .. } | Request::Enqueue { .. } => {
                Self::FileTransfer
            }
            Request::SubmitGroup { .. } => Self::Collective,
            Request::Join { .. } => Self::Join,
            _ => Self::Other,
        })
    }

    fn of_command(command: &Command<'_>) -> Self {
        match command {
            Command::Copy { from, to, .. } | Command::Copy2d { from, to, .. } => match (from, to) {
                (Place::Device(_), Place::Device(_))
                | (Place::Peer { .. }, _)
                | (_, Place::Peer { .. }) => Self::Copy,
                (Place::Device(_), _) => Self::Download,
                (_, Place::Device(_)) => Self::Upload,
                _ => Self::Copy,
            },
            Command::Fill { .. } => Self::Fill,
            Command::Launch(_) => Self::Launch,
            Command::Dnn(_) => Self::ExecutePlan,
            Command::Foreign(_) => Self::Foreign,
            Command::Collective(_) => Self::Collective,
            Command::Host(_) => Self::HostFunction,
            Command::Replay(_) => Self::Replay,
            _ => Self::Other,
        }
    }
}
