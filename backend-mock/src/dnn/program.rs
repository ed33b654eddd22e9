//! Running the steps of a plan.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rayon::ThreadPool;
use twinhal::backend::dnn::{DnnRun, Location, Primitive, Region, Step};
use twinhal::{Error, ErrorKind, Result};
use twinhal_ptx::{Finding, FindingKind, Memory};

use super::array::{Array, round, truncate_to_tf32};
use super::attention::Attention;
use super::window::CHANNELS_LAST;
use super::{convolution, pointwise, pool, product, reduce, transfer, unknown};
use crate::device::Machine;
use crate::kernel::record;
use crate::stream::transfer_time;

/// All that an engine is.
#[derive(Debug)]
pub(super) struct Recipe {
    pub(super) region: Region,
    pub(super) tf32: bool,
}

#[derive(Debug)]
pub(crate) struct Program {
    steps: Vec<Linked>,
    workers: Arc<ThreadPool>,
}

#[derive(Debug)]
struct Linked {
    recipe: Arc<Recipe>,
    /// A constant is read and arranged only once, which saves more than most products take.
    inputs: Vec<(Location, OnceLock<Arc<Array>>)>,
    outputs: Vec<Location>,
}

impl Program {
    pub(super) fn new(steps: &[Step], workers: &Arc<ThreadPool>) -> Result<Self> {
        let link = |step: &Step| {
            Ok(Linked {
                recipe: Arc::clone(step.engine.handle.get()?),
                inputs: step.inputs.iter().map(|input| (input.clone(), OnceLock::new())).collect(),
                outputs: step.outputs.clone(),
            })
        };
        let steps = steps.iter().map(link).collect::<Result<_>>()?;
        Ok(Self { steps, workers: Arc::clone(workers) })
    }

    /// Returns the time that it took on the virtual clock.
    pub(crate) fn run(
        &self,
        machine: &Machine,
        memory: &mut Memory,
        run: &DnnRun<'_>,
    ) -> Result<Duration> {
        let steps = || self.steps.iter().map(|step| step.run(machine, memory, run)).sum();
        // A rayon worker that waited for the pool itself would meanwhile take up other work of its
        // own, with the device locked.
        let outcome = std::thread::scope(|scope| {
            let helper = std::thread::Builder::new();
            helper.spawn_scoped(scope, || self.workers.install(steps)).ok()?.join().ok()
        });
        outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Backend, "a plan's thread failed")))
    }
}

impl Linked {
    fn run(&self, machine: &Machine, memory: &mut Memory, run: &DnnRun<'_>) -> Result<Duration> {
        let Region { head, tail, outputs, .. } = &self.recipe.region;
        let output = &outputs[0];
        let inputs = (0..self.inputs.len()).map(|index| self.input(index, machine, memory, run));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut values = match head {
            Some(head) => {
                let own: Vec<_> = inputs[..head.inputs].iter().map(|input| &**input).collect();
                let mut values = compute(&head.primitive, &own, output.shape())?;
                values.iter_mut().for_each(|value| round(&mut value.data, head.data_type));
                values
            }
            None => vec![Array::filled(output.shape(), &output.order(), 0.0)],
        };
        pointwise::finish(tail, &inputs, &mut values[0])?;
        let mut bytes = 0;
        for ((layout, location), value) in outputs.iter().zip(&self.outputs).zip(values) {
            transfer::store(memory, run.address(location), layout, value)?;
            bytes += layout.elements() * layout.data_type().size();
        }
        Ok(transfer_time(bytes as u64))
    }

    fn input(
        &self,
        index: usize,
        machine: &Machine,
        memory: &Memory,
        run: &DnnRun<'_>,
    ) -> Result<Arc<Array>> {
        let ((location, kept), region) = (&self.inputs[index], &self.recipe.region);
        if let Some(array) = kept.get() {
            return Ok(Arc::clone(array));
        }
        let (array, unwritten) =
            transfer::load(memory, run.address(location), &region.inputs[index])?;
        if let Some(address) = unwritten.filter(|_| machine.settings.kernels.checks.unwritten) {
            let name = location.name.as_deref().unwrap_or_default();
            let offset = address - run.operands[location.operand].range.start;
            let detail = format!("byte {offset} of tensor {name:?} was never written");
            let engine = region.operations().join(" + ");
            let finding = Finding::without_code(FindingKind::UnwrittenUse, engine, detail);
            record(machine, &mut machine.reports.lock(), vec![finding])?;
        }
        let array = Arc::new(self.recipe.prepare(index, array));
        if location.is_constant {
            _ = kept.set(Arc::clone(&array));
        }
        Ok(array)
    }
}

impl Recipe {
    /// Puts an input in the form that the region's head works on.
    fn prepare(&self, index: usize, mut input: Array) -> Array {
        let Some(head) = self.region.head.as_ref().filter(|head| index < head.inputs) else {
            return input;
        };
        if self.tf32 && matches!(head.primitive, Primitive::Convolution { .. } | Primitive::Matmul)
        {
            truncate_to_tf32(&mut input.data);
        }
        match head.primitive {
            Primitive::Convolution { pass, .. } => {
                input.arranged(convolution::input_order(pass, index))
            }
            Primitive::Pool(..) | Primitive::PoolGradient(..) => input.arranged(&CHANNELS_LAST),
            _ => input,
        }
    }
}

fn compute(primitive: &Primitive, inputs: &[&Array], shape: &[usize]) -> Result<Vec<Array>> {
    let only = match (primitive, inputs) {
        (&Primitive::Convolution { pass, ref window, groups, .. }, &[first, second]) => {
            convolution::convolve((pass, window, groups), [first, second], shape)
        }
        (Primitive::Matmul, [a, b]) => product::matmul(a, b, shape),
        (Primitive::Reduce(how), [x]) => reduce::reduce(*how, x, shape)?,
        (Primitive::Pool(kind, window), [x]) => pool::pool(*kind, window, x, shape),
        (Primitive::PoolGradient(kind, window), [x, dy]) => {
            pool::pool_gradient(*kind, window, x, dy)
        }
        (&Primitive::Attention(scoring), &[q, k, v, ref lengths @ ..]) => {
            Attention { scoring, q, k, v, lengths: lengths.first().copied() }.result(shape)
        }
        (&Primitive::AttentionGradients(scoring), &[q, k, v, dy, ref lengths @ ..]) => {
            let lengths = lengths.first().copied();
            return Ok(Attention { scoring, q, k, v, lengths }.gradients(dy).into());
        }
        (Primitive::Gather, [table, indices]) => gather(table, indices, shape),
        (Primitive::Arange, []) => {
            Array { data: (0..shape[0]).map(|n| n as f32).collect(), ..Array::zeros(shape) }
        }
        _ => return Err(unknown(primitive)),
    };
    Ok(vec![only])
}

fn gather(table: &Array, indices: &Array, shape: &[usize]) -> Array {
    let mut result = Array::filled(shape, &[0, 1], f32::NAN);
    for (position, row) in result.data.chunks_mut(shape[1]).enumerate() {
        let index = indices.data[position * indices.strides[0]];
        if index >= 0.0 && (index as usize) < table.shape[0] {
            let source = &table.data[index as usize * table.strides[0]..];
            row.iter_mut().enumerate().for_each(|(n, to)| *to = source[n * table.strides[1]]);
        }
    }
    result
}
