//! The contract of a library of collectives.

use std::fmt::{self, Debug};
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Command, Handle, StreamBackend};
use crate::dtype::Dtype;
pub use crate::types::collective::Operation;
use crate::types::collective::UniqueId;
use crate::{Error, Result};

/// Whether a rank's communicator still works. Clones share that.
#[derive(Clone)]
pub struct Health(Arc<State>);

struct State {
    failure: OnceLock<Error>,
    tell_waits: Box<dyn Fn(&Error) + Send + Sync>,
}

impl Health {
    pub(crate) fn new(tell_waits: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self(Arc::new(State { failure: OnceLock::new(), tell_waits: Box::new(tell_waits) }))
    }

    /// Ends the communicator, and returns the first `cause`. From now on the program's calls of it and
    /// waits on its device fail with that. It calls no backend.
    pub fn fail(&self, cause: Error) -> Error {
        let first = self.0.failure.get_or_init(|| {
            let cause = cause.unreported();
            (self.0.tell_waits)(&cause);
            cause
        });
        first.clone()
    }

    /// Succeeds unless it has failed.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.0.failure.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }
}

impl Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Health").field(&self.0.failure.get()).finish()
    }
}

/// A device's place in a communicator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Membership {
    /// Its rank, which is less than `ranks`.
    pub rank: usize,
    /// How many ranks there are: at most `i32::MAX`.
    pub ranks: usize,
    /// How long it waits for the others to join. It is not zero.
    pub join_timeout: Duration,
    /// How long it waits for them in a call. It is not zero.
    pub timeout: Duration,
    /// Where the backend says that it has failed.
    pub health: Health,
    /// The program's call that joins.
    pub site: &'static Location<'static>,
}

/// One rank of a communicator.
#[derive(Debug)]
#[non_exhaustive]
pub struct Member {
    /// From [`CollectiveBackend::join`].
    pub handle: Handle,
    /// What that was given.
    pub membership: Membership,
}

/// One call of a rank's, in a [`Command::Collective`].
///
/// Its input and output are as many [blocks](Operation::blocks) as the operation says, and either do not
/// overlap or are [in place](Operation::in_place_offset). An all-to-all is never in place. The address of
/// what is empty means nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CollectiveCall {
    /// The rank. All of its calls are ordered with one another.
    pub member: Arc<Member>,
    /// Any rank that it names exists.
    pub operation: Operation,
    /// The type of the elements. That of a reduction is one that it
    /// [supports](crate::collective::Reduction::supports).
    pub dtype: Dtype,
    /// The elements in a block, which may be 0.
    pub count: usize,
    /// The device address that it reads from.
    pub input: u64,
    /// The device address that it writes to.
    pub output: u64,
    /// The program's call.
    pub site: &'static Location<'static>,
}

/// The ranks that `commands` make calls of, each once.
pub fn members<'a>(commands: impl IntoIterator<Item = &'a Command<'a>>) -> Vec<Arc<Member>> {
    let mut members: Vec<Arc<Member>> = Vec::new();
    for command in commands {
        let Command::Collective(calls) = command else { continue };
        for CollectiveCall { member, .. } in calls.iter() {
            if !members.iter().any(|known| Arc::ptr_eq(known, member)) {
                members.push(Arc::clone(member));
            }
        }
    }
    members
}

/// One stream's share of a [group](CollectiveBackend::submit_group).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GroupPart<'a> {
    /// A stream of this device or of a peer, as its backend made it: behind any interceptors.
    pub stream: &'a dyn StreamBackend,
    /// As in a [`Command::Collective`].
    pub calls: &'a [CollectiveCall],
}

/// A device's library of collectives.
///
/// Nothing that waits for another rank, on the host or on a stream, lasts much longer than the member's
/// timeout. Then, or when it learns that the wait cannot end, the backend [fails](Health::fail) the member with
/// [`Communication`](crate::ErrorKind::Communication), and only after that lets its queued calls end, with
/// anything in their outputs. Dropping a member's handle does not hang either.
///
/// The [module's rules](crate::backend#what-every-backend-owes) apply to every method.
#[cfg_attr(any(test, feature = "mockall-0-15"), mockall::automock)]
pub trait CollectiveBackend: Debug + Send + Sync {
    /// An id that no communicator has had.
    fn unique_id(&self) -> Result<UniqueId>;

    /// Makes the device a rank of the communicator `id`, which may be any bytes, and waits for the others.
    ///
    /// Fails with `Communication` if they do not all come in time, or if they disagree.
    fn join(&self, id: &UniqueId, membership: &Membership) -> Result<Handle>;

    /// Ends the queued calls of a `member` that has been failed, and any that a thread is waiting in.
    fn abort(&self, member: &Handle) -> Result<()>;

    /// Queues calls on several distinct streams, as if a thread of its own submitted each part.
    ///
    /// # Safety
    /// Each part meets the conditions of [`StreamBackend::submit`].
    unsafe fn submit_group<'a>(&self, parts: &[GroupPart<'a>]) -> Result<()>;
}
