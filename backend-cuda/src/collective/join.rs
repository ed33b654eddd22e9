//! Making a communicator, in a bounded time.
//!
//! Only a non-blocking communicator can be aborted while it is being made, but each call of one starts a
//! thread, which takes several times as long as the call. So the ranks meet in a non-blocking one, split a
//! blocking one off it, and end the first.

use std::ffi::c_int;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use twinhal::backend::collective::Membership;
use twinhal::{Error, ErrorKind, Result};

use super::library::{Comm, Config, Id, Nccl};
use crate::context::Context;
use crate::driver::Object;

/// How long NCCL gets to end a communicator, after which a thread is left to wait for that.
pub(super) const TIME_TO_END: Duration = Duration::from_secs(10);

pub(super) fn join(
    nccl: &'static Nccl,
    context: &'static Context,
    id: Id,
    membership: &Membership,
) -> Result<Object<Comm>> {
    let ((sender, outcome), own) = (mpsc::channel(), membership.clone());
    let meet = move || _ = sender.send(meet(nccl, context, id, &own));
    thread::Builder::new().name("twinhal-join".into()).spawn(meet)?;
    let limit = membership.join_timeout.saturating_add(TIME_TO_END);
    outcome.recv_timeout(limit).unwrap_or_else(|_| Err(timed_out(membership)))
}

fn meet(nccl: &Nccl, context: &Context, id: Id, membership: &Membership) -> Result<Object<Comm>> {
    let (_current, start) = (context.enter()?, Instant::now());
    let (rank, ranks) = (membership.rank as c_int, membership.ranks as c_int);
    let settle = |comm| {
        // SAFETY: NCCL has given `comm`, which ends only below.
        while !unsafe { nccl.is_settled(comm) }? {
            if start.elapsed() > membership.join_timeout {
                return Err(timed_out(membership));
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    };
    let (mut first, mut second) = (ptr::null_mut(), ptr::null_mut());
    let (mut non_blocking, mut blocking) = (Config::new(false), Config::new(true));
    // SAFETY: NCCL's threads are done with these variables once `first` is aborted, which it may be if null.
    unsafe {
        let begun = nccl.ncclCommInitRankConfig(&raw mut first, ranks, id, rank, &mut non_blocking);
        let met = nccl.check(begun).and_then(|()| settle(first)).and_then(|()| {
            nccl.check(nccl.ncclCommSplit(first, 0, rank, &raw mut second, &mut blocking))?;
            settle(first)
        });
        _ = nccl.ncclCommAbort(first);
        met.map(|()| Object(second))
    }
}

fn timed_out(Membership { rank, ranks, join_timeout, .. }: &Membership) -> Error {
    let message = format!("rank {rank} has waited {join_timeout:?} for all {ranks} ranks to join");
    Error::new(ErrorKind::Communication, message).with_help(
        "check that each has started with the same id, and can reach the one that made it",
    )
}
