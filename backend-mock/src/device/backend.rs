//! The contract of a device, over the machine.

use std::sync::Arc;
use std::time::Duration;

use twinhal::backend::collective::CollectiveBackend;
use twinhal::backend::dnn::DnnBackend;
use twinhal::backend::tensor_map::{self, TensorMap};
use twinhal::backend::{
    ByteRange, Caching, DeviceBackend, GraphBackend, GraphNode, Handle, HostFunction, Image,
    PinnedBlock, StorageBackend, StreamBackend,
};
use twinhal::diagnostics::{RdmaScope, RdmaTarget};
use twinhal::{DeviceInfo, Error, ErrorKind, KernelInfo, Launch, Limit, Result};
use twinhal_machine::{Event, Machine, MemoryPool, Work};

use super::Simulation;
use crate::collective::Collectives;
use crate::dnn::Dnn;
use crate::error::{from_machine, unsupported};
use crate::graph::Graph;
use crate::kernel::{Kernel, Module};
use crate::pinned;
use crate::rank::announce_command;
use crate::storage::Library;
use crate::stream::Stream;

#[derive(Debug)]
pub(super) struct Backend {
    simulation: Arc<Simulation>,
    ordinal: usize,
    pool: Arc<MemoryPool>,
    /// Puts off the [end](super::end) of the simulator.
    _ownership: Handle,
}

impl Backend {
    pub(super) fn new(
        simulation: &Arc<Simulation>,
        ordinal: usize,
        ownership: Handle,
    ) -> Result<Self> {
        let pool = Arc::new(simulation.call(|machine| MemoryPool::new(machine, ordinal))?);
        Ok(Self { simulation: Arc::clone(simulation), ordinal, pool, _ownership: ownership })
    }

    fn machine(&self) -> &Arc<Machine> {
        &self.simulation.machine
    }

    fn status(&self) -> Result<()> {
        self.machine().status().map_err(from_machine)
    }

    fn drain(&self, work: Work<'_>) -> Result<()> {
        self.machine().drain(work, HostFunction::DROP_TIMEOUT).map_err(from_machine)
    }
}

impl DeviceBackend for Backend {
    fn info(&self) -> DeviceInfo {
        self.simulation.info_of(self.ordinal)
    }

    fn free_memory(&self) -> Result<u64> {
        self.machine().free_memory(self.ordinal).map_err(from_machine)
    }

    fn limit(&self, limit: Limit) -> Result<u64> {
        self.machine().limit(self.ordinal, machine_limit(limit)?).map_err(from_machine)
    }

    fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        self.machine().set_limit(self.ordinal, machine_limit(limit)?, bytes).map_err(from_machine)
    }

    fn pool_reserved(&self) -> Result<u64> {
        self.pool.reserved().map_err(from_machine)
    }

    fn trim_pool(&self, keep: u64) -> Result<()> {
        self.pool.trim(keep).map_err(from_machine)
    }

    fn label(&self, address: u64, label: &str) {
        // A name only serves reports, and a lost device makes no more of those.
        _ = self.machine().with_memory(|memory| memory.relabel(address, label));
    }

    fn check_memory(&self, ByteRange { start, len }: ByteRange) -> Result<()> {
        let found = self.machine().with_memory(|memory| memory.first_unwritten(start, len));
        if found.map_err(from_machine)?.is_err() {
            let message = format!("{len} bytes at {start:#x} are not all device memory");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        match self.machine().device_of(start) {
            Some(owner) if owner != self.ordinal => {
                let message = format!("the memory at {start:#x} is on device {owner}");
                Err(Error::new(ErrorKind::WrongDevice, message))
            }
            _ => Ok(()),
        }
    }

    fn allocate_pinned(&self, bytes: usize, _: Caching) -> Result<PinnedBlock> {
        self.status().and_then(|()| pinned::allocate(bytes))
    }

    unsafe fn pin(&self, _: ByteRange, owner: Handle) -> Result<Handle> {
        self.status().map(|()| owner)
    }

    fn peer_group(&self) -> Option<usize> {
        Some(Arc::as_ptr(self.machine()).addr())
    }

    fn enable_peer_access(&self, _ordinal: usize) -> Result<()> {
        // The devices have one address space, and a launch is given its views.
        self.status()
    }

    fn collectives(&self) -> Result<Arc<dyn CollectiveBackend>> {
        let Simulation { machine, network, failures, .. } = &*self.simulation;
        let (machine, failures) = (Arc::clone(machine), Arc::clone(failures));
        Ok(Arc::new(Collectives { machine, network: *network, device: self.ordinal, failures }))
    }

    fn create_stream(&self, _priority: u32) -> Result<Box<dyn StreamBackend>> {
        // A GPU promises no order for a priority, so the seed alone picks among streams.
        let inner = twinhal_machine::Stream::new(self.machine(), self.ordinal);
        Ok(Box::new(Stream {
            inner: inner.map_err(from_machine)?,
            pool: Arc::clone(&self.pool),
            failures: Arc::clone(&self.simulation.failures),
        }))
    }

    fn query_event(&self, event: &Handle) -> Result<bool> {
        self.machine().query(Work::Before(event.get()?)).map_err(from_machine)
    }

    fn peek_event(&self, event: &Handle) -> Result<bool> {
        let event = event.get::<Event>()?;
        match event.time() {
            Some(_) => self.machine().observe(event).map(|()| true).map_err(from_machine),
            None => self.status().map(|()| false),
        }
    }

    fn synchronize_event(&self, event: &Handle) -> Result<()> {
        self.machine().synchronize(Work::Before(event.get()?)).map_err(from_machine)
    }

    fn drain_event(&self, event: &Handle) -> Result<()> {
        self.drain(Work::Before(event.get()?))
    }

    fn finish(&self) -> Result<()> {
        // Held work is no failure, and a loss is among those that are looked for next.
        match self.drain(Work::All) {
            Err(error) if error.kind() == ErrorKind::InHostFunction => Err(error),
            _ => self.simulation.failures.unreported().into_iter().next().map_or(Ok(()), Err),
        }
    }

    fn elapsed(&self, start: &Handle, end: &Handle) -> Result<Duration> {
        let time = |event: &Handle| event.get::<Event>().map(|e| e.time().unwrap_or_default());
        Ok(time(end)?.saturating_sub(time(start)?))
    }

    fn load_module(&self, image: Image<'_>) -> Result<Handle> {
        let Simulation { machine, info, twins, .. } = &*self.simulation;
        Module::load(machine, self.ordinal, info, twins, image).map(Handle::new)
    }

    fn kernel_names(&self, module: &Handle) -> Result<Vec<String>> {
        Ok(module.get::<Module>()?.kernel_names())
    }

    fn kernel(&self, module: &Handle, name: &str) -> Result<(Handle, KernelInfo)> {
        let (kernel, info) = module.get::<Module>()?.kernel(name)?;
        Ok((Handle::new(kernel), info))
    }

    fn occupancy(&self, kernel: &Handle, threads: u32, shared_bytes: u32) -> Result<u32> {
        let kernel = kernel.get::<Kernel>()?;
        let shared = shared_bytes.saturating_add(kernel.static_shared_bytes());
        Ok(self.machine().config().properties.occupancy(threads, shared, kernel.registers()))
    }

    fn cluster_occupancy(&self, kernel: &Handle, shape: &Launch) -> Result<u32> {
        let (blocks, each) = (
            shape.grid.count(),
            self.occupancy(kernel, shape.block.count() as u32, shape.shared_bytes)?,
        );
        let most = match kernel.get::<Kernel>()? {
            Kernel::Ptx(kernel) => kernel.code().signature().max_cluster_blocks,
            Kernel::Twin(_) => None,
        };
        let is_allowed = most.is_none_or(|most| blocks <= most.into());
        Ok(if is_allowed {
            self.machine().config().properties.cluster_occupancy(blocks, each)
        } else {
            0
        })
    }

    fn encode_tensor_map(&self, map: &TensorMap) -> Result<[u8; tensor_map::BYTES]> {
        Ok(map.to_bytes())
    }

    fn variable(&self, module: &Handle, name: &str) -> Result<ByteRange> {
        module.get::<Module>()?.variable(name)
    }

    fn flush_rdma_writes(&self, _: RdmaTarget, _: RdmaScope) -> Result<()> {
        // No other hardware writes to simulated memory, so there is never a write to wait for.
        self.status()
    }

    fn dnn(&self) -> Result<Arc<dyn DnnBackend>> {
        Ok(Arc::new(Dnn::new(self.machine(), &self.simulation.missing_engines)?))
    }

    fn storage(&self) -> Result<Arc<dyn StorageBackend>> {
        let Simulation { machine, info, disk, .. } = &*self.simulation;
        Ok(Arc::new(Library::new(machine, self.ordinal, info, disk)))
    }

    unsafe fn create_graph(&self, nodes: &[GraphNode<'_>]) -> Result<Arc<dyn GraphBackend>> {
        self.status()?;
        nodes.iter().try_for_each(|node| announce_command(node.command, true))?;
        // SAFETY: the caller promises it.
        Ok(Arc::new(unsafe { Graph::new(nodes, Arc::clone(&self.simulation.failures)) }?))
    }
}

fn machine_limit(limit: Limit) -> Result<twinhal_machine::Limit> {
    match limit {
        Limit::StackSize => Ok(twinhal_machine::Limit::StackSize),
        Limit::MallocHeapSize => Ok(twinhal_machine::Limit::MallocHeapSize),
        Limit::PrintfFifoSize => Ok(twinhal_machine::Limit::PrintfFifoSize),
        _ => Err(unsupported(&limit)),
    }
}
