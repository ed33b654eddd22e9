//! A race that has been found.

use super::record::Record;
use crate::ir::Proxy;
use crate::isa::Space;

#[derive(Clone, Copy, Debug)]
pub(super) struct Race {
    pub space: Space,
    pub address: u64,
    pub earlier: RaceSide,
    pub later: RaceSide,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Unordered,
    /// The earlier access is known to be asynchronous, with its thread yet to wait for it.
    InFlight,
    /// The two are ordered, but with no fence for this proxy of the later one.
    Unfenced(Proxy),
    /// There is only one access, to the shared memory of a block that may have ended by then.
    OutlivesBlock {
        is_remote: bool,
    },
    /// The two are ordered, but the later is a load through the read-only cache.
    ReadOnlyCache,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RaceSide {
    pub action: &'static str,
    pub site: u32,
    pub block: u32,
    pub thread: usize,
}

impl RaceSide {
    pub(super) fn of(&Record { kind, block, .. }: &Record, thread: usize) -> Self {
        Self { action: kind.action(), site: kind.site(), block, thread }
    }
}
