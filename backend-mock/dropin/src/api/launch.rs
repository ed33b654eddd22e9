//! Launching kernels.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

use super::entry::{EntryPoint, functions};
use super::registration::resolve;
use crate::driver::{Arguments, Capture, Shape, Stream, Work};
use crate::ffi::{Call, Dim3, Handle, In, Out, Result, Status, ensure, unsupported};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuLaunchKernel" => driver_launch,
    "cuLaunchCooperativeKernel" => driver_launch_cooperative,
    "cuLaunchKernelEx" => driver_launch_with_attributes,
    "cudaLaunchKernel" | "cudaLaunchKernel@12" | "__cudaLaunchKernel" => runtime_launch::<false>,
    "cudaLaunchCooperativeKernel" => runtime_launch::<true>,
    "cudaLaunchKernelExC" | "cudaLaunchKernelExC@12" => runtime_launch_with_attributes,
    "__cudaPushCallConfiguration" => push_configuration,
    "__cudaPopCallConfiguration" => pop_configuration,
};

/// A `cudaLaunchConfig_t`, or with `Bytes` as `u32` a `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Configuration<Bytes> {
    grid: Dim3,
    block: Dim3,
    shared_bytes: Bytes,
    stream: Handle<Stream>,
    attributes: In<Attribute>,
    attribute_count: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    number: u32,
    value: AttributeValue,
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct AttributeValue(pub [u32; 16]);

impl AttributeValue {
    pub(super) fn apply(self, number: u32, shape: &mut Shape) -> Result<()> {
        match number {
            2 => shape.is_cooperative = self.0[0] != 0,
            4 => {
                shape.cluster =
                    Some(Dim3([self.0[0], self.0[1], self.0[2]])).filter(|it| it.0 != [0; 3])
            }
            6 => shape.is_dependent = self.0[0] != 0,
            7 => return Err(unsupported("`cudaLaunchAttributeProgrammaticEvent`")),
            12 => return Err(unsupported("`cudaLaunchAttributeLaunchCompletionEvent`")),
            13 => return Err(unsupported("`cudaLaunchAttributeDeviceUpdatableKernelNode`")),
            // Hints.
            0 | 1 | 3 | 5 | 8..=11 | 14 | 16 => {}
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }
}

impl<Bytes: Copy + Into<u64>> Configuration<Bytes> {
    pub(super) fn shape(&self) -> Result<Shape> {
        let mut shape = Shape::new(self.grid, self.block, self.shared_bytes.into() as usize);
        for Attribute { number, value } in self.attributes.slice(self.attribute_count as usize)? {
            value.apply(*number, &mut shape)?;
        }
        Ok(shape)
    }

    fn new(grid: Dim3, block: Dim3, shared_bytes: Bytes, stream: Handle<Stream>) -> Self {
        Self { grid, block, shared_bytes, stream, attributes: In::NULL, attribute_count: 0 }
    }
}

fn launch<Bytes: Copy + Into<u64>>(
    call: &Call,
    configuration: Configuration<Bytes>,
    function: usize,
    arguments: Arguments,
    is_cooperative: bool,
) -> Result<()> {
    let stream = call.stream(configuration.stream)?;
    let capture = Capture::position_of(&stream)?.map(|position| position.capture);
    let check = || {
        let mut shape = configuration.shape()?;
        shape.is_cooperative |= is_cooperative;
        // The runtime launches on the current device, whichever the stream is of.
        let function = resolve(&call.context().unwrap_or(stream.context.clone()), function)?;
        ensure(function.module.context.id == stream.context.id, Status::INVALID_HANDLE)?;
        function.launch(call, shape, function.pack(arguments)?)
    };
    let launch = check().map_err(|status| capture.map_or(status, |it| it.fail(status)))?;
    stream.submit(call, Work::Kernel(launch))
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn driver_launch(
    call: &Call,
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle<Stream>,
    pointers: In<In<u8>>,
    extra: In<In<c_void>>,
) -> Result<()> {
    let (grid, block) = (Dim3([grid_x, grid_y, grid_z]), Dim3([block_x, block_y, block_z]));
    let arguments = Arguments { pointers, extra };
    launch(call, Configuration::new(grid, block, shared_bytes, stream), function, arguments, false)
}

#[allow(clippy::too_many_arguments, reason = "the header's")]
fn driver_launch_cooperative(
    call: &Call,
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle<Stream>,
    pointers: In<In<u8>>,
) -> Result<()> {
    let (grid, block) = (Dim3([grid_x, grid_y, grid_z]), Dim3([block_x, block_y, block_z]));
    let arguments = Arguments { pointers, extra: In::NULL };
    launch(call, Configuration::new(grid, block, shared_bytes, stream), function, arguments, true)
}

fn driver_launch_with_attributes(
    call: &Call,
    configuration: In<Configuration<u32>>,
    function: usize,
    pointers: In<In<u8>>,
    extra: In<In<c_void>>,
) -> Result<()> {
    launch(call, configuration.get()?, function, Arguments { pointers, extra }, false)
}

fn runtime_launch<const IS_COOPERATIVE: bool>(
    call: &Call,
    function: usize,
    grid: Dim3,
    block: Dim3,
    pointers: In<In<u8>>,
    shared_bytes: u64,
    stream: Handle<Stream>,
) -> Result<()> {
    let arguments = Arguments { pointers, extra: In::NULL };
    launch(
        call,
        Configuration::new(grid, block, shared_bytes, stream),
        function,
        arguments,
        IS_COOPERATIVE,
    )
}

fn runtime_launch_with_attributes(
    call: &Call,
    configuration: In<Configuration<u64>>,
    function: usize,
    pointers: In<In<u8>>,
) -> Result<()> {
    launch(call, configuration.get()?, function, Arguments { pointers, extra: In::NULL }, false)
}

thread_local! {
    /// Launches nest when the arguments of one make another. It has no destructor, as the program's own
    /// may run later and launch. So it keeps no spare room, which would leak.
    static PUSHED: ManuallyDrop<RefCell<Vec<Configuration<u64>>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

fn push_configuration(
    _: &Call,
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: Handle<Stream>,
) -> Result<()> {
    PUSHED.with(|pushed| {
        pushed.borrow_mut().push(Configuration::new(grid, block, shared_bytes, stream))
    });
    Ok(())
}

fn pop_configuration(
    _: &Call,
    grid: Out<Dim3>,
    block: Out<Dim3>,
    shared_bytes: Out<u64>,
    stream: Out<Handle<Stream>>,
) -> Result<()> {
    let pop = |all: &mut Vec<_>| (all.pop(), all.shrink_to_fit()).0;
    let pushed =
        PUSHED.with(|all| pop(&mut all.borrow_mut())).ok_or(Status::MISSING_CONFIGURATION)?;
    grid.set(pushed.grid).and(block.set(pushed.block))?;
    shared_bytes.set(pushed.shared_bytes).and(stream.set(pushed.stream))
}
