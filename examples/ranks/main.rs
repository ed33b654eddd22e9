//! Trains a small network on several ranks and on one, and runs it as a tensor-parallel layer.
//!
//! The ranks are threads with a GPU each. With `--rank` this process is one of them, and the others can be
//! on any machine that sees the same `--id-file`.
//!
//! ```text
//! cargo run --release --example ranks [-- --backend cuda]
//! cargo run --release --example ranks -- --backend cuda --rank 2 --gpu 0 --id-file /shared/run-1
//! ```

mod network;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::Parser;
use twinhal::collective::{Communicator, UniqueId};
use twinhal::{Error, ErrorKind, Platform, Result};
use twinhal_cuda::Cuda;
use twinhal_examples::Backend;
use twinhal_mock::Simulator;

/// Trains a small network on several ranks and on one, and runs it as a tensor-parallel layer
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "mock")]
    backend: Backend,
    #[arg(long, default_value_t = 50)]
    steps: usize,
    /// How many ranks there are: 1, 2, 4, 8, 16 or 32
    #[arg(long, default_value_t = 4)]
    ranks: usize,
    /// The only rank of this process
    #[arg(long, requires = "id_file")]
    rank: Option<usize>,
    /// Its GPU
    #[arg(long, default_value_t = 0, requires = "rank")]
    gpu: usize,
    /// A new file, in which rank 0 leaves the id for the others
    #[arg(long, requires = "rank")]
    id_file: Option<PathBuf>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if !network::HIDDEN.is_multiple_of(options.ranks) {
        let message = format!("{} ranks cannot share {} units", options.ranks, network::HIDDEN);
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    match options.backend {
        Backend::Mock => start(&Simulator::builder().devices(options.ranks).build(), &options),
        Backend::Cuda => start(&Cuda::new(), &options),
    }
}

fn start(platform: &impl Platform, options: &Options) -> Result<()> {
    if let (Some(rank), Some(path)) = (options.rank, &options.id_file) {
        let device = platform.open(options.gpu)?;
        let id = if rank == 0 { publish(UniqueId::new(&device)?, path) } else { await_id(path) };
        let world = Communicator::join(&device, &id?, rank, options.ranks)?;
        if rank == 0 {
            fs::remove_file(path)?;
        }
        return run(&world, options.steps);
    }
    let devices = (0..options.ranks).map(|gpu| platform.open(gpu)).collect::<Result<Vec<_>>>()?;
    let worlds = Communicator::all(&devices)?;
    thread::scope(|scope| {
        let start = |world| scope.spawn(move || run(&world, options.steps));
        let threads = Vec::from_iter(worlds.into_iter().map(start));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no rank panics"))
    })
}

fn run(world: &Communicator, steps: usize) -> Result<()> {
    let (losses, output) = (network::train(world, steps)?, network::infer(world)?);
    if world.rank() > 0 {
        return Ok(());
    }
    let alone = Communicator::all(&[world.device()])?.remove(0);
    println!("step  loss on {:2} ranks  on 1 rank", world.ranks());
    for (step, (shared, own)) in losses.iter().zip(network::train(&alone, steps)?).enumerate() {
        if step % 10 == 0 || step + 1 == steps {
            println!("{step:4}  {shared:16.6}  {own:9.6}");
        }
    }
    let differences = output.iter().zip(network::infer(&alone)?).map(|(a, b)| (a - b).abs());
    println!("the tensor-parallel layer differs by at most {:e}", differences.fold(0.0, f32::max));
    Ok(())
}

/// The file appears whole.
fn publish(id: UniqueId, path: &Path) -> Result<UniqueId> {
    let partial = format!("{}.partial", path.display());
    fs::write(&partial, id.to_string())?;
    fs::rename(partial, path)?;
    Ok(id)
}

fn await_id(path: &Path) -> Result<UniqueId> {
    let start = Instant::now();
    while !path.exists() && start.elapsed() < Duration::from_secs(600) {
        thread::sleep(Duration::from_millis(20));
    }
    fs::read_to_string(path).map_err(|error| Error::from(error).about(path.display()))?.parse()
}
