//! A stream's waits for words of memory, and its writes of them. A kernel does each, so that they wait and
//! synchronize as kernels do.

use std::sync::{Arc, LazyLock};

use super::memory::Region;
use super::{Context, KernelLaunch, Library, Shape, Work};
use crate::ffi::{Call, Dim3, Handle, Result, Status, ensure};

/// A `CUstreamBatchMemOpParams`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct ValueOperation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    unused: [u64; 2],
}

/// Operations that run in order.
#[derive(Clone, Debug)]
pub(crate) struct ValueBatch {
    pub context: Handle<Context>,
    pub operations: Arc<[ValueOperation]>,
    pub(super) launches: Vec<KernelLaunch>,
}

impl ValueOperation {
    pub(crate) const WAIT_32: u32 = 1;
    pub(crate) const WRITE_32: u32 = 2;
    const FLUSH: u32 = 3;
    pub(crate) const WAIT_64: u32 = 4;
    pub(crate) const WRITE_64: u32 = 5;
    const BARRIER: u32 = 6;

    pub(crate) fn new(kind: u32, address: u64, value: u64, flags: u32) -> Self {
        Self { kind, address, value, flags, unused: [0; 2] }
    }

    /// The kernel's arguments. A flush and a barrier have none, as each wait and write is a fence.
    fn arguments(self) -> Result<Option<[u64; 4]>> {
        const FLUSH_FLAG: u32 = 1 << 30;
        const WRITE: u32 = 4;
        let operation = match (self.kind, self.flags & !FLUSH_FLAG) {
            (Self::FLUSH | Self::BARRIER, _) => return Ok(None),
            (Self::WAIT_32 | Self::WAIT_64, comparison @ 0..=3) => comparison,
            (Self::WRITE_32 | Self::WRITE_64, _) if self.flags <= 1 => WRITE,
            _ => return Err(Status::INVALID_VALUE),
        };
        let (value, bytes) = match self.kind {
            Self::WAIT_32 | Self::WRITE_32 => (self.value & u64::from(u32::MAX), 4),
            _ => (self.value, 8),
        };
        let is_valid =
            Region::of_pointer(self.address).is_some() && self.address.is_multiple_of(bytes);
        ensure(is_valid, Status::INVALID_VALUE)?;
        Ok(Some([self.address, value, bytes, operation.into()]))
    }
}

impl ValueBatch {
    pub(super) fn kinds(&self) -> impl Iterator<Item = u32> {
        self.operations.iter().map(|operation| operation.kind)
    }

    pub(crate) fn checked(
        call: &Call,
        context: &Arc<Context>,
        operations: &[ValueOperation],
    ) -> Result<Work> {
        static KERNELS: LazyLock<Handle<Library>> =
            LazyLock::new(|| Library::create(&include_bytes!("value.ptx")[..]));
        ensure(operations.len() < 256, Status::INVALID_VALUE)?;
        let (one, mut launches) = (Dim3([1; 3]), Vec::new());
        let shape = Shape::new(one, one, 0);
        for arguments in operations.iter().filter_map(|it| it.arguments().transpose()) {
            let arguments = arguments?.map(u64::to_le_bytes).concat();
            let function = KERNELS.get()?.module(context)?.function("stream_value")?.get()?;
            launches.push(function.launch(call, shape, arguments)?);
        }
        Ok(Work::Values(Self { context: context.handle, operations: operations.into(), launches }))
    }
}
