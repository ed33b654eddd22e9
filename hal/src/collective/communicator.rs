//! Joining a communicator, and leaving it.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, panic, thread};

use super::{Calls, UniqueId};
use crate::error::{ensure, mark_reported};
use crate::order::Call;
use crate::runtime::{Claim, Resource, capture};
use crate::traits::Access;
use crate::traits::collective::{Health, Member, Membership};
use crate::{AnyDevice, Device, Error, ErrorKind, Result, Stream};

impl UniqueId {
    /// Makes an id for a new communicator. This process has to live until all the ranks have joined.
    ///
    /// Fails with [`Unsupported`](ErrorKind::Unsupported), and the reason, if the device has no library of
    /// collectives.
    pub fn new(device: &impl Device) -> Result<Self> {
        let device = device.as_any();
        device.call("UniqueId::new", |_| device.backend().collectives()?.unique_id())
    }
}

/// One rank's handle to a set of GPUs that work together. Clones are handles to the same rank.
///
/// Its [calls](Self::on) have to be ordered with one another, as writes to one buffer do. For calls that
/// overlap, [`split`](Self::split) off another communicator.
///
/// # Failure
///
/// If another rank dies, or keeps this one waiting for longer than its [timeout](Options::timeout), it fails with
/// [`Communication`](ErrorKind::Communication). Its queued calls then end with anything in their outputs,
/// and the work behind them runs. So that no such result is trusted, every wait on its device fails too,
/// until its last handle is dropped and the error has been returned once. The device then works as before.
#[derive(Clone)]
pub struct Communicator(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) member: Arc<Member>,
    resource: Resource,
    /// A failure keeps failing the device's waits for as long as this lives.
    _presence: Arc<()>,
}

/// How to make a [`Communicator`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    timeout: Duration,
    join_timeout: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600), join_timeout: None }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a rank waits for the others, to join and in each call. The default is ten minutes.
    ///
    /// On a GPU the time starts when a call is queued, so it has to allow for the other work that is queued
    /// on the same stream.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Gives joining a timeout of its own, for ranks that take long to start.
    pub fn join_timeout(self, timeout: Duration) -> Self {
        Self { join_timeout: Some(timeout), ..self }
    }

    /// Like [`Communicator::join`], with these options.
    #[track_caller]
    pub fn join(
        self,
        device: &impl Device,
        id: &UniqueId,
        rank: usize,
        ranks: usize,
    ) -> Result<Communicator> {
        let device = device.as_any();
        device.call("Communicator::join", |call| self.join_as(device, call, id, rank, ranks))
    }

    /// Like [`Communicator::all`], with these options.
    #[track_caller]
    pub fn all(self, devices: &[impl Device]) -> Result<Vec<Communicator>> {
        const OPERATION: &str = "Communicator::all";
        let devices = Vec::from_iter(devices.iter().map(Device::as_any));
        let none = || Error::invalid("a communicator needs a device").during(OPERATION);
        let first = devices.first().ok_or_else(none)?;
        first.call(OPERATION, |call| {
            capture::forbid()?;
            for (rank, device) in devices.iter().enumerate() {
                first.check_peer(device, &format_args!("rank {rank}"))?;
                let ordinal = device.properties().ordinal;
                let is_new = devices[..rank].iter().all(|it| it.properties().ordinal != ordinal);
                ensure!(is_new, "GPU {ordinal} is there twice, and can be only one rank");
            }
            let (id, ranks) = (&first.backend().collectives()?.unique_id()?, devices.len());
            thread::scope(|scope| {
                let start = |(rank, &device)| {
                    let join = move || self.join_as(device, call, id, rank, ranks);
                    thread::Builder::new().name("twinhal-join".into()).spawn_scoped(scope, join)
                };
                let threads = Vec::from_iter(devices.iter().enumerate().map(start));
                let joined = threads
                    .into_iter()
                    .map(|thread| thread?.join().unwrap_or_else(|it| panic::resume_unwind(it)));
                joined.collect()
            })
        })
    }

    pub(super) fn join_as(
        self,
        device: &AnyDevice,
        call: Call,
        id: &UniqueId,
        rank: usize,
        ranks: usize,
    ) -> Result<Communicator> {
        capture::forbid()?;
        ensure!(rank < ranks, "there is no rank {rank} among {ranks}");
        ensure!(i32::try_from(ranks).is_ok(), "{ranks} ranks are too many");
        let (timeout, join_timeout) = (self.timeout, self.join_timeout.unwrap_or(self.timeout));
        ensure!(!timeout.min(join_timeout).is_zero(), "the timeout is zero");
        let (presence, failures) = (Arc::new(()), Arc::clone(&device.core().host_failures));
        let lasts = Arc::downgrade(&presence);
        let health = Health::new(move |cause| failures.add_lasting(cause.clone(), lasts.clone()));
        let membership = Membership { rank, ranks, join_timeout, timeout, health, site: call.site };
        // A failure to join is this call's, and no later wait's.
        let forget = |_: &Error| _ = membership.health.check().inspect_err(mark_reported);
        let handle = device.backend().collectives()?.join(id, &membership).inspect_err(forget)?;
        let resource = Resource::object(device, call, "communicator", handle.clone());
        let member = Arc::new(Member { handle, membership });
        Ok(Communicator(Arc::new(Inner { member, resource, _presence: presence })))
    }
}

impl Communicator {
    /// Makes `device` the rank `rank` of `ranks` that have the same `id`, and waits for the others. Each needs a
    /// GPU of its own, and a process or a thread.
    #[track_caller]
    pub fn join(device: &impl Device, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Options::new().join(device, id, rank, ranks)
    }

    /// Makes `devices`, which are different GPUs of one platform, the ranks of a communicator, in that order.
    ///
    /// A call may wait for the other ranks to make theirs. So give each rank a thread, or put the calls of
    /// all in one [`Group`](super::Group).
    #[track_caller]
    pub fn all(devices: &[impl Device]) -> Result<Vec<Self>> {
        Options::new().all(devices)
    }

    /// Its rank, from 0.
    pub fn rank(&self) -> usize {
        self.membership().rank
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.membership().ranks
    }

    /// This rank's device.
    pub fn device(&self) -> &AnyDevice {
        self.0.resource.device()
    }

    /// Names it in the order check's reports.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.0.resource.set_label(name.into());
        self
    }

    /// The calls that it can queue on `stream`, which is of its device.
    #[inline]
    pub fn on<'a>(&'a self, stream: &'a Stream) -> Calls<'a> {
        Calls { communicator: self, stream, group: None }
    }

    /// Fails, with the first cause, if it is known to have [failed](Self#failure). It does not wait.
    pub fn health(&self) -> Result<()> {
        self.device().call("Communicator::health", |_| self.membership().health.check())
    }

    /// Makes it [fail](Self#failure) now, which ends its calls, queued or waiting on any thread. The other ranks
    /// find this one dead.
    pub fn abort(&self) -> Result<()> {
        self.device().call("Communicator::abort", |_| {
            let message = format!("rank {} has aborted the communicator", self.rank());
            let cause = Error::new(ErrorKind::Communication, message);
            mark_reported(&self.membership().health.fail(cause));
            self.device().backend().collectives()?.abort(&self.0.member.handle)
        })
    }

    #[inline]
    pub(super) fn membership(&self) -> &Membership {
        &self.0.member.membership
    }

    /// Ranks match their calls by order, so each call conflicts with every other.
    #[inline]
    pub(super) fn claim(&self) -> Claim<'_> {
        Claim::new(&self.0.resource, Resource::EVERYTHING, Access::Write)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank(), self.ranks())
    }
}
