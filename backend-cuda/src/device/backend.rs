//! An open GPU, as the safe layer sees it. Each method hands over to its area.

use std::sync::Arc;
use std::time::Duration;

use twinhal::backend::tensor_map::{self, TensorMap};
use twinhal::backend::{
    ByteRange, Caching, DeviceBackend, GraphBackend, GraphNode, Handle, Image, PinnedBlock,
    StreamBackend,
};
use twinhal::diagnostics::{RdmaScope, RdmaTarget};
use twinhal::{DeviceInfo, KernelInfo, Launch, Limit, Result};

use crate::context::{Context, Event, Pinned};
use crate::graph::CudaGraph;
use crate::kernel::{Kernel, Module, encode_tensor_map};
use crate::memory::{self, Pool, Registered};
use crate::stream::CudaStream;
use crate::{diagnostics, nvtx};

#[derive(Debug)]
pub(super) struct Backend {
    context: &'static Context,
    pub(super) pool: Arc<Pool>,
}

impl Backend {
    pub(super) fn new(context: &'static Context) -> Self {
        Self { context, pool: Pool::new(context) }
    }
}

impl DeviceBackend for Backend {
    fn info(&self) -> DeviceInfo {
        self.context.info.clone()
    }

    fn free_memory(&self) -> Result<u64> {
        self.context.release_if_idle();
        self.context.free_memory()
    }

    fn limit(&self, limit: Limit) -> Result<u64> {
        self.context.limit(limit)
    }

    fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        self.pool.with_room(|| self.context.set_limit(limit, bytes))
    }

    fn pool_reserved(&self) -> Result<u64> {
        self.pool.reserved()
    }

    fn trim_pool(&self, keep: u64) -> Result<()> {
        self.pool.trim(keep)
    }

    fn enter_label(&self, label: std::fmt::Arguments<'_>) {
        nvtx::push(label);
    }

    fn leave_label(&self) {
        nvtx::pop();
    }

    fn check_memory(&self, range: ByteRange) -> Result<()> {
        memory::check_memory(self.context, range)
    }

    fn dlpack_device_type(&self) -> i32 {
        const DL_CUDA: i32 = 2;
        DL_CUDA
    }

    fn dnn(&self) -> Result<Arc<dyn twinhal::backend::dnn::DnnBackend>> {
        Ok(Arc::new(self.pool.with_room(|| crate::dnn::Dnn::new(&self.pool))?))
    }

    fn allocate_pinned(&self, bytes: usize, caching: Caching) -> Result<PinnedBlock> {
        let block = Pinned::with_caching(self.context, bytes, caching)?;
        // SAFETY: the block has at least `bytes`, and nothing else uses it.
        unsafe { block.start().write_bytes(0, bytes) };
        Ok(PinnedBlock::new(block.start(), Handle::new(block)))
    }

    unsafe fn pin(&self, memory: ByteRange, owner: Handle) -> Result<Handle> {
        // SAFETY: the conditions are the same.
        unsafe { Registered::new(self.context, memory, owner) }.map(Handle::new)
    }

    fn peer_group(&self) -> Option<usize> {
        Some(std::ptr::from_ref(self.context.driver).addr())
    }

    fn enable_peer_access(&self, ordinal: usize) -> Result<()> {
        self.context.enable_peer_access(Context::of(self.context.driver, ordinal)?)
    }

    fn collectives(&self) -> Result<Arc<dyn twinhal::backend::collective::CollectiveBackend>> {
        Ok(Arc::new(crate::collective::Collectives::new(self.context)?))
    }

    fn create_stream(&self, priority: u32) -> Result<Box<dyn StreamBackend>> {
        Ok(Box::new(self.pool.with_room(|| CudaStream::new(&self.pool, priority))?))
    }

    fn query_event(&self, event: &Handle) -> Result<bool> {
        event.get::<Event>()?.query()
    }

    fn synchronize_event(&self, event: &Handle) -> Result<()> {
        event.get::<Event>()?.synchronize()?;
        self.context.release_if_idle();
        Ok(())
    }

    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        end.get::<Event>()?.since(start.get()?)
    }

    fn load_module(&self, image: Image<'_>) -> Result<Handle> {
        self.pool.with_room(|| Module::load(self.context, image)).map(Handle::new)
    }

    fn kernel_names(&self, module: &Handle) -> Result<Vec<String>> {
        module.get::<Module>()?.kernel_names()
    }

    fn kernel(&self, module: &Handle, name: &str) -> Result<(Handle, KernelInfo)> {
        Kernel::bind(module, name).map(|(kernel, info)| (Handle::new(kernel), info))
    }

    fn occupancy(&self, kernel: &Handle, threads: u32, shared_bytes: u32) -> Result<u32> {
        kernel.get::<Kernel>()?.function.occupancy(&self.context.enter()?, threads, shared_bytes)
    }

    fn cluster_occupancy(&self, kernel: &Handle, shape: &Launch) -> Result<u32> {
        kernel.get::<Kernel>()?.function.cluster_occupancy(&self.context.enter()?, shape)
    }

    fn encode_tensor_map(&self, map: &TensorMap) -> Result<[u8; tensor_map::BYTES]> {
        encode_tensor_map(&self.context.enter()?, map)
    }

    fn variable(&self, module: &Handle, name: &str) -> Result<ByteRange> {
        module.get::<Module>()?.variable(name)
    }

    fn storage(&self) -> Result<Arc<dyn twinhal::backend::StorageBackend>> {
        Ok(Arc::new(crate::storage::Storage::new(self.context)))
    }

    fn flush_rdma_writes(&self, target: RdmaTarget, scope: RdmaScope) -> Result<()> {
        diagnostics::flush_rdma_writes(self.context, target, scope)
    }

    unsafe fn create_graph(&self, nodes: &[GraphNode<'_>]) -> Result<Arc<dyn GraphBackend>> {
        // SAFETY: the conditions are the same.
        Ok(Arc::new(self.pool.with_room(|| unsafe { CudaGraph::new(&self.pool, nodes) })?))
    }
}
