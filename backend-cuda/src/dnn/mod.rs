//! Neural networks on cuDNN and cuBLASLt, and cuDNN's backend API for use by hand.
//!
//! Programs use [`twinhal::dnn`]. For an operation that it lacks, build cuDNN's own descriptors
//! with the constants of `cudnn_graph.h`:
//!
//! ```no_run
//! use twinhal::Platform;
//! use twinhal_cuda::Cuda;
//! use twinhal_cuda::dnn::{Cudnn, Enumerated};
//!
//! const MATMUL_DESCRIPTOR: u32 = 18;
//! const MATMUL_COMP_TYPE: u32 = 1500;
//! const FLOAT: Enumerated = Enumerated { kind: 1, value: 0 };
//!
//! let cudnn = Cudnn::on(&Cuda::new().open(0)?)?;
//! let matmul = cudnn.draft(MATMUL_DESCRIPTOR)?.set(MATMUL_COMP_TYPE, &[FLOAT])?.finalize()?;
//! assert_eq!(matmul.enumerated(MATMUL_COMP_TYPE, FLOAT.kind)?, [FLOAT.value]);
//! # Ok::<(), twinhal::Error>(())
//! ```

mod cublaslt;
mod cudnn;
mod gemm;
mod own;
mod products;
mod quantized;
mod search;
mod trial;

use std::sync::Arc;

use twinhal::backend::Handle;
use twinhal::backend::dnn::{DnnBackend, DnnRun, Engine, Fusion, Location, Region, Step};
use twinhal::dnn::Options;
use twinhal::{Error, ErrorKind, Result};

use crate::kernel::KernelCall;
use crate::memory::Pool;
use crate::stream::CudaStream;
pub(crate) use cublaslt::CublasLt;
use cublaslt::CublasLtPlan;
use cudnn::CudnnPlan;
pub use cudnn::{Attribute, Cudnn, Descriptor, Draft, Enumerated};
use own::OwnKernels;
use own::compiled::{self, CompiledKernel, Generated};

/// Declares enums of a library's header, and a test that cudarc's module for it has the same numbers.
macro_rules! enums {
    (in $library:ident: $($name:ident { $($variant:ident = $value:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub(super) enum $name { $($variant = $value,)* }
        )*

        #[test]
        fn the_numbers_are_those_that_cudarc_generated_from_the_header() {
            use cudarc::$library::sys;
            $($(assert_eq!(sys::$name::$variant as u32, $value, stringify!($variant));)*)*
        }
    };
}
use enums;

#[derive(Debug)]
pub(crate) struct Dnn {
    cudnn: Cudnn,
    pool: Arc<Pool>,
}

impl Dnn {
    pub(crate) fn new(pool: &Arc<Pool>) -> Result<Self> {
        let cudnn = Cudnn::of(pool.context)?;
        Ok(Self { cudnn, pool: Arc::clone(pool) })
    }

    fn compile(&self, generated: Option<Generated>) -> Result<Engine> {
        let generated = generated.ok_or_else(|| unsupported("no generated kernel runs it"))?;
        let name = generated.kernel_name();
        Ok(Runner::Compiled(CompiledKernel::new(self.pool.context, generated)?).into_engine(name))
    }
}

impl DnnBackend for Dnn {
    fn library(&self) -> String {
        self.cudnn.to_string()
    }

    fn engine(&self, region: &Region, options: &Options, recipe: Option<&str>) -> Result<Engine> {
        search::Search { dnn: self, region, options }.engine(recipe)
    }

    fn fuse(&self, fusion: &Fusion, _: &Options) -> Result<Engine> {
        if fusion.product().is_some() {
            let kernels = OwnKernels::fused(self.pool.context, fusion)?;
            let name = kernels.name();
            return Ok(Runner::Own(kernels).into_engine(name));
        }
        if !fusion.is_in_large_plan {
            return Err(unsupported("the plan is too small to repay compiling a kernel"));
        }
        let mut engine = self.compile(compiled::nests(fusion))?;
        engine.stores_intermediates = false;
        Ok(engine)
    }

    fn link(&self, steps: &[Step]) -> Result<Handle> {
        let (mut linked, mut next_weights) = (Vec::new(), None);
        for step in steps.iter().rev() {
            if let Some(index) = step.launch {
                linked.push(Linked::Launch(index));
                continue;
            }
            let runner: &Arc<Runner> = step.engine.handle.get()?;
            linked.push(Linked::Engine(
                Arc::clone(runner),
                step.clone().into(),
                next_weights.clone(),
            ));
            if let Runner::Own(kernels) = &**runner
                && let Some((input, bytes)) = kernels.streamed_weights()
            {
                next_weights = Some((step.inputs[input].clone(), bytes));
            }
        }
        linked.reverse();
        Ok(Handle::new(Program(linked)))
    }
}

#[derive(Debug)]
struct Program(Vec<Linked>);

#[derive(Debug)]
enum Linked {
    /// With the place and the bytes of the weights that the next thin product reads.
    Engine(Arc<Runner>, Box<Step>, Option<(Location, u64)>),
    /// An index into the launches of a run.
    Launch(usize),
}

/// # Safety
/// As for [`CudaStream::enqueue`].
pub(crate) unsafe fn enqueue(stream: &CudaStream, run: &DnnRun<'_>) -> Result<()> {
    for linked in &run.program.get::<Program>()?.0 {
        let (runner, step, next_weights) = match linked {
            Linked::Engine(runner, step, next_weights) => (runner, step, next_weights),
            &Linked::Launch(index) => {
                // SAFETY: the launch is valid, and its operands lie in those of the run.
                unsafe { KernelCall::of(&run.launches[index].launch)?.launch(stream) }?;
                continue;
            }
        };
        let [inputs, outputs] = [&step.inputs, &step.outputs]
            .map(|all| Vec::from_iter(all.iter().map(|one| run.address(one))));
        let workspace = run.address(&step.workspace);
        let constants =
            step.inputs.iter().rfold(0, |all, input| all << 1 | u32::from(input.is_constant));
        let next_weights =
            next_weights.as_ref().map_or([0; 2], |(at, bytes)| [run.address(at), *bytes]);
        let at =
            Addresses { constants, next_weights, ..Addresses::new(&inputs, &outputs, workspace) };
        // SAFETY: the safe layer has placed each tensor, and the caller vouches for the memory.
        unsafe { runner.run(stream, at) }?;
    }
    Ok(())
}

/// Where the tensors of a region are, and its workspace.
#[derive(Clone, Copy, Debug)]
struct Addresses<'a> {
    inputs: &'a [u64],
    outputs: &'a [u64],
    /// A bit for each of the first inputs that no run of the program, or any work beside it, writes.
    constants: u32,
    workspace: u64,
    /// The address and the bytes of what a later step will stream, which this one may prefetch.
    next_weights: [u64; 2],
}

impl<'a> Addresses<'a> {
    /// Those of a region that runs alone.
    fn new(inputs: &'a [u64], outputs: &'a [u64], workspace: u64) -> Self {
        Self { inputs, outputs, constants: 0, workspace, next_weights: [0; 2] }
    }
}

/// What can compute a region, or a stage of it.
trait Runnable {
    fn workspace_bytes(&self) -> u64;

    /// # Safety
    /// The addresses are those of the region's tensors and of a workspace, as
    /// [`CudaStream::enqueue`] needs them.
    unsafe fn run(&self, on: &CudaStream, at: Addresses<'_>) -> Result<()>;
}

/// What is behind the handle of an engine.
#[derive(Debug)]
enum Runner {
    Own(OwnKernels),
    Unpacked(quantized::Unpacked),
    Compiled(CompiledKernel),
    CublasLt(CublasLtPlan),
    /// One plan for each stage, and any kernels that repair their results. They run in turn, in
    /// one workspace.
    Cudnn(Vec<CudnnPlan>, Option<OwnKernels>),
}

impl Runner {
    fn into_engine(self, name: impl Into<String>) -> Engine {
        let workspace_bytes = self.workspace_bytes();
        let mut engine = Engine::new(Handle::new(Arc::new(self)), name);
        engine.workspace_bytes = workspace_bytes;
        engine
    }
}

impl Runnable for Runner {
    fn workspace_bytes(&self) -> u64 {
        match self {
            Self::Own(kernels) => kernels.workspace_bytes,
            Self::Compiled(_) => 0,
            Self::CublasLt(plan) => plan.workspace_bytes,
            Self::Unpacked(product) => product.workspace_bytes(),
            Self::Cudnn(plans, repair) => {
                let of_repair = repair.as_ref().map_or(0, |kernels| kernels.workspace_bytes);
                plans.iter().map(|plan| plan.workspace_bytes).fold(of_repair, u64::max)
            }
        }
    }

    unsafe fn run(&self, on: &CudaStream, at: Addresses<'_>) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe {
            match self {
                Self::Own(kernels) => kernels.run(on, at),
                Self::Unpacked(product) => product.run(on, at),
                Self::Compiled(kernel) => kernel.run(on, at),
                Self::CublasLt(plan) => plan.run(on, at),
                Self::Cudnn(plans, repair) => {
                    plans.iter().try_for_each(|plan| plan.run(on, at))?;
                    repair.iter().try_for_each(|kernels| kernels.run(on, at))
                }
            }
        }
    }
}

fn unsupported(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, reason)
}
