//! The standard suite, on the simulator under several schedules and on CUDA.

use std::process::ExitCode;

use twinhal_conformance::{Backend, Suite};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

fn main() -> ExitCode {
    let seeded = |seed| Backend::new(Simulator::builder().seed(seed).devices(4).build());
    let with_dma = Simulator::builder().seed(2).build();
    with_dma.disk().offer(twinhal::storage::Route::Direct, true);
    Suite::standard()
        .on(Backend::new(Simulator::new()))
        .on(seeded(1).named("mock-seed-1"))
        .on(Backend::new(with_dma).named("mock-seed-2"))
        .on(Backend::new(Cuda::new()).ranks_share_a_device())
        .main()
}
