//! Parses, runs and checks PTX on the CPU.
#![allow(dead_code, unused_imports)]

mod alu;
mod error;
mod isa;
mod lanes;
mod launch;
mod memory;
mod module;
mod numeric;
mod report;
mod seed;
mod tensor;

pub use error::{Error, ErrorKind, Result};
pub use launch::{Allow, Checks, Dim3, Launch, Limits, Options, Outcome, View};
pub use memory::Memory;
pub use module::{Instance, Kernel, Module, Parameter, Signature, Version};
pub use report::{Event, Finding, FindingKind, Location, Place, Space};
