//! Runs one block as a GPU would, faults included, and tells an [`Observer`] what happens.
//!
//! A [`Block`](block::Block)'s warps take turns. In a warp's turn, the [`interpreter`] runs the lanes that are at one
//! place in the code together. It works on three things: the [`ActiveLanes`] with their registers, the
//! load/store unit ([`lsu`]), and the observer, which can end the launch but cannot change it. Each
//! family of instructions is a module of functions on those.

// State.
mod active;
mod block;
mod cluster;
mod context;
mod leash;
mod lsu;
mod observer;
mod rejoin;
mod reorder;
mod spin;
mod stack;
mod stale;
mod warp;
mod worker;

// What instructions share.
mod abi;
mod address;
mod interpreter;
mod pointers;
mod route;
mod steps;
mod undefined;

// The short way for a whole launch.
mod lockstep;

// Instructions.
mod async_copy;
mod atomic;
mod barrier;
mod bulk_copy;
mod bulk_transfer;
mod call;
mod collective;
mod exchange;
mod format;
mod heap;
mod matrix;
mod mbarrier;
mod plain;
mod printf;
mod segments;
mod special;
mod transfer;
mod warpgroup;

pub(crate) use active::ActiveLanes;
pub(crate) use barrier::BarrierState;
pub(crate) use block::{BlockId, BlockThreads};
pub(crate) use cluster::{CLUSTER_BARRIER, Cluster};
pub(crate) use context::{Context, Log, Placement, PreparedLaunch};
pub(crate) use exchange::Participants;
pub(crate) use leash::Leash;
pub(crate) use lockstep::{Attempt, Gangs, Lockstep, Trail, Written};
pub(crate) use observer::*;
pub(crate) use route::Issuer;
pub(crate) use spin::Polling;
pub(crate) use stale::{MAX_MISSED, StaleValues};
pub(crate) use warp::Path;
pub(crate) use worker::{Cancellation, Counters, SectorCounter, Worker};

use crate::error::Error;

/// Why a host thread stops before its blocks are done.
#[derive(Debug)]
pub(crate) enum Halt {
    /// A finding has been reported, here or in earlier blocks, that the launch does not go on after.
    Finding,
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(crate) type ExecResult<T = ()> = Result<T, Halt>;
