//! cuBLAS's handles, and what goes with no product.

use std::ffi::CStr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::entry::{EntryPoint, functions};
use crate::driver::{Context, LibraryKernel, Stream, Work};
use crate::ffi::{Api, Call, Handle, Object, Out, Registry, Result, Status, ensure};
use crate::math::Operation;

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cublasCreate_v2" | "cublasLtCreate" => create,
    "cublasDestroy_v2" => |_: &Call, blas: Handle<Blas>| blas.remove().map(drop),
    "cublasLtDestroy" => |_: &Call, blas: Handle<Blas>| blas.remove().map(drop).or(Err(Status::INVALID_VALUE)),
    "cublasGetVersion_v2" => |_: &Call, _: Handle<Blas>, version: Out<i32>| version.set(VERSION as i32),
    "cublasLtGetVersion" => |_: &Call| VERSION,
    "cublasGetStatusName" | "cublasLtGetStatusName" => describe::<0>,
    "cublasGetStatusString" | "cublasLtGetStatusString" => describe::<1>,
    "cublasSetStream_v2" => |_: &Call, blas, stream| change(blas, |it| it.stream = stream),
    "cublasGetStream_v2" => |_: &Call, blas, out: Out<_>| out.set(Settings::of(blas)?.stream),
    "cublasSetPointerMode_v2" => set_pointer_mode,
    "cublasGetPointerMode_v2" => |_: &Call, blas, out: Out<u32>| out.required()?.set(Settings::of(blas)?.has_device_pointers.into()),
    "cublasSetMathMode" => |_: &Call, blas, mode| change(blas, |it| it.math_mode = mode),
    "cublasGetMathMode" => |_: &Call, blas, out: Out<u32>| out.set(Settings::of(blas)?.math_mode),
    // Nothing here needs one.
    "cublasSetWorkspace_v2" => |_: &Call, blas| Settings::of(blas).map(drop),
};

const VERSION: usize = 130_000;

#[derive(Debug)]
pub(super) struct Blas(Mutex<Settings>);

#[derive(Clone, Debug)]
pub(super) struct Settings {
    context: Arc<Context>,
    pub stream: Handle<Stream>,
    /// Whether factors and scalar results are in device memory.
    pub has_device_pointers: bool,
    math_mode: u32,
}

impl Object for Blas {
    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Blas> = Registry::new();
        &ALL
    }
}

impl Settings {
    pub(super) fn of(blas: Handle<Blas>) -> Result<Self> {
        Ok(blas.get()?.0.lock().clone())
    }

    pub(super) fn allows_tf32(&self) -> bool {
        self.math_mode & 15 == 3 && super::has_tf32()
    }

    pub(super) fn submit(&self, call: &Call, work: impl Operation) -> Result<()> {
        let stream = call.stream(self.stream)?;
        ensure(
            stream.context.device.ordinal == self.context.device.ordinal,
            Status::LAUNCH_FAILED,
        )?;
        let (addresses, follows_pointers) = (work.addresses(), work.follows_pointers());
        let device = self.context.device.ordinal;
        let kernel = LibraryKernel { work: Arc::new(work), device, follows_pointers };
        stream.submit(call, Work::Library(kernel, addresses))
    }
}

fn create(call: &Call, blas: Out<Handle<Blas>>) -> Result<()> {
    let context = call.context().or(Err(Status::NOT_INITIALIZED))?;
    let settings =
        Settings { context, stream: Handle::NULL, has_device_pointers: false, math_mode: 0 };
    blas.set_with(|| Ok(Handle::create(|_| Blas(settings.into()))))
}

fn change(blas: Handle<Blas>, change: impl FnOnce(&mut Settings)) -> Result<()> {
    blas.get().map(|blas| change(&mut blas.0.lock()))
}

fn set_pointer_mode(_: &Call, blas: Handle<Blas>, mode: u32) -> Result<()> {
    ensure(mode <= 1, Status::INVALID_VALUE)?;
    change(blas, |it| it.has_device_pointers = mode == 1)
}

fn describe<const TEXT: usize>(_: &Call, code: u32) -> &'static CStr {
    Status::describe(Api::Blas, code).map_or(c"<unknown>", |texts| texts[TEXT])
}
