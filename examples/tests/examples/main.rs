//! The examples' own code, on the simulator and on CUDA.

mod cublas;
mod futures;
mod grep;
mod quickstart;
mod ranks;
mod shipped;
mod solver;
mod train;

use std::process::ExitCode;

use twinhal_conformance::{Backend, Suite};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

fn main() -> ExitCode {
    let cases = [
        quickstart::CASES,
        cublas::CASES,
        futures::CASES,
        grep::CASES,
        ranks::CASES,
        shipped::CASES,
        solver::CASES,
        train::CASES,
    ]
    .concat();
    let simulator = Backend::new(Simulator::builder().devices(4).build());
    Suite::of(&cases).on(simulator).on(Backend::new(Cuda::new()).ranks_share_a_device()).main()
}
