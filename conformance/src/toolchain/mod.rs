//! Compiling kernels at run time, and finding those that were compiled before.

mod cache;
mod compiler;
mod locator;

use twinhal::compiler::{Cache, Compiler};
use twinhal::{Device, Launch, Module};

use crate::{Case, Outcome, require};

pub(crate) fn cases() -> Vec<Case> {
    [compiler::CASES, cache::CASES, locator::CASES].concat()
}

twinhal::kernel!(Answer(out: &mut [u32]) requires !out.is_empty());

/// What the kernel `name`, which stores one number, stores.
fn answer(device: &impl Device, module: &Module, name: &str) -> Outcome<u32> {
    // SAFETY: each kernel of this area writes out[0] and nothing else.
    let kernel = unsafe { module.kernel_named::<Answer>(name)? };
    let stream = device.stream()?;
    let mut out = stream.zeros::<u32>(1)?;
    stream.launch(&kernel, Launch::linear(1), (&mut out,))?;
    Ok(stream.download(&out)?[0])
}

/// A kernel `answer` that stores the value of `expression`.
fn storing(expression: &str) -> String {
    format!("extern \"C\" __global__ void answer(unsigned *out) {{ *out = {expression}; }}\n")
}

fn nvrtc() -> Outcome<Compiler> {
    Ok(require("nvrtc", Compiler::nvrtc())?.with_cache(Cache::disabled()))
}

fn nvcc() -> Outcome<Compiler> {
    Ok(require("nvcc", Compiler::nvcc())?.with_cache(Cache::disabled()))
}
