//! Trains a small convolutional network to tell which way a noisy line runs.
//!
//! The forward pass, the backward pass and the update of the weights are one graph.
//!
//! ```text
//! cargo run --release --example train [-- --backend cuda]
//! ```

use clap::Parser;
use twinhal::dnn::DataType::F32;
use twinhal::dnn::{
    Activation, Bindings, Convolution, Graph, Layout, Norm, Planner, PoolKind, Pooling, Reduction,
};
use twinhal::{Device, Result};
use twinhal_examples::Backend;

const BATCH: usize = 16;
const SIDE: usize = 8;
const FILTERS: usize = 8;
const FEATURES: usize = FILTERS * (SIDE / 2) * (SIDE / 2);

/// The classes: how far a line goes down and to the right with each pixel.
const DIRECTIONS: [[usize; 2]; 4] = [[0, 1], [1, 0], [1, 1], [1, SIDE - 1]];
const CLASSES: usize = DIRECTIONS.len();

const RATE: f32 = 0.1;
const EPSILON: f32 = 1e-5;

/// Each with its shape, and the range that it starts in.
const WEIGHTS: [(&str, &[usize], [f32; 2]); 4] = [
    ("filter", &[FILTERS, 1, 3, 3], [-0.3, 0.3]),
    ("scale", &[FILTERS], [1.0, 1.0]),
    ("bias", &[FILTERS], [0.0, 0.0]),
    ("matrix", &[FEATURES, CLASSES], [-0.05, 0.05]),
];

/// Trains a small convolutional network to tell which way a noisy line runs
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 100)]
    steps: usize,
    #[arg(long, default_value = "mock")]
    backend: Backend,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let losses = train(&options.backend.open()?, options.steps)?;
    for (step, loss) in
        losses.iter().enumerate().filter(|(step, _)| step % 10 == 0 || step + 1 == losses.len())
    {
        println!("step {step:4}  loss {loss:.4}");
    }
    Ok(())
}

/// Returns the loss at each step.
pub(crate) fn train(device: &impl Device, steps: usize) -> Result<Vec<f32>> {
    let (stream, mut random) = (device.stream()?, fastrand::Rng::with_seed(1));
    let plan = Planner::new(device)?.plan(&stream, &step()?, &Bindings::new())?;

    let (images, labels) = (stream.alloc(BATCH * SIDE * SIDE)?, stream.alloc(BATCH * CLASSES)?);
    let loss = stream.alloc::<f32>(1)?;
    let mut bindings =
        Bindings::new().with("images", &images).with("labels", &labels).with("loss", &loss);
    for (name, shape, [low, high]) in WEIGHTS {
        let values = (0..shape.iter().product()).map(|_| low + (high - low) * random.f32());
        bindings.bind(name, stream.upload(&Vec::from_iter(values))?);
    }

    let mut losses = Vec::new();
    for _ in 0..steps {
        let (pixels, classes) = draw(&mut random);
        stream.upload_into(&pixels, &images)?;
        stream.upload_into(&classes, &labels)?;
        stream.execute(&plan, &bindings)?;
        losses.extend(stream.download(&loss)?);
    }
    Ok(losses)
}

/// One step of gradient descent on the cross-entropy.
fn step() -> Result<Graph> {
    let g = Graph::new();
    let images = g.input("images", Layout::new(F32, [BATCH, 1, SIDE, SIDE]))?;
    let labels = g.input("labels", Layout::new(F32, [BATCH, CLASSES]))?;
    let [filter, scale, bias, matrix] =
        WEIGHTS.map(|(name, shape, _)| g.input(name, Layout::new(F32, shape)));
    let (filter, scale, bias, matrix) = (filter?, scale?, bias?, matrix?);
    let (same, halve) = (Convolution::default().padding([1]), Pooling::new(PoolKind::Max, [2]));

    let convolved = g.convolution(images, filter, &same)?;
    let normalized = g.batch_norm_training(convolved, scale, bias, EPSILON)?.output;
    let active = g.relu(normalized)?;
    let pooled = g.pool(active, &halve)?;
    let features = g.reshape(pooled, [BATCH, FEATURES])?;
    let chances = g.softmax(g.matmul(features, matrix)?, 1)?;
    let of_label = g.reduce(g.mul(chances, labels)?, Reduction::Sum, [1])?;
    g.output("loss", g.neg(g.reduce(g.log(of_label)?, Reduction::Mean, [0])?)?)?;

    let d_logits = g.div(g.sub(chances, labels)?, BATCH as f32)?;
    let d_matrix = g.matmul(g.transpose(features, 0, 1)?, d_logits)?;
    let d_pooled = g.reshape(g.matmul(d_logits, g.transpose(matrix, 0, 1)?)?, g.shape(pooled)?)?;
    let d_active = g.pool_gradient(active, d_pooled, &halve)?;
    let d_normalized = g.activation_gradient(normalized, d_active, Activation::Relu)?;
    let d_norm = g.norm_gradients(Norm::Batch, convolved, scale, d_normalized, EPSILON)?;
    let d_filter = g.convolution_weight_gradient(images, d_norm.input, g.shape(filter)?, &same)?;

    for (weight, gradient) in
        [(filter, d_filter), (scale, d_norm.scale), (bias, d_norm.bias), (matrix, d_matrix)]
    {
        g.update(weight, g.sub(weight, g.mul(gradient, RATE)?)?)?;
    }
    Ok(g)
}

/// A batch of images, and their classes as rows with a single 1.
fn draw(random: &mut fastrand::Rng) -> (Vec<f32>, Vec<f32>) {
    let mut pixels = Vec::from_iter((0..BATCH * SIDE * SIDE).map(|_| 0.5 * random.f32()));
    let mut labels = vec![0.0; BATCH * CLASSES];
    for (image, label) in pixels.chunks_mut(SIDE * SIDE).zip(labels.chunks_mut(CLASSES)) {
        let (class, row, column) =
            (random.usize(..CLASSES), random.usize(..SIDE), random.usize(..SIDE));
        let [down, right] = DIRECTIONS[class];
        (0..SIDE).for_each(|n| {
            image[(row + n * down) % SIDE * SIDE + (column + n * right) % SIDE] += 1.0
        });
        label[class] = 1.0;
    }
    (pixels, labels)
}
