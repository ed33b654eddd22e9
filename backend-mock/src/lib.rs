//! A simulated GPU for [`twinhal`], which runs anywhere and is stricter than the hardware.
//!
//! It executes a program's real PTX, and reports out-of-bounds accesses, data races and the use of
//! unwritten memory as [`Finding`]s. Work is really deferred, and a seed picks the order of streams.
//!
//! ```
//! use twinhal::{Device, Platform};
//! use twinhal_mock::Simulator;
//!
//! let device = Simulator::builder().seed(7).memory(64 << 20).build().open(0)?;
//! let stream = device.stream()?;
//!
//! let hold = device.hold(&stream)?;
//! let data = stream.upload(&[1, 2, 3])?;
//! assert!(!stream.is_done()?);
//! drop(hold);
//! assert_eq!(stream.download(&data)?, [1, 2, 3]);
//! # Ok::<(), twinhal::Error>(())
//! ```
//!
//! [`Simulator`] is the platform and [`Builder`] its settings. [`SimulatedDevice`] adds what a test
//! needs: pausing, stepping, holding a stream, and a look at findings, memory, [`Coverage`] and
//! [`Metrics`]. [`testing`] has fault injection and tracing. A bug that no call has returned fails the test when the
//! [simulator ends](Simulator#panics).

mod collective;
mod command;
mod device;
mod diagnostics;
mod dnn;
mod error;
mod failures;
pub mod finding;
mod foreign;
mod graph;
mod kernel;
mod pinned;
mod rank;
mod storage;
mod stream;
pub mod testing;

pub use device::{Builder, Hold, Profile, SimulatedDevice, Simulator, Watch, Write};
pub use kernel::twin;
pub use storage::{Disk, DiskFault};
pub use twinhal_machine::{Coverage, LineCost, Metrics, RankFault};
pub use twinhal_ptx::{Allow, Checks, Cost, Finding, FindingKind};
