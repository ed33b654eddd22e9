//! The backend traits, implemented by asking an interceptor.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Interceptor, Reply, Request};
use crate::backend::{
    ByteRange, Caching, Command, DeviceBackend, GraphBackend, GraphNode, Handle, Image,
    PinnedBlock, StorageBackend, StreamBackend, Update, tensor_map,
};
use crate::types::{RdmaScope, RdmaTarget};
use crate::{AnyDevice, DeviceInfo, Error, ErrorKind, KernelInfo, Launch, Limit, Result};

/// One of a backend's objects, behind an interceptor.
pub(super) struct Wrapped<T> {
    pub(super) inner: T,
    pub(super) hook: Arc<Hook>,
}

pub(super) struct Hook {
    pub(super) interceptor: Arc<dyn Interceptor>,
    streams: AtomicUsize,
}

impl<T> Wrapped<T> {
    pub(super) fn new(inner: T, interceptor: Arc<dyn Interceptor>) -> Self {
        Self { inner, hook: Arc::new(Hook { interceptor, streams: AtomicUsize::new(0) }) }
    }

    fn wrap<U>(&self, inner: U) -> Wrapped<U> {
        Wrapped { inner, hook: Arc::clone(&self.hook) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Wrapped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Wrapped").field(&self.inner).finish()
    }
}

/// Gives the interceptor a request made of these variables, and evaluates `$call` with the values
/// that it passes on.
macro_rules! forward {
    ($self:ident, $variant:ident { $($field:ident),* } => $call:expr) => {{
        let next = |request: Request<'_>| match request {
            #[allow(unused_variables)]
            Request::$variant { $($field),* } => $call.map(Reply::new),
            _ => Err(Error::new(ErrorKind::Backend, "an interceptor changed the kind of a request")),
        };
        $self.hook.interceptor.intercept(Request::$variant { $($field),* }, &next)?.take()
    }};
}

pub(super) use forward;

impl DeviceBackend for Wrapped<AnyDevice> {
    fn info(&self) -> DeviceInfo {
        self.inner.backend().info()
    }

    fn label(&self, address: u64, label: &str) {
        self.inner.backend().label(address, label);
    }

    fn enter_label(&self, label: fmt::Arguments<'_>) {
        self.inner.backend().enter_label(label);
    }

    fn leave_label(&self) {
        self.inner.backend().leave_label();
    }

    fn dlpack_device_type(&self) -> i32 {
        self.inner.backend().dlpack_device_type()
    }

    fn check_memory(&self, range: ByteRange) -> Result<()> {
        forward!(self, CheckMemory { range } => self.inner.backend().check_memory(range))
    }

    fn free_memory(&self) -> Result<u64> {
        forward!(self, FreeMemory {} => self.inner.backend().free_memory())
    }

    fn limit(&self, limit: Limit) -> Result<u64> {
        forward!(self, Limit { limit } => self.inner.backend().limit(limit))
    }

    fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        forward!(self, SetLimit { limit, bytes } => self.inner.backend().set_limit(limit, bytes))
    }

    fn pool_reserved(&self) -> Result<u64> {
        forward!(self, PoolReserved {} => self.inner.backend().pool_reserved())
    }

    fn trim_pool(&self, keep: u64) -> Result<()> {
        forward!(self, TrimPool { keep } => self.inner.backend().trim_pool(keep))
    }

    fn allocate_pinned(&self, bytes: usize, caching: Caching) -> Result<PinnedBlock> {
        forward!(self, AllocatePinned { bytes, caching } => self.inner.backend().allocate_pinned(bytes, caching))
    }

    unsafe fn pin(&self, memory: ByteRange, owner: Handle) -> Result<Handle> {
        // SAFETY: the caller and the interceptor both keep the contract.
        forward!(self, Pin { memory } => unsafe { self.inner.backend().pin(memory, owner.clone()) })
    }

    fn peer_group(&self) -> Option<usize> {
        self.inner.backend().peer_group()
    }

    fn enable_peer_access(&self, ordinal: usize) -> Result<()> {
        forward!(self, EnablePeerAccess { ordinal } => self.inner.backend().enable_peer_access(ordinal))
    }

    fn create_stream(&self, priority: u32) -> Result<Box<dyn StreamBackend>> {
        let backend = forward!(self, CreateStream { priority } => self.inner.backend().create_stream(priority))?;
        let number = self.hook.streams.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(self.wrap(Numbered { backend, number })))
    }

    fn query_event(&self, event: &Handle) -> Result<bool> {
        forward!(self, QueryEvent { event } => self.inner.backend().query_event(event))
    }

    fn peek_event(&self, event: &Handle) -> Result<bool> {
        forward!(self, PeekEvent { event } => self.inner.backend().peek_event(event))
    }

    fn synchronize_event(&self, event: &Handle) -> Result<()> {
        forward!(self, SynchronizeEvent { event } => self.inner.backend().synchronize_event(event))
    }

    fn drain_event(&self, event: &Handle) -> Result<()> {
        self.inner.backend().drain_event(event)
    }

    fn finish(&self) -> Result<()> {
        self.inner.backend().finish()
    }

    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        forward!(self, Elapsed { start, end } => self.inner.backend().elapsed(start, end))
    }

    fn load_module(&self, image: Image<'_>) -> Result<Handle> {
        forward!(self, LoadModule { image } => self.inner.backend().load_module(image))
    }

    fn kernel_names(&self, module: &Handle) -> Result<Vec<String>> {
        forward!(self, KernelNames { module } => self.inner.backend().kernel_names(module))
    }

    fn kernel(&self, module: &Handle, name: &str) -> Result<(Handle, KernelInfo)> {
        forward!(self, Kernel { module, name } => self.inner.backend().kernel(module, name))
    }

    fn occupancy(&self, kernel: &Handle, threads: u32, shared_bytes: u32) -> Result<u32> {
        let backend = self.inner.backend();
        forward!(self, Occupancy { kernel, threads, shared_bytes } => backend.occupancy(kernel, threads, shared_bytes))
    }

    fn cluster_occupancy(&self, kernel: &Handle, shape: &Launch) -> Result<u32> {
        forward!(self, ClusterOccupancy { kernel, shape } => self.inner.backend().cluster_occupancy(kernel, shape))
    }

    fn encode_tensor_map(&self, map: &tensor_map::TensorMap) -> Result<[u8; tensor_map::BYTES]> {
        forward!(self, EncodeTensorMap { map } => self.inner.backend().encode_tensor_map(map))
    }

    fn variable(&self, module: &Handle, name: &str) -> Result<ByteRange> {
        forward!(self, Variable { module, name } => self.inner.backend().variable(module, name))
    }

    fn flush_rdma_writes(&self, target: RdmaTarget, scope: RdmaScope) -> Result<()> {
        forward!(self, FlushRdmaWrites { target, scope } => self.inner.backend().flush_rdma_writes(target, scope))
    }

    fn dnn(&self) -> Result<Arc<dyn crate::backend::dnn::DnnBackend>> {
        Ok(Arc::new(self.wrap(self.inner.backend().dnn()?)))
    }

    fn collectives(&self) -> Result<Arc<dyn crate::backend::collective::CollectiveBackend>> {
        Ok(Arc::new(self.wrap(self.inner.backend().collectives()?)))
    }

    fn storage(&self) -> Result<Arc<dyn StorageBackend>> {
        Ok(Arc::new(self.wrap(self.inner.backend().storage()?)))
    }

    unsafe fn create_graph(&self, nodes: &[GraphNode<'_>]) -> Result<Arc<dyn GraphBackend>> {
        // SAFETY: the caller and the interceptor both keep the contract.
        let graph: Arc<dyn GraphBackend> = forward!(self, CreateGraph { nodes } => unsafe { self.inner.backend().create_graph(nodes) })?;
        Ok(Arc::new(self.wrap(graph)))
    }
}

#[derive(Debug)]
pub(super) struct Numbered {
    pub(super) backend: Box<dyn StreamBackend>,
    pub(super) number: usize,
}

impl StreamBackend for Wrapped<Numbered> {
    fn allocate(&self, bytes: u64) -> Result<u64> {
        let stream = self.inner.number;
        forward!(self, Allocate { stream, bytes } => self.inner.backend.allocate(bytes))
    }

    unsafe fn free(&self, allocation: ByteRange) -> Result<()> {
        let stream = self.inner.number;
        // SAFETY: the caller and the interceptor both keep the contract.
        forward!(self, Free { stream, allocation } => unsafe { self.inner.backend.free(allocation) })
    }

    unsafe fn submit(&self, command: &Command<'_>) -> Result<()> {
        let stream = self.inner.number;
        // SAFETY: the caller and the interceptor both keep the contract.
        forward!(self, Submit { stream, command } => unsafe { self.inner.backend.submit(&unwrapped(command)) })
    }

    fn record(&self, timed: bool) -> Result<Handle> {
        let stream = self.inner.number;
        forward!(self, Record { stream, timed } => self.inner.backend.record(timed))
    }

    fn wait(&self, event: &Handle) -> Result<()> {
        let stream = self.inner.number;
        forward!(self, Wait { stream, event } => self.inner.backend.wait(event))
    }

    fn query(&self) -> Result<bool> {
        let stream = self.inner.number;
        forward!(self, Query { stream } => self.inner.backend.query())
    }

    fn synchronize(&self) -> Result<()> {
        let stream = self.inner.number;
        forward!(self, Synchronize { stream } => self.inner.backend.synchronize())
    }
}

impl GraphBackend for Wrapped<Arc<dyn GraphBackend>> {
    unsafe fn update(&self, index: usize, command: &Command<'_>) -> Result<Update> {
        // SAFETY: the caller and the interceptor both keep the contract.
        forward!(self, UpdateGraph { index, command } => unsafe { self.inner.update(index, command) })
    }
}

/// `command`, naming the objects that the wrapped backend made.
fn unwrapped<'a>(command: &'a Command<'a>) -> Cow<'a, Command<'a>> {
    if let Command::Replay(graph) = command
        && let Some(Wrapped { inner, .. }) = (&***graph as &dyn Any).downcast_ref()
    {
        return Cow::Owned(Command::Replay(Cow::Borrowed(inner)));
    }
    Cow::Borrowed(command)
}

/// The stream behind any interceptors.
pub(crate) fn innermost(stream: &dyn StreamBackend) -> &dyn StreamBackend {
    let wrapped = (stream as &dyn Any).downcast_ref::<Wrapped<Numbered>>();
    wrapped.map_or(stream, |wrapped| innermost(&*wrapped.inner.backend))
}
