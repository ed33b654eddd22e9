//! cuRAND's host interface, for its default generator.

use std::sync::Arc;

use parking_lot::Mutex;

use super::entry::{EntryPoint, functions};
use crate::driver::memory::{Region, Staged};
use crate::driver::{Capture, LibraryKernel, Stream, Work};
use crate::ffi::{Call, Handle, Object, Out, Registry, Result, Status, ensure, unsupported};
use crate::math::Element::{F32, F64};
use crate::math::{Distribution, Element, Xorwow};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "curandCreateGenerator" => create::<false>,
    "curandCreateGeneratorHost" => create::<true>,
    "curandDestroyGenerator" => |_: &Call, generator: Handle<Generator>| generator.remove().map(drop),
    "curandGetVersion" => |_: &Call, version: Out<i32>| version.set(10_400),
    "curandSetStream" => |_: &Call, generator, stream| change(generator, |it| it.stream = stream),
    "curandSetPseudoRandomGeneratorSeed" => |_: &Call, generator, seed| change(generator, |it| (it.seed, it.state) = (seed, None)),
    "curandSetGeneratorOffset" => |_: &Call, generator, offset| change(generator, |it| (it.offset, it.state) = (offset, None)),
    "curandGenerateSeeds" => |_: &Call, generator| change(generator, |it| _ = it.state()),
    "curandGenerate" => |call: &Call, generator, to, count| generate(call, generator, to, count, Distribution::Integers),
    "curandGenerateUniform" => |call: &Call, generator, to, count| generate(call, generator, to, count, Distribution::Uniform(F32)),
    "curandGenerateUniformDouble" => |call: &Call, generator, to, count| generate(call, generator, to, count, Distribution::Uniform(F64)),
    "curandGenerateNormal" => normal::<f32, false>,
    "curandGenerateNormalDouble" => normal::<f64, false>,
    "curandGenerateLogNormal" => normal::<f32, true>,
    "curandGenerateLogNormalDouble" => normal::<f64, true>,
};

#[derive(Debug)]
struct Generator(Mutex<Settings>);

#[derive(Debug)]
struct Settings {
    is_on_host: bool,
    stream: Handle<Stream>,
    seed: u64,
    offset: u64,
    /// It is made when it is first needed.
    state: Option<Xorwow>,
}

impl Object for Generator {
    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Generator> = Registry::new();
        &ALL
    }
}

impl Settings {
    fn state(&mut self) -> &mut Xorwow {
        self.state.get_or_insert_with(|| Xorwow::new(self.seed, self.offset))
    }
}

fn create<const IS_ON_HOST: bool>(
    _: &Call,
    generator: Out<Handle<Generator>>,
    kind: u32,
) -> Result<()> {
    ensure(!generator.is_null(), Status::NOT_INITIALIZED)?;
    if !matches!(kind, 100 | 101) {
        return Err(unsupported(format_args!("cuRAND's generator of type {kind}")));
    }
    let settings =
        Settings { is_on_host: IS_ON_HOST, stream: Handle::NULL, seed: 0, offset: 0, state: None };
    generator.set_with(|| Ok(Handle::create(|_| Generator(settings.into()))))
}

fn change(generator: Handle<Generator>, change: impl FnOnce(&mut Settings)) -> Result<()> {
    generator.get().map(|generator| change(&mut generator.0.lock()))
}

fn normal<T: Into<f64>, const IS_LOGARITHMIC: bool>(
    call: &Call,
    generator: Handle<Generator>,
    to: Out<u8>,
    count: usize,
    mean: T,
    deviation: T,
) -> Result<()> {
    ensure(count.is_multiple_of(2), Status::LENGTH_NOT_MULTIPLE)?;
    let (element, mean, deviation) = (Element::of::<T>(), mean.into(), deviation.into());
    generate(
        call,
        generator,
        to,
        count,
        Distribution::Normal { element, mean, deviation, is_logarithmic: IS_LOGARITHMIC },
    )
}

/// The numbers are made now, and reach the device in the stream's order.
fn generate(
    call: &Call,
    generator: Handle<Generator>,
    to: Out<u8>,
    count: usize,
    distribution: Distribution,
) -> Result<()> {
    let (generator, address) =
        (generator.get()?, Region::device_address(to.input().address() as u64));
    let mut settings = generator.0.lock();
    if settings.is_on_host {
        return to.set_all(settings.state().generate(distribution, count));
    }
    let stream = call.stream(settings.stream)?;
    if Capture::position_of(&stream)?.is_some() {
        return Err(unsupported("cuRAND in a graph"));
    }
    // More than the device has cannot fit, and would take the host's memory to find that out.
    ensure(count as u64 <= stream.context.system.properties().total_memory, Status::INVALID_VALUE)?;
    let data = settings.state().generate(distribution, count);
    let work = Arc::new(Staged { rows: vec![address], data });
    let kernel =
        LibraryKernel { work, device: stream.context.device.ordinal, follows_pointers: false };
    stream.submit(call, Work::Library(kernel, vec![address]))
}
