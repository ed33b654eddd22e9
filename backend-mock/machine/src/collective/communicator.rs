//! A communicator's ranks, and the calls that each is waiting in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use twinhal_base::collective::Operation;

use super::order::History;
use super::{CollectiveCall, Joining, RankCall, RankFinding};

/// A sequence of a rank's calls, which are matched in order with those of its partners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Channel {
    Collectives,
    To(usize),
    From(usize),
}

impl Channel {
    pub(super) fn of(call: &CollectiveCall) -> Self {
        match call.operation {
            Operation::Send { to } => Self::To(to),
            Operation::Receive { from } => Self::From(from),
            _ => Self::Collectives,
        }
    }
}

/// The ranks that `call` is matched with, and their channel. A collective's include its own.
pub(super) fn partners(call: &CollectiveCall) -> (Range<usize>, Channel) {
    match Channel::of(call) {
        Channel::Collectives => (0..call.rank.ranks, Channel::Collectives),
        Channel::To(peer) => (peer..peer + 1, Channel::From(call.rank.index)),
        Channel::From(peer) => (peer..peer + 1, Channel::To(call.rank.index)),
    }
}

#[derive(Debug)]
pub(super) struct Wait {
    pub(super) call: CollectiveCall,
    /// The number of its command, or `None` for a wait of the host's.
    pub(super) command: Option<u64>,
    pub(super) since: Duration,
    /// How late it is on the virtual clock.
    pub(super) delay: Duration,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) joining: Joining,
    pub(super) joined_at: Duration,
    pub(super) failure: Option<Arc<RankFinding>>,
    pub(super) has_left: bool,
    /// The channels that its host has made a call on.
    pub(super) opened: BTreeSet<Channel>,
    pub(super) on_host: Vec<Wait>,
    /// None is empty.
    pub(super) on_stream: BTreeMap<Channel, VecDeque<Wait>>,
    pub(super) latest: Option<CollectiveCall>,
    pub(super) history: History,
}

impl Member {
    pub(super) fn new(joining: Joining, joined_at: Duration) -> Self {
        let (failure, has_left, opened, on_host, on_stream, latest, history) = Default::default();
        Self { joining, joined_at, failure, has_left, opened, on_host, on_stream, latest, history }
    }

    /// Those that are next on their channels.
    pub(super) fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.on_stream.values().filter_map(VecDeque::front).chain(&self.on_host)
    }

    pub(super) fn describe_join(&self, verb: &str) -> RankCall {
        let Joining { rank, ref site, .. } = self.joining;
        let action = format!("{verb} as one of {} ranks", rank.ranks);
        RankCall { rank, action, site: Arc::clone(site) }
    }

    /// What it is waiting in, or else what it did last.
    pub(super) fn describe(&self) -> Vec<RankCall> {
        let waits = Vec::from_iter(self.waits().map(|wait| RankCall::of("waiting in", &wait.call)));
        match &self.latest {
            _ if !waits.is_empty() => waits,
            Some(latest) => vec![RankCall::of("last called", latest)],
            None => vec![self.describe_join("no call since joining")],
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Communicator {
    pub(super) members: BTreeMap<usize, Member>,
    /// Whether a graph has any of its calls.
    pub(super) is_captured: bool,
}

impl Communicator {
    pub(super) fn is_complete(&self) -> bool {
        let first = self.members.values().next();
        first.is_some_and(|member| member.joining.rank.ranks == self.members.len())
    }

    /// The partners that `wait` is waiting for.
    pub(super) fn missing(&self, wait: &Wait) -> impl Iterator<Item = usize> {
        let ((ranks, channel), is_on_host) = (partners(&wait.call), wait.command.is_none());
        ranks.filter(move |rank| match self.members.get(rank) {
            Some(member) if is_on_host => !member.opened.contains(&channel),
            Some(member) => !member.on_stream.contains_key(&channel),
            None => true,
        })
    }

    /// The rank and the channel of each wait that a stream's `call` is matched with, its own included.
    pub(super) fn ends(call: &CollectiveCall) -> Vec<(usize, Channel)> {
        let ((ranks, channel), own) = (partners(call), (call.rank.index, Channel::of(call)));
        match channel {
            Channel::Collectives => ranks.map(|rank| (rank, channel)).collect(),
            Channel::To(_) => vec![(ranks.start, channel), own],
            Channel::From(_) => vec![own, (ranks.start, channel)],
        }
    }

    pub(super) fn head(&self, (rank, channel): (usize, Channel)) -> Option<&Wait> {
        self.members.get(&rank)?.on_stream.get(&channel)?.front()
    }

    pub(super) fn pop(&mut self, (rank, channel): (usize, Channel)) -> Option<Wait> {
        let queues = &mut self.members.get_mut(&rank)?.on_stream;
        let wait = queues.get_mut(&channel)?.pop_front();
        if queues[&channel].is_empty() {
            queues.remove(&channel);
        }
        wait
    }
}
