//! Turning the driver's statuses into errors, and noticing the ones that are fatal.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use twinhal::backend::library::Status;
use twinhal::{Error, ErrorKind, Fault, Result};

use super::sys::CUresult::{self, *};
use super::{Driver, callbacks};

// These came with CUDA 12.8, so cudarc's types for older versions lack them.
const CONTAINED: c_int = 226;
const TENSOR_MEMORY_LEAK: c_int = 721;

/// The statuses with which a kernel ends all use of the driver, and what the kernel did.
const FAULTS: &[(c_int, Fault, &str)] = &[
    (CUDA_ERROR_ILLEGAL_ADDRESS as c_int, Fault::IllegalAddress, "accessed an illegal address"),
    (
        CUDA_ERROR_INVALID_ADDRESS_SPACE as c_int,
        Fault::IllegalAddress,
        "used the wrong address space",
    ),
    (
        CUDA_ERROR_MISALIGNED_ADDRESS as c_int,
        Fault::MisalignedAddress,
        "accessed a misaligned address",
    ),
    (
        CUDA_ERROR_LAUNCH_FAILED as c_int,
        Fault::Trap,
        "trapped, or failed in a way that has no name",
    ),
    (CUDA_ERROR_ASSERT as c_int, Fault::Assertion, "failed an assertion"),
    (CUDA_ERROR_ILLEGAL_INSTRUCTION as c_int, Fault::Other, "executed an illegal instruction"),
    (CUDA_ERROR_INVALID_PC as c_int, Fault::Other, "jumped outside its code"),
    (CUDA_ERROR_HARDWARE_STACK_ERROR as c_int, Fault::Other, "overflowed or corrupted its stack"),
    (CUDA_ERROR_LAUNCH_TIMEOUT as c_int, Fault::Other, "ran past the display's time limit"),
    (CONTAINED, Fault::Other, "met a hardware error, or made an invalid access to a peer"),
    (TENSOR_MEMORY_LEAK, Fault::Other, "exited without freeing its tensor memory"),
];

/// Any status that is in neither table is [`ErrorKind::Backend`].
const KINDS: &[(ErrorKind, &[CUresult])] = &[
    (ErrorKind::OutOfMemory, &[CUDA_ERROR_OUT_OF_MEMORY]),
    (ErrorKind::NotFound, &[CUDA_ERROR_NOT_FOUND]),
    (
        ErrorKind::InvalidModule,
        &[
            CUDA_ERROR_INVALID_IMAGE,
            CUDA_ERROR_INVALID_PTX,
            CUDA_ERROR_INVALID_SOURCE,
            CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND,
        ],
    ),
    (
        ErrorKind::IncompatibleModule,
        &[CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION],
    ),
    (
        ErrorKind::InvalidLaunch,
        &[
            CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
            CUDA_ERROR_INVALID_CLUSTER_SIZE,
        ],
    ),
    (
        ErrorKind::Unsupported,
        &[
            CUDA_ERROR_NOT_SUPPORTED,
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
            CUDA_ERROR_TOO_MANY_PEERS,
            CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
            CUDA_ERROR_JIT_COMPILATION_DISABLED,
        ],
    ),
    (ErrorKind::Unavailable, &[CUDA_ERROR_DEVICE_UNAVAILABLE, CUDA_ERROR_DEVICE_NOT_LICENSED]),
    (
        ErrorKind::DeviceLost,
        &[
            CUDA_ERROR_DEINITIALIZED,
            CUDA_ERROR_CONTEXT_IS_DESTROYED,
            CUDA_ERROR_ECC_UNCORRECTABLE,
            CUDA_ERROR_NVLINK_UNCORRECTABLE,
            CUDA_ERROR_EXTERNAL_DEVICE,
            CUDA_ERROR_MPS_CLIENT_TERMINATED,
        ],
    ),
];

#[inline]
pub(crate) fn is(status: Status, expected: CUresult) -> bool {
    status.code == expected as c_int
}

impl Driver {
    #[inline]
    pub(crate) fn check(&self, status: Status) -> Result<()> {
        status.check(|status| self.explain(status))
    }

    /// Makes a call that has one output, and returns that.
    #[inline]
    pub(crate) fn fetch<T: Default>(&self, call: impl FnOnce(*mut T) -> Status) -> Result<T> {
        let mut output = T::default();
        self.check(call(&raw mut output)).map(|()| output)
    }

    /// Whether work has finished, from the status of a query.
    #[inline]
    pub(crate) fn finished(&self, status: Status) -> Result<bool> {
        if is(status, CUDA_ERROR_NOT_READY) { Ok(false) } else { self.check(status).map(|()| true) }
    }

    #[cold]
    fn explain(&self, status: Status) -> Error {
        let error = match FAULTS.iter().find(|&&(code, ..)| status.code == code) {
            Some(&(_, fault, cause)) => self
                .name(status, Error::kernel_fault(fault, format!("a kernel {cause}")))
                .with_help("run the program on the simulator to find the kernel and its line"),
            None => {
                let listed = KINDS.iter().find(|(_, codes)| codes.iter().any(|&c| is(status, c)));
                self.describe(listed.map_or(ErrorKind::Backend, |&(kind, _)| kind), status)
            }
        };
        if error.kind() != ErrorKind::DeviceLost {
            return error;
        }
        let first = self.lost.get_or_init(|| error).clone();
        callbacks::abandon_all();
        first
    }

    /// An error of `kind`, in the driver's own words.
    pub(crate) fn describe(&self, kind: ErrorKind, status: Status) -> Error {
        // SAFETY: the driver writes one pointer.
        let words = static_text(|text| unsafe { self.cuGetErrorString(status.code, text) });
        let message = format!("{} failed: {}", status.function, words.unwrap_or("unknown status"));
        self.name(status, Error::new(kind, message))
    }

    fn name(&self, status: Status, error: Error) -> Error {
        // SAFETY: the driver writes one pointer.
        let name = static_text(|name| unsafe { self.cuGetErrorName(status.code, name) });
        error.with_native(status.code.into(), name.unwrap_or("CUresult"))
    }
}

fn static_text(get: impl FnOnce(*mut *const c_char) -> Status) -> Option<&'static str> {
    let mut text = ptr::null();
    let found = get(&raw mut text).code == 0 && !text.is_null();
    // SAFETY: the driver's names and descriptions are C strings in a library that stays loaded.
    found.then(|| unsafe { CStr::from_ptr(text) })?.to_str().ok()
}
