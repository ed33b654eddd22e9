//! `twinhal run`.

mod operand;
mod simulation;
mod spec;

use std::path::PathBuf;
use std::time::Instant;

use twinhal::{Device, Dim3, Launch, Platform, Result, Stream};
use twinhal_cuda::Cuda;

use crate::backend::BackendName;
use crate::compilation::Compilation;
use crate::exit::{Exit, complain, complain_of, say};
use crate::program;
use operand::Loaded;
use simulation::Simulation;
use spec::Spec;

/// Runs one kernel on data in files, on the simulator with all checks unless told otherwise
#[derive(Debug, clap::Args)]
pub(crate) struct Run {
    /// A .ptx, .cu or .cubin file
    file: PathBuf,
    /// The kernel's symbol, or its C++ name
    #[arg(long, value_name = "NAME")]
    kernel: String,
    /// The blocks in the grid
    #[arg(long, value_name = "X[,Y,Z]", value_parser = spec::extent)]
    grid: Dim3,
    /// The threads in a block
    #[arg(long, value_name = "X[,Y,Z]", value_parser = spec::extent)]
    block: Dim3,
    /// The dynamic shared memory of each block
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    shared: u32,
    /// Makes all blocks resident at once, so that the grid can synchronize
    #[arg(long)]
    cooperative: bool,
    /// One for each parameter, in order: in:PATH (read-only), inout:PATH (written back),
    /// out:PATH:BYTES (starts unwritten), null, bytes:HEX, or a scalar such as u32:5 or f32:0.5.
    /// Files are raw little-endian bytes
    #[arg(long = "arg", value_name = "SPEC", value_parser = spec::argument)]
    arguments: Vec<Spec>,
    /// Where to run it
    #[arg(long, default_value = "mock")]
    backend: BackendName,
    /// Prints the time from submission to completion
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    simulation: Simulation,
    #[command(flatten)]
    compilation: Compilation,
}

impl Run {
    pub(crate) fn run(self) -> Result<Exit> {
        match self.backend {
            BackendName::Mock => self.run_on_simulator(),
            BackendName::Cuda => self.run_on_gpu(),
        }
    }

    fn run_on_simulator(&self) -> Result<Exit> {
        let device = self.simulation.open(&self.file)?;
        let stream = device.stream()?;
        let launched = self.launch(&stream);
        // A finding that lost the device is among them, so its error has nothing to add.
        if simulation::report_findings(&device, &self.file) {
            return Ok(Exit::Finding);
        }
        let operands = launched?;
        self.simulation.warn_of_gaps(&device, &operands)?;
        save(&stream, &operands)
    }

    fn run_on_gpu(&self) -> Result<Exit> {
        let stream = Cuda::new().open(0)?.stream()?;
        if self.simulation.is_asked_for() {
            complain("warning", "the simulator's options have no effect on a GPU");
        }
        match self.launch(&stream) {
            Err(error) if error.fault().is_some() => {
                let help = "`--backend mock` tells the line";
                complain_of(&error.about(self.file.display()).with_help(help));
                Ok(Exit::Finding)
            }
            launched => save(&stream, &launched?),
        }
    }

    /// Runs the kernel to its end, and returns its arguments.
    fn launch(&self, stream: &Stream) -> Result<Vec<Loaded<'_>>> {
        let kernel = program::kernel(stream.device(), &self.file, &self.compilation, &self.kernel)?;
        let operands = self.arguments.iter().map(|spec| Loaded::new(stream, spec));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let arguments: Vec<_> = operands.iter().map(Loaded::argument).collect();
        let mut launch = Launch::new(self.grid, self.block).shared(self.shared);
        launch.cooperative = self.cooperative;
        stream.synchronize()?;

        let start = Instant::now();
        // SAFETY: the command's user vouches for the kernel. The device holds only its arguments,
        // and the simulator checks that it stays inside them.
        unsafe { stream.launch_unchecked(&kernel, launch, &arguments, &[]) }?;
        stream.synchronize()?;
        if self.time {
            say(format_args!("launch: {:.6} s", start.elapsed().as_secs_f64()))?;
        }
        drop(arguments);
        Ok(operands)
    }
}

fn save(stream: &Stream, operands: &[Loaded<'_>]) -> Result<Exit> {
    operands.iter().try_for_each(|operand| operand.save(stream)).map(|()| Exit::Success)
}
