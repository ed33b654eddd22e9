//! What crosses the C interface: pointers, handles, statuses, signals, system calls, and calls themselves.

mod call;
pub(crate) mod dispatch;
mod gate;
mod handle;
mod imports;
mod instruction;
mod pointer;
pub(crate) mod signals;
mod site;
mod stacks;
mod status;
mod trace;

pub(crate) use call::{Api, Call};
pub(crate) use handle::{Handle, IS_FORKED, Object, Registry};
pub(crate) use imports::{Hook, Intercepted, Original, hooks, preludes, redirect_imports};
pub(crate) use instruction::{Instruction, find_scanners, prepare_decoder};
pub(crate) use pointer::{In, Out, Text};
pub(crate) use site::Site;
pub(crate) use status::{Result, Status, ensure, unsupported};
pub(crate) use trace::Trace;

/// The runtime's `dim3`, which the driver spells out as three fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Dim3(pub [u32; 3]);
