//! Kernels in a context, and the rules for launching them.

use std::ffi::{CString, c_void};
use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;
use twinhal_base::demangle;
use twinhal_machine::{Command, Launch};
use twinhal_ptx::Signature;

use super::attributes::{MAX_BLOCK, MAX_GRID, MAX_THREADS, SHARED_BYTES_WITHOUT_OPT_IN};
use super::memory::Region;
use super::memory::watch::{self, Uses};
use super::{Module, attributes, report};
use crate::ffi::{Call, Dim3, Handle, In, Object, Registry, Result, Status, ensure};

/// The attributes from this on are a cluster's extent, whether it may be large, and where it is to be put.
const FIRST_FOR_CLUSTERS: u32 = 11;

#[derive(Debug)]
pub(crate) struct Function {
    pub handle: Handle<Function>,
    pub module: Arc<Module>,
    pub signature: Signature,
    pub symbol: CString,
    code: OnceLock<Result<twinhal_machine::Kernel>>,
    first_launch: Once,
    /// The most dynamic shared memory, if the program has set it.
    dynamic_limit: Mutex<Option<u32>>,
    pub carveout: Mutex<i32>,
    /// What the program has set of the attributes for clusters, from [`FIRST_FOR_CLUSTERS`] on.
    for_clusters: Mutex<[u32; 5]>,
}

/// How many threads a launch has, and what they share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: usize,
    pub is_cooperative: bool,
    pub cluster: Option<Dim3>,
    pub is_dependent: bool,
}

impl Shape {
    pub(crate) fn new(grid: Dim3, block: Dim3, shared_bytes: usize) -> Self {
        Self {
            grid,
            block,
            shared_bytes,
            is_cooperative: false,
            cluster: None,
            is_dependent: false,
        }
    }
}

/// The two ways in which a program passes arguments, of which it uses one.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Arguments {
    /// A pointer to each.
    pub pointers: In<In<u8>>,
    /// Keys and values that describe one buffer with all of them.
    pub extra: In<In<c_void>>,
}

#[derive(Clone, Debug)]
pub(crate) struct KernelLaunch {
    pub function: Arc<Function>,
    pub shape: Shape,
    /// Each at its parameter's offset.
    arguments: Arc<[u8]>,
    /// The address of each in those, for a program that reads a node back.
    pointers: Arc<[usize]>,
    code: twinhal_machine::Kernel,
}

impl Object for Function {
    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Function> = Registry::new();
        &ALL
    }
}

impl Function {
    pub(super) fn new(handle: Handle<Self>, module: Arc<Module>, signature: Signature) -> Self {
        let symbol = CString::new(&*signature.name).unwrap_or_default();
        let (code, dynamic_limit, for_clusters) = Default::default();
        let (first_launch, carveout) = (Once::new(), Mutex::new(-1));
        Self {
            handle,
            module,
            signature,
            symbol,
            code,
            first_launch,
            dynamic_limit,
            carveout,
            for_clusters,
        }
    }

    pub(crate) fn code(&self) -> Result<&twinhal_machine::Kernel> {
        let code = self.code.get_or_init(|| self.module.link(&self.signature.name));
        code.as_ref().map_err(|&status| status)
    }

    /// The value of a `CUfunction_attribute`.
    pub(crate) fn attribute(&self, number: u32) -> Result<i32> {
        let (code, properties) = (self.code()?.code(), self.module.context.system.properties());
        Ok(match number {
            0 => self.max_threads()? as i32,
            1 => code.static_shared_bytes() as i32,
            3 => code.local_bytes() as i32,
            4 => code.registers().unwrap_or(0) as i32,
            5 => self.module.code.code().architecture() as i32,
            6 => properties.architecture as i32,
            8 => self.dynamic_limit()? as i32,
            9 => *self.carveout.lock(),
            10 => self.signature.needs_clusters.into(),
            11..=13 => self
                .required_cluster()
                .map_or(0, |it| it.0[(number - FIRST_FOR_CLUSTERS) as usize] as i32),
            14 | 15 => self.for_clusters.lock()[(number - FIRST_FOR_CLUSTERS) as usize] as i32,
            2 | 7 => 0,
            _ => return Err(Status::INVALID_VALUE),
        })
    }

    pub(crate) fn max_threads(&self) -> Result<u32> {
        Ok(self.signature.max_threads(self.code()?.code().registers()))
    }

    fn dynamic_limit(&self) -> Result<u32> {
        let default = SHARED_BYTES_WITHOUT_OPT_IN.saturating_sub(self.static_shared_bytes()?);
        Ok(self.dynamic_limit.lock().unwrap_or(default))
    }

    /// What its dynamic limit can be raised to.
    fn highest_dynamic_limit(&self) -> Result<u32> {
        let most = attributes::shared_bytes_by_opt_in(self.module.context.system.properties());
        Ok(most.saturating_sub(self.static_shared_bytes()?))
    }

    pub(crate) fn set_dynamic_limit(&self, bytes: i32) -> Result<()> {
        let bytes = u32::try_from(bytes).or(Err(Status::INVALID_VALUE))?;
        ensure(bytes <= self.highest_dynamic_limit()?, Status::INVALID_VALUE)?;
        *self.dynamic_limit.lock() = Some(bytes);
        Ok(())
    }

    pub(crate) fn set_for_clusters(&self, number: u32, value: i32) -> Result<()> {
        let value = u32::try_from(value).or(Err(Status::INVALID_VALUE))?;
        ensure(number > 13 || self.signature.required_cluster.is_none(), Status::NOT_PERMITTED)?;
        self.for_clusters.lock()[(number - FIRST_FOR_CLUSTERS) as usize] = value;
        Ok(())
    }

    fn required_cluster(&self) -> Option<Dim3> {
        let [x, y, z, ..] = *self.for_clusters.lock();
        let compiled = self.signature.required_cluster.map(|it| [it.x, it.y, it.z]);
        compiled.or(Some([x, y, z]).filter(|&it| it != [0; 3])).map(Dim3)
    }

    /// The most blocks in one of its clusters.
    pub(crate) fn max_cluster_blocks(&self) -> u32 {
        let most = if self.for_clusters.lock()[3] == 0 { 8 } else { 16 };
        self.signature.max_cluster_blocks.map_or(most, |declared| declared.min(most))
    }

    /// The cluster of a launch, if it has one.
    pub(crate) fn cluster(&self, shape: Shape) -> Result<Option<Dim3>> {
        let required = self.required_cluster();
        let Some(cluster) = shape.cluster.or(required) else {
            return ensure(!self.signature.needs_clusters, Status::INVALID_CLUSTER_SIZE)
                .map(|()| None);
        };
        let is_valid = required.is_none_or(|required| required.0 == cluster.0)
            && (0..3).all(|axis| shape.grid.0[axis].is_multiple_of(cluster.0[axis]))
            && (1..=self.max_cluster_blocks().into()).contains(&extent(cluster).count())
            && self.module.context.system.properties().has_clusters();
        ensure(is_valid, Status::INVALID_CLUSTER_SIZE).map(|()| Some(cluster))
    }

    /// How many clusters of so many `blocks` of `shape` fit on the device.
    pub(crate) fn cluster_occupancy(&self, shape: Shape, blocks: u64) -> Result<u32> {
        let each = self.occupancy(extent(shape.block).count() as u32, shape.shared_bytes)?;
        Ok(self.module.context.system.properties().cluster_occupancy(blocks, each))
    }

    fn static_shared_bytes(&self) -> Result<u32> {
        Ok(self.code()?.code().static_shared_bytes())
    }

    /// How many such blocks fit on a multiprocessor.
    pub(crate) fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        if threads > self.max_threads()? || shared_bytes > self.dynamic_limit()? as usize {
            return Ok(0);
        }
        let shared_bytes = self.static_shared_bytes()? + shared_bytes as u32;
        Ok(self.module.context.system.properties().occupancy(
            threads,
            shared_bytes,
            self.code()?.code().registers(),
        ))
    }

    /// Checks a launch, whose arguments are [packed](Self::pack).
    pub(crate) fn launch(
        self: &Arc<Self>,
        call: &Call,
        shape: Shape,
        arguments: Vec<u8>,
    ) -> Result<KernelLaunch> {
        self.check(call, shape)?;
        let (function, code) = (Arc::clone(self), self.code()?.clone());
        // Findings then name its variables, even if the host never asks for them. Shared ones are not found.
        self.first_launch.call_once(|| {
            code.code().variables().for_each(|symbol| _ = self.module.variable(call, symbol));
        });
        let (arguments, parameters) =
            (Arc::<[u8]>::from(arguments), self.signature.parameters.iter());
        let start = arguments.as_ptr().expose_provenance();
        let pointers = parameters.map(|parameter| start + parameter.offset as usize).collect();
        Ok(KernelLaunch { function, shape, arguments, pointers, code })
    }

    pub(crate) fn check(&self, call: &Call, shape: Shape) -> Result<()> {
        let is_within =
            |Dim3(axes), most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&axes[i]));
        let is_valid = is_within(shape.grid, MAX_GRID) && is_within(shape.block, MAX_BLOCK);
        let (grid, block) = (extent(shape.grid), extent(shape.block));
        ensure(is_valid && block.count() <= MAX_THREADS.into(), call.invalid_configuration())?;
        let declared = self.signature.max_block.map_or(u64::MAX, twinhal_ptx::Dim3::count);
        let is_as_declared = self.signature.required_block.is_none_or(|required| required == block);
        let is_valid = is_as_declared && block.count() <= declared;
        ensure(is_valid, Status::INVALID_VALUE)?;
        ensure(block.count() <= self.max_threads()?.into(), Status::LAUNCH_OUT_OF_RESOURCES)?;

        let (bytes, limit) = (shape.shared_bytes, self.dynamic_limit()?);
        if bytes > limit as usize && bytes <= self.highest_dynamic_limit()? as usize {
            let name = demangle::name(&self.signature.name);
            let what = format!(
                "kernel \"{name}\" is launched with {bytes} bytes of dynamic shared memory, and \
                 has opted in to only {limit}"
            );
            let help = "raise `cudaFuncAttributeMaxDynamicSharedMemorySize` before the launch";
            report::mistake(&call.site(), Some(self.code()?.code()), &what, help);
        }
        ensure(bytes <= limit as usize, Status::INVALID_VALUE)?;

        if let Some(blocks) = self.cluster(shape)?.map(|it| extent(it).count()) {
            let resident = u64::from(self.cluster_occupancy(shape, blocks)?) * blocks;
            ensure(
                !shape.is_cooperative || grid.count() <= resident,
                Status::COOPERATIVE_LAUNCH_TOO_LARGE,
            )?;
        }
        if shape.is_cooperative {
            let multiprocessors = self.module.context.system.properties().multiprocessors;
            let resident = self.occupancy(block.count() as u32, bytes)? * multiprocessors;
            ensure(grid.count() <= resident.into(), Status::COOPERATIVE_LAUNCH_TOO_LARGE)?;
        }
        Ok(())
    }

    /// Copies each argument to its parameter's offset.
    pub(crate) fn pack(&self, Arguments { pointers, extra }: Arguments) -> Result<Vec<u8>> {
        let parameters = &self.signature.parameters;
        let mut packed = vec![0; parameters.last().map_or(0, |it| it.offset + it.size) as usize];
        if !extra.is_null() {
            ensure(pointers.is_null(), Status::INVALID_VALUE)?;
            let buffer = buffer_in(extra)?.get(..packed.len()).ok_or(Status::INVALID_VALUE)?;
            packed.copy_from_slice(buffer);
            return Ok(packed);
        }
        for (parameter, pointer) in parameters.iter().zip(pointers.slice(parameters.len())?) {
            let bytes = pointer.slice(parameter.size as usize)?;
            packed[parameter.offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(packed)
    }
}

/// The buffer that `CU_LAUNCH_PARAM_BUFFER_POINTER` and `CU_LAUNCH_PARAM_BUFFER_SIZE` describe.
fn buffer_in<'a>(mut extra: In<In<c_void>>) -> Result<&'a [u8]> {
    let (mut start, mut length) = (In::NULL, 0);
    loop {
        match extra.get()?.address() {
            0 => return start.slice(length),
            1 => start = extra.at(1).get()?.cast(),
            2 => length = extra.at(1).get()?.cast().get()?,
            _ => return Err(Status::INVALID_VALUE),
        }
        extra = extra.at(2);
    }
}

fn extent(Dim3([x, y, z]): Dim3) -> twinhal_ptx::Dim3 {
    twinhal_ptx::Dim3 { x, y, z }
}

impl KernelLaunch {
    /// The address of an array with a pointer to each argument, which lasts as long as any clone.
    pub(crate) fn argument_pointers(&self) -> usize {
        self.pointers.as_ptr().expose_provenance()
    }

    pub(super) fn command(&self) -> Command {
        let Shape { grid, block, shared_bytes, is_cooperative, cluster, is_dependent } = self.shape;
        let mut launch =
            Launch::new(self.code.clone(), extent(grid), extent(block), &*self.arguments);
        (launch.shared_bytes, launch.cooperative) = (shared_bytes as u32, is_cooperative);
        launch.cluster = cluster.or(self.function.required_cluster()).map(extent);
        launch.dependent = is_dependent;
        launch.concurrent = true;
        if watch::is_needed() {
            // A GPU also takes the host's own address of registered memory.
            for word in launch.arguments.as_chunks_mut().0 {
                *word = Region::device_address(u64::from_le_bytes(*word)).to_le_bytes();
            }
        }
        Command::Launch(launch)
    }

    /// Adds the memory of the host's that it can reach.
    pub(super) fn add_uses(&self, uses: &mut Uses) {
        let is_pointer = |value| Region::of_pointer(value).is_some();
        if self.code.code().follows_pointers(&self.arguments, is_pointer) {
            return uses.add_everything();
        }
        let words = self.arguments.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let variables = self.function.module.managed_variables();
        uses.add_pointers(words.chain(variables.iter().map(|range| range.start)));
    }
}
