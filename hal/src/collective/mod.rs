//! Many GPUs and many machines: communicators, and what their ranks do together.
//!
//! Each GPU is a *rank* of a [`Communicator`], and all the ranks make the same calls in the same order.
//!
//! ```
//! use twinhal::collective::{Communicator, Reduction};
//! use twinhal::{Buffer, Result, Stream};
//!
//! fn average(world: &Communicator, stream: &Stream, gradient: &Buffer<f32>) -> Result<()> {
//!     world.on(stream).all_reduce(gradient, gradient, Reduction::Average)
//! }
//! ```
//!
//! | to | start at |
//! |---|---|
//! | join the devices of one process | [`Communicator::all`] |
//! | join processes or machines | [`UniqueId`], [`Communicator::join`] |
//! | reduce, gather, broadcast, send and receive | [`Calls`] |
//! | make several calls at once | [`Group`] |
//! | bound the wait for a rank | [`Options::timeout`] |
//! | let a kernel use another device's memory | [`Device::enable_peer_access`](crate::Device::enable_peer_access) |

mod calls;
mod communicator;
mod group;
mod split;

pub use calls::Calls;
pub use communicator::{Communicator, Options};
pub use group::Group;

pub use crate::types::collective::{Reduction, UniqueId};
