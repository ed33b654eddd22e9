//! The contract of a graph.

use std::any::Any;
use std::fmt::Debug;

use super::Command;
use crate::Result;

/// A command and its place in a graph. Nodes are named by their index.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GraphNode<'a> {
    /// The work. Inside a conditional it is never [`Command::Host`] or [`Command::Collective`].
    pub command: &'a Command<'a>,
    /// The nodes that finish before this one starts: distinct, earlier, and with the same `inside`.
    /// A conditional has finished when all of its rounds have.
    pub after: &'a [usize],
    /// The earlier [`Command::If`] or [`Command::While`] whose body holds this node. A body may be
    /// empty, and may hold conditionals.
    pub inside: Option<usize>,
}

/// What became of a request to change a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Later replays run the new command.
    Applied,
    /// The backend cannot make this change in place. The caller neither updates nor replays this
    /// graph again, and creates a new one by the next replay.
    NeedsNewGraph,
}

/// A graph from [`create_graph`](super::DeviceBackend::create_graph).
///
/// Replays of one graph run one at a time, in the order of their submission, whatever their
/// streams. The [module's rules](crate::backend#what-every-backend-owes) apply to every method.
#[cfg_attr(any(test, feature = "mockall-0-15"), mockall::automock)]
pub trait GraphBackend: Any + Debug + Send + Sync {
    /// Replaces the command of node `index`, for the replays submitted from now on, without
    /// waiting for those in flight. A node is switched off by making it [`Command::Nothing`].
    ///
    /// After an error the caller does not replay this graph again.
    ///
    /// # Safety
    /// 1. `index` is a node of this graph, and `command` could have been there from the start. It is not a
    ///    [collective](Command::Collective).
    /// 2. No other update or replay of this graph is being submitted meanwhile.
    unsafe fn update<'a>(&self, index: usize, command: &Command<'a>) -> Result<Update>;
}
