//! A network of two layers, divided among ranks in two ways.

use twinhal::collective::{Communicator, Group, Reduction};
use twinhal::dnn::DataType::F32;
use twinhal::dnn::{self, Activation, Bindings, Graph, Layout, Planner};
use twinhal::{Device, Result};

pub(crate) const BATCH: usize = 64;
pub(crate) const INPUTS: usize = 8;
pub(crate) const HIDDEN: usize = 32;
pub(crate) const OUTPUTS: usize = 4;
const RATE: f32 = 0.3;

/// Data parallelism: each rank has all the weights and its share of each batch. Returns the loss at each step.
pub(crate) fn train(world: &Communicator, steps: usize) -> Result<Vec<f32>> {
    let (stream, rows) = (world.device().stream()?, BATCH / world.ranks());
    let planner = Planner::new(world.device())?;
    let backward = planner.plan(&stream, &gradients(rows)?, &Bindings::new())?;
    let descend = planner.plan(&stream, &descent()?, &Bindings::new())?;

    // The ranks start from different weights, and take those of rank 0.
    let [first, second] = weights(world.rank() as u64).map(|it| stream.upload(&it));
    let (first, second) = (first?, second?);
    world.on(&stream).broadcast(&first, &first, 0)?;
    world.on(&stream).broadcast(&second, &second, 0)?;

    let (x, y) = (stream.alloc(rows * INPUTS)?, stream.alloc(rows * OUTPUTS)?);
    let (d_first, d_second) = (stream.alloc::<f32>(first.len())?, stream.alloc(second.len())?);
    let loss = stream.alloc(1)?;
    let of_weights = || {
        let weights = Bindings::new().with("first", &first).with("second", &second);
        weights.with("d_first", &d_first).with("d_second", &d_second)
    };
    let of_batch = of_weights().with("x", &x).with("y", &y).with("loss", &loss);

    let mut losses = Vec::new();
    for step in 0..steps {
        let (inputs, targets) = batch(step as u64);
        stream.upload_into(&inputs[world.rank() * x.len()..][..x.len()], &x)?;
        stream.upload_into(&targets[world.rank() * y.len()..][..y.len()], &y)?;
        stream.execute(&backward, &of_batch)?;
        let mut group = Group::new();
        for result in [&d_first, &d_second, &loss] {
            group.on(world, &stream).all_reduce(result, result, Reduction::Average)?;
        }
        group.submit()?;
        stream.execute(&descend, &of_weights())?;
        losses.extend(stream.download(&loss)?);
    }
    Ok(losses)
}

/// Tensor parallelism: each rank has the whole batch and its share of the hidden units, which is some columns
/// of the first matrix and those rows of the second. Returns the output for the first batch.
pub(crate) fn infer(world: &Communicator) -> Result<Vec<f32>> {
    let (stream, units) = (world.device().stream()?, HIDDEN / world.ranks());
    let g = Graph::new();
    let x = g.input("x", Layout::new(F32, [BATCH, INPUTS]))?;
    let first = g.input("first", Layout::new(F32, [INPUTS, units]))?;
    let second = g.input("second", Layout::new(F32, [units, OUTPUTS]))?;
    g.output("y", g.matmul(g.relu(g.matmul(x, first)?)?, second)?)?;
    let plan = Planner::new(world.device())?.plan(&stream, &g, &Bindings::new())?;

    let ([first, second], start) = (weights(0), world.rank() * units);
    let columns = first.chunks(HIDDEN).flat_map(|row| &row[start..][..units]).copied();
    let y = stream.alloc::<f32>(BATCH * OUTPUTS)?;
    let bindings = Bindings::new()
        .with("x", stream.upload(&batch(0).0)?)
        .with("first", stream.upload(&Vec::from_iter(columns))?)
        .with("second", stream.upload(&second[start * OUTPUTS..][..units * OUTPUTS])?)
        .with("y", &y);
    stream.execute(&plan, &bindings)?;
    world.on(&stream).all_reduce(&y, &y, Reduction::Sum)?;
    stream.download(&y)
}

/// The mean squared error over some `rows` of a batch, and its gradients.
fn gradients(rows: usize) -> Result<Graph> {
    let g = Graph::new();
    let x = g.input("x", Layout::new(F32, [rows, INPUTS]))?;
    let y = g.input("y", Layout::new(F32, [rows, OUTPUTS]))?;
    let first = g.input("first", Layout::new(F32, [INPUTS, HIDDEN]))?;
    let second = g.input("second", Layout::new(F32, [HIDDEN, OUTPUTS]))?;

    let sums = g.matmul(x, first)?;
    let hidden = g.relu(sums)?;
    let error = g.sub(g.matmul(hidden, second)?, y)?;
    g.output("loss", g.reduce(g.mul(error, error)?, dnn::Reduction::Mean, [0, 1])?)?;

    let d_output = g.mul(error, 2.0 / (rows * OUTPUTS) as f32)?;
    let d_hidden = g.matmul(d_output, g.transpose(second, 0, 1)?)?;
    let d_sums = g.activation_gradient(sums, d_hidden, Activation::Relu)?;
    g.output("d_second", g.matmul(g.transpose(hidden, 0, 1)?, d_output)?)?;
    g.output("d_first", g.matmul(g.transpose(x, 0, 1)?, d_sums)?)?;
    Ok(g)
}

fn descent() -> Result<Graph> {
    let g = Graph::new();
    for (name, len) in [("first", INPUTS * HIDDEN), ("second", HIDDEN * OUTPUTS)] {
        let weight = g.input(name, Layout::new(F32, [len]))?;
        let gradient = g.input(format!("d_{name}"), Layout::new(F32, [len]))?;
        g.update(weight, g.sub(weight, g.mul(gradient, RATE)?)?)?;
    }
    Ok(g)
}

pub(crate) fn weights(seed: u64) -> [Vec<f32>; 2] {
    let mut random = fastrand::Rng::with_seed(!seed);
    [INPUTS * HIDDEN, HIDDEN * OUTPUTS].map(|len| (0..len).map(|_| random.f32() - 0.5).collect())
}

/// Inputs, and the distance within each of their pairs.
pub(crate) fn batch(seed: u64) -> (Vec<f32>, Vec<f32>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let inputs = Vec::from_iter((0..BATCH * INPUTS).map(|_| 2.0 * random.f32() - 1.0));
    let targets = inputs.chunks(2).map(|pair| (pair[0] - pair[1]).abs()).collect();
    (inputs, targets)
}
