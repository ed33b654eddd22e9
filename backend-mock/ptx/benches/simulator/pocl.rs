//! Timing a launch on PoCL, through the OpenCL loader.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::Result;
use crate::timing::{median, timed};
use crate::workload::{Parameter, Workload};

type Handle = *mut c_void;

const NULL: Handle = null_mut();
const PLATFORM_NAME: u32 = 0x902;
const DEVICE_TYPE_CPU: u64 = 2;
const MEM_READ_WRITE: u64 = 1;
const BLOCKING: u32 = 1;

/// Calls a function of OpenCL's that gives a status or, after `new`, a handle. The arguments must be
/// those of its declaration.
macro_rules! call {
    (@ $library:expr, $name:ident($($argument:expr),*) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($(call!(@ type $argument)),*) -> $result>(
            stringify!($name),
        )?($($argument),*)
    };
    (@ type $argument:expr) => { _ };
    ($library:expr, new $name:ident($($argument:expr),*)) => {{
        let mut status = 0;
        let handle = call!(@ $library, $name($($argument,)* &raw mut status) -> Handle);
        check(stringify!($name), status).map(|()| handle)?
    }};
    ($library:expr, $name:ident($($argument:expr),*)) => {
        check(stringify!($name), call!(@ $library, $name($($argument),*) -> i32))?
    };
}

fn check(function: &str, status: i32) -> Result {
    if status == 0 { Ok(()) } else { Err(format!("{function} has failed with {status}").into()) }
}

pub(crate) struct Pocl {
    library: Library,
    context: Handle,
    queue: Handle,
    program: Handle,
}

impl Pocl {
    pub(crate) fn open() -> Result<Self> {
        let source = include_str!("kernels.cl");
        // SAFETY: the calls have the types of OpenCL 1.2, and each pointer is good for its length.
        unsafe {
            let library = Library::new("libOpenCL.so.1")?;
            let (mut platforms, mut device) = ([NULL; 8], NULL);
            call!(library, clGetPlatformIDs(8_u32, platforms.as_mut_ptr(), NULL));
            for platform in platforms.into_iter().filter(|platform| !platform.is_null()) {
                let mut name = [0_u8; 256];
                let (length, start) = (name.len(), name.as_mut_ptr());
                call!(library, clGetPlatformInfo(platform, PLATFORM_NAME, length, start, NULL));
                if name.starts_with(b"Portable Computing Language") {
                    let first = &raw mut device;
                    call!(library, clGetDeviceIDs(platform, DEVICE_TYPE_CPU, 1_u32, first, NULL));
                }
            }
            let context =
                call!(library, new clCreateContext(NULL, 1_u32, &raw const device, NULL, NULL));
            let queue = call!(library, new clCreateCommandQueue(context, device, 0_u64));
            let (texts, lengths) = ([source.as_ptr()], [source.len()]);
            let (texts, lengths) = (texts.as_ptr(), lengths.as_ptr());
            let program =
                call!(library, new clCreateProgramWithSource(context, 1_u32, texts, lengths));
            call!(library, clBuildProgram(program, 0_u32, NULL, NULL, NULL, NULL));
            Ok(Self { library, context, queue, program })
        }
    }

    /// The median seconds of the launch once it is compiled, and all that it writes.
    pub(crate) fn run(&self, workload: &Workload) -> Result<(f64, Vec<u8>)> {
        let &Self { ref library, context, queue, program } = self;
        let name = CString::new(workload.kernel)?;
        let block = workload.block.map(|axis| axis as usize);
        let all = [0, 1].map(|axis| workload.grid[axis] as usize * block[axis]);
        // SAFETY: as above, and each workload's sizes keep its kernel inside its buffers.
        unsafe {
            let kernel = call!(library, new clCreateKernel(program, name.as_ptr()));
            let mut buffers = Vec::new();
            for (index, parameter) in (0_u32..).zip(&workload.parameters) {
                if let Some(value) = parameter.value() {
                    call!(library, clSetKernelArg(kernel, index, value.len(), value.as_ptr()));
                    continue;
                }
                let bytes = parameter.buffer_bytes();
                let buffer =
                    call!(library, new clCreateBuffer(context, MEM_READ_WRITE, bytes, NULL));
                call!(
                    library,
                    clSetKernelArg(kernel, index, size_of::<Handle>(), &raw const buffer)
                );
                buffers.push((buffer, parameter));
            }
            let launch = || -> Result<f64> {
                for &(buffer, parameter) in &buffers {
                    if let Parameter::Input(data) | Parameter::Updated(data) = parameter {
                        let (length, start) = (data.len(), data.as_ptr());
                        call!(
                            library,
                            clEnqueueWriteBuffer(
                                queue, buffer, BLOCKING, 0_usize, length, start, 0_u32, NULL, NULL
                            )
                        );
                    }
                }
                let (origin, all, block) = (null::<usize>(), all.as_ptr(), block.as_ptr());
                let (seconds, ()) = timed(|| {
                    call!(
                        library,
                        clEnqueueNDRangeKernel(
                            queue, kernel, 2_u32, origin, all, block, 0_u32, NULL, NULL
                        )
                    );
                    call!(library, clFinish(queue));
                    Ok(())
                })?;
                Ok(seconds)
            };
            launch()?;
            let (seconds, mut written) = (median(launch)?, Vec::new());
            for (buffer, parameter) in buffers {
                if parameter.is_written() {
                    let mut bytes = vec![0_u8; parameter.buffer_bytes()];
                    let (length, start) = (bytes.len(), bytes.as_mut_ptr());
                    call!(
                        library,
                        clEnqueueReadBuffer(
                            queue, buffer, BLOCKING, 0_usize, length, start, 0_u32, NULL, NULL
                        )
                    );
                    written.append(&mut bytes);
                }
                call!(library, clReleaseMemObject(buffer));
            }
            call!(library, clReleaseKernel(kernel));
            Ok((seconds, written))
        }
    }
}
