//! What a stream's queue holds.

use crate::command::Command;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::graph::GraphLaunch;
use crate::order::{Clock, Origin};

#[derive(Debug)]
pub(crate) enum Entry {
    Command(Command),
    Graph(Box<GraphLaunch>),
    /// The place of a command that has started. It blocks its stream until that has finished.
    Running,
    // The rest are not work: they pass as soon as they can, without a step.
    Record(Event),
    Wait(Event),
    Free(u64),
    /// Where the work behind it comes from, and what the host knew then.
    Origin(Option<Origin>, Clock),
}

impl Entry {
    pub(crate) fn command(command: Command) -> Result<Self> {
        if command.is_conditional() || command.is_event() {
            let message = "a conditional or an event can only be a graph's node";
            return Err(Error::InvalidValue(message.into()));
        }
        command.check_submission().map(|()| Self::Command(command))
    }

    pub(crate) fn has_checked_launches(&self, config: &Config) -> bool {
        let is_checked = |it: &Command| matches!(it, Command::Launch(it) if it.is_checked(config));
        match self {
            Self::Command(command) => is_checked(command),
            Self::Graph(graph) => graph.commands().iter().any(is_checked),
            _ => false,
        }
    }

    pub(super) fn has_host_functions(&self) -> bool {
        match self {
            Self::Command(command) => command.is_host_function(),
            Self::Graph(graph) => graph.host_functions() > 0,
            _ => false,
        }
    }

    pub(super) fn has_collectives(&self) -> bool {
        let is_collective = |command: &Command| matches!(command, Command::Collective(_));
        match self {
            Self::Command(command) => is_collective(command),
            Self::Graph(graph) => graph.commands().iter().any(is_collective),
            _ => false,
        }
    }

    pub(super) fn has_concurrent_launches(&self) -> bool {
        match self {
            Self::Command(command) => command.is_concurrent_launch(),
            Self::Graph(graph) => graph.commands().iter().any(Command::is_concurrent_launch),
            _ => false,
        }
    }

    /// Whether it has a launch that could wait for other work.
    pub(super) fn may_wait(&self) -> bool {
        match self {
            Self::Command(command) => command.may_wait(),
            Self::Graph(graph) => graph.may_wait(),
            _ => false,
        }
    }

    pub(super) fn is_work(&self) -> bool {
        matches!(self, Self::Command(_) | Self::Graph(_))
    }

    /// Whether a step could start one of its commands, of those that are allowed.
    pub(super) fn can_start(&self, is_allowed: impl Fn(&Command) -> bool) -> bool {
        match self {
            Self::Command(command) => is_allowed(command),
            Self::Graph(graph) => graph.can_start(is_allowed),
            _ => false,
        }
    }

    /// How much of a queue it takes, where a launch takes 1. An H100's queue is full after 1,021
    /// launches, 56 host functions with work between them, or 62 uploads of 64 KiB. These figures
    /// make a machine's full a little sooner.
    pub(super) fn queue_slots(&self) -> usize {
        const HOST_FUNCTION_SLOTS: usize = 18;
        match self {
            Self::Command(Command::Host(_)) => HOST_FUNCTION_SLOTS,
            Self::Command(Command::Upload { data, .. }) => 1 + data.len() / 4096,
            Self::Command(Command::Emulation(emulation)) => emulation.queue_slots().max(1),
            Self::Graph(graph) => 2 + graph.host_functions() * HOST_FUNCTION_SLOTS,
            Self::Origin(..) => 0,
            _ => 1,
        }
    }
}
