//! Running an engine on made-up data, to load its code and to time it.

use std::sync::Arc;
use std::time::Duration;

use twinhal::backend::dnn::Region;
use twinhal::backend::{ByteRange, Command, Place};
use twinhal::dnn::DataType;
use twinhal::{Pod, Result, bf16, f16};

use super::{Addresses, Runnable};
use crate::context::Event;
use crate::memory::Pool;
use crate::stream::{CudaStream, Recording};

/// The runs in one timed graph. Launched one by one, short kernels would time only the host.
const RUNS: u32 = 8;
const ROUNDS: usize = 3;

/// A prime, so that no two rows of a tensor are alike.
const NOISE_PERIOD: u32 = 8191;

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
        for layout in region.inputs.iter().chain(&region.outputs) {
            let period = match layout.data_type() {
                // As the numbers of keys of attention, they ask for all.
                DataType::I32 => i32::MAX.to_ne_bytes().into(),
                DataType::F16 => noise(f16::from_f32),
                DataType::Bf16 => noise(bf16::from_f32),
                _ => noise(|x| x),
            };
            let tensor = trial.filled(layout.span() * layout.data_type().size(), &period)?;
            trial.tensors.push(tensor.start);
        }
        Ok(trial)
    }

    /// Runs `plan` once and waits for it. That finds an engine that builds but does not run, and
    /// spares the first execution the loading of its code, which can wait for other streams.
    pub(super) fn warm(&mut self, plan: &impl Runnable) -> Result<()> {
        if plan.workspace_bytes() > self.workspace.len {
            self.workspace = self.filled(plan.workspace_bytes() as usize, &[0; 4096])?;
        }
        let queued = self.enqueue(plan, &self.stream);
        self.stream.synchronize().and(queued)
    }

    /// The time of one run.
    pub(super) fn time(&mut self, plan: &impl Runnable) -> Result<Duration> {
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

    fn enqueue(&self, plan: &impl Runnable, stream: &CudaStream) -> Result<()> {
        let (inputs, outputs) = self.tensors.split_at(self.inputs);
        let at = Addresses::new(inputs, outputs, self.workspace.start);
        // SAFETY: each allocation has its tensor's size, and only this trial's stream uses it.
        unsafe { plan.run(stream, at) }
    }

    /// New memory that holds `period` over and over.
    fn filled(&mut self, bytes: usize, period: &[u8]) -> Result<ByteRange> {
        let target = ByteRange { start: self.stream.allocate(bytes as u64)?, len: bytes as u64 };
        self.allocations.push(target);
        let (mut from, mut done) = (Place::Borrowed(period.as_ptr().expose_provenance()), 0);
        while done < bytes {
            let piece = done.max(period.len()).min(bytes - done);
            let to = Place::Device(target.start + done as u64);
            // SAFETY: the allocation is new, and is freed on this stream.
            unsafe { self.stream.enqueue(&Command::Copy { from, to, bytes: piece }) }?;
            (from, done) = (Place::Device(target.start), done + piece);
        }
        Ok(target)
    }
}

/// Numbers scattered between -1 and 1. Zeros would draw less power and take other branches than real
/// data does, and so favour other engines.
fn noise<T: Pod>(convert: fn(f32) -> T) -> Vec<u8> {
    let scatter = |n: u32| (n * n).wrapping_mul(0x9E37_79B9).cast_signed() as f32 / i32::MAX as f32;
    bytemuck::pod_collect_to_vec(&Vec::from_iter((0..NOISE_PERIOD).map(scatter).map(convert)))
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
