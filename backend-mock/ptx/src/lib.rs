//! Parses, runs and checks PTX on the CPU.
//!
//! This is the engine of twinhal's simulator. It runs the same kernels as a GPU, with the same
//! results, and reports what a GPU would hide: accesses out of bounds, data races, uses of unwritten
//! memory and broken synchronization. A run depends only on its inputs and its seed.
//!
//! ```
//! use twinhal_ptx::{FindingKind, Instance, Launch, Memory, Module, Options, View};
//!
//! let module = Module::parse(
//!     ".version 8.0 .target sm_80 .address_size 64
//!      .entry number(.param .u64 out) {
//!          .reg .u32 %index; .reg .u64 %address;
//!          ld.param.u64 %address, [out];
//!          mov.u32 %index, %tid.x;
//!          mad.wide.u32 %address, %index, 4, %address;
//!          st.global.u32 [%address], %index;
//!      }",
//! )?;
//! let mut memory = Memory::new(0);
//! let instance = Instance::new(&module, &mut memory)?;
//! let out = memory.allocate(32, "out")?;
//!
//! // Nine threads are one too many for eight numbers.
//! let (arguments, views) = (out.to_le_bytes(), [View::new("out", out, 32, true)]);
//! let launch = Launch::new(1, 9, &arguments, &views);
//! let outcome = instance.launch(&mut memory, &module.kernel("number")?, &launch, &Options::default())?;
//! assert_eq!(outcome.findings[0].kind, FindingKind::OutOfBounds);
//! assert_eq!(outcome.findings[0].event.thread.x, 8);
//! # Ok::<(), twinhal_ptx::Error>(())
//! ```

// From text to code that can run.
mod analysis;
mod decode;
mod ir;
mod passes;
mod rules;
mod syntax;

// What instructions compute.
mod alu;
mod isa;
mod lanes;
mod numeric;
mod tensor;

// Running and checking.
mod check;
mod cores;
mod exec;
mod footprint;
mod memory;
mod probe;
mod replay;
mod report;
mod schedule;
mod seed;
mod shadow;
mod variables;

// What users hold.
mod error;
mod execution;
mod instance;
mod launch;
mod module;

pub use check::{Clock, FIRST_WORK_KEY, Peers, Trace, seen_key};
pub use error::{Error, ErrorKind, Result};
pub use execution::{Execution, Outcome};
pub use footprint::{Coverage, Footprint, Patch, Sharing, Usage};
pub use instance::Instance;
pub use ir::{Location, Parameter, Signature, SourceLine};
pub use isa::{Dim3, Space, Version, max_block_threads};
pub use launch::{Allow, Checks, Launch, Limits, Options, View};
pub use memory::Memory;
pub use module::{Kernel, Module};
pub use probe::{BranchCoverage, Cost, LineCoverage, Monitor, Probes, Progress};
pub use probe::{Recorder, Recording, Write, WriteLog};
pub use report::{Event, Finding, FindingKind, Place, Register};
pub use schedule::Status;
pub use syntax::{exports, link};
