//! The standard suite, on the simulator under several schedules and on CUDA.

use std::process::ExitCode;

use twinhal_conformance::{Backend, Suite};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

fn main() -> ExitCode {
    let seeded = |seed| Backend::new(Simulator::builder().seed(seed).build());
    Suite::standard()
        .on(Backend::new(Simulator::new()))
        .on(seeded(1).named("mock-seed-1"))
        .on(seeded(2).named("mock-seed-2"))
        .on(Backend::new(Cuda::new()))
        .main()
}
