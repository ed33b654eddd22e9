//! The driver's linker. What it gives in place of a cubin is PTX, which loads as well.

use std::collections::HashSet;
use std::fmt::Display;

use parking_lot::Mutex;
use twinhal_base::binary::Format;
use twinhal_ptx::{ErrorKind, Module};

use super::entry::{EntryPoint, functions};
use super::logs::Logs;
use super::module::read;
use crate::driver::Image;
use crate::ffi::{
    Call, Handle, In, Object, Out, Registry, Result, Status, Text, ensure, unsupported,
};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cuLinkCreate" | "cuLinkCreate_v2" => create,
    "cuLinkAddData" | "cuLinkAddData_v2" => add_data,
    "cuLinkAddFile" | "cuLinkAddFile_v2" => add_file,
    "cuLinkComplete" => complete,
    "cuLinkDestroy" => destroy,
};

/// What a linker with no inputs makes.
const EMPTY_UNIT: &str = ".version 4.0\n.target sm_50\n.address_size 64\n";

/// A `CUlinkState`.
#[derive(Debug)]
struct Linker(Mutex<State>);

#[derive(Debug)]
struct State {
    logs: Logs,
    units: Vec<String>,
    exports: HashSet<String>,
    has_failed: bool,
    /// The program is lent it until it destroys the linker.
    output: Option<String>,
}

impl State {
    fn fail(&mut self, reason: impl Display) -> Status {
        self.has_failed = true;
        self.logs.write(&reason.to_string());
        Status::UNKNOWN
    }
}

impl Object for Linker {
    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Linker> = Registry::new();
        &ALL
    }
}

fn create(
    call: &Call,
    count: u32,
    options: In<u32>,
    values: Out<usize>,
    linker: Out<Handle<Linker>>,
) -> Result<()> {
    let logs = call.context().and(Logs::new(count, options, values))?;
    let (units, exports) = (vec![EMPTY_UNIT.into()], HashSet::new());
    let state = State { logs, units, exports, has_failed: false, output: None };
    linker.set_with(|| Ok(Handle::create(|_| Linker(state.into()))))
}

/// The parameters after these are a name for messages, and options.
fn add_data(
    call: &Call,
    linker: Handle<Linker>,
    kind: u32,
    data: In<u8>,
    bytes: usize,
) -> Result<()> {
    let linker = linker.get()?;
    ensure(!data.is_null(), Status::INVALID_VALUE)?;
    add(call, &linker, kind, data.slice(bytes)?)
}

fn add_file(call: &Call, linker: Handle<Linker>, kind: u32, path: Text) -> Result<()> {
    add(call, &*linker.get()?, kind, &read(path)?)
}

fn add(call: &Call, linker: &Linker, kind: u32, input: &[u8]) -> Result<()> {
    match kind {
        0 => ensure(Format::of(input) == Some(Format::Cubin), Status::INVALID_IMAGE)?,
        1 | 2 => {}
        3..=5 => return Err(unsupported("linking an object, an archive or LTO IR at run time")),
        _ => return Err(Status::INVALID_VALUE),
    }
    let architecture = call.system()?.properties().architecture;
    let state = &mut *linker.0.lock();
    for unit in Image(input).units(architecture)? {
        Module::parse(&unit).inspect_err(|error| state.logs.write(&error.to_string()))?;
        let exports = twinhal_ptx::exports(&unit)?;
        if let Some(name) = exports.into_iter().find(|&it| !state.exports.insert(it.into())) {
            return Err(state.fail(format_args!("`{name:.60}` is defined more than once")));
        }
        state.units.push(unit);
    }
    Ok(())
}

fn complete(
    _: &Call,
    linker: Handle<Linker>,
    start: Out<*const u8>,
    bytes: Out<usize>,
) -> Result<()> {
    let linker = linker.get()?;
    let state = &mut *linker.0.lock();
    ensure(!state.has_failed, Status::UNKNOWN)?;
    ensure(state.output.is_none(), Status::INVALID_VALUE)?;
    let linked = link(&state.units).map_err(|error| state.fail(error))?;
    state.logs.write("");
    let output = state.output.insert(linked + "\0");
    bytes.offer(output.len());
    start.set(output.as_ptr())
}

/// Fails if a kernel needs a symbol that no unit has.
fn link(units: &[String]) -> twinhal_ptx::Result<String> {
    let linked = twinhal_ptx::link(units)?;
    let module = Module::parse(&linked)?;
    let mut errors = module.kernels().filter_map(|kernel| module.kernel(&kernel.name).err());
    errors.find(|error| error.kind() == ErrorKind::Unresolved).map_or(Ok(linked), Err)
}

fn destroy(_: &Call, linker: Handle<Linker>) -> Result<()> {
    linker.remove().map(drop)
}
