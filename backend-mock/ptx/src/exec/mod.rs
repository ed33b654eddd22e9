//! Runs a launch.
//!
//! From the outside in: [`parallel`] shares the grid's blocks among host threads, each of which is a
//! [`machine`] that keeps some [`block`]s resident. A block's [`warp`]s take turns, and in a turn
//! ([`turn`]) the lanes that are at one place in the code run together. The other modules are the
//! instructions that do more than compute.

mod access;
mod atomic;
mod barrier;
mod block;
mod call;
mod coalesced;
mod collective;
mod context;
mod copies;
mod findings;
mod format;
mod heap;
mod locals;
mod machine;
mod matrix;
mod mbarrier;
mod parallel;
mod polling;
mod print;
mod special;
mod transfer;
mod turn;
mod undefined;
mod warp;

pub(crate) use context::{Context, Placement};
pub(crate) use parallel::run;

use crate::error::Error;

/// Why a host thread stops before its blocks are done.
#[derive(Debug)]
enum Halt {
    /// A finding has been reported, here or in earlier blocks, that the launch does not go on after.
    Finding,
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

type Flow<T = ()> = Result<T, Halt>;
