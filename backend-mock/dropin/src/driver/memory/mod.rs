//! Every kind of memory, in one address space, and copies and fills of it.

mod graph;
mod host;
mod pageable;
mod physical;
mod pool;
mod region;
mod reservation;
mod transfer;
pub(super) mod watch;

pub(crate) use graph::{Condition, GraphMemory, GraphUsage};
pub(super) use host::{is_pageable, registered_at};
use pageable::PageableEnd;
pub(crate) use physical::Physical;
pub(crate) use pool::{Place, Pool, Source};
pub(super) use region::release_on_host;
pub(crate) use region::{Kind, Region};
pub(crate) use reservation::{GRANULARITY, Reservation};
pub(crate) use transfer::{Copy, End, Extent, Fill, Side, Staged};
pub(crate) use watch::PAGE;
