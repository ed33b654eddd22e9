//! Checks the order of commands by the bytes that they really touch, for callers that do not
//! declare what their work uses.
//!
//! Two commands *conflict* if both touch a byte, one of them writes it, and neither happens before the
//! other. Happens-before is the order within a stream, the edges of a graph, waits for events, and the
//! host's own order: what the host has seen end comes before all that it submits later. That holds
//! for all its threads, since their synchronization cannot be seen.
//!
//! A kernel with atomic or volatile accesses can also synchronize while it runs, through flags. Its
//! accesses are checked after each slice, and count as ordered where the engine's threads have acquired
//! what the others released. Setting a flag also releases all that came before the kernel. A kernel with
//! such an access to the host's memory is taken to synchronize with the host. Between devices, atomics have to
//! be at system scope.
//!
//! Each command gets a vector clock. Its actor is any whose latest command happens before it (a chain
//! decomposition), so clocks grow with the work that is concurrent and not with the number of streams.

mod handshake;
mod history;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub(crate) use handshake::Handshake;
use handshake::Traces;
use history::{History, Record};
use parking_lot::Mutex;
use twinhal_base::vector_clock::Timestamp;
pub(crate) use twinhal_ptx::Clock;
use twinhal_ptx::{FIRST_WORK_KEY, Footprint, Kernel, Location, Sharing, Trace, Usage};

/// The caller's own description of the call that work comes from, which reports give back.
pub type Origin = Arc<dyn Any + Send + Sync>;

/// One side of a [`Conflict`].
#[derive(Clone, Debug)]
pub struct Access {
    /// The call that submitted the work, or that the host made the access in.
    pub origin: Origin,
    /// Whether it writes.
    pub writes: bool,
    /// The kernel that made it, and where.
    pub kernel: Option<(Kernel, Location)>,
    /// The device that it ran on, if it is a kernel or stands for one.
    pub device: Option<usize>,
}

/// Two accesses to one byte that nothing orders.
#[derive(Clone, Debug)]
pub struct Conflict {
    /// A byte that both touch.
    pub address: u64,
    /// The one that happened to come first, and the other.
    pub accesses: [Access; 2],
}

/// A command that has started, or an access by the host.
#[derive(Debug)]
struct Operation {
    origin: Origin,
    kernel: Option<Kernel>,
    device: Option<usize>,
    /// It is known once the operation has ended.
    party: OnceLock<Party>,
    time: Timestamp,
    /// What happens before all of it.
    clock: Clock,
    trace: Option<Trace>,
    /// Set if that has been cleared to save memory. A flag of the kernel's then releases all of it.
    is_forgotten: OnceLock<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Party {
    Host,
    Device,
    /// A kernel that has synchronized with the host through the host's memory.
    DeviceWithHost,
}

#[derive(Debug, Default)]
pub(crate) struct Order {
    pub(crate) host: Clock,
    /// By their numbers. One that is absent knows no more than the host does.
    streams: BTreeMap<u64, StreamState>,
    /// The time of each actor's last operation.
    latest: Vec<u32>,
    /// Running kernels look up flags in it.
    history: Arc<Mutex<History>>,
    traces: Traces,
}

/// What holds for the command at the head of a stream.
#[derive(Debug, Default)]
struct StreamState {
    clock: Clock,
    origin: Option<Origin>,
}

impl Order {
    /// What happens before the head of a stream.
    pub(crate) fn clock_of(&self, stream: u64) -> Clock {
        self.streams.get(&stream).map(|it| it.clock.clone()).unwrap_or_default()
    }

    pub(crate) fn origin_of(&self, stream: u64) -> Option<Origin> {
        self.streams.get(&stream)?.origin.clone()
    }

    /// Puts the head of a stream after `clock`.
    pub(crate) fn join(&mut self, stream: u64, clock: &Clock) {
        if !clock.is_empty() {
            self.streams.entry(stream).or_default().clock.join(clock);
        }
    }

    pub(crate) fn set_origin(&mut self, stream: u64, origin: Origin) {
        self.streams.entry(stream).or_default().origin = Some(origin);
    }

    /// Takes note of work that comes after `clock`, which it advances. Gives at most one conflict for
    /// each earlier operation.
    pub(crate) fn commit(
        &mut self,
        clock: &mut Clock,
        origin: &Origin,
        party: Party,
        device: Option<usize>,
        footprint: &Footprint,
    ) -> Vec<Conflict> {
        let operation = self.start(clock, origin, footprint.kernel.clone(), device, None);
        _ = operation.party.set(party);
        let history = &mut *self.history.lock();
        // A kernel that is under way is compared with the host when it ends.
        let concerns = |other: Option<Party>| party != Party::Host || other == Some(Party::Device);
        let conflicts = conflicts(history, &operation, clock, footprint, concerns);
        history.insert(&operation, footprint);
        clock.join(&Clock::single(operation.time));
        if party != Party::Device {
            self.host.join(clock);
        }
        conflicts
    }

    /// The conflicts of accesses that come after `clock` with the devices' work. It takes no note of them.
    pub(crate) fn compare(
        &self,
        clock: &Clock,
        origin: &Origin,
        footprint: &Footprint,
    ) -> Vec<Conflict> {
        let operation =
            Self::default().start(&Clock::EMPTY, origin, footprint.kernel.clone(), None, None);
        let concerns = |other| other != Some(Party::Host);
        conflicts(&self.history.lock(), &operation, clock, footprint, concerns)
    }

    fn start(
        &mut self,
        clock: &Clock,
        origin: &Origin,
        kernel: Option<Kernel>,
        device: Option<usize>,
        trace: Option<Trace>,
    ) -> Arc<Operation> {
        let actor = |it: &Timestamp| (it.key - FIRST_WORK_KEY) as usize;
        let is_latest = |it: &&Timestamp| self.latest[actor(it)] == it.time;
        let known = clock.range(FIRST_WORK_KEY..).entries().into_iter().find(is_latest).map(actor);
        let actor = known.unwrap_or_else(|| {
            self.latest.push(0);
            self.latest.len() - 1
        });
        self.latest[actor] += 1;
        let time = Timestamp { key: FIRST_WORK_KEY + actor as u64, time: self.latest[actor] };
        let (origin, clock, party, is_forgotten) =
            (Arc::clone(origin), clock.clone(), OnceLock::new(), OnceLock::new());
        Arc::new(Operation { origin, kernel, device, party, time, clock, trace, is_forgotten })
    }

    /// Whether all the commands that end before `clock` also do before `other`.
    pub(crate) fn has_ended_before(clock: &Clock, other: &Clock) -> bool {
        clock.range(FIRST_WORK_KEY..).all_later_than(other, |_| false)
    }

    /// What comes after all the commands that have started.
    pub(crate) fn after_all(&self) -> Clock {
        (FIRST_WORK_KEY..).zip(&self.latest).map(|(key, &time)| Timestamp { key, time }).collect()
    }

    /// Call it only when nothing is queued. Forgets all that has happened, if the host has seen it end.
    pub(crate) fn prune(&mut self) {
        let is_seen = |(key, &time)| self.host.time(key) == time;
        if !self.latest.is_empty() && (FIRST_WORK_KEY..).zip(&self.latest).all(is_seen) {
            self.history.lock().clear();
            self.streams.clear();
            self.traces.clear();
            self.host = self.host.range(FIRST_WORK_KEY..);
        }
    }
}

/// Whether two accesses conflict if they are of different devices, as one is atomic only on its own.
fn is_out_of_scope(usages: [Usage; 2]) -> bool {
    usages.iter().any(|it| it.writes) && usages.iter().any(|it| it.sharing == Sharing::Device)
}

impl Operation {
    /// Whether they are kernels on different devices.
    fn is_apart_from(&self, other: &Self) -> bool {
        self.device.zip(other.device).is_some_and(|(own, other)| own != other)
    }

    fn happens_before(&self, clock: &Clock) -> bool {
        self.time.time <= clock.time(self.time.key)
    }
}

/// The conflicts of some accesses of `operation` that come after `clock`, with the operations whose
/// party it `concerns`: one for each.
fn conflicts(
    history: &History,
    operation: &Arc<Operation>,
    clock: &Clock,
    footprint: &Footprint,
    concerns: impl Fn(Option<Party>) -> bool,
) -> Vec<Conflict> {
    let mut conflicts = BTreeMap::new();
    for patch in &footprint.patches {
        for (range, earlier) in history.overlapping(&patch.range) {
            let Timestamp { key, time } = earlier.operation.time;
            let is_apart = operation.is_apart_from(&earlier.operation);
            if !(patch.usage.conflicts_with(earlier.usage)
                || is_apart && is_out_of_scope([patch.usage, earlier.usage]))
                || earlier.operation.happens_before(clock)
                || Arc::ptr_eq(&earlier.operation, operation)
                || !concerns(earlier.operation.party.get().copied())
                || conflicts.contains_key(&(key, time))
            {
                continue;
            }
            let unordered = |line, bytes| earlier.unordered(line, bytes, patch.usage, clock);
            if let Some(address) = patch.coverage.first_shared(&earlier.coverage, range, unordered)
            {
                let accesses = [earlier, &Record::new(operation, patch, 0)];
                let accesses = accesses.map(|it| it.access(address));
                conflicts.insert((key, time), Conflict { address, accesses });
            }
        }
    }
    conflicts.into_values().collect()
}
