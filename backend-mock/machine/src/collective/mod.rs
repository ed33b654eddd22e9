//! Communicators, whose ranks are devices of one machine.
//!
//! A rank's call waits twice, as NCCL's does. Its first collective, and its first message to or from each
//! peer, wait on the host until the other ranks have made theirs. Then every call waits on its stream until
//! theirs have started, and the data of all moves in one step. NCCL lets some calls end sooner, and promises
//! that of none.
//!
//! This is bookkeeping and arithmetic: it takes no lock and never reads the host's clock.

mod arithmetic;
mod call;
mod communicator;
mod exchange;
mod finding;
mod hang;
mod order;
mod rendezvous;

pub use call::{CallSite, CollectiveCall, Joining, Rank, RankFault};
pub(crate) use exchange::{exchange, spoil};
pub use finding::{RankCall, RankFinding, RankFindingKind};
pub(crate) use rendezvous::{Rendezvous, Started};
