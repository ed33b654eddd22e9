//! A simulated computer with CUDA devices, at the level of the driver: raw addresses, streams,
//! events and graphs. [`twinhal_ptx`] runs and checks its kernels.
//!
//! Programs use it through `twinhal-mock`, as anything here may change in any release.
//!
//! ```
//! use twinhal_machine::{Command, Config, Launch, Machine, MemoryPool, Module, Stream};
//!
//! let machine = Machine::new(Config::default());
//! let module = Module::load(
//!     &machine,
//!     ".version 8.0 .target sm_80 .address_size 64
//!      .entry number(.param .u64 out) {
//!          .reg .u32 %index; .reg .u64 %address;
//!          ld.param.u64 %address, [out];
//!          mov.u32 %index, %tid.x;
//!          mad.wide.u32 %address, %index, 1, %address;
//!          st.global.u8 [%address], %index;
//!      }",
//! )?;
//! let (pool, stream) = (MemoryPool::new(&machine, 0)?, Stream::new(&machine, 0)?);
//! let out = pool.allocate(4)?;
//! let launch = Launch::new(module.kernel("number")?, 1, 4, out.to_le_bytes());
//! stream.submit(Command::Launch(launch))?;
//!
//! let mut numbers = [0; 4];
//! stream.download(out, &mut numbers)?;
//! assert_eq!(numbers, [0, 1, 2, 3]);
//! # Ok::<(), twinhal_machine::Error>(())
//! ```
//!
//! # What holds for every call
//!
//! 1. Submitting only queues work. A thread that waits or queries runs it, one command at a time,
//!    and the [seed](Config::seed) picks among the commands that could go next. So the same seed and
//!    calls give the same run, unless the host looks for progress after 20 ms without submitting,
//!    has a host function that takes over 50 ms, or uses several threads.
//! 2. A command that fails *loses* the machine, as a fault on a GPU does a process's contexts. All
//!    queued work is dropped, and from then on every call fails with the same [`Error::Lost`].
//! 3. Every call works from any thread. Inside an [`Emulation`] it fails with [`Error::Reentered`].
//! 4. Addresses, kernels, events and graphs mean something only to the machine that they are used
//!    with first.

// Each module imports only those above it.
mod collective;

mod error;

mod device;

mod config;
mod limits;
mod memory;
mod order;

mod event;

mod command;

pub mod dnn;
mod graph;

mod schedule;

mod driver;

mod dump;
mod workbench;

pub use collective::{
    CallSite, CollectiveCall, Joining, Rank, RankCall, RankFault, RankFinding, RankFindingKind,
};
pub use command::{
    Command, Emulation, Environment, HostFunction, Kernel, Launch, Watch, is_emulating,
    transfer_time,
};
pub use config::Config;
pub use device::DeviceProperties;
pub use driver::{Ending, Graph, Hold, Machine, MemoryPool, Module, Observer, Stream, Work};
pub use dump::{Dumped, Dumps, describe_launch};
pub use error::{Error, Result};
pub use event::Event;
pub use graph::Node;
pub use limits::Limit;
pub use memory::{Address, Borrow, Extent, Lender, Loan, Memcpy};
pub use order::{Access, Conflict, Origin};
pub use schedule::StreamId;
pub use workbench::{Coverage, LineCost, Metrics, Sources, Style, root_causes};
