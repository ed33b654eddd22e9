//! Following the writes of kernels to some memory.

use std::fmt::Debug;
use std::ops::Range;

use twinhal_ptx::{Kernel, WriteLog};

/// Is told what kernels write to some memory. Its methods run with the machine locked, and must not use it.
pub trait Watch: Debug + Send + Sync {
    /// The memory to watch in a launch of `kernel` with these `arguments`, if any.
    fn range(&self, kernel: &Kernel, arguments: &[u8]) -> Option<Range<u64>>;

    /// That launch has ended, and has made these `writes` to `range`.
    fn record(&self, range: Range<u64>, writes: WriteLog);
}
