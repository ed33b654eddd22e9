//! NCCL's communicators and groups, for ranks in one process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use twinhal_machine::{CollectiveCall, Joining, Rank, RankFinding, RankFindingKind};

use super::{Capture, Context, Event, Stream, System, Work, report};
use crate::ffi::{Call, Handle, Object, Out, Registry, Result, Status, ensure};

/// The splits that some ranks have begun, by their communicator and their number there.
static SPLITS: Mutex<BTreeMap<(u64, usize), Arc<Split>>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// How many groups are open, and what they hold.
    static GROUP: RefCell<(usize, Group)> = RefCell::default();
}

#[derive(Debug)]
pub(crate) struct Communicator {
    pub rank: Rank,
    pub context: Arc<Context>,
    pub is_blocking: bool,
    failure: Arc<OnceLock<Status>>,
    /// NCCL orders a communicator's calls, whatever their streams. These are behind the latest one outside a
    /// capture, and in one, with the id of that.
    latest: Event,
    latest_captured: Mutex<Option<(u64, Event)>>,
    splits: AtomicUsize,
}

#[derive(Debug)]
struct Split {
    /// A communicator that the ranks join only to wait for one another.
    meeting: u64,
    /// Each rank's color and key.
    choices: Mutex<BTreeMap<usize, (i32, i32)>>,
    /// The new communicators, by color.
    parts: Mutex<BTreeMap<i32, u64>>,
}

/// A rank's share of a [`Split`].
struct Splitting {
    split: Arc<Split>,
    meeting: Communicator,
    is_blocking: bool,
    new: Out<Handle<Communicator>>,
}

/// What is done when a group ends. A call outside any is a group of its own.
#[derive(Default)]
pub(crate) struct Group {
    joins: Vec<Arc<Communicator>>,
    splits: Vec<Splitting>,
    kernels: Vec<Kernel>,
}

/// The calls of a group that share a communicator or a stream. They run as one, in the order of all the streams.
#[derive(Default)]
struct Kernel {
    communicators: Vec<Arc<Communicator>>,
    streams: Vec<Arc<Stream>>,
    calls: Vec<CollectiveCall>,
}

impl Object for Communicator {
    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Communicator> = Registry::new();
        &ALL
    }
}

impl Communicator {
    /// `NCCL_SPLIT_NOCOLOR`.
    const NO_COLOR: i32 = -1;

    /// Makes the device of `context` a rank, and does not wait for the others.
    fn new(call: &Call, context: Arc<Context>, rank: Rank, is_blocking: bool) -> Result<Self> {
        let failure = Arc::<OnceLock<Status>>::default();
        let told = Arc::clone(&failure);
        context.system.machine.join(Joining {
            rank,
            join_timeout: Duration::MAX,
            timeout: Duration::MAX,
            notices_death: false,
            site: call.site(),
            on_failure: Box::new(move |finding: &Arc<RankFinding>| {
                _ = told.set(report::ranks(finding));
                if finding.kind != RankFindingKind::DeadRank {
                    // As after any other hang, no wait gives the garbage that its calls leave.
                    report::fault(Status::LAUNCH_TIMEOUT);
                }
            }),
        })?;
        let latest = Event::new(Handle::NULL, Arc::clone(&context), false);
        let (latest_captured, splits) = Default::default();
        Ok(Self { rank, context, is_blocking, failure, latest, latest_captured, splits })
    }

    /// What `ncclCommGetAsyncError` gives.
    pub(crate) fn state(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |&status| Err(status))?;
        ensure(!self.system().machine.is_rank_waiting(self.rank)?, Status::NOT_READY)
    }

    /// Waits for its queued calls.
    pub(crate) fn flush(&self) -> Result<()> {
        self.latest.point()?.map_or(Ok(()), |point| self.system().synchronize(&point))
    }

    pub(crate) fn abort(&self) -> Result<()> {
        Ok(self.system().machine.abort_rank(self.rank)?)
    }

    pub(crate) fn leave(&self) -> Result<()> {
        Ok(self.system().machine.leave(self.rank)?)
    }

    fn system(&self) -> &'static System {
        self.context.system
    }

    /// Takes a `step` with `stream`, and the event behind its latest call that can be used there.
    fn in_order(
        &self,
        stream: &Arc<Stream>,
        step: fn(&Event, &Arc<Stream>) -> Result<()>,
    ) -> Result<()> {
        let Some(position) = Capture::position_of(stream)? else {
            return step(&self.latest, stream);
        };
        let (mut latest, id) = (self.latest_captured.lock(), position.capture.id);
        latest.take_if(|(known, _)| *known != id);
        let new = || (id, Event::new(Handle::NULL, Arc::clone(&self.context), false));
        step(&latest.get_or_insert_with(new).1, stream)
    }
}

impl Group {
    pub(crate) fn start() {
        GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
    }

    pub(crate) fn end(call: &Call) -> Result<()> {
        let closed = GROUP.with_borrow_mut(|(depth, group)| {
            *depth = depth.checked_sub(1).ok_or(Status::ILLEGAL_STATE)?;
            Ok::<_, Status>((*depth == 0).then(|| mem::take(group)))
        });
        let Some(group) = closed? else { return Ok(()) };
        // A trace from deeper down may not reach the program.
        call.site();
        group.run(call)
    }

    /// Has `add` fill this thread's group, or else one that ends at once.
    pub(crate) fn with(call: &Call, add: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // It is taken here for the same reason.
        call.site();
        Self::start();
        let added = GROUP.with_borrow_mut(|(_, group)| add(group));
        added.and(Self::end(call))
    }

    pub(crate) fn join(
        &mut self,
        call: &Call,
        context: Arc<Context>,
        rank: Rank,
        is_blocking: bool,
        new: Out<Handle<Communicator>>,
    ) -> Result<()> {
        new.set_with(|| {
            let handle = Handle::fresh();
            self.joins.push(handle.assign(Communicator::new(call, context, rank, is_blocking)?));
            Ok(handle)
        })
    }

    pub(crate) fn split(
        &mut self,
        call: &Call,
        parent: &Communicator,
        choice: (i32, i32),
        is_blocking: bool,
        new: Out<Handle<Communicator>>,
    ) -> Result<()> {
        new.set(Handle::NULL)?;
        let key = (parent.rank.communicator, parent.splits.fetch_add(1, Relaxed));
        let mut splits = SPLITS.lock();
        let split = match splits.remove(&key) {
            Some(begun) => begun,
            None => {
                let (choices, parts) = Default::default();
                Arc::new(Split {
                    meeting: parent.system().machine.new_communicator()?,
                    choices,
                    parts,
                })
            }
        };
        split.choices.lock().insert(parent.rank.index, choice);
        if split.choices.lock().len() < parent.rank.ranks {
            splits.insert(key, Arc::clone(&split));
        }
        drop(splits);
        let rank = Rank { communicator: split.meeting, ..parent.rank };
        let meeting = Communicator::new(call, Arc::clone(&parent.context), rank, true)?;
        self.splits.push(Splitting { split, meeting, is_blocking, new });
        Ok(())
    }

    pub(crate) fn add(
        &mut self,
        communicator: &Arc<Communicator>,
        stream: &Arc<Stream>,
        call: CollectiveCall,
    ) {
        let has_communicator =
            |it: &Kernel| it.communicators.iter().any(|it| Arc::ptr_eq(it, communicator));
        let has_stream = |it: &Kernel| it.streams.iter().any(|it| it.handle == stream.handle);
        let related = self.kernels.extract_if(.., |it| has_communicator(it) || has_stream(it));
        let merged = related.reduce(|mut all, next| {
            all.communicators.extend(next.communicators);
            all.streams.extend(next.streams);
            all.calls.extend(next.calls);
            all
        });
        let mut kernel = merged.unwrap_or_default();
        if !has_communicator(&kernel) {
            kernel.communicators.push(Arc::clone(communicator));
        }
        if !has_stream(&kernel) {
            kernel.streams.push(Arc::clone(stream));
        }
        kernel.calls.push(call);
        self.kernels.push(kernel);
    }

    fn run(mut self, call: &Call) -> Result<()> {
        if self.joins.is_empty() && self.splits.is_empty() && self.kernels.is_empty() {
            return Ok(());
        }
        let machine = &call.system()?.machine;
        let splits = mem::take(&mut self.splits);
        let met = machine.await_ranks(&Vec::from_iter(splits.iter().map(|it| it.meeting.rank)));
        splits.iter().try_for_each(|it| it.meeting.leave())?;
        met?;
        splits.into_iter().try_for_each(|it| self.finish_split(call, it))?;

        let calls = Vec::from_iter(self.kernels.iter().flat_map(|it| &it.calls).cloned());
        let mut streams = self.kernels.iter().flat_map(|it| &it.streams);
        let are_captured = streams.any(|it| Capture::peek(it).is_ok_and(|it| it.is_some()));
        machine.announce(&calls, are_captured)?;
        let all = self.joins.iter().chain(self.kernels.iter().flat_map(|it| &it.communicators));
        let blocking = all.clone().filter(|it| it.is_blocking);
        machine.await_ranks(&Vec::from_iter(blocking.map(|it| it.rank)))?;
        self.kernels.iter().try_for_each(|kernel| kernel.submit(call))?;
        all.filter(|it| !it.is_blocking).try_for_each(|communicator| communicator.state())
    }

    fn finish_split(&mut self, call: &Call, splitting: Splitting) -> Result<()> {
        let Splitting { split, meeting, is_blocking, new } = splitting;
        let choices = split.choices.lock().clone();
        let (color, key) = choices[&meeting.rank.index];
        if color == Communicator::NO_COLOR {
            return Ok(());
        }
        let members = choices.iter().filter(|(_, choice)| choice.0 == color);
        let earlier =
            members.clone().filter(|(rank, it)| (it.1, **rank) < (key, meeting.rank.index));
        let mut parts = split.parts.lock();
        let known = parts.get(&color).copied();
        let communicator = known.map_or_else(|| meeting.system().machine.new_communicator(), Ok)?;
        parts.insert(color, communicator);
        let rank =
            Rank { communicator, index: earlier.count(), ranks: members.count(), ..meeting.rank };
        self.join(call, meeting.context, rank, is_blocking, new)
    }
}

impl Kernel {
    fn submit(&self, call: &Call) -> Result<()> {
        let Some((first, others)) = self.streams.split_first() else { return Ok(()) };
        let follow = |later: &Arc<Stream>, earlier: &Arc<Stream>| {
            let event = Event::new(Handle::NULL, Arc::clone(&earlier.context), false);
            event.record(earlier).and_then(|()| event.order_before(later))
        };
        others.iter().try_for_each(|other| follow(first, other))?;
        self.communicators.iter().try_for_each(|it| it.in_order(first, Event::order_before))?;
        first.submit(call, Work::Collective(self.calls[..].into()))?;
        self.communicators.iter().try_for_each(|it| it.in_order(first, Event::record))?;
        others.iter().try_for_each(|other| follow(other, first))
    }
}
