//! Launches of the [built-in kernels](Builtins).

use twinhal::backend::{ByteRange, Command};
use twinhal::{Launch, Rectangle, Result};

use super::KernelCall;
use crate::context::Builtins;
use crate::driver::Object;
use crate::driver::sys::CUfunction;

/// The memory kernels work in aligned words of this many bytes.
const WORD: u64 = 16;
const THREADS: u64 = 256;

/// Enough to fill any GPU. Each thread takes every so many words.
const MAX_BLOCKS: u64 = 2048;

impl KernelCall<'static> {
    pub(crate) fn fill(builtins: &Builtins, target: ByteRange, pattern: &[u8]) -> Self {
        let mut arguments = pack(&[target.start, target.len, pattern.len() as u64]);
        let end = arguments.len() + Command::MAX_PATTERN;
        arguments.extend_from_slice(pattern);
        arguments.resize(end, 0);
        call(builtins.fill, covering(target.len), arguments)
    }

    pub(crate) fn copy(builtins: &Builtins, from: u64, to: u64, bytes: usize) -> Self {
        let arguments = pack(&[from, to, bytes as u64]);
        call(builtins.copy, covering(bytes as u64), arguments)
    }

    pub(crate) fn copy_2d(builtins: &Builtins, from: u64, to: u64, bytes: Rectangle) -> Self {
        let Rectangle { width, height, from_pitch, to_pitch } = bytes;
        let [width, height, from_pitch, to_pitch] =
            [width, height, from_pitch, to_pitch].map(|n| n as u64);
        let arguments = pack(&[from, to, width, height, from_pitch, to_pitch]);
        let shape = covering(width.next_multiple_of(WORD) * height);
        call(builtins.copy_2d, shape, arguments)
    }

    /// Sets a graph's `condition` from the `u32` at `flag`.
    pub(crate) fn set_conditional(builtins: &Builtins, condition: u64, flag: u64) -> Result<Self> {
        let function = builtins.set_conditional.clone()?;
        Ok(call(function, Launch::new(1, 1), pack(&[condition, flag])))
    }
}

fn call(function: Object<CUfunction>, shape: Launch, arguments: Vec<u8>) -> KernelCall<'static> {
    KernelCall {
        function,
        shape,
        arguments: arguments.into(),
        offsets: &[],
        required_cluster: None,
    }
}

/// Every parameter of these kernels starts at the next multiple of 8.
fn pack(arguments: &[u64]) -> Vec<u8> {
    bytemuck::cast_slice(arguments).to_vec()
}

/// A thread for each word that `bytes` can touch at any alignment, up to the most blocks.
fn covering(bytes: u64) -> Launch {
    let blocks = (bytes / WORD + 2).div_ceil(THREADS).min(MAX_BLOCKS);
    Launch::new(blocks as u32, THREADS as u32)
}
