//! Work that another library queues.

use std::sync::Arc;

use crate::runtime::{Claim, Resource};
use crate::stream::{ForeignNode, Node, Work};
use crate::traits::{self, Command, Foreign, ForeignCall, Handle};
use crate::{Operand, Result, Stream};

impl Stream {
    /// Queues another library's `work`, or records it in a capture. Like a kernel's arguments,
    /// `operands` go through the order check and stay alive until it has finished.
    ///
    /// An error that its closure returns is passed on, and a panic there is reported as
    /// [`HostFunctionPanicked`](crate::ErrorKind::HostFunctionPanicked).
    ///
    /// # Safety
    /// 1. The closure's work runs in the order of the stream that it is passed, which it leaves
    ///    alive and in the state of capture that it found.
    /// 2. Of twinhal's memory, that work touches only `operands`, and writes none that is only read.
    /// 3. Any other memory that it touches outlives it, and has no conflicting access meanwhile.
    #[track_caller]
    pub unsafe fn call_foreign(
        &self,
        work: Foreign,
        operands: &[Operand<'_>],
    ) -> Result<Node<ForeignNode>> {
        let device = self.device();
        device.call("Stream::call_foreign", |call| {
            let work = device.create(|| Ok(())).map(|()| Arc::new(work))?;
            let owner = Handle::new(Arc::clone(&work));
            let owner = Resource::object(device, call, "foreign work", owner);
            let claims = operands.iter().map(|operand| operand.region.claim(operand.access));
            let claims: Vec<_> = claims.chain([Claim::sharing(&owner)]).collect();
            let declared = operands.iter().map(|operand| traits::Operand {
                range: operand.region.range,
                access: operand.access,
                argument_offset: None,
                name: None,
                site: None,
            });
            let command = ForeignCall::new(&device.core().drop_threads, &work, declared.collect());
            self.enqueue(call, &Work::new(Command::Foreign(command), &claims))
        })
    }
}
