//! `twinhal run`.

mod answers;
mod array;
mod operand;
mod rounding;
mod schedules;
mod simulation;
mod spec;
mod watch;

use std::path::PathBuf;
use std::time::Instant;

use twinhal::{Device, Dim3, Error, ErrorKind, Launch, Limit, Platform, Result};
use twinhal_cuda::Cuda;

use crate::backend::BackendName;
use crate::compilation::Compilation;
use crate::exit::{Exit, flush_standard_output, print_diagnostic, print_error, print_line};
use crate::file;
use crate::findings::{Finding, Reporting};
use crate::probes::Probes;
use crate::program::Program;
use answers::{Answers, Reference};
pub(crate) use array::Element;
use operand::{Operands, Storage, Uploaded};
pub(crate) use simulation::Simulation;
use spec::Spec;

/// Runs one kernel on data in files, on the simulator with all checks unless told otherwise
#[derive(Debug, clap::Args)]
pub(crate) struct Run {
    /// A .ptx, .cu, .cubin or .fatbin file, or an object file, library or executable with kernels
    file: PathBuf,
    /// The kernel's symbol, or its C++ name
    #[arg(long, value_name = "NAME")]
    kernel: String,
    /// Which module has the kernel, if several do, as `check` numbers them
    #[arg(long, value_name = "N")]
    module: Option<usize>,
    /// The blocks in the grid
    #[arg(long, value_name = "X[,Y,Z]", value_parser = spec::extent)]
    grid: Dim3,
    /// The threads in a block
    #[arg(long, value_name = "X[,Y,Z]", value_parser = spec::extent)]
    block: Dim3,
    /// The blocks in a cluster [default: what the kernel requires]
    #[arg(long, value_name = "X[,Y,Z]", value_parser = spec::extent)]
    cluster: Option<Dim3>,
    /// The dynamic shared memory of each block
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    shared: u32,
    /// Makes all blocks resident at once, so that the grid can synchronize
    #[arg(long)]
    cooperative: bool,
    /// Each thread's stack, for recursion and alloca [default: 1024]
    #[arg(long, value_name = "BYTES")]
    stack_size: Option<u64>,
    /// The heap that the kernel's malloc takes from [default: 8388608]
    #[arg(long, value_name = "BYTES")]
    heap_size: Option<u64>,
    /// The buffer that holds what the kernel prints
    #[arg(long, value_name = "BYTES")]
    printf_size: Option<u64>,
    /// One for each parameter, in order: in:PATH (read-only), inout:PATH (written back),
    /// out:PATH:f32[64,64] or out:PATH:BYTES (starts unwritten), f32[64]=noise (or zeros, or range),
    /// a scalar such as u32:5 or f32:0.5, a struct such as '{in:x.npy; u32:5}', null, bytes:HEX,
    /// or a tensor map with its box and any swizzle, such as map[128,64]/128:in:x.npy.
    /// PATH is a .npy file, FILE.safetensors:NAME, or raw little-endian bytes. One that is named twice
    /// is one buffer, and a final [START..END] passes a part of it
    #[arg(long = "arg", value_name = "SPEC", value_parser = spec::argument)]
    arguments: Vec<Spec>,
    /// Sets a __constant__ or __device__ variable to a scalar, a struct or an input's elements
    #[arg(long = "set", value_name = "NAME=SPEC", value_parser = spec::variable)]
    variables: Vec<(String, Spec)>,
    /// Runs so many schedules on the simulator, from --seed on, and compares their outputs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Where to run it
    #[arg(long, default_value = "mock")]
    backend: BackendName,
    /// Prints the time from submission to completion
    #[arg(long)]
    time: bool,
    /// Lists the threads that write an element of an output, with their values and lines
    #[arg(long = "watch", value_name = "OUTPUT[INDEX]", value_parser = watch::watched)]
    watches: Vec<watch::Watched>,
    #[command(flatten)]
    answers: Answers,
    #[command(flatten)]
    probes: Probes,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    simulation: Simulation,
    #[command(flatten)]
    compilation: Compilation,
}

/// What is read from files, once for all launches.
struct Inputs<'a> {
    program: Program<'a>,
    storage: Vec<Storage<'a>>,
    references: Vec<Reference>,
}

impl Run {
    pub(crate) fn run(self) -> Result<Exit> {
        let specs = self.arguments.iter().chain(self.variables.iter().map(|(_, spec)| spec));
        let places = specs.flat_map(Spec::pointers).flat_map(|pointer| &pointer.place);
        let data = places.chain(self.answers.places()).map(|place| &*place.path);
        file::refuse_clashes(
            self.probes.files().chain(self.reporting.file()),
            data.chain([&*self.file]),
        )?;
        let findings = match self.backend {
            BackendName::Mock => self.run_on_simulator()?,
            BackendName::Cuda => self.run_on_gpu()?,
        };
        self.reporting.write(&findings).map(|()| Exit::finding_if(!findings.is_empty()))
    }

    fn wrong_answer(&self, message: String, lines: &[(String, u32)]) -> Finding {
        Finding::print("wrong_answer", "", message, lines, &simulation::sources(&self.file))
    }

    fn run_on_gpu(&self) -> Result<Vec<Finding>> {
        if self.probes.needs_coverage()
            || self.probes.needs_metrics()
            || self.probes.trap_nan
            || !self.watches.is_empty()
        {
            let message = "only the simulator has coverage, metrics, watches and `--trap-nan`";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let device = Cuda::new().open(0)?;
        if self.simulation.is_asked_for() || self.seeds > 1 {
            print_diagnostic("warning", "the simulator's options have no effect on a GPU");
        }
        let (Inputs { program, storage, references }, uploaded) = self.read(&device)?;
        let operands = Operands::new(uploaded, &storage);
        match self.launch(&program, &operands, self.time) {
            Err(error) if error.fault().is_some() => {
                let error = error.about(self.file.display());
                let (kind, message) = ("gpu_fault".into(), error.message().into());
                print_error(&error.with_help("`--backend mock` tells the line"));
                return Ok(vec![Finding { kind, message, locations: Vec::new() }]);
            }
            launched => launched.and_then(|()| self.answers.show(&operands, &references))?,
        }
        let wrong = self.answers.compare(&operands, &references, "", |_, _| false)?;
        let findings =
            Vec::from_iter(wrong.into_iter().map(|it| self.wrong_answer(it.message, &[])));
        if findings.is_empty() { operands.save().map(|()| findings) } else { Ok(findings) }
    }

    /// Also uploads the buffers to `device`.
    fn read(&self, device: &impl Device) -> Result<(Inputs<'_>, Uploaded)> {
        let program = Program::read(device, &self.file, &self.compilation, &self.kernel)?;
        let specs = self.arguments.iter().chain(self.variables.iter().map(|(_, spec)| spec));
        let mut storage = Storage::of(specs, device.info().total_memory)?;
        let references = self.answers.references(&storage, device.info().total_memory)?;
        let uploaded = Uploaded::new(device, &storage)?;
        if self.seeds == 1 && references.is_empty() {
            storage.iter_mut().for_each(Storage::forget_contents);
        }
        Ok((Inputs { program, storage, references }, uploaded))
    }

    /// Runs the kernel to its end.
    fn launch(&self, program: &Program<'_>, operands: &Operands<'_>, is_timed: bool) -> Result<()> {
        let (stream, mut extra) = (&operands.stream, Vec::new());
        for (limit, bytes) in [
            (Limit::StackSize, self.stack_size),
            (Limit::MallocHeapSize, self.heap_size),
            (Limit::PrintfFifoSize, self.printf_size),
        ] {
            bytes.map_or(Ok(()), |bytes| stream.device().set_limit(limit, bytes))?;
        }
        let (module, kernel) = program.bind(stream.device(), self.module)?;
        self.variables.iter().try_for_each(|it| operands.set(&module, it, &mut extra))?;
        let arguments = self.arguments.iter().map(|spec| operands.argument(spec, &mut extra));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let mut launch = Launch::new(self.grid, self.block).shared(self.shared);
        (launch.cooperative, launch.cluster) = (self.cooperative, self.cluster);
        stream.synchronize()?;

        let start = Instant::now();
        // SAFETY: the command's user vouches for the kernel. The device holds only its arguments,
        // and the simulator checks that it stays inside them.
        unsafe { stream.launch_unchecked(&kernel, launch, &arguments, &extra) }?;
        stream.synchronize()?;
        let seconds = start.elapsed().as_secs_f64();
        flush_standard_output()?;
        if is_timed {
            print_line(format_args!("launch: {seconds:.6} s"))?;
        }
        Ok(())
    }
}
