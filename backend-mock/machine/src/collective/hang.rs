//! Ending the waits of ranks when nothing else can run, and saying who waits for whom.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::RankFindingKind::{self, AbsentRank, DeadRank, OppositeOrders, UnmatchedMessage};
use super::communicator::{Channel, Communicator, Member, Wait};
use super::finding::name_ranks;
use super::{Rank, RankFinding, Rendezvous};

/// The most absent ranks that a finding names.
const MAX_NAMED: usize = 4096;

impl Rendezvous {
    /// Call it when no work can run. It lets late calls go on, or fails a rank whose wait cannot end or has lasted
    /// too long, and returns zero. Otherwise it returns the time until it would, if any rank waits.
    pub(crate) fn unblock(&mut self, now: Duration, patience: Duration) -> Option<Duration> {
        if self.release_late_call() {
            return Some(Duration::ZERO);
        }
        let is_hopeless = |it| self.waits_for_the_departed(it).or_else(|| self.deadlock(it));
        let mut failure = self.communicators.values().find_map(is_hopeless);
        if failure.is_none() {
            let deadlines = self.members().flat_map(|member| self.deadlines(member, patience));
            let (deadline, limit, member, wait) = deadlines.min_by_key(|it| it.0)?;
            if deadline > now {
                return Some(deadline - now);
            }
            failure = Some((member.joining.rank, self.timed_out(member, wait, limit)));
        }
        failure.inspect(|(rank, finding)| self.fail(*rank, finding));
        Some(Duration::ZERO)
    }

    fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.members().flat_map(Member::waits)
    }

    /// Calls that have all started, and that are not matched yet, include a late one or were behind one.
    fn release_late_call(&mut self) -> bool {
        let started = self.waits().filter(|wait| wait.command.is_some());
        let Some(heads) = started.into_iter().find_map(|wait| self.heads(&wait.call)) else {
            return false;
        };
        let Some(last) = heads.iter().max_by_key(|wait| wait.delay) else { return false };
        let timed_out = heads.iter().find_map(|wait| {
            let timeout = self.member(wait.call.rank)?.joining.timeout;
            let detail = format!(
                "rank {} is {:?} late, and rank {} waits for only {timeout:?}",
                last.call.rank.index, last.delay, wait.call.rank.index
            );
            let finding = || self.explain(AbsentRank, detail, wait.call.rank.communicator);
            (last.delay - wait.delay > timeout).then(|| (wait.call.rank, finding()))
        });
        match timed_out {
            Some((rank, finding)) => self.fail(rank, &finding),
            None => self.complete(&last.call.clone()),
        }
        true
    }

    /// A rank that is waiting for one that has failed or left.
    fn waits_for_the_departed(
        &self,
        communicator: &Communicator,
    ) -> Option<(Rank, Arc<RankFinding>)> {
        let members = &communicator.members;
        if members.values().all(|it| it.failure.is_none() && !it.has_left) {
            return None;
        }
        members.values().filter(|it| it.failure.is_none() && !it.has_left).find_map(|member| {
            let own = member.joining.rank;
            let because_of = |other: &Member, kind| match &other.failure {
                Some(finding) if finding.kind != DeadRank => Some(Arc::clone(finding)),
                Some(death) if member.joining.notices_death => {
                    Some(self.explain(DeadRank, death.detail.clone(), own.communicator))
                }
                None if other.has_left => {
                    let (own, other) = (own, other.joining.rank.index);
                    let detail = format!(
                        "rank {} waits for rank {other}, which has left the communicator",
                        own.index
                    );
                    Some(self.explain(kind, detail, own.communicator))
                }
                _ => None,
            };
            let finding = match communicator.is_complete() {
                true => member.waits().find_map(|wait| {
                    let mut awaited = communicator.missing(wait).filter_map(|it| members.get(&it));
                    awaited.find_map(|other| because_of(other, kind_of(wait)))
                }),
                false => members.values().find_map(|other| because_of(other, AbsentRank)),
            };
            finding.map(|finding| (own, finding))
        })
    }

    /// A rank's calls of one communicator follow one another, on the host and on streams. So ranks that wait
    /// for one another in either place do so for good.
    fn deadlock(&self, communicator: &Communicator) -> Option<(Rank, Arc<RankFinding>)> {
        [true, false].into_iter().find_map(|is_on_host| {
            let waits = communicator.members.values().flat_map(Member::waits);
            let mut stuck = Vec::from_iter(waits.filter(|it| it.command.is_none() == is_on_host));
            loop {
                let ranks = BTreeSet::from_iter(stuck.iter().map(|wait| wait.call.rank.index));
                let before = stuck.len();
                stuck.retain(|wait| communicator.missing(wait).any(|it| ranks.contains(&it)));
                if stuck.len() == before {
                    let rank = stuck.first()?.call.rank;
                    let ranks = name_ranks(ranks.into_iter());
                    let detail = format!(
                        "{ranks} wait for one another, as a send or a receive has no other end; \
                         calls that have to go on at once belong in a group"
                    );
                    return Some((rank, self.explain(UnmatchedMessage, detail, rank.communicator)));
                }
            }
        })
    }

    /// When each wait of `member` ends, and after how long. With no wait, it is joining.
    fn deadlines<'a>(
        &self,
        member: &'a Member,
        patience: Duration,
    ) -> impl Iterator<Item = (Duration, Duration, &'a Member, Option<&'a Wait>)> + use<'a> {
        let rank = member.joining.rank;
        let is_joining = member.on_host.is_empty() && self.keeps_host_waiting(rank);
        let join = is_joining.then_some((member.joined_at, member.joining.join_timeout, None));
        let calls = member.waits().map(|wait| (wait.since, member.joining.timeout, Some(wait)));
        join.into_iter().chain(calls).map(move |(since, timeout, wait)| {
            let limit = timeout.min(patience);
            (since.saturating_add(limit), limit, member, wait)
        })
    }

    fn timed_out(&self, member: &Member, wait: Option<&Wait>, limit: Duration) -> Arc<RankFinding> {
        let own = member.joining.rank;
        let communicator = &self.communicators[&own.communicator];
        let waited = format!("rank {} has waited {limit:?} for", own.index);
        let Some(wait) = wait else {
            let absent = (0..own.ranks).filter(|it| !communicator.members.contains_key(it));
            let detail = format!("{waited} {} to join", name_ranks(absent.take(MAX_NAMED)));
            let calls = communicator.members.values().map(|it| it.describe_join("joining"));
            return RankFinding::new(AbsentRank, detail, calls.collect());
        };
        let absent = Vec::from_iter(communicator.missing(wait));
        let is_absent =
            |device| absent.iter().any(|it| communicator.members[it].joining.rank.device == device);
        let waits_for_us = |other: &Wait| {
            let theirs = &self.communicators[&other.call.rank.communicator];
            theirs.missing(other).any(|it| theirs.members[&it].joining.rank.device == own.device)
        };
        let elsewhere = self.waits().filter(|it| it.call.rank.communicator != own.communicator);
        let is_inverted = elsewhere.filter(|it| is_absent(it.call.rank.device)).any(waits_for_us);
        let waited = format!("{waited} {}", name_ranks(absent.iter().copied()));
        let (kind, detail) = match kind_of(wait) {
            _ if is_inverted => (
                OppositeOrders,
                format!("{waited}, as the ranks call two communicators in opposite orders"),
            ),
            UnmatchedMessage => {
                (UnmatchedMessage, format!("{waited} to make its end of a message"))
            }
            kind if wait.command.is_none() => (
                kind,
                format!(
                    "{waited} to call a collective; a thread that makes the calls of several ranks \
                     has to put them in a group"
                ),
            ),
            kind => (kind, format!("{waited} to start a collective")),
        };
        self.explain(kind, detail, own.communicator)
    }

    /// A finding with what each rank of one communicator is doing, and what else waits on their devices.
    fn explain(&self, kind: RankFindingKind, detail: String, number: u64) -> Arc<RankFinding> {
        let own = &self.communicators[&number].members;
        let devices = BTreeSet::from_iter(own.values().map(|it| it.joining.rank.device));
        let others = self.members().filter(|it| {
            let Rank { communicator, device, .. } = it.joining.rank;
            communicator != number && devices.contains(&device) && it.waits().next().is_some()
        });
        RankFinding::new(
            kind,
            detail,
            own.values().chain(others).flat_map(Member::describe).collect(),
        )
    }
}

/// What it is if `wait` never ends.
fn kind_of(wait: &Wait) -> RankFindingKind {
    if Channel::of(&wait.call) == Channel::Collectives { AbsentRank } else { UnmatchedMessage }
}
