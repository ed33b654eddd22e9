//! Collectives, which NCCL runs.

mod communicator;
mod join;
mod library;

use std::ffi::c_int;
use std::sync::Arc;

use smallvec::SmallVec;
use twinhal::backend::Handle;
use twinhal::backend::collective::{
    CollectiveBackend, CollectiveCall, GroupPart, Member, Membership, Operation,
};
use twinhal::backend::library::Status;
use twinhal::collective::UniqueId;
use twinhal::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::sys::{CUgraph, CUstream};
use crate::memory::Pool;
use crate::stream::adopted::with_stream;
use crate::stream::{CudaStream, capture_beside_others};
use communicator::{Communicator, Turn};
pub(crate) use library::version_in;
use library::{Id, Nccl, UINT8, arithmetic};

#[derive(Debug)]
pub(crate) struct Collectives {
    nccl: &'static Nccl,
    context: &'static Context,
}

impl Collectives {
    pub(crate) fn new(context: &'static Context) -> Result<Self> {
        Ok(Self { nccl: Nccl::load(&context.driver.directories)?, context })
    }
}

impl CollectiveBackend for Collectives {
    fn unique_id(&self) -> Result<UniqueId> {
        let (_current, mut id) = (self.context.enter()?, Id([0; UniqueId::BYTES]));
        // SAFETY: NCCL writes one id.
        self.nccl.check(unsafe { self.nccl.ncclGetUniqueId(&mut id) })?;
        Ok(UniqueId::from_bytes(id.0))
    }

    fn join(&self, id: &UniqueId, membership: &Membership) -> Result<Handle> {
        let raw = join::join(self.nccl, self.context, Id(id.to_bytes()), membership)?;
        Communicator::new(self.nccl, self.context, raw, membership.clone()).map(Handle::new)
    }

    fn abort(&self, member: &Handle) -> Result<()> {
        member.get().map(Communicator::stop)
    }

    unsafe fn submit_group(&self, parts: &[GroupPart<'_>]) -> Result<()> {
        let _current = self.context.enter()?;
        let mut turns = Turns::of(parts.iter().flat_map(|part| part.calls))?;
        // SAFETY: the caller vouches for the calls, and each communicator has its turn.
        turns.finish(&unsafe {
            grouped(self.nccl, || {
                let queue = |part: &GroupPart<'_>| {
                    with_stream(part.stream, |stream| call_all(part.calls, stream.raw()))
                };
                parts.iter().try_for_each(queue)
            })
        })?;
        parts.iter().try_for_each(|part| {
            with_stream(part.stream, |stream| {
                turns.watch(part.calls, stream);
                Ok(())
            })
        })
    }
}

/// # Safety
/// As for [`submit`](twinhal::backend::StreamBackend::submit).
pub(crate) unsafe fn enqueue(stream: &CudaStream, calls: &[CollectiveCall]) -> Result<()> {
    let _current = stream.context().enter()?;
    if let [only] = calls {
        let communicator = only.member.handle.get::<Communicator>()?;
        let mut turn = communicator.turn()?;
        // SAFETY: the caller vouches for the call, and its communicator has its turn.
        turn.finish(&unsafe { call(communicator, only, stream.raw()) })?;
        turn.watch(stream);
        return Ok(());
    }
    let mut turns = Turns::of(calls)?;
    // SAFETY: as above.
    unsafe { turns.call_together(calls, stream) }.map(|()| turns.watch(calls, stream))
}

/// Captures `calls`, and lends the graph to `copy`.
///
/// # Safety
/// They could be submitted whenever the graph is replayed.
pub(crate) unsafe fn record<R>(
    pool: &Arc<Pool>,
    calls: &[CollectiveCall],
    copy: impl FnOnce(CUgraph) -> Result<R>,
) -> Result<R> {
    // They keep NCCL's events from other threads. A lock of the whole process would keep out the other
    // ranks, which the calls may wait for.
    let turns = Turns::of(calls)?;
    // SAFETY: under capture, the calls do not run.
    capture_beside_others(pool, |stream| unsafe { turns.call_together(calls, stream) }, copy)
}

/// Has `launch` put a graph with calls of `members` on `stream`.
pub(crate) fn replay(
    members: &[Arc<Member>],
    stream: &CudaStream,
    launch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut turns = Turns::of_members(members.iter().map(|member| &**member))?;
    launch().map(|()| turns.0.iter_mut().for_each(|(_, turn)| turn.watch(stream)))
}

/// Those of several communicators.
struct Turns<'a>(SmallVec<[(&'a Member, Turn<'a>); 2]>);

impl<'a> Turns<'a> {
    fn of(calls: impl IntoIterator<Item = &'a CollectiveCall>) -> Result<Self> {
        Self::of_members(calls.into_iter().map(|call| &*call.member))
    }

    fn of_members(members: impl Iterator<Item = &'a Member>) -> Result<Self> {
        let mut members = SmallVec::<[_; 8]>::from_iter(members);
        // They are always taken in the same order.
        members.sort_unstable_by_key(|&member| std::ptr::from_ref(member));
        members.dedup_by_key(|member| std::ptr::from_ref(*member));
        let turn = |it: &'a Member| Ok((it, it.handle.get::<Communicator>()?.turn()?));
        members.into_iter().map(turn).collect::<Result<_>>().map(Self)
    }

    /// # Safety
    /// The calls are of these communicators, and can be queued on `stream`, whose context is current.
    unsafe fn call_together(&self, calls: &[CollectiveCall], stream: &CudaStream) -> Result<()> {
        let Some((first, _)) = self.0.first() else { return Ok(()) };
        let nccl = first.handle.get::<Communicator>()?.nccl();
        // SAFETY: the caller vouches for the calls.
        self.finish(&unsafe { grouped(nccl, || call_all(calls, stream.raw())) })
    }

    fn finish(&self, outcome: &Result<Status>) -> Result<()> {
        self.0.iter().map(|(_, turn)| turn.finish(outcome)).fold(Ok(()), Result::and)
    }

    fn watch(&mut self, calls: &[CollectiveCall], stream: &CudaStream) {
        let is_used = |member| calls.iter().any(|call| std::ptr::eq(&*call.member, member));
        let used = self.0.iter_mut().filter(|(member, _)| is_used(*member));
        used.for_each(|(_, turn)| turn.watch(stream));
    }
}

/// # Safety
/// What `calls` puts in the group can be queued at its end.
unsafe fn grouped(nccl: &Nccl, calls: impl FnOnce() -> Result<()>) -> Result<Status> {
    // SAFETY: the group is ended on this thread, whatever fails in it.
    unsafe {
        nccl.check(nccl.ncclGroupStart())?;
        let (made, ended) = (calls(), nccl.ncclGroupEnd());
        made.map(|()| ended)
    }
}

/// # Safety
/// As for [`call`], in a group.
unsafe fn call_all(calls: &[CollectiveCall], stream: CUstream) -> Result<()> {
    calls.iter().try_for_each(|each| {
        let communicator = each.member.handle.get::<Communicator>()?;
        // SAFETY: the conditions are the same.
        communicator.nccl().check(unsafe { call(communicator, each, stream) }?)
    })
}

/// # Safety
/// `call` can be queued on `stream`, and this thread has the turn of its `communicator`.
#[inline]
unsafe fn call(
    communicator: &Communicator,
    call: &CollectiveCall,
    stream: CUstream,
) -> Result<Status> {
    let CollectiveCall { operation, dtype, count, input, output, .. } = *call;
    let (nccl, comm, bytes) = (communicator.nccl(), communicator.raw(), count * dtype.size());
    let unsupported = || {
        let message = format!("the CUDA backend cannot run {operation} on {}", dtype.name());
        Error::new(ErrorKind::Unsupported, message)
    };
    let codes = |reduction| arithmetic(dtype, reduction).ok_or_else(unsupported);
    // SAFETY: the caller vouches for the memory, the order and the communicator.
    Ok(unsafe {
        let send =
            |from, rank: usize| nccl.ncclSend(from, bytes, UINT8, rank as c_int, comm, stream);
        let receive =
            |to, rank: usize| nccl.ncclRecv(to, bytes, UINT8, rank as c_int, comm, stream);
        match operation {
            _ if count == 0 => Status::new("NCCL", 0),
            Operation::AllReduce(reduction) => {
                let (dtype, reduction) = codes(reduction)?;
                nccl.ncclAllReduce(input, output, count, dtype, reduction, comm, stream)
            }
            Operation::ReduceScatter(reduction) => {
                let (dtype, reduction) = codes(reduction)?;
                nccl.ncclReduceScatter(input, output, count, dtype, reduction, comm, stream)
            }
            Operation::Reduce { reduction, root } => {
                let ((dtype, reduction), root) = (codes(reduction)?, root as c_int);
                let output = if root as usize == call.member.membership.rank { output } else { 0 };
                nccl.ncclReduce(input, output, count, dtype, reduction, root, comm, stream)
            }
            Operation::AllGather => nccl.ncclAllGather(input, output, bytes, UINT8, comm, stream),
            Operation::Broadcast { root } => {
                let input = if root == call.member.membership.rank { input } else { output };
                nccl.ncclBroadcast(input, output, bytes, UINT8, root as c_int, comm, stream)
            }
            Operation::AllToAll => grouped(nccl, || {
                (0..call.member.membership.ranks).try_for_each(|rank| {
                    let offset = (rank * bytes) as u64;
                    nccl.check(send(input + offset, rank))?;
                    nccl.check(receive(output + offset, rank))
                })
            })?,
            Operation::Send { to } => send(input, to),
            Operation::Receive { from } => receive(output, from),
            _ => return Err(unsupported()),
        }
    })
}
