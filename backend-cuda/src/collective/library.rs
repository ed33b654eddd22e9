//! Loading NCCL, and understanding its answers. The declarations follow `nccl.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr;

use parking_lot::Mutex;
use twinhal::backend::library::{Library, Status, entry_points};
use twinhal::collective::{Reduction, UniqueId};
use twinhal::dtype::Dtype;
use twinhal::{Error, ErrorKind, Result, Version};

use crate::driver::sys::CUstream;

pub(super) type Comm = *mut c_void;

/// The first that can split a communicator.
const OLDEST: Version = Version::new(2, 18);
pub(super) const IN_PROGRESS: c_int = 7;
pub(super) const UINT8: c_int = 1;

static LOADED: Mutex<Vec<(Vec<PathBuf>, &'static Nccl)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Id(pub(super) [u8; UniqueId::BYTES]);

/// `ncclConfig_t` as it was in the oldest version. NCCL gives later fields their defaults.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cluster_size_and_blocks: [c_int; 3],
    net_name: *const c_char,
    split_share: c_int,
}

impl Config {
    pub(super) fn new(is_blocking: bool) -> Self {
        Self {
            size: size_of::<Self>(),
            magic: 0xcafe_beef,
            version: OLDEST.major * 10_000 + OLDEST.minor * 100,
            blocking: is_blocking.into(),
            cluster_size_and_blocks: [c_int::MIN; 3],
            net_name: ptr::null(),
            split_share: 0,
        }
    }
}

entry_points! {
    pub(super) struct Nccl {
        required {
            fn ncclGetErrorString(code: c_int) -> *const c_char;
            fn ncclGetUniqueId(id: *mut Id);
            fn ncclCommInitRankConfig(comm: *mut Comm, ranks: c_int, id: Id, rank: c_int, config: *mut Config);
            fn ncclCommSplit(comm: Comm, color: c_int, key: c_int, new: *mut Comm, config: *mut Config);
            fn ncclCommGetAsyncError(comm: Comm, code: *mut c_int);
            fn ncclCommDestroy(comm: Comm);
            fn ncclCommAbort(comm: Comm);
            fn ncclGroupStart();
            fn ncclGroupEnd();
            fn ncclAllReduce(from: u64, to: u64, count: usize, dtype: c_int, reduction: c_int, comm: Comm, stream: CUstream);
            fn ncclReduceScatter(from: u64, to: u64, count: usize, dtype: c_int, reduction: c_int, comm: Comm, stream: CUstream);
            fn ncclReduce(from: u64, to: u64, count: usize, dtype: c_int, reduction: c_int, root: c_int, comm: Comm, stream: CUstream);
            fn ncclAllGather(from: u64, to: u64, count: usize, dtype: c_int, comm: Comm, stream: CUstream);
            fn ncclBroadcast(from: u64, to: u64, count: usize, dtype: c_int, root: c_int, comm: Comm, stream: CUstream);
            fn ncclSend(from: u64, count: usize, dtype: c_int, peer: c_int, comm: Comm, stream: CUstream);
            fn ncclRecv(to: u64, count: usize, dtype: c_int, peer: c_int, comm: Comm, stream: CUstream);
        }
        optional {
            fn ncclCommRevoke(comm: Comm, flags: c_int);
        }
    }
}

impl Nccl {
    /// The library in `directories`. Fails with `Unsupported` if there is none that is fit.
    pub(super) fn load(directories: &[PathBuf]) -> Result<&'static Self> {
        let mut loaded = LOADED.lock();
        if let Some((_, nccl)) = loaded.iter().find(|(known, _)| known == directories) {
            return Ok(nccl);
        }
        // SAFETY: the table has the signatures of `nccl.h`.
        let nccl = unsafe { Self::resolve(open(directories)?.0) }.map_err(absent)?;
        let nccl = Box::leak(Box::new(nccl));
        loaded.push((directories.to_vec(), nccl));
        Ok(nccl)
    }

    /// A call that is still in progress has not failed.
    #[inline]
    pub(super) fn check(&self, status: Status) -> Result<()> {
        if matches!(status.code, 0 | IN_PROGRESS) { Ok(()) } else { Err(self.describe(status)) }
    }

    /// Whether no call of `comm` is in progress. Fails if one has failed, or its connections have.
    ///
    /// # Safety
    /// `comm` is live.
    pub(super) unsafe fn is_settled(&self, comm: Comm) -> Result<bool> {
        let mut code = 0;
        // SAFETY: the caller vouches for `comm`, and NCCL writes one integer.
        self.check(unsafe { self.ncclCommGetAsyncError(comm, &mut code) })?;
        self.check(Status::new("NCCL", code)).map(|()| code == 0)
    }

    #[cold]
    fn describe(&self, Status { function, code, .. }: Status) -> Error {
        const NAMES: [&str; 6] = [
            "ncclUnhandledCudaError",
            "ncclSystemError",
            "ncclInternalError",
            "ncclInvalidArgument",
            "ncclInvalidUsage",
            "ncclRemoteError",
        ];
        // SAFETY: NCCL has a static text for any code.
        let text = unsafe { CStr::from_ptr(self.ncclGetErrorString(code)) }.to_string_lossy();
        let name = NAMES.get((code as usize).wrapping_sub(1)).unwrap_or(&"ncclResult_t");
        Error::new(ErrorKind::Communication, format!("{function} has failed: {text}"))
            .with_native(code.into(), *name)
            .with_help("look for a rank that has ended, and set NCCL_DEBUG=WARN for NCCL's reasons")
    }
}

/// The version of the NCCL in `directories`.
pub(crate) fn version_in(directories: &[PathBuf]) -> Result<Version> {
    open(directories).map(|(_, version)| version)
}

fn open(directories: &[PathBuf]) -> Result<(Library, Version)> {
    const SYMBOL: &str = "ncclGetVersion";
    // SAFETY: a library of this name is NCCL.
    let library =
        unsafe { Library::open("NCCL", &["libnccl.so.2"], directories) }.map_err(absent)?;
    // SAFETY: this is the signature in `nccl.h`.
    let get = unsafe { library.find::<unsafe extern "C" fn(*mut c_int) -> c_int>(SYMBOL) };
    let get = get.ok_or_else(|| library.lacks(ErrorKind::Unsupported, SYMBOL))?;
    let mut number = 0;
    // SAFETY: NCCL writes one integer.
    unsafe { get(&mut number) };
    let unit = if number < 10_000 { 1000 } else { 10_000 };
    let version = Version::new(number as u32 / unit, number as u32 % unit / 100);
    if version < OLDEST {
        let file = library.file_of(SYMBOL);
        let message = format!("NCCL ({}) is {version}, and {OLDEST} is needed", file.display());
        return Err(absent(Error::new(ErrorKind::Unsupported, message)));
    }
    Ok((library, version))
}

/// The device works without it.
fn absent(cause: Error) -> Error {
    Error::new(ErrorKind::Unsupported, cause.message()).with_help(
        "install NCCL, such as PyPI's nvidia-nccl-cu13, and put its directory on LD_LIBRARY_PATH",
    )
}

/// The `ncclDataType_t` and `ncclRedOp_t` of a reduction.
#[inline]
pub(super) fn arithmetic(dtype: Dtype, reduction: Reduction) -> Option<(c_int, c_int)> {
    use Dtype::*;
    use Reduction::*;
    let dtype =
        [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16].iter().position(|&it| it == dtype);
    let reduction = [Sum, Product, Max, Min, Average].iter().position(|&it| it == reduction);
    Some((dtype? as c_int, reduction? as c_int))
}
