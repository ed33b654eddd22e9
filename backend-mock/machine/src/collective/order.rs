//! Finds collectives of two communicators that devices submit in opposite orders.
//!
//! A GPU need not run two at once, whatever their streams, so NCCL asks for one order on all devices.

use std::collections::{BTreeMap, VecDeque};

use super::RankFindingKind::OppositeOrders;
use super::communicator::{Channel, Member};
use super::{CollectiveCall, RankCall, RankFinding, Rendezvous};

/// How far the host of one rank can be ahead of another's for their orders to be compared.
const MAX_REMEMBERED: usize = 1024;

/// How many collectives a device has submitted, by communicator.
type Counts = BTreeMap<u64, usize>;

/// The collectives that a rank has submitted.
#[derive(Debug, Default)]
pub(super) struct History {
    count: usize,
    /// Each with its device's counts after its group.
    recent: VecDeque<(CollectiveCall, Counts)>,
}

impl History {
    fn get(&self, index: usize) -> Option<&(CollectiveCall, Counts)> {
        self.recent.get((index + self.recent.len()).checked_sub(self.count)?)
    }
}

impl Rendezvous {
    /// Takes note of `calls`, which are submitted together, and fails the ranks that disagree on their order.
    pub(super) fn check_order(&mut self, calls: &[CollectiveCall]) {
        let mut by_device = BTreeMap::<_, Vec<_>>::new();
        for call in calls.iter().filter(|call| Channel::of(call) == Channel::Collectives) {
            by_device.entry(call.rank.device).or_default().push(call);
        }
        for (device, calls) in by_device {
            let own = self.ordered_members(device);
            let before =
                Counts::from_iter(own.map(|it| (it.joining.rank.communicator, it.history.count)));
            let mut after = before.clone();
            for call in &calls {
                after.entry(call.rank.communicator).and_modify(|count| *count += 1);
            }
            for call in calls.into_iter().filter(|it| before.contains_key(&it.rank.communicator)) {
                if let Some(calls) = self.find_inversion(call, &before) {
                    let detail =
                        "the ranks call collectives of two communicators in opposite orders";
                    let finding = RankFinding::new(OppositeOrders, detail.into(), calls);
                    return finding.calls.iter().for_each(|it| self.fail(it.rank, &finding));
                }
                if let Some(Member { history, .. }) = self.member_mut(call.rank) {
                    history.count += 1;
                    history.recent.push_back((call.clone(), after.clone()));
                    history.recent.drain(..history.recent.len().saturating_sub(MAX_REMEMBERED));
                }
            }
        }
    }

    /// Those on `device` whose collectives can be counted. The host does not see a graph's.
    fn ordered_members(&self, device: usize) -> impl Iterator<Item = &Member> {
        let communicators = self.communicators.values().filter(|it| !it.is_captured);
        let members = communicators.flat_map(|it| it.members.values());
        members.filter(move |it| it.joining.rank.device == device && it.failure.is_none())
    }

    /// Looks for a device that has submitted its part of `call`, and only later of a collective that is among
    /// those `before` it here.
    fn find_inversion(&self, call: &CollectiveCall, before: &Counts) -> Option<Vec<RankCall>> {
        let (own, index) = (call.rank, self.member(call.rank)?.history.count);
        let on_device = |number, device| {
            let mut members = self.communicators.get(number)?.members.values();
            members.find(|it| it.joining.rank.device == device && it.failure.is_none())
        };
        self.communicators[&own.communicator].members.values().find_map(|peer| {
            let (theirs, counts) = peer.history.get(index)?;
            counts.iter().filter(|it| *it.0 != own.communicator).find_map(|(other, &count)| {
                before.get(other).filter(|&&ours| ours > count)?;
                let (their_next, _) = on_device(other, theirs.rank.device)?.history.get(count)?;
                let (our_earlier, _) = on_device(other, own.device)?.history.get(count)?;
                let calls = [
                    ("first", theirs),
                    ("then", their_next),
                    ("first", our_earlier),
                    ("then", call),
                ];
                let describe = |(when, call): (_, &CollectiveCall)| {
                    RankCall::of(&format!("on GPU {}, {when}", call.rank.device), call)
                };
                Some(calls.map(describe).into())
            })
        })
    }
}
