//! Matching the ranks' calls with one another.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::RankFindingKind::{DeadRank, Mismatch};
use super::communicator::{Channel, Communicator, Member, Wait};
use super::{CollectiveCall, Joining, Rank, RankCall, RankFault, RankFinding};

/// Calls that have started on their streams and wait no more, each with the number of its command.
#[derive(Debug)]
pub(crate) struct Started {
    /// If they are matched: a collective's in the order of the ranks, or a send and its receive.
    pub(crate) calls: Vec<(u64, CollectiveCall)>,
    pub(crate) are_matched: bool,
    /// How long they have waited on the virtual clock.
    pub(crate) delay: Duration,
}

/// All the communicators of a machine. Times are on the clock of its timeouts.
#[derive(Debug, Default)]
pub(crate) struct Rendezvous {
    pub(super) communicators: BTreeMap<u64, Communicator>,
    created: u64,
    /// By device: how many more of its commands run, and how late each is.
    lives: BTreeMap<usize, usize>,
    delays: BTreeMap<usize, Duration>,
    /// For the machine to finish.
    pub(crate) ready: VecDeque<Started>,
}

impl Rendezvous {
    pub(crate) fn is_empty(&self) -> bool {
        self.communicators.is_empty()
    }

    pub(crate) fn create(&mut self) -> u64 {
        self.created += 1;
        self.communicators.insert(self.created, Communicator::default());
        self.created
    }

    pub(crate) fn inject(&mut self, device: usize, fault: RankFault) {
        match fault {
            RankFault::Dies { after } => _ = self.lives.insert(device, after),
            RankFault::Slow(delay) => _ = self.delays.insert(device, delay),
        }
    }

    pub(crate) fn join(&mut self, joining: Joining, now: Duration) -> Result<(), Arc<RankFinding>> {
        let (rank, member) = (joining.rank, Member::new(joining, now));
        let mut calls = vec![member.describe_join("joining")];
        let open = self.communicators.get_mut(&rank.communicator).filter(|it| !it.is_complete());
        let Some(communicator) = open else {
            let detail = "the id to join by is not this machine's, or has served already".into();
            return Err(RankFinding::new(Mismatch, detail, calls));
        };
        let clash = |other: &Member| match other.joining.rank {
            it if it.ranks != rank.ranks => Some("the ranks disagree on how many they are".into()),
            it if it.index == rank.index => Some(format!("two join as rank {}", rank.index)),
            it if it.device == rank.device => Some(format!("two ranks are on GPU {}", rank.device)),
            _ => None,
        };
        let Some(detail) = communicator.members.values().find_map(clash) else {
            communicator.members.insert(rank.index, member);
            return Ok(());
        };
        calls.extend(communicator.members.values().map(|it| it.describe_join("joining")));
        let others = Vec::from_iter(communicator.members.values().map(|it| it.joining.rank));
        let finding = RankFinding::new(Mismatch, detail, calls);
        others.into_iter().for_each(|other| self.fail(other, &finding));
        Err(finding)
    }

    pub(crate) fn leave(&mut self, rank: Rank) {
        let Some(member) = self.member_mut(rank) else { return };
        member.has_left = true;
        if member.waits().next().is_some() {
            self.kill(rank, "has left the communicator in the middle of a call");
        }
        if self.communicators[&rank.communicator].members.values().all(|it| it.has_left) {
            self.communicators.remove(&rank.communicator);
        }
    }

    /// Has those leave that are in no call, and returns whether there are others.
    pub(crate) fn dismiss(&mut self) -> bool {
        let members = self.communicators.values_mut().flat_map(|it| it.members.values_mut());
        members.filter(|it| it.waits().next().is_none()).for_each(|it| it.has_left = true);
        self.members().any(|member| !member.has_left)
    }

    pub(crate) fn failure(&self, rank: Rank) -> Option<Arc<RankFinding>> {
        self.member(rank)?.failure.clone()
    }

    /// Whether `rank` is waiting for others to join, or in a call on the host.
    pub(crate) fn keeps_host_waiting(&self, rank: Rank) -> bool {
        self.member(rank).is_some_and(|member| {
            let is_joining = !self.communicators[&rank.communicator].is_complete();
            member.failure.is_none() && (is_joining || !member.on_host.is_empty())
        })
    }

    /// Takes note that the host makes `calls` together, for streams or else for a graph.
    pub(crate) fn announce(&mut self, calls: &[CollectiveCall], is_captured: bool, now: Duration) {
        for call in calls {
            let Some(communicator) = self.communicators.get_mut(&call.rank.communicator) else {
                continue;
            };
            communicator.is_captured |= is_captured;
            let Some(member) = communicator.members.get_mut(&call.rank.index) else { continue };
            member.latest = Some(call.clone());
            if member.failure.is_none() && member.opened.insert(Channel::of(call)) {
                let (call, delay) = (call.clone(), Duration::ZERO);
                member.on_host.push(Wait { call, command: None, since: now, delay });
            }
        }
        let mut numbers = Vec::from_iter(calls.iter().map(|call| call.rank.communicator));
        numbers.dedup();
        for communicator in self.communicators.iter_mut().filter(|it| numbers.contains(it.0)) {
            communicator.1.end_host_waits();
        }
        self.check_order(calls);
    }

    /// Takes in the `calls` of the command with this number, which has started.
    pub(crate) fn start(&mut self, command: u64, calls: &[CollectiveCall], now: Duration) {
        let Some(device) = calls.first().map(|call| call.rank.device) else { return };
        let delay = self.delays.get(&device).copied().unwrap_or_default();
        if let Some(life) = self.lives.get_mut(&device) {
            match life.checked_sub(1) {
                Some(left) => *life = left,
                None => self.ranks_on(device).into_iter().for_each(|it| self.kill(it, "has died")),
            }
        }
        for call in calls {
            let wait = Wait { call: call.clone(), command: Some(command), since: now, delay };
            match self.member_mut(call.rank).filter(|it| it.failure.is_none()) {
                Some(member) => {
                    member.on_stream.entry(Channel::of(call)).or_default().push_back(wait)
                }
                None => self.release(vec![wait], false),
            }
        }
        for call in calls {
            let is_prompt = |waits: Vec<&Wait>| waits.iter().all(|it| it.delay.is_zero());
            if self.heads(call).is_some_and(is_prompt) {
                self.complete(call);
            }
        }
    }

    /// The waits that are next on the channel of `call` and on its partners', if all have one.
    pub(super) fn heads(&self, call: &CollectiveCall) -> Option<Vec<&Wait>> {
        let communicator = self.communicators.get(&call.rank.communicator)?;
        Communicator::ends(call).into_iter().map(|end| communicator.head(end)).collect()
    }

    /// Matches the [`heads`](Self::heads) of `call`.
    pub(super) fn complete(&mut self, call: &CollectiveCall) {
        let calls = Vec::from_iter(self.heads(call).into_iter().flatten().map(|it| &it.call));
        if let Some(aspect) = disagreement(&calls) {
            let calls = Vec::from_iter(calls.iter().map(|it| RankCall::of("called", it)));
            let finding =
                RankFinding::new(Mismatch, format!("the ranks disagree on {aspect}"), calls);
            return finding.calls.iter().for_each(|it| self.fail(it.rank, &finding));
        }
        if let Some(communicator) = self.communicators.get_mut(&call.rank.communicator) {
            let waits = Communicator::ends(call).into_iter().filter_map(|it| communicator.pop(it));
            let waits = waits.collect();
            self.release(waits, true);
        }
    }

    /// Fails `rank`, which `happening` says more of.
    pub(crate) fn kill(&mut self, rank: Rank, happening: &str) {
        let Some(member) = self.member(rank) else { return };
        let detail = format!("rank {} {happening}", rank.index);
        self.fail(rank, &RankFinding::new(DeadRank, detail, member.describe()));
    }

    /// Ends the calls of `rank`, now and later.
    pub(super) fn fail(&mut self, rank: Rank, finding: &Arc<RankFinding>) {
        let Some(member) = self.member_mut(rank).filter(|it| it.failure.is_none()) else { return };
        member.failure = Some(Arc::clone(finding));
        (member.joining.on_failure)(finding);
        member.on_host.clear();
        let waits = mem::take(&mut member.on_stream).into_values().flatten().collect();
        self.release(waits, false);
    }

    fn release(&mut self, waits: Vec<Wait>, are_matched: bool) {
        let delay = waits.iter().map(|wait| wait.delay).max().unwrap_or_default();
        let calls = waits.into_iter().filter_map(|it| Some((it.command?, it.call))).collect();
        self.ready.push_back(Started { calls, are_matched, delay });
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.communicators.values().flat_map(|it| it.members.values())
    }

    fn ranks_on(&self, device: usize) -> Vec<Rank> {
        self.members().map(|it| it.joining.rank).filter(|rank| rank.device == device).collect()
    }

    pub(super) fn member(&self, rank: Rank) -> Option<&Member> {
        self.communicators.get(&rank.communicator)?.members.get(&rank.index)
    }

    pub(super) fn member_mut(&mut self, rank: Rank) -> Option<&mut Member> {
        self.communicators.get_mut(&rank.communicator)?.members.get_mut(&rank.index)
    }
}

impl Communicator {
    fn end_host_waits(&mut self) {
        let waiting = self.members.iter().filter(|(_, member)| !member.on_host.is_empty());
        for rank in Vec::from_iter(waiting.map(|(&rank, _)| rank)) {
            let waits = &self.members[&rank].on_host;
            let mut lasts =
                Vec::from_iter(waits.iter().map(|it| self.missing(it).count() > 0)).into_iter();
            if let Some(member) = self.members.get_mut(&rank) {
                member.on_host.retain(|_| lasts.next() == Some(true));
            }
        }
    }
}

/// What matched `calls` differ in, if they do.
fn disagreement(calls: &[&CollectiveCall]) -> Option<&'static str> {
    type Test = fn(&CollectiveCall, &CollectiveCall) -> bool;
    let aspects: [(&str, Test); 5] = [
        ("the operation", |a, b| {
            a.operation.peer().is_none() && a.operation.name() != b.operation.name()
        }),
        ("the type", |a, b| a.dtype != b.dtype),
        ("the count", |a, b| a.count != b.count),
        ("the reduction", |a, b| a.operation.reduction() != b.operation.reduction()),
        ("the root", |a, b| a.operation.root() != b.operation.root()),
    ];
    let found = aspects.iter().find(|(_, differ)| calls.iter().any(|it| differ(calls[0], it)));
    found.map(|&(aspect, _)| aspect)
}
