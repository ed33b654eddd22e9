//! Declaring cases and backends, and running the cases on the backends.
//!
//! Cases run one at a time in a worker, which is this program started again. So a crash, a hang or
//! a lost device fails one case and spoils no other, and a healthy run opens the driver only once.

mod backend;
mod case;
mod libtest;
mod outcome;
mod ranks;
mod runner;
mod stall;
mod subject;
mod suite;
mod worker;

pub use backend::Backend;
pub use case::Case;
pub use outcome::{Outcome, Stop, is_required, refused, require, skip};
pub(crate) use ranks::RANKS;
pub use ranks::Rank;
pub use stall::Stall;
pub use subject::Subject;
pub use suite::Suite;
