//! The source of a fake `libcuda.so.1`, whose device memory is host memory and whose work is done
//! at once. Like a fractional vGPU it has no memory pools, and it is also a cuFile that cannot start.
//! `fake.rs` appends a line for each entry point, which calls [`dispatch`].

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_void, CStr};
use std::sync::Mutex;

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const CU_FILE_DRIVER_NOT_INITIALIZED: i32 = 5001;
const MEMORY_POOLS_SUPPORTED: i32 = 115;
const MEMORY: usize = 1 << 30;
/// What a kernel's address for pinned memory has that the host's lacks.
const MAPPED: usize = 1 << 60;
const PRIMARY_CONTEXT: usize = 0xC0;

struct Script {
    calls: Vec<&'static str>,
    /// By entry point: how many more calls succeed, and the status after that.
    failures: BTreeMap<String, (u32, i32)>,
    version: i32,
    devices: i32,
    allocations: BTreeMap<usize, usize>,
    /// Whether uploads read their sources only at the next download, and those that have yet to.
    reads_late: bool,
    uploads: Vec<[usize; 3]>,
}

impl Script {
    fn free_bytes(&self) -> usize {
        MEMORY - self.allocations.values().sum::<usize>()
    }
}

static SCRIPT: Mutex<Script> = Mutex::new(Script {
    calls: Vec::new(),
    failures: BTreeMap::new(),
    version: 12040,
    devices: 1,
    allocations: BTreeMap::new(),
    reads_late: false,
    uploads: Vec::new(),
});

static ARGUMENTS: Mutex<Vec<[usize; 4]>> = Mutex::new(Vec::new());
static RANGES: Mutex<String> = Mutex::new(String::new());

thread_local!(static CURRENT: Cell<usize> = const { Cell::new(0) });

unsafe extern "C" {
    fn close(descriptor: i32) -> i32;
    fn aligned_alloc(alignment: usize, bytes: usize) -> *mut c_void;
}

#[no_mangle]
unsafe extern "C" fn fake_calls(prefix: *const c_char) -> usize {
    let prefix = CStr::from_ptr(prefix).to_str().unwrap();
    SCRIPT.lock().unwrap().calls.iter().filter(|name| name.starts_with(prefix)).count()
}

#[no_mangle]
unsafe extern "C" fn fake_fail(name: *const c_char, successes: u32, status: i32) {
    let name = CStr::from_ptr(name).to_str().unwrap().to_owned();
    SCRIPT.lock().unwrap().failures.insert(name, (successes, status));
}

#[no_mangle]
extern "C" fn fake_machine(version: i32, devices: i32) {
    let mut script = SCRIPT.lock().unwrap();
    (script.version, script.devices) = (version, devices);
}

#[no_mangle]
extern "C" fn fake_read_uploads_late() {
    SCRIPT.lock().unwrap().reads_late = true;
}

#[no_mangle]
extern "C" fn fake_calls_with(argument: usize) -> usize {
    ARGUMENTS.lock().unwrap().iter().filter(|arguments| arguments.contains(&argument)).count()
}

#[no_mangle]
unsafe extern "C" fn fake_ranges(len: *mut usize) -> *const u8 {
    let ranges = RANGES.lock().unwrap();
    *len = ranges.len();
    ranges.as_ptr()
}

/// The fake is also a profiler. The numbers are those of `nvtxTypes.h`.
#[no_mangle]
unsafe extern "C" fn InitializeInjectionNvtx2(table: extern "C" fn(u32) -> *const Callbacks) -> i32 {
    unsafe extern "C" fn push(label: *const c_char) -> i32 {
        *RANGES.lock().unwrap() += &format!("({}", CStr::from_ptr(label).to_str().unwrap());
        0
    }
    extern "C" fn pop() -> i32 {
        RANGES.lock().unwrap().push(')');
        0
    }
    let (mut slots, mut len) = (std::ptr::null(), 0);
    assert_eq!((((*table(1)).1)(1, &mut slots, &mut len), len), (1, 16));
    (**slots.add(9), **slots.add(11)) = (push as *const (), pop as *const ());
    1
}

#[repr(C)]
struct Callbacks(usize, extern "C" fn(u32, *mut *const *mut *const (), *mut u32) -> i32);

/// Every argument that matters here is an integer or a pointer among the first four.
unsafe fn dispatch(name: &'static str, [a, b, c, d]: [usize; 4]) -> i32 {
    let mut script = SCRIPT.lock().unwrap();
    script.calls.push(name);
    ARGUMENTS.lock().unwrap().push([a, b, c, d]);
    match script.failures.get_mut(name) {
        Some((0, status)) => return *status,
        Some((successes, _)) => *successes -= 1,
        None => {}
    }
    if name == "cuMemcpyDtoHAsync_v2" {
        for [to, from, bytes] in script.uploads.drain(..) {
            (to as *mut u8).copy_from(from as *const u8, bytes);
        }
    }
    let (integer, pointer) = (a as *mut i32, a as *mut usize);
    match name {
        "cuDriverGetVersion" => *integer = script.version,
        "cuDeviceGetCount" => *integer = script.devices,
        "cuDeviceGet" => *integer = 0,
        "cuDeviceGetName" => (a as *mut [u8; 5]).write(*b"Fake\0"),
        "cuDeviceGetAttribute" if b as i32 == MEMORY_POOLS_SUPPORTED => *integer = 0,
        // The kernel requires no cluster.
        "cuFuncGetAttribute" if (10..=13).contains(&(b as u32)) => *integer = 0,
        "cuDeviceGetAttribute" | "cuFuncGetAttribute" => *integer = 1024,
        "cuDeviceTotalMem_v2" => *pointer = MEMORY,
        "cuDevicePrimaryCtxRetain" => *pointer = PRIMARY_CONTEXT,
        "cuCtxGetCurrent" => *pointer = CURRENT.get(),
        "cuStreamGetCtx" => *(b as *mut usize) = PRIMARY_CONTEXT,
        "cuCtxSetCurrent" => CURRENT.set(a),
        "cuModuleLoadDataEx" | "cuLaunchKernelEx" if script.free_bytes() == 0 => return OUT_OF_MEMORY,
        "cuStreamCreateWithPriority"
        | "cuEventCreate"
        | "cuModuleLoadDataEx"
        | "cuModuleGetFunction" => *pointer = script.calls.len(),
        "cuMemAlloc_v2" if b > script.free_bytes() => return OUT_OF_MEMORY,
        "cuMemAlloc_v2" | "cuMemHostAlloc" => {
            *pointer = aligned_alloc(256, b.next_multiple_of(256)) as usize;
            if name == "cuMemAlloc_v2" {
                script.allocations.insert(*pointer, b);
            }
        }
        "cuMemFree_v2" => _ = script.allocations.remove(&a).unwrap(),
        "cuMemGetInfo_v2" => *pointer = script.free_bytes(),
        "cuMemHostGetDevicePointer_v2" => *pointer = b | MAPPED,
        "cuLaunchKernelEx" if d != 0 => {
            let arguments = *(d as *const *const usize).add(1);
            ARGUMENTS.lock().unwrap().push([*arguments, 0, 0, 0]);
        }
        "cuMemcpyHtoDAsync_v2" if script.reads_late => script.uploads.push([a, b, c]),
        "cuMemcpyHtoDAsync_v2" | "cuMemcpyDtoHAsync_v2" | "cuMemcpyDtoDAsync_v2" => {
            (a as *mut u8).copy_from(b as *const u8, c);
        }
        "cuCoredumpGetAttribute" => {
            *(b as *mut bool) = std::env::var_os("CUDA_ENABLE_COREDUMP_ON_EXCEPTION").is_some();
        }
        "cuFileGetVersion" => *integer = 1150,
        "cuFileDriverOpen" => {
            close(0);
            return CU_FILE_DRIVER_NOT_INITIALIZED;
        }
        // Every kernel has one parameter, a pointer.
        "cuFuncGetParamInfo" if b == 0 => (*(c as *mut usize), *(d as *mut usize)) = (0, 8),
        "cuFuncGetParamInfo" | "cuGetErrorName" | "cuGetErrorString" => return INVALID_VALUE,
        _ => {}
    }
    0
}
