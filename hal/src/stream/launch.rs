//! Kernel launches.

use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Arc;

use super::{Node, Stream, Work};
use crate::kernel::Function;
use crate::signature::{Arguments, Checked, Signature};
use crate::traits::Command;
use crate::{Kernel, Launch, Operand, Result};

impl Stream {
    /// Queues a launch. `arguments` is a tuple, as [`kernel!`](crate::kernel!) describes.
    ///
    /// The shape, the signature's `requires` condition and the order of accesses are checked now. A
    /// fault in the kernel is reported by a later call. In a capture, the result names the node for
    /// [`Graph::update`](crate::Graph::update).
    #[track_caller]
    pub fn launch<S: Checked>(
        &self,
        kernel: &Kernel<S>,
        launch: Launch,
        arguments: impl Arguments<S::Parameters>,
    ) -> Result<Node<S>> {
        self.device().call("Stream::launch", |call| {
            let enqueue = |work: &Work<'_>| self.enqueue(call, work);
            // SAFETY: the promise made at binding covers all arguments that meet the condition.
            unsafe {
                launch_work::<S, _>(&kernel.function, launch, &arguments, &[], call.site, enqueue)
            }
        })
    }

    /// Queues a launch that no condition can vouch for: of an [untyped](crate::Untyped) kernel, or one that
    /// follows indices or addresses held in data. All the checks of [`launch`](Self::launch) apply.
    ///
    /// `extra` lists memory that the kernel reaches by address, such as the targets of a pointer
    /// table. It is kept alive, ordered and bounds-checked like the arguments.
    ///
    /// # Safety
    /// With these arguments, and the data in them whenever it runs, the kernel
    /// 1. touches only its operands, `extra`, and its module's variables, and
    /// 2. writes no operand that is declared as only read.
    #[track_caller]
    pub unsafe fn launch_unchecked<S: Signature>(
        &self,
        kernel: &Kernel<S>,
        launch: Launch,
        arguments: impl Arguments<S::Parameters>,
        extra: &[Operand<'_>],
    ) -> Result<Node<S>> {
        self.device().call("Stream::launch_unchecked", |call| {
            let enqueue = |work: &Work<'_>| self.enqueue(call, work);
            // SAFETY: the caller promises it.
            unsafe {
                launch_work::<S, _>(&kernel.function, launch, &arguments, extra, call.site, enqueue)
            }
        })
    }
}

/// Validates a launch, and passes its work on.
///
/// # Safety
/// As for [`Function::prepare`].
#[inline(always)]
pub(crate) unsafe fn launch_work<S: Signature, R>(
    function: &Arc<Function>,
    launch: Launch,
    arguments: &impl Arguments<S::Parameters>,
    extra: &[Operand<'_>],
    site: &'static Location<'static>,
    then: impl FnOnce(&Work<'_>) -> Result<R>,
) -> Result<R> {
    // SAFETY: the conditions are the same.
    unsafe {
        function.prepare::<S, _>(launch, arguments, extra, |mut launch, claims| {
            launch.site = Some(site);
            let command = Command::Launch(launch);
            // It owns nothing, but only a call could tell.
            then(&ManuallyDrop::new(Work { command, claims, function: Some(function) }))
        })
    }
}
