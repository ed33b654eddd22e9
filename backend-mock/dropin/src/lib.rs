//! NVIDIA's public C interfaces over a simulated [machine](twinhal_machine), so that any CUDA program
//! runs on the simulator unchanged.
//!
//! Programs use it through `twinhal exec`, as anything here may change in any release. It exists on
//! Linux for x86-64.
//!
//! The crate is built as one shared library, the *core*. [`install`] writes it to a directory, beside a
//! small *stub* for each of NVIDIA's libraries that has its name, version and functions. A stub's
//! functions jump into the core, which reads its [`Settings`] from the environment.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

// Each module imports only those above it.
mod exports;
mod overlap;
mod probes;
mod settings;
mod verdict;

mod ffi;
mod math;

mod driver;

mod api;

mod library;

pub use library::{install, support};
pub use probes::{Measurement, Probes, WatchedElement, Writes};
pub use settings::{CheckSet, Settings};
pub use verdict::{Reason, Verdict};
