//! Transfers that run in a stream's order, while the host goes on.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use super::job::Job;
use super::library::Registered;
use super::order::{Claims, QueuedWrite};
use super::{Direction, File, Receipt, Request, Route, Service};
use crate::error::mark_reported;
use crate::order::{Call, Point, WeakPoint};
use crate::runtime::Resource;
use crate::runtime::capture;
use crate::runtime::{HostFailures, Queue};
use crate::stream::{WakerSlot, transfer_step};
use crate::traits::{Command, FileTransfer, TransferOutcome};
use crate::{AsView, Error, Event, Result, Stream};

impl File {
    /// Queues on `stream` what [`read`](Self::read) does.
    ///
    /// It stops at the file's length as of this call, extended by the queued writes that it is
    /// ordered after. So its [count](Transfer::bytes) is known at once, and can be passed to the
    /// kernel that is queued next.
    ///
    /// It runs as host functions do, so it and a slow one may hold up each other.
    #[track_caller]
    pub fn queue_read(
        &self,
        stream: &Stream,
        offset: u64,
        target: impl AsView,
    ) -> Result<Transfer> {
        let request = Request::read(self, offset, target.as_view());
        stream.device().call("File::queue_read", |call| Transfer::queue(stream, call, request))
    }

    /// Queues on `stream` what [`write`](Self::write) does.
    #[track_caller]
    pub fn queue_write(
        &self,
        stream: &Stream,
        offset: u64,
        source: impl AsView,
    ) -> Result<Transfer> {
        let request = Request::write(self, offset, source.as_view());
        stream.device().call("File::queue_write", |call| Transfer::queue(stream, call, request))
    }
}

/// A queued read or write, which can be [waited for](Self::wait) or awaited on any runtime.
///
/// Dropping it neither cancels the transfer nor waits for it. The transfer is finished by the time
/// that the last handle to its device and that device's streams has been dropped, or, on Unix, that
/// the process has exited. Write `_ = file.queue_read(..)?` where a later wait covers the transfer.
///
/// If it fails, later work on its stream still runs. The failure is reported by this handle, and,
/// unless that came first, once by the first other wait that reaches the transfer. One that no call
/// reports goes to standard error, and on the simulator fails the test.
#[derive(Debug)]
#[must_use = "wait for it or for its stream, or no call can return its failure"]
pub struct Transfer {
    receipt: Receipt,
    status: Arc<TransferStatus>,
    end: Event,
    slot: WakerSlot,
}

impl Transfer {
    /// How many bytes it moves.
    pub fn bytes(&self) -> usize {
        self.receipt.bytes
    }

    /// The way that they take.
    pub fn route(&self) -> Route {
        self.receipt.route
    }

    /// Why they take that route.
    pub fn reason(&self) -> &str {
        self.receipt.reason()
    }

    /// Waits for it, and for nothing after it on its stream.
    pub fn wait(self) -> Result<Receipt> {
        self.end.device().call("Transfer::wait", |_| self.end.observe_only(true))?;
        self.result()
    }

    fn result(&self) -> Result<Receipt> {
        let Some(Some(error)) = self.status.failure.get() else {
            // What it has moved may be what a failed collective has left.
            self.status.outcomes.check_lasting().inspect_err(mark_reported)?;
            return Ok(self.receipt.clone());
        };
        mark_reported(error);
        Err(error.clone())
    }

    fn queue(stream: &Stream, call: Call, request: Request<'_>) -> Result<Self> {
        capture::forbid()?;
        let (device, file) = (stream.device(), request.file);
        let service = Service::of(device)?;
        let (mut job, claims) = (request.plan(device)?, Claims::of([request])?);
        let submission = stream.begin_with(false, |point| claims.enter(device, point, call))?;
        if request.direction == Direction::Read {
            job.stop_at(file.inner().len_after(|write| submission.point().follows(write))?);
        }
        let status = Arc::new(TransferStatus {
            failure: OnceLock::new(),
            direction: request.direction,
            path: file.path().into(),
            call,
            point: submission.point().downgrade(),
            outcomes: Arc::clone(&device.core().host_failures),
        });
        let transfer = job.for_library();
        let epilogue = Epilogue::new(&mut job, submission.point(), &status);
        let steps = Steps { stream, call };
        // SAFETY: the job is valid, and its claims are those of the submission.
        unsafe {
            match transfer {
                Some(transfer) => steps.through_library(service, &transfer, epilogue)?,
                None if job.receipt.bytes == 0 => {}
                None => service.queued.queue(steps, &job, epilogue)?,
            }
        }
        if request.direction == Direction::Write && job.receipt.bytes > 0 {
            service.note_queued_write(file.inner().id, call, submission.point());
        }
        drop(submission);
        let end = stream.record()?;
        if job.receipt.bytes > 0 {
            let (route, event) = (job.receipt.route, end.handle()?.clone());
            service.pending.lock().add(device, route, Arc::clone(&status), event);
        }
        Ok(Self { receipt: job.receipt, status, end, slot: WakerSlot::default() })
    }
}

impl Future for Transfer {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Receipt>> {
        if self.end.device().call("Transfer::poll", |_| self.end.observe_only(false))? {
            return Poll::Ready(self.result());
        }
        self.slot.set(&self.end, context.waker())?;
        Poll::Pending
    }
}

/// Where a transfer's failure is left for its handle and for other waits.
#[derive(Debug)]
pub(super) struct TransferStatus {
    /// Set by its last step.
    failure: OnceLock<Option<Error>>,
    pub(super) direction: Direction,
    path: PathBuf,
    call: Call,
    point: WeakPoint<Queue>,
    outcomes: Arc<HostFailures>,
}

impl TransferStatus {
    pub(super) fn is_known(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Names the transfer in a copy of `error`, which does not count as reporting the original.
    pub(super) fn with_context(&self, error: Error) -> Error {
        let Call { operation, site } = self.call;
        let (path, source, line) = (self.path.display(), site.file(), site.line());
        error.unreported().about(format!("{path}, queued at {source}:{line}")).during(operation)
    }
}

/// What a transfer holds until its last step. Registrations go before what they are of.
#[derive(Debug)]
pub(super) struct Epilogue {
    _registered: Option<Registered>,
    _write: Option<QueuedWrite>,
    _memory: Resource,
    _file: File,
    status: Arc<TransferStatus>,
}

impl Epilogue {
    fn new(job: &mut Job<'_>, point: &Point<Queue>, status: &Arc<TransferStatus>) -> Self {
        let Request { direction, file, offset, memory } = job.request;
        let extends = direction == Direction::Write && memory.range.len > 0;
        let end = offset + memory.range.len;
        Self {
            _registered: job.registered.take(),
            _write: extends.then(|| QueuedWrite::new(file.inner().id, end, point)),
            _memory: memory.resource.clone(),
            _file: file.clone(),
            status: Arc::clone(status),
        }
    }

    /// Returns the failure that it has left for later waits, if any.
    pub(super) fn complete(self, result: Result<()>) -> Option<Error> {
        let status = &*self.status;
        let point = || Some(status.point.clone());
        let leave = |error| status.outcomes.add_failure(status.with_context(error), point());
        status.failure.get_or_init(|| result.err().map(leave)).clone()
    }
}

/// Queues the commands of a transfer, all within one submission to the stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct Steps<'a> {
    pub(super) stream: &'a Stream,
    call: Call,
}

impl Steps<'_> {
    /// # Safety
    /// Whatever memory `step` touches is alive and its own when its time comes.
    pub(super) unsafe fn host(
        self,
        step: impl FnOnce() -> Option<Error> + Send + 'static,
    ) -> Result<()> {
        let function = transfer_step(self.stream.device(), self.call, step);
        // SAFETY: the command has no ranges of its own, and the caller vouches for the step.
        unsafe { self.stream.queue().backend().submit(&Command::Host(function)) }
    }

    /// # Safety
    /// The memory of `transfer` is claimed by the current submission.
    unsafe fn through_library(
        self,
        service: &Service,
        transfer: &FileTransfer,
        epilogue: Epilogue,
    ) -> Result<()> {
        let FileTransfer { direction, offset, memory, .. } = *transfer;
        // SAFETY: the range is claimed, and the step below holds the rest until the work is done.
        let outcome = unsafe { service.backend.enqueue(self.stream.queue().backend(), transfer) }?;
        let held: Arc<parking_lot::Mutex<Option<(TransferOutcome, Epilogue)>>> =
            Arc::new(Some((outcome, epilogue)).into());
        // If the step cannot be queued, nothing tells when the work is done, so these are leaked.
        let spare = ManuallyDrop::new(Arc::clone(&held));
        let last_step = move || {
            let (outcome, epilogue) = held.lock().take()?;
            epilogue.complete(outcome().and_then(|moved| match moved < memory.len {
                true => Err(direction.stopped_at(offset + moved)),
                false => Ok(()),
            }))
        };
        // SAFETY: the step touches no memory of the device's.
        unsafe { self.host(last_step) }?;
        drop(ManuallyDrop::into_inner(spare));
        Ok(())
    }
}
