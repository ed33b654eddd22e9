//! The conformance suite of twinhal, and the harness that runs it.
//!
//! A backend's author runs the whole suite from a test with `harness = false`:
//!
//! ```no_run
//! # use twinhal_conformance::{Backend, Suite};
//! # fn main_of(platform: impl twinhal::Platform + 'static) -> std::process::ExitCode {
//! Suite::standard().on(Backend::new(platform).unsupported("dnn::", "there is no library")).main()
//! # }
//! ```
//!
//! A user runs tests of their own on several backends in the same way, with [`cases!`] and
//! [`Suite::of`].
//!
//! | job | start at |
//! |---|---|
//! | writing a case | [`cases!`], [`Outcome`], [`refused`], [`require`], [`Stall`], [`Tolerance`] |
//! | a case on several ranks | [`Subject::on_ranks`] |
//! | running cases | [`Suite`], [`Backend`] |
//! | reading the results | [`report`] |
//! | random programs and kernels | [`fuzz`] |
//!
//! The standard cases are in one folder for each area.

pub mod fuzz;
mod harness;
pub mod report;

mod collective;
mod device;
mod diagnostics;
mod dnn;
mod graph;
mod interop;
mod kernel;
mod memory;
mod storage;
mod stream;
mod tolerance;
mod toolchain;

pub use harness::{
    Backend, Case, Outcome, Rank, Stall, Stop, Subject, Suite, is_required, refused, require, skip,
};
pub use tolerance::{Mismatch, Number, Tolerance};

impl Suite {
    /// The cases that every backend has to pass.
    pub fn standard() -> Self {
        let areas = [
            device::cases(),
            memory::cases(),
            stream::cases(),
            kernel::cases(),
            graph::cases(),
            dnn::cases(),
            storage::cases(),
            toolchain::cases(),
            diagnostics::cases(),
            interop::cases(),
            collective::cases(),
        ];
        Self::of(&areas.concat())
    }
}
