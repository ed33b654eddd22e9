//! A driver's objects and rules, over the machine. Both of CUDA's interfaces are written over this.

pub(crate) mod attributes;
mod capture;
mod communicator;
mod context;
mod event;
mod foreign;
mod function;
pub(crate) mod graph;
mod image;
pub(crate) mod memory;
mod module;
mod report;
mod stream;
mod system;
mod threads;
mod value;
mod work;

pub(crate) use capture::{Capture, CaptureMode, Membership};
pub(crate) use communicator::{Communicator, Group};
pub(crate) use context::{Context, Device};
pub(crate) use event::Event;
pub(crate) use function::{Arguments, Function, KernelLaunch, Shape};
pub(crate) use image::Image;
pub(crate) use module::{Kernel, Library, Module};
pub(crate) use report::mistake;
pub(crate) use stream::Stream;
pub(crate) use system::{System, around_call, intercept};
pub(crate) use value::{ValueBatch, ValueOperation};
pub(crate) use work::{HostCall, LibraryKernel, Work};
