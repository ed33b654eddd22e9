//! Tools for testing a program's GPU code. All but [`for_each_seed`] work on any backend.
//!
//! | to | use |
//! |---|---|
//! | make a call fail, or lose the device | [`FaultyDevice`] |
//! | try every point where a program can fail | [`sweep`] |
//! | try many schedules | [`for_each_seed`] |
//! | assert on what a program asks of the device, or draw it | [`TracedDevice`] |
//! | run short of memory | [`Pool::set_limit`](twinhal::Pool::set_limit) |
//! | list leaks | [`Device::allocations`](twinhal::Device::allocations) |

mod faults;
mod operation;
mod seeds;
mod sweep;
mod timeline;
mod trace;

pub use faults::FaultyDevice;
pub use operation::Operation;
pub use seeds::for_each_seed;
pub use sweep::{SweepError, sweep};
pub use trace::{Entry, Trace, TracedDevice};
