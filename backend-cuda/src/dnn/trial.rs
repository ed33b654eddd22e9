//! Running an engine on zeros, to load its code and to time it.

use std::sync::Arc;
use std::time::Duration;

use twinhal::Result;
use twinhal::backend::dnn::Region;
use twinhal::backend::{ByteRange, Command, StreamBackend};
use twinhal::dnn::DataType;

use super::Addresses;
use super::cudnn::CudnnPlan;
use crate::graph::Recording;
use crate::memory::Pool;
use crate::stream::{CudaStream, Event};

/// The runs in one timed graph. Launched one by one, short kernels would time only the host.
const RUNS: u32 = 8;
const ROUNDS: usize = 3;

/// A stream of its own, with memory for the tensors of one region.
pub(super) struct Trial {
    pool: Arc<Pool>,
    stream: CudaStream,
    allocations: Vec<ByteRange>,
    /// The inputs, then the outputs.
    tensors: Vec<u64>,
    inputs: usize,
    workspace: ByteRange,
}

impl Trial {
    pub(super) fn new(pool: &Arc<Pool>, region: &Region) -> Result<Self> {
        let mut trial = Self {
            pool: Arc::clone(pool),
            stream: CudaStream::private(pool, 0)?,
            allocations: Vec::new(),
            tensors: Vec::new(),
            inputs: region.inputs.len(),
            workspace: ByteRange { start: 0, len: 0 },
        };
        for layout in region.inputs.iter().chain(region.outputs()) {
            // The only integers that cuDNN is given are the numbers of keys: all, to be timed.
            let keys = (layout.data_type() == DataType::I32).then(|| region.inputs[1].shape()[2]);
            let bytes = (layout.span() * layout.data_type().size()) as u64;
            let tensor = trial.filled(bytes, keys.unwrap_or(0) as u32)?;
            trial.tensors.push(tensor.start);
        }
        Ok(trial)
    }

    /// Runs `plan` once and waits for it. That finds an engine that builds but does not run, and
    /// spares the first execution the loading of its code, which can wait for other streams.
    pub(super) fn warm(&mut self, plan: &CudnnPlan) -> Result<()> {
        if plan.workspace_bytes > self.workspace.len {
            self.workspace = self.filled(plan.workspace_bytes, 0)?;
        }
        let queued = self.enqueue(plan, &self.stream);
        self.stream.synchronize().and(queued)
    }

    /// The time of one run.
    pub(super) fn time(&mut self, plan: &CudnnPlan) -> Result<Duration> {
        self.warm(plan)?;
        let runs = |stream: &CudaStream| (0..RUNS).try_for_each(|_| self.enqueue(plan, stream));
        let graph = Recording::new(&self.pool, runs)?;
        let round = |_| {
            let start = Event::record(&self.stream, true)?;
            // SAFETY: the graph touches only this trial's memory, and is waited for.
            unsafe { graph.launch(&self.stream) }?;
            let end = Event::record(&self.stream, true)?;
            end.synchronize()?;
            end.since(&start)
        };
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        Ok(rounds.into_iter().min().unwrap_or_default() / RUNS)
    }

    fn enqueue(&self, plan: &CudnnPlan, stream: &CudaStream) -> Result<()> {
        let (inputs, outputs) = self.tensors.split_at(self.inputs);
        let at = Addresses { inputs, outputs, workspace: self.workspace.start };
        // SAFETY: each allocation has its tensor's size, and only this trial's stream uses it.
        unsafe { plan.run(stream, at) }
    }

    fn filled(&mut self, bytes: u64, word: u32) -> Result<ByteRange> {
        let (len, pattern) = (bytes.next_multiple_of(4), bytemuck::bytes_of(&word).into());
        let target = ByteRange { start: self.stream.allocate(len)?, len };
        self.allocations.push(target);
        // SAFETY: the allocation is new, and is freed on this stream.
        unsafe { self.stream.enqueue(&Command::Fill { target, pattern }) }?;
        Ok(target)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // SAFETY: all the work that used them is on this stream.
        let free = |&allocation: &ByteRange| unsafe { self.stream.free(allocation) };
        self.pool.context.release("a trial's memory", |_| {
            self.allocations.iter().try_for_each(free)?;
            self.stream.synchronize()
        });
    }
}
