//! Calls that go on at the same time.

use std::sync::Arc;

use super::{Calls, Communicator};
use crate::backend::intercept::innermost;
use crate::error::ensure;
use crate::order::Call;
use crate::runtime::{Claim, Resource, capture};
use crate::stream::{Submission, Work, copy_work};
use crate::traits::collective::{CollectiveCall, GroupPart, Operation};
use crate::traits::{Access, Command};
use crate::{Buffer, Error, Result, Stream, View};

/// Calls that are queued together, and wait for other ranks together.
///
/// Ranks that send to one another need one, and so does a thread that makes the calls of several ranks.
/// Small collectives are also faster in one. No call may touch memory that another writes. A group on one
/// stream can be captured.
///
/// ```
/// # use twinhal::collective::{Communicator, Group};
/// # use twinhal::{Buffer, Result, Stream};
/// fn rotate(ring: &Communicator, stream: &Stream, from: &Buffer<f32>, to: &Buffer<f32>) -> Result<()> {
///     let (rank, ranks) = (ring.rank(), ring.ranks());
///     let mut group = Group::new();
///     group.on(ring, stream).send(from, (rank + 1) % ranks)?;
///     group.on(ring, stream).receive(to, (rank + ranks - 1) % ranks)?;
///     group.submit()
/// }
/// ```
#[derive(Debug, Default)]
#[must_use = "a group does nothing until it is submitted"]
pub struct Group {
    parts: Vec<Part>,
}

/// The calls for one stream.
#[derive(Debug)]
struct Part {
    stream: Stream,
    calls: Vec<CollectiveCall>,
    /// Each with the index of its call.
    claims: Vec<(usize, Claim<'static>)>,
    /// The inputs of which these calls need a copy.
    staged: Vec<(usize, Buffer<u8>)>,
}

impl Group {
    /// A group with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// The calls that can be added for `communicator` on `stream`. Each is validated as it is added.
    pub fn on<'a>(&'a mut self, communicator: &'a Communicator, stream: &'a Stream) -> Calls<'a> {
        Calls { communicator, stream, group: Some(self) }
    }

    /// Queues the calls, behind all that is on their streams now.
    #[track_caller]
    pub fn submit(self) -> Result<()> {
        let Some(first) = self.parts.first() else { return Ok(()) };
        first.stream.clone().device().call("Group::submit", |call| self.submit_as(call))
    }

    pub(super) fn add(
        &mut self,
        stream: &Stream,
        call: CollectiveCall,
        claims: &[Claim<'_>],
        staged: Option<View<'_, u8>>,
    ) {
        let known = self.parts.iter().position(|part| part.stream == *stream);
        let index = known.unwrap_or_else(|| {
            let (calls, claims, staged) = Default::default();
            self.parts.push(Part { stream: stream.clone(), calls, claims, staged });
            self.parts.len() - 1
        });
        let part = &mut self.parts[index];
        let number = part.calls.len();
        part.calls.push(call);
        part.claims.extend(claims.iter().map(|claim| (number, claim.to_static())));
        part.staged.extend(staged.map(|input| (number, input.share())));
    }

    pub(super) fn submit_as(mut self, call: Call) -> Result<()> {
        let device = self.parts[0].stream.device().internal();
        for part in &self.parts {
            device.check_peer(part.stream.device(), &"a stream of the group")?;
            part.calls.iter().try_for_each(|it| it.member.membership.health.check())?;
            part.check_overlap().and_then(|()| part.check_messages_to_self())?;
        }
        if self.parts.len() > 1 {
            capture::forbid().map_err(|error| error.about("a group on several streams"))?;
        }
        let mut copies = Vec::new();
        self.parts.iter_mut().try_for_each(|part| part.stage(call, &mut copies))?;
        if let [part] = &self.parts[..] {
            let command = Command::Collective(part.calls[..].into());
            return part.stream.enqueue::<()>(call, &Work::new(command, &part.claims())).map(drop);
        }
        // Streams are always locked in the same order.
        self.parts.sort_by_key(|part| Arc::as_ptr(part.stream.timeline()));
        let begun = self.parts.iter().map(|part| part.stream.begin(call, &part.claims()));
        let _submissions: Vec<Submission<'_>> = begun.collect::<Result<_>>()?;
        let parts = self.parts.iter().map(|part| GroupPart {
            stream: innermost(part.stream.queue().backend()),
            calls: &part.calls,
        });
        // SAFETY: the calls are valid, and each stream has recorded the claims of its own.
        unsafe { device.backend().collectives()?.submit_group(&Vec::from_iter(parts)) }
    }
}

impl Part {
    fn claims(&self) -> Vec<Claim<'static>> {
        self.claims.iter().map(|(_, claim)| claim.clone()).collect()
    }

    /// The order check takes them for one command, and so does not compare them.
    fn check_overlap(&self) -> Result<()> {
        let is_memory = |claim: &Claim<'_>| claim.range != Resource::EVERYTHING;
        let mut uses = Vec::from_iter(self.claims.iter().filter(|(_, claim)| is_memory(claim)));
        uses.sort_by_key(|(_, claim)| claim.range.start);
        for (at, (first, claim)) in uses.iter().enumerate() {
            let later = uses[at + 1..].iter().take_while(|it| it.1.range.start < claim.range.end());
            for (second, other) in later.filter(|(second, _)| second != first) {
                if let Some(bytes) = claim.range.intersection(other.range)
                    && [claim.access, other.access].contains(&Access::Write)
                {
                    let [first, second] = [first, second].map(|&it| describe(&self.calls[it]));
                    let bytes = claim.resource.describe(bytes);
                    let message = format!("{first} and {second} use {bytes}, and one writes them");
                    return Err(Error::invalid(message).with_help("put them in different groups"));
                }
            }
        }
        Ok(())
    }

    /// No later call could end the wait of such a message.
    fn check_messages_to_self(&self) -> Result<()> {
        let is_to_self =
            |it: &&CollectiveCall| it.operation.peer() == Some(it.member.membership.rank);
        let (sends, mut receives): (Vec<_>, Vec<_>) = (self.calls.iter().filter(is_to_self))
            .partition(|it| matches!(it.operation, Operation::Send { .. }));
        let mut alone = None;
        for send in sends {
            let other = receives.iter().position(|it| Arc::ptr_eq(&it.member, &send.member));
            let shape = other.map(|at| receives.remove(at)).map(|it| (it.dtype, it.count));
            alone = alone.or((shape != Some((send.dtype, send.count))).then_some(send));
        }
        let alone = alone.or(receives.pop()).map(describe);
        ensure!(
            alone.is_none(),
            "{} is a rank's to itself, and needs its other end in the same group",
            alone.unwrap_or_default()
        );
        Ok(())
    }

    /// Queues the `copies` that calls read instead of their inputs.
    fn stage(&mut self, call: Call, copies: &mut Vec<Buffer<u8>>) -> Result<()> {
        for (number, input) in &self.staged {
            let copy = self.stream.allocate::<u8>(call, input.len())?;
            let (from, to) = (input.view().into_raw_view(), copy.view().into_raw_view());
            copy_work::<u8, _>(from, to, |work| self.stream.enqueue::<()>(call, work))?;
            self.calls[*number].input = copy.address();
            self.claims.push((*number, to.claim(Access::Read).to_static()));
            copies.push(copy);
        }
        Ok(())
    }
}

fn describe(CollectiveCall { operation, site, .. }: &CollectiveCall) -> String {
    format!("the {operation} at {}:{}", site.file(), site.line())
}
